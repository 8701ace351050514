"""Values that follow from the method's formulas."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from voxloom.datasets.people.parts import Parts
from voxloom.datasets.simulated import mannequins
from voxloom.generate import animations, losses
from voxloom.generate.discriminators import augment
from voxloom.generate.evaluation.scores import control_scores, true_scores
from voxloom.generate.layout.field import FieldSettings
from voxloom.generate.layout.framing import DISTANCE, MARGIN, Framing, fit_framing
from voxloom.generate.layout.network import LayoutGenerator, LayoutNetworkSettings, to_labels
from voxloom.generate.layout.rendering import render
from voxloom.generate.layout.surface import depth_maps, figure_mesh, normal_maps
from voxloom.generate.model import LayoutModel

PARTS = Parts(("background", "a", "b"), ((0,), (1,), (2,)))


def generator(*, solid=False, **framing):
    field = FieldSettings(pose_size=4, garment_size=4, width=16, layers=3, octaves=3, features=4, bands=1 + 2 * solid)
    settings = LayoutNetworkSettings(resolution=32, field=field, upsampler=(4, 4), solid=solid)
    network = LayoutGenerator(settings, Framing(**{"frame": (32, 23), "stride": 2, **framing}), 3).eval()
    network.field.density.bias.data += 0 if solid else 3
    return network.requires_grad_(False)


def opacity(rendering):
    return -torch.expm1(-rendering.thickness)


def frontal(network, count=1):
    figures = network.draw(count).turned(0.0)
    return replace(figures, view=replace(figures.view, elevation=torch.zeros(count), scale=torch.ones(count)))


def ball(radius, squash=1.0):
    """A model whose field is an ellipsoid, with one part to each side."""
    network = generator(solid=True, frame=(64, 64), box=(0.2, 0.2, 0.2), scales=(1, 1), depths=(2.4, 3.1), samples=96)

    def shape(points, owner, pose, garment):
        distance = (0.2 * points / torch.tensor([squash, 1, 1])).norm(dim=1)
        return 2000 * torch.sigmoid((radius - distance) * 2000), points

    network.field.shape = shape
    network.field.describe = lambda points, *_: torch.stack([points[:, 1], -points[:, 1]] * 2, dim=1)
    network.upsampler.forward = lambda features: nn.functional.interpolate(features[:, :2], scale_factor=2.0)
    return LayoutModel(network, PARTS)


def test_the_published_camera():
    framing = Framing()
    view = framing.draw(4000)
    assert [math.degrees(view.elevation.min()), math.degrees(view.elevation.max())] == pytest.approx(
        [0, 9.59], abs=0.02
    )
    assert view.turn.std() == pytest.approx(math.pi / math.sqrt(3), rel=0.05)
    assert framing.spacing == pytest.approx(0.0873, abs=5e-5)
    eye, rays = framing.rays(replace(view[:1], elevation=torch.zeros(1)), framing.stride)
    assert rays.shape == (1, 16, 16, 3)
    assert_close(eye[0] + DISTANCE * rays[0, 0, -1], torch.tensor([0, 0.239, 0.239]), atol=1e-4, rtol=0)


def test_constant_density_has_the_opacity_of_its_length():
    network = generator(frame=(2, 2))
    network.field.density.weight.zero_()
    network.field.density.bias.fill_(3.0)
    found = opacity(render(network.field, frontal(network), refinement=200))
    assert float(found) == pytest.approx(1 - math.exp(-3 * 2 * MARGIN * 0.2), abs=1e-3)


@pytest.mark.parametrize("solid", [False, True])
def test_probabilities_sum_to_one_and_garments_leave_the_opacity_alone(solid):
    network = generator(solid=solid)
    figures = network.draw(3)
    reclothed = replace(figures, garment=-figures.garment)
    assert_close(network(figures).sum(dim=1), torch.ones(3, 32, 23))
    first, second = render(network.field, figures), render(network.field, reclothed)
    assert opacity(first).max() > 0.3
    assert torch.equal(opacity(first), opacity(second))
    assert not torch.allclose(first.features, second.features)


def test_turning_the_figure_is_orbiting_the_camera_the_other_way():
    network = generator()
    figures = network.draw(4)
    orbited = replace(figures, view=replace(figures.view, turn=torch.zeros(4), azimuth=-figures.view.turn))
    assert_close(render(network.field, figures).features, render(network.field, orbited).features, atol=1e-4, rtol=0)
    assert not torch.allclose(network(figures), network(figures.turned(0.0)), atol=1e-4)


@pytest.mark.parametrize("solid", [False, True])
def test_sampling_inside_the_box_gives_the_image_and_gradients_of_whole_rays(solid):
    network = generator(solid=solid).requires_grad_()
    figures, results = network.draw(3), []
    for whole in (False, True):
        logits = network.logits(figures, whole_rays=whole)
        results.append((logits, torch.autograd.grad(logits.square().mean(), list(network.parameters()))))
    assert_close(*results, atol=1e-5, rtol=1e-4)


def test_a_solid_keeps_within_its_hull_which_saves_samples_and_leaves_the_image_alone():
    roomy, tight = (generator(solid=True, outline=(0.9,), hull=hull, samples=256) for hull in ((), (0.3, 0.6)))
    figures = frontal(tight)
    unbounded, bounded = (opacity(render(network.field, figures))[0] > 0 for network in (roomy, tight))
    legs, chest = bounded.sum(dim=1)[[11, 4]].tolist()
    assert 0 < legs < chest < unbounded[4].sum()
    assert_close(tight.logits(figures), tight.logits(figures, whole_rays=True))


def test_a_box_that_leaves_the_view_draws_nobody():
    network = generator(solid=True)
    assert not to_labels(network(animations.sweep(network.draw(1), "y", 2, (1.5, 2.0)))).any()


def test_consistency_losses():
    planes = torch.full((1, 2, 10, 10), 0.5)
    assert losses.area_change(planes, 1.19 * planes) == 0
    assert float(losses.area_change(planes, 1.5 * planes)) == pytest.approx(2 * 0.3, abs=1e-3)
    assert float(losses.silhouette_change(planes, planes * torch.tensor([0.5, 1.5])[:, None, None])) == 0.25


def test_the_gradient_penalty_of_a_linear_critic_even_under_autocast():
    critic = nn.Sequential(nn.Flatten(), nn.Linear(12, 1), nn.Flatten(0))
    adversary = losses.Adversary(critic, losses.DiscriminatorSettings(), colors=False)
    with torch.autocast("cpu", torch.bfloat16):
        term = adversary.discriminator_losses(torch.rand(5, 3, 2, 2), torch.rand(5, 3, 2, 2), step=0)["r1"]
    assert_close(term.weight * term.total / term.count, 10 * critic[1].weight.square().sum())


def test_divergence():
    assert losses.divergence(torch.tensor([0.0, 2.0]), torch.zeros(2)).tolist() == [0, 2]


def test_morphs_follow_the_arc():
    codes = animations.slerp(torch.tensor([2.0, 0]), torch.tensor([0, 2.0]), 3)
    assert_close(codes, torch.tensor([[2, 0], [math.sqrt(2), math.sqrt(2)], [0, 2]]))
    assert_close(animations.slerp(torch.ones(2), torch.ones(2), 3), torch.ones(3, 2))


def test_turntables_stay_within_what_training_saw():
    whole, limited = (LayoutModel(generator(turn=turn), PARTS) for turn in (math.pi, 0.5))
    assert_close(animations.turntable(whole, whole.draw(1)).view.turn, torch.arange(64) * math.pi / 32)
    assert_close(animations.turntable(limited, limited.draw(1)).view.turn, torch.linspace(-0.4, 0.4, 32))


def test_augmentation_differs_by_sample_and_passes_gradients():
    pictures = torch.rand(1, 3, 16, 16).repeat(8, 1, 1, 1).requires_grad_()
    shown = augment(pictures, colors=False)
    assert len(shown.detach().flatten(1).unique(dim=0)) == 8
    assert torch.isin(shown[shown != 0], pictures).all()
    assert torch.autograd.grad(shown.sum(), pictures)[0].sum() == shown.count_nonzero()


def test_a_fitted_figure_stands_where_the_masks_do():
    masks = torch.zeros(6, 32, 23)
    masks[:, 4:20, 13:19] = 1
    network = generator(solid=True, **vars(fit_framing(masks, Framing(frame=(32, 23), stride=2))))
    drawn = to_labels(network(network.draw(1).turned(0.0)))[0] > 0
    assert drawn.sum() > 0.5 * masks[0].sum() and masks[0][drawn].all()
    assert_close(drawn.nonzero().float().mean(dim=0), torch.tensor([11.5, 15.5]), atol=0.5, rtol=0)


def test_the_depth_normals_and_mesh_of_a_ball():
    model = ball(0.15)
    figure = frontal(model.network)
    depth, framing = depth_maps(model, figure), model.network.framing
    points = framing.camera(figure.view).unproject(depth[0])
    assert float((points.norm(dim=1) - 0.15).abs().median()) < 0.004
    normals = normal_maps(depth, framing.pixel)[0][:, depth[0] > 0].T
    assert float(torch.cosine_similarity(normals, points[:, [1, 2, 0]].float()).median()) > 0.97
    mesh = figure_mesh(model, figure)
    corners = mesh.xyz[mesh.faces]
    assert float(np.linalg.det(corners).sum() / 6) == pytest.approx(4 / 3 * math.pi * 0.15**3, rel=0.08)


def test_a_solid_passes_the_view_scores_and_a_flat_card_does_not():
    solid, card = (control_scores(model, model.draw(2)) for model in (ball(0.15, 0.6), ball(0.15, 0.1)))
    assert solid["view_consistency"] > 0.85
    assert solid["side_to_front_width"] == pytest.approx(0.6, abs=0.06)
    assert card["side_to_front_width"] < 0.2


def test_the_simulators_own_mannequins_pass_the_true_scores_and_mirrored_ones_do_not(monkeypatch):
    model = LayoutModel(generator(frame=(64, 40)), Parts(mannequins.CLASSES, tuple((value,) for value in range(8))))
    metres = mannequins.VIEW_HEIGHT / (model.frame[0] * model.network.framing.pixel * DISTANCE)
    bodies = [mannequins.mannequin(mannequins.UNSEEN_SEED + index) for index in range(4)]

    def scored(sense):
        def seen(part, figures):
            cameras = (mannequins.orbit_camera(-sense * float(turn), 0.0, 64) for turn in figures.view.turn)
            views = map(mannequins.render, bodies, cameras)
            return torch.from_numpy(np.stack([getattr(view, part) for view in views]))

        monkeypatch.setattr(LayoutModel, "labels", lambda _, figures: seen("labels", figures))
        monkeypatch.setattr(
            "voxloom.generate.evaluation.scores.depth_maps", lambda _, figures: seen("depth", figures) / metres
        )
        return true_scores(model, model.draw(len(bodies)))

    right, mirrored = scored(1), scored(-1)
    assert right == pytest.approx({"true_turn_error": 0, "true_depth_error": 0, "true_side_iou": 1}, abs=1e-3)
    assert mirrored["true_turn_error"] == pytest.approx(90)
    assert mirrored["true_depth_error"] > 0.01 and mirrored["true_side_iou"] < 0.9
