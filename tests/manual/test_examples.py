"""Each page's commands and Python run in order, in one folder, on tiny stand-ins for the files that they name."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import voxloom
from tests.label.annotator import Opened
from tests.manual.stand_ins import MAKERS, QUICK, STORED, released_litept
from voxloom.cli.main import build_parser
from voxloom.io import hub

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return [words[1:] for words in lines if words and Path(words[0]).name == "voxloom"]


def provide(name):
    path = Path(name)
    if path.as_posix() in MAKERS and not path.exists():
        MAKERS[path.as_posix()](path)


def annotate(round_):
    """What the manual leaves to its reader, between `propose` and `merge`."""
    number = int((round_ / "classes.txt").read_text().splitlines()[-1].split()[0])
    for path in (round_ / "regions").iterdir():
        region = Opened(path)
        region.fields["label"] = np.where(region.target, number, -1)
        region.save()


def run_command(cli, words):
    serves = "--serve" in words or words[:2] == ["label", "serve"]
    if words[0] == "demo" or serves or "--scheduler" in words:  # Each has a test of its own, and no host is called.
        build_parser().parse_args(words)
        return
    for before, word in zip(["", *words], words, strict=False):
        if before not in ("--out", "--into"):
            provide(word)
    if words[:2] == ["label", "merge"]:
        annotate(Path(words[2]))
    result = cli(
        *words, *(flag for start, flags in QUICK.items() if " ".join(words).startswith(start) for flag in flags)
    )
    assert result.code == 0, f"voxloom {shlex.join(words)}\n{result.err}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "_fetch", lambda name, refresh: STORED / "segment-1" / "model.safetensors")
    monkeypatch.setattr(hub, "_download", lambda name, **_: released_litept())
    names = {"voxloom": voxloom}
    for language, text in blocks(page):
        if language == "python":
            for name in re.findall(r'(?<!write_points\()(?<!write_mesh\()"([^"\n]+)"', text):
                provide(name)
            exec(compile(text, str(page), "exec"), names)
        elif language == "yaml":
            name = re.match(r"# (\S+\.yaml)", text)[1]
            Path(name).write_text(text)
            for word in re.findall(r"[\w./-]+", text):
                provide(word)
            run_command(cli, ["train", name])
        else:
            for words in commands(text):
                run_command(cli, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles], (
            target
        )
