"""Printing results."""

import json
import math
from collections.abc import Mapping
from typing import Any

from voxloom.config import flatten, to_plain
from voxloom.progress import aligned


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """One JSON object, or a name and a value on each line."""
    plain = _finite(to_plain(result))
    if as_json:
        print(json.dumps(plain, allow_nan=False))
    elif rows := {name: value for name, value in flatten(plain).items() if value not in ([], {})}:
        print(aligned([(name.removeprefix("metrics."), _text(value)) for name, value in rows.items()]))


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ("; " if value and isinstance(value[0], list) else ", ").join(map(_text, value))
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 10 else f"{value:.3f}"
    return "undefined" if value is None else str(value)
