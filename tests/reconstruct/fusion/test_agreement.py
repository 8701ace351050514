"""A mesh comes only from views that agree, and is scored only against depth that it was not made from."""

import shutil

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.yards import as_json
from voxloom import Camera, Frame, NoResultError, read_scene
from voxloom.datasets.rgbd.captures import capture_of
from voxloom.datasets.simulated.rooms import Room
from voxloom.geometry.camera import pinhole
from voxloom.geometry.poses import pose_of
from voxloom.io.images import write_image
from voxloom.reconstruct import fuse
from voxloom.reconstruct.fusion.consistency import consistent_frames
from voxloom.reconstruct.scoring import score_held_out


@pytest.fixture(scope="module")
def frames():
    return list(Room(1, 64, 64)[:12])


def posed(frame, pose, scale=1.0):
    camera = frame.camera
    pose = np.array(pose.tolist())
    pose[:3, 3] *= scale
    return Frame(Camera(camera.intrinsics, pose, camera.width, camera.height), frame.color, frame.depth * scale)


def test_shuffled_poses_give_no_mesh_and_one_wrong_pose_no_ghost(frames):
    order = np.random.default_rng(0).permutation(len(frames))
    shuffled = [
        posed(frame, frames[other].camera.world_from_camera) for frame, other in zip(frames, order, strict=True)
    ]
    with pytest.raises(NoResultError, match="contradict"):
        fuse(shuffled, 0.05)
    assert fuse(shuffled, 0.05, exact_poses=True).frames == fuse(frames, 0.05).frames == 12
    for wrong in (0, 5, 11):
        pose = frames[wrong].camera.world_from_camera.clone()
        pose[:3, 3] -= 0.5 * pose[:3, 2]
        volume = fuse([*frames[:wrong], posed(frames[wrong], pose), *frames[wrong + 1 :]], 0.05)
        assert volume.frames == 11
        assert len(volume.mesh().xyz) == pytest.approx(
            len(fuse(frames[:wrong] + frames[wrong + 1 :], 0.05).mesh().xyz), rel=0.01
        )


def jumped(frames, indices, offset=(0.4, 0.4, -0.5)):
    shift = torch.from_numpy(pose_of(np.eye(3), offset))
    return [
        posed(frame, shift @ frame.camera.world_from_camera) if index in indices else frame
        for index, frame in enumerate(frames)
    ]


@pytest.mark.parametrize("indices", [(4, 5), (9, 10, 11)])
def test_frames_after_a_jump_in_tracking_leave_no_doubled_walls(frames, indices, caplog):
    found = fuse(iter(jumped(frames, indices)), 0.05).mesh()
    expected = fuse([frame for index, frame in enumerate(frames) if index not in indices], 0.05).mesh()
    np.testing.assert_array_equal(found.xyz, expected.xyz)
    assert f"Left out {len(indices)} frames" in caplog.text


@pytest.mark.parametrize("first", [2, 6])
def test_a_jump_that_displaces_much_of_a_capture_gives_no_mesh(frames, first):
    with pytest.raises(NoResultError, match="contradict"):
        fuse(jumped(frames, range(first, 12)), 0.05)


def test_displaced_frames_do_not_rejoin_by_the_walls_that_they_slid_along():
    """A pan across an empty box. The last frame is displaced, and yet agrees passably with the last good one."""
    low, high = torch.tensor([-1.5, -1.0, -1.0]), torch.tensor([1.5, 1.0, 2.0])

    def frame(step):
        rotation = Rotation.from_euler("yx", [9 * step, 4 * step], degrees=True).as_matrix()
        pose = pose_of(rotation, (0.2 * step - 0.05, 0, 0.1 * step - 0.08))
        camera = Camera(pinhole(45, 45, 31.5, 23.5), pose, 64, 48)
        rays = camera.rays()
        return Frame(camera, depth=((torch.where(rays > 0, high, low) - camera.position) / rays).abs().amin(dim=-1))

    frames = jumped([frame(step - 4.2) for step in range(10)], range(7, 10), (0.3, 0.3, -0.5))
    assert len(list(consistent_frames([frames[6], frames[9]], "a box"))) == 2
    assert len(list(consistent_frames(frames, "a box"))) == 7


def test_a_wrong_depth_scale_is_refused_though_neighbours_agree():
    dense = [Frame(frame.camera, depth=5 * frame.depth) for frame in Room(1, 600, 32)[:120]]
    assert len(list(consistent_frames(dense, "a room"))) == len(dense)
    with pytest.raises(NoResultError, match="--depth-scale"):
        fuse(dense)


def test_one_pair_that_disagrees_is_no_refusal(frames, caplog):
    assert fuse(jumped(frames[:2], [1]), 0.05).frames == 1 and "Left out 1 frames" in caplog.text


@pytest.mark.parametrize("stride", [1, 4, 15, 29])
def test_no_frame_of_a_real_capture_is_left_out_however_thinned(real_data, stride):
    scene = read_scene(real_data / "scenes" / "tum_fr3_cabinet", depth_scale=5000)[::stride]
    assert fuse(scene, 0.1).frames == len(scene)


def test_a_patch_of_stray_far_depths_is_left_out(frames):
    depth = frames[5].depth.clone()
    depth[20:30, 20:30] = 40 + 2 * torch.rand(10, 10)
    found = fuse([*frames[:5], Frame(frames[5].camera, frames[5].color, depth), *frames[6:]], 0.05).mesh()
    assert np.abs(found.xyz).max() < 3


def test_a_far_wall_seen_through_a_door_is_kept_once_a_second_frame_confirms_it():
    depth = torch.full((48, 64), 2.0)
    depth[18:30, 26:38] = 30 + torch.linspace(0, 0.2, 12)
    frame = Frame(Camera(pinhole(60, 60, 31.5, 23.5), np.eye(4), 64, 48), depth=depth)
    assert fuse([frame], 0.2).mesh().xyz[:, 2].max() < 3
    assert fuse([frame, frame], 0.2).mesh().xyz[:, 2].max() > 29


def test_a_far_plane_is_no_surface():
    depth = torch.full((48, 64), 100.0)
    depth[24:] = torch.linspace(3, 2, 24)[:, None]
    frame = Frame(Camera(pinhole(60, 60, 31.5, 23.5), np.eye(4), 64, 48), depth=depth)
    assert fuse([frame, frame], 0.2).mesh().xyz[:, 2].max() < 4


def test_a_hall_is_fused_as_wholly_as_a_room(frames):
    hall = [posed(frame, frame.camera.world_from_camera, scale=8) for frame in frames]
    assert max(float(frame.depth.max()) for frame in hall) > 20
    assert len(fuse(hall, 0.4).mesh().xyz) == pytest.approx(len(fuse(frames, 0.05).mesh().xyz), rel=0.02)


def test_fusion_is_scored_on_frames_that_it_did_not_use(frames):
    used = []

    def mesh_of(part):
        used.extend(part)
        return fuse(part, 0.04).mesh()

    assert 0.7 < score_held_out(frames, mesh_of).metrics["f_score"] < 1 and len(used) == 9


def test_frames_without_colour_are_fused_and_a_cut_scene_is_recognised(scenes, tmp_path, cli):
    scene = shutil.copytree(scenes / "first", tmp_path / "renamed")
    for index in (0, *range(2, 8)):
        (scene / f"color/{index}.png").unlink()
    assert as_json(cli("reconstruct", scene, "--out", tmp_path / "m.ply", "--json"))["frames"] == 8
    (scene / "depth/0.png").unlink()
    trained = capture_of(read_scene(scenes / "first"))
    assert capture_of(read_scene(scene)).is_among(set(trained.marks))
    assert not capture_of(read_scene(scenes / "second")).is_among(set(trained.marks))


def test_a_blank_frame_does_not_make_two_scenes_the_same(scenes, tmp_path):
    captures = []
    for index in (0, 1):
        scene = shutil.copytree(scenes / "first", tmp_path / str(index))
        for number in range(4 * index, 4 * index + 3):
            (scene / f"depth/{number}.png").unlink()
        write_image(scene / f"depth/{4 * index + 3}.png", np.zeros((72, 96), np.uint16))
        captures.append(capture_of(read_scene(scene)))
    assert len(captures[0].marks) == 4 and not captures[1].is_among(set(captures[0].marks))
