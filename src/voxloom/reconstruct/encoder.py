"""Atlas's image encoder: a ResNet and a feature pyramid, summed into one map at a quarter of the resolution."""

from torch import Tensor, nn
from torch.nn import functional

from voxloom.nn.resnet import ResNet

STRIDE = 4


def _convolution(before: int, after: int, size: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, size, padding=size // 2, bias=False), nn.BatchNorm2d(after))


class ImageEncoder(nn.Module):
    """From (N, 3, H, W) RGB in 0..1 to (N, features, H / 4, W / 4)."""

    def __init__(self, backbone: str, stages: int, pyramid: int, features: int) -> None:
        super().__init__()
        self.backbone = ResNet(backbone, stages=stages)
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
        stages = self.backbone(images)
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
