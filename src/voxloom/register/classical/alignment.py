"""`align`: the pose between any two scans, or the reason why there is none."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud, as_cloud
from voxloom.geometry.mesh import Mesh
from voxloom.geometry.rigid import invert, move
from voxloom.geometry.sampling import sample_surface
from voxloom.geometry.tensors import as_tensor
from voxloom.io.text.poses import as_pose
from voxloom.register.classical import reasons
from voxloom.register.classical.gicp import polish
from voxloom.register.classical.repeats import has_rival
from voxloom.register.classical.scale import scale_mismatch
from voxloom.register.classical.search import FROM_INITIAL, Candidate, Proposal, from_guess, search
from voxloom.register.classical.sensor import without_misses
from voxloom.register.classical.surface import Surface, Survey, downsample, surface_of
from voxloom.register.classical.visibility import ANOTHER_PLACE, is_enclosed, mutual_violation

_FEWEST_POINTS = 50
_VOXELS = 4000
"""How many voxels the smaller cloud's survey is cut into. The whole cloud fills up to twice as many."""
_MOST_VOXELS = 300_000
_FINER, _POLISHED_POINTS = 2.5, 1500
_SETTLED, _DENSE, _SECOND_LOOK = 0.8, 10_000, 0.6
"""Below this confidence, clouds of this many points are searched again, with voxels this share of the size."""
_VAST = 30.0
_DOUBTED = 0.4
_FINEST = 1e-4
"""The smallest voxel, as a share of a cloud's radius."""
_MESH_POINTS = 100_000


@dataclass(frozen=True, eq=False)
class Alignment:
    """The result of `align`. Lengths are in the target's units."""

    ok: bool
    target_from_source: np.ndarray
    """(4, 4) float64, always a proper rotation and a translation. Unless `ok`, it is only the best guess."""
    confidence: float
    """From 0 to 1, and at least 0.5 just when `ok`. It ranks results, and is not a probability."""
    reason: str
    overlap: float = 0.0
    """The share of the smaller cloud's surface that lies on the other's."""
    voxel_size: float = 0.0
    """The scale of the search."""
    method: str = "none"
    """What proposed the pose."""
    source_scale: float = 1.0
    """What the source's coordinates are multiplied by before the pose, where the files declare different units."""
    ambiguous: bool = False
    """Whether the best guess fits well, and is not `ok` only because another pose would too."""
    _heights: tuple[float, float] = field(default=(1.0, 1.0), repr=False)
    """Each cloud's unit of height over its unit of length, which differ in some survey files."""

    @property
    def matrix(self) -> np.ndarray:
        """(4, 4) from the source's file to the target's: the pose, with any change of units."""
        before = np.diag([*(self.source_scale * np.array([1, 1, self._heights[0]])), 1])
        return np.diag([1, 1, 1 / self._heights[1], 1]) @ self.target_from_source @ before

    def apply(self, xyz: Any) -> np.ndarray:
        """(N, 3) points of the source's file, in the coordinates of the target's."""
        return move(self.matrix, as_tensor(xyz, torch.float64).cpu().numpy())


@dataclass(frozen=True)
class _Scan:
    """The points of a cloud that take part."""

    name: str
    xyz: np.ndarray
    labels: np.ndarray | None
    survey: Survey

    def scaled(self, factor: float) -> "_Scan":
        xyz = self.xyz * factor
        return _Scan(self.name, xyz, self.labels, Survey(xyz))


class _Guess(NamedTuple):
    """A rough pose from the caller."""

    pose: np.ndarray
    settles: bool
    """Whether a trusted pose that it leads to is the answer, even where another would fit as well."""
    alone: bool
    """Whether nothing else is tried."""


class _Look(NamedTuple):
    """What was found at one scale."""

    surfaces: list[Surface]
    found: list[Candidate]
    confidence: float
    reason: str


def align(
    source: PointCloud | Mesh | Any,
    target: PointCloud | Mesh | Any,
    *,
    initial: Any = None,
    hint: Any = None,
    local: bool = False,
    source_labels: Any = None,
    target_labels: Any = None,
    voxel_size: float | None = None,
) -> Alignment:
    """Find the rigid motion that puts one cloud, mesh or (N, 3) array on another. Invalid points are ignored.

    Args:
        source: The cloud that moves.
        target: The cloud that stays.
        initial: A rough (4, 4) `target_from_source`. The global search runs only if it leads nowhere.
        hint: Instead, a pose that may well be wrong, such as a network's. It competes with those of the search.
        local: Refine and verify `initial`, `hint` or the identity, and never search.
        source_labels: (N,) classes. Points match only within a class, and negative ones take no part.
        target_labels: Likewise. Give both or neither.
        voxel_size: The scale of the search, in the target's units. By default it comes from the data.
    """
    if (source_labels is None) != (target_labels is None):
        raise InputError("Only one cloud has labels. Give both source_labels and target_labels, or neither.")
    if voxel_size is not None and not 0 < voxel_size < math.inf:
        raise InputError(f"The voxel size must be positive, not {voxel_size}.")
    guess = _guess(initial, hint, local)
    source, target = (points_of(each, vertices=source_labels is not None) for each in (source, target))
    scale = source.metres_per_unit / target.metres_per_unit
    ours, theirs = _scan(source, source_labels, "the source", scale), _scan(target, target_labels, "the target", 1.0)
    if isinstance(ours, str) or isinstance(theirs, str):
        result = Alignment(False, np.eye(4), 0.0, ours if isinstance(ours, str) else str(theirs))
    elif local:
        result = _attempt(ours, theirs, guess, voxel_size)
    else:
        undeclared = 1.0 in (source.metres_per_unit, target.metres_per_unit)
        result = _in_any_units(ours, theirs, guess, voxel_size, 1 / scale if undeclared else 1.0)
    heights = _height_unit(source), _height_unit(target)
    return replace(result, source_scale=scale * result.source_scale, _heights=heights)


def points_of(geometry: PointCloud | Mesh | Any, *, vertices: bool = False) -> PointCloud:
    """The cloud that stands for a scan. A mesh is sampled, since a drawn model has vertices only along its edges."""
    if not isinstance(geometry, Mesh):
        return as_cloud(geometry)
    if vertices or not len(geometry.faces):
        return geometry.vertices()
    return replace(geometry.vertices(), xyz=sample_surface(geometry, _MESH_POINTS).xyz.numpy(), colors=None, fields={})


def _guess(initial: Any, hint: Any, local: bool) -> _Guess | None:
    if initial is not None and hint is not None:
        raise InputError("Both an initial pose and a hint were given. Give only one.")
    if hint is not None:
        return _Guess(as_pose(hint, "The hint"), local, local)
    if initial is not None or local:
        return _Guess(np.eye(4) if initial is None else as_pose(initial, "The initial pose"), True, local)
    return None


def _height_unit(cloud: PointCloud) -> float:
    return float(cloud.unit_lengths[2] / cloud.metres_per_unit)


def _scan(cloud: PointCloud, labels: Any, role: str, scale: float) -> _Scan | str:
    """The usable points, or the reason why they are too few."""
    name, xyz, used = str(cloud.metadata.get("source", role)), cloud.xyz, cloud.valid
    if cloud.metadata.get("geographic"):
        raise InputError(f"{name} is in degrees, in which a rigid motion means nothing. Project it first, as to UTM.")
    if labels is not None:
        labels = as_tensor(labels).cpu().numpy()
        if labels.shape != (len(cloud),) or labels.dtype.kind not in "iu":
            raise InputError(f"The labels of {name} must be {len(cloud)} whole numbers, one for each row.")
        used = used & (labels >= 0)
        labels = labels[used]
    xyz = xyz if used.all() else xyz.compress(used, axis=0)
    if (returns := without_misses(xyz)) is not None:
        xyz, labels = xyz[returns], None if labels is None else labels[returns]
    if scale != 1 or _height_unit(cloud) != 1:
        xyz = xyz * scale * [1, 1, _height_unit(cloud)]
    survey = Survey(xyz) if len(xyz) >= _FEWEST_POINTS else None
    if survey is None or survey.distinct < _FEWEST_POINTS:
        count = len(np.unique(xyz, axis=0)) if survey is None else survey.distinct
        return reasons.too_few(name, count, _FEWEST_POINTS, labelled=labels is not None)
    return _Scan(name, xyz, labels, survey)


def _surfaces(source: _Scan, target: _Scan, voxel: float | None) -> list[Surface]:
    """Both scans at one scale: fine enough for the smaller, unless either is too sparse or too large for that."""
    scans = source, target
    if voxel is None:
        sizes = [scan.survey.voxel_for(_VOXELS) for scan in scans]
        sparse = [size for size, scan in zip(sizes, scans, strict=True) if scan.survey.distinct < _VOXELS]
        voxel = min(max([min(sizes), *sparse]), 3 * min(sizes))
    while True:
        cells = [downsample(scan.xyz, voxel, scan.survey.axes) for scan in scans]
        most = max(len(first) for _, first in cells)
        if most <= _MOST_VOXELS:
            break
        voxel *= 1.2 * math.sqrt(most / _MOST_VOXELS)
    labels = [
        None if scan.labels is None else scan.labels[first] for scan, (_, first) in zip(scans, cells, strict=True)
    ]
    return [surface_of(xyz, voxel, classes) for (xyz, _), classes in zip(cells, labels, strict=True)]


def _attempt(source: _Scan, target: _Scan, guess: _Guess | None = None, voxel: float | None = None) -> Alignment:
    """Look at a coarse scale and, if that leaves doubt, at a finer one, where posts and kerbs hold a pose too."""
    scans, names = [source, target], (source.name, target.name)
    if voxel and voxel < _FINEST * min(scan.survey.radius for scan in scans):
        suitable = min(scan.survey.voxel_for(_VOXELS) for scan in scans)
        return Alignment(False, guess.pose if guess else np.eye(4), 0.0, reasons.too_fine(voxel, suitable))
    surfaces = _surfaces(source, target, voxel)
    if problem := reasons.unusable(surfaces, names):
        return Alignment(False, guess.pose if guess else np.eye(4), 0.0, problem)
    swapped = len(surfaces[0]) > len(surfaces[1])  # The smaller surface moves, so that most of its points can match.

    def oriented(pose: np.ndarray) -> np.ndarray:
        return invert(torch.from_numpy(pose)).numpy() if swapped else pose

    if swapped:
        scans, surfaces = scans[::-1], surfaces[::-1]
    guess = guess._replace(pose=oriented(guess.pose)) if guess else None
    dense = min(len(scan.xyz) for scan in scans) >= _DENSE
    look = _look(surfaces, guess, [], names, quick=dense and voxel is None)
    if dense and voxel is None and look.confidence < _SETTLED:
        leads = [(each.pose, each.method) for each in look.found[:4]]
        finer = _surfaces(scans[0], scans[1], _SECOND_LOOK * surfaces[0].voxel)
        closer = _look(finer, guess, leads, names, quick=False)
        # Noise may blur the finer view. The coarse verdict then stands, unless the finer one is plainly against it.
        blurred = closer.found[0].verdict.plausible and not closer.found[0].verdict.trusted
        look = look if blurred and look.confidence > closer.confidence else closer
    (moving, fixed), best = look.surfaces, look.found[0]
    pose, confidence, reason = best.pose, look.confidence, look.reason
    chosen_by_caller = guess is not None and guess.settles and best.method == FROM_INITIAL
    ambiguous = best.verdict.trusted and confidence < 0.5
    if best.verdict.plausible and (factor := scale_mismatch(moving, fixed, pose)):
        confidence, reason = min(_DOUBTED, confidence), reasons.other_scale(names, 1 / factor if swapped else factor)
    elif confidence >= 0.5 and not chosen_by_caller:
        enclosed = all(is_enclosed(scan.xyz) for scan in scans)
        violation = mutual_violation([scan.xyz for scan in scans], look.surfaces, pose) if enclosed else 0.0
        if violation > ANOTHER_PLACE:
            confidence, reason = _DOUBTED, reasons.built_alike(names, violation)
        elif ambiguous := has_rival(moving, fixed, pose, best.verdict, both_ways=True):
            confidence, reason = _DOUBTED, reasons.repeating(names)
    if ok := confidence >= 0.5:
        near = fixed.tree.query(move(pose, moving.xyz), 1, fixed.voxel)[1][:, 0] >= 0
        places = moving.select(np.flatnonzero(near)).informative(_POLISHED_POINTS).xyz
        pose = polish(scans[0].xyz, scans[1].xyz, pose, surfaces[0].voxel / _FINER, places)
    evidence = best.verdict.overlap, fixed.voxel, best.method
    return Alignment(ok, oriented(pose), confidence, reason, *evidence, ambiguous=ambiguous)


def _look(
    surfaces: list[Surface], guess: _Guess | None, leads: list[Proposal], names: tuple[str, str], *, quick: bool
) -> _Look:
    moving, fixed = surfaces
    found = [from_guess(moving, fixed, guess.pose)] if guess else []
    if guess and guess.settles and found[0].verdict.trusted:
        return _Look(surfaces, found, *reasons.approve(found[0].verdict))
    if not (guess and guess.alone):
        found = search(moving, fixed, [*((each.pose, each.method) for each in found), *leads], quick=quick)
    return _Look(surfaces, found, *reasons.judge(found[0], found[1:], names))


def _in_any_units(
    source: _Scan, target: _Scan, guess: _Guess | None, voxel: float | None, as_written: float
) -> Alignment:
    """Search as the clouds are and, failing that, see if other units fit. `as_written` undoes the declared units."""
    ratio, names = target.survey.radius / source.survey.radius, (source.name, target.name)
    # A search across a vast difference in size is slow, and units are then the likelier cause.
    result = _attempt(source, target, guess, voxel) if 1 / _VAST < ratio < _VAST or guess else None
    if result and result.ok:
        return result
    for factor in reasons.unit_factors(ratio, as_written):
        rescaled = _attempt(source.scaled(factor), target)
        if rescaled.ok and factor == as_written:
            return replace(rescaled, source_scale=factor)
        if rescaled.ok:
            return Alignment(False, np.eye(4), 0.0, reasons.other_units(names, factor))
    result = result or _attempt(source, target, voxel=voxel)
    return result if result.ok else replace(result, reason=reasons.with_sizes(result.reason, names, ratio))
