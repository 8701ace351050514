"""Dense marching cubes on the CPU.

Signs are packed 64 to a word, so empty space costs one test for every 64 cells. A first pass counts, which gives every
vertex and triangle its place; threads then fill slabs independently, and the result does not depend on their number.
"""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from voxloom.ops.isosurface.table import EDGES, triangle_table
from voxloom.ops.runtime import kernel, parallel_for


def marching_cubes(values: Tensor, level: float) -> tuple[Tensor, Tensor]:
    """See `function.marching_cubes`."""
    field = values.contiguous().numpy()
    level = field.dtype.type(level)
    slabs, rows, length = field.shape
    inside = np.zeros((slabs, rows, -(-length // 64) + 1), np.int64)
    finite = np.empty(slabs, bool)
    parallel_for(_pack_signs, slabs, field, level, inside.view(np.uint8), finite)
    counts, table = triangle_table()
    first_vertex, first_face = np.zeros(slabs + 1, np.int64), np.zeros(slabs + 1, np.int64)
    parallel_for(_count, slabs, inside, length, counts, first_vertex[1:], first_face[1:])
    first_vertex, first_face = first_vertex.cumsum(), first_face.cumsum()
    vertices, faces = np.empty((first_vertex[-1], 3), field.dtype), np.empty((first_face[-1], 3), np.int64)
    arguments = field, level, inside, counts, table, EDGES, first_vertex, first_face, vertices, faces
    parallel_for(_fill, slabs, *arguments, grain=8)
    if not finite.all():
        vertices, faces = drop_unused(vertices, faces[faces[:, 0] >= 0])
    return torch.from_numpy(vertices), torch.from_numpy(faces)


def drop_unused(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same triangles, without the vertices that none of them has."""
    used = np.zeros(len(vertices), bool)
    used[faces.ravel()] = True
    return vertices[used], (used.cumsum() - 1)[faces]


def _pack_signs(start: int, stop: int, field: np.ndarray, level: float, inside: np.ndarray, finite: np.ndarray) -> None:
    for x in range(start, stop):
        packed = np.packbits(field[x] < level, axis=-1, bitorder="little")
        inside[x, :, : packed.shape[1]] = packed
        finite[x] = np.isfinite(field[x]).all()


@kernel(inline="always")
def _next_bits(inside: np.ndarray, x: int, y: int, word: int) -> int:
    """A word's signs, one sample further along z."""
    return (inside[x, y, word] >> 1 & 0x7FFFFFFFFFFFFFFF) | inside[x, y, word + 1] << 63


@kernel(inline="always")
def _before_last(word: int, length: int) -> int:
    """The bits of a word whose samples have a successor along z."""
    left = length - 1 - 64 * word
    return -1 if left >= 64 else (1 << left) - 1


@kernel(inline="always")
def _crossed_edges(inside: np.ndarray, x: int, y: int, word: int, axis: int, length: int) -> int:
    if axis == 2:
        return (inside[x, y, word] ^ _next_bits(inside, x, y, word)) & _before_last(word, length)
    return inside[x, y, word] ^ inside[min(x + 1 - axis, len(inside) - 1), min(y + axis, inside.shape[1] - 1), word]


@kernel(inline="always")
def _crossed_cells(inside: np.ndarray, x: int, y: int, word: int, length: int) -> int:
    first, differs = inside[x, y, word], 0
    for row in range(4):
        i, j = x + (row >> 1), y + (row & 1)
        differs |= (first ^ inside[i, j, word]) | (first ^ _next_bits(inside, i, j, word))
    return differs & _before_last(word, length)


@kernel(inline="always")
def _case(inside: np.ndarray, x: int, y: int, word: int, bit: int) -> int:
    case = 0
    for row in range(4):
        i, j = x + (row >> 1), y + (row & 1)
        case |= ((inside[i, j, word] >> bit & 1) | (_next_bits(inside, i, j, word) >> bit & 1) << 1) << 2 * row
    return case


@kernel
def _count(
    start: int, stop: int, inside: np.ndarray, length: int, counts: np.ndarray, vertices: np.ndarray, faces: np.ndarray
) -> None:
    slabs, rows, words = inside.shape
    for x in range(start, stop):
        vertex_count = face_count = 0
        for y in range(rows):
            for word in range(words - 1):
                for axis in range(3):
                    bits = _crossed_edges(inside, x, y, word, axis, length)
                    while bits:
                        vertex_count += 1
                        bits &= bits - 1
                bits = _crossed_cells(inside, x, y, word, length) if x + 1 < slabs and y + 1 < rows else 0
                while bits:
                    face_count += counts[_case(inside, x, y, word, trailing_zeros(bits))]
                    bits &= bits - 1
        vertices[x], faces[x] = vertex_count, face_count


@kernel
def _number_slab(
    x: int, field: np.ndarray, level: float, inside: np.ndarray, vertex: int, numbers: np.ndarray, out: np.ndarray
) -> None:
    """Note the number of each vertex on the edges that start in a slab, and place it unless `out` is empty."""
    for y in range(inside.shape[1]):
        for word in range(inside.shape[2] - 1):
            for axis in range(3):
                bits = _crossed_edges(inside, x, y, word, axis, field.shape[2])
                while bits:
                    z = 64 * word + trailing_zeros(bits)
                    numbers[x & 1, y, z, axis] = vertex
                    if len(out):
                        first, second = field[x, y, z], field[x + (axis == 0), y + (axis == 1), z + (axis == 2)]
                        out[vertex, 0], out[vertex, 1], out[vertex, 2] = x, y, z
                        out[vertex, axis] += (level - first) / (second - first)
                    vertex += 1
                    bits &= bits - 1


@kernel
def _fill(
    start: int,
    stop: int,
    field: np.ndarray,
    level: float,
    inside: np.ndarray,
    counts: np.ndarray,
    table: np.ndarray,
    edges: np.ndarray,
    first_vertex: np.ndarray,
    first_face: np.ndarray,
    vertices: np.ndarray,
    faces: np.ndarray,
) -> None:
    """Triangles of cells with a corner that is not finite start with -1."""
    slabs, rows, length = field.shape
    numbers = np.empty((2, rows, length, 3), np.int64)
    _number_slab(start, field, level, inside, first_vertex[start], numbers, vertices)
    for x in range(start, min(stop, slabs - 1)):
        out = vertices if x + 1 < stop else vertices[:0]
        _number_slab(x + 1, field, level, inside, first_vertex[x + 1], numbers, out)
        face = first_face[x]
        for y in range(rows - 1):
            for word in range(inside.shape[2] - 1):
                bits = _crossed_cells(inside, x, y, word, length)
                while bits:
                    bit = trailing_zeros(bits)
                    z, case, known = 64 * word + bit, _case(inside, x, y, word, bit), True
                    for corner in range(8):
                        known &= np.isfinite(field[x + (corner >> 2), y + (corner >> 1 & 1), z + (corner & 1)])
                    for slot in range(counts[case]):
                        for end in range(3):
                            edge = table[case, slot, end]
                            i, j, k = x + edges[edge, 0], y + edges[edge, 1], z + edges[edge, 2]
                            faces[face, end] = numbers[i & 1, j, k, edges[edge, 3]] if known else -1
                        face += 1
                    bits &= bits - 1
