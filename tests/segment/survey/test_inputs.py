"""The terrain, and the features of a survey that do not depend on its slope or its sensor."""

from dataclasses import replace

import numpy as np
import pytest

import voxloom
from tests.yards import train
from voxloom.datasets.simulated.aerial import LANDS, simulated_survey
from voxloom.ops.height_field import interpolate
from voxloom.segment.preprocessing import Preprocessing
from voxloom.segment.survey.delivery import delivered_classes
from voxloom.segment.terrain import find_terrain, ground_spacing


def hillside(slope, side=120, count=30_000):
    """Points on a slope with a hall of 40 m and a row of shrubs, and their heights above the ground."""
    xy = np.random.default_rng(0).uniform(0, side, (count, 2))
    shrubs = (np.abs(xy[:, 1] - 20) < 3) & (np.arange(count) % 2 == 0)
    heights = np.select([(np.abs(xy - 70) < 20).all(axis=1), shrubs], [9.0, 0.2 + xy[:, 0] / 50], 0.0)
    return np.c_[xy, slope * xy[:, 0] + np.sin(xy[:, 1] / 25) + heights], heights


@pytest.mark.parametrize("slope", [0, 0.4, 1.0])
def test_heights_above_the_terrain_do_not_depend_on_its_slope(slope):
    xyz, heights = hillside(slope)
    errors = np.abs(find_terrain(xyz, ground_spacing(xyz)).heights - heights)
    assert np.quantile(errors[heights == 0], 0.99) < 0.1 and errors.max() < 1


def test_a_survey_of_several_squares_has_no_seams():
    xy = np.random.default_rng(0).uniform(0, (1500, 60), (40_000, 2))
    xyz = np.c_[xy, 20 * np.sin(xy[:, 0] / 150)]
    assert np.abs(find_terrain(xyz, ground_spacing(xyz)).heights).max() < 0.2


def test_a_plane_is_carried_across_a_gap():
    xy = np.random.default_rng(0).uniform(0, 100, (8000, 2))
    around = (np.abs(xy - 50) > 20).any(axis=1)
    field = interpolate(np.array([[0.0, 0], [100, 100]]), xy[around], xy[around] @ [0.3, -0.2], 1.0)
    assert np.abs(field(xy) - xy @ [0.3, -0.2]).max() < 0.1


def test_vegetation_is_split_by_its_height_above_a_slope():
    xyz, heights = hillside(0.5)
    classes = delivered_classes(xyz, np.select([heights == 0, heights == 9], [2, 6], 5))[0]
    for expected, low, high in ((2, -1, 0.1), (3, 0.1, 0.45), (4, 0.55, 1.45), (5, 1.55, 8), (6, 8, 10)):
        assert set(classes[(heights > low) & (heights < high)]) == {expected}


def test_relative_intensity_is_the_same_on_any_scale():
    xyz, heights = hillside(0, count=5000)
    intensity, preprocessing = 800 + 100 * heights, Preprocessing(features=("terrain_heights", "relative_intensity"))
    given, scaled = (
        preprocessing.points(voxloom.PointCloud(xyz, fields={"intensity": each})).values[:, -1]
        for each in (intensity, intensity / 8)
    )
    assert np.allclose(given, intensity / (intensity + 800), atol=1e-3) and np.allclose(given, scaled)


@pytest.mark.parametrize("land", LANDS)
def test_a_simulated_survey_follows_its_seed_and_has_whole_pulses(land):
    cloud, again = (simulated_survey(3, land, 2, 60) for _ in range(2))
    assert np.array_equal(cloud.xyz, again.xyz) and {2, 5} <= set(cloud.fields["classification"].tolist())
    ground = cloud.fields["classification"] == 2
    assert np.array_equal(cloud.fields["return_number"][ground], cloud.fields["number_of_returns"][ground])


def test_a_model_of_ones_own_survey_travels(cli, tmp_path, caplog):
    def survey(seed):
        cloud = simulated_survey(seed, "suburb", 3, 60)
        cloud = cloud.select(cloud.fields["classification"] < 7)
        return cloud.with_fields(intensity=cloud.fields["classification"].astype(np.uint16) * 800)

    voxloom.write_points(tmp_path / "tile.laz", survey(1))
    assert train(cli, tmp_path / "tile.laz", tmp_path / "run", "--optimizer.lr", 0.02, steps=60).code == 0
    model, cloud = voxloom.load(tmp_path / "run"), survey(1)
    assert model.preprocessing.features == ("terrain_heights", "relative_intensity", "echoes")
    labels = model.predict(cloud)
    assert np.mean(model.classes.to_ids(labels, 0) == cloud.fields["classification"]) > 0.9
    assert np.array_equal(labels, model.predict(cloud.with_fields(intensity=cloud.fields["intensity"] // 8)))
    assert (
        np.mean(labels == model.predict(replace(cloud, xyz=cloud.xyz + np.outer(cloud.xyz[:, 0], [0, 0, 0.4])))) > 0.97
    )
    assert np.array_equal(model.probabilities(cloud).argmax(axis=1), labels) and len(model.features(cloud)) == len(
        cloud
    )
    assert "Check the result" not in caplog.text
    model.predict(cloud.select(np.arange(len(cloud)) % 10 == 0))
    assert "points a square metre" in caplog.text
    with pytest.raises(voxloom.InputError, match="--metres-per-unit"):
        model.predict(replace(cloud, xyz=cloud.xyz / 0.3048))
