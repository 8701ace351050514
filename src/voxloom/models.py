"""Opening and scoring a saved model of any system."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from voxloom.config import update
from voxloom.engine.model_file import UnknownArchitectureError, open_as
from voxloom.errors import InputError
from voxloom.io.files import PathLike
from voxloom.lazy import resolve


@dataclass(frozen=True)
class _System:
    restore: str
    """The module with `restore(card, weights, device)`."""
    evaluation: str
    """The module with `EvaluateSettings` and `evaluate(model, card, data, settings)`."""


_SEGMENT = _System("voxloom.segment.prediction.segmenter", "voxloom.segment.evaluation")
_GENERATE = _System("voxloom.generate.model", "voxloom.generate.evaluation.protocol")

SEGMENTERS = ("minkunet", "spvcnn", "spunet", "litept", "ptv3", "custom-backbone")

# A card names its architecture, and only this table turns a name into code.
_ARCHITECTURES = {
    **dict.fromkeys(SEGMENTERS, _SEGMENT),
    "sarnet": _System("voxloom.register.sarnet.model", "voxloom.register.sarnet.evaluation"),
    "atlas": _System("voxloom.reconstruct.atlas.model", "voxloom.reconstruct.atlas.evaluation"),
    "sdf": _System("voxloom.shape.model", "voxloom.shape.evaluation"),
    "sgan-layout": _GENERATE,
    "sgan-texture": _GENERATE,
}


def load(
    model: PathLike, *, device: torch.device | str | None = None, precision: str = "full", backbone: Any = None
) -> Any:
    """Open a `model.safetensors` file, the run folder that holds it, or `hf://owner/name`. No code from it is run.

    Args:
        model: Its path or address.
        device: Where it computes. By default, the first GPU if there is one.
        precision: For a segmentation model: "int8", which runs on the CPU, or "mixed" for 16 bits. Either applies
            only where the hardware has the type.
        backbone: For a model that was trained on a network of your own: its class, or `file.py:Class`.
    """
    return open_model(os.fspath(model), device=device, precision=precision, backbone=backbone)[0]


def open_model(
    model: PathLike,
    *architectures: str,
    device: torch.device | str | None = None,
    precision: str = "full",
    backbone: Any = None,
) -> tuple[Any, dict[str, Any]]:
    """A model and its card. If `architectures` are given, any other is refused."""

    def restore(card: Mapping[str, Any], weights: Mapping[str, torch.Tensor], place: torch.device) -> Any:
        if (name := str(card.get("architecture"))) not in _ARCHITECTURES:
            raise UnknownArchitectureError(
                f"{model} holds a '{name}' model, which this version of voxloom cannot build. If it is from your own "
                "task, load its weights into your module with safetensors.torch.load_file; otherwise upgrade voxloom."
            )
        if backbone is not None and name != "custom-backbone":
            raise UnknownArchitectureError(f"{model} holds a {name} model, which needs no backbone. Leave that out.")
        options = {} if backbone is None else {"backbone": backbone}
        return resolve(_ARCHITECTURES[name].restore).restore(card, weights, place, **options)

    if precision == "int8" and device is None:
        device = "cpu"
    opened, card = open_as(model, restore, *architectures, device=device)
    if precision != "full":
        if card["architecture"] not in SEGMENTERS:
            raise InputError(f"{model} holds a {card['architecture']} model, which runs only in full precision.")
        opened.precision = precision
    return opened, card


def evaluate(model: PathLike, data: str, changes: Mapping[str, Any], **opening: Any) -> dict[str, Any]:
    """A model's `metrics` on some data, and whatever else its system reports. `opening` is for `open_model`."""
    opened, card = open_model(model, **opening)
    system = resolve(_ARCHITECTURES[card["architecture"]].evaluation)
    return {"data": data, **system.evaluate(opened, card, data, update(system.EvaluateSettings(), changes))}
