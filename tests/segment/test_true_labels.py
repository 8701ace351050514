"""The labels are those that the user sees, and scores are on what no ancestor of a model trained on."""

import laspy
import numpy as np
import pytest

import voxloom
from tests.yards import as_json, contents, train, write_yard, yard
from voxloom.datasets.labelled import DatasetSettings
from voxloom.datasets.segmentation.layouts import open_segmentation
from voxloom.datasets.segmentation.own_labels import read_file_labels
from voxloom.datasets.segmentation.sketches import SeenPoints, sketches_of

SITE = np.array([654321.0, 5432109.0, 250.0])


@pytest.fixture
def model(tmp_path, cli):
    assert train(cli, write_yard(tmp_path / "first.las"), tmp_path / "model").code == 0
    return tmp_path / "model"


def reclassify(path, rows, value):
    las = laspy.read(path)
    classes = np.array(las.classification)
    classes[rows] = value
    las.classification = classes
    las.write(path)
    return classes


def test_corrections_and_a_producers_classes_outlive_any_number_of_passes(tmp_path, cli, model):
    write_yard(tmp_path / "0.las", 1, labels=np.r_[[7] * 20, [9] * 20, [1] * 2960])
    assert cli("segment", model, tmp_path / "0.las", "--out", tmp_path / "1.las").code == 0
    predicted = np.array(laspy.read(tmp_path / "1.las").classification)
    assert set(predicted[40:]) <= {2, 6}
    seen = reclassify(tmp_path / "1.las", slice(100, 300), 8 - predicted[100:300])
    assert cli("segment", model, tmp_path / "0.las", "--out", tmp_path / "1.las").code == 2
    np.testing.assert_array_equal(read_file_labels(tmp_path / "1.las", DatasetSettings()).values, seen)
    for step in (1, 2):
        assert cli("segment", model, tmp_path / f"{step}.las", "--out", tmp_path / f"{step + 1}.las").code == 0
    last = np.array(laspy.read(tmp_path / "3.las").classification)
    assert last[:40].tolist() == [7] * 20 + [9] * 20 and (last[100:300] == seen[100:300]).all()
    labels = read_file_labels(tmp_path / "3.las", DatasetSettings()).values
    assert (labels[100:300] == seen[100:300]).all() and not np.isin(labels[300:], (2, 6)).any()


def test_a_corrected_prediction_field_is_the_labels(tmp_path, cli, model):
    voxloom.write_points(tmp_path / "raw.ply", yard(1))
    assert cli("segment", model, tmp_path / "raw.ply", "--out", tmp_path / "out.ply").code == 0
    assert train(cli, tmp_path / "out.ply", tmp_path / "run").code == 2
    cloud, above = voxloom.read_points(tmp_path / "out.ply"), yard(1)[:, 2] > 0
    voxloom.write_points(tmp_path / "out.ply", cloud.with_fields(prediction=np.int32(above)))
    assert (read_file_labels(tmp_path / "out.ply", DatasetSettings()).values == np.where(above, 6, 2)).all()


def test_predictions_are_never_truth(tmp_path, cli, model):
    write_yard(tmp_path / "raw.las", 1, labels=np.ones(3000))
    out = tmp_path / "out.las"
    assert cli("segment", model, tmp_path / "raw.las", "--out", out).code == 0
    for flags in ([], ["--dataset.label-field", "classification"]):
        assert cli("evaluate", model, "--data", out, *flags).code == 2
    reclassify(out, slice(0, 10), 9)
    refused = cli("evaluate", model, "--data", out)
    assert refused.code == 2 and "--dataset.checked" in refused.err
    assert as_json(cli("evaluate", model, "--data", out, "--dataset.checked", "--json"))["points"] == 2990


def test_a_corrected_file_trains_in_place_of_its_source(tmp_path, cli, model):
    data = tmp_path / "data"
    write_yard(data / "a.las", 1), write_yard(data / "b.las", 2), write_yard(data / "c.las", 3)
    assert cli("segment", model, data / "c.las", "--out", data / "c2.las").code == 0
    reclassify(data / "c2.las", slice(0, 500), 9)
    opened = open_segmentation(str(data))
    assert [scan.name for scan in opened.train] == ["a.las", "c2.las"] and "water" in opened.classes.names


@pytest.mark.parametrize(
    ("labels", "listing", "names"),
    [
        ([0, 255], None, ("0", "255")),
        ([0, 1, 255], None, ("0", "1")),
        ([0, 1, 2], "0 Unlabeled\n1 a\n2 b", ("a", "b")),
        (range(300), "".join(f"c{n}\n" for n in range(300)), tuple(f"c{n}" for n in range(300))),
    ],
)
def test_which_values_are_classes(tmp_path, labels, listing, names):
    write_yard(tmp_path / "a.ply", labels=np.resize(labels, 3000))
    if listing:
        (tmp_path / "classes.txt").write_text(listing)
    assert open_segmentation(str(tmp_path)).classes.names == names


def test_no_file_and_no_class_is_left_out_of_training(tmp_path, cli):
    for seed, name in enumerate(("a", "x/b", "x/y/z/w/c", "train/d")):
        write_yard(tmp_path / f"data/{name}.ply", seed)
    write_yard(tmp_path / "data/z/rare.ply", 9, labels=np.resize([0, 1, 2], 3000))
    data = open_segmentation(str(tmp_path / "data"))
    assert len(data.train) == 4 and "z/rare.ply" in [scan.name for scan in data.train] and len(data.validation) == 1
    assert "one class" in train(cli, write_yard(tmp_path / "one.ply", labels=np.ones(3000)), tmp_path / "run").err


def test_a_run_notices_one_changed_label_and_starts_anew_only_if_told(tmp_path, cli):
    data, run = write_yard(tmp_path / "a.ply"), tmp_path / "run"
    assert train(cli, data, run).code == 0
    (run / "notes.txt").write_text("mine")
    before = contents(run)
    write_yard(data, labels=np.r_[1, yard()[1:, 2] > 0])
    refused = train(cli, data, run)
    assert refused.code == 2 and "has changed" in refused.err and contents(run) == before
    assert train(cli, data, run, "--overwrite").code == 0 and (run / "notes.txt").read_text() == "mine"
    assert (run / "model.safetensors").read_bytes() != before["model.safetensors"]


def test_fine_tuning_keeps_the_parents_preprocessing_and_its_record(tmp_path, cli):
    one, two = write_yard(tmp_path / "one.ply", 0), write_yard(tmp_path / "two.ply", xyz=yard(1, 6000))
    assert train(cli, one, tmp_path / "a", "--voxel-size", 0.3, "--dataset.holdout", 0).code == 0
    assert train(cli, two, tmp_path / "b", "--init", tmp_path / "a").code == 0
    assert train(cli, two, tmp_path / "b", steps=2).code == 0
    assert train(cli, write_yard(tmp_path / "three.ply", 2), tmp_path / "c", "--init", tmp_path / "b").code == 0
    assert voxloom.load(tmp_path / "c").preprocessing == voxloom.load(tmp_path / "a").preprocessing
    write_yard(tmp_path / "copy.csv", xyz=yard(0)[::-2])
    assert cli("evaluate", tmp_path / "c", "--data", tmp_path / "copy.csv").code == 2
    assert (
        as_json(cli("evaluate", tmp_path / "c", "--data", write_yard(tmp_path / "new.ply", 7), "--json"))["points"]
        == 3000
    )


def test_a_model_and_its_page_name_no_place(tmp_path, cli):
    data = write_yard(tmp_path / "secret client" / "a.ply", shift=SITE)
    assert train(cli, data, tmp_path / "run").code == 0
    card = str(as_json(cli("info", tmp_path / "run", "--json")))
    page = (tmp_path / "run" / "report.html").read_text().partition("<main>")[2].partition("</main>")[0]
    assert not any(word in text for word in ("secret client", "65432", "54321") for text in (card, page))


def sketched(trained, scored):
    return SeenPoints(sketches_of(voxloom.PointCloud(trained))).among(voxloom.PointCloud(scored))


def test_a_sketch_finds_its_points_in_any_copy_and_nowhere_else():
    xyz = yard(0, 100_000) * 5 + SITE
    rng, west = np.random.default_rng(0), xyz[:, 0] < SITE[0]
    copies = [rng.permutation(xyz), xyz[west], xyz[::7], xyz.round(3), xyz.round(2), xyz - [654300, 5432100, 0]]
    assert all(sketched(xyz, copy).mean() > 0.999 for copy in copies)
    assert sketched(xyz[::10], xyz).mean() > 0.99
    assert not sketched(xyz, yard(1, 100_000) * 5 + SITE).any() and not sketched(xyz[west], xyz[~west]).any()
    east = xyz[xyz[:, 0] > SITE[0] - 3]
    seen = sketched(xyz[xyz[:, 0] < SITE[0] + 3], east)
    assert seen[east[:, 0] < SITE[0] + 3].all() and not seen[east[:, 0] > SITE[0] + 15].any()


def test_real_sweeps_of_other_places_are_not_taken_for_copies(real_data):
    scans = sorted((real_data / "semantickitti").glob("sequences/*/velodyne/000000.bin"))
    clouds = [voxloom.read_points(scan) for scan in scans]
    seen = SeenPoints(each for cloud in clouds[:8] for each in sketches_of(cloud))
    assert [seen.among(cloud).mean() for cloud in clouds] == [1.0] * 8 + [0.0] * 3
