"""What stood in one station's view and not in the others', such as people."""

from collections.abc import Mapping

import numpy as np

from voxloom.geometry.poses import move
from voxloom.mapping.stations.evidence import Poses, clumps_of
from voxloom.mapping.stations.station import MARGIN, Station
from voxloom.ops.spatial import Tree

_SHARP = 1.2
"""A station is a witness only where its rays are at most this many voxels apart. Further off, it misses posts."""
_FEWEST_PROBES, _NARROWEST = 12, 0.5
"""A thing that moved fills so many voxels, and spreads by this many across, as an edge or a wire does not."""
_NEAR = 3.0


def moving_points(index: int, xyz: np.ndarray, stations: Mapping[int, Station], poses: Poses) -> np.ndarray:
    """(N,) bool for a station's (N, 3) points, in its own frame, as the stations with `poses` saw their places."""
    station, moving = stations[index], np.zeros(len(xyz), bool)
    witnesses = [(stations[n], np.linalg.solve(pose, poses[index])) for n, pose in poses.items() if n != index]

    # Find the clumps of probes that more stations saw through than saw.
    votes = np.zeros(len(station.probes), np.int64)
    for witness, pose in witnesses:
        ranges = np.linalg.norm(move(pose, station.probes.xyz), axis=1)
        through, at = witness.check(station.probes, pose).T
        votes += (through - at) * (ranges * witness.ray_spacing < _SHARP * station.voxel)
    seeds = station.probes.xyz[votes > 0]
    clumps = clumps_of(seeds / station.voxel)
    things = [seeds[clumps == clump] for clump in np.flatnonzero(np.bincount(clumps) >= _FEWEST_PROBES)]
    things = [each for each in things if np.linalg.eigvalsh(np.cov(each.T))[1] > (_NARROWEST * station.voxel) ** 2]

    # Of the points beside them, take those that some station saw through.
    if things:
        near = np.flatnonzero(Tree(np.concatenate(things)).query(xyz, 1, _NEAR * station.voxel)[1][:, 0] >= 0)
        for witness, pose in witnesses:
            moving[near] |= witness.image.check(xyz[near], pose, MARGIN * station.voxel)[:, 0] > 0
    return moving
