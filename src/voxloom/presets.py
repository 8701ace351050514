"""From a preset's name, a YAML file or a task's import path, to a task and its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from voxloom.config import flatten, update
from voxloom.engine.checkpoints import Checkpoints, read_checkpoint
from voxloom.engine.folder import SETTINGS_FORMAT
from voxloom.engine.model_file import read_model
from voxloom.engine.settings import TrainSettings
from voxloom.engine.task import Task
from voxloom.errors import InputError, suggest
from voxloom.io.hub import BUILT_IN, holds_model, is_built_in, is_hub_address
from voxloom.io.text.yaml_file import read_yaml
from voxloom.lazy import import_user_code, resolve

# The module whose `PRESETS` holds each method, at its published size and as `-small`.
_METHODS = {
    "minkunet": "voxloom.segment.presets",
    "spvcnn": "voxloom.segment.presets",
    "sarnet": "voxloom.register.sarnet.presets",
    "atlas": "voxloom.reconstruct.atlas.presets",
    "sdf": "voxloom.shape.presets",
    "sgan-layout": "voxloom.generate.presets",
    "sgan-texture": "voxloom.generate.presets",
}
PRESET_NAMES = tuple(f"{method}{size}" for method in _METHODS for size in ("", "-small"))

# The tasks of other commands than `train`. Stored settings give these names, so that the modules are free to move.
_TASKS = {
    "label-simulate": "voxloom.label.simulate:SimulateTask",
    "shape-refine": "voxloom.shape.refine:RefineTask",
    "shape-evolve": "voxloom.shape.evolution:EvolveTask",
}

_PARENTS = ("preset", "base", "task")
_PATHS = ("data", "init")


@dataclass(frozen=True)
class Recipe:
    """What to train."""

    task: type[Task]
    settings: TrainSettings
    defaults: TrainSettings
    """The settings before any file or flag changed them."""
    origin: dict[str, str]
    """`{"preset": name}` or `{"task": name or import path}`."""
    given: frozenset[str] = frozenset()
    """The dotted names of the settings that a file or a flag has set."""

    def changed(self, changes: Mapping[Any, Any], folder: Path = Path()) -> "Recipe":
        """With other settings. Paths that exist relative to `folder`, or to the working folder, become absolute."""
        if "steps" in changes and "epochs" not in changes:
            changes = {**changes, "epochs": 0}
        settings = update(self.settings, changes)
        for name in _PATHS:
            given = getattr(settings, name) if name in changes else None
            places = [base / Path(given).expanduser() for base in (folder, Path())] if given else []
            if name == "init":  # A folder of scans may have the name of a built-in model.
                places = [place for place in places if holds_model(place) or given not in BUILT_IN]
            found = next((place for place in places if place.exists()), None)
            settings = settings if found is None else update(settings, {name: found.resolve()})
        names = {str(name).replace("-", "_") for name in flatten(changes)}
        return replace(self, settings=settings, given=self.given | names)

    def inheriting(self) -> "Recipe":
        """With the preprocessing of the `init` model, wherever nothing else was given."""
        init, wanted = self.settings.init, self.task.inherited.keys() - self.given
        if not (init and wanted and (is_hub_address(init) or is_built_in(init) or Path(init).exists())):
            return self
        theirs = read_model(init)[0].get("preprocessing", {})
        changes = {name: theirs[key] for name, key in self.task.inherited.items() if name in wanted and key in theirs}
        return replace(self, settings=update(self.settings, changes))


def find_recipe(source: str, chain: tuple[Path, ...] = ()) -> Recipe:
    """The recipe that a preset, a YAML file or `module:Task` names. `chain` is the files that led here."""
    if source in PRESET_NAMES:
        task, settings = resolve(_METHODS[source.removesuffix("-small")]).PRESETS[source]
        return Recipe(task, settings, settings, {"preset": source})
    if source in _TASKS:
        task = resolve(_TASKS[source])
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
    values = _stored_settings(path) if path.name == "config.yaml" and _is_blank(path) else read_yaml(path)
    if (version := values.pop("settings_format", SETTINGS_FORMAT)) not in range(1, SETTINGS_FORMAT + 1):
        raise InputError(f"{path} has format {version}, and this version reads up to {SETTINGS_FORMAT}. Upgrade.")
    parents = [values.pop(key) for key in _PARENTS if key in values]
    if len(parents) != 1:
        raise InputError(
            f"{path} must start from exactly one of `preset: NAME`, `base: FILE.yaml`, `task: module:Class`."
        )
    parent = find_recipe(str(parents[0]), (*chain, path))
    try:
        return parent.changed(values, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _is_blank(path: Path) -> bool:
    return path.is_file() and not path.read_bytes().strip(b"\0 \r\n\t")


def _stored_settings(config: Path) -> dict[str, Any]:
    """A run's settings from its checkpoint, where a crash has emptied the file."""
    newest = Checkpoints(config.parent).newest()
    state = read_checkpoint(newest) if newest else {}
    if "recipe" not in state:
        raise InputError(f"{config} is empty. Repeat the command that started the run, which writes it again.")
    return {**state["recipe"], **state["settings"]}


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
