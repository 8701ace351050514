"""`model.safetensors`: weights, with a JSON card in the header that says how to use them. Reading runs no code."""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

import voxloom
from voxloom.config import to_plain
from voxloom.engine.guest import OwnGenerator
from voxloom.engine.ranks import usable_device
from voxloom.engine.upgrades import upgrade_card
from voxloom.errors import InputError, VoxloomError
from voxloom.io.files import PathLike, existing_file, write_atomically
from voxloom.io.hub import (
    BUILT_IN,
    CHECKPOINT_SUFFIXES,
    IMPORT_FIRST,
    MODEL_NAME,
    fetch_model,
    is_built_in,
    is_hub_address,
)
from voxloom.io.stored import check_format, needs_restoring

MODEL_FORMAT = 1
_CARD_KEY, _CHECKSUM_KEY, _CARD_CHECKSUM_KEY = "voxloom", "voxloom_checksum", "voxloom_card_checksum"

Restored = TypeVar("Restored")
Restore = Callable[[Mapping[str, Any], Mapping[str, Tensor], torch.device], Restored]
"""A system's way from a card and its weights to a model on a device."""


class UnknownArchitectureError(InputError):
    """The file is sound, but its card names no model that this version has."""


def write_model(path: Path, weights: Mapping[str, Tensor], card: Mapping[str, Any]) -> None:
    """Write weights and their card, whole or not at all."""
    text = json.dumps({"format": MODEL_FORMAT, "voxloom": voxloom.__version__, **to_plain(card)})
    tensors = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in weights.items()}
    header = {_CARD_KEY: text, _CHECKSUM_KEY: checksum(tensors), _CARD_CHECKSUM_KEY: f"{zlib.crc32(text.encode()):08x}"}
    write_atomically(path, safetensors.torch.save(tensors, header))


def checksum(weights: Mapping[str, Tensor]) -> str:
    """The CRC-32 of some weights' bytes, in the order of their names."""
    value = 0
    for name in sorted(weights):
        value = zlib.crc32(weights[name].detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def locate_model(model: PathLike) -> Path:
    """The file that a MODEL argument means: itself, the one in a run folder, a built-in one, or a copy from the hub."""
    if is_hub_address(model):
        return fetch_model(model)
    path = BUILT_IN[str(model)] if is_built_in(model) else Path(model)
    if path.is_dir() and not (path / MODEL_NAME).exists():
        raise InputError(f"{path} has no {MODEL_NAME}. Name a run folder that has been validated at least once.")
    return existing_file(path / MODEL_NAME if path.is_dir() else path)


def read_model(model: PathLike) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The card and the weights of a MODEL."""
    local = locate_model(model)
    path = model if is_hub_address(model) else local
    try:
        with safetensors.safe_open(local, "pt") as file:
            header = file.metadata() or {}
            card = json.loads(header.get(_CARD_KEY, "null"))
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError, OSError) as error:
        if local.suffix.lower() in CHECKPOINT_SUFFIXES:
            raise InputError(f"{path} is a checkpoint, not a model file. {IMPORT_FIRST}") from None
        raise InputError(f"{path} is damaged or is not a model ({error}). Name a run's {MODEL_NAME}.") from None
    if not isinstance(card, dict) or not isinstance(card.get("format"), int):
        raise InputError(f"{path} has no voxloom card. Name the {MODEL_NAME} that `voxloom train` wrote.")
    check_format(path, card["format"], MODEL_FORMAT)
    if _CHECKSUM_KEY in header:
        sound = header[_CHECKSUM_KEY] == checksum(weights)
    else:
        sound = all(bool(each.isfinite().all()) for each in weights.values())
    if not sound or header.get(_CARD_CHECKSUM_KEY) not in (None, f"{zlib.crc32(header[_CARD_KEY].encode()):08x}"):
        raise InputError(f"{path} is damaged: its weights or its card are not as written. Copy the file again.")
    try:
        return upgrade_card(card), weights
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise needs_restoring(local, error) from None


def open_as(
    model: PathLike, restore: Restore[Restored], *architectures: str, device: torch.device | str | None = None
) -> tuple[Restored, dict[str, Any]]:
    """What `restore` makes of a MODEL, and its card. If `architectures` are given, any other is refused."""
    place = usable_device(device)
    card, weights = read_model(model)
    if architectures and (name := card.get("architecture")) not in architectures:
        raise InputError(f"{model} holds a {name} model, but this needs {' or '.join(architectures)}. Name another.")
    try:
        with OwnGenerator():
            return restore(card, weights, place), card
    except (torch.OutOfMemoryError, UnknownArchitectureError):
        raise
    except (KeyError, TypeError, ValueError, RuntimeError, VoxloomError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{model} has weights that do not match its card ({cause}). Copy the file again.") from None


def initial_weights(
    model: nn.Module, card: Mapping[str, Any], heads: tuple[str, ...], source: PathLike
) -> dict[str, Tensor]:
    """The weights that `model` takes from another. Those under `heads` are left out if the cards' classes differ."""
    their_card, theirs = read_model(source)
    if their_card.get("architecture") != card["architecture"]:
        raise InputError(
            f"{source} is a {their_card.get('architecture')} model, and this run trains {card['architecture']}. "
            "Start from a model of the same preset."
        )
    fresh = heads if their_card.get("classes") != card.get("classes") else ()
    wanted = {name: value for name, value in model.state_dict().items() if not name.startswith(fresh)}
    taken = {name: value for name, value in theirs.items() if not name.startswith(fresh)}
    for name in wanted | taken:
        there, here = (list(each[name].shape) if name in each else "absent" for each in (taken, wanted))
        if there != here:
            raise InputError(
                f"{source} does not fit this run's model: '{name}' is {there} there and {here} here. "
                f"Use the same model settings and input features: {their_card.get('settings')}."
            )
    return taken
