"""SpUNet: Pointcept's sparse residual U-Net, a deeper MinkUNet that widens as it downsamples."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from voxloom.config import require
from voxloom.geometry.voxels import SparseVoxels
from voxloom.nn.convolution import StridedConv3d, SubmanifoldConv3d
from voxloom.nn.fused import ConvBlock
from voxloom.segment.backbones.base import Backbone, BackboneSettings
from voxloom.segment.backbones.minkunet import CONTEXT_PER_BLOCK, Up, residual_blocks


@dataclass(frozen=True, kw_only=True)
class SpUNetSettings(BackboneSettings):
    """The defaults are the published size."""

    architecture: Literal["spunet"] = "spunet"
    stem: int = 32
    stem_kernel: Literal[3, 5] = 5
    encoder: tuple[int, int, int, int] = (32, 64, 128, 256)
    encoder_blocks: tuple[int, int, int, int] = (2, 3, 4, 6)
    decoder: tuple[int, int, int, int] = (256, 128, 96, 96)
    decoder_blocks: tuple[int, int, int, int] = (2, 2, 2, 2)
    dropout: float = 0.0
    """Applied before the classifier."""

    def __post_init__(self) -> None:
        sizes = (self.stem, *self.encoder, *self.decoder, *self.encoder_blocks, *self.decoder_blocks)
        require(min(sizes) >= 1, "widths and blocks must be positive.")
        require(0 <= self.dropout < 1, f"dropout must lie in [0, 1), not {self.dropout}.")


def use_pointcept_norms(network: nn.Module) -> None:
    """Pointcept's batch norms add more to the variance than torch's do, and its weights depend on that."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.eps = 1e-3


class SpUNet(Backbone):
    def __init__(self, settings: SpUNetSettings, inputs: int, classes: int, per_point: bool = False) -> None:
        super().__init__()
        widths = (settings.stem, *settings.encoder)
        self.stem = ConvBlock(SubmanifoldConv3d(inputs, settings.stem, settings.stem_kernel, bias=False))
        self.encoder = nn.ModuleList(
            nn.Sequential(ConvBlock(StridedConv3d(finer, width, bias=False)), *residual_blocks(width, width, blocks))
            for finer, width, blocks in zip(widths, settings.encoder, settings.encoder_blocks, strict=False)
        )
        coarser, skipped = (widths[-1], *settings.decoder), widths[-2::-1]
        self.decoder = nn.ModuleList(
            Up(*sizes) for sizes in zip(coarser, skipped, settings.decoder, settings.decoder_blocks, strict=False)
        )
        self.add_head(inputs, settings.decoder[-1], classes, per_point, settings.dropout)
        self.context = CONTEXT_PER_BLOCK * (1 + settings.encoder_blocks[-1] // 2)
        use_pointcept_norms(self)

    def embed(self, x: SparseVoxels) -> tuple[Tensor, SparseVoxels]:
        x, skips = self.stem(x), []
        for stage in self.encoder:
            skips.append(x)
            x = stage(x)
        bottleneck = x
        for stage in self.decoder:
            x = stage(x, skips.pop())
        return self.dropout(x.features), bottleneck
