"""Render the published layout field from samples inside its box alone, and from whole rays as the release does.

Usage: python benchmarks/field_rendering.py [--tiny]
"""

import argparse
import time

import torch
from harness import best_times, hardware, report

from voxloom.generate.layout.framing import Framing
from voxloom.generate.layout.network import LayoutGenerator, LayoutNetworkSettings
from voxloom.generate.layout.rendering import render


@torch.no_grad()
def main(count: int, repeats: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = LayoutGenerator(LayoutNetworkSettings(), Framing(), classes=8).eval()
    network.field.density.bias += 5  # Dense everywhere in the box, so that no sample there can be skipped.
    figures = network.draw(count)
    calls = {whole: lambda whole=whole: render(network.field, figures, whole_rays=whole) for whole in (False, True)}
    inside, whole = calls[False](), calls[True]()
    assert whole.thickness.max() > 0.7
    torch.testing.assert_close(vars(inside), vars(whole), atol=1e-5, rtol=1e-5)
    times = best_times({str(key): call for key, call in calls.items()}, repeats=repeats, clock=time.process_time)
    print(f"{hardware()}; one thread, {count} figures of 16x16 rays with 64 samples")
    note = f"{1000 * times['False']:.1f} ms against {1000 * times['True']:.1f} ms"
    report("whole rays' time over the box's", times["True"] / times["False"], 5, note=note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="one figure, to check the answers")
    main(*((1, 1) if parser.parse_args().tiny else (4, 5)))
