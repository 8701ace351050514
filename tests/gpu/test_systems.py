"""Every system trains and predicts on a GPU, through its commands and on simulated data.

With VOXLOOM_PRETEND_GPU=1, which `scripts/gpu-check --dry-run` sets, a pretended GPU serves instead.
"""

import contextlib
import os

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import voxloom
from tests.generate.fixtures import TINY_LAYOUT, TINY_TEXTURE, write_people
from tests.gpu.pretend import pretended_machine
from tests.reconstruct.atlas.test_atlas import TINY as TINY_ATLAS
from tests.register.sarnet.test_sarnet import TINY as TINY_SARNET
from tests.segment.fixtures import TINY as TINY_SEGMENTER
from tests.segment.fixtures import write_kitti
from tests.shape.fixtures import TINY as TINY_FIELD
from voxloom.datasets.simulated.rooms import Room
from voxloom.datasets.simulated.streets import street_scan
from voxloom.io.scenes.write import write_scene

PRETEND = os.environ.get("VOXLOOM_PRETEND_GPU") == "1"
pytestmark = pytest.mark.skipif(not (PRETEND or torch.cuda.is_available()), reason="there is no GPU")


@pytest.fixture(params=["full"] if PRETEND else ["full", "mixed"])
def training(request):
    return ["--accelerator", "cuda", "--precision", request.param, "--workers", 0, "--steps", 2]


@pytest.fixture
def on_gpu(cli, caplog):
    """Run a command, which must use the GPU and succeed."""

    def allocations():
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)

    def run(*words):
        before = 0 if PRETEND else allocations()
        with pretended_machine() if PRETEND else contextlib.nullcontext() as pretended:
            result = cli(*words)
        assert result.code == 0, result.err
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
    found = voxloom.read_points(tmp_path / "scan.ply").fields["prediction"]
    expected = voxloom.load(run, device="cpu").predict(voxloom.read_points(scan))
    assert (found == expected).mean() > 0.95
    on_gpu("segment", run, scan, "--precision", "mixed", "--out", tmp_path / "mixed.ply")
    assert (voxloom.read_points(tmp_path / "mixed.ply").fields["prediction"] == expected).mean() > 0.95


def test_choosing_what_to_label(on_gpu, training, kitti, tmp_path):
    run, flags = tmp_path / "run", [*TINY_SEGMENTER, *training, "--rounds", 2]
    on_gpu("label", "simulate", "minkunet-small", *flags, "--data", kitti, "--out", run)
    on_gpu("label", "propose", kitti / "sequences/11/velodyne", "--model", run, "--out", tmp_path / "round")


def test_registering(on_gpu, training, tmp_path):
    run = tmp_path / "run"
    on_gpu("train", "sarnet-small", *TINY_SARNET, *training, "--data", "simulated:2", "--out", run)
    source, pose = street_scan(0).cloud, np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("z", 10, degrees=True).as_matrix(), (1.0, 0.5, 0.0)
    target = voxloom.PointCloud(source.xyz @ pose[:3, :3].T + pose[:3, 3])
    paths = tmp_path / "source.ply", tmp_path / "target.ply"
    for path, cloud in zip(paths, (source, target), strict=True):
        voxloom.write_points(path, cloud)
    on_gpu("register", *paths, "--model", run, "--pose", tmp_path / "pose.txt")
    np.testing.assert_allclose(np.loadtxt(tmp_path / "pose.txt"), pose, atol=0.02)
    # The global search would rescue a wrong hint, so the network's own pose is compared too.
    with pretended_machine() if PRETEND else contextlib.nullcontext():
        hint = voxloom.load(run, device="cuda").predict(source, target)
    np.testing.assert_allclose(hint, voxloom.load(run, device="cpu").predict(source, target), atol=0.05)


def test_reconstructing(on_gpu, training, tmp_path):
    run, scenes = tmp_path / "run", tmp_path / "scenes"
    for seed in (1, 2):
        write_scene(scenes / str(seed), Room(seed, 64, 48)[:4])
    training = [*training, "--steps", 60, "--optimizer.lr", 0.03]  # Enough to learn that there is a surface.
    on_gpu("train", "atlas-small", *TINY_ATLAS.split(), *training, "--data", scenes, "--out", run)
    on_gpu("reconstruct", scenes / "2", "--model", run, "--out", tmp_path / "room.ply")
    found = voxloom.read_mesh(tmp_path / "room.ply")
    expected = voxloom.load(run, device="cpu").predict(voxloom.read_scene(scenes / "2", depth=False))
    assert len(expected.faces) > 100 and len(found.faces) == pytest.approx(len(expected.faces), rel=0.05)
    assert np.quantile(KDTree(expected.xyz).query(found.xyz)[0], 0.95) < 0.025, "a tenth of a voxel"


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
