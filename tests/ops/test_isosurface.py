import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from voxloom import InputError
from voxloom.ops import marching_cubes
from voxloom.ops.isosurface import reference
from voxloom.ops.isosurface.blocks import mesh_blocks


def noise(shape, seed, unknown=0.0):
    rng = np.random.default_rng(seed)
    return torch.from_numpy(np.where(rng.random(shape) < unknown, np.nan, rng.normal(size=shape))).float()


def assert_closed(faces):
    """Every edge is run along once in each direction."""
    edges = [tuple(edge) for edge in np.asarray(faces)[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()]
    assert len(set(edges)) == len(edges) > 0
    assert set(edges) == {(b, a) for a, b in edges}


@given(
    shape=st.tuples(st.integers(2, 20), st.integers(2, 4), st.sampled_from([2, 9, 63, 64, 65, 129])),
    seed=st.integers(0, 99),
    unknown=st.sampled_from([0, 0.05]),
    threads=st.integers(1, 2),
)
def test_the_kernel_equals_the_reference(shape, seed, unknown, threads):
    torch.set_num_threads(threads)
    values = noise(shape, seed, unknown)
    (vertices, faces), (expected, their_faces) = marching_cubes(values, 0.3), reference.marching_cubes(values, 0.3)
    assert len(vertices) == len(expected)
    assert_close(vertices[faces], expected[their_faces])


def test_noise_gives_a_closed_manifold_through_every_case():
    assert_closed(marching_cubes(torch.nn.functional.pad(noise((20, 20, 20), 0), (1,) * 6, value=1))[1])


def test_a_sphere_has_its_volume_and_faces_outwards():
    vertices, faces = marching_cubes(np.linalg.norm(np.indices((40, 40, 40)).T - 19.3, axis=-1).T.astype("f4"), 15)
    assert float(torch.det(vertices[faces]).sum() / 6) == pytest.approx(4 / 3 * math.pi * 15**3, rel=0.005)


def test_nothing_to_mesh_and_bad_input():
    for values in (torch.ones(3, 3, 3), noise((1, 5, 5), 0), torch.full((3, 3, 3), torch.nan)):
        assert [tuple(part.shape) for part in marching_cubes(values)] == [(0, 3), (0, 3)]
    with pytest.raises(InputError, match="shape"):
        marching_cubes(torch.ones(3, 3))


@pytest.mark.parametrize("threads", [1, 2])
def test_blocks_give_the_dense_surface(threads):
    torch.set_num_threads(threads)
    rng, sides = np.random.default_rng(0), (6, 6, 5)
    dense = (noise([8 * side for side in sides], 1, 0.01) + 1.7).numpy()
    blocks = dense.reshape(6, 8, 6, 8, 5, 8).transpose(0, 2, 4, 1, 3, 5)
    coords = rng.permutation(np.indices(sides).reshape(3, -1).T)
    blocks[*coords[:30].T] = np.nan
    surface = mesh_blocks(coords[30:] - 3, blocks[*coords[30:].T].reshape(-1, 512))
    vertices, faces = (part.numpy() for part in marching_cubes(dense))
    assert (len(surface.vertices), len(surface.faces)) == (len(vertices), len(faces))
    mix = rng.normal(size=9)
    ours, theirs = ((v[f].reshape(-1, 9) @ mix) for v, f in ((surface.vertices + 24, surface.faces), (vertices, faces)))
    np.testing.assert_allclose(np.sort(ours), np.sort(theirs), atol=1e-4)
