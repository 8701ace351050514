"""The variants of each format that other programs write."""

import struct

import laspy
import numpy as np
import pyproj
import pytest

import voxloom
from tests.io.clouds import CUBE, UTM
from voxloom import InputError
from voxloom.io.crs import SURVEY_FOOT, from_geo_keys, from_wkt
from voxloom.io.formats.lidar_bin import read_labels
from voxloom.io.points import list_clouds

XYZ = "".join(f"property float {axis}\n" for axis in "xyz")
PCD = "VERSION 0.7\nFIELDS x y z{}\nSIZE 4 4 4{}\nTYPE F F F{}\nWIDTH 2\nHEIGHT 2\nPOINTS 4\nDATA {}\n"


def written(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def area(mesh):
    a, b, c = mesh.xyz[mesh.faces].transpose(1, 0, 2)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_faces_first_and_of_mixed_sizes(tmp_path, encoding):
    header = f"ply\r\nformat {encoding} 1.0\ncomment end_header\nelement face 2\nproperty short before\n"
    header += f"property list uchar int vertex_indices\nproperty uchar after\nelement vertex 8\n{XYZ}end_header\n"
    rows = [("hB4iB", (7, 4, 0, 1, 3, 2, 9)), ("hB3iB", (7, 3, 4, 6, 7, 9)), *(("3f", row) for row in CUBE)]
    order = ">" if "big" in encoding else "<"
    body = [struct.pack(order + kind, *row) for kind, row in rows]
    body = [" ".join(map(str, row)).encode() + b"\n" for _, row in rows] if encoding == "ascii" else body
    mesh = voxloom.read_mesh(written(tmp_path, "SCAN é.PLY", header.encode() + b"".join(body)))
    np.testing.assert_array_equal(mesh.xyz, CUBE)
    assert mesh.faces.tolist() == [[0, 1, 3], [0, 3, 2], [4, 6, 7]]


def test_text_ply_keeps_every_digit_repeated_vertices_and_strips(tmp_path):
    header = (
        f"ply\nformat ascii 1.0\nelement vertex 4\n{XYZ}element tristrips 1\nproperty list int int vertex_indices\n"
    )
    body = "386341.853 5819822.652 34.5\n" * 4 + "8 0 1 2 3 -1 3 1 0\n"
    mesh = voxloom.read_mesh(written(tmp_path, "a.ply", f"{header}end_header\n{body}"))
    np.testing.assert_array_equal(mesh.xyz, [UTM] * 4)
    assert mesh.faces.tolist() == [[0, 1, 2], [2, 1, 3], [3, 1, 0]]


def test_surplus_rows_of_a_text_ply_are_pointed_out(tmp_path, caplog):
    path = written(tmp_path, "a.ply", f"ply\nformat ascii 1.0\nelement vertex 1\n{XYZ}end_header\n1 2 3\n4 5 6")
    assert voxloom.read_points(path).xyz.tolist() == [[1, 2, 3]]
    assert "last 3 numbers" in caplog.text


def test_an_organised_pcd_keeps_its_invalid_row_and_its_shape(tmp_path):
    text = PCD.format(" rgb", " 4", " F", "ascii") + "1 2 3 16711680\nnan nan nan 0\n4 5 6 65280\n7 8 9 255\n"
    cloud = voxloom.read_points(written(tmp_path, "a.pcd", text))
    assert cloud.valid.tolist() == [True, False, True, True]
    assert cloud.colors.tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1]]
    voxloom.write_points(tmp_path / "b.pcd", cloud)
    assert b"WIDTH 2\nHEIGHT 2\n" in (tmp_path / "b.pcd").read_bytes()


def test_pcd_padding_is_skipped(tmp_path):
    rows = np.arange(24, dtype="<f4").reshape(4, 6)
    header = PCD.format(" _ intensity _", " 4 4 4", " U F U", "binary")
    cloud = voxloom.read_points(written(tmp_path, "a.pcd", header.encode() + rows.tobytes() + bytes(4096)))
    assert {name: each.tolist() for name, each in cloud.fields.items()} == {"intensity": [4, 10, 16, 22]}


def test_compressed_pcd_from_open3d(tmp_path):
    open3d = pytest.importorskip("open3d")
    xyz = np.random.default_rng(0).normal(size=(20_000, 3)).round(2).astype(np.float32)
    theirs = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(xyz.astype(float)))
    open3d.io.write_point_cloud(str(tmp_path / "a.pcd"), theirs, compressed=True)
    np.testing.assert_array_equal(voxloom.read_points(tmp_path / "a.pcd").xyz, xyz)


def test_the_layout_of_a_bin_never_comes_from_its_size(tmp_path):
    content = np.arange(100, dtype="<f4").tobytes()
    assert len(voxloom.read_points(written(tmp_path, "a.pcd.bin", content))) == 20
    assert len(voxloom.read_points(written(tmp_path, "a.bin", content))) == 25
    assert len(voxloom.read_points(tmp_path / "a.bin", columns=["x", "y", "z", "intensity", "time"])) == 20


def test_packed_labels(tmp_path):
    labels = read_labels(written(tmp_path, "a.label", struct.pack("<I", 33030154)), voxloom.PointCloud(CUBE[:1]))
    assert [each.tolist() for each in labels] == [[10], [504]]


def test_folders_are_listed_in_numeric_order_without_clutter(tmp_path):
    for name in ("10.bin", "2.BIN", ".DS_Store", "._2.bin", "3.txt", "poses.txt"):
        written(tmp_path, name, "1 2 3\n")
    written(tmp_path, "notes.txt", "Scanned on the third floor.\n")
    assert [path.name for path in list_clouds(tmp_path)] == ["2.BIN", "3.txt", "10.bin"]


def test_ptx_scans_are_moved_by_their_poses(tmp_path):
    head = "1\n2\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n"
    turned = head + "0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1\n1 0 0 0.5 255 0 0\n0 0 0 0.5\n"
    plain = head + "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n1 2 3 0.25 0 255 0\n4 5 6 0.25 0 0 255\n"
    cloud = voxloom.read_points(written(tmp_path, "a.ptx", turned + plain))
    np.testing.assert_array_equal(cloud.xyz, [[10, 21, 30], [np.nan] * 3, [1, 2, 3], [4, 5, 6]])
    assert cloud.fields["scan"].tolist() == [0, 0, 1, 1]
    assert cloud.colors[[0, 2]].tolist() == [[1, 0, 0], [0, 1, 0]]


def test_e57_scans_are_moved_by_their_poses(tmp_path):
    pye57 = pytest.importorskip("pye57")
    points = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), np.eye(3), strict=True))
    red = {"colorRed": np.full(3, 255, "u1"), "colorGreen": np.zeros(3, "u1"), "colorBlue": np.zeros(3, "u1")}
    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        file.write_scan_raw(points | red | {"cartesianInvalidState": np.array([0, 2, 0], "i1")})
        file.write_scan_raw(points | red, rotation=np.array([1, 0, 0, 1]) / 2**0.5, translation=UTM)
    cloud = voxloom.read_points(tmp_path / "a.e57")
    assert cloud.valid.tolist() == [True, False, True, True, True, True]
    np.testing.assert_allclose(cloud.xyz[3:] - UTM, [[0, 1, 0], [-1, 0, 0], [0, 0, 1]], atol=1e-6)
    assert cloud.colors.tolist() == [[1, 0, 0]] * 6
    with pytest.raises(InputError, match="cut short"):
        voxloom.read_points(written(tmp_path, "b.e57", (tmp_path / "a.e57").read_bytes()[:-8]))


def test_npy_shapes(tmp_path):
    xyz = np.random.default_rng(0).normal(size=(40, 3))
    for array in (xyz, xyz.T, xyz.reshape(5, 8, 3), xyz.astype(">f8"), np.asfortranarray(xyz)):
        np.save(tmp_path / "a.npy", array)
        np.testing.assert_array_equal(voxloom.read_points(tmp_path / "a.npy").xyz, xyz)
    for array, cause in ((xyz[:, :2], "shape"), (np.array([{}]), "pickled")):
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(InputError, match=cause):
            voxloom.read_points(tmp_path / "a.npy")


def test_units_of_coordinate_systems():
    for version in ("WKT1_GDAL", "WKT1_ESRI", "WKT2_2019"):
        assert from_wkt(pyproj.CRS(2992).to_wkt(version)).unit_lengths(0) == (0.3048,) * 3
    mixed = from_wkt(pyproj.CRS("EPSG:26915+6360").to_wkt())
    assert (mixed.name, mixed.unit_lengths(0)) == ("NAD83 / UTM zone 15N", (1, 1, SURVEY_FOOT))
    assert from_geo_keys({3072: 2263}).horizontal == SURVEY_FOOT
    assert from_geo_keys({3072: 26915, 4099: 9002}).unit_lengths(0) == (1, 1, 0.3048)
    assert from_geo_keys({1024: 2, 2048: 4326}).unit_lengths(60) == pytest.approx((55_600, 111_200, 1), rel=1e-3)


def test_las_takes_a_wider_format_for_classes_past_31(tmp_path):
    las = laspy.create(point_format=1, file_version="1.2")
    las.x, las.y, las.z = CUBE.T
    las.write(tmp_path / "a.las")
    cloud = voxloom.read_points(tmp_path / "a.las").with_fields(classification=np.arange(60, 68, dtype=np.uint8))
    voxloom.write_points(tmp_path / "b.las", cloud)
    assert list(laspy.read(tmp_path / "b.las").classification) == list(range(60, 68))


def test_a_las_cloud_that_moved_gets_a_grid_that_fits(tmp_path):
    voxloom.write_points(tmp_path / "a.las", CUBE)
    metadata = voxloom.read_points(tmp_path / "a.las").metadata
    voxloom.write_points(tmp_path / "b.las", voxloom.PointCloud(CUBE / 3 + UTM, metadata=metadata))
    np.testing.assert_allclose(laspy.read(tmp_path / "b.las").xyz, CUBE / 3 + UTM, rtol=0, atol=1e-6)


def test_obj_with_a_concave_face_continued_lines_and_relative_indices(tmp_path):
    corners = "".join(f"v {x} {y} 0\n" for x, y in [(2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)])
    mesh = voxloom.read_mesh(written(tmp_path, "a.obj", f"\ufeff{corners}f 1/1/1 2//3 3 \\\n -3 -2 -1 # an L\n"))
    assert (len(mesh.faces), area(mesh)) == (4, 3)


def test_off_with_its_counts_against_the_keyword(tmp_path):
    mesh = voxloom.read_mesh(written(tmp_path, "a.off", "OFF3 1 0\n0 0 0\n1 0 0 # b\n\n0 1 0\n3 0 1 2 255 0 0\n"))
    assert area(mesh) == 0.5


@pytest.mark.parametrize("width", [3, 5, 6, 7, 8])
def test_a_bin_of_another_width_is_refused_though_nothing_in_it_is_negative(tmp_path, width):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.uniform(20, 60, (2000, 2)), rng.uniform(0, 1, (2000, width - 2))].astype("<f4")
    with pytest.raises(InputError, match=r"in doubt.*--columns"):
        voxloom.read_points(written(tmp_path, "a.bin", rows.tobytes()))


def test_a_bin_of_doubles_is_refused(tmp_path):
    with pytest.raises(InputError, match="in doubt"):
        voxloom.read_points(written(tmp_path, "a.bin", np.random.default_rng(0).uniform(1, 9, (50, 4)).tobytes()))


def test_a_folder_of_arrays_is_one_cloud(tmp_path):
    for name, array in {"coord": CUBE, "color": CUBE * 255, "normal": CUBE, "segment20": np.arange(8)[:, None]}.items():
        np.save(tmp_path / f"{name}.npy", array)
    (cloud,) = map(voxloom.read_points, list_clouds(tmp_path))
    assert list(cloud.fields) == ["nx", "ny", "nz", "label"] and cloud.colors.tolist() == CUBE.tolist()


def test_obj_normals_are_fields_only_where_each_vertex_has_one(tmp_path):
    start = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvn 0 0 1\nvn 0 1 0\nf 1//2 2//-2 3//1\n"
    assert voxloom.read_mesh(written(tmp_path, "a.obj", start)).fields["nz"].tolist() == [0, 1, 1]
    creased = voxloom.read_mesh(written(tmp_path, "a.obj", f"{start}f 1//1 3//1 2//1\n"))
    assert (creased.fields, creased.metadata["unread"]) == ({}, ["normals"])


def test_a_packed_colour_in_text_is_a_float_if_it_is_spelled_as_one(tmp_path):
    for word, color in (("4.2108e+06", [128, 128, 224]), ("4210800", [64, 64, 112])):
        (tmp_path / "a.pcd").write_text(f"FIELDS x y z rgb\nPOINTS 1\nDATA ascii\n1 2 3 {word}\n")
        assert (voxloom.read_points(tmp_path / "a.pcd").colors * 255).round().tolist() == [color]
