import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.segment.fixtures import small_scan
from voxloom import PointCloud, SparseVoxels
from voxloom.datasets.labelled import LabelledCloud, Scan
from voxloom.datasets.segmentation.augment import AugmentSettings, distort, jitter_colors, move_points
from voxloom.engine import Cursor
from voxloom.engine.loader import _Batches
from voxloom.segment import preprocessing as features
from voxloom.segment.backbones.minkunet import NetworkSettings, build_network
from voxloom.segment.presets import PRESETS
from voxloom.segment.training import losses, samples
from voxloom.segment.training.samples import Sampler, collate


def test_labels_follow_their_points_through_crops_and_mixing():
    def marked(seed):
        scan = small_scan(seed)
        return LabelledCloud(scan.cloud.with_fields(mark=scan.labels.astype(float)), scan.labels)

    scans = [Scan(str(seed), lambda seed=seed: marked(seed)) for seed in range(2)]
    preprocessing = features.Preprocessing(voxel_size=0.01, features=("mark",), mean=(0.0,), std=(1.0,))
    augment = AugmentSettings(mix=1, paste=1, flip=True)
    sampler = Sampler(scans, preprocessing, augment, 500, np.linspace(0.01, 0.2, 10), indoor=False)
    batch = collate([sampler(index, np.random.default_rng(index)) for index in range(2)])
    assert all(200 < size <= 1002 for size in batch.sizes)
    assert batch.coords[:, 0].bincount().tolist() == batch.sizes
    assert (batch.features[:, 0] == batch.labels).float().mean() > 0.99


def marked_sampler(labelled, patch_sizes):
    """Each point's feature is its true label, and only those of every `labelled`th metre along x are given."""

    def read(seed):
        scan = small_scan(seed)
        given = np.floor(scan.cloud.xyz[:, 0]) % labelled == 0
        return LabelledCloud(scan.cloud.with_fields(mark=scan.labels.astype(float)), np.where(given, scan.labels, -1))

    scans = [Scan(str(seed), lambda seed=seed: read(seed)) for seed in range(2)]
    preprocessing = features.Preprocessing(voxel_size=0.01, features=("mark",), mean=(0.0,), std=(1.0,))
    return Sampler(scans, preprocessing, AugmentSettings(), 1500, np.full(10, 0.1), False, patch_sizes)


def drawn(sampler, count=4):
    return collate([sampler(index % 2, np.random.default_rng(index)) for index in range(count)])


def test_patches_pack_more_of_a_few_labels_into_a_sample_and_stay_apart():
    patches, crops = drawn(marked_sampler(20, (20, 100))), drawn(marked_sampler(20, None))
    known, sizes = patches.labels >= 0, patches.coords[:, 0].bincount()
    assert known.float().mean() > 2 * (crops.labels >= 0).float().mean()
    assert (patches.features[known, 0] == patches.labels[known]).float().mean() > 0.99
    assert len(patches.sizes) == 4 and all(1400 < size <= 1500 for size in patches.sizes)
    assert len(sizes) >= 60 and sizes.min() >= 15 and sizes.max() <= 100
    assert patches.coords[known, 0].unique().tolist() == list(range(len(sizes)))


def test_patches_come_from_one_scan_if_no_more_fit_in_memory(monkeypatch):
    monkeypatch.setattr(samples, "_CACHE_BYTES", 1000)
    sampler = marked_sampler(20, (20, 100))
    sampler.scans[1] = Scan("never read", None)
    assert all(sampler(0, np.random.default_rng(seed)).sizes[0] > 1400 for seed in range(3))


def test_fully_labelled_scans_are_cropped_whatever_the_patch_sizes():
    torch.testing.assert_close(drawn(marked_sampler(1, (20, 100))), drawn(marked_sampler(1, None)))


def test_a_patch_may_be_asked_for_that_is_larger_than_the_scan_or_a_single_voxel():
    sampler = marked_sampler(20, (10**6, 10**6))
    sampler.crop = 10**6
    assert 0.99 * len(small_scan(0).labels) < drawn(sampler, 1).sizes[0] < 1.2 * len(small_scan(0).labels)
    sampler.crop, sampler.patch_sizes = 5, (1, 1)
    assert (drawn(sampler, 1).labels >= 0).tolist() == [True] * 5


def test_the_outdoor_recipe_turns_about_z_and_scales_a_little():
    axes = move_points(np.eye(3), AugmentSettings(), False, np.random.default_rng(1))
    scale = axes[2, 2]
    assert 0.95 <= scale <= 1.05
    assert abs(axes[0, 1]) > 0.01
    np.testing.assert_allclose(axes @ axes.T, scale**2 * np.eye(3), atol=1e-12)


def test_the_indoor_recipe_distorts_smoothly_and_keeps_colours_in_range():
    rng = np.random.default_rng(0)
    line = np.linspace([0, 0, 0], [4, 1, 2], 1000)
    shifts = distort(line, 0.8, 1.6, rng) - line
    assert 0.02 < np.abs(shifts).max() < 1
    assert np.abs(np.diff(shifts, axis=0)).max() < 0.005
    colors = jitter_colors(np.tile([0.0, 0.5, 1.0], (1000, 1)), rng)
    assert (colors.min(), colors.max(), colors[:, 1].std()) == (0, 1, pytest.approx(0.05, abs=0.01))


def test_height_follows_a_slope_and_ignores_stray_reflections():
    xy = np.random.default_rng(0).uniform(-30, 30, (40_000, 2))
    xyz = np.column_stack([xy, 100 + 0.05 * xy[:, 0]])
    xyz[:100, 2] += 5
    xyz[100:200, 2] -= 3
    height = features.height_above_ground(xyz, 3.0)
    assert np.abs(height[:100] - 5).max() < 0.35
    assert np.abs(height[200:]).max() < 0.35


def test_the_voxel_size_follows_the_density_and_the_unit():
    xyz = np.random.default_rng(0).uniform(0, [50, 50, 0.01], (25_000, 3))
    assert features.choose_voxel_size([PointCloud(xyz)]) == pytest.approx(0.35, abs=0.1)
    assert features.choose_voxel_size([PointCloud(xyz, metres_per_unit=0.01)]) == pytest.approx(0.0035, abs=0.001)


def test_lovasz_equals_one_minus_iou_for_sure_predictions():
    labels, predicted = torch.tensor([0, 0, 1, 1, -1]), torch.tensor([0, 1, 1, 1, 2])
    loss = losses.lovasz(50.0 * torch.eye(3)[predicted], labels, [5, 0], 1.0)
    assert loss.total / loss.count == pytest.approx(1 - 7 / 12)


def test_samples_reach_workers_that_are_spawned(kitti):
    """macOS and Windows start workers afresh, and send them the data by pickle."""
    task, settings = PRESETS["minkunet-small"]
    batches = _Batches(task(replace(settings, data=str(kitti))).batches(Cursor()), 0, 0, 1)
    assert torch.equal(pickle.loads(pickle.dumps(batches))[0].data.features, batches[0].data.features)


@pytest.mark.parametrize("architecture", ["minkunet", "spvcnn"])
def test_networks_convert_to_synchronised_batch_norm(architecture):
    network = build_network(
        NetworkSettings(architecture=architecture, stem=4, encoder=(4,) * 4, decoder=(4,) * 4), 2, 3
    )
    x = SparseVoxels(torch.ones(1, 5, 5, 5).nonzero(), torch.randn(125, 2))
    expected, names = network.eval()(x).logits, list(network.state_dict())
    network = torch.nn.SyncBatchNorm.convert_sync_batchnorm(network)
    assert not any(isinstance(module, torch.nn.BatchNorm1d) for module in network.modules())
    assert list(network.state_dict()) == names
    torch.testing.assert_close(network.eval()(x).logits, expected)


def test_normals_turn_and_mirror_with_their_points():
    rng = np.random.default_rng(0)
    wall = PointCloud(
        np.c_[np.zeros(900), rng.random((900, 2))], fields={"nx": [1.0] * 900, "ny": [0] * 900, "nz": [0] * 900}
    )
    preprocessing = features.Preprocessing(voxel_size=0.02, features=("normals",), mean=(0.0,) * 3, std=(1.0,) * 3)
    scans = [Scan("wall", lambda: LabelledCloud(wall, np.zeros(900, int)))]
    sampler = Sampler(scans, preprocessing, AugmentSettings(flip=True), 900, np.ones(1), indoor=False)
    for _ in range(4):
        sample = sampler(0, rng)
        across = torch.linalg.eigh(sample.coords[:, 1:].T.float().cov()).eigenvectors[:, 0]
        assert (sample.features[:, :3] @ across).abs().min() > 0.99
