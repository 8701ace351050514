"""Nearest neighbours on any device."""

import math
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_rows
from voxloom.ops.spatial.kd_tree import reference
from voxloom.ops.spatial.kd_tree.cpu import Tree


def nearest(points: Any, queries: Any, k: int = 1) -> tuple[Tensor, Tensor]:
    """The `k` nearest of (N, 3) finite points to each of (Q, 3) queries. No gradient passes.

    Returns:
        (Q, k) distances, ascending, and (Q, k) int64 rows of `points`. Beyond the N-th they are infinity and -1.
    """
    points, queries = as_rows(points, 3, None, "points").detach(), as_rows(queries, 3, None, "queries").detach()
    if k < 1:
        raise InputError(f"k must be at least 1, not {k}.")
    if not bool(points.isfinite().all()):
        raise InputError("Some points are not finite. Drop the invalid ones before searching for neighbours.")
    dtype = torch.promote_types(torch.promote_types(points.dtype, queries.dtype), torch.float32)
    if points.device.type == "cpu":
        found = Tree(points.double().numpy()).query(queries.double().numpy(), k)
        return torch.from_numpy(found[0]).to(dtype), torch.from_numpy(found[1])
    distances, rows = reference.nearest(points.to(dtype), queries.to(dtype), min(k, len(points)))
    missing = (0, k - rows.shape[1])
    return torch.nn.functional.pad(distances, missing, value=math.inf), torch.nn.functional.pad(rows, missing, value=-1)
