"""Which way is up: from a scene's floor and walls, with how the camera was held to tell the one from the others."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from voxloom.geometry.camera import up_direction
from voxloom.geometry.frame import Frame
from voxloom.geometry.poses import upright
from voxloom.geometry.rigid import from_rotation_translation, rotation_from_axis_angle
from voxloom.io.scenes.scene import Scene
from voxloom.reconstruct.mvs.views import poses_of

_WIDEST_CORRECTION, _SQUARE, _ON_AN_AXIS = np.radians([40, 6, 3])
_TRUST_IN_THE_PATH, _TRUST_IN_AN_AXIS = 0.1, 0.2
"""As shares of the surface: planes that hold less than this do not overrule the path."""


def upright_from_world(frames: Sequence[Frame], planes: Tensor) -> Tensor:
    """(4, 4) into a frame with z up and its origin among the cameras, given the scene's `plane_table`."""
    poses = poses_of(frames)
    if isinstance(frames, Scene) and (frames.settings.up or frames.listing.up):
        up = frames.up
    else:
        up = find_up(poses, planes)
    rotation = torch.from_numpy(upright(up.numpy())).to(up)
    return from_rotation_translation(rotation, -rotation @ poses[:, :3, 3].mean(dim=0))


def along_walls(upright: Tensor, planes: Tensor) -> Tensor:
    """An upright frame, turned so that x and y follow the largest walls."""
    normals = planes[:, :3] @ upright[:3, :3].T
    # Four times the heading is the same for walls that are parallel or at right angles.
    heading = (planes[:, 4] * torch.complex(normals[:, 0], normals[:, 1]) ** 4).sum().angle() / 4
    turn = rotation_from_axis_angle(upright.new_tensor([0, 0, -heading]))
    return from_rotation_translation(turn, upright.new_zeros(3)) @ upright


def find_up(poses: Tensor, planes: Tensor) -> Tensor:
    """(3,) the direction, near that which (N, 4, 4) poses suggest, in which most planes are level or vertical."""
    held = up_direction(poses).numpy()
    normals, shares = planes[:, :3].numpy(), planes[:, 4].numpy()
    corners = [np.cross(*pair) for pair in itertools.combinations(normals, 2) if abs(pair[0] @ pair[1]) < 0.7]
    candidates = np.array([held, *normals, *corners])
    candidates /= np.linalg.norm(candidates, axis=1, keepdims=True)
    candidates *= np.where(candidates @ held < 0, -1, 1)[:, None]
    angles = np.arccos((candidates @ held).clip(max=1))
    slopes = np.abs(candidates @ normals.T)
    level, plumb = slopes > np.cos(_SQUARE), slopes < np.sin(_SQUARE)
    # A wall leaves a turn about its own normal open, and so says half as much as a floor.
    scores = (level + plumb / 2) @ shares - _TRUST_IN_THE_PATH * angles / _WIDEST_CORRECTION
    # Most trackers know gravity, so a path that points along an axis of the world is seldom a coincidence.
    if np.abs(held).max() == 1:
        scores -= _TRUST_IN_AN_AXIS * (angles > _SQUARE)
    best = int(np.where(angles < _WIDEST_CORRECTION, scores, -np.inf).argmax())
    weights = shares * (level[best].astype(float) - plumb[best])
    moments = (normals.T * weights) @ normals + 1e-3 * np.outer(candidates[best], candidates[best])
    up = np.linalg.eigh(moments)[1][:, -1]
    up *= np.sign(up @ held)
    return torch.from_numpy(up.round() if np.abs(up).max() > np.cos(_ON_AN_AXIS) else up)
