"""`MeshDistance` against brute force, known shapes and libigl."""

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import voxloom
from voxloom.errors import InputError
from voxloom.ops import MeshDistance
from voxloom.ops.mesh_distance import reference

CUBE = trimesh.creation.box((2, 2, 2))


def cube_distance(points):
    excess = points.abs() - 1
    return excess.clamp(min=0).norm(dim=-1) + excess.amax(dim=-1).clamp(max=0)


@given(seed=st.integers(0, 999), count=st.sampled_from([1, 7, 8, 9, 64, 65, 520]), size=st.floats(0.01, 1))
def test_soups_match_brute_force(seed, count, size):
    torch.manual_seed(seed)
    triangles = (torch.randn(count, 1, 3) + size * torch.randn(count, 3, 3)).double()
    triangles[1::5, 1] = triangles[1::5, 0]
    points = torch.randn(60, 3).double()
    mesh = MeshDistance(triangles.reshape(-1, 3), torch.arange(3 * count).reshape(-1, 3))
    found, nearest = mesh(points), mesh.nearest(points)
    assert_close(found.abs(), reference.distances(triangles, points), rtol=0, atol=1e-6)
    assert_close((points - nearest.xyz).norm(dim=1), found.abs())
    assert reference.distances(triangles[nearest.face[:1]], nearest.xyz[:1]) < 1e-9
    winding = reference.winding_numbers(triangles, points) * (-1 if mesh.inside_out else 1)
    clear = (winding - 0.5).abs() > 0.01
    assert torch.equal((found < 0)[clear], (winding > 0.5)[clear])


@pytest.mark.parametrize("faces", [CUBE.faces, CUBE.faces[:, ::-1]], ids=["outward", "inside out"])
@pytest.mark.parametrize("origin", [(0, 0, 0), (386341.853, 5819822.652, 34.5)])
def test_a_cube_anywhere(faces, origin):
    points = torch.randn(4, 500, 3).double()
    found = MeshDistance(CUBE.vertices + origin, faces)(points.numpy() + origin)
    assert_close(found, cube_distance(points), rtol=0, atol=1e-6)


def test_a_cube_without_its_top_still_has_an_inside():
    points = torch.randn(2000, 3)
    mesh = MeshDistance(CUBE.vertices, CUBE.faces[CUBE.face_normals[:, 2] < 0.5])
    clear = (points[:, 2] - 1).abs() > 0.01
    assert torch.equal(mesh.contains(points)[clear], (cube_distance(points) < 0)[clear])


def test_odd_queries():
    mesh = MeshDistance(CUBE.vertices, CUBE.faces)
    found = mesh([[np.nan, 0, 0], [np.inf, 0, 0], [1e30, 0, 0], [1, 1, 1], [0, 0, 0]])
    assert_close(found, torch.tensor([np.nan, np.nan, 1e30, 0, -1]).double(), equal_nan=True)
    assert mesh.nearest([np.nan, 0, 0]).face == -1
    assert mesh(torch.zeros(0, 3)).shape == (0,)
    assert mesh(torch.zeros(3, requires_grad=True)).dtype == torch.float32


def test_results_do_not_depend_on_the_threads():
    sphere, points = trimesh.creation.icosphere(3), torch.randn(3000, 3)
    mesh = MeshDistance(sphere.vertices, sphere.faces)
    alone = mesh(points)
    torch.set_num_threads(3)
    assert torch.equal(mesh(points), alone)


@pytest.mark.parametrize(
    ("vertices", "faces", "message"),
    [
        (CUBE.vertices, np.zeros((0, 3), int), "no faces"),
        (CUBE.vertices * np.nan, CUBE.faces, "no faces"),
        (CUBE.vertices, CUBE.faces + 1, "Count from 0"),
        (CUBE.vertices[:, :2], CUBE.faces, "shape"),
    ],
)
def test_bad_meshes_are_explained(vertices, faces, message):
    with pytest.raises(InputError, match=message):
        MeshDistance(vertices, faces)


@pytest.mark.parametrize("name", ["bunny_scan", "cow", "truck", "fandisk"])
def test_real_meshes_agree_with_libigl(real_data, name):
    igl = pytest.importorskip("igl")
    mesh = voxloom.read_mesh(real_data / "meshes" / f"{name}.obj")
    xyz, faces, rng = mesh.xyz, mesh.faces, np.random.default_rng(0)
    size = np.ptp(xyz, axis=0).max()
    points = xyz[rng.integers(len(xyz), size=1000)] + rng.normal(size=(1000, 3)) * size * rng.random((1000, 1)) ** 4 / 4
    found = MeshDistance(xyz, faces)(points).numpy()
    np.testing.assert_allclose(
        abs(found), igl.point_mesh_squared_distance(points, xyz, faces)[0] ** 0.5, atol=size / 1e6
    )
    right = (found < 0) == (igl.winding_number(xyz, faces, points) > 0.5)
    assert right[abs(found) > size / 1e6].all()
