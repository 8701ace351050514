"""Networks, solids, extraction and tracing, without training."""

import pickle

import numpy as np
import pytest
import torch
import trimesh
from torch.testing import assert_close

from voxloom import Mesh
from voxloom.config import update
from voxloom.datasets.simulated.shapes import knot, torus
from voxloom.engine import Cursor
from voxloom.geometry.connectivity import topology, weld
from voxloom.geometry.curvature import mean_curvature, vertex_normals
from voxloom.ops import marching_cubes
from voxloom.shape.extraction import extract
from voxloom.shape.fit import FitSettings, FitTask
from voxloom.shape.networks import GridNetwork, NetworkSettings
from voxloom.shape.render import trace
from voxloom.shape.solid import as_solid

CUBE = trimesh.creation.box((2, 2, 2))


def joined(*parts):
    whole = trimesh.util.concatenate([trimesh.Trimesh(xyz, faces, process=False) for xyz, faces in parts])
    return Mesh(whole.vertices, whole.faces)


def distances(mesh, *points):
    solid, placement = as_solid(mesh)
    return (solid.distance(placement.to_cube(torch.tensor(points))) * placement.scale).tolist()


@pytest.mark.parametrize("encoding", ["hash", "dense", "triplane"])
def test_the_direct_gradient_is_autograds_and_trains_the_weights_alike(encoding):
    network = GridNetwork(
        NetworkSettings(encoding=encoding, levels=3, coarsest=2, finest=32, resolution=8, table_bits=8, features=2)
    )
    torch.nn.init.normal_(network.table)
    points = (2 * torch.rand(64, 3) - 1).requires_grad_()
    values = network(points)
    plain = values, torch.autograd.grad(values.sum(), points, create_graph=True)[0]
    direct = network.with_gradient(points.detach())
    assert_close(direct, plain, rtol=1e-4, atol=1e-4)
    losses = [value.sum() + gradient.square().sum() for value, gradient in (direct, plain)]
    assert_close(*(torch.autograd.grad(loss, list(network.parameters())) for loss in losses), rtol=1e-3, atol=1e-2)


def test_the_published_network_has_one_hidden_layer_and_no_biases():
    network = GridNetwork(NetworkSettings())
    assert [tuple(each.shape) for each in network.layers.parameters()] == [(64, 32), (1, 64)]
    assert network.levels[[0, -1], 0].tolist() == [16, 2048] and network.levels[-1, 2] == 2**19 - 1


@pytest.mark.parametrize("pool", [0, 512])
def test_batches_can_be_sent_to_a_spawned_worker(pool):
    changes = {"data": "simulated:torus", "model.table_bits": 4, "samples.points": 300, "samples.pool": pool}
    samples = FitTask(update(FitSettings(), changes)).batches(Cursor())
    here, there = (
        load(0, np.random.default_rng(0)) for load in (samples.load, pickle.loads(pickle.dumps(samples.load)))
    )
    assert here.shape == (300, 4) and torch.equal(here, there)


def test_the_narrow_band_gives_the_mesh_of_the_whole_grid():
    def ring(points):
        return torch.hypot(points[:, :2].norm(dim=1) - 0.6, points[:, 2] - 0.3) - 0.05

    line = (torch.arange(64) + 0.5) / 32 - 1
    vertices, faces = marching_cubes(ring(torch.cartesian_prod(line, line, line)).view(64, 64, 64))
    found = extract(ring, 64)
    assert (len(found.xyz), len(found.faces), topology(found)) == (len(vertices), len(faces), (1, 0, 1))
    assert ring(torch.from_numpy(found.xyz)).abs().max() < 3e-3


@pytest.mark.parametrize("field", [lambda x: x[:, 0], lambda x: (x.norm(dim=1) - 0.5).sign()], ids=["cut off", "jump"])
def test_meshes_are_closed(field):
    assert topology(extract(field, 30)) == (1, 0, 0)


def test_rays_stop_on_a_sphere():
    eye, rays = torch.tensor([0, 0, -3.0]), torch.tensor([[0, 0, 1.0], [0.1, 0, 0.99**0.5], [0.6, 0, 0.8], [0, 0, -1]])
    hit, points = trace(lambda x: x.norm(dim=1) - 0.5, eye, rays)
    assert hit.tolist() == [0, 1] and (points[:, 2] < 0).all()
    assert_close(points.norm(dim=1), torch.full((2,), 0.5), rtol=0, atol=1e-3)


def test_a_meshs_curvature_normals_and_genus():
    mesh = torus(1.0, 0.6)
    xyz = torch.from_numpy(mesh.xyz)
    cosine = (xyz[:, ::2].norm(dim=1) - 1) / 0.6
    assert_close(mean_curvature(mesh), (1 + 1.2 * cosine) / (1.2 * (1 + 0.6 * cosine)), rtol=0, atol=0.01)
    assert_close(vertex_normals(mesh)[:, 1], xyz[:, 1] / 0.6, rtol=0, atol=1e-3)
    soup = Mesh(mesh.xyz[mesh.faces.ravel()], torch.arange(mesh.faces.size).view(-1, 3))
    assert topology(soup).genus is None and topology(weld(soup)) == topology(knot()) == (1, 0, 1)


def test_faces_are_turned_outwards_but_cavities_stay(caplog):
    scrambled = CUBE.faces.copy()
    scrambled[::2] = scrambled[::2, ::-1]
    inverted = CUBE.faces[:, ::-1]
    mesh = joined((2 * CUBE.vertices, scrambled), (CUBE.vertices, inverted), (CUBE.vertices / 2 + [5, 0, 0], inverted))
    assert distances(mesh, (0, 0, 0), (1.5, 0, 0), (5, 0, 0), (3, 0, 0)) == pytest.approx([1, -0.5, -0.5, 1])
    assert "18 faces that point inwards" in caplog.text


@pytest.mark.parametrize("mixed", [False, True], ids=["fronts first", "shuffled"])
def test_a_double_sided_mesh_has_an_inside(caplog, mixed):
    faces = np.concatenate([CUBE.faces, CUBE.faces[:, ::-1]])
    faces = np.random.default_rng(0).permutation(faces) if mixed else faces
    assert distances(Mesh(CUBE.vertices, faces), (0, 0, 0), (3, 0, 0)) == pytest.approx([-1, 2])
    assert "12 faces twice" in caplog.text


def test_a_wall_between_two_solids_is_no_surface(caplog):
    mesh = joined((CUBE.vertices, CUBE.faces), (CUBE.vertices * [-1, 1, 1] + [2, 0, 0], CUBE.faces[:, ::-1]))
    assert distances(mesh, (0.9, 0, 0), (1.1, 0, 0), (4, 0, 0)) == pytest.approx([-1, -1, 1], abs=0.03)
    assert not caplog.text


def test_buried_faces_are_no_surface():
    mesh = joined((CUBE.vertices, CUBE.faces), (CUBE.vertices / 2 + [1, 0, 0], CUBE.faces))
    assert distances(mesh, (0.95, 0, 0), (1.4, 0, 0)) == pytest.approx([-0.5, -0.1], abs=0.03)
    solid, placement = as_solid(mesh)
    assert placement.from_cube(solid.sample(2000, 0).xyz).abs().amax(dim=1).min() > 0.999
    assert not as_solid(torus())[0].overlaps


def is_inside(mesh, points):
    solid, placement = as_solid(mesh)
    return solid.contains(placement.to_cube(torch.tensor(points))).tolist()


def test_faces_that_are_there_twice_leave_the_signs_right():
    xyz, faces = CUBE.vertices, CUBE.faces
    filled = joined((xyz, faces), (xyz / 2, faces[:, ::-1]), (xyz / 2, faces))
    hollow = joined((xyz, faces), (xyz / 2, faces[:, ::-1]))
    side_by_side = joined((xyz, faces), (xyz * [-1, 1, 1] + [2, 0, 0], faces[:, ::-1]))
    probes = [[0.0, 0.1, 0.2], [0.75, 0, 0.1], [-0.9, -0.9, -0.9], [1.5, 0.2, 0.1]]
    assert is_inside(filled, probes) == [True, True, True, False]
    assert is_inside(hollow, probes) == [False, True, True, False]
    assert is_inside(side_by_side, probes) == [True] * 4
    double_sided = Mesh(side_by_side.xyz, np.concatenate([side_by_side.faces, side_by_side.faces[:, ::-1]]))
    assert distances(double_sided, (0.9, 0, 0), (1.1, 0, 0)) == pytest.approx([-1, -1], abs=0.03)
    for backs in (1, 6, 11):
        assert is_inside(joined((xyz, faces[:backs, ::-1]), (xyz, faces)), probes) == [True, True, True, False]


def test_a_stray_triangle_does_not_size_the_cube():
    ball = trimesh.creation.icosphere(3)
    dirty = joined((ball.vertices, ball.faces), (np.eye(3) + 5000, [[0, 1, 2]]))
    assert as_solid(dirty)[1] == as_solid(joined((ball.vertices, ball.faces)))[1]
