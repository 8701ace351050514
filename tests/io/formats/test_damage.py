"""Cut and altered files, and the limits."""

import contextlib
import struct

import numpy as np
import pytest

import voxloom
from tests.io.clouds import UTM, cube, sample_cloud
from voxloom import InputError
from voxloom.io.describe import describe_geometry
from voxloom.io.limits import check_limit
from voxloom.io.points import read_geometry, write_geometry
from voxloom.io.text.yaml_file import read_yaml

PLY = b"ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\nelement face 2\n"
PLY += b"property list uchar int vertex_indices\nend_header\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n4 0 1 2 1\n"
PCD = b"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA "
TYPED = {
    "text.ply": PLY,
    "text.pcd": PCD + b"ascii\n1 2 3\n4 5 6\n",
    "packed.pcd": PCD + b"binary_compressed\n" + struct.pack("<II", 8, 24) + b"\3\0\0\x80\x3f\xe0\x0b\3",
    "a.pts": b"2\n1 2 3 4 5 6 7\n7 6 5 4 3 2 1\n",
    "a.ptx": b"1\n2\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n1 2 3 1\n4 5 6 1\n",
}
MESHES = ["mesh.ply", "a.stl", "far.stl", "a.off", "a.glb"]
COUNTED = [*TYPED, *MESHES, "a.ply", "a.pcd", "a.las", "a.laz", "a.npy"]


def binary_cloud():
    cloud = sample_cloud(6)
    return voxloom.PointCloud(cloud.xyz.astype("f4"), cloud.colors, cloud.fields)


def sample_file(folder, name):
    if name in TYPED:
        (folder / name).write_bytes(TYPED[name])
    else:
        is_mesh = name in (*MESHES, "a.obj")
        write_geometry(folder / name, cube(UTM * name.startswith("far")) if is_mesh else binary_cloud())
    return folder / name


@pytest.mark.parametrize("name", COUNTED)
def test_a_cut_file_is_refused_or_lost_nothing(tmp_path, name):
    path = sample_file(tmp_path, name)
    content, whole, refused = path.read_bytes(), read_geometry(path), 0
    sizes = {*np.random.default_rng(0).integers(0, len(content), 60).tolist(), *range(len(content) - 12, len(content))}
    for size in sizes:
        path.write_bytes(content[:size])
        try:
            cut = read_geometry(path)
        except InputError as error:
            assert name in str(error)
            refused += 1
        else:
            np.testing.assert_array_equal(cut.xyz, whole.xyz)
            np.testing.assert_array_equal(getattr(cut, "faces", 0), getattr(whole, "faces", 0))
    assert refused > len(sizes) * 0.75


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*COUNTED, "a.csv", "a.obj"])
def test_an_altered_file_is_read_or_refused_by_name(tmp_path, name):
    path, rng = sample_file(tmp_path, name), np.random.default_rng(1)
    content, refused = path.read_bytes(), 0
    pieces = [b"", b"\n", b" ", b"-", b"0", b"9", b"\0", b"\xff", b"e99", b"99999999999", b"nan", b'"', b","]
    for _ in range(150):
        at = rng.integers(len(content))
        path.write_bytes(content[:at] + pieces[rng.integers(len(pieces))] + content[at + 1 :])
        try:
            describe_geometry(read_geometry(path))
        except InputError as error:
            assert name in str(error)
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("count", [5, 7, 900_000_000])
@pytest.mark.parametrize("name", ["a.ply", "a.pcd", "a.las", "a.stl", "a.npy"])
def test_a_count_that_does_not_fit_the_size_is_refused(tmp_path, name, count):
    path = sample_file(tmp_path, name)
    content = bytearray(path.read_bytes())
    for word in (b"vertex %d\n", b"WIDTH %d\n", b"POINTS %d\n", b"(%d,)"):
        content = content.replace(word % 6, word % count)
    if name in ("a.las", "a.stl"):
        struct.pack_into("<I", content, 247 if name == "a.las" else 80, count)
    path.write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_geometry(path)


def test_a_laz_count_is_held_against_its_chunks(tmp_path):
    content = bytearray(sample_file(tmp_path, "a.laz").read_bytes())
    struct.pack_into("<I", content, 247, 900_000_000)
    (tmp_path / "a.laz").write_bytes(content)
    with pytest.raises(InputError, match="900000000 points are promised"):
        voxloom.read_points(tmp_path / "a.laz")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"1 0 0\n", b"1 0\n", "line 11"), (b"0 1 0\n", b"0 l 0\n", "line 12"), (b"3 0 1 2", b"3 0 1 3", "face 1")],
)
def test_the_place_of_a_fault_is_named(tmp_path, old, new, message):
    (tmp_path / "a.ply").write_bytes(PLY.replace(old, new))
    with pytest.raises(InputError, match=message):
        voxloom.read_mesh(tmp_path / "a.ply")


@pytest.mark.parametrize("name", [*COUNTED, "a.csv", "a.obj"])
def test_every_reader_obeys_the_limit_on_points(tmp_path, monkeypatch, name):
    path = sample_file(tmp_path, name)
    monkeypatch.setenv("VOXLOOM_MAX_POINTS", "1")
    with pytest.raises(InputError, match="VOXLOOM_MAX_POINTS"):
        read_geometry(path)


def test_a_limit_can_be_raised(monkeypatch):
    with pytest.raises(InputError, match=r"A grid has 10,000,000,000 cells.*VOXLOOM_MAX_GRID_CELLS"):
        check_limit("grid_cells", 10**10, "A grid")
    monkeypatch.setenv("VOXLOOM_MAX_GRID_CELLS", "1e10")
    check_limit("grid_cells", 10**10, "A grid")
    monkeypatch.setenv("VOXLOOM_MAX_GRID_CELLS", "many")
    with pytest.raises(InputError, match="positive number"):
        check_limit("grid_cells", 1, "A grid")


def test_yaml_limits(tmp_path):
    doubling = "a0: &a0 [text, text]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
    cases = {
        "a: " + "[" * 5000: "YAML_DEPTH",
        doubling: "YAML_BYTES",
        "#" * 5_000_000: "YAML_BYTES",
        "a: &a [*a]": "own",
    }
    for text, message in cases.items():
        (tmp_path / "a.yaml").write_text(text)
        with pytest.raises(InputError, match=message):
            read_yaml(tmp_path / "a.yaml")
    (tmp_path / "a.yaml").write_text("a: &a {b: 1}\nc: *a\n")
    assert read_yaml(tmp_path / "a.yaml") == {"a": {"b": 1}, "c": {"b": 1}}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = sample_file(tmp_path, "a.las")
    before = path.read_bytes()
    with contextlib.suppress(InputError):
        voxloom.write_points(path, np.array([[0, 1, 1], [1e30, 1, 1]]))
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"a.las": before}
