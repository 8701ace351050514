"""Fusing depth images into a truncated signed distance volume (Curless and Levoy, 1996), and meshing it."""

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from voxloom.config import require
from voxloom.errors import InputError, NoResultError
from voxloom.geometry.arrays import spread
from voxloom.geometry.frame import Frame
from voxloom.geometry.grid import Grid
from voxloom.geometry.mesh import Mesh
from voxloom.geometry.poses import pose_of
from voxloom.geometry.sizes import round_size
from voxloom.io.scenes.scene import Scene
from voxloom.ops.isosurface import BlockSurface, mesh_blocks
from voxloom.ops.runtime import prefetch
from voxloom.ops.tsdf import REACH, SIDE, BlockTable, View, Voxels, integrate, touched_boxes
from voxloom.progress import progress
from voxloom.reconstruct.fusion import budget
from voxloom.reconstruct.fusion.consistency import check_wide_baselines, consistent_frames
from voxloom.reconstruct.fusion.depth_samples import FARTHEST, depth_image, depth_limit
from voxloom.reconstruct.fusion.specks import without_specks

_SAMPLED_FRAMES, _BATCH = 8, 8
_LARGEST_SPECK = 200
"""In vertices."""


class Volume:
    """A TSDF with colours and labels, in blocks of 8x8x8 voxels, which exist only near a measured surface."""

    def __init__(self, voxel_size: float, *, truncation: float = 3.0, max_depth: float | None = None) -> None:
        _check(voxel_size, truncation, max_depth)
        self.voxel_size, self.truncation, self.max_depth = voxel_size, truncation, max_depth
        self.frames = 0
        """How many frames have been added."""
        self._grid: Grid | None = None
        self._previous: Frame | None = None
        self._table, self._voxels, self._most_blocks = BlockTable(), Voxels(), budget.most_blocks()
        self._nearest_depth = math.inf

    def add(self, frame: Frame) -> None:
        """Fuse one more frame: (H, W) depths in metres, posed in the same world frame as those before it."""
        position, block_size = frame.depth_camera.world_from_camera.numpy()[:3, 3], SIDE * self.voxel_size
        self._grid = self._grid or Grid(np.floor(position / block_size) * block_size, self.voxel_size, (1, 1, 1))
        if math.dist(position, self._grid.origin.tolist()) > REACH / 2 * block_size:
            raise InputError(f"{frame.name} is millions of voxels from the first frame. Check its pose, and the unit.")
        view = view_of(frame, self._grid, self.truncation, self.max_depth or depth_limit(frame, self._previous))
        touched = self._table.touch(touched_boxes(view), self._most_blocks)
        if touched is None:
            fitting = round_size(2 * self.voxel_size, up=True)
            raise budget.too_fine(self.voxel_size, self._table.count, self._most_blocks, fitting)
        if not len(touched):
            self._nearest_depth = min(self._nearest_depth, float(view.depth[view.depth > 0].min(initial=math.inf)))
        self._voxels.reserve(self._table.count, color=frame.color is not None, labels=frame.labels is not None)
        integrate(self._voxels, self._table.coords, touched, view)
        self.frames, self._previous = self.frames + 1, frame

    def mesh(self, *, min_views: int | None = None) -> Mesh:
        """The surface where at least `min_views` frames measured it, in metres in the poses' world frame.

        By default it is all the surface but specks that no second frame confirms. Labels are the field `label`, with -1
        for none.
        """
        keeps_specks, min_views = min_views is not None or self.frames < 2, min_views or 1
        voxels, count = self._voxels, self._table.count
        values = np.full((count, SIDE**3), np.nan, np.float32)
        np.divide(
            voxels.distance[:count], voxels.weight[:count], values, where=voxels.weight[:count] >= max(1, min_views)
        )
        surface = mesh_blocks(self._table.coords[:count], values)
        if self._grid is None or not len(surface.faces):
            raise NoResultError(f"There is no surface in {self.frames} frames: {self._likely_cause(min_views)}")
        colors = _vertex_colors(voxels.color, surface) if len(voxels.color) else None
        fields = {"label": _vertex_labels(voxels.votes, surface)} if len(voxels.votes) else {}
        mesh = Mesh(self._grid.to_world(torch.from_numpy(surface.vertices)), surface.faces, colors, fields)
        if keeps_specks:
            return mesh
        first, second = voxels.weight.reshape(-1)[surface.ends.T]
        return without_specks(mesh, _LARGEST_SPECK, np.minimum(first, second) >= 2)

    def _likely_cause(self, min_views: int) -> str:
        if self._table.count and min_views > 1:
            return f"nothing was measured {min_views} times. Lower --min-views."
        if self._table.count:
            return (
                f"the scene is too small for voxels of {self.voxel_size:g}, or its views contradict each other. "
                "Use a smaller --voxel-size, and check --depth-scale and the poses."
            )
        if self._nearest_depth < math.inf:
            return (
                f"the nearest depth is {self._nearest_depth:g} m, beyond the limit of "
                f"{self.max_depth or FARTHEST:g} m. Check --depth-scale, or raise --max-depth."
            )
        return "every depth is zero or marked missing. Check the depth images, or use --no-depth."


def view_of(frame: Frame, grid: Grid, truncation: float, max_depth: float, free_weight: float = 1.0) -> View:
    """A frame as the kernels take it, with `truncation` in voxels."""
    world_from_index = pose_of(grid.voxel_size * np.eye(3), grid.origin.numpy())
    depth_projection, color_projection = (
        camera.intrinsics.numpy() @ np.linalg.solve(camera.world_from_camera.numpy(), world_from_index)[:3]
        for camera in (frame.depth_camera, frame.camera)
    )
    color, labels = (None if image is None else image.numpy() for image in (frame.color, frame.labels))
    limits = truncation * grid.voxel_size, max_depth, free_weight
    return View(depth_image(frame), depth_projection, color, labels, color_projection, *limits)


def fuse(
    frames: Iterable[Frame],
    voxel_size: float | None = None,
    *,
    truncation: float = 3.0,
    max_depth: float | None = None,
    exact_poses: bool = False,
) -> Volume:
    """Fuse frames into a TSDF, one at a time. Memory follows the area of the surface, whatever their number.

    Args:
        frames: Posed frames with (H, W) depths in metres along the camera's z axis, and perhaps colour and labels.
        voxel_size: In metres. By default, about a hundredth of the typical depth.
        truncation: Half the width of the band around surfaces, in voxels.
        max_depth: Depths beyond this many metres are left out. By default each frame's own depths set the limit.
        exact_poses: Fuse every frame as it is. Otherwise those that contradict the frames before them are left out,
            and if many do, there is no result.
    """
    _check(1.0 if voxel_size is None else voxel_size, truncation, max_depth)
    name, total = getattr(frames, "path", "these frames"), None
    if isinstance(frames, Sequence):
        sample, total = [frames[index] for index in spread(len(frames), _SAMPLED_FRAMES)], len(frames)
    else:
        sample = list(itertools.islice(rest := iter(frames), _SAMPLED_FRAMES))
        frames = itertools.chain(sample, rest)
    require(len(sample) > 0, "There are no frames to fuse. Give at least one.")
    extent = budget.measure_extent(sample, max_depth or max(map(depth_limit, sample)))
    size = extent.choose_voxel_size(voxel_size) if extent else voxel_size or 0.02
    if not exact_poses:
        check_wide_baselines(sample, name)
    volume = Volume(size, truncation=truncation, max_depth=max_depth)
    with prefetched(frames) as stream, progress("Fusing", total) as bar:
        accepted = iter(stream) if exact_poses else consistent_frames(stream, name)
        # Checking a few frames in a row takes half as long as between kernels, which empty the CPU's caches.
        while batch := list(itertools.islice(accepted, _BATCH)):
            for frame in batch:
                volume.add(frame)
                bar.advance()
    return volume


def prefetched(frames: Iterable[Frame]) -> AbstractContextManager[Iterable[Frame]]:
    """The frames. Spare threads decode a scene's next few, which takes longer than fusing them."""
    if not isinstance(frames, Scene):
        return nullcontext(frames)
    # Its conventions are settled here, so that each thread does not check them again.
    return prefetch(range(len(frames)), depth=_BATCH, load=frames.read_as(frames.conventions).frame)


def _check(voxel_size: float, truncation: float, max_depth: float | None) -> None:
    require(0 < voxel_size < math.inf, f"The voxel size must be positive, in metres, not {voxel_size}.")
    require(1 <= truncation <= 64, f"The truncation is a number of voxels from 1 to 64, not {truncation}.")
    require(max_depth is None or max_depth > 0, f"The largest depth must be positive, not {max_depth}.")


def _vertex_colors(sums: np.ndarray, surface: BlockSurface) -> np.ndarray:
    """Grey where the colour camera never saw what the depth camera did."""
    first, second = (sums.reshape(-1, 4).take(end, axis=0) for end in surface.ends.T)
    mixed = first + (second - first) * surface.along.clip(1e-3, 1 - 1e-3)[:, None]
    mixed[mixed[:, 3] <= 0] = 128, 128, 128, 1
    return (mixed[:, :3] / (255 * mixed[:, 3:])).clip(0, 1)


def _vertex_labels(votes: np.ndarray, surface: BlockSurface) -> np.ndarray:
    leaders = votes.reshape(-1, 2)[:, 0]
    nearest = leaders[surface.nearest]
    return np.where(nearest > 0, nearest, leaders[surface.ends].max(axis=1)).astype(np.int32) - 1
