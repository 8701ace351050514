"""What is written is read back, by voxloom and by others."""

import laspy
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

import voxloom
from tests.io.clouds import CUBE, TRIANGLES, UTM, clouds, cube, sample_cloud
from voxloom import Mesh, PointCloud
from voxloom.io.meshes import MESH_WRITERS
from voxloom.io.points import WRITERS


@pytest.mark.parametrize("suffix", WRITERS)
@given(cloud=clouds())
def test_any_cloud_survives(tmp_path_factory, suffix, cloud):
    path = tmp_path_factory.getbasetemp() / f"any{suffix}"
    voxloom.write_points(path, cloud)
    back = voxloom.read_points(path)
    np.testing.assert_allclose(back.xyz, cloud.xyz, rtol=0, atol=1e-5 if suffix in (".las", ".laz") else 0)
    assert (back.colors is None) == (cloud.colors is None)
    if cloud.colors is not None:
        np.testing.assert_allclose(back.colors, cloud.colors, atol=1e-6)
    for name, values in cloud.fields.items():
        np.testing.assert_array_equal(back.fields[name], values)


@pytest.mark.parametrize("suffix", WRITERS)
def test_large_coordinates_stay_distinct(tmp_path, suffix):
    xyz = UTM + 0.01 * np.arange(100)[:, None]
    voxloom.write_points(tmp_path / f"far{suffix}", xyz)
    np.testing.assert_allclose(voxloom.read_points(tmp_path / f"far{suffix}").xyz, xyz, rtol=0, atol=1e-6)


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".npy"])
def test_vectors_and_fields_with_reserved_names_survive(tmp_path, suffix):
    rng = np.random.default_rng(0)
    fields = {"fpfh": rng.random((20, 33), np.float32), "uv": rng.random((20, 2)), "uv_0": rng.random(20)}
    fields |= {} if suffix == ".npy" else {"x": np.arange(20), "red": np.arange(20), "rgb": np.arange(20, dtype="i4")}
    voxloom.write_points(tmp_path / f"a{suffix}", sample_cloud().with_fields(**fields))
    back = voxloom.read_points(tmp_path / f"a{suffix}")
    np.testing.assert_allclose(back.colors, sample_cloud().colors, atol=1e-6)
    for name, values in fields.items():
        np.testing.assert_array_equal(back.fields[name], values)


@pytest.mark.parametrize("suffix", [".pcd", ".las", ".npy", ".csv"])
def test_nanoseconds_survive(tmp_path, suffix):
    voxloom.write_points(tmp_path / f"a{suffix}", sample_cloud().with_fields(time=2**60 + np.arange(20)))
    assert (voxloom.read_points(tmp_path / f"a{suffix}").fields["time"] - 2**60).tolist() == list(range(20))


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las"])
def test_feet_stay_feet(tmp_path, suffix):
    voxloom.write_points(tmp_path / f"a{suffix}", PointCloud(CUBE, metres_per_unit=0.3048))
    assert voxloom.read_points(tmp_path / f"a{suffix}").unit_lengths.tolist() == [0.3048] * 3


def test_what_is_dropped_is_named(tmp_path, caplog):
    cloud = PointCloud(CUBE, fields={"species": np.array(["oak"] * 8)}, metadata={"crs": "EPSG:2154"})
    voxloom.write_points(tmp_path / "a.ply", cloud)
    voxloom.write_mesh(tmp_path / "a.stl", cube())
    voxloom.write_points(tmp_path / "a.csv", cube())
    ply, stl, csv = caplog.messages
    assert "'species'" in ply and "EPSG:2154" in ply and "colours" in stl and "'label'" in stl and "12 faces" in csv


@pytest.mark.parametrize("origin", [0, UTM])
def test_other_libraries_read_the_same_values(tmp_path, origin):
    open3d = pytest.importorskip("open3d")
    normals = dict(zip(("nx", "ny", "nz"), np.eye(3, dtype="f4")[np.arange(20) % 3].T, strict=True))
    cloud = sample_cloud().with_fields(**normals)
    cloud = PointCloud((cloud.xyz * 8).round() / 8 + origin, cloud.colors, cloud.fields)  # At 0, float32.
    for suffix in (".ply", ".pcd", ".laz"):
        voxloom.write_points(tmp_path / f"a{suffix}", cloud)
    for suffix in (".ply", ".pcd"):
        theirs = open3d.io.read_point_cloud(str(tmp_path / f"a{suffix}"))
        np.testing.assert_array_equal(theirs.points, cloud.xyz)
        np.testing.assert_allclose(theirs.colors, cloud.colors, atol=1e-6)
        np.testing.assert_array_equal(np.asarray(theirs.normals)[:, 0], normals["nx"])
    np.testing.assert_array_equal(trimesh.load(tmp_path / "a.ply").vertices, cloud.xyz)
    las = laspy.read(tmp_path / "a.laz")
    np.testing.assert_allclose(las.xyz, cloud.xyz, rtol=0, atol=1e-8)
    np.testing.assert_allclose(las.green / 65535, cloud.colors[:, 1], atol=1e-6)
    np.testing.assert_array_equal(las["label"], cloud.fields["label"])


@pytest.mark.parametrize("suffix", MESH_WRITERS)
@given(seed=st.integers(0, 2**32), far=st.booleans())
def test_any_mesh_keeps_its_vertices_in_order(tmp_path_factory, suffix, seed, far):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / f"mesh{suffix}"
    xyz = rng.normal(size=(12, 3)) + far * UTM
    xyz[7] = xyz[2]  # A repeated vertex, and the last is unused.
    faces = np.array([rng.choice(11, 3, replace=False) for _ in range(rng.integers(1, 20))])
    mesh = Mesh(xyz, faces, rng.integers(0, 256, (12, 3)) / 255, {"label": np.arange(12)})
    voxloom.write_mesh(path, mesh)
    back = voxloom.read_mesh(path)
    np.testing.assert_allclose(back.xyz[back.faces], xyz[faces], rtol=0, atol=1e-6)
    if suffix != ".stl":
        np.testing.assert_allclose(back.xyz, xyz, rtol=0, atol=1e-6)
        np.testing.assert_array_equal(back.faces, faces)
        np.testing.assert_allclose(back.colors, mesh.colors, atol=1e-5)
    if suffix in (".ply", ".glb"):
        np.testing.assert_array_equal(back.fields["label"], np.arange(12))


@pytest.mark.parametrize("suffix", MESH_WRITERS)
def test_meshes_open_in_trimesh_and_may_be_empty(tmp_path, suffix):
    voxloom.write_mesh(tmp_path / f"cube{suffix}", cube())
    theirs = trimesh.load(tmp_path / f"cube{suffix}", force="mesh", process=False)
    np.testing.assert_allclose(theirs.triangles, CUBE[TRIANGLES])
    assert voxloom.read_mesh(tmp_path / f"cube{suffix}").is_watertight()
    voxloom.write_mesh(tmp_path / f"none{suffix}", Mesh(np.empty((0, 3)), np.empty((0, 3))))
    assert voxloom.read_mesh(tmp_path / f"none{suffix}").faces.shape == (0, 3)
