"""A small labelled scene, and training on it in a moment."""

import json

import numpy as np

import voxloom

TINY = ["--model.stem", 8, "--model.encoder", "8,8,8,8", "--model.decoder", "8,8,8,8", "--crop", 800, "--batch-size", 1]
SHEDS = [((-7, -6), (3, 2, 3)), ((1, -4), (1.5, 5, 2)), ((-4, 2), (2, 3, 4)), ((4, 4), (3, 2, 2.5))]


def yard(seed=0, count=3000):
    """(N, 3) points on level ground, and on the walls and roofs of four sheds."""
    rng = np.random.default_rng(seed)
    parts = [np.c_[rng.uniform(-9, 9, (count // 2, 2)), np.zeros(count // 2)]]
    for corner, size in SHEDS:
        unit, axis = rng.uniform(0.02, 1, (count // 8, 3)), rng.integers(3, size=count // 8)
        unit[np.arange(len(unit)), axis] = np.where(axis == 2, 1, rng.integers(2, size=len(unit)))
        parts.append((*corner, 0) + unit * size)
    return np.concatenate(parts)


def write_yard(path, seed=0, *, xyz=None, labels=None, shift=(0, 0, 0), **fields):
    """Labelled 0 on the ground and 1 above it; in LAS, classified as 2 and 6."""
    xyz = yard(seed) if xyz is None else xyz
    if path.suffix in (".las", ".laz"):
        fields["classification"] = np.uint8(np.where(xyz[:, 2] > 0, 6, 2) if labels is None else labels)
    else:
        fields["label"] = np.int32(xyz[:, 2] > 0 if labels is None else labels)
    voxloom.write_points(path, voxloom.PointCloud(xyz + shift, fields=fields))
    return path


def train(cli, data, out, *more, steps=1):
    return cli("train", "minkunet-small", "--data", data, "--out", out, "--steps", steps, *TINY, *more)


def as_json(result):
    assert result.code == 0, result.err
    return json.loads(result.out)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
