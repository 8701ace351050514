"""Reading JSON, with errors that name the place."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from voxloom.errors import InputError
from voxloom.io.text.numbers import read_text


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """The value in a JSON file. Unless a hook takes the objects, a key with two different values is refused."""
    hooks: dict[str, Any] = {"object_hook": object_hook} if object_hook else {"object_pairs_hook": _without_repeats}
    text = read_text(path)
    try:
        return json.loads(text, **hooks)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not well-formed JSON ({error}). Copy or export it again.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    for key, value in pairs if len(entries) < len(pairs) else ():
        if entries[key] is not value and entries[key] != value:
            raise ValueError(f"it gives '{key}' twice, with different values")
    return entries
