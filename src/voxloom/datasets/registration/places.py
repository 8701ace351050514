"""What every dataset for registration comes down to: labelled scans, and where poses allow, real pairs of them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from voxloom.datasets.labelled import LabelledCloud
from voxloom.errors import InputError

Split = Literal["places", "paper"]
"""`places` holds out whole sequences or scenes, as the dataset does. `paper` cuts each one in three, as SARNet's
authors do, so that its test scans lie next to training scans."""

_MOST_FRAMES_APART = 10
_MOST_METRES_APART = 15.0


class Points(NamedTuple):
    """(N, 3) valid points in metres, and their (N,) classes, of which 0 is unlabelled."""

    xyz: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Place:
    """A scan that has not been read yet."""

    name: str
    read: Callable[[], Points]
    read_pair: Callable[[np.random.Generator], tuple[Points, Points, np.ndarray]] | None = None
    """Gives a nearby scan of the same split, this one, and the (4, 4) pose from the first to the second."""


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


class Sweep(NamedTuple):
    """One scan of a drive, with its frame number and, if known, its `world_from_lidar`."""

    name: str
    read: Callable[[], Points]
    frame: int
    pose: np.ndarray | None


def valid_points(scan: LabelledCloud) -> Points:
    valid = scan.cloud.valid
    if not valid.any():
        raise InputError(f"{scan.cloud.name} has no valid points. Remove it from the dataset.")
    return Points(scan.cloud.xyz[valid], scan.labels[valid] + 1)


def split_drives(drives: Iterable[tuple[Sequence[Sweep], bool | tuple[int, int]]]) -> tuple[list[Place], ...]:
    """Training, validation and test places. Each drive comes with whether it is held out, or with two cuts."""
    parts: tuple[list[Place], ...] = [], [], []
    for sweeps, how in drives:
        if isinstance(how, tuple):
            pieces = sweeps[: how[0]], sweeps[how[0] : how[1]], sweeps[how[1] :]
        else:
            pieces = ([], sweeps, sweeps) if how else (sweeps, [], [])
        for part, piece in zip(parts, pieces, strict=True):
            part += _places_along(piece)
    return parts


def _places_along(sweeps: Sequence[Sweep]) -> list[Place]:
    """The places of consecutive sweeps, each paired with those that are near it in time and in space."""
    places = []
    for index, sweep in enumerate(sweeps):
        around = sweeps[max(0, index - _MOST_FRAMES_APART) : index + _MOST_FRAMES_APART + 1]
        near = [other for other in around if _near(sweep, other)]
        places.append(Place(sweep.name, sweep.read, functools.partial(_read_pair, near, sweep) if near else None))
    return places


def _near(sweep: Sweep, other: Sweep) -> bool:
    if sweep.pose is None or other.pose is None or not 0 < abs(sweep.frame - other.frame) <= _MOST_FRAMES_APART:
        return False
    return bool(np.linalg.norm(sweep.pose[:3, 3] - other.pose[:3, 3]) <= _MOST_METRES_APART)


def _read_pair(sources: Sequence[Sweep], target: Sweep, rng: np.random.Generator) -> tuple[Points, Points, np.ndarray]:
    source = sources[int(rng.integers(len(sources)))]
    assert source.pose is not None and target.pose is not None
    return source.read(), target.read(), np.linalg.inv(target.pose) @ source.pose
