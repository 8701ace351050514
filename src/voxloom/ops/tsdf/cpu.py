"""Updating blocks on the CPU. One thread owns a block, and works in short passes that the compiler can vectorise."""

import numpy as np

from voxloom.ops.runtime import kernel, parallel_for
from voxloom.ops.tsdf.storage import OFFSETS, SIDE, VOXELS, View, Voxels

_ZERO, _ONE, _FAR = np.float32(0), np.float32(1), np.float32(1e30)
_TO_CORNER_ORIGIN = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


def integrate(voxels: Voxels, coords: np.ndarray, blocks: np.ndarray, view: View) -> None:
    """Add a view to the (B,) numbered blocks of `voxels`, in place. `coords[blocks]` are their (B, 3) coordinates."""
    color = np.empty((0, 3), np.uint8) if view.color is None else view.color.reshape(-1, 3)
    labels = np.empty(0, np.int16) if view.labels is None else view.labels.reshape(-1)
    image_size = next(image.shape[:2] for image in (view.color, view.labels, view.depth) if image is not None)
    # Entry 0 of each of these is for the depth camera, and entry 1 for the colour camera.
    sizes = np.array([view.depth.shape, image_size], np.int32)
    projections = _TO_CORNER_ORIGIN @ np.stack([view.depth_projection, view.color_projection])
    projected_offsets = (projections[..., :3] @ OFFSETS).astype(np.float32)
    one_camera = view.depth.shape == image_size and np.allclose(projections[0], projections[1], rtol=1e-12, atol=0)
    cameras = projections, projected_offsets, sizes, not one_camera
    limits = np.array([1 / view.truncation, min(view.max_depth, _FAR / 2), view.free_weight], np.float32)
    images = view.depth.reshape(-1), color, labels
    sums = voxels.distance, voxels.weight, voxels.color, voxels.votes
    parallel_for(_integrate, len(blocks), blocks, coords, *cameras, limits, *images, *sums, grain=32)


@kernel
def _project(
    corner: np.ndarray,
    projection: np.ndarray,
    offsets: np.ndarray,
    size: np.ndarray,
    pixels: np.ndarray,
    depths: np.ndarray,
) -> None:
    """Each voxel's flat pixel and depth. Those out of view get pixel 0, and a depth beyond any surface."""
    i, j, k = corner[0] * SIDE, corner[1] * SIDE, corner[2] * SIDE
    x0 = np.float32(projection[0, 0] * i + projection[0, 1] * j + projection[0, 2] * k + projection[0, 3])
    y0 = np.float32(projection[1, 0] * i + projection[1, 1] * j + projection[1, 2] * k + projection[1, 3])
    z0 = np.float32(projection[2, 0] * i + projection[2, 1] * j + projection[2, 2] * k + projection[2, 3])
    height, width, stride = np.float32(size[0]), np.float32(size[1]), size[1]
    for voxel in range(VOXELS):
        z = z0 + offsets[2, voxel]
        inverse = _ONE / z
        u, v = (x0 + offsets[0, voxel]) * inverse, (y0 + offsets[1, voxel]) * inverse
        seen = (z > _ZERO) & (u >= _ZERO) & (u < width) & (v >= _ZERO) & (v < height)
        pixels[voxel] = np.int32(v if seen else _ZERO) * stride + np.int32(u if seen else _ZERO)
        depths[voxel] = z if seen else _FAR


@kernel
def _update(
    measured: np.ndarray,
    depths: np.ndarray,
    limits: np.ndarray,
    distance: np.ndarray,
    weight: np.ndarray,
    near: np.ndarray,
) -> None:
    """Add one block's truncated distances to its sums, and mark the voxels that lie in the band around the surface."""
    per_metre, max_depth, free_weight = limits[0], limits[1], limits[2]
    for voxel in range(VOXELS):
        depth = measured[voxel]
        in_front = (depth - depths[voxel]) * per_metre
        valid = (depth > _ZERO) & (depth <= max_depth) & (in_front >= -_ONE)
        within = in_front < _ONE
        gain = (_ONE if within else free_weight) if valid else _ZERO
        distance[voxel] += gain * (in_front if valid & within else _ONE)
        weight[voxel] += gain
        near[voxel] = valid & within


@kernel
def _integrate(
    start: int,
    stop: int,
    blocks: np.ndarray,
    coords: np.ndarray,
    projections: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    two_cameras: bool,
    limits: np.ndarray,
    depth: np.ndarray,
    color: np.ndarray,
    labels: np.ndarray,
    distance: np.ndarray,
    weight: np.ndarray,
    colors: np.ndarray,
    votes: np.ndarray,
) -> None:
    """For each block: project its voxels, look up their depths, update the TSDF, then colour and label its band."""
    pixels, near, chosen = np.empty(VOXELS, np.uint32), np.empty(VOXELS, np.uint32), np.empty(VOXELS, np.uint32)
    depths, measured = np.empty(VOXELS, np.float32), np.empty(VOXELS, np.float32)
    for index in range(start, stop):
        block = np.uint64(blocks[index])
        _project(coords[block], projections[0], offsets[0], sizes[0], pixels, depths)
        for voxel in range(VOXELS):
            measured[voxel] = depth[pixels[voxel]]
        _update(measured, depths, limits, distance[block], weight[block], near)
        if not (len(color) or len(labels)):
            continue
        if two_cameras:
            _project(coords[block], projections[1], offsets[1], sizes[1], pixels, depths)
            for voxel in range(VOXELS):
                near[voxel] &= depths[voxel] < _FAR
        count = np.uint64(0)
        for voxel in range(VOXELS):  # Without a branch, which the band's ragged edge would mispredict.
            chosen[count] = voxel
            count += near[voxel]
        for place in range(np.int64(count) if len(color) else 0):
            cell = chosen[place]
            pixel = pixels[cell]
            for channel in range(3):
                colors[block, cell, channel] += np.float32(color[pixel, channel])
            colors[block, cell, 3] += _ONE
        for place in range(np.int64(count) if len(labels) else 0):
            cell = chosen[place]
            vote, lead = labels[pixels[cell]] + 1, votes[block, cell, 1]
            if vote > 0:  # Boyer and Moore's majority vote.
                votes[block, cell, 0] = votes[block, cell, 0] if lead else vote
                votes[block, cell, 1] = min(lead + 1, 32767) if votes[block, cell, 0] == vote else lead - 1
