"""Fusion against Open3D, marching cubes against scikit-image, and fusion's memory on a long capture.

Usage: python benchmarks/fusion.py [fusion] [cubes] [memory] [--threads N] [--scenes NAME...] [--tiny]
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

from harness import DATA, best_times, hardware, report

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=["fusion", "cubes", "memory"])
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--scenes", nargs="+", default=["7scenes_redkitchen", "hololens_000"])
parser.add_argument("--tiny", action="store_true", help="a simulated room and a small grid, to check the answers")
parser.add_argument("--laps", type=int, help=argparse.SUPPRESS)
arguments = parser.parse_args()
REPEATS = 1 if arguments.tiny else arguments.repeats
os.environ["OMP_NUM_THREADS"] = str(arguments.threads)  # Both libraries read it when they are imported.
CLOCK = time.process_time if arguments.threads == 1 else time.perf_counter


def open3d_fuser(frames, voxel_size, shift=0.5):
    """A call that fuses and meshes as we do by default: up to 10 m, truncated at three voxels, in 8^3 blocks.

    These scenes put pixel centres at whole numbers, but Open3D rounds a projection down to find its pixel. Moving its
    principal point by half a pixel gives both libraries the same rays.
    """
    import open3d as o3d

    tensor, image = o3d.core.Tensor, o3d.t.geometry.Image
    shifted = [[0, 0, shift], [0, 0, shift], [0, 0, 0]]
    inputs = [
        (
            image(tensor((frame.depth * 1000).round().numpy().astype("uint16"))),
            image(tensor(frame.color.numpy())),
            tensor(frame.depth_camera.intrinsics.numpy() + shifted),
            tensor(frame.camera.intrinsics.numpy() + shifted),
            tensor(frame.depth_camera.world_from_camera.inverse().contiguous().numpy()),
        )
        for frame in frames
    ]
    blocks = [1000]

    def run():
        kinds = ("tsdf", "weight", "color"), (o3d.core.float32,) * 3, (1, 1, 3)
        grid = o3d.t.geometry.VoxelBlockGrid(*kinds, voxel_size, 8, blocks[0])
        for depth, color, depth_lens, color_lens, pose in inputs:
            touched = grid.compute_unique_block_coordinates(depth, depth_lens, pose, 1000.0, 10.0, 3.0)
            grid.integrate(touched, depth, color, depth_lens, color_lens, pose, 1000.0, 10.0, 3.0)
        blocks[0] = 2 * grid.hashmap().size()  # From the warm-up on, its table never has to grow.
        return grid.extract_triangle_mesh(weight_threshold=0.5).vertex.positions.numpy()

    return run


def compare_fusion(name, frames, size):
    from voxloom.metrics.surface import match_points
    from voxloom.reconstruct import fuse

    found, peer = {}, open3d_fuser(frames, size)
    calls = {
        "ours": lambda: found.update(ours=fuse(frames, size).mesh(min_views=1).xyz),
        "open3d": lambda: found.update(open3d=peer()),
    }
    times = best_times(calls, repeats=REPEATS, clock=CLOCK)
    note = f"{times['ours']:.2f} s against {times['open3d']:.2f} s"
    report(f"{name}, {size * 100:g} cm: times as fast as Open3D", times["open3d"] / times["ours"], 2, note=note)
    agreement = match_points(found["ours"], found["open3d"]).metrics(size)["f_score"]
    report("  F against its mesh, at one voxel", agreement, 0.98)
    unmoved = match_points(found["ours"], open3d_fuser(frames, size, 0.0)()).metrics(size)
    report("  the same, with its rays half a pixel off ours", unmoved["f_score"])
    assert agreement > 0.95, "the two libraries' meshes differ"


def simulated_room():
    from voxloom.datasets.simulated.rooms import Room

    return Room(1, 24, 96)


def tiny_fusion():
    from voxloom.ops import MeshDistance
    from voxloom.reconstruct import fuse

    room = simulated_room()
    volume = fuse(room, 0.05)
    error = float(MeshDistance(room.xyz, room.faces)(volume.mesh(min_views=1).xyz).abs().median())
    report("simulated room: median distance from the truth, cm", 100 * error)
    assert volume.frames == len(room) and error < 0.005
    if importlib.util.find_spec("open3d"):  # It has no wheels for the newest Pythons.
        compare_fusion("simulated room", list(room), 0.05)


def fusion():
    from voxloom import read_scene

    if arguments.tiny:
        return tiny_fusion()
    for name in arguments.scenes:
        frames = list(read_scene(DATA / "scenes" / name))
        for size in (0.02, 0.04):
            compare_fusion(name, frames, size)


def cubes():
    import numpy as np
    from skimage import measure

    from voxloom import Mesh
    from voxloom.ops import marching_cubes

    side = 48 if arguments.tiny else 256
    x, y, z = (axis - side / 2 for axis in np.ogrid[:side, :side, :side])
    sphere = (np.sqrt((x + 0.6) ** 2 + (y + 0.3) ** 2 + (z + 0.8) ** 2) - 100 * side / 256).astype(np.float32)
    found = {}
    calls = {
        "ours": lambda: found.update(ours=[part.numpy() for part in marching_cubes(sphere)]),
        "theirs": lambda: found.update(theirs=measure.marching_cubes(sphere, 0.0)[:2]),
    }
    times = best_times(calls, repeats=REPEATS, clock=CLOCK)
    note = f"{times['ours'] * 1000:.0f} ms against {times['theirs'] * 1000:.0f} ms"
    report(f"{side}^3 sphere: times as fast as scikit-image", times["theirs"] / times["ours"], 5, note=note)
    ours, theirs = (measure.mesh_surface_area(*found[name]) for name in ("ours", "theirs"))
    report("  difference in area, %", 100 * abs(ours / theirs - 1), 0.1, at_most=True)
    assert abs(ours / theirs - 1) < 0.01 and Mesh(*found["ours"]).is_watertight()


def memory():
    command = [sys.executable, __file__, "--threads", str(arguments.threads), *["--tiny"] * arguments.tiny, "--laps"]
    once, tenfold = (float(subprocess.check_output([*command, laps])) for laps in ("1", "10"))
    note = f"{tenfold:.0f} MB against {once:.0f} MB"
    report("peak memory with ten times the frames, as a ratio", tenfold / once, 1.2, at_most=True, note=note)
    assert tenfold < 1.5 * once, "memory follows the number of frames"


def walk_laps():
    """Print the peak megabytes of a process that reads the kitchen from disk again and again."""
    from voxloom import read_scene
    from voxloom.reconstruct import fuse

    if arguments.tiny:
        fuse((frame for _ in range(arguments.laps) for frame in simulated_room()), 0.05).mesh(min_views=1)
    else:
        scene = read_scene(DATA / "scenes" / "7scenes_redkitchen")
        fuse(scene.select([*range(len(scene))] * arguments.laps), 0.02).mesh(min_views=1)
    status = Path("/proc/self/status").read_text().splitlines()  # getrusage would count the parent's peak too.
    print(next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000)


if __name__ == "__main__":
    if arguments.laps:
        walk_laps()
    else:
        print(f"{hardware()}; {arguments.threads} threads")
        for part in arguments.parts:
            {"fusion": fusion, "cubes": cubes, "memory": memory}[part]()
