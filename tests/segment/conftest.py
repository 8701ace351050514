import numpy as np
import pytest

from tests.segment.fixtures import TINY, write_kitti
from voxloom.cli.main import main


@pytest.fixture(scope="session")
def kitti(tmp_path_factory):
    return write_kitti(tmp_path_factory.mktemp("kitti"))


@pytest.fixture(scope="session")
def street_model(kitti, tmp_path_factory):
    """A tiny run that has learnt something."""
    run = tmp_path_factory.mktemp("run")
    assert main(["train", "minkunet-small", *TINY, "--steps", "80", "--data", str(kitti), "--out", str(run)]) == 0
    return run


@pytest.fixture
def scan_rows(kitti):
    return np.fromfile(kitti / "sequences/08/velodyne/000000.bin", np.float32).reshape(-1, 4)
