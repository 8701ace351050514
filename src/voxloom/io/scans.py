"""Files that hold several scans."""

from collections.abc import Sequence

import numpy as np

from voxloom.geometry.cloud import PointCloud


def join_scans(scans: Sequence[PointCloud]) -> PointCloud:
    """One cloud, with the field `scan` counting from 0. What some scans lack is NaN there, and black for colours."""
    if len(scans) < 2:
        return scans[0] if scans else PointCloud(np.empty((0, 3)))
    numbers = np.repeat(np.arange(len(scans), dtype=np.int32), [len(scan) for scan in scans])
    return concatenate(scans, plain_color=0).with_fields(scan=numbers)


def concatenate(parts: Sequence[PointCloud], *, plain_color: float) -> PointCloud:
    """The rows of one or more clouds. A field that some lack is NaN there, and a colour is the grey `plain_color`."""
    colors = [np.full(part.xyz.shape, plain_color, "f4") if part.colors is None else part.colors for part in parts]
    shapes = {name: values.shape[1:] for part in parts for name, values in part.fields.items()}
    fields = {
        name: np.concatenate([part.fields.get(name, np.full((len(part), *shape), np.nan, "f4")) for part in parts])
        for name, shape in shapes.items()
    }
    painted = any(part.colors is not None for part in parts)
    return PointCloud(np.concatenate([part.xyz for part in parts]), np.concatenate(colors) if painted else None, fields)
