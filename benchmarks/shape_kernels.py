"""`MeshDistance` against Open3D, and a hash grid's training step against plain PyTorch, on one thread.

python benchmarks/shape_kernels.py [sdf-small sdf blub spot armadillo bunny_scan] [--tiny]
"""

import time
from unittest import mock

import igl
import numpy as np
import open3d
import torch
import trimesh
from harness import DATA, arguments_of, best_times, hardware, report

import voxloom
from voxloom.geometry.sampling import sample_surface
from voxloom.ops.hash_grid import function
from voxloom.ops.runtime import keep_freed_memory
from voxloom.shape.networks import GridNetwork
from voxloom.shape.placement import place
from voxloom.shape.presets import PRESETS
from voxloom.shape.samples import distance_loss

QUERIES = {"uniform": 20_000, "near": 100_000}
STEPS = {"sdf-small": (PRESETS["sdf-small"][1].samples.points, 25), "sdf": (2**17, 2)}
"""Points and repeats. `sdf` has half its batch, to bound the memory of the reference."""


def compare_distances(name: str, mesh: voxloom.Mesh, queries: dict[str, int]) -> None:
    rng = np.random.default_rng(0)
    mesh = voxloom.Mesh(place(mesh.xyz, 1.0).mesh_to_cube(mesh).xyz.astype(np.float32), mesh.faces)
    xyz, faces = mesh.xyz, mesh.faces
    ours, scene = voxloom.ops.MeshDistance(xyz, faces), open3d.t.geometry.RaycastingScene(nthreads=1)
    scene.add_triangles(open3d.core.Tensor(xyz.astype(np.float32)), open3d.core.Tensor(faces.astype(np.uint32)))
    for kind, count in queries.items():
        near = np.asarray(sample_surface(mesh, count).xyz) + rng.normal(0, 0.01, (count, 3))
        points = (near if kind == "near" else rng.uniform(-1, 1, (count, 3))).astype(np.float32)
        calls = {
            "ours": lambda points=points: ours(points).numpy(),
            "open3d": lambda points=points: scene.compute_signed_distance(points, nthreads=1).numpy(),
        }
        found = calls["ours"]()
        np.testing.assert_allclose(abs(found), abs(calls["open3d"]()), atol=1e-4)
        times = best_times(calls, repeats=3, clock=time.process_time)
        note = f"{count / times['ours'] / 1e3:.0f}k queries a second"
        report(f"{name}, {kind}: times as fast as Open3D", times["open3d"] / times["ours"], 1.5, note=note)
        if name in ("bunny_scan", "ball"):
            exact = igl.winding_number(xyz, faces, points[:20_000].astype(np.float64)) > 0.5
            share = np.mean((found[:20_000] < 0) == exact)
            assert share > 0.99, "the signs differ"
            report(f"{name}, {kind}: % of signs exact", 100 * share, 99.9)


def compare_steps(preset: str, points: int, repeats: int) -> None:
    """The whole step: look-up, head, loss, backward pass and Adam. Both sides use PyTorch's fused Adam."""
    settings = PRESETS[preset][1]
    network, batch = GridNetwork(settings.model), 2 * torch.rand(points, 4) - 1
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def gradient() -> torch.Tensor:
        optimizer.zero_grad()
        distance_loss(network, batch, settings.loss).total.backward()
        return network.table.grad

    def plain_gradient() -> torch.Tensor:
        with mock.patch.object(function, "_kernels", lambda *_: None):
            return gradient()

    ours, theirs = gradient(), plain_gradient()
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()
    calls = {"ours": lambda: (gradient(), optimizer.step()), "plain": lambda: (plain_gradient(), optimizer.step())}
    times = best_times(calls, repeats=repeats, clock=time.process_time)
    note = f"{1e3 * times['ours']:.1f} ms"
    report(f"{preset} step, {points} points: times as fast as PyTorch", times["plain"] / times["ours"], 4, note=note)


def main() -> None:
    parser = arguments_of(__doc__)
    parser.add_argument("names", nargs="*", default=[*STEPS, "blub", "spot", "armadillo", "bunny_scan"])
    options = parser.parse_args()
    print(hardware())
    torch.set_num_threads(1)
    if options.tiny:
        ball = trimesh.creation.icosphere(2)
        compare_steps("sdf-small", 512, 1)
        compare_distances("ball", voxloom.Mesh(ball.vertices, ball.faces), dict.fromkeys(QUERIES, 500))
        return
    keep_freed_memory()
    for name in options.names:
        if name in STEPS:
            compare_steps(name, *STEPS[name])
        else:
            compare_distances(name, voxloom.read_mesh(DATA / "meshes" / f"{name}.obj"), QUERIES)


if __name__ == "__main__":
    main()
