"""The shape of SARNet, and its departures from the paper."""

import math
from dataclasses import dataclass
from typing import Literal

from voxloom.config import require


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The defaults are the published size."""

    stages: tuple[int, ...] = (16, 64, 128, 256)
    """The widths of RandLA-Net."""
    blocks: tuple[int, ...] = (32, 64, 128, 256)
    """The widths of each iteration's feature blocks."""
    width: int = 512
    """The length of the features that are matched."""
    neighbours: int = 20
    keypoints: int = 1024
    iterations: int = 2
    repeats: int = 0
    """How many more times the last iteration runs, outside training."""
    level: bool = False
    """Label points by their range and height about the cloud's dominant plane, which no motion changes, and give the
    matching those and the labelling's features too. The paper gives both branches xyz alone."""
    reach: float = 0.0
    """If positive, the second iteration prefers partners within about this many metres, and each later one within
    half as many as the last. The paper has no such term."""
    invariant: bool = False
    """Show both branches no position at all, whatever `level` says: only each point's height above the ground and its
    local shape, and a learned descriptor of each keypoint's surroundings. A quarter of the points are labelled."""
    sampling: Literal["even", "class"] = "even"
    """How keypoints are spread where no labels are given: evenly, as in the authors' release, or by predicted class."""
    class_power: float = 1.0
    """In sampling by class, a point's weight is the size of its class to this power."""
    within_classes: bool = True
    """Whether keypoints of different classes never match. Otherwise such a match has a learned cost."""
    no_match: bool = False
    """Let a keypoint have no partner, as one outside the overlap has not. The loss on matches teaches which."""
    consensus: float = 0.0
    """If positive, solve for the pose that the most matches agree on to within so many metres, instead of by one SVD
    over all of them. Only the loss on matches then trains the matching."""
    dropout: float = 0.5
    momentum: float = 0.99
    """The weight of the newest batch in RandLA-Net's running statistics."""

    def __post_init__(self) -> None:
        require(bool(self.stages) and all(w > 0 and w % 2 == 0 for w in self.stages), "stages must be even widths.")
        require(bool(self.blocks) and min(self.blocks) > 0, "blocks must be positive widths.")
        require(self.width > 0 and self.width % 4 == 0, "width must be a positive multiple of 4.")
        require(self.neighbours > 0 and self.iterations > 0, "neighbours and iterations must be at least 1.")
        require(self.keypoints >= 4, "keypoints must be at least 4.")
        require(self.reach >= 0 and self.repeats >= 0, "reach and repeats cannot be negative.")
        require(0 <= self.consensus < math.inf, "consensus must be a distance in metres, or 0 for none.")
        require(-1 <= self.class_power <= 2, "class_power must be from -1 to 2.")
        require(0 <= self.dropout < 1 and 0 < self.momentum <= 1, "dropout and momentum are shares from 0 to 1.")
