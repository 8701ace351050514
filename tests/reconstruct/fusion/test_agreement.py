"""A mesh comes only from views that agree, and is scored only against depth that it was not made from."""

import shutil

import numpy as np
import pytest

from tests.yards import as_json
from voxloom import Camera, Frame, NoResultError, read_scene
from voxloom.datasets.rgbd.captures import capture_of
from voxloom.datasets.simulated.rooms import Room
from voxloom.reconstruct import fuse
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
