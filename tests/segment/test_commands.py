"""Training, scoring and segmenting, as users run them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import voxloom
from tests.processes import assert_survives_a_kill
from tests.segment.fixtures import TINY, small_scan
from voxloom.datasets.segmentation.semantickitti import CLASSES
from voxloom.engine.model_file import read_model
from voxloom.segment.demo import demo


def assert_refused(result, *phrases):
    assert (result.code, result.out) == (2, "")
    assert result.err.count("Error:") == 1
    assert all(str(phrase) in result.err for phrase in phrases), result.err


def test_evaluate_scores_the_original_points_of_sequence_08(cli, kitti, street_model):
    result = json.loads(cli("evaluate", street_model, "--data", kitti, "--json").out)
    cloud = voxloom.read_points(kitti / "sequences/08/velodyne/000000.bin")
    truth = np.fromfile(kitti / "sequences/08/labels/000000.label", np.uint32) & 0xFFFF
    predicted = CLASSES.to_ids(voxloom.load(street_model).predict(cloud), 0)
    assert result["metrics"] == read_model(street_model)[0]["metrics"]
    assert result["metrics"]["accuracy"] == pytest.approx((predicted == truth).mean())
    assert result["metrics"]["accuracy"] > np.bincount(truth).max() / len(truth) + 0.1
    assert "bicycle" in result["undefined"]


def test_segment_keeps_every_row_and_leaves_invalid_ones_unlabelled(cli, street_model, scan_rows, tmp_path):
    scan_rows.tofile(tmp_path / "clean.bin")
    rows = np.insert(scan_rows, [0, 7], [[np.nan, 1, 1, 0.5], [0, 0, 0, 0.5]], axis=0)
    rows.tofile(tmp_path / "SCAN é.BIN")
    for name in ("out.ply", "out.label"):
        assert cli("segment", street_model, tmp_path / "SCAN é.BIN", "--out", tmp_path / name).code == 0
    out = voxloom.read_points(tmp_path / "out.ply")
    clean = voxloom.load(street_model).predict(voxloom.read_points(tmp_path / "clean.bin"))
    np.testing.assert_array_equal(np.column_stack([out.xyz, out.fields["intensity"]]), rows)
    np.testing.assert_array_equal(out.fields["prediction"], np.insert(clean, [0, 7], -1))
    np.testing.assert_array_equal(
        np.fromfile(tmp_path / "out.label", "<u4"), CLASSES.to_ids(out.fields["prediction"], 0)
    )


def test_an_empty_scan_gives_an_empty_output(cli, street_model, tmp_path):
    (tmp_path / "empty.bin").touch()
    assert cli("segment", street_model, tmp_path / "empty.bin", "--out", tmp_path / "out.ply").code == 0
    assert len(voxloom.read_points(tmp_path / "out.ply")) == 0


@pytest.mark.parametrize("gain", [255, 1 / 8])
def test_intensity_on_another_scale_gives_the_same_labels(cli, street_model, scan_rows, tmp_path, gain):
    (scan_rows * np.float32([1, 1, 1, gain])).tofile(tmp_path / "scan.bin")
    assert "another scale" in cli("segment", street_model, tmp_path / "scan.bin", "--out", tmp_path / "o.ply").err
    expected = voxloom.load(street_model).predict(voxloom.PointCloud(scan_rows[:, :3], fields={"i": scan_rows[:, 3]}))
    assert np.mean(voxloom.read_points(tmp_path / "o.ply").fields["prediction"] == np.asarray(expected)) > 0.95


def test_bad_scans_and_models(cli, street_model, scan_rows, tmp_path):
    cut, bare, out = tmp_path / "cut.bin", tmp_path / "bare.ply", tmp_path / "out.ply"
    cut.write_bytes(scan_rows.tobytes()[:-8])
    voxloom.write_points(bare, scan_rows[:, :3])
    (tmp_path / "cut.safetensors").write_bytes((street_model / "model.safetensors").read_bytes()[:-8])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_refused(cli("segment", street_model, cut, "--out", out), cut, scan_rows.nbytes - 8, "16-byte")
    assert_refused(cli("segment", street_model, tmp_path / "absent.bin", "--out", out), "absent.bin does not exist")
    assert_refused(cli("segment", street_model, bare, "--out", out), bare, "has no 'intensity'")
    assert_refused(cli("segment", street_model, bare, "--out", bare), "never overwritten")
    assert_refused(cli("segment", street_model, bare, "--out", tmp_path), "never overwritten")
    assert_refused(cli("segment", street_model, bare, "--out", tmp_path / "out.doc"), "out.doc", ".ply")
    assert_refused(cli("segment", tmp_path / "cut.safetensors", bare, "--out", out), "cut.safetensors is damaged")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_bad_training_input_leaves_no_run(cli, kitti, tmp_path):
    data, run = shutil.copytree(kitti, tmp_path / "data"), tmp_path / "run"
    assert_refused(cli("train", "minkunet-smal", "--data", data, "--out", run), "Did you mean 'minkunet-small'")
    assert_refused(cli("train", "minkunet-small", "--data", data, "--out", run, "--stpes", 3), "Did you mean 'steps'")
    assert_refused(cli("train", "minkunet-small", "--data", tmp_path / "absent", "--out", run), "absent does not exist")
    assert_refused(cli("train", "minkunet-small", "--out", run), "--data")
    labels = data / "sequences/08/labels/000000.label"
    labels.write_bytes(labels.read_bytes()[:400])
    assert_refused(cli("train", "minkunet-small", "--data", data, "--out", run), labels, "has 100 labels")
    labels.unlink()
    assert_refused(cli("train", "minkunet-small", "--data", data, "--out", run), labels, "does not exist")
    assert not run.exists()


def test_own_georeferenced_clouds_from_a_model_with_other_classes(cli, street_model, tmp_path):
    data, run = tmp_path / "clouds", tmp_path / "run"
    for seed in range(3):
        scan = small_scan(seed)
        fields = {**scan.cloud.fields, "label": np.where(scan.cloud.xyz[:, 2] > -1.3, 42, 7).astype(np.float32)}
        voxloom.write_points(data / f"{seed}.ply", voxloom.PointCloud(scan.cloud.xyz + 5e6, fields=fields))
    assert cli("train", "minkunet-small", *TINY, "--steps", 40, "--data", data, "--out", run).code == 0
    result = json.loads(cli("evaluate", run, "--data", data, "--json").out)
    assert result["scans"] == 1
    assert min(result["metrics"]["iou/7"], result["metrics"]["iou/42"]) > 0.7
    assert_refused(cli("evaluate", run, "--data", data / "0.ply"), "held out")

    start = ["--init", street_model, "--steps", 1, "--optimizer.lr", 1e-9]
    assert cli("train", "minkunet-small", *TINY, *start, "--data", data, "--out", tmp_path / "tuned").code == 0
    old, new = read_model(street_model)[1], read_model(tmp_path / "tuned")[1]
    torch.testing.assert_close(new["encoder.0.0.0.weight"], old["encoder.0.0.0.weight"])
    assert (len(old["classifier.weight"]), len(new["classifier.weight"])) == (19, 2)


@pytest.mark.parametrize(
    ("preset", "more"), [("minkunet-small", []), ("spvcnn-small", ["--devices", 2, "--workers", 1])]
)
def test_training_survives_a_kill(kitti, tmp_path, preset, more):
    assert_survives_a_kill(["train", preset, *TINY, *more, "--data", kitti, "--steps", 10, "--every.save", 1], tmp_path)


@pytest.mark.parametrize(("preset", "millions"), [("minkunet", 21.7), ("spvcnn", 21.8)])
def test_the_published_sizes_take_a_step(cli, kitti, preset, millions):
    result = cli("train", preset, "--data", kitti, "--dry-run", "--crop", 300, "--workers", 0, "--voxel-size", 1)
    assert result.code == 0
    total = next(line for line in result.err.splitlines() if line.lower().startswith(preset))
    assert int(total.split()[1].replace(",", "")) / 1e6 == pytest.approx(millions, abs=0.05)


def test_the_demo_leaves_a_labelled_cloud_and_a_report(tmp_path):
    result = demo(tmp_path, steps=2)
    cloud = voxloom.read_points(tmp_path / "labelled.ply")
    assert result["simulated accuracy"] == pytest.approx((cloud.fields["prediction"] == cloud.fields["label"]).mean())
    assert "unseen street" in (tmp_path / "report.html").read_text()


def test_help_and_inference_import_nothing_that_they_do_not_need(street_model):
    script = f"""
import sys, voxloom.cli.main
voxloom.cli.main.build_parser()
assert not {{"torch", "numpy"}} & set(sys.modules)
voxloom.load({str(street_model)!r})
assert "lightning_fabric" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_real_scans_train_and_are_scored(cli, real_data, tmp_path):
    data = real_data / "semantickitti"
    assert cli("train", "minkunet-small", *TINY, "--steps", 60, "--data", data, "--out", tmp_path).code == 0
    card = read_model(tmp_path)[0]
    assert card["training_data"]["scans"] == 46
    assert card["metrics"]["accuracy"] > 0.4
