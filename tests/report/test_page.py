"""Pages, in a real browser."""

import contextlib
import io

import numpy as np
import pytest
from PIL import Image

import voxloom
from tests.io.clouds import CUBE, TRIANGLES, UTM
from tests.viewer.browsing import chromium
from voxloom.report.page import write_page
from voxloom.report.scene_data import scene_data
from voxloom.report.sections import Confusion, Curves, Layer, Line, Picture, Scene, Table, Text
from voxloom.report.thinning import thin

MARKUP = "</script><b>"
RED, GREEN = (255, 0, 0), (0, 255, 0)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@contextlib.contextmanager
def opened(browser, path):
    """A page that has drawn everything, and that leaves no error in the console and asks for no other file."""
    page, faults = browser.new_page(viewport={"width": 700, "height": 500}, offline=True), []
    page.set_default_timeout(300_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on(
        "request",
        lambda request: request.url.startswith(("data:", "blob:", path.as_uri())) or faults.append(request.url),
    )
    page.goto(path.as_uri())
    assert faults == []
    page.wait_for_function("() => !document.querySelector(':is(.scene, .curves):not([data-drawn])')")
    yield page
    assert faults == []
    page.close()


def click(page, name):
    page.locator(".scene button", has_text=name).first.dispatch_event("click")
    page.wait_for_selector(".scene[data-drawn]")


def pixels_of(page, *colors):
    """How many pixels of the 3D view, right of the legend, have each colour."""
    shot = np.asarray(Image.open(io.BytesIO(page.locator(".scene").first.screenshot())).convert("RGB"), int)[60:, 200:]
    return [int((np.abs(shot - color).max(axis=2) < 70).sum()) for color in colors]


def test_every_kind_of_section_draws_and_text_stays_text(browser, tmp_path):
    xyz = np.random.default_rng(0).uniform(-1, 1, (1500, 3)) * [10, 10, 1]
    labels = (xyz[:, 1] > 0).astype(int)
    cloud = Layer(
        MARKUP, xyz + UTM, labels=labels, truth=labels * 0, colors=np.tile([0, 0, 1.0], (1500, 1)), values=xyz[:, 0]
    )
    sections = [
        Scene(
            MARKUP, [cloud, Layer("route", xyz[:3] + UTM, path=True)], [MARKUP, "tree"], [RED, GREEN], caption=MARKUP
        ),
        Text(MARKUP, MARKUP),
        Table(MARKUP, [MARKUP, "IoU"], [(MARKUP, np.nan), ("tree", np.float32(0.5))]),
        Curves(MARKUP, [Line(MARKUP, [0, 1, 2], [1, np.nan, 3], [0, 1, 2], [2, 3, 4])], MARKUP),
        Confusion(MARKUP, [MARKUP, '"tree'], np.array([[1, 1], [0, 0]])),
        Picture(MARKUP, np.arange(54, dtype=np.uint8).reshape(2, 3, 3, 3), MARKUP),
    ]
    write_page(tmp_path / "a.html", MARKUP, sections)
    with opened(browser, tmp_path / "a.html") as page:
        assert page.locator("b").count() == 0
        for place in ("h1", "h2", "td", ".scene .legend", ".legendtext", ".xtitle", ".confusion", ".caption"):
            assert MARKUP in page.locator(place).first.text_content()
        assert min(pixels_of(page, RED, GREEN)) > 300
        click(page, "tree")
        red, green = pixels_of(page, RED, GREEN)
        assert red > 300 and green == 0
        click(page, "RGB")
        assert pixels_of(page, (0, 0, 255))[0] > 300
        click(page, "Error")
        assert f"{100 * labels.mean():.1f}%" in page.locator(".key", has_text="wrong").text_content()
        for mode in ("Truth", "Height", "Layer"):
            click(page, mode)


def test_view_shows_a_mesh_that_orbits(cli, browser, tmp_path):
    colors = np.array([RED, GREEN])[CUBE[:, 0].astype(int)] / 255
    voxloom.write_mesh(tmp_path / "<b>.ply", voxloom.Mesh(CUBE + UTM, TRIANGLES, colors))
    voxloom.write_points(tmp_path / "empty.ply", np.empty((0, 3)))
    assert cli("view", tmp_path, "--out", tmp_path / "a.html").code == 0
    with opened(browser, tmp_path / "a.html") as page:
        before = pixels_of(page, RED, GREEN)
        page.mouse.move(550, 300)
        page.mouse.down()
        page.mouse.move(450, 300, steps=3)
        page.mouse.up()
        assert sum(before) > 2000 and pixels_of(page, RED, GREEN) != before
        assert "<b>.ply" in page.locator("table").text_content()


def test_big_layers_are_thinned_and_the_page_says_so(cli, tmp_path):
    xyz = np.random.default_rng(0).normal(size=(250_000, 3))
    assert "200,000 of 250,000 points" in scene_data(Scene("", [Layer("", xyz)]))[1]
    assert scene_data(Scene("", [Layer("", xyz[:100]), Layer("", np.full((1, 3), np.nan))]))[1] == ""
    voxloom.write_points(tmp_path / "a.ply", xyz)
    assert cli("view", tmp_path / "a.ply", "--out", tmp_path / "a.html").code == 0
    assert "200,000 of 250,000 points" in (tmp_path / "a.html").read_text("utf-8")


def test_a_thinned_mesh_still_covers_its_surface():
    grid = np.arange(101**2).reshape(101, 101)
    a, b, c, d = (each.ravel() for each in (grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]))
    xyz = np.column_stack([*np.divmod(grid.ravel(), 101), 0 * grid.ravel()]).astype(float)
    small = thin(
        Layer("", xyz, np.concatenate([np.stack([a, b, c], 1), np.stack([a, c, d], 1)]), values=xyz[:, 0]), 0, 2000
    )
    first, second, third = small.xyz[small.faces].transpose(1, 0, 2)
    assert 1000 < len(small.faces) <= 2000 and len(small.values) == len(small.xyz)
    assert np.cross(second - first, third - first)[:, 2].sum() / 2 == pytest.approx(100**2, rel=0.1)
