"""Writing sections as one HTML file that opens offline."""

import base64
import html
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from voxloom.io.files import PathLike, write_atomically
from voxloom.report.sections import Confusion, Curves, Picture, Scene, Section, Table, Text

_MOST_POINTS = 100_000
_STYLE = "body{font:15px system-ui;max-width:70em;margin:2em auto}td,th{padding:.1em 1em .1em 0;text-align:left}"


def write_page(path: PathLike, title: str, sections: Sequence[Section]) -> None:
    """Write a page, whole or not at all."""
    from plotly.offline import get_plotlyjs

    body = "".join(f"<h2>{html.escape(section.title)}</h2>{_render(section)}" for section in sections)
    head = f'<meta charset="utf-8"><title>{html.escape(title)}</title><style>{_STYLE}</style>'
    script = f"<script>{get_plotlyjs()}</script>"
    write_atomically(
        path, f"<!doctype html><html>{head}{script}<body><h1>{html.escape(title)}</h1>{body}</body></html>"
    )


def _render(section: Section) -> str:
    match section:
        case Text():
            return f"<p>{html.escape(section.body)}</p>"
        case Table():
            rows = ["".join(f"<td>{_cell(cell)}</td>" for cell in row) for row in [section.header, *section.rows]]
            return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"
        case Picture():
            content = io.BytesIO()
            Image.fromarray(section.pixels if section.pixels.ndim == 3 else section.pixels[0]).save(content, "PNG")
            return f'<img alt="" src="data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}">'
        case Curves():
            return _figure([{"name": html.escape(c.name), "x": list(c.x), "y": list(c.y)} for c in section.lines], {})
        case Confusion():
            names = [html.escape(name) for name in section.names]
            shares = section.counts / np.maximum(section.counts.sum(axis=1, keepdims=True), 1)
            return _figure([{"type": "heatmap", "x": names, "y": names, "z": shares.tolist()}], {})
        case Scene():
            layout = {"height": 700, "scene": {"aspectmode": "data"}, "legend": {"itemsizing": "constant"}}
            return _figure(_scene_traces(section), layout) + f"<p>{html.escape(section.caption)}</p>"


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "undefined"
    return f"{value:.4g}" if isinstance(value, float) else html.escape(str(value))


def _scene_traces(scene: Scene) -> list[dict[str, Any]]:
    traces = []
    for layer in scene.layers:
        step = len(layer.xyz) // _MOST_POINTS + 1
        labels = np.full(len(layer.xyz), -1) if layer.labels is None else layer.labels
        for label in np.unique(labels):
            x, y, z = layer.xyz[labels == label][::step].T.round(3).tolist()
            name, color = (scene.classes[label], scene.palette[label]) if label >= 0 else (layer.name, layer.color)
            marker = {"size": 1.5, "color": f"rgb{tuple(color or (128, 128, 128))}"}
            trace = {"type": "scatter3d", "mode": "markers", "name": html.escape(name), "marker": marker}
            traces.append({**trace, "x": x, "y": y, "z": z})
    return traces


def _figure(traces: list[dict[str, Any]], layout: dict[str, Any]) -> str:
    from plotly.io import to_html

    return to_html({"data": traces, "layout": layout}, include_plotlyjs=False, full_html=False, validate=False)
