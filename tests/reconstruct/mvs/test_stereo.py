import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from voxloom import Camera, Frame, NoResultError, read_scene
from voxloom.datasets.simulated.rooms import Room
from voxloom.geometry.camera import look_at, pinhole
from voxloom.metrics.surface import match_points
from voxloom.reconstruct import fuse, stereo_mesh
from voxloom.reconstruct.mvs.bundle_adjustment import adjust_poses
from voxloom.reconstruct.mvs.planes import complete_planes, find_planes


def assert_is_the_room(xyz, room):
    """A matching window thickens near objects by half its width: 10 cm in images of 96 pixels, and 6 cm with 160."""
    scores = match_points(xyz, fuse(room, 0.03).mesh().xyz).metrics(0.1)
    precision, recall = {96: (0.75, 0.45), 160: (0.9, 0.6)}[room[0].camera.width]
    assert scores["precision"] > precision and scores["recall"] > recall


@pytest.mark.parametrize(("scale", "width"), [(1e-3, 96), (250, 160)])
def test_colour_alone_gives_the_room_at_any_scale(scale, width):
    room = Room(1, 64, width)[:8]

    def scaled(frame):
        pose = frame.camera.world_from_camera.clone()
        pose[:3, 3] *= scale
        return Frame(replace(frame.camera, world_from_camera=pose), frame.color)

    assert_is_the_room(stereo_mesh([scaled(frame) for frame in room]).xyz / scale, room)


def test_opengl_poses_are_found_from_the_photographs(scenes, room, tmp_path, caplog):
    shutil.copytree(scenes / "first", tmp_path / "scene")
    for path in (tmp_path / "scene" / "pose").iterdir():
        np.savetxt(path, np.loadtxt(path) * (1, -1, -1, 1))
    assert_is_the_room(stereo_mesh(read_scene(tmp_path / "scene", depth=False)).xyz, room)
    assert "--axes opengl" in caplog.text


def test_small_pose_errors_are_corrected():
    frames, rng = Room(1, 64, 160)[:6], np.random.default_rng(0)
    true = np.stack([frame.camera.world_from_camera for frame in frames])
    given = true.copy()
    given[:, :3, :3] = Rotation.from_rotvec(rng.normal(0, np.radians(0.3), (6, 3))).as_matrix() @ true[:, :3, :3]
    moved = [Frame(replace(f.camera, world_from_camera=pose), f.color) for f, pose in zip(frames, given, strict=True)]
    others = [[j for j in range(6) if 0 < abs(i - j) < 4] for i in range(6)]
    adjusted = adjust_poses(moved, [frame.depth * 1.02 for frame in frames], others)

    def error(poses):
        turns = Rotation.from_matrix(poses[:, :3, :3] @ true[:, :3, :3].mT).as_rotvec()
        return np.linalg.norm(np.diff(turns, axis=0))

    assert error(adjusted) < 0.5 * error(given)
    assert np.abs(adjusted - true)[:, :3, 3].max() < 0.02


def test_a_large_plane_confirms_the_rough_depths_that_follow_it():
    camera = Camera(pinhole(80, 80, 49.5, 39.5), look_at((5e5, 4e6, 1.5), (5e5, 4e6 + 1, 0)), 100, 80)
    floor = (-1.5 / camera.rays()[..., 2]).float()
    confirmed, rough = floor * (torch.arange(100) < 50), floor * 1.03
    rough[:, 75:] *= 0.8
    completed = complete_planes(camera, confirmed, rough, find_planes([camera], [confirmed]))
    assert_close(completed[:, :73], floor[:, :73], atol=1e-4, rtol=0)
    assert not completed[:, 77:].any()
    assert not find_planes([camera], [confirmed * (1 + torch.rand(80, 100))])


def test_no_match_is_no_result(room):
    with pytest.raises(NoResultError, match="one place"):
        stereo_mesh([room[0]] * 3)
    with pytest.raises(NoResultError, match="textured"):
        stereo_mesh([Frame(frame.camera, torch.full_like(frame.color, 200)) for frame in room[:4]])
    with pytest.raises(NoResultError, match="No two views"):
        stereo_mesh([Frame(frame.camera, torch.rand(frame.color.shape)) for frame in room[:4]])
