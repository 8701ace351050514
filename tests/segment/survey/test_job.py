"""A whole survey: no seams, resuming, workers, bad tiles and the record."""

import csv
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import laspy
import numpy as np
import psutil
import pyproj
import pytest

import voxloom
from tests.segment.survey.surveys import UTM, classes_in, write_tiles
from tests.yards import as_json, train, write_yard
from voxloom.datasets.simulated.aerial import UNSEEN_SEED, simulated_survey
from voxloom.io.locks import holding
from voxloom.io.survey import blocks, index
from voxloom.segment.survey import files, job, tasks


@pytest.fixture(scope="module")
def land():
    cloud = simulated_survey(UNSEEN_SEED + 200, "suburb", 1, 124)
    cloud = cloud.select(cloud.fields["classification"] < 7)
    return replace(cloud, xyz=(cloud.xyz + UTM).round(3)).with_fields(serial=np.arange(len(cloud), dtype=np.int32))


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few thousand points are several blocks, and stream."""
    monkeypatch.setattr(job, "cut_into_blocks", lambda site: blocks.cut_into_blocks(site, 12_000))
    monkeypatch.setattr(index, "_PART", 4000)
    for module in (job, files):
        monkeypatch.setattr(module, "MOST_POINTS", 12_000)


@pytest.fixture
def tiles(land, tmp_path):
    return write_tiles(tmp_path / "survey", land, 2)


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.laz")}


@pytest.mark.parametrize("buffer", [0, 6])
def test_labels_do_not_depend_on_how_a_survey_is_cut(cli, land, tmp_path, request, buffer):
    if not buffer:
        request.getfixturevalue("small_blocks")
    for name, count in (("one", 1), ("many", 4)):
        write_tiles(tmp_path / name, land, count, buffer)
        assert cli("segment", "aerial", tmp_path / name, "--out", tmp_path / f"{name}-out").code == 0
    one, many = (classes_in(tmp_path / f"{name}-out", len(land)) for name in ("one", "many"))
    assert np.mean(one == many) > 0.999
    assert np.mean(np.where(np.isin(one, (3, 4)), 5, one) == land.fields["classification"]) > 0.93


def test_a_large_file_streams_and_keeps_all_that_it_had(cli, land, tmp_path, small_blocks):
    source = write_tiles(tmp_path / "in", land, 1) / "0_0.laz"
    assert cli("segment", "aerial", source, "--out", tmp_path / "out.laz", "--height-above-ground").code == 0
    before, after = laspy.read(source), laspy.read(tmp_path / "out.laz")
    for name in set(before.point_format.dimension_names) - {"classification"}:
        assert np.array_equal(before[name], after[name]), name
    assert after.header.parse_crs() == before.header.parse_crs()
    heights, classes = after["HeightAboveGround"], np.asarray(after.classification)
    assert np.median(np.abs(heights[classes == 2])) < 0.1 < 2.5 < np.median(heights[classes == 6])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.laz"]
    assert "only a model's predictions" in train(cli, tmp_path / "out.laz", tmp_path / "run").err


def test_two_dates_and_two_systems_are_never_neighbours(land, tmp_path):
    write_tiles(tmp_path / "2020", land, 2)
    write_tiles(tmp_path / "2024", replace(land, xyz=land.xyz + np.array([0.2, 0.1, 0.05])), 2)
    write_tiles(tmp_path / "other", land, 2, epsg=25833)
    found = {
        name: [index.index_tile(path) for path in (tmp_path / name).glob("*")] for name in ("2020", "2024", "other")
    }
    assert len(blocks.find_sites(found["2020"])) == 1
    assert len(blocks.find_sites(found["2020"] + found["2024"])) == 8
    assert sorted(map(len, blocks.find_sites(found["2020"] + found["other"]))) == [4, 4]


def test_separate_files_are_labelled_as_each_is_alone(cli, tiles, tmp_path):
    assert cli("segment", "aerial", tiles, "--out", tmp_path / "all", "--separate").code == 0
    assert cli("segment", "aerial", tiles / "0_1.laz", "--out", tmp_path / "alone.laz").code == 0
    assert np.array_equal(*(laspy.read(tmp_path / name).classification for name in ("all/0_1.laz", "alone.laz")))


def test_wrong_bounds_in_a_header_and_a_stray_point_do_no_harm(cli, land, tiles, tmp_path):
    assert cli("segment", "aerial", tiles, "--out", tmp_path / "right").code == 0
    with (tiles / "0_0.laz").open("r+b") as file:
        file.seek(179)
        file.write(bytes(48))
    assert cli("segment", "aerial", tiles, "--out", tmp_path / "wrong").code == 0
    assert np.array_equal(*(classes_in(tmp_path / name, len(land)) for name in ("right", "wrong")))
    voxloom.write_points(tmp_path / "stray.ply", np.r_[land.xyz, [[5.0, 5, 5]]])
    cut = blocks.cut_into_blocks([index.index_tile(tmp_path / "stray.ply")], 12_000)
    assert sum(block.points for block in cut) == len(land) + 1 and len(cut) < 20


def test_repeating_does_only_what_is_missing_or_out_of_date(cli, tiles, tmp_path):
    out = tmp_path / "out"
    command = "segment", "aerial", tiles, "--out", out
    first = cli(*command)
    done = stamps(out)
    again = cli(*command)
    assert stamps(out) == done and "4 were up to date" in again.out and again.out[:100] == first.out[:100]
    (out / "0_0.laz").unlink()
    assert "Wrote 1 files" in cli(*command).out
    assert "Wrote 4 files" in cli(*command, "--confidence").out
    edited = voxloom.read_points(out / "1_1.laz")
    voxloom.write_points(out / "1_1.laz", edited.with_fields(classification=np.full(len(edited), 9, np.uint8)))
    refused = cli(*command, "--confidence")
    assert refused.code == 2 and "1_1.laz" in refused.err and set(laspy.read(out / "1_1.laz").classification) == {9}
    assert "Wrote 1 files" in cli(*command, "--confidence", "--overwrite").out
    os.utime(tiles / "0_0.laz")
    assert "Wrote 4 files" in cli(*command, "--confidence").out


def test_a_cut_tile_is_named_and_the_rest_can_go_on_without_it(cli, tiles, tmp_path):
    (tiles / "1_0.laz").write_bytes((tiles / "1_0.laz").read_bytes()[:9000])
    (tiles / "0_0.laz").rename(tiles / "=<b>.laz")
    result = cli("segment", "aerial", tiles, "--out", tmp_path / "out")
    assert result.code == 2 and "1_0.laz" in result.err and not (tmp_path / "out").exists()
    result = cli("segment", "aerial", tiles, "--out", tmp_path / "out", "--keep-going")
    assert result.code == 2 and "1_0.laz" in result.err and len(stamps(tmp_path / "out")) == 3
    rows = {row["file"]: row for row in csv.DictReader((tmp_path / "out/report/tiles.csv").read_text().splitlines())}
    assert rows["1_0.laz"]["status"] == "failed" and float(rows["'=<b>.laz"]["confidence"]) > 0.8
    page = (tmp_path / "out/report/index.html").read_text()
    assert "=<b>" not in page and str(tmp_path) not in page


def test_a_survey_in_unstated_feet_is_refused_before_anything_is_written(cli, land, tmp_path):
    write_tiles(tmp_path / "feet", replace(land, xyz=land.xyz / 0.3048), 2, epsg=None)
    result = cli("segment", "aerial", tmp_path / "feet", "--out", tmp_path / "out")
    assert result.code == 2 and "--metres-per-unit" in result.err and not stamps(tmp_path / "out")
    assert cli("segment", "aerial", tmp_path / "feet", "--out", tmp_path / "out", "--metres-per-unit", "foot").code == 0
    assert voxloom.read_points(tmp_path / "out" / "0_0.laz").metres_per_unit == 0.3048


def test_a_full_disk_keeps_the_finished_tiles(cli, tiles, tmp_path, monkeypatch):
    def filling(model, scan, *rest):
        if stamps(tmp_path / "out"):
            raise voxloom.InputError(f"{scan}: No space left on device.")
        return files.write_labelled(model, scan, *rest)

    monkeypatch.setattr(tasks, "write_labelled", filling)
    result = cli("segment", "aerial", tiles, "--out", tmp_path / "out")
    assert result.code == 2 and "1 of 4 outputs are complete" in result.err
    monkeypatch.undo()
    monkeypatch.setattr(tasks, "label_cloud", None)  # The block's labels were kept too.
    assert "Wrote 3 files" in cli("segment", "aerial", tiles, "--out", tmp_path / "out").out


def test_two_jobs_cannot_share_a_folder(cli, tiles, tmp_path):
    with holding(tmp_path / "out" / "survey"):
        assert "Another process" in cli("segment", "aerial", tiles, "--out", tmp_path / "out").err


def test_a_killed_job_neither_loses_a_tile_nor_does_one_again(cli, land, tmp_path):
    out, command = (
        tmp_path / "out",
        ["segment", "aerial", write_tiles(tmp_path / "in", land, 5), "--out", tmp_path / "out"],
    )
    with subprocess.Popen([sys.executable, "-m", "voxloom", *command]) as process:
        while not stamps(out) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    done = stamps(out)
    assert process.returncode == -signal.SIGKILL and 0 < len(done) < 25
    assert cli(*command).code == 0
    assert len(stamps(out)) == 25 and done.items() <= stamps(out).items()
    assert not [*out.glob(".*.partial"), *out.rglob("*.npz")]


def test_local_workers_listen_on_loopback_and_give_the_same_labels(
    cli, land, tiles, tmp_path, small_blocks, monkeypatch
):
    monkeypatch.setattr(index, "_PART", 250_000)
    assert cli("segment", "aerial", tiles, "--out", tmp_path / "one").code == 0
    finish, hosts = job.Run.finish, set()

    def listening(run):
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            hosts.update(each.laddr.ip for each in process.net_connections() if each.status == "LISTEN")
        return finish(run)

    monkeypatch.setattr(job.Run, "finish", listening)
    assert cli("segment", "aerial", tiles, "--out", tmp_path / "two", "--jobs", 2).code == 0
    assert hosts == {"127.0.0.1"}
    assert np.array_equal(*(classes_in(tmp_path / name, len(land)) for name in ("one", "two")))


def test_a_scheduler_is_joined_and_a_task_that_kills_workers_costs_only_itself(cli, tiles, tmp_path):
    import dask
    from distributed import LocalCluster

    from voxloom.segment.survey.workers import open_workers

    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), LocalCluster(**options) as cluster:
        with open_workers(scheduler=cluster.scheduler_address) as workers:
            workers.add("fatal", os._exit, 1)
            assert "died" in str(dict(workers.finished())["fatal"])
        address = cluster.scheduler_address
        assert cli("segment", "aerial", tiles, "--out", tmp_path / "out", "--scheduler", address).code == 0
    assert len(stamps(tmp_path / "out")) == 4
    result = cli("segment", "aerial", tiles, "--out", tmp_path / "other", "--scheduler", address)
    assert result.code == 2 and address in result.err


def test_a_file_too_large_to_hold_trains_and_is_scored_in_blocks(cli, land, tmp_path):
    voxloom.write_points(tmp_path / "all.laz", land)
    result = train(cli, tmp_path / "all.laz", tmp_path / "run", "--dataset.most-points", 12_000)
    assert result.code == 0, result.err
    scores = as_json(cli("evaluate", tmp_path / "run", "--data", tmp_path / "all.laz", "--json"))
    assert 0.05 * len(land) < scores["points"] < 0.6 * len(land)


def test_one_system_is_one_site_however_its_files_spell_it(land, tiles):
    tile = laspy.convert(laspy.read(tiles / "0_0.laz"), point_format_id=1, file_version="1.2")
    tile.header.global_encoding.wkt = False
    tile.header.add_crs(pyproj.CRS(25832))
    tile.write(tiles / "0_0.laz")
    assert len({voxloom.read_points(path).metadata["crs"] for path in tiles.iterdir()}) == 2
    assert len(blocks.find_sites([index.index_tile(path) for path in tiles.iterdir()])) == 1


def test_a_single_output_is_not_made_twice_and_a_broken_link_fails_alone(cli, tiles, tmp_path):
    for said in ("Wrote", "up to date"):
        assert said in cli("segment", "aerial", tiles / "0_0.laz", "--out", tmp_path / "one.laz").out
    (tiles / "gone.laz").symlink_to(tmp_path / "absent.laz")
    result = cli("segment", "aerial", tiles, "--out", tmp_path / "out", "--keep-going")
    assert result.code == 2 and "gone.laz" in result.err and len(stamps(tmp_path / "out")) == 4


def test_scans_that_stand_alone_are_read_once_and_keep_their_own_labels(cli, tmp_path, monkeypatch):
    scans = [write_yard(tmp_path / f"yards/{seed}.ply", seed) for seed in range(4)]
    assert train(cli, tmp_path / "yards", tmp_path / "run").code == 0
    read, names = tasks.read_geometry, []
    monkeypatch.setattr(tasks, "read_geometry", lambda path, **options: names.append(path) or read(path, **options))
    assert cli("segment", tmp_path / "run", tmp_path / "yards", "--out", tmp_path / "out").code == 0
    assert sorted(names) == scans
    model = voxloom.load(tmp_path / "run")
    for scan in scans:
        cloud, labelled = voxloom.read_points(scan), voxloom.read_points(tmp_path / "out" / scan.name)
        np.testing.assert_array_equal(labelled.xyz, cloud.xyz)
        np.testing.assert_array_equal(labelled.fields["prediction"], model.predict(cloud))


def test_another_precision_or_number_of_views_makes_an_output_out_of_date(cli, land, tmp_path):
    voxloom.write_points(tmp_path / "a.laz", land.select(land.xyz[:, 0] < land.xyz[:, 0].min() + 40))
    command, labels = ["segment", "aerial", tmp_path / "a.laz", "--out", tmp_path / "b.laz", "--confidence"], []
    for flags in ([], ["--precision", "int8"], ["--views", 2]):
        assert "Wrote" in cli(*command, *flags).out and "up to date" in cli(*command, *flags).out
        labels.append(voxloom.read_points(tmp_path / "b.laz").fields)
    for other in labels[1:]:
        assert (other["prediction"] == labels[0]["prediction"]).mean() > 0.97
        assert (other["confidence"] != labels[0]["confidence"]).any()


def test_a_fullest_block_that_fails_costs_only_its_tiles(cli, land, tmp_path, small_blocks, monkeypatch):
    label, tried = tasks.label_block, []

    def first_fails(job, block, recipe, strict):
        tried.append((block, strict))
        return label(job, block, recipe, strict) if len(tried) > 1 else np.empty(2**60, np.uint8)

    monkeypatch.setattr(tasks, "label_block", first_fails)
    result = cli("segment", "aerial", write_tiles(tmp_path / "in", land, 3), "--out", tmp_path / "out", "--keep-going")
    lost = {tile.path.name for tile in tried[0][0].owners}
    written = {path.name for path in (tmp_path / "out").glob("*.laz")}
    assert result.code == 2 and "memory" in result.err and [strict for _, strict in tried[:2]] == [True, True]
    assert written and len(written | lost) == 9 and not written & lost


def test_a_tile_without_a_field_fails_alone(cli, land, tiles, tmp_path, monkeypatch):
    model = voxloom.load("aerial")
    monkeypatch.setattr(type(model.preprocessing), "fields_of", lambda _, cloud: needs_serial(cloud))
    voxloom.write_points(tiles / "0_0.laz", replace(voxloom.read_points(tiles / "0_0.laz"), fields={}, metadata={}))
    result = cli("segment", "aerial", tiles, "--out", tmp_path / "out")
    assert result.code == 2 and "0_0.laz failed" in result.err and "No file was written" in result.err


def needs_serial(cloud):
    if "serial" not in cloud.fields:
        raise voxloom.InputError(f"{cloud.name} has no serial.")
    return {}


def test_tiles_with_different_heights_are_not_neighbours(land, tmp_path):
    folders = [
        write_tiles(tmp_path / f"in{code}", land, 2, epsg=f"EPSG:25832{code}") for code in ("+7837", "+5783", "")
    ]
    first, other, unstated = (
        index.index_tile(folder / name) for folder, name in zip(folders, ("0_0.laz", "0_1.laz", "0_1.laz"), strict=True)
    )
    assert len(blocks.find_sites([first, other])) == 2 and len(blocks.find_sites([first, unstated])) == 1
