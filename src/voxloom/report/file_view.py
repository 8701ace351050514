"""The page of `voxloom view`: some files in one 3D view, and a table of what they hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh
from voxloom.io.describe import describe_geometry
from voxloom.io.fields import ASPRS, could_be_labels, field_named, find_label_field, is_asprs
from voxloom.io.palette import Color, class_color
from voxloom.report.sections import Layer, Scene, Section, Table
from voxloom.report.thinning import MOST_FACES, MOST_POINTS, thin

_MOST_CLASSES = 1000
_MOST_VIEWS = 8
_VALUE_FIELDS = ("error", "distance", "intensity")
_APART = 20
"""How many times the size of the largest file the whole may span before each file gets a view of its own."""


@dataclass
class _Legend:
    """The classes of all the files, merged by name."""

    colors: dict[str, Color] = field(default_factory=dict)

    def labels(self, values: np.ndarray, known: dict[int, tuple[str, Color]]) -> np.ndarray | None:
        values = np.nan_to_num(values, nan=-1).astype(np.int64) if values.dtype.kind in "bf" else values
        found, inverse = np.unique(values.astype(str) if values.dtype.kind == "S" else values, return_inverse=True)
        if len(found) > _MOST_CLASSES:
            return None
        labels = []
        for value in found.tolist():
            name, color = known.get(value, (str(value), class_color(len(self.colors))))
            unlabelled = value == "" or (isinstance(value, int) and value < 0)
            self.colors |= {} if unlabelled or name in self.colors else {name: color}
            labels.append(-1 if unlabelled else list(self.colors).index(name))
        return np.array(labels, np.int64)[inverse]


def file_sections(
    geometries: Iterable[PointCloud | Mesh], count: int, *, up: str | None = None, field: str | None = None
) -> list[Section]:
    """Sections for `count` files, each of which is thinned as it comes, so that any number fit in memory."""
    layers: list[Layer] = []
    legend, totals, rows = _Legend(), [], []
    value_name, direction = field, (0.0, 0.0, 1.0)
    for geometry in geometries:
        cloud = geometry.vertices() if isinstance(geometry, Mesh) else geometry
        value_name = value_name or next((name for name in _VALUE_FIELDS if _varies(cloud, name)), None)
        direction = cloud.metadata.get("up", direction) if not layers else direction
        layer = _layer(cloud, legend, _values(cloud, value_name, required=field is not None))
        layer = replace(layer, faces=geometry.faces) if isinstance(geometry, Mesh) else layer
        layers.append(thin(layer, max(MOST_POINTS // count, 200), max(MOST_FACES // count, 200)))
        facts = describe_geometry(geometry)
        totals.append((0, facts["triangles"]) if facts.get("triangles") else (facts["valid_points"], 0))
        rows.append((cloud.name, len(cloud), facts.get("triangles", 0), facts["unit"], " ".join(facts["warnings"])))
    painted = any(layer.colors is not None for layer in layers)
    start = "value" if field else "" if legend.colors else "rgb" if painted else "plain"
    if up:
        x, y, z = (float(up == axis) - float(up == f"-{axis}") for axis in "xyz")
        direction = x, y, z
    names, palette = list(legend.colors), list(legend.colors.values())
    whole = Scene("", layers, names, palette, value_name or "", direction, start=start)
    views = [replace(whole, total=tuple(np.sum(totals, axis=0).tolist()))]
    if 1 < count <= _MOST_VIEWS and _lie_apart(layers):
        views = [
            replace(whole, title=each.name, layers=[each], total=n) for each, n in zip(layers, totals, strict=True)
        ]
    return [*views, Table("Files", ("File", "Points", "Triangles", "Unit", "Notes"), rows)]


def _varies(cloud: PointCloud, name: str) -> bool:
    values = _values(cloud, name, required=False)
    return values is not None and bool((values != values[:1]).any())


def _values(cloud: PointCloud, name: str | None, required: bool) -> np.ndarray | None:
    values = cloud.fields.get(field_named(cloud, name) or "") if name else None
    if values is not None and values.ndim == 1 and values.dtype.kind in "biuf":
        return values
    if required:
        raise InputError(
            f"{cloud.name} has no numeric field '{name}'. Choose from: {', '.join(cloud.fields) or 'none'}."
        )
    return None


def _layer(cloud: PointCloud, legend: _Legend, values: np.ndarray | None) -> Layer:
    xyz = cloud.xyz * cloud.unit_lengths
    xyz[~cloud.valid] = np.nan
    colors = cloud.colors if cloud.colors is not None and cloud.colors.any() else None
    labels, truth = _labels(cloud, legend)
    return Layer(Path(cloud.name).name, xyz, labels=labels, truth=truth, colors=colors, values=values)


def _labels(cloud: PointCloud, legend: _Legend) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The predicted classes and the file's own; or its own alone."""
    name = find_label_field(cloud)
    own = cloud.fields[name] if name else None
    if name and own is not None and is_asprs(cloud, name) and not own.any():  # A LAS file that was never classified.
        own = None
    predicted, known = cloud.fields.get("prediction"), cloud.metadata.get("legend", {})
    if predicted is None or not could_be_labels(predicted):
        return None if own is None else legend.labels(own, ASPRS if name and is_asprs(cloud, name) else {}), None
    labels = legend.labels(predicted, known)
    truth = None if own is None else _comparable(own, predicted, cloud.fields.get("prediction_id"), known)
    return labels, None if truth is None or labels is None else legend.labels(truth, known)


def _comparable(own: np.ndarray, predicted: np.ndarray, ids: np.ndarray | None, known: dict) -> np.ndarray | None:
    """A file's own labels as class indices, whether they are names, the dataset's ids or indices already."""
    found, inverse, counts = np.unique(own, return_inverse=True, return_counts=True)
    indices, first = np.unique(predicted, return_index=True)
    options = [{name: index for index, (name, _) in known.items()}, {i: i for i in known or indices.tolist()}]
    if ids is not None:
        options.insert(0, dict(zip(ids[first].tolist(), indices.tolist(), strict=True)))
    tables = [np.array([option.get(value, -1) for value in found.tolist()], np.int64) for option in options]
    best = max(tables, key=lambda table: int((table[inverse] == predicted).sum()))
    return best[inverse] if counts[best >= 0].sum() > len(own) / 2 else None


def _lie_apart(layers: list[Layer]) -> bool:
    filled = [layer.xyz for layer in layers if len(layer.xyz)]
    sizes = [np.ptp(xyz, axis=0).max() for xyz in filled]
    return len(filled) > 1 and bool(np.ptp(np.concatenate(filled), axis=0).max() > _APART * max(sizes) > 0)
