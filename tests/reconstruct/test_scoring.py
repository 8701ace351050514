"""The protocol, on squares whose scores are known. The camera sees x and y from -1 to 1 at a depth of 2."""

import numpy as np
import pytest
import torch

from voxloom import Camera, Frame, Mesh
from voxloom.geometry.camera import pinhole
from voxloom.reconstruct.scoring import score_mesh, summarise

FRAMES = [Frame(Camera(pinhole(40, 40, 19.5, 19.5), torch.eye(4), 40, 40), depth=torch.full((40, 40), 2.0))]


def squares(*depths, right=1.0, labels=None):
    xyz = [(x, y, z) for z in depths for x in (-1, right) for y in (-1, 1)]
    faces = [np.add(face, 4 * index) for index in range(len(depths)) for face in ((0, 1, 2), (1, 3, 2))]
    return Mesh(xyz, np.array(faces), fields={} if labels is None else {"label": np.array(labels)})


def scores(mesh):
    return score_mesh(mesh, FRAMES, squares(2.0)).metrics


def test_an_offset_within_the_threshold_and_one_beyond_it():
    near, far = scores(squares(1.98)), scores(squares(1.9))
    assert near["f_score"] > 0.999 and near["abs_rel"] == pytest.approx(0.01, abs=1e-5)
    assert far["f_score"] == 0 and far["accuracy_metres"] == pytest.approx(0.1, abs=0.003)


def test_half_the_surface_is_precise_but_incomplete():
    half = scores(squares(2.0, right=0.0))
    assert half["precision"] == 1 and half["coverage"] == 0.5
    assert half["recall"] == pytest.approx(0.525, abs=0.02)


def test_a_hidden_surface_is_trimmed_but_one_in_free_space_counts():
    hidden = scores(squares(2.0, 3.0))
    assert hidden["precision"] == 1 and hidden["f_score_untrimmed"] == pytest.approx(2 / 3, abs=0.02)
    assert scores(squares(2.0, 1.9))["precision"] == pytest.approx(1 / 1.9, abs=0.02)


def test_no_surface_scores_zero():
    assert scores(Mesh(torch.empty(0, 3), torch.empty(0, 3)))["f_score"] == 0


def test_vertex_iou_leaves_absent_classes_out():
    score = score_mesh(squares(2.01, labels=[0, 1, 1, 1]), FRAMES, squares(2.0, labels=[0, 0, 1, 1]), 3)
    metrics = summarise([score], ("a", "b", "c"))
    assert metrics["miou"] == pytest.approx((1 / 2 + 2 / 3) / 2) and "iou/c" not in metrics
    assert "accuracy" not in metrics and metrics["label_accuracy"] == 0.75
