"""Where Pointcept and torchsparse keep each weight of our backbones, and how they lay it out."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

Shape = tuple[int, ...]
_Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]


class Source(NamedTuple):
    """One of the authors' tensors."""

    key: str
    shape: Shape
    to_ours: Callable[[Tensor], Tensor] = Tensor.clone


def _finest_first(prefix: str) -> Callable[[re.Match[str]], str]:
    """Our decoder stages count in the order that they run, and Pointcept's from the finest."""
    return lambda match: prefix.format(3 - int(match[1]))


def _from_one(prefix: str) -> Callable[[re.Match[str]], str]:
    return lambda match: prefix.format(int(match[1]) + 1)


def _transformer(convolving: str) -> _Rules:
    return [
        (r"^classifier\.", "seg_head."),
        (r"^stem\.0\.", "backbone.embedding.stem.conv."),
        (r"^stem\.1\.rows\.", "backbone.embedding.stem.norm."),
        (r"^downs\.(\d)\.linear\.", _from_one("backbone.enc.enc{}.down.proj.")),
        (r"^downs\.(\d)\.norm\.", _from_one("backbone.enc.enc{}.down.norm.0.")),
        (r"^ups\.(\d)\.linear\.", _finest_first("backbone.dec.dec{}.up.proj.0.")),
        (r"^ups\.(\d)\.norm\.", _finest_first("backbone.dec.dec{}.up.proj.1.")),
        (r"^ups\.(\d)\.skip_linear\.", _finest_first("backbone.dec.dec{}.up.proj_skip.0.")),
        (r"^ups\.(\d)\.skip_norm\.", _finest_first("backbone.dec.dec{}.up.proj_skip.1.")),
        (r"^encoder\.(\d)\.", r"backbone.enc.enc\1.block"),
        (r"^decoder\.(\d)\.", _finest_first("backbone.dec.dec{}.block")),
        (r"(block\d+)\.norm\.", r"\1.norm0.0."),
        (r"convolving\.convolution", f"{convolving}.0"),
        (r"convolving\.linear", f"{convolving}.1"),
        (r"convolving\.norm", f"{convolving}.2"),
        (r"attending\.norm", "norm1.0"),
        (r"attending\.qkv", "attn.qkv"),
        (r"attending\.project", "attn.proj"),
        (r"attending\.mlp_norm", "norm2.0"),
        (r"attending\.expand", "mlp.0.fc1"),
        (r"attending\.contract", "mlp.0.fc2"),
    ]


_SPUNET: _Rules = [
    (r"\.rows\.", "."),
    (r"^classifier\.", "final."),
    (r"^stem\.", "conv_input."),
    (r"^encoder\.(\d)\.0\.", r"down.\1."),
    (r"^encoder\.(\d)\.(\d+)\.", lambda match: f"enc.{match[1]}.block{int(match[2]) - 1}."),
    (r"^decoder\.(\d)\.rise\.", _finest_first("up.{}.")),
    (r"^decoder\.(\d)\.blocks\.", _finest_first("dec.{}.block")),
    (r"first\.0", "conv1"),
    (r"first\.1", "bn1"),
    (r"second\.0", "conv2"),
    (r"second\.1", "bn2"),
    (r"shortcut", "proj"),
    (r"^", "backbone."),
]
_TORCHSPARSE: _Rules = [
    (r"\.rows\.", "."),
    (r"^classifier\.", "classifier.0."),
    (r"^point_branch\.", "point_transforms."),
    (r"^stem\.(\d)\.(\d)\.", lambda match: f"stem.{3 * int(match[1]) + int(match[2])}."),
    (r"^encoder\.(\d)\.0\.", _from_one("stage{}.0.net.")),
    (r"^encoder\.(\d)\.", _from_one("stage{}.")),
    (r"^decoder\.(\d)\.rise\.", _from_one("up{}.0.net.")),
    (r"^decoder\.(\d)\.blocks\.", _from_one("up{}.1.")),
    (r"first\.", "net."),
    (r"second\.(\d)", lambda match: f"net.{3 + int(match[1])}"),
    (r"shortcut", "downsample"),
]
_RULES = {
    "ptv3": _transformer("cpe"),
    "litept": _transformer("conv"),
    "spunet": _SPUNET,
    "minkunet": _TORCHSPARSE,
    "spvcnn": _TORCHSPARSE,
}


def sources_of(architecture: str, shapes: Mapping[str, Shape]) -> dict[str, Source]:
    """The source of each of a backbone's weights, given their shapes."""
    rules, sources = _RULES[architecture], {}
    for ours, shape in shapes.items():
        key = ours
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        sources[ours] = (_in_torchsparse if rules is _TORCHSPARSE else _in_spconv)(key, shape)
    return sources


def _in_spconv(key: str, shape: Shape) -> Source:
    """A kernel is (out, x, y, z, in). But spconv reads the memory of one of a single cell as (in, out)."""
    if key == "backbone.final.weight":
        classes, inputs = shape
        return Source(key, (classes, 1, 1, 1, inputs), lambda weight: weight.reshape(inputs, classes).T)
    if len(shape) != 3:
        return Source(key, shape)
    volume, inputs, outputs = shape
    side = round(volume ** (1 / 3))
    theirs = (outputs, side, side, side, inputs)
    if volume == 1:
        return Source(key, theirs, lambda weight: weight.reshape(shape))
    return Source(key, theirs, lambda weight: weight.movedim(0, -1).reshape(shape))


def _in_torchsparse(key: str, shape: Shape) -> Source:
    """A kernel is (offsets, in, out), as ours. But x runs fastest in an odd one, and one cell has no first axis."""
    if len(shape) != 3:
        return Source(key, shape)
    key = key.removesuffix("weight") + "kernel"
    if shape[0] == 1:
        return Source(key, shape[1:], lambda kernel: kernel[None])
    if shape[0] == 27:
        return Source(key, shape, lambda kernel: kernel.unflatten(0, (3, 3, 3)).transpose(0, 2).reshape(shape))
    return Source(key, shape)
