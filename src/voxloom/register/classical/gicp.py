"""Generalised ICP (Segal, Haehnel and Thrun, 2009) with a robust kernel, on one pose or many at once."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from voxloom.geometry.rigid import move
from voxloom.ops.spatial import Tree, gicp_equations
from voxloom.register.classical.surface import Surface, downsample, planes_at

_THINNESS = 0.003
_SETTLED = 0.004


def refine(
    source: Surface, target: Surface, poses: np.ndarray, *, reaches: Sequence[float] = (3.0, 1.5), steps: int = 10
) -> np.ndarray:
    """Improve a (4, 4) `target_from_source`, or each of (P, 4, 4). A motion that nothing resists is not made.

    Args:
        source: The points that move. `Surface.informative` picks a few that do nearly as well as all.
        target: The points that stay.
        poses: Where to start.
        reaches: How far a partner may be at each stage, in the target's voxels.
        steps: The most Gauss-Newton steps in a stage.
    """
    refined = np.array(poses, np.float64).reshape(-1, 4, 4)
    for reach in reaches if len(source) and len(target) and len(refined) else ():
        moving = np.arange(len(refined))
        for _ in range(steps):
            refined[moving], travel = _step(source, target, refined[moving], reach * target.voxel)
            moving = moving[travel > _SETTLED * reach**2 * target.voxel]
            if not len(moving):
                break
    return refined.reshape(np.shape(poses))


def _step(source: Surface, target: Surface, poses: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The next poses, and about how far each moved its points."""
    moved, turned = move(poses, source.xyz), source.normals @ poses[:, :3, :3].swapaxes(1, 2)
    rows = target.tree.query(moved.reshape(-1, 3), 1, reach)[1].reshape(moved.shape[:-1])
    if source.labels is not None and target.labels is not None:
        rows[target.labels[rows] != source.labels] = -1
    shares = (rows >= 0) / np.maximum(1, (rows >= 0).sum(axis=1, keepdims=True))
    pivots = (shares[:, None] @ moved)[:, 0]
    system = gicp_equations(moved, turned, rows, target.xyz, target.normals, pivots, _THINNESS, reach / 4)
    diagonal = np.einsum("pii->pi", system[..., :6])
    lever = np.sqrt(diagonal[:, :3].sum(axis=1) / np.maximum(diagonal[:, 3:].sum(axis=1), 1e-300)) + reach
    diagonal += 0.5 * np.repeat(np.c_[lever**2, np.ones_like(lever)], 3, axis=1)
    twist = np.linalg.solve(system[..., :6], system[..., 6:])[..., 0]
    change = np.tile(np.eye(4), (len(poses), 1, 1))
    change[:, :3, :3] = Rotation.from_rotvec(twist[:, :3]).as_matrix()
    change[:, :3, 3] = pivots + twist[:, 3:] - (change[:, :3, :3] @ pivots[..., None])[..., 0]
    return change @ poses, np.linalg.norm(twist[:, 3:], axis=1) + lever * np.linalg.norm(twist[:, :3], axis=1)


def polish(source: np.ndarray, target: np.ndarray, pose: np.ndarray, voxel: float, places: np.ndarray) -> np.ndarray:
    """Refine a pose that is already good on two whole (N, 3) clouds, at a fine voxel size.

    Planes are fitted only near (M, 3) `places` of the source that lie in the overlap, so the cost hardly grows with
    the clouds. The grids of the two clouds coincide, so that they cut the same surfaces in the same way.
    """
    grid_from_target = np.c_[np.eye(3), -move(pose, places[:1])[0]]
    patches = []
    for xyz, axes, from_last in ((source, grid_from_target @ pose, np.eye(4)), (target, grid_from_target, pose)):
        fine = downsample(xyz, voxel, axes)[0]
        tree = Tree(fine)
        places = fine[np.unique(tree.query(move(from_last, places))[1])]
        patches.append(Surface(places, *planes_at(places, fine, tree, voxel), voxel))
    return refine(patches[0], patches[1], pose, reaches=(3.0, 1.5), steps=8)
