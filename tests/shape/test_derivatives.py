"""Derivatives of fields whose answers are known."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.shape.fixtures import directions
from voxloom.errors import InputError
from voxloom.shape import Derivatives, Stencil
from voxloom.shape.evaluation import degrees_between

METHODS = ["polynomial", "autodiff", "averaged", "central", "forward"]
STENCILS = [Stencil(), Stencil(spread="ball"), Stencil(spread="box"), Stencil(mirrored=False, even=False, samples=17)]
HESSIAN = torch.tensor([[2.0, 0.3, -0.7], [0.3, -1.0, 1.1], [-0.7, 1.1, 0.5]]).double()
SLOPE = torch.tensor([0.4, -2.0, 1.0]).double()


def length(points):
    return points.norm(dim=1)


@pytest.mark.parametrize("stencil", STENCILS)
@pytest.mark.parametrize("count", [2, 3])
def test_fits_are_exact_on_their_own_polynomials(stencil, count):
    points, slope, hessian = torch.randn(9, count).double(), SLOPE[:count], HESSIAN[:count, :count]
    plane = Derivatives(lambda x: x @ slope + 3, radius=1e-3, stencil=stencil)
    quadric = Derivatives(lambda x: (x @ hessian * x).sum(dim=1) / 2 + x @ slope, radius=1e-3, stencil=stencil)
    assert_close(plane.gradient(points), slope.expand(9, -1))
    assert_close(quadric.hessian(points), hessian.expand(9, -1, -1), rtol=0, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_a_quadric(method):
    operators = Derivatives(lambda x: (x @ HESSIAN * x).sum(dim=1) / 2 + x @ SLOPE, method=method, radius=1e-4)
    points = torch.randn(2, 5, 3).double()
    assert_close(operators.gradient(points), points @ HESSIAN + SLOPE, rtol=0, atol=1e-3)
    assert_close(operators.hessian(points), HESSIAN.expand(2, 5, 3, 3), rtol=0, atol=1e-5)
    assert operators.hessian(points[:0]).shape == (0, 5, 3, 3)
    assert not Derivatives(lambda x: x @ SLOPE, method=method, radius=1.0).hessian(points).abs().max() > 1e-9


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("factor", [1, 7])
def test_spheres_and_circles_with_the_automatic_radius(method, count, factor):
    normals, operators = directions(50, count), Derivatives(lambda x: factor * (length(x) - 0.5), method=method)
    assert_close(operators.normals(normals / 2), normals, rtol=0, atol=5e-3)
    assert_close(operators.mean_curvature(normals / 2), torch.full((50,), 2.0).double(), rtol=0.02, atol=0)
    assert_close(
        operators.laplacian(normals / 2), torch.full((50,), 2.0 * factor * (count - 1)).double(), rtol=0.02, atol=0
    )


def test_a_cylinder_and_a_torus():
    cylinder = Derivatives(lambda x: length(x[:, :2]) - 0.25)
    assert cylinder.mean_curvature(np.array([0.25, 0, 3.0])).item() == pytest.approx(2, rel=1e-3)
    torus = Derivatives(lambda x: torch.hypot(length(x[:, :2]) - 0.6, x[:, 2]) - 0.2)
    angle = torch.linspace(0, 2 * math.pi, 30).double()
    points = torch.stack([0.6 + 0.2 * angle.cos(), 0 * angle, 0.2 * angle.sin()], dim=1)
    truth = (0.6 + 0.4 * angle.cos()) / (0.4 * (0.6 + 0.2 * angle.cos()))
    assert_close(torus.mean_curvature(points), truth, rtol=1e-3, atol=0)


def test_a_wave_is_damped_as_by_a_gaussian():
    wave, points = torch.tensor([9.0, -6.0, 4.0]).double(), torch.randn(8, 3).double()
    found = Derivatives(lambda x: (x @ wave).sin(), radius=0.1, stencil=Stencil(samples=2**14)).gradient(points)
    assert_close(found, (points @ wave).cos()[:, None] * wave * math.exp(-0.01 * 133 / 2), rtol=0, atol=0.03)


@pytest.mark.parametrize(("mirrored", "degrees"), [(False, 0.35), (True, 0.03)])
def test_the_published_stencil_on_an_exact_sphere(mirrored, degrees):
    normals, errors, curvatures = directions(50), [], []
    for seed in range(30):
        stencil = Stencil(samples=256, mirrored=mirrored, even=False, seed=seed)
        operators = Derivatives(lambda x: length(x) - 0.54, radius=0.03, stencil=stencil)
        errors.append(degrees_between(operators.normals(0.54 * normals), normals).mean())
        curvatures.append(operators.mean_curvature(0.54 * normals).mean())
    assert np.mean(errors) == pytest.approx(degrees, rel=0.25)
    assert np.mean(curvatures) == pytest.approx(1.8518, rel=5e-3)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_automatic_radius_sees_through_ripples_in_any_unit(unit):
    def rippled(points):
        return length(points) - unit * (0.5 - 3e-4 * (400 * points / unit).sin().sum(dim=1))

    normals = directions(300)
    errors = [degrees_between(Derivatives(rippled, method=m).normals(unit * normals / 2), normals) for m in METHODS[:2]]
    assert errors[0].mean() < 0.5 < 5 < errors[1].mean()
    assert (Derivatives(rippled).mean_curvature(unit * normals / 2) * unit - 2).abs().mean() < 0.2


def test_numpy_fields_flat_fields_and_missing_points():
    plain = Derivatives(lambda x: np.linalg.norm(np.asarray(x), axis=1, keepdims=True))
    assert_close(plain.normals([[0, 0, 2], [np.nan, 0, 0]])[0], torch.tensor([0, 0, 1.0]).double(), rtol=0, atol=1e-4)
    flat = Derivatives(lambda x: torch.ones(len(x)))
    assert not flat.normals(torch.randn(4, 3)).any() and not flat.mean_curvature(torch.randn(4, 3)).any()


def test_autodiff_works_where_gradients_are_off():
    with torch.inference_mode():
        assert Derivatives(length, method="autodiff").normals(torch.tensor([0.0, 2.0])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Derivatives(length, method="polynomal"), "Did you mean 'polynomial'"),
        (lambda: Derivatives(length, radius=0), "radius must be positive"),
        (lambda: Derivatives(length).gradient(torch.ones(5, 4)), "shape"),
        (lambda: Derivatives(lambda x: x).gradient(torch.ones(5, 3)), "values for"),
        (
            lambda: Derivatives(lambda x: length(x).detach(), method="autodiff").gradient(torch.ones(3)),
            "another method",
        ),
        (lambda: Stencil(samples=4), "16 samples"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
