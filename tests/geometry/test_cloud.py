import itertools

import numpy as np
import pytest

from voxloom import InputError, PointCloud

CUBE = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
GRID = np.array(list(itertools.product(range(8), repeat=3)), float)
RING = np.stack([5 * np.cos(np.arange(500) / 80), 5 * np.sin(np.arange(500) / 80), np.full(500, -1.7)], axis=1)


@pytest.mark.parametrize("xyz", [CUBE, CUBE.repeat(3, axis=0), GRID])
def test_a_real_point_at_the_origin_is_valid(xyz):
    assert PointCloud(xyz).valid.all()


@pytest.mark.parametrize("zeros", [1, 40])
def test_no_return_and_non_finite_points_are_not(zeros):
    xyz = np.concatenate([RING, np.zeros((zeros, 3)), [[np.nan, 0, 0], [1, np.inf, 1]]])
    assert PointCloud(xyz).valid.tolist() == [True] * 500 + [False] * (zeros + 2)


def test_shapes_are_checked():
    with pytest.raises(InputError, match="'label' has shape"):
        PointCloud(CUBE, fields={"label": np.zeros(3)})
