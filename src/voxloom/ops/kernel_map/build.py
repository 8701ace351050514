"""Building kernel maps, and caching them on the sites that they belong to."""

import itertools
import math
from dataclasses import astuple, dataclass

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.voxels import Sites
from voxloom.ops import keys
from voxloom.ops.kernel_map import cpu, reference
from voxloom.ops.kernel_map.pairs import KernelMap, Side

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Window:
    """Output cell o reads input cells `o * stride - padding + k * dilation`, for k in `range(size)`, on each axis."""

    size: Triple
    stride: Triple = (1, 1, 1)
    padding: Triple = (0, 0, 0)
    dilation: Triple = (1, 1, 1)

    @property
    def volume(self) -> int:
        return math.prod(self.size)

    @property
    def reach(self) -> tuple[int, ...]:
        return tuple((size - 1) * gap for size, gap in zip(self.size, self.dilation, strict=True))

    @property
    def centred(self) -> bool:
        """Whether the middle offset of every output is the input cell with the same coordinates."""
        odd = all(size % 2 for size in self.size)
        return odd and self.stride == (1, 1, 1) and self.reach == tuple(2 * pad for pad in self.padding)


def submanifold_map(sites: Sites, window: Window) -> KernelMap:
    """The cached map from some sites onto themselves."""
    if ("same", window) not in sites.cache:
        sites.cache["same", window] = build_map(sites, sites, window)
    return sites.cache["same", window]


def coarsen(sites: Sites, stride: Triple) -> tuple[Sites, Tensor]:
    """The cached, sorted cells `floor(coords / stride)`, and the (N,) row among them of each site's parent."""
    if ("coarse", stride) not in sites.cache:
        parents = sites.coords.div(sites.coords.new_tensor((1, *stride)), rounding_mode="floor")
        first, parent_of_site = keys.distinct_cells(parents)
        sites.cache["coarse", stride] = Sites(parents[first], {"order": None}), parent_of_site
    return sites.cache["coarse", stride]


def strided_map(sites: Sites, window: Window) -> tuple[Sites, KernelMap]:
    """The parents of some sites, and the cached map onto them."""
    coarse, _ = coarsen(sites, window.stride)
    if ("down", window) not in sites.cache:
        sites.cache["down", window] = build_map(sites, coarse, window)
    return coarse, sites.cache["down", window]


def reached_sites(sites: Sites, window: Window, shape: Triple, *, transposed: bool = False) -> Sites:
    """The sorted cells of a grid whose windows hold a site; if `transposed`, those that lie in a site's window."""
    cells = sites.coords
    for axis, (size, stride, padding, gap, extent) in enumerate(zip(*astuple(window), shape, strict=True), start=1):
        shifts = torch.arange(size, dtype=cells.dtype, device=cells.device) * gap - padding
        if transposed:
            reached = cells[:, axis, None] * stride + shifts
        else:
            shifted = cells[:, axis, None] - shifts
            reached = shifted.div(stride, rounding_mode="floor")
            reached = reached.masked_fill_(reached * stride != shifted, -1)
        rows, offsets = ((reached >= 0) & (reached < extent)).nonzero(as_tuple=True)
        grew, cells = len(rows) > 2 * len(sites), cells.index_select(0, rows)
        cells[:, axis] = reached[rows, offsets]
        if grew or axis == 3:
            cells = cells.index_select(0, keys.distinct_cells(cells)[0])
    return Sites(cells, {"order": None})


def build_map(source: Sites, target: Sites, window: Window) -> KernelMap:
    """The map of `window` between any two sets of sites."""
    source_order, target_order = sorted_order(source), sorted_order(target)
    if len(source) and len(target):
        source_ranks, target_ranks, counts = _match(source, target, window)
    else:
        source_ranks = target_ranks = source.coords.new_empty(0)
        counts = [0] * window.volume
    return KernelMap(
        Side(source_ranks, source_order, len(source)),
        Side(target_ranks, target_order, len(target)),
        (0, *itertools.accumulate(counts)),
    )


def sorted_order(sites: Sites) -> Tensor | None:
    """The cached (N,) int32 rows of the sites in sorted order; None if they are sorted as they stand."""
    if "order" not in sites.cache:
        (packed,), _ = keys.pack([sites.coords])
        order = None
        if not bool((packed[1:] > packed[:-1]).all()):
            order = keys.argsort(packed)
            repeats = order[1:][packed[order].diff() == 0]
            if len(repeats):
                raise InputError(
                    f"The cell {sites.coords[repeats[0]].tolist()} occurs more than once in coords. "
                    "Merge the points of each cell first, with voxloom.ops.voxelize."
                )
            order = order.int()
        sites.cache["order"] = order
    return sites.cache["order"]


def _sorted_coords(sites: Sites) -> Tensor:
    order = sorted_order(sites)
    return sites.coords if order is None else sites.coords.index_select(0, order)


def _match(source: Sites, target: Sites, window: Window) -> tuple[Tensor, Tensor, list[int]]:
    cells, reach = _sorted_coords(source), (0, *window.reach)
    symmetric = source is target and window.centred
    if symmetric:
        (sources,), steps = keys.pack([cells], reach)
        corners = sources - sum(pad * step for pad, step in zip(window.padding, steps[1:], strict=True))
    else:
        lowest = _sorted_coords(target).to(torch.int64)
        lowest = lowest * lowest.new_tensor((1, *window.stride)) - lowest.new_tensor((0, *window.padding))
        (sources, corners), steps = keys.pack([cells.to(torch.int64), lowest], reach)
    columns = [
        x * window.dilation[0] * steps[1] + y * window.dilation[1] * steps[2]
        for x in range(window.size[0])
        for y in range(window.size[1])
    ]
    match = cpu.match if sources.device.type == "cpu" else reference.match
    return match(sources, corners, columns, window.size[2], window.dilation[2], symmetric)
