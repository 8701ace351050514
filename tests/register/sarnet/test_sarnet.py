"""SARNet: its data, its parts, and training it."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

import voxloom
from tests.processes import assert_survives_a_kill
from tests.register.scenes import assert_near, street
from voxloom.datasets.registration.layouts import open_pairs, simulated_places
from voxloom.datasets.registration.places import unseen
from voxloom.datasets.simulated.lidar import Lidar
from voxloom.datasets.simulated.street_pairs import street_pair
from voxloom.datasets.simulated.streets import CLASSES
from voxloom.engine.metrics_logger import read_records
from voxloom.geometry.poses import move
from voxloom.io.text.poses import write_kitti_poses
from voxloom.register.sarnet import losses
from voxloom.register.sarnet.evaluation import summarise
from voxloom.register.sarnet.layers import range_and_height
from voxloom.register.sarnet.matcher import Matcher
from voxloom.register.sarnet.network import SARNet
from voxloom.register.sarnet.protocol import PairMaker, ProtocolSettings
from voxloom.register.sarnet.settings import NetworkSettings

TINY = ["--model.stages", "8,8", "--model.blocks", "16", "--model.width", "16", "--model.neighbours", "4"]
TINY += ["--model.keypoints", "64", "--protocol.points", "256", "--validation-pairs", "4", "--simulated", "0"]
SOFT = ["--model.invariant", "false", "--model.level", "true", "--model.consensus", "0", "--labels", "mixed"]
SOFT += ["--model.within-classes", "true", "--model.iterations", "3", "--model.reach", "8", "--model.repeats", "5"]
"""The paper's way to a pose, whose gradient passes through soft matches and an SVD."""
CAMERA_FROM_LIDAR = np.array([[0, -1, 0, 0.1], [0, 0, -1, 0.2], [1, 0, 0, -0.3], [0, 0, 0, 1]])
SMALL_LIDAR = Lidar(beams=16, columns=240)


@pytest.fixture(scope="module")
def kitti(tmp_path_factory):
    """Frames 0 and 3 of three simulated drives, with the camera's poses."""
    folder = tmp_path_factory.mktemp("drives")
    for sequence in (0, 1, 8):
        later, first, pose = street_pair(sequence, SMALL_LIDAR, apart=4.0)
        root = folder / f"sequences/{sequence:02d}"
        for name in ("velodyne", "labels"):
            (root / name).mkdir(parents=True)
        for frame, scan in ((0, first), (3, later)):
            np.c_[scan.cloud.xyz, scan.cloud.fields["intensity"]].astype("<f4").tofile(
                root / f"velodyne/{frame:06d}.bin"
            )
            CLASSES.to_ids(scan.labels, 0).astype("<u4").tofile(root / f"labels/{frame:06d}.label")
        lidar_poses = np.array([np.eye(4), np.eye(4), np.eye(4), pose])
        write_kitti_poses(root / "poses.txt", CAMERA_FROM_LIDAR @ lidar_poses @ np.linalg.inv(CAMERA_FROM_LIDAR))
        (root / "calib.txt").write_text("Tr: " + " ".join(map(str, CAMERA_FROM_LIDAR[:3].ravel())))
    return folder


def make(data, mode, augment=False, **settings):
    dataset = open_pairs(str(data), "places")
    maker = PairMaker(dataset, dataset.train, (mode,), ProtocolSettings(**settings), augment=augment)
    pair = maker(0, np.random.default_rng(0))
    gaps, rows = cKDTree(pair.target).query(move(pair.target_from_source, pair.source))
    return pair, gaps, pair.target_labels[rows], np.array(dataset.movable)[pair.source_labels]


def test_clean_pairs_correspond_point_for_point_but_for_what_moves(kitti):
    pair, gaps, labels, movable = make(kitti, "clean", points=1000, moving=1.0)
    assert pair.source.shape == pair.target.shape == (1000, 3)
    assert gaps[~movable].max() < 1e-4 < gaps[movable].min()
    assert np.array_equal(labels[~movable], pair.source_labels[~movable])
    assert np.abs(move(pair.target_from_source, pair.source) - pair.target).mean() > 1


@pytest.mark.parametrize(("mode", "count"), [("jitter", 2000), ("crop", 1400), ("poses", 2000)])
@pytest.mark.parametrize("augment", [False, True])
def test_other_pairs_overlap_under_their_pose_with_their_labels(kitti, mode, count, augment):
    pair, gaps, labels, _ = make(kitti, mode, augment, points=2000, noise=1e-4, moving=0.0)
    assert np.linalg.det(pair.target_from_source) == pytest.approx(1, abs=1e-5)
    assert len(pair.source) == len(pair.target_labels) == count
    assert 0 < np.quantile(gaps, 0.3) < 0.3 and (labels == pair.source_labels)[gaps < 0.2].mean() > 0.9


def test_the_crop_and_the_sectors_keep_what_their_settings_say(kitti):
    assert len(make(kitti, "crop", points=1000, crop=0.4)[0].source) == 400
    pair = make(kitti, "sectors", points=4000, sector=120, stagger=60, degrees=0, metres=0)[0]
    source, target = (set(np.degrees(np.arctan2(xyz[:, 1], xyz[:, 0])) // 5) for xyz in (pair.source, pair.target))
    assert 24 <= len(source) <= 26 and 24 <= len(target) <= 26 and 12 <= len(source & target) <= 14
    assert np.quantile(cKDTree(pair.target).query(move(pair.target_from_source, pair.source))[0], 0.1) < 0.3


def test_simulated_pairs_are_mixed_in_from_far_apart_with_the_datasets_classes(kitti):
    data = open_pairs(str(kitti), "places")
    settings, simulated = ProtocolSettings(points=3000, degrees=0, metres=0), simulated_places(1, data.classes)
    maker = PairMaker(data, data.train, ("poses",), settings, simulated=simulated, mixed=0.5)
    pairs = [maker(0, np.random.default_rng(seed)) for seed in range(8)]
    far = [pair for pair in pairs if np.linalg.norm(pair.target_from_source[:3, 3]) > 5.9]
    assert 0 < len(far) < len(pairs)
    for pair in far:
        gaps, rows = cKDTree(pair.target).query(move(pair.target_from_source, pair.source))
        assert (
            np.quantile(gaps, 0.3) < 0.4 and (pair.target_labels[rows] == pair.source_labels)[gaps < 0.2].mean() > 0.9
        )
        assert data.classes.index("building") in pair.source_labels


def test_jitter_is_a_share_of_the_diagonal(kitti):
    quiet, noisy = (make(kitti, "jitter", noise=noise)[0].target for noise in (0.0, 0.01))
    assert (noisy - quiet).std() == pytest.approx(1.02, rel=0.02)


def test_splits(kitti):
    places, paper = open_pairs(str(kitti), "places"), open_pairs(str(kitti), "paper")
    assert [place.name for place in places.test] == ["08/000000", "08/000003"] and len(places.train) == 4
    assert [place.name[3:] for place in (*paper.train, *paper.test)] == ["000000"] * 3 + ["000003"] * 3
    assert not any(place.has_pair for place in paper.train), "a pair must not reach into another split"
    assert np.flatnonzero(places.movable).tolist() == [1, 4, 5, 6, 7, 8]


def test_nuscenes_has_the_intended_classes_and_the_lidars_poses(tmp_path):
    quarter, tables = [0.5**0.5, 0, 0, 0.5**0.5], {name: [] for name in ("sample_data", "lidarseg", "ego_pose")}
    for index, scene in enumerate(["scene-0061", "scene-0061", "scene-0103"]):
        token = str(index)
        np.arange(1, 21, dtype="<f4").tofile(tmp_path / f"{token}.pcd.bin")
        np.array([17, 2, 30, 29], np.uint8).tofile(tmp_path / f"{token}.bin")
        links = {"sample_token": scene, "ego_pose_token": token, "calibrated_sensor_token": "top"}
        tables["sample_data"].append({"token": token, "timestamp": index, "filename": f"{token}.pcd.bin", **links})
        tables["lidarseg"].append({"token": token, "sample_data_token": token, "filename": f"{token}.bin"})
        tables["ego_pose"].append({"token": token, "rotation": [1, 0, 0, 0], "translation": [5 * index, 0, 0]})
    tables["scene"] = [{"token": name, "name": name} for name in ("scene-0061", "scene-0103")]
    tables["sample"] = [{"token": row["name"], "scene_token": row["name"]} for row in tables["scene"]]
    tables["calibrated_sensor"] = [{"token": "top", "rotation": quarter, "translation": [1, 0, 2]}]
    (tmp_path / "v1.0-mini").mkdir()
    for name, rows in tables.items():
        (tmp_path / f"v1.0-mini/{name}.json").write_text(json.dumps(rows))
    data = open_pairs(str(tmp_path), "places")
    source, _, pose = data.train[0].pair(np.random.default_rng(0))
    assert (len(data.train), len(data.test), len(data.classes)) == (2, 1, 14)
    assert source.read().labels.tolist() == [1, 3, 13, 0] and np.flatnonzero(data.movable).tolist() == [
        1,
        2,
        3,
        4,
        5,
        7,
    ]
    np.testing.assert_allclose(pose[:3, 3], [0, -5, 0], atol=1e-9)
    names = {data.classes[label] for label in simulated_places(1, data.classes)[0].read().labels}
    assert {"vehicle", "driveable", "manmade"} <= names and "unlabelled" not in names


def test_keypoints_weigh_classes_by_size_and_skip_movable_and_unshared_ones():
    network = SARNet(NetworkSettings(stages=(4,), blocks=(4,), width=4), [False, True, False, False])
    labels = torch.tensor([[0, 0, 1, 2, 3], [0, 1, 1, 3, 3]])
    assert network.keypoint_weights(labels).tolist() == [[2, 2, 0, 0, 1], [1, 0, 0, 2, 2]]


def test_range_and_height_survive_a_tilt_and_a_shift():
    level = street(0)[1][::20]
    tilted = Rotation.from_euler("xyz", [40, -30, 170], degrees=True).apply(level) + np.array([5, -4, 3])
    first, second = range_and_height(torch.tensor(np.stack([level, tilted]), dtype=torch.float32))
    torch.testing.assert_close(first, second, atol=1e-3, rtol=0)
    assert np.corrcoef(first[:, 1], level[:, 2])[0, 1] > 0.9


def test_partners_are_of_the_same_class():
    source, target, labels = torch.randn(1, 4, 3), torch.randn(1, 4, 3), torch.tensor([[0, 1, 2, 3], [2, 0, 1, 4]])
    matches = Matcher(NetworkSettings(blocks=(8,), width=8, neighbours=2), 2, 5, 0.0)(
        source, target, labels, torch.randn(2, 4, 2)
    )
    torch.testing.assert_close(matches.partners[0, :3], target[0, [1, 2, 0]])
    assert matches.confidence[0, 3] == 0 and (matches.confidence[0, :3] > 0).all()


def test_losses_and_scores_by_hand():
    poses = [torch.eye(4)[None].clone() for _ in range(2)]
    poses[0][0, 0, 3], poses[1][0, 1, 3] = 6, 3
    assert losses.registration_loss(poses, torch.eye(4)[None], torch.randn(1, 9, 3)) == pytest.approx(0.5 * 2 + 1)
    total = losses.balanced(torch.tensor(2.0), torch.tensor(3.0), torch.tensor([0.5, 1.0]).log())
    assert total == pytest.approx(2 / 0.25 + 3 + 2 * np.log(0.5))
    scores = summarise([(1.0, 0.5), (2.0, 0.1), (0.5, 0.1), (4.5, 1.3)], (2.0, 5.0), (0.5, 2.0))
    assert (scores["recall"], scores["recall_5deg_200cm"], scores["rotation_degrees"]) == (0.5, 1.0, 2.0)
    assert (scores["solved_rotation_degrees"], scores["solved_rotation_degrees_std"]) == (0.75, 0.25)


def test_it_learns_is_scored_and_registers_files(cli, kitti, tmp_path):
    run, table = tmp_path / "run", tmp_path / "pairs.csv"
    flags = ["--modes", "clean", "--steps", 60, "--optimizer.lr", 0.01, "--every.log", 15, "--out", run, *SOFT]
    assert cli("train", "sarnet-small", *TINY, "--data", kitti, *flags).code == 0
    first, *_, last = (record for record in read_records(run) if record["phase"] == "train")
    assert last["registration"] < 0.7 * first["registration"] and last["segmentation"] < 0.9 * first["segmentation"]

    result = cli(
        "evaluate",
        run,
        "--data",
        kitti,
        "--mode",
        "clean",
        "--pairs",
        6,
        "--threshold-degrees",
        20,
        "--threshold-metres",
        9,
        "--csv",
        table,
        "--json",
    )
    metrics, rows = json.loads(result.out)["metrics"], list(csv.DictReader(table.read_text().splitlines()))
    assert metrics["rotation_degrees"] < 10, "doing nothing is off by about 45 degrees"
    assert len(rows) == 24 and {row["scan"][:2] for row in rows} == {"08"}
    for variant in ("predicted", "predicted_refined", "given", "given_refined"):
        solved = [int(row["solved"]) for row in rows if row["variant"] == variant]
        assert metrics[f"{variant}/recall"] == pytest.approx(np.mean(solved))
    assert "held out" in cli("evaluate", run, "--data", kitti / "sequences/00").err
    assert json.loads(cli("evaluate", run, "--data", kitti, "--pairs", 1, "--json").out)["mode"] == "poses"

    source, target, truth, *_ = street(0)
    voxloom.write_points(tmp_path / "a.ply", source)
    voxloom.write_points(tmp_path / "b.ply", target)
    result = cli("register", tmp_path / "a.ply", tmp_path / "b.ply", "--model", run, "--device", "cpu", "--json")
    assert_near(np.array(json.loads(result.out)["target_from_source"]), truth, source, 0.05)
    model = voxloom.load(run)
    near, far = model.predict(source + 100, target + 100), model.predict(source + 5e6, target + 5e6)
    np.testing.assert_allclose(move(far, source + 5e6) - 5e6, move(near, source + 100) - 100, atol=0.01)


def test_what_trained_a_model_or_its_parent_is_never_scored(cli, kitti, tmp_path):
    parent, child, table = tmp_path / "parent", tmp_path / "child", tmp_path / "pairs.csv"
    train = ["train", "sarnet-small", *TINY, "--data", kitti, "--steps", 1]
    assert cli(*train, "--split", "paper", "--out", parent).code == 0
    assert cli(*train, "--init", parent, "--out", child).code == 0
    assert cli("evaluate", child, "--data", kitti, "--pairs", 2, "--csv", table).code == 0
    assert {row["scan"] for row in csv.DictReader(table.read_text().splitlines())} == {"08/000003"}
    assert "08/000003 of" in (child / "report.html").read_text()
    shutil.copytree(kitti / "sequences/00", tmp_path / "renamed/sequences/08")
    result = cli("evaluate", child, "--data", tmp_path / "renamed")
    assert result.code == 2 and "held out" in result.err


def test_a_seen_scan_is_not_the_other_half_of_a_pair(kitti):
    first, second = open_pairs(str(kitti), "places").test
    assert second.has_pair and [place.has_pair for place in unseen([first, second], {first.fingerprint})] == [False]


def test_the_published_size_takes_a_step(cli, kitti):
    flags = ["--protocol.points", 512, "--model.keypoints", 32, "--batch-size", 1, "--validation-pairs", 1]
    assert cli("train", "sarnet", "--data", kitti, "--dry-run", "--workers", 0, *flags).code == 0


def test_the_published_preset_takes_the_options_of_the_small_one(cli, kitti):
    flags = ["--model.no-match", "true", "--model.sampling", "class", "--model.invariant", "true", "--matching", 1]
    flags += ["--modes", "sectors", "--simulated", 0.1, "--movable", "person", "--labels", "predicted"]
    result = cli("train", "sarnet", *TINY, "--data", kitti, "--dry-run", "--workers", 0, "--batch-size", 1, *flags)
    assert result.code == 0, result.err


def test_without_poses_it_trains_and_is_scored_on_single_scans_and_says_so(cli, kitti, tmp_path):
    data = shutil.copytree(kitti, tmp_path / "data", ignore=shutil.ignore_patterns("poses.txt"))
    flags = ["--data", data, "--steps", 1, "--movable", "pole", "--out", tmp_path / "run"]
    result = cli("train", "sarnet-small", *TINY, *flags)
    assert result.code == 0 and "cut from single scans" in result.err
    model = voxloom.load(tmp_path / "run")
    assert np.array(model.classes)[model.network.movable.numpy()].tolist() == ["pole"]
    result = cli("evaluate", tmp_path / "run", "--data", data, "--pairs", 1, "--json")
    assert json.loads(result.out)["mode"] == "clean" and "says little" in result.err
    assert cli("evaluate", tmp_path / "run", "--data", data, "--mode", "sectors").code == 2


def test_every_mode_trains_on_the_simulator(cli):
    flags = [
        "--modes",
        "clean",
        "jitter",
        "crop",
        "poses",
        "sectors",
        "--batch-size",
        4,
        "--data",
        "simulated:2",
        "--dry-run",
    ]
    assert cli("train", "sarnet-small", *TINY, *flags).code == 0


def test_data_that_cannot_be_used(cli, kitti, tmp_path):
    for flags, message in (
        (["--data", tmp_path], "neither SemanticKITTI nor nuScenes"),
        (["--data", kitti / "sequences/08"], "no training scans"),
        (["--data", kitti, "--split", "paper", "--modes", "poses"], "no two nearby scans"),
        (["--data", kitti, "--movable", "cars"], "Did you mean 'car'"),
        (["--data", kitti, "--matching", 0], "loss on matches"),
    ):
        result = cli("train", "sarnet-small", *flags, "--dry-run")
        assert result.code == 2 and message in result.err


def test_training_survives_a_kill(kitti, tmp_path):
    flags = ["--data", kitti, "--modes", "jitter", "poses", "--steps", 12, "--every.save", 1]
    assert_survives_a_kill(["train", "sarnet-small", *TINY, *flags], tmp_path)
