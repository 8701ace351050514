"""SARNet's losses."""

import torch
from torch import Tensor, nn

from voxloom.geometry.rigid import transform_points
from voxloom.register.sarnet.network import Output

_DISCOUNT = 0.5
_SHARPNESS = 4.0


def registration_loss(poses: list[Tensor], truth: Tensor, source: Tensor, squared: bool = False) -> Tensor:
    """The mean error of the moved source's coordinates, summed over iterations, each counting half of the next."""
    wanted, total = transform_points(truth, source), source.new_zeros(())
    for pose in poses:
        error = transform_points(pose, source) - wanted
        total = _DISCOUNT * total + (error.square() if squared else error.abs()).mean()
    return total


def segmentation_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The sum of the sources' and the targets' mean cross-entropy."""
    return 2 * nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def matching_loss(output: Output, truth: Tensor, reach: float) -> Tensor:
    """Cross-entropy of each keypoint's partner against the allowed one nearest to its true place, if within `reach`."""
    ours, theirs = output.keypoints.chunk(2)
    gaps = torch.cdist(transform_points(truth, ours), theirs).masked_fill(output.matches[0].scores < -1e9, torch.inf)
    gap, row = gaps.min(dim=-1)
    wanted = row.masked_fill(gap > reach, -1).flatten()
    sums = [
        nn.functional.cross_entropy(each.scores.flatten(0, 1), wanted, ignore_index=-1, reduction="sum")
        for each in output.matches
    ]
    return torch.stack(sums).mean() / (wanted >= 0).sum().clamp(min=1)


def assignment_loss(output: Output, truth: Tensor, reach: float) -> Tensor:
    """Cross-entropy of both clouds' keypoints' choices, of which one is to have no partner.

    Keypoints do not repeat between scans, so a Gaussian shares the wanted choice among those near the true place.
    Having no partner counts as much as one at `reach`.
    """
    ours, theirs = output.keypoints.chunk(2)
    gaps = torch.cdist(transform_points(truth, ours), theirs) / reach
    gaps = gaps.masked_fill(output.matches[0].scores < -1e9, torch.inf)
    gaps = nn.functional.pad(torch.cat([gaps, gaps.mT]), (0, 1), value=1.0)
    wanted = nn.functional.threshold((-_SHARPNESS * gaps.square()).clamp(min=-30).softmax(dim=-1), 1e-4, 0.0)
    return torch.stack([-(wanted * each.log_shares()).sum(dim=-1).mean() for each in output.matches]).mean()


def balanced(registration: Tensor, segmentation: Tensor, log_scales: Tensor) -> Tensor:
    """L_reg / a^2 + L_seg / b^2 + 2 ln a + 2 ln b."""
    return (torch.stack([registration, segmentation]) * (-2 * log_scales).exp() + 2 * log_scales).sum()
