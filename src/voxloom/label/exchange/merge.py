"""`label merge`: taking an annotator's files into a partly labelled dataset.

Everything is read and checked before anything is written, and the dataset changes in one step.
"""

import contextlib
import hashlib
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from voxloom.datasets.class_list import CLASSES_FILE
from voxloom.datasets.labelled import IGNORED
from voxloom.datasets.segmentation.partial import MANIFEST, Merge, PartialDataset, is_partial, overlay, read_partial
from voxloom.engine.folder import locked
from voxloom.errors import InputError, NoResultError, VoxloomError, some_of
from voxloom.io.files import write_atomically
from voxloom.io.folders import atomic_folder, is_vacant
from voxloom.label.exchange.answers import Answers, collect, set_apart
from voxloom.label.exchange.classes import combine
from voxloom.label.exchange.edits import edited_files, read_edited
from voxloom.label.exchange.history import note_place
from voxloom.label.exchange.locations import remember_pool, shareable_path
from voxloom.label.exchange.rounds import Round, read_round, region_name
from voxloom.label.exchange.sources import Sources, find_sources
from voxloom.label.exchange.store import Source, with_copy, writing_to
from voxloom.progress import track

_log = logging.getLogger(__name__)

_WRAPPED_BLANKS = (255, 65535)
"""What -1 becomes in an editor with unsigned fields."""
_RESTORE = "Restore that scan, or say where the original pool is with --pool, and merge again."
_MOST_UNNAMED = 256
"""More distinct numbers than this are some other field, not classes."""


@dataclass(frozen=True)
class _Change:
    classes: dict[int, str]
    labels: dict[str, Answers]
    """What is new or corrected, by scan."""
    corrected: int
    withdrawn: dict[str, np.ndarray] = field(default_factory=dict)
    """The rows whose labels were taken back, by scan."""


def merge(
    folder: Path,
    into: Path,
    *,
    pool: Path | None = None,
    overrule: bool = False,
    context: bool = False,
    fields: Sequence[str] = (),
) -> dict[str, Any]:
    """Add a round's labels to a dataset, which is made if need be. Merging the same files again changes nothing.

    Args:
        folder: The round.
        into: The dataset.
        pool: Where the pool is, if it has moved.
        overrule: Let this round's labels and class names win over the dataset's.
        context: Also take labels on the context around each region.
        fields: Fields that hold labels, besides those with the usual names.
    """
    round_ = read_round(folder)
    if not is_partial(into) and not is_vacant(into):
        raise InputError(f"{into} exists and is not a labelled dataset. Give --into a new folder, or an earlier one.")
    listed = round_.listed_classes()
    edited = (read_edited(path, fields) for path in track(edited_files(folder), "Reading labels"))
    files = [file for file in edited if file]
    copies = {key: into / scan.file for key, scan in read_partial(into).scans.items()} if is_partial(into) else {}
    found = find_sources(round_, pool, files, copies)
    round_, (files, blocked) = found.round, set_apart(files, found.blocked)
    if any(len(exported.guess) for exported in found.exports.values()):
        _check_numbering(round_, listed)
    answers = collect(round_, files, found.exports, context=context)
    with _opened(PartialDataset(into, "", round_.sensor_frame, {}, {}, ())) as dataset:
        withdrawn = _withdrawals(dataset, found, answers, context=context)
        if not answers and not withdrawn:
            raise _nothing_to_merge(folder, blocked or list(found.blocked.values()))
        change = replace(_plan(dataset, round_, listed, answers, overrule), withdrawn=withdrawn)
        if change.labels or withdrawn or change.classes != dataset.classes:
            dataset = _commit(replace(dataset, pool=shareable_path(found.pool, into)), round_, change, found.scans)
    note_place(found.pool, into)
    remember_pool(found.pool, dataset.scans)
    added = sum(len(each.rows) for each in change.labels.values()) - change.corrected
    if blocked:
        raise InputError(f"{blocked[0]} The {added:,} new labels of the other scans were merged. {_RESTORE}")
    answered = {number for each in answers.values() for number in each.regions.tolist()}
    if untouched := [region_name(region.number) for region in round_.regions if region.number not in answered]:
        _log.warning("There are no labels for %s. You can label more and merge this round again.", some_of(untouched))
    counts = {"added": added, "corrected": change.corrected, "withdrawn": sum(map(len, withdrawn.values()))}
    counts |= {"regions": len(answered), "untouched": len(untouched)}
    return {"dataset": into, **counts, "scans": len(dataset.scans), "classes": list(dataset.classes.values())}


def _nothing_to_merge(folder: Path, blocked: Sequence[str]) -> VoxloomError:
    if blocked:
        return InputError(f"{blocked[0]} Nothing was merged. {_RESTORE}")
    return NoResultError(
        f"No point of a region in {folder} has been labelled, so nothing was merged. Set `label` to a class "
        "number, or `accept` to 1 where a guess is right, and save the files in that folder."
    )


def _check_numbering(round_: Round, listed: Mapping[int, str]) -> None:
    """A guess that was accepted as one class must not be merged as another."""
    offered = {name: number for number, name in round_.classes.items()}
    for number, name in listed.items():
        if offered.get(name, number) != number:
            raise InputError(
                f"{round_.folder / CLASSES_FILE} gives '{name}' the number {number}, but in this round's guesses it is "
                f"{offered[name]}. Nothing was merged. Keep the numbers as they were; names may change."
            )


def _withdrawals(
    dataset: PartialDataset, found: Sources, answers: Mapping[str, Answers], *, context: bool
) -> dict[str, np.ndarray]:
    """The rows that this round labelled, and whose files are still there but label them no longer.

    Moving a finished file out of the round's folder withdraws nothing.
    """
    round_, withdrawn = found.round, {}
    for fingerprint in found.scans.keys() & dataset.scans.keys():
        marks = []
        for earlier, rows, ids in dataset.changes(fingerprint):
            mine = np.zeros(len(rows), bool)
            if isinstance(earlier, Merge) and earlier.round == round_.identity:
                mine = (ids != IGNORED) & _files_remain(dataset.files(earlier, fingerprint), round_)
            marks.append((rows, np.where(mine, 1, IGNORED)))
        ours = overlay(marks).rows
        if not context:
            ours = np.intersect1d(ours, np.concatenate(round_.used_rows(fingerprint)))
        if len(ours := np.setdiff1d(ours, answers[fingerprint].rows if fingerprint in answers else ours[:0])):
            withdrawn[fingerprint] = ours
    return withdrawn


def _files_remain(files: np.ndarray | None, round_: Round) -> np.ndarray | bool:
    """For each row of a merge, whether the file that its label came from is still in the round.

    Where a merge does not name those files, they count as there only if every region's file is.
    """
    if files is None:
        return round_.has_every_file
    names, name_of_row = np.unique(files, return_inverse=True)
    return np.array([(round_.folder / name).is_file() for name in names.tolist()])[name_of_row]


@contextlib.contextmanager
def _opened(empty: PartialDataset) -> Iterator[PartialDataset]:
    """The dataset, held against sessions and other merges; or a new one, which appears once it is complete."""
    if is_partial(empty.folder):
        busy = f"{empty.folder} is being merged into. Wait for that to end."
        with writing_to(empty.folder), locked(empty.folder / MANIFEST, busy):
            yield read_partial(empty.folder)
    else:
        with atomic_folder(empty.folder, last=MANIFEST) as folder:
            yield replace(empty, folder=folder)


def _plan(
    dataset: PartialDataset,
    round_: Round,
    listed: Mapping[int, str],
    answers: Mapping[str, Answers],
    overrule: bool,
) -> _Change:
    listing = round_.folder / CLASSES_FILE
    classes = combine(dataset.classes, listed, str(listing), rename=overrule)
    if not classes:  # Nobody has named any class yet, so the numbers stand for themselves.
        typed = {number for each in answers.values() for number in np.unique(each.ids).tolist()}
        named = sorted(typed - set(_WRAPPED_BLANKS)) if len(typed) <= _MOST_UNNAMED else []
        classes = {number: str(number) for number in named}
    labels, corrected = {}, 0
    for fingerprint, given in answers.items():
        if len(unknown := np.flatnonzero(~np.isin(given.ids, list(classes)))):
            number = given.ids[unknown[0]]
            blank = (
                f" An editor may have saved -1 as {number}: use a signed field." if number in _WRAPPED_BLANKS else ""
            )
            raise InputError(
                f"{given.where(unknown[0])} uses class {number}, which is unknown. Nothing was merged. "
                f"If it is a new class, add its number and name to {listing}; otherwise correct the label.{blank}"
            )
        old = dataset.labels(fingerprint).at(given.rows)
        clash = np.flatnonzero((old != IGNORED) & (old != given.ids))
        if len(clash) and not overrule:
            raise InputError(
                f"{given.where(clash[0])} has labels that conflict with those merged before: a point that was "
                f"{classes[old[clash[0]]]} is now {classes[given.ids[clash[0]]]}, and {len(clash)} differ in this "
                "scan. Nothing was merged. If these are corrections, add --replace; the earlier labels stay on record."
            )
        corrected += len(clash)
        if (old != given.ids).any():
            labels[fingerprint] = given[old != given.ids]
    return _Change(classes, labels, corrected)


def _commit(dataset: PartialDataset, round_: Round, change: _Change, sources: Mapping[str, Source]) -> PartialDataset:
    """Write files that nothing refers to yet, and then the manifest."""
    merges = dataset.merges
    with contextlib.ExitStack() as undo:
        for fingerprint in [each for each in change.labels if each not in dataset.scans]:
            dataset = with_copy(dataset, fingerprint, round_.scans[fingerprint], sources[fingerprint])
            undo.callback((dataset.folder / dataset.scans[fingerprint].file).unlink)
        if change.labels or change.withdrawn:
            arrays, content = _arrays(round_, change), io.BytesIO()
            np.savez_compressed(content, **arrays)
            file = f"merges/{len(merges) + 1:04d}-{hashlib.sha256(content.getvalue()).hexdigest()[:8]}.npz"
            write_atomically(dataset.folder / file, content.getvalue())
            undo.callback((dataset.folder / file).unlink)
            counts = {each: len(arrays[f"{each}/rows"]) for each in round_.scans}
            merges += (Merge(file, round_.identity, round_.folder.resolve().name, round_.last_region, counts),)
        sweeps = dataset.sensor_frame and round_.sensor_frame
        dataset = replace(dataset, sensor_frame=sweeps, classes=change.classes, merges=merges)
        kept = undo.pop_all()  # An interruption from here on must not remove what the manifest may already name.
    try:
        dataset.save()
    except InputError:
        kept.close()
        raise
    return dataset


def _arrays(round_: Round, change: _Change) -> dict[str, Any]:
    """The content of a merge's file, as `Merge` describes it."""
    arrays: dict[str, Any] = {}
    for fingerprint in round_.scans:
        rows = change.withdrawn.get(fingerprint, np.zeros(0, np.int64))
        ids, files = np.full(len(rows), IGNORED), [""] * len(rows)
        if given := change.labels.get(fingerprint):
            names = {path: path.relative_to(round_.folder).as_posix() for path in set(given.files)}
            rows, ids = np.r_[rows, given.rows], np.r_[ids, given.ids]
            files += [names[path] for path in given.files]
        arrays |= {
            f"{fingerprint}/proposed": np.concatenate(round_.used_rows(fingerprint)),
            f"{fingerprint}/rows": rows,
            f"{fingerprint}/ids": ids,
            f"{fingerprint}/files": np.array(files, str),
        }
    return arrays
