"""Writing frames as a plain folder."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from voxloom.geometry.frame import Frame
from voxloom.io.images import write_image
from voxloom.io.text.poses import write_pose


def write_scene(folder: Path, frames: Iterable[Frame]) -> None:
    """Write frames that share their intrinsics, with depth in millimetres and classes below 255."""
    for index, frame in enumerate(frames):
        if not index:
            write_pose(folder / "intrinsics.txt", frame.camera.intrinsics.numpy())
        write_pose(folder / "pose" / f"{index}.txt", frame.camera.world_from_camera.numpy())
        if frame.color is not None:
            write_image(folder / "color" / f"{index}.png", frame.color.numpy())
        if frame.depth is not None:
            millimetres = (frame.depth * 1000).round().clamp(max=65535).numpy()
            write_image(folder / "depth" / f"{index}.png", millimetres.astype(np.uint16))
        if frame.labels is not None:
            write_image(folder / "label" / f"{index}.png", frame.labels.numpy().astype(np.uint8))
