"""The parsers that `scripts/fuzz` feeds, with an example of each form that they read. Add each new parser here."""

import struct
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.io.bags import START, Recorder, driver_points
from tests.io.clouds import CUBE, UTM, cube, sample_cloud
from voxloom import PointCloud
from voxloom.io.points import read_geometry, write_geometry
from voxloom.io.scenes.colmap import list_colmap
from voxloom.io.scenes.intrinsics import read_lenses
from voxloom.io.scenes.pose_files import read_poses
from voxloom.io.scenes.settings import SceneSettings
from voxloom.io.sources import open_scans
from voxloom.io.text.poses import read_pose


class Target(NamedTuple):
    file: str
    read: Callable[[Path], object]
    examples: list[bytes]


def written(name, geometry):
    with tempfile.TemporaryDirectory() as folder:
        write_geometry(Path(folder, name), geometry)
        return Path(folder, name).read_bytes()


def read_colmap(path):
    """Its three files lie in one, between bars."""
    parts = [*path.read_bytes().split(b"|||", 2), b"", b""]
    for name, content in zip(("cameras", "images", "points3D"), parts, strict=False):
        path.with_stem(name).write_bytes(content)
    list_colmap(path.parent, SceneSettings())


def recorded(kind):
    with tempfile.TemporaryDirectory() as folder:
        with Recorder(Path(folder), kind) as bag:
            bag.cloud(driver_points("ouster", CUBE + 1, np.linspace(0, 0.1, len(CUBE)), START), START)
        return bag.file.read_bytes()


def read_bag(path):
    return [scan.read() for scan in open_scans([path]).scans]


def targets():
    """By name. It takes a moment to write the examples."""
    plain = sample_cloud(3)
    notes = {"viewpoint": (1, 2, 3, 1, 0, 0, 0), "comments": ["a note"], "pcd_rows": (3, 3)}
    noted = PointCloud(plain.xyz.astype("f4"), plain.colors, {**plain.fields, "uv": CUBE[:3, :2]}, 0.3048, notes)
    ply = b"ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
    rows = b"end_header\n0 0 0\n2 0 0\n0.5 0.5 0\n0 2 0\n"
    polygon = ply + b"element face 1\nproperty list uchar int vertex_indices\nproperty list uchar float texcoord\n"
    strips = ply + b"element tristrips 1\nproperty list int int vertex_indices\n" + rows + b"5 0 1 2 3 -1\n"
    packed = (
        b"FIELDS x y z\nPOINTS 2\nDATA binary_compressed\n" + struct.pack("<II", 8, 24) + b"\3\0\0\x80\x3f\xe0\x0b\3"
    )
    obj = b"o a\ng b c\nv 0 0 0\nv 2 0 0\nv .5 .5 0\nv 0 2 0\nvt 0 1\nvn 0 0 1\nf 2/1/1 3/1/1 -1/1/1 \\\n 1/1/1\n"
    ptx = b"1\n2\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n1 2 3 1\n1 2 3 1 9 9 9\n0 0 0 0.5\n"
    tables = [b"# Units: mm\nPoint;Northing;Easting;Z [ft]\nP1;2.000,25;1,5;-3\n", b"2\n1 2 3 4 5 6 7\n7 6 5 4 3 2 1\n"]
    tables += [b'lat,lon,alt,unit\ndeg,deg,m,-\n60.5,"1,000.5",3,"a\nb"\n', written("a.csv", plain)]
    poses = [b"[1 0 0 1,5; 0 1 0 2; 0 0 1 3]", b"image,qw,qx,qy,qz,x (mm),y,z\n0.jpg,0,1,0,0,1.5,2,3\n"]
    poses += [b"# t x y z roll pitch yaw\n0 1 2 3 4 5 6\n", b"0 1 2 3 0 0 0 1\n"]
    lenses = [b"[color]\nfx = 9\ncx = 6\ncy = 3\nwidth = 4\n[depth]\nK: [4 0 3\n0 4 2\n0 0 1]\nD: 0.1 0.2 0 0\n"]
    lenses += [b"cx,cy,fx,fy\n3,2,5,5\n"]
    model = b"7 RADIAL 64 48 50 32 24 0 0\n|||1 1 0 0 0 1 2 3 7 a.png\n1 2 -1\n|||1 1 2 3 0 0 0 0.5\n"
    binary = struct.pack("<QIiQQ4d", 1, 7, 2, 64, 48, 50, 32, 24, 0) + b"|||"
    binary += struct.pack("<QI7dI", 1, 1, 1, *np.zeros(6), 7) + b"a.png\0" + bytes(8) + b"|||"
    binary += struct.pack("<QQ3d3BdQ2I", 1, 9, 1, 2, 3, 0, 0, 0, 0.5, 1, 0, 0)
    plies = [polygon + rows + b"4 1 2 3 0 4 0 1 2 3\n", strips, written("a.ply", noted), written("a.ply", cube())]
    named = b'comment voxloom 1 face_name ["group", "a"]\nelement face 1\nproperty list uchar int vertex_indices\n'
    plies.append(ply + named + b"property int group\n" + rows + b"3 0 1 2 0\n")
    return {
        "ply": Target("a.ply", read_geometry, plies),
        "pcd": Target("a.pcd", read_geometry, [packed, written("a.pcd", noted), written("a.pcd", plain)]),
        "obj": Target("a.obj", read_geometry, [obj, written("a.obj", cube())]),
        "off": Target("a.off", read_geometry, [written("a.off", cube())]),
        "stl": Target("a.stl", read_geometry, [written("a.stl", cube()), written("a.stl", cube(UTM))]),
        "glb": Target("a.glb", read_geometry, [written("a.glb", cube(UTM))]),
        "las": Target("a.las", read_geometry, [written("a.las", noted)]),
        "ptx": Target("a.ptx", read_geometry, [ptx]),
        "table": Target("a.pts", read_geometry, tables),
        "poses": Target("poses.txt", lambda path: read_poses(path, SceneSettings(euler="xyz-degrees")), poses),
        "pose": Target("pose.txt", read_pose, [poses[0], b'{"target_from_source": %a}' % np.eye(4).tolist()]),
        "intrinsics": Target("K.txt", read_lenses, lenses),
        "ros1": Target("a.bag", read_bag, [recorded("ros1"), recorded("ros1-lz4")]),
        "mcap": Target("a.mcap", read_bag, [recorded("mcap"), recorded("mcap-zstd")]),
        "colmap-text": Target("model.txt", read_colmap, [model]),
        "colmap-binary": Target("model.bin", read_colmap, [binary]),
    }
