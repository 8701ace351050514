"""Reading YAML as plain data."""

from pathlib import Path
from typing import Any

import yaml

from voxloom.errors import InputError
from voxloom.io.files import existing_file
from voxloom.io.limits import check_limit


def read_yaml(path: Path) -> dict[Any, Any]:
    """The mapping in a YAML file. No tag in it can build an object."""
    check_limit("yaml_bytes", existing_file(path).stat().st_size, path)
    content = path.read_bytes()
    try:
        _check_shape(path, content)
        values = yaml.safe_load(content)
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:  # A date such as 2024-13-45 is a ValueError.
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or " ".join(str(error).split())
        raise InputError(f"{path}{place}: {cause}. Correct the YAML, and save it as UTF-8.") from None
    if values is not None and not isinstance(values, dict):
        raise InputError(f"{path} must hold `name: value` lines, but holds a {type(values).__name__}.")
    return values or {}


def _check_shape(path: Path, content: bytes) -> None:
    """Measure the document as if its aliases were written out: a few lines of them can stand for gigabytes."""
    size = 0
    anchors: dict[str | None, tuple[int, int]] = {}
    parents: list[tuple[str | None, int]] = []
    heights = [0]
    for event in yaml.parse(content, yaml.SafeLoader):
        place = f"{path}, line {event.start_mark.line + 1},"  # type: ignore[union-attr]
        grown = height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append((event.anchor, size))
            heights.append(0)
            grown = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = parents.pop()
            height = heights.pop() + 1
            anchors[anchor] = size - start, height
        elif isinstance(event, yaml.ScalarEvent):
            grown = len(event.value) or 1
            anchors[event.anchor] = grown, 0
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in parents):
                raise InputError(f"{place} uses *{event.anchor} inside its own definition. Write the value out.")
            grown, height = anchors.get(event.anchor, (0, 0))
        size += grown
        heights[-1] = max(heights[-1], height)
        check_limit("yaml_depth", len(parents) + height, place)
        check_limit("yaml_bytes", size, f"{place} with its aliases written out,")
