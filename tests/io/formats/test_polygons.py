import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from voxloom.io.formats import polygons


def star(count, seed=0):
    angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.random.default_rng(seed).uniform(0.2, 1, (count, 1)) * np.c_[np.cos(angle), np.sin(angle)]


def comb(count):
    teeth = [(x + step, y) for x in range(0, count // 2, 2) for step, y in ((0, 0), (0, 9), (1, 9), (1, 0))]
    return np.array([*teeth, (teeth[-1][0], -1), (0, -1)], float)


def spiral(count):
    angle = np.sqrt(np.arange(30, 30 + count // 2))
    return np.concatenate(
        [((angle + gap)[:, None] * np.c_[np.cos(angle), np.sin(angle)])[::way] for gap, way in ((0, 1), (2, -1))]
    )


def assert_covered_once(xy, turn=None):
    xyz = np.c_[xy, np.zeros(len(xy))]
    xyz = xyz if turn is None else turn.apply(xyz)
    faces = polygons.triangulate(None, xyz, np.array([len(xy)]), np.arange(len(xy)))
    a, b, c = xyz[faces].transpose(1, 0, 2)
    whole = np.linalg.norm(np.cross(xyz, np.roll(xyz, -1, axis=0)).sum(axis=0))
    assert len(faces) == len(xy) - 2
    assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() == pytest.approx(whole)


@given(st.integers(4, 60), st.integers(0, 1000))
def test_any_polygon_is_covered_once_however_it_lies(count, seed):
    assert_covered_once(star(count, seed), Rotation.random(None, np.random.default_rng(seed)))


def test_a_polygon_that_is_bridged_to_a_hole():
    outer, hole = [(0, 0), (4, 0), (4, 4), (0, 4), (0, 0)], [(1, 1), (1, 3), (3, 3), (3, 1), (1, 1)]
    assert_covered_once(np.array(outer + hole, float))


@pytest.mark.parametrize("shape", [star, comb, spiral])
def test_ten_times_the_corners_take_under_thirty_times_the_steps(shape, monkeypatch):
    turn, steps = polygons._turn, []
    monkeypatch.setattr(polygons, "_turn", lambda *corners: steps.append(None) or turn(*corners))
    assert_covered_once(shape(300))
    few = len(steps)
    assert_covered_once(shape(3000))
    assert len(steps) - few < 30 * few
