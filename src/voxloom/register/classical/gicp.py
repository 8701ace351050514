"""Generalised ICP (Segal, Haehnel and Thrun, 2009) with a robust kernel, on one pose or many at once."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.geometry.poses import move
from voxloom.ops.spatial import gicp_equations
from voxloom.register.classical.surface import Surface

_THINNESS = 0.003
_SETTLED = 0.004


def refine(
    source: Surface,
    target: Surface,
    poses: np.ndarray,
    *,
    max_distances: Sequence[float] = (3.0, 1.5),
    steps: int = 10,
) -> np.ndarray:
    """Improve a (4, 4) `target_from_source`, or each of (P, 4, 4). A motion that nothing resists is not made.

    Args:
        source: The points that move. `Surface.informative` picks a few that do nearly as well as all.
        target: The points that stay.
        poses: Where to start.
        max_distances: The correspondence distance of each stage, in the target's voxels.
        steps: The most Gauss-Newton steps in a stage.
    """
    refined = np.array(poses, np.float64).reshape(-1, 4, 4)
    for max_distance in max_distances if len(source) and len(target) else ():
        moving = np.arange(len(refined))
        for _ in range(steps):
            if not len(moving):
                break
            refined[moving], travel = _step(source, target, refined[moving], max_distance)
            moving = moving[travel > _SETTLED * max_distance**2 * target.voxel]
    return refined.reshape(np.shape(poses))


def _step(source: Surface, target: Surface, poses: np.ndarray, voxels: float) -> tuple[np.ndarray, np.ndarray]:
    """The (P, 4, 4) poses after one Gauss-Newton step, and about how far each moved its points."""
    # Find correspondences within so many voxels.
    moved, turned = move(poses, source.xyz), source.normals @ poses[:, :3, :3].swapaxes(1, 2)
    rows, max_distance = target.nearest(moved, voxels), voxels * target.voxel
    if source.labels is not None and target.labels is not None:
        rows[target.labels[rows] != source.labels] = -1

    # Linearise about their centroid, so that far-off coordinates do not tie turns to shifts.
    shares = (rows >= 0) / np.maximum(1, (rows >= 0).sum(axis=1, keepdims=True))
    pivots = (shares[:, None] @ moved)[:, 0]
    system = gicp_equations(moved, turned, rows, target.xyz, target.normals, pivots, _THINNESS, max_distance / 4)

    # Damp turns and shifts alike, by how far they move points, and solve.
    diagonal = np.einsum("pii->pi", system[..., :6])
    lever = np.sqrt(diagonal[:, :3].sum(axis=1) / np.maximum(diagonal[:, 3:].sum(axis=1), 1e-300)) + max_distance
    diagonal += 0.5 * np.repeat(np.c_[lever**2, np.ones_like(lever)], 3, axis=1)
    turns, shifts = np.split(np.linalg.solve(system[..., :6], system[..., 6:])[..., 0], 2, axis=1)

    change = np.tile(np.eye(4), (len(poses), 1, 1))
    change[:, :3, :3] = Rotation.from_rotvec(turns).as_matrix()
    change[:, :3, 3] = pivots + shifts - (change[:, :3, :3] @ pivots[..., None])[..., 0]
    return change @ poses, np.linalg.norm(shifts, axis=1) + lever * np.linalg.norm(turns, axis=1)
