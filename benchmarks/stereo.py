"""Mesh a real scene from its colour alone, and score the mesh against the scene's fused depth.

Usage: python benchmarks/stereo.py [SCENE...]
"""

import sys
import time

import torch
from harness import DATA, hardware, report

from voxloom import read_scene
from voxloom.reconstruct import stereo_mesh
from voxloom.reconstruct.scoring import reference_mesh, score_mesh

GOALS = {"hololens_000": 0.55}


def main() -> None:
    print(f"{hardware()}; {torch.get_num_threads()} threads")
    for name in sys.argv[1:] or GOALS:
        wall, cpu = time.perf_counter(), time.process_time()
        mesh = stereo_mesh(read_scene(DATA / "scenes" / name, depth=False))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        scene = read_scene(DATA / "scenes" / name)
        scores = score_mesh(mesh, scene, reference_mesh(scene)).metrics
        report(f"{name}: F at 5 cm, of the whole mesh", scores["f_score_untrimmed"], GOALS.get(name))
        note = f"precision {scores['precision']:.3f}, recall {scores['recall']:.3f}"
        report("  of the part that depth could have measured", scores["f_score"], note=note)
        report("  CPU seconds", cpu, 300, at_most=True, note=f"{wall:.0f} s by the clock")


if __name__ == "__main__":
    main()
