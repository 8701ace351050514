"""The user's own labelled clouds."""

import shutil

import numpy as np
import pytest

import voxloom
from tests.io.clouds import sample_cloud
from voxloom import InputError
from voxloom.datasets.labelled import DatasetSettings
from voxloom.datasets.segmentation.layouts import open_segmentation


def opened(path, **settings):
    return open_segmentation(str(path), DatasetSettings(**settings))


def test_any_format_with_clutter_and_a_list_of_names(tmp_path):
    for seed, suffix in enumerate((".ply", ".pcd", ".laz", ".csv", ".npy")):
        voxloom.write_points(tmp_path / f"scan {seed * 3}{suffix}", sample_cloud(60, seed))
    (tmp_path / "classes.txt").write_text("0 floor\n1: wall\n2, pipe\n")
    (tmp_path / "notes.txt").write_text("Labelled in May.\n")
    data = opened(tmp_path)
    assert data.classes.names == ("floor", "wall", "pipe", "3", "4")
    assert [scan.name for scan in data.validation] == ["scan 12.npy"]
    for seed, scan in enumerate([*data.train, *data.validation]):
        np.testing.assert_array_equal(scan.read().labels, sample_cloud(60, seed).fields["label"])
        assert "label" not in scan.read().cloud.fields


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("floor\nzone 1\nzone 2\n", ("floor", "zone 1", "zone 2")),
        ("zone 1\nzone 2\n3d print\n", ("zone 1", "zone 2", "3d print")),
        ('id,name\n"2","pipe"\n"0","floor"\n', ("floor", "1", "pipe")),
        ("wall=2\nwall=1\nfloor=0\n", ("floor", "wall")),
        ("0 floor # flat\n1 pipe #1\n2 pipe #2\n", ("floor", "pipe #1", "pipe #2")),
        ("0 floor\nwall\n", None),
    ],
)
def test_a_list_of_names_is_read_rightly_or_refused(tmp_path, text, names):
    voxloom.write_points(tmp_path / "a.ply", voxloom.PointCloud(np.eye(3), fields={"label": np.arange(3, dtype="i4")}))
    (tmp_path / "classes.txt").write_text(text)
    if names:
        assert opened(tmp_path, holdout=0).classes.names == names
    else:
        with pytest.raises(InputError, match="Line 2"):
            opened(tmp_path)


def test_corrected_labels_do_not_make_a_scan_new_but_scans_on_one_grid_stay_apart(tmp_path):
    for name, labels in [("a.ply", [0, 1, 1]), ("b.ply", [0, 0, 1])]:
        voxloom.write_points(tmp_path / name, voxloom.PointCloud(np.eye(3), fields={"label": np.array(labels, "i4")}))
    (before,) = opened(tmp_path / "a.ply", holdout=0).train
    assert opened(tmp_path / "b.ply", holdout=0).unseen_by([before.fingerprint]) == []
    both = opened(tmp_path)
    assert [scan.name for scan in both.unseen_by([both.train[0].fingerprint])] == ["b.ply"]


def test_labels_as_words_in_a_last_column_and_in_a_file_beside(tmp_path):
    for name, text in {
        "a.csv": "x,y,z,Class\n0,0,1,Tree.\n1,0,1,\n2,0,1,car\n",
        "b.txt": "0.5 0 1 7\n1 0 1 255\n.2 0 1 3\n",
    }.items():
        (tmp_path / name).write_text(text)
        assert opened(tmp_path / name, holdout=0).train[0].read().labels.tolist() == [1, -1, 0]
    (tmp_path / "b.labels").write_text("1\n1\n4\n")
    assert opened(tmp_path / "b.txt", holdout=0).classes.ids == (1, 4)
    with pytest.raises(InputError, match=r"has no field 'kind'.*Class"):
        opened(tmp_path / "a.csv", label_field="kind")


def test_las_classes_have_their_standard_names(tmp_path):
    cloud = voxloom.PointCloud(sample_cloud().xyz, fields={"classification": np.array([0, 2, 6, 70] * 5)})
    voxloom.write_points(tmp_path / "a.las", cloud)
    voxloom.write_points(tmp_path / "a.ply", cloud)
    las, ply = opened(tmp_path / "a.las").classes, opened(tmp_path / "a.ply").classes
    assert (las.names, las.ids, las.asprs) == (("ground", "building", "70"), (2, 6, 70), True)
    assert (ply.names, ply.asprs) == (("0", "2", "6", "70"), False)


def test_a_copy_of_a_training_file_does_not_validate(tmp_path):
    for seed, name in enumerate(("Train/site/a.ply", "val/b.ply")):
        voxloom.write_points(tmp_path / name, sample_cloud(seed=seed))
    shutil.copy(tmp_path / "Train/site/a.ply", tmp_path / "val/c.ply")
    assert [scan.name for scan in opened(tmp_path).validation] == ["val/b.ply"]


def test_one_cloud_is_cut_in_two_and_never_scored_on_what_trained(tmp_path):
    voxloom.write_points(tmp_path / "a.ply", sample_cloud(1000))
    data = opened(tmp_path / "a.ply")
    (train,), (held,) = data.train, data.validation
    first, second = train.read().cloud.xyz, held.read().cloud.xyz
    assert (len(first), len(second)) == (800, 200)
    assert ((first.max(axis=0) < second.min(axis=0)) | (second.max(axis=0) < first.min(axis=0))).any()

    assert data.unseen_by([train.fingerprint]) == [held]
    assert data.unseen_by([train.whole.fingerprint]) == []
    assert data.unseen_by(["another"]) == [train.whole]
    assert opened(tmp_path / "a.ply", holdout=0.5).unseen_by([train.fingerprint]) == []
    voxloom.write_points(tmp_path / "b.ply", sample_cloud(seed=1))
    assert [scan.name for scan in opened(tmp_path).unseen_by([train.fingerprint])] == ["b.ply"]


@pytest.mark.parametrize("folders", [("north", "south", "Test"), ("north", "south", "val", "testing")])
def test_held_out_folders_never_train_even_without_a_train_folder(tmp_path, folders):
    for seed, name in enumerate(folders):
        voxloom.write_points(tmp_path / name / "a.ply", sample_cloud(60, seed))
    data = opened(tmp_path, holdout=0)
    assert [scan.name for scan in data.train] == ["north/a.ply", "south/a.ply"]
    assert [scan.name for scan in data.validation] == ["val/a.ply"] * ("val" in folders)


def test_a_lone_test_folder_is_scored(tmp_path):
    voxloom.write_points(tmp_path / "test" / "a.ply", sample_cloud(60))
    data = opened(tmp_path)
    assert not data.train and [scan.name for scan in data.unseen_by([])] == ["test/a.ply"]
