"""Made-up weights in the authors' layouts, and clouds to give them. Both are fixed: `expected.json` depends on them."""

import functools
import zlib

import numpy as np
import torch

from voxloom.geometry.cloud import PointCloud


@functools.cache
def weight(key, shape):
    """It depends on the key, so a tensor that is read under a wrong name gives a wrong answer."""
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    values = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape).astype(np.float32)
    if len(shape) == 1:
        values = 1 + 0.2 * values if key.endswith(("weight", "running_var")) else 0.1 * values
    else:
        inputs = np.prod(shape[:-1] if key.endswith("kernel") else shape[1:])
        values *= np.float32(np.sqrt(3 / inputs) * (1.5 if len(shape) > 2 else 1))
    return torch.from_numpy(values)


def state_dict(shapes):
    return {key: weight(key, tuple(shape)) for key, shape in shapes.items()}


def _cells(count, extent):
    """Distinct cells on a wavy floor and a wall. The largest, 2^n - 1, tells the rules for a curve's depth apart."""
    rng = np.random.RandomState(0)
    x, y, up = (rng.uniform(0, 1, (3, count)) ** 2 * [[extent], [extent / 2], [16]]).astype(int)
    cells = np.where((np.arange(count) % 4 > 0)[:, None], np.c_[x, y, 1.5 + np.sin(x / 9)], np.c_[x // 2, 0 * y, up])
    cells = np.unique(np.r_[cells.astype(int), [[0, 0, 0], [extent - 1, extent // 2 - 1, 1]]], axis=0)
    return cells[rng.permutation(len(cells))], rng


def sweep(top):
    """A point in each of some 5 cm cells, with intensities up to `top`."""
    cells, rng = _cells(1400, 128)
    xyz = (cells + rng.uniform(0.1, 0.9, cells.shape) - [37, 21, 35]) * 0.05
    return PointCloud(xyz.astype(np.float32), fields={"intensity": np.float32(rng.uniform(0, top, len(xyz)))})


def room():
    """A point in each of some 2 cm cells, counted from the middle of the floor, with colours and normals."""
    cells, rng = _cells(1400, 128)
    within = np.where(cells == 0, [0.5, 0.5, 0], 0.5)
    normals = rng.normal(size=cells.shape)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    fields = dict(zip(("nx", "ny", "nz"), np.float32(normals.T), strict=True))
    xyz = np.float32((cells + within) * 0.02 + [3.013, -1.207, 0.511])
    return PointCloud(xyz, rng.randint(256, size=cells.shape) / 255, fields)


def cloud_for(name):
    return room() if "scannet" in name else sweep(255 if "nuscenes" in name else 1)
