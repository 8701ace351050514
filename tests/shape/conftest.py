import pytest
import trimesh

import voxloom
from tests.shape.fixtures import CENTRE, RADIUS, TINY
from voxloom.cli.main import main


@pytest.fixture(scope="session")
def ball(tmp_path_factory):
    """The run folder of a small field of a sphere that lies far from the origin. `ball.ply` is beside it."""
    folder, sphere = tmp_path_factory.mktemp("ball"), trimesh.creation.icosphere(4, RADIUS)
    voxloom.write_mesh(folder / "ball.ply", voxloom.Mesh(sphere.vertices + CENTRE.numpy(), sphere.faces))
    assert main(["shape", "fit", str(folder / "ball.ply"), "--out", str(folder / "run"), *TINY, "--steps", "400"]) == 0
    return folder / "run"
