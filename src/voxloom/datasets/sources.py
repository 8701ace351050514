"""What `--data` may name, and what is held out of it, whichever system reads it."""

import logging
import re
from pathlib import Path

from voxloom.errors import InputError

_log = logging.getLogger(__name__)

TRAINING_FOLDERS = ("train", "training")
VALIDATION_FOLDERS = ("val", "valid", "validation")
TEST_FOLDERS = ("test", "testing")
"""They never train."""


def simulated_count(data: str, default: int) -> int | None:
    """N of `simulated:N`, `default` for `simulated`, and None for a path that exists. Anything else is refused."""
    if not data:
        raise InputError("No data was given. Add --data PATH, or --data simulated to try generated data.")
    if Path(data).exists():
        return None
    found = re.fullmatch(r"simulated(?::([0-9]+))?", data)
    if found is None:
        raise InputError(f"{data} does not exist. Check --data.")
    if not (count := int(found[1] or default)):
        raise InputError(f"--data {data} asks for no samples. Give a larger number, or none.")
    return count


def is_held_out(folder: Path) -> bool:
    return folder.name.lower() in VALIDATION_FOLDERS + TEST_FOLDERS


def held_out_count(count: int, share: float) -> int:
    """For any share above zero it is at least one, but never all."""
    return min(count - 1, max(1, round(count * share))) if share else 0


def warn_no_validation(data: str, things: str) -> None:
    _log.warning("%s has no %s to validate on, so this run cannot say how good its model is.", data, things)


def nothing_held_out(data: str, things: str, fix: str) -> InputError:
    return InputError(
        f"{data} has no {things} that are held out from this model's training, and scores on training data mislead. "
        + fix
    )
