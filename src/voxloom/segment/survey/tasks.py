"""The steps of a job that run on its workers. They share nothing but files."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from voxloom.engine.model_file import open_as
from voxloom.errors import InputError
from voxloom.io.fields import ORIGINAL_CLASSES
from voxloom.io.outputs import Outputs
from voxloom.io.points import read_points
from voxloom.io.predictions import CLASSIFICATION
from voxloom.io.survey.blocks import Block
from voxloom.io.survey.index import Tile, stamp_of
from voxloom.segment.prediction.conformity import Stated
from voxloom.segment.prediction.segmenter import Segmenter, restore
from voxloom.segment.preprocessing import RELATIVE_INTENSITY
from voxloom.segment.survey.files import Labelling, label_cloud, label_file, nothing_found, prepare, write_labelled
from voxloom.segment.survey.ledger import Ledger, Outcome, collecting_warnings


@dataclass(frozen=True, kw_only=True)
class Job:
    """All that a worker needs to know."""

    model_file: Path
    checksum: str
    stated: Stated
    options: Labelling
    ledger: Ledger
    device: str | None = None
    overwrite: bool = False

    @property
    def model(self) -> Segmenter:
        return _open(self.model_file, self.checksum, self.stated, self.device)

    def outputs(self, scan: Path, out: Path) -> Outputs:
        return Outputs("segment", [out], [scan], overwrite=self.overwrite)


@functools.lru_cache(1)
def _open(path: Path, checksum: str, stated: Stated, device: str | None) -> Segmenter:
    model = open_as(path, restore, device=device)[0]
    if model.checksum != checksum:
        raise InputError(f"{path} has changed since the job began. Repeat the command, once its training has ended.")
    model.stated = stated
    return model


def check_scan(job: Job, scan: Path) -> None:
    prepare(job.model, read_points(scan, columns=job.options.columns), job.options)


def label_block(job: Job, block: Block, recipe: str, strict: bool) -> None:
    features = job.model.preprocessing.features
    fields = [*features, CLASSIFICATION, ORIGINAL_CLASSES, "return_number", "number_of_returns"]
    with collecting_warnings() as warnings:
        points = block.read(fields + (["intensity"] if RELATIVE_INTENSITY in features else []))
        found = label_cloud(job.model, points.cloud, job.options, strict=strict)
    job.ledger.save_block(recipe, [(tile.path, rows, found.of(at)) for tile, rows, at in points.own], warnings)


def write_tile(job: Job, tile: Tile, blocks: Sequence[str], out: Path, recipe: str) -> Outcome:
    """From the labels of its blocks."""
    found = nothing_found(job.model, tile.rows, job.options)
    earlier = job.ledger.gather(tile.path, blocks, found)
    with job.outputs(tile.path, out), collecting_warnings() as warnings:
        if stamp_of(tile.path) != tile.stamp:
            raise InputError(f"{tile.path} changed while it was being labelled. Repeat the command.")
        counts = write_labelled(job.model, tile.path, found, out, job.options)
        outcome = Outcome.of(found, counts, [*earlier, *warnings])
        job.ledger.note(out, recipe, outcome, placed=False)
    job.ledger.note(out, recipe, outcome, placed=True)
    return outcome


def label_scan(job: Job, scan: Path, out: Path, recipe: str) -> Outcome:
    """Alone and whole."""
    with job.outputs(scan, out), collecting_warnings() as warnings:
        outcome = Outcome.of(*label_file(job.model, scan, out, job.options), warnings)
        job.ledger.note(out, recipe, outcome, placed=False)
    job.ledger.note(out, recipe, outcome, placed=True)
    return outcome
