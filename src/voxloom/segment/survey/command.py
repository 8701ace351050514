"""`voxloom segment`, from its paths to its record."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from voxloom.config import require
from voxloom.datasets.segmentation.submissions import Split, Submission, benchmark_labels, find_submission
from voxloom.engine.model_file import locate_model
from voxloom.io.files import PathLike, refuse_overwrite
from voxloom.io.outputs import Outputs
from voxloom.io.sources import open_bag
from voxloom.segment.prediction.segmenter import Segmenter
from voxloom.segment.survey.bags import label_bag, plan_bag_outputs
from voxloom.segment.survey.destinations import plan_outputs
from voxloom.segment.survey.files import Labelling, ground_label
from voxloom.segment.survey.job import Item, Run, open_ledger
from voxloom.segment.survey.ledger import Ledger
from voxloom.segment.survey.record import class_names, record_files, write_record
from voxloom.segment.survey.submitting import archive_outputs, archive_path, plan_submission, write_archive
from voxloom.segment.survey.tasks import Job, Opening
from voxloom.segment.survey.workers import open_workers

if TYPE_CHECKING:
    from voxloom.io.bags.bag import Bag

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """How a job runs. None of it changes a label but `separate`, and the `topic` of a bag."""

    format: str | None = None
    split: Split | None = None
    jobs: int = 1
    scheduler: str | None = None
    topic: str | None = None
    device: str | None = None
    keep_going: bool = False
    separate: bool = False
    overwrite: bool = False


class Delivered(NamedTuple):
    items: list[Item]
    page: Path | None = None
    archive: Path | None = None


def segment_files(
    model: Segmenter, name: PathLike, scans: Sequence[Path], out: Path, options: Labelling, delivery: Delivery
) -> Delivered:
    """Label files and folders, a bag, or a dataset's split, with a model that workers open by its `name`."""
    require(len(scans) == 1 or not delivery.split, "--split takes one dataset. Name its root alone.")
    if bag := open_bag(scans, delivery.topic):
        return Delivered(_label_bag(model, name, bag, out, options, delivery))
    if len(scans) == 1 and (submission := find_submission(scans[0], delivery.split)):
        return _submit(model, name, submission, out, options, delivery)
    pairs = plan_outputs(scans, out, delivery.format)
    refuse_overwrite(out, [locate_model(name)])
    if options.height_above_ground:
        ground_label(model)
    if len(pairs) == 1 or not model.preprocessing.for_surveys:
        return Delivered(_label(model, name, pairs, options, delivery))
    record = record_files(out)
    with Outputs("segment", record, overwrite=delivery.overwrite):
        items = _label(model, name, pairs, options, delivery)
        write_record(out, items, class_names(model, items))
    return Delivered(items, page=record[0])


def _submit(
    model: Segmenter, name: PathLike, submission: Submission, out: Path, options: Labelling, delivery: Delivery
) -> Delivered:
    extras = options.confidence or options.height_above_ground or delivery.format not in (None, "label")
    require(not extras, f"A {submission.benchmark} submission holds labels alone. For more, name a folder of scans.")
    benchmark_labels(submission.benchmark, model.classes)
    _log.info("Labelling %d scans of %s's %s split.", len(submission.names), submission.benchmark, submission.split)
    options = replace(options, benchmark=submission.benchmark, columns=submission.columns)
    pairs = plan_submission(submission, out)
    with archive_outputs(submission, out, overwrite=delivery.overwrite):
        items = _label(model, name, pairs, options, delivery)
        if any(item.outcome and item.outcome.error for item in items):
            return Delivered(items)
        if missing := submission.missing:
            told = (
                "The %s split lacks %d sequences or scenes, such as %s. Its server wants all, so no archive is written."
            )
            _log.warning(told, submission.split, len(missing), missing[0])
            return Delivered(items)
        write_archive(submission, out)
    return Delivered(items, archive=archive_path(out))


def _label_bag(
    model: Segmenter, name: PathLike, bag: "Bag", out: Path, options: Labelling, delivery: Delivery
) -> list[Item]:
    from voxloom.io.bags.bag import BagScans

    shared = delivery.jobs > 1 or delivery.scheduler or delivery.split
    require(not shared, "A bag is streamed through one process. Leave out --jobs, --scheduler and --split.")
    if options.height_above_ground:
        ground_label(model)
    scans = BagScans(bag, delivery.topic)
    outputs = plan_bag_outputs(scans, out, delivery.format)
    if backwards := scans.backwards():
        _log.warning("%s The scans are numbered in the order of their recording.", backwards)
    with open_ledger(outputs) as ledger:
        job = _job(model, name, options, delivery, ledger)
        return label_bag(job, scans, outputs, keep_going=delivery.keep_going)


def _label(
    model: Segmenter, name: PathLike, pairs: Sequence[tuple[Path, Path]], options: Labelling, delivery: Delivery
) -> list[Item]:
    with (
        open_ledger([output for _, output in pairs]) as ledger,
        open_workers(delivery.jobs, delivery.scheduler) as workers,
    ):
        job = _job(model, name, options, delivery, ledger, elsewhere=workers.elsewhere)
        items = Run(job, pairs, workers, keep_going=delivery.keep_going, separate=delivery.separate).finish()
    unshown = [item.outcome for item in items if item.outcome and (workers.elsewhere or item.outcome.earlier)]
    for warning in dict.fromkeys(each for outcome in unshown for each in outcome.warnings):
        _log.warning("%s", warning)
    return items


def _job(
    model: Segmenter, name: PathLike, options: Labelling, delivery: Delivery, ledger: Ledger, *, elsewhere: bool = False
) -> Job:
    return Job(
        model_file=locate_model(name).absolute(),
        opening=Opening.of(model),
        options=options,
        ledger=ledger,
        device="cpu" if model.precision == "int8" else delivery.device,
        overwrite=delivery.overwrite,
        opened=None if elsewhere else model,
    )
