"""Correcting small errors in the poses before stereo, by bundle adjustment.

Trackers are commonly off by a few tenths of a degree, which is several pixels, and so several percent of a depth.
The given poses remain a prior, which also keeps the scene's place and scale.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation
from torch import Tensor

from voxloom.geometry.frame import Frame
from voxloom.reconstruct.mvs.corners import Observations, match_corners

_PIXEL_NOISE, _ROTATION_NOISE, _POSITION_NOISE = 0.5, np.radians(0.1), 0.001
"""Deviations: of a match in pixels, of a given rotation, and of a given position as a share of the typical depth."""
_ITERATIONS = 5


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
    seen = match_corners(frames, depths, neighbours)
    if seen is None:
        return poses

    # Lengths are in typical depths from the first camera, so that the prior suits any scale and position.
    unit = 1 / np.median(seen.inverse_depth)
    given_positions = (poses[:, :3, 3] - poses[0, :3, 3]) / unit
    inverse_depth = np.bincount(seen.corner, seen.inverse_depth * unit) / np.bincount(seen.corner)
    corrections = np.zeros((len(frames), 6))
    for iteration in range(_ITERATIONS):
        rotations = Rotation.from_rotvec(corrections[:, :3]).as_matrix() @ poses[:, :3, :3]
        positions = given_positions + corrections[:, 3:]
        errors, by_pose, by_depth = _linearise(seen, inverse_depth[seen.corner], rotations, positions, intrinsics)
        # Cauchy weights, which start wide while the errors are still the poses' own.
        width = _PIXEL_NOISE * 2 ** max(0, _ITERATIONS - 3 - iteration)
        weights = ((1 + (errors**2).sum(axis=1) / width**2) ** -0.5 / _PIXEL_NOISE).repeat(2)
        pose_step, depth_step = _solve(
            seen, errors.ravel() * weights, by_pose * weights[:, None], by_depth * weights, corrections
        )
        corrections += pose_step
        inverse_depth += depth_step
    poses[:, :3, :3] = Rotation.from_rotvec(corrections[:, :3]).as_matrix() @ poses[:, :3, :3]
    poses[:, :3, 3] += corrections[:, 3:] * unit
    return poses


def _linearise(
    seen: Observations, inverse_depth: np.ndarray, rotations: np.ndarray, positions: np.ndarray, intrinsics: np.ndarray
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
    seen: Observations, residuals: np.ndarray, by_pose: np.ndarray, by_depth: np.ndarray, corrections: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 6) step of the poses and that of the inverse depths, which the Schur complement eliminates first."""
    rows = np.arange(len(residuals))
    columns = np.stack([seen.host, seen.target], axis=1)[:, :, None] * 6 + np.arange(6)
    entries = by_pose.ravel(), (rows.repeat(12), columns.repeat(2, axis=0).ravel())
    pose_jacobian = sparse.csr_array(entries, (len(rows), corrections.size))
    depth_jacobian = sparse.csr_array((by_depth, (rows, seen.corner.repeat(2))))
    prior = np.tile(np.repeat([_ROTATION_NOISE, _POSITION_NOISE], 3) ** -2.0, len(corrections))

    depth_hessian = depth_jacobian.power(2).sum(axis=0) + 1
    depth_gradient = depth_jacobian.T @ residuals
    coupling = pose_jacobian.T @ depth_jacobian
    hessian = (pose_jacobian.T @ pose_jacobian - (coupling / depth_hessian) @ coupling.T).toarray() + np.diag(prior)
    gradient = pose_jacobian.T @ residuals - coupling @ (depth_gradient / depth_hessian) - prior * corrections.ravel()
    step = np.linalg.solve(hessian, gradient)
    return step.reshape(-1, 6), (depth_gradient - coupling.T @ step) / depth_hessian
