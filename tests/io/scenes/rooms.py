"""One simulated room, in every layout."""

import functools
import json
import struct

import numpy as np
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from voxloom.datasets.simulated.rooms import Room
from voxloom.io.images import write_image

FLIP = np.diag([1, -1, -1, 1.0])


@functools.cache
def frames():
    return Room(5, 24, 64)[:6]


def intrinsics():
    return frames()[0].camera.intrinsics.numpy()


def poses():
    return [frame.camera.world_from_camera.numpy() for frame in frames()]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        np.savetxt(path, content)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def put_images(folder, color, depth=None, scale=1000):
    for index, frame in enumerate(frames()):
        write_image(folder / color.format(index * 2), frame.color)
        if depth:
            write_image(folder / depth.format(index * 2), (frame.depth * scale).round().numpy().astype(np.uint16))


def scannet(folder):
    put_images(folder, "color/{}.png", "depth/{}.png")
    (fx, _, cx), (_, fy, cy), _ = frames()[0].camera.resized(128, 96).intrinsics.tolist()
    notes = f"colorWidth = 128\ncolorHeight = 96\nfx_color = {fx}\nfy_color = {fy}\nmx_color = {cx}\nmy_color = {cy}\n"
    put(folder / "scene0000_00.txt", notes)
    put(folder / "intrinsic/intrinsic_depth.txt", np.pad(intrinsics(), (0, 1)) + np.diag([0, 0, 0, 1]))
    for index, pose in enumerate(poses()):
        put(folder / f"pose/{index * 2}.txt", pose)


def seven_scenes(folder):
    put_images(folder / "seq-01", "frame-{:06}.color.png", "frame-{:06}.depth.png")
    put(folder / "camera-intrinsics.txt", intrinsics())
    for index, pose in enumerate(poses()):
        put(folder / f"seq-01/frame-{index * 2:06}.pose.txt", pose)


def plain(folder):
    put_images(folder, "Images/rgb_{}.PNG", "depth/depth_{:04}.png")
    put(folder / "K.txt", intrinsics())
    put(folder / "poses.txt", np.reshape(poses(), (-1, 16)))
    for clutter in ("Images/.DS_Store", "Images/._rgb_0.png", "depth/Thumbs.db"):
        put(folder / clutter, "x")


def tum(folder):
    put_images(folder, "rgb/{}.png", "depth/{}.png", 5000)
    put(folder / "intrinsics.txt", intrinsics())
    for kind, lag in (("rgb", 0), ("depth", 0.01)):
        put(folder / f"{kind}.txt", "# images\n" + "".join(f"{i + lag} {kind}/{i * 2}.png\n" for i in range(6)))
    rows = [[i, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()] for i, pose in enumerate(poses())]
    put(folder / "groundtruth.txt", np.array(rows))


def colmap_rows():
    inverses = np.linalg.inv(poses())
    rows = [[*np.roll(Rotation.from_matrix(each[:3, :3]).as_quat(), 1), *each[:3, 3]] for each in inverses]
    return rows, [intrinsics()[0, 0], intrinsics()[0, 2] + 0.5, intrinsics()[1, 2] + 0.5]


def colmap_text(folder):
    put_images(folder, "images/my café {}.png")
    rows, lens = colmap_rows()
    put(folder / "sparse/0/cameras.txt", f"# cameras\n7 SIMPLE_PINHOLE 64 48 {' '.join(map(str, lens))}\n")
    lines = [f"{i} {' '.join(map(str, row))} 7 my café {i * 2}.png\n{'1 2 -1 ' * i}\n" for i, row in enumerate(rows)]
    put(folder / "sparse/0/images.txt", "".join(lines[::-1]))


def colmap_binary(folder):
    put_images(folder, "images/{}.png")
    rows, lens = colmap_rows()
    put(folder / "sparse/cameras.bin", struct.pack("<QIiQQ4d", 1, 7, 2, 64, 48, *lens, 0))
    records = [
        struct.pack("<I7dI", i, *row, 7) + f"{i * 2}.png\0".encode() + struct.pack("<Q", i) + bytes(24 * i)
        for i, row in enumerate(rows)
    ]
    put(folder / "sparse/images.bin", struct.pack("<Q", 6) + b"".join(records))
    put(folder / "sparse/points3D.bin", struct.pack("<QQ3d3BdQ2I", 1, 9, 1, 2, 3, 0, 0, 0, 0.5, 1, 0, 0))


def transforms(folder):
    put_images(folder, "images/{}.png", "depth/{}.png")
    listed = [
        {"file_path": f".\\images\\{i * 2}", "depth_file_path": f"depth/{i * 2}.png", "transform_matrix": matrix}
        for i, matrix in enumerate((poses() @ FLIP).tolist())
    ]
    put(
        folder / "transforms.json",
        json.dumps({"camera_angle_x": 2 * np.arctan(32 / intrinsics()[0, 0]), "frames": listed}),
    )


def assert_is_the_room(scene, indices=range(6)):
    assert len(scene) == len(indices)
    for read, frame in zip(scene, (frames()[index] for index in indices), strict=True):
        assert read.color.equal(frame.color)
        for camera in (read.camera, read.depth_camera):
            assert_close(camera.projection, frame.camera.projection)
        if scene.has_depth:
            assert_close(read.depth, frame.depth, atol=6e-4, rtol=0)
