"""Flows whose answers are known: first one round on exact meshes, then whole runs on fitted fields."""

import math

import pytest
import torch
from PIL import Image

import voxloom
from tests.processes import assert_survives_a_kill
from tests.shape.fixtures import CENTRE, RADIUS, directions
from voxloom.geometry.connectivity import topology
from voxloom.shape import flows
from voxloom.shape.extraction import extract

QUICK = {"resolution": 48, "samples.pool": 2**14, "samples.points": 2048, "steps": 50}
FLAGS = [word for name, value in QUICK.items() for word in (f"--{name}", value)]


def frames(run):
    return [voxloom.read_mesh(path) for path in sorted(run.glob("frames/*.ply"))]


def radii(mesh, centre=CENTRE):
    return (torch.from_numpy(mesh.xyz) - centre).norm(dim=1)


def capsule(points, radius=0.2):
    return (points - points.clamp(-0.7, 0.7) * torch.tensor([1, 0, 0])).norm(dim=1) - radius


def test_a_cylinder_follows_its_formula():
    target = flows.curvature_flow(extract(capsule, 96), 0.005)
    assert target.distance(torch.zeros(1, 3).double()).item() == pytest.approx(-math.sqrt(0.04 - 0.01), rel=0.01)


def test_a_dumbbell_pinches_in_two():
    def dumbbell(points):
        return torch.minimum(capsule(points, 0.07), (points.abs() - torch.tensor([0.55, 0, 0])).norm(dim=1) - 0.35)

    surface = extract(dumbbell, 48)
    assert topology(surface).pieces == 1
    for _ in range(4):
        surface = extract(flows.curvature_flow(surface, 0.002).distance, 48)
    assert topology(surface) == (2, 0, 0)


def test_a_small_piece_vanishes_and_leaves_no_speck():
    small = torch.tensor([0.75, 0, 0])
    surface = extract(lambda x: torch.minimum(x.norm(dim=1) - 0.4, (x - small).norm(dim=1) - 0.1), 48)
    assert flows.curvature_flow(surface, 0.002).distance(small[None].double()) < 0
    assert flows.curvature_flow(surface, 0.003).distance(small[None].double()) > 0.35
    assert flows.curvature_flow(surface, 0.041) is None


@pytest.mark.parametrize("detail", [0, 1, 2])
def test_detail_is_removed_kept_or_doubled(detail):
    def ribbed(points):
        x, y, _ = points.T
        return points.norm(dim=1) - 0.7 - 0.02 * (x**2 + y**2) * (20 * torch.atan2(y, x)).sin()

    surface = extract(ribbed, 64)
    target = flows.moved_to(surface, surface.xyz + (detail - 1) * flows.fine_detail(surface, 0.09))
    heights = radii(target.guide, 0) - 0.7
    assert heights.std() / radii(surface, 0).std() == pytest.approx(detail, abs=0.2) and heights.mean().abs() < 2e-3


def test_a_flow_without_divergence_keeps_the_volume():
    surface = extract(lambda x: x.norm(dim=1) - 0.5, 48)
    target = flows.carried(surface, lambda x, t: x * torch.tensor([t, -t, 0]), 0.0, 1.0)
    x, y, z = extract(target.distance, 48).xyz.max(axis=0).tolist()
    assert (x, x * y * z) == pytest.approx((0.5 * math.exp(0.5), 0.125), rel=0.015)


def test_a_sphere_shrinks_by_the_formula(ball, cli, tmp_path):
    assert cli("shape", "evolve", ball, "--out", tmp_path, "--time", 0.16 * RADIUS**2, "--rounds", 8, *FLAGS).code == 0
    expected = [RADIUS * math.sqrt(1 - 0.08 * index) for index in range(9)]
    for mesh, radius in zip(frames(tmp_path), expected, strict=True):
        errors = radii(mesh) / radius - 1  # These rounds have a quarter of the usual samples, so vertices scatter more.
        assert errors.mean().abs() < 0.02 and errors.abs().max() < 0.05 and topology(mesh) == (1, 0, 0)
    assert voxloom.load(tmp_path)(CENTRE) < -0.4 * RADIUS
    assert voxloom.load(tmp_path)(CENTRE + 0.6 * RADIUS * directions(50)).abs().mean() < 0.3
    with Image.open(tmp_path / "animation.gif") as animation:
        assert animation.n_frames == 9


@pytest.mark.parametrize(
    ("settings", "shift", "radius"),
    [
        ({"distance": 3}, 0, 23),
        ({"velocity": lambda points, time: -4 * time}, 0, 18),
        ({"velocity": lambda points, time: (2, 0, 0), "time": 2}, 4, 20),
        ({"flow": "smooth"}, 0, 20),
    ],
    ids=["offset", "normal speed", "translation", "smooth"],
)
def test_known_motions(ball, tmp_path, settings, shift, radius):
    assert voxloom.shape.evolve(ball, tmp_path, rounds=2, **settings, **QUICK).finished
    assert (radii(frames(tmp_path)[-1], CENTRE + torch.tensor([shift, 0, 0])) - radius).abs().mean() < 0.1


def test_a_velocity_from_a_file_drills_a_hole(ball, cli, tmp_path):
    (tmp_path / "drill.py").write_text(
        f"def drill(points, time):\n    aside = points[:, :2] - points.new_tensor({CENTRE[:2].tolist()})\n"
        "    return -26 * (-(aside.norm(dim=1) / 10) ** 4).exp()\n"
    )
    flags = ["--velocity", f"{tmp_path / 'drill.py'}:drill", "--rounds", 6]
    assert cli("shape", "evolve", ball, "--out", tmp_path / "run", *flags, *FLAGS).code == 0
    first, *_, last = frames(tmp_path / "run")
    assert (topology(first), topology(last)) == ((1, 0, 0), (1, 0, 1))


@pytest.mark.parametrize(
    ("flags", "least"), [(["--distance", -60, "--rounds", 1], 1), (["--time", 300, "--rounds", 12], 4)]
)
def test_a_shape_that_vanishes_keeps_its_frames(ball, cli, tmp_path, flags, least):
    result = cli("shape", "evolve", ball, "--out", tmp_path, *flags, *FLAGS)
    assert result.code == 0 and "vanished" in result.err and "vanished" in (tmp_path / "report.html").read_text()
    assert least <= len(frames(tmp_path)) <= least + 1 and (tmp_path / "animation.gif").exists()


def test_evolving_survives_a_kill(ball, tmp_path):
    flags = [*FLAGS, "--rounds", 3, "--steps", 12, "--every.save", 1]
    assert_survives_a_kill(["shape", "evolve", ball, *flags], tmp_path, after_step=14)
