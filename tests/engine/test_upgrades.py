"""A run continues as it was stored, whatever the presets and defaults have become. The files are voxloom 0.1's."""

import dataclasses
import functools
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import voxloom
from tests.processes import assert_same_weights
from voxloom.config import flatten, to_plain, update
from voxloom.engine import upgrades
from voxloom.engine.checkpoints import read_checkpoint
from voxloom.engine.loop import Progress
from voxloom.engine.model_file import read_model
from voxloom.presets import PRESET_NAMES, TASKS, find_recipe
from voxloom.segment.presets import PRESETS

STORED = Path(__file__).parents[1] / "stored"
RUNS = ["segment-1", "spvcnn", "simulate", "sarnet", "atlas", "generate-1", "texture"]
RUNS += ["clicks", "shape-1/hash", "shape-1/refined", "shape-1/evolved"]
CHANGED = {"optimizer.lr": 0.5, "model.blocks": 3, "augment.scale": 0.3, "patch_sizes": (50, 60), "voxel_size": 2.0}


@pytest.fixture
def stored(tmp_path):
    """A copy of every stored run."""
    folder = shutil.copytree(STORED, tmp_path / "stored")
    for archive in ("runs-1/runs.zip", "atlas-1/run.zip", "clicks-1/run.zip"):
        shutil.unpack_archive(folder / archive, folder)
    (folder / "run").rename(folder / "atlas")
    return folder


def change_preset(monkeypatch, name, changes=CHANGED):
    task, settings = PRESETS[name]
    monkeypatch.setitem(PRESETS, name, (task, update(settings, changes)))


def keys(values):
    return {name for name in flatten(to_plain(values)) if not name.startswith("dataset.classes.")}


@pytest.mark.parametrize("name", RUNS)
def test_every_key_added_since_has_its_old_value_entered(stored, name):
    state = read_checkpoint(stored / name / "checkpoint.pt")
    recipe = find_recipe(str(stored / name / "config.yaml"))
    settings = upgrades.upgrade_settings(state["settings"], type(recipe.settings))
    missing = keys(recipe.settings) - keys(settings)
    card = read_model(stored / name)[0]
    preprocessing = getattr(voxloom.load(stored / name), "preprocessing", {})
    missing |= {f"preprocessing.{key}" for key in keys(preprocessing) - keys(card["preprocessing"])}
    assert not missing, "Enter the values that reproduce the old behaviour in voxloom.engine.upgrades.ADDED."
    assert to_plain(recipe.settings) | {"init": settings["init"]} == settings  # Paths become absolute.
    assert keys(card["settings"]) >= keys(getattr(recipe.settings, "model", {}))
    assert set(state["progress"]) == {each.name for each in dataclasses.fields(Progress)}


def test_every_kind_of_run_is_among_the_stored_ones(stored):
    """A task that has none could gain settings unnoticed."""
    tasks = {find_recipe(str(stored / name / "config.yaml")).task for name in RUNS}
    assert tasks == {find_recipe(name).task for name in (*PRESET_NAMES, *TASKS)}


def test_an_old_run_ends_the_same_under_a_changed_preset(stored, cli, monkeypatch):
    runs = [shutil.copytree(stored / "segment-1", stored / name) for name in ("before", "by name", "by file")]
    assert cli("train", runs[0] / "config.yaml", "--steps", 81, "--out", runs[0]).code == 0
    change_preset(monkeypatch, "minkunet-small")
    for source, run in [("minkunet-small", runs[1]), (runs[2] / "config.yaml", runs[2])]:
        result = cli("train", source, "--data", "simulated:2", "--steps", 81, "--out", run)
        assert result.code == 0, result.err
        assert_same_weights(runs[0], run)
        assert (run / "config.yaml").read_text() == (runs[0] / "config.yaml").read_text()
        assert read_model(run)[0]["preprocessing"] == read_model(STORED / "segment-1")[0]["preprocessing"]
    assert yaml.safe_load((runs[1] / "config.yaml").read_text())["patch_sizes"] is None


def test_only_what_was_given_is_compared(stored, cli, monkeypatch):
    change_preset(monkeypatch, "spvcnn-small", CHANGED | {"steps": 10**6})
    run, before = stored / "spvcnn", read_checkpoint(stored / "spvcnn/checkpoint.pt")
    repeated = cli("train", "spvcnn-small", "--out", run)
    assert repeated.code == 0 and "keeps its own" in repeated.err
    assert read_checkpoint(run / "checkpoint.pt")["progress"]["step"] == before["progress"]["step"]
    refused = cli("train", "spvcnn-small", "--optimizer.lr", 0.5, "--out", run)
    assert refused.code == 2 and "optimizer.lr" in refused.err and "model.blocks" not in refused.err
    other = cli("train", "minkunet-small", "--data", before["settings"]["data"], "--out", run)
    assert other.code == 2 and "spvcnn -> minkunet" in other.err


def test_a_run_that_is_overwritten_takes_todays_preset(toy, cli, tmp_path):
    assert cli(*toy, "--model.width", 5, "--seed", 1, "--out", tmp_path).code == 0
    assert cli(*toy, "--seed", 2, "--overwrite", "--out", tmp_path).code == 0
    assert read_model(tmp_path)[0]["settings"]["width"] == 8


def test_a_simulation_keeps_its_settings_and_knows_its_preset(stored, cli, monkeypatch):
    change_preset(monkeypatch, "minkunet-small")
    run, before = stored / "simulate", read_checkpoint(stored / "simulate/checkpoint.pt")["settings"]
    assert cli("label", "simulate", "spvcnn-small", "--out", run).code == 2
    result = cli("label", "simulate", "minkunet-small", "--steps", 3, "--out", run)
    assert result.code == 0, result.err
    after = read_checkpoint(run / "checkpoint.pt")["settings"]
    assert flatten(after).items() >= flatten(before | {"steps": 3}).items()
    assert cli("label", "simulate", "minkunet", "--out", run).code == 2
    assert cli("label", "simulate", run / "config.yaml", "--out", run).code == 0


def test_a_card_gets_the_old_value_of_a_key_that_it_lacks(monkeypatch):
    added = upgrades.Added(("minkunet",), {"model.heads": 1, "model.stem": 99, "dataset.crop": 0}, {"origin": "mean"})
    before = read_model(STORED / "segment-1")[0]
    monkeypatch.setitem(upgrades.ADDED, "Later", added)
    card = read_model(STORED / "segment-1")[0]
    assert card["settings"] == before["settings"] | {"heads": 1}
    assert (card["training_data"]["settings"]["crop"], card["preprocessing"]["origin"]) == (0, "mean")
    assert read_checkpoint(STORED / "segment-1/checkpoint.pt")["card"]["preprocessing"] == card["preprocessing"]


def test_a_cut_is_no_longer_named_by_its_coordinate(stored):
    path = stored / "segment-1/checkpoint.pt"
    state = torch.load(path, weights_only=True)
    state["card"]["training_data"]["fingerprints"] = ["5666e49789689c48/x<4.442162418365479", "35d81c16802e7947"]
    torch.save(state, path)
    cut, whole = read_checkpoint(path)["card"]["training_data"]["fingerprints"]
    assert (cut[:-4], whole) == ("5666e49789689c48/x<#", "35d81c16802e7947")


def test_an_evolution_is_stored_and_found_by_its_name(stored, cli, monkeypatch):
    evolve = functools.partial(voxloom.shape.evolve, flow="offset", distance=0.01, rounds=1, steps=1, resolution=16)
    run = evolve(stored / "shape-1/hash", stored / "new", samples={"pool": 1024, "points": 256}).folder
    task = find_recipe("shape-evolve").task
    monkeypatch.setattr(task, "defaults", update(task.defaults, {"optimizer.lr": 0.5}))
    assert evolve(stored / "shape-1/hash", run).finished
    text = (run / "config.yaml").read_text()
    assert "task: shape-evolve\n" in text
    (run / "config.yaml").write_text(text.replace("shape-evolve", "voxloom.shape.evolution:EvolveTask"))
    assert find_recipe(str(run / "config.yaml")).origin == {"task": "shape-evolve"}
    assert cli("train", run / "config.yaml", "--out", run).code == 0
