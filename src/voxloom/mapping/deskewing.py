"""Whether sweeps still carry the sensor's motion. Drivers leave times on the points whether they correct it or not.

Two sweeps, some way apart, are fitted to each other as they are and again deskewed. The right version fits better.
"""

import itertools
import logging

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.arrays import spread
from voxloom.geometry.poses import move
from voxloom.mapping.preprocessing import prepare_scan
from voxloom.mapping.scans import InputScan, Scans
from voxloom.register.classical.alignment import align
from voxloom.register.classical.gicp import refine
from voxloom.register.classical.search import from_guess
from voxloom.register.classical.surface import dot, prepare, thinned

_log = logging.getLogger(__name__)

_WINDOW, _WINDOWS = 4, 5
_FINER = 2.0
_PARALLEL = np.cos(np.radians(0.5))
_SNUG = 0.15
"""In fine voxels, along the normal."""
_TELLING, _DECISIVE = 0.01, 0.05
"""The gains in fit, as shares, that count as evidence, and that end the search for more."""


def needs_deskewing(scans: Scans, *, default: bool) -> bool:
    """By a few stretches of the run. `default` is the answer where they cannot tell, as when the sensor is still."""
    gain, length = 0.0, min(_WINDOW, len(scans))
    starts = spread(len(scans) - length + 1, min(_WINDOWS, max(1, len(scans) // _WINDOW))) if length > 1 else []
    for start in sorted(starts, key=lambda start: abs(start - len(scans) / 2)):
        try:
            gain += _gain([scans.read(index) for index in range(start, start + length)])
        except InputError:  # Mapping reports the scan.
            continue
        if abs(gain) > _DECISIVE:
            break
    needed = default if abs(gain) < _TELLING else gain > 0
    if needed:
        _log.info("The sensor's motion during each sweep is undone, by the points' times.")
    elif default:
        _log.info("These sweeps are corrected already, so they are not deskewed again.")
    return needed


def _gain(window: list[InputScan]) -> float:
    """How much better the first and last of some consecutive sweeps fit when deskewed, as a share of their fit."""
    if any(scan.times is None for scan in window):
        return 0.0
    first = prepare_scan(window[0].xyz)
    voxel, rest = first.voxel, [prepare_scan(scan.xyz, first.voxel) for scan in window[1:]]

    # Each `previous_from_next`. Skewed sweeps may fit too poorly to be trusted, yet well enough to tell that.
    motions = [align(rest[0].xyz, first.xyz, precise=False).target_from_source]
    if first.travel(motions[0], np.eye(4)) < 0.05 * voxel:
        return 0.0
    for previous, scan in itertools.pairwise(rest):
        motions.append(from_guess(scan.surface, previous.surface, motions[-1]).pose)

    share = window[1].share_since(window[0]) or 1.0
    first_from_last = np.linalg.multi_dot([np.eye(4), *motions])
    corrected = window[0].deskewed(motions[0], share), window[-1].deskewed(motions[-1], share)
    before, after = (_fit(*pair, first_from_last, voxel) for pair in ((window[0], window[-1]), corrected))
    if abs(after - before) < _TELLING * before:  # Along a straight way, two raw sweeps can be skewed alike.
        before, after = (_squareness(scan, motions[0][:3, 3], voxel) for scan in (window[0], corrected[0]))
        return _TELLING * np.sign(after - before) if abs(after - before) > 0.2 * max(after, before) else 0.0
    return (after - before) / max(after, before, 1e-9)


def _squareness(scan: InputScan, travel: np.ndarray, voxel: float) -> float:
    """How many pairs of the planes that face along the way are exactly parallel. Skew turns each by its own angle."""
    surface = prepare(scan.xyz, voxel)
    facing = np.abs(surface.normals @ travel) > 0.7 * np.linalg.norm(travel)
    normals = thinned(surface.normals[facing & (surface.flatness > 0.8)], 1000)
    pairs = float(np.count_nonzero(np.abs(normals @ normals.T) > _PARALLEL) - len(normals))
    return max(pairs, 500.0)  # Fewer than this is chance.


def _fit(first: InputScan, last: InputScan, guess: np.ndarray, voxel: float) -> float:
    """How much of one sweep lies snugly on the other, at the best pose near a guess."""
    target, source = prepare(first.xyz, voxel / _FINER), prepare(last.xyz, voxel / _FINER).informative(4000)
    pose = refine(source, target, guess, max_distances=(6.0, 3.0, 1.5), steps=15)
    xyz = move(pose, source.xyz)
    partners = target.nearest(xyz, 2.0)
    heights = dot(xyz - target.xyz[partners], target.normals[partners]) / (_SNUG * target.voxel)
    return float(np.mean(np.exp(-np.square(heights)) * (partners >= 0)))
