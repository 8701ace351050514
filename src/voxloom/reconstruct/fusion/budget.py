"""Choosing a voxel size, and refusing one that would exhaust memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxloom.errors import InputError
from voxloom.geometry.frame import Frame
from voxloom.geometry.sizes import round_size
from voxloom.io.limits import available_memory, limit
from voxloom.ops.tsdf import SIDE, VOXELS
from voxloom.reconstruct.fusion.depth_samples import DepthSamples

_BYTES_PER_BLOCK = 48 * VOXELS
"""With colours and labels, and the mesh that is made from it."""
_SAMPLES_ACROSS = 32
_CELLS_IN_A_DEPTH = 12


def most_blocks() -> int:
    return min(int(0.8 * available_memory()) // _BYTES_PER_BLOCK, limit("grid_cells") // VOXELS)


@dataclass(frozen=True)
class SceneExtent:
    """A scene's size, from a few of its frames."""

    depth: float
    """The median measured depth, in metres."""
    area: float
    """Of the surface, in square metres."""

    def blocks(self, voxel_size: float) -> float:
        """About how many blocks the band around the surface takes."""
        return 3 * self.area / (SIDE * voxel_size) / (SIDE * voxel_size)

    def size_that_fits(self, blocks: int) -> float:
        """With room to spare, for what the sampled frames did not see."""
        return round_size(math.sqrt(3 * self.blocks(1.0) / max(1, blocks)), up=True)

    def choose_voxel_size(self, wanted: float | None) -> float:
        most = most_blocks()
        if wanted is None:
            return max(round_size(self.depth / 100), self.size_that_fits(most))
        if self.blocks(wanted) > most:
            raise too_fine(wanted, self.blocks(wanted), most, self.size_that_fits(most))
        return wanted


def too_fine(voxel_size: float, blocks: float, most: int, fitting: float) -> InputError:
    needed, allowed = (count * _BYTES_PER_BLOCK / 1e9 for count in (blocks, most))
    bound = " under VOXLOOM_MAX_GRID_CELLS" if most == limit("grid_cells") // VOXELS else ""
    return InputError(
        f"A voxel size of {voxel_size:g} would take about {needed:.3g} GB of memory here, and there is room for "
        f"{allowed:.3g} GB{bound}. Use --voxel-size {fitting:g} or larger."
    )


def measure_extent(frames: Sequence[Frame], max_depth: float) -> SceneExtent | None:
    """None if no frame has a depth within the limit."""
    points, depths, areas = [], [], []
    for frame in frames:
        samples = DepthSamples(frame, _SAMPLES_ACROSS)
        near = samples.depths <= max_depth
        points.append(samples.points.T[near])
        depths.append(samples.depths[near])
        areas.append(float(depths[-1] @ depths[-1]) * samples.unit_area)
    if not max(areas):
        return None
    typical = float(np.median(np.concatenate(depths)))
    # Views overlap, so their joint area is counted in coarse cells. A surface crosses about 1.5 for each face's area.
    cell = typical / _CELLS_IN_A_DEPTH
    cells = np.floor((np.concatenate(points) - frames[0].camera.position.numpy()) / cell).astype(np.int64)
    occupied = len(np.unique(cells @ (1 << 42, 1 << 21, 1)))
    return SceneExtent(typical, max(*areas, occupied * cell**2 / 1.5))
