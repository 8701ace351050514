"""Back-projection with autograd. Gradients reach the features, not the cameras."""

import torch
from torch import Tensor

from voxloom.ops.back_projection import cpu, reference
from voxloom.ops.back_projection.checked import gpu_kernels


def back_project(features: Tensor, projections: Tensor, shape: tuple[int, int, int]) -> tuple[Tensor, Tensor]:
    """Give each voxel the feature of its nearest pixel in every image that it lies in front of, hidden or not.

    Args:
        features: (N, C, H, W).
        projections: (N, 3, 4), from voxel indices to (column * depth, row * depth, depth) in the feature maps.
        shape: The volume's sides.

    Returns:
        The (C, X, Y, Z) sums, in at least float32, and the (X, Y, Z) float32 number of images in each.
    """
    if features.device.type == "cpu" and features.dtype != torch.float64:
        return cpu.BackProject.apply(features.float(), projections, shape)
    if features.is_cuda and features.dtype != torch.float64 and (gpu := gpu_kernels(features.device)) is not None:
        return gpu.BackProject.apply(features.float(), projections, shape)
    return reference.back_project(features, projections, shape)
