"""Small copies of a scene's photographs, and which of them to match against which."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from voxloom.errors import InputError
from voxloom.geometry.camera import Camera, up_direction
from voxloom.geometry.frame import Frame
from voxloom.geometry.rigid import from_rotation_translation, upright
from voxloom.io.scenes.scene import Scene

_BEST_ANGLE = np.radians(7.0)
_LEAST_ANGLE = np.radians(0.5)


def color_frame(frames: Sequence[Frame], index: int) -> Frame:
    """A frame that has colour, without the cost of reading its depth."""
    frame = frames.frame(index, depth=False) if isinstance(frames, Scene) else frames[index]
    if frame.color is None:
        raise InputError(f"{frame.name} has no colour image, which stereo and Atlas need. Fuse its depth instead.")
    return frame


def poses_of(frames: Sequence[Frame]) -> Tensor:
    """(N, 4, 4) `world_from_camera`."""
    if not len(frames):
        raise InputError("There are no frames to reconstruct from. Give at least two.")
    if isinstance(frames, Scene):
        return frames.poses
    return torch.stack([frame.camera.world_from_camera for frame in frames])


def upright_from_world(frames: Sequence[Frame]) -> Tensor:
    """(4, 4) into a frame that has z up, and its origin among the cameras."""
    poses = poses_of(frames)
    up = frames.up if isinstance(frames, Scene) else up_direction(poses)
    rotation = torch.from_numpy(upright(up.numpy())).to(up)
    return from_rotation_translation(rotation, -rotation @ poses[:, :3, 3].mean(dim=0))


def resized(frame: Frame, width: int, height: int) -> Frame:
    """A frame's colour and labels at another size."""
    assert frame.color is not None
    if (width, height) == (frame.camera.width, frame.camera.height):
        return Frame(frame.camera, frame.color, None, frame.labels, name=frame.name)
    color = np.array(Image.fromarray(frame.color.numpy()).resize((width, height), Image.Resampling.BILINEAR))
    labels = frame.labels
    if labels is not None:
        labels = functional.interpolate(labels[None, None].float(), (height, width), mode="nearest-exact")[0, 0]
    return Frame(frame.camera.resized(width, height), color, None, labels, name=frame.name)


def shrunk(frame: Frame, longest: int) -> Frame:
    """A frame's colour and labels, no longer than `longest` on either side."""
    sides = frame.camera.width, frame.camera.height
    return resized(frame, *(max(16, round(side * min(1, longest / max(sides)))) for side in sides))


def keyframes(poses: Tensor, most: int) -> list[int]:
    """At most `most` frames, each in turn the one that is furthest from all before it, in place and direction."""
    positions = poses[:, :3, 3] - poses[:, :3, 3].mean(dim=0)
    size = positions.square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    places = torch.cat([positions / size, poses[:, :3, 2]], dim=1).numpy()
    chosen, gaps = [0], np.full(len(places), np.inf)
    while len(chosen) < most:
        gaps = np.minimum(gaps, np.linalg.norm(places - places[chosen[-1]], axis=1))
        if gaps.max() < 1e-6:
            break
        chosen.append(int(gaps.argmax()))
    return sorted(chosen)


@dataclass(frozen=True)
class Rig:
    """Many cameras as arrays."""

    projections: np.ndarray
    positions: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, cameras: Sequence[Camera]) -> "Rig":
        sizes = np.array([(camera.width, camera.height) for camera in cameras])
        return cls(np.stack([c.projection for c in cameras]), np.stack([c.position for c in cameras]), sizes)

    def see(self, xyz: np.ndarray) -> np.ndarray:
        """(cameras, N) which of (N, 3) points are in each camera's view."""
        scaled = xyz @ self.projections[:, :, :3].mT + self.projections[:, None, :, 3]
        inside = (scaled[..., :2] > 0) & (scaled[..., :2] < scaled[..., 2:] * self.sizes[:, None])
        return inside.all(axis=-1)

    def neighbours(self, index: int, xyz: np.ndarray, count: int) -> list[int]:
        """The cameras that see most of some points of one camera's view, from a useful angle. The best is first.

        Each choice lowers the worth of the points that it sees, so that together they cover the view.
        """
        rays = xyz - self.positions[:, None]
        lengths = np.linalg.norm(rays, axis=-1).clip(min=1e-12)
        angles = np.arccos((np.einsum("cnk,nk->cn", rays, rays[index]) / lengths / lengths[index]).clip(-1, 1))
        merit = np.where(angles < _BEST_ANGLE, angles / _BEST_ANGLE, np.exp(-(angles - _BEST_ANGLE) / np.radians(15)))
        ratio = lengths / lengths[index]
        merit *= self.see(xyz) * np.minimum(ratio, 1 / ratio) ** 2 * (angles > _LEAST_ANGLE) * (angles < np.pi / 3)
        chosen: list[int] = []
        worth = np.ones(len(xyz))
        while len(chosen) < count and (scores := merit @ worth).max() > 1e-3 * len(xyz):
            chosen.append(int(scores.argmax()))
            worth = worth * (1 - 0.5 * merit[chosen[-1]])
            merit[chosen[-1]] = 0
        return chosen
