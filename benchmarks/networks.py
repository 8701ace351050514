"""Whole networks on one CPU thread, maps included, on one real scan at 5 cm. Memory is read from Linux's /proc.

Usage: python benchmarks/networks.py [inference] [packing] [stand-in] [training] [training-small] [scaling] [--tiny]
"""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from harness import arguments_of, best_times, check, hardware, lidar_sweep, report
from minkunet_peers import SpconvUNet, plain_pytorch
from torch import Tensor

import voxloom
import voxloom.compat.spconv as stand_in
from voxloom.ops.sparse_conv import weight_cache
from voxloom.ops.sparse_conv.packing import pack
from voxloom.segment.backbones.minkunet import MinkUNet, NetworkSettings, build_network

FULL = NetworkSettings(dropout=0.0)
SMALL = replace(FULL, stem=16, encoder=(32, 48, 64, 96), decoder=(64, 48, 32, 32), blocks=1)
NARROW = replace(FULL, encoder=(32, 48, 64, 96), decoder=(96, 64, 48, 32), blocks=1)
CLASSES = 19


def read_scan(tiny: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Sorted coordinates, their features, and the order in which the sensor saw them."""
    points = lidar_sweep(tiny)
    cells = voxloom.ops.voxelize(points[:, :3], 0.5 if tiny else 0.05)
    return cells.coords - cells.coords.amin(dim=0), torch.from_numpy(points)[cells.first], cells.first.argsort()


def settled(settings: NetworkSettings, coords: Tensor, features: Tensor) -> MinkUNet:
    """Random weights with the batch statistics of part of the scan, so that the deepest layers matter to the output."""
    network = build_network(settings, features.shape[1], CLASSES)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = None
    with torch.no_grad():
        network(voxloom.SparseVoxels(coords[:8000], features[:8000]))
    return network.eval()


def race(calls: dict[str, Callable[[], Tensor]], repeats: int) -> tuple[dict[str, float], dict[str, Tensor]]:
    """The best CPU time and the answer of each call."""
    answers: dict[str, Tensor] = {}
    kept = {name: lambda name=name: answers.update({name: calls[name]()}) for name in calls}
    return best_times(kept, repeats=repeats, clock=time.process_time), answers


def peak_megabytes(call: Callable[[], object]) -> float:
    """How far a call raises resident memory."""

    def read(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    call()
    return read("VmHWM") - before


def race_after_weighing(calls: dict[str, Callable[[], Tensor]], repeats: int) -> tuple[dict, dict, dict]:
    """Best CPU times, peak memory and answers. These calls are long, so the first round also serves to warm up."""
    times, answers = dict.fromkeys(calls, float("inf")), {}
    memory = {name: peak_megabytes(lambda name=name: answers.update({name: calls[name]()})) for name in calls}
    for name in [*calls] * repeats:
        start = time.process_time()
        calls[name]()
        times[name] = min(times[name], time.process_time() - start)
    return times, memory, answers


@torch.no_grad()
def inference(full: NetworkSettings, coords: Tensor, features: Tensor, _: Tensor) -> None:
    import spconv.pytorch as spconv

    network = settled(full, coords, features)
    peer = SpconvUNet(network, spconv).eval()
    calls = {
        "ours": lambda: network(voxloom.SparseVoxels(coords, features)).logits,
        "spconv": lambda: peer(coords, features),
    }
    times, answers = race(calls, 2)
    note = f"{times['ours']:.2f} s against {times['spconv']:.2f}; error {check(answers['ours'], answers['spconv']):.1g}"
    report("full MinkUNet inference, against spconv", times["spconv"] / times["ours"], 2, note=note)


def packing(full: NetworkSettings, *_: Tensor) -> None:
    """Packing a full-size network's weights and reading them once, as a layer does, with and without the cache."""
    ours = [each.detach() for each in build_network(full, 4, CLASSES).parameters() if each.ndim == 3]
    theirs = [each.permute(2, 0, 1).contiguous().permute(1, 2, 0) for each in ours]
    for label, weights in [("spconv's layout", theirs), ("our layout", ours)]:
        ways = {"afresh": pack, "cached": lambda weight: weight_cache.packed(weight, pack)}
        calls = {
            name: lambda way=way, weights=weights: sum(torch.from_numpy(way(each)).max() for each in weights)
            for name, way in ways.items()
        }
        times, answers = race(calls, 5)
        check(*answers.values())
        note = f"{times['cached'] * 1e3:.0f} ms against {times['afresh'] * 1e3:.0f}"
        report(f"cached weights against packing them, {label}", times["afresh"] / times["cached"], note=note)


@torch.no_grad()
def through_the_stand_in(_: NetworkSettings, coords: Tensor, features: Tensor, seen: Tensor) -> None:
    import spconv.pytorch as spconv

    network = settled(NARROW, coords, features)
    cases = [("", False, slice(None)), (", norms by hand", True, slice(None)), (", unsorted rows", False, seen)]
    for label, by_hand, order in cases:
        ours, peer = (SpconvUNet(network, library, by_hand=by_hand).eval() for library in (stand_in, spconv))
        inputs = coords[order], features[order]
        times, answers = race({"ours": lambda n=ours, x=inputs: n(*x), "spconv": lambda n=peer, x=inputs: n(*x)}, 3)
        note = f"{times['ours']:.2f} s against {times['spconv']:.2f}; error {check(*answers.values()):.1g}"
        report(f"stand-in U-Net against spconv{label}", times["spconv"] / times["ours"], 2, note=note)


def training(settings: NetworkSettings, label: str, coords: Tensor, features: Tensor, repeats: int) -> None:
    """Gradients and an AdamW update at a learning rate of zero, so that every step has the same answer."""
    network, labels = settled(settings, coords, features).train(), torch.randint(CLASSES, (len(coords),))
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.0, fused=True)

    def step(count: int = len(coords)) -> Tensor:
        logits = network(voxloom.SparseVoxels(coords[:count], features[:count])).logits
        torch.nn.functional.cross_entropy(logits, labels[:count]).backward()
        gradient = torch.cat([each.grad.flatten()[:100] for each in network.parameters()])
        optimizer.step()
        optimizer.zero_grad()
        return gradient

    step(500)
    calls = {"reference": plain_pytorch()(step), "ours": step}
    times, memory, answers = race_after_weighing(calls, repeats)
    check(answers["ours"], answers["reference"], 2e-2)  # Rounding flips a few ReLUs, and gradients jump with them.
    note = f"{times['ours']:.2f} s against {times['reference']:.2f}"
    report(f"{label} training step, against the reference", times["reference"] / times["ours"], 2, note=note)
    note = f"{memory['ours']:.0f} MB against {memory['reference']:.0f}"
    report(f"{label} training step, its memory", memory["ours"] / memory["reference"], 1, at_most=True, note=note)


@torch.no_grad()
def scaling(_: NetworkSettings, coords: Tensor, features: Tensor, _seen: Tensor) -> None:
    """One scene of ten copies of the scan, too far apart to meet.

    The single scan runs ten times in a turn, since the best of a short call would catch quiet moments that a long one
    cannot.
    """
    network, shift = settled(SMALL, coords, features), torch.tensor([0, 8192, 0, 0], dtype=torch.int32)
    wide = torch.cat([coords + index * shift for index in range(10)]), features.repeat(10, 1)

    def predict(inputs: tuple[Tensor, Tensor], count: int) -> Tensor:
        for _ in range(count):
            logits = None  # The last answer is no part of this call's memory.
            logits = network(voxloom.SparseVoxels(*inputs)).logits
        return logits

    calls = {"one": lambda: predict((coords, features), 10), "ten": lambda: predict(wide, 1)}
    times, memory, answers = race_after_weighing(calls, 2)
    times["one"] /= 10
    check(answers["ten"], answers["one"].repeat(10, 1))
    for what, figures, unit in [("time", times, "s"), ("memory", memory, "MB")]:
        note = f"{figures['ten']:.4g} {unit} against {figures['one']:.3g}"
        report(f"ten times the voxels, {what}", figures["ten"] / figures["one"], 11, at_most=True, note=note)


PARTS = {
    "inference": inference,
    "packing": packing,
    "stand-in": through_the_stand_in,
    "training": lambda full, coords, features, _: training(full, "full MinkUNet", coords, features, 2),
    "training-small": lambda _, coords, features, _seen: training(SMALL, "minkunet-small", coords, features, 3),
    "scaling": scaling,
}


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("parts", nargs="*")
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    full = SMALL if options.tiny else FULL
    torch.set_num_threads(1)
    scan = read_scan(options.tiny)
    print(f"{hardware()}; {len(scan[0])} voxels")
    for name in options.parts or PARTS:
        torch.manual_seed(0)
        PARTS[name](full, *scan)


if __name__ == "__main__":
    main()
