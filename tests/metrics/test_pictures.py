import math

import numpy as np
import pytest
import scipy.linalg
import torch
from skimage.metrics import structural_similarity

from voxloom.metrics import layouts
from voxloom.metrics.images import frechet_distance, masked_l1, ssim


def test_the_frechet_distance_is_its_formula():
    first, second = torch.randn(50, 6), torch.randn(70, 6) @ torch.randn(6, 6) + 1
    a, b = (np.cov(each.numpy().T) for each in (first, second))
    means = float((first.mean(dim=0) - second.mean(dim=0)).square().sum())
    assert frechet_distance(first, second) == pytest.approx(
        means + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)
    )
    few = torch.randn(4, 100)
    assert frechet_distance(few, few + 0.5) == pytest.approx(25)
    assert math.isnan(frechet_distance(few[:1], few))


def test_ssim_matches_scikit_image():
    first = torch.rand(1, 3, 24, 19)
    second = (first + 0.2 * torch.randn_like(first)).clamp(0, 1)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    expected = structural_similarity(first[0].numpy(), second[0].numpy(), **options)
    assert float(ssim(first, second)) == pytest.approx(expected, abs=1e-4)


def test_l1_counts_only_the_weighted_pixels():
    pictures = torch.tensor([0.25, 1.0]).expand(1, 3, 1, 2)
    assert float(masked_l1(pictures, 0 * pictures, torch.tensor([1.0, 0]).view(1, 1, 1, 2))) == 0.25


def test_scores_of_maps():
    real, generated = torch.tensor([[[1, 2, 0, 0]], [[0, 2, 2, 0]]]), torch.tensor([[[1, 1, 0, 0]], [[1, 0, 0, 1]]])
    assert layouts.silhouette_scores(generated, real) == pytest.approx((1 / 3, 1.0))
    assert layouts.area_shares(real, 4).tolist() == [0.25, 0.75, 0]
    assert layouts.connected_share(generated) == 0.5 and layouts.connected_share(0 * real) == 0
    assert layouts.change_scores(real[:1], generated[:1]) == (1.0, 0.5)
    assert layouts.nearest_distance(generated, real) == (0.25 + 0.5) / 2
    assert layouts.nearest_distance(real[1:], real) == 0
