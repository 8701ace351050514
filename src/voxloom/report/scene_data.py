"""A scene as the data that `page.js` draws."""

import base64
from typing import Any

import numpy as np

from voxloom.geometry.poses import upright
from voxloom.io.columns import quantise
from voxloom.io.palette import Color, class_color
from voxloom.report.sections import Layer, Scene
from voxloom.report.thinning import MOST_FACES, MOST_POINTS, thin

_LAYER_COLORS = [(90, 160, 245), (245, 160, 70), (110, 205, 130), (235, 100, 120), (175, 140, 240), (240, 215, 95)]
_SURFACE = (200, 205, 215)
_FEWEST = 200


def scene_data(scene: Scene) -> tuple[dict[str, Any], str]:
    """The data, and a sentence on what was left out for display."""
    layers, note = _thinned(scene)
    everything = np.concatenate([np.empty((0, 3)), *(layer.xyz for layer in layers)])
    length = np.linalg.norm(scene.up)
    turn = upright(np.asarray(scene.up) / length) if length > 0 else np.eye(3)
    # The bulk of the points fills the view. Subtracting its middle in float64 keeps map coordinates sharp.
    turned = np.einsum("ij,nj->ni", turn, everything if len(everything) else np.zeros((1, 3)))
    surfaces = all(layer.faces is not None for layer in layers)
    low, high = np.quantile(turned, [0, 1] if surfaces else [0.01, 0.99], axis=0, method="nearest")
    middle, radius = (low + high) / 2, float(np.linalg.norm(high - low)) / 2 or 1.0
    placed = [((np.einsum("ij,nj->ni", turn, layer.xyz) - middle) / radius).clip(-1e3, 1e3) for layer in layers]
    values = np.concatenate([np.empty(0), *(layer.values for layer in layers if layer.values is not None)])
    values = values[np.isfinite(values)]
    count = len(scene.classes)
    data = {
        "layers": [
            _layer_data(each, xyz, count, index, len(layers))
            for index, (each, xyz) in enumerate(zip(layers, placed, strict=True))
        ],
        "classes": [str(name) for name in scene.classes],
        "palette": [_hex(scene.palette[i] if i < len(scene.palette) else class_color(i)) for i in range(count)],
        "valueName": scene.value_name,
        "valueRange": np.quantile(values, [0.01, 0.99]).tolist() if len(values) else [0, 1],
        "heightRange": [float(low[2]), float(high[2])],
        "half": ((high - low) / 2 / radius).tolist(),
        "reach": max([1.0, *(float(np.abs(xyz).max(initial=0)) for xyz in placed)]),
        "start": scene.start,
    }
    return data, note


def _thinned(scene: Scene) -> tuple[list[Layer], str]:
    """Each layer gets its share of what a browser turns smoothly."""

    def size(layer: Layer) -> tuple[int, int]:
        faces = 0 if layer.faces is None else len(layer.faces)
        return 0 if faces else int(np.isfinite(np.asarray(layer.xyz)).all(axis=1).sum()), faces

    sizes = np.array([size(layer) for layer in scene.layers], np.int64).reshape(-1, 2)
    shares = np.maximum(sizes * [MOST_POINTS, MOST_FACES] // np.maximum(sizes.sum(axis=0), 1), _FEWEST)
    layers = [thin(layer, *share) for layer, share in zip(scene.layers, shares.tolist(), strict=True)]
    shown = np.array([size(layer) for layer in layers], np.int64).reshape(-1, 2)
    totals = zip(shown.sum(axis=0), np.maximum(sizes.sum(axis=0), scene.total), ("points", "triangles"), strict=True)
    cuts = [f"{kept:,} of {total:,} {what}" for kept, total, what in totals if kept < total]
    return layers, f"Thinned for display: {' and '.join(cuts)} are shown." if cuts else ""


def _layer_data(layer: Layer, xyz: np.ndarray, classes: int, index: int, layers: int) -> dict[str, Any]:
    plain = _SURFACE if layers == 1 and layer.faces is not None else _LAYER_COLORS[index % len(_LAYER_COLORS)]
    data = {"name": layer.name, "path": layer.path, "color": _hex(layer.color or plain), "ownColor": bool(layer.color)}
    arrays = {"xyz": xyz.astype("<f4")}
    for name, labels in (("labels", layer.labels), ("truth", layer.truth)):
        if labels is not None and classes:
            arrays[name] = np.where((labels >= 0) & (labels < classes), labels, -1).astype("<i2")
    if layer.faces is not None:
        arrays["faces"] = layer.faces.astype("<u4")
    if layer.colors is not None:
        arrays["colors"] = quantise(layer.colors)
    if layer.values is not None:
        arrays["values"] = layer.values.astype(np.float64).clip(-1e38, 1e38).astype("<f4")
    return data | {name: base64.b64encode(each.tobytes()).decode() for name, each in arrays.items()}


def _hex(color: Color) -> str:
    return "#" + "".join(f"{min(max(int(each), 0), 255):02x}" for each in color)
