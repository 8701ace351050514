"""Pretrained networks that compare pictures: for the perceptual loss, and for Fréchet distances."""

import logging
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from voxloom.engine.guest import OwnGenerator
from voxloom.errors import InputError
from voxloom.io.files import existing_file
from voxloom.metrics.inception import Inception
from voxloom.nn.resnet import ResNet, read_weights

_log = logging.getLogger(__name__)

_RESNET_SIDE = 224
_PICTURES_AT_ONCE = 8


def pretrained_resnet(source: str, *, stages: int, purpose: str) -> ResNet | None:
    """A frozen ResNet-18 from the `hub` or a file. None for `none`, or with a warning if the hub is out of reach."""
    if source == "none":
        return None
    try:
        with OwnGenerator():
            return ResNet("resnet18", stages=stages).load_pretrained(source).eval().requires_grad_(False)
    except InputError:
        if source != "hub":
            raise
    _log.warning(
        "Going on without %s, because the ResNet weights cannot be fetched from the Hugging Face hub. "
        "To have it, give --backbone-weights a copy of the model.safetensors of timm/resnet18.a1_in1k.",
        purpose,
    )
    return None


def perceptual_distance(network: ResNet, first: Tensor, second: Tensor) -> Tensor:
    """(B,) squared distances between the unit feature vectors of pictures, averaged over places and stages."""
    network.to(first.device)
    stages = zip(network(first), network(second), strict=True)
    gaps = [functional.normalize(a.float(), eps=1e-6) - functional.normalize(b.float(), eps=1e-6) for a, b in stages]
    return torch.stack([gap.square().sum(dim=1).mean(dim=(1, 2)) for gap in gaps]).mean(dim=0)


def feature_extractors(backbone: str, inception: str | None, device: torch.device) -> dict[str, Callable[..., Tensor]]:
    """By the name of the score that they give: functions from (B, 3, H, W) pictures in 0..1 to (B, D) features."""
    networks: dict[str, Callable[[Tensor], Tensor]] = {}
    if inception is not None:
        networks["fid"] = load_inception(existing_file(Path(inception).expanduser())).to(device)
    if (resnet := pretrained_resnet(backbone, stages=4, purpose="the Fréchet distance")) is not None:
        resnet.to(device)
        networks["frechet_resnet18"] = lambda pictures: resnet(_resized(pictures))[-1].mean(dim=(2, 3))

    def in_batches(network: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        return lambda pictures: torch.cat(
            [network(batch.to(device)).cpu() for batch in pictures.split(_PICTURES_AT_ONCE)]
        )

    return {name: in_batches(network) for name, network in networks.items()}


def _resized(pictures: Tensor) -> Tensor:
    size = [round(side * _RESNET_SIDE / max(pictures.shape[2:])) for side in pictures.shape[2:]]
    return functional.interpolate(pictures, size, mode="bilinear", antialias=True)


def load_inception(path: Path) -> Inception:
    """The network of pytorch-fid's weights file. Other Inception weights give other numbers, and are refused."""
    advice = "FID needs pytorch-fid's pt_inception-2015-12-05 weights."
    with OwnGenerator():
        network = Inception()
    try:
        weights = read_weights(path)
        classes = len(weights["fc.weight"])
        network.load_state_dict({name: value for name, value in weights.items() if not name.startswith(("fc.", "Aux"))})
    except (InputError, RuntimeError, TypeError, KeyError):
        raise InputError(f"{path} does not hold Inception v3 weights. {advice}") from None
    if classes != 1008:
        raise InputError(f"{path} is an Inception for {classes} classes, not the one with 1008. {advice}")
    return network.eval().requires_grad_(False)
