"""The table that turns an architecture's name into its settings and its network."""

from collections.abc import Mapping
from typing import Any

from voxloom.config import update
from voxloom.errors import InputError
from voxloom.segment.backbones.base import Backbone, BackboneSettings
from voxloom.segment.backbones.custom import CustomBackbone, CustomSettings
from voxloom.segment.backbones.minkunet import SPVCNN, MinkUNet, NetworkSettings
from voxloom.segment.backbones.spunet import SpUNet, SpUNetSettings
from voxloom.segment.backbones.transformer import LitePT, LitePTSettings, PTv3, PTv3Settings

ARCHITECTURES: dict[str, tuple[Any, Any]] = {
    "minkunet": (NetworkSettings, MinkUNet),
    "spvcnn": (NetworkSettings, SPVCNN),
    "spunet": (SpUNetSettings, SpUNet),
    "litept": (LitePTSettings, LitePT),
    "ptv3": (PTv3Settings, PTv3),
    "custom-backbone": (CustomSettings, CustomBackbone),
}


def settings_from(stored: Mapping[str, Any]) -> BackboneSettings:
    """The settings of a card."""
    return update(ARCHITECTURES[stored["architecture"]][0](), stored)


def build_backbone(
    settings: BackboneSettings, inputs: int, classes: int, *, per_point: bool = False, variant: str = ""
) -> Backbone:
    """A network with fresh weights.

    Args:
        settings: Of any architecture.
        inputs: The channels of its input.
        classes: How many it tells apart.
        per_point: Whether each point gets a label of its own, and not its voxel's.
        variant: The release whose arithmetic it follows, if not ours.
    """
    network: Backbone = ARCHITECTURES[settings.architecture][1](settings, inputs, classes, per_point)
    if variant and variant not in network.variants:
        raise InputError(f"This version of voxloom has no '{variant}' variant of {settings.architecture}. Upgrade it.")
    network.variant = variant
    return network
