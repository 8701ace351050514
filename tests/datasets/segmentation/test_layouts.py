"""Published datasets, on small generated copies of their layouts."""

import json

import numpy as np
import pytest

import voxloom
from tests.io.clouds import CUBE, TRIANGLES
from tests.segment.fixtures import TINY
from voxloom import InputError
from voxloom.datasets.labelled import DatasetSettings
from voxloom.datasets.segmentation.layouts import open_segmentation
from voxloom.datasets.segmentation.nuscenes import validation_scenes
from voxloom.engine.upgrades import upgrade_card

NUSCENES_IDS = [0, 2, 6, 15, 16, 17, 24, 31] * 2 + [30] * 4


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_nuscenes(root):
    tables = {name: [] for name in ("scene", "sample", "sample_data", "lidarseg")}
    for index, scene in enumerate(["scene-0061", "scene-0103", "scene-0553", "scene-0655"]):
        points, labels = f"samples/LIDAR_TOP/{index}.pcd.bin", f"lidarseg/v1.0-mini/{index}_lidarseg.bin"
        tables["scene"].append({"token": f"c{index}", "name": scene})
        tables["sample"].append({"token": f"s{index}", "scene_token": f"c{index}"})
        tables["sample_data"] += [
            {"token": f"{kind}{index}", "sample_token": f"s{index}", "timestamp": index, "filename": name}
            for kind, name in (("camera", "absent.jpg"), ("d", points))
        ]
        tables["lidarseg"].append({"token": f"d{index}", "sample_data_token": f"d{index}", "filename": labels})
        put(root / labels, bytes(NUSCENES_IDS))
        if scene != "scene-0655":  # As when only some of the archives were downloaded.
            put(root / points, np.random.default_rng(index).random((20, 5), np.float32).tobytes())
    for name, rows in tables.items():
        put(root / f"v1.0-mini/{name}.json", json.dumps(rows))
    return root


def write_s3dis(root):
    for room in ("Area_1/office_1", "Area_1/WC_1", "Area_5/hallway_6"):
        for index, name in enumerate(("ceiling_1", "chair_2", "stairs_1")):
            stray = "1.0 2.0 3.0 1\x1003 0 0\n" if room.endswith("6") and not index else ""
            put(root / room / f"Annotations/{name}.txt", f"{index} 0.5 1.0 255 0 0\n{stray}{index} 1 2 0 0 51\n")
        put(root / room / "Annotations/Icon", "")
    return root


def write_scannet(root):
    table = (
        "id\traw_category\tcategory\tcount\tnyu40id\n1\twall\twall\t9\t1\n2\toffice chair\tx\t9\t5\n3\tbox\tx\t9\t29\n"
    )
    put(root / "scannetv2-labels.combined.tsv", table)
    put(root / "scannetv2_train.txt", "scene0000_00\r\nscene0000_01\r\nscene0009_00\r\n")
    put(root / "scannetv2_val.txt", "scene0011_00\n")
    for name in ("scene0000_00", "scene0000_01", "scene0011_00"):
        stem = root / "scans" / name / name
        voxloom.write_mesh(f"{stem}_vh_clean_2.ply", voxloom.Mesh(CUBE, TRIANGLES, CUBE))
        put(
            stem.with_name(f"{name}_vh_clean_2.0.010000.segs.json"),
            json.dumps({"segIndices": [5, 5, 9, 2, 2, 7, 8, 8]}),
        )
        groups = [("wall", [5, 9]), ("office chair", [2]), ("box", [7])]
        objects = [{"id": i, "label": label, "segments": segments} for i, (label, segments) in enumerate(groups)]
        put(stem.with_name(f"{name}.aggregation.json"), json.dumps({"segGroups": objects}))
    return root


def names(data, scan):
    return [data.classes.names[label] if label >= 0 else None for label in scan.read().labels]


def test_nuscenes(tmp_path):
    data = open_segmentation(str(write_nuscenes(tmp_path)))
    assert [scan.name for scan in (*data.train, *data.validation)] == ["scene-0061/0", "scene-0553/2", "scene-0103/1"]
    assert names(data, data.train[0])[:8] == [
        None,
        "pedestrian",
        "pedestrian",
        "bus",
        "bus",
        "car",
        "driveable_surface",
        None,
    ]
    assert len(validation_scenes("v1.0-trainval")) == 150
    put(tmp_path / "lidarseg/v1.0-mini/1_lidarseg.bin", bytes(19))
    with pytest.raises(InputError, match=r"1_lidarseg\.bin has 19 labels"):
        open_segmentation(str(tmp_path))
    (tmp_path / "v1.0-mini/lidarseg.json").unlink()
    with pytest.raises(InputError, match="Extract nuScenes-lidarseg"):
        open_segmentation(str(tmp_path))


def test_s3dis(tmp_path, caplog):
    write_s3dis(tmp_path / "Stanford3dDataset_v1.2_Aligned_Version")
    data = open_segmentation(str(tmp_path))
    assert (len(data.train), [scan.name for scan in data.validation], data.indoor) == (2, ["Area_5/hallway_6"], True)
    assert names(data, data.validation[0]) == ["ceiling"] * 2 + ["chair"] * 2 + ["clutter"] * 2
    assert "skipped 1 malformed" in caplog.text
    np.testing.assert_allclose(data.train[0].read().cloud.colors[:2], [[1, 0, 0], [0, 0, 0.2]])


def test_scannet(tmp_path):
    data = open_segmentation(str(write_scannet(tmp_path) / "scans"))
    assert (len(data.train), [scan.name for scan in data.validation]) == (2, ["scene0011_00"])
    assert names(data, data.train[0]) == ["wall"] * 3 + ["chair"] * 2 + [None] * 3
    labelled = voxloom.Mesh(CUBE, TRIANGLES, fields={"label": np.array([39] * 7 + [13], np.uint16)})
    voxloom.write_mesh(tmp_path / "scans/scene0011_00/scene0011_00_vh_clean_2.labels.ply", labelled)
    for split in ("train", "val"):
        (tmp_path / f"scannetv2_{split}.txt").unlink()
    data = open_segmentation(str(tmp_path))
    assert names(data, data.validation[0]) == ["other furniture"] * 7 + [None]
    assert [scan.name for scan in data.unseen_by(["scene0000"])] == ["scene0011_00"]


@pytest.mark.parametrize(("write", "points"), [(write_nuscenes, 16), (write_s3dis, 6), (write_scannet, 5)])
def test_each_layout_trains_and_is_scored(cli, tmp_path, write, points):
    data, run = write(tmp_path / "data"), tmp_path / "run"
    assert json.loads(cli("info", data, "--json").out)["validation_scans"] == 1
    assert cli("train", "minkunet-small", *TINY, "--steps", 1, "--data", data, "--out", run).code == 0
    assert json.loads(cli("evaluate", run, "--data", data, "--json").out)["points"] == points


def test_any_area_of_s3dis_can_validate_but_not_for_a_model_that_saw_it(tmp_path):
    data = open_segmentation(str(write_s3dis(tmp_path)), DatasetSettings(area=1))
    assert [scan.name for scan in data.train] == ["Area_5/hallway_6"]
    assert len(data.unseen_by(scan.fingerprint for scan in data.train)) == 2
    released = upgrade_card({"architecture": "minkunet", "training_data": {"name": "S3DIS", "fingerprints": []}})
    assert not data.unseen_by(released["training_data"]["fingerprints"])
    assert len(open_segmentation(str(tmp_path)).unseen_by(released["training_data"]["fingerprints"])) == 1
