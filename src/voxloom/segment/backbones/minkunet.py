"""MinkUNet (Choy et al., 2019) and SPVCNN (Tang et al., 2020), as ReDAL (Wu et al., 2021) configures them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from voxloom.config import require
from voxloom.geometry.voxels import SparseVoxels
from voxloom.nn.convolution import StridedConv3d, SubmanifoldConv3d, TransposedConv3d
from voxloom.nn.fused import ConvBlock
from voxloom.nn.pointwise import RowNorm
from voxloom.ops.concatenate import concatenate
from voxloom.ops.kernel_map import coarsen
from voxloom.ops.point_voxel import points_to_voxels, voxels_to_points

STAGES = 4
_POINTS_IN_CACHE = 4096


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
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


class Output(NamedTuple):
    logits: Tensor
    """(N, classes), for the input's voxels, or for its points where the network labels those."""
    features: Tensor
    """(N, C): what the classifier reads."""
    bottleneck: SparseVoxels


class PointInput(NamedTuple):
    features: Tensor
    """(N, C), as for the voxels."""
    voxels: Tensor
    """(N,) the row of each point's voxel."""


class PointHead(nn.Module):
    """Corrects a voxel's features for each point in it, since ground and grass share voxels."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.context, self.own = nn.Linear(width + inputs, width), nn.Linear(inputs, width, bias=False)
        self.mix = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(width, width), nn.ReLU(inplace=True))

    def forward(self, features: Tensor, x: SparseVoxels, points: PointInput) -> Tensor:
        context = self.context(torch.cat([features, x.features.to(features.dtype)], dim=1))
        if torch.is_grad_enabled():
            return self._corrected(features, context, *points)
        corrected = features.new_empty(len(points.voxels), features.shape[1])
        for own, voxels, out in zip(*(each.split(_POINTS_IN_CACHE) for each in (*points, corrected)), strict=True):
            out.copy_(self._corrected(features, context, own, voxels))
        return corrected

    def _corrected(self, features: Tensor, context: Tensor, own: Tensor, voxels: Tensor) -> Tensor:
        return features.index_select(0, voxels) + self.mix(context.index_select(0, voxels) + self.own(own))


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


def _blocks(inputs: int, outputs: int, count: int) -> list[nn.Module]:
    return [Residual(outputs if index else inputs, outputs) for index in range(count)]


class _Up(nn.Module):
    def __init__(self, inputs: int, skipped: int, outputs: int, blocks: int) -> None:
        super().__init__()
        self.rise = ConvBlock(TransposedConv3d(inputs, outputs, bias=False))
        self.blocks = nn.Sequential(*_blocks(outputs + skipped, outputs, blocks))

    def forward(self, x: SparseVoxels, skip: SparseVoxels) -> SparseVoxels:
        return self.blocks(skip.with_features(concatenate(self.rise(x).features, skip.features)))


class MinkUNet(nn.Module):
    """A sparse residual U-Net with four stages."""

    def __init__(self, settings: NetworkSettings, inputs: int, classes: int, per_point: bool = False) -> None:
        super().__init__()
        widths = (settings.stem, *settings.encoder)
        self.stem = nn.Sequential(
            ConvBlock(SubmanifoldConv3d(inputs, widths[0], bias=False)),
            ConvBlock(SubmanifoldConv3d(widths[0], widths[0], bias=False)),
        )
        self.encoder = nn.ModuleList(
            nn.Sequential(ConvBlock(StridedConv3d(a, a, bias=False)), *_blocks(a, b, settings.blocks))
            for a, b in zip(widths, settings.encoder, strict=False)
        )
        self.decoder = nn.ModuleList(
            _Up(*sizes, settings.blocks)
            for sizes in zip((widths[-1], *settings.decoder), widths[-2::-1], settings.decoder, strict=False)
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.classifier = nn.Linear(settings.decoder[-1], classes)
        self.point_head = PointHead(inputs, settings.decoder[-1]) if per_point else None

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

    def forward(self, x: SparseVoxels, points: PointInput | None = None) -> Output:
        *skips, bottleneck = self.encode(x)
        features = self.decode(x, bottleneck, skips)
        if self.point_head is not None:
            features = self.point_head(
                features, x, points or PointInput(x.features, torch.arange(len(x)).to(features.device))
            )
        return Output(self.classifier(features), features, bottleneck)


class SPVCNN(MinkUNet):
    """MinkUNet with a branch that keeps a feature for each point. The points are the centres of the input's voxels."""

    def __init__(self, settings: NetworkSettings, inputs: int, classes: int, per_point: bool = False) -> None:
        super().__init__(settings, inputs, classes, per_point)
        widths = (settings.stem, settings.encoder[-1], settings.decoder[1], settings.decoder[3])
        self.point_branch = nn.ModuleList(
            nn.Sequential(nn.Linear(a, b, bias=False), RowNorm(b), nn.ReLU(inplace=True)) for a, b in pairwise(widths)
        )

    def decode(self, x: SparseVoxels, bottleneck: SparseVoxels, skips: list[SparseVoxels]) -> Tensor:
        points, voxels = skips[0].features, bottleneck
        for exchange in range(2):
            points = _interpolate(voxels, x) + self.point_branch[exchange](points)
            voxels = self.decode_two(_average(points, voxels, x), 2 * exchange, skips)
        return voxels.features + self.point_branch[2](points)  # At a voxel's centre, interpolation is the identity.


def _interpolate(coarse: SparseVoxels, fine: SparseVoxels) -> Tensor:
    stride = 2 ** (len(coarse.levels) - len(fine.levels))
    return voxels_to_points(coarse, (fine.coords[:, 1:].double() + 0.5) / stride, batch=fine.coords[:, 0])


def _average(points: Tensor, coarse: SparseVoxels, fine: SparseVoxels) -> SparseVoxels:
    rows = torch.arange(len(fine), device=points.device)
    for sites in coarse.levels[len(fine.levels) - 1 : -1]:
        rows = coarsen(sites, (2, 2, 2))[1][rows]
    return coarse.with_features(points_to_voxels(points, rows, len(coarse)))


def build_network(settings: NetworkSettings, inputs: int, classes: int, per_point: bool = False) -> MinkUNet:
    return {"minkunet": MinkUNet, "spvcnn": SPVCNN}[settings.architecture](settings, inputs, classes, per_point)
