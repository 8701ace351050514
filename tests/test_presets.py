"""Settings from presets, files and flags."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

import voxloom
from voxloom.config import parse_flags
from voxloom.engine.model_file import read_model
from voxloom.errors import InputError
from voxloom.io import hub
from voxloom.presets import PRESET_NAMES, find_recipe

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_task.py"


def changed(*words):
    return find_recipe("minkunet").changed(parse_flags(words)).settings


@pytest.mark.parametrize("name", PRESET_NAMES)
def test_a_presets_yaml_rebuilds_it_from_other_values(name, tmp_path):
    recipe = find_recipe(name)
    other = name.removesuffix("-small") if name.endswith("-small") else f"{name}-small"
    other = other if other in PRESET_NAMES else name.partition("-")[0]
    assert find_recipe(other).settings != recipe.settings
    (tmp_path / "all.yaml").write_text(recipe.as_yaml().replace(f"preset: {name}\n", f"preset: {other}\n"))
    rebuilt = find_recipe(str(tmp_path / "all.yaml"))
    assert (rebuilt.origin, rebuilt.settings) == ({"preset": other}, recipe.settings)


def test_flags_reach_any_nested_value():
    flags = "--optimizer.lr=1e-2 --model.encoder 1,2,3,4 --keep.all --devices [0] --batch-size 3 --steps 1e3"
    settings = changed(*flags.split(), "--dataset.classes", "{2: no, 6: roof}", "--best.metric", "none")
    assert (settings.optimizer.lr, settings.model.encoder, settings.keep.all) == (0.01, (1, 2, 3, 4), True)
    assert (settings.devices, settings.batch_size, settings.steps, settings.epochs) == ((0,), 3, 1000, 0)
    assert (settings.dataset.classes, settings.best.metric) == ({2: "no", 6: "roof"}, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--stepz 3", "Did you mean 'steps'"),
        ("--optimizer.lrr 3", "Did you mean 'optimizer.lr'"),
        ("--optimiser.lr 3", "Did you mean 'optimizer.lr'"),
        ("--lr 3", "Did you mean 'optimizer.lr'"),
        ("--optimizer.name adamx", "Did you mean 'adam"),
        ("--steps many", "'steps' must be a whole number"),
        ("--steps 1.5", "'steps' must be a whole number"),
        ("--steps inf", "'steps' must be a whole number"),
        ("--steps", "'steps' must be a whole number"),
        ("--steps 0", "at least 1"),
        ("--optimizer.lr nan", "must be a number"),
        ("--optimizer.lr -1", "In optimizer: lr must be positive"),
        ("--optimizer 3", "a group of settings"),
        ("--model.encoder 1,2", "must have 4 values"),
        ("--every.save often", "number of steps"),
    ],
)
def test_bad_flags_are_explained(flags, message):
    with pytest.raises(InputError, match=message):
        changed(*flags.split())


def test_files_inherit_and_find_data_beside_them(tmp_path):
    (tmp_path / "site/scans").mkdir(parents=True)
    (tmp_path / "site/a.yaml").write_text("preset: spvcnn-small\ndata: scans\noptimizer: {lr: 1e-4, clip: 2}\n")
    (tmp_path / "b.yml").write_bytes(b"\xef\xbb\xbfbase: site/a.yaml\r\noptimizer.clip: 3\r\n")
    settings = find_recipe(str(tmp_path / "b.yml")).settings
    assert (settings.optimizer.lr, settings.optimizer.clip, settings.optimizer.name) == (1e-4, 3, "adamw")
    assert settings.data == str(tmp_path / "site/scans")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: a.yaml", "inherits from itself"),
        ("preset: minkunet\nsettings_format: 2", "format 2, and this version reads up to 1"),
        ("preset: minkunet\nsettings_format: one", "no number"),
        ("steps: 3", "must start from"),
        ("preset: minkunett", "Did you mean 'minkunet'"),
        ("preset: minkunet\nsed: 1", r"a\.yaml: Unknown setting 'sed'"),
        ("preset: minkunet\nsteps: [", "line 2"),
        ("preset: !!python/object/apply:os.getcwd []", "line 1"),
        ("task: pathlib:Path", "not a subclass"),
        ("task: absent.module:Task", "cannot be imported"),
    ],
)
def test_bad_files_are_explained(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        find_recipe(str(tmp_path / "a.yaml"))


def test_the_example_task_learns_as_a_script_and_from_yaml(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert read_model("runs/shapes")[0]["metrics"]["accuracy"] > 0.9
    Path("own.yaml").write_text(f"task: {EXAMPLE}:Shapes\npoints: 8\nsteps: 2\n")
    assert cli("train", "own.yaml", "--out", "short").code == 0
    with pytest.raises(InputError, match="your own task"):
        voxloom.load("short")


def test_a_built_in_model_is_found_by_name_unless_a_model_has_that_path(tmp_path, monkeypatch, cli):
    stored = Path(__file__).parent / "stored"
    monkeypatch.setitem(hub.BUILT_IN, "aerial", stored / "segment-1" / "model.safetensors")
    monkeypatch.chdir(tmp_path)
    Path("aerial").mkdir()
    shutil.copy(stored / "segment-1" / "labelled.ply", "aerial")
    settings = changed("--init", "aerial", "--data", "aerial")
    assert (settings.init, settings.data) == ("aerial", str(tmp_path / "aerial"))
    assert read_model(settings.init)[0]["architecture"] == "minkunet"
    assert json.loads(cli("info", "aerial", "--json").out)["kind"] == "model"

    shutil.copy(stored / "sarnet-1" / "model.safetensors", "aerial")
    assert changed("--init", "aerial").init == str(tmp_path / "aerial")
    assert read_model("aerial")[0]["architecture"] == "sarnet"
