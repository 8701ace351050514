"""The Inception v3 features on which FID is defined, with the parameter names of pytorch-fid's weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# A layer is (name, output channels, kernel, stride, whether it is padded). A list of layers is a fork: each takes the
# same input, and their outputs are joined. Text names a pooling.
_Layer = tuple[str, int, tuple[int, int], int, bool]
_Branch = list[_Layer | list[_Layer] | str]
_ROW, _COLUMN = (1, 7), (7, 1)


def _layer(name: str, width: int, kernel: int | tuple[int, int] = 1, stride: int = 1, padded: bool = True) -> _Layer:
    return name, width, (kernel, kernel) if isinstance(kernel, int) else kernel, stride, padded and stride == 1


def _series(name: str, *steps: tuple) -> _Branch:
    return [_layer(f"{name}_{number}", *step) for number, step in enumerate(steps, 1)]


def _mixed_5(pooled: int) -> list[_Branch]:
    double = _series("branch3x3dbl", (64,), (96, 3), (96, 3))
    five = _series("branch5x5", (48,), (64, 5))
    return [[_layer("branch1x1", 64)], five, double, ["mean", _layer("branch_pool", pooled)]]


def _mixed_6(inner: int) -> list[_Branch]:
    single = _series("branch7x7", (inner,), (inner, _ROW), (192, _COLUMN))
    double = _series("branch7x7dbl", (inner,), (inner, _COLUMN), (inner, _ROW), (inner, _COLUMN), (192, _ROW))
    return [[_layer("branch1x1", 192)], single, double, ["mean", _layer("branch_pool", 192)]]


def _mixed_7(pooling: str) -> list[_Branch]:
    def fork(name: str) -> list[_Layer]:
        return [_layer(f"{name}a", 384, (1, 3)), _layer(f"{name}b", 384, (3, 1))]

    single: _Branch = [_layer("branch3x3_1", 384), fork("branch3x3_2")]
    double: _Branch = [*_series("branch3x3dbl", (448,), (384, 3)), fork("branch3x3dbl_3")]
    return [[_layer("branch1x1", 320)], single, double, [pooling, _layer("branch_pool", 192)]]


_STEM: _Branch = [
    _layer("Conv2d_1a_3x3", 32, 3, 2),
    _layer("Conv2d_2a_3x3", 32, 3, padded=False),
    _layer("Conv2d_2b_3x3", 64, 3),
    "halve",
    _layer("Conv2d_3b_1x1", 80),
    _layer("Conv2d_4a_3x3", 192, 3, padded=False),
    "halve",
]
_BLOCKS: dict[str, list[_Branch]] = {
    "": [_STEM],
    "Mixed_5b": _mixed_5(32),
    "Mixed_5c": _mixed_5(64),
    "Mixed_5d": _mixed_5(64),
    "Mixed_6a": [[_layer("branch3x3", 384, 3, 2)], _series("branch3x3dbl", (64,), (96, 3), (96, 3, 2)), ["halve"]],
    "Mixed_6b": _mixed_6(128),
    "Mixed_6c": _mixed_6(160),
    "Mixed_6d": _mixed_6(160),
    "Mixed_6e": _mixed_6(192),
    "Mixed_7a": [
        _series("branch3x3", (192,), (320, 3, 2)),
        _series("branch7x7x3", (192,), (192, _ROW), (192, _COLUMN), (192, 3, 2)),
        ["halve"],
    ],
    "Mixed_7b": _mixed_7("mean"),
    "Mixed_7c": _mixed_7("max"),  # The FID network takes a maximum here, where the paper has a mean.
}


class _Convolution(nn.Module):
    def __init__(self, before: int, layer: _Layer) -> None:
        super().__init__()
        _, width, kernel, stride, padded = layer
        self.conv = nn.Conv2d(before, width, kernel, stride, "same" if padded else 0, bias=False)
        self.bn = nn.BatchNorm2d(width, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(x)).relu_()


class Inception(nn.Module):
    """From (B, 3, H, W) RGB in 0..1 to (B, 2048) features."""

    def __init__(self) -> None:
        super().__init__()
        width = 3
        for name, branches in _BLOCKS.items():
            if name:
                self.add_module(name, nn.Module())
            width = sum(_build(self.get_submodule(name), branch, width) for branch in branches)

    def forward(self, images: Tensor) -> Tensor:
        x = 2 * functional.interpolate(images, (299, 299), mode="bilinear") - 1
        for name, branches in _BLOCKS.items():
            x = torch.cat([_run(self.get_submodule(name), branch, x) for branch in branches], dim=1)
        return x.mean(dim=(2, 3))


def _build(block: nn.Module, branch: _Branch, width: int) -> int:
    for step in branch:
        if not isinstance(step, str):
            layers = step if isinstance(step, list) else [step]
            for layer in layers:
                block.add_module(layer[0], _Convolution(width, layer))
            width = sum(layer[1] for layer in layers)
    return width


def _run(block: nn.Module, branch: _Branch, x: Tensor) -> Tensor:
    for step in branch:
        if step == "mean":
            x = functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
        elif isinstance(step, str):
            x = functional.max_pool2d(x, 3, 2) if step == "halve" else functional.max_pool2d(x, 3, 1, 1)
        else:
            layers = step if isinstance(step, list) else [step]
            x = torch.cat([block.get_submodule(layer[0])(x) for layer in layers], dim=1)
    return x
