"""Working out sets of cells: their bounds, their order, and the cells that a layer makes from them.

Only here does a layer wait for a GPU. Cells from outside are read twice, for their bounds and to check that none
repeats. Cells that a layer makes are read once, for their number, which is the shape of its output.
"""

import math
from dataclasses import astuple

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tracing import untraced
from voxloom.geometry.voxels import Sites
from voxloom.ops.kernel_map.window import Triple, Window
from voxloom.ops.spatial import Box, keys


def box_of(sites: Sites) -> Box:
    """Cached bounds of the sites."""
    if "box" not in sites.cache:
        sites.cache["box"] = Box.of(sites.coords)
    return sites.cache["box"]


def sorted_sites(coords: Tensor, box: Box | None = None) -> Sites:
    """Sites whose cells are known to be distinct and sorted."""
    return Sites(coords, {"order": None} | ({} if box is None else {"box": box}))


@untraced
def repeated_rows(sites: Sites) -> Tensor:
    """The rows whose cell an earlier row has. If there are none, the order found on the way is cached."""
    (packed,), _ = keys.pack([sites.coords], box=box_of(sites))
    if packed.is_cpu and bool((packed[1:] > packed[:-1]).all()):
        order, repeats = None, packed[:0]
    else:
        order = keys.argsort(packed).int()
        repeats = order[1:][packed[order].diff() == 0]
    if not len(repeats):
        sites.cache["order"] = order
    return repeats


def sorted_order(sites: Sites) -> Tensor | None:
    """The cached (N,) int32 rows of the sites in sorted order; None if they are known to be sorted as they stand."""
    if "order" not in sites.cache and len(repeats := repeated_rows(sites)):
        raise InputError(
            f"The cell {sites.coords[repeats[0]].tolist()} occurs more than once in coords. "
            "Merge the points of each cell first, with voxloom.ops.voxelize."
        )
    return sites.cache["order"]


def sorted_coords(sites: Sites) -> Tensor:
    order = sorted_order(sites)
    return sites.coords if order is None else sites.coords.index_select(0, order)


@untraced
def coarsen(sites: Sites, stride: Triple) -> tuple[Sites, Tensor]:
    """The cached, sorted cells `floor(coords / stride)`, and the (N,) row among them of each site's parent."""
    if ("coarse", stride) not in sites.cache:
        steps = (1, *stride)
        parents = sites.coords.div(keys.constant(steps, sites.coords), rounding_mode="floor")
        box = Box(*(tuple(value // step for value, step in zip(end, steps, strict=True)) for end in box_of(sites)))
        first, parent_of_site = keys.distinct_cells(parents, box)
        sites.cache["coarse", stride] = sorted_sites(parents[first], box), parent_of_site
    return sites.cache["coarse", stride]


@untraced
def reached_sites(sites: Sites, window: Window, shape: Triple, *, transposed: bool = False) -> Sites:
    """The sorted cells of a grid whose windows hold a site; if `transposed`, those that lie in a site's window."""
    (first, *_), (last, *_) = box_of(sites)
    if (last - first + 1) * math.prod(shape) >= keys.KEY_LIMIT:
        raise InputError(f"A batch of grids of {list(shape)} cells is too large to index. Use a smaller shape.")
    batch, *axes = sites.coords.T.to(torch.int64, memory_format=torch.contiguous_format)
    found = (batch - first)[None]
    for values, extent, *geometry in zip(axes, shape, *astuple(window), strict=True):
        reached = (_covered if transposed else _covering)(values, *geometry)
        missed = (found[:, None] < 0) | ((reached < 0) | (reached >= extent))
        found = (found[:, None] * extent + reached).masked_fill_(missed, -1).flatten(0, 1)
    rest, columns = keys.distinct(found.flatten()), list[Tensor]()
    for extent in reversed(shape):
        rest, columns = rest // extent, [rest % extent, *columns]
    box = Box((first, 0, 0, 0), (last, *(extent - 1 for extent in shape)))
    return sorted_sites(torch.stack([rest + first, *columns], dim=1).int(), box)


def _covered(values: Tensor, size: int, stride: int, padding: int, gap: int) -> Tensor:
    """(size, N): along one axis, the cells in the window of each of some cells."""
    return values * stride - padding + torch.arange(0, size * gap, gap, device=values.device)[:, None]


def _covering(values: Tensor, size: int, stride: int, padding: int, gap: int) -> Tensor:
    """(candidates, N): along one axis, the cells whose windows hold each of some cells, or else -1."""
    values = values + padding
    if gap == 1:  # Then only every `stride`-th offset can fit.
        offsets = values % stride + torch.arange(0, size, stride, device=values.device)[:, None]
    else:
        offsets = torch.arange(size, device=values.device)[:, None]
    starts = values - offsets * gap
    reached = starts // stride
    return reached.masked_fill_((offsets >= size) | (reached * stride != starts), -1)
