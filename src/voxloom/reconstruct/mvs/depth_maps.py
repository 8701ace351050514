"""Depth maps from photographs: plane sweeps, and a check of geometric consistency between the views."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import uniform_filter
from torch import Tensor
from torch.nn import functional

from voxloom.geometry.camera import Camera, up_direction
from voxloom.geometry.frame import Frame
from voxloom.ops.plane_sweep import LANES, Planes, count_agreement, match_planes
from voxloom.progress import track
from voxloom.reconstruct.mvs.views import Rig, along_rays, fitted_size, grey, warp_between

COARSE_SIZE = 240
"""The longer side, in pixels, of the images that are swept over the whole depth range."""
_FEWEST_PLANES, _REFINING_PLANES = 24, 8
_CHOICE_WINDOW, _SMOOTHING_RADIUS = 15, 5


@dataclass(frozen=True)
class DepthRange:
    """The depths that a view's surfaces lie between, in the poses' unit."""

    near: float
    typical: float
    far: float


@dataclass(frozen=True, kw_only=True)
class MatchSettings:
    source_views: int = 4
    """How many views a reference view is matched against."""
    checking_views: int = 8
    """How many views its depth map is checked against."""
    min_consistent_views: int = 1
    """How many of those must confirm a depth."""
    tolerance: float = 0.01
    """How far a confirming depth may differ, as a share."""
    planes: int = 128
    """At most. There are fewer if they would be less than a pixel apart."""
    thorough: bool = True
    """Also sweep level planes, and refine."""
    small_penalty: float = 0.3
    large_penalty: float = 3.0
    """P1 and P2 of semi-global matching: for moving to the next plane, and further."""
    min_correlation: float = 0.05
    """Depths whose windows match worse than this are dropped."""


class RawDepths(NamedTuple):
    """For each frame."""

    depths: list[Tensor]
    """(H, W) along the camera's z axis, unconfirmed; zero where nothing matches."""
    correlations: list[Tensor]
    """(H, W) how well each depth matches, from 0 to 1."""
    neighbours: list[list[int]]
    """The frames to check it against, the best first."""


class _Photograph(NamedTuple):
    camera: Camera
    grey: Tensor

    def reduced(self) -> "_Photograph":
        longest = max(self.grey.shape)
        size = fitted_size(self.camera, max(COARSE_SIZE, longest // 2))
        pixels = np.array(Image.fromarray(self.grey.numpy()).resize(size, Image.Resampling.BILINEAR))
        return _Photograph(self.camera.resized(*size), torch.from_numpy(pixels))


def confirmed_depths(cameras: Sequence[Camera], raw: RawDepths, settings: MatchSettings) -> list[Tensor]:
    """Of each (H, W) map, the depths that land on those of enough neighbours, each averaged with theirs."""
    confirmed = []
    for camera, depth, others in zip(cameras, raw.depths, raw.neighbours, strict=True):
        if others:
            warps = torch.stack([warp_between(cameras[other], camera) for other in others])
            votes, errors = count_agreement(depth, [raw.depths[other] for other in others], warps, settings.tolerance)
            needed = max(1, min(len(others) - 1, settings.min_consistent_views))
            depth = depth * (1 + errors / (votes + 1)) * (votes >= needed)
        confirmed.append(depth)
    return confirmed


def raw_depth_maps(
    frames: Sequence[Frame], depth_ranges: Sequence[DepthRange], settings: MatchSettings, title: str
) -> RawDepths:
    """Match each frame against its neighbours."""
    cameras = [frame.camera for frame in frames]
    rig, count = Rig.of(cameras), max(settings.source_views, settings.checking_views)
    probes = map(_probe_points, cameras, depth_ranges)
    neighbours = [rig.neighbours(index, points, count) for index, points in enumerate(probes)]
    up = up_direction(torch.stack([camera.world_from_camera for camera in cameras]))
    full = [_Photograph(frame.camera, grey(frame)) for frame in frames]
    small = [photograph.reduced() for photograph in full]
    raw = []
    for index, others in enumerate(track(neighbours, title)):
        coarse = [small[view] for view in (index, *others[: settings.source_views])]
        fine = [full[view] for view in (index, *others[: settings.source_views + 2])]
        raw.append(_estimate_depth(coarse, fine, depth_ranges[index], up, settings))
    return RawDepths([depth for depth, _ in raw], [correlation for _, correlation in raw], neighbours)


def _probe_points(camera: Camera, depths: DepthRange) -> np.ndarray:
    """(N, 3) world points that stand for what a camera sees."""
    rays = camera.resized(6, 6).rays().reshape(-1, 3)
    return torch.cat([camera.position + rays * depths.typical * factor for factor in (0.8, 1.25)]).numpy()


def _estimate_depth(
    small: list[_Photograph], full: list[_Photograph], depths: DepthRange, up: Tensor, settings: MatchSettings
) -> tuple[Tensor, Tensor]:
    """Sweep the whole depth range in small images, and then around what that finds in the full ones."""
    if len(full) < 2:
        return torch.zeros(full[0].grey.shape), torch.zeros(full[0].grey.shape)
    coarse = _PlaneSweep(small, settings)
    inverse_depth, correlation = coarse.fronto_parallel(depths)
    if settings.thorough:
        level_inverse_depth, level_correlation = coarse.level(depths, up)
        level_is_better = _blurred(level_correlation) > _blurred(correlation)
        rough = _smoothed(torch.where(level_is_better, level_inverse_depth, inverse_depth))
        fine = _PlaneSweep(full, settings)
        inverse_depth, correlation = fine.around(rough, 1 / coarse.disparity_scale)
    matched = (correlation > settings.min_correlation) & (inverse_depth * depths.far > 1)
    return inverse_depth.reciprocal().where(matched, 0), correlation.half()


class _PlaneSweep:
    """A reference view, followed by its source views. Each sweep gives (H, W) inverse depths and correlations."""

    def __init__(self, views: Sequence[_Photograph], settings: MatchSettings) -> None:
        self.settings = settings
        self.camera, *source_cameras = (view.camera for view in views)
        self.image, *self.source_images = (view.grey for view in views)
        self.warps = torch.stack([warp_between(source, self.camera) for source in source_cameras])
        baseline = np.mean([float((source.position - self.camera.position).norm()) for source in source_cameras])
        self.disparity_scale = float(self.camera.intrinsics[0, 0]) * float(baseline)
        """Pixels of disparity for each unit of inverse depth."""

    def fronto_parallel(self, depths: DepthRange) -> tuple[Tensor, Tensor]:
        """On planes of constant depth."""
        return self._sweep(torch.ones(self.image.shape), 1 / depths.far, 1 / depths.near)

    def level(self, depths: DepthRange, up: Tensor) -> tuple[Tensor, Tensor]:
        """On level planes above and below the camera. Floors and tables are too slanted to match any other way."""
        # A plane at a height h from the camera has the inverse depth `climb / h`.
        climb = torch.from_numpy(along_rays(self.camera, up.numpy())).abs()
        nearest_plane = min(4 / depths.typical, 1.5 / depths.near / float(climb.max()))
        inverse_depth, correlation = self._sweep(climb, 1 / depths.far, nearest_plane)
        return inverse_depth, correlation * (inverse_depth * depths.far > 1)

    def around(self, rough: Tensor, reach: float) -> tuple[Tensor, Tensor]:
        """Within `reach` of a smaller map of inverse depths, whose slant windows follow. It stays if none is best."""
        with_mask = torch.stack([rough, (rough > 0).float()])[None]
        total, known = functional.interpolate(with_mask, self.image.shape, mode="bilinear")[0]
        enlarged = total / known.clamp(min=1e-6)
        offsets = torch.linspace(-1, 1, _REFINING_PLANES) * reach
        refined, correlation = self._match(Planes(enlarged, (known > 0).float(), offsets))
        return refined.where(refined > 0, enlarged), correlation.where(refined > 0, 2 * self.settings.min_correlation)

    def _sweep(self, gain: Tensor, first: float, last: float) -> tuple[Tensor, Tensor]:
        """Over the inverse depths `gain * step`, for steps from `first` to `last` about a pixel of disparity apart."""
        disparities = self.disparity_scale * float(gain.max()) * (last - first)
        count = LANES * round(np.clip(disparities, _FEWEST_PLANES, self.settings.planes) / LANES)
        return self._match(Planes(torch.zeros_like(gain), gain, torch.linspace(first, last, count)))

    def _match(self, planes: Planes) -> tuple[Tensor, Tensor]:
        step, jump = self.settings.small_penalty, self.settings.large_penalty
        return match_planes(self.image, self.source_images, self.warps, planes, step=step, jump=jump)


def _blurred(image: Tensor) -> Tensor:
    return torch.from_numpy(uniform_filter(image.numpy(), _CHOICE_WINDOW))


def _smoothed(inverse_depth: Tensor) -> Tensor:
    """Average each pixel with those pairs of opposite neighbours that are in line with it, which keeps slopes."""
    for axis in (0, 1):
        total, count = inverse_depth.clone(), torch.ones_like(inverse_depth)
        for offset in range(1, _SMOOTHING_RADIUS + 1):
            before, after = inverse_depth.roll(offset, axis), inverse_depth.roll(-offset, axis)
            straight = (before + after - 2 * inverse_depth).abs() < 0.08 * inverse_depth
            in_line = straight & ((before - after).abs() < 0.3 * inverse_depth)
            total += in_line * (before + after)
            count += 2 * in_line
        inverse_depth = total / count
    return inverse_depth
