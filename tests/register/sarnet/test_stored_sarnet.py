"""A SARNet that an earlier version wrote must open whole. It trained on simulated streets; never regenerate it."""

from pathlib import Path

import numpy as np

import voxloom
from voxloom.register.sarnet.model import run_network

STORED = Path(__file__).parents[2] / "stored" / "sarnet-1"


def test_a_format_1_model_predicts_as_it_did():
    pair = np.load(STORED / "pair.npz")
    assert np.abs(pair["predicted"] - np.eye(4)).max() > 0.5
    np.testing.assert_allclose(
        voxloom.load(STORED).predict(pair["source"], pair["target"]), pair["predicted"], atol=0.02
    )


def test_format_1_settings_train_on_from_its_weights(cli):
    result = cli("train", STORED / "config.yaml", "--init", STORED, "--dry-run")
    assert result.code == 0, result.err


def test_an_invariant_model_scores_matches_as_it_did():
    pair, stored = np.load(STORED / "pair.npz"), STORED.with_name("sarnet-invariant-1")
    output = run_network(voxloom.load(stored, device="cpu").network, pair["source"][:128], pair["target"][:128])
    np.testing.assert_allclose(output.matches[0].scores[0], np.load(stored / "scores.npy"), atol=2e-3)
