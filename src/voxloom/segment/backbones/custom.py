"""A user's own module as the backbone. A model file records the name of its class, and never where to import it."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from voxloom.config import require
from voxloom.errors import InputError
from voxloom.geometry.voxels import SparseVoxels
from voxloom.lazy import import_user_code
from voxloom.ops.kernel_map import box_of
from voxloom.ops.sparse_conv import plain_outputs
from voxloom.segment.backbones.base import Backbone, BackboneSettings

Option = int | float | bool | tuple[int, ...] | tuple[float, ...] | str | None


@dataclass(frozen=True, kw_only=True)
class CustomSettings(BackboneSettings):
    architecture: Literal["custom-backbone"] = "custom-backbone"
    backbone: Any = None
    """A subclass of `nn.Module`, or its place: `file.py:Class` or `package.module:Class`."""
    options: dict[str, Option] = field(default_factory=dict)
    """Keyword arguments for its constructor, after the number of input channels."""
    dropout: float = 0.0
    """Applied before the classifier."""

    def __post_init__(self) -> None:
        require(0 <= self.dropout < 1, f"dropout must lie in [0, 1), not {self.dropout}.")


def class_name(backbone: Any) -> str:
    return backbone.__name__ if isinstance(backbone, type) else str(backbone).rpartition(":")[2]


def find_class(backbone: Any) -> type[nn.Module]:
    """The class that a user gave, or named by its place."""
    if backbone is None:
        raise InputError(
            "This preset trains a network of your own. Name its class with --model.backbone FILE.py:Class."
        )
    found = backbone
    if isinstance(backbone, str):
        place, _, name = backbone.rpartition(":")
        try:
            found = getattr(import_user_code(place, Path()), name)
        except (ImportError, OSError, ValueError, AttributeError, SyntaxError) as error:
            raise InputError(
                f"The backbone '{backbone}' cannot be imported: {error}. Write file.py:Class or module:Class."
            ) from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        given = backbone if isinstance(backbone, str) else type(backbone).__name__
        raise InputError(f"The backbone '{given}' is not a subclass of torch.nn.Module. Give the class itself.")
    return found


class CustomBackbone(Backbone):
    """Adds the classifier to a module that turns `SparseVoxels` into a row of features for each voxel.

    The module may state its own `stride` and `context`.
    """

    def __init__(self, settings: CustomSettings, inputs: int, classes: int, per_point: bool = False) -> None:
        super().__init__()
        kind = find_class(settings.backbone)
        try:
            inspect.signature(kind).bind(inputs, **settings.options)
        except TypeError as error:
            raise InputError(
                f"{kind.__name__} cannot be built as {kind.__name__}(in_channels, **options): {error}. "
                "Check its constructor and model.options."
            ) from None
        self.body = kind(inputs, **settings.options)
        self.stride, self.context = self._stated("stride"), self._stated("context")
        self.add_head(inputs, self._measure_width(inputs), classes, per_point, settings.dropout)

    def _stated(self, name: str) -> int:
        value = getattr(self.body, name, None)
        return value if isinstance(value, int) and value > 0 else getattr(Backbone, name)

    @torch.no_grad()
    def _measure_width(self, inputs: int) -> int:
        """By one pass over a patch of floor, which also finds a module that does not fit before any training."""
        side, zero = torch.arange(2 * self.stride), torch.zeros(1, dtype=torch.int64)
        coords = torch.cartesian_prod(zero, side, side, torch.tensor([0, 2 * self.stride - 1]))
        modes = {module: module.training for module in self.body.modules()}
        self.body.eval()
        width = self._features(SparseVoxels(coords, torch.ones(len(coords), inputs))).shape[1]
        for module, training in modes.items():
            module.training = training
        return width

    def _features(self, x: SparseVoxels) -> Tensor:
        # spconv's cells cannot be negative. Whole strides leave every coarser grid where it was.
        corner = [0, *(low // self.stride * self.stride for low in box_of(x.sites).low[1:])]
        with plain_outputs():
            result = self.body(SparseVoxels(x.coords - x.coords.new_tensor(corner), x.features))
        features = getattr(result, "features", result)
        if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == len(x)):
            found = f"the shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(result).__name__
            raise InputError(
                f"{type(self.body).__name__} returned {found} for {len(x)} voxels. Return (N, C) features, a row for "
                "each of the input's voxels and in their order."
            )
        return features

    def embed(self, x: SparseVoxels) -> tuple[Tensor, SparseVoxels]:
        features = self._features(x) if len(x) else x.features.new_zeros(0, self.width)
        return self.dropout(features), x.with_features(features)
