"""Scan-to-map odometry: each scan is fitted to the mean surface of those before it, and the fit is verified."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.rigid import move
from voxloom.geometry.tensors import spread
from voxloom.io.poses import as_pose
from voxloom.ops.neighbours.cpu import Tree
from voxloom.ops.voxel_table.cpu import VoxelTable, add_rows
from voxloom.register.alignment import Alignment, align
from voxloom.register.gicp import refine
from voxloom.register.search import from_guess
from voxloom.register.surface import Surface, Survey, downsample, planes_at
from voxloom.register.verify import Verdict, verify

_VOXELS = 4500
"""About how many voxels a scan is cut into."""
_RESCALED = 2.5
"""The voxel size is chosen anew when a scan fills this many times more or fewer voxels, as on going indoors."""
_SAMPLED, _FITTED = 3000, 1200
_FARTHEST_SENSOR = 30.0
"""In radii of its scan."""
_MEMORY = 12
"""A voxel is forgotten once this many key scans have missed it, so that a drifted return meets no stale surface."""
_KEY_TRAVEL, _KEY_OVERLAP = 5.0, 0.85
_SURPRISE = 6.0
"""A pose needs a global search to back it if it is further from the guess than this many voxels, and than a step."""
_SURE, _DOUBTED_OVERLAP = 0.9, 0.7
"""A fit is doubted if its overlap falls below this share of the last scan's."""


@dataclass(frozen=True)
class View:
    """A scan at the scale of tracking, in its own frame."""

    xyz: np.ndarray
    centroids: np.ndarray
    surface: Surface
    """A sample of the centroids."""
    centre: np.ndarray
    radius: float

    @property
    def viewpoint(self) -> np.ndarray:
        """Where the sensor was: at the origin or, for a scan in map coordinates, somewhere above its middle."""
        near = np.linalg.norm(self.centre) < _FARTHEST_SENSOR * self.radius
        return np.zeros(3) if near else self.centre + np.array([0, 0, 0.2 * self.radius])

    def travel(self, pose: np.ndarray, other: "View", other_pose: np.ndarray) -> float:
        """How far two placed scans are apart: the shift of what they show, and what their turn does at its rim."""
        shift = move(pose, self.centre[None]) - move(other_pose, other.centre[None])
        turn = np.linalg.norm(pose[:3, :3] - other_pose[:3, :3]) / np.sqrt(2)
        return float(np.linalg.norm(shift) + 0.5 * turn * self.radius)


def view_of(xyz: np.ndarray, voxel: float | None = None) -> View:
    """By default, at a voxel size that suits the points."""
    if voxel is None:
        survey = Survey(xyz)
        voxel = survey.voxel_for(_VOXELS) if survey.radius else 1.0
    centroids = downsample(xyz, voxel)[0]
    if not len(centroids):  # All lie beyond the reach of a grid so fine.
        return view_of(xyz)
    sample = centroids[spread(len(centroids), _SAMPLED)]
    surface = Surface(sample, *planes_at(sample, centroids, Tree(centroids), voxel), voxel)
    centre = np.median(sample, axis=0)
    return View(xyz, centroids, surface, centre, float(np.quantile(np.linalg.norm(sample - centre, axis=1), 0.7)))


class Fit(NamedTuple):
    pose: np.ndarray
    how: str
    """`tracked`, `recovered` by a global search, or `uncertain`."""
    overlap: float


class LocalMap:
    """The mean point of each voxel that recent key scans have seen, and the plane through it."""

    def __init__(self, view: View, pose: np.ndarray) -> None:
        self._origin, self._rows = move(pose, view.centre[None])[0], np.empty((0, 10))
        """A row is a mean, its weight, its age, and a `Surface`'s normal, flatness and fill."""
        self.add(view, pose)

    def add(self, view: View, pose: np.ndarray) -> None:
        voxel, old = view.surface.voxel, self._rows[self._rows[:, 4] < _MEMORY]
        xyz, weights = np.r_[old[:, :3], move(pose, view.centroids)], np.r_[old[:, 3], np.ones(len(view.centroids))]
        table = VoxelTable(voxel)
        cells = table.rows(xyz - self._origin)
        sums, rows = np.zeros((len(table), 4)), np.zeros((len(table) + 1, 10))
        add_rows(sums, cells, np.c_[(xyz - self._origin) * weights[:, None], weights])
        rows[cells[: len(old)], 4:] = old[:, 4:] + [1, 0, 0, 0, 0, 0]
        rows[cells[len(old) :], 4] = 0
        rows, means = rows[:-1], sums[:, :3] / sums[:, 3:] + self._origin
        rows[:, :3], rows[:, 3], tree, seen = means, sums[:, 3], Tree(means), rows[:, 4] == 0
        rows[seen, 5:] = np.column_stack(planes_at(means[seen], means, tree, voxel))
        self._rows, self.surface = rows, Surface(means, rows[:, 5:8].copy(), rows[:, 8], rows[:, 9], voxel)
        vars(self.surface)["tree"] = tree


class Odometry:
    """Follows one unbroken run of scans. Poses are in the frame of its first."""

    def __init__(self, view: View) -> None:
        self.map, self.view, self.pose = LocalMap(view, np.eye(4)), view, np.eye(4)
        self.motion: np.ndarray | None = None
        """`previous_from_last`, once two scans in a row are placed."""
        self.failure: Alignment
        """The last global search against the last scan that found nothing to trust."""
        self._key, self._key_overlap, self._last = (view, self.pose), 0.0, Fit(self.pose, "tracked", 0.0)
        self._filled, self._keys = len(view.centroids), 1

    def locate(self, view: View, steps: int = 1) -> Fit | None:
        """The pose of a scan that comes so many `steps` after the last, by the cheapest means that leaves no doubt."""
        guess = self.pose if self.motion is None else self.pose @ np.linalg.matrix_power(self.motion, steps)
        source, target = view.surface, self.map.surface
        likely = max(_SURPRISE * target.voxel, view.travel(guess, view, self.pose))

        def expected(pose: np.ndarray) -> bool:
            return view.travel(pose, view, guess) < likely

        pose, verdict = self._fit(view, guess, reaches=(3.0, 1.25))
        # The scan lines of two sweeps coincide if the sensor is taken to stand still, so a first step is searched for.
        if self.motion is not None:
            if (self._sure(verdict) and expected(pose)) or (verdict.loose and self._last.how == "uncertain"):
                return Fit(pose, "tracked" if verdict.trusted else "uncertain", verdict.overlap)
            widened = [self._fit(view, from_guess(source, target, each).pose) for each in (guess, self.pose)]
            best = max(widened, key=lambda each: each[1].merit)
            if best[1].confidence >= _SURE and self._sure(best[1]) and expected(best[0]):
                return Fit(best[0], "tracked", best[1].overlap)
            pose, verdict = best if best[1].trusted and best[1].merit > verdict.merit else (pose, verdict)
        found = self._search(view)
        if found is None:
            how = "tracked" if verdict.trusted and expected(pose) else "uncertain"
            return Fit(pose, how, verdict.overlap) if verdict.trusted or verdict.loose else None
        jumped = self.motion is not None and (view.travel(found, view, pose) > target.voxel or not expected(found))
        return Fit(found, "recovered" if jumped else "tracked", verify(source, target, found, both_ways=False).overlap)

    def _fit(self, view: View, guess: np.ndarray, reaches: tuple[float, ...] = (1.25,)) -> tuple[np.ndarray, Verdict]:
        pose = refine(view.surface.informative(_FITTED), self.map.surface, guess, reaches=reaches)
        return pose, verify(view.surface, self.map.surface, pose, both_ways=False)

    def _sure(self, verdict: Verdict) -> bool:
        return verdict.trusted and verdict.overlap > _DOUBTED_OVERLAP * self._last.overlap

    def _search(self, view: View) -> np.ndarray | None:
        """The pose by global registration: on the last scan, which is denser, and then on the local map."""
        ours = PointCloud(view.xyz, metadata={"source": "this scan"})
        if (found := align(ours, PointCloud(self.view.xyz, metadata={"source": "the one before"}))).ok:
            return self.pose @ found.target_from_source
        self.failure = found
        if self._keys > 1 and (found := align(view.xyz, self.map.surface.xyz)).ok:
            return found.target_from_source
        return None

    def revise(self, view: View, motion: np.ndarray) -> None:
        """Start the local map anew from a corrected view of the last scan, whose motion has become known."""
        self.map, self.view, self.motion = LocalMap(view, self.pose), view, motion

    def accept(self, view: View, fit: Fit, steps: int = 1) -> None:
        """Move on to a located scan."""
        pose = as_pose(fit.pose, "A pose")  # Extrapolation would otherwise double any rounding at each scan.
        if fit.how == "recovered":
            self.motion = None
        elif steps == 1:
            self.motion = np.linalg.inv(self.pose) @ pose
        self.view, self.pose, self._last = view, pose, fit
        self._key_overlap = max(self._key_overlap, fit.overlap)
        far = view.travel(pose, *self._key) > _KEY_TRAVEL * view.surface.voxel
        if far or fit.overlap < _KEY_OVERLAP * self._key_overlap or fit.how == "recovered":
            if not 1 / _RESCALED < len(view.centroids) / self._filled < _RESCALED:
                view = view_of(view.xyz)
                self._filled = len(view.centroids)
            self.map.add(view, pose)
            self._key, self._key_overlap, self._keys = (view, pose), 0.0, self._keys + 1
