"""Checking poses and depth units: under the right conventions, one frame's depth lands on another's."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import map_coordinates

from voxloom.io.scenes.settings import Axes, DepthAlong, Poses, SceneSettings

_log = logging.getLogger(__name__)

_TOLERANCE = 0.02
_FINEST_ERROR = 0.0005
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
    depth_along: DepthAlong = "z"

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
            "depth_along": f"depth is measured along the {self.depth_along} (--depth-along {self.depth_along})",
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
    if settings.depth_along is None:
        assumed = _check_depth_axis(probes, points, assumed, name)
    best = _check_poses_and_units(probes, points, assumed, settings, name)
    return best if best == assumed or settings.depth_along else _check_depth_axis(probes, points, best, name)


def _check_depth_axis(
    probes: Sequence[Probe], points: list[np.ndarray], assumed: Conventions, name: str
) -> Conventions:
    """Renderers may store each ray's length. Near views then still agree roughly, so the finest errors are compared."""
    along_rays, few = replace(assumed, depth_along="ray"), [each[: _SAMPLES // 3] for each in points]
    errors = [np.concatenate(list(_errors(probes, few, each, order=1))) for each in (assumed, along_rays)]
    if min(map(len, errors)) < _SAMPLES // 2:
        return assumed
    as_assumed, as_rays = (np.quantile(np.abs(each), 1 / 3) for each in errors)
    if as_assumed < _FINEST_ERROR or as_rays > min(as_assumed / 3, _TOLERANCE / 4):
        return assumed
    _log.warning("The views of %s agree best if %s. It is read that way.", name, along_rays.difference(assumed))
    return along_rays


def _check_poses_and_units(
    probes: Sequence[Probe], points: list[np.ndarray], assumed: Conventions, settings: SceneSettings, name: str
) -> Conventions:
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
    agree = ahead = 0
    for probe, error in zip(probes, _errors(probes, points, conventions, order=0), strict=True):
        tolerance = _TOLERANCE + 0.5 / probe.intrinsics[0, 0]  # Coarse pixels blur a slanted surface.
        agree += int(np.count_nonzero(abs(error) < tolerance))
        ahead += int(np.count_nonzero(error <= -tolerance))
    return agree / (agree + 2 * ahead) if agree + ahead > _FEWEST_SHARED * _SAMPLES * len(probes) else None


def _errors(
    probes: Sequence[Probe], points: list[np.ndarray], conventions: Conventions, *, order: int
) -> Iterator[np.ndarray]:
    """For each view, the depths of the others' points in it over its own, less 1. Order 1 interpolates its pixels."""
    poses = [conventions.world_from_camera(probe.pose) for probe in probes]
    scale, along_rays = conventions.depth_scale, conventions.depth_along == "ray"
    if along_rays:
        points = [each * each[:, 2:] / np.linalg.norm(each, axis=1, keepdims=True) for each in points]
    world = np.stack([each / scale @ pose[:3, :3].T + pose[:3, 3] for each, pose in zip(points, poses, strict=True)])
    for index, (probe, pose) in enumerate(zip(probes, poses, strict=True)):
        local = (np.delete(world, index, axis=0).reshape(-1, 3) - pose[:3, 3]) @ pose[:3, :3]
        local = local[local[:, 2] > 1e-9]
        columns, rows, _ = (local @ probe.intrinsics.T / local[:, 2:]).T
        measured = map_coordinates(probe.depth, [rows, columns], np.float64, order, "grid-constant") / scale
        expected = np.linalg.norm(local, axis=1) if along_rays else local[:, 2]
        yield expected[measured > 0] / measured[measured > 0] - 1
