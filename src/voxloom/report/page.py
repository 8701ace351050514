"""Writing sections as one HTML file that opens offline. Plotly, the styles, the script and all data are inside it."""

import base64
import html
import io
import json
import math
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np
from PIL import Image

import voxloom
from voxloom.geometry.arrays import spread
from voxloom.io.files import PathLike, without_folders, write_atomically
from voxloom.report.scene_data import scene_data
from voxloom.report.sections import Confusion, Curves, Line, Picture, Scene, Section, Table, Text

# The browser itself then refuses every request, whatever a script or a user's text asks for.
_POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:"
_LINE_COLORS = ("#2f6fdb", "#e8833a", "#2f9e6e", "#d6455d", "#8b5fd6", "#1b9fb5", "#b08a1e", "#667085")
_MOST_CURVE_POINTS = 5000
_MOST_CONFUSED_CLASSES = 100
_FRAME_MILLISECONDS = 80


def write_page(path: PathLike, title: str, sections: Sequence[Section]) -> None:
    """Write a page, whole or not at all."""
    own = resources.files("voxloom.report")
    scripts = ""
    if any(isinstance(section, Scene | Curves) for section in sections):
        from plotly.offline import get_plotlyjs

        scripts = f"<script>{get_plotlyjs()}</script><script>{(own / 'page.js').read_text('utf-8')}</script>"
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">
<title>{_text(title)}</title><style>{(own / "page.css").read_text("utf-8")}</style></head>
<body><header><h1>{_text(title)}</h1><span>voxloom {voxloom.__version__}</span></header>
<main>{"".join(map(_card, sections))}</main>{scripts}</body></html>
"""
    write_atomically(path, page)


def _text(value: object) -> str:
    return html.escape(without_folders(str(value)))


def _card(section: Section) -> str:
    match section:
        case Text():
            body, wide = f"<p>{_text(section.body)}</p>", True
        case Table():
            body, wide = _table(section), len(section.header) > 4
        case Picture():
            body, wide = _picture(section), section.pixels.shape[-2] > 700
        case Curves():
            body, wide = _drawn("curves", _curves(section)), False
        case Confusion():
            body, wide = _confusion(section), len(section.names) > 20
        case Scene():
            data, note = scene_data(section)
            body, wide = _drawn("scene", data) + _caption(f"{section.caption} {note}"), True
    heading = f"<h2>{_text(section.title)}</h2>" if section.title else ""
    return f'<section class="{"wide" if wide else ""}">{heading}{body}</section>\n'


def _caption(text: str) -> str:
    return f'<p class="caption">{_text(text.strip())}</p>' if text.strip() else ""


def _drawn(kind: str, data: dict[str, Any]) -> str:
    """A place for `page.js` to draw in, and its data, in which no text can close the element."""
    content = json.dumps(data, allow_nan=False).replace("<", "\\u003c")
    return f'<div class="{kind}"></div><script type="application/json">{content}</script>'


def _table(table: Table) -> str:
    rows = [[cell.item() if getattr(cell, "ndim", None) == 0 else cell for cell in row] for row in table.rows]
    words = {index for row in rows for index, cell in enumerate(row) if not isinstance(cell, int | float | None)}

    def line(tag: str, cells: Sequence[str]) -> str:
        aligned = (f'<{tag} class="{"" if i in words else "number"}">{cell}</{tag}>' for i, cell in enumerate(cells))
        return f"<tr>{''.join(aligned)}</tr>"

    body = "".join(line("td", [_cell(cell) for cell in row]) for row in rows)
    return f'<div class="scroll"><table>{line("th", [_text(name) for name in table.header])}{body}</table></div>'


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return '<span class="undefined">undefined</span>'
    if isinstance(value, float):
        return f"{value:,.1f}" if 1000 <= abs(value) < 1e12 else f"{value:.3f}" if abs(value) >= 0.1 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else _text(value)


def _confusion(confusion: Confusion) -> str:
    """A table, with each row as shares of its true class."""
    counts = np.asarray(confusion.counts)
    totals = counts.sum(axis=1)
    present = np.flatnonzero(totals + counts.sum(axis=0))
    shown = np.sort(present[np.argsort(-totals[present], kind="stable")[:_MOST_CONFUSED_CLASSES]])
    names = {index: _text(confusion.names[index]) for index in shown}

    def cell(row: int, column: int) -> str:
        share = counts[row, column] / max(totals[row], 1)
        rgb = "47,111,219" if row == column else "214,69,93"
        style = f"background:rgba({rgb},{0.03 + 0.97 * share**0.7:.2f});color:{'#fff' if share > 0.45 else 'inherit'}"
        hint = f"{names[row]} as {names[column]}: {counts[row, column]:,}"
        return f'<td style="{style}" title="{hint}">{f"{100 * share:.0f}" if share >= 0.005 else ""}</td>'

    top = "".join(f"<th><span>{name}</span></th>" for name in names.values())
    rows = "".join(f"<tr><th>{names[r]}</th>{''.join(cell(r, c) for c in shown)}</tr>" for r in shown)
    size = min(52, max(22, 400 // max(len(shown), 1)))
    note = "Rows are true classes and columns predicted ones, in per cent of each row."
    note += f" The {len(shown)} commonest classes are shown." if len(shown) < len(present) else ""
    table = f'<table class="confusion" style="--cell:{size}px"><tr class="top"><th></th>{top}</tr>{rows}</table>'
    return f'<div class="scroll">{table}</div>{_caption(note)}'


def _picture(picture: Picture) -> str:
    pixels = np.asarray(picture.pixels)
    first, *rest = map(Image.fromarray, pixels if pixels.ndim == 4 else [pixels])
    content = io.BytesIO()
    first.save(content, "PNG", save_all=bool(rest), append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)
    zoom = max(1, 384 // max(first.size))
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    look = f'class="{"small" if zoom > 1 else ""}" width="{first.width * zoom}"'
    return f'<img {look} alt="{_text(picture.title)}" src="{source}">{_caption(picture.caption)}'


def _curves(curves: Curves) -> dict[str, Any]:
    def axis(label: str) -> dict[str, Any]:
        title = {"text": html.escape(label, quote=False)}
        return {"title": title, "gridcolor": "#eceef2", "zeroline": False, "automargin": True}

    colors = (_LINE_COLORS[index % len(_LINE_COLORS)] for index in range(len(curves.lines)))
    layout = {
        "xaxis": axis(curves.x_label),
        "yaxis": axis(curves.y_label) | ({"scaleanchor": "x"} if curves.equal_axes else {}),
        "margin": {"l": 40, "r": 10, "t": 10, "b": 40},
        "font": {"family": "system-ui, sans-serif", "color": "#475064"},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    }
    pairs = zip(curves.lines, colors, strict=True)
    return {"traces": [trace for line, color in pairs for trace in _line_traces(line, color)], "layout": layout}


def _line_traces(line: Line, color: str) -> list[dict[str, Any]]:
    rows = spread(len(line.x), _MOST_CURVE_POINTS)

    def numbers(values: Sequence[float]) -> list[float | None]:
        return [each if math.isfinite(each) else None for each in np.asarray(values, float)[rows].tolist()]

    name = html.escape(line.name, quote=False)
    shared = {"type": "scatter", "x": numbers(line.x), "legendgroup": name, "mode": "lines"}
    style = {"color": color, "width": 2, "dash": "dash" if line.dashed else "solid"}
    marked = {"mode": "lines+markers"} if len(rows) < 30 and not line.dashed else {}
    traces = [{**shared, **marked, "y": numbers(line.y), "name": name, "line": style}]
    if line.low is None or line.high is None:
        return traces
    edge = {**shared, "line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
    band = {"fill": "tonexty", "fillcolor": f"{color}30"}
    return [{**edge, "y": numbers(line.low)}, {**edge, **band, "y": numbers(line.high)}, *traces]
