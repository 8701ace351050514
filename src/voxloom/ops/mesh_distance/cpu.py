"""Walking the bounding volume hierarchy, eight boxes or triangles at a time.

The search runs in float32, and the nearest triangle is then measured in float64. Winding numbers follow Barill et al.,
"Fast Winding Numbers for Soups and Clouds" (2018): a far group of triangles counts as one dipole.
"""

import math
from typing import Any

import numpy as np

from voxloom.ops.mesh_distance import lanes
from voxloom.ops.mesh_distance.bvh import Bvh
from voxloom.ops.runtime import kernel, parallel_for

_GRAIN = 256
_STACK = 128
_FARTHEST = 1e6
"""Queries beyond this many mesh sizes are searched from there, so that squares stay finite in float32."""
_ACCURACIES = ((1.6, 0.3), (4.0, 0.04), (16.0, 0.0))
"""How many radii away a group is a dipole, and how near to one half a result must be for the next pair to be tried."""

_inlined = kernel(forceinline=True, _nrt=False)


def nearest(tree: Bvh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (N, 3) float64 points, the (N, 3) offsets from their nearest places, and the (N,) faces of those."""
    offsets, slots = np.empty_like(points), np.empty(len(points), np.int64)
    arrays = tree.children, tree.boxes, tree.leaves, tree.triangles
    parallel_for(_nearest, len(points), points, *arrays, offsets, slots, grain=_GRAIN)
    return offsets, tree.faces[slots]


def winding_numbers(tree: Bvh, points: np.ndarray) -> np.ndarray:
    """(N,) winding numbers, which are most precise near one half, where they decide a sign."""
    out = np.empty(len(points))
    parallel_for(_winding_numbers, len(points), points, tree.children, tree.dipoles, tree.leaves, out, grain=_GRAIN)
    return out


def coherent_order(points: np.ndarray) -> np.ndarray:
    """An order in which consecutive queries walk much the same nodes, which suits caches and branch prediction."""
    return _morton_keys(points).argsort(kind="stable")


@kernel
def _morton_keys(points: np.ndarray) -> np.ndarray:
    keys = np.empty(len(points), np.uint16)
    for i in range(len(points)):
        key = 0
        for axis in range(3):
            place = 16 * (points[i, axis] + 1)
            cell = int(min(place, 31.0)) if place > 0 else 0
            for bit in range(5):
                key |= (cell >> bit & 1) << (3 * bit + axis)
        keys[i] = key
    return keys


@_inlined
def _row(blocks: np.ndarray, block: int, row: int) -> Any:
    return lanes.load(blocks, block, row), lanes.load(blocks, block, row + 1), lanes.load(blocks, block, row + 2)


@_inlined
def _minus(a: Any, b: Any) -> Any:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@_inlined
def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inlined
def _cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_inlined
def _times(a: Any, factor: Any) -> Any:
    return a[0] * factor, a[1] * factor, a[2] * factor


@_inlined
def _query(points: np.ndarray, i: int) -> Any:
    x, y, z = points[i, 0], points[i, 1], points[i, 2]
    shrink = _FARTHEST / max(abs(x), abs(y), abs(z), _FARTHEST)
    return lanes.splat(x * shrink), lanes.splat(y * shrink), lanes.splat(z * shrink)


@_inlined
def _squared_to_edges(spoke: Any, edge: Any, inverse: Any) -> Any:
    rest = _minus(spoke, _times(edge, lanes.minimum(lanes.maximum(_dot(spoke, edge) * inverse, 0.0), 1.0)))
    return _dot(rest, rest)


@_inlined
def _squared_to_triangles(query: Any, leaves: np.ndarray, leaf: int) -> Any:
    a, b, c, inverse = _row(leaves, leaf, 0), _row(leaves, leaf, 3), _row(leaves, leaf, 6), _row(leaves, leaf, 9)
    spoke = _minus(query, a)
    rim = _squared_to_edges(spoke, _minus(b, a), inverse[0])
    rim = lanes.minimum(rim, _squared_to_edges(_minus(query, b), _minus(c, b), inverse[1]))
    rim = lanes.minimum(rim, _squared_to_edges(spoke, _minus(c, a), inverse[2]))
    u, v = _dot(spoke, _row(leaves, leaf, 12)), _dot(spoke, _row(leaves, leaf, 15))
    height = _dot(spoke, _row(leaves, leaf, 18))
    return lanes.if_less(0.0, lanes.minimum(lanes.minimum(u, v), 1.0 - u - v), height * height, rim)


@_inlined
def _squared_to_boxes(query: Any, boxes: np.ndarray, node: int) -> Any:
    low, high = _row(boxes, node, 0), _row(boxes, node, 3)
    x = lanes.minimum(lanes.maximum(query[0], low[0]), high[0])
    y = lanes.minimum(lanes.maximum(query[1], low[1]), high[1])
    z = lanes.minimum(lanes.maximum(query[2], low[2]), high[2])
    gap = _minus(query, (x, y, z))
    return _dot(gap, gap)


@_inlined
def _search(query: Any, children: Any, boxes: Any, leaves: Any, stack: Any, bounds: Any) -> int:
    """The place of the nearest triangle among the leaves. Nearer children are opened first."""
    best, slot, size = np.float32(1e20), 0, 1
    stack[0], bounds[0] = 0, 0.0
    while size:
        size -= 1
        node = stack[size]
        if bounds[size] >= best:
            continue
        if node >= len(children):
            squares = _squared_to_triangles(query, leaves, node - len(children))
            if lanes.less_bits(squares, best):
                best = lanes.least(squares)
                slot = (node - len(children)) * lanes.WIDTH + lanes.lowest_bit(~lanes.less_bits(best, squares))
            continue
        squares = _squared_to_boxes(query, boxes, node)
        bits, floor = lanes.less_bits(squares, best), size
        while bits:
            child = lanes.lowest_bit(bits)
            bound, at = lanes.lane(squares, child), size
            while at > floor and bounds[at - 1] < bound:
                stack[at], bounds[at] = stack[at - 1], bounds[at - 1]
                at -= 1
            stack[at], bounds[at] = children[node] + child, bound
            bits, size = bits & (bits - 1), size + 1
    return slot


@_inlined
def _offset_from_edge(spoke: Any, edge: Any) -> Any:
    return _minus(spoke, _times(edge, min(max(_dot(spoke, edge) / (_dot(edge, edge) + 1e-300), 0.0), 1.0)))


@_inlined
def _offset_from_triangle(point: Any, corners: np.ndarray, slot: int) -> Any:
    a = corners[slot, 0, 0], corners[slot, 0, 1], corners[slot, 0, 2]
    b = corners[slot, 1, 0], corners[slot, 1, 1], corners[slot, 1, 2]
    c = corners[slot, 2, 0], corners[slot, 2, 1], corners[slot, 2, 2]
    ab, ac, spoke = _minus(b, a), _minus(c, a), _minus(point, a)
    normal = _cross(ab, ac)
    size, across = _dot(normal, normal), _cross(normal, spoke)
    u, v = _dot(ac, across), -_dot(ab, across)
    if u > 0 and v > 0 and u + v < size and size > 1e-20 * _dot(ab, ab) * _dot(ac, ac):
        return _times(normal, _dot(spoke, normal) / size)
    best = _offset_from_edge(spoke, ab)
    for other in (_offset_from_edge(spoke, ac), _offset_from_edge(_minus(point, b), _minus(c, b))):
        if _dot(other, other) < _dot(best, best):
            best = other
    return best


@kernel
def _nearest(
    start: int, stop: int, points: Any, children: Any, boxes: Any, leaves: Any, corners: Any, out: Any, slots: Any
) -> None:
    stack, bounds = np.empty(_STACK, np.int64), np.empty(_STACK, np.float32)
    for i in range(start, stop):
        point = points[i, 0], points[i, 1], points[i, 2]
        finite = math.isfinite(point[0] + point[1] + point[2])
        slots[i] = _search(_query(points, i), children, boxes, leaves, stack, bounds) if finite else 0
        offset = _offset_from_triangle(point, corners, slots[i])
        out[i, 0], out[i, 1], out[i, 2] = offset if finite else (math.nan, math.nan, math.nan)


@_inlined
def _arctangent(y: Any, x: Any) -> Any:
    """atan2 to 1e-5 (Abramowitz and Stegun, 4.4.47), and 0 where y is."""
    up, along = lanes.absolute(y), lanes.absolute(x)
    t = lanes.minimum(up, along) / lanes.maximum(lanes.maximum(up, along), 1e-37)
    s = t * t
    angle = t * (0.9998660 + s * (-0.3302995 + s * (0.1801410 + s * (-0.0851330 + s * 0.0208351))))
    angle = lanes.if_less(along, up, math.pi / 2 - angle, angle)
    angle = lanes.if_less(x, 0.0, math.pi - angle, angle)
    return lanes.if_less(y, 0.0, 0.0 - angle, lanes.if_less(0.0, y, angle, 0.0))


@_inlined
def _solid_angles(query: Any, leaves: np.ndarray, leaf: int) -> Any:
    """Van Oosterom and Strackee's formula."""
    a, b = _minus(_row(leaves, leaf, 0), query), _minus(_row(leaves, leaf, 3), query)
    c = _minus(_row(leaves, leaf, 6), query)
    la, lb, lc = lanes.sqrt(_dot(a, a)), lanes.sqrt(_dot(b, b)), lanes.sqrt(_dot(c, c))
    volume = _dot(a, _cross(_minus(b, a), _minus(c, a)))
    return 2.0 * _arctangent(volume, la * lb * lc + _dot(a, b) * lc + _dot(b, c) * la + _dot(c, a) * lb)


@_inlined
def _winding(query: Any, reach: float, children: Any, dipoles: Any, leaves: Any, queue: Any) -> float:
    """Breadth first, so that the work on one node seldom waits for the result of the one before."""
    angles, size, at = lanes.splat(0.0), 1, 0
    queue[0] = 0
    while at < size and queue[at] < len(children):
        node = queue[at]
        spoke = _minus(_row(dipoles, node, 0), query)
        square, limit = _dot(spoke, spoke) + 1e-20, lanes.load(dipoles, node, 6) * (reach * reach)
        far = _dot(spoke, _row(dipoles, node, 3)) / (square * lanes.sqrt(square))
        angles = angles + lanes.if_less(square, limit, 0.0, far)
        bits, first = lanes.less_bits(square, limit), children[node]
        for child in range(lanes.WIDTH):
            queue[size] = first + child
            size += bits >> child & 1
        at += 1
    for rest in range(at, size):
        angles = angles + _solid_angles(query, leaves, queue[rest] - len(children))
    return lanes.total(angles) / (4 * math.pi)


@kernel
def _winding_numbers(start: int, stop: int, points: Any, children: Any, dipoles: Any, leaves: Any, out: Any) -> None:
    queue = np.empty(len(children) + len(leaves) + 1, np.int32)
    for i in range(start, stop):
        query = _query(points, i)
        for reach, doubt in _ACCURACIES:
            out[i] = _winding(query, reach, children, dipoles, leaves, queue)
            if not abs(out[i] - 0.5) < doubt:
                break
