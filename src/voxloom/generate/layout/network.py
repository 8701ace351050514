"""The layout generator: a field, rendered coarsely and enlarged into a part-label map."""

import itertools
import math
from dataclasses import dataclass
from dataclasses import field as default

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.config import require
from voxloom.generate.layers import blur
from voxloom.generate.layout.field import Field, FieldSettings
from voxloom.generate.layout.framing import Framing
from voxloom.generate.layout.rendering import Figures, render
from voxloom.generate.layout.wardrobe import Wardrobe, absence_logits

_SHARPNESS = 3.0
_MOST_CARVING = 6.0
"""In log-odds: enough to part two legs, and too little to draw a figure where the field has none."""


@dataclass(frozen=True, kw_only=True)
class LayoutNetworkSettings:
    resolution: int = 256
    """Pixels along the longer side. The other follows from the data."""
    field: FieldSettings = default(default_factory=FieldSettings)
    upsampler: tuple[int, ...] = (256, 128, 64, 32, 32)
    """Its width at the rays' resolution, and after each doubling."""
    solid: bool = False
    """Whether the silhouette is the field's own opacity, so that the upsampler only divides it into parts."""
    dressed: bool = False
    """For a solid generator: the garment code ends with one of the training set's outfits, which limits the parts and
    shapes the field, and the upsampler carves the outline between the rays."""
    fit_framing: bool = True
    """False uses the published box and depth range, whatever the masks show."""
    turn_degrees: float | None = None
    """How far the people turn from the camera, either way. By default 180 in DeepFashion and simulated data, or 36."""

    def __post_init__(self) -> None:
        require(min(self.upsampler, default=0) >= 1, "upsampler needs at least one width, and all must be positive.")
        require(self.resolution >= 4 * self.stride, f"resolution must be at least {4 * self.stride}.")
        require(self.turn_degrees is None or 0 <= self.turn_degrees <= 180, "turn_degrees must lie in 0..180.")
        require(self.solid or not self.dressed, "dressed needs solid. Set both, or neither.")

    @property
    def stride(self) -> int:
        return 2 ** (len(self.upsampler) - 1)


class Upsampler(nn.Module):
    """From rendered features to class logits, which gain detail at each doubling."""

    def __init__(self, features: int, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.lift = nn.Conv2d(features, widths[0], 1)
        self.stages = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in itertools.pairwise(widths))
        self.logits = nn.ModuleList(nn.Conv2d(width, classes, 3, padding=1) for width in (features, *widths[1:]))

    def forward(self, features: Tensor) -> Tensor:
        hidden, logits = self.lift(features), self.logits[0](features)
        for number, stage in enumerate(self.stages, 1):
            hidden = functional.leaky_relu(stage(functional.interpolate(hidden, scale_factor=2.0)), 0.2)
            enlarged = functional.interpolate(logits, scale_factor=2.0, mode="bilinear")
            logits = blur(functional.pad(enlarged, (1, 1, 1, 1), "replicate"), (1, 2, 1)) + self.logits[number](hidden)
        return logits


class Divider(nn.Module):
    """A solid generator's upsampler: each ray gives the logits of its own square of pixels. It is quick on a CPU."""

    def __init__(self, features: int, widths: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.stride = 2 ** (len(widths) - 1)
        self.lift = nn.Conv2d(features, widths[0], 3, padding=1)
        self.stages = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise(widths))
        self.logits = nn.Linear(widths[-1], classes * self.stride**2)
        for values in (self.logits.weight.data, self.logits.bias.data):  # Pixels that start unlike make a chequer.
            values.copy_(values[:classes].repeat_interleave(self.stride**2, dim=0))

    def forward(self, features: Tensor) -> Tensor:
        hidden = functional.leaky_relu_(self.lift(features), 0.2).permute(0, 2, 3, 1)
        for stage in self.stages:
            hidden = functional.leaky_relu(stage(hidden), 0.2)
        return functional.pixel_shuffle(self.logits(hidden).permute(0, 3, 1, 2).contiguous(), self.stride)


class LayoutGenerator(nn.Module):
    """From figures to (B, K, H, W) class probabilities."""

    def __init__(self, settings: LayoutNetworkSettings, framing: Framing, classes: int) -> None:
        super().__init__()
        self.settings, self.framing = settings, framing
        self.wardrobe = Wardrobe(classes - 1) if settings.dressed else None
        self.field = Field(settings.field, framing, solid=settings.solid, outfit_size=settings.dressed * (classes - 1))
        kind = Divider if settings.solid else Upsampler
        self.upsampler = kind(settings.field.features, settings.upsampler, classes - settings.solid + settings.dressed)

    @property
    def device(self) -> torch.device:
        return self.field.density.weight.device

    def draw(self, count: int, generator: torch.Generator | None = None) -> Figures:
        """Codes and views, as in training."""
        sizes = self.settings.field.pose_size, self.settings.field.garment_size
        pose, garment = (torch.randn(count, size, generator=generator) for size in sizes)
        if self.wardrobe is not None:
            garment = torch.cat([garment, self.wardrobe.draw(count, generator)], dim=1)
        return Figures(pose, garment, self.framing.draw(count, generator)).to(self.device)

    def outfits(self, planes: Tensor) -> Tensor:
        """What the garment codes of (B, K, H, W) planes end with: (B, K - 1), or (B, 0) without a wardrobe."""
        return planes.new_zeros(len(planes), 0) if self.wardrobe is None else self.wardrobe.read(planes)

    def forward(self, figures: Figures) -> Tensor:
        return self.probabilities(self.logits(figures))

    def logits(self, figures: Figures, *, whole_rays: bool = False) -> Tensor:
        """(B, K, H, W). In a solid generator the first plane is the log-odds of the background against all parts."""
        # Training jitters the samples. Fixed ones need to be closer, or thin limbs would slip between them.
        refinement = 2 if self.settings.solid and not self.training else 1
        rendering = render(self.field, figures, refinement=refinement, whole_rays=whole_rays)
        logits = self.upsampler(rendering.features).float()
        if self.settings.solid:
            # Zero where a ray is half opaque, and nearly linear in the raw density of empty space.
            empty = -2 * (rendering.thickness[:, None] / math.log(2) + 2e-3).log()
            empty = functional.interpolate(empty, scale_factor=float(self.framing.stride), mode="bilinear")
            if self.settings.dressed:
                empty = empty + _MOST_CARVING * (logits[:, :1] / _MOST_CARVING).tanh()
                logits = logits[:, 1:] + absence_logits(figures.garment[:, self.settings.field.garment_size :])
            logits = torch.cat([empty, logits], dim=1)
        return logits[:, :, : self.framing.frame[0], : self.framing.frame[1]].contiguous()

    def probabilities(self, logits: Tensor) -> Tensor:
        """A solid generator learns calibrated doubt, and is sharpened here so that its borders are like real ones."""
        return self.log_probabilities(logits * _SHARPNESS if self.settings.solid else logits).exp()

    def log_probabilities(self, logits: Tensor) -> Tensor:
        if not self.settings.solid:
            return logits.log_softmax(dim=1)
        empty, parts = logits[:, :1], logits[:, 1:].log_softmax(dim=1)
        # The floor keeps the probabilities out of the denormal range, where CPUs are very slow.
        floored = (parts + functional.logsigmoid(-empty)).clamp(min=-30)
        return torch.cat([functional.logsigmoid(empty).clamp(min=-30), floored], dim=1)


def harden(planes: Tensor) -> Tensor:
    """(B, K, H, W) probabilities with less doubt and the same labels. Painted as it is, doubt looks like fog."""
    empty = torch.sigmoid(3 * planes[:, :1].logit(1e-4))
    parts = (3 * planes[:, 1:].clamp(min=1e-9).log()).softmax(dim=1)
    return torch.cat([empty, (1 - empty) * parts], dim=1)


def to_labels(planes: Tensor) -> Tensor:
    """(..., H, W) class indices from (..., K, H, W) shares: the likeliest part, wherever the figure covers half."""
    return (planes[..., 1:, :, :].max(dim=-3).indices + 1) * (planes[..., 0, :, :] < 0.5)
