"""What the surfaces of simulated rooms look like: from blank paint to busy prints."""

import colorsys
import functools

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

_TEXELS, _LEVELS, _VARIANTS = 128, 5, 6
_PATTERNS = ("grain", "boards", "tiles", "print")
# The odds of each pattern, the share that is blank, and the lowest and highest contrast of the rest.
_FINISHES = {
    "wall": ((0.75, 0.08, 0.12, 0.05), 0.7, 0.02, 0.12),
    "ceiling": ((0.6, 0.1, 0.3, 0.0), 0.7, 0.02, 0.08),
    "floor": ((0.45, 0.35, 0.2, 0.0), 0.3, 0.012, 0.15),
    "rug": ((0.5, 0.1, 0.1, 0.3), 0.1, 0.03, 0.3),
    "picture": ((0.1, 0.0, 0.0, 0.9), 0.15, 0.1, 0.45),
    "window": ((0.3, 0.2, 0.2, 0.3), 0.5, 0.05, 0.3),
    "thing": ((0.3, 0.1, 0.05, 0.55), 0.4, 0.05, 0.4),
}
_FURNITURE = ((0.55, 0.3, 0.05, 0.1), 0.45, 0.02, 0.2)


def material(kind: str, seed: int) -> list[float]:
    """Red, green and blue; the pattern's number, repeats in a metre, shift and contrast; and the gloss."""
    rng = np.random.default_rng(seed)
    odds, blank, lowest, highest = _FINISHES.get(kind, _FURNITURE)
    pattern = rng.choice(len(_PATTERNS), p=odds) * _VARIANTS + rng.integers(_VARIANTS)
    contrast = rng.uniform(0, 0.008) if rng.random() < blank else lowest * (highest / lowest) ** rng.random()
    pale = kind in ("wall", "ceiling", "window")
    color = colorsys.hsv_to_rgb(*rng.uniform((0, 0, 0.6 if pale else 0.1), (1, 0.25 if pale else 0.7, 0.95)))
    glow = rng.uniform(1, 3) if kind == "window" else 1.0
    gloss = rng.uniform(0.1, 0.6) if rng.random() < (0.1 if pale else 0.35) else 0.0
    repeats = rng.uniform(0.5, 1.5) if kind == "thing" else rng.uniform(0.25, 0.8)
    return [*(glow * float(part) for part in color), float(pattern), repeats, rng.random(), contrast, gloss]


def pattern_at(pattern: Tensor, uv: Tensor, footprint: Tensor) -> Tensor:
    """(N,) values with a deviation near one, of numbered patterns at (N, 2) places, blurred to what a pixel covers."""
    level = (footprint * _TEXELS).log2().round().clamp(0, _LEVELS - 1)
    atlas = _atlas()
    texels = (uv - uv.floor()) * _TEXELS + torch.stack([level, pattern], dim=1) * (_TEXELS + 1)
    places = texels * (2 / (torch.tensor(atlas.shape[::-1]) - 1)) - 1
    return functional.grid_sample(atlas[None, None], places[None, None], align_corners=True).flatten()


@functools.cache
def _atlas() -> Tensor:
    """A row of ever more blurred copies for each pattern. Each copy repeats its first row and column at its end."""
    rng, rows = np.random.default_rng(0), []
    for name in np.repeat(_PATTERNS, _VARIANTS):
        texels = _pattern(name, rng)
        texels = (texels - texels.mean()) / texels.std()
        copies = (ndimage.gaussian_filter(texels, 0.45 * 2**level, mode="wrap") for level in range(_LEVELS))
        rows.append([np.pad(copy, (0, 1), mode="wrap") for copy in copies])
    return torch.from_numpy(np.block(rows)).float()


def _pattern(name: str, rng: np.random.Generator) -> np.ndarray:
    frequencies = np.fft.fftfreq(_TEXELS)
    stretch = 6 if name == "boards" else 1
    spectrum = (np.hypot(frequencies[:, None], stretch * frequencies) + 0.02) ** -rng.uniform(0.4, 1.6)
    grain = np.fft.ifft2(spectrum * np.fft.fft2(rng.normal(size=spectrum.shape))).real
    grain /= grain.std()
    if name == "grain":
        return grain
    if name == "print":
        for _ in range(rng.integers(30, 250)):
            (top, left), (tall, wide) = rng.integers(_TEXELS, size=2), 2 + rng.exponential(9, 2).astype(int)
            grain[top : top + tall, left : left + wide] = 2 * rng.normal()
        return grain
    tall = int(rng.choice([4, 8, 16] if name == "boards" else [8, 16, 32]))
    wide = 64 if name == "boards" else tall
    shades = rng.normal(size=(_TEXELS // tall, _TEXELS // wide)).repeat(tall, axis=0).repeat(wide, axis=1)
    rows, columns = np.indices(grain.shape)
    joints = (rows % tall == 0) | (columns % wide == 0)
    return rng.uniform(0.1, 0.8) * grain + rng.uniform(0, 1) * shades - rng.uniform(0.5, 3) * joints
