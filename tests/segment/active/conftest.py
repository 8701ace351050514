import shutil

import pytest

from tests.segment.active.annotator import Project, write_pool
from voxloom.cli.main import main


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("VOXLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def _proposed(tmp_path_factory, street_model):
    folder = tmp_path_factory.mktemp("proposed")
    truth = write_pool(folder / "pool")
    words = ["label", "propose", folder / "pool", "--out", folder / "round", "--budget", 0.1, "--model", street_model]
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
