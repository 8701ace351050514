"""A MinkUNet's peers, with the same weights: in plain PyTorch, and written against spconv's interface."""

import contextlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from unittest import mock

import torch
from torch import Tensor, nn

from voxloom.nn import fused
from voxloom.nn.convolution import StridedConv3d, SubmanifoldConv3d
from voxloom.ops.kernel_map import build, reference
from voxloom.ops.sparse_conv import choice
from voxloom.segment.backbones import minkunet as networks
from voxloom.segment.backbones.minkunet import MinkUNet, Residual


@contextlib.contextmanager
def plain_pytorch() -> Iterator[None]:
    """Run every layer by itself, on the reference implementations."""
    with (
        mock.patch.object(choice, "kernels_for", lambda *_: choice.REFERENCE),
        mock.patch.object(choice, "fused_epilogue_works", lambda: False),
        mock.patch.object(fused, "is_plain", lambda *_: False),
        mock.patch.multiple(build, cpu=reference, gpu=reference),
        mock.patch.object(networks, "concatenate", lambda *both: torch.cat(both, dim=1)),
    ):
        yield


class SpconvUNet(nn.Module):
    """`network` on `library`, which has spconv's interface. Its coordinates must not be negative.

    With `by_hand`, residual blocks call BatchNorm and ReLU on the features themselves, as Pointcept's do. Otherwise
    they use `SparseSequential`.
    """

    def __init__(self, network: MinkUNet, library: ModuleType, *, by_hand: bool = False) -> None:
        super().__init__()
        self.library, self.by_hand, self.classifier = library, by_hand, network.classifier
        self.stem = self._stage(network.stem, 0)
        self.encoder = nn.ModuleList(self._stage(stage, level) for level, stage in enumerate(network.encoder, 1))
        self.rises = nn.ModuleList(self._unit(up.rise, 3 - index) for index, up in enumerate(network.decoder))
        self.decoder = nn.ModuleList(self._stage(up.blocks, 3 - index) for index, up in enumerate(network.decoder))

    def _stage(self, blocks: nn.Sequential, level: int) -> nn.ModuleList:
        return nn.ModuleList(
            nn.ModuleList([self._unit(b.first, level), self._unit(b.second[:2], level), self._unit(b.shortcut, level)])
            if isinstance(b, Residual)
            else self._unit(b, level)
            for b in blocks
        )

    def _unit(self, block: Iterable[nn.Module], level: int) -> nn.Module:
        sp = self.library
        if isinstance(block, nn.Identity):
            return block
        ours, norm, *relu = block
        shape = ours.in_channels, ours.out_channels, ours.window.size
        if isinstance(ours, SubmanifoldConv3d):
            conv = sp.SubMConv3d(*shape, bias=False, indice_key=f"same {level}")
        elif isinstance(ours, StridedConv3d):
            conv = sp.SparseConv3d(*shape, stride=2, bias=False, indice_key=f"down {level}")
        else:
            conv = sp.SparseInverseConv3d(*shape, bias=False, indice_key=f"down {level + 1}")
        weight = ours.weight.data if ours.window.volume == 1 else ours.weight.data.permute(2, 0, 1)
        conv.weight.data = weight.reshape(conv.weight.shape).contiguous()
        rows = nn.BatchNorm1d(ours.out_channels)
        rows.load_state_dict(norm.rows.state_dict())
        return sp.SparseSequential(conv, rows, *([nn.ReLU(inplace=True)] if relu else []))

    def _run(self, stage: nn.ModuleList, x: object) -> object:
        for block in stage:
            if not isinstance(block, nn.ModuleList):
                x = block(x)
                continue
            first, second, shortcut = block
            if self.by_hand:
                y = first[0](x)
                y = second[0](y.replace_feature(first[2](first[1](y.features))))
                y = y.replace_feature(second[1](y.features))
            else:
                y = second(first(x))
            x = y.replace_feature(torch.relu_(y.features + shortcut(x).features))
        return x

    def forward(self, coords: Tensor, features: Tensor) -> Tensor:
        batch, *top = coords.amax(dim=0).tolist()
        x = self.library.SparseConvTensor(features, coords, [(each // 16 + 1) * 16 for each in top], batch + 1)
        skips = [self._run(self.stem, x)]
        for stage in self.encoder:
            skips.append(self._run(stage, skips[-1]))
        x = skips.pop()
        for rise, stage in zip(self.rises, self.decoder, strict=True):
            x = rise(x)
            x = self._run(stage, x.replace_feature(torch.cat([x.features, skips.pop().features], dim=1)))
        return self.classifier(x.features)
