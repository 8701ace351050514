"""Checking poses and depth units: under the right conventions, one frame's depth lands on another's."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxloom.io.scenes.settings import Axes, Poses, SceneSettings

_log = logging.getLogger(__name__)

_TOLERANCE = 0.02
_SAMPLES = 300
_FEWEST_SHARED = 0.02
_GOOD, _PASSABLE, _POOR, _CLEAR_GAIN = 0.7, 0.45, 0.25, 0.2
_COST_OF_A_FLAG = 0.03
_FLAGS = ("depth_scale", "axes", "poses")
_WHOLE_UNITS = (1000.0, 5000.0, 4000.0, 2000.0, 6553.5, 10000.0, 256.0, 100.0)
_FLOAT_UNITS = (1.0, 1000.0, 5000.0, 100.0)
_AXES: tuple[Axes, ...] = ("opencv", "opengl")
_POSES: tuple[Poses, ...] = ("camera-to-world", "world-to-camera")


@dataclass(frozen=True)
class Conventions:
    """How to read a scene's numbers."""

    depth_scale: float = 1000.0
    axes: Axes = "opencv"
    poses: Poses = "camera-to-world"
    pose_scale: float = 1.0
    """Units of translation in a metre."""

    def world_from_camera(self, pose: np.ndarray) -> np.ndarray:
        pose = np.linalg.inv(pose) if self.poses == "world-to-camera" else pose.copy()
        pose[:3, 3] /= self.pose_scale
        return pose * (1, -1, -1, 1) if self.axes == "opengl" else pose

    def other_poses(self, settings: SceneSettings) -> list["Conventions"]:
        """These conventions, and every other way to read the poses that the settings leave open."""
        ways = itertools.product([self.axes] if settings.axes else _AXES, [self.poses] if settings.poses else _POSES)
        return list(dict.fromkeys([self, *(replace(self, axes=axes, poses=poses) for axes, poses in ways)]))

    def flags_from(self, assumed: "Conventions") -> int:
        """How many flags it takes to get these conventions in place of `assumed`."""
        return sum(getattr(self, name) != getattr(assumed, name) for name in _FLAGS)

    def difference(self, assumed: "Conventions") -> str:
        """What these say that `assumed` does not, with the flags that state it."""
        findings = {
            "depth_scale": f"depth has {self.depth_scale:g} units in a metre, not {assumed.depth_scale:g} "
            f"(--depth-scale {self.depth_scale:g})",
            "axes": f"the cameras have {self.axes.replace('opencv', 'OpenCV').replace('opengl', 'OpenGL')} axes "
            f"(--axes {self.axes})",
            "poses": f"the poses are {self.poses} (--poses {self.poses})",
            "pose_scale": f"the poses have {self.pose_scale:g} units in a metre",
        }
        return " and ".join(text for name, text in findings.items() if getattr(self, name) != getattr(assumed, name))


@dataclass(frozen=True)
class Probe:
    """A depth image in its file's unit, with its (3, 3) intrinsics and its pose as given."""

    depth: np.ndarray
    intrinsics: np.ndarray
    pose: np.ndarray


def check_conventions(probes: Sequence[Probe], assumed: Conventions, settings: SceneSettings, name: str) -> Conventions:
    """`assumed`, unless the frames contradict it and clearly support others. What the settings state always stands."""
    probes = [probe for probe in probes if probe.depth.any()]
    if len(probes) < 2:
        return assumed
    points = [_sample(probe) for probe in probes]
    score = _agreement(probes, points, assumed)
    if score is not None and score >= _GOOD:
        return assumed
    candidates = _candidates(assumed, probes[0].depth.dtype.kind == "f")
    if score is None:  # Views that share nothing contradict nothing, and any two patches of a plane would agree.
        flat = all(np.ptp(each[:, 2]) < 0.05 * each[:, 2].mean() for each in points)
        candidates = [each for each in candidates if each.depth_scale >= assumed.depth_scale and not flat]
    scores = {each: _agreement(probes, points, each) or 0.0 for each in candidates}
    best = max(scores, key=lambda each: scores[each] - _COST_OF_A_FLAG * each.flags_from(assumed), default=assumed)
    if scores.get(best, 0.0) < max(_PASSABLE, (score or 0.0) + _CLEAR_GAIN):
        if score is not None and score < _POOR:
            _log.warning(
                "No two views of %s agree (%.0f%% of their shared depth does), whichever way its poses and units are "
                "read. Check that poses and images are in the same order, and --intrinsics and --depth-scale.",
                *(name, 100 * score),
            )
        return assumed
    evidence = f"The views of {name} agree best if {best.difference(assumed)}: {scores[best]:.0%} of their shared depth"
    stated = any(getattr(settings, key) not in (None, getattr(best, key)) for key in _FLAGS)
    outcome = "The flags say otherwise, and are followed." if stated else "It is read that way."
    _log.warning("%s, against %.0f%%. %s", evidence, 100 * (score or 0.0), outcome)
    return assumed if stated else best


def _candidates(assumed: Conventions, floating: bool) -> list[Conventions]:
    units = [replace(assumed, depth_scale=scale) for scale in (_FLOAT_UNITS if floating else _WHOLE_UNITS)]
    units += [assumed, replace(assumed, pose_scale=1000.0), replace(assumed, pose_scale=100.0)]
    return list(dict.fromkeys(each for unit in units for each in unit.other_poses(SceneSettings())))


def _sample(probe: Probe) -> np.ndarray:
    """(N, 3) points in the camera's frame, in the file's unit."""
    valid = np.flatnonzero(probe.depth)
    rows, columns = np.divmod(np.random.default_rng(0).choice(valid, _SAMPLES), probe.depth.shape[1])
    pixels = np.stack([columns, rows, np.ones_like(rows)], axis=-1) * probe.depth[rows, columns, None].astype(float)
    return pixels @ np.linalg.inv(probe.intrinsics).T


def _agreement(probes: Sequence[Probe], points: list[np.ndarray], conventions: Conventions) -> float | None:
    """The share of the points in another view that land on its depth, or None if next to none are in another view.

    A point behind that depth may be hidden, so only those in front of it count against, and they count twice.
    """
    poses = [conventions.world_from_camera(probe.pose) for probe in probes]
    scale = conventions.depth_scale
    world = np.stack([each / scale @ pose[:3, :3].T + pose[:3, 3] for each, pose in zip(points, poses, strict=True)])
    agree = ahead = 0
    for index, (probe, pose) in enumerate(zip(probes, poses, strict=True)):
        others = np.delete(world, index, axis=0).reshape(-1, 3)
        scaled = (others - pose[:3, 3]) @ pose[:3, :3] @ probe.intrinsics.T
        scaled = scaled[scaled[:, 2] > 1e-9]
        columns, rows = np.floor(scaled[:, :2] / scaled[:, 2:] + 0.5).T
        seen = (columns >= 0) & (columns < probe.depth.shape[1]) & (rows >= 0) & (rows < probe.depth.shape[0])
        measured = probe.depth[rows[seen].astype(int), columns[seen].astype(int)] / scale
        error = scaled[seen, 2][measured > 0] / measured[measured > 0] - 1
        tolerance = _TOLERANCE + 0.5 / probe.intrinsics[0, 0]  # Coarse pixels blur a slanted surface.
        agree += int(np.count_nonzero(abs(error) < tolerance))
        ahead += int(np.count_nonzero(error <= -tolerance))
    return agree / (agree + 2 * ahead) if agree + ahead > _FEWEST_SHARED * _SAMPLES * len(probes) else None
