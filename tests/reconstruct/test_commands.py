import json
import shutil

import numpy as np
import pytest

from voxloom import read_mesh
from voxloom.io.images import write_image
from voxloom.reconstruct.demo import demo


def test_a_first_run_needs_no_flags(cli, scenes, tmp_path):
    result = cli("reconstruct", scenes / "first", "--out", tmp_path / "room.ply", "--json")
    shown, mesh = json.loads(result.out), read_mesh(tmp_path / "room.ply")
    assert (shown["method"], shown["frames"], shown["triangles"]) == ("fusion", 8, len(mesh.faces))
    assert abs(np.median(mesh.xyz[mesh.fields["label"] == 1, 2])) < 0.01 and mesh.colors is not None


def test_no_depth_never_opens_the_depth(cli, scenes, tmp_path):
    shutil.copytree(scenes / "first", tmp_path / "scene")
    for path in (tmp_path / "scene" / "depth").iterdir():
        path.write_text("damaged")
    assert "stereo" in cli("reconstruct", tmp_path / "scene", "--out", tmp_path / "room.obj", "--no-depth").out
    result = cli("reconstruct", tmp_path / "scene", "--out", tmp_path / "other.ply")
    assert result.code == 2 and "0.png is damaged" in result.err and not (tmp_path / "other.ply").exists()


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--voxel-size", "0.00001"], 2, "--voxel-size"),
        (["--voxel-size", "1e-300"], 2, "--voxel-size"),
        (["--voxel-size", "0"], 2, "positive"),
        (["--voxel-size", "nan", "--no-depth"], 2, "positive"),
        (["--max-frames", "0"], 2, "at least 1"),
        (["--up", "north"], 2, "'up' cannot be"),
        (["--model", "absent"], 2, "does not exist"),
        (["--depth-scale", "1"], 3, "--depth-scale"),
    ],
)
def test_a_failure_leaves_no_file(flags, code, message, cli, scenes, tmp_path):
    result = cli("reconstruct", scenes / "first", "--out", tmp_path / "room.ply", *flags)
    assert result.code == code and message in result.err and not list(tmp_path.iterdir())


def test_blank_depth_and_folders_that_are_no_scene(cli, scenes, tmp_path):
    shutil.copytree(scenes / "second", tmp_path / "scene")
    for path in (tmp_path / "scene" / "depth").iterdir():
        write_image(path, np.zeros((36, 48), np.uint16))
    assert cli("reconstruct", tmp_path / "scene", "--out", tmp_path / "room.ply").code == 3
    assert "Name one, such as" in cli("reconstruct", scenes, "--out", tmp_path / "room.ply").err
    assert cli("reconstruct", scenes / "first", "--out", tmp_path / "room.doc").code == 2


def test_the_demo_reports_what_it_measured(tmp_path):
    result = demo(tmp_path, frames=30, width=64)
    assert result["simulated stereo f_score"] > 0.2 and len(read_mesh(result["fused mesh"]).faces)
    assert "simulated room" in (tmp_path / "report.html").read_text()
