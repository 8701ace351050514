import json
import shutil
import subprocess

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList

from voxloom.io.survey import index


def quarters(path, counts):
    """A LAZ file with 4 x 15,000 points, a quarter of a square after another, and an octree that lists `counts`."""
    cloud = laspy.create(point_format=6)
    corners = np.repeat([[0, 0, 0], [500, 0, 0], [0, 500, 0], [500, 500, 0]], 15_000, axis=0)
    cloud.xyz = corners + np.random.default_rng(0).uniform(1, 499, corners.shape)
    nodes = np.zeros(len(counts) + 1, index._NODE)
    nodes["points"], nodes["offset"] = [-1, *counts[::-1]], -np.arange(len(nodes)) + 99
    cloud.evlrs = VLRList([laspy.VLR("cXpc", 1000, record_data=nodes.tobytes())])
    cloud.write(path)
    path.write_bytes(path.read_bytes().replace(b"cXpc", b"copc"))
    return cloud.xyz


def read_box(path, monkeypatch):
    """The points of one quarter, and how many were decoded for them."""
    tile, decoded, read = index.index_tile(path), [], index._recent_part

    def counting(*arguments):
        decoded.append(len((part := read(*arguments))[0]))
        return part

    monkeypatch.setattr(index, "_recent_part", counting)
    parts = [cloud.xyz for _, cloud in tile.read(np.array([32, 0]), np.array([64, 32]), None)]
    return np.concatenate(parts), sum(decoded)


@pytest.mark.parametrize(("counts", "decoded"), [([15_000, 40, 14_960, 15_000, 15_000], 15_000), ([15_000], 60_000)])
def test_a_box_costs_the_nodes_that_it_touches_unless_the_octree_is_wrong(tmp_path, monkeypatch, counts, decoded):
    xyz = quarters(tmp_path / "a.laz", counts)
    points, cost = read_box(tmp_path / "a.laz", monkeypatch)
    np.testing.assert_allclose(points, xyz[15_000:30_000])
    assert cost == decoded


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is absent")
def test_the_octree_that_pdal_writes_is_used(tmp_path, monkeypatch):
    cloud = laspy.create(point_format=6)
    cloud.xyz = np.random.default_rng(0).uniform(1, 999, (600_000, 3)) * [1, 1, 0.001]
    cloud.write(tmp_path / "a.las")
    stages = [str(tmp_path / "a.las"), {"type": "writers.copc", "filename": str(tmp_path / "a.copc.laz")}]
    subprocess.run(["pdal", "pipeline", "--stdin"], input=json.dumps(stages), text=True, check=True)
    points, cost = read_box(tmp_path / "a.copc.laz", monkeypatch)
    wanted = cloud.xyz[(cloud.xyz[:, 0] >= 500) & (cloud.xyz[:, 1] < 500)]
    np.testing.assert_allclose(np.sort(points, axis=0), np.sort(wanted, axis=0), atol=0.011)
    assert cost < 450_000
