"""Guessing the codes and view of a real map, so that the layout generator can also learn by redrawing real maps.

This is no part of the published method. An adversary alone needs hundreds of thousands of samples to find a body;
redrawing gives every pixel a target from the first step. The encoder is used in training only.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from voxloom.generate.layout.framing import crop_to_box, place
from voxloom.generate.layout.network import LayoutGenerator
from voxloom.generate.layout.rendering import Figures
from voxloom.generate.losses import divergence, sample_code

_CROP = (32, 16)
_FACE, _CHEST = slice(2, 4), slice(6, 15)
_ANGLES = 36
_WAVES = 6


def _perceptron(before: int, width: int, after: int) -> nn.Module:
    layers = nn.Linear(before, width), nn.LeakyReLU(0.2), nn.Linear(width, width), nn.LeakyReLU(0.2)
    return nn.Sequential(*layers, nn.Linear(width, after))


class LayoutEncoder(nn.Module):
    """The pose is read from the silhouette alone, which leaves the clothes to the garment code.

    Nothing says how real people are turned. The encoder learns that on generated maps, whose turn is known, helped by
    two rules: a narrow chest is seen from the side, and people face the way where their head differs from its crown.
    Without the first, figures come out round; without the second, they have a face on both sides.
    """

    mean: Tensor
    cues: Tensor
    angles: Tensor
    waves: Tensor
    expected: Tensor

    def __init__(self, generator: LayoutGenerator, planes: Tensor) -> None:
        super().__init__()
        self.framing, field = generator.framing, generator.settings.field
        crops = crop_to_box(planes, self.framing, _CROP)
        cells, parts = math.prod(_CROP), crops.shape[1]
        self.outfits, known = generator.outfits, 4 + generator.outfits(planes).shape[1]
        self.pose = _perceptron(cells + known, 256, 2 * field.pose_size)
        self.garment = _perceptron(cells * parts // 4 + known, 128, 2 * field.garment_size)
        self.turn = _perceptron(cells * parts // 4, 64, 2 * _WAVES)
        share = (torch.arange(_ANGLES) + 0.5) / _ANGLES
        angles, phases = (2 * share - 1) * self.framing.turn, share[:, None] * torch.arange(1, _WAVES + 1) * math.pi
        constants = {
            "mean": (crops.mean(dim=0) + crops.mean(dim=0).flip(2)) / 2,
            "cues": _cues(crops),
            "angles": angles,
            "waves": torch.cat([phases.cos(), phases.sin()], dim=1),
            "expected": torch.stack([_ranks(cue, cue) for cue in (angles.cos().abs(), angles.cos())]),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, planes: Tensor) -> tuple[Figures, Tensor]:
        """Figures drawn from the posterior of (B, K, H, W) planes, and its (B,) divergence from the prior."""
        crops = self._crop(planes)
        with torch.no_grad():
            turn = self._draw_turn(crops)
        # From behind, the same pose shows the mirrored outline.
        centred = torch.where(turn.cos().view(-1, 1, 1, 1) < 0, crops.flip(3), crops) - self.mean
        bearing = torch.stack([turn.cos(), turn.sin(), (2 * turn).cos(), (2 * turn).sin()], dim=1)
        outfits = self.outfits(planes)
        pose = _gaussian(self.pose(torch.cat([centred.sum(dim=1).flatten(1), bearing, outfits], dim=1)))
        garment = _gaussian(self.garment(torch.cat([_coarse(centred), bearing, outfits], dim=1)))
        translation, scale = place(1 - planes[:, 0], self.framing)
        view = replace(
            self.framing.draw(len(planes)).to(planes.device), turn=turn, scale=scale, translation=translation
        )
        information = divergence(*pose).sum(dim=1) + divergence(*garment).sum(dim=1)
        return Figures(sample_code(*pose), torch.cat([sample_code(*garment), outfits], dim=1), view), information

    def turn_error(self, planes: Tensor, turn: Tensor) -> Tensor:
        """(B,) cross-entropies of the turns guessed for generated planes. Only the encoder learns from them."""
        nearest = (turn[:, None] - self.angles).abs().argmin(dim=1)
        return functional.cross_entropy(self._turn_logits(self._crop(planes.detach())), nearest, reduction="none")

    def _crop(self, planes: Tensor) -> Tensor:
        with torch.autocast(planes.device.type, enabled=False):
            return crop_to_box(planes.float(), self.framing, _CROP)

    def _turn_logits(self, crops: Tensor) -> Tensor:
        return (self.turn(_coarse(crops - self.mean)) @ self.waves.T).float()

    def _draw_turn(self, crops: Tensor) -> Tensor:
        (chest, face, offset), reach = _cues(crops), self.framing.turn
        # Sizes say little among people who hardly turn, and faces say nothing where heads are of one class.
        chest_trust = chest.new_full((), (1 - math.cos(min(reach, math.pi / 2))) / 0.15)
        face_trust = 2 * (1 - math.cos(reach)) * (self.cues[1].std(correction=0) / 0.15).clamp(max=1)
        logits = self._turn_logits(crops)
        for index, (cue, trust) in enumerate([(chest, chest_trust), (face, face_trust)]):
            logits -= ((_ranks(cue, self.cues[index])[:, None] - self.expected[index]) * trust).square() / 2
        logits += 2 * offset[:, None] / self.cues[2].std(correction=0).clamp(min=0.05) * self.angles.sin()
        chosen = (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=1)
        return self.angles[chosen] + (2 * torch.rand_like(chest) - 1) * self.framing.turn / _ANGLES


def _cues(crops: Tensor) -> Tensor:
    """(3, B): the chest's area, the share of the head that is unlike its crown, and how far right that share lies."""
    crown = functional.normalize(crops[:, :, 0].sum(dim=2), p=1)
    bands = crops[:, :, _FACE].sum(dim=2)
    head = bands.sum(dim=1)
    area, columns = head.sum(dim=1, keepdim=True).clamp(min=1e-3), torch.arange(_CROP[1], device=crops.device)
    face = (bands * (1 - crown[:, :, None])).sum(dim=1) / area
    offset = (face * (columns - (head * columns).sum(dim=1, keepdim=True) / area)).sum(dim=1)
    return torch.stack([crops[:, :, _CHEST].sum(dim=(1, 2, 3)), face.sum(dim=1), offset])


def _ranks(values: Tensor, among: Tensor) -> Tensor:
    """The share of `among` that lies below each value, with ties counting half."""
    return ((values[:, None] - among).round(decimals=4).sign().mean(dim=1) + 1) / 2


def _coarse(crops: Tensor) -> Tensor:
    return 2 * functional.avg_pool2d(crops, 2).flatten(1)


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Means and log-variances. Codes start narrow, so that the generator finds them worth reading."""
    mean, spread = outputs.float().chunk(2, dim=1)
    return 3 * mean, (spread - 2).clamp(-12, 4)
