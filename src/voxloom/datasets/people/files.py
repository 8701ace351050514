"""Finding and reading photographs of people and their part-label maps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxloom.datasets.class_list import CLASSES_FILE, read_class_list
from voxloom.datasets.sources import TEST_FOLDERS, TRAINING_FOLDERS, VALIDATION_FOLDERS
from voxloom.errors import InputError
from voxloom.io.files import list_files
from voxloom.io.images import read_label_pixels

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
LABEL_SUFFIXES = (".png", ".npy", ".bmp", ".tif", ".tiff")

# Photograph and label folders. The last three are those of the 3D-SGAN release, and of VITON and its successors.
_FOLDERS = {
    "plain": (("images", "image", "photos", "imgs", "img"), ("labels", "label", "masks", "segm", "seg", "parsing")),
    "deepfashion": (("fashionhq",), ("fashion_seg",)),
    "viton": (("imgs", "image"), ("imgs_seg", "image-parse", "image-parse-v3")),
}
_LABEL_ENDING = re.compile(r"[._-](labels?|segm?|mask|parse|parsing)$", re.IGNORECASE)
_LARGEST_VALUE = 65535
_BACKGROUND = re.compile(r"back.?ground|\b(bg|null|none|void|unlabell?ed)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Pair:
    photo: Path | None
    labels: Path


@dataclass(frozen=True)
class Folder:
    layout: str
    train: list[Pair]
    validation: list[Pair]
    """Empty unless the folders say what is held out."""


def find_pairs(root: Path) -> Folder:
    """The files of a dataset. Photographs may be absent altogether, but not singly."""
    for layout, (photo_names, label_names) in _FOLDERS.items():
        splits = []
        for names in (TRAINING_FOLDERS, VALIDATION_FOLDERS + TEST_FOLDERS):
            places = [(_find(root, photo_names, name), _find(root, label_names, name)) for name in names]
            splits.append(next((_pair(photos, labels) for photos, labels in places if labels), []))
        if not splits[0] and (labels := _find(root, label_names, "")):
            splits[0] = _pair(_find(root, photo_names, ""), labels)
        if any(splits):
            return Folder(layout, *splits)
    maps = [path for path in list_files(root, LABEL_SUFFIXES) if _is_map_beside_photos(path)]
    if maps:
        photos = sorted(set(list_files(root, PHOTO_SUFFIXES)) - set(maps))
        return Folder("plain", _match(photos, maps), [])
    raise InputError(
        f"{root} holds no label maps. Put photographs in images/ and maps of the same names in labels/, "
        "as grey or palette PNG or as NPY. The DeepFashion and VITON layouts are read too."
    )


def _is_map_beside_photos(path: Path) -> bool:
    return path.suffix.lower() == ".npy" or bool(_LABEL_ENDING.search(path.stem))


def _find(root: Path, names: Sequence[str], split: str) -> Path | None:
    """The first of `split/name`, `name/split`, `name_split` and `split_name` that holds files, in any case."""
    for name in names:
        for parts in [(split, name), (name, split), (f"{name}_{split}",), (f"{split}_{name}",)] if split else [(name,)]:
            folder: Path | None = root
            for part in parts:
                children = sorted(folder.iterdir()) if folder else []
                folder = next((child for child in children if child.name.lower() == part and child.is_dir()), None)
            if folder and list_files(folder, PHOTO_SUFFIXES + LABEL_SUFFIXES):
                return folder
    return None


def _pair(photos: Path | None, labels: Path) -> list[Pair]:
    maps = list_files(labels, LABEL_SUFFIXES)
    if not maps:
        raise InputError(f"{labels} holds no PNG or NPY maps. Save them so: lossy formats such as JPEG alter labels.")
    return _match(list_files(photos, PHOTO_SUFFIXES) if photos else [], maps)


def _match(photos: list[Path], maps: list[Path]) -> list[Pair]:
    by_name = _by_name([(path.stem, path) for path in photos])
    stems = [path.stem if path.stem.casefold() in by_name else _LABEL_ENDING.sub("", path.stem) for path in maps]
    labelled = _by_name(list(zip(stems, maps, strict=True)))
    lonely = [f"{path} has no label map" for name, path in by_name.items() if name not in labelled]
    lonely += [f"{path} has no photograph" for name, path in labelled.items() if photos and name not in by_name]
    if lonely:
        more = f"; and {len(lonely) - 5} more files are unpaired" if len(lonely) > 5 else ""
        raise InputError(f"{'; '.join(lonely[:5])}{more}. Give each pair one name, or remove the unpaired files.")
    return [Pair(by_name.get(name), path) for name, path in labelled.items()]


def _by_name(files: list[tuple[str, Path]]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for stem, path in files:
        if (other := found.setdefault(stem.casefold(), path)) != path:
            raise InputError(f"{other} and {path} have one name, so either could be meant. Remove one of them.")
    return found


def read_part_map(path: Path, palette: Sequence[str] = ()) -> np.ndarray:
    """The (H, W) values of a label map. In a colour-coded one, a colour's value is its place in `palette`."""
    values = read_label_pixels(path)
    if values.ndim == 3 and values.shape[2] in (3, 4) and path.suffix.lower() != ".npy":
        values = _decode_colors(values[..., :3], palette, path)
    elif values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}. Save one class number for each pixel.")
    whole = values.dtype.kind != "f" or (np.isfinite(values) & (values == np.rint(values))).all()
    if not whole or int(values.max()) > _LARGEST_VALUE:
        raise InputError(f"{path} holds values that are no class numbers. Save whole numbers, with 0 for background.")
    return values.astype(np.int64).clip(min=0)


def _decode_colors(pixels: np.ndarray, palette: Sequence[str], path: Path) -> np.ndarray:
    if not palette:
        if (pixels == pixels[..., :1]).all():
            return pixels[..., 0]
        raise InputError(
            f"{path} is colour-coded and has no palette, so its classes are unknown. Save the maps as grey or palette "
            "PNG, or list the colours in class order, as in --dataset.palette 000000,ff0000,0000ff."
        )
    codes = pixels.astype(np.int64) @ np.array([1 << 16, 1 << 8, 1])
    found, which = np.unique(codes, return_inverse=True)
    known = [int(color.lstrip("#"), 16) for color in palette]
    if missing := [f"{code:06x}" for code in found.tolist() if code not in known]:
        raise InputError(f"{path} has the colours {', '.join(missing[:5])}. Add them to dataset.palette.")
    return np.array([known.index(code) for code in found.tolist()])[which].reshape(codes.shape)


def read_class_names(root: Path, largest: int = 0) -> dict[int, str]:
    """From `classes.txt`, if there is one. Line k names value k, unless each line has its number before or after it.

    A list that is one short of the maps' `largest` value, and does not begin with the background, starts from 1.
    """
    path = next((path for path in list_files(root, [".txt"]) if path.name.lower() == CLASSES_FILE), None)
    if path is None:
        return {}
    names, from_one = ({entry.number: entry.name for entry in read_class_list(path, first)} for first in (0, 1))
    return from_one if len(names) == largest and not _BACKGROUND.search(names.get(0, "")) else names
