"""The weights of Atlas's own release (`final.ckpt`, with classes), as ours."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from voxloom.datasets.labelled import Classes
from voxloom.io.palette import distinct_colors
from voxloom.reconstruct.atlas.model import Preprocessing, describe
from voxloom.reconstruct.atlas.network import SCALES, Atlas, NetworkSettings

UNUSED = ("heads2d.",)
"""Prefixes of the release's keys that inference does not need."""
_SETTINGS = NetworkSettings(caffe_backbone=True)
_NYU40 = (
    "unannotated,wall,floor,cabinet,bed,chair,sofa,table,door,window,bookshelf,picture,counter,blinds,desk,shelves,"
    "curtain,dresser,pillow,mirror,floor mat,clothes,ceiling,books,refrigerator,television,paper,towel,"
    "shower curtain,box,whiteboard,person,nightstand,toilet,sink,lamp,bathtub,bag,other structure,other furniture,"
    "other prop"
)
_NAMES = tuple(_NYU40.split(","))
_CLASSES = Classes(_NAMES, tuple(range(len(_NAMES))), distinct_colors(len(_NAMES)))


def released_shapes() -> dict[str, tuple[int, ...]]:
    """The release's keys that `convert` reads, with their shapes."""
    shapes = {}
    for name, value in _our_state().items():
        is_head = name.startswith(("tsdf.", "classes."))  # Ours are linear layers, and theirs 1x1x1 convolutions.
        if not name.endswith("num_batches_tracked"):
            shapes[_released_name(name)] = (*value.shape, 1, 1, 1) if is_head else tuple(value.shape)
    return shapes


def convert(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Our weights and card, from the release's state dict."""
    weights = {}
    for name, value in _our_state().items():
        if name.endswith("num_batches_tracked"):
            weights[name] = torch.tensor(0)
        else:
            sign = -1 if name.startswith("tsdf.") else 1  # Their free space is negative.
            weights[name] = sign * tensors[_released_name(name)].float().reshape(value.shape)
    return weights, {**describe(_SETTINGS, Preprocessing(), _CLASSES), "training_data": {"name": "ScanNet"}}


def _our_state() -> dict[str, Tensor]:
    with torch.device("meta"):
        return Atlas(_SETTINGS, len(_CLASSES)).state_dict()


def _released_name(name: str) -> str:
    path, _, tensor = name.rpartition(".")
    numbers = [int(number) for number in re.findall(r"\d+", path)]
    return f"{_in_encoder(path, numbers) if path.startswith('encoder.') else _in_volume(path, numbers)}.{tensor}"


def _in_encoder(path: str, numbers: list[int]) -> str:
    """Detectron2's layers keep their normalisation inside the convolution, and count stages from 2."""
    parts = path.split(".")
    if parts[1] == "backbone":
        norm = ".norm" if parts[-1].startswith("bn") or path.endswith("downsample.1") else ""
        if len(parts) == 3:
            return f"backbone2d.0.bottom_up.stem.conv1{norm}"
        layer = "shortcut" if "downsample" in parts else f"conv{numbers[2]}"
        return f"backbone2d.0.bottom_up.res{numbers[0] + 1}.{numbers[1]}.{layer}{norm}"
    norm = ".norm" if numbers[-1] else ""
    if parts[1] == "reduce":  # An upsampling follows each of their units.
        return f"backbone2d.1.p{numbers[0] + 2}.{2 * numbers[1]}{norm}"
    return f"backbone2d.0.fpn_{'lateral' if parts[1] == 'lateral' else 'output'}{numbers[0] + 2}{norm}"


def _in_volume(path: str, numbers: list[int]) -> str:
    """Their decoder and their heads count from the coarsest scale."""
    parts, scale, from_coarsest = path.split("."), numbers[0], SCALES - 1 - numbers[0]
    if parts[0] != "unet":
        return f"heads3d.heads.{('tsdf', 'classes').index(parts[0])}.decoders.{from_coarsest}"
    if parts[1] == "down":
        return f"backbone3d.layers_down.{scale}.{numbers[-1]}"
    if parts[1] == "up":
        return f"backbone3d.layers_up_conv.{from_coarsest}"
    if parts[1] == "skip":
        return f"backbone3d.proj.{from_coarsest}.{('conv', 'norm')[numbers[-1]]}"
    layer = ("conv", "bn")[numbers[-1]] + ("1" if "first" in parts else "2")
    if parts[1] == "decode":
        return f"backbone3d.layers_up_res.{from_coarsest}.{numbers[1]}.{layer}"
    # Below the finest scale, four layers that halve the volume come before the blocks.
    return f"backbone3d.layers_down.{scale}.{numbers[1] + (4 if scale else 0)}.{layer}"
