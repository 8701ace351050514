"""The two discriminators, and the augmentation of what they see."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.generate.layers import GAIN, Conv, Linear, activate

_DEVIATION_GROUP = 4


class _ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        inner = min(before, after)
        first, second = nn.Conv2d(before, inner, 3, padding=1), nn.Conv2d(inner, after, 3, padding=1)
        self.branch = nn.Sequential(nn.LeakyReLU(0.2), first, nn.LeakyReLU(0.2), second)
        self.shortcut = nn.Identity() if before == after else nn.Conv2d(before, after, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x).add(self.branch(x), alpha=0.1)


class _PaddedAverage(nn.Module):
    """`AvgPool2d(3, 2, 1)`, whose own backward pass leaves out the padding on CUDA, in channels-last layout."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(functional.pad(x, (1, 1, 1, 1)), 3, 2)


class LayoutDiscriminator(nn.Module):
    """From (B, K, H, W) planes to (B,) logits. Each width after the first follows a halving."""

    def __init__(self, classes: int, frame: tuple[int, int], widths: tuple[int, ...], stride: int = 1) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(classes, widths[0], 3, stride, 1), _ResidualBlock(widths[0], widths[0])]
        for before, after in itertools.pairwise(widths):
            layers += [_PaddedAverage(), _ResidualBlock(before, after)]
        cells = math.prod(math.ceil(side / (stride << len(widths) - 1)) for side in frame)
        self.layers = nn.Sequential(*layers, nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(cells * widths[-1], 1))

    def forward(self, planes: Tensor) -> Tensor:
        return self.layers(planes.contiguous(memory_format=torch.channels_last))[:, 0].float()


class _HalvingBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.first, self.second = Conv(before, before, 3), Conv(before, after, 3)
        self.shortcut = Conv(before, after, 1, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        inner, outer = (functional.avg_pool2d(maps, 2, ceil_mode=True) for maps in (self.first(x), x))
        return (self.second(inner) + self.shortcut(outer)) / math.sqrt(2)


class PhotoDiscriminator(nn.Module):
    """From (B, 3, H, W) photographs to (B,) logits: StyleGAN2's residual design, with a batch-deviation channel."""

    def __init__(self, frame: tuple[int, int], widths: tuple[int, ...]) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            Conv(3, widths[0], 1), *itertools.starmap(_HalvingBlock, itertools.pairwise(widths))
        )
        cells = math.prod(math.ceil(side / 2 ** (len(widths) - 1)) for side in frame)
        self.last = Conv(widths[-1] + 1, widths[-1], 3)
        self.hidden, self.verdict = Linear(cells * widths[-1], widths[-1]), Linear(widths[-1], 1)

    def forward(self, photos: Tensor) -> Tensor:
        x = self.blocks(2 * photos.contiguous(memory_format=torch.channels_last) - 1)
        group = math.gcd(len(x), _DEVIATION_GROUP)
        deviation = (x.float().unflatten(0, (group, -1)).var(dim=0, correction=0) + 1e-8).sqrt().mean(dim=(1, 2, 3))
        x = torch.cat([x, deviation.repeat(group).view(-1, 1, 1, 1).expand(-1, 1, *x.shape[2:]).to(x.dtype)], dim=1)
        return self.verdict(activate(GAIN * self.hidden(self.last(x).flatten(1))))[:, 0].float()


def augment(pictures: Tensor, *, colors: bool) -> Tensor:
    """Differentiable augmentation (Zhao et al., 2020) of (B, C, H, W): shifts, cut-outs, and for photographs colour."""
    count, channels, height, width = pictures.shape
    if colors:
        brightness, saturation, contrast = torch.rand(3, count, 1, 1, 1, device=pictures.device)
        pictures = pictures.mean(dim=1, keepdim=True).lerp(pictures, 2 * saturation)
        pictures = pictures.mean(dim=(1, 2, 3), keepdim=True).lerp(pictures, contrast + 0.5) + (brightness - 0.5) / 2
    (rows, rows_in, rows_cut), (columns, columns_in, columns_cut) = (
        _shift_and_cut(count, size, pictures.device) for size in (height, width)
    )
    source = (rows[:, :, None] * width + columns[:, None]).view(count, 1, -1).expand(-1, channels, -1)
    shown = rows_in[:, :, None] & columns_in[:, None] & ~(rows_cut[:, :, None] & columns_cut[:, None])
    return pictures.flatten(2).gather(2, source).view(pictures.shape) * shown[:, None]


def _shift_and_cut(count: int, size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis, (B, size) each: where a pixel comes from, whether that exists, and whether it is in the cut."""
    places = torch.arange(size, device=device)
    source = places + torch.randint(-(size // 8), size // 8 + 1, (count, 1), device=device)
    cut = (places - size * torch.rand(count, 1, device=device)).abs() < size / 5
    return source.clamp(0, size - 1), (source >= 0) & (source < size), cut
