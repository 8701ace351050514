"""The first model files of each backbone, trained on simulated streets; and an import of made-up weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import voxloom
from voxloom.engine.checkpoints import read_checkpoint

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"


@pytest.fixture
def runs(tmp_path):
    shutil.unpack_archive(STORED / "backbones-1" / "runs.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["litept", "spunet", "custom", "imported"])
def test_a_model_predicts_as_it_did(runs, name):
    backbone = f"{ROOT}/examples/own_backbone.py:TwoLevels" if name == "custom" else None
    cloud = voxloom.read_points(STORED / "segment-1" / "labelled.ply")
    found = voxloom.load(runs / name, backbone=backbone).probabilities(cloud)
    np.testing.assert_allclose(found[::50], np.load(runs / name / "probabilities.npy"), atol=1e-4)


def test_a_run_with_muon_continues(runs, cli):
    result = cli("train", runs / "litept/config.yaml", "--out", runs / "litept", "--steps", 9)
    assert result.code == 0, result.err
    state = read_checkpoint(runs / "litept/checkpoint.pt")["learning"]["optimizers"]["segment"]
    assert {each["step"] for each in state.values() if "step" in each} == {9}
