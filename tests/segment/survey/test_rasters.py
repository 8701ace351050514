"""Terrain, surface and canopy rasters, against a survey whose heights are known."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio

import voxloom
from tests.segment.survey.surveys import UTM, write_tiles
from voxloom.io.predictions import provenance_of

US_FOOT = 1200 / 3937


def terrain(x, y):
    return 0.2 * x + 2 * np.sin(y / 20)


@pytest.fixture(scope="module")
def land():
    """An L of 150 m with a hall, a wood 12 m tall, and noise."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 150, (2, 120_000))
    hall, wood = (
        (abs(x - 60) < 15) & (abs(y - 60) < 10),
        (abs(x - 20) < 10) & (abs(y - 110) < 10) & (rng.random(len(x)) < 0.6),
    )
    classes = np.select([np.arange(len(x)) < 5, hall, wood], [18, 6, 5], 2).astype(np.uint8)
    z = np.where(hall, 30, terrain(x, y) + 12 * wood) + 300 * (classes == 18)
    return voxloom.PointCloud(np.c_[x, y, z] + UTM, fields={"classification": classes}).select((x < 100) | (y < 100))


def read(folder):
    """Each raster with x first and y upwards."""
    with rasterio.open(folder / "terrain.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        facts = raster.crs, raster.transform, raster.units[0]
    layers = []
    for name in ("terrain", "surface", "canopy"):
        with rasterio.open(folder / f"{name}.tif") as raster:
            layers.append(raster.read(1, masked=True).filled(np.nan)[::-1].T)
    return *layers, facts


def test_heights_are_right_and_there_is_no_data_outside(cli, land, tmp_path):
    assert cli("raster", write_tiles(tmp_path / "in", land, 2, classified=True), "--out", tmp_path / "out").code == 0
    ground, surface, canopy, (crs, transform, _) = read(tmp_path / "out")
    assert crs.to_epsg() == 25832 and transform * (0, 150) == tuple(UTM[:2]) and ground.shape == (150, 150)
    x, y = np.indices(ground.shape) + 0.5
    errors = np.abs(ground - UTM[2] - terrain(x, y))
    assert np.nanmedian(errors) < 0.01 and np.nanmax(errors) < 0.25
    assert np.isnan(ground[103:, 103:]).all() and not np.isnan(ground[1:99, 1:149]).any()
    assert np.array_equal(np.isnan(ground), np.isnan(surface)) and np.array_equal(np.isnan(ground), np.isnan(canopy))
    assert np.allclose(surface[47:73, 52:68], 30 + UTM[2]) and np.nanmax(surface) < 40 + UTM[2]
    assert np.median(canopy[12:28, 102:118]) == pytest.approx(12, abs=0.1) and np.nanmax(canopy[35:]) == 0
    assert "Shaded relief" in (tmp_path / "out" / "report.html").read_text()


def test_blocks_and_files_leave_no_seams(cli, land, tmp_path, monkeypatch):
    assert cli("raster", write_tiles(tmp_path / "one", land, 1, classified=True), "--out", tmp_path / "a").code == 0
    monkeypatch.setattr("voxloom.segment.survey.rasters._BLOCK_PIXELS", 70)
    assert cli("raster", write_tiles(tmp_path / "nine", land, 3, 4, classified=True), "--out", tmp_path / "b").code == 0
    for whole, parts in zip(read(tmp_path / "a")[:3], read(tmp_path / "b")[:3], strict=True):
        assert np.allclose(whole, parts, atol=0.05, equal_nan=True)
        assert np.allclose(whole[80:], parts[80:], atol=0.005, equal_nan=True)  # Away from the gap under the hall.


def test_a_survey_in_feet_keeps_its_unit(cli, land, tmp_path):
    write_tiles(tmp_path / "in", replace(land, xyz=land.xyz / US_FOOT), 1, epsg=2263, classified=True)
    assert cli("raster", tmp_path / "in", "--out", tmp_path / "out", "--cell", 2).code == 0
    _, surface, _, (crs, transform, unit) = read(tmp_path / "out")
    assert crs.to_epsg() == 2263 and transform.a == pytest.approx(2 / US_FOOT) and "f" in unit
    assert surface[30, 30] == pytest.approx((30 + UTM[2]) / US_FOOT)


def test_what_cannot_be_one_raster_is_refused(cli, land, tmp_path):
    raw = write_tiles(tmp_path / "raw", land, 1)
    good = write_tiles(tmp_path / "good", land, 1, classified=True)
    other = write_tiles(tmp_path / "other", land, 1, epsg=25833, classified=True)
    voxloom.write_points(tmp_path / "stray.laz", replace(land, xyz=np.r_[[[5.0, 5, 5]], land.xyz[1:]]))
    for paths, words in (
        ([raw], "segment aerial"),
        ([raw, good], "not classified"),
        ([good, other], "coordinate system"),
        ([tmp_path / "stray.laz"], "stray"),
    ):
        result = cli("raster", *paths, "--out", tmp_path / "out")
        assert result.code == 2 and words in result.err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("names", "code"), [(("ground", "building", "tree"), 2), (("tree", "ground", "roof"), 0)])
def test_predictions_make_a_terrain_only_if_their_class_2_is_ground(cli, land, tmp_path, names, code):
    labels = np.where(land.fields["classification"] == 2, names.index("ground"), 2).astype(np.int32)
    notes = {
        "legend": {label: (name, (0, 0, 0)) for label, name in enumerate(names)},
        "provenance": provenance_of("0" * 8, labels, labels + 1, (1, 2, 3)),
    }
    cloud = voxloom.PointCloud(land.xyz, fields={"prediction": labels, "prediction_id": labels + 1}, metadata=notes)
    voxloom.write_points(tmp_path / "a.laz", cloud)
    result = cli("raster", tmp_path / "a.laz", "--out", tmp_path / "out")
    assert result.code == code and ("ground is 2" in result.err) == bool(code)
