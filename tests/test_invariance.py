"""A system's result does not change with a rigid motion, a unit or the order of rows, as far as it promises that."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import voxloom
from tests.mapping import fixtures as drive
from tests.register.scenes import assert_near, corner, random_pose
from tests.yards import TINY, write_yard, yard
from voxloom import Camera, Frame, Mesh, PointCloud
from voxloom.cli.main import main
from voxloom.datasets.simulated.aerial import UNSEEN_SEED, simulated_survey
from voxloom.datasets.simulated.rooms import Room
from voxloom.geometry.poses import move, pose_of

UTM = np.array([386341.853, 5819822.652, 34.5])
FOOT = 0.3048


def shuffled_rows(count, seed=0):
    return np.random.default_rng(seed).permutation(count)


def far_pose(seed):
    return pose_of(np.eye(3), UTM) @ random_pose(seed)


def heading(degrees):
    return pose_of(Rotation.from_euler("z", degrees, degrees=True).as_matrix(), UTM)


@pytest.fixture(scope="module")
def aerial():
    cloud = simulated_survey(UNSEEN_SEED + 100, "suburb", 4, 60)
    return voxloom.load("aerial"), cloud.select(cloud.fields["classification"] < 7)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yards")
    for seed in range(3):
        write_yard(folder / "data" / f"{seed}.ply", seed)
    flags = ["--data", folder / "data", "--out", folder / "run", "--steps", 40, "--optimizer.lr", 0.02, *TINY]
    assert main(["train", "minkunet-small", *map(str, flags)]) == 0
    return voxloom.load(folder / "run"), PointCloud(yard(9))


@pytest.fixture(scope="module", params=["aerial", "trained"])
def segmented(request):
    model, cloud = request.getfixturevalue(request.param)
    labels = model.predict(cloud)
    assert np.bincount(labels).max() < 0.8 * len(labels)
    return model, cloud, labels


def test_labels_follow_their_rows(segmented):
    model, cloud, labels = segmented
    rows = shuffled_rows(len(cloud))
    np.testing.assert_array_equal(model.predict(cloud.select(rows)), labels[rows])


@pytest.mark.parametrize("units", [(FOOT, FOOT), (0.001, 0.001), (1, FOOT)])
def test_labels_do_not_change_with_the_unit(segmented, units):
    model, cloud, labels = segmented
    lengths = (units[0], *units)
    scaled = PointCloud(cloud.xyz / lengths, None, cloud.fields, units[0], {"unit_lengths": lengths})
    stated = model.predict(PointCloud(scaled.xyz, None, cloud.fields), metres_per_unit=units)
    np.testing.assert_array_equal(model.predict(scaled), stated)
    assert np.mean(stated == labels) > 0.995  # Rounding may move a point across a voxel's face.


@pytest.mark.parametrize("degrees", [0, 37, 180])
def test_labels_hardly_change_with_place_and_heading(segmented, degrees):
    """The voxels fall elsewhere, and a network is only trained to ignore that."""
    model, cloud, labels = segmented
    assert np.mean(model.predict(replace(cloud, xyz=move(heading(degrees), cloud.xyz))) == labels) > 0.95


@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 0.001), (2, FOOT)])
def test_a_registration_follows_both_frames(seed, unit):
    source, target = (corner(np.random.default_rng(each), 3) for each in (0, 1))
    poses = random_pose(seed), far_pose(seed + 10)
    clouds = [move(pose, xyz)[shuffled_rows(len(xyz), seed)] for pose, xyz in zip(poses, (source, target), strict=True)]
    result = voxloom.register.align(clouds[0] / unit, clouds[1] / unit)
    assert result.ok, result.reason
    found = result.target_from_source.copy()
    found[:3, 3] *= unit
    assert_near(np.linalg.inv(poses[1]) @ found @ poses[0], np.eye(4), source, 0.005)


@pytest.fixture(scope="module")
def mapped():
    scans = [drive.DRIVE[index].scan.cloud.xyz for index in range(4)]
    return scans, voxloom.mapping.build_map(scans)


@pytest.mark.parametrize("change", ["rows", "mount", "unit"])
def test_a_map_follows_its_scans(mapped, change):
    scans, plain = mapped
    mount, unit = random_pose(3, reach=0) if change == "mount" else np.eye(4), FOOT if change == "unit" else 1
    scans = [xyz[shuffled_rows(len(xyz))] if change == "rows" else xyz for xyz in scans]
    found = voxloom.mapping.build_map([move(mount, xyz) / unit for xyz in scans])
    poses = np.linalg.inv(mount) @ found.poses @ mount
    poses[:, :3, 3] *= unit
    assert found.statuses == plain.statuses
    drive.assert_near(poses, plain.poses, metres=0.03, degrees=0.1)
    gaps = KDTree(plain.cloud.xyz).query(move(np.linalg.inv(mount), found.cloud.xyz * unit))[0]
    assert np.quantile(gaps, 0.95) < plain.voxel_size
    assert len(found.cloud) == pytest.approx(len(plain.cloud), rel=0.15)


@pytest.fixture(scope="module")
def fused():
    frames = list(Room(1, 64, 64)[:8])
    return frames, voxloom.reconstruct.fuse(frames, 0.05).mesh()


def reframed(frame, pose, unit):
    camera = frame.camera
    world_from_camera = pose @ camera.world_from_camera.numpy()
    world_from_camera[:3, 3] /= unit
    camera = Camera(camera.intrinsics, world_from_camera, camera.width, camera.height)
    return Frame(camera, frame.color, frame.depth / unit)


@pytest.mark.parametrize("change", ["order", "motion", "unit"])
def test_a_fused_surface_follows_its_frames(fused, change):
    frames, plain = fused
    pose, unit = far_pose(4) if change == "motion" else np.eye(4), FOOT if change == "unit" else 1
    frames = [reframed(frame, pose, unit) for frame in (frames[::-1] if change == "order" else frames)]
    xyz = move(np.linalg.inv(pose), voxloom.reconstruct.fuse(frames, 0.05 / unit).mesh().xyz * unit)
    tolerance = 0.05 if change == "motion" else 0.001  # A motion puts the surface on another grid.
    for ours, theirs in ((xyz, plain.xyz), (plain.xyz, xyz)):
        assert np.quantile(KDTree(theirs).query(ours)[0], 0.95) < tolerance


BOX = trimesh.creation.box((1.0, 0.7, 0.5))
PROBES = np.random.default_rng(0).uniform(-0.45, 0.45, (500, 3))


def fitted_distances(folder, pose, unit, rows):
    """(N,) metres from the probes to a field of the box in another frame, with its vertices in another order."""
    mesh = Mesh(move(pose, BOX.vertices)[rows] / unit, np.argsort(rows)[BOX.faces])
    voxloom.write_mesh(folder / "box.ply", mesh)
    flags = "--preset sdf-small --model.levels 3 --model.coarsest 8 --model.finest 32 --model.table-bits 13"
    flags += " --model.width 16 --samples.points 1024 --samples.pool 32768 --steps 200"
    assert main(["shape", "fit", str(folder / "box.ply"), "--out", str(folder / "run"), *flags.split()]) == 0
    with torch.no_grad():
        return np.asarray(voxloom.load(folder / "run")(move(pose, PROBES) / unit)) * unit


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fitted_distances(tmp_path_factory.mktemp("box"), np.eye(4), 1, np.arange(8))


@pytest.mark.parametrize(("shift", "unit"), [(UTM, FOOT), (np.zeros(3), 0.001)])
def test_a_field_does_not_change_with_place_unit_and_the_order_of_vertices(tmp_path, fitted, shift, unit):
    found = fitted_distances(tmp_path, pose_of(np.eye(3), shift), unit, shuffled_rows(8))
    assert np.abs(found - fitted).mean() < 0.001


def test_a_turned_shape_is_fitted_as_well(tmp_path, fitted):
    beyond = np.abs(PROBES) - BOX.extents / 2
    exact = np.linalg.norm(beyond.clip(min=0), axis=1) + beyond.max(axis=1).clip(max=0)
    turned = fitted_distances(tmp_path, far_pose(5), 1, np.arange(8))
    assert np.abs(turned - exact).mean() < 1.5 * np.abs(fitted - exact).mean() < 0.4 * np.abs(exact).mean()
