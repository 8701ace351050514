"""A first look at a scene without depth: coarse stereo that finds its scale, its extent and misread poses."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.io.scenes.scene import Scene
from voxloom.progress import track
from voxloom.reconstruct.mvs.depth_maps import Matching, Span, depth_maps
from voxloom.reconstruct.mvs.views import Rig, color_frame, keyframes, poses_of, shrunk

_log = logging.getLogger(__name__)

_SIZE = 96
_MATCHING = Matching(
    sources=3, witnesses=6, agreeing=2, tolerance=0.03, planes=96, step=0.1, jump=1.5, correlation=0.3, thorough=False
)
_CONVINCING, _FAINT = 0.15, 0.005
_FEWEST_POINTS = 30
_MOST_POINTS = 20_000


@dataclass(frozen=True)
class Survey:
    frames: Sequence[Frame]
    """The frames as given, or read again under the conventions that their images support."""
    chosen: list[int]
    """The keyframes."""
    spans: list[Span]
    """For each keyframe; empty if no views agree."""
    points: Tensor
    """(N, 3) rough points on the surface."""


def survey(frames: Sequence[Frame], most: int) -> Survey:
    """Match at most `most` keyframes at a low resolution."""
    frames = frames.with_color() if isinstance(frames, Scene) else frames
    chosen = keyframes(poses_of(frames), most)
    small = [shrunk(color_frame(frames, index), _SIZE) for index in track(chosen, "Reading")]
    sparse = frames.listing.points if isinstance(frames, Scene) else None
    share, points = _look(small, sparse)
    if share < _CONVINCING and isinstance(frames, Scene) and sparse is None:
        frames, small, share, points = _try_other_poses(frames, chosen, small, share, points)
    if sparse is not None:
        points = torch.cat([points, torch.from_numpy(sparse)])
    spans = _spans([frame.camera for frame in small], points.numpy()) if share > _FAINT or sparse is not None else []
    return Survey(frames, chosen, spans, points)


def _try_other_poses(
    scene: Scene, chosen: list[int], small: list[Frame], share: float, points: Tensor
) -> tuple[Scene, list[Frame], float, Tensor]:
    best = scene, small, share, points
    for conventions in scene.conventions.other_poses(scene.settings)[1:]:
        other = scene.read_as(conventions)
        cameras = (
            Camera(f.camera.intrinsics, pose, f.camera.width, f.camera.height)
            for f, pose in zip(small, other.poses[chosen], strict=True)
        )
        moved = [Frame(camera, frame.color) for camera, frame in zip(cameras, small, strict=True)]
        found, seen = _look(moved, None)
        if found > max(best[2], 3 * share, 4 * _FAINT):
            best = other, moved, found, seen
    if best[0] is not scene:
        _log.warning(
            "The images of %s match best if %s: %.0f%% of their pixels, against %.0f%%. It is read that way.",
            *(scene.path, best[0].conventions.difference(scene.conventions), 100 * best[2], 100 * share),
        )
    return best


def _look(frames: list[Frame], sparse: np.ndarray | None) -> tuple[float, Tensor]:
    """The share of the pixels whose depth is confirmed, and those pixels' (N, 3) points."""
    cameras = [frame.camera for frame in frames]
    spans = _spans(cameras, sparse) if sparse is not None else []
    if spans or len(frames) < 2:
        return _match(frames, spans)[:2] if spans else (0.0, torch.empty(0, 3).double())
    guess = _guess_depth(cameras)
    results = []
    for _ in range(2):
        results.append(_match(frames, [Span(guess / 4, guess, guess * 20)] * len(frames)))
        share, _, typical = results[-1]
        if share <= _FAINT or 0.5 < typical / guess < 2:
            break
        guess = typical
    return max(results, key=lambda result: result[0])[:2]


def _match(frames: list[Frame], spans: list[Span]) -> tuple[float, Tensor, float]:
    depths = depth_maps(frames, spans, _MATCHING, "Surveying")
    points = torch.cat([frame.camera.unproject(depth) for frame, depth in zip(frames, depths, strict=True)])
    typical = float(torch.cat([depth[depth > 0] for depth in depths]).median())
    return len(points) / sum(depth.numel() for depth in depths), points, typical


def _guess_depth(cameras: list[Camera]) -> float:
    """The distance to where the cameras look, if they converge; otherwise a multiple of their spacing."""
    poses = np.stack([camera.world_from_camera for camera in cameras])
    positions, axes = poses[:, :3, 3] - poses[0, :3, 3], poses[:, :3, 2]
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    target = np.linalg.lstsq(across.sum(axis=0), np.einsum("nij,nj->i", across, positions), rcond=None)[0]
    ahead, distances = np.einsum("ni,ni->n", target - positions, axes), np.linalg.norm(target - positions, axis=1)
    if np.linalg.eigvalsh(across.mean(axis=0))[0] > 1e-3 and np.mean(ahead > 0.9 * distances) > 0.8:
        return float(np.median(ahead))
    spacing = np.median(cKDTree(positions).query(positions, min(3, len(positions)))[0][:, -1])
    return float(max(8 * spacing, positions.std(axis=0).max(), 1e-9))


def _spans(cameras: list[Camera], points: np.ndarray) -> list[Span]:
    """The depths of the points in each view, with a margin. Views that see too few take those of all the others."""
    points = points[:: 1 + len(points) // _MOST_POINTS]
    depths = [
        camera.project(torch.from_numpy(points[Rig.of([camera]).see(points)[0]]))[1].numpy() for camera in cameras
    ]
    pooled = np.concatenate(depths)
    if len(pooled) < _FEWEST_POINTS:
        return []
    quantiles = (np.quantile(each if len(each) >= _FEWEST_POINTS else pooled, (0.02, 0.5, 0.98)) for each in depths)
    return [Span(max(0.75 * near, typical / 4), typical, 1.5 * far) for near, typical, far in quantiles]
