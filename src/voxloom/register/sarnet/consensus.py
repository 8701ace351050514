"""A robust SVD: the pose that the most of the network's likeliest matches agree on.

It sees only those matches. It searches for no neighbours and never looks at the clouds, so it is no refinement.
"""

import torch
from torch import Tensor

from voxloom.geometry.rigid import fit_rigid, transform_points
from voxloom.register.sarnet.layers import gather

_SEEDS, _GROUP = 256, 16
_WIDTHS = (1.5, 1.0, 1.0, 0.7, 0.7)
"""Of the Gaussian that weighs matches in each round, as shares of the tolerance."""


@torch.no_grad()
def consensus_pose(source: Tensor, target: Tensor, likelihood: Tensor, count: int, tolerance: float) -> Tensor:
    """(B, 4, 4) `target_from_source`, by second-order compatibility (Chen et al., SC2-PCR, 2022).

    Args:
        source: (B, K, 3) keypoints, with z nearer up than down.
        target: (B, K, 3), likewise.
        likelihood: (B, K, K) of each match, from 0 to 1.
        count: How many of the likeliest matches take part.
        tolerance: How far a right match may be off, in the keypoints' unit.
    """
    likelihood, flat = likelihood.flatten(1).topk(min(count, likelihood[0].numel()))
    here, there = gather(source, flat // target.shape[1]), gather(target, flat % target.shape[1])
    votes = likelihood.sqrt()

    # Two matches are compatible if their ends are equally far apart in both clouds.
    ours, theirs = (torch.cdist(xyz, xyz) for xyz in (here, there))
    compatible = (((ours - theirs).abs() < tolerance) & (torch.minimum(ours, theirs) > tolerance)).float()

    # Each seed proposes the pose of the matches that share the most compatible ones with it.
    seeds = (votes * (compatible @ votes[..., None])[..., 0]).topk(min(count // 4 + 1, _SEEDS, len(votes[0]))).indices
    with_seed = gather(compatible, seeds)
    shared, members = (with_seed * ((with_seed * votes[:, None]) @ compatible)).topk(min(_GROUP, len(votes[0])))
    poses = fit_rigid(gather(here, members), gather(there, members), shared * gather(votes[..., None], members)[..., 0])

    # Reweigh and refit each, and keep the one with the most support. A street's mirror image fits upside down.
    here, there, votes = here[:, None], there[:, None], votes[:, None]
    for width in _WIDTHS:
        squares = (transform_points(poses, here) - there).square().sum(dim=-1)
        weights = votes * (-0.5 * squares / (width * tolerance) ** 2).clamp(min=-30).exp()
        best = (weights.sum(dim=-1) * (poses[..., 2, 2] > 0)).topk(max(1, poses.shape[1] // 4)).indices
        poses = fit_rigid(here, there, gather(weights, best))
    return poses[:, 0]
