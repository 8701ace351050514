import numpy as np
import pytest

from voxloom import PointCloud
from voxloom.report.file_view import file_sections


@pytest.mark.parametrize(("name", "up"), [(None, (0, 0, 1)), ("x", (1, 0, 0)), ("-y", (0, -1, 0))])
def test_a_view_stands_on_the_named_axis(name, up):
    assert file_sections([PointCloud(np.eye(3))], 1, up=name)[0].up == up
