"""`voxloom.label.Session`."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from voxloom.config import require
from voxloom.datasets.labelled import IGNORED
from voxloom.datasets.segmentation.answer_log import Entry
from voxloom.datasets.segmentation.partial import PartialDataset
from voxloom.errors import InputError, VoxloomError, some_of
from voxloom.io.files import PathLike
from voxloom.io.outputs import Outputs
from voxloom.label.exchange.classes import adopt
from voxloom.label.exchange.history import find_history, note_place
from voxloom.label.exchange.locations import remember_pool, shareable_path
from voxloom.label.exchange.pool import open_pool
from voxloom.label.session.classes import number_of, with_class, with_given
from voxloom.label.session.guide import Guide, Knowledge
from voxloom.label.session.holds import Holds
from voxloom.label.session.journal import ConflictError, Journal
from voxloom.label.session.questions import Questions, described
from voxloom.label.session.records import Action, Progress, Region
from voxloom.label.session.scans import Scans
from voxloom.label.session.training import Start, Training, TrainingProcess
from voxloom.label.session.writing import output_name, write_scan
from voxloom.models import SEGMENTERS, open_model
from voxloom.segment.prediction.conformity import Stated
from voxloom.segment.prediction.segmenter import Segmenter

_log = logging.getLogger(__name__)

_RECENT = 20


class Session:
    """Asks which class one small region after another has, and learns from each answer what to ask next.

    Its methods may be called from any thread, and several sessions may label into one dataset. `who` is any name for a
    person or a tab: each gets other regions, and undoes only their own work.

    Args:
        pool: A folder of scans, or one scan. It is never written to.
        into: The dataset, which `voxloom train` reads. It is made if need be, and otherwise continued.
        classes: Names by number, or names alone. By default, those of the dataset or else of the model.
        model: A segmenter or its path, such as "aerial", whose predictions are the first guesses.
        stated: The unit or vertical axis of the scans, for that model.
        device: Where networks compute.
        seed: For the choice of questions.
        background: Prepare the scans on another thread, so that the first question waits only for one.
    """

    def __init__(
        self,
        pool: PathLike,
        into: PathLike,
        *,
        classes: Mapping[int, str] | Sequence[str] | None = None,
        model: PathLike | Segmenter | None = None,
        stated: Stated | None = None,
        device: str | None = None,
        seed: int = 0,
        background: bool = False,
    ) -> None:
        require(not isinstance(classes, str), "classes is a list of names, or a dictionary of them by number.")
        self.into, self._device = Path(into).absolute(), device
        self.model: Segmenter | None = model if isinstance(model, Segmenter) else None
        self._start: Start | None = None
        if model is not None and not isinstance(model, Segmenter):
            self.model, card = open_model(model, *SEGMENTERS, device=device)
            # The dataset's copies are in their own unit and frame, so the weights fit them only if nothing was stated.
            self._start = Start(str(model), card["settings"]) if stated in (None, Stated()) else None
        if self.model and stated:
            self.model.stated = stated
        self._pool = open_pool(Path(pool))
        self._scans = Scans(self._pool)
        self.scans = list(self._pool.scans.values())
        empty = PartialDataset(self.into, shareable_path(self._pool.path, self.into), self._pool.sweeps, {}, {}, ())
        with_given(empty, classes or {})  # A bad name is refused before there is a folder.
        self._journal = journal = Journal(empty)
        with journal.turn():
            known = with_given(journal.dataset, classes or {})
            known = adopt({}, self.model.classes)[0] if self.model and not known else known
            if known != journal.dataset.classes:
                journal.set_classes(known, journal.dataset.former_names)
        note_place(self._pool.path, self.into)
        rounds, merged = find_history(self._pool, self.into, [], search=True).rounds, journal.dataset.merges
        pending = [each for each in rounds if each.identity not in {merge.round for merge in merged}]
        labelled = {scan: journal.labels(scan).rows for scan in journal.dataset.scans}
        self._guide = Guide(self._pool, self.model, labelled, seed)
        self._holds, self._lock = Holds(self.into / ".holds"), threading.RLock()
        self._questions = Questions(self._scans, self._holds, pending, seed)
        self._training: TrainingProcess | None = None
        self._adopted: Path | None = None
        self._problem: str | None = None
        self._closed = False
        self._worker = ThreadPoolExecutor(1, "voxloom-session") if background else None
        if background:
            self._later(self._fill)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop any training, which saves first. The labels are on disk already."""
        with self._lock:
            self._closed = True
            self._holds.close()
        if self._worker:
            self._worker.shutdown(cancel_futures=True)
        if self._training:
            self._training.close()

    @property
    def classes(self) -> dict[int, str]:
        """Names by number."""
        return dict(sorted(self._journal.dataset.classes.items()))

    @property
    def version(self) -> int:
        """It rises with each change to the dataset."""
        return self._journal.version

    def name(self, scan: PathLike) -> str:
        """A scan's path within the pool."""
        return self._pool.name(self._scans.key(scan))

    def next(self, who: str = "") -> Region | None:
        """The region to ask about, which stays the same until it is answered or skipped. None if none is left."""
        self.training()
        if not self._worker:
            self._fill()
        while True:
            with self._turn():
                prepared = self._guide.prepared
                if (known := self._knowledge()) and (region := self._questions.next(known, who)):
                    return region
            if not self._guide.prepare_more(prepared):
                break
        if not prepared.parts and self._problem:
            raise InputError(self._problem)
        return None

    def release(self, who: str = "") -> None:
        """Let others have the region that a person was looking at."""
        with self._lock:
            self._holds.release(who)

    def region(self, key: str) -> Region:
        """The one with some `key`, in this session or an earlier one."""
        scan, row = self._scans.parse(key)
        self._guide.prepare_around(scan, row)
        with self._lock:
            known = self._knowledge()
            if known is None or (region := int(known.prepared.regions_of(scan, row)[0])) < 0:
                raise InputError(f"There is no region {key!r}. Ask for the next one.")
            return described(known, region)

    def answer(self, region: Region, label: int | str, who: str = "") -> None:
        """Give a class, by name or number, to a region's points that have none. It is on disk when this returns."""
        scan = self._scans.key(region.scan)
        rows = self._scans.checked(scan, region.rows)
        with self._turn():
            number, before = number_of(self.classes, label), self._journal.labels(scan).at(rows)
            if (before == IGNORED).any():
                guess = next((each for each, name in self.classes.items() if name == region.guess), IGNORED)
                self._record(
                    "answer", who, scan, rows[before == IGNORED], number=number, guess=guess, region=int(rows[0])
                )
            elif not (before == number).any():
                taken = self.classes[int(before[0])]
                raise ConflictError(f"This region has been labelled {taken} meanwhile. Undo that, or label its rows.")
            self._moved_on(who, region)

    def skip(self, region: Region, who: str = "") -> None:
        """Leave a region without a label. It is not asked about again, and its like less often."""
        scan = self._scans.key(region.scan)
        rows = self._scans.checked(scan, region.rows)
        with self._turn():
            earlier = self._journal.dataset.answers_to(scan)
            if len(rows) and not any(each.kind == "skip" and each.region == rows[0] for each in earlier):
                self._record("skip", who, scan, rows, region=int(rows[0]))
            self._moved_on(who, region)

    def label(self, scan: PathLike, rows: Any, label: int | str | None, who: str = "", seen: int | None = None) -> int:
        """Give a class to any rows of a scan, or with None take theirs away. Returns how many changed.

        With the `version` that the person has `seen`, what somebody else has labelled since is never replaced.
        """
        key = self._scans.key(scan)
        rows = self._scans.checked(key, rows)
        with self._turn():
            number = IGNORED if label is None else number_of(self.classes, label)
            rows = rows[self._journal.labels(key).at(rows) != number]
            if seen is not None and self._journal.changed_by_others(key, rows, who, seen):
                raise ConflictError("Somebody else has just labelled some of these points. Look again, and repeat it.")
            if len(rows):
                self._record("label", who, key, rows, number=number)
        self._later(lambda: self._guide.prepare_around(key, rows))
        return len(rows)

    def undo(self, who: str = "") -> Action | None:
        """Take back a person's last answer, skip or label. A region that was asked about is the next again."""
        with self._turn():
            if (entry := self._journal.to_undo(who)) is None:
                return None
            self._journal.append(kind="undo", who=who, target=entry.id)
            if entry.kind != "label":
                self._holds.take(who, Scans.region_key(entry.scan, entry.region))
            return self._action(entry)

    def redo(self, who: str = "") -> Action | None:
        """Restore what a person last undid. Labels that others have given since stay."""
        with self._turn():
            if (entry := self._journal.to_redo(who)) is None:
                return None
            self._journal.append(kind="redo", who=who, target=entry.id)
            return self._action(entry)

    def add_class(self, name: str, number: int | None = None) -> int:
        """Returns its number, which by default follows the highest."""
        with self._turn():
            require(number not in self.classes, f"There is a class {number} already. Give another number.")
            classes, number = with_class(self.classes, name, number)
            self._journal.set_classes(classes, self._journal.dataset.former_names)
            return number

    def rename_class(self, label: int | str, name: str) -> None:
        with self._turn():
            number = number_of(self.classes, label)
            former = self._journal.dataset.former_names | {self.classes[number]: number}
            self._journal.set_classes(with_class(self.classes, name, number)[0], former)

    def labels(self, scan: PathLike, rows: Any) -> np.ndarray:
        """The int32 class numbers that people have given to some rows of a scan, and -1 for none."""
        with self._lock:
            self._journal.refresh()
            labels = self._journal.labels(self._scans.key(scan))
        return labels.at(np.asarray(rows, np.int64))

    def predictions(self, scan: PathLike, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """The guessed class numbers of some rows and their confidence; -1 and NaN where there is no guess yet."""
        with self._lock:
            known = self._knowledge()
        rows = np.asarray(rows, np.int64)
        if known is None:
            return np.full(len(rows), IGNORED, np.int32), np.full(len(rows), np.nan, np.float32)
        regions = known.prepared.regions_of(self._scans.key(scan), rows)
        labels, confidence = known.learner.guess(regions)
        return known.numbers(labels), confidence

    def progress(self, who: str = "") -> Progress:
        self.training()
        with self._lock:
            self._journal.refresh()
            journal, points = self._journal, dict.fromkeys(self.classes, 0)
            for scan in journal.dataset.scans:
                for number, count in journal.counts(scan).items():
                    points[number] = points.get(number, 0) + count
            entries = journal.dataset.answers or ()
            kinds, clicks = Counter(each.kind for each in entries), Counter(each.number for each in entries)
            right = [each.guess == each.number for each in entries if each.guess != IGNORED][-_RECENT:]
            return Progress(
                version=journal.version,
                guesses=self._guide.revision,
                answers=kinds["answer"],
                skips=kinds["skip"],
                points=points,
                clicks={number: clicks[number] for number in points},
                can_undo=journal.to_undo(who) is not None,
                can_redo=journal.to_redo(who) is not None,
                agreement=sum(right) / len(right) if right else None,
                prepared=self._guide.share_prepared,
                problem=self._problem,
            )

    def train(self, steps: int = 500, preset: str = "minkunet-small", flags: Sequence[str] = ()) -> Training:
        """Start `voxloom train` on the labels so far, in another process. Its network then helps with the guesses.

        It begins with the weights of the session's `model`, if that was named and is the preset's network.
        """
        with self._lock:
            require(not (self._training and self._training.status().state == "running"), "Training is running already.")
            require(steps >= 1, f"steps must be at least 1, not {steps}.")
            labelled = sum(count > 0 for count in self.progress().points.values())
            require(labelled >= 2, "Training needs labels of at least two classes. Label some more.")
            flags = [*([f"--accelerator={self._device.partition(':')[0]}"] if self._device else []), *flags]
            self._training = TrainingProcess(self.into, preset, steps, flags, self._start)
            return self._training.status()

    def training(self) -> Training | None:
        """How the latest training stands."""
        with self._lock:
            status = self._training.status() if self._training else None
            if status is None or status.state != "finished" or status.run == self._adopted:
                return status
            self._adopted = status.run
        self._later(lambda: self._guide.adopt(open_model(status.run, device=self._device)[0], lambda: self._closed))
        return status

    def stop_training(self) -> None:
        if self._training:
            self._training.stop()

    def write(
        self,
        out: PathLike | None = None,
        *,
        overwrite: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> list[Path]:
        """Write each scan with the fields `label`, which is a person's, and `prediction`, which fills in the rest.

        Args:
            out: A folder. By default, `labelled-scans` in the dataset.
            overwrite: Replace files that are not an earlier output, or that have been changed since.
            progress: It is told how many scans are done, and of how many.
        """
        folder = self.into / "labelled-scans" if out is None else Path(out)
        targets = {scan: folder / output_name(self._pool.name(scan)) for scan in self._pool.scans}
        require(len(set(targets.values())) == len(targets), f"Two scans would have one name in {folder}. Rename one.")
        jobs = {
            scan: Outputs("label serve", [path], [self._pool.scans[scan]], overwrite=overwrite, also_reads=self.scans)
            for scan, path in targets.items()
        }
        for job in jobs.values():
            job.check()
        self.training()
        self._later(self._fill_what_can_be_read, wait=True)
        with self._turn():
            known, given = self._knowledge(), {scan: self._journal.labels(scan) for scan in jobs}
        if known is None:
            raise InputError(self._problem or f"{self._pool.path} has no valid points, so there is nothing to write.")
        failures = []
        for done, (scan, job) in enumerate(jobs.items(), start=1):
            require(not self._closed, "The session was closed before all the scans were written.")
            try:
                predicted = self._guide.predict_scan(known, scan, self._scans.source(scan).points)
                with job:
                    write_scan(self._pool.scans[scan], targets[scan], given[scan], predicted, known.dataset.classes)
            except InputError as error:
                failures.append((self._pool.name(scan), error))
            if progress:
                progress(done, len(jobs))
        if failures:
            names, written = some_of([name for name, _ in failures]), len(jobs) - len(failures)
            raise InputError(f"{written} of {len(jobs)} scans were written, but not {names}. {failures[0][1]}")
        return list(targets.values())

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            require(not self._closed, "This session is closed. Open another on the same dataset.")
            with self._journal.turn():
                yield

    def _knowledge(self) -> Knowledge | None:
        return self._guide.knowledge(self._journal.dataset, self._journal.labels)

    def _record(self, kind: str, who: str, scan: str, rows: np.ndarray, **values: int) -> None:
        if kind != "skip" and scan not in self._journal.dataset.scans:
            dataset = self._scans.copied_into(self._journal.dataset, scan)
            self._journal.save(replace(dataset, sensor_frame=dataset.sensor_frame and self._pool.sweeps))
            remember_pool(self._pool.path, dataset.scans)
        self._journal.append(kind=kind, who=who, scan=scan, rows=rows, **values)

    def _moved_on(self, who: str, region: Region) -> None:
        if self._holds.of(who) == region.key:
            self._holds.release(who)

    def _action(self, entry: Entry) -> Action:
        stored = self._journal.dataset.scans.get(entry.scan)  # It may have been labelled from another pool.
        scan = self._pool.scans.get(entry.scan) or self.into / (stored.file if stored else "")
        return Action(entry.kind, scan, entry.rows, entry.number)

    def _fill(self) -> None:
        """Prepare parts until there are enough. In the background, other work gets its turn between two."""
        while self._guide.share_prepared < 1 and not self._closed:
            if self._worker:
                self._later(self._guide.prepare_next)
                self._later(self._fill)
                return
            self._guide.prepare_next()

    def _fill_what_can_be_read(self) -> None:
        while self._guide.share_prepared < 1 and not self._closed:
            try:
                self._guide.prepare_next()
            except InputError as error:
                self._problem = str(error)

    def _later(self, work: Callable[[], object], *, wait: bool = False) -> None:
        """On the session's own thread, if it has one. What fails there shows in `progress`."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._problem = str(error) if isinstance(error, VoxloomError) else repr(error)
                _log.warning("%s", self._problem, exc_info=not isinstance(error, VoxloomError))

        if self._worker is None:
            work()
            return
        with self._lock:
            done = None if self._closed else self._worker.submit(guarded)
        if wait and done:
            done.result()
