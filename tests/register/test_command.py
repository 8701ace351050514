"""`voxloom register` and its demo."""

import json

import numpy as np
import pytest
from scipy.spatial import ConvexHull

import voxloom
from tests.register.scenes import assert_near, displaced, pebble, street
from tests.segment.fixtures import TINY
from voxloom import Mesh, PointCloud
from voxloom.geometry.poses import move
from voxloom.io.text.poses import read_pose

UTM = np.array([386341.853, 5819822.652, 34.5])


@pytest.fixture
def files(tmp_path):
    source, target, *_ = street(0)
    voxloom.write_points(tmp_path / "a.ply", source)
    voxloom.write_points(tmp_path / "b.ply", target)
    return tmp_path / "a.ply", tmp_path / "b.ply"


def test_a_scan_lands_on_a_georeferenced_tile_with_every_row_and_field(cli, tmp_path):
    source, target, truth, *_ = street(0)
    moved, undo = displaced(source, 0)
    rows = np.r_[moved, [[np.nan, 0, 0]]]
    up = np.tile((truth @ undo)[2, :3], (len(rows), 1)).astype(np.float32)
    fields = {"tag": np.arange(len(rows), dtype=np.int32), "nx": up[:, 0], "ny": up[:, 1], "nz": up[:, 2]}
    a, b, out, pose, page = (tmp_path / name for name in ("<b>é.ply", "b.las", "out.ply", "pose.txt", "page.html"))
    voxloom.write_points(a, PointCloud(rows, fields=fields))
    voxloom.write_points(b, target + UTM)
    result = cli("register", a, b, "--out", out, "--pose", pose, "--report", page, "--json")
    printed, aligned = json.loads(result.out), voxloom.read_points(out)
    assert result.code == 0 and printed["ok"] is True and 0.5 < printed["confidence"] <= 1 and printed["reason"]
    assert np.abs(aligned.xyz[:-1] - UTM - move(truth, source)).mean() < 0.01 and not aligned.valid[-1]
    np.testing.assert_allclose(
        move(np.array(printed["target_from_source"]), moved), aligned.xyz[:-1], rtol=0, atol=1e-6
    )
    assert np.array_equal(aligned.fields["tag"], fields["tag"]) and aligned.fields["nz"].min() > 0.9999
    np.testing.assert_allclose(read_pose(pose), printed["target_from_source"], rtol=0, atol=1e-9)
    assert 0.003 < printed["rms"] < 0.03 and 0 < max(printed["uncertainty"]["translation"]) < 0.005
    assert "Residual RMS" in page.read_text() and "signed distance" in page.read_text()
    assert "Before" in page.read_text() and "<b>é" not in page.read_text()

    again = cli("register", a, b, "--initial", pose, "--local")
    assert again.code == 0 and "initial pose" in again.out
    assert_near(np.loadtxt(again.out.splitlines()[-4:]), read_pose(pose), moved, 0.01)


def test_the_aligned_cloud_takes_the_units_of_the_target(cli, tmp_path):
    source, target, truth, *_ = street(0)
    voxloom.write_points(tmp_path / "a.las", PointCloud(source / 0.3048, metres_per_unit=0.3048))
    voxloom.write_points(tmp_path / "b.las", target)
    result = cli("register", tmp_path / "a.las", tmp_path / "b.las", "--out", tmp_path / "out.las")
    aligned = voxloom.read_points(tmp_path / "out.las")
    assert result.code == 0 and "different units" in result.err and aligned.metres_per_unit == 1
    assert np.abs(aligned.xyz - move(truth, source)).mean() < 0.01


def test_a_dent_shows_in_the_distances_to_a_design(cli, tmp_path):
    vertices = np.array([[0, 0, 0], [3, 0, 0], [0.6, 2, 0], [1.9, 0.5, 1.2]])
    faces, rng = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]]), np.random.default_rng(0)
    scan = np.concatenate([rng.dirichlet([1, 1, 1], 2500) @ vertices[face] for face in faces])
    dent = np.linalg.norm(scan - [1.4, 0.6, 0], axis=1) < 0.25
    scan[dent, 2] += 0.02
    voxloom.write_mesh(tmp_path / "design.stl", Mesh(vertices, faces))
    voxloom.write_points(tmp_path / "scan.ply", np.r_[displaced(scan, 0)[0], [[np.nan, 0, 0]]])
    result = cli(
        "register", tmp_path / "scan.ply", tmp_path / "design.stl", "--distances", "--out", tmp_path / "out.ply"
    )
    assert result.code == 0 and "outside the mesh" in result.err and "rms" in result.out
    distances = voxloom.read_points(tmp_path / "out.ply").fields["signed_distance"]
    np.testing.assert_allclose(distances, np.r_[-0.02 * dent, np.nan], atol=1e-4)


def test_a_mesh_keeps_its_faces_and_a_table_takes_named_columns(cli, tmp_path):
    rng = np.random.default_rng(0)
    vertices = pebble(rng, 3000)
    faces = ConvexHull(vertices / np.linalg.norm(vertices, axis=1, keepdims=True)).simplices
    voxloom.write_mesh(tmp_path / "part.obj", Mesh(displaced(vertices, 0)[0], faces))
    np.savetxt(tmp_path / "scan.txt", np.c_[np.arange(5000), pebble(rng, 5000)])
    flags = ["--columns", "id,x,y,z", "--out", tmp_path / "out.obj"]
    assert cli("register", tmp_path / "part.obj", tmp_path / "scan.txt", *flags).code == 0
    moved = voxloom.read_mesh(tmp_path / "out.obj")
    assert np.array_equal(moved.faces, faces) and np.abs(moved.xyz - vertices).max() < 5e-4


@pytest.mark.parametrize("as_json", [True, False])
def test_no_answer_exits_with_3_and_writes_no_cloud(cli, files, tmp_path, as_json):
    voxloom.write_points(files[0], np.eye(3))
    result = cli("register", *files, "--out", tmp_path / "out.ply", *["--json"] * as_json)
    assert result.code == 3 and "Too few points" in result.err and "a.ply" in result.err
    assert not (tmp_path / "out.ply").exists()
    assert json.loads(result.out)["ok"] is False if as_json else not result.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out b.ply", "also an input"),
        ("--report a.ply", "also an input"),
        ("--out c.ply --pose c.ply", "same file"),
        ("--out c.docx", "c.docx"),
        ("--out c.stl", "c.stl"),
        ("--pose .", "folder"),
        ("--pose a.ply/pose.txt", "is a file"),
        ("--initial absent.txt", "does not exist"),
        ("--model absent", "does not exist"),
        ("--distances", "--out"),
        ("--drop car", "--model"),
        ("--voxel-size -1", "positive"),
    ],
)
def test_bad_flags(cli, files, monkeypatch, flags, message):
    monkeypatch.chdir(files[0].parent)
    result = cli("register", *files, *flags.split())
    assert (result.code, result.out) == (2, "") and message in result.err


def test_a_segmentation_model_guides_the_search(cli, files, tmp_path):
    flags = ["--data", "simulated:2", "--steps", 25, "--features", "z", "range", "--out", tmp_path / "run"]
    assert cli("train", "minkunet-small", *TINY, *flags).code == 0
    result = cli("register", *files, "--model", tmp_path / "run", "--json")
    assert result.code == 0 and "leaving out car, person" in result.err
    assert_near(np.array(json.loads(result.out)["target_from_source"]), street(0)[2], street(0)[0], 0.05)
    assert "Did you mean 'car'" in cli("register", *files, "--model", tmp_path / "run", "--drop", "cars").err


def test_the_demo(cli, tmp_path):
    result = cli("demo", "register", "--out", tmp_path)
    printed = dict(line.rsplit(maxsplit=1) for line in result.out.splitlines())
    assert printed["ok"] == printed["another street is refused"] == "True"
    assert float(printed["simulated error, metres"]) < 0.05
    assert "simulated" in (tmp_path / "report.html").read_text()
