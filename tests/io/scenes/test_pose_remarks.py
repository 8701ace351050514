"""What the lines above a file's poses say of their unit and their quaternions."""

import numpy as np
import pytest

from voxloom.io.scenes.pose_files import read_poses


@pytest.mark.parametrize(
    "text",
    [
        "# Units: mm\n1 0 0 1000\n0 1 0 2000\n0 0 1 3000\n0 0 0 1\n",
        "# Positions in cm\n1 0 0 100 0 1 0 200 0 0 1 300\n",
        "# quaternion order: wxyz\n1 2 3 1 0 0 0\n",
        "# Quaternions are scalar-first\n0 1 2 3 1 0 0 0\n",
        "# quaternion order: xyzw\n1 2 3 0 0 0 1\n",
        "x,y,z,qx,qy,qz,qw,focal (mm)\n1,2,3,0,0,0,1,35\n",
    ],
)
def test_a_remark_above_the_poses_is_honoured(tmp_path, text):
    (tmp_path / "poses.txt").write_text(text)
    (pose,) = read_poses(tmp_path / "poses.txt").matrices
    np.testing.assert_allclose(pose[:3], np.c_[np.eye(3), [1, 2, 3]])
