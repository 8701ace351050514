import shutil

import pytest

from tests.label.annotator import Project, write_pool
from tests.segment.conftest import kitti, street_model  # noqa: F401
from tests.segment.fixtures import TINY
from voxloom.cli.main import main


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("VOXLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def site_model(kitti, tmp_path_factory):  # noqa: F811
    """A tiny run that reads nothing relative to a scanner, and so takes scans in map coordinates."""
    run, features = tmp_path_factory.mktemp("run"), ["--features", "height,intensity"]
    assert (
        main(["train", "minkunet-small", *TINY, *features, "--steps", "80", "--data", str(kitti), "--out", str(run)])
        == 0
    )
    return run


@pytest.fixture(scope="session")
def _proposed(tmp_path_factory, site_model):
    folder = tmp_path_factory.mktemp("proposed")
    truth = write_pool(folder / "pool")
    words = ["label", "propose", folder / "pool", "--out", folder / "round", "--budget", 0.1, "--model", site_model]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOXLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        assert main([*map(str, words)]) == 0
    (folder / "round/report.html").unlink()
    return folder, truth


@pytest.fixture
def project(_proposed, tmp_path, cli):
    """A pool in map coordinates, and a round with guesses that nobody has edited yet. Both have been moved."""
    folder, truth = _proposed
    return Project(shutil.copytree(folder, tmp_path / "project"), truth, cli)
