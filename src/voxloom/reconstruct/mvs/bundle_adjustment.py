"""Correcting small errors in the poses before stereo, by bundle adjustment.

Trackers are commonly off by a few tenths of a degree, which is several pixels, and so several percent of a depth.
Corners are found in neighbouring views near where a rough depth puts them. The given poses remain a prior, which also
keeps the scene's place and scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage, sparse
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.progress import track
from voxloom.reconstruct.mvs.depth_maps import grey, warp_between

_PATCH, _SEARCH, _CELL = 5, 6, 11
"""The radii of a corner's patch and of its search, and the spacing of corners, in pixels."""
_LEAST_CORRELATION = 0.8
_PIXEL_NOISE, _TURN_NOISE, _SHIFT_NOISE = 0.5, np.radians(0.1), 0.001
"""Deviations: of a match in pixels, of a given rotation, and of a given position as a share of the typical depth."""
_ROUNDS = 5


@dataclass(frozen=True)
class _Matches:
    """M sightings of corners. A corner is a pixel of its own view and an inverse depth."""

    corner: np.ndarray
    own: np.ndarray
    other: np.ndarray
    own_pixel: np.ndarray
    other_pixel: np.ndarray
    nearness: np.ndarray


def adjust_poses(frames: Sequence[Frame], depths: Sequence[Tensor], neighbours: Sequence[Sequence[int]]) -> np.ndarray:
    """(N, 4, 4) corrected `world_from_camera`, from rough depth images of any size."""
    cameras, greys = [frame.camera for frame in frames], [grey(frame) for frame in frames]
    found = []
    for index, others in enumerate(track(neighbours, "Adjusting poses")):
        pixels, nearness = _corners(greys[index].numpy(), depths[index].numpy())
        for other in others if len(pixels) else ():
            warp = warp_between(cameras[other], cameras[index])
            kept, seen = _find(greys[index], greys[other], warp.float(), pixels, nearness)
            views = np.full(len(kept), index), np.full(len(kept), other)
            found.append((kept + (index << 32), *views, pixels[kept], seen, nearness[kept]))
    if not any(len(each[0]) for each in found):
        return np.stack([camera.world_from_camera for camera in cameras])
    matches = _Matches(*(np.concatenate(column) for column in zip(*found, strict=True)))
    return _solve(replace(matches, corner=np.unique(matches.corner, return_inverse=True)[1]), cameras)


def _corners(image: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(K, 2) pixels with texture in both directions (Shi and Tomasi), and their (K,) rough inverse depths."""
    down, across = np.gradient(image)
    xx, xy, yy = (ndimage.uniform_filter(each, 7) for each in (across * across, across * down, down * down))
    strength = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
    peaks = (strength == ndimage.maximum_filter(strength, _CELL)) & (strength > (1 / 255) ** 2)
    places = np.argwhere(peaks[_PATCH:-_PATCH, _PATCH:-_PATCH]) + _PATCH
    rough = depth[*((places + 0.5) * depth.shape / image.shape).astype(int).T]
    return places[rough > 0, ::-1].astype(float), 1 / rough[rough > 0].astype(float)


def _find(
    image: Tensor, other: Tensor, warp: Tensor, pixels: np.ndarray, nearness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which corners match well in another view, and their (K, 2) pixels there."""
    centres, near = torch.from_numpy(pixels).float(), torch.from_numpy(nearness).float()

    def project(offsets: Tensor) -> Tensor:
        scaled = (centres @ warp[:, :2].T + warp[:, 2] + near[:, None] * warp[:, 3])[:, None] + offsets @ warp[:, :2].T
        return scaled[..., :2] / scaled[..., 2:].clamp(min=1e-6)

    def sample(source: Tensor, places: Tensor) -> Tensor:
        unit = places / (places.new_tensor(source.shape[::-1]) - 1) * 2 - 1
        values = functional.grid_sample(source[None, None], unit[None], padding_mode="border", align_corners=True)[0, 0]
        return (values - values.mean(dim=1, keepdim=True)).unflatten(1, (round(values.shape[1] ** 0.5), -1))

    patches = functional.normalize(sample(image, centres[:, None] + _square(_PATCH)), dim=(1, 2))  # type: ignore[arg-type]
    windows = sample(other, project(_square(_PATCH + _SEARCH)))
    band = ((torch.arange(2 * _SEARCH + 1)[:, None] + _PATCH - torch.arange(windows.shape[1])).abs() <= _PATCH).float()
    energy = band @ windows.square() @ band.T - (band @ windows @ band.T).square() / patches[0].numel()
    spectrum = torch.fft.rfft2(windows, (24, 24)) * torch.fft.rfft2(patches, (24, 24)).conj()
    scores = torch.fft.irfft2(spectrum)[:, : len(band), : len(band)] / energy.clamp(min=1e-6).sqrt()
    offsets, good = _peaks(scores)
    seen = project(offsets[:, None])[:, 0]
    kept = (good & ((seen > _PATCH) & (seen < seen.new_tensor(other.shape[::-1]) - _PATCH)).all(dim=1)).nonzero()[:, 0]
    return kept.numpy(), seen[kept].double().numpy()


def _square(radius: int) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(-radius, radius + 1.0)] * 2).flip(1)


def _peaks(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The (K, 2) sub-pixel offsets of the maxima of (K, side, side) scores, and which are strong and inside."""
    side, flat = scores.shape[1], scores.flatten(1)
    best, place = flat.max(dim=1, keepdim=True)
    before, after = (flat.gather(1, (place + way * torch.tensor([1, side])) % side**2) for way in (-1, 1))
    whole = _square(_SEARCH)[place[:, 0]]
    good = (best[:, 0] > _LEAST_CORRELATION) & (whole.abs() < _SEARCH).all(dim=1)
    return whole + (after - before) / (2 * (2 * best - before - after)).clamp(min=1e-6), good


def _solve(matches: _Matches, cameras: Sequence[Camera]) -> np.ndarray:
    """Robust Gauss-Newton on a turn and a shift for each camera, with the corners' depths eliminated."""
    given, intrinsics = (np.stack([getattr(c, name) for c in cameras]) for name in ("world_from_camera", "intrinsics"))
    unit, count = 1 / np.median(matches.nearness), len(cameras)
    nearness = np.bincount(matches.corner, matches.nearness * unit) / np.bincount(matches.corner)
    prior = np.tile(np.repeat([_TURN_NOISE, _SHIFT_NOISE], 3) ** -2.0, count)
    changes, rows = np.zeros((count, 6)), np.arange(2 * len(matches.corner))
    columns = (np.stack([matches.own, matches.other], axis=1)[:, :, None] * 6 + np.arange(6)).repeat(2, axis=0).ravel()
    for turn in range(_ROUNDS):
        rotations = Rotation.from_rotvec(changes[:, :3]).as_matrix() @ given[:, :3, :3]
        positions = (given[:, :3, 3] - given[0, :3, 3]) / unit + changes[:, 3:]
        errors, by_pose, by_depth = _linearise(matches, nearness[matches.corner], rotations, positions, intrinsics)
        spread = _PIXEL_NOISE * 2 ** max(0, _ROUNDS - 3 - turn)
        weights = ((1 + (errors**2).sum(axis=1) / spread**2) ** -0.5 / _PIXEL_NOISE).repeat(2)
        poses = sparse.csr_array(
            ((by_pose * weights[:, None]).ravel(), (rows.repeat(12), columns)), (len(rows), 6 * count)
        )
        depths = sparse.csr_array((by_depth * weights, (rows, matches.corner.repeat(2))))
        residuals, stiffness, both = errors.ravel() * weights, depths.power(2).sum(axis=0) + 1, poses.T @ depths
        system = (poses.T @ poses - (both / stiffness) @ both.T).toarray() + np.diag(prior)
        pull = depths.T @ residuals
        step = np.linalg.solve(system, poses.T @ residuals - both @ (pull / stiffness) - prior * changes.ravel())
        changes, nearness = changes + step.reshape(count, 6), nearness + (pull - both.T @ step) / stiffness
    given[:, :3, :3] = Rotation.from_rotvec(changes[:, :3]).as_matrix() @ given[:, :3, :3]
    given[:, :3, 3] += changes[:, 3:] * unit
    return given


def _linearise(
    matches: _Matches, nearness: np.ndarray, rotations: np.ndarray, positions: np.ndarray, intrinsics: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(M, 2) errors in pixels, and the projections' derivatives: (2M, 12) by both poses and (2M,) by inverse depth."""
    pixels = np.c_[matches.own_pixel, np.ones(len(nearness))]
    rays = np.einsum("mij,mj->mi", (rotations @ np.linalg.inv(intrinsics))[matches.own], pixels)
    baselines, to_image = positions[matches.own] - positions[matches.other], (intrinsics @ rotations.mT)[matches.other]
    towards = rays + nearness[:, None] * baselines
    scaled = np.einsum("mij,mj->mi", to_image, towards)
    depth = scaled[:, 2:].clip(min=1e-3)
    projected = scaled[:, :2] / depth
    slope = (to_image[:, :2] - projected[:, :, None] * to_image[:, 2:]) / depth[:, None]
    shift = slope * nearness[:, None, None]
    by_pose = np.concatenate([np.cross(rays[:, None], slope), shift, np.cross(slope, towards[:, None]), -shift], axis=2)
    return matches.other_pixel - projected, by_pose.reshape(-1, 12), np.einsum("mij,mj->mi", slope, baselines).ravel()
