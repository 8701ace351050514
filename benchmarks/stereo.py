"""Mesh a real scene by multi-view stereo, and score the mesh against the scene's fused depth.

Usage: python benchmarks/stereo.py [SCENE...] | --tiny
"""

import sys
import time

import torch
from harness import DATA, hardware, report

from voxloom import Frame, read_scene
from voxloom.datasets.simulated.rooms import Room
from voxloom.reconstruct import stereo_mesh
from voxloom.reconstruct.scoring import reference_mesh, score_mesh

GOALS = {"hololens_000": 0.55}


def measure(name, photographs, with_depth) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    mesh = stereo_mesh(photographs)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    scores = score_mesh(mesh, with_depth, reference_mesh(with_depth)).metrics
    report(f"{name}: F at 5 cm, of the whole mesh", scores["f_score_untrimmed"], GOALS.get(name))
    note = f"precision {scores['precision']:.3f}, recall {scores['recall']:.3f}"
    report("  of the part that depth could have measured", scores["f_score"], note=note)
    report("  CPU seconds", cpu, 300, at_most=True, note=f"{wall:.0f} s by the clock")
    return scores


def main() -> None:
    print(f"{hardware()}; {torch.get_num_threads()} threads")
    if sys.argv[1:] == ["--tiny"]:
        room = Room(1, 64, 128)[:8]
        scores = measure("a simulated room", [Frame(frame.camera, frame.color) for frame in room], room)
        assert scores["f_score_untrimmed"] > 0.45 and scores["abs_rel"] < 0.05, scores
        return
    for name in sys.argv[1:] or GOALS:
        measure(name, read_scene(DATA / "scenes" / name, depth=False), read_scene(DATA / "scenes" / name))


if __name__ == "__main__":
    main()
