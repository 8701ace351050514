"""A region as the page shows it: its points as a node of their own, and where to look at them from."""

import itertools
from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.label.session.records import Region
from voxloom.viewer.layer import Layer

_YAWS = (np.arange(8) * np.pi / 4 + 0.45).tolist()
_PITCHES = (0.65, 1.15)
"""In radians, as the page's camera has them. The first of each is its usual view."""
_CELLS = 4


def region_node(layer: Layer, region: Region) -> tuple[dict[str, Any], np.ndarray]:
    """What is said about the region's points, and their records."""
    is_there = region.rows.max(initial=0) < layer.index.facts.rows
    records = layer.index.records_at(region.rows if is_there else region.rows[:0])
    if not len(records):
        raise InputError(f"{layer.name} has changed since labelling began. Start the command again.")
    xyz = layer.world(records["xyz"])
    low, high = xyz.min(axis=0), xyz.max(axis=0)
    _, second, longest = np.sort(high - low)
    about = {
        "layer": layer.number,
        "number": -1,
        "region": region.key,
        "low": low.tolist(),
        "high": high.tolist(),
        "points": len(records),
        "triangles": 0,
        "spacing": 0.0,
        "grain": float(min(np.sqrt(longest * second / len(records)), 2 * layer.index.nodes["grain"][0])),
    }
    return about, records


def describe_region(layer: Layer, region: Region) -> dict[str, Any]:
    node, _ = region_node(layer, region)
    low, high = np.array(node["low"]), np.array(node["high"])
    metres = float(np.linalg.norm(layer.world_from_file[:, 0]))
    reach = max(region.context * metres, float(np.linalg.norm(high - low)), 1e-3)
    centre, radius = (low + high) / 2, float(np.linalg.norm(high - low)) / 2
    offsets = _surroundings(layer, centre, reach)
    return {
        "key": region.key,
        "node": node,
        "reach": reach,
        "heights": (centre[2] + _heights(offsets, reach)).tolist(),
        "views": _views(offsets, max(radius, reach / 8)),
    }


def _surroundings(layer: Layer, centre: np.ndarray, reach: float) -> np.ndarray:
    """(N, 3) float32 offsets from a place of a coarse sample of the points above, below and around it."""

    def is_near(node: np.void) -> bool:
        low, high = layer.box(node["low"], node["high"])
        above = layer.index.nodes[node["parent"]]["spacing"] if node["parent"] >= 0 else np.inf
        return bool(above > reach / 16 and (np.abs(centre - centre.clip(low, high))[:2] <= 2 * reach).all())

    parts = [layer.offsets(layer.index.records(node), centre.tolist()) for node in layer.index.walk(is_near)]
    offsets = np.concatenate(parts)
    return offsets[(np.abs(offsets[:, 0]) <= 2 * reach) & (np.abs(offsets[:, 1]) <= 2 * reach)]


def _heights(offsets: np.ndarray, reach: float) -> np.ndarray:
    low, high = np.quantile(np.append(offsets[:, 2], 0.0), [0.01, 0.99])
    return np.array([low, max(high, low + reach / 5)])  # Noise on level ground would otherwise take the whole ramp.


def _views(offsets: np.ndarray, radius: float) -> list[dict[str, float]]:
    """For directions to look in, the share of a square around the region that other points cover."""
    views, squares = [], np.einsum("ij,ij->i", offsets, offsets)
    for pitch, yaw in itertools.product(_PITCHES, _YAWS):
        forward = np.array([np.sin(yaw) * np.cos(pitch), np.cos(yaw) * np.cos(pitch), -np.sin(pitch)], np.float32)
        right = np.array([np.cos(yaw), -np.sin(yaw), 0])
        depths = offsets @ forward
        in_front = offsets[(depths < -2 * radius) & (squares - depths**2 < 2 * radius**2)]
        across = in_front @ np.stack([right, np.cross(right, forward)], axis=1)
        cells = np.floor((across[(np.abs(across) < radius).all(axis=1)] / radius + 1) * _CELLS / 2)
        views.append({"yaw": yaw, "pitch": pitch, "covered": len(np.unique(cells @ [_CELLS, 1])) / _CELLS**2})
    return views
