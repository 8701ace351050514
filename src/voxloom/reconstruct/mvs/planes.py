"""Large planes, found by RANSAC, as one more way to confirm a depth.

Floors, walls and table tops are often too blank, or seen too seldom, for two depth maps to agree closely. But their
textured parts fix their planes, and a patch of rough depths that follows such a plane is unlikely to be chance.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor

from voxloom.geometry.camera import Camera

_SAMPLES_ACROSS = 40
_MOST_SAMPLES, _FEWEST_SAMPLES = 20_000, 30
_MOST_PLANES, _TRIES = 16, 200
_LEAST_SHARE = 0.01
"""Of the confirmed surface, that a plane must hold."""
_ON, _NEAR = 0.015, 0.04
"""How far a confirmed point, and a rough one, may be from a plane, as shares of their depths."""
_PARALLEL = 0.85
_PATCHES_ACROSS = 23


def complete_planes(cameras: Sequence[Camera], confirmed: Sequence[Tensor], rough: Sequence[Tensor]) -> list[Tensor]:
    """The (H, W) confirmed depths, and a plane's wherever there is none but most rough depths around lie near it."""
    planes = find_planes(cameras, confirmed)
    return [_completed(*view, planes) for view in zip(cameras, confirmed, rough, strict=True)]


def find_planes(cameras: Sequence[Camera], depths: Sequence[Tensor]) -> list[tuple[np.ndarray, np.ndarray]]:
    """A (3,) point and the (3,) normal, towards the cameras, of each large plane. The largest is first."""
    rng, planes = np.random.default_rng(0), []
    samples = rng.permutation(np.concatenate(list(map(_samples, cameras, depths))))[:_MOST_SAMPLES]
    least = max(_FEWEST_SAMPLES, _LEAST_SHARE * len(samples))
    for _ in range(_MOST_PLANES):
        if len(samples) < least:
            break
        tries = samples[rng.integers(len(samples), size=_TRIES)]
        candidates = _inliers(samples, tries[:, :3], tries[:, 3:6])
        inside = candidates[:, candidates.sum(axis=0).argmax()]
        for _ in range(4):
            point, normal = _fit(samples[inside])
            if (inside := _inliers(samples, point[None], normal[None])[:, 0]).sum() < 3:
                break
        if inside.sum() >= least:
            planes.append((point, normal))
        samples = samples[~inside]
    return planes


def _samples(camera: Camera, depth: Tensor) -> np.ndarray:
    """(N, 7) points with their normals and depths."""
    stride = max(2, max(depth.shape) // _SAMPLES_ACROSS)
    z = depth[::stride, ::stride].numpy()
    xyz = camera.rays()[::stride, ::stride].numpy() * z[..., None]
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


def _completed(camera: Camera, confirmed: Tensor, rough: Tensor, planes: list[tuple[np.ndarray, np.ndarray]]) -> Tensor:
    rays, window = camera.rays().float(), max(5, max(rough.shape) // _PATCHES_ACROSS) | 1
    for point, normal in planes:
        if (height := float((camera.position.numpy() - point) @ normal)) > 0:
            depth = -height / (rays @ torch.from_numpy(normal).float())
            near = ((rough / depth - 1).abs() < _NEAR).float().numpy()
            follows = torch.from_numpy(uniform_filter(near, window) > 0.5)
            confirmed = depth.where(follows & (confirmed == 0) & (depth > 0), confirmed)
    return confirmed
