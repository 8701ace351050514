"""Reading YAML as plain data."""

from pathlib import Path
from typing import Any

import yaml

from voxloom.errors import InputError
from voxloom.io.files import existing_file


def read_yaml(path: Path) -> dict[Any, Any]:
    """The mapping in a YAML file. No tag in it can build an object."""
    try:
        values = yaml.safe_load(existing_file(path).read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or " ".join(str(error).split())
        raise InputError(f"{path}{place}: {cause}. Correct the YAML, and save it as UTF-8.") from None
    if values is not None and not isinstance(values, dict):
        raise InputError(f"{path} must hold `name: value` lines, but holds a {type(values).__name__}.")
    return values or {}
