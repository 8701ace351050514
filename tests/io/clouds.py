"""Clouds and meshes for the tests of formats."""

import numpy as np
from hypothesis import strategies as st

from voxloom import Mesh, PointCloud

UTM = np.array([386341.853, 5819822.652, 34.5])
CUBE = np.array([[x, y, z] for x in (0.0, 1) for y in (0, 1) for z in (0, 1)])
QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
TRIANGLES = QUADS[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)
TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8", "?"]
NAMES = [
    "intensity",
    "Intensity",
    "classification",
    "nx",
    "gps_time",
    "höhe über Grund",
    "a,b",
    "=sum",
    "return_number",
]


@st.composite
def clouds(draw):
    rng, count = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(0, 40))
    xyz = rng.normal(0, draw(st.sampled_from([0.01, 1, 300])), (count, 3)) + draw(st.sampled_from([0, 1])) * UTM
    xyz[rng.random(count) < draw(st.sampled_from([0, 0.3]))] = np.nan
    fields = {}
    for name in draw(st.lists(st.sampled_from(NAMES), max_size=4, unique=True)):
        kind = np.dtype(draw(st.sampled_from(TYPES)))
        values = (
            rng.normal(0, 9, count) if kind.kind == "f" else rng.integers(-(2**40), 2**40, count) >> rng.integers(41)
        )
        fields[name] = values.astype(kind)
    return PointCloud(xyz, rng.integers(0, 256, (count, 3)) / 255 if draw(st.booleans()) else None, fields)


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
