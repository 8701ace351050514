"""Feature matches for bundle adjustment: corners, found again in other views near where a rough depth puts them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from voxloom.geometry.frame import Frame
from voxloom.progress import track
from voxloom.reconstruct.mvs.views import grey, warp_between

_PATCH, _SEARCH, _SPACING = 5, 6, 11
"""The radii of a corner's patch and of its search, and the spacing of corners, in pixels."""
_FFT_SHAPE = (24, 24)
_MIN_CORRELATION = 0.8


class Observations(NamedTuple):
    """M matches. A corner is a pixel of its host view with an inverse depth, and is observed in a target view."""

    corner: np.ndarray
    """(M,) the corners' numbers, from zero without gaps."""
    host: np.ndarray
    target: np.ndarray
    """(M,) indices of frames."""
    host_pixel: np.ndarray
    target_pixel: np.ndarray
    """(M, 2) columns and rows."""
    inverse_depth: np.ndarray
    """(M,) in the host view."""


def match_corners(
    frames: Sequence[Frame], depths: Sequence[Tensor], neighbours: Sequence[Sequence[int]]
) -> Observations | None:
    """Each frame's corners in its neighbours, given rough depth maps of any size. None if nothing matches."""
    images, pairs = [grey(frame) for frame in frames], []
    for host, targets in enumerate(track(neighbours, "Adjusting poses")):
        pixels, inverse_depth = _detect(images[host].numpy(), depths[host].numpy())
        for target in targets if len(pixels) else ():
            warp = warp_between(frames[target].camera, frames[host].camera).float()
            found, target_pixels = _track(images[host], images[target], warp, pixels, inverse_depth)
            views = np.full(len(found), host), np.full(len(found), target)
            pairs.append((found + (host << 32), *views, pixels[found], target_pixels, inverse_depth[found]))
    if not any(len(pair[0]) for pair in pairs):
        return None
    keys, *columns = map(np.concatenate, zip(*pairs, strict=True))
    return Observations(np.unique(keys, return_inverse=True)[1], *columns)


def _detect(image: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(K, 2) pixels with texture in both directions (Shi and Tomasi), and their (K,) rough inverse depths."""
    dy, dx = np.gradient(image)
    xx, xy, yy = (ndimage.uniform_filter(product, 7) for product in (dx * dx, dx * dy, dy * dy))
    min_eigenvalue = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
    peaks = (min_eigenvalue == ndimage.maximum_filter(min_eigenvalue, _SPACING)) & (min_eigenvalue > (1 / 255) ** 2)
    places = np.argwhere(peaks[_PATCH:-_PATCH, _PATCH:-_PATCH]) + _PATCH
    rough = depth[*((places + 0.5) * depth.shape / image.shape).astype(int).T]
    return places[rough > 0, ::-1].astype(float), 1 / rough[rough > 0].astype(float)


def _track(
    host: Tensor, target: Tensor, warp: Tensor, pixels: np.ndarray, inverse_depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which corners of one (H, W) image match well in another, and their (K, 2) pixels there."""
    corners = torch.from_numpy(pixels).float()
    expected = corners @ warp[:, :2].T + warp[:, 2] + torch.from_numpy(inverse_depth).float()[:, None] * warp[:, 3]

    def in_target(offsets: Tensor) -> Tensor:
        homogeneous = expected[:, None] + offsets @ warp[:, :2].T
        return homogeneous[..., :2] / homogeneous[..., 2:].clamp(min=1e-6)

    patches = _zero_mean_windows(host, corners[:, None] + _square(_PATCH))
    windows = _zero_mean_windows(target, in_target(_square(_PATCH + _SEARCH)))
    offsets, good = _peaks(_normalised_cross_correlation(patches, windows))
    matched = in_target(offsets[:, None])[:, 0]
    inside = ((matched > _PATCH) & (matched < matched.new_tensor(target.shape[::-1]) - _PATCH)).all(dim=1)
    found = (good & inside).nonzero()[:, 0]
    return found.numpy(), matched[found].double().numpy()


def _square(radius: int) -> Tensor:
    """(side * side, 2) offsets in columns and rows, row by row."""
    return torch.cartesian_prod(*[torch.arange(-radius, radius + 1.0)] * 2).flip(1)


def _zero_mean_windows(image: Tensor, pixels: Tensor) -> Tensor:
    """(K, side, side) samples of an image at (K, side * side, 2) pixels, less each window's mean."""
    grid = pixels / (pixels.new_tensor(image.shape[::-1]) - 1) * 2 - 1
    values = functional.grid_sample(image[None, None], grid[None], padding_mode="border", align_corners=True)[0, 0]
    return (values - values.mean(dim=1, keepdim=True)).unflatten(1, (round(values.shape[1] ** 0.5), -1))


def _normalised_cross_correlation(patches: Tensor, windows: Tensor) -> Tensor:
    """(K, shifts, shifts) scores of each patch at every place in its window."""
    patches, shifts = functional.normalize(patches, dim=(1, 2)), 2 * _SEARCH + 1  # type: ignore[arg-type]
    # `box @ x @ box.T` sums x under the patch at each shift.
    box = ((torch.arange(shifts)[:, None] + _PATCH - torch.arange(windows.shape[1])).abs() <= _PATCH).float()
    energy = box @ windows.square() @ box.T - (box @ windows @ box.T).square() / patches[0].numel()
    spectrum = torch.fft.rfft2(windows, _FFT_SHAPE) * torch.fft.rfft2(patches, _FFT_SHAPE).conj()
    return torch.fft.irfft2(spectrum)[:, :shifts, :shifts] / energy.clamp(min=1e-6).sqrt()


def _peaks(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The (K, 2) sub-pixel offsets of the maxima of (K, side, side) scores, and which are strong and inside."""
    side, flat = scores.shape[1], scores.flatten(1)
    best, place = flat.max(dim=1, keepdim=True)
    before, after = (flat.gather(1, (place + way * torch.tensor([1, side])) % side**2) for way in (-1, 1))
    whole = _square(_SEARCH)[place[:, 0]]
    good = (best[:, 0] > _MIN_CORRELATION) & (whole.abs() < _SEARCH).all(dim=1)
    return whole + (after - before) / (2 * (2 * best - before - after)).clamp(min=1e-6), good
