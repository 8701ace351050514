"""Checking that depth frames agree before they are fused, since a mesh of views that do not still looks like one."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from voxloom.errors import NoResultError
from voxloom.geometry.frame import Frame

_log = logging.getLogger(__name__)

_SAMPLES_ACROSS = 20
_TOLERANCE = 0.03
"""As a share of the depth."""
_FEWEST_SHARED = 20
_POOR = 0.4


@dataclass(frozen=True)
class _View:
    frame: Frame
    depth: np.ndarray
    projection: np.ndarray
    """(3, 4) from the world to (column * depth, row * depth, depth)."""
    points: np.ndarray
    """(N, 3) a few of its measurements, in the world."""
    tolerance: float

    @staticmethod
    def of(frame: Frame) -> "_View":
        depth = np.zeros((1, 1), np.float32) if frame.depth is None else frame.depth.numpy()
        intrinsics, pose = frame.depth_camera.intrinsics.numpy(), frame.depth_camera.world_from_camera.numpy()
        stride = max(1, max(depth.shape) // _SAMPLES_ACROSS)
        rows, columns = (stride * each for each in np.nonzero(depth[::stride, ::stride]))
        z = depth[rows, columns].astype(float)
        world_from_pixel = pose[:3, :3] @ np.linalg.inv(intrinsics)
        points = np.stack([columns * z, rows * z, z], axis=1) @ world_from_pixel.T + pose[:3, 3]
        pixel_from_world = np.linalg.inv(world_from_pixel)
        projection = np.column_stack([pixel_from_world, -pixel_from_world @ pose[:3, 3]])
        return _View(frame, depth, projection, points, _TOLERANCE + 1 / intrinsics[0, 0])

    def compare(self, points: np.ndarray) -> tuple[int, int]:
        """How many (N, 3) points lie on this view's depth, and how many in front of it. Those behind may be hidden."""
        x, y, z = self.projection[:, :3] @ points.T + self.projection[:, 3:]
        height, width = self.depth.shape
        seen = (x > -0.5 * z) & (x < (width - 0.51) * z) & (y > -0.5 * z) & (y < (height - 0.51) * z)
        x, y, z = x[seen], y[seen], z[seen]
        measured = self.depth[(y / z + 0.5).astype(int), (x / z + 0.5).astype(int)]
        errors = (z - measured)[measured > 0] / measured[measured > 0]
        return int((np.abs(errors) < self.tolerance).sum()), int((errors <= -self.tolerance).sum())


def _agree(first: _View, second: _View) -> bool | None:
    """None if the two share too little to tell."""
    on, ahead = np.add(first.compare(second.points), second.compare(first.points))
    return None if on + ahead < _FEWEST_SHARED else bool(on > _POOR * (on + 2 * ahead))


def agreeing(frames: Iterable[Frame], name: object) -> Iterator[Frame]:
    """The frames, without any that contradicts its neighbours. If many do, no reading of them is right."""
    left_out, judged, contradicting = list[str](), 0, 0
    last: _View | None = None
    last_agreed: bool | None = None
    before: _View | None = None
    views = map(_View.of, frames)
    first = list(itertools.islice(views, 3))
    if len(first) == 3 and _is_stray(_agree(first[0], first[1]), _agree(first[0], first[2]), *first[1:]):
        left_out.append(first.pop(0).frame.name)
    for view in itertools.chain(first, views):
        agreed = None if last is None else _agree(last, view)
        judged, contradicting = judged + (agreed is not None), contradicting + (agreed is False)
        if last is not None and _is_stray(last_agreed, agreed, before, view):
            left_out.append(last.frame.name)
            contradicting, agreed = contradicting - 1, True
        elif last is not None:
            before = last
            yield last.frame
        last, last_agreed = view, agreed
    if last is not None and last_agreed is False and judged > 1:
        left_out.append(last.frame.name)
    elif last is not None:
        yield last.frame
    if contradicting > 0.4 * judged:
        raise NoResultError(
            f"The views of {name} contradict each other: {contradicting} of {judged} neighbouring pairs do, so a mesh "
            "would be wrong. Check that poses and images are in the same order, and --intrinsics, --depth-scale, "
            "--axes and --poses. If things moved and the poses are right, add --exact-poses."
        )
    if left_out:
        _log.warning("Left out %d frames that contradict their neighbours, such as %s.", len(left_out), left_out[0])


def _is_stray(with_earlier: bool | None, with_later: bool | None, earlier: _View | None, later: _View) -> bool:
    """Whether a frame is at odds with its neighbours, and they are not with each other."""
    if earlier is None or True in (with_earlier, with_later) or False not in (with_earlier, with_later):
        return False
    return bool(_agree(earlier, later))
