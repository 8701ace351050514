"""Layers for sparse voxels, as ordinary `torch.nn` modules."""

from voxloom.lazy import exports

__getattr__, __all__ = exports(
    __name__,
    {
        "SubmanifoldConv3d": "convolution",
        "StridedConv3d": "convolution",
        "TransposedConv3d": "convolution",
        "ConvBlock": "fused",
        "AvgPool3d": "pooling",
        "MaxPool3d": "pooling",
        "GlobalAvgPool": "pooling",
        "BatchNorm": "pointwise",
        "ReLU": "pointwise",
    },
)
