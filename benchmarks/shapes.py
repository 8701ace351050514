"""The quality of fitted fields, with default settings. Repeating the command continues its runs.

python benchmarks/shapes.py --out runs/shapes [blub spot armadillo torus sphere]
"""

import argparse
import time
from pathlib import Path

import torch
from harness import DATA, hardware, report

import voxloom
from voxloom.cli.main import main
from voxloom.geometry.sampling import sample_surface
from voxloom.models import evaluate


def command(*words: object) -> None:
    """Run `voxloom shape WORDS`, and say how long it took if it started afresh."""
    fresh, wall, processor = not Path(str(words[3])).exists(), time.perf_counter(), time.process_time()
    assert main(["shape", *map(str, words)]) == 0
    if fresh:
        goal, note = 300 if words[0] == "fit" else None, f"{time.perf_counter() - wall:.0f} s on the clock"
        spent = time.process_time() - processor
        report(f"{Path(str(words[3])).name}: CPU seconds", spent, goal, at_most=True, note=note)


def fit_and_refine(name: str, out: Path) -> None:
    mesh, run, refined = str(DATA / "meshes" / f"{name}.obj"), out / name, out / f"{name}-refined"
    command("fit", mesh, "--out", run)
    command("refine", run, "--out", refined)
    result = evaluate(run, mesh, {"methods": ["polynomial", "autodiff"]})
    cleaned = evaluate(refined, mesh, {"methods": ["autodiff"]})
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


def torus_curvature(out: Path) -> None:
    """Against the formula, for the torus whose axis and radii the mesh's bounding box gives."""
    path = DATA / "meshes" / "torus.obj"
    command("fit", path, "--out", out / "torus")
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


def shrinking_sphere(out: Path) -> None:
    """r^2 = 1 - 4 t, so the radius is 0.6 at t = 0.16."""
    command("fit", "simulated:sphere", "--out", out / "sphere")
    command("evolve", out / "sphere", "--out", out / "sphere-flow", "--time", 0.16)
    frames = [voxloom.read_mesh(path).xyz.norm(dim=1) for path in sorted((out / "sphere-flow").glob("frames/*.ply"))]
    errors = [radii / (1 - 0.64 * index / (len(frames) - 1)) ** 0.5 - 1 for index, radii in enumerate(frames)]
    note = f"the mean radius is within {max(abs(float(each.mean())) for each in errors):.2%}"
    worst = max(float(each.abs().max()) for each in errors)
    report("sphere: error in the radius at the worst vertex, %", 100 * worst, 2, at_most=True, note=note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["blub", "spot", "armadillo", "torus", "sphere"])
    parser.add_argument("--out", type=Path, default=Path("runs/shapes"))
    arguments = parser.parse_args()
    print(hardware())
    for shape in arguments.names:
        special = {"torus": torus_curvature, "sphere": shrinking_sphere}.get(shape)
        special(arguments.out) if special else fit_and_refine(shape, arguments.out)
