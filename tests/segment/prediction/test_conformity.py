from pathlib import Path

import numpy as np
import pytest

import voxloom
from tests.yards import train, write_yard, yard
from voxloom import InputError, PointCloud
from voxloom.datasets.simulated.streets import street_scan
from voxloom.label.acquisition.supervoxels import RegionSettings, fit_regions
from voxloom.segment.preprocessing import choose_voxel_size

SWEEP_MODEL = Path(__file__).parents[2] / "stored" / "segment-1"


@pytest.fixture
def model(tmp_path, cli):
    assert train(cli, write_yard(tmp_path / "a.ply"), tmp_path / "run", "--optimizer.lr", 0.03, steps=12).code == 0
    model = voxloom.load(tmp_path / "run")
    assert len(np.unique(model.predict(yard(1)))) == 2
    return model


def agreement(first, second):
    return np.mean(np.asarray(first) == np.asarray(second))


def test_another_unit_or_axis_is_refused_and_the_flag_settles_it(model):
    xyz = yard(1)
    expected, y_up = model.predict(xyz), xyz[:, [0, 2, 1]] * [1, 1, -1]
    for unit in (0.001, 0.01, 0.3048):
        with pytest.raises(InputError, match=f"--metres-per-unit {unit}"):
            model.predict(xyz / unit)
        assert agreement(model.predict(xyz / unit, metres_per_unit=unit), expected) > 0.995
    with pytest.raises(InputError, match="--up y"):
        model.predict(y_up)
    assert agreement(model.predict(y_up, up="y"), expected) == 1
    declared = {"up": (0.0, 1.0, 0.0)}
    assert all(agreement(model.predict(PointCloud(each, metadata=declared)), expected) == 1 for each in (y_up, xyz))
    assert len(model.predict(yard(1, 400))) == 400  # Sparser points are no other unit.


def test_a_sweep_model_gets_sweeps_about_their_scanner_and_intensity_on_its_scale():
    model, cloud = voxloom.load(SWEEP_MODEL), street_scan(5).cloud
    expected, place = model.predict(cloud), (5e5, 6e6, 120.0)
    moved = PointCloud(np.asarray(cloud.xyz) + place, fields=cloud.fields)
    with pytest.raises(InputError, match="--scanner"):
        model.predict(moved)
    assert agreement(model.predict(moved, scanner=place), expected) > 0.999
    for gain in (255, 1 / 8):
        assert agreement(model.predict(cloud.with_fields(intensity=cloud.fields["intensity"] * gain)), expected) > 0.9


def test_withheld_points_take_no_part_and_keep_their_place(tmp_path, model):
    xyz = np.r_[yard(1), np.random.default_rng(0).uniform([-9, -9, -9], [9, 9, -7], (400, 3))]
    voxloom.write_points(tmp_path / "a.las", PointCloud(xyz, fields={"withheld": np.arange(3400) >= 3000}))
    cloud = voxloom.read_points(tmp_path / "a.las")
    labels = np.asarray(model.predict(cloud))
    assert agreement(labels[:3000], model.predict(yard(1))) > 0.995 and (labels[3000:] == -1).all()
    np.testing.assert_allclose(cloud.xyz, xyz, atol=1e-5)


@pytest.mark.parametrize("stray", [(0, 0, 3), (5e5 + 400, 6e6, 0), (5e5, 6e6, -9999)])
def test_one_stray_point_changes_no_size(stray):
    xyz = yard(0, 30_000) + np.array([5e5, 6e6, 0])
    clean, dirty = PointCloud(xyz), PointCloud(np.insert(xyz, 15_000, stray, axis=0))
    assert choose_voxel_size([dirty]) == choose_voxel_size([clean])
    sizes = [fit_regions(RegionSettings(), [cloud]).voxel_size for cloud in (clean, dirty)]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.03)


def test_damaged_weights_are_refused(tmp_path, model):
    for source, filler in ((tmp_path / "run", b"\0"), (SWEEP_MODEL, b"\xff")):
        (tmp_path / "m.safetensors").write_bytes((source / "model.safetensors").read_bytes()[:-512] + filler * 512)
        with pytest.raises(InputError, match="damaged"):
            voxloom.load(tmp_path / "m.safetensors")
