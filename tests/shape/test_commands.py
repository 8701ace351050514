"""Fitting, and what is done with a fitted field, as a user does it."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
import yaml
from torch.testing import assert_close

import voxloom
from tests.processes import assert_survives_a_kill
from tests.shape.fixtures import CENTRE, RADIUS, TINY, directions
from voxloom.engine.cursor import Cursor
from voxloom.engine.model_file import read_model
from voxloom.io.images import read_image
from voxloom.shape.demo import demo
from voxloom.shape.evaluation import degrees_between
from voxloom.shape.fit import FitSettings, FitTask
from voxloom.shape.networks import NetworkSettings

EXAMPLES = Path(__file__).parents[2] / "examples"
CUBE = trimesh.creation.box((2, 2, 2))
QUICK = ["--resolution", 64, "--points", 20_000, "--derivative-points", 500]


def test_a_field_answers_in_the_meshs_own_units_and_position(ball):
    field, normals = voxloom.load(ball), directions(300)
    for height in (-1, 0, 1):
        assert (field((CENTRE + (RADIUS + height) * normals).numpy()) - height).abs().mean() < 0.05
    points = CENTRE + RADIUS * normals
    assert degrees_between(field.normals(points), normals).mean() < 1
    assert (field.mean_curvature(points) * RADIUS - 1).abs().mean() < 0.2
    assert field.laplacian(points).mean() == pytest.approx(2 / RADIUS, rel=0.1)
    assert field.gradient(points).norm(dim=1).mean() == pytest.approx(1, rel=0.05)
    assert_close(field.normals(points[:1], radius=field.radius()), field.normals(points)[:1], rtol=0, atol=1e-4)
    (gradient,) = torch.autograd.grad(field(points.requires_grad_()).sum(), points)
    assert_close(gradient, field.gradient(points, method="autodiff"), rtol=0, atol=1e-4)
    assert field.hessian(points.view(2, -1, 3)[:, :0]).shape == (2, 0, 3, 3)


@pytest.mark.parametrize("reach", [70, 1e4, 1e30])
def test_beyond_the_cube_distances_are_positive_and_finite(ball, reach):
    field, normals = voxloom.load(ball), directions(100)
    assert_close(field(CENTRE + reach * normals), torch.full((100,), reach - RADIUS).double(), rtol=0.3, atol=0)
    assert field.normals(CENTRE + reach * normals).isfinite().all()
    assert field([np.nan, 0, 0]).isnan()


def test_evaluate(ball, cli):
    result = json.loads(cli("evaluate", ball, "--data", ball.parent / "ball.ply", "--json", *QUICK).out)
    metrics = result["metrics"]
    assert metrics["iou"] > 0.99 and metrics["chamfer"] < 2e-4 and metrics["normal_consistency"] > 0.99
    assert metrics["normal_error"] == metrics["normal_error/polynomial"] < metrics["normal_error/autodiff"] / 2
    assert metrics["curvature_error"] < 0.2 and (result["genus"], result["pieces"]) == (0, 1)
    elsewhere = cli("evaluate", ball, "--data", "simulated")
    assert elsewhere.code == 2 and "same units and position" in elsewhere.err


def test_mesh_carries_normals_and_curvature(ball, cli, tmp_path):
    assert cli("shape", "mesh", ball, "--out", tmp_path / "a.ply", "--resolution", 32).code == 0
    mesh = voxloom.read_mesh(tmp_path / "a.ply")
    normals = np.column_stack([mesh.fields[name] for name in ("nx", "ny", "nz")])
    np.testing.assert_allclose(mesh.xyz - CENTRE.numpy(), RADIUS * normals, atol=0.8)
    assert mesh.is_watertight() and mesh.fields["mean_curvature"].mean() == pytest.approx(1 / RADIUS, rel=0.1)


def test_render_puts_the_operators_beside_the_mesh(ball, cli, tmp_path):
    extras = ["--reference", ball.parent / "ball.ply", "--refined", ball, "--up", "z", "--size", 64]
    assert cli("shape", "render", ball, "--out", tmp_path / "a.png", *extras).code == 0
    panels = read_image(tmp_path / "a.png").reshape(4, 64, 5, 64, 3).astype(float)
    np.testing.assert_allclose(panels[0, 31:33, :, 31:33].mean(axis=(0, 2)), [[127.5, 127.5, 255]] * 5, atol=15)
    assert panels[0, 20, 3, 44, :2].min() > 150 and (panels[:, -1, :, -1] == 255).all()
    autodiff, polynomial = (abs(panels[1:, :, column] - panels[1:, :, 0]).mean() for column in (1, 3))
    assert polynomial < autodiff


def test_refining_cleans_autodiff_and_keeps_the_shape(ball, cli, tmp_path):
    flags = ["--steps", 200, "--samples.pool", 32768, "--samples.points", 2048, "--resolution", 64]
    assert cli("shape", "refine", ball, "--out", tmp_path, *flags).code == 0
    normals, fields = directions(1000), [voxloom.load(run) for run in (ball, tmp_path)]
    points = CENTRE + RADIUS * normals
    before, after = (degrees_between(field.normals(points, method="autodiff"), normals).mean() for field in fields)
    assert after < 0.7 * before and fields[1](points).abs().mean() < 0.05
    assert fields[1].gradient(points, method="autodiff").norm(dim=1).min() > 0.5


def test_the_papers_objective_comes_with_its_settings_and_cleans_autodiff(ball, cli, tmp_path):
    flags = ["--steps", 100, "--samples.pool", 8192, "--samples.points", 1024, "--resolution", 32]
    assert cli("shape", "refine", ball, "--out", tmp_path, "--objective", "published", *flags).code == 0
    settings, metrics = yaml.safe_load((tmp_path / "config.yaml").read_text()), read_model(tmp_path)[0]["metrics"]
    assert (settings["normal_weight"], settings["optimizer"]["lr"]) == (1, 2e-4)
    assert metrics["degrees_after"] < 0.9 * metrics["degrees_before"]


def test_the_eikonal_term_is_the_squared_error_of_the_gradients_length():
    task = FitTask(FitSettings(data="simulated:torus", eikonal=0.5, model=NetworkSettings(levels=2, finest=32)))
    task.model.table.data.normal_(0, 0.1)
    points = (torch.rand(50, 3) - 0.5).requires_grad_()
    (gradients,) = torch.autograd.grad(task.model(points).sum(), points)
    term = task.loss(torch.nn.functional.pad(points.detach(), (0, 1)), Cursor())["eikonal"]
    assert (term.weight, term.count) == (0.5, 50) and term.total.requires_grad
    assert_close(term.total, (gradients.norm(dim=1) - 1).square().sum())


def test_a_poor_fit_is_pointed_out(cli, tmp_path):
    result = cli("shape", "fit", "simulated:torus", "--out", tmp_path, *TINY, "--steps", 1, "--samples.pool", 4096)
    assert result.code == 0 and "fits the simulated torus poorly" in result.err


def test_a_run_does_not_pass_for_one_on_an_edited_mesh(ball, cli, tmp_path):
    mesh, run = voxloom.read_mesh(ball.parent / "ball.ply"), shutil.copytree(ball, tmp_path / "run")
    words = ["shape", "fit", tmp_path / "ball.ply", "--out", run, *TINY, "--steps", 400]
    voxloom.write_mesh(tmp_path / "ball.ply", voxloom.Mesh(mesh.xyz, mesh.faces[9:]))
    result = cli(*words)
    assert result.code == 2 and "has the data changed" in result.err


@pytest.mark.parametrize(
    ("faces", "note", "flags"),
    [
        (
            CUBE.faces[:, ::-1],
            "inside out",
            "--model.encoding dense --model.resolution 16 --samples.pool 0 --clamp 0.3",
        ),
        (
            CUBE.faces[CUBE.face_normals[:, 2] < 0.5],
            "is open",
            "--model.encoding triplane --model.resolution 16 --model.features 2 --total-variation 1e-3",
        ),
    ],
)
def test_flawed_meshes_are_fitted_with_a_note(cli, tmp_path, faces, note, flags):
    voxloom.write_mesh(tmp_path / "a.obj", voxloom.Mesh(CUBE.vertices, faces))
    result = cli("shape", "fit", tmp_path / "a.obj", "--out", tmp_path / "run", *TINY, "--steps", 100, *flags.split())
    assert result.code == 0 and note in result.err
    assert voxloom.load(tmp_path / "run")([[0, 0, -0.5], [0, 1.4, 0]]).sign().tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v 0 0 0\nv 1 0 0\nv 0 1 0\n", "no faces"),
        ("v 1 2 3\nv 1 2 3\nv 1 2 3\nf 1 2 3\n", "no extent"),
        ("v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n", "no extent"),
    ],
)
def test_meshes_without_a_surface_are_refused(cli, tmp_path, text, message):
    (tmp_path / "bad.obj").write_text(text)
    result = cli("shape", "fit", tmp_path / "bad.obj", "--out", tmp_path / "run")
    assert result.code == 2 and message in result.err and "bad.obj" in result.err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("mesh --out a.ply --device abacus", "cannot be used"),
        ("render --out a.png --device abacus", "cannot be used"),
        ("mesh --out a.ply --trim -1", "must be positive"),
        ("mesh --out a.txt", "not a mesh format"),
        ("mesh --out a.ply --resolution 2", "resolution must be"),
        ("mesh --out a.ply --resolution 16 --radius -1", "radius must be positive"),
        ("render --out a.ply", "no image"),
        ("render --out a.png --size 0", "size must be"),
        ("render --out a.png --sise 3", "Unknown argument"),
        ("refine --out SELF", "never overwritten"),
        ("evolve --out a --flow offset --time 1", "takes --distance, not --time"),
        ("evolve --out a --flow velocity", "Name the velocity"),
        ("evolve --out a --time -1", "time must be positive"),
        ("evolve --out a --resolution 16 --velocity absent.py:f", "does not exist"),
        ("evolve --out a --resolution 16 --velocity math:sqrt", "velocity function failed"),
    ],
)
def test_misuse_is_explained_and_writes_nothing(ball, cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    action, *flags = [ball if word == "SELF" else word for word in words.split()]
    result = cli("shape", action, ball, *flags)
    assert result.code == 2 and message in result.err and not list(tmp_path.iterdir())


def test_fitting_survives_a_kill(tmp_path):
    flags = ["--steps", 60, "--every.save", 1, "--samples.pool", 8192, "--samples.vertices-only"]
    assert_survives_a_kill(["shape", "fit", "simulated:torus", *TINY, *flags], tmp_path)


def test_refining_survives_a_kill(ball, tmp_path):
    flags = ["--steps", 60, "--every.save", 1, "--samples.pool", 4096, "--samples.points", 512, "--resolution", 32]
    assert_survives_a_kill(["shape", "refine", ball, *flags, "--teacher", "mesh"], tmp_path)


def test_the_demo(tmp_path):
    result = demo(tmp_path, steps=60, size=48)
    assert result["simulated iou"] > 0.8 and "Simulated data" in (tmp_path / "report.html").read_text()


def test_the_collision_example(ball):
    errors = runpy.run_path(str(EXAMPLES / "collisions.py"))["rebound_errors"](ball, CENTRE, RADIUS, trials=500)
    assert errors["polynomial"] < min(1.5, errors["autodiff"] / 2)


def test_the_advection_example():
    advect = runpy.run_path(str(EXAMPLES / "advection.py"))["advect"]
    assert advect("polynomial", side=32) < min(4e-4, advect("autodiff", side=32) / 3)
