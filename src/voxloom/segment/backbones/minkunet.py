"""MinkUNet (Choy et al., 2019) and SPVCNN (Tang et al., 2020), as ReDAL (Wu et al., 2021) configures them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from voxloom.config import require
from voxloom.geometry.voxels import SparseVoxels
from voxloom.nn.convolution import StridedConv3d, SubmanifoldConv3d, TransposedConv3d
from voxloom.nn.fused import ConvBlock
from voxloom.nn.linear import Linear
from voxloom.nn.pointwise import RowNorm
from voxloom.ops.concatenate import concatenate
from voxloom.ops.kernel_map import coarsen
from voxloom.ops.point_voxel import points_to_voxels, voxels_to_points
from voxloom.segment.backbones.base import Backbone, BackboneSettings

TORCHSPARSE = "torchsparse-1"
"""The released SPVCNN, in which a voxel's features sit at its lowest corner, not at its centre."""
CONTEXT_PER_BLOCK = 32


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(BackboneSettings):
    """The defaults are the published size."""

    architecture: Literal["minkunet", "spvcnn"] = "minkunet"
    stem: int = 32
    encoder: tuple[int, int, int, int] = (32, 64, 128, 256)
    decoder: tuple[int, int, int, int] = (256, 128, 96, 96)
    blocks: int = 2
    """Residual blocks in each stage."""
    dropout: float = 0.3
    """Applied on entering the first and third decoder stages."""

    def __post_init__(self) -> None:
        require(min(self.stem, *self.encoder, *self.decoder, self.blocks) >= 1, "widths and blocks must be positive.")
        require(0 <= self.dropout < 1, f"dropout must lie in [0, 1), not {self.dropout}.")


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = ConvBlock(SubmanifoldConv3d(inputs, outputs, bias=False))
        self.second = ConvBlock(SubmanifoldConv3d(outputs, outputs, bias=False))
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = ConvBlock(SubmanifoldConv3d(inputs, outputs, 1, bias=False), relu=False)

    def forward(self, x: SparseVoxels) -> SparseVoxels:
        return self.second(self.first(x), residual=self.shortcut(x))


def residual_blocks(inputs: int, outputs: int, count: int) -> list[nn.Module]:
    return [Residual(outputs if index else inputs, outputs) for index in range(count)]


class Up(nn.Module):
    def __init__(self, inputs: int, skipped: int, outputs: int, blocks: int) -> None:
        super().__init__()
        self.rise = ConvBlock(TransposedConv3d(inputs, outputs, bias=False))
        self.blocks = nn.Sequential(*residual_blocks(outputs + skipped, outputs, blocks))

    def forward(self, x: SparseVoxels, skip: SparseVoxels) -> SparseVoxels:
        return self.blocks(skip.with_features(concatenate(self.rise(x).features, skip.features)))


class MinkUNet(Backbone):
    """A sparse residual U-Net with four stages."""

    def __init__(self, settings: NetworkSettings, inputs: int, classes: int, per_point: bool = False) -> None:
        super().__init__()
        widths = (settings.stem, *settings.encoder)
        self.stem = nn.Sequential(
            ConvBlock(SubmanifoldConv3d(inputs, widths[0], bias=False)),
            ConvBlock(SubmanifoldConv3d(widths[0], widths[0], bias=False)),
        )
        self.encoder = nn.ModuleList(
            nn.Sequential(ConvBlock(StridedConv3d(a, a, bias=False)), *residual_blocks(a, b, settings.blocks))
            for a, b in zip(widths, settings.encoder, strict=False)
        )
        self.decoder = nn.ModuleList(
            Up(*sizes, settings.blocks)
            for sizes in zip((widths[-1], *settings.decoder), widths[-2::-1], settings.decoder, strict=False)
        )
        self.add_head(inputs, settings.decoder[-1], classes, per_point, settings.dropout)
        self.context = CONTEXT_PER_BLOCK * settings.blocks

    def encode(self, x: SparseVoxels) -> list[SparseVoxels]:
        """The outputs of the stem and of each encoder stage."""
        levels = [self.stem(x)]
        for stage in self.encoder:
            levels.append(stage(levels[-1]))
        return levels

    def decode_two(self, x: SparseVoxels, first: int, skips: list[SparseVoxels]) -> SparseVoxels:
        """Dropout and two decoder stages, which use up their skips."""
        x = x.with_features(self.dropout(x.features))
        for index in (first, first + 1):
            x = self.decoder[index](x, skips.pop())
        return x

    def decode(self, x: SparseVoxels, bottleneck: SparseVoxels, skips: list[SparseVoxels]) -> Tensor:
        return self.decode_two(self.decode_two(bottleneck, 0, skips), 2, skips).features

    def embed(self, x: SparseVoxels) -> tuple[Tensor, SparseVoxels]:
        *skips, bottleneck = self.encode(x)
        return self.decode(x, bottleneck, skips), bottleneck


class SPVCNN(MinkUNet):
    """MinkUNet with a branch that keeps a feature for each point. The points are the centres of the input's voxels."""

    variants = (TORCHSPARSE,)

    def __init__(self, settings: NetworkSettings, inputs: int, classes: int, per_point: bool = False) -> None:
        super().__init__(settings, inputs, classes, per_point)
        widths = (settings.stem, settings.encoder[-1], settings.decoder[1], settings.decoder[3])
        self.point_branch = nn.ModuleList(
            nn.Sequential(Linear(a, b, bias=False), RowNorm(b), nn.ReLU(inplace=True)) for a, b in pairwise(widths)
        )

    def decode(self, x: SparseVoxels, bottleneck: SparseVoxels, skips: list[SparseVoxels]) -> Tensor:
        points, voxels = skips[0].features, bottleneck
        for exchange in range(2):
            points = self._interpolate(voxels, x) + self.point_branch[exchange](points)
            voxels = self.decode_two(_average(points, voxels, x), 2 * exchange, skips)
        return voxels.features + self.point_branch[2](points)  # At a voxel's centre, interpolation is the identity.

    def _interpolate(self, coarse: SparseVoxels, fine: SparseVoxels) -> Tensor:
        stride = 2 ** (len(coarse.levels) - len(fine.levels))
        cells = fine.coords[:, 1:].to(torch.float32 if fine.coords.is_mps else torch.float64)  # MPS has no float64.
        positions = cells / stride + 0.5 if self.variant == TORCHSPARSE else (cells + 0.5) / stride
        return voxels_to_points(coarse, positions, batch=fine.coords[:, 0])


def _average(points: Tensor, coarse: SparseVoxels, fine: SparseVoxels) -> SparseVoxels:
    rows = torch.arange(len(fine), device=points.device)
    for sites in coarse.levels[len(fine.levels) - 1 : -1]:
        rows = coarsen(sites, (2, 2, 2))[1][rows]
    return coarse.with_features(points_to_voxels(points, rows, len(coarse)))


def build_network(settings: NetworkSettings, inputs: int, classes: int, per_point: bool = False) -> MinkUNet:
    return {"minkunet": MinkUNet, "spvcnn": SPVCNN}[settings.architecture](settings, inputs, classes, per_point)
