import itertools
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from voxloom import Camera, Frame, InputError, NoResultError, read_scene
from voxloom.geometry.camera import look_at, pinhole
from voxloom.reconstruct import fuse
from voxloom.reconstruct.fusion import budget

WALL = Camera(pinhole(16, 16, 7.5, 5.5), torch.eye(4), 16, 12)


def ball_frames(centre=(0.0, 0.0, 0.0), radius=0.3):
    """A ball seen from all round, in front of a backdrop beyond 10 m. Its upper half is red, and has label 7."""
    centre = torch.tensor(centre, dtype=torch.float64)
    for offset in itertools.product((-1, 0, 1), repeat=3):
        if any(offset):
            eye = torch.tensor(offset).double() / np.linalg.norm(offset) * 1.5
            camera = Camera(pinhole(200, 200, 49.5, 49.5), look_at(centre + eye, centre), 100, 100)
            rays = camera.rays()
            a, b = rays.square().sum(dim=-1), rays @ eye
            depth = ((-b - (b * b - a * (eye @ eye - radius**2)).sqrt()) / a).nan_to_num(11)
            upper = eye[2] + rays[..., 2] * depth > 0
            yield Frame(camera, torch.stack([upper, ~upper, ~upper], dim=-1) * 255, depth, upper * 7)


def test_a_ball_is_closed_round_coloured_and_labelled():
    mesh = fuse(ball_frames(), 0.02).mesh()
    assert mesh.is_watertight()
    assert np.abs(np.linalg.norm(mesh.xyz, axis=1) - 0.3).max() < 0.01
    assert float(np.linalg.det(mesh.xyz[mesh.faces]).sum() / 6) == pytest.approx(4 / 3 * np.pi * 0.3**3, rel=0.06)
    upper, lower = mesh.xyz[:, 2] > 0.06, mesh.xyz[:, 2] < -0.06
    assert np.abs(mesh.colors[upper] - (1, 0, 0)).max() < 0.02
    assert set(mesh.fields["label"][upper]) == {7} and set(mesh.fields["label"][lower]) == {0}


def test_large_coordinates_lose_nothing():
    centre = (386341.853, 5819822.652, 34.5)
    mesh = fuse(ball_frames(centre), 0.02).mesh()
    assert np.abs(np.linalg.norm(mesh.xyz - centre, axis=1) - 0.3).max() < 0.01


def test_coarse_depth_gives_a_whole_wall_with_colours_in_place():
    color = torch.zeros(12, 16, 3, dtype=torch.uint8)
    color[:, 8:, 1] = 255
    mesh = fuse([Frame(WALL, color, torch.full((6, 8), 1.003))], 0.01).mesh()
    np.testing.assert_allclose(mesh.xyz[:, 2], 1.003, atol=1e-5, rtol=0)
    assert len(mesh.faces) / 2 * 0.01**2 == pytest.approx(0.75, rel=0.05)
    assert (mesh.colors[mesh.xyz[:, 0] > 0.005, 1] == 1).all() and not mesh.colors[mesh.xyz[:, 0] < -0.005].any()


def test_threads_and_reading_ahead_do_not_change_the_mesh(scenes):
    meshes = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        meshes.append(fuse(read_scene(scenes / "first"), 0.04).mesh())
    assert_close(*((mesh.xyz, mesh.faces, mesh.colors) for mesh in meshes), atol=0, rtol=0)


def test_memory_does_not_follow_the_number_of_frames(room):
    peaks = []
    for laps in (1, 1, 10):
        tracemalloc.start()
        fuse((replace(frame, depth=frame.depth.numpy().copy()) for _ in range(laps) for frame in room), 0.04)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


@pytest.mark.parametrize(
    ("depth", "size", "cause"),
    [(0.0, 0.02, "every depth is zero"), (1000.0, 0.02, "--depth-scale"), (0.1, 5, "too small")],
)
def test_no_surface_names_its_cause(depth, size, cause):
    with pytest.raises(NoResultError, match=cause):
        fuse([Frame(WALL, depth=torch.full((12, 16), depth))], size).mesh()


def test_a_voxel_size_too_fine_is_refused_with_one_that_fits(room, monkeypatch):
    monkeypatch.setattr(budget, "available_memory", lambda: 40e6)
    with pytest.raises(InputError, match="GB of memory") as refusal:
        fuse(room, 1e-4)
    assert len(fuse(room, float(re.search(r"--voxel-size (\S+)", str(refusal.value))[1])).mesh().faces)


def test_a_surface_that_outgrows_the_estimate_stops_before_memory_does(monkeypatch):
    monkeypatch.setattr(budget, "available_memory", lambda: 40e6)
    walk = (Frame(WALL.moved(look_at((step, 0, 0), (step, 1, 0))), depth=torch.ones(12, 16)) for step in range(999))
    with pytest.raises(InputError, match="--voxel-size"):
        fuse(walk, 0.02)


def test_the_real_cabinet_stands_on_the_floor(real_data):
    mesh = fuse(read_scene(real_data / "scenes" / "tum_fr3_cabinet")[::6], 0.04).mesh()
    assert abs(np.median(mesh.xyz[:, 2])) < 0.1
