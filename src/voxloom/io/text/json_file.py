"""Reading JSON, with errors that name the place."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from voxloom.errors import InputError
from voxloom.io.files import existing_file


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """The value in a JSON file."""
    try:
        return json.loads(existing_file(path).read_bytes(), object_hook=object_hook)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not well-formed JSON ({error}). Copy or export it again.") from None
