import pytest

from tests.generate.fixtures import TINY_LAYOUT, TINY_TEXTURE, write_people
from voxloom.cli.main import main


@pytest.fixture(scope="session")
def people_folder(tmp_path_factory):
    return write_people(tmp_path_factory.mktemp("people"), 40)


def _trained(words, data, out):
    assert main([str(word) for word in (*words, "--data", data, "--out", out)]) == 0
    return out


@pytest.fixture(scope="session")
def layout_run(people_folder, tmp_path_factory):
    return _trained([*TINY_LAYOUT, "--steps", 80, "--batch-size", 4], people_folder, tmp_path_factory.mktemp("layout"))


@pytest.fixture(scope="session")
def texture_run(people_folder, tmp_path_factory):
    words = [*TINY_TEXTURE, "--steps", 60, "--batch-size", 4]
    return _trained(words, people_folder, tmp_path_factory.mktemp("texture"))
