"""Files as spreadsheets and surveyors write them, and copies of training data in other formats."""

import warnings

import numpy as np
import pytest
from PIL import Image

import voxloom
from voxloom.datasets.segmentation.layouts import open_segmentation
from voxloom.io.images import read_image
from voxloom.segment.survey.destinations import plan_outputs


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "points.csv").write_bytes(text.encode(encoding))
    return voxloom.read_points(tmp_path / "points.csv")


def test_spaces_with_decimal_commas(tmp_path):
    assert read(tmp_path, "512,34 345,67 102,11\n" * 3).xyz.tolist() == [[512.34, 345.67, 102.11]] * 3


def test_windows_1252(tmp_path):
    cloud = read(tmp_path, "Rechtswert;Hochwert;Höhe;Art\n1,5;2,5;3,5;Gebäude\n", "cp1252")
    assert (cloud.xyz.tolist(), cloud.fields["Art"].tolist()) == ([[1.5, 2.5, 3.5]], ["Gebäude"])


def test_text_that_first_appears_far_down(tmp_path):
    rows = "".join(f"{row},1.5,2.5,3.5,\n" for row in range(1, 401))
    cloud = read(tmp_path, f"id,x,y,z,remark\n{rows}CP1,1.5,2.5,3.5,manhole\n")
    assert cloud.fields["id"][[0, 399, 400]].tolist() == ["1", "400", "CP1"]
    assert cloud.fields["remark"][[0, 399, 400]].tolist() == ["", "", "manhole"]


def test_a_name_that_starts_like_a_comment(tmp_path):
    cloud = read(tmp_path, "name,x,y,z\nA1,1.5,2.5,3.5\n#A2,1.5,2.5,3.5\n# a note\nA3,1.5,2.5,3.5\n")
    assert cloud.fields["name"].tolist() == ["A1", "#A2", "A3"]


def test_survey_feet_in_a_header(tmp_path):
    cloud = read(tmp_path, "X (US survey feet),Y (US survey feet),Z (US survey feet)\n1.5,2.5,3.5\n")
    assert cloud.metres_per_unit == pytest.approx(1200 / 3937, rel=1e-9)


def test_degrees_keep_their_millimetres_in_las(tmp_path):
    cloud = read(tmp_path, "lon,lat,alt\n13.123456789123,52.123456789123,30.5\n13.273456712345,52.273456712345,31.5\n")
    voxloom.write_points(tmp_path / "out.las", cloud)
    np.testing.assert_allclose(voxloom.read_points(tmp_path / "out.las").xyz, cloud.xyz, rtol=0, atol=1e-8)


def test_losing_16_bit_colour_is_said(tmp_path, caplog):
    voxloom.write_points(tmp_path / "out.pcd", read(tmp_path, "x,y,z,red,green,blue\n1.5,2.5,3.5,40001,1234,77\n"))
    assert "colo" in caplog.text


def test_a_converted_copy_of_training_data_is_not_scored(tmp_path):
    rng = np.random.default_rng(0)
    cloud = voxloom.PointCloud(rng.uniform(0, 50, (500, 3)), fields={"label": rng.integers(3, size=500)})
    for name in ("tile.ply", "tile.laz"):
        voxloom.write_points(tmp_path / name, cloud)
    trained_on = [scan.fingerprint for scan in open_segmentation(str(tmp_path / "tile.ply")).train]
    unseen = open_segmentation(str(tmp_path / "tile.laz")).unseen_by(trained_on)
    assert sum(len(scan.read().cloud) for scan in unseen) <= 101
    both = open_segmentation(str(tmp_path))
    assert sum(len(scan.read().cloud) for scan in [*both.train, *both.validation]) == 500


@pytest.mark.parametrize(("scan", "labels"), [("a/1.ply", "a/1.label"), ("velodyne/1.bin", "labels/1.label")])
def test_predictions_do_not_replace_true_labels(tmp_path, scan, labels):
    for name in (scan, labels):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(voxloom.InputError, match="true labels"):
        plan_outputs([tmp_path / scan], tmp_path / labels)


def test_an_accent_far_down_a_windows_table(tmp_path):
    cloud = read(tmp_path, "x,y,z,name\n" + "1.5,2.5,3.5,kerb\n" * 9000 + "1.5,2.5,3.5,Gebäude\n", "cp1252")
    assert cloud.fields["name"][-1] == "Gebäude"


def test_reading_never_touches_the_hosts_settings(tmp_path, monkeypatch):
    voxloom.write_points(tmp_path / "a.pcd", np.full((3, 3), 0.1))  # Doubles, so it is text.
    Image.new("RGB", (40, 40)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        assert len(read(tmp_path, "x,y,z\n1,2,3\n")) == 1 and len(voxloom.read_points(tmp_path / "a.pcd")) == 3
        assert read_image(tmp_path / "a.png").shape == (40, 40, 3)
    assert Image.MAX_IMAGE_PIXELS == 100
