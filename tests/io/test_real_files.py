"""Files as real tools write them."""

import csv
import json

import laspy
import numpy as np
import pytest

import voxloom


def expected(folder):
    with (folder / "expected.tsv").open() as file:
        return [(folder / row[0], int(row[1])) for row in list(csv.reader(file, delimiter="\t"))[1:]]


@pytest.mark.parametrize(("folder", "key"), [("point-formats", "points"), ("mesh-formats", "triangles")])
def test_every_sample_has_its_count(cli, real_data, folder, key):
    files = expected(real_data / folder)
    results = {path: cli("info", path, "--json") for path, _ in files}
    assert {
        path: json.loads(result.out)[key] if result.out else result.err for path, result in results.items()
    } == dict(files)


def test_every_sample_cloud_survives_every_writer(real_data, tmp_path):
    for path, count in expected(real_data / "point-formats"):
        cloud = voxloom.read_points(path)
        cloud = cloud if count < 3000 else cloud.select(np.arange(0, count, count // 500))
        for suffix in (".ply", ".pcd", ".laz", ".npy", ".csv"):
            voxloom.write_points(tmp_path / f"out{suffix}", cloud)
            back, where = voxloom.read_points(tmp_path / f"out{suffix}"), f"{path} as {suffix}"
            np.testing.assert_allclose(back.xyz, cloud.xyz, rtol=0, atol=2e-6, err_msg=where)
            if cloud.colors is not None:
                np.testing.assert_allclose(back.colors, cloud.colors, atol=0.002, err_msg=where)
            for name, values in cloud.fields.items():
                if values.ndim == 1 or suffix != ".csv":
                    np.testing.assert_array_equal(back.fields[name], values, err_msg=f"{where}: {name}")


def test_one_cloud_reads_the_same_from_four_formats(real_data):
    first, *others = map(voxloom.read_points, sorted((real_data / "point-formats/rewritten").iterdir()))
    for other in others:
        np.testing.assert_allclose(other.xyz, first.xyz, atol=1e-7)
        np.testing.assert_allclose(other.colors, first.colors, atol=1e-6)


def test_ply_and_pcd_samples_read_as_in_open3d(real_data):
    open3d = pytest.importorskip("open3d")
    for name in (
        "pcl_bun0",
        "pcl_colored_cloud",
        "pcl_milk_color",
        "pypcd4_binary",
        "pcl_table_scene_mug_stereo_textured",
    ):
        path = real_data / f"point-formats/pcd/{name}.pcd"
        ours, theirs = voxloom.read_points(path), open3d.io.read_point_cloud(str(path))
        np.testing.assert_allclose(ours.xyz, theirs.points, atol=1e-7)
        if theirs.has_colors():
            np.testing.assert_allclose(ours.colors, theirs.colors, atol=1e-6)
    assert int((~ours.valid).sum()) == 97920


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        ("aerial/autzen_trim.laz", [0.3048] * 3),
        ("aerial/append-bug.laz", [1, 1, 1]),
        ("point-formats/las/pdal_1.2-with-color.copc.laz", [1, 1, 1200 / 3937]),
        ("point-formats/las/laspy_1_4_w_evlr.laz", [1200 / 3937] * 3),
    ],
)
def test_las_keeps_its_units_records_and_every_bit(real_data, tmp_path, name, lengths):
    cloud = voxloom.read_points(real_data / name)
    voxloom.write_points(tmp_path / "out.las", cloud)
    old, new = laspy.read(real_data / name), laspy.read(tmp_path / "out.las")
    np.testing.assert_allclose(cloud.unit_lengths, lengths)
    assert cloud.metres_per_unit == pytest.approx(lengths[0])
    assert new.points.array.tobytes() == old.points.array.tobytes()
    np.testing.assert_array_equal(new.xyz, old.xyz)
    systems = [[v.record_data_bytes() for v in las.vlrs if v.user_id == "LASF_Projection"] for las in (old, new)]
    assert systems[0] == systems[1] != []


def test_the_concave_polygon_is_covered_once(real_data):
    mesh = voxloom.read_mesh(real_data / "mesh-formats/assimp/concave_polygon.obj")
    a, b, c = mesh.xyz[mesh.faces].transpose(1, 0, 2)
    areas = np.cross(b - a, c - a)[:, 0]
    assert np.abs(areas).sum() == pytest.approx(abs(areas.sum()))


def test_instanced_glb_meshes_are_placed(real_data):
    import trimesh

    path = real_data / "mesh-formats/trimesh/pins.glb"
    xyz = voxloom.read_mesh(path).xyz
    np.testing.assert_allclose([xyz.min(axis=0), xyz.max(axis=0)], trimesh.load(path).bounds, atol=1e-6)


def test_closed_meshes_are_told_from_open_ones(real_data):
    closed = {name: voxloom.read_mesh(real_data / f"meshes/{name}.obj").is_watertight() for name in ("spot", "truck")}
    assert closed == {"spot": True, "truck": False}
