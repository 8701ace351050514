"""Mesh a real scene by multi-view stereo, and score the mesh against the scene's fused depth.

With --against, another version of voxloom does the same. Times leave out imports and compilation.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from harness import DATA, arguments_of, hardware, report

from voxloom import Frame, read_mesh, read_scene
from voxloom.datasets.simulated.rooms import Room
from voxloom.reconstruct import stereo_mesh
from voxloom.reconstruct.scoring import reference_mesh, score_mesh, whole_mesh_scores

DEPTH_SCALES = {"tum_fr3_cabinet": 5000}
TIMED = """
import sys, time, voxloom
scene = voxloom.read_scene(sys.argv[1], depth=False)
voxloom.reconstruct.stereo_mesh(scene[:8], image_size=128)
start = time.process_time()
mesh = voxloom.reconstruct.stereo_mesh(scene)
print(time.process_time() - start)
voxloom.write_mesh(sys.argv[2], mesh)
"""


def timed(scene: Path, out: Path, source: Path | None) -> float:
    """The CPU seconds of stereo, in a process of its own."""
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    return float(subprocess.check_output([sys.executable, "-c", TIMED, scene, out], env=environment))


def measure(name: str, against: Path | None, folder: Path) -> None:
    scene = DATA / "scenes" / name
    reference = reference_mesh(read_scene(scene, depth_scale=DEPTH_SCALES.get(name)))
    results = []
    for title, source in [(name, None)] + ([("  the other version", against)] if against else []):
        seconds = timed(scene, folder / "mesh.ply", source)
        scores = whole_mesh_scores(read_mesh(folder / "mesh.ply"), reference)
        note = f"precision {scores['precision']:.3f}, recall {scores['recall']:.3f}; {seconds:.1f} CPU seconds"
        report(f"{title}: F at 5 cm, of the whole mesh", scores["f_score"], note=note)
        results.append((seconds, scores["f_score"]))
    if against:
        (seconds, score), (other_seconds, other_score) = results
        report("  times as fast", other_seconds / seconds, 2)
        report("  gain in F", score - other_score, 0)


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("scenes", nargs="*", default=["hololens_000"])
    parser.add_argument("--against", type=Path, metavar="SRC", help="the folder that holds its package")
    arguments = parser.parse_args()
    print(f"{hardware()}; {torch.get_num_threads()} threads")
    if arguments.tiny:
        room = Room(1, 64, 128)[:8]
        mesh = stereo_mesh([Frame(frame.camera, frame.color) for frame in room])
        scores = score_mesh(mesh, room, reference_mesh(room)).metrics
        report("a simulated room: F at 5 cm, of the whole mesh", scores["f_score_untrimmed"])
        assert scores["f_score_untrimmed"] > 0.45 and scores["abs_rel"] < 0.05, scores
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.scenes:
            measure(name, arguments.against, Path(folder))


if __name__ == "__main__":
    main()
