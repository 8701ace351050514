"""A dataset as a session sees it, which other sessions and merges may be adding to at the same time."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from voxloom.datasets.segmentation.answer_log import ANSWERS_FILE, Entry, read_entries, standing
from voxloom.datasets.segmentation.partial import (
    MANIFEST,
    PartialDataset,
    SparseLabels,
    is_partial,
    overlay,
    read_without_answers,
)
from voxloom.errors import InputError
from voxloom.io.files import PARTIAL_SUFFIX, check_folder, write_atomically, write_failure
from voxloom.label.exchange.store import writing_to


class ConflictError(InputError):
    """Somebody else has labelled the same points meanwhile. Nothing was changed."""


class _Change(NamedTuple):
    version: int
    who: str | None
    """None for a merge."""
    scan: str
    rows: np.ndarray


class Journal:
    """It is not thread-safe. Every change happens within `turn`, and is on the disk before it shows here.

    Args:
        empty: The dataset to start, if its folder holds none.
    """

    def __init__(self, empty: PartialDataset) -> None:
        self.folder = empty.folder
        self.version = 0
        """It rises with each change."""
        self.dataset = empty
        self._entries: dict[int, Entry] = {}
        self._end, self._stamp = 0, tuple[int, ...]()
        self._labels: dict[str, SparseLabels] = {}
        self._counts: dict[str, tuple[SparseLabels, dict[int, int]]] = {}
        self._changes: list[_Change] = []
        self._done: dict[str, list[Entry]] = defaultdict(list)
        self._undone: dict[str, list[Entry]] = defaultdict(list)
        check_folder(self.folder)
        with writing_to(self.folder):
            if not is_partial(self.folder):
                if any(self.folder.glob("[!.]*")):
                    raise InputError(f"{self.folder} exists and is not a labelled dataset. Label into a new folder.")
                empty.save()
            for leftover in self.folder.glob(f"scans/.*{PARTIAL_SUFFIX}"):  # A copy that was killed.
                leftover.unlink(missing_ok=True)
            self._catch_up()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Be the only one to write, knowing all that others have written."""
        with writing_to(self.folder):
            self._catch_up()
            yield

    def refresh(self) -> None:
        if self._stamp != self._present_stamp():
            with self.turn():
                pass

    def labels(self, scan: str) -> SparseLabels:
        """The same object for as long as the scan's labels stay the same."""
        if scan not in self._labels:
            self._labels[scan] = self.dataset.labels(scan)
        return self._labels[scan]

    def counts(self, scan: str) -> dict[int, int]:
        """A scan's labelled points, by class number."""
        labels = self.labels(scan)
        if scan not in self._counts or self._counts[scan][0] is not labels:
            self._counts[scan] = (
                labels,
                dict(zip(*(each.tolist() for each in np.unique_counts(labels.ids)), strict=True)),
            )
        return self._counts[scan][1]

    def to_undo(self, who: str) -> Entry | None:
        return next(reversed(self._done[who]), None)

    def to_redo(self, who: str) -> Entry | None:
        return next(reversed(self._undone[who]), None)

    def changed_by_others(self, scan: str, rows: np.ndarray, who: str, since: int) -> bool:
        recent = (each for each in self._changes if each.version > since and each.who != who and each.scan == scan)
        return any(np.isin(each.rows, rows).any() for each in recent)

    def save(self, dataset: PartialDataset) -> None:
        """Replace the manifest."""
        dataset.save()
        self._catch_up()

    def set_classes(self, classes: Mapping[int, str], former_names: Mapping[str, int]) -> None:
        self.save(replace(self.dataset, classes=dict(sorted(classes.items())), former_names=dict(former_names)))

    def append(self, **values: Any) -> None:
        """Add an `Entry`. If the disk refuses, the log is as it was."""
        path = self.folder / ANSWERS_FILE
        if self.dataset.answers is None:
            if not path.exists():
                write_atomically(path, b"")
            self.save(replace(self.dataset, answers=()))
        entry = Entry(id=max(self._entries, default=0) + 1, merges=len(self.dataset.merges), **values)
        try:
            with path.open("rb+", buffering=0) as file:
                file.truncate(self._end)  # A line that a kill cut short.
                file.seek(max(0, self._end - 1))
                content = memoryview((b"" if file.read(1) in (b"", b"\n") else b"\n") + entry.line())
                try:
                    while content:
                        content = content[file.write(content) :]
                    os.fsync(file.fileno())
                except OSError:
                    file.truncate(self._end)
                    raise
        except OSError as error:
            raise write_failure(path, error) from None
        self._catch_up()

    def _present_stamp(self) -> tuple[int, ...]:
        """The first three numbers are the manifest's."""
        stamp: tuple[int, ...] = ()
        for name in (MANIFEST, ANSWERS_FILE):
            try:
                status = (self.folder / name).stat()
                stamp += (status.st_ino, status.st_mtime_ns, status.st_size)
            except OSError:
                stamp += (0, 0, 0)
        return stamp

    def _catch_up(self) -> None:
        stamp = self._present_stamp()
        if stamp == self._stamp:
            return
        if stamp[:3] != self._stamp[:3]:
            self._take_manifest(read_without_answers(self.folder))
        if self.dataset.answers is not None:
            if self._end and (stamp[3] != self._stamp[3] or stamp[5] < self._end):
                raise InputError(
                    f"{self.folder / ANSWERS_FILE} was replaced or removed during the session. Start anew."
                )
            entries, self._end = read_entries(self.folder / ANSWERS_FILE, self._end)
            for entry in entries:
                self._take_entry(entry)
            self.dataset = replace(self.dataset, answers=standing(self._entries.values()))
        self._stamp = stamp

    def _take_manifest(self, dataset: PartialDataset) -> None:
        before, self.dataset = self.dataset, dataset
        if dataset.answers is not None:
            self.dataset = replace(dataset, answers=before.answers or ())
        self.version += dataset.classes != before.classes
        for merge in dataset.merges[len(before.merges) :]:
            self.version += 1
            for scan in (scan for scan, count in merge.labelled.items() if count):
                self._labels.pop(scan, None)
                if self._stamp:  # Nobody has seen what there was before the session.
                    rows = next(rows for source, rows, _ in dataset.changes(scan) if source is merge)
                    self._changes.append(_Change(self.version, None, scan, rows))

    def _take_entry(self, entry: Entry) -> None:
        self._entries[entry.id], done, undone = entry, self._done[entry.who], self._undone[entry.who]
        self.version += 1
        action = self._entries.get(entry.target, entry)
        if entry.kind in ("undo", "redo"):
            source, target = (done, undone) if entry.kind == "undo" else (undone, done)
            if action in source:
                source.remove(action)
                target.append(action)
            self._labels.pop(action.scan, None)
        else:
            done.append(entry)
            undone.clear()
            if entry.kind != "skip" and entry.scan in self._labels:
                numbers = np.full(len(entry.rows), entry.number, np.int32)
                self._labels[entry.scan] = overlay([self._labels[entry.scan], (entry.rows, numbers)])
        if action.kind in ("answer", "label"):
            self._changes.append(_Change(self.version, entry.who, action.scan, action.rows))
