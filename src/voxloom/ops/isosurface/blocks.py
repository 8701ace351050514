"""Marching cubes over sparse blocks of 8x8x8 samples.

A vertex belongs to the block where its edge starts, and cells at a border look its number up there, so no crack opens
between blocks. A row of eight signs is one byte, and rows without a crossing cost one test.
"""

from dataclasses import dataclass

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from voxloom.ops.isosurface.table import CORNERS, EDGES, triangle_table
from voxloom.ops.runtime import kernel, parallel_for

SIDE = 8
_GRAIN = 64
_POPCOUNT = np.array([byte.bit_count() for byte in range(256)], np.uint8)


@dataclass(frozen=True)
class BlockSurface:
    vertices: np.ndarray
    """(V, 3) float64, in index units."""
    faces: np.ndarray
    """(F, 3) int64, with normals towards larger values."""
    ends: np.ndarray
    """(V, 2) the flat indices of the samples that each vertex lies between."""
    along: np.ndarray
    """(V,) float32: how far it is from the first to the second."""

    @property
    def nearest(self) -> np.ndarray:
        """(V,) the flat index of each vertex's nearest sample."""
        return np.where(self.along < 0.5, self.ends[:, 0], self.ends[:, 1])


def mesh_blocks(coords: np.ndarray, values: np.ndarray) -> BlockSurface:
    """The zero level of a field that is sampled in sparse blocks.

    Args:
        coords: (B, 3) distinct integer coordinates. Block c holds samples `8 * c` to `8 * c + 7`.
        values: (B, 512) float32, with z fastest. NaN is unknown, and cells that touch it get no triangles.
    """
    count, neighbours = len(coords), _neighbours(coords)
    counts, table = triangle_table()
    inside, known = _row_bits(values < 0), _row_bits(values == values)

    # Find the crossed edges and cells, which gives every vertex and face its number.
    signs, crossed = np.empty((count, 9, 9), np.int16), np.empty((count, SIDE, SIDE, 4), np.uint8)
    first_face = np.zeros(count + 1, np.int64)
    parallel_for(_classify, count, inside, known, neighbours, counts, signs, crossed, first_face[1:], grain=_GRAIN)
    first_vertex, first_face = _number_rows(crossed, _POPCOUNT), first_face.cumsum()
    numbering = neighbours, crossed, first_vertex

    # Place a vertex on each crossed edge.
    vertices = np.empty((first_vertex[-1], 3))
    ends, along = np.empty((len(vertices), 2), np.int64), np.empty(len(vertices), np.float32)
    parallel_for(_place_vertices, count, coords, values.reshape(-1), *numbering, vertices, ends, along, grain=_GRAIN)

    # Connect them, and drop those whose cells are all unknown.
    faces, used = np.empty((first_face[-1], 3), np.int64), np.zeros(len(vertices), bool)
    tables = counts, table, EDGES, _POPCOUNT
    parallel_for(_write_faces, count, signs, *numbering, first_face, *tables, faces, used, grain=_GRAIN)
    kept = np.flatnonzero(used)
    return BlockSurface(vertices.take(kept, 0), (used.cumsum() - 1).take(faces), ends.take(kept, 0), along[kept])


def _row_bits(flags: np.ndarray) -> np.ndarray:
    """(B, 8, 8) bytes from (B, 512) booleans. Bit z of byte (x, y) is the flag of sample (x, y, z)."""
    return np.packbits(flags.reshape(-1), bitorder="little").reshape(-1, SIDE, SIDE)


def _neighbours(coords: np.ndarray) -> np.ndarray:
    """(B, 8) the block at each corner offset, or -1."""
    if not len(coords):
        return np.empty((0, 8), np.int64)
    strides = np.array([1 << 42, 1 << 21, 1])
    keys = (coords - coords.min(axis=0)).astype(np.int64) @ strides
    order = keys.argsort()
    wanted = keys[:, None] + CORNERS @ strides
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


@kernel(inline="always")
def _nine_bits(rows: np.ndarray, neighbours: np.ndarray, block: int, x: int, y: int) -> np.int64 | int:
    """A row of bits, with the first bit of the next block's."""
    corner = (x >> 3) * 4 + (y >> 3) * 2
    own, after = neighbours[block, corner], neighbours[block, corner + 1]
    return (np.int64(rows[own, x & 7, y & 7]) if own >= 0 else 0) | (
        (np.int64(rows[after, x & 7, y & 7]) & 1) << 8 if after >= 0 else 0
    )


@kernel(inline="always")
def _case(signs: np.ndarray, block: int, x: int, y: int, z: int) -> int:
    case = 0
    for row in range(4):
        case |= (signs[block, x + (row >> 1), y + (row & 1)] >> z & 3) << 2 * row
    return case


@kernel
def _classify(
    start: int,
    stop: int,
    inside: np.ndarray,
    known: np.ndarray,
    neighbours: np.ndarray,
    counts: np.ndarray,
    signs: np.ndarray,
    crossed: np.ndarray,
    faces: np.ndarray,
) -> None:
    """For each row, the bits of its crossed edges along x, y and z, and of its crossed cells."""
    present = np.empty((9, 9), np.int64)
    for block in range(start, stop):
        for x in range(9):
            for y in range(9):
                signs[block, x, y] = _nine_bits(inside, neighbours, block, x, y)
                present[x, y] = _nine_bits(known, neighbours, block, x, y)
        for x in range(SIDE):
            for y in range(SIDE):
                a, b = np.int64(signs[block, x, y]), np.int64(signs[block, x + 1, y])
                c, d = np.int64(signs[block, x, y + 1]), np.int64(signs[block, x + 1, y + 1])
                crossed[block, x, y, 0] = (a ^ b) & present[x, y] & present[x + 1, y] & 255
                crossed[block, x, y, 1] = (a ^ c) & present[x, y] & present[x, y + 1] & 255
                crossed[block, x, y, 2] = (a ^ a >> 1) & present[x, y] & present[x, y] >> 1 & 255
                whole = present[x, y] & present[x + 1, y] & present[x, y + 1] & present[x + 1, y + 1]
                some, every = a | b | c | d, a & b & c & d
                cells = (some | some >> 1) & ~(every & every >> 1) & whole & whole >> 1 & 255
                crossed[block, x, y, 3] = cells
                while cells:
                    faces[block] += counts[_case(signs, block, x, y, trailing_zeros(cells))]
                    cells &= cells - 1


@kernel
def _number_rows(crossed: np.ndarray, popcount: np.ndarray) -> np.ndarray:
    """The number of the first vertex of each row, and last of all their count."""
    rows = crossed.reshape(-1, 4)
    first = np.zeros(len(rows) + 1, np.int64)
    for row in range(len(rows)):
        first[row + 1] = first[row] + np.int64(popcount[rows[row, 0]] + popcount[rows[row, 1]] + popcount[rows[row, 2]])
    return first


@kernel
def _place_vertices(
    start: int,
    stop: int,
    coords: np.ndarray,
    values: np.ndarray,
    neighbours: np.ndarray,
    crossed: np.ndarray,
    first_vertex: np.ndarray,
    vertices: np.ndarray,
    ends: np.ndarray,
    along: np.ndarray,
) -> None:
    vertex = first_vertex[start * 64]
    for block in range(start, stop):
        for row in range(64):
            x, y = row >> 3, row & 7
            for axis in range(3):
                bits = np.int64(crossed[block, x, y, axis])
                while bits:
                    z = trailing_zeros(bits)
                    i, j, k = x + (axis == 0), y + (axis == 1), z + (axis == 2)
                    other = neighbours[block, (i >> 3) * 4 + (j >> 3) * 2 + (k >> 3)]
                    first, second = block * 512 + row * 8 + z, other * 512 + (i & 7) * 64 + (j & 7) * 8 + (k & 7)
                    ends[vertex, 0], ends[vertex, 1] = first, second
                    along[vertex] = values[first] / (values[first] - values[second])
                    vertices[vertex, 0] = coords[block, 0] * 8 + x
                    vertices[vertex, 1] = coords[block, 1] * 8 + y
                    vertices[vertex, 2] = coords[block, 2] * 8 + z
                    vertices[vertex, axis] += along[vertex]
                    vertex += 1
                    bits &= bits - 1


@kernel
def _write_faces(
    start: int,
    stop: int,
    signs: np.ndarray,
    neighbours: np.ndarray,
    crossed: np.ndarray,
    first_vertex: np.ndarray,
    first_face: np.ndarray,
    counts: np.ndarray,
    table: np.ndarray,
    edges: np.ndarray,
    popcount: np.ndarray,
    faces: np.ndarray,
    used: np.ndarray,
) -> None:
    face, rows = first_face[start], crossed.reshape(-1, 4)
    for block in range(start, stop):
        for row in range(64):
            x, y = row >> 3, row & 7
            cells = np.int64(crossed[block, x, y, 3])
            while cells:
                z = trailing_zeros(cells)
                case = _case(signs, block, x, y, z)
                for slot in range(counts[case]):
                    for end in range(3):
                        edge = table[case, slot, end]
                        i, j, k, axis = x + edges[edge, 0], y + edges[edge, 1], z + edges[edge, 2], edges[edge, 3]
                        home = neighbours[block, (i >> 3) * 4 + (j >> 3) * 2 + (k >> 3)] * 64 + (i & 7) * 8 + (j & 7)
                        vertex = first_vertex[home] + popcount[rows[home, axis] & ((1 << (k & 7)) - 1)]
                        vertex += popcount[rows[home, 0]] * (axis > 0) + popcount[rows[home, 1]] * (axis > 1)
                        faces[face, end], used[vertex] = vertex, True
                    face += 1
                cells &= cells - 1
