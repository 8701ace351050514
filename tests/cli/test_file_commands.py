"""`info`, `convert` and `view`."""

import json
import subprocess
import sys

import numpy as np

import voxloom
from tests.io.clouds import CUBE, TRIANGLES, UTM, assert_refused, cube, sample_cloud
from voxloom.engine.model_file import write_model


def info(cli, path, *flags):
    return json.loads(cli("info", path, "--json", *flags).out)


def test_info_on_a_cloud(cli, tmp_path):
    xyz = np.concatenate([CUBE + UTM, [[np.nan] * 3, [0] * 3, [0] * 3]])
    voxloom.write_points(tmp_path / "a.ply", voxloom.PointCloud(xyz, fields={"scalar_Label": np.arange(11) % 2 * 3.0}))
    facts = info(cli, tmp_path / "a.ply")
    assert (facts["points"], facts["valid_points"], facts["triangles"]) == (11, 8, 0)
    assert (facts["min"], facts["max"]) == (UTM.tolist(), (UTM + 1).tolist())
    assert (facts["fields"], facts["class_counts"]) == (["scalar_Label"], {"0": 6, "3": 5})
    text = cli("info", tmp_path / "a.ply").out
    assert "5819822.652" in text and "1 rows are NaN" in text and "2 rows are (0, 0, 0)" in text


def test_info_notices_what_is_suspicious(cli, tmp_path):
    xyz = sample_cloud(200).xyz
    cases = {"float32": (xyz + UTM).astype("f4"), "far from all": [*xyz, [9e9, 0, 0]], "repeat": [*xyz, *xyz]}
    for phrase, points in (cases | {"degrees": xyz * [1e-5, 1e-5, 1] + 50, "millimetres": xyz * 1000}).items():
        voxloom.write_points(tmp_path / "a.ply", points)
        assert phrase in " ".join(info(cli, tmp_path / "a.ply")["warnings"])
    voxloom.write_points(tmp_path / "a.ply", xyz + UTM)
    assert info(cli, tmp_path / "a.ply")["warnings"] == []


def test_info_on_meshes(cli, tmp_path):
    for faces, closed, note in (
        (TRIANGLES, True, ""),
        (TRIANGLES[:-2], False, "open"),
        (TRIANGLES[:, ::-1], True, "inwards"),
    ):
        voxloom.write_mesh(tmp_path / "a.obj", voxloom.Mesh(CUBE, faces))
        facts = info(cli, tmp_path / "a.obj")
        assert (facts["vertices"], facts["triangles"], facts["watertight"]) == (8, len(faces), closed)
        assert [note in each for each in facts["warnings"]] == ([True] if note else [])


def test_info_on_a_run_and_on_folders(cli, tmp_path):
    write_model(tmp_path / "run/model.safetensors", {}, {"architecture": "minkunet", "classes": ["car"]})
    assert info(cli, tmp_path / "run")["classes"] == ["car"]
    for name in ("a.ply", "b.las"):
        voxloom.write_points(tmp_path / "clouds" / name, CUBE)
    assert info(cli, tmp_path / "clouds")["points"] == 16
    assert_refused(cli("info", tmp_path), "holds no clouds")
    assert_refused(cli("info", tmp_path / "absent"), "absent does not exist")


def test_convert(cli, tmp_path):
    voxloom.write_mesh(tmp_path / "a.ply", cube())
    assert "12 triangles" in cli("convert", tmp_path / "a.ply", tmp_path / "b.PLY").out
    assert voxloom.read_mesh(tmp_path / "b.PLY").faces.tolist() == TRIANGLES.tolist()
    assert "12 faces" in cli("convert", tmp_path / "a.ply", tmp_path / "a.pcd").err
    before = set(tmp_path.iterdir())
    assert_refused(cli("convert", tmp_path / "a.pcd", tmp_path / "a.stl"), "has no faces")
    assert_refused(cli("convert", tmp_path / "a.pcd", tmp_path / "a.pcd"), "never overwritten")
    assert_refused(cli("convert", tmp_path / "a.pcd", tmp_path / "a.copc.laz"), ".laz")
    assert_refused(cli("view", tmp_path / "a.pcd", "--out", tmp_path / "a.ply"), ".html")
    assert_refused(cli("view", tmp_path / "a.pcd", "--field", "error", "--out", tmp_path / "a.html"), "label")
    assert set(tmp_path.iterdir()) == before


def test_commands_on_clouds_import_no_torch(tmp_path):
    program = """
import sys
from voxloom.cli.main import main
for old, new in zip(sys.argv[1:], sys.argv[2:]):
    assert main(["convert", old, new]) == main(["info", new]) == 0
assert main(["view", new, "--out", "page.html"]) == 0
assert "torch" not in sys.modules
"""
    voxloom.write_points(tmp_path / "a.ply", sample_cloud())
    names = ["a.ply", "a.laz", "a.pcd", "a.csv", "a.npy"]
    subprocess.run([sys.executable, "-c", program, *names], cwd=tmp_path, check=True)


def test_converting_another_cloud_at_the_same_path_keeps_the_first_ones_copy(cli, tmp_path):
    words = "convert", tmp_path / "scan.ply", tmp_path / "kept.las"
    voxloom.write_points(words[1], CUBE)
    assert cli(*words).code == cli(*words).code == 0
    voxloom.write_points(words[1], CUBE[:4])
    assert_refused(cli(*words), "other inputs", "--overwrite")
    assert len(voxloom.read_points(words[2])) == 8
