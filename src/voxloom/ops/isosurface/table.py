"""The triangles of the 256 cases of marching cubes, derived from one rule.

On each face of a cell, every run of inside corners is cut off by its own segment. The rule reads nothing but that
face's signs, so neighbouring cells agree and the surface has no holes. Segments join into loops, which are filled.

Corner `c` lies at `(c >> 2, c >> 1 & 1, c & 1)`, and bit `c` of a case says that it is inside.
"""

import functools
import itertools

import numpy as np

CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
EDGES = np.array([(*corner, axis) for axis in range(3) for corner in CORNERS if not corner[axis]])
"""(12, 4): where each edge starts, and its axis."""

_Triangles = tuple[tuple[int, int, int], ...]
_STARTS = (EDGES[:, :3] @ (4, 2, 1)).tolist()
_EDGE_OF = {frozenset((start, start | 4 >> edge // 4)): edge for edge, start in enumerate(_STARTS)}
_MIDDLES = EDGES[:, :3] + np.eye(3)[EDGES[:, 3]] / 2


@functools.cache
def triangle_table() -> tuple[np.ndarray, np.ndarray]:
    """The (256,) triangle counts, and the (256, 5, 3) edges of the triangles, which face away from the inside."""
    counts, table = np.zeros(256, np.uint8), np.zeros((256, 5, 3), np.uint8)
    for case in range(1, 255):
        triangles = [triangle for loop in _loops(case) for triangle in _triangulate(loop)[1]]
        counts[case], table[case, : len(triangles)] = len(triangles), triangles
    return counts, table


def _faces() -> list[list[int]]:
    """The corners of each face, anticlockwise from outside the cell."""
    faces = []
    for axis in range(3):
        u, v = 4 >> (axis + 1) % 3, 4 >> (axis + 2) % 3
        faces += [[0, v, u | v, u], [4 >> axis | corner for corner in (0, u, u | v, v)]]
    return faces


def _loops(case: int) -> list[tuple[int, ...]]:
    following = {}
    for face in _faces():
        sides = [(a, b) for a, b in zip(face, face[1:] + face[:1], strict=True) if (case >> a ^ case >> b) & 1]
        for entering, leaving in zip(sides, sides[1:] + sides[:1], strict=True):
            if case >> entering[1] & 1:
                following[_EDGE_OF[frozenset(entering)]] = _EDGE_OF[frozenset(leaving)]
    loops = []
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        loops.append(tuple(loop))
    return loops


@functools.cache
def _triangulate(loop: tuple[int, ...]) -> tuple[float, _Triangles]:
    """The cheapest triangulation of a polygon, and its cost."""
    if len(loop) < 3:
        return 0.0, ()
    options = []
    for apex in range(1, len(loop) - 1):
        (left_cost, left), (right_cost, right) = _triangulate(loop[: apex + 1]), _triangulate(loop[apex:])
        cost = left_cost + right_cost + _cost(loop[0], loop[-1])
        options.append((round(cost, 6), (*left, *right, (loop[0], loop[apex], loop[-1]))))
    return min(options)


@functools.cache
def _cost(a: int, b: int) -> float:
    """A diagonal's length. One that lies in a face could coincide with the neighbour's, so it costs far more."""
    in_face = ((_MIDDLES[a] == _MIDDLES[b]) & (_MIDDLES[a] != 0.5)).any()
    return float(np.linalg.norm(_MIDDLES[a] - _MIDDLES[b]) + 100 * in_face)
