import math

import pytest
import torch

from voxloom.metrics import arrangement
from voxloom.metrics.images import precision_and_recall


def figure(legs, top=1, bottom=2):
    labels = torch.zeros(24, 9, dtype=torch.int64)
    labels[2:12, 1:8] = top
    labels[12:22, legs] = bottom
    return labels


def test_legs_are_counted_at_the_shins():
    maps = torch.stack([figure([2, 3, 5, 6]), figure([0, 4]), figure([3, 4, 5]), figure([1, 4, 7]), figure([]) * 0])
    assert arrangement.leg_shares(maps) == pytest.approx((2 / 5, 1 / 5))


def test_fragments_are_counted_within_each_map():
    assert arrangement.fragments(torch.stack([figure([2, 6]), figure([2, 6]), figure([4])])) == pytest.approx(8 / 3)


def test_arrangement_ignores_where_a_figure_stands_but_not_which_part_is_above():
    usual, swapped = figure(range(1, 8))[None], figure(range(1, 8), 2, 1)[None]
    moved = usual.roll(1, dims=1)
    assert torch.equal(arrangement.descriptors(usual, 3), arrangement.descriptors(moved, 3))
    assert arrangement.total_variation(*(arrangement.placement(m, 3) for m in (usual, swapped))) == pytest.approx(1)
    # Of 307 pairs, the 21 along the top, the waist and the bottom differ.
    assert arrangement.total_variation(*(arrangement.adjacency(m, 3) for m in (usual, swapped))) == pytest.approx(
        21 / 307
    )


def test_an_outfit_is_known_whatever_its_specks():
    known, specked, mixed = figure([2, 6])[None], figure([2, 6]), figure([2, 6])
    specked[2, 1], mixed[12:22, 2] = 3, 3
    assert arrangement.known_outfit_share(torch.stack([specked, mixed]), known, 4) == 0.5


def test_precision_falls_with_strays_and_recall_with_a_missing_mode():
    near, far = torch.arange(10.0)[:, None], 100 + torch.arange(10.0)[:, None]
    assert precision_and_recall(near + 0.5, torch.cat([near, far])) == (1, 0.5)
    assert precision_and_recall(torch.cat([near, far]), near + 0.5) == (0.5, 1)
    assert all(map(math.isnan, precision_and_recall(near[:3], far)))
