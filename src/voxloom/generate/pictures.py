"""Turning maps and photographs into pixels to show."""

import numpy as np
from torch import Tensor

from voxloom.datasets.people.parts import Parts

_LEAST_HEIGHT = 128


def to_pixels(photos: Tensor) -> np.ndarray:
    """(B, H, W, 3) uint8 from (B, 3, H, W) in 0..1."""
    return photos.clamp(0, 1).mul(255).round().byte().permute(0, 2, 3, 1).cpu().numpy()


def color_labels(labels: Tensor, parts: Parts) -> np.ndarray:
    """(..., H, W, 3) uint8 from (..., H, W) class indices."""
    return parts.palette[labels.cpu().numpy()]


def grid(rows: list[np.ndarray]) -> np.ndarray:
    """One picture from rows of (B, H, W, 3) pictures, enlarged if they are tiny."""
    factor = max(1, _LEAST_HEIGHT // rows[0].shape[1])
    return np.concatenate([np.concatenate(list(row), axis=1) for row in rows]).repeat(factor, 0).repeat(factor, 1)
