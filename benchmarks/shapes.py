"""The quality of fitted fields, with default settings. Repeating the command continues its runs.

python benchmarks/shapes.py --out runs/shapes [blub spot armadillo torus sphere rivals] | --tiny

`rivals` is spot again: with an eikonal term, fine-tuned by the paper's objective, and on tri-planes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness import DATA, hardware, report

import voxloom
from voxloom.cli.main import main
from voxloom.datasets.simulated.shapes import torus
from voxloom.geometry.sampling import sample_surface
from voxloom.models import evaluate

TINY = {
    "fit": "--preset sdf-small --model.levels 5 --model.coarsest 8 --model.finest 128 --model.table-bits 14 "
    "--model.width 32 --samples.points 2048 --samples.pool 65536 --steps 250",
    "refine": "--steps 100 --samples.pool 8192 --samples.points 1024 --resolution 48",
    "evolve": "--rounds 4 --resolution 32 --samples.pool 8192 --samples.points 1024 --steps 40",
}
TINY_SCORING = {"resolution": 48, "points": 10_000, "derivative_points": 500}


def command(*words: object, tiny: bool) -> None:
    """Run `voxloom shape WORDS`, and say how long it took if it started afresh."""
    fresh, wall, processor = not Path(str(words[3])).exists(), time.perf_counter(), time.process_time()
    assert main(["shape", *map(str, words), *(TINY[str(words[0])].split() if tiny else ())]) == 0
    if fresh:
        goal, note = 300 if words[0] == "fit" else None, f"{time.perf_counter() - wall:.0f} s on the clock"
        spent = time.process_time() - processor
        report(f"{Path(str(words[3])).name}: CPU seconds", spent, goal, at_most=True, note=note)


def fit_and_refine(path: Path, out: Path, tiny: bool = False) -> None:
    mesh, name, scoring = str(path), path.stem, TINY_SCORING if tiny else {}
    run, refined = out / name, out / f"{name}-refined"
    command("fit", mesh, "--out", run, tiny=tiny)
    command("refine", run, "--out", refined, tiny=tiny)
    result = evaluate(run, mesh, scoring | {"methods": ["polynomial", "autodiff"]})
    cleaned = evaluate(refined, mesh, scoring | {"methods": ["autodiff"]})
    before, after = result["metrics"], cleaned["metrics"]
    ours, plain = before["normal_error"], before["normal_error/autodiff"]
    report(f"{name}: volume IoU, %", 100 * before["iou"], 99)
    note = f"{result['pieces']} piece(s); the mesh has {result['true_pieces']}"
    report(f"{name}: error in the genus", abs(result["genus"] - result["true_genus"]), 0, at_most=True, note=note)
    report(f"{name}: polynomial normals, degrees", ours, 2.8, at_most=True)
    report(f"{name}: that over autodiff's", ours / plain, 0.333, at_most=True, note=f"autodiff {plain:.2f} degrees")
    note = f"genus {cleaned['genus']}, {cleaned['pieces']} piece(s)"
    report(f"{name}: autodiff after refining, degrees", after["normal_error"], 3.2, at_most=True, note=note)
    report(f"{name}: IoU lost by refining, %", 100 * (before["iou"] - after["iou"]), 0.5, at_most=True)
    assert min(before["iou"], after["iou"]) > 0.95 and max(ours, after["normal_error"]) < plain


def rivals(path: Path, out: Path, tiny: bool = False) -> None:
    """The paper's other ways to clean autodiff's normals, and its other grid."""
    plain, scoring = out / path.stem, (TINY_SCORING if tiny else {"points": 100_000}) | {"methods": ["autodiff"]}
    planes = ["--model.encoding", "triplane", *(["--model.resolution", 16, "--model.features", 4] if tiny else [])]
    runs = {
        "": ("fit", path),
        "-eikonal": ("fit", path, "--eikonal", 0.1),
        "-published": ("refine", plain, "--objective", "published"),
        "-triplanes": ("fit", path, *planes),
    }
    for ending, (action, source, *flags) in runs.items():
        run = out / f"{path.stem}{ending}"
        command(action, source, "--out", run, *flags, tiny=tiny)
        metrics = evaluate(run, str(path), scoring)["metrics"]
        report(f"{run.name}: autodiff normals, degrees", metrics["normal_error"], note=f"IoU {metrics['iou']:.4f}")
        assert metrics["iou"] > 0.8


def torus_curvature(path: Path, out: Path, tiny: bool = False) -> None:
    """Against the formula, for the torus whose axis and radii the mesh's bounding box gives."""
    command("fit", path, "--out", out / "torus", tiny=tiny)
    mesh = voxloom.read_mesh(path)
    low, high = torch.from_numpy(mesh.xyz).aminmax(dim=0)
    minor, axis = ((high - low) / 2).min(dim=0)
    major, points = (high - low).max() / 2 - minor, sample_surface(mesh, 2**14).xyz
    local = points - (low + high) / 2
    outward = (local.square().sum(dim=1) - local[:, axis].square()).sqrt() - major
    cosine = outward / torch.hypot(outward, local[:, axis])
    truth = (major + 2 * minor * cosine) / (2 * minor * (major + minor * cosine))
    errors = (voxloom.load(out / "torus").mean_curvature(points) / truth - 1).abs()
    note = f"95% of points within {errors.quantile(0.95):.1%}"
    report("torus: mean error in mean curvature, %", 100 * float(errors.mean()), 10, at_most=True, note=note)
    assert errors.mean() < 0.3


def shrinking_sphere(out: Path, tiny: bool = False) -> None:
    """r^2 = 1 - 4 t, so the radius is 0.6 at t = 0.16."""
    command("fit", "simulated:sphere", "--out", out / "sphere", tiny=tiny)
    command("evolve", out / "sphere", "--out", out / "sphere-flow", "--time", 0.16, tiny=tiny)
    paths = sorted((out / "sphere-flow").glob("frames/*.ply"))
    frames = [np.linalg.norm(voxloom.read_mesh(path).xyz, axis=1) for path in paths]
    errors = [radii / (1 - 0.64 * index / (len(frames) - 1)) ** 0.5 - 1 for index, radii in enumerate(frames)]
    note = f"the mean radius is within {max(abs(float(frame.mean())) for frame in errors):.2%}"
    worst = max(float(np.abs(frame).max()) for frame in errors)
    report("sphere: error in the radius at the worst vertex, %", 100 * worst, 2, at_most=True, note=note)
    assert len(frames) > 2 and worst < 0.1


def all_tiny(out: Path) -> None:
    voxloom.write_mesh(out / "torus.ply", torus())
    fit_and_refine(out / "torus.ply", out, tiny=True)
    rivals(out / "torus.ply", out, tiny=True)
    torus_curvature(out / "torus.ply", out, tiny=True)
    shrinking_sphere(out, tiny=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["blub", "spot", "armadillo", "torus", "sphere", "rivals"])
    parser.add_argument("--out", type=Path, default=Path("runs/shapes"))
    parser.add_argument("--tiny", action="store_true", help="small fields of generated shapes, to check the answers")
    arguments = parser.parse_args()
    print(hardware())
    if arguments.tiny:
        with tempfile.TemporaryDirectory() as folder:
            all_tiny(Path(folder))
    for shape in () if arguments.tiny else arguments.names:
        if shape == "sphere":
            shrinking_sphere(arguments.out)
        elif shape == "rivals":
            rivals(DATA / "meshes" / "spot.obj", arguments.out)
        else:
            measure = torus_curvature if shape == "torus" else fit_and_refine
            measure(DATA / "meshes" / f"{shape}.obj", arguments.out)
