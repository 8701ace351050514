import pytest

from voxloom.datasets.simulated.furniture import CLASSES
from voxloom.datasets.simulated.rooms import Room
from voxloom.io.scenes.write import write_scene


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("VOXLOOM_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def room():
    """A short arc of a walk around a simulated room."""
    return Room(1, 64, 96)[:8]


@pytest.fixture(scope="session")
def scenes(tmp_path_factory, room):
    """A folder of two labelled scenes. `first` holds the frames of `room`."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scene(folder / "first", room)
    write_scene(folder / "second", Room(2, 64, 48)[:4])
    (folder / "classes.txt").write_text("\n".join(CLASSES.names))
    return folder
