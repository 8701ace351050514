"""A map as the sections of a page."""

from collections import Counter
from typing import Any

import numpy as np

from voxloom.mapping.pipeline import Map
from voxloom.report.sections import Curves, Layer, Line, Scene, Section, Table, Text

_PATH = (255, 255, 255)


def summary(found: Map) -> dict[str, Any]:
    counts, path = Counter(found.statuses), _positions(found)
    return {
        "scans": len(found.statuses),
        "placed": len(path),
        **{status: counts[status] for status in ("recovered", "uncertain", "unplaced", "unreadable")},
        "loop_closures": len(found.loops),
        "path_length": float(np.linalg.norm(np.diff(path, axis=0), axis=1).sum()),
        "points": len(found.cloud),
        "voxel_size": found.voxel_size,
        "moving_share": found.left_out,
    }


def map_sections(found: Map, truth: np.ndarray | None = None) -> list[Section]:
    """With (N, 4, 4) true poses, the plan shows them too."""
    facts, up = summary(found), _up(found)
    story = (
        f"{facts['placed']:,} of {facts['scans']:,} scans are placed, along a path of {facts['path_length']:,.4g} in "
        f"the scans' unit, with {facts['loop_closures']:,} loop closures. The map has {facts['points']:,} points, "
        f"{found.voxel_size:g} apart. {facts['moving_share']:.1%} of the scans' points were left out as moving."
    )
    if found.unchecked:
        story += f" Moving things could not be looked for in {found.unchecked:,} of the scans."
    rows = [
        (n, found.names[n], status, found.reasons.get(n, "placed by a global search"))
        for n, status in enumerate(found.statuses)
        if status != "tracked"
    ]
    table = [Table("Scans that need a look", ("row", "file", "status", "reason"), rows)] if rows else []
    views: list[Section] = [_scene(found, up), _plan(found, up, truth)]
    return [Text("Result", story), *([*table, *views] if found.reasons else [*views, *table])]


def _positions(found: Map) -> np.ndarray:
    return found.viewpoints[np.isfinite(found.poses[:, 0, 0])]


def _up(found: Map) -> np.ndarray:
    """z, unless the sensor looked along it, as a camera does: then its -y."""
    rays = found.towards_sensor[:: len(found.cloud) // 5000 + 1]
    return np.array([0.0, -1.0, 0.0] if np.median(rays[:, 2]) < -0.5 else [0.0, 0.0, 1.0])


def _scene(found: Map, up: np.ndarray) -> Scene:
    cloud, legend = found.cloud, found.cloud.metadata.get("legend", {})
    layers = [Layer("map", cloud.xyz, labels=cloud.fields.get("prediction"), colors=cloud.colors)]
    if np.ptp(_positions(found), axis=0).any():
        layers.append(Layer("trajectory", _positions(found), path=True, color=_PATH))
    names, palette = [name for name, _ in legend.values()], [color for _, color in legend.values()]
    start = "" if legend or cloud.colors is not None else "height"
    return Scene("Map", layers, names, palette, up=tuple(up.tolist()), start=start)


def _plan(found: Map, up: np.ndarray, truth: np.ndarray | None) -> Curves:
    axes = [0, 1] if up[2] else [0, 2]
    lines = [Line("trajectory", *found.viewpoints[:, axes].T.tolist())]
    if truth is not None:
        lines.append(Line("true", truth[:, axes[0], 3].tolist(), truth[:, axes[1], 3].tolist(), dashed=True))
    if found.loops:
        ends = found.viewpoints[np.array(found.loops)][:, :, axes]
        broken = np.concatenate([ends, np.full((len(ends), 1, 2), np.nan)], axis=1).reshape(-1, 2)
        lines.append(Line("loop closures", *broken.T.tolist()))
    return Curves("Trajectory from above", lines, "x", "xyz"[axes[1]], equal_axes=True)
