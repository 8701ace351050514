"""Finding the codes and placement that explain a real photograph, so that it can be edited."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from voxloom.datasets.people.dataset import whiten
from voxloom.generate.features import perceptual_distance
from voxloom.generate.layout.framing import Viewpoint, place
from voxloom.generate.layout.rendering import Figures
from voxloom.generate.model import LayoutModel, TextureModel
from voxloom.metrics.images import masked_l1
from voxloom.nn.resnet import ResNet
from voxloom.progress import track

_STARTS = 8
_SHARE_SPENT_ON_STARTS = 0.15
_PRIOR_WEIGHT = 0.01


def invert_layout(model: LayoutModel, planes: Tensor, steps: int) -> Figures:
    """The figure whose map is nearest to (K, H, W) planes. Several angles are tried, and the best one is refined."""
    network, framing = model.network, model.network.framing
    target = planes[None].to(network.device)
    translation, scale = place(1 - target[:, 0], framing)
    if not network.settings.fit_framing:
        translation, scale = torch.zeros_like(translation), torch.full_like(scale, sum(framing.scales) / 2)
    turns = (2 * torch.arange(_STARTS, device=network.device) + 1 - _STARTS) / _STARTS * framing.turn
    level, drawn = torch.zeros_like(turns), model.draw(_STARTS)
    view = Viewpoint(turns, level + 0.08, level, scale.expand(_STARTS), translation.expand(_STARTS, 3))
    cut = 0.3 * drawn.garment[:, : network.settings.field.garment_size]
    figures = Figures(0.3 * drawn.pose, torch.cat([cut, network.outfits(target).expand(_STARTS, -1)], dim=1), view)
    tried = math.ceil(steps * _SHARE_SPENT_ON_STARTS)
    figures, errors = _fit_figures(model, figures, target, tried)
    return _fit_figures(model, figures[[int(errors.argmin())]], target, steps - tried)[0]


def _fit_figures(model: LayoutModel, start: Figures, target: Tensor, steps: int) -> tuple[Figures, Tensor]:
    network, view = model.network, start.view
    pose, garment, moves = start.pose.clone(), start.garment.clone(), start.pose.new_zeros(len(start), 4)

    def current() -> Figures:
        # Scaled so that one rate suits codes, angles and lengths.
        turn, scale, across = view.turn + 0.3 * moves[:, 0], view.scale * (0.03 * moves[:, 1]).exp(), moves[:, 2:]
        if network.framing.turn < math.pi:
            turn = turn.clamp(-network.framing.turn, network.framing.turn)
        translation = view.translation + 0.01 * torch.cat([torch.zeros_like(across[:, :1]), across], dim=1)
        return Figures(pose, garment, replace(view, turn=turn, scale=scale, translation=translation))

    def errors() -> Tensor:
        logits = network.logits(current())
        # The published L1 stops pulling wherever the generator is sure and wrong, and cross-entropy does not.
        apart = (network.probabilities(logits) - target).abs() - 0.3 * target * network.log_probabilities(logits)
        misfit = apart.sum(dim=1).mean(dim=(1, 2))
        return misfit + _PRIOR_WEIGHT * (pose.square().mean(dim=1) + garment.square().mean(dim=1))

    _minimise(errors, [pose, garment, moves], steps, "Fitting the layout")
    with torch.no_grad():
        return current(), errors()


def invert_texture(model: TextureModel, planes: Tensor, photo: Tensor, steps: int, backbone: ResNet | None) -> Tensor:
    """The (1, code_size) code that best paints (K, H, W) planes as a (3, H, W) photograph."""
    network = model.network
    code = model.encode(photo[None], planes[None]).to(network.device)
    photo = whiten(photo, planes) if network.masked else photo
    planes, photo = planes[None].to(network.device), photo[None].to(network.device)

    def errors() -> Tensor:
        painted = network(planes, code)
        error = masked_l1(painted, photo, 1 - planes[:, :1]) + 0.1 * _PRIOR_WEIGHT * code.square().mean(dim=1)
        return error if backbone is None else error + 0.3 * perceptual_distance(backbone, painted, photo)

    _minimise(errors, [code], steps, "Fitting the texture")
    return code.cpu()


def _minimise(errors: Callable[[], Tensor], unknowns: list[Tensor], steps: int, title: str) -> None:
    optimizer = torch.optim.Adam([unknown.requires_grad_() for unknown in unknowns])
    with torch.enable_grad():
        for step in track(range(steps), title):
            optimizer.param_groups[0]["lr"] = 0.1 * min(1.0, 2 * (1 - step / steps))
            optimizer.zero_grad()
            errors().sum().backward(inputs=unknowns)
            optimizer.step()
    for unknown in unknowns:
        unknown.requires_grad_(False)
