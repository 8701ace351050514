"""Clouds and meshes for the tests of formats."""

import numpy as np

from voxloom import Mesh, PointCloud

UTM = np.array([386341.853, 5819822.652, 34.5])
CUBE = np.array([[x, y, z] for x in (0.0, 1) for y in (0, 1) for z in (0, 1)])
QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
TRIANGLES = QUADS[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)


def sample_cloud(count=20, seed=0, origin=0.0):
    rng = np.random.default_rng(seed)
    fields = {"intensity": rng.random(count, np.float32), "label": rng.integers(0, 5, count).astype(np.int32)}
    return PointCloud(origin + rng.normal(0, 5, (count, 3)).round(3), rng.integers(0, 256, (count, 3)) / 255, fields)


def cube(origin=0.0):
    return Mesh(CUBE + origin, TRIANGLES, CUBE, {"label": np.arange(8, dtype=np.int32)})


def assert_refused(result, *phrases):
    assert (result.code, result.out) == (2, ""), result.err
    assert result.err.count("Error:") == 1
    assert all(str(phrase) in result.err for phrase in phrases), result.err
