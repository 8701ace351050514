"""The viewer and the editor, as commands in their own processes, seen through headless Chromium. Linux only.

opening   One LAZ file of 20 million points, made of mirrored copies of a real town.
keys      From a key to the next question, on that town's six tiles, while a network trains.

Without a GPU, Chromium draws on the processor, which it shares with the server and the training.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import laspy
import psutil
from harness import DATA, arguments_of, hardware, report
from playwright.sync_api import Browser, Page, sync_playwright
from survey import town, write_large

from voxloom.label import Session

CHROMIUM_FLAGS = [
    "--headless",
    "--remote-debugging-port=0",
    "--no-first-run",
    "--disable-sync",
    "--disable-extensions",
    "--no-startup-window",
    "--enable-unsafe-swiftshader",
    "--disable-gpu-compositing",
    "--disable-accelerated-2d-canvas",
    "--disable-background-networking",
    "--disable-component-update",
]
AT_REST = ".stage[aria-busy=false]:not(:has([aria-busy=true]))"
# Resolves with the seconds from the next key until the card has another question, and until the picture shows it.
STOPWATCH = """() => {
  const [card, stage] = [".card", ".stage"].map((selector) => document.querySelector(selector));
  const old = card.dataset.region;
  const pressed = new Promise((resolve) => addEventListener("keydown", (e) => resolve(e.timeStamp), { once: true }));
  const changed = (element) => new Promise((resolve) => {
    const check = () => element.dataset.region && element.dataset.region !== old && resolve(performance.now());
    new MutationObserver(check).observe(element, { attributeFilter: ["data-region"] });
  });
  window.timed = Promise.all([pressed, changed(card), changed(stage)])
    .then(([start, ...ends]) => ends.map((end) => (end - start) / 1000));
}"""


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    """Started here, because Playwright would give it a session of its own, which Linux schedules apart from this."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile, sync_playwright() as driver:
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        with subprocess.Popen(["chromium", *flags], stderr=subprocess.DEVNULL) as process:
            try:
                note = Path(profile, "DevToolsActivePort")
                while not (note.exists() and "\n" in note.read_text()):
                    assert process.poll() is None, "Chromium did not start"
                    time.sleep(0.05)
                yield driver.chromium.connect_over_cdp(f"http://127.0.0.1:{note.read_text().split()[0]}")
            finally:
                process.terminate()


@contextlib.contextmanager
def server(cache: Path, *words: object) -> Iterator[tuple[psutil.Process, str]]:
    line = [sys.executable, "-m", "voxloom", *map(str, words), "--no-browser"]
    environment = os.environ | {"VOXLOOM_CACHE": str(cache)}
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield psutil.Process(process.pid), process.stdout.readline().split()[1]
        finally:
            process.terminate()


def peak_gigabytes(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e9


def new_page(browser: Browser, tiny: bool) -> Page:
    page = browser.new_page(viewport={"width": 600, "height": 400} if tiny else {"width": 1280, "height": 720})
    page.set_default_timeout(300_000)
    if tiny:  # No answer here depends on the pixels, which take most of the time.
        page.add_init_script("WebGL2RenderingContext.prototype.drawArrays = () => {}")
    return page


def opening(browser: Browser, folder: Path, tiny: bool) -> None:
    path, cache = folder / "large.laz", folder / "cache"
    if not path.exists():
        write_large(path, town(folder, tiny), 20_000 if tiny else 20_000_000)
    shutil.rmtree(cache, ignore_errors=True)
    with server(cache, "view", path, "--serve") as (process, _), laspy.open(path) as file:
        note = f"{file.header.point_count:,} points"
        report("Indexing, CPU seconds", sum(process.cpu_times()[:2]), note=note)
        report("Indexing, peak GB", peak_gigabytes(process), 2, at_most=True)
        report("The index on disk, GB", sum(each.stat().st_size for each in cache.rglob("*")) / 1e9)

    page, start = new_page(browser, tiny), time.perf_counter()
    with server(cache, "view", path, "--serve") as (process, address):
        page.goto(address)
        page.wait_for_selector(".stage[data-drawn]:not([data-drawn='0'])")
        drawn = f"{int(page.get_attribute('.stage', 'data-drawn')):,} points drawn"
        report("From the command to the first picture, s", time.perf_counter() - start, 3, at_most=True, note=drawn)
        page.wait_for_selector(AT_REST)
        report(
            "From the command to the finished picture, s",
            time.perf_counter() - start,
            note=page.text_content(".detail"),
        )

        box = page.locator(".stage").bounding_box()
        middle = box["width"] / 2, box["height"] / 2
        page.keyboard.press("t")
        page.wait_for_selector(AT_REST)
        while "full detail" not in page.text_content(".detail"):
            page.mouse.dblclick(*middle)
            page.wait_for_selector(AT_REST)
        page.mouse.click(*middle)
        page.wait_for_selector(".inspector dd")
        shown = dict(zip(*(page.locator(f".inspector {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True))
        report("Serving, down to every point, peak GB", peak_gigabytes(process), 2, at_most=True)
    page.close()
    with laspy.open(path) as file:
        file.seek(int(shown["row"].replace(",", "")))
        point = file.read_points(1)
    assert all(abs(getattr(point, axis)[0] - float(shown[axis])) < 1e-5 for axis in "xyz"), "it picked another point"


def keys(browser: Browser, folder: Path, tiny: bool) -> None:
    pool, dataset = folder / "pool", folder / "labelled"
    shutil.rmtree(dataset, ignore_errors=True)
    pool.mkdir(exist_ok=True)
    if tiny:
        town(pool, tiny)
    else:
        for tile in (DATA / "aerial-open").glob("fr_montpellier*"):
            shutil.copyfile(tile, pool / tile.name)
    page, pressed = new_page(browser, tiny), Counter()

    def answer(turn: int) -> list[float]:
        """The classes come in turn, since the time does not depend on their being right."""
        page.wait_for_selector(AT_REST)
        page.evaluate(STOPWATCH)
        page.keyboard.press(str(1 + turn % 3))
        pressed[1 + turn % 3] += 1
        return page.evaluate("window.timed")

    words = "label", "serve", pool, "--into", dataset, "--classes", "ground", "vegetation", "building"
    with server(folder / "cache", *words) as (_, address):
        page.goto(address)
        page.wait_for_selector(".card[data-region]:not([data-region=''])")
        times = [answer(turn) for turn in range(2)]
        if not tiny:
            page.get_by_role("button", name="Train a network").click()
            page.wait_for_selector(".job:has-text('Step')")
            times = [answer(turn) for turn in range(20)]
            assert page.get_by_role("button", name="Stop training").is_visible(), "the training ended too early"
        page.close()
    for name, own in zip(("the next question", "its picture"), zip(*times, strict=True), strict=True):
        note = f"the slowest of {len(own)} took {max(own):.3f}"
        report(f"From a key to {name}, median s", statistics.median(own), 0.2, at_most=True, note=note)
    with Session(pool, dataset) as session:
        assert Counter(session.progress().clicks) == pressed, "the dataset does not have the answers that were given"


def main() -> None:
    parts = {"opening": opening, "keys": keys}
    parser = arguments_of(__doc__)
    parser.add_argument("--only", choices=parts, help="one part")
    parser.add_argument("--folder", type=Path, help="keep the files that are made here, for the next run")
    arguments = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        for name in [arguments.only] if arguments.only else parts:
            parts[name](browser, arguments.folder or Path(scratch), arguments.tiny)


if __name__ == "__main__":
    main()
