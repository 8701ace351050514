"""Recognising a scan again: as the very same file, or as the same points in another."""

import hashlib
from pathlib import Path

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.io.files import file_digest


def file_fingerprint(path: Path) -> str:
    return file_digest(path)[:16]


def cloud_fingerprint(cloud: PointCloud) -> str:
    """A key that survives new labels, and a change of format, which rounds coordinates but keeps rows in order.

    It is of the count, the rough position, and which of some far-apart rows lies further along each axis. Models and
    datasets store it, so it must never change.
    """
    rows = np.flatnonzero(cloud.located)
    some = cloud.xyz[rows[:: len(rows) // 32 + 1]]
    order = np.sign(some - np.roll(some, len(some) // 2, axis=0)).astype(np.int8)
    place = np.round(some[:1] + 0.123).astype("<i8")  # The offset keeps round numbers away from the steps.
    return hashlib.sha256(len(rows).to_bytes(8, "little") + order.tobytes() + place.tobytes()).hexdigest()[:16]


def side_mark(axis: str, side: str, at: float) -> str:
    """Names one side of a cut through a cloud. It keeps 16 bits of the cut's place: too few to locate the site."""
    return f"{axis}{side}#{hashlib.sha256(repr(at).encode()).hexdigest()[:4]}"
