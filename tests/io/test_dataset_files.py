"""Published datasets as their downloads unpack."""

import numpy as np
import pytest

from tests.io.clouds import cube
from voxloom import InputError, write_mesh
from voxloom.datasets.people.dataset import PeopleSettings, open_people
from voxloom.datasets.rgbd import scannet
from voxloom.datasets.rgbd.captures import open_captures
from voxloom.datasets.segmentation.nuscenes import find_tables
from voxloom.io.images import write_image


def test_the_whole_version_of_nuscenes_is_used(tmp_path):
    for name in ("trainval/lidarseg", "mini/lidarseg", "mini/sample_data", "mini/sample", "mini/scene"):
        (tmp_path / f"v1.0-{name}").parent.mkdir(exist_ok=True)
        (tmp_path / f"v1.0-{name}.json").write_text("[]")
    assert find_tables(tmp_path).name == "v1.0-mini"


def test_scannets_test_scenes_have_a_folder_of_their_own(tmp_path):
    (tmp_path / "scans_test/scene0707_00").mkdir(parents=True)
    assert scannet.split(tmp_path, "test") == [tmp_path / "scans_test/scene0707_00"]
    write_mesh(tmp_path / "scans_test/scene0707_00/scene0707_00_vh_clean_2.ply", cube())
    for data in (tmp_path, tmp_path / "scans_test"):
        (capture,) = open_captures(str(data)).test
        assert len(capture.reference().faces) == 12


def test_a_photograph_may_be_larger_than_its_label_map(tmp_path):
    labels = np.zeros((256, 176), np.uint8)
    labels[50:200, 60:120] = 1
    write_image(tmp_path / "labels/a.png", labels)
    write_image(tmp_path / "images/a.png", np.zeros((1101, 750, 3), np.uint8))
    assert open_people(str(tmp_path), PeopleSettings(holdout=0), 32).frame(32) == (32, 22)
    write_image(tmp_path / "images/a.png", np.zeros((750, 750, 3), np.uint8))
    with pytest.raises(InputError, match="is 750x750"):
        open_people(str(tmp_path), PeopleSettings(holdout=0), 32)
