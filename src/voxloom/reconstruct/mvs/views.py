"""Small copies of a scene's photographs, and which of them to match against which."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from voxloom.errors import InputError
from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.io.scenes.scene import Scene

_BEST_ANGLE = np.radians(7.0)
_LEAST_ANGLE = np.radians(0.5)
"""Triangulation angles: that which a source view is worth most at, and that below which it is worth nothing."""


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
    return resized(frame, *fitted_size(frame.camera, longest))


def fitted_size(camera: Camera, longest: int) -> tuple[int, int]:
    """Its width and height, reduced until neither is longer than `longest`."""
    factor = min(1, longest / max(camera.width, camera.height))
    return max(16, round(camera.width * factor)), max(16, round(camera.height * factor))


def with_pose(frame: Frame, world_from_camera: Tensor | np.ndarray) -> Frame:
    """A frame's colour and labels, under another (4, 4) pose."""
    camera = Camera(frame.camera.intrinsics, world_from_camera, frame.camera.width, frame.camera.height)
    return Frame(camera, frame.color, None, frame.labels, name=frame.name)


def grey(frame: Frame) -> Tensor:
    """(H, W) uint8 brightness."""
    assert frame.color is not None
    return torch.from_numpy(np.array(Image.fromarray(frame.color.numpy()).convert("L")))


def along_rays(camera: Camera, direction: np.ndarray) -> np.ndarray:
    """(H, W) float32, how far each pixel's ray goes in a (3,) world direction for each unit of depth."""
    by_column, by_row, first = (
        direction @ camera.world_from_camera.numpy()[:3, :3] @ np.linalg.inv(camera.intrinsics.numpy())
    )
    columns, rows = by_column * np.arange(camera.width) + first, by_row * np.arange(camera.height)
    return columns.astype(np.float32) + rows.astype(np.float32)[:, None]


def warp_between(source: Camera, reference: Camera) -> Tensor:
    """(3, 4), from (column, row, 1, inverse depth) in `reference` to homogeneous pixels of `source`."""
    source_from_reference = np.linalg.solve(source.world_from_camera.numpy(), reference.world_from_camera.numpy())
    warp = source.intrinsics.numpy() @ source_from_reference[:3]
    warp[:, :3] = warp[:, :3] @ np.linalg.inv(reference.intrinsics.numpy())
    return torch.from_numpy(warp)


def select_keyframes(poses: Tensor, most: int) -> list[int]:
    """At most `most` of (N, 4, 4) poses, by farthest-point sampling in position and viewing direction."""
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
    """(cameras, 3, 4) from the world to homogeneous pixels."""
    positions: np.ndarray
    sizes: np.ndarray
    """(cameras, 2) widths and heights."""

    @classmethod
    def of(cls, cameras: Sequence[Camera]) -> "Rig":
        sizes = np.array([(camera.width, camera.height) for camera in cameras])
        return cls(np.stack([c.projection for c in cameras]), np.stack([c.position for c in cameras]), sizes)

    def in_view(self, xyz: np.ndarray) -> np.ndarray:
        """(cameras, N) which of (N, 3) points are in each camera's view."""
        scaled = xyz @ self.projections[:, :, :3].mT + self.projections[:, None, :, 3]
        inside = (scaled[..., :2] > 0) & (scaled[..., :2] < scaled[..., 2:] * self.sizes[:, None])
        return inside.all(axis=-1)

    def neighbours(self, index: int, xyz: np.ndarray, count: int) -> list[int]:
        """View selection: the cameras that see most of (N, 3) points of one camera's view, the best first.

        Each choice lowers the weight of the points that it sees, so that together they cover the view.
        """
        rays = xyz - self.positions[:, None]
        distances = np.linalg.norm(rays, axis=-1).clip(min=1e-12)
        angles = np.arccos((np.einsum("cnk,nk->cn", rays, rays[index]) / distances / distances[index]).clip(-1, 1))
        usable = self.in_view(xyz) & (angles > _LEAST_ANGLE) & (angles < np.pi / 3)
        by_angle = np.where(angles < _BEST_ANGLE, angles / _BEST_ANGLE, np.exp((_BEST_ANGLE - angles) / np.radians(15)))
        scale = distances / distances[index]
        scores = usable * by_angle * np.minimum(scale, 1 / scale) ** 2
        chosen, weights = list[int](), np.ones(len(xyz))
        while len(chosen) < count and (totals := scores @ weights).max() > 1e-3 * len(xyz):
            chosen.append(int(totals.argmax()))
            weights *= 1 - 0.5 * scores[chosen[-1]]
            scores[chosen[-1]] = 0
        return chosen
