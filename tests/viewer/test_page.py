"""The viewer in Chromium, with keys and mouse."""

import html
import re

import numpy as np
import pytest
import torch
import trimesh

import voxloom
from tests.io.clouds import UTM
from tests.viewer.browsing import BLIND, Tab, served, where
from voxloom import InputError, Mesh, PointCloud
from voxloom.viewer import notebook
from voxloom.viewer.app import viewer_app
from voxloom.viewer.colors import class_colors
from voxloom.viewer.index import mesh_tree
from voxloom.viewer.notebook import view
from voxloom.viewer.scene import open_scene

MARKUP = "<img src=x onerror=alert(1)><b>"
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def grid(side, step):
    x, y = np.mgrid[:side, :side].reshape(2, -1) * step
    return np.column_stack([x, y, 0 * x]).astype(float)


def yard():
    """Blue ground, and over it a red and a green point that are 13 m apart."""
    xyz = np.vstack([grid(60, 0.5), [[9, 12, 1], [21, 16, 4]]])
    colors = np.array([BLUE] * 3600 + [RED, GREEN]) / 255
    labels = np.array([0] * 3600 + [1, 1])
    metadata = {"legend": {0: ("ground", BLUE), 1: (MARKUP, RED)}}
    return PointCloud(xyz + UTM, colors, {"prediction": labels, "intensity": xyz[:, 0]}, metadata=metadata)


def click(tab, color):
    """Click the middle of what has a colour, and return what the page then says about it."""
    before, corner = tab.text(".inspector"), tab.root.locator(".stage").bounding_box()
    tab.page.mouse.click(*where(tab.picture(), color).mean(axis=0) + 0.5 + [corner["x"], corner["y"]])
    tab.root.wait_for_function("(old) => document.querySelector('.inspector').textContent !== old", arg=before)
    return dict(zip(*(tab.root.locator(f".inspector {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True))


def test_a_survey_is_coloured_measured_and_cut(browser, tmp_path):
    paths = [tmp_path / f"{MARKUP}.ply", tmp_path / "b.laz"]
    voxloom.write_points(paths[0], yard().select(np.arange(1800, 3602)))
    voxloom.write_points(paths[1], yard().select(np.arange(1800)))
    with served(viewer_app(open_scene(paths))) as server, Tab(browser, server.address, (900, 440)) as tab:
        ground, other = class_colors(["ground", MARKUP])
        before = tab.picture()
        assert len(where(before, ground)) > 5000 and len(where(before, other)) > 0
        tab.drag((300, 300), (310, 300), (360, 310))
        assert np.abs(tab.picture() - before).mean() > 3
        assert tab.page.locator("img, b").count() == 0 and tab.text(".side").count(MARKUP) == 2

        tab.click("RGB")
        tab.press("t", "o", "f", "Shift+ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight")
        first = click(tab, RED)
        assert [float(first[axis]) for axis in "xyz"] == pytest.approx(UTM + np.array([9, 12, 1]), abs=1e-6, rel=0)
        assert (first["prediction"], first["intensity"], first["row"]) == (f"1 ({MARKUP})", "9.0", "1,800")
        second = click(tab, GREEN)
        assert (second["direct"], second["horizontal"], second["vertical"]) == ("13.000 m", "12.649 m", "3.000 m")

        tab.press("Escape")
        whole = len(where(tab.picture(), BLUE))
        tab.page.get_by_label("Show b.laz").click()
        assert len(where(tab.picture(), BLUE)) == pytest.approx(whole / 2, rel=0.1)
        tab.page.get_by_label("Show b.laz").click()
        tab.page.locator("label", has_text="ground").click()
        picture = tab.picture()
        assert len(where(picture, BLUE)) == 0 and len(where(picture, RED)) > 0
        tab.page.locator("label", has_text="ground").click()

        x, y = where(picture, RED).mean(axis=0)
        tab.press("p")
        tab.drag((x - 60, y), (x + 180, y))
        picture = tab.picture()
        assert len(where(picture, GREEN)) == 0 and np.ptp(where(picture, BLUE)[:, 1]) < 5
        assert where(picture, RED)[:, 1].max() < where(picture, BLUE)[:, 1].min()
        tab.press(">", ">", ">", ">")
        assert len(where(tab.picture(), GREEN)) > 0
        tab.press("Escape", "?")
        assert "Cut a profile" in tab.text("dialog[open]")


def test_zooming_loads_every_point_and_a_lost_server_shows(browser, tmp_path):
    xyz = grid(600, 0.1)
    colors = np.tile(np.array(BLUE) / 255, (len(xyz), 1))
    voxloom.write_points(tmp_path / "a.ply", PointCloud(xyz, colors))
    scene = open_scene([tmp_path / "a.ply"])
    index = scene.layer(0).index
    leaves = np.concatenate(
        [index.records(node)["row"] for node in range(len(index.nodes)) if not index.children(node)]
    )
    row = leaves[np.linalg.norm(xyz[leaves] - xyz.mean(axis=0), axis=1).argmin()]
    colors[row] = np.array(RED) / 255
    voxloom.write_points(tmp_path / "a.ply", PointCloud(xyz, colors))
    server = served(viewer_app(open_scene([tmp_path / "a.ply"])))
    with Tab(browser, server.__enter__().address, (560, 300)) as tab:
        tab.settle()
        assert "zoom in for more" in tab.text(".detail")
        assert int(tab.page.get_attribute(".stage", "data-drawn")) < len(xyz) / 2
        tab.page.mouse.move(168, 150)
        for _ in range(4):
            tab.page.mouse.wheel(0, -500)
        tab.page.wait_for_selector(".detail:has-text('full detail')")
        assert click(tab, RED)["row"] == f"{row:,}"
        server.__exit__(None, None, None)
        assert "does not answer" in tab.text(".notices div")


def test_a_mesh_is_refined_and_picked(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(mesh_tree, "LEAF_FACES", 500)
    monkeypatch.setattr(mesh_tree, "_GRID", 6)
    ball = trimesh.creation.icosphere(3)
    voxloom.write_mesh(tmp_path / "a.ply", Mesh(ball.vertices, ball.faces, np.tile([0, 1.0, 0], (642, 1))))
    with (
        served(viewer_app(open_scene([tmp_path / "a.ply"]))) as server,
        Tab(browser, server.address, (560, 300)) as tab,
    ):
        tab.press("t")
        assert tab.text(".detail") == "1,280 triangles · full detail"
        assert float(click(tab, GREEN)["z"]) == pytest.approx(1, abs=0.02)


def test_a_browser_without_webgl_and_an_empty_file_are_told_in_words(browser, tmp_path):
    voxloom.write_points(tmp_path / "a.ply", np.full((2, 3), np.nan))
    with served(viewer_app(open_scene([tmp_path / "a.ply"]))) as server:
        with Tab(browser, server.address, script="HTMLCanvasElement.prototype.getContext = () => null") as tab:
            assert "WebGL 2" in tab.text("[role=alert]")
        with Tab(browser, server.address, script=BLIND) as tab:
            tab.settle()
            assert "nothing to show" in tab.text(".message")


def test_a_notebook_shows_a_cloud_with_no_server(browser):
    cloud = yard().with_fields(**{"</script>": np.arange(3602)})
    with Tab(browser, "data:text/html,", (900, 340)) as tab:
        tab.page.context.set_offline(True)
        tab.page.set_content(view(cloud, height=320)._repr_html_())
        tab.root = tab.page.frames[1]
        tab.root.get_by_role("button", name="RGB").click()
        point = click(tab, RED)
        assert [float(point[axis]) for axis in "xyz"] == pytest.approx(UTM + np.array([9, 12, 1]), abs=1e-4, rel=0)
        assert (point["Prediction"], point["Intensity"], point["</script>"]) == (MARKUP, "9", "3600")


def test_a_notebook_takes_what_a_researcher_has_and_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr(notebook, "MOST_POINTS", 400)
    monkeypatch.setattr(notebook, "MOST_FACES", 400)
    monkeypatch.setattr(mesh_tree, "LEAF_FACES", 500)
    ball = trimesh.creation.icosphere(3)
    voxloom.write_points(tmp_path / "a.laz", yard())
    shown = view(tmp_path / "a.laz", torch.rand(5, 3), np.eye(3), Mesh(ball.vertices, ball.faces))
    page = html.unescape(shown._repr_html_())
    assert "Thinned to 108 of 3,610 points" in page and "Simplified" in page
    assert str(tmp_path) not in page and not re.search("https?://", page) and len(repr(shown)) < 100
    for bad in ((), (np.zeros((4, 2)),), (tmp_path / "absent.ply",)):
        with pytest.raises(InputError):
            view(*bad)
