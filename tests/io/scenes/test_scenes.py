"""One simulated room, written in every layout, is read back as the same frames."""

import shutil

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.io.scenes.rooms import (
    FLIP,
    assert_is_the_room,
    colmap_binary,
    colmap_text,
    frames,
    intrinsics,
    plain,
    poses,
    put,
    put_images,
    scannet,
    seven_scenes,
    transforms,
    tum,
)
from voxloom import InputError, read_scene
from voxloom.io.images import write_image
from voxloom.io.scenes.intrinsics import read_lens
from voxloom.io.scenes.lens import Lens
from voxloom.io.scenes.pose_files import read_poses
from voxloom.io.scenes.read import describe_scene, is_scene
from voxloom.io.scenes.write import write_scene


@pytest.mark.parametrize("layout", [scannet, seven_scenes, plain, tum, colmap_text, colmap_binary, transforms])
def test_every_layout_gives_the_same_frames(layout, tmp_path, caplog):
    layout(tmp_path)
    scene = read_scene(tmp_path)
    assert is_scene(tmp_path) and scene.has_depth == ("colmap" not in layout.__name__)
    assert_is_the_room(scene)
    assert_is_the_room(scene[1::2], [1, 3, 5])
    assert scene.up.tolist() == [0, 0, 1] and not caplog.text


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda pose: pose @ FLIP, "--axes opengl"),
        (np.linalg.inv, "--poses world-to-camera"),
        (lambda pose: np.linalg.inv(pose @ FLIP), "OpenGL axes (--axes opengl) and the poses are world-to-camera"),
        (lambda pose: np.c_[pose[:, :3], [*pose[:3, 3] * 1000, 1]], "the poses have 1000 units"),
    ],
)
def test_other_pose_conventions_are_found_and_named(change, named, tmp_path, caplog):
    plain(tmp_path)
    put(tmp_path / "poses.txt", np.reshape([change(pose) for pose in poses()], (-1, 16)))
    assert_is_the_room(read_scene(tmp_path))
    assert named in caplog.text


def test_an_unstated_depth_unit_is_found_but_a_flag_wins(tmp_path, caplog):
    plain(tmp_path)
    put_images(tmp_path, "Images/rgb_{}.PNG", "depth/depth_{:04}.png", 5000)
    assert_is_the_room(read_scene(tmp_path))
    assert "--depth-scale 5000" in caplog.text
    assert_close(read_scene(tmp_path, depth_scale=1000)[0].depth, frames()[0].depth * 5, atol=1e-3, rtol=0)
    assert "The flags say otherwise" in caplog.text


def test_float_depth_is_in_metres(tmp_path):
    write_scene(tmp_path, frames())
    for index, frame in enumerate(frames()):
        (tmp_path / f"depth/{index}.png").unlink()
        np.save(tmp_path / f"depth/{index}.npy", frame.depth)
    assert_is_the_room(read_scene(tmp_path))
    assert read_scene(tmp_path)[2].labels.equal(frames()[2].labels)


def test_shuffled_poses_are_noticed(tmp_path, caplog):
    plain(tmp_path)
    put(tmp_path / "poses.txt", np.reshape(poses(), (-1, 16))[[3, 0, 5, 1, 4, 2]])
    read_scene(tmp_path)[0]
    assert "No two views" in caplog.text


def test_lost_poses_and_missing_images_are_skipped_and_counted(tmp_path):
    write_scene(tmp_path, frames())
    put(tmp_path / "pose/1.txt", np.full((4, 4), -np.inf))
    (tmp_path / "color/3.png").unlink()
    (tmp_path / "depth/4.png").unlink()
    scene = read_scene(tmp_path)
    assert_is_the_room(scene.with_color(), [0, 2, 5])
    assert len(scene) == 4 and scene[2].color is None  # Depth alone is still fused.
    assert_close(scene[2].depth, frames()[3].depth, atol=6e-4, rtol=0)
    assert_is_the_room(read_scene(tmp_path, depth=False), [0, 2, 4, 5])
    assert [describe_scene(tmp_path)[key] for key in ("frames", "skipped")] == [4, 2]


def test_a_gap_in_numbered_images_does_not_shift_the_poses(tmp_path):
    write_scene(tmp_path, frames())
    shutil.rmtree(tmp_path / "pose")
    put(tmp_path / "traj.txt", np.reshape(poses(), (-1, 4)))
    for kind in ("color", "depth"):
        (tmp_path / kind / "2.png").unlink()
    assert_is_the_room(read_scene(tmp_path), [0, 1, 3, 4, 5])


@pytest.mark.parametrize(
    ("layout", "name", "content", "message"),
    [
        (plain, "poses.txt", np.eye(4).reshape(1, 16), "6 images but poses.txt has 1 poses"),
        (plain, "poses.txt", "1 2 3 4 5\n", "lines of 5 numbers"),
        (plain, "poses.txt", "1 0 0 0\n0 1 O 0\n", "Line 2 .* 'O'"),
        (plain, "poses.txt", None, "6 images but no poses"),
        (plain, "K.txt", None, "no camera intrinsics.*--intrinsics"),
        (plain, "K.txt", "1 2 3", "K.txt does not hold intrinsics"),
        (tum, "intrinsics.txt", None, "no camera intrinsics"),
        (transforms, "transforms.json", "{", "not well-formed JSON"),
        (transforms, "transforms.json", '{"frames": [{}]}', "file_path"),
        (transforms, "transforms.json", "[1]", "must list `frames`"),
        (colmap_binary, "sparse/images.bin", b"\6" + bytes(30), "images.bin is cut short"),
        (colmap_text, "sparse/0/cameras.txt", "7 FOV 64 48 1 1 1 1 1", "cameras.txt uses the camera model FOV"),
    ],
)
def test_what_cannot_be_read_is_named(layout, name, content, message, tmp_path):
    layout(tmp_path)
    (tmp_path / name).unlink() if content is None else put(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        read_scene(tmp_path)


def test_flags_supply_intrinsics_and_reading_is_lazy(tmp_path):
    plain(tmp_path)
    (tmp_path / "K.txt").unlink()
    put(tmp_path / "Images/rgb_10.PNG", "damaged")
    scene = read_scene(tmp_path, intrinsics=intrinsics()[[0, 1, 0, 1], [0, 1, 2, 2]].tolist(), up="-y")
    assert_is_the_room(scene[:5], range(5))
    assert scene.up.tolist() == [0, -1, 0]
    with pytest.raises(InputError, match=r"rgb_10\.PNG is damaged"):
        scene[5]


@pytest.mark.parametrize("stated", [(16, 12), (8, 6)])
def test_unequal_images_each_get_their_own_intrinsics(stated, tmp_path):
    write_image(tmp_path / "color/0.png", np.zeros((12, 16, 3), np.uint8))
    write_image(tmp_path / "depth/0.png", np.full((6, 8), 1000, np.uint16))
    put(tmp_path / "pose/0.txt", np.eye(4))
    put(tmp_path / "intrinsics.txt", f"{stated[0]} {stated[0]} {(stated[0] - 1) / 2} {(stated[1] - 1) / 2}")
    (frame,) = read_scene(tmp_path)
    assert frame.camera.intrinsics.tolist() == [[16, 0, 7.5], [0, 16, 5.5], [0, 0, 1]]
    assert frame.depth_camera.intrinsics.tolist() == [[8, 0, 3.5], [0, 8, 2.5], [0, 0, 1]]


def test_distortion_is_removed(tmp_path):
    # The ray (0.4, 0.3) has r2 = 0.25, so k1 = 0.4 moves it a tenth outwards: from pixel (90, 80) to (94, 83).
    color, depth = np.zeros((101, 101, 3), np.uint8), np.full((101, 101), 1000, np.uint16)
    color[83, 94], depth[83, 94] = 255, 2000
    write_image(tmp_path / "color/0.png", color)
    write_image(tmp_path / "depth/0.png", depth)
    put(tmp_path / "pose/0.txt", np.eye(4))
    put(tmp_path / "intrinsics.txt", "100 100 50 50 0.4 0 0 0")
    (frame,) = read_scene(tmp_path)
    assert frame.color[80, 90, 0] == 255 and frame.depth[80, 90] == 2 and frame.depth[0, 0] == 0
    assert Lens(100, 100, 0, 0, fisheye=True).distort(np.ones(1), np.zeros(1))[0] == pytest.approx(25 * np.pi)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy camera\r\n\r\n500,5;0;320\r\n0;510;240\r\n0;0;1\r\n",
        "[[500.5, 0, 320],\n [0, 510, 240],\n [0, 0, 1]]",
        "cx,cy,fx,fy\n320,240,500.5,510\n",
        "fx = 500.5\nfy: 510\ncx 320\ncy 240",
        "500.5 0 0 0 510 0 320 240 1",
    ],
)
def test_typed_intrinsics(text, tmp_path):
    put(tmp_path / "K.txt", text)
    assert read_lens(tmp_path / "K.txt").matrix.tolist() == [[500.5, 0, 320], [0, 510, 240], [0, 0, 1]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("K.txt", "500 0 320\n0 510 240\n0 0 1\n0.1 -0.2 0 0 0.3"),
        ("K.json", '{"K": [[500, 0, 320], [0, 510, 240], [0, 0, 1]], "dist_coeffs": [[0.1, -0.2, 0, 0, 0.3]]}'),
        ("K.json", '{"fx": 500, "fy": 510, "ppx": 320, "ppy": 240, "coeffs": [0.1, -0.2, 0, 0, 0.3]}'),
        ("K.json", '{"camera_matrix": {"data": [500, 0, 320, 0, 510, 240, 0, 0, 1]}, "D": [0.1, -0.2, 0, 0, 0.3]}'),
    ],
)
def test_distortion_beside_the_intrinsics_is_never_dropped(name, text, tmp_path):
    put(tmp_path / name, text)
    assert read_lens(tmp_path / name) == Lens(500, 510, 320, 240, None, (0.1, -0.2, 0, 0, 0.3, 0, 0, 0))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("poses.txt", "1 0 0 1.5 0 -1 0 2 0 0 -1 3"),
        ("poses.txt", "1 0 0 1,5\n0 -1 0 2\n0 0 \N{MINUS SIGN}1 3\n"),
        ("poses.txt", "1 0 0 0\n0 -1 0 0\n0 0 -1 0\n1.5 2 3 1"),
        ("poses.txt", "# timestamp tx ty tz qx qy qz qw\n17.25 1.5 2 3 1 0 0 0"),
        ("poses.csv", "image,qw,qx,qy,qz,x,y,z\n0.jpg,0,1,0,0,1.5,2,3"),
        ("poses.csv", "qw,qx,image,qy,qz,x,y,z,quality\n0,1,0.jpg,0,0,1.5,2,3,9"),
        ("poses.csv", "image;x;y;z;qx;qy;qz;qw\n0.jpg;1,5;2;3;1 000,0;0;0;0"),
        ("poses.csv", '0.jpg,"1,5",2,3,"1,000.0",0,0,0'),
        ("poses.txt", "# time tx ty tz qw qx qy qz (metres)\n17.25 1.5 2 3 0 1 0 0"),
        ("trajectory.log", "0 0 1\n1 0 0 1.5\n0 -1 0 2\n0 0 -1 3\n0 0 0 1"),
    ],
)
def test_typed_poses(name, text, tmp_path):
    put(tmp_path / name, text)
    expected = [[[1, 0, 0, 1.5], [0, -1, 0, 2], [0, 0, -1, 3], [0, 0, 0, 1]]]
    np.testing.assert_allclose(read_poses(tmp_path / name)[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "count", "skipped", "depth_scale"),
    [
        ("7scenes_redkitchen", 72, 0, 1000),
        ("hololens_000", 75, 0, 1000),
        ("tum_fr1_xyz", 40, 0, 5000),
        ("tum_fr3_cabinet", 58, 0, 5000),
        ("colmap_chess_king", 23, 0, None),
        ("colmap_maupertuis", 4, 0, None),
        ("ngp_fox", 50, 17, None),
    ],
)
def test_real_scenes_load(name, count, skipped, depth_scale, real_data):
    described = describe_scene(real_data / "scenes" / name)
    assert (described["frames"], described["skipped"], described.get("depth_scale")) == (count, skipped, depth_scale)
    assert read_scene(real_data / "scenes" / name, depth=False)[-1].color.dtype == torch.uint8
