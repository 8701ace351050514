"""Scan-to-map odometry: each scan is fitted to the mean surface of those before it, and the fit is verified."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voxloom.geometry.arrays import spread
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.rigid import move
from voxloom.io.text.poses import as_pose
from voxloom.ops.spatial import Tree, VoxelTable, add_rows
from voxloom.register.classical.alignment import Alignment, align
from voxloom.register.classical.gicp import refine
from voxloom.register.classical.repeats import has_rival
from voxloom.register.classical.search import from_guess
from voxloom.register.classical.surface import Surface, Survey, downsample, planes_at
from voxloom.register.classical.verify import Verdict, verify
from voxloom.register.classical.visibility import ANOTHER_PLACE, CAUTIOUS, RangeImage, range_image

_VOXELS = 4500
"""About how many voxels a scan is cut into."""
_RESCALED = 2.5
"""The voxel size is chosen anew when a scan fills this many times more or fewer voxels, as on going indoors."""
_SAMPLED, _FITTED, _FEWEST_VOXELS = 3000, 1200, 100
_SEEN_THROUGH = "It resembles the scan before, but each has surfaces where the other saw empty space."
_KEPT_POINTS = 40_000
_FARTHEST_SENSOR = 30.0
"""In radii of its scan."""
_MEMORY = 12
"""A voxel is forgotten once this many key scans have missed it, so that a drifted return meets no stale surface."""
_KEY_TRAVEL, _KEY_OVERLAP = 5.0, 0.85
_SURPRISE = 6.0
"""A pose needs a global search to back it if it is further from the guess than this many voxels, and than a step."""
_SURE, _DOUBTED_OVERLAP = 0.9, 0.7
"""A fit is doubted if its overlap falls below this share of the last scan's."""
_LEAP = 0.35
"""After a step of this many radii, as between tripod stations, the earlier motion says nothing of the next."""
_NEAR = 0.3
"""Points within this many radii of the sensor may be on its own vehicle, or on the person who carries it."""
IMPOSSIBLE = 0.12
"""The share of one scan in another's free space that rules a pose out, whatever the traffic."""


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

    @cached_property
    def range_image(self) -> RangeImage | None:
        return None if self.viewpoint.any() else range_image(self.xyz, CAUTIOUS)

    def violation(self, surface: Surface, here_from_surface: np.ndarray) -> float:
        """The share of a surface that lies where this scan saw empty space."""
        if self.range_image is None:
            return 0.0
        return self.range_image.violation(surface, here_from_surface)

    def thinned(self) -> "View":
        """With few enough points to keep."""
        rows = np.random.default_rng(0).permutation(len(self.xyz))[:_KEPT_POINTS]
        return View(self.xyz[np.sort(rows)], self.centroids[:0], self.surface, self.centre, self.radius)

    def far_field(self) -> "View":
        """The scan without what is close to the sensor."""
        reach = _NEAR * self.radius
        xyz, centroids = (each[np.linalg.norm(each, axis=1) > reach] for each in (self.xyz, self.centroids))
        surface = self.surface.select(np.flatnonzero(np.linalg.norm(self.surface.xyz, axis=1) > reach))
        return View(xyz, centroids, surface, self.centre, self.radius)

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


class _LocalFit(NamedTuple):
    pose: np.ndarray
    verdict: Verdict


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
        self._filled, self._keys, self._cleared_at = len(view.centroids), 1, self.pose
        self.doubts = 0
        """How many uncertain scans have entered the local map. Poses from either side of one are not firmly tied."""

    def locate(self, view: View, steps: int = 1) -> Fit | None:
        """The pose of a scan that comes so many `steps` after the last, by the cheapest means that leaves no doubt."""
        fit = self._locate(view, steps)
        standing_still = fit is not None and view.travel(fit.pose, view, self.pose) < view.surface.voxel
        if fit is None or (standing_still and fit.how != "uncertain"):
            far_field = view.far_field()
            if len(view.surface) > len(far_field.surface) >= _FEWEST_VOXELS:
                second = self._locate(far_field, steps)
                agreed = fit and second and view.travel(second.pose, view, fit.pose) < view.surface.voxel
                if second is not None:
                    return fit._replace(how=second.how) if fit and agreed else second
                return fit and fit._replace(how="uncertain")
        return fit

    def _locate(self, view: View, steps: int) -> Fit | None:
        guess = self.pose if self.motion is None else self.pose @ np.linalg.matrix_power(self.motion, steps)
        local = self._fit(view, guess, reaches=(3.0, 1.25))
        # The scan lines of two sweeps coincide if the sensor is taken to stand still, so a first step is searched for.
        if self.motion is not None and view.travel(guess, view, self.pose) < _LEAP * view.radius:
            if local.verdict.loose and self._last.how == "uncertain":
                return Fit(local.pose, "uncertain", local.verdict.overlap)
            if self._follows(view, local, guess) and (fit := self._checked_for_rivals(view, local)):
                return fit
            widened = self._widened_fit(view, guess)
            follows = widened.verdict.confidence >= _SURE and self._follows(view, widened, guess)
            if follows and (fit := self._checked_for_rivals(view, widened)):
                return fit
            if widened.verdict.trusted and widened.verdict.merit > local.verdict.merit:
                local = widened

        found = self._search(view)
        if found is None:
            return self._best_guess(view, local)
        overlap = verify(view.surface, self.map.surface, found, both_ways=False).overlap
        leap = view.travel(found, view, self.pose) > _LEAP * view.radius
        foreseen = self.motion is not None and view.travel(found, view, guess) < _SURPRISE * view.surface.voxel
        if leap and self._violation(view, found) > (IMPOSSIBLE / 2 if foreseen else ANOTHER_PLACE):
            return Fit(found, "uncertain", overlap)
        moved_on = view.travel(found, view, local.pose) > view.surface.voxel or not self._expected(view, found, guess)
        return Fit(found, "recovered" if self.motion is not None and moved_on else "tracked", overlap)

    def _best_guess(self, view: View, local: _LocalFit) -> Fit | None:
        """An uncertain pose, where one fits well and the global search found another that does too."""
        if (local.verdict.trusted or local.verdict.loose) and self._violation(view, local.pose) < ANOTHER_PLACE:
            return Fit(local.pose, "uncertain", local.verdict.overlap)
        searched = self.pose @ self.failure.target_from_source
        if self.failure.ambiguous and self._violation(view, searched) < ANOTHER_PLACE / 2:
            return Fit(searched, "uncertain", self.failure.overlap)
        return None

    def _fit(self, view: View, guess: np.ndarray, reaches: tuple[float, ...] = (1.25,)) -> _LocalFit:
        pose = refine(view.surface.informative(_FITTED), self.map.surface, guess, reaches=reaches)
        return _LocalFit(pose, verify(view.surface, self.map.surface, pose, both_ways=False))

    def _widened_fit(self, view: View, guess: np.ndarray) -> _LocalFit:
        """With a longer reach, from the guess and from standing still."""
        starts = [from_guess(view.surface, self.map.surface, each).pose for each in (guess, self.pose)]
        return max((self._fit(view, start) for start in starts), key=lambda each: each.verdict.merit)

    def _expected(self, view: View, pose: np.ndarray, guess: np.ndarray) -> bool:
        likely = max(_SURPRISE * view.surface.voxel, view.travel(guess, view, self.pose))
        return view.travel(pose, view, guess) < likely

    def _follows(self, view: View, local: _LocalFit, guess: np.ndarray) -> bool:
        """Whether a fit is trusted, and continues the motion so far. One that departs from it is checked further."""
        if not (local.verdict.trusted and local.verdict.overlap > _DOUBTED_OVERLAP * self._last.overlap):
            return False
        if view.travel(local.pose, view, guess) < 2 * view.surface.voxel:
            return True
        return self._expected(view, local.pose, guess) and self._violation(view, local.pose) < IMPOSSIBLE / 2

    def _checked_for_rivals(self, view: View, local: _LocalFit) -> Fit | None:
        """Surroundings change slowly, so they are looked over only every few voxels of the way.

        None if the fit has no rival here but follows from an uncertain one, so that only a global search can back it.
        """
        due = view.travel(local.pose, view, self._cleared_at) > _KEY_TRAVEL * view.surface.voxel
        if due or self._last.how == "uncertain":
            if has_rival(view.surface, self.map.surface, *local):
                return Fit(local.pose, "uncertain", local.verdict.overlap)
            self._cleared_at = local.pose
        return None if self._last.how == "uncertain" else Fit(local.pose, "tracked", local.verdict.overlap)

    def _violation(self, view: View, pose: np.ndarray) -> float:
        """How much of this scan or of the last lies in the other's free space."""
        last_from_scan = np.linalg.solve(self.pose, pose)
        ahead = self.view.violation(view.surface, last_from_scan)
        return max(ahead, view.violation(self.view.surface, np.linalg.inv(last_from_scan)))

    def _search(self, view: View) -> np.ndarray | None:
        """The pose by global registration: on the last scan, which is denser, and then on the local map."""
        ours = PointCloud(view.xyz, metadata={"source": "this scan"})
        found = self.failure = align(ours, PointCloud(self.view.xyz, metadata={"source": "the one before"}))
        pose = self.pose @ found.target_from_source
        if not found.ok and self._keys > 1:
            found = align(view.xyz, self.map.surface.xyz)
            pose = found.target_from_source
        if found.ok and self._violation(view, pose) > IMPOSSIBLE:
            self.failure = replace(self.failure, reason=_SEEN_THROUGH) if self.failure.ok else self.failure
            return None
        return pose if found.ok else None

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
            self.doubts += fit.how == "uncertain"
            self._key, self._key_overlap, self._keys = (view, pose), 0.0, self._keys + 1
