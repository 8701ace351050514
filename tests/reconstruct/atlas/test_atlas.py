import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import default_collate

import voxloom
from tests.processes import assert_survives_a_kill
from voxloom import Camera, Frame, read_mesh, write_mesh
from voxloom.cli.main import main
from voxloom.datasets.rgbd.captures import open_captures
from voxloom.datasets.store import Store
from voxloom.engine.metrics_logger import read_records
from voxloom.geometry.camera import look_at, pinhole
from voxloom.geometry.grid import Grid
from voxloom.nn.resnet import ResNet
from voxloom.reconstruct.atlas import losses, targets
from voxloom.reconstruct.atlas.encoder import ImageEncoder, texture
from voxloom.reconstruct.atlas.network import Atlas, UNet
from voxloom.reconstruct.atlas.presets import PRESETS
from voxloom.reconstruct.atlas.samples import place_crop, resample
from voxloom.reconstruct.atlas.task import AtlasTask
from voxloom.reconstruct.atlas.tiles import predict_mesh

TINY = "--backbone-weights none --model.stages 1 --model.pyramid 8 --model.features 4 --model.widths 8,8,8,8"
TINY += " --model.encoder-blocks 0,0,0,1 --model.decoder-blocks 0,0,1 --image-size 32,24 --frames 4"
TINY += " --voxel-size 0.25 --crop 16,16,16 --every.preview 0"


def tiny_run(data, steps):
    return ["train", "atlas-small", "--data", str(data), *TINY.split(), "--steps", str(steps)]


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("atlas")
    flags = [
        "--optimizer.lr",
        "0.03",
        "--model.image-classes",
        "--model.fill-unseen",
        "--model.color",
        "--every.preview",
        "60",
    ]
    assert main([*tiny_run(scenes, 60), *flags, "--cache", str(folder / "cache"), "--out", str(folder / "run")]) == 0
    return folder / "run"


def test_it_learns(run):
    first, *_, last = (record for record in read_records(run) if record["phase"] == "train")
    assert last["tsdf_0"] < 0.7 * first["tsdf_0"]
    assert all(last[name] < first[name] for name in ("classes_0", "color_0", "image_classes"))
    assert list(run.glob("previews/*")) and (run / "report.html").exists()


def test_a_model_meshes_a_scene_and_is_scored_only_on_what_it_has_not_seen(run, scenes, cli, tmp_path):
    assert cli("reconstruct", scenes / "second", "--model", run, "--out", tmp_path / "room.ply").code == 0
    mesh = read_mesh(tmp_path / "room.ply")
    assert len(mesh.faces) and mesh.colors is not None and 0 <= mesh.fields["prediction"].min() < 8
    assert "label" not in mesh.fields and len(mesh.metadata["legend"]) == 8
    result = json.loads(cli("evaluate", run, "--data", scenes, "--json").out)
    assert result["scenes"] == 1 and {"f_score", "completeness_metres", "abs_rel", "miou"} <= result["metrics"].keys()
    shutil.copytree(scenes / "first", tmp_path / "renamed")
    assert "held out" in cli("evaluate", run, "--data", tmp_path / "renamed").err


def test_tiles_and_the_order_of_frames_do_not_change_the_mesh(run, room):
    model, upright = voxloom.load(run), targets.upright_by_depth(room)
    grid = Grid((-12, -4, -2), 0.25, (96, 32, 16))
    whole = predict_mesh(model.network, model.preprocessing.views(room, upright, 8), grid, 96)
    tiled = predict_mesh(model.network, model.preprocessing.views(room[::-1], upright, 8), grid, 32)
    assert len(tiled.faces) == pytest.approx(len(whole.faces), rel=0.01) and len(whole.faces) > 100
    assert torch.cdist(torch.from_numpy(tiled.xyz), torch.from_numpy(whole.xyz)).amin(dim=1).quantile(0.95) < 0.01


def test_a_killed_run_ends_as_an_undisturbed_one(scenes, tmp_path):
    assert_survives_a_kill([*tiny_run(scenes / "second", 12), "--every.save", "1"], tmp_path)


def test_the_published_network_has_its_shapes():
    with torch.device("meta"):
        network = Atlas(PRESETS["atlas"][1].model, 20).eval()
        assert network.encoder(torch.empty(1, 480, 640, 3)).shape == (1, 32, 120, 160)
        levels = network(torch.empty(1, 160, 160, 64, 32), torch.empty(1, 160, 160, 64, 1))
    assert [level.features.shape[1:] for level in levels] == [(160, 160, 64, 32), (80, 80, 32, 64), (40, 40, 16, 128)]


def test_frozen_layers_keep_their_statistics():
    encoder = ImageEncoder("resnet18", 2, 8, 8)
    encoder.freeze(whole=False)
    encoder.train()(torch.rand(2, 32, 32, 3) * 255)
    assert not encoder.backbone.bn1.running_mean.any() and encoder.backbone.layer2[0].bn1.running_mean.any()


def test_the_fast_convolutions_are_the_plain_ones():
    unet = UNet(5, PRESETS["atlas-small"][1].model)
    for layer in (each for each in unet.modules() if isinstance(each, torch.nn.Conv3d)):
        for length in (4, 6, 5):
            x = torch.randn(1, layer.in_channels, length, 3, 2)
            assert_close(layer(x), torch.nn.Conv3d.forward(layer, x), atol=1e-5, rtol=0)


def test_texture_ignores_exposure(room):
    image = room[0].color[None].float()
    assert (texture(image) - texture(0.8 * image + 20)).abs().mean() < 0.05 < texture(image).abs().mean()


def test_what_is_kept_in_memory_changes_no_loss(scenes, tmp_path):
    torch.save(ResNet(stages=1).state_dict(), tmp_path / "backbone.pth")
    sizes = {"frames": 3, "image_size": (32, 24), "crop": (16, 16, 16), "voxel_size": 0.25}
    small = PRESETS["atlas-small"][1]
    task = AtlasTask(replace(small, data=str(scenes), backbone_weights=str(tmp_path / "backbone.pth"), **sizes))

    def loss(seed):
        batch = default_collate([task.batches(None).load(0, np.random.default_rng(seed))])
        return [term.total.item() for term in task.loss(batch, None).values()]

    kept, room_left = [loss(seed) for seed in (0, 1, 0)], task.store.room
    task.store = Store(0)
    assert kept[0] == kept[2] and kept[1] == loss(1) and room_left < small.memory_cache * 1e9
    task.settings = replace(task.settings, memory_cache=0)
    assert loss(1) == pytest.approx(kept[1], rel=0.01)


def test_balanced_classes_count_alike():
    labels, logits = torch.tensor([0] * 90 + [1] * 10 + [-1] * 20), torch.tensor([[20.0, 0.0]]).expand(120, 2)
    plain, balanced = (losses.class_loss(logits, labels, 1.0, balance) for balance in (0, 1))
    assert (float(plain.total), plain.count) == (pytest.approx(10 * 20), 120)
    assert float(balanced.total) == pytest.approx(50 * 20, rel=0.05)


def test_targets_hold_signed_distances_wherever_a_crop_is_put():
    camera = Camera(pinhole(40, 40, 31.5, 23.5), look_at((5, 5, 1), (5, 6, 1)), 64, 48)
    wall = Frame(camera, torch.full((48, 64, 3), 90), torch.full((48, 64), 2.0), torch.full((48, 64), 3))
    fused = targets.fuse_targets([wall], 0.1, 3.0)
    for scale in range(2):
        upright_from_crop = place_crop(fused.bounds, 0.1, (48, 48, 32), np.random.default_rng(scale))
        tsdf, labels, colors = resample(fused, scale, 0.1, upright_from_crop, (48, 48, 32))
        world_from_index = torch.linalg.solve(fused.upright_from_world, upright_from_crop)
        xyz = Grid((0, 0, 0), 1, (48, 48, 32)).coarsened(2**scale).points() @ world_from_index[:3, :3].T
        x, y, z = (xyz + world_from_index[:3, 3] - torch.tensor([5, 7, 1])).float().unbind(-1)
        middle, expected = (x.abs() < 0.5) & (z.abs() < 0.3), -y / (0.3 * 2**scale)
        near = middle & (expected.abs() < 0.6)
        assert near.any() and (labels[near] == 3).all() and (colors[near] == 90).all()
        assert_close(tsdf[near], expected[near], atol=0.01, rtol=0)
        assert (tsdf[middle & (expected > 1.4) & (y > -1)] == 1).all() and tsdf[expected < -1.4].isnan().all()


def test_the_distance_loss_counts_what_was_seen_and_columns_outside():
    target = torch.tensor([[[[0.5, torch.nan], [torch.nan, torch.nan]]]])
    loss = losses.tsdf_loss(torch.zeros_like(target), target, torch.ones_like(target, dtype=torch.bool))
    assert (float(loss.total), int(loss.count)) == (pytest.approx(math.log(1.5) + 2 * math.log(2)), 3)


def test_targets_are_cached_outside_the_data_and_a_damaged_cache_mends(scenes, tmp_path, monkeypatch):
    (capture,), before = open_captures(str(scenes / "second")).train, sorted(scenes.rglob("*"))
    arguments = capture, capture.open(), 0.25, 6.0, tmp_path
    fresh = targets.cached_targets(*arguments)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:200])
    targets.cached_targets(*arguments)
    monkeypatch.setattr(targets, "fuse_targets", None)
    assert_close(vars(targets.cached_targets(*arguments)), vars(fresh), equal_nan=True)
    assert sorted(scenes.rglob("*")) == before


def test_split_folders_and_numbered_class_names(scenes, tmp_path):
    shutil.copytree(scenes / "first", tmp_path / "training" / "first")
    shutil.copytree(scenes / "second", tmp_path / "test" / "second")
    (tmp_path / "classes.txt").write_text("# mine\n2 floor\n0 wall\n")
    data = open_captures(str(tmp_path))
    assert [[each.name for each in part] for part in (data.train, data.validation, data.test)] == [
        ["first"],
        [],
        ["second"],
    ]
    assert data.classes.names == ("wall", "1", "floor")
    (tmp_path / "test").rename(tmp_path / "valid")
    assert [each.name for each in open_captures(str(tmp_path)).validation] == ["second"]


def test_a_test_scene_never_trains_even_without_a_train_folder(scenes, tmp_path):
    shutil.copytree(scenes / "first", tmp_path / "first")
    shutil.copytree(scenes / "second", tmp_path / "test")
    data = open_captures(str(tmp_path))
    assert [each.name for each in (*data.train, *data.test)] == ["first", "test"] and len(data.train) == 1


def test_scannet_labels_come_from_its_annotated_mesh(scenes, tmp_path):
    folder = tmp_path / "scans" / "scene0000_00"
    shutil.copytree(scenes / "second", folder)
    (tmp_path / "Tasks" / "Benchmark").mkdir(parents=True)
    (tmp_path / "Tasks" / "Benchmark" / "scannetv2_train.txt").write_text("scene0000_00\nscene0001_00\n")
    (tmp_path / "scannetv2-labels.combined.tsv").write_text("id\traw\tc\tn\tnyu40id\n9\tcouch\t\t\t6\n")
    mesh = voxloom.reconstruct.fuse(voxloom.read_scene(folder), 0.1).mesh()
    write_mesh(folder / "scene0000_00_vh_clean_2.ply", replace(mesh, fields={}))
    segments = {"segIndices": (mesh.xyz[:, 2] > 1).astype(int).tolist()}
    (folder / "scene0000_00_vh_clean_2.0.010000.segs.json").write_text(json.dumps(segments))
    (folder / "scene0000_00.aggregation.json").write_text('{"segGroups": [{"label": "couch", "segments": [1]}]}')
    data = open_captures(str(tmp_path))
    (capture,) = data.train
    labels = targets.cached_targets(capture, capture.open(), 0.1, 6.0, tmp_path / "cache").labels[0]
    assert labels.unique().tolist() == [-1, data.classes.names.index("sofa")]
    small = PRESETS["atlas-small"][1]
    sizes = {
        "frames": 2,
        "image_size": (32, 24),
        "crop": (16, 16, 16),
        "voxel_size": 0.1,
        "cache": str(tmp_path / "cache"),
    }
    settings = replace(
        small, data=str(tmp_path), backbone_weights="none", model=replace(small.model, image_classes=True)
    )
    sample = AtlasTask(replace(settings, **sizes)).batches(None).load(0, np.random.default_rng(0))
    assert sample["image_labels"].unique().equal(labels.unique())
