"""`MeshDistance`: one tree, many queries."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_rows, as_tensor
from voxloom.ops.mesh_distance import cpu
from voxloom.ops.mesh_distance.bvh import Bvh, build_bvh

_PROBES = 256


class Nearest(NamedTuple):
    xyz: Tensor
    """(..., 3) the nearest place on the mesh."""
    face: Tensor
    """(...) the triangle that it lies on; -1 for a query that is not finite."""


class MeshDistance:
    """Exact distances to a triangle mesh, in its own units, negative where its winding number exceeds one half.

    The mesh may be open, self-intersecting or a soup. One that is inside out as a whole counts as turned the right
    way. Faces with a corner that is not finite are left out. Queries are (..., 3) arrays or tensors; results come
    back on their device, in float64 if they were and in float32 otherwise, without gradients. The work is done on
    the CPU's threads.

    Args:
        vertices: (V, 3) positions, in the frame and unit of the queries.
        faces: (F, 3) rows of `vertices`.
    """

    def __init__(self, vertices: Any, faces: Any) -> None:
        xyz = as_rows(vertices, 3, torch.float64, "vertices").detach().cpu().numpy()
        corners = as_rows(faces, 3, torch.int64, "faces").cpu().numpy()
        if len(corners) and not 0 <= corners.min() <= corners.max() < len(xyz):
            raise InputError(f"The faces refer to vertices that are not among the {len(xyz)} given. Count from 0.")
        self._kept = np.flatnonzero(np.isfinite(xyz).all(axis=1)[corners].all(axis=1))
        if not len(self._kept):
            raise InputError("The mesh has no faces with finite corners, so nothing has a distance to it.")
        triangles = xyz[corners[self._kept]]
        low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
        self._centre, self._scale = (low + high) / 2, float((high - low).max()) / 2 or 1.0
        triangles = (triangles - self._centre) / self._scale
        self._tree = build_bvh(triangles)
        self.inside_out = _is_inside_out(self._tree)
        """Whether the faces, as given, enclose only negative winding numbers, so that they were turned over."""
        if self.inside_out:
            self._tree = build_bvh(triangles[:, ::-1])

    def __call__(self, points: Any) -> Tensor:
        """(...) signed distances; NaN for a query that is not finite."""

        def measure(local: np.ndarray) -> list[np.ndarray]:
            offsets, _ = cpu.nearest(self._tree, local)
            lengths = np.sqrt(np.einsum("nx,nx->n", offsets, offsets)) * self._scale
            return [np.where(cpu.winding_numbers(self._tree, local) > 0.5, -lengths, lengths)]

        return self._answer(points, measure)[0]

    def nearest(self, points: Any) -> Nearest:
        """The nearest place on the mesh to each query."""

        def measure(local: np.ndarray) -> list[np.ndarray]:
            offsets, faces = cpu.nearest(self._tree, local)
            found = np.where(np.isnan(offsets[:, 0]), -1, self._kept[faces])
            return [(local - offsets) * self._scale + self._centre, found]

        return Nearest(*self._answer(points, measure))

    def contains(self, points: Any) -> Tensor:
        """(...) whether each query is inside. It is quicker than a distance."""
        return self._answer(points, lambda local: [cpu.winding_numbers(self._tree, local) > 0.5])[0]

    def winding_numbers(self, points: Any) -> Tensor:
        """(...) approximate winding numbers: good to about 0.1, and far better near one half."""
        return self._answer(points, lambda local: [cpu.winding_numbers(self._tree, local)])[0]

    def _answer(self, points: Any, measure: Callable[[np.ndarray], list[np.ndarray]]) -> list[Tensor]:
        given = as_tensor(points).detach()
        if given.shape[-1:] != (3,):
            raise InputError(f"points must have shape (..., 3), not {tuple(given.shape)}.")
        local = np.ascontiguousarray((given.reshape(-1, 3).cpu().double().numpy() - self._centre) / self._scale)
        order = cpu.coherent_order(local)
        floats = torch.float64 if given.dtype == torch.float64 else torch.float32
        answers = []
        for values in measure(local.take(order, axis=0)):
            restored = np.empty_like(values)
            restored[order] = values
            answer = torch.from_numpy(restored).reshape(given.shape[:-1] + values.shape[1:])
            answers.append(answer.to(given.device, floats if answer.is_floating_point() else None))
        return answers


def _is_inside_out(tree: Bvh) -> bool:
    """Judged from the winding numbers on both sides of some faces."""
    a, b, c = tree.triangles[:: len(tree.triangles) // _PROBES + 1].transpose(1, 0, 2)
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1)
    probes = (a + b + c) / 3 + [[[1e-4]], [[-1e-4]]] * normals / np.maximum(areas, 1e-300)[:, None]
    winding = cpu.winding_numbers(tree, probes.reshape(-1, 3)).reshape(2, -1)
    return bool(areas @ (winding > 0.5).any(axis=0) < 0.02 * (areas @ (winding < -0.5).any(axis=0)))
