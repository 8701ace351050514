"""Fused attention beside torch's, and `Linear` beside torch's, at the sizes of PTv3 and LitePT, on one thread.

torch's attention gets its runs ready in one dense batch, whereas ours also gathers and scatters the rows.

Usage: python benchmarks/attention.py [--tiny]
"""

import time

import torch
from ceilings import PRECISIONS, TYPES, ceiling
from harness import arguments_of, best_times, check, hardware, report
from torch.nn import functional

from voxloom.nn.linear import Linear
from voxloom.nn.precision import computing_in
from voxloom.ops.attention import attention, cut_into_runs
from voxloom.ops.runtime import keep_freed_memory


def compare_attention(runs: int, length: int, heads: int, width: int, peak: tuple) -> None:
    qkv, order = torch.randn(runs * length, 3, heads, width), torch.randperm(runs * length)
    cut = cut_into_runs(order, [len(order)], length)
    batch = qkv[order].view(runs, length, 3, heads, width).permute(2, 0, 3, 1, 4).contiguous()
    calls = {"ours": lambda: attention(qkv, cut), "torch": lambda: functional.scaled_dot_product_attention(*batch)}
    check(calls["ours"]()[order], calls["torch"]().transpose(1, 2).reshape(len(order), -1))
    times = best_times({**calls, "ceiling": peak[0]}, clock=time.process_time)
    rate = 4 * runs * length**2 * heads * width / times["ours"]
    note = f"{rate / 1e9:.0f} GFLOP/s, {rate * times['ceiling'] / peak[1]:.0%} of the ceiling"
    report(f"attention, heads of {width}, against torch", times["torch"] / times["ours"], 2, note=note)


def compare_linear(count: int, inputs: int, outputs: int, peaks: dict[str, tuple]) -> None:
    rows, layer, gelu = torch.randn(count, inputs), Linear(inputs, outputs), outputs > inputs

    def theirs() -> torch.Tensor:
        out = functional.linear(rows, layer.weight, layer.bias)
        return functional.gelu(out) if gelu else out

    for name, (spin, operations) in peaks.items():
        with computing_in(PRECISIONS[name], rows.device):
            calls = {"ours": lambda: layer(rows, gelu=gelu), "torch": theirs, "ceiling": spin}
            check(calls["ours"](), theirs(), 1e-4 if name == "float32" else 0.03)
            times = best_times(calls, repeats=4, clock=time.process_time)
        rate = 2 * count * inputs * outputs / times["ours"]
        note = f"{rate / 1e9:.0f} GOP/s, {rate * times['ceiling'] / operations:.0%} of the ceiling"
        label = f"Linear({inputs}, {outputs}){' and GELU' if gelu else ''}, {name}, against torch"
        report(label, times["torch"] / times["ours"], note=note)


@torch.no_grad()
def main() -> None:
    tiny = arguments_of(__doc__).parse_args().tiny
    if not tiny:
        keep_freed_memory()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(hardware())
    peaks = {name: ceiling(name, 200_000 if tiny else 2_000_000) for name in TYPES}
    for runs, length, heads, width in [(2, 50, 2, 18)] if tiny else [(4, 1024, 16, 16), (4, 1024, 14, 18)]:
        compare_attention(runs, length, heads, width, peaks["float32"])
    for sizes in [(300, 72, 80)] if tiny else [(60_000, 72, 72), (6000, 252, 1008), (6000, 1008, 252)]:
        compare_linear(*sizes, peaks)


if __name__ == "__main__":
    main()
