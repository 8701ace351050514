"""Atlas's image encoder: a ResNet and a feature pyramid, summed into one map at a quarter of the resolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.nn.resnet import ResNet

STRIDE = 4
_CAFFE_MEAN = (103.53, 116.28, 123.675)
"""Those of blue, green and red, which the release takes off red, green and blue."""
BANDS = ((1, 5), (3, 11))
"""The sides of the two windows, in pixels, whose difference gives each band of texture."""


def texture(images: Tensor) -> Tensor:
    """(N, bands, H, W) local contrast of (N, H, W, 3) uint8 images, with a deviation near one at any exposure."""
    grey = images.float().mean(dim=-1)[:, None] / 255
    bands = [(_blurred(grey, fine) - _blurred(grey, coarse), coarse) for fine, coarse in BANDS]
    return torch.cat([band * (_blurred(band.square(), side) + 1e-5).rsqrt() for band, side in bands], dim=1)


def _blurred(images: Tensor, side: int) -> Tensor:
    for window in ((side, 1), (1, side)) if side > 1 else ():
        images = functional.avg_pool2d(images, window, 1, (window[0] // 2, window[1] // 2), count_include_pad=False)
    return images


def _convolution(before: int, after: int, size: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, size, padding=size // 2, bias=False), nn.BatchNorm2d(after))


class ImageEncoder(nn.Module):
    """From (N, H, W, 3) uint8 RGB to (N, features, H / 4, W / 4)."""

    def __init__(self, backbone: str, stages: int, pyramid: int, features: int, *, caffe: bool = False) -> None:
        super().__init__()
        self.backbone = ResNet(backbone, stages=stages)
        if caffe:
            self.backbone.mean.copy_(torch.tensor(_CAFFE_MEAN)[:, None, None] / 255)
            self.backbone.deviation.fill_(1 / 255)
            for stage in range(2, stages + 1):
                first, second = (self.backbone.get_submodule(f"layer{stage}.0.conv{number}") for number in (1, 2))
                assert isinstance(first, nn.Conv2d) and isinstance(second, nn.Conv2d)
                first.stride, second.stride = (2, 2), (1, 1)
        self.lateral = nn.ModuleList(_convolution(width, pyramid, 1) for width in self.backbone.channels)
        self.smooth = nn.ModuleList(_convolution(pyramid, pyramid, 3) for _ in range(stages))
        self.reduce = nn.ModuleList(
            nn.Sequential(*(_convolution(features if unit else pyramid, features, 3) for unit in range(max(1, level))))
            for level in range(stages)
        )

    def freeze(self, *, whole: bool) -> None:
        """Fix the weights and statistics of the stem and the first stage, or of the whole backbone."""
        for name, part in self.backbone.named_children():
            if whole or name in ("conv1", "bn1", "layer1"):
                part.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "ImageEncoder":
        super().train(mode)
        for part in self.backbone.children():
            part.train(mode and any(parameter.requires_grad for parameter in part.parameters()))
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.merge(self.stages(images))

    def stages(self, images: Tensor) -> list[Tensor]:
        """The backbone's maps, the finest first."""
        return self.backbone(images.permute(0, 3, 1, 2) / 255)

    def merge(self, stages: list[Tensor]) -> Tensor:
        maps: list[Tensor] = []
        above = None
        for level in reversed(range(len(stages))):
            x = self.lateral[level](stages[level])
            above = x = x if above is None else x + functional.interpolate(above, x.shape[2:])
            x = self.smooth[level](x)
            for done, unit in enumerate(self.reduce[level].children()):
                x = unit(x).relu_()
                if level:
                    x = functional.interpolate(x, stages[level - done - 1].shape[2:], mode="bilinear")
            maps.append(x)
        return sum(maps[1:], maps[0])
