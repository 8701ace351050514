"""Cutting polygons into triangles."""

from collections import deque
from pathlib import Path

import numpy as np

from voxloom.io.text.numbers import damaged

Point = list[float]

_LEAF = 8
_ATTEMPTS = 3


def triangulate(path: Path, xyz: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(F, 3) triangles, in the polygons' order: n - 2 for a polygon of n corners, and none for a point or an edge.

    Args:
        path: The file, for messages.
        xyz: (V, 3) vertices.
        sizes: (P,) the number of corners of each polygon.
        corners: Their vertex indices, one polygon after another.
    """
    if (sizes == 3).all():
        return _checked(path, len(xyz), sizes, corners).reshape(-1, 3)
    return corners[triangle_corners(path, xyz, sizes, corners)].astype(np.int64)


def triangle_corners(path: Path, xyz: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(F, 3) for each corner of those triangles, its place in `corners`."""
    sizes, corners = sizes.astype(np.int64), _checked(path, len(xyz), sizes, corners)
    counts = np.maximum(sizes - 2, 0)
    starts, firsts = sizes.cumsum() - sizes, counts.cumsum() - counts
    places = np.empty((counts.sum(), 3), np.int64)
    for size in np.unique(sizes[sizes >= 3]):
        chosen = np.flatnonzero(sizes == size)
        with np.errstate(invalid="ignore", over="ignore"):
            triangles = _cut(xyz[corners[starts[chosen, None] + np.arange(size)]])
        places[firsts[chosen, None] + np.arange(size - 2)] = starts[chosen, None, None] + triangles
    return places


def _checked(path: Path, vertices: int, sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    wrong = np.flatnonzero(~((corners >= 0) & (corners < vertices) & (corners == np.floor(corners))))
    if len(wrong):
        place = f"face {np.searchsorted(sizes.cumsum(), wrong[0], 'right') + 1}"
        raise damaged(path, place, f"it refers to a vertex that is not among the file's {vertices}")
    return corners.astype(np.int64)


def _cut(rings: np.ndarray) -> np.ndarray:
    """(P, n - 2, 3) corners for (P, n, 3) polygons: a fan where none of it is flipped, and clipped ears elsewhere."""
    count, size = rings.shape[:2]
    triangles = np.tile([[0, index, index + 1] for index in range(1, size - 1)], (count, 1, 1))
    spokes = rings - rings[:, :1]
    areas = np.cross(spokes[:, 1:-1], spokes[:, 2:])
    normals = areas.sum(axis=1)
    for index in np.flatnonzero((np.einsum("pti,pi->pt", areas, normals) < 0).any(axis=1)):
        axis = np.abs(normals[index]).argmax()
        flat = spokes[index][:, [(axis + 1) % 3, (axis + 2) % 3]] * [1, np.sign(normals[index, axis])]
        triangles[index] = _clip_ears(flat.tolist())
    return triangles


def _clip_ears(xy: list[Point]) -> list[tuple[int, int, int]]:
    """Triangles of an anticlockwise polygon, which may touch itself, as one does that is bridged to a hole.

    Only a corner that is not convex can lie in an ear, and clipping an ear changes only its neighbours. With those
    corners in a k-d tree and the candidates in a queue, the time grows about as the number of corners does.
    """
    count = len(xy)
    before, after = [(at - 1) % count for at in range(count)], [(at + 1) % count for at in range(count)]
    reflex = _ReflexTree(xy, [at for at in range(count) if _turn(xy[at - 1], xy[at], xy[after[at]]) <= 0])
    left, triangles = set(range(count)), []
    for attempt in range(_ATTEMPTS + 1):  # A polygon that crosses itself may have no ear, so the last one takes any.
        queue = deque(sorted(left))
        waiting, changed = set(queue), set[int]()
        while queue and len(left) > 2:
            at = queue.popleft()
            if at in changed:  # Clipping every second corner keeps triangles small, and so their searches short.
                changed.remove(at)
                queue.append(at)
                continue
            waiting.remove(at)
            ear = xy[before[at]], xy[at], xy[after[at]]
            if attempt < _ATTEMPTS and (_turn(*ear) <= 0 or reflex.has_one_in(*ear)):
                continue
            triangles.append((before[at], at, after[at]))
            left.remove(at)
            after[before[at]], before[after[at]] = after[at], before[at]
            for neighbour in (before[at], after[at]):
                if _turn(xy[before[neighbour]], xy[neighbour], xy[after[neighbour]]) > 0:
                    reflex.discard(neighbour)
                if neighbour in waiting:
                    changed.add(neighbour)
                else:
                    waiting.add(neighbour)
                    queue.append(neighbour)
    return triangles


def _turn(a: Point, b: Point, c: Point) -> float:
    """Twice the area of a triangle, positive if it runs anticlockwise."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


class _ReflexTree:
    """A k-d tree of some of a polygon's corners, which can only shrink."""

    def __init__(self, xy: list[Point], corners: list[int]) -> None:
        self.xy, self.corners = xy, set(corners)
        xs, ys = ([xy[at][axis] for at in corners] or [0.0] for axis in (0, 1))
        self.box = min(xs), min(ys), max(xs), max(ys)
        self.halves: list[_ReflexTree] = []
        if len(corners) > _LEAF:
            axis = int(self.box[3] - self.box[1] > self.box[2] - self.box[0])
            ordered, middle = sorted(corners, key=lambda at: xy[at][axis]), len(corners) // 2
            self.halves = [_ReflexTree(xy, ordered[:middle]), _ReflexTree(xy, ordered[middle:])]

    def discard(self, corner: int) -> None:
        if corner in self.corners:
            self.corners.remove(corner)
            for half in self.halves:
                half.discard(corner)

    def has_one_in(self, a: Point, b: Point, c: Point) -> bool:
        """Whether a corner lies in an anticlockwise triangle or on its edges, but not at its own corners."""
        xs, ys, edges = (a[0], b[0], c[0]), (a[1], b[1], c[1]), ((c, a), (a, b), (b, c))
        left, bottom, right, top = min(xs), min(ys), max(xs), max(ys)
        nodes = [self]
        while nodes:
            node = nodes.pop()
            x0, y0, x1, y1 = node.box
            if not node.corners or x0 > right or x1 < left or y0 > top or y1 < bottom:
                continue
            # A box is outside an edge if its innermost corner is.
            if any(_turn(p, q, [x0 if q[1] > p[1] else x1, y1 if q[0] > p[0] else y0]) < 0 for p, q in edges):
                continue
            nodes += node.halves
            for point in () if node.halves else (self.xy[at] for at in node.corners):
                if all(_turn(p, q, point) >= 0 for p, q in edges) and point not in (a, b, c):
                    return True
        return False
