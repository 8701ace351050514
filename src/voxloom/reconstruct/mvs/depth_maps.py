"""Depth from photographs: plane sweeps, of which only what several views agree on is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor
from torch.nn import functional

from voxloom.geometry.camera import Camera, up_direction
from voxloom.geometry.frame import Frame
from voxloom.ops.plane_sweep import Planes, match_planes
from voxloom.progress import track
from voxloom.reconstruct.mvs.planes import complete_planes
from voxloom.reconstruct.mvs.views import Rig, shrunk

_FEWEST_PLANES, _FINE_PLANES = 24, 11
_FINE_REACH = 1.0
"""In coarse pixels."""
COARSE_SIZE = 240
_CHOICE_WINDOW, _SMOOTHING = 15, 5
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
    agreeing: int = 1
    """How many of those must confirm a depth."""
    tolerance: float = 0.01
    """How far a confirming depth may differ, as a share."""
    planes: int = 128
    """At most. There are fewer if they would be less than a pixel apart."""
    thorough: bool = True
    """Also try level planes, refine, and let large planes confirm depths."""
    step: float = 0.3
    jump: float = 3.0
    """What smoothing charges for moving to the next plane, and further."""
    correlation: float = 0.05
    """Depths whose windows match worse than this are dropped."""


def depth_maps(frames: Sequence[Frame], spans: Sequence[Span], matching: Matching, title: str) -> list[Tensor]:
    """(H, W) confirmed depths of each frame, and zero elsewhere."""
    raw, neighbours = raw_depths(frames, spans, matching, title)
    cameras = [frame.camera for frame in frames]
    confirmed = [_confirmed(index, others, cameras, raw, matching) for index, others in enumerate(neighbours)]
    return complete_planes(cameras, confirmed, raw) if matching.thorough else confirmed


def raw_depths(
    frames: Sequence[Frame], spans: Sequence[Span], matching: Matching, title: str
) -> tuple[list[Tensor], list[list[int]]]:
    """Each frame's unconfirmed (H, W) depths, and its neighbours."""
    cameras = [frame.camera for frame in frames]
    rig, count = Rig.of(cameras), max(matching.sources, matching.witnesses)
    neighbours = [rig.neighbours(i, _probe_points(cameras[i], spans[i]), count) for i in range(len(frames))]
    up = up_direction(torch.stack([camera.world_from_camera for camera in cameras]))
    raw = [
        _depth(frames[index], [frames[other] for other in others[: matching.sources + 2]], spans[index], up, matching)
        for index, others in enumerate(track(neighbours, title))
    ]
    return raw, neighbours


def _probe_points(camera: Camera, span: Span) -> np.ndarray:
    rays = camera.resized(6, 6).rays().reshape(-1, 3)
    return torch.cat([camera.position + rays * span.typical * factor for factor in (0.8, 1.25)]).numpy()


def warp_between(source: Camera, camera: Camera) -> Tensor:
    """(3, 4), from (column, row, 1, 1 / depth) in `camera` to homogeneous pixels of `source`."""
    warp = source.intrinsics @ torch.linalg.solve(source.world_from_camera, camera.world_from_camera)[:3]
    return torch.cat([warp[:, :3] @ torch.linalg.inv(camera.intrinsics), warp[:, 3:]], dim=1)


def grey(frame: Frame) -> Tensor:
    assert frame.color is not None
    return frame.color.float() @ _LUMA - 0.5


def _depth(frame: Frame, sources: Sequence[Frame], span: Span, up: Tensor, matching: Matching) -> Tensor:
    """Search the whole span in small images, and then around what that finds in the full ones."""
    if not sources:
        return torch.zeros(frame.camera.height, frame.camera.width)
    size = max(COARSE_SIZE, max(frame.camera.width, frame.camera.height) // 2)
    small = _Pairs([shrunk(each, size) for each in (frame, *sources[: matching.sources])], matching)
    nearness, correlation = small.facing(span)
    if matching.thorough:
        level, theirs = small.level(span, up)
        nearness = level.where(_blurred(theirs) > _blurred(correlation), nearness)
        nearness, correlation = _Pairs([frame, *sources], matching).around(_smoothed(nearness), 1 / small.disparity)
    return nearness.reciprocal().where((correlation > matching.correlation) & (nearness * span.far > 1), 0)


class _Pairs:
    """A view and its sources. Each search gives (H, W) inverse depths and their correlations."""

    def __init__(self, frames: Sequence[Frame], matching: Matching) -> None:
        self.camera, *others = (frame.camera for frame in frames)
        self.matching, self.greys = matching, [grey(frame) for frame in frames]
        self.warps = torch.stack([warp_between(other, self.camera) for other in others])
        baseline = np.mean([float((other.position - self.camera.position).norm()) for other in others])
        self.disparity = float(self.camera.intrinsics[0, 0]) * float(baseline)
        """Pixels for each unit of inverse depth."""

    def facing(self, span: Span) -> tuple[Tensor, Tensor]:
        """On planes of constant depth."""
        return self._planes(torch.ones_like(self.greys[0]), 1 / span.far, 1 / span.near)

    def level(self, span: Span, up: Tensor) -> tuple[Tensor, Tensor]:
        """On level planes above and below the camera. Floors and tables are too slanted to match any other way."""
        gain = (self.camera.rays() @ up).abs().float()
        nearness, correlation = self._planes(
            gain, 1 / span.far, min(4 / span.typical, 1.5 / span.near / float(gain.max()))
        )
        return nearness, correlation * (nearness * span.far > 1)

    def around(self, nearness: Tensor, reach: float) -> tuple[Tensor, Tensor]:
        """On surfaces parallel to a rough one, so that windows follow its slant. It stays where none is best."""
        both = torch.stack([nearness, (nearness > 0).float()])[None]
        total, share = functional.interpolate(both, self.greys[0].shape, mode="bilinear")[0]
        steps = torch.linspace(-1, 1, _FINE_PLANES) * reach * _FINE_REACH
        planes = Planes(total / share.clamp(min=1e-6), (share > 0).float(), steps)
        found, correlation = self._match(planes)
        return found.where(found > 0, planes.base), correlation.where(found > 0, 2 * self.matching.correlation)

    def _planes(self, gain: Tensor, first: float, last: float) -> tuple[Tensor, Tensor]:
        count = np.clip(self.disparity * float(gain.max()) * (last - first), _FEWEST_PLANES, self.matching.planes)
        return self._match(Planes(torch.zeros_like(gain), gain, torch.linspace(first, last, int(count))))

    def _match(self, planes: Planes) -> tuple[Tensor, Tensor]:
        return match_planes(
            self.greys[0], self.greys[1:], self.warps, planes, step=self.matching.step, jump=self.matching.jump
        )


def _blurred(image: Tensor) -> Tensor:
    return torch.from_numpy(uniform_filter(image.numpy(), _CHOICE_WINDOW))


def _smoothed(nearness: Tensor) -> Tensor:
    """Average each pixel with those pairs of opposite neighbours that are in line with it, which keeps slopes."""
    for axis in (0, 1):
        total, count = nearness.clone(), torch.ones_like(nearness)
        for offset in range(1, _SMOOTHING + 1):
            before, after = nearness.roll(offset, axis), nearness.roll(-offset, axis)
            in_line = ((before + after - 2 * nearness).abs() < 0.08 * nearness) & (
                (before - after).abs() < 0.3 * nearness
            )
            total, count = total + in_line * (before + after), count + 2 * in_line
        nearness = total / count
    return nearness


def _confirmed(index: int, others: list[int], cameras: list[Camera], raw: list[Tensor], matching: Matching) -> Tensor:
    """The depths that enough other views land on, each averaged with theirs."""
    depth = raw[index].numpy()
    rows, columns = np.nonzero(depth)
    own = depth[rows, columns]
    pixels = np.stack([columns * own, rows * own, own, np.ones_like(own)], dtype=np.float32)
    votes, errors = np.zeros_like(own), np.zeros_like(own)
    for other in others:
        x, y, z = warp_between(cameras[other], cameras[index]).float().numpy() @ pixels
        z = np.maximum(z, np.float32(1e-6) * own)
        padded = np.pad(raw[other].numpy(), 1)
        column, row = (x / z + 1.5).clip(0, padded.shape[1] - 1), (y / z + 1.5).clip(0, padded.shape[0] - 1)
        error = padded[row.astype(int), column.astype(int)] / z - 1
        agrees = np.abs(error) < matching.tolerance
        votes, errors = votes + agrees, errors + agrees * error
    kept = np.zeros_like(depth)
    kept[rows, columns] = own * (1 + errors / (votes + 1)) * (votes >= np.clip(len(others) - 1, 1, matching.agreeing))
    return torch.from_numpy(kept)
