"""spconv's voxel generators, under the module name that other code imports them from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxloom.compat.spconv.unsupported import missing_from, refuse
from voxloom.errors import InputError
from voxloom.geometry.tensors import as_tensor
from voxloom.ops.voxel_groups import group_points

__all__ = ["Point2VoxelCPU3d", "PointToVoxel", "gather_features_by_pc_voxel_id"]
__getattr__ = missing_from("spconv.utils")


class PointToVoxel:
    """Groups points into voxels, in the order of their first points, up to a limit on each. Indices are z, y, x."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        self.ndim, self.device, self.num_point_features = len(vsize_xyz), device, num_point_features
        self.max_num_voxels, self.max_num_points_per_voxel = max_num_voxels, max_num_points_per_voxel
        if self.ndim > 3:
            refuse(f"voxelising in {self.ndim} dimensions")
        if len(coors_range_xyz) != 2 * self.ndim or not min(vsize_xyz) > 0:
            raise InputError("vsize_xyz must be positive, and coors_range_xyz give every minimum, then every maximum.")
        self._size = as_tensor(vsize_xyz, torch.float32)
        self._low, high = as_tensor(coors_range_xyz, torch.float32).chunk(2)
        self._grid = (((high - self._low) / self._size).double() + 0.5).floor().long()
        self.vsize, self.grid_size = self._size.flip(0).tolist(), self._grid.flip(0).tolist()
        self.coors_range = self._low.flip(0).tolist() + high.flip(0).tolist()

    def __call__(self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False) -> tuple[Tensor, ...]:
        """(M, most points, F) points padded with zeros or their mean, (M, ndim) indices and (M,) point counts."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    @torch.no_grad()
    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The same, and the (N,) voxel of each point, or -1."""
        if pc.ndim != 2 or pc.shape[1] != self.num_point_features:
            raise InputError(f"The points must have shape (N, {self.num_point_features}), not {tuple(pc.shape)}.")
        most = self.max_num_voxels, self.max_num_points_per_voxel
        voxels, indices, counts, voxel_of_point = group_points(pc, self._low, self._size, self._grid, most)
        if empty_mean:
            empty = torch.arange(voxels.shape[1], device=pc.device) >= counts[:, None]
            voxels = torch.where(empty[..., None], (voxels.sum(dim=1) / counts[:, None])[:, None], voxels)
        return voxels, indices, counts, voxel_of_point


class Point2VoxelCPU3d(PointToVoxel):
    """The generator that OpenPCDet uses. It takes an array, or anything with `.numpy()`, and gives tensors."""

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        return self(_as_points(points))

    def point_to_voxel_empty_mean(self, points: Any, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        return self(_as_points(points), empty_mean=True)


def gather_features_by_pc_voxel_id(seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0) -> Tensor:
    """The row of each point's voxel, or `invalid_value` for a point in none."""
    spare = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, spare])[pc_voxel_id.to(seg_res_features.device)]


def _as_points(points: Any) -> Tensor:
    return as_tensor(points.numpy() if hasattr(points, "numpy") else points)
