"""Registration without training."""

import numpy as np
import pytest
import torch

import voxloom
from tests.register.scenes import (
    assert_near,
    ball,
    box,
    corner,
    displaced,
    hills,
    pebble,
    random_pose,
    street,
    swept_corridor,
)
from voxloom import InputError, Mesh, PointCloud
from voxloom.geometry.poses import move
from voxloom.io.text.poses import read_lidar_poses, read_pair_log, read_pose
from voxloom.register import align
from voxloom.register.classes import movable_classes, without
from voxloom.register.classical.gicp import refine
from voxloom.register.classical.surface import prepare
from voxloom.register.classical.verify import verify

UTM = np.array([386341.853, 5819822.652, 34.5])


def assert_refused(result, words):
    assert not result.ok and 0 <= result.confidence < 0.5 and words in result.reason
    assert_near(result.target_from_source, result.target_from_source, np.zeros((1, 3)), 1)


@pytest.mark.parametrize("seed", range(2))
def test_a_tumbled_street(seed):
    source, target, truth, *_ = street(seed)
    source, undo = displaced(source, seed)
    result = voxloom.register.align(source, torch.from_numpy(target).float())
    assert result.ok and 0.5 < result.confidence <= 1
    assert_near(result.target_from_source, truth @ undo, source, 0.02)


def test_two_sides_of_a_small_object():
    rng = np.random.default_rng(0)
    first, second = pebble(rng), pebble(rng)
    source, undo = displaced(first[first[:, 0] > -0.01], 1, 0.3)
    result = align(source, second[second[:, 1] > -0.01])
    assert result.ok
    assert_near(result.target_from_source, undo, source, 2e-4)


@pytest.mark.parametrize("count", [200, 1000, 8000])
def test_a_shuffled_copy_of_points_that_fill_a_volume(count):
    target = np.random.default_rng(count).random((count, 3))
    source, undo = displaced(target[::-1], 0)
    result = align(source, target)
    assert result.ok
    assert_near(result.target_from_source, undo, source, 1e-3)


def test_a_piece_is_found_in_the_whole_either_way_round():
    source, target, truth, *_ = street(0)
    piece, undo = displaced(source[np.linalg.norm(source[:, :2] - [0, 7], axis=1) < 10], 2)
    forth, back = align(piece, target), align(target, piece)
    assert forth.ok and back.ok
    for pose in (forth.target_from_source, np.linalg.inv(back.target_from_source)):
        assert_near(pose, truth @ undo, piece, 0.05)


def test_georeferenced_clouds_keep_their_precision():
    source, target, truth, *_ = street(0)
    result = align(source + UTM, target + UTM[[1, 0, 2]])
    assert result.ok
    assert np.abs(result.apply(source + UTM) - UTM[[1, 0, 2]] - move(truth, source)).mean() < 0.01


def test_invalid_rows_and_threads_change_nothing():
    source, target, *_ = street(1)
    clean = align(source, target)
    torch.set_num_threads(3)
    dirty = align(np.r_[np.zeros((5000, 3)), source, [[np.nan, 1, 1], [np.inf, 0, 0]]], np.r_[target, np.zeros((9, 3))])
    np.testing.assert_allclose(dirty.target_from_source, clean.target_from_source, atol=1e-9)


def test_stray_points_far_away_do_not_set_the_scale():
    source, target, truth, *_ = street(1)
    result = align(np.r_[[[1e7, 0, 0], [3e38, 0, -3e38]], source], np.r_[target, [[0, -9999, 0]]])
    assert result.ok
    assert_near(result.target_from_source, truth, source, 0.02)


def test_different_streets_do_not_overlap():
    assert_refused(align(street(0)[0], street(1)[1]), "No overlap")


def test_corners_of_two_rooms_are_told_apart_by_their_furniture():
    rng = np.random.default_rng(0)
    source, undo = displaced(corner(rng, 1), 0)
    assert_refused(align(source, corner(rng, 5, (5, 4.5, 2.6))), "any other corner")
    part = corner(rng, 1)
    result = align(source, part[part[:, 0] < 1.5])
    assert result.ok
    assert_near(result.target_from_source, undo, source, 0.01)


@pytest.mark.parametrize("size", [(1, 1, 1), (10, 10, 4)])
def test_noise_does_not_overlap_other_noise(size):
    assert_refused(align(*np.random.default_rng(0).random((2, 1500, 3)) * size), "No overlap")


def test_gentle_terrain_holds_a_pose_but_fits_no_other_terrain():
    rng = np.random.default_rng(0)
    first, second = hills(rng, 6), hills(rng, 6)
    source, undo = displaced(first[first[:, 0] < 6], 0)
    result = align(source, second[second[:, 0] > -6])
    assert result.ok
    assert_near(result.target_from_source, undo, source, 0.02)
    assert not align(source, hills(rng, 16)).ok


def test_a_few_far_patches_do_not_make_a_scene_look_loose():
    rng = np.random.default_rng(0)
    target = np.r_[pebble(rng, 6000), *(0.03 * pebble(rng, 8) + place for place in 5 * np.eye(3))]
    source, undo = displaced(target, 0)
    result = align(source, target)
    assert result.ok
    assert_near(result.target_from_source, undo, source, 1e-3)


def test_a_scan_lands_on_a_model_that_has_only_its_corners_for_vertices():
    vertices = np.array([[0, 0, 0], [3, 0, 0], [0.6, 2, 0], [1.9, 0.5, 1.2]])
    faces, rng = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]]), np.random.default_rng(0)
    scan = np.concatenate([rng.dirichlet([1, 1, 1], 2500) @ vertices[face] for face in faces])
    source, undo = displaced(scan, 0)
    result = align(source, Mesh(vertices, faces))
    assert result.ok
    assert_near(result.target_from_source, undo, source, 0.005)


SLIDING = {
    "plane": lambda rng: rng.uniform(-5, 5, (8000, 3)) * [1, 1, 0],
    "rough plane": lambda rng: rng.uniform(-5, 5, (8000, 3)) * [1, 1, 0.005],
    "line": lambda rng: rng.uniform(-5, 5, (2000, 1)) * [1, 2, 3],
    "corridor": lambda rng: box(rng, (30, 2, 3), axes=(1, 2), density=60, noise=0.01),
    "swept corridor": swept_corridor,
    "swept ground": lambda rng: swept_corridor(rng, walls=False),
    "ball": ball,
    "bare room": lambda rng: box(rng, (6, 4, 3), density=200),
}


@pytest.mark.parametrize("name", SLIDING)
@pytest.mark.parametrize("copied", [False, True])
def test_geometry_that_does_not_fix_the_pose(name, copied):
    rng = np.random.default_rng(0)
    target = SLIDING[name](rng)
    source = displaced(target, 0)[0] if copied else SLIDING[name](rng)
    assert_refused(align(source, target), "does not fix the pose")


def test_furniture_or_an_initial_pose_settles_a_symmetric_room():
    rng = np.random.default_rng(0)
    bare = [box(rng, (6, 4, 3), density=200) for _ in range(2)]
    furnished = [np.r_[room, box(rng, (1.6, 0.8, 0.9), (1.5, 1.0, -1.05), density=200)] for room in bare]
    nudge = np.eye(4)
    nudge[:3, 3] = 0.2
    for (source, target), guess in ((furnished, None), (bare, nudge)):
        source, undo = displaced(source, 3)
        result = align(source, target, initial=None if guess is None else guess @ undo)
        assert result.ok
        assert_near(result.target_from_source, undo, source, 0.01)
    assert_refused(align(source, target, hint=undo), "symmetric")


def test_a_wrong_initial_pose_is_abandoned_unless_the_search_is_local():
    source, target, truth, *_ = street(0)
    assert not align(source, target, initial=random_pose(0), local=True).ok
    result = align(source, target, initial=random_pose(0))
    assert result.ok and result.method != "initial pose"
    assert_near(result.target_from_source, truth, source, 0.02)


@pytest.mark.parametrize("points", [np.empty((0, 3)), np.eye(3), np.full((500, 3), np.nan), np.ones((500, 3))])
def test_too_few_points(points):
    assert_refused(align(points, street(0)[1]), "Too few points: the source")
    assert_refused(align(street(0)[1], points), "Too few points: the target")


@pytest.mark.parametrize(("factor", "words"), [(1000, "in millimetres and the target in metres"), (1 / 0.3048, "feet")])
def test_undeclared_units_are_named(factor, words):
    source, target, *_ = street(0)
    result = align(source * factor, target)
    assert_refused(result, "different units")
    assert words in result.reason


@pytest.mark.parametrize("target_in_feet", [False, True])
def test_declared_units_are_converted_unless_the_numbers_agree_as_they_are(target_in_feet):
    source, target, truth, *_ = street(0)
    unit = 0.3048 if target_in_feet else 1.0
    result = align(PointCloud(source / 0.3048, metres_per_unit=0.3048), target / unit)
    assert result.ok and result.source_scale == pytest.approx(0.3048 / unit)
    assert np.abs(result.apply(source / 0.3048) * unit - move(truth, source)).mean() < 0.01


def test_labels_leave_out_what_moved():
    """A large body that moved on its own outweighs the small one that stayed."""
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [4000, 16_000])
    target = np.r_[pebble(rng, 4000), 2 * pebble(rng, 16_000) * [1, -1, 1] + 0.3]
    source, undo = displaced(target + 0.1 * labels[:, None], 0)
    kept = without(labels, ("rock", "truck"), movable_classes(("rock", "truck")))
    assert_near(align(source, target, source_labels=kept, target_labels=kept).target_from_source, undo, source, 1e-3)
    assert np.abs(align(source, target).apply(source) - target)[labels == 1].max() < 0.01


def test_points_match_only_within_a_class():
    """Two identical bodies, which only their classes tell apart."""
    rng = np.random.default_rng(0)
    target, labels = np.r_[pebble(rng, 8000), pebble(rng, 8000) + 0.3], np.repeat([0, 1], 8000)
    source = pebble(rng, 8000)
    assert_refused(align(source, target), "repeats")
    result = align(source, target, source_labels=np.ones(8000, int), target_labels=labels)
    assert result.ok and np.abs(result.apply(source) - source - 0.3).max() < 1e-3


def test_movable_classes_go_by_whole_words():
    names = ("carpet", "other-vehicle", "construction_vehicle", "Cars", "bush", "terrain", "bicyclist", "wall")
    assert movable_classes(names) == ["other-vehicle", "construction_vehicle", "Cars", "bicyclist"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source_labels": np.zeros(3, int)}, "both"),
        ({"source_labels": np.zeros(2, int), "target_labels": np.zeros(3, int)}, "one for each row"),
        ({"voxel_size": 0}, "positive"),
        ({"initial": np.eye(3)}, "4x4"),
        ({"initial": np.eye(4), "hint": np.eye(4)}, "only one"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        align(np.eye(3), np.eye(3), **options)


def test_prepared_surfaces_can_be_refined_and_verified():
    source, target, truth, *_ = street(2)
    ours, theirs, along = prepare(source, 0.4), prepare(target, 0.4), np.eye(4)
    along[0, 3] = 0.6
    near, slid = refine(ours, theirs, np.array([along, np.linalg.matrix_power(along, 25)]) @ truth)
    assert_near(near, truth, source, 0.03)
    assert verify(ours, theirs, near).trusted and not verify(ours, theirs, slid).trusted


def test_no_poses_are_refined_without_an_empty_rotation(monkeypatch):
    """SciPy before 1.15.1 refuses one."""
    monkeypatch.delattr("voxloom.register.classical.gicp.Rotation")
    surface = prepare(street(0)[0], 1.0)
    assert refine(surface, surface, np.empty((0, 4, 4))).shape == (0, 4, 4)


def valid_points(path):
    cloud = voxloom.read_points(path)
    return cloud.xyz[cloud.valid]


def test_real_rooms_and_lidars(real_data):
    rooms, lidar, drive = (
        real_data / name for name in ("pairs/3dmatch", "pairs/small-gicp", "semantickitti/sequences/01")
    )
    poses = read_lidar_poses(drive)
    for source, target, truth, distance in (
        (rooms / "cloud_bin_4.ply", rooms / "cloud_bin_0.ply", read_pair_log(rooms / "gt.log")[0, 4], 0.06),
        (lidar / "source.ply", lidar / "target.ply", read_pose(lidar / "T_target_source.txt"), 0.1),
        (drive / "velodyne/000009.bin", drive / "velodyne/000000.bin", np.linalg.inv(poses[0]) @ poses[9], 0.2),
    ):
        moved, undo = displaced(valid_points(source), 0)
        result = align(moved, valid_points(target))
        assert result.ok
        assert_near(result.target_from_source, truth @ undo, moved, distance)
    assert not align(valid_points(lidar / "source.ply"), valid_points(drive / "velodyne/000000.bin")).ok
