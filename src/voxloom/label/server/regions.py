"""A region as the page shows it: its points as a node of their own, and how to frame and colour its surroundings."""

from typing import Any

import numpy as np

from voxloom.errors import InputError
from voxloom.label.session.records import Region
from voxloom.viewer.layer import Layer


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
        "grain": float(np.sqrt(longest * second / len(records))),
    }
    return about, records


def describe_region(layer: Layer, region: Region) -> dict[str, Any]:
    node, _ = region_node(layer, region)
    low, high = np.array(node["low"]), np.array(node["high"])
    metres = float(np.linalg.norm(layer.world_from_file[:, 0]))
    reach = max(region.context * metres, float(np.linalg.norm(high - low)), 1e-3)
    return {"key": region.key, "node": node, "reach": reach, "heights": _heights(layer, (low + high) / 2, 1.5 * reach)}


def _heights(layer: Layer, centre: np.ndarray, reach: float) -> list[float]:
    """The range of the heights around a place, from a coarse sample."""

    def is_near(node: np.void) -> bool:
        low, high = layer.box(node["low"], node["high"])
        above = layer.index.nodes[node["parent"]]["spacing"] if node["parent"] >= 0 else np.inf
        return bool(above > reach / 20 and (np.abs(centre - centre.clip(low, high))[:2] <= reach).all())

    xyz = layer.world(np.concatenate([layer.index.records(node)["xyz"] for node in layer.index.walk(is_near)]))
    near = (np.abs(xyz[:, 0] - centre[0]) <= reach) & (np.abs(xyz[:, 1] - centre[1]) <= reach)
    low, high = np.quantile(np.append(xyz[near, 2], centre[2]), [0.01, 0.99]).tolist()
    return [low, max(high, low + reach / 5)]  # Noise on level ground would otherwise take the whole ramp.
