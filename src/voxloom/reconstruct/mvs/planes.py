"""Large planes, found by RANSAC, as one more way to confirm a depth.

Floors, walls and table tops are often too blank, or seen too seldom, for two depth maps to agree closely. But their
textured parts fix their planes, and a patch of rough depths that follows such a plane is unlikely to be chance.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor

from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.reconstruct.mvs.views import along_rays

_SAMPLES_ACROSS = 40
_MOST_SAMPLES, _FEWEST_SAMPLES = 20_000, 30
_SCORED_SAMPLES = 4000
_MOST_PLANES, _TRIES = 16, 200
_LEAST_SHARE = 0.01
"""Of the confirmed surface, that a plane must hold."""
_ON, _NEAR = 0.015, 0.05
"""How far a confirmed point, and a rough one, may be from a plane, as shares of their depths."""
_PARALLEL = 0.85
_PATCHES_ACROSS, _TESTS_ACROSS = 23, 160


class Plane(NamedTuple):
    point: np.ndarray
    """(3,) the centre of the surface that lies on it."""
    normal: np.ndarray
    """(3,) towards the cameras."""
    share: float
    """Of the sampled surface."""


def find_planes(cameras: Sequence[Camera], depths: Sequence[Tensor]) -> list[Plane]:
    """The large planes of some (H, W) depth maps. The largest is first."""
    rng, planes = np.random.default_rng(0), []
    samples = rng.permutation(np.concatenate(list(map(_samples, cameras, depths))))[:_MOST_SAMPLES]
    count, least = len(samples), max(_FEWEST_SAMPLES, _LEAST_SHARE * len(samples))
    for _ in range(_MOST_PLANES):
        if len(samples) < least:
            break
        tries = samples[rng.integers(len(samples), size=_TRIES)]
        best = tries[_inliers(samples[:_SCORED_SAMPLES], tries[:, :3], tries[:, 3:6]).sum(axis=0).argmax()]
        inside = _inliers(samples, best[None, :3], best[None, 3:6])[:, 0]
        for _ in range(4):
            point, normal = _fit(samples[inside])
            if (inside := _inliers(samples, point[None], normal[None])[:, 0]).sum() < 3:
                break
        if inside.sum() >= least:
            planes.append(Plane(point, normal, float(inside.sum() / count)))
        samples = samples[~inside]
    return planes


def plane_table(planes: Sequence[Plane]) -> Tensor:
    """(P, 8) float64: each normal, the offset that makes it give signed distances, the share, and the centre."""
    rows = [(*plane.normal, -plane.normal @ plane.point, plane.share, *plane.point) for plane in planes]
    return torch.tensor(rows, dtype=torch.float64).view(-1, 8)


def planes_of(frames: Iterable[Frame]) -> Tensor:
    """The `plane_table` of those frames that have depth."""
    views = [(frame.depth_camera, frame.depth) for frame in frames if frame.depth is not None]
    return plane_table(find_planes([camera for camera, _ in views], [depth for _, depth in views]) if views else [])


def _samples(camera: Camera, depth: Tensor) -> np.ndarray:
    """(N, 7) points with their normals and depths."""
    stride = max(2, max(depth.shape) // _SAMPLES_ACROSS)
    z = depth[::stride, ::stride].numpy()
    xyz = np.stack([along_rays(camera, axis)[::stride, ::stride] * z for axis in np.eye(3)], axis=-1).astype(float)
    normals = np.cross(xyz[2:, 1:-1] - xyz[:-2, 1:-1], xyz[1:-1, 2:] - xyz[1:-1, :-2])
    whole = np.all([z[1:-1, 1:-1], z[2:, 1:-1], z[:-2, 1:-1], z[1:-1, 2:], z[1:-1, :-2]], axis=0)
    normals = normals[whole] / np.linalg.norm(normals[whole], axis=1, keepdims=True)
    return np.c_[xyz[1:-1, 1:-1][whole] + camera.position.numpy(), normals, z[1:-1, 1:-1][whole]]


def _inliers(samples: np.ndarray, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """(N, P) which samples lie on which planes."""
    distances = samples[:, :3] @ normals.T - (points * normals).sum(axis=1)
    return (np.abs(distances) < _ON * samples[:, 6:]) & (samples[:, 3:6] @ normals.T > _PARALLEL)


def _fit(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    point = samples[:, :3].mean(axis=0)
    normal = np.linalg.svd(samples[:, :3] - point, full_matrices=False)[2][-1]
    return point, normal * np.sign(normal @ samples[:, 3:6].sum(axis=0))


def complete_planes(camera: Camera, confirmed: Tensor, rough: Tensor, planes: Sequence[Plane]) -> Tensor:
    """The (H, W) confirmed depths, and a plane's wherever there is none but most rough depths around lie near it."""
    stride, completed = max(1, max(rough.shape) // _TESTS_ACROSS), confirmed.numpy().copy()
    tested = np.s_[stride // 2 :: stride, stride // 2 :: stride]
    sampled = np.ascontiguousarray(rough.numpy()[tested])
    window = max(5, max(sampled.shape) // _PATCHES_ACROSS) | 1
    rows, columns = (np.minimum(np.arange(n) // stride, m - 1) for n, m in zip(rough.shape, sampled.shape, strict=True))
    for plane in planes:
        if (height := float((camera.position.numpy() - plane.point) @ plane.normal)) <= 0:
            continue
        inverse_depth = along_rays(camera, -plane.normal / height)
        near = np.abs(sampled * inverse_depth[tested] - 1) < _NEAR
        if near.sum() > window**2 / 2 and (follows := uniform_filter(near.astype(np.float32), window) > 0.5).any():
            filled = follows[rows].take(columns, axis=1) & (completed == 0) & (inverse_depth > 0)
            completed[filled] = 1 / inverse_depth[filled]
    return torch.from_numpy(completed)
