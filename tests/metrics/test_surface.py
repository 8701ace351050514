import math

import pytest
import torch
from torch.nn.functional import normalize

from voxloom import InputError, Mesh
from voxloom.geometry.sampling import sample_surface
from voxloom.metrics.surface import match_points


def test_concentric_spheres_have_a_chamfer_distance_of_twice_the_squared_gap():
    inner, outer = normalize(torch.randn(2, 20_000, 3), dim=2)
    matches = match_points(inner, 1.2 * outer)
    assert matches.metrics(0.21)["chamfer"] == pytest.approx(2 * 0.2**2, rel=0.01)
    assert (matches.metrics(0.19)["f_score"], matches.metrics(0.23)["f_score"]) == (0, 1)
    assert matches.normal_consistency(inner, -outer) > 0.999


def test_each_direction_has_its_own_scores():
    scores = match_points([[0, 0, 0]], [[0, 0, 0], [3, 0, 0]]).metrics(1)
    assert [scores[name] for name in ("accuracy", "completeness", "precision", "recall")] == [0, 1.5, 1, 0.5]
    empty = match_points(torch.zeros(0, 3), [[0, 0, 0]]).metrics(1)
    assert (empty["f_score"], empty["completeness"]) == (0, math.inf)


def test_samples_follow_area():
    xyz = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [-3, 0, 0]]
    mesh = Mesh(xyz, [[0, 0, 1], [0, 1, 2], [0, 2, 3]])
    samples = sample_surface(mesh, 20_000)
    assert (samples.face.bincount() / 20_000).tolist() == pytest.approx([0, 0.25, 0.75], abs=0.01)
    assert samples.xyz[samples.face == 1].mean(dim=0).tolist() == pytest.approx([1 / 3, 1 / 3, 0], abs=0.01)
    torch.testing.assert_close(samples.interpolate(torch.from_numpy(mesh.xyz)), samples.xyz)
    with pytest.raises(InputError, match="no faces with any area"):
        sample_surface(Mesh(xyz, [[0, 0, 1]]), 1)
