"""Making training and test pairs: the paper's three modes, which copy one scan, and real pairs from poses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.config import require
from voxloom.datasets.registration.places import PairData, Place, Points
from voxloom.datasets.segmentation.augment import AugmentSettings, move_points
from voxloom.datasets.store import Store
from voxloom.geometry.poses import move, pose_of
from voxloom.register.classical.surface import downsample

Mode = Literal["clean", "jitter", "crop", "poses", "sectors"]
REAL_MODES = ("poses", "sectors")
"""Those that pair two different scans."""

_VOXEL_SIZE = 0.3
_CACHE_BYTES = 5e8
_SECTOR_JITTER = 60.0
"""Augmentation changes the sectors' width and their stagger by up to so many degrees."""
_AUGMENTATION = AugmentSettings(flip=True, scale=0.15)


@dataclass(frozen=True, kw_only=True)
class ProtocolSettings:
    """The defaults are the paper's."""

    points: int | None = None
    """In each cloud. By default, the dataset's customary number."""
    voxel_size: float | None = None
    """By default 0.3 m, or in scoring a model its own."""
    degrees: float = 45.0
    """The source turns by up to this much about each axis."""
    metres: float = 5.0
    """And moves by up to this much along each."""
    noise: float = 0.01
    """The deviation in the jitter and crop modes, as a share of the dataset's nominal diagonal."""
    moving: float = 0.5
    """The share of copied pairs in which each movable class also moves on its own."""
    crop: float = 0.7
    """The share of each cloud that the crop mode keeps."""
    sector: float = 240.0
    """The degrees of each scan, about its scanner, that the sectors mode keeps."""
    stagger: float = 90.0
    """The degrees between the starts of the two sectors."""
    far: bool = False
    """Draw a scan's partner in proportion to its distance, since most neighbours are near copies."""

    def __post_init__(self) -> None:
        require(self.points is None or self.points >= 64, "points must be at least 64.")
        require(self.voxel_size is None or 0 < self.voxel_size < math.inf, "voxel_size must be positive.")
        require(min(self.degrees, self.metres, self.noise) >= 0, "degrees, metres and noise cannot be negative.")
        require(0 <= self.moving <= 1, "moving is a share from 0 to 1.")
        require(0.1 <= self.crop <= 1, "crop is a share from 0.1 to 1.")
        require(0 < self.sector <= 360 and 0 <= self.stagger <= 180, "sector is up to 360 degrees, and stagger 180.")


class Pair(NamedTuple):
    """(N, 3) float32 clouds in random order, their (N,) classes, and the true (4, 4) pose."""

    source: np.ndarray
    target: np.ndarray
    source_labels: np.ndarray
    target_labels: np.ndarray
    target_from_source: np.ndarray


def resample(cloud: Points, voxel_size: float, count: int, rng: np.random.Generator) -> Points:
    """Exactly `count` voxel centroids in random order: without replacement, or all of them with some repeated."""
    centroids, first = downsample(cloud.xyz, voxel_size)
    extra = rng.integers(len(first), size=max(0, count - len(first)))
    rows = rng.permutation(np.r_[np.arange(len(first)), extra])[:count]
    return Points(centroids[rows], cloud.labels[first[rows]])


class PairMaker:
    """Makes a pair from a place's index and a generator. `augment` first turns, mirrors and resizes the place.

    A share `mixed` of the pairs comes from one of the `simulated` places instead. With `copies`, where no place has a
    real pair, two sectors of one scan stand in for all the real modes, if sectors is among them.
    """

    def __init__(
        self,
        data: PairData,
        places: Sequence[Place],
        modes: Sequence[Mode],
        settings: ProtocolSettings,
        *,
        augment: bool = False,
        simulated: Sequence[Place] = (),
        mixed: float = 0.0,
        copies: bool = False,
    ) -> None:
        self.simulated, self.mixed, self._scans = simulated, mixed, Store(_CACHE_BYTES)
        self.data, self.modes, self.settings, self.augment = data, modes, settings, augment
        self.places = [place for place in places if place.has_pair or set(modes).isdisjoint(REAL_MODES)]
        self.voxel_size = settings.voxel_size or _VOXEL_SIZE
        self.lacks_poses = copies and "sectors" in modes and bool(places) and not self.places
        if self.lacks_poses:
            self.places, self.modes = list(places), ["sectors" if mode == "poses" else mode for mode in modes]
        require(
            bool(self.places or not places),
            f"{data.name} has no two nearby scans with poses in this split, which the modes 'poses' and "
            "'sectors' need. Add each sequence's poses.txt and calib.txt, or choose another mode, such as crop.",
        )

    def __call__(self, index: int, rng: np.random.Generator) -> Pair:
        mode, place, s = self.modes[int(rng.integers(len(self.modes)))], self.places[index], self.settings
        count = s.points or self.data.points
        motion = _pose(rng.uniform(0, s.degrees, 3), rng.uniform(-s.metres, s.metres, 3))
        if self.mixed and rng.random() < self.mixed:
            place = self.simulated[int(rng.integers(len(self.simulated)))]
        if mode in REAL_MODES:
            source, target, truth = self._real_pair(place, mode, rng)
        else:
            source = target = self._scans.get((place.name, place.fingerprint), place.read)
            truth = np.eye(4)
        if self.augment:
            change = pose_of(move_points(np.eye(3), _AUGMENTATION, False, rng), 0)
            source, target = (cloud._replace(xyz=move(change, cloud.xyz)) for cloud in (source, target))
            truth = change @ truth @ np.linalg.inv(change)
        if mode == "clean":
            source = target = resample(target, self.voxel_size, count, rng)
        source = source._replace(xyz=move(motion, source.xyz))
        source, target = (self._degrade(cloud, mode, count, rng) for cloud in (source, target))
        if mode not in REAL_MODES and rng.random() < s.moving:
            for label in np.flatnonzero(self.data.movable):
                rows, own = source.labels == label, _pose(rng.uniform(-3, 3, 3), rng.uniform(-1, 1, 3) * [10, 1, 0.1])
                source.xyz[rows] = move(own, source.xyz[rows])
        clouds = source.xyz.astype(np.float32), target.xyz.astype(np.float32)
        return Pair(*clouds, source.labels, target.labels, (truth @ np.linalg.inv(motion)).astype(np.float32))

    def _real_pair(self, place: Place, mode: Mode, rng: np.random.Generator) -> tuple[Points, Points, np.ndarray]:
        *places, truth = place.pair(rng, far=self.settings.far) if place.has_pair else (place, place, np.eye(4))
        source, target = (self._scans.get(each.fingerprint, self._thinned, each) for each in places)
        if mode == "sectors":
            start, width, stagger = rng.uniform(0, 360), self.settings.sector, self.settings.stagger
            if self.augment:
                width, stagger = [width, stagger] + rng.uniform(-1, 1, 2) * min(_SECTOR_JITTER, width / 4)
            source, target = sector(source, start, width), sector(target, start + rng.choice([-1, 1]) * stagger, width)
        return source, target, truth

    def _thinned(self, place: Place) -> Points:
        """A scan at half the voxel size, which is a third of the work to move and to resample each time."""
        scan = place.read()
        centroids, first = downsample(scan.xyz, self.voxel_size / 2)
        return Points(centroids, scan.labels[first])

    def _degrade(self, cloud: Points, mode: Mode, count: int, rng: np.random.Generator) -> Points:
        if mode == "clean":
            order = rng.permutation(count)
            return Points(cloud.xyz[order], cloud.labels[order])
        if mode == "crop":
            depth = cloud.xyz @ rng.normal(size=3)
            kept = depth <= np.quantile(depth, self.settings.crop)
            cloud = Points(cloud.xyz[kept], cloud.labels[kept])
            if set(self.modes) == {"crop"}:  # Among other modes, it must have their size to share a batch.
                count = math.ceil(self.settings.crop * count)
        cloud = resample(cloud, self.voxel_size, count, rng)
        deviation = 0.0 if mode in REAL_MODES else self.settings.noise * self.data.diagonal
        return cloud._replace(xyz=cloud.xyz + deviation * rng.normal(size=(count, 3)).clip(-5, 5))


def sector(scan: Points, start: float, width: float) -> Points:
    """The points of a scan in its sensor's frame within some degrees of azimuth; or all, if none lies there."""
    kept = (np.degrees(np.arctan2(scan.xyz[:, 1], scan.xyz[:, 0])) - start) % 360 < width
    return Points(scan.xyz[kept], scan.labels[kept]) if kept.any() else scan


def _pose(degrees: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Rx Ry Rz, then a translation."""
    return pose_of(Rotation.from_euler("XYZ", degrees, degrees=True).as_matrix(), translation)
