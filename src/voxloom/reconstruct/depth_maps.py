"""Depth from photographs: plane sweeps, of which only what several views agree on is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.ops.plane_sweep.function import match_planes
from voxloom.progress import track
from voxloom.reconstruct.views import Rig

_FEWEST_PLANES = 24
_LUMA = torch.tensor([0.299, 0.587, 0.114]) / 255


@dataclass(frozen=True)
class Span:
    """The depths that a view's surfaces lie between."""

    near: float
    typical: float
    far: float


@dataclass(frozen=True, kw_only=True)
class Matching:
    sources: int = 4
    """Views that each is matched against."""
    witnesses: int = 8
    """Views that each is checked against."""
    agreeing: int = 2
    """How many of those must confirm a depth."""
    tolerance: float = 0.015
    """How far a confirming depth may differ, as a share."""
    planes: int = 128
    """At most. There are fewer if they would be less than a pixel apart."""
    step: float = 0.1
    jump: float = 1.5
    correlation: float = 0.1
    """Depths whose windows match worse than this are dropped."""


def depth_maps(frames: Sequence[Frame], spans: Sequence[Span], matching: Matching, title: str) -> list[Tensor]:
    """(H, W) confirmed depths of each frame, and zero elsewhere."""
    cameras = [frame.camera for frame in frames]
    rig, count = Rig.of(cameras), max(matching.sources, matching.witnesses)
    neighbours = [rig.neighbours(i, _probe_points(cameras[i], spans[i]), count) for i in range(len(frames))]
    raw = [
        _sweep(frames[index], [frames[other] for other in others[: matching.sources]], spans[index], matching)
        for index, others in enumerate(track(neighbours, title))
    ]
    return [_confirmed(index, others, cameras, raw, matching) for index, others in enumerate(neighbours)]


def _probe_points(camera: Camera, span: Span) -> np.ndarray:
    rays = camera.resized(6, 6).rays().reshape(-1, 3)
    return torch.cat([camera.position + rays * span.typical * factor for factor in (0.8, 1.25)]).numpy()


def _warp(source: Camera, camera: Camera) -> Tensor:
    """(3, 4), from (column, row, 1, 1 / depth) in `camera` to homogeneous pixels of `source`."""
    warp = source.intrinsics @ torch.linalg.solve(source.world_from_camera, camera.world_from_camera)[:3]
    return torch.cat([warp[:, :3] @ torch.linalg.inv(camera.intrinsics), warp[:, 3:]], dim=1)


def _grey(frame: Frame) -> Tensor:
    assert frame.color is not None
    return frame.color.float() @ _LUMA - 0.5


def _sweep(frame: Frame, sources: Sequence[Frame], span: Span, matching: Matching) -> Tensor:
    camera = frame.camera
    if not sources:
        return torch.zeros(camera.height, camera.width)
    baseline = np.mean([float((source.camera.position - camera.position).norm()) for source in sources])
    pixels = float(camera.intrinsics[0, 0]) * baseline * (1 / span.near - 1 / span.far)
    nearness = torch.linspace(1 / span.far, 1 / span.near, int(np.clip(pixels, _FEWEST_PLANES, matching.planes)))
    warps = torch.stack([_warp(source.camera, camera) for source in sources])
    greys = [_grey(source) for source in sources]
    found, correlation = match_planes(_grey(frame), greys, warps, nearness, step=matching.step, jump=matching.jump)
    return found.reciprocal().where(correlation > matching.correlation, 0)


def _confirmed(index: int, others: list[int], cameras: list[Camera], raw: list[Tensor], matching: Matching) -> Tensor:
    """The depths that enough other views land on, each averaged with theirs."""
    depth = raw[index].numpy()
    rows, columns = np.nonzero(depth)
    own = depth[rows, columns]
    pixels = np.stack([columns * own, rows * own, own, np.ones_like(own)], dtype=np.float32)
    votes, errors = np.zeros_like(own), np.zeros_like(own)
    for other in others:
        x, y, z = _warp(cameras[other], cameras[index]).float().numpy() @ pixels
        z = np.maximum(z, np.float32(1e-6) * own)
        padded = np.pad(raw[other].numpy(), 1)
        column, row = (x / z + 1.5).clip(0, padded.shape[1] - 1), (y / z + 1.5).clip(0, padded.shape[0] - 1)
        error = padded[row.astype(int), column.astype(int)] / z - 1
        agrees = np.abs(error) < matching.tolerance
        votes, errors = votes + agrees, errors + agrees * error
    kept = np.zeros_like(depth)
    kept[rows, columns] = own * (1 + errors / (votes + 1)) * (votes >= np.clip(len(others) - 1, 1, matching.agreeing))
    return torch.from_numpy(kept)
