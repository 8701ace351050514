"""Every system trains and predicts on a GPU, through its commands and on simulated data.

With VOXLOOM_PRETEND_GPU=1, which `scripts/gpu-check --dry-run` sets, a pretended GPU serves instead.
"""

import contextlib
import os

import pytest
import torch
import trimesh
from tests.reconstruct.test_atlas import TINY as TINY_ATLAS
from tests.register.test_sarnet import TINY as TINY_SARNET

import voxloom
from tests.generate.fixtures import TINY_LAYOUT, TINY_TEXTURE, write_people
from tests.gpu.pretend import pretended_machine
from tests.segment.fixtures import TINY as TINY_SEGMENTER
from tests.segment.fixtures import write_kitti
from tests.shape.fixtures import TINY as TINY_FIELD
from voxloom.datasets.simulated.rooms import Room
from voxloom.io.scenes.write import write_scene

PRETEND = os.environ.get("VOXLOOM_PRETEND_GPU") == "1"
pytestmark = pytest.mark.skipif(not (PRETEND or torch.cuda.is_available()), reason="there is no GPU")


@pytest.fixture(params=["full"] if PRETEND else ["full", "mixed"])
def training(request):
    return ["--accelerator", "cuda", "--precision", request.param, "--workers", 0, "--steps", 2]


@pytest.fixture
def on_gpu(cli, caplog):
    """Run a command, which must use the GPU and end with one of `codes`."""

    def allocations():
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)

    def run(*words, codes=(0,)):
        before = 0 if PRETEND else allocations()
        with pretended_machine() if PRETEND else contextlib.nullcontext() as pretended:
            result = cli(*words)
        assert result.code in codes, result.err
        assert pretended.waits if PRETEND else allocations() > before, "it never used the GPU"
        assert PRETEND or "self-check" not in caplog.text + result.err

    return run


@pytest.fixture(scope="module")
def kitti(tmp_path_factory):
    return write_kitti(tmp_path_factory.mktemp("kitti"))


@pytest.mark.parametrize("preset", ["minkunet-small", "spvcnn-small"])
def test_segmenting(on_gpu, training, kitti, tmp_path, preset):
    run, scan = tmp_path / "run", kitti / "sequences/08/velodyne/000000.bin"
    on_gpu("train", preset, *TINY_SEGMENTER, *training, "--data", kitti, "--out", run)
    on_gpu("evaluate", run, "--data", kitti)
    on_gpu("segment", run, scan, "--out", tmp_path / "scan.ply")
    if preset == "minkunet-small":
        on_gpu("map", scan.parent, "--model", run, "--out", tmp_path / "map")
    found = torch.as_tensor(voxloom.read_points(tmp_path / "scan.ply").fields["prediction"])
    expected = torch.as_tensor(voxloom.load(run, device="cpu").predict(voxloom.read_points(scan)))
    assert (found.long() == expected).float().mean() > 0.95


def test_choosing_what_to_label(on_gpu, training, kitti, tmp_path):
    run, flags = tmp_path / "run", [*TINY_SEGMENTER, *training, "--rounds", 2]
    on_gpu("label", "simulate", "minkunet-small", *flags, "--data", kitti, "--out", run)
    on_gpu("label", "propose", kitti / "sequences/11/velodyne", "--model", run, "--out", tmp_path / "round")


def test_registering(on_gpu, training, kitti, tmp_path):
    run, scan = tmp_path / "run", kitti / "sequences/08/velodyne/000000.bin"
    on_gpu("train", "sarnet-small", *TINY_SARNET, *training, "--data", "simulated:2", "--out", run)
    on_gpu("register", scan, scan, "--model", run, codes=(0, 3))  # After two steps it may find no pose.


def test_reconstructing(on_gpu, training, tmp_path):
    run, scenes = tmp_path / "run", tmp_path / "scenes"
    for seed in (1, 2):
        write_scene(scenes / str(seed), Room(seed, 64, 48)[:4])
    on_gpu("train", "atlas-small", *TINY_ATLAS.split(), *training, "--data", scenes, "--out", run)
    on_gpu("reconstruct", scenes / "2", "--model", run, "--out", tmp_path / "room.ply", codes=(0, 3))


def test_shapes(on_gpu, training, tmp_path, monkeypatch):
    monkeypatch.setattr("voxloom.shape.views._RESOLUTION", 16)  # Its pages would take longer than all the rest.
    run, ball, sphere = tmp_path / "run", tmp_path / "ball.ply", trimesh.creation.icosphere(2)
    voxloom.write_mesh(ball, voxloom.Mesh(sphere.vertices, sphere.faces))
    on_gpu("shape", "fit", ball, *TINY_FIELD, *training, "--samples.pool", 8192, "--steps", 20, "--out", run)
    on_gpu("shape", "mesh", run, "--radius", 0.1, "--resolution", 16, "--out", tmp_path / "mesh.ply")
    on_gpu("shape", "render", run, "--radius", 0.1, "--size", 16, "--out", tmp_path / "ball.png")
    training = [*training, "--samples.pool", 4096, "--samples.points", 1024, "--resolution", 16]
    on_gpu("shape", "refine", run, "--radius", 0.1, *training, "--out", tmp_path / "refined")
    on_gpu("shape", "evolve", run, *training, "--rounds", 1, "--out", tmp_path / "evolved")


def test_generating(on_gpu, training, tmp_path):
    people, layout, texture = write_people(tmp_path / "people", 20), tmp_path / "layout", tmp_path / "texture"
    for words, run in [(TINY_LAYOUT, layout), (TINY_TEXTURE, texture)]:
        on_gpu(*words, *training, "--batch-size", 2, "--data", people, "--out", run)
    on_gpu("generate", layout, "--texture", texture, "--count", 1, "--out", tmp_path / "drawn")
