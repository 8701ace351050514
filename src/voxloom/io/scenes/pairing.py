"""Deciding which colour image, depth image and pose belong together."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from voxloom.errors import InputError
from voxloom.io.files import natural_key

Files = dict[str, Path]
_KINDS = re.compile(r"colou?r|rgb|depth|pose|labels?|semantic|image|img|frame|intrinsics?", re.IGNORECASE)


def key_of(path: Path) -> str:
    """What the files of one frame share: the name without its kind, its suffix and its leading zeros."""
    words = re.findall(r"\d+|[^\W\d_]+", _KINDS.sub(" ", path.stem.casefold()))
    return " ".join(str(int(word)) if word.isdecimal() else word for word in words)


def pair_files(groups: Mapping[str, Sequence[Path]], folder: Path) -> tuple[list[str], dict[str, Files]]:
    """The keys of all frames in order, and each kind's files by key: matched by name, or else by order."""
    by_key = {kind: _keyed(paths) for kind, paths in groups.items() if paths}
    first, *others = by_key
    for kind in others:
        ours, theirs = by_key[first], by_key[kind]
        if ours.keys() & theirs.keys() and not _is_shifted(ours, theirs):
            continue
        if len(ours) != len(theirs):
            raise InputError(
                f"{folder} has {len(ours)} {first} files and {len(theirs)} {kind} files, and their names do not pair "
                "them. Give the files of each frame the same name."
            )
        by_key[kind] = dict(zip(ours, theirs.values(), strict=True))
    keys = {key for kind, files in by_key.items() if kind != "label" for key in files}
    return sorted(keys, key=natural_key), by_key


def _keyed(paths: Sequence[Path]) -> Files:
    files: Files = {}
    for path in paths:
        if (other := files.setdefault(key_of(path), path)).stem != path.stem:
            raise InputError(f"{other} and {path.name} both name the same frame. Rename or remove one of them.")
    return files


def _is_shifted(ours: Files, theirs: Files) -> bool:
    """Whether one kind counts from 0 and the other from 1."""
    numberings = [[str(start + index) for index in range(len(ours))] for start in (0, 1)]
    return len(ours) > 2 and [list(ours), list(theirs)] in (numberings, numberings[::-1])


def rows_of(keys: list[str], rows: int, folder: Path, file: Path) -> list[str]:
    """The key of each row of a file with one pose for each frame. Frames may be missing between numbered ones."""
    if len(keys) == rows:
        return keys
    for start in (0, 1):
        numbered = [str(start + row) for row in range(rows)]
        if rows and (keys[0], keys[-1]) == (numbered[0], numbered[-1]) and set(keys) <= set(numbered):
            return numbered
    raise InputError(
        f"{folder} has {len(keys)} images but {file.name} has {rows} poses, so they cannot be paired. "
        "Give one pose for each image in file order, or start each line with the image's file name."
    )
