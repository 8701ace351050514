"""A stand-in for the reductions of `torch_scatter` that point cloud networks use. An empty group gives zero."""

from functools import partial

import torch
from torch import Tensor

from voxloom.errors import InputError

__all__ = [
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_softmax",
    "scatter_sum",
    "segment_coo",
    "segment_csr",
]

_REDUCTIONS = {"sum": "sum", "add": "sum", "mean": "mean", "min": "amin", "max": "amax"}


def scatter(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the slices of `src` along `dim` into the places that `index` gives them."""
    if out is not None or reduce not in _REDUCTIONS:
        raise InputError(
            f"voxloom's stand-in for torch_scatter takes no `out`, and reduces by {', '.join(_REDUCTIONS)}."
        )
    shape = list(src.shape)
    shape[dim] = dim_size if dim_size is not None else int(index.max()) + 1 if index.numel() else 0
    return src.new_zeros(shape).scatter_reduce(
        dim, _spread(index, src, dim), src, _REDUCTIONS[reduce], include_self=False
    )


def _spread(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """An index of one axis lies along `dim`, and any other along the first axes."""
    before = (1,) * (dim % src.ndim) if index.ndim == 1 else ()
    after = (1,) * (src.ndim - index.ndim - len(before))
    return index.long().reshape(*before, *index.shape, *after).expand_as(src)


def _extreme(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None, *, reduce: str
) -> tuple[Tensor, Tensor]:
    """The extremes, and the first place of each along `dim`; for an empty group, the length of that axis."""
    values, index = scatter(src, index, dim, out, dim_size, reduce), _spread(index, src, dim)
    length = src.shape[dim]
    places = _spread(torch.arange(length, device=src.device), src, dim).where(src == values.gather(dim, index), length)
    return values, places.new_full(values.shape, length).scatter_reduce(dim, index, places, "amin")


scatter_sum = scatter_add = partial(scatter, reduce="sum")
scatter_mean = partial(scatter, reduce="mean")
scatter_min, scatter_max = partial(_extreme, reduce="min"), partial(_extreme, reduce="max")


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    index = _spread(index, src, dim)
    powers = (src - scatter(src.detach(), index, dim, None, dim_size, "max").gather(dim, index)).exp()
    return powers / scatter(powers, index, dim, None, dim_size).gather(dim, index)


def segment_coo(
    src: Tensor, index: Tensor, out: None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """`scatter` along the last axis of a sorted index."""
    return scatter(src, index, index.ndim - 1, out, dim_size, reduce)


def segment_csr(src: Tensor, indptr: Tensor, out: None = None, reduce: str = "sum") -> Tensor:
    """Reduce the slices from each offset to the next, along the last axis of `indptr`."""
    dim, offsets = indptr.ndim - 1, indptr.flatten().long()
    if len(offsets) != indptr.shape[-1]:
        raise InputError("voxloom's stand-in for torch_scatter takes one row of offsets in segment_csr.")
    index = torch.repeat_interleave(offsets.diff())
    return scatter(src.narrow(dim, int(offsets[0]), len(index)), index, dim, out, len(offsets) - 1, reduce)
