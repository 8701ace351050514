"""Correcting small errors in the poses before stereo, by bundle adjustment.

Trackers are commonly off by a few tenths of a degree, which is several pixels, and so several percent of a depth.
Corners are found in neighbouring views near where a rough depth puts them. The given poses remain a prior, which also
keeps the scene's place and scale.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, sparse
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from voxloom.geometry.frame import Frame
from voxloom.ops.plane_sweep import PATCH, SEARCH, search_patches
from voxloom.progress import track
from voxloom.reconstruct.mvs.views import grey, warp_between

_PIXEL_NOISE = 0.5
_GOOD_TRACKER, _POOR_TRACKER = np.array([np.radians(0.1), 0.001]), np.array([np.radians(0.4), 0.005])
"""The prior's deviations: of a rotation, and of a position as a share of the typical depth."""
_SHARE_OF_CORRECTIONS = 0.4
"""Matches err together, so the prior is kept this much narrower than the corrections that they ask for."""
_ITERATIONS = 5
_SPACING = 11
"""Of corners, in pixels."""
_MIN_CORRELATION = 0.8


class _Observations(NamedTuple):
    """M matches. A corner is a pixel of its host view with an inverse depth, and is observed in a target view."""

    corner: np.ndarray
    """(M,) the corners' numbers, from zero without gaps."""
    host: np.ndarray
    target: np.ndarray
    """(M,) indices of frames."""
    host_pixel: np.ndarray
    target_pixel: np.ndarray
    """(M, 2) columns and rows."""
    inverse_depth: np.ndarray
    """(M,) in the host view."""


def adjust_poses(frames: Sequence[Frame], depths: Sequence[Tensor], neighbours: Sequence[Sequence[int]]) -> np.ndarray:
    """Robust Gauss-Newton on each camera's rotation and position, and on each corner's inverse depth.

    Args:
        frames: N posed frames with colour.
        depths: A rough depth map of any size for each, in the poses' unit; zero where unknown.
        neighbours: For each, the indices of the frames to match it with.

    Returns:
        (N, 4, 4) corrected `world_from_camera`.
    """
    poses = np.stack([frame.camera.world_from_camera for frame in frames])
    intrinsics = np.stack([frame.camera.intrinsics for frame in frames])
    seen = _match_corners(frames, depths, neighbours)
    if seen is None:
        return poses

    # Lengths are in typical depths from the first camera, so that the prior suits any scale and position.
    unit = 1 / np.median(seen.inverse_depth)
    given_positions = (poses[:, :3, 3] - poses[0, :3, 3]) / unit
    inverse_depth = np.bincount(seen.corner, seen.inverse_depth * unit) / np.bincount(seen.corner)
    corrections = np.zeros((len(frames), 6))
    for iteration in range(_ITERATIONS):
        # The prior starts wide, and then narrows as far as the tracker proves good.
        sizes = np.sqrt((corrections.reshape(-1, 2, 3) ** 2).mean(axis=(0, 2)))
        deviations = (
            _POOR_TRACKER if iteration < 2 else (_SHARE_OF_CORRECTIONS * sizes).clip(_GOOD_TRACKER, _POOR_TRACKER)
        )
        rotations = Rotation.from_rotvec(corrections[:, :3]).as_matrix() @ poses[:, :3, :3]
        positions = given_positions + corrections[:, 3:]
        errors, by_pose, by_depth = _linearise(seen, inverse_depth[seen.corner], rotations, positions, intrinsics)
        # Cauchy weights, which start wide while the errors are still the poses' own.
        width = _PIXEL_NOISE * 2 ** max(0, _ITERATIONS - 3 - iteration)
        weights = ((1 + (errors**2).sum(axis=1) / width**2) ** -0.5 / _PIXEL_NOISE).repeat(2)
        pose_step, depth_step = _solve(
            seen, errors.ravel() * weights, by_pose * weights[:, None], by_depth * weights, corrections, deviations
        )
        corrections += pose_step
        inverse_depth += depth_step
    poses[:, :3, :3] = Rotation.from_rotvec(corrections[:, :3]).as_matrix() @ poses[:, :3, :3]
    poses[:, :3, 3] += corrections[:, 3:] * unit
    return poses


def _linearise(
    seen: _Observations, inverse_depth: np.ndarray, rotations: np.ndarray, positions: np.ndarray, intrinsics: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(M, 2) reprojection errors, and the projections' Jacobians: (2M, 12) by both poses and (2M,) by inverse depth."""
    host_pixels = np.c_[seen.host_pixel, np.ones(len(inverse_depth))]
    rays = np.einsum("mij,mj->mi", (rotations @ np.linalg.inv(intrinsics))[seen.host], host_pixels)
    baselines = positions[seen.host] - positions[seen.target]
    bearings = rays + inverse_depth[:, None] * baselines
    image_from_world = (intrinsics @ rotations.mT)[seen.target]
    homogeneous = np.einsum("mij,mj->mi", image_from_world, bearings)
    z = homogeneous[:, 2:].clip(min=1e-3)
    projected = homogeneous[:, :2] / z

    by_bearing = (image_from_world[:, :2] - projected[:, :, None] * image_from_world[:, 2:]) / z[:, None]
    by_position = by_bearing * inverse_depth[:, None, None]
    by_host = np.cross(rays[:, None], by_bearing), by_position
    by_target = np.cross(by_bearing, bearings[:, None]), -by_position
    by_pose = np.concatenate([*by_host, *by_target], axis=2).reshape(-1, 12)
    return seen.target_pixel - projected, by_pose, np.einsum("mij,mj->mi", by_bearing, baselines).ravel()


def _solve(
    seen: _Observations,
    residuals: np.ndarray,
    by_pose: np.ndarray,
    by_depth: np.ndarray,
    corrections: np.ndarray,
    deviations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 6) step of the poses and that of the inverse depths, which the Schur complement eliminates first."""
    rows = np.arange(len(residuals))
    columns = np.stack([seen.host, seen.target], axis=1)[:, :, None] * 6 + np.arange(6)
    entries = by_pose.ravel(), (rows.repeat(12), columns.repeat(2, axis=0).ravel())
    pose_jacobian = sparse.csr_array(entries, (len(rows), corrections.size))
    depth_jacobian = sparse.csr_array((by_depth, (rows, seen.corner.repeat(2))))
    prior = np.tile(deviations.repeat(3) ** -2.0, len(corrections))

    depth_hessian = depth_jacobian.power(2).sum(axis=0) + 1
    depth_gradient = depth_jacobian.T @ residuals
    coupling = pose_jacobian.T @ depth_jacobian
    hessian = (pose_jacobian.T @ pose_jacobian - (coupling / depth_hessian) @ coupling.T).toarray() + np.diag(prior)
    gradient = pose_jacobian.T @ residuals - coupling @ (depth_gradient / depth_hessian) - prior * corrections.ravel()
    step = np.linalg.solve(hessian, gradient)
    return step.reshape(-1, 6), (depth_gradient - coupling.T @ step) / depth_hessian


def _match_corners(
    frames: Sequence[Frame], depths: Sequence[Tensor], neighbours: Sequence[Sequence[int]]
) -> _Observations | None:
    """Each frame's corners in its neighbours, given rough depth maps of any size. None if nothing matches."""
    images, pairs = [grey(frame) for frame in frames], []
    for host, targets in enumerate(track(neighbours, "Adjusting poses")):
        pixels, inverse_depth = _detect(images[host].float().numpy(), depths[host].numpy())
        patches = _patches(images[host], pixels)
        for target in targets if len(pixels) else ():
            warp = warp_between(frames[target].camera, frames[host].camera).float()
            found, target_pixels = _match_patches(patches, images[target], warp, pixels, inverse_depth)
            views = np.full(len(found), host), np.full(len(found), target)
            pairs.append((found + (host << 32), *views, pixels[found], target_pixels, inverse_depth[found]))
    if not any(len(pair[0]) for pair in pairs):
        return None
    keys, *columns = map(np.concatenate, zip(*pairs, strict=True))
    return _Observations(np.unique(keys, return_inverse=True)[1], *columns)


def _detect(image: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(K, 2) pixels with texture in both directions (Shi and Tomasi), and their (K,) rough inverse depths."""
    dy, dx = np.gradient(image)
    xx, xy, yy = (ndimage.uniform_filter(product, 7) for product in (dx * dx, dx * dy, dy * dy))
    min_eigenvalue = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
    peaks = (min_eigenvalue == ndimage.maximum_filter(min_eigenvalue, _SPACING)) & (min_eigenvalue > 1)
    places = np.argwhere(peaks[PATCH:-PATCH, PATCH:-PATCH]) + PATCH
    rough = depth[*((places + 0.5) * depth.shape / image.shape).astype(int).T]
    return places[rough > 0, ::-1].astype(float), 1 / rough[rough > 0].astype(float)


def _patches(image: Tensor, pixels: np.ndarray) -> Tensor:
    """(K, side, side) around (K, 2) whole pixels, each with a mean of zero and a norm of one."""
    columns, rows = torch.from_numpy(pixels).long().T - PATCH
    patches = image.unfold(0, 2 * PATCH + 1, 1).unfold(1, 2 * PATCH + 1, 1)[rows, columns].float()
    return functional.normalize(patches - patches.mean(dim=(1, 2), keepdim=True), dim=(1, 2))  # type: ignore[arg-type]


def _match_patches(
    patches: Tensor, target: Tensor, warp: Tensor, pixels: np.ndarray, inverse_depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which corners of one image match well in another, (H, W), and their (K, 2) pixels there."""
    corners = torch.from_numpy(pixels).float()
    expected = corners @ warp[:, :2].T + warp[:, 2] + torch.from_numpy(inverse_depth).float()[:, None] * warp[:, 3]
    offsets, good = _peaks(search_patches(patches, target, expected, warp[:, :2]))
    homogeneous = expected + offsets @ warp[:, :2].T
    matched = homogeneous[:, :2] / homogeneous[:, 2:].clamp(min=1e-6)
    inside = ((matched > PATCH) & (matched < matched.new_tensor(target.shape[::-1]) - PATCH)).all(dim=1)
    found = (good & inside).nonzero()[:, 0]
    return found.numpy(), matched[found].double().numpy()


def _peaks(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The (K, 2) sub-pixel offsets of the maxima of (K, side, side) scores, and which are strong and inside."""
    side, flat = scores.shape[1], scores.flatten(1)
    best, place = flat.max(dim=1, keepdim=True)
    before, after = (flat.gather(1, (place + way * torch.tensor([1, side])) % side**2) for way in (-1, 1))
    whole = torch.cat([place % side, place // side], dim=1) - SEARCH
    good = (best[:, 0] > _MIN_CORRELATION) & (whole.abs() < SEARCH).all(dim=1)
    return whole + (after - before) / (2 * (2 * best - before - after)).clamp(min=1e-6), good
