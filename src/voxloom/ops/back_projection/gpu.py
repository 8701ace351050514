"""Back-projection in Triton, in float32. The gradient adds atomically, so its last bits vary from run to run."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_VOXELS = 128
_MOST_CHANNELS = 32


class BackProject(torch.autograd.Function):
    """See `function.back_project`. Pixels are found again for the gradient, so nothing but the matrices is kept."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, projections: Tensor, shape: tuple[int, int, int]) -> tuple[Tensor, Tensor]:
        images = features.permute(0, 2, 3, 1).contiguous()
        ctx.projections, ctx.images_shape = projections.to(images).contiguous(), images.shape
        total, count = images.new_empty(*shape, images.shape[3]), images.new_empty(shape)
        _launch(images, ctx.projections, total, count)
        ctx.mark_non_differentiable(count)
        return total.permute(3, 0, 1, 2), count

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        images = gradient.new_zeros(ctx.images_shape)
        _launch(images, ctx.projections, gradient.permute(1, 2, 3, 0).contiguous(), None)
        return images.permute(0, 3, 1, 2), None, None


def _launch(images: Tensor, projections: Tensor, volume: Tensor, count: Tensor | None) -> None:
    """Fill the volume and its counts from the images, or, without counts, add the volume to the images."""
    frames, height, width, channels = images.shape
    voxels, lanes = math.prod(volume.shape[:3]), min(_MOST_CHANNELS, triton.next_power_of_2(channels))
    with torch.cuda.device_of(images):
        follow_rays[triton.cdiv(voxels, _VOXELS), triton.cdiv(channels, lanes)](
            images,
            projections,
            volume,
            volume if count is None else count,
            frames,
            height,
            width,
            *volume.shape[:3],
            CHANNELS=channels,
            LANES=lanes,
            VOXELS=_VOXELS,
            SCATTERING=count is None,
            enable_fp_fusion=False,  # Round as the reference does, so that the same pixel is nearest.
        )


@triton.jit(do_not_specialize=["frames", "height", "width", "side_x", "side_y", "side_z"])
def follow_rays(
    images: tl.tensor,
    projections: tl.tensor,
    volume: tl.tensor,
    count: tl.tensor,
    frames: tl.int32,
    height: tl.int32,
    width: tl.int32,
    side_x: tl.int32,
    side_y: tl.int32,
    side_z: tl.int32,
    CHANNELS: tl.constexpr,
    LANES: tl.constexpr,
    VOXELS: tl.constexpr,
    SCATTERING: tl.constexpr,
) -> None:
    """Each program handles VOXELS voxels and LANES channels.

    for each frame:
        pixel = the nearest to each voxel's projection, where that is in view
        volume += images[frame, pixel]  # If SCATTERING: images[frame, pixel] += volume, atomically.
    """
    voxel = tl.program_id(0).to(tl.int64) * VOXELS + tl.arange(0, VOXELS)
    channel = (tl.program_id(1) * LANES + tl.arange(0, LANES))[None, :]
    inside = voxel // side_z // side_y < side_x
    i = (voxel // side_z // side_y).to(tl.float32)
    j = (voxel // side_z % side_y).to(tl.float32)
    k = (voxel % side_z).to(tl.float32)
    places, live = volume + voxel[:, None] * CHANNELS + channel, inside[:, None] & (channel < CHANNELS)
    values = tl.load(places, live, 0.0) if SCATTERING else tl.full((VOXELS, LANES), 0, tl.float32)
    views = tl.full((VOXELS,), 0, tl.float32)
    for frame in range(frames):
        p = projections + 12 * frame
        x = tl.load(p) * i + tl.load(p + 1) * j + tl.load(p + 3) + tl.load(p + 2) * k
        y = tl.load(p + 4) * i + tl.load(p + 5) * j + tl.load(p + 7) + tl.load(p + 6) * k
        z = tl.load(p + 8) * i + tl.load(p + 9) * j + tl.load(p + 11) + tl.load(p + 10) * k
        in_front = inside & (z > 0)
        depth = tl.where(in_front, z, 1.0)
        u, v = tl.div_rn(x, depth) + 0.5, tl.div_rn(y, depth) + 0.5
        seen = in_front & (u >= 0) & (u < width) & (v >= 0) & (v < height)
        pixel = (frame * height + tl.where(seen, v, 0.0).to(tl.int64)) * width + tl.where(seen, u, 0.0).to(tl.int64)
        entries = images + pixel[:, None] * CHANNELS + channel
        if SCATTERING:
            tl.atomic_add(entries, values, live & seen[:, None], sem="relaxed")
        else:
            values += tl.load(entries, live & seen[:, None], 0.0)
            views += seen.to(tl.float32)
    if not SCATTERING:
        tl.store(places, values, live)
        tl.store(count + voxel, views, inside)  # Every slice of channels writes the same counts.
