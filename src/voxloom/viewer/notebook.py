"""The viewer with its data inside one piece of HTML, for a notebook."""

import base64
import html
import json
import os
import re
import tempfile
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud, as_cloud
from voxloom.geometry.mesh import Mesh
from voxloom.io.points import read_geometry
from voxloom.viewer.assets import static_files
from voxloom.viewer.index.build import build_index
from voxloom.viewer.layer import Layer, Part, packed
from voxloom.viewer.scene import Scene, scene_of

MOST_POINTS = 200_000
MOST_FACES = 400_000
_MOST_FIELDS = 5
_POLICY = "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class NotebookView:
    """A notebook shows it when it ends a cell, or is given to `display`."""

    page: str = field(repr=False)
    height: int

    def _repr_html_(self) -> str:
        style = f"width: 100%; height: {self.height}px; border: 0; border-radius: 8px"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


def view(*geometries: Any, field: str | None = None, up: str | None = None, height: int = 520) -> NotebookView:
    """Show clouds and meshes in a notebook, with no server and no network. Large ones are thinned, and say so.

    Args:
        geometries: Each a `PointCloud`, a `Mesh`, an (N, 3) array or tensor, or the path of a file.
        field: The field to colour by at first.
        up: The vertical axis, such as "y" or "-y".
        height: In pixels.
    """
    if not geometries:
        raise InputError("There is nothing to show. Give `view` a cloud, a mesh, an (N, 3) array or a path.")
    names, indexes, totals = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for number, geometry in enumerate(map(_as_geometry, geometries)):
            is_mesh = isinstance(geometry, Mesh) and len(geometry.faces) > 0
            names.append(Path(geometry.metadata.get("source", f"{'Mesh' if is_mesh else 'Cloud'} {number + 1}")).name)
            if not is_mesh:
                geometry = geometry.vertices() if isinstance(geometry, Mesh) else geometry
                totals.append(int(geometry.valid.sum()))
                geometry = _thinned(geometry, MOST_POINTS // len(geometries))
            folder = Path(scratch, str(number))
            folder.mkdir()
            indexes.append(build_index([geometry], folder))
        content = _content(scene_of(names, indexes, up=up, field=field), sum(totals))
    return NotebookView(_page(content), int(height))


def _as_geometry(given: Any) -> PointCloud | Mesh:
    if isinstance(given, str | os.PathLike):
        return read_geometry(given)
    return given if isinstance(given, Mesh) else as_cloud(given)


def _thinned(cloud: PointCloud, most: int) -> PointCloud:
    rows = np.flatnonzero(cloud.valid)
    return cloud if len(rows) <= most else cloud.select(np.random.default_rng(0).choice(rows, most, replace=False))


def _content(scene: Scene, points: int) -> dict[str, Any]:
    """All that the page would ask a server for."""
    about = scene.describe()
    fields = [each for each in about["colorings"] if each["attribute"] in scene.colorings]
    fields.sort(key=lambda each: (each["attribute"] != scene.start, not each["main"]))
    about["colorings"] = [each for each in about["colorings"] if each not in fields[_MOST_FIELDS:]]
    attributes = [each["attribute"] for each in about["colorings"] if each["kind"] not in ("height", "file")]
    layers = list(scene.layers.values())
    parts = [part for layer in layers for part in _parts(scene, layer, attributes, MOST_FACES // len(layers))]
    shown = sum(layer.index.facts.points for layer in layers if not layer.index.facts.triangles)
    advice = "The command voxloom view --serve shows all."
    if shown < points:
        about["notes"].append(f"Thinned to {shown:,} of {points:,} points. {advice}")
    if len(parts) < sum(len(layer.index.nodes) for layer in layers):
        about["notes"].append(f"Simplified to fewer triangles. {advice}")
    return {
        "scene": about,
        "nodes": base64.b64encode(packed(parts)).decode(),
        "fileFromWorld": [np.linalg.inv(layer.world_from_file).tolist() for layer in layers],
    }


def _parts(scene: Scene, layer: Layer, attributes: list[str], most_faces: int) -> list[Part]:
    """The nodes of a layer from the top down, as far as the triangles allow."""
    index, parts, faces = layer.index, [], 0
    waiting = deque(index.children(-1))
    while waiting:
        about, arrays = scene.node(layer.number, waiting.popleft(), ["position", *attributes])
        faces += sum(child["triangles"] for child in about["children"])
        if faces > most_faces:
            about["children"] = []
        waiting += [child["number"] for child in about["children"]]
        parts.append((about, arrays))
    return parts


def _page(content: dict[str, Any]) -> str:
    """An import map stands in for the folder of scripts."""
    files = static_files("voxloom.viewer")
    imports = {}
    for name in filter(lambda name: name.endswith(".js"), files):
        script = re.sub(r'from "\./', 'from "', files[name])
        imports[name] = f"data:text/javascript;base64,{base64.b64encode(script.encode()).decode()}"
    data = json.dumps(content, allow_nan=False).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<style>{files["viewer.css"]}</style><script type="importmap">{json.dumps({"imports": imports})}</script></head>
<body><script type="application/json" id="content">{data}</script>
<script type="module">import "notebook.js";</script></body></html>"""
