"""Fields and runs that an earlier version wrote, of a generated torus. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch.testing import assert_close

import voxloom
from voxloom.engine.checkpoints import read_checkpoint

STORED = Path(__file__).parents[1] / "stored" / "shape-1"


@pytest.mark.parametrize("encoding", ["hash", "dense", "triplane"])
def test_a_format_1_field_answers_as_it_did(encoding):
    answers = json.loads((STORED / "answers.json").read_text())
    found = voxloom.load(STORED / encoding)(torch.tensor(answers["points"]))
    assert_close(found[:5], torch.tensor(answers[encoding][:5]), rtol=0, atol=1e-4)
    assert 3 < found[5] < answers[encoding][5]  # It lies beyond the cube, where the stored answer is too large.
    assert found[0] < 0 < found[1]


@pytest.mark.parametrize("name", ["hash", "refined", "evolved"])
def test_a_format_1_run_continues(cli, tmp_path, name):
    run = shutil.copytree(STORED, tmp_path / "stored") / name
    before = read_checkpoint(run / "checkpoint.pt")
    result = cli("train", run / "config.yaml", "--out", run, "--steps", before["settings"]["steps"] + 1)
    assert result.code == 0, result.err
    after = read_checkpoint(run / "checkpoint.pt")
    assert after["progress"]["step"] > before["progress"]["step"]
    assert_close(after["learning"]["weights"], before["learning"]["weights"], rtol=0, atol=0.01)


def test_a_run_from_python_stores_its_tasks_name_and_continues(cli, tmp_path):
    settings = {"rounds": 1, "resolution": 16, "steps": 2, "samples.pool": 256, "samples.points": 64}
    assert voxloom.shape.evolve(STORED / "hash", tmp_path, **settings).finished
    assert "\ntask: shape-evolve\n" in (tmp_path / "config.yaml").read_text()
    assert cli("train", tmp_path / "config.yaml", "--out", tmp_path, "--steps", 3).code == 0


def test_a_run_that_names_its_task_by_the_first_releases_import_path_continues(cli, tmp_path):
    run = shutil.copytree(STORED, tmp_path / "stored") / "evolved"
    config, before = (run / "config.yaml").read_text(), read_checkpoint(run / "checkpoint.pt")
    assert "task: shape-evolve" in config
    (run / "config.yaml").write_text(config.replace("shape-evolve", "voxloom.shape.evolution:EvolveTask"))
    result = cli("train", run / "config.yaml", "--out", run, "--steps", before["settings"]["steps"] + 1)
    assert result.code == 0, result.err
    assert read_checkpoint(run / "checkpoint.pt")["progress"]["step"] > before["progress"]["step"]


def test_distances_beyond_the_cube_are_those_to_the_surface():
    field = voxloom.load(Path(__file__).parents[1] / "stored" / "shape-1" / "hash")
    xyz = np.asarray(field.mesh(64).xyz)
    directions = np.random.default_rng(0).normal(size=(50, 3))
    points = xyz.mean(axis=0) + 2 * np.ptp(xyz, axis=0).max() * directions / np.linalg.norm(directions, axis=1)[:, None]
    np.testing.assert_allclose(field(points), KDTree(xyz).query(points)[0], rtol=0.01)
    np.testing.assert_allclose(field.gradient(points, method="autodiff").norm(dim=1), 1, rtol=1e-3)


def test_a_stored_field_of_an_open_scan_answers_and_trims_as_it_did(tmp_path):
    folder = STORED.with_name("shape-2")
    shutil.unpack_archive(folder / "scan.zip", tmp_path)
    field, answers = voxloom.load(tmp_path), json.loads((folder / "answers.json").read_text())
    assert field(answers["points"]).tolist() == pytest.approx(answers["distances"], abs=1e-4)
    assert [len(field.mesh(32, trim=trim).faces) for trim in (None, False)] == pytest.approx(answers["faces"], rel=0.01)
