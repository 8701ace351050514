"""Each strategy on a constructed case whose right choice is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.cluster.vq import kmeans2
from torch import nn

import voxloom
from tests.segment.fixtures import small_scan
from voxloom import PointCloud
from voxloom.cache import cache_folder
from voxloom.label.acquisition import supervoxels
from voxloom.label.acquisition.scores import AcquisitionScorer
from voxloom.label.acquisition.selection import Units, k_means, select
from voxloom.label.acquisition.strategies import SelectionSettings, entropy, parse_strategy
from voxloom.label.acquisition.supervoxels import RegionSettings, compute_supervoxels, find_supervoxels, fit_regions
from voxloom.segment.backbones.base import Output
from voxloom.segment.prediction.tiles import cut_into_tiles
from voxloom.segment.preprocessing import Preprocessing

SIZES = RegionSettings(voxel_size=0.1, seed_spacing=1.1, weights=(1, 0, 0), min_points=10)
PATCH = np.array([[x, y, 0.55] for x in np.arange(0.15, 1.1, 0.1) for y in np.arange(0.15, 1.1, 0.1)])
SURE, EVEN = [1, 0, 0, 0], [0.25] * 4


class Scripted(nn.Module):
    """A segmenter that reads each point's probabilities, its feature, and how much dropout sways it from the cloud."""

    preprocessing = Preprocessing(voxel_size=0.1, features=("p0", "p1", "p2", "p3", "feature", "sway"))

    def __init__(self):
        super().__init__()
        self.dropout, self.norm = nn.Dropout(0.5), nn.BatchNorm1d(1)
        self.tile_voxels = 10_000

    @property
    def network(self):
        return self

    def tiles(self, points):
        return cut_into_tiles(points.xyz, 0.1, self.tile_voxels, 64)

    def run(self, points):
        assert not self.norm.training
        values = torch.from_numpy(points.values)
        logits, features = (values[:, :4] + 1e-9).log(), values[:, 4:5]
        logits[:, 1] += values[:, 5] * (self.dropout(torch.ones(len(values))) - 1)
        return Output(logits, features, SimpleNamespace(features=features)), torch.arange(len(values))


def patches(*described):
    """A cloud of flat patches, far apart, that each become one region."""
    rows = [{"probabilities": SURE, "feature": 0, "sway": 0, "xyz": PATCH, "colors": 0, **each} for each in described]
    probabilities = np.concatenate([np.resize(np.array(row["probabilities"], float), (100, 4)) for row in rows])
    fields = {f"p{index}": probabilities[:, index] for index in range(4)}
    fields |= {name: np.repeat([float(row[name]) for row in rows], 100) for name in ("feature", "sway")}
    xyz = np.concatenate([row["xyz"] + np.array([3.3 * index, 0, 0]) for index, row in enumerate(rows)])
    return PointCloud(xyz, np.concatenate([np.broadcast_to(row["colors"], (100, 3)) for row in rows]), fields)


def choose(name, described, count=1, labelled=(), seed=0, **selection):
    """The indices of the chosen patches, which are the regions of one scan, or each a scan."""
    strategy, settings = parse_strategy(name), SelectionSettings(**selection)
    scorer, used = (
        AcquisitionScorer(strategy, SIZES, settings, False, Scripted()),
        np.isin(range(len(described)), labelled),
    )
    if strategy.unit == "regions":
        units = scorer.units(0, patches(*described), used.repeat(100))
    else:
        units = Units.join([scorer.units(i, patches(each), np.full(100, used[i])) for i, each in enumerate(described)])
    assert units.cost.tolist() == np.where(used, 0, 100).tolist()
    return select(strategy.method, units, 100 * count + 99, settings, False, np.random.default_rng(seed)).tolist()


@pytest.mark.parametrize("unit", ["regions", "scans"])
class TestEitherUnit:
    def test_confidence_margin_and_entropy_each_have_their_own_favourite(self, unit):
        probabilities = [SURE, [0.36, 0.33, 0.31, 0], [0.5, 0.5, 0, 0], [0.4, 0.2, 0.2, 0.2]]
        described = [{"probabilities": each} for each in probabilities]
        picks = [choose(f"{method}-{unit}", described) for method in ("confidence", "margin", "entropy")]
        assert picks == [[1], [2], [3]]
        assert choose(f"entropy-{unit}", described, 2, labelled=[3]) == [1, 2]

    def test_mc_dropout_finds_what_only_dropout_reveals(self, unit):
        described = [{"probabilities": [0.9, 0.1, 0, 0]}, {"probabilities": [0.99, 0.01, 0, 0], "sway": 30}]
        assert (choose(f"entropy-{unit}", described), choose(f"mc_dropout-{unit}", described)) == ([0], [1])

    def test_segment_entropy_wants_mixed_predictions_however_sure(self, unit):
        described = [{"probabilities": [0.3, 0.25, 0.25, 0.2]}, {"probabilities": [SURE, SURE[::-1]]}, {}]
        assert choose(f"segment-entropy-{unit}", described) == [1]

    def test_core_set_goes_farthest_from_the_labelled_and_the_taken(self, unit):
        described = [{"feature": each} for each in (0, 1, 10, 9.5, 5)]
        assert choose(f"core-set-{unit}", described, 3, labelled=[0]) == [2, 4, 1]
        assert choose(f"core-set-{unit}", described, 1, labelled=[2]) == [0]

    def test_random_is_uniform_over_what_is_left(self, unit):
        assert {choose(f"random-{unit}", [{}] * 3, labelled=[1], seed=seed)[0] for seed in range(8)} == {0, 2}

    def test_redal_passes_over_the_second_of_a_kind(self, unit):
        nearly = [0.31, 0.23, 0.23, 0.23]
        described = [
            {},
            {"probabilities": nearly, "feature": 9},
            {"probabilities": EVEN},
            {"probabilities": [0.26, 0.25, 0.25, 0.24]},
        ]
        assert choose(f"redal-{unit}", described, 2, clusters=2, decay=1) == [2, 3]
        assert choose(f"redal-{unit}", described, 2, clusters=2) == [2, 1]
        assert choose(f"redal-{unit}", described, 4, clusters=2, shortlist=0.5) == [2, 3, 1, 0]

    def test_redal_prefers_rough_and_colourful_when_the_model_is_sure(self, unit):
        rng = np.random.default_rng(0)
        described = [{}, {"xyz": PATCH + rng.uniform(-0.04, 0.04, (100, 3))}, {"colors": rng.random((100, 3))}]
        assert choose(f"redal-{unit}", described, 3) == [2, 1, 0]
        assert choose(f"redal-{unit}", described, contrast=0) == [1]

    def test_diversity_takes_one_of_each_shape_without_a_model(self, unit):
        described = [{}] * 6 + [{"xyz": PATCH[:, ::-1]}]
        assert all(6 in choose(f"diversity-{unit}", described, 2, seed=seed) for seed in range(3))


def test_segment_entropy_of_a_scan_is_within_regions_not_across_them():
    scorer = AcquisitionScorer(parse_strategy("segment-entropy"), SIZES, SelectionSettings(), False, Scripted())
    clouds = patches({}, {"probabilities": SURE[::-1]}), patches({}, {"probabilities": [SURE, SURE[::-1]]})
    scores = [scorer.units(0, cloud, np.zeros(200, bool)).score[0] for cloud in clouds]
    assert scores == pytest.approx([0, (0 + 1 / 4) / 2], abs=1e-6)


def test_a_scan_too_large_for_one_pass_is_scored_in_tiles(monkeypatch):
    model, cloud = Scripted(), patches(*({"probabilities": [1, n, 2, 0], "feature": n} for n in range(9)))
    scorer = AcquisitionScorer(parse_strategy("redal"), SIZES, SelectionSettings(), False, model)
    whole, sizes = scorer.units(0, cloud, np.zeros(900, bool)), []
    model.tile_voxels = 200
    monkeypatch.setattr(model, "run", lambda points: sizes.append(len(points.xyz)) or Scripted.run(model, points))
    tiled = scorer.units(0, cloud, np.zeros(900, bool))
    assert max(sizes) < 900 < sum(sizes)
    np.testing.assert_allclose(tiled.score, whole.score, rtol=1e-5)
    np.testing.assert_allclose(tiled.descriptor[:, 0], range(9), rtol=1e-5)


def test_entropy_is_in_bits_over_the_number_of_classes():
    assert entropy(torch.tensor([EVEN, SURE])).tolist() == pytest.approx([0.5, 0])


@pytest.mark.parametrize("method", ["random", "entropy", "redal", "core-set", "diversity"])
def test_a_budget_is_filled_and_never_exceeded(method):
    rng = np.random.default_rng(0)
    cost = rng.integers(0, 50, 200)
    units = Units(np.zeros(200), np.arange(200), cost, rng.random(200), rng.integers(0, 3, (200, 2)).astype("f4"))
    for budget in (0, 1, 333, 10**6):
        rows = select(method, units, budget, SelectionSettings(), True, rng)
        left, others = budget - cost[rows].sum(), np.delete(cost, rows)
        assert (len(set(rows)), cost[rows].all()) == (len(rows), True)
        assert 0 <= left < others[others > 0].min(initial=10**9)


def test_k_means_is_scipys_from_the_same_start():
    rows, starts = np.random.default_rng(0).normal(size=(500, 7)).astype(np.float32), iter(range(30))
    rng = SimpleNamespace(choice=lambda count, p: next(starts))
    np.testing.assert_equal(k_means(rows, 30, rng), kmeans2(rows, rows[:30], iter=20, minit="matrix"))


def test_scoring_keeps_nothing_of_a_scans_points(street_model):
    cloud = small_scan(0).cloud
    sizes, used = fit_regions(RegionSettings(), [cloud]), np.zeros(int(cloud.valid.sum()), bool)
    scorer = AcquisitionScorer(parse_strategy("redal"), sizes, SelectionSettings(), True, voxloom.load(street_model))
    units = scorer.units(0, cloud, used)
    assert all(each.base is None or each.base.size < 2 * each.size for each in vars(units).values())
    assert units.descriptor.shape == (scorer.ids(cloud).max(), 16)


def test_dropout_sways_a_real_network_only_for_mc_dropout(street_model):
    cloud, model = small_scan(0).cloud, voxloom.load(street_model)
    sizes, used = fit_regions(RegionSettings(), [cloud]), np.zeros(int(cloud.valid.sum()), bool)
    before, swayed, after = (
        AcquisitionScorer(parse_strategy(name), sizes, SelectionSettings(passes=2), True, model)
        .units(0, cloud, used)
        .score
        for name in ("entropy", "mc-dropout", "entropy")
    )
    np.testing.assert_array_equal(before, after)
    assert np.abs(swayed - before).max() > 1e-4


def test_sizes_follow_the_datas_scale():
    cloud = small_scan(0).cloud
    metres, small = (fit_regions(RegionSettings(), [PointCloud(cloud.xyz * scale)]) for scale in (1, 0.01))
    assert small.voxel_size == pytest.approx(metres.voxel_size / 100)
    ids = compute_supervoxels(cloud, metres, True).ids
    assert ids.max() > 10
    assert (ids > 0).mean() > 0.8


def test_regions_are_cached_by_content_and_a_damaged_cache_mends(monkeypatch):
    first, calls = find_supervoxels(patches({}, {}), SIZES, False), []
    monkeypatch.setattr(
        supervoxels, "compute_supervoxels", lambda *given: calls.append(1) or compute_supervoxels(*given)
    )
    np.testing.assert_equal(vars(find_supervoxels(patches({}, {}), SIZES, False)), vars(first))
    assert not calls
    next(cache_folder("regions").iterdir()).write_bytes(b"PK")
    np.testing.assert_equal(vars(find_supervoxels(patches({}, {}), SIZES, False)), vars(first))
    find_supervoxels(patches({}, {"colors": 1}), SIZES, False)
    assert len(calls) == 2
