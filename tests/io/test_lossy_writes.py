"""What both formats can hold survives, and the rest is named."""

import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import voxloom
from tests.io.clouds import CUBE, UTM, clouds, sample_cloud
from voxloom import InputError, PointCloud
from voxloom.io import points
from voxloom.io.formats.ply_elements import read_elements
from voxloom.io.points import WRITERS, read_geometry, write_geometry


@pytest.mark.parametrize(("first", "second"), list(itertools.product(WRITERS, repeat=2)))
@settings(max_examples=4)
@given(cloud=clouds())
def test_any_cloud_through_any_pair_of_formats(tmp_path_factory, first, second, cloud):
    back = cloud
    for path in (tmp_path_factory.getbasetemp() / f"{name}{end}" for name, end in (("a", first), ("b", second))):
        voxloom.write_points(path, back)
        back = voxloom.read_points(path)
    np.testing.assert_allclose(back.xyz, cloud.xyz, rtol=0, atol=1e-5)
    if cloud.colors is not None:
        np.testing.assert_allclose(back.colors, cloud.colors, atol=1e-6)
    for name, values in cloud.fields.items():
        np.testing.assert_array_equal(back.fields[name], values)


@pytest.mark.parametrize("count", [20, 5000])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda c: PointCloud(c.xyz, c.colors, {"label": c.fields["label"]}), "the field 'intensity'"),
        (lambda c: c.with_fields(label=c.fields["label"].astype("u1")), "the exact values of 'label'"),
        (lambda c: PointCloud(c.xyz, None, c.fields), "colours"),
        (lambda c: PointCloud(c.xyz.astype("f4"), c.colors, c.fields), "the last digits of the coordinates"),
    ],
)
def test_a_writer_cannot_lose_anything_in_silence(tmp_path, monkeypatch, caplog, count, damage, words):
    cloud, write = sample_cloud(count, origin=UTM), WRITERS[".ply"]
    cloud.fields["label"][13] = 300
    voxloom.write_points(tmp_path / "a.ply", cloud)
    assert not caplog.text and len(voxloom.read_points(tmp_path / "a.ply")) == count
    monkeypatch.setitem(points.WRITERS, ".ply", lambda path, each: write(path, damage(each)))
    voxloom.write_points(tmp_path / "a.ply", cloud)
    assert caplog.messages == [f"{tmp_path / 'a.ply'} cannot hold these, so they were dropped: {words}."]


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".csv", ".npy"])
def test_metadata_is_kept_or_named(tmp_path, caplog, suffix):
    pose = (1.0, 2.0, 3.5, 0.0, 1.0, 0.0, 0.0)
    metadata = {"viewpoint": pose, "pcd_rows": (8, 2), "comments": ["Flown in März"]}
    metadata["scans"] = [{"viewpoint": pose, "about": {"name": "Station 1"}}]
    voxloom.write_points(tmp_path / f"a{suffix}", PointCloud(CUBE, metadata={**metadata, "operator": "Ada"}))
    back = voxloom.read_points(tmp_path / f"a{suffix}").metadata
    if suffix in (".csv", ".npy"):
        assert all(word in caplog.text for word in ("viewpoint", "organised", "comments", "scans", "'operator'"))
    else:
        assert {key: back[key] for key in metadata} == metadata and caplog.text.endswith(": the metadata 'operator'.\n")


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".csv"])
@pytest.mark.parametrize("header", ["x (ft),y (ft),z (m)", "x [in],y,z", "x (0.37 m),y,z", "lon,lat,height (US ft)"])
def test_units_go_out(tmp_path, caplog, suffix, header):
    (tmp_path / "a.txt").write_text(f"{header},X\n10.5,20.5,30.5,1\n")
    cloud = voxloom.read_points(tmp_path / "a.txt", columns=[*header.split(","), "X2"])
    voxloom.write_points(tmp_path / f"b{suffix}", cloud)
    back = voxloom.read_points(tmp_path / f"b{suffix}")
    assert back.unit_lengths.tolist() == cloud.unit_lengths.tolist() != [1, 1, 1] and "dropped" not in caplog.text
    assert bool(back.metadata.get("geographic")) == header.startswith("lon")


@pytest.mark.parametrize("suffix", [".ply", ".las", ".csv", ".npy"])
def test_16_bit_colours_go_out(tmp_path, caplog, suffix):
    cloud = PointCloud(CUBE, (CUBE * 40001 + 77) / 65535, metadata={"color_top": 65535})
    voxloom.write_points(tmp_path / f"a{suffix}", cloud)
    back = voxloom.read_points(tmp_path / f"a{suffix}")
    np.testing.assert_allclose(back.colors, cloud.colors, rtol=0, atol=1e-7)
    assert not caplog.text and "red_16" not in back.fields


PLY = """ply
format ascii 1.0
comment TextureFile wall.png
obj_info scanned twice
element vertex 5
property float x
property float y
property float z
property list uchar short seen_by
element face 2
property list uchar int vertex_indices
property uchar label
property list uchar float texcoord
element edge 1
property int vertex1
property int vertex2
property float crease
end_header
0 0 0 1 7
1 0 0 0
1 1 0 2 8 9
0 1 0 0
0 0 1 0
4 0 1 2 3 5 8 0 0 1 0 1 1 0 1
3 0 1 4 7 6 0 0 1 0 0.5 0.5
0 4 0.25
"""


def test_ply_keeps_its_other_elements(tmp_path, caplog):
    (tmp_path / "a.ply").write_text(PLY)
    mesh = read_geometry(tmp_path / "a.ply")
    write_geometry(tmp_path / "b.ply", mesh)
    tables, comments = read_elements(tmp_path / "b.ply")
    assert comments == ["TextureFile wall.png", "obj_info scanned twice"] and not caplog.text
    assert (tables["face"]["label"].tolist(), tables["face"]["label"].dtype) == ([5, 5, 7], np.uint8)
    assert tables["face"]["texcoord"].items.reshape(3, 6)[1].tolist() == [0, 0, 1, 1, 0, 1]
    assert [each.tolist() for each in tables["vertex"]["seen_by"]] == [[1, 0, 2, 0, 0], [7, 8, 9]]
    assert [each.tolist() for each in tables["edge"].values()] == [[0], [4], [0.25]]
    write_geometry(tmp_path / "b.obj", mesh)
    assert "'label' of each face" in caplog.text and "'crease' of each edge" in caplog.text
    write_geometry(tmp_path / "c.ply", mesh.vertices().select([4, 3, 2, 1, 0]))
    assert list(read_elements(tmp_path / "c.ply")[0]) == ["vertex"]


def test_e57_metadata_goes_out(tmp_path):
    pye57 = pytest.importorskip("pye57")
    rows = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), np.eye(3), strict=True))
    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        file.write_scan_raw(rows, name="Station 1", rotation=np.array([0, 0, 0, 1.0]), translation=UTM)
    voxloom.write_points(tmp_path / "a.laz", voxloom.read_points(tmp_path / "a.e57"))
    (scan,) = voxloom.read_points(tmp_path / "a.laz").metadata["scans"]
    assert (scan["about"]["name"], scan["viewpoint"]) == ("Station 1", (*UTM, 0, 0, 0, 1))


def test_the_images_of_an_e57_file_are_named_as_left_out(tmp_path, caplog):
    pye57 = pytest.importorskip("pye57")
    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        file.write_scan_raw(dict(zip(("cartesianX", "cartesianY", "cartesianZ"), np.eye(3), strict=True)))
        file.root["images2D"].append(pye57.libe57.StructureNode(file.image_file))
    voxloom.write_points(tmp_path / "a.laz", voxloom.read_points(tmp_path / "a.e57"))
    assert caplog.text.endswith("a.laz lacks them: 1 image.\n")


@pytest.mark.parametrize("spare", [0, 1000])
def test_objects_and_groups_go_through_obj_and_ply_and_are_named_elsewhere(tmp_path, caplog, spare):
    vertices = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n" + "v 5 5 5\n" * spare
    faces = "f 1 2 3\no Tür\ng unused\ng leaf front\nf 1 2 3 4\ng knob\nf 2 3 4\no wall\ng leaf front\nf 1 2 4\ng\n"
    (tmp_path / "a.obj").write_text(vertices + faces + "f 1 3 4\ng last\n", "utf-8")
    for source, out in itertools.pairwise(["a.obj", "b.obj", "c.ply", "d.obj"]):
        write_geometry(tmp_path / out, read_geometry(tmp_path / source))
    written = (tmp_path / "d.obj").read_text("utf-8").partition("\nf ")[2]
    assert written == (
        "1 2 3\no Tür\ng leaf front\nf 1 2 3\nf 1 3 4\ng knob\nf 2 3 4\no wall\ng leaf front\nf 1 2 4\ng\nf 1 3 4\n"
    )
    assert read_elements(tmp_path / "c.ply")[0]["face"]["group"].tolist() == [0, 1, 1, 2, 1, 0] and not caplog.text
    for suffix in (".glb", ".off", ".stl", ".las"):
        caplog.clear()
        write_geometry(tmp_path / f"e{suffix}", read_geometry(tmp_path / "a.obj"))
        assert "names of the objects" in caplog.text and "names of the groups" in caplog.text


def test_a_ply_file_opens_with_notes_on_thousands_of_scans(tmp_path, caplog):
    scans = [{"viewpoint": (k, 0, 0, 1, 0, 0, 0), "about": {"name": "x" * 700}} for k in range(1500)]
    voxloom.write_points(tmp_path / "a.ply", PointCloud(CUBE, metadata={"scans": scans}))
    assert voxloom.read_points(tmp_path / "a.ply").metadata["scans"] == scans and not caplog.text


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.obj", "v 0 0 0 1 1 1\nv 1 0 0\n", "after each position"),
        ("a.obj", "v 0 0 0 1 1 1 0.5\n", "after each colour"),
        ("a.off", "OFF 1 0 0\n0 0 0 9 9 9\n", "does not announce"),
        ("a.off", "COFF 2 0 0\n0 0 0 9 9 9 255\n1 0 0 9 9 9 7\n", "opacity"),
    ],
)
def test_values_of_a_vertex_that_are_not_read_are_named(tmp_path, caplog, name, text, words):
    (tmp_path / name).write_text(text)
    write_geometry(tmp_path / "b.ply", read_geometry(tmp_path / name))
    assert words in caplog.text


PAST_THE_LIMIT = {
    "a.ply": b"ply\nformat binary_little_endian 1.0\nelement vertex 1000000\nproperty float x\nend_header\n",
    "text.ply": b"ply\nformat ascii 1.0\nelement vertex 1000000\nproperty float x\nend_header\n",
    "a.pcd": b"FIELDS x y z\nPOINTS 1000000\nDATA ascii\n",
    "a.stl": b" " * 80 + (1_000_000).to_bytes(4, "little"),
    "text.stl": b"solid a\n" + b"facet\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1 0\nendfacet\n" * 200,
    "a.off": b"OFF\n1000000 0 0\n",
    "a.obj": b"v 0 0 0\n" * 200,
    "a.pts": b"1000000\n" + b"1 2 3\n" * 400,
    "a.bin": b"",
}


@pytest.mark.parametrize("name", PAST_THE_LIMIT)
def test_the_limit_is_checked_before_the_file_is_read(tmp_path, monkeypatch, name):
    with (tmp_path / name).open("wb") as file:
        file.write(PAST_THE_LIMIT[name])
        file.truncate(50_000_096)
    monkeypatch.setenv("VOXLOOM_MAX_POINTS", "100")
    tracemalloc.start()
    with pytest.raises(InputError, match="VOXLOOM_MAX_POINTS"):
        read_geometry(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_a_stored_ply_file_keeps_the_names_of_its_groups(tmp_path):
    write_geometry(tmp_path / "a.obj", read_geometry(Path(__file__).parents[1] / "stored/face-names-1/mesh.ply"))
    assert (tmp_path / "a.obj").read_text("utf-8").endswith("o Tür\ng leaf\nf 1 2 3\ng knob\nf 1 3 4\n")
