"""What a page can show. Every string is plain text, and is escaped when the page is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxloom.geometry.mesh import Mesh
from voxloom.io.fields import shown_labels
from voxloom.io.palette import Color


@dataclass(frozen=True)
class Text:
    title: str
    body: str


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. None and NaN are shown as undefined."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Line:
    """One curve, with an optional band from `low` to `high`."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    dashed: bool = False


@dataclass(frozen=True)
class Curves:
    title: str
    lines: Sequence[Line]
    x_label: str = ""
    y_label: str = ""
    equal_axes: bool = False


@dataclass(frozen=True)
class Confusion:
    """(classes, classes) counts, with truth in rows."""

    title: str
    names: Sequence[str]
    counts: np.ndarray


@dataclass(frozen=True)
class Picture:
    """(H, W, 3) uint8 pixels, or (T, H, W, 3) for an animation."""

    title: str
    pixels: np.ndarray
    caption: str = ""


@dataclass(frozen=True)
class Layer:
    """A cloud, a mesh if it has `faces`, or a line if `path`. Each way to colour it that is given is offered."""

    name: str
    xyz: np.ndarray
    faces: np.ndarray | None = None
    path: bool = False
    labels: np.ndarray | None = None
    """(N,) indices into the scene's classes; negative for unlabelled."""
    truth: np.ndarray | None = None
    """(N,) like `labels`. With both, the errors can be shown."""
    colors: np.ndarray | None = None
    """(N, 3) in 0..1."""
    values: np.ndarray | None = None
    """(N,) numbers, such as distances or curvatures, that the scene's `value_name` describes."""
    color: Color | None = None
    """One colour for the whole layer."""


@dataclass(frozen=True)
class Scene:
    """An orbitable 3D view."""

    title: str
    layers: Sequence[Layer]
    classes: Sequence[str] = ()
    palette: Sequence[Color] = ()
    value_name: str = "error"
    up: tuple[float, float, float] = (0.0, 0.0, 1.0)
    caption: str = ""
    start: str = ""
    """The colouring that is shown first, if not the first on offer: "value", "rgb", "height", "layer", or "plain" for
    whichever of the last two suits."""
    total: tuple[int, int] = (0, 0)
    """The numbers of points and of triangles before any thinning by the caller, for the page to state."""


Section = Text | Table | Curves | Confusion | Picture | Scene


def mesh_layer(name: str, mesh: Mesh, *, values: np.ndarray | None = None) -> Layer:
    """With its colours, and its predicted classes or else its true ones."""
    return Layer(name, mesh.xyz, mesh.faces, labels=shown_labels(mesh.fields), colors=mesh.colors, values=values)
