import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from voxloom.ops.spatial.surface_cues import cpu, reference
from voxloom.ops.spatial.surface_cues.function import surface_cues


@given(
    seed=st.integers(0, 1000),
    count=st.integers(1, 400),
    k=st.sampled_from([1, 8, 50]),
    kind=st.sampled_from(["even", "clumped", "grid", "copies"]),
)
def test_the_kernel_agrees_with_the_reference(seed, count, k, kind):
    rng = np.random.default_rng(seed)
    xyz, colors = rng.normal(size=(count, 3)), rng.random((count, 3))
    copies = xyz[np.where(rng.random(count) < 0.7, rng.integers(0, min(count, 3), count), np.arange(count))]
    xyz = {"even": xyz, "clumped": xyz**3, "grid": (2 * xyz).round(), "copies": copies}[kind] + [386_000, 5_819_000, 0]
    for ours, plain in zip(surface_cues(xyz, colors, k), reference.surface_cues(xyz, colors, k), strict=True):
        np.testing.assert_allclose(ours, plain, atol=2e-4)


def test_a_plane_has_no_variation_and_a_lattice_has_the_most():
    lattice = np.stack(np.meshgrid(*[np.arange(9.0)] * 3), axis=-1).reshape(-1, 3)
    variation, contrast = surface_cues(lattice, None)
    assert variation[len(lattice) // 2] == pytest.approx(1 / 3, abs=1e-5)
    assert not contrast.any()
    assert surface_cues(lattice[lattice.sum(axis=1) == 12], None)[0].max() < 1e-5


def test_many_copies_of_a_point_are_all_its_neighbours():
    colors = np.repeat([[0.0] * 3, [1.0] * 3], [1500, 500], axis=0)
    variation, contrast = surface_cues(np.ones((2000, 3)), colors)
    assert not variation.any()
    np.testing.assert_allclose(contrast, np.repeat([0.25, 0.75], [1500, 500]))


def test_threads_do_not_matter_and_nothing_gives_nothing():
    xyz = np.random.default_rng(0).normal(size=(6000, 3))
    alone = surface_cues(xyz, xyz % 1)
    torch.set_num_threads(3)
    np.testing.assert_array_equal(surface_cues(xyz, xyz % 1), alone)
    assert surface_cues(xyz[:0], None)[0].shape == (0,)


def test_copies_are_not_compared_in_pairs(monkeypatch):
    describe, searched = cpu.describe_leaves, []
    monkeypatch.setattr(cpu, "describe_leaves", lambda *given: (searched.append(given[-3].sum()), describe(*given)))
    rng = np.random.default_rng(0)
    xyz = np.r_[np.zeros((30_000, 3)), np.ones((20_000, 3)), rng.normal(size=(1000, 3))]
    variation, contrast = surface_cues(xyz, colors := rng.random(xyz.shape))
    assert set(searched) == {1000}
    assert not variation[:50_000].any()
    for row, group in [(7, colors[:30_000]), (40_000, colors[30_000:50_000])]:
        assert contrast[row] == pytest.approx(np.abs(group - colors[row]).mean(), abs=1e-6)
