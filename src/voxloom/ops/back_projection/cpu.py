"""Back-projection on the CPU. Forwards a thread owns voxels, and backwards images, so every sum has a fixed order."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.ops.runtime import kernel, parallel_for

_HALF = np.float32(0.5)


class BackProject(torch.autograd.Function):
    """See `function.back_project`. Pixels are found again for the gradient, so nothing but the matrices is kept."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, projections: Tensor, shape: tuple[int, int, int]) -> tuple[Tensor, Tensor]:
        images = features.detach().permute(0, 2, 3, 1).contiguous().numpy()
        ctx.projections, ctx.images_shape = projections.float().contiguous().numpy(), images.shape
        total, count = torch.zeros(*shape, images.shape[3]), torch.zeros(shape)
        parallel_for(_gather, shape[0], images, ctx.projections, total.numpy(), count.numpy())
        ctx.mark_non_differentiable(count)
        return total.permute(3, 0, 1, 2), count

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        images, volume = torch.zeros(ctx.images_shape), gradient.permute(1, 2, 3, 0).contiguous().numpy()
        parallel_for(_scatter, len(images), volume, ctx.projections, images.numpy())
        return images.permute(0, 3, 1, 2), None, None


@kernel(inline="always")
def _find_pixels(p: np.ndarray, n: int, i: int, j: int, height: int, width: int, pixels: np.ndarray) -> None:
    """The flat pixel of each voxel of a column, or -1."""
    x0 = p[n, 0, 0] * np.float32(i) + p[n, 0, 1] * np.float32(j) + p[n, 0, 3]
    y0 = p[n, 1, 0] * np.float32(i) + p[n, 1, 1] * np.float32(j) + p[n, 1, 3]
    z0 = p[n, 2, 0] * np.float32(i) + p[n, 2, 1] * np.float32(j) + p[n, 2, 3]
    dx, dy, dz = p[n, 0, 2], p[n, 1, 2], p[n, 2, 2]
    for k in range(len(pixels)):
        along = np.float32(np.int32(k))
        z = z0 + dz * along
        u, v = (x0 + dx * along) / z + _HALF, (y0 + dy * along) / z + _HALF
        seen = (z > 0) & (u >= 0) & (u < np.float32(width)) & (v >= 0) & (v < np.float32(height))
        pixels[k] = np.int32(v) * width + np.int32(u) if seen else -1


@kernel
def _gather(
    start: int, stop: int, images: np.ndarray, projections: np.ndarray, total: np.ndarray, count: np.ndarray
) -> None:
    frames, height, width, channels = images.shape
    flat, pixels = images.reshape(frames, height * width, channels), np.empty(total.shape[2], np.int32)
    for i in range(start, stop):
        for n in range(frames):
            for j in range(total.shape[1]):
                _find_pixels(projections, n, i, j, height, width, pixels)
                for k in range(len(pixels)):
                    pixel = pixels[k]
                    if pixel >= 0:
                        count[i, j, k] += 1
                        for channel in range(channels):
                            total[i, j, k, channel] += flat[n, pixel, channel]


@kernel
def _scatter(start: int, stop: int, volume: np.ndarray, projections: np.ndarray, images: np.ndarray) -> None:
    frames, height, width, channels = images.shape
    flat, pixels = images.reshape(frames, height * width, channels), np.empty(volume.shape[2], np.int32)
    for i in range(len(volume)):
        for n in range(start, stop):
            for j in range(volume.shape[1]):
                _find_pixels(projections, n, i, j, height, width, pixels)
                for k in range(len(pixels)):
                    pixel = pixels[k]
                    if pixel >= 0:
                        for channel in range(channels):
                            flat[n, pixel, channel] += volume[i, j, k, channel]
