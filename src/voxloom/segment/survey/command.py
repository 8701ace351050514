"""`voxloom segment`, from its paths to its record."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from voxloom.engine.model_file import locate_model
from voxloom.io.files import PathLike, refuse_overwrite
from voxloom.io.outputs import Outputs
from voxloom.segment.prediction.segmenter import Segmenter
from voxloom.segment.survey.destinations import plan_outputs
from voxloom.segment.survey.files import Labelling, ground_label
from voxloom.segment.survey.job import Item, Run, open_ledger
from voxloom.segment.survey.record import class_names, record_files, write_record
from voxloom.segment.survey.tasks import Job
from voxloom.segment.survey.workers import open_workers

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """How a job runs. None of it changes a label but `separate`."""

    format: str | None = None
    jobs: int = 1
    scheduler: str | None = None
    device: str | None = None
    keep_going: bool = False
    separate: bool = False
    overwrite: bool = False


class Delivered(NamedTuple):
    items: list[Item]
    page: Path | None


def segment_files(
    model: Segmenter, name: PathLike, scans: Sequence[Path], out: Path, options: Labelling, delivery: Delivery
) -> Delivered:
    """Label files and folders with a model, which workers open by its `name`."""
    pairs, model_file = plan_outputs(scans, out, delivery.format), locate_model(name).absolute()
    refuse_overwrite(out, [model_file])
    if options.height_above_ground:
        ground_label(model)
    record = record_files(out) if len(pairs) > 1 and model.preprocessing.for_surveys else []
    recording = Outputs("segment", record, overwrite=delivery.overwrite) if record else None
    with open_ledger([output for _, output in pairs]) as ledger, recording or contextlib.nullcontext():
        job = Job(
            model_file=model_file,
            checksum=model.checksum,
            stated=model.stated,
            options=options,
            ledger=ledger,
            device=delivery.device,
            overwrite=delivery.overwrite,
        )
        with open_workers(delivery.jobs, delivery.scheduler) as workers:
            items = Run(job, pairs, workers, keep_going=delivery.keep_going, separate=delivery.separate).finish()
        if record:
            write_record(out, items, class_names(model, items))
    elsewhere = delivery.jobs > 1 or delivery.scheduler
    unshown = [item.outcome for item in items if item.outcome and (elsewhere or item.outcome.earlier)]
    for warning in dict.fromkeys(each for outcome in unshown for each in outcome.warnings):
        _log.warning("%s", warning)
    return Delivered(items, record[0] if record else None)
