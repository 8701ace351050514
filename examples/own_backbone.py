"""A network of your own, trained with voxloom's data, augmentation and scores: python examples/own_backbone.py"""

from torch import nn

import voxloom
from voxloom.nn import ConvBlock, StridedConv3d, SubmanifoldConv3d, TransposedConv3d


class TwoLevels(nn.Module):
    """Gives `width` features for each voxel. voxloom adds the classifier."""

    stride = 2
    context = 8

    def __init__(self, in_channels: int, width: int = 32) -> None:
        super().__init__()
        self.fine = ConvBlock(SubmanifoldConv3d(in_channels, width))
        self.coarse = nn.Sequential(
            ConvBlock(StridedConv3d(width, 2 * width)),
            ConvBlock(SubmanifoldConv3d(2 * width, 2 * width)),
            ConvBlock(TransposedConv3d(2 * width, width)),
        )

    def forward(self, x: voxloom.SparseVoxels) -> voxloom.SparseVoxels:
        x = self.fine(x)
        return x.with_features(x.features + self.coarse(x).features)


if __name__ == "__main__":
    model = {"backbone": TwoLevels, "options": {"width": 16}}
    run = voxloom.train("custom-small", data="simulated:2", out="runs/own", steps=10, crop=1000, model=model)
    print(voxloom.load(run.folder, backbone=TwoLevels).classes.names)
