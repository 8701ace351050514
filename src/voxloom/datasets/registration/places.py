"""What every dataset for registration comes down to: labelled scans, and where poses allow, real pairs of them."""

import hashlib
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from voxloom.config import require
from voxloom.datasets.labelled import LabelledCloud
from voxloom.errors import suggest

Split = Literal["places", "paper"]
"""`places` holds out whole sequences or scenes, as the dataset does. `paper` cuts each one in three, as SARNet's
authors do, so that its test scans lie next to training scans."""

_MOST_FRAMES_APART = 10
_MOST_METRES_APART = 15.0
_FINGERPRINTED_BYTES = 4096


class Points(NamedTuple):
    """(N, 3) valid points in metres, and their (N,) classes, of which 0 is unlabelled."""

    xyz: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Place:
    """A scan that has not been read yet."""

    name: str
    read: Callable[[], Points]
    fingerprint: str
    """Recognises it under another split, or in another sequence."""
    frame: int = -1
    world_from_lidar: np.ndarray | None = None
    """(4, 4) in metres, if known."""
    neighbours: tuple["Place", ...] = ()
    """The scans of the same split that are near it in time and in space."""
    views: tuple["Place", ...] = ()
    """Scans of one simulated street, which stand in for this one and its neighbours in pairs."""

    @property
    def has_pair(self) -> bool:
        return bool(self.neighbours or self.views)

    def pair(self, rng: np.random.Generator, *, far: bool = False) -> tuple["Place", "Place", np.ndarray]:
        """A nearby scan, this one, and the (4, 4) pose from the first to the second.

        With `far`, a neighbour is drawn in proportion to its distance.
        """
        target, others = self, self.neighbours
        if self.views:
            target = self.views[int(rng.integers(len(self.views)))]
            others = tuple(view for view in self.views if _near(target, view))
        poses = np.array([place.world_from_lidar for place in (target, *others)])
        poses = np.linalg.inv(poses[0]) @ poses[1:]
        metres = np.linalg.norm(poses[:, :3, 3], axis=1) + 0.1
        index = rng.choice(len(others), p=metres / metres.sum()) if far else rng.integers(len(others))
        return others[int(index)], target, poses[index]


@dataclass(frozen=True)
class PairData:
    name: str
    classes: tuple[str, ...]
    movable: tuple[bool, ...]
    points: int
    """The customary number in a resampled cloud."""
    diagonal: float
    """The nominal size of a scan, in metres."""
    train: Sequence[Place]
    validation: Sequence[Place]
    test: Sequence[Place]
    """The same as `validation` where a dataset has only one held-out split with labels."""

    def with_movable(self, names: Sequence[str] | None) -> "PairData":
        """The same with other classes taken to move, if any are named."""
        for name in names or ():
            require(name in self.classes, f"{self.name} has no class '{name}'. {suggest(name, self.classes)}")
        return self if names is None else replace(self, movable=tuple(name in names for name in self.classes))


def sweep_fingerprint(path: Path) -> str:
    """Of a file's size and its first few hundred points, since a dataset is too large to read before each run."""
    with path.open("rb") as file:
        return hashlib.sha256(b"%d" % path.stat().st_size + file.read(_FINGERPRINTED_BYTES)).hexdigest()[:12]


def unseen(places: Iterable[Place], seen: Set[str]) -> list[Place]:
    """Without the scans whose fingerprints are `seen`, on either side of a pair."""
    return [
        replace(place, neighbours=tuple(other for other in place.neighbours if other.fingerprint not in seen))
        for place in places
        if place.fingerprint not in seen
    ]


def valid_points(scan: LabelledCloud) -> Points:
    valid = scan.cloud.valid
    require(bool(valid.any()), f"{scan.cloud.name} has no valid points. Remove it from the dataset.")
    return Points(scan.cloud.xyz[valid], scan.labels[valid] + 1)


def split_drives(drives: Iterable[tuple[Sequence[Place], bool | tuple[int, int]]]) -> tuple[list[Place], ...]:
    """Training, validation and test places. Each drive comes with whether it is held out, or with two cuts."""
    parts: tuple[list[Place], ...] = [], [], []
    for sweeps, how in drives:
        if isinstance(how, tuple):
            pieces = sweeps[: how[0]], sweeps[how[0] : how[1]], sweeps[how[1] :]
        else:
            pieces = ([], sweeps, sweeps) if how else (sweeps, [], [])
        for part, piece in zip(parts, pieces, strict=True):
            for index, sweep in enumerate(piece):
                around = piece[max(0, index - _MOST_FRAMES_APART) : index + _MOST_FRAMES_APART + 1]
                part.append(replace(sweep, neighbours=tuple(other for other in around if _near(sweep, other))))
    return parts


def _near(sweep: Place, other: Place) -> bool:
    if sweep.world_from_lidar is None or other.world_from_lidar is None:
        return False
    metres = float(np.linalg.norm(sweep.world_from_lidar[:3, 3] - other.world_from_lidar[:3, 3]))
    return 0 < abs(sweep.frame - other.frame) <= _MOST_FRAMES_APART and metres <= _MOST_METRES_APART
