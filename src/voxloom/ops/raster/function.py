"""Rasterising triangles in homogeneous coordinates, so that those which pass the camera need no clipping."""

import numpy as np
import torch
from torch import Tensor

from voxloom.geometry.camera import Camera
from voxloom.ops.runtime import kernel, parallel_for

_SEAM = 1e-9


def rasterize(xyz: Tensor, faces: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """Render a mesh's depth. Triangles are seen from either side.

    Args:
        xyz: (V, 3) vertices, in the world frame.
        faces: (F, 3) rows of `xyz`.
        camera: The view.

    Returns:
        The (H, W) float32 depth along camera Z of the nearest triangle, and its (H, W) index; 0 and -1 for none.
    """
    projection = camera.projection
    scaled = torch.addmm(projection[:, 3], xyz.double().cpu(), projection[:, :3].T).numpy()
    shape = camera.height, camera.width
    inverse_depth, hit = np.zeros(shape), np.full(shape, -1, np.int64)
    grain = -(-camera.height // torch.get_num_threads())
    parallel_for(_rasterize, camera.height, scaled, faces.cpu().contiguous().numpy(), inverse_depth, hit, grain=grain)
    return torch.from_numpy(inverse_depth).reciprocal().nan_to_num(posinf=0).float(), torch.from_numpy(hit)


@kernel(inline="always")
def _span(a: float, b: float, c: float, az: float, bz: float, cz: float, first: int, last: int) -> tuple[int, int]:
    """The pixels along one axis that a triangle may cover."""
    if max(a - first * az, b - first * bz, c - first * cz) < 0 or min(a - last * az, b - last * bz, c - last * cz) > 0:
        return 0, 0
    if min(az, bz, cz) <= 0:
        return first, last + 1
    low, high = min(a / az, b / bz, c / cz) - 1e-6, max(a / az, b / bz, c / cz) + 1e-6
    return int(np.ceil(max(low, first))), int(np.floor(min(high, last))) + 1


@kernel
def _rasterize(
    start: int, stop: int, scaled: np.ndarray, faces: np.ndarray, inverse_depth: np.ndarray, hit: np.ndarray
) -> None:
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, az = scaled[a, 0], scaled[a, 1], scaled[a, 2]
        bx, by, bz = scaled[b, 0], scaled[b, 1], scaled[b, 2]
        cx, cy, cz = scaled[c, 0], scaled[c, 1], scaled[c, 2]
        if not max(az, bz, cz) > 0:
            continue
        left, right = _span(ax, bx, cx, az, bz, cz, 0, hit.shape[1] - 1)
        top, bottom = _span(ay, by, cy, az, bz, cz, start, stop - 1)
        if left >= right or top >= bottom:
            continue
        # Each corner's weight over the depth is linear in the pixel: a cross product of the other two corners.
        u = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        v = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
        w = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
        scale = 1 / (ax * u[0] + ay * u[1] + az * u[2])
        for y in range(top, bottom if np.isfinite(scale) else top):
            for x in range(left, right):
                p, q = (u[0] * x + u[1] * y + u[2]) * scale, (v[0] * x + v[1] * y + v[2]) * scale
                r = (w[0] * x + w[1] * y + w[2]) * scale
                if min(p, q, r) >= -_SEAM * (p + q + r) and p + q + r > inverse_depth[y, x]:
                    inverse_depth[y, x], hit[y, x] = p + q + r, face
