"""The two trained stages, as `voxloom.load` returns them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.config import require, to_plain, update
from voxloom.datasets.labelled import Classes
from voxloom.datasets.people.dataset import People, PeopleSettings, fit_to_frame, same_proportions, whiten
from voxloom.datasets.people.parts import Parts
from voxloom.errors import InputError
from voxloom.generate.layout.framing import Framing
from voxloom.generate.layout.network import LayoutGenerator, LayoutNetworkSettings, harden, to_labels
from voxloom.generate.layout.rendering import Figures
from voxloom.generate.texture.network import TextureNetwork, TextureNetworkSettings
from voxloom.generate.texture.partwise import PartwiseNetwork, texture_network
from voxloom.geometry.tensors import as_rows, as_tensor

LAYOUT, TEXTURE = "sgan-layout", "sgan-texture"
_PIXELS_AT_ONCE = 2**16
_FIGURE_STREAM, _TEXTURE_STREAM = range(2)


def batches_of(count: int, frame: tuple[int, int]) -> Iterator[slice]:
    """Slices of `count` pictures that are small enough to compute at once."""
    size = max(1, _PIXELS_AT_ONCE // (frame[0] * frame[1]))
    return (slice(start, min(count, start + size)) for start in range(0, count, size))


def _generators(seed: int, stream: int, count: int) -> list[torch.Generator]:
    """One for each sample, so that a sample does not depend on the count."""
    require(
        count >= 1 and seed >= 0,
        f"Drawing needs a count of at least 1 and a seed of at least 0, not {count} and {seed}.",
    )
    states = (np.random.SeedSequence([seed, stream, index]).generate_state(1)[0] for index in range(count))
    return [torch.Generator().manual_seed(int(state)) for state in states]


def _pictures(values: Any, channels: int, frame: tuple[int, int], fill: Tensor | float, name: str) -> Tensor:
    """A batch of pictures of any size, on the CPU and in the frame."""
    pictures = as_tensor(values).cpu()
    if pictures.ndim != 4 or pictures.shape[1] != channels or not pictures.numel():
        raise InputError(f"{name} must have shape (B, {channels}, H, W), not {tuple(pictures.shape)}.")
    require(
        -0.01 <= float(pictures.min()) <= float(pictures.max()) <= 1.01,
        f"{name} must lie in 0..1. Divide 8-bit values by 255.",
    )
    return torch.stack([fit_to_frame(picture, frame, fill) for picture in pictures.float()])


@dataclass(frozen=True)
class LayoutModel:
    """Draws part-label maps. Its fields are internal."""

    network: LayoutGenerator
    parts: Parts

    @property
    def classes(self) -> Classes:
        """`names[i]` is the name of class index i."""
        return self.parts.as_classes()

    @property
    def frame(self) -> tuple[int, int]:
        """The height and width of its maps."""
        return self.network.framing.frame

    def draw(self, count: int, *, seed: int = 0) -> Figures:
        """Random codes and views. Figure i of a seed is the same whatever the count."""
        return Figures.join([self.network.draw(1, rng) for rng in _generators(seed, _FIGURE_STREAM, count)])

    @torch.no_grad()
    def planes(self, figures: Figures) -> Tensor:
        """(B, K, H, W) shares of each pixel by class, with borders as narrow as real ones; on the CPU."""
        figures = figures.to(self.network.device)
        return torch.cat([harden(self.network(figures[rows])).cpu() for rows in batches_of(len(figures), self.frame)])

    def labels(self, figures: Figures) -> Tensor:
        """(B, H, W) class indices, with 0 for the background."""
        return torch.cat([to_labels(self.planes(figures[rows])) for rows in batches_of(len(figures), self.frame)])


@dataclass(frozen=True)
class TextureModel:
    """Paints part-label maps. Photographs are (B, 3, H, W) in 0..1. Its fields are internal."""

    network: TextureNetwork | PartwiseNetwork
    parts: Parts
    mean_colors: Tensor
    """(K, 3) each class's average colour over the training set."""

    @property
    def classes(self) -> Classes:
        """`names[i]` is the name of plane i."""
        return self.parts.as_classes()

    @property
    def frame(self) -> tuple[int, int]:
        """The height and width of its paintings. Inputs of another size are resized, and padded if need be."""
        return self.network.frame

    def draw(self, count: int, *, seed: int = 0) -> Tensor:
        """(count, code_size) random codes. Code i of a seed is the same whatever the count."""
        size = self.network.settings.code_size
        return torch.stack([torch.randn(size, generator=rng) for rng in _generators(seed, _TEXTURE_STREAM, count)])

    @torch.no_grad()
    def encode(self, photos: Any, planes: Any = None) -> Tensor:
        """The (B, code_size) codes of (B, 3, h, w) RGB photographs in 0..1, on the CPU.

        Their own (B, K, h, w) `planes` keep backgrounds out of the codes, and say which colour is which part's.
        """
        photos, device = _pictures(photos, 3, self.frame, 1.0, "Photographs"), self.network.device
        batches = batches_of(len(photos), self.frame)
        if planes is None:
            return torch.cat([self.network.codes(photos[rows].to(device)).cpu() for rows in batches])
        planes = self._planes(planes)
        require(len(planes) == len(photos), f"{len(photos)} photographs need as many maps, not {len(planes)}.")
        photos = whiten(photos, planes) if self.network.masked else photos
        return torch.cat([self.network.codes(photos[r].to(device), planes[r].to(device)).cpu() for r in batches])

    @torch.no_grad()
    def paint(self, planes: Any, codes: Any) -> Tensor:
        """(B, 3, H, W) photographs of (B, K, h, w) planes, on the CPU. `codes` is (B or 1, code_size)."""
        planes = self._planes(planes)
        codes, device = as_rows(codes, self.network.settings.code_size, torch.float32, "Codes"), self.network.device
        require(len(codes) in (1, len(planes)), f"{len(planes)} maps need one code or {len(planes)}, not {len(codes)}.")
        codes, rows = codes.expand(len(planes), -1), batches_of(len(planes), self.frame)
        return torch.cat([self.network(planes[r].to(device), codes[r].to(device)).clamp(0, 1).cpu() for r in rows])

    def _planes(self, planes: Any) -> Tensor:
        background = torch.eye(len(self.parts))[0, :, None, None]
        return _pictures(planes, len(self.parts), self.frame, background, "Planes")


def check_partners(layout: LayoutModel, texture: TextureModel, names: tuple[object, object]) -> None:
    """Refuse a texture model that cannot paint a layout model's maps. `names` are their paths."""
    members = [[set(values) for values in model.parts.values] for model in (layout, texture)]
    pairs = zip(layout.parts.names, texture.parts.names, strict=False)
    if members[0] != members[1] or any(a != b and not a.isdecimal() and not b.isdecimal() for a, b in pairs):
        raise InputError(
            f"{names[0]} and {names[1]} have different classes. The first has {layout.parts}; the second has "
            f"{texture.parts}. Train both on the same data, with the same dataset settings."
        )
    if not same_proportions(layout.frame, texture.frame):
        raise InputError(
            f"{names[0]} draws {layout.frame[1]}x{layout.frame[0]} maps, and {names[1]} paints "
            f"{texture.frame[1]}x{texture.frame[0]} pictures of other proportions. Train both on the same data."
        )


def describe_data(people: People, settings: PeopleSettings) -> dict[str, Any]:
    """The entries of a card that both stages have."""
    fingerprints = [person.fingerprint for person in people.train]
    training = {"name": people.name, "people": len(people.train), "settings": settings, "fingerprints": fingerprints}
    parts = people.parts
    classes = {"classes": parts.names, "class_values": parts.values, "palette": parts.palette}
    return to_plain({**classes, "value_names": list(people.names.items()), "training_data": training})


def dataset_settings(card: Mapping[str, Any]) -> PeopleSettings:
    """How a model's training data was read."""
    return update(PeopleSettings(), card["training_data"]["settings"])


def restore(card: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device) -> LayoutModel | TextureModel:
    parts = Parts(tuple(card["classes"]), tuple(map(tuple, card["class_values"])))
    fitted = card["preprocessing"]
    if card["architecture"] == LAYOUT:
        settings, framing = update(LayoutNetworkSettings(), card["settings"]), update(Framing(), fitted)
        model: LayoutModel | TextureModel = LayoutModel(LayoutGenerator(settings, framing, len(parts)), parts)
    else:
        shape, (height, width) = update(TextureNetworkSettings(), card["settings"]), fitted["frame"]
        network = texture_network(shape, (height, width), len(parts), masked=fitted["masked"])
        model = TextureModel(network, parts, torch.tensor(fitted["mean_colors"]))
    model.network.load_state_dict(weights)
    model.network.to(device).eval().requires_grad_(False)
    return model
