"""Segmenting big files, many files, surveys and meshes."""

import json

import laspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxloom
from tests.io.clouds import TRIANGLES, UTM, assert_refused, cube
from tests.segment.fixtures import TINY, small_scan
from voxloom.segment.prediction.tiles import cut_into_tiles
from voxloom.segment.preprocessing import Preprocessing


@given(seed=st.integers(0, 2**32), spread=st.sampled_from([(300, 300, 2), (2000, 5, 5), (40, 40, 40), (0, 0, 0)]))
def test_every_point_is_in_one_box_with_all_its_neighbours(seed, spread):
    rng = np.random.default_rng(seed)
    xyz = (rng.normal(size=(3000, 3)) * spread).astype(np.float32)
    owners = np.zeros(len(xyz), int)
    for rows, own in cut_into_tiles(xyz, 1.0, 300, 8):
        owners[rows[own]] += 1
        near = np.abs(xyz - xyz[rng.choice(rows[own])]).max(axis=1) < 8
        assert np.isin(np.flatnonzero(near), rows).all()
        assert len(rows) < 1500 or not any(spread)
    assert (owners == 1).all()


def test_tiles_agree_with_one_pass(street_model):
    scans, model = [small_scan(seed).cloud for seed in range(4)], voxloom.load(street_model)
    xyz = np.concatenate([scan.xyz + np.array([0, 25 * index, 0]) for index, scan in enumerate(scans)])
    cloud = voxloom.PointCloud(xyz, fields={"intensity": np.concatenate([s.fields["intensity"] for s in scans])})
    whole, sizes = model.predict(cloud), []
    model.network.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    assert (model.predict(cloud, tile_voxels=1000) == whole).mean() > 0.99
    assert len(sizes) > 4 and len(np.unique(whole)) > 2


def test_features_are_in_metres_whatever_the_units():
    xyz, preprocessing = small_scan(0).cloud.xyz, Preprocessing(features=("z", "range"))
    mixed = voxloom.PointCloud(xyz / [1, 1, 0.3048], metadata={"unit_lengths": (1, 1, 0.3048)})
    for cloud in (mixed, voxloom.PointCloud(xyz / 0.3048, metres_per_unit=0.3048)):
        np.testing.assert_allclose(
            preprocessing.points(cloud).xyz, preprocessing.points(voxloom.PointCloud(xyz)).xyz, atol=1e-5
        )


def test_a_folder_keeps_its_formats_and_one_bad_file_stops_all(cli, street_model, scan_rows, tmp_path):
    scans, out = tmp_path / "scans", tmp_path / "out.v2"
    cloud = voxloom.PointCloud(scan_rows[:, :3], fields={"intensity": scan_rows[:, 3]})
    for name in ("1.laz", "2.pcd"):
        voxloom.write_points(scans / name, cloud)
    (scans / "README.txt").write_text("Three scans.")
    (scans / "3.bin").write_bytes(scan_rows.tobytes()[:-8])
    assert_refused(cli("segment", street_model, scans, "--out", out), "3.bin", "16-byte", "No file was written")
    assert not out.exists()

    scan_rows.tofile(scans / "3.bin")
    (out / "2.pcd").mkdir(parents=True)
    assert_refused(cli("segment", street_model, scans, "--out", out), "2.pcd is a folder")
    assert not (out / "1.laz").exists()
    (out / "2.pcd").rmdir()
    assert cli("segment", street_model, scans, "--out", out).code == 0
    las, pcd, ply = (voxloom.read_points(out / name).fields for name in ("1.laz", "2.pcd", "3.ply"))
    np.testing.assert_array_equal(pcd["prediction"], ply["prediction"])
    assert (las["prediction"] == ply["prediction"]).mean() > 0.99
    assert not las["classification"].any()  # These classes are not ASPRS ones.
    assert "road" in json.loads(cli("info", out / "1.laz", "--json").out)["predicted"]


def test_a_mesh_keeps_its_faces_or_is_told(cli, street_model, tmp_path):
    voxloom.write_mesh(tmp_path / "a.ply", voxloom.Mesh(cube().xyz, TRIANGLES, fields={"intensity": np.ones(8)}))
    assert cli("segment", street_model, tmp_path / "a.ply", "--out", tmp_path / "b.ply").code == 0
    mesh = voxloom.read_mesh(tmp_path / "b.ply")
    assert mesh.faces.tolist() == TRIANGLES.tolist() and (mesh.fields["prediction"] >= 0).all()
    assert "12 faces" in cli("segment", street_model, tmp_path / "a.ply", "--out", tmp_path / "b.las").err


def test_one_tile_trains_and_gets_its_classes_back(cli, tmp_path):
    xy = np.random.default_rng(0).uniform(0, 30, (4000, 2))
    roof = (xy % 10 < 5).all(axis=1)
    truth, tile, run = np.where(roof, 6, 2), tmp_path / "tile.las", tmp_path / "run"
    voxloom.write_points(
        tile, voxloom.PointCloud(np.column_stack([xy, 5 * roof]) + UTM, fields={"classification": truth})
    )
    assert cli("train", "minkunet-small", *TINY, "--steps", 40, "--data", tile, "--out", run).code == 0
    result = json.loads(cli("evaluate", run, "--data", tile, "--json").out)
    assert result["points"] == 800 and result["metrics"]["iou/building"] > 0.9
    assert_refused(cli("evaluate", run, "--data", tile, "--dataset.holdout", 0.5), "held out")

    assert cli("segment", run, tile, "--out", tmp_path / "a.laz").code == 0
    assert cli("segment", run, tmp_path / "a.laz", "--out", tmp_path / "b.las").code == 0
    las = laspy.read(tmp_path / "b.las")
    np.testing.assert_array_equal(las.xyz, laspy.read(tile).xyz)
    np.testing.assert_array_equal(las["original_classification"], truth)
    np.testing.assert_array_equal(las.classification, np.array([2, 6])[las["prediction"]])
    assert np.mean(las.classification == truth) == pytest.approx(1, abs=0.05)
