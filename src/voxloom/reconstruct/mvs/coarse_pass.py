"""Coarse stereo on thumbnails, which finds a scene's scale, its extent and misread poses before any real work."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.io.scenes.scene import Scene
from voxloom.ops.spatial import Tree
from voxloom.progress import track
from voxloom.reconstruct.mvs.depth_maps import DepthRange, MatchSettings, confirmed_depths, raw_depth_maps
from voxloom.reconstruct.mvs.planes import planes_of
from voxloom.reconstruct.mvs.views import Rig, color_frame, poses_of, select_keyframes, shrunk, with_pose

_log = logging.getLogger(__name__)

_THUMBNAIL_SIZE = 96
_COARSE = MatchSettings(
    source_views=3,
    checking_views=6,
    min_consistent_views=2,
    tolerance=0.03,
    planes=96,
    small_penalty=0.1,
    large_penalty=1.5,
    min_correlation=0.3,
    thorough=False,
)
_CONVINCING, _CHANCE = 0.15, 0.005
"""Shares of confirmed pixels: that which vouches for the poses, and that which wrong ones reach too."""
_FEWEST_POINTS, _MOST_POINTS = 30, 20_000


@dataclass(frozen=True)
class CoarseScene:
    """What coarse stereo found. Lengths are in the poses' unit."""

    frames: Sequence[Frame]
    """The frames as given, or read again under the conventions that their images support."""
    keyframes: list[int]
    depth_ranges: list[DepthRange]
    """For each keyframe; empty if no views agree."""
    points: Tensor
    """(N, 3) rough points on the surface, in the world."""
    thumbnails: list[Frame]
    """The keyframes, with their confirmed depths."""

    def planes(self) -> Tensor:
        """The `plane_table` of the thumbnails."""
        return planes_of(self.thumbnails)

    @property
    def typical_depth(self) -> float:
        return float(np.median([depths.typical for depths in self.depth_ranges]))


class _Trial(NamedTuple):
    """The outcome of matching thumbnails under one guess at their poses and depths."""

    thumbnails: list[Frame]
    confirmed_share: float
    points: Tensor
    typical_depth: float


def coarse_stereo(frames: Sequence[Frame], max_keyframes: int) -> CoarseScene:
    """Choose keyframes and match them at a low resolution."""
    frames = frames.with_color() if isinstance(frames, Scene) else frames
    sparse_points = frames.listing.points if isinstance(frames, Scene) else None
    keyframes = select_keyframes(poses_of(frames), max_keyframes)
    thumbnails = [shrunk(color_frame(frames, index), _THUMBNAIL_SIZE) for index in track(keyframes, "Reading")]
    trial = _search_depth(thumbnails, sparse_points)
    if sparse_points is not None:  # Structure from motion has already vouched for the poses.
        points = torch.cat([trial.points, torch.from_numpy(sparse_points)])
        return CoarseScene(frames, keyframes, _depth_ranges(thumbnails, points.numpy()), points, trial.thumbnails)
    if trial.confirmed_share < _CONVINCING and isinstance(frames, Scene):
        frames, trial = _try_other_conventions(frames, keyframes, trial)
    depth_ranges = _depth_ranges(trial.thumbnails, trial.points.numpy()) if trial.confirmed_share > _CHANCE else []
    return CoarseScene(frames, keyframes, depth_ranges, trial.points, trial.thumbnails)


def _try_other_conventions(scene: Scene, keyframes: list[int], stated: _Trial) -> tuple[Scene, _Trial]:
    """The scene with OpenGL axes or inverted poses, if its images match far better that way."""
    best_scene, best = scene, stated
    for conventions in scene.conventions.other_poses(scene.settings)[1:]:
        reread = scene.read_as(conventions)
        trial = _search_depth(list(map(with_pose, stated.thumbnails, reread.poses[keyframes])), None)
        if trial.confirmed_share > max(best.confirmed_share, 3 * stated.confirmed_share, 4 * _CHANCE):
            best_scene, best = reread, trial
    if best is not stated:
        _log.warning(
            "The images of %s match best if %s: %.0f%% of their pixels, against %.0f%%. It is read that way.",
            scene.path,
            best_scene.conventions.difference(scene.conventions),
            100 * best.confirmed_share,
            100 * stated.confirmed_share,
        )
    return best_scene, best


def _search_depth(thumbnails: list[Frame], sparse_points: np.ndarray | None) -> _Trial:
    """Match within the sparse points' depths, or else around a guess, and again if that proves far off."""
    if sparse_points is not None and (depth_ranges := _depth_ranges(thumbnails, sparse_points)):
        return _match(thumbnails, depth_ranges)
    if len(thumbnails) < 2:
        return _Trial(thumbnails, 0.0, torch.empty(0, 3).double(), 0.0)

    def around(depth: float) -> _Trial:
        return _match(thumbnails, [DepthRange(depth / 4, depth, depth * 20)] * len(thumbnails))

    guess = _guess_depth([frame.camera for frame in thumbnails])
    first = around(guess)
    if first.confirmed_share <= _CHANCE or 0.5 < first.typical_depth / guess < 2:
        return first
    return max(first, around(first.typical_depth), key=lambda trial: trial.confirmed_share)


def _match(thumbnails: list[Frame], depth_ranges: list[DepthRange]) -> _Trial:
    raw = raw_depth_maps(thumbnails, depth_ranges, _COARSE, "Surveying")
    depths = confirmed_depths([frame.camera for frame in thumbnails], raw, _COARSE)
    points = torch.cat([frame.camera.unproject(depth) for frame, depth in zip(thumbnails, depths, strict=True)])
    typical_depth = float(torch.cat([depth[depth > 0] for depth in depths]).median())
    rgbd = [Frame(frame.camera, frame.color, depth) for frame, depth in zip(thumbnails, depths, strict=True)]
    return _Trial(rgbd, len(points) / sum(depth.numel() for depth in depths), points, typical_depth)


def _guess_depth(cameras: list[Camera]) -> float:
    """The distance to where the cameras look, if they converge; otherwise a multiple of their spacing."""
    poses = np.stack([camera.world_from_camera for camera in cameras])
    positions, axes = poses[:, :3, 3] - poses[0, :3, 3], poses[:, :3, 2]
    # The point nearest to all the optical axes, by least squares.
    off_axis = np.eye(3) - axes[:, :, None] * axes[:, None]
    target = np.linalg.lstsq(off_axis.sum(axis=0), np.einsum("nij,nj->i", off_axis, positions), rcond=None)[0]
    depths = np.einsum("ni,ni->n", target - positions, axes)
    facing_it = depths > 0.9 * np.linalg.norm(target - positions, axis=1)
    if np.linalg.eigvalsh(off_axis.mean(axis=0))[0] > 1e-3 and facing_it.mean() > 0.8:
        return float(np.median(depths))
    gaps, _ = Tree(positions).query(positions, min(3, len(positions)))
    return float(max(8 * np.median(gaps[:, -1]), positions.std(axis=0).max(), 1e-9))


def _depth_ranges(frames: list[Frame], points: np.ndarray) -> list[DepthRange]:
    """The depths of (N, 3) points in each view, with a margin. Views that see too few take those of all views."""
    points = points[:: 1 + len(points) // _MOST_POINTS]
    by_view = [
        frame.camera.project(torch.from_numpy(points[Rig.of([frame.camera]).in_view(points)[0]]))[1].numpy()
        for frame in frames
    ]
    pooled = np.concatenate(by_view)
    if len(pooled) < _FEWEST_POINTS:
        return []
    quantiles = (np.quantile(own if len(own) >= _FEWEST_POINTS else pooled, (0.02, 0.5, 0.98)) for own in by_view)
    return [DepthRange(max(0.75 * near, typical / 4), typical, 1.5 * far) for near, typical, far in quantiles]
