"""Sparse convolution beside spconv and the processor's ceilings, on one real scan at 5 cm.

Comparisons use one thread and CPU time. `--threads` measures two threads against one instead, which needs idle cores.
`--ceilings` gives a fused layer in each type as a share of what `ceilings.py` measures.

Usage: python benchmarks/sparse_conv.py [SCAN.bin] [--channels N ...] [--threads | --ceilings] [--tiny]
"""

import time
from functools import partial
from pathlib import Path
from unittest import mock

import spconv.pytorch as spconv
import torch
from ceilings import PRECISIONS, TYPES, ceiling
from harness import DATA, arguments_of, best_times, check, hardware, lidar_sweep, report
from minkunet_peers import plain_pytorch
from spconv.core import ConvAlgo
from torch import Tensor

import voxloom
from voxloom.geometry.voxels import Sites
from voxloom.nn.precision import computing_in
from voxloom.ops.kernel_map import Window, submanifold_map
from voxloom.ops.runtime import keep_freed_memory

FORWARD_GOALS = {32: 2.5, 64: 2.0, 128: 1.5}
WINDOW = Window((3, 3, 3), padding=(1, 1, 1))


def compare_maps(coords: Tensor, shape: list[int], order: str, goal: float | None) -> None:
    def theirs() -> Tensor:
        size, one, zero = [3] * 3, [1] * 3, [0] * 3
        return spconv.ops.get_indice_pairs(coords, 1, shape, ConvAlgo.Native, size, one, one, one, zero, True)[2]

    pairs = submanifold_map(Sites(coords), WINDOW).bounds[-1]
    assert pairs == 2 * int(theirs()[:13].sum()) + len(coords), "the maps differ"
    times = best_times(
        {"ours": lambda: submanifold_map(Sites(coords), WINDOW), "spconv": theirs}, repeats=15, clock=time.process_time
    )
    note = f"{times['ours'] * 1e3:.1f} ms against {times['spconv'] * 1e3:.1f}"
    report(f"kernel map, {order} rows, times as fast as spconv", times["spconv"] / times["ours"], goal, note=note)


def compare_layers(coords: Tensor, shape: list[int], channels: int) -> None:
    features = torch.randn(len(coords), channels, requires_grad=True)
    gradient = torch.randn(len(coords), channels)
    ours = voxloom.nn.SubmanifoldConv3d(channels, channels, 3, bias=False)
    theirs = spconv.SubMConv3d(channels, channels, 3, bias=False, indice_key="shared")
    theirs.weight.data = ours.weight.data.permute(2, 0, 1).reshape(channels, 3, 3, 3, channels).contiguous()
    x = voxloom.SparseVoxels(coords, features)
    their_x = theirs(spconv.SparseConvTensor(features, coords, shape, 1)).replace_feature(features)

    def both_ways(layer: torch.nn.Module, voxels: object) -> tuple[Tensor, ...]:
        return torch.autograd.grad(layer(voxels).features, [features, layer.weight], gradient)

    check(ours(x).features, theirs(their_x).features)
    (our_input, our_weight), (their_input, their_weight) = both_ways(ours, x), both_ways(theirs, their_x)
    check(our_input, their_input)
    check(our_weight, their_weight.reshape(channels, 27, channels).permute(1, 2, 0))
    forward = torch.no_grad()(lambda: ours(x))
    calls = {
        "forward": forward,
        "their forward": torch.no_grad()(lambda: theirs(their_x)),
        "both": lambda: both_ways(ours, x),
        "their both": lambda: both_ways(theirs, their_x),
    }
    times = best_times(calls, clock=time.process_time)
    goal = FORWARD_GOALS.get(channels)
    for name, label, target in [("forward", "forward", goal), ("both", "forward and backward", goal and 1.6)]:
        note = f"{times[name] * 1e3:.1f} ms against {times[f'their {name}'] * 1e3:.1f}"
        report(f"{channels} channels, {label}, against spconv", times[f"their {name}"] / times[name], target, note=note)


@torch.no_grad()
def compare_with_ceilings(coords: Tensor, widths: list[int], tiny: bool) -> None:
    """Only products of real pairs count, though the time includes the norm, the ReLU and writing the output."""
    if not tiny:
        keep_freed_memory()
    peaks = {name: ceiling(name, 200_000 if tiny else 2_000_000) for name in TYPES}
    sites = voxloom.SparseVoxels(coords, torch.empty(len(coords), 0))
    pairs = submanifold_map(sites.sites, WINDOW).bounds[-1]
    for channels in widths:
        block = voxloom.nn.ConvBlock(voxloom.nn.SubmanifoldConv3d(channels, channels, bias=False)).eval()
        x = sites.with_features(torch.randn(len(coords), channels))
        with plain_pytorch():
            expected = block(block(x)).features
        for name, (spin, operations) in peaks.items():
            with computing_in(PRECISIONS[name], coords.device):
                hidden = block(x)  # As an earlier layer leaves its features.
                check(block(hidden).features, expected, 1e-4 if name == "float32" else 0.03)
                times = best_times({"layer": partial(block, hidden), "peak": spin}, repeats=5, clock=time.process_time)
            rate, peak = 2 * pairs * channels**2 / times["layer"], operations / times["peak"]
            goal = 0.8 if channels >= 64 and name == "float32" else None
            note = f"{rate / 1e9:.0f} GOP/s of {peak / 1e9:.0f}"
            report(f"{channels} channels, {name}, share of the ceiling", rate / peak, goal, note=note)


def compare_threads(coords: Tensor, channels: int) -> None:
    x = voxloom.SparseVoxels(coords, torch.randn(len(coords), channels, requires_grad=True))
    layer, gradient = voxloom.nn.SubmanifoldConv3d(channels, channels, bias=False), torch.randn_like(x.features)
    calls = {
        "forward": torch.no_grad()(lambda: [layer(x).features]),
        "forward and backward": lambda: torch.autograd.grad(layer(x).features, [x.features, layer.weight], gradient),
    }
    for label, call in calls.items():
        best, answers = {1: float("inf"), 2: float("inf")}, {}
        for threads in (2, 1, 2, 1):
            # Each count starts with untimed calls, so that neither pays for starting threads or for cold caches.
            torch.set_num_threads(threads)
            answers[threads] = call()
            best[threads] = min(best[threads], best_times({label: call}, repeats=max(3, 384 // channels))[label])
        assert all(map(torch.equal, answers[1], answers[2])), "the answers differ"
        note = f"{best[2] * 1e3:.1f} ms against {best[1] * 1e3:.1f}"
        report(f"{channels} channels, {label}, two threads", best[1] / best[2], 1.7, note=note)


@mock.patch.object(spconv.ops, "get_current_stream", lambda: 0)  # Its backward pass asks for one even on the CPU.
def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("scan", nargs="?", type=Path, default=DATA / "semantickitti/sequences/00/velodyne/000000.bin")
    parser.add_argument("--channels", nargs="+", type=int, default=list(FORWARD_GOALS))
    parser.add_argument("--threads", action="store_true")
    parser.add_argument("--ceilings", action="store_true")
    if parser.parse_args().tiny:
        parser.set_defaults(channels=[8])
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    coords = voxloom.ops.voxelize(lidar_sweep(options.tiny, options.scan)[:, :3], 0.5 if options.tiny else 0.05).coords
    coords = coords - coords.amin(dim=0)
    shape = (coords.amax(dim=0)[1:] + 1).tolist()
    print(f"{hardware()}; {len(coords)} voxels")
    if options.ceilings or options.tiny:
        compare_with_ceilings(coords, options.channels, options.tiny)
    if options.ceilings:
        return
    if options.threads:
        for channels in options.channels:
            compare_threads(coords, channels)
        return
    compare_maps(coords, shape, "sorted", 3.0)
    compare_maps(coords[torch.randperm(len(coords))], shape, "shuffled", None)
    for channels in options.channels:
        compare_layers(coords, shape, channels)


if __name__ == "__main__":
    main()
