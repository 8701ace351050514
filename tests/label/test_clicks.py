import json

import numpy as np
import pytest

from tests.label.test_simulate import state_of
from tests.segment.fixtures import TINY
from voxloom.datasets.segmentation.layouts import open_segmentation


def words(data, *flags):
    return ["label", "simulate", "minkunet-small", *TINY, "--data", data, "--steps", 1, *flags]


def test_strategies_are_drawn_against_clicks_at_equal_steps(cli, kitti, tmp_path):
    result = cli(*words(kitti, "--clicks", "10,30", "--out", tmp_path, "--json"))
    runs = json.loads(result.out)["runs"]
    strategies = "session", "random-regions", "random-points"
    expected = {(name, clicks, 1) for name in strategies for clicks in (10, 30)} | {("supervised", None, 1)}
    assert {(run["strategy"], run["clicks"], run["steps"]) for run in runs.values()} == expected
    assert all(each in (tmp_path / "report.html").read_text() for each in ("Score against clicks", "fully supervised"))

    truth = [scan.read().labels for scan in open_segmentation(str(kitti)).train]
    for name in strategies:
        few, many = (state_of(tmp_path / f"{name}-{clicks}-seed0") for clicks in (10, 30))
        assert many["rows"][: len(few["rows"])].tolist() == few["rows"].tolist()
        points = list(zip(many["scans"].tolist(), many["rows"].tolist(), strict=True))
        right = np.array([truth[scan][row] for scan, row in points]) == many["labels"].numpy()
        assert len(set(points)) == len(points)
        assert (len(points), right.all()) == (30, True) if name == "random-points" else right.mean() > 0.7


def test_one_number_of_clicks_gives_a_curve(cli, kitti, tmp_path):
    result = cli(*words(kitti, "--clicks", 30, "--strategy", "random", "--out", tmp_path, "--json"))
    assert [run["clicks"] for run in json.loads(result.out)["runs"].values()] == [30, 10, 3]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--clicks", 0], "at least 1"),
        (["--clicks", "many"], "clicks"),
        (["--clicks", 9, "--budget", 0.1], "Give one"),
        (["--clicks", 9, "--strategy", "redal"], "session"),
    ],
)
def test_what_cannot_be_simulated_is_refused(cli, kitti, tmp_path, flags, phrase):
    result = cli(*words(kitti, *flags, "--out", tmp_path))
    assert (result.code, phrase in result.err) == (2, True), result.err
