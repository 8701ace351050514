"""What to train, and how that meets what a run has stored."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from voxloom.config import flatten, to_plain, update
from voxloom.engine.model_file import read_model
from voxloom.engine.settings import HARDWARE, TrainSettings
from voxloom.errors import InputError
from voxloom.io.hub import BUILT_IN, holds_model, is_built_in, is_hub_address

SETTINGS_FORMAT = 1


@dataclass(frozen=True)
class Recipe:
    """A task with its settings, and where they came from."""

    task: Any
    """A `Task` subclass, or a function from settings to a task."""
    settings: TrainSettings
    defaults: TrainSettings
    """The settings before any file or flag changed them."""
    origin: Mapping[str, str]
    """`{"preset": name}` or `{"task": name or import path}`. A task that adapts a preset adds `from_preset`."""
    given: frozenset[str] = frozenset()
    """The dotted names of the settings that the user has set."""

    @staticmethod
    def fixed(task: Any, settings: TrainSettings, origin: Mapping[str, str]) -> "Recipe":
        """One in which every setting counts as given."""
        return Recipe(task, settings, settings, origin, given=frozenset(flatten(to_plain(settings))))

    def changed(self, changes: Mapping[Any, Any], folder: Path = Path()) -> "Recipe":
        """With other settings. Paths that exist relative to `folder`, or to the working folder, become absolute."""
        if "steps" in changes and "epochs" not in changes:
            changes = {**changes, "epochs": 0}
        settings = update(self.settings, changes)
        for name in ("data", "init"):
            if name in changes and (path := getattr(settings, name)):
                exists = holds_model if name == "init" and path in BUILT_IN else Path.exists
                places = [base / Path(path).expanduser() for base in (folder, Path())]
                settings = update(settings, {name: next(map(Path.resolve, filter(exists, places)), path)})
        backbone = flatten(changes).get("model.backbone")
        if isinstance(backbone, str):
            file, _, kind = backbone.rpartition(":")
            if file.endswith(".py") and (folder / file).exists():
                settings = update(settings, {"model.backbone": f"{(folder / file).resolve()}:{kind}"})
        names = {str(name).replace("-", "_") for name in flatten(changes)}
        return replace(self, settings=settings, given=self.given | names)

    def inheriting(self) -> "Recipe":
        """With the preprocessing of the `init` model, wherever nothing else was given."""
        init, wanted = self.settings.init, self.task.inherited.keys() - self.given
        if not (init and wanted and (is_hub_address(init) or is_built_in(init) or Path(init).exists())):
            return self
        card = read_model(init)[0]
        theirs = {**card.get("settings", {}), **card.get("preprocessing", {})}
        changes = {name: theirs[key] for name, key in self.task.inherited.items() if name in wanted and key in theirs}
        return replace(self, settings=update(self.settings, changes))

    def continuing(self, origin: Mapping[str, str], stored: Mapping[str, Any]) -> "Recipe":
        """With a run's stored settings wherever nothing else was given, whatever the preset says today.

        The hardware is this start's own. A run of another preset or task lends nothing, and nor does one whose settings
        clash with those given: the caller then finds the differences.
        """
        if origin and origin.items() <= self.origin.items():
            kept = dict(_not_given(stored, self.settings, {*self.given, *HARDWARE, "init"}))
            with contextlib.suppress(InputError):
                return replace(self, settings=update(self.settings, kept))
        return self

    def as_yaml(self) -> str:
        """Every setting, as a file that `voxloom train` takes."""
        entries = {**self.origin, "settings_format": SETTINGS_FORMAT, **to_plain(self.settings)}
        return yaml.safe_dump(entries, sort_keys=False, allow_unicode=True)


def _not_given(stored: Mapping[str, Any], settings: Any, given: set[str], prefix: str = "") -> Iterator[Any]:
    """The dotted names and stored values of the other settings. A mapping, as of class names, is one setting."""
    for name in stored.keys() & {each.name for each in fields(settings)}:
        dotted, current = prefix + name, getattr(settings, name)
        if is_dataclass(current) and isinstance(stored[name], Mapping):
            yield from _not_given(stored[name], current, given, f"{dotted}.")
        elif not any(f"{each}.".startswith(f"{dotted}.") for each in given):
            yield dotted, stored[name]
