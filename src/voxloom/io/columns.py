"""Between a cloud and the named columns that most formats store."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud

_log = logging.getLogger(__name__)

RGB = ("red", "green", "blue")
NORMALS = ("nx", "ny", "nz")
TEXTURE = ("s", "t")
"""Texture coordinates, from the bottom left of the image."""
_COLOR_NAMES = (RGB, ("r", "g", "b"), ("diffusered", "diffusegreen", "diffuseblue"), ("rf", "gf", "bf"))
_BLOCK = 2**15
"""Rows that are moved at a time, so that they stay in the cache while each column is taken."""

Columns = dict[str, np.ndarray]


def plain_name(name: str) -> str:
    """A field's name without what differs between tools: `scalar_Gps_Time` and `GpsTime` are both `gpstime`."""
    return re.sub(r"[\W_]", "", name.lower().removeprefix("scalar_"))


def unused_name(name: str, taken: Any) -> str:
    """`name`, with a number added if it is among `taken`."""
    if name not in taken:
        return name
    options = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(option for option in options if option not in taken)


def blocks(count: int, size: int = _BLOCK) -> Iterator[slice]:
    """Slices that cover `range(count)`."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def stack(columns: Sequence[np.ndarray], dtype: Any) -> np.ndarray:
    """(N, len(columns)) from (N,) columns of any type, stride and byte order."""
    out = np.empty((len(columns[0]), len(columns)), dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        for rows in blocks(len(out)):
            for index, column in enumerate(columns):
                out[rows, index] = column[rows]
    return out


def to_cloud(path: Path, columns: Mapping[str, np.ndarray], metadata: Mapping[str, Any] | None = None) -> PointCloud:
    """The cloud of some columns, among which x, y, z and any colours are found by name."""
    rest = dict(columns)
    axes = _find(rest, "xyz")
    if axes is None:
        raise InputError(
            f"{path} has no numeric x, y and z; it has {', '.join(rest) or 'no fields'}. Export it with coordinates."
        )
    xyz = stack([rest.pop(name) for name in axes], np.float64)
    names = next(filter(None, (_find(rest, triple) for triple in _COLOR_NAMES)), None)
    colors = None if names is None else to_colors([rest[name] for name in names])
    if colors is not None and any((rest[name] > 255).any() for name in names or () if rest[name].dtype != np.uint8):
        metadata = {**(metadata or {}), "color_top": 65535}
    kept = {name: values for name, values in rest.items() if colors is None or name not in (names or ())}
    fields = {name: np.require(values, values.dtype.newbyteorder("="), ["C", "W"]) for name, values in kept.items()}
    return PointCloud(xyz, colors, fields, metadata=metadata)


def _find(columns: Columns, wanted: Sequence[str]) -> list[str] | None:
    numeric = [name for name, values in columns.items() if values.ndim == 1 and values.dtype.kind in "iuf"]
    names = {plain_name(name): name for name in reversed(numeric)} | {name: name for name in numeric}
    return [names[name] for name in wanted] if all(name in names for name in wanted) else None


def to_colors(channels: Sequence[np.ndarray]) -> np.ndarray | None:
    """(N, 3) float32 in 0..1 from three channels, or None if they cannot be colours.

    The range is taken from the values, because many writers put 8-bit colours into wider fields.
    """
    colors = stack(channels, np.float32)
    top: float = 255
    if any(channel.dtype != np.uint8 for channel in channels):
        np.nan_to_num(colors, copy=False, posinf=np.inf, neginf=-np.inf)
        low, high = colors.min(initial=0), colors.max(initial=0)
        if low < -0.01 or high > 65535:
            return None
        fractional = any(channel.dtype.kind == "f" for channel in channels) and high < 1.01
        top = 1 if fractional else 255 if high <= 255 else 65535
        colors.clip(0, top, out=colors)
    colors /= top
    return colors


def quantise(colors: Any, top: int = 255) -> np.ndarray:
    """(N, 3) colours as whole numbers up to `top`: uint8 or uint16."""
    colors = np.asarray(colors)
    out = np.empty(colors.shape, np.uint8 if top <= 255 else np.uint16)
    for rows in blocks(len(out)):
        out[rows] = (np.nan_to_num(colors[rows]).clip(0, 1) * top).round()
    return out


def holds(dtype: Any, values: np.ndarray) -> bool:
    """Whether every one of some numbers survives a cast to `dtype`."""
    if values.dtype == dtype:
        return True
    with np.errstate(invalid="ignore", over="ignore"):
        for rows in blocks(len(values)):
            part = values[rows]
            cast = part.astype(dtype)
            if not ((cast.astype(part.dtype) == part) & (cast == part) | (cast != cast) & (part != part)).all():
                return False
    return True


def as_declared(name: str, values: np.ndarray, kind: np.dtype) -> np.ndarray:
    """A column of text in its declared type. Coordinates keep every digit, and so does what its type cannot hold."""
    fits = name.lower() not in ("x", "y", "z") and (kind.kind == "f" or holds(kind, values))
    with np.errstate(over="ignore"):
        return values.astype(kind) if fits else values


@dataclass
class Layout:
    """A cloud's fields as one format stores them."""

    columns: Columns = field(default_factory=dict)
    renamed: dict[str, tuple[str, int]] = field(default_factory=dict)
    """By stored name: the field's own name, and into how many numbered columns it was split, or 0."""

    def add(self, name: str, stored: str, values: np.ndarray, *, split: bool, reserved: Sequence[str] = ()) -> None:
        """Store a field under a free name like `stored`. With `split`, each column of a vector is stored alone."""
        width = int(np.prod(values.shape[1:])) if values.ndim > 1 and split else 0
        taken = {*self.columns, *self.renamed, *reserved}
        if width:
            taken |= {each.rpartition("_")[0] for each in self.columns if each.rpartition("_")[2].isdecimal()}
        stored = unused_name(stored, taken)
        if width:
            self.columns |= {f"{stored}_{i}": part for i, part in enumerate(values.reshape(-1, width).T)}
        else:
            self.columns[stored] = values
        if width or stored != name:
            self.renamed[stored] = name, width


def numeric_fields(cloud: PointCloud) -> Iterator[tuple[str, np.ndarray]]:
    """A cloud's numeric fields in standard types, of at most two dimensions."""
    for name, values in cloud.fields.items():
        if values.dtype.kind in "biuf" and (width := int(np.prod(values.shape[1:]))):
            kind = {"b1": "u1", "f2": "f4", "f12": "f8", "f16": "f8"}.get(values.dtype.str[1:], values.dtype.str[1:])
            yield name, values.astype(kind, copy=False).reshape((-1, width) if values.ndim > 1 else -1)


def vectors(fields: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray | None:
    """(N, len(names)) float64, if all those fields are there and are plain numbers."""
    if all(name in fields and fields[name].ndim == 1 and fields[name].dtype.kind in "iuf" for name in names):
        return stack([fields[name] for name in names], np.float64)
    return None


def header_word(name: str) -> str:
    """A name that a header of words can hold."""
    return re.sub(r"[^!-~]", "_", name)[:200].strip("_") or "field"


def coordinate_columns(cloud: PointCloud) -> tuple[Columns, str]:
    """x, y and z, and the narrowest type that loses nothing of them."""
    xyz = cloud.xyz
    return dict(zip("xyz", xyz.T, strict=True)), "f4" if holds(np.float32, xyz) else "f8"


def write_records(file: BinaryIO, columns: Columns, types: Mapping[str, str]) -> None:
    """Write rows of little-endian values, in each column's own type unless `types` gives another."""
    record = [(name, "<" + types.get(name, v.dtype.str[1:]), v.shape[1:]) for name, v in columns.items()]
    for rows in blocks(len(next(iter(columns.values())))):
        part = np.empty(rows.stop - rows.start, record)
        for name, values in columns.items():
            part[name] = values[rows]
        file.write(part.tobytes())


def format_rows(template: str, rows: np.ndarray) -> Iterator[str]:
    """Blocks of text, with a %-template filled from each row."""
    return (template * (part.stop - part.start) % tuple(rows[part].ravel().tolist()) for part in blocks(len(rows)))


def name_columns(path: Path, columns: Sequence[np.ndarray], names: Sequence[str] | None) -> Columns:
    """Name the columns of a file without a header: as the user says, or else by what they hold."""
    if names is None:
        names = _guess_names(path, columns)
    elif len(names) != len(columns) or len(set(names)) != len(names):
        raise InputError(f"{path} has {len(columns)} columns. Give --columns as many names, all different.")
    return dict(zip(names, columns, strict=True))


def _guess_names(path: Path, columns: Sequence[np.ndarray]) -> list[str]:
    """x, y, z come first. Three columns of unit length are normals, three in a colour's range are colours."""
    names: list[str | None] = [*"xyz", *[None] * (len(columns) - 3)]
    sample = [column[:: len(column) // 5000 + 1] for column in columns]
    for triple, test in ((NORMALS, are_normals), (RGB, _are_colors)):
        starts = [at for at in range(3, len(names) - 2) if not any(names[at : at + 3])]
        starts = [at for at in starts if all(each.dtype.kind in "iuf" for each in sample[at : at + 3])]
        starts = [at for at in starts if test(stack(sample[at : at + 3], np.float64))]
        if triple == RGB and len(starts) > 1:  # A column of labels beside the colours has far fewer distinct values.
            variety = [min(len(np.unique(each)) for each in sample[at : at + 3]) for at in starts]
            starts = [at for at, count in zip(starts, variety, strict=True) if 3 * count > max(variety)]
        if len(starts) == 1:
            names[starts[0] : starts[0] + 3] = triple
        elif starts and triple == RGB:
            _log.warning(
                "%s has no header, and its colours could start in column %s, so they are kept as plain fields. "
                "Name the columns, as in --columns x,y,z,red,green,blue,label.",
                *(path, " or ".join(str(at + 1) for at in starts)),
            )
    if names.count(None) == 1 and names[3] is None and columns[3].dtype.kind in "iuf":
        names[3] = "intensity"
    return [name or f"column_{index + 1}" for index, name in enumerate(names)]


def are_normals(rows: np.ndarray) -> bool:
    """Whether (N, 3) rows have unit length, but for those that are zero or NaN."""
    lengths = np.linalg.norm(np.nan_to_num(rows).clip(-9, 9), axis=1)
    lengths = lengths[lengths > 0]
    return len(lengths) > 0 and bool((np.abs(lengths - 1) < 0.005).all())


def _are_colors(rows: np.ndarray) -> bool:
    whole = (rows == rows.round()).all()
    return len(rows) > 0 and bool(rows.min() >= 0 and rows.max() <= (255 if whole else 1))
