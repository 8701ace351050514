"""Random changes to point clouds that leave their labels true. Coordinates are in metres with z up."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from voxloom.config import require
from voxloom.datasets.labelled import LabelledCloud
from voxloom.io.fields import find_field


@dataclass(frozen=True, kw_only=True)
class AugmentSettings:
    """None picks a value by the data: the published indoor recipe for rooms, the outdoor one for the rest."""

    rotate: bool = True
    """Turn about z by any angle."""
    flip: bool = False
    scale: float | None = None
    """The largest change of size, as a share: 0.05 outdoors, and 0.1 along each axis indoors."""
    tilt_degrees: float | None = None
    """The largest turn about x and y: none outdoors, and 2.8 indoors."""
    elastic: bool | None = None
    """Smooth random distortion, indoors only by default."""
    color: bool = True
    """Stretch, shift and noise on colours."""
    field_noise: float = 0.0
    """Gain, offset and noise on fields such as intensity, in their standard deviations."""
    mix: float = 0.0
    """The chance that half of a sample comes from another scan."""
    paste: float = 0.0
    """The chance that another scan's points of rare classes are added."""
    resurvey: bool = True
    """For a model with `terrain_heights`: also train on copies that are bent into hills and thinned."""

    def __post_init__(self) -> None:
        require(0 <= self.mix <= 1 and 0 <= self.paste <= 1, "mix and paste are chances, from 0 to 1.")
        require(0 <= (self.scale or 0) < 1, "scale is a share, from 0 to below 1.")
        require(
            self.field_noise >= 0 and (self.tilt_degrees or 0) >= 0, "field_noise and tilt_degrees cannot be negative."
        )


_USUALLY = 0.95
_SPARSEST, _FEWEST_THINNED = 0.15, 4000


def move_points(xyz: np.ndarray, settings: AugmentSettings, indoor: bool, rng: np.random.Generator) -> np.ndarray:
    """(N, 3) points distorted, turned, mirrored and scaled about the origin."""
    if (indoor if settings.elastic is None else settings.elastic) and len(xyz) and rng.random() < _USUALLY:
        for spacing, magnitude in ((0.2, 0.4), (0.8, 1.6)):
            xyz = distort(xyz, spacing, magnitude, rng)
    matrix = _turn(2, rng.uniform(0, math.tau) if settings.rotate else 0.0)
    published = math.pi / 64 if indoor else 0.0
    tilt = published if settings.tilt_degrees is None else math.radians(settings.tilt_degrees)
    if tilt and rng.random() < _USUALLY:
        matrix = _turn(0, rng.uniform(-tilt, tilt)) @ _turn(1, rng.uniform(-tilt, tilt)) @ matrix
    if settings.flip and rng.random() < 0.5:
        matrix[0] *= -1
    scale = (0.1 if indoor else 0.05) if settings.scale is None else settings.scale
    if not indoor or rng.random() < _USUALLY:
        matrix *= rng.uniform(1 - scale, 1 + scale, (3, 1) if indoor else 1)
    return np.einsum("nj,ij->ni", xyz, matrix.astype(xyz.dtype))  # Not BLAS, whose threads would fight torch's.


def _turn(axis: int, angle: float) -> np.ndarray:
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[[a, a, b, b], [a, b, a, b]] = math.cos(angle), -math.sin(angle), math.sin(angle), math.cos(angle)
    return matrix


def distort(xyz: np.ndarray, spacing: float, magnitude: float, rng: np.random.Generator) -> np.ndarray:
    """Add a smooth random field: Gaussian vectors on a grid, box-blurred twice and interpolated trilinearly."""
    cells = (xyz - xyz.min(axis=0)) / spacing + 1
    shape = np.minimum(cells.max(axis=0).astype(int) + 3, 128)  # Beyond this the field repeats.
    noise = rng.standard_normal((3, *shape), np.float32)
    for _ in range(2):
        noise = ndimage.uniform_filter(noise, (1, 3, 3, 3), mode="wrap")
    shifts = [ndimage.map_coordinates(part, cells.T, order=1, mode="grid-wrap") for part in noise]
    return xyz + magnitude * np.stack(shifts, axis=1)


def jitter_colors(colors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N, 3) colours in 0..1, sometimes stretched to full contrast, and usually shifted and noisy."""
    if len(colors) and rng.random() < 0.2:
        low, high = colors.min(axis=0), colors.max(axis=0)
        stretched = np.where(high > low, (colors - low) / np.maximum(high - low, 1e-6), colors)
        colors = colors + rng.random() * (stretched - colors)
    if rng.random() < _USUALLY:
        colors = colors + rng.uniform(-0.1, 0.1, 3)
    if rng.random() < _USUALLY:
        colors = colors + rng.normal(0, 0.05, colors.shape)
    return colors.clip(0, 1).astype(np.float32)


def resurveyed(scan: LabelledCloud, rng: np.random.Generator) -> LabelledCloud:
    """The same land on a slope with hills, as a sparser sensor sees it, or one that keeps only last returns."""
    cloud, keep = scan.cloud, scan.cloud.valid.copy()
    metres = cloud.valid_metres()
    if len(metres) < _FEWEST_THINNED:
        return scan
    density = len(metres) / (36 * len(np.unique(np.floor(metres[:, :2] / 6) @ [2**26, 1])))
    least = min(1.0, max(_SPARSEST / density, _FEWEST_THINNED / len(metres)))
    keep &= rng.random(len(keep)) < least ** rng.choice([0, rng.random(), rng.random()])
    number, count = find_field(cloud, "return_number"), find_field(cloud, "number_of_returns")
    fields = dict(cloud.fields)
    if number is not None and count is not None and rng.random() < 0.25:
        keep &= number >= count
        fields = {name: values for name, values in fields.items() if values is not count}
    xyz = cloud.xyz[keep] * cloud.unit_lengths
    xy, steepness = xyz[:, :2] - np.median(metres[:, :2], axis=0), rng.uniform(0, 0.6)
    xyz[:, 2] += xy @ rng.normal(0, 0.6 * steepness, 2) + rng.normal(0, rng.uniform(0, 0.03), len(xyz))
    for wavelength in np.exp(rng.uniform(np.log(60), np.log(500), 4)):
        wave = _turn(2, rng.uniform(0, math.tau))[0, :2] * math.tau / wavelength
        xyz[:, 2] += (
            rng.uniform(0, 0.6) * steepness * wavelength / math.tau * np.sin(xy @ wave + rng.uniform(0, math.tau))
        )
    thinned = replace(cloud, fields=fields).select(keep)
    return LabelledCloud(replace(thinned, xyz=xyz / cloud.unit_lengths), scan.labels[keep])
