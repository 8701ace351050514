"""Building kernel maps, and caching them on the sites that they belong to."""

import torch
from torch import Tensor

from voxloom.geometry.tracing import untraced
from voxloom.geometry.voxels import Sites
from voxloom.ops.kernel_map import cpu, gpu, reference
from voxloom.ops.kernel_map.cpu import match_parents
from voxloom.ops.kernel_map.pairs import KernelMap, Side
from voxloom.ops.kernel_map.sites import box_of, coarsen, sorted_coords, sorted_order
from voxloom.ops.kernel_map.window import Window
from voxloom.ops.spatial import Box, keys


@untraced
def submanifold_map(sites: Sites, window: Window) -> KernelMap:
    """The cached map from some sites onto themselves."""
    if ("same", window) not in sites.cache:
        sites.cache["same", window] = build_map(sites, sites, window)
    return sites.cache["same", window]


@untraced
def strided_map(sites: Sites, window: Window) -> tuple[Sites, KernelMap]:
    """The parents of some sites, and the cached map onto them."""
    coarse, parents = coarsen(sites, window.stride)
    if ("down", window) not in sites.cache:
        if parents.is_cpu and window == Window(window.stride, window.stride):
            sites.cache["down", window] = _map_onto_parents(sites, parents, len(coarse), window)
        else:
            sites.cache["down", window] = build_map(sites, coarse, window)
    return coarse, sites.cache["down", window]


def _map_onto_parents(sites: Sites, parents: Tensor, count: int, window: Window) -> KernelMap:
    """Where windows tile the grid, a cell meets only its parent, so there is nothing to search for."""
    order = sorted_order(sites)
    sorted_parents = parents if order is None else parents.index_select(0, order)
    source_ranks, target_ranks, starts = match_parents(sorted_coords(sites), sorted_parents, window.stride)
    return KernelMap(Side(source_ranks, order, len(sites)), Side(target_ranks, None, count), starts)


@untraced
def build_map(source: Sites, target: Sites, window: Window) -> KernelMap:
    """The map of `window` between any two sets of sites."""
    source_order, target_order = sorted_order(source), sorted_order(target)
    if len(source) and len(target):
        source_ranks, target_ranks, starts = _match(source, target, window)
    else:
        source_ranks = target_ranks = source.coords.new_empty(0)
        starts = source.coords.new_zeros(window.volume + 1, dtype=torch.int64)
    return KernelMap(
        Side(source_ranks, source_order, len(source)), Side(target_ranks, target_order, len(target)), starts
    )


@untraced
def rows_around(sites: Sites, cells: Tensor, size: int) -> Tensor:
    """(size ** 3, M) rows of some sites, or -1, in the cubes whose lowest corners are any (M, 4) int64 cells."""
    window, (low, high) = Window((size, size, size)), box_of(sites)
    box = Box(tuple(value - size for value in low), tuple(value + 1 for value in high))
    cells = cells.clamp(keys.constant(box.low, cells), keys.constant(box.high, cells))
    (sources, corners), steps = keys.pack([sorted_coords(sites).long(), cells], (0, *window.reach), box)
    ranks, hit = reference.search(sources, corners, window.shifts(steps))
    order = sorted_order(sites)
    return (ranks if order is None else order[ranks]).masked_fill_(~hit, -1)


def _match(source: Sites, target: Sites, window: Window) -> tuple[Tensor, Tensor, Tensor]:
    """Pack the sources and the lowest corner of each target's window into keys of one layout, and pair them up."""
    cells, reach = sorted_coords(source), (0, *window.reach)
    stride, padding = (1, *window.stride), (0, *window.padding)
    symmetric = source is target and window.centred
    if symmetric:
        (sources,), steps = keys.pack([cells], reach, box_of(source))
        corners = sources - sum(pad * step for pad, step in zip(padding, steps, strict=True))
    else:
        lowest = sorted_coords(target).to(torch.int64)
        lowest = lowest * keys.constant(stride, lowest) - keys.constant(padding, lowest)
        box = Box(*(tuple(v * s - p for v, s, p in zip(end, stride, padding, strict=True)) for end in box_of(target)))
        (sources, corners), steps = keys.pack([cells.to(torch.int64), lowest], reach, box.joined(box_of(source)))
    return (cpu if sources.is_cpu else gpu).match(sources, corners, window, steps, symmetric)
