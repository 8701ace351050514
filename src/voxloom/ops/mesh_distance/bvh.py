"""A bounding volume hierarchy with eight children to a node and eight triangles to a leaf, to fill one vector."""

from typing import NamedTuple

import numpy as np

from voxloom.ops.mesh_distance.lanes import WIDTH

_NOWHERE = 1e12
_SLIVER = 1e-5
"""Height over length, below which float32 cannot tell a triangle's inside from its outside and its edges stand in."""


class Bvh(NamedTuple):
    """Node 0 is the root. A child numbered `len(children)` or more is the leaf with that much less."""

    children: np.ndarray
    """(nodes,) the first of each node's consecutive children."""
    boxes: np.ndarray
    """(nodes, 6, 8) the children's lower and upper corners."""
    dipoles: np.ndarray
    """(nodes, 7, 8) their centres of area, their summed area vectors, and their squared radii."""
    leaves: np.ndarray
    """(leaves, 21, 8) corners a, b, c; 1 / |edge|^2 for ab, bc, ca; gradients of b's and c's weights; the normal."""
    triangles: np.ndarray
    """(8 * leaves, 3, 3) float64 corners, in the order of the leaves."""
    faces: np.ndarray
    """(8 * leaves,) the number that each of those had in the input."""


def build_bvh(triangles: np.ndarray) -> Bvh:
    """The tree of (F, 3, 3) float64 corners, which should be centred and of about unit size."""
    order = _spatial_order(triangles.mean(axis=1).astype(np.float32))
    faces = np.pad(order, (0, -len(order) % WIDTH), mode="edge")
    triangles = triangles[faces]
    triangles[len(order) :] = triangles[-1, 0]  # Points of the last triangle, which add no area and no nearer place.
    spans = [WIDTH]
    while spans[0] * WIDTH < len(triangles):
        spans.insert(0, spans[0] * WIDTH)
    boxes, dipoles = zip(*_summaries(triangles, spans), strict=True)
    ends = np.cumsum([len(level) for level in boxes])
    children = np.concatenate([end + WIDTH * np.arange(len(level)) for end, level in zip(ends, boxes, strict=True)])
    return Bvh(children, np.concatenate(boxes), np.concatenate(dipoles), _leaves(triangles), triangles, faces)


def _spatial_order(centres: np.ndarray) -> np.ndarray:
    """An order in which every aligned run of 2^k points is compact: each run is halved across its longest side."""
    count = len(centres)
    order, axes = np.arange(count), np.ascontiguousarray(centres.T)
    size = 1 << (count - 1).bit_length()
    while size > WIDTH:
        whole = count - count % size
        for start, stop, length in [(0, whole, size), (whole, count, count - whole)]:
            if stop > start and length > size // 2:
                runs = order[start:stop].reshape(-1, length)
                places = np.take(axes, runs, axis=1)
                along = places[np.ptp(places, axis=2).argmax(axis=0), np.arange(len(runs))]
                runs[:] = np.take_along_axis(runs, along.argpartition(size // 2, axis=1), axis=1)
        size //= 2
    return order


def _summaries(triangles: np.ndarray, spans: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each span, the boxes and dipoles of all runs of that many triangles."""
    a, b, c = triangles.transpose(1, 0, 2)
    vectors = np.cross(b - a, c - a) / 2
    areas = np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30
    lows, highs, moments = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c), areas * (a + b + c) / 3
    levels = []
    for span in spans:
        starts = np.arange(0, len(triangles), span)
        centres = np.add.reduceat(moments, starts) / np.add.reduceat(areas, starts)
        spokes = triangles - centres[np.arange(len(triangles)) // span, None]
        radii = np.maximum.reduceat(np.einsum("fcx,fcx->fc", spokes, spokes).ravel(), 3 * starts)
        box = [np.minimum.reduceat(lows, starts), np.maximum.reduceat(highs, starts)]
        dipole = [centres, np.add.reduceat(vectors, starts), radii]
        levels.append((_blocks(box, _NOWHERE), _blocks(dipole, 0.0)))
    return levels


def _leaves(triangles: np.ndarray) -> np.ndarray:
    a, b, c = triangles.transpose(1, 0, 2)
    lengths = np.column_stack([np.square(edge).sum(axis=1) for edge in (b - a, c - b, a - c)])
    normal = np.cross(b - a, c - a)
    size = np.linalg.norm(normal, axis=1, keepdims=True)
    inverse = (size > _SLIVER * lengths.max(axis=1, keepdims=True) + 1e-24) / np.maximum(size, 1e-24)
    unit = normal * inverse
    weights = [np.cross(c - a, unit) * inverse, np.cross(unit, b - a) * inverse]
    return _blocks([a, b, c, 1 / np.maximum(lengths, 1e-24), *weights, unit], 0.0)


def _blocks(columns: list[np.ndarray], padding: float) -> np.ndarray:
    rows = np.column_stack(columns).astype(np.float32)
    rows = np.pad(rows, ((0, -len(rows) % WIDTH), (0, 0)), constant_values=padding)
    return np.ascontiguousarray(rows.reshape(-1, WIDTH, rows.shape[1]).transpose(0, 2, 1))
