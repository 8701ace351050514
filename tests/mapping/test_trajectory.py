import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tests.mapping.fixtures import DRIVE, LAP, assert_near, clouds, true_poses
from voxloom import NoResultError, PointCloud
from voxloom.datasets.simulated.lidar import Lidar, Solid
from voxloom.geometry.poses import move
from voxloom.io.text.poses import read_lidar_poses
from voxloom.mapping import build_map
from voxloom.mapping.demo import trajectory_error
from voxloom.mapping.front_end import FrontEnd
from voxloom.mapping.loop_closure import LoopCloser
from voxloom.mapping.pose_graph import Edge, optimise
from voxloom.mapping.scans import Scans
from voxloom.mapping.trajectory import find_trajectory, solve


def rigid(turn, shift):
    return np.r_[np.c_[Rotation.from_rotvec(turn).as_matrix(), shift], [[0, 0, 0, 1]]]


def test_closing_a_loop_takes_out_the_drift_of_a_miscalibrated_scanner(sweeps):
    # Points ahead lie a little too far left, so odometry turns by a little more at every step.
    bent = [(xyz := cloud.xyz) + np.outer(0.0002 * xyz[:, 0] ** 2, [0, 1, 0]) for cloud in clouds(sweeps)]
    closed, open_ = (find_trajectory(Scans(bent), loop_closure=closing) for closing in (True, False))
    truth = true_poses(range(len(sweeps)))
    assert closed.loops and all(b - a > LAP / 2 for a, b in closed.loops) and not open_.loops
    assert trajectory_error(open_.poses, truth) > 0.2
    assert trajectory_error(closed.poses, truth) < 0.7 * trajectory_error(open_.poses, truth)
    assert_near(closed.poses[LAP : LAP + 1], truth[LAP : LAP + 1], metres=0.2, degrees=1.0)


def test_a_second_lap_is_tied_to_the_first_and_adds_hardly_any_submaps(sweeps):
    again = [DRIVE[index] for index in range(len(sweeps), LAP + 25)]
    front_end, loop_closer, scans, counts = FrontEnd(LAP + 25), LoopCloser(), Scans(clouds(sweeps + again)), []
    for index in range(len(scans)):
        loop_closer.add(index, *front_end.add(index, scans.read(index)), front_end.odometry)
        counts.append(len(loop_closer.submaps))
    assert counts[-1] - counts[LAP] <= 2 < counts[24] - 4
    assert_near(solve(front_end, loop_closer, {}).poses, true_poses(range(LAP + 25)), metres=0.2, degrees=0.5)


def test_a_gap_is_bridged_and_a_scan_of_nothing_known_gets_no_pose(sweeps):
    kept = [0, 1, 2, 3, 10, 11, 12, 13]
    scans = clouds([sweeps[index] for index in kept])
    scans.insert(6, np.random.default_rng(0).uniform(-20, 20, (1500, 3)))
    found = find_trajectory(Scans(scans))
    assert found.statuses[4] == "recovered" and found.statuses[6] == "unplaced" and list(found.reasons) == [6]
    assert np.isnan(found.poses[6]).all()
    assert_near(np.delete(found.poses, 6, axis=0), true_poses(kept))


def test_a_run_that_starts_elsewhere_joins_when_it_reaches_a_known_place(sweeps):
    kept = [*range(6), *range(45, LAP + 2)]
    found = find_trajectory(Scans(clouds([sweeps[index] for index in kept])))
    assert not found.reasons
    assert_near(found.poses, true_poses(kept), metres=0.4, degrees=0.6)


@pytest.mark.parametrize("unit", [1.0, 1000.0])
def test_the_frame_and_the_unit_of_the_scans_do_not_matter(sweeps, unit):
    mount = rigid([1.1, -0.4, 2.0], [386341.8, 5819822.6, 34.5] if unit == 1 else [0, 0, 0])
    found = build_map([move(mount, cloud.xyz * unit) for cloud in clouds(sweeps[:5])])
    poses = np.linalg.inv(mount) @ found.poses @ mount
    poses[:, :3, 3] /= unit
    assert_near(poses, true_poses(range(5)))
    assert 0.05 <= found.voxel_size / unit <= 0.2


def test_the_unit_is_that_of_the_first_placed_scan_and_a_separate_run_is_named(sweeps):
    strays = [PointCloud(cloud.xyz, metres_per_unit=0.03) for cloud in clouds(sweeps[40:42])]
    found = build_map([*strays, *clouds(sweeps[:3])])
    assert "run of 2 scans, from row 0 to 1" in found.reasons[1] and found.cloud.metres_per_unit == 1
    assert_near(found.poses[2:], true_poses(range(3)))


def corridor(count, doors=()):
    walls = [Solid("box", (0, side * 2.5, 1.5), (500, 0.5, 1.5), 0, 0.3) for side in (-1, 1)]
    posts = [Solid("box", (x, (-1) ** n * 1.6, 1.0), (0.3 + 0.1 * n, 0.5, 1.0), 0, 0.3) for n, x in enumerate(doors)]
    lidar, rng = Lidar(beams=24, columns=300, max_range=8.0, elevation=(-0.6, 0.4)), np.random.default_rng(0)
    return [lidar.scan([*walls, *posts], (0, 0.2), rigid([0, 0, 0], [0.7 * n, 0, 1]), rng).cloud for n in range(count)]


def test_a_bare_corridor_is_never_passed_off_as_placed():
    with pytest.raises(NoResultError, match="bare corridor"):
        build_map(corridor(3))
    found = find_trajectory(Scans(corridor(22, doors=(-3.0, -1.5, 2.0, 3.5))))
    assert found.statuses[:5] == ["tracked"] * 5 and found.statuses[-3:] == ["uncertain"] * 3
    assert "do not fix the pose" in found.reasons[21]


def test_deskewing_undoes_the_motion_within_a_sweep(sweeps):
    skewed = []
    for index in range(1, 6):
        xyz = sweeps[index].scan.cloud.xyz
        times = np.arctan2(-xyz[:, 1], -xyz[:, 0]) / (2 * np.pi)
        poses = np.array([np.linalg.solve(DRIVE.pose(index + time), DRIVE.pose(index)) for time in times[::24]])
        seen = move(poses.repeat(24, axis=0)[: len(xyz)], xyz[:, None])[:, 0]
        skewed.append(PointCloud(seen, fields={"t": (1e8 * (times + 0.5)).astype(np.uint32)}))
    scan, motion = Scans(skewed).read(3), np.linalg.solve(DRIVE.pose(3), DRIVE.pose(4))
    before, after = (np.abs(each.xyz - sweeps[4].scan.cloud.xyz).mean() for each in (scan, scan.deskewed(motion)))
    assert after < 0.2 * before
    timed = [cloud.with_fields(t=1e9 + 0.1 * n + 1e-9 * cloud.fields["t"]) for n, cloud in enumerate(skewed)]
    assert_near(find_trajectory(Scans(timed[::2]), deskew=True).poses, true_poses([1, 3, 5]))
    found = build_map(skewed, deskew=True, keep_moving=True)
    assert_near(found.poses, true_poses(range(1, 6)))
    assert np.quantile(KDTree(found.cloud.xyz).query(sweeps[1].scan.cloud.xyz)[0], 0.9) < 1.5 * found.voxel_size


def test_the_graph_spreads_a_loops_error_and_drops_a_false_closure():
    step, far = rigid([0, 0, np.pi / 10], [3, 0, 0]), np.array([4e5, 5e6, 0])
    truth = np.array([np.linalg.matrix_power(step, n) for n in range(20)])
    drifting, shift = step @ rigid([0.002, 0, 0.004], [0.01, 0, 0]), rigid([0, 0, 0], far)
    start = np.array([np.linalg.matrix_power(drifting, n) for n in range(20)])
    edges = [Edge(n, n + 1, drifting, 0.05, 10.0) for n in range(19)]
    edges += [Edge(0, 19, truth[19], 0.05, 10.0, True), Edge(3, 12, np.eye(4), 0.05, 10.0, True)]
    edges = [edge._replace(a_from_b=shift @ edge.a_from_b @ np.linalg.inv(shift)) for edge in edges]
    solved, believed = optimise(shift @ start @ np.linalg.inv(shift), np.tile(far, (20, 1)), edges)
    assert believed.tolist() == [True] * 20 + [False]
    assert trajectory_error(np.linalg.inv(shift) @ solved @ shift, truth) < 0.3 * trajectory_error(start, truth)


@pytest.mark.parametrize(("sequence", "step"), [("00", 1), ("01", 3)])
def test_real_sweeps_get_their_published_poses(real_data, sequence, step):
    folder = real_data / "semantickitti" / "sequences" / sequence
    assert_near(find_trajectory(Scans(folder)).poses[-1:], read_lidar_poses(folder)[::step][-1:])
