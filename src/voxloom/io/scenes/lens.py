"""Intrinsics as files state them, and removing lens distortion."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]


@dataclass(frozen=True)
class Lens:
    """Focal lengths and principal point in pixels, with pixel centres at whole numbers."""

    fx: float
    fy: float
    cx: float
    cy: float
    size: Size | None = None
    """The width and height that they hold for, where that is known."""
    distortion: tuple[float, ...] = ()
    """OpenCV's k1, k2, p1, p2, k3, k4, k5 and k6; for a fisheye, k1 to k4."""
    fisheye: bool = False
    eighth_order: float = 0.0
    """The factor of the radius to the eighth power, which nerfstudio calls k4. OpenCV's k4 divides instead."""

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    @property
    def is_pinhole(self) -> bool:
        return not (self.fisheye or self.eighth_order or any(self.distortion))

    def at(self, size: Size) -> "Lens":
        """The lens of the same view at another resolution."""
        x, y = (new / old for new, old in zip(size, self.size or size, strict=True))
        cx, cy = self.cx * x + (x - 1) / 2, self.cy * y + (y - 1) / 2
        return replace(self, fx=self.fx * x, fy=self.fy * y, cx=cx, cy=cy, size=size)

    def distort(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns and rows where the rays (x, y, 1) land."""
        r2 = x * x + y * y
        if self.fisheye:
            radius = np.sqrt(r2).clip(min=1e-12)
            angle = np.arctan(radius)
            factor = angle * np.polynomial.polynomial.polyval(angle**2, (1, *self.distortion)) / radius
            return self.fx * x * factor + self.cx, self.fy * y * factor + self.cy
        k1, k2, p1, p2, k3, k4, k5, k6 = (*self.distortion, *[0.0] * 8)[:8]
        factor = (1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * self.eighth_order)))) / (
            1 + r2 * (k4 + r2 * (k5 + r2 * k6))
        )
        bent_x = x * factor + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        bent_y = y * factor + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return self.fx * bent_x + self.cx, self.fy * bent_y + self.cy


def undistort(image: Tensor, lens: Lens, *, outside: float | None = None) -> Tensor:
    """The image that a pinhole with the same intrinsics would take.

    (H, W, 3) colour is interpolated. (H, W) depth or labels take the nearest pixel, and `outside` beyond the border.
    """
    if lens.is_pinhole:
        return image
    sources = _sources(lens)
    if outside is None:
        channels = image.permute(2, 0, 1)[None].float()
        sampled = functional.grid_sample(channels, sources, padding_mode="border", align_corners=False)
        return sampled[0].permute(1, 2, 0).round().to(image.dtype)
    sampled = functional.grid_sample(image[None, None].float(), sources, mode="nearest", align_corners=False)
    return sampled[0, 0].where(sources[0].abs().amax(dim=-1) < 1, outside).to(image.dtype)


@functools.lru_cache(maxsize=2)
def _sources(lens: Lens) -> Tensor:
    assert lens.size is not None
    width, height = lens.size
    x = (np.arange(width, dtype=np.float32)[None] - lens.cx) / lens.fx
    y = (np.arange(height, dtype=np.float32)[:, None] - lens.cy) / lens.fy
    columns, rows = lens.distort(x, y)
    return torch.from_numpy(np.stack([(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1], -1)).float()[None]
