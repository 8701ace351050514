"""What a block holds, and what one frame brings."""

from dataclasses import dataclass, field

import numpy as np

SIDE = 8
VOXELS = SIDE**3
OFFSETS = np.indices((SIDE,) * 3).reshape(3, VOXELS)
"""(3, 512) where each voxel lies in its block."""


@dataclass
class Voxels:
    """Sums over frames, with room for more blocks than are in use. Colours and votes have no rows until needed."""

    distance: np.ndarray = field(default_factory=lambda: np.zeros((0, VOXELS), np.float32))
    """Weighted distances in units of the truncation, positive in free space."""
    weight: np.ndarray = field(default_factory=lambda: np.zeros((0, VOXELS), np.float32))
    color: np.ndarray = field(default_factory=lambda: np.zeros((0, VOXELS, 4), np.float32))
    """Red, green and blue in 0..255, and their count."""
    votes: np.ndarray = field(default_factory=lambda: np.zeros((0, VOXELS, 2), np.int16))
    """One more than the leading label, and its lead. A label with a majority always leads (Boyer and Moore)."""

    def reserve(self, blocks: int, *, color: bool, labels: bool) -> None:
        rows = len(self.weight) if blocks <= len(self.weight) else blocks + blocks // 8
        for name, wanted in {"distance": True, "weight": True, "color": color, "votes": labels}.items():
            array = getattr(self, name)
            if (wanted or len(array)) and len(array) < rows:
                # In place, the allocator remaps the pages, so the old and the new array never exist side by side.
                array.resize((rows, *array.shape[1:]), refcheck=False)


@dataclass(frozen=True)
class View:
    """One frame, with (3, 4) float64 projections from voxel indices to (column * depth, row * depth, depth)."""

    depth: np.ndarray
    """(h, w) float32."""
    depth_projection: np.ndarray
    color: np.ndarray | None
    """(H, W, 3) uint8."""
    labels: np.ndarray | None
    """(H, W) int16."""
    color_projection: np.ndarray
    truncation: float
    max_depth: float
    free_weight: float = 1.0
    """What an observation further in front of the surface than the truncation counts for."""
