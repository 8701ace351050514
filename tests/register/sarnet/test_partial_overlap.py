"""The parts with which SARNet handles two different scans: invariant cues, "no match", and the consensus."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.register.scenes import assert_near, street
from voxloom.datasets.registration.places import Points
from voxloom.geometry.poses import move, pose_of
from voxloom.register.sarnet import losses
from voxloom.register.sarnet.consensus import consensus_pose
from voxloom.register.sarnet.cues import describe_points
from voxloom.register.sarnet.matcher import Matcher, Matches
from voxloom.register.sarnet.model import Registrar
from voxloom.register.sarnet.network import Output, SARNet
from voxloom.register.sarnet.presets import PRESETS
from voxloom.register.sarnet.protocol import resample
from voxloom.register.sarnet.settings import NetworkSettings
from voxloom.register.sarnet.surroundings import Surroundings

MOTION = pose_of(Rotation.from_euler("xyz", [40, -35, 120], degrees=True).as_matrix(), [7, -4, 3])
SMALL = {"stages": (4,), "blocks": (8,), "width": 8, "neighbours": 4, "keypoints": 32, "iterations": 1}


def batch(*arrays):
    return torch.tensor(np.stack(arrays), dtype=torch.float32)


def sample(count=4000):
    return np.random.default_rng(0).permutation(street(0)[1])[:count]


def test_heights_are_above_the_ground_however_the_cloud_is_placed():
    xyz = sample()
    heights = describe_points(batch(xyz, move(MOTION, xyz))).heights.numpy()
    assert (np.abs(heights - (xyz[:, 2] - np.quantile(xyz[:, 2], 0.1))).mean(axis=1) < 0.3).all()


def test_a_descriptor_follows_the_place_and_not_the_heading_or_the_clouds_middle():
    torch.manual_seed(0)
    xyz = sample(8000)
    cut = np.where(xyz[:, :1] > -20, xyz, xyz[xyz[:, 0] > -20][:1])
    described = describe_points(batch(xyz, move(MOTION, cut)))
    rows = np.flatnonzero((xyz[:, 0] > 0) & (xyz[:, 2] > -1))[:60]
    ours, theirs = Surroundings(1, 32)(described, torch.zeros(2, 2000, 1), described.plan[:, rows])
    chosen = torch.cdist(ours, theirs).argmin(dim=1).numpy()
    assert (np.linalg.norm(xyz[rows] - xyz[rows[chosen]], axis=1) < 2).mean() > 0.9


def test_the_consensus_withstands_nine_wrong_matches_in_ten_and_a_mirror_image():
    rng = np.random.default_rng(0)
    source = rng.uniform(-40, 40, (400, 3)) * [1, 1, 0.01]
    target = rng.uniform(-40, 40, (400, 3)) * [1, 1, 0.01]
    target[:40], target[40:100] = source[:40] + rng.normal(0, 0.3, (40, 3)), source[40:100] * [1, -1, 1]
    pose = consensus_pose(batch(source), batch(move(MOTION, target)), torch.eye(400)[None], 400, 1.2)[0].double()
    assert np.linalg.norm(move(pose.numpy(), source) - move(MOTION, source), axis=1).mean() < 0.3


def test_no_match_is_wanted_just_where_no_keypoint_is_near():
    keypoints = batch([[0, 0, 0], [30, 0, 0]], [[0, 50, 0], [0.2, 0, 0]])
    scores, unmatched = torch.zeros(1, 2, 2, requires_grad=True), torch.zeros(2, 2, requires_grad=True)
    output = Output([], None, None, keypoints, [Matches(scores, unmatched, None, None)])
    losses.assignment_loss(output, torch.eye(4)[None], 2.0).backward()
    assert (unmatched.grad < 0).tolist() == [[False, True], [True, False]]
    assert (scores.grad < 0).tolist() == [[[False, True], [False, False]]]


def test_a_keypoint_without_a_match_has_no_weight():
    matcher = Matcher(NetworkSettings(**SMALL, no_match=True), 0, 1, 0.0)
    inputs = *torch.randn(2, 1, 9, 3), torch.zeros(2, 9, dtype=torch.long), torch.zeros(2, 9, 0)
    assert matcher(*inputs).confidence.min() > 0.01
    torch.nn.init.constant_(matcher.unmatched.bias, 50.0)
    assert matcher(*inputs).confidence.max() < 1e-9


def test_it_learns_to_match_two_different_scans():
    torch.manual_seed(0)
    source, target, truth, *_ = street(0)
    rng, truth = np.random.default_rng(0), truth @ np.linalg.inv(MOTION)
    source, target = (resample(Points(xyz, xyz[:, 0]), 0.6, 1200, rng).xyz for xyz in (move(MOTION, source), target))
    settings = replace(PRESETS["sarnet-small"][1].model, **SMALL | {"keypoints": 128, "width": 16, "blocks": (16,)})
    network, history = SARNet(settings, [False]), []
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(25):
        output = network(batch(source), batch(target))
        loss = losses.assignment_loss(output, batch(truth), 2.0)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    assert history[-1] < 0.6 * history[0]
    assert np.linalg.norm(move(output.poses[-1][0].numpy(), source) - move(truth, source), axis=1).mean() < 1


@pytest.mark.parametrize("sampling", ["even", "class"])
def test_keypoints_avoid_what_is_predicted_to_move(sampling, monkeypatch):
    network = SARNet(NetworkSettings(**SMALL, sampling=sampling), [False, True])

    def left_moves(xyz, places):
        return torch.stack([xyz[..., 1], -xyz[..., 1]], dim=-1), xyz

    monkeypatch.setattr(network.segmentation, "forward", left_moves)
    keypoints = network(batch(sample(300)), batch(sample(300))).keypoints
    assert bool((keypoints[..., 1] >= 0).all()) == (sampling == "class")


@pytest.mark.parametrize("xyz", [np.ones((1, 3)), np.eye(3), np.arange(300.0).reshape(100, 3), np.eye(3) * 1e5])
def test_clouds_that_are_no_streets_still_get_a_proper_pose(xyz):
    network = SARNet(NetworkSettings(**SMALL, invariant=True, no_match=True, consensus=1.0), [False]).eval()
    pose = Registrar(network, ("all",), 64, 0.4).predict(xyz, sample(300))
    assert_near(pose, pose, xyz, 1)
