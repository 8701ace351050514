"""Files that an earlier version wrote must open whole. They come from simulated data; never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import voxloom
from voxloom.engine.checkpoints import read_checkpoint

STORED = Path(__file__).parent / "stored" / "segment-1"


def test_a_format_1_model_predicts_as_it_did():
    scan = voxloom.read_points(STORED / "labelled.ply")
    assert len(np.unique(scan.fields["prediction"])) > 2
    assert (voxloom.load(STORED).predict(scan).numpy() == scan.fields["prediction"]).mean() > 0.99


def test_a_format_1_checkpoint_and_its_settings_continue(cli, tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    before = read_checkpoint(run / "checkpoint.pt")
    result = cli("train", run / "config.yaml", "--out", run, "--steps", before["progress"]["step"] + 1)
    assert result.code == 0, result.err
    after = read_checkpoint(run / "checkpoint.pt")
    assert after["learning"]["optimizers"]["segment"][0]["step"] == before["progress"]["step"] + 1
    name = "model.classifier.weight"
    torch.testing.assert_close(
        after["learning"]["weights"][name], before["learning"]["weights"][name], atol=0.01, rtol=0
    )


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_not_blamed_on_the_model(device):
    with pytest.raises(voxloom.InputError, match=f"The device '{device}' cannot be used"):
        voxloom.load(STORED, device=device)
