"""`segment` on a dataset writes what its benchmark's server takes."""

import json
import zipfile

import numpy as np
import pytest
import torch

from tests.datasets.segmentation.test_layouts import put, write_nuscenes, write_scannet
from tests.yards import contents, train, write_yard, yard
from voxloom.datasets.segmentation.submissions import find_submission
from voxloom.engine.model_file import read_model, write_model

TEST = [str(number) for number in range(11, 22)]


@pytest.fixture
def model_of(cli, tmp_path):
    """A model of two named classes that always gives the second."""
    for seed in range(2):
        write_yard(tmp_path / f"yards/{seed}.ply", seed)
    assert train(cli, tmp_path / "yards", tmp_path / "run", "--features", "height").code == 0

    def make(*names):
        card, weights = read_model(tmp_path / "run")
        weights["classifier.bias"] = torch.tensor([0, 1e6])
        write_model(tmp_path / "model.safetensors", weights, card | {"classes": names})
        return tmp_path / "model.safetensors"

    return make


def write_sweeps(root, *sequences):
    points = np.c_[yard(count=300), np.ones(len(yard(count=300)))].astype(np.float32)
    points[5] = np.nan
    for name in sequences:
        for frame in range(2):
            put(root / f"sequences/{name}/velodyne/00000{frame}.bin", points.tobytes())
    return len(points)


def submit(cli, model, data, out, *flags):
    result = cli("segment", model, data, "--out", out, "--metres-per-unit", 1, "--up", "z", *flags)
    assert result.code == 0 and "submission.zip" in result.out, result.err
    with zipfile.ZipFile(out / "submission.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_each_benchmark_gets_its_names_and_numbers(cli, model_of, tmp_path):
    count = write_sweeps(tmp_path / "kitti", "00", "08", *TEST)
    before = contents(tmp_path / "kitti")
    files = submit(cli, model_of("car", "road"), tmp_path / "kitti", tmp_path / "a")
    folders = ["sequences/", *(f"sequences/{name}/{rest}" for name in TEST for rest in ("", "predictions/"))]
    labels = [f"sequences/{name}/predictions/00000{frame}.label" for name in TEST for frame in range(2)]
    assert files == dict.fromkeys(folders, b"") | dict.fromkeys(labels, np.full(count, 40, "<u4").tobytes())
    assert contents(tmp_path / "kitti") == before

    files = submit(cli, model_of("barrier", "car"), write_nuscenes(tmp_path / "nuscenes"), tmp_path / "b")
    assert files["lidarseg/mini_val/d1_lidarseg.bin"] == bytes([4] * 20) and len(files) == 5
    assert json.loads(files["mini_val/submission.json"])["meta"]["use_lidar"] is True

    files = submit(cli, model_of("wall", "desk"), write_scannet(tmp_path / "scannet"), tmp_path / "c", "--split", "val")
    assert files == {"scene0011_00.txt": b"14\n" * 8}


def test_a_submission_is_refused_unless_it_is_whole_and_of_the_right_classes(cli, model_of, tmp_path):
    write_sweeps(tmp_path / "kitti", "08")
    command = ["segment", model_of("car", "shed"), tmp_path / "kitti", "--out", tmp_path / "out"]
    assert "no class shed" in cli(*command).err
    model_of("car", "road")
    assert "no scans of its test split" in cli(*command, "--split", "test").err
    assert "labels alone" in cli(*command, "--confidence").err
    put(tmp_path / "kitti/sequences/08/velodyne/000001.bin", b"cut")
    result = cli(*command, "--keep-going", "--metres-per-unit", 1)
    assert result.code == 2 and "000001.bin" in result.err and not (tmp_path / "out/submission.zip").exists()
    assert (tmp_path / "out/sequences/08/predictions/000000.label").exists()
    write_sweeps(tmp_path / "kitti", "11")
    result = cli(*command, "--metres-per-unit", 1)
    assert "lacks 10 sequences" in result.err and not (tmp_path / "out/submission.zip").exists()


def test_one_sequence_is_an_ordinary_folder_unless_a_split_is_named(tmp_path):
    write_sweeps(tmp_path, "08")
    assert find_submission(tmp_path / "sequences/08") is None
    assert len(find_submission(tmp_path / "sequences/08", "val").names) == 2


def test_the_test_split_of_nuscenes_comes_from_its_own_tables(tmp_path):
    (write_nuscenes(tmp_path) / "v1.0-mini").rename(tmp_path / "v1.0-test")
    names = find_submission(tmp_path).names
    assert names[tmp_path / "samples/LIDAR_TOP/2.pcd.bin"] == "lidarseg/test/d2_lidarseg.bin" and len(names) == 4
