"""Reading YAML as plain data."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from voxloom.errors import InputError
from voxloom.io.files import existing_file
from voxloom.io.limits import check_limit
from voxloom.io.text.numbers import read_text

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"0|-?[1-9][0-9]{0,99}",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+][0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": "<<",
}


class _Loader(yaml.SafeLoader):
    """Leaves as text what YAML 1.1 takes for octal, a date, a time or yes and no. Each setting's type then decides."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$")) for tag, pattern in _SCALARS.items()]
    }


def read_yaml(path: Path) -> dict[Any, Any]:
    """The mapping in a YAML file. No tag in it can build an object."""
    check_limit("yaml_bytes", existing_file(path).stat().st_size, path)
    content = read_text(path)
    try:
        _check_shape(path, content)
        _check_keys(path, yaml.compose(content, _Loader), (), {})
        values = yaml.load(content, _Loader)
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or " ".join(str(error).split())
        raise InputError(f"{path}{place}: {cause}. Correct the YAML.") from None
    if values is not None and not isinstance(values, dict):
        raise InputError(f"{path} must hold `name: value` lines, but holds a {type(values).__name__}.")
    return values or {}


def _check_shape(path: Path, content: str) -> None:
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


def _check_keys(path: Path, node: Any, parents: tuple[str, ...], lines: dict[tuple[str, ...], int]) -> None:
    """Refuse a key that is given twice, in any of the spellings that settings have. YAML would keep the last."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(path, item, (), {})
    elif isinstance(node, yaml.MappingNode):
        for key, value in (
            each for each in node.value if isinstance(each[0], yaml.ScalarNode) and each[0].value != "<<"
        ):
            name, line = (*parents, *key.value.replace("-", "_").split(".")), key.start_mark.line + 1
            if name in lines:
                raise InputError(
                    f"{path} gives `{'.'.join(name)}` twice, on lines {lines[name]} and {line}. Join the two."
                )
            lines[name] = line
            _check_keys(path, value, name, lines)
