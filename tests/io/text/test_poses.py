import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from voxloom import InputError
from voxloom.io.text import poses

POSE = np.array([[0.6, -0.8, 0, 386341.853], [0.8, 0.6, 0, 5819822.652], [0, 0, 1, -34.5], [0, 0, 0, 1]])
PLAIN = "\n".join(" ".join(map(str, row)) for row in POSE.tolist())


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.rpartition("\n")[0].replace("\n", " "),
        "\ufeff# from the survey\r\n\r\n" + PLAIN.replace("\n", "\r\n").replace(" ", ","),
        PLAIN.replace(" ", ";").replace(".", ","),
        PLAIN.replace(" ", "\t").replace(".", ","),
        str(POSE.tolist()),
        json.dumps({"ok": True, "target_from_source": POSE.tolist()}),
    ],
)
def test_a_pose_is_read_however_it_is_typed(tmp_path, text):
    (tmp_path / "pose.txt").write_bytes(text.encode())
    assert_allclose(poses.read_pose(tmp_path / "pose.txt"), POSE, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds 0 numbers"),
        (PLAIN + " 1", "holds 17 numbers"),
        (PLAIN.replace("-34.5", "up"), "line 3"),
        (PLAIN.replace("-34.5", "nan"), "finite"),
        (str(POSE.T.tolist()), "transpose"),
        (str(np.diag([2, 2, 2, 1]).tolist()), "scales"),
        (str(np.diag([1, 1, -1, 1]).tolist()), "mirrors"),
        ('{"pose": 1}', "target_from_source"),
    ],
)
def test_a_bad_pose_is_explained(tmp_path, text, message):
    (tmp_path / "pose.txt").write_text(text)
    with pytest.raises(InputError, match=f"pose.txt.*{message}"):
        poses.read_pose(tmp_path / "pose.txt")


def test_written_poses_come_back(tmp_path):
    poses.write_pose(tmp_path / "one.txt", POSE)
    poses.write_kitti_poses(tmp_path / "many.txt", np.array([np.eye(4), POSE]))
    assert_allclose(poses.read_pose(tmp_path / "one.txt"), POSE, rtol=0, atol=1e-12)
    assert_allclose(poses.read_kitti_poses(tmp_path / "many.txt"), [np.eye(4), POSE], rtol=0, atol=1e-12)


def test_kitti_poses_move_from_the_camera_to_the_lidar(tmp_path):
    (tmp_path / "poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n1 0 0 0 0 1 0 0 0 0 1 5\n")
    (tmp_path / "calib.txt").write_text("P0: 1 2 3\n")
    assert not poses.has_lidar_poses(tmp_path)
    with pytest.raises(InputError, match="no `Tr:` line"):
        poses.read_lidar_poses(tmp_path)
    (tmp_path / "calib.txt").write_text("P0: 1 2 3\r\nTr: 0 -1 0 0.1 0 0 -1 0.2 1 0 0 0.3\r\n")
    assert poses.has_lidar_poses(tmp_path)
    assert_allclose(poses.read_lidar_poses(tmp_path)[1, :3, 3], [5, 0, 0], atol=1e-12)


def test_a_pair_log(tmp_path):
    (tmp_path / "gt.log").write_text(f"0\t 4\t 60\t\n{PLAIN}\n")
    assert_allclose(poses.read_pair_log(tmp_path / "gt.log")[0, 4], POSE, atol=1e-12)
    (tmp_path / "gt.log").write_text(f"0 4 60\n{PLAIN}\n1 4 60\n1 0 0 0\n")
    with pytest.raises(InputError, match="from line 6"):
        poses.read_pair_log(tmp_path / "gt.log")
