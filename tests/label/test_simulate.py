import json
import shutil

import numpy as np
import pytest

import voxloom
from tests.label.annotator import snapshot
from tests.processes import assert_same_weights, assert_survives_a_kill, finish
from tests.segment.fixtures import TINY
from voxloom.config import update
from voxloom.datasets.segmentation.layouts import open_segmentation
from voxloom.engine.checkpoints import read_checkpoint
from voxloom.label import results
from voxloom.label.acquisition.supervoxels import RegionSettings, compute_supervoxels
from voxloom.label.demo import demo


def words(data, *flags, steps=2):
    return ["label", "simulate", "minkunet-small", *TINY, "--data", data, "--steps", steps, "--rounds", 3, *flags]


def state_of(run):
    return read_checkpoint(run / "checkpoint.pt")["task"]


def revealed(run, data):
    """For each training scan, which points the run's picks cover."""
    state, masks = state_of(run), []
    picked = np.concatenate([each["picked"] for each in state["rounds"]])
    assert len(np.unique(picked, axis=0)) == len(picked)
    for index, scan in enumerate(open_segmentation(str(data)).train):
        ids = compute_supervoxels(scan.read().cloud, update(RegionSettings(), state["regions"]), True).ids
        masks.append(np.isin(ids, picked[picked[:, 0] == index, 1]))
    return masks


def test_a_simulation_keeps_its_budget_learns_and_is_a_model(cli, kitti, street_model, tmp_path):
    before = snapshot(kitti)
    command = words(kitti, "--budget", 0.2, "--supervised", street_model, "--out", tmp_path, "--json", steps=45)
    result = json.loads(cli(*command).out)
    assert 0.19 < result["labelled_share"] == np.concatenate(revealed(tmp_path, kitti)).mean() <= 0.2
    assert [each["step"] for each in result["rounds"]] == [23, 68, 135]
    truth = open_segmentation(str(kitti)).validation[0].read().labels
    assert result["metrics"]["accuracy"] > np.bincount(truth).max() / len(truth) + 0.1
    assert json.loads(cli(*command).out) == result
    assert json.loads(cli("evaluate", tmp_path, "--data", kitti, "--json").out)["metrics"] == result["metrics"]
    assert voxloom.load(tmp_path).classes.names[0] == "car"
    page = (tmp_path / "report.html").read_text()
    assert all(each in page for each in ("fully supervised", "Round 3: picked in", "Round 1: prediction and errors"))
    assert snapshot(kitti) == before


def test_labels_that_were_not_revealed_change_nothing(cli, kitti, tmp_path):
    assert cli(*words(kitti, "--budget", 0.1, "--out", tmp_path / "a")).code == 0
    other = shutil.copytree(kitti, tmp_path / "other")
    for scan, known in zip(open_segmentation(str(other)).train, revealed(tmp_path / "a", kitti), strict=True):
        path = other / "sequences" / f"{scan.name.replace('/', '/labels/')}.label"
        np.where(known, np.fromfile(path, "<u4"), 11).astype("<u4").tofile(path)
    assert cli(*words(other, "--budget", 0.1, "--out", tmp_path / "b")).code == 0
    assert_same_weights(tmp_path / "a", tmp_path / "b")


def test_a_killed_simulation_ends_as_if_undisturbed(kitti, tmp_path):
    command = words(
        kitti, "--budget", 0.2, "--strategy", "mc-dropout", "--selection.passes", 2, "--every.save", 1, steps=5
    )
    assert_survives_a_kill(command, tmp_path, after_step=5)


def test_two_ranks_pick_and_learn_together(kitti, tmp_path):
    finish(*words(kitti, "--budget", 0.2, "--devices", 2, "--out", tmp_path))
    share = np.concatenate(revealed(tmp_path, kitti)).mean()
    assert 0.19 < results.labelled_share(state_of(tmp_path)) == share <= 0.2
    assert [each["step"] for each in state_of(tmp_path)["rounds"]] == [1, 4, 6]


def test_whole_scans_start_with_one_and_stay_within_the_budget(cli, kitti, tmp_path):
    flags = "--strategy", "core-set", "--budget", 0.55, "--out", tmp_path, "--json"
    shares = [each["labelled_share"] for each in json.loads(cli(*words(kitti, *flags, steps=1)).out)["rounds"]]
    assert shares == pytest.approx([0.25, 0.25, 0.5], abs=0.03)


def test_strategies_and_seeds_are_compared_at_equal_steps(cli, kitti, tmp_path):
    flags = "--strategy", "entropy,supervised", "--seed", "0,1", "--rounds", 2, "--budget", 0.6
    result = json.loads(cli(*words(kitti, *flags, "--out", tmp_path, "--json", steps=1)).out)
    states = [state_of(tmp_path / name) for name in result["rounds"]]
    assert {rounds[-1]["step"] for rounds in result["rounds"].values()} == {2}
    assert all(share == 1 if "supervised" in name else share <= 0.6 for name, share in result["labelled_share"].items())
    curves = results.summary(states)[0]
    final = [result["metrics"][f"entropy-seed{seed}"]["miou"] for seed in (0, 1)]
    assert [line.name for line in curves.lines] == ["entropy", "fully supervised"]
    assert (curves.lines[0].low[-1], curves.lines[0].high[-1]) == (min(final), max(final))
    assert "Score against labelled share" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--budget", 5], "0.05 is 5%"),
        (["--first-budget", 0.1], "within budget"),
        (["--strategy", "random-scans"], "over the budget"),
        (["--strategy", "marginal"], "Did you mean 'margin'"),
        (["--strategy", "mc-dropout", "--model.dropout", 0], "--model.dropout 0.3"),
        (["--first-strategy", "entropy"], "no model yet"),
        (["--seed", "0,1", "--devices", 2], "by itself"),
    ],
)
def test_what_cannot_be_simulated_is_refused(cli, kitti, tmp_path, flags, phrase):
    result = cli(*words(kitti, *flags, "--out", tmp_path))
    assert (result.code, phrase in result.err) == (2, True), result.err
    assert not (tmp_path / "model.safetensors").exists()


def test_the_demo_sets_redal_beside_full_supervision(tmp_path):
    result = demo(tmp_path, steps=1, scans=2)
    assert 0.04 < result["labelled share"] <= 0.05
    assert f"{result['simulated miou, supervised']:.2f} with every label" in (tmp_path / "report.html").read_text()
