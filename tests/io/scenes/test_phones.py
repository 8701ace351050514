import json
import shutil
import sys

import numpy as np
import OpenEXR
import pytest
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from tests.io.scenes.rooms import FLIP, assert_is_the_room, frames, intrinsics, poses, put
from voxloom import InputError, read_scene
from voxloom.io.images import write_image
from voxloom.io.scenes.read import is_scene
from voxloom.io.scenes.video import Video

LENS = intrinsics()[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()


def write_video(path, images):
    cv2 = pytest.importorskip("cv2")
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 60, images[0].shape[1::-1])
    for image in images:
        writer.write(np.ascontiguousarray(image[..., ::-1]))
    writer.release()


def millimetres(frame):
    return (frame.depth * 1000).round().numpy().astype(np.uint16)


def confidence(middle):
    """Low in the first five rows."""
    return np.repeat(np.array([0] * 5 + [middle] * 43, np.uint8)[:, None], 64, axis=1)


def stray(folder, *, depth=True):
    write_video(folder / "rgb.mp4", [frame.color.numpy() for frame in frames()])
    put(folder / "camera_matrix.csv", "99, 0, 31.5\n0, 99, 23.5\n0, 0, 1")
    lines = ["timestamp, frame, x, y, z, qx, qy, qz, qw, fx, fy, cx, cy, distortion_center_x, distortion_center_y"]
    (folder / "depth").mkdir()
    for k, (frame, pose) in enumerate(zip(frames(), poses(), strict=True)):
        numbers = [*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat(), *LENS]
        lines.append(f"{5000 + k / 60}, {k:06}, {', '.join(map(str, numbers))}, , ")
        if depth:
            write_image(folder / f"depth/{k:06}.png", millimetres(frame))
            write_image(folder / f"confidence/{k:06}.png", confidence(1))
    put(folder / "odometry.csv", "\n".join(lines))
    return folder


def record3d_metadata():
    rows = [[*Rotation.from_matrix(pose[:3, :3]).as_quat(), *pose[:3, 3]] for pose in poses() @ FLIP]
    return {"w": 64, "h": 48, "dw": 64, "dh": 48, "K": intrinsics().T.ravel().tolist(), "poses": rows}


def assert_is_nearly_the_room(scene):
    assert len(scene) == 6 and scene.up.tolist() == [0, 1, 0]
    for index in (3, 0, 5):
        read, frame = scene[index], frames()[index]
        assert (read.color.float() - frame.color).abs().mean() < 8
        assert_close(read.camera.projection, frame.camera.projection)
        if scene.has_depth:
            assert_close(read.depth[5:], frame.depth[5:], atol=6e-4, rtol=0)
            assert not read.depth[:5].any()


@pytest.mark.parametrize("depth", [True, False])
def test_stray_scanner_with_its_video_and_each_frames_intrinsics(tmp_path, depth):
    scene = read_scene(stray(tmp_path, depth=depth))
    assert scene.has_depth == depth
    assert_is_nearly_the_room(scene)


def test_a_video_that_cannot_be_used_costs_only_the_colour(tmp_path, monkeypatch, caplog):
    write_video(stray(tmp_path / "cut") / "rgb.mp4", [frames()[0].color.numpy()] * 2)
    put(stray(tmp_path / "damaged") / "rgb.mp4", b"no video")
    stray(tmp_path / "whole")
    for name, cause in (("cut", "cannot be paired"), ("damaged", "is damaged"), ("whole", "pip install")):
        if name == "whole":
            monkeypatch.setitem(sys.modules, "cv2", None)
        scene = read_scene(tmp_path / name)
        assert scene.has_depth and not scene.has_color and cause in caplog.text
        with pytest.raises(InputError, match=cause):
            read_scene(tmp_path / name, depth=False)


def test_a_videos_frames_come_in_any_order(tmp_path):
    bits = (np.arange(300)[:, None] >> np.arange(9) & 1).astype(np.uint8) * 255
    write_video(tmp_path / "a.mp4", [np.tile(row.repeat(16)[None, :, None], (16, 1, 3)) for row in bits])
    video = Video(tmp_path / "a.mp4")
    for number in (0, 299, 100, 98, 280, 3, 150, 151):
        assert (video.read(number)[8, 8::16, 0] > 127) @ 2 ** np.arange(9) == number


def test_polycams_archive_with_its_confidence(tmp_path):
    folder = tmp_path / "capture" / "keyframes"
    for k, (frame, pose) in enumerate(zip(frames(), poses() @ FLIP, strict=True)):
        camera = {f"t_{row}{column}": pose[row, column] for row in range(3) for column in range(4)}
        camera |= dict(zip(("fx", "fy", "cx", "cy", "width", "height"), (*LENS, 64, 48), strict=True))
        put(folder / f"cameras/{k}00.json", json.dumps(camera))
        for name, image in (("images", frame.color), ("depth", millimetres(frame)), ("confidence", confidence(127))):
            write_image(folder / f"{name}/{k}00.png", image)
    for name, root in (("bare", tmp_path / "capture"), ("in a folder", tmp_path)):
        archive = shutil.make_archive(str(tmp_path / "zips" / name), "zip", root, folder.relative_to(root))
        assert is_scene(archive)
        assert_is_nearly_the_room(read_scene(archive))


def test_record3ds_own_file(tmp_path):
    lzfse = pytest.importorskip("lzfse")
    put(tmp_path / "a/metadata", json.dumps(record3d_metadata()))
    for k, frame in enumerate(frames()):
        write_image(tmp_path / f"a/rgbd/{k}.jpg", frame.color)
        put(tmp_path / f"a/rgbd/{k}.depth", lzfse.compress(frame.depth.numpy().tobytes()))
        put(tmp_path / f"a/rgbd/{k}.conf", lzfse.compress(confidence(2).tobytes()))
    shutil.move(shutil.make_archive(str(tmp_path / "a"), "zip", tmp_path / "a"), tmp_path / "a.r3d")
    assert_is_nearly_the_room(read_scene(tmp_path / "a.r3d"))

    put(tmp_path / "cut.r3d", (tmp_path / "a.r3d").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.r3d is damaged"):
        read_scene(tmp_path / "cut.r3d")
    put(tmp_path / "a/rgbd/2.depth", (tmp_path / "a/rgbd/2.depth").read_bytes()[:100])
    with pytest.raises(InputError, match=r"2\.depth is damaged"):
        read_scene(tmp_path / "a")[2]


def test_record3ds_sequence_of_exr_and_jpeg(tmp_path):
    metadata = record3d_metadata() | {"K": [9, 0, 0, 0, 9, 0, 9, 9, 1], "perFrameIntrinsicCoeffs": [LENS] * 6}
    put(tmp_path / "metadata.json", json.dumps(metadata))
    (tmp_path / "depth").mkdir()
    for k, frame in enumerate(frames()):
        write_image(tmp_path / f"rgb/{k}.png", frame.color)
        OpenEXR.File({}, {"R": frame.depth.numpy()}).write(str(tmp_path / f"depth/{k}.exr"))
    assert_is_the_room(read_scene(tmp_path))
    for change, cause in (({"poses": [[0, 0, 0, 1, 0, 0, 0]] * 6}, "no camera path"), ({"poses": [[1]]}, "seven")):
        put(tmp_path / "metadata.json", json.dumps(metadata | change))
        with pytest.raises(InputError, match=cause):
            read_scene(tmp_path)
