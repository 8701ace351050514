"""What regions look like, for choosing varied ones before there is any model."""

import numpy as np

from voxloom.geometry.cloud import PointCloud
from voxloom.io.fields import find_field
from voxloom.label.acquisition.supervoxels import Supervoxels, valid_colors
from voxloom.segment.preprocessing import height_above_ground


def describe_shapes(cloud: PointCloud, regions: Supervoxels, width: float) -> np.ndarray:
    """(R + 1, 13) the form, height, roughness, colour and intensity of regions that are about `width` metres wide."""
    xyz, colors = cloud.valid_metres(), valid_colors(cloud)
    xyz, ids = xyz - xyz[0], regions.ids
    counts = np.bincount(ids).clip(min=1)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(ids, values) / counts

    offsets = [axis - mean(axis)[ids] for axis in xyz.T]
    covariance = np.stack([mean(a * b) for a in offsets for b in offsets], axis=1).reshape(-1, 3, 3)
    spreads, directions = np.linalg.eigh(covariance)
    thin, middle, long = np.sqrt(spreads.clip(min=1e-12)).T
    form = [middle / long, thin / long, np.abs(directions[:, 2, 0]), np.sqrt(covariance[:, 2, 2]) / width]
    height = np.log1p(mean(height_above_ground(xyz, width)).clip(min=0) / (width / 10))
    intensity = find_field(cloud, "intensity")
    looks = [
        *(np.zeros((3, len(xyz))) if colors is None else colors.T),
        np.zeros(len(xyz)) if intensity is None else np.nan_to_num(intensity[cloud.valid], posinf=0, neginf=0),
    ]
    texture = [np.sqrt(regions.variation), regions.contrast]
    return np.stack([*form, long / width, height, np.log(counts), *texture, *map(mean, looks)], axis=1)
