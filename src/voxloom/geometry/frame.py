"""The images of one moment of a capture."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.camera import Camera
from voxloom.geometry.tensors import as_tensor


@dataclass(frozen=True, eq=False, init=False)
class Frame:
    """Decoded, undistorted images with their cameras. Any of the images may be absent."""

    camera: Camera
    """The camera of `color` and `labels`."""
    color: Tensor | None
    """(H, W, 3) uint8 RGB. Floating-point input is taken to lie in 0..1."""
    depth: Tensor | None
    """(h, w) float32 metres along the camera's z; zero where unmeasured."""
    labels: Tensor | None
    """(H, W) int16 classes; negative where unlabelled."""
    depth_camera: Camera
    """The camera of `depth`. By default it is `camera`, at the size of `depth`."""
    name: str

    def __init__(
        self,
        camera: Camera,
        color: Any = None,
        depth: Any = None,
        labels: Any = None,
        depth_camera: Camera | None = None,
        name: str = "a frame",
    ) -> None:
        color, depth, labels = (None if x is None else as_tensor(x).detach().cpu() for x in (color, depth, labels))
        if color is not None:
            color = (color.clamp(0, 1) * 255).round() if color.is_floating_point() else color
            color = _checked(color, (camera.height, camera.width, 3), torch.uint8, f"The colour of {name}")
        if labels is not None:
            labels = _checked(labels, (camera.height, camera.width), torch.int16, f"The labels of {name}")
        if depth is not None:
            if not depth.is_floating_point():
                raise InputError(f"The depth of {name} holds whole numbers. Divide it by its units per metre.")
            if depth_camera is None and depth.ndim == 2:
                depth_camera = camera.resized(depth.shape[1], depth.shape[0])
            shape = (depth_camera or camera).height, (depth_camera or camera).width
            depth = _checked(depth, shape, torch.float32, f"The depth of {name}").nan_to_num(0, 0, 0).clamp_(min=0)
        images = {"color": color, "depth": depth, "labels": labels}
        vars(self).update(images, camera=camera, depth_camera=depth_camera or camera, name=name)


def _checked(image: Tensor, shape: tuple[int, ...], dtype: torch.dtype, title: str) -> Tensor:
    if image.shape != shape:
        raise InputError(f"{title} must have its camera's shape, {shape}, not {tuple(image.shape)}.")
    return image.to(dtype).contiguous()
