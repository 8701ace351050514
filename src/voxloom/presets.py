"""From a preset's name, a YAML file or a task's import path, to a task and its settings."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from voxloom.engine.checkpoints import Checkpoints, read_checkpoint
from voxloom.engine.folder import is_blank, is_run_settings
from voxloom.engine.recipe import SETTINGS_FORMAT, Recipe
from voxloom.engine.task import Task
from voxloom.engine.upgrades import upgrade_origin, upgrade_settings
from voxloom.errors import InputError, suggest
from voxloom.io.stored import check_format
from voxloom.io.text.yaml_file import read_yaml
from voxloom.lazy import import_user_code, resolve

# The module whose `PRESETS` holds each method, at its published size and as `-small`.
_METHODS = {
    **dict.fromkeys(("minkunet", "spvcnn", "spunet", "litept", "ptv3", "custom"), "voxloom.segment.presets"),
    "sarnet": "voxloom.register.sarnet.presets",
    "atlas": "voxloom.reconstruct.atlas.presets",
    "sdf": "voxloom.shape.presets",
    "sgan-layout": "voxloom.generate.presets",
    "sgan-texture": "voxloom.generate.presets",
}
_PRESETS = {f"{method}{size}": module for method, module in _METHODS.items() for size in ("", "-small")}
_PRESETS["atlas-stereo"] = _METHODS["atlas"]
PRESET_NAMES = tuple(_PRESETS)

# The tasks of other commands than `train`. Stored settings give these names, so that the modules are free to move.
TASKS = {
    "label-simulate": "voxloom.label.simulate:SimulateTask",
    "label-clicks": "voxloom.label.clicks:ClickTask",
    "shape-refine": "voxloom.shape.refine:RefineTask",
    "shape-evolve": "voxloom.shape.evolution:EvolveTask",
}


def find_recipe(source: str, chain: tuple[Path, ...] = ()) -> Recipe:
    """The recipe that a preset, a YAML file or `module:Task` names. `chain` is the files that led here."""
    if source in PRESET_NAMES:
        task, settings = resolve(_PRESETS[source]).PRESETS[source]
        return Recipe(task, settings, settings, {"preset": source})
    if source in TASKS:
        task = resolve(TASKS[source])
        return Recipe(task, task.defaults, task.defaults, {"task": source})
    folder = chain[-1].parent if chain else Path()
    if source.lower().endswith((".yaml", ".yml")):
        return _from_file(folder / source, chain)
    if ":" in source:
        return _from_import(source, folder)
    where = f" in {chain[-1]}" if chain else ""
    raise InputError(f"Unknown preset '{source}'{where}. {suggest(source, PRESET_NAMES)}")


def _from_file(path: Path, chain: tuple[Path, ...]) -> Recipe:
    if path.resolve() in [each.resolve() for each in chain]:
        raise InputError(f"{path} inherits from itself, through {chain[-1]}. Let one file start from a preset.")
    values = _from_checkpoint(path) if path.name == "config.yaml" and is_blank(path) else read_yaml(path)
    resolved = "settings_format" in values or is_run_settings(path)
    version = values.pop("settings_format", SETTINGS_FORMAT)
    if not isinstance(version, int):
        raise InputError(f"{path} has the settings_format {version!r}, which is no number. Remove that line.")
    check_format(path, version, SETTINGS_FORMAT)

    values |= upgrade_origin(values)
    parents = [values.pop(key) for key in ("preset", "base", "task") if key in values]
    if len(parents) != 1:
        raise InputError(
            f"{path} must start from exactly one of `preset: NAME`, `base: FILE.yaml`, `task: module:Class`."
        )
    parent = find_recipe(str(parents[0]), (*chain, path))
    if "from_preset" in values:
        parent = replace(parent, origin={**parent.origin, "from_preset": values.pop("from_preset")})
    if resolved:  # It lists every setting of its day, so one that it lacks came later, and is not the preset's to set.
        values = upgrade_settings(values, type(parent.settings))
    try:
        return parent.changed(values, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _from_checkpoint(config: Path) -> dict[str, Any]:
    """The content of a run's `config.yaml`, where a crash has emptied the file."""
    newest = Checkpoints(config.parent).newest()
    state = read_checkpoint(newest) if newest else {}
    if not state.get("recipe"):
        raise InputError(f"{config} is empty. Repeat the command that started the run, which writes it again.")
    return {**state["recipe"], "settings_format": SETTINGS_FORMAT, **state["settings"]}


def _from_import(source: str, folder: Path) -> Recipe:
    """`package.module:Class`, or `path/file.py:Class`."""
    place, _, name = source.rpartition(":")
    try:
        module = import_user_code(place, folder)
    except (ImportError, FileNotFoundError, ValueError) as error:
        raise InputError(
            f"The task '{source}' cannot be imported: {error}. Write module:Class or file.py:Class."
        ) from None
    task = getattr(module, name, None)
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise InputError(f"'{source}' is not a subclass of voxloom.engine.Task. Name the class of your task.")
    beside = Path(module.__file__ or "").resolve()
    loose = place.endswith(".py") or ("." not in place and beside.parent in (Path.cwd(), folder.resolve()))
    return Recipe(task, task.defaults, task.defaults, {"task": f"{beside}:{name}" if loose else source})
