"""The scans that regions are chosen from. They need no labels, and nothing is ever written beside them."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from voxloom.datasets.fingerprints import file_fingerprint
from voxloom.datasets.segmentation.partial import is_partial, read_partial
from voxloom.datasets.segmentation.semantickitti import find_sequences
from voxloom.datasets.sources import TEST_FOLDERS, TRAINING_FOLDERS, VALIDATION_FOLDERS
from voxloom.errors import InputError
from voxloom.io.files import list_files, natural_key
from voxloom.io.hub import MODEL_NAME
from voxloom.io.points import READERS, list_clouds
from voxloom.label.exchange.locations import likely_pools
from voxloom.label.exchange.rounds import is_round
from voxloom.progress import track

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanPool:
    path: Path
    """A folder, or one file."""
    scans: dict[str, Path]
    """By fingerprint."""

    @property
    def sweeps(self) -> bool:
        """Whether each scan is one LiDAR sweep, with the scanner at the origin."""
        return all(scan.suffix.lower() == ".bin" for scan in self.scans.values())

    def name(self, fingerprint: str) -> str:
        return self.scans[fingerprint].relative_to(self.path if self.path.is_dir() else self.path.parent).as_posix()


def open_pool(path: Path) -> ScanPool:
    """The clouds at or under a path. A partly labelled dataset stands for the pool that it was labelled from."""
    if is_partial(path):
        dataset = read_partial(path)
        places = likely_pools(path, [dataset.pool], dataset.scans)
        if not any(place.exists() for place in places):
            raise InputError(f"The pool of {path} is no longer at {places[-1]}. Name it, and add --after {path}.")
        path = next(filter(Path.exists, places))
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a folder of scans, or one scan.")
    path = path.absolute()
    files = [path] if path.is_file() else _sweeps(path) or list(_clouds_under(path, set()))
    if not files:
        raise InputError(f"{path} holds no clouds ({', '.join(READERS)}). Name the folder that does.")
    scans: dict[str, Path] = {}
    for file in track(files, "Reading the pool"):
        first = scans.setdefault(file_fingerprint(file), file)
        if first != file:
            _log.warning("%s is a copy of %s, and is left out.", file, first)
    return ScanPool(path, scans)


def _sweeps(path: Path) -> list[Path]:
    sequences = find_sequences(path)
    training = [sequence for sequence in sequences if sequence.name != "08"] or sequences
    if training != sequences:
        _log.info("Sequence 08 is left out, because it validates.")
    return [scan for sequence in training for scan in list_files(sequence / "velodyne", READERS)]


def _clouds_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen or is_round(folder) or is_partial(folder) or (folder / MODEL_NAME).exists():
        return
    seen.add(folder.resolve())
    yield from list_clouds(folder)
    folders = sorted((each for each in folder.glob("[!.]*") if each.is_dir()), key=natural_key)
    split = any(each.name.lower() in TRAINING_FOLDERS for each in folders)
    for inner in folders:
        if split and inner.name.lower() in (*VALIDATION_FOLDERS, *TEST_FOLDERS):
            _log.info("%s is left out, because it is held out from training.", inner)
        else:
            yield from _clouds_under(inner, seen)
