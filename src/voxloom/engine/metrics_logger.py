"""What a run writes about itself: `metrics.jsonl`, TensorBoard events, previews and a text log."""

import json
import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from voxloom.config import flatten, to_plain
from voxloom.io.files import without_folders, write_atomically, write_failure


class MetricsLogger:
    """A run's records. Writes are immediate, so that a full disk is an error here and not in some other thread.

    So events go through TensorBoard's `RecordWriter`. Its `SummaryWriter` writes from a thread, which ends in a
    traceback on a full disk, and it names files after the host.

    Args:
        folder: The run folder.
        step: Where the run continues. Later records belong to work that was lost, and are dropped.
    """

    def __init__(self, folder: Path, step: int) -> None:
        self.folder, self.path = folder, folder / "metrics.jsonl"
        kept = [record for record in read_records(folder) if record["step"] <= step]
        write_atomically(self.path, "".join(json.dumps(record) + "\n" for record in kept))
        self._validated = {record["step"] for record in kept if record["phase"] == "validation"}
        self._events_name = f"events.out.tfevents.{time.time_ns() // 1000}.{os.getpid()}"
        for kind in ("scalars", "media"):
            self._event(kind, Event(file_version="brain.Event:2"))
            self._event(kind, Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def record(self, phase: str, step: int, figures: Mapping[str, float], **extra: Any) -> None:
        """Add the figures of a "train" or "validation" phase."""
        if phase == "validation" and step in self._validated:  # A kill came between its record and its checkpoint.
            return
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        line = json.dumps({**finite, "phase": phase, "step": step, **extra})
        with _appending(self.path) as file:
            file.write(line.encode() + b"\n")
        values = [Summary.Value(tag=f"{phase}/{name}", simple_value=value) for name, value in finite.items()]
        self._event("scalars", Event(step=step, summary=Summary(value=values)))

    def note_settings(self, step: int, text: str) -> None:
        indented = "".join(f"    {line}\n" for line in text.splitlines())
        self._event("media", Event(step=step, summary=summary.text("settings", indented)))

    def note_hyperparameters(self, step: int, settings: Any) -> None:
        """This run's row of TensorBoard's table, whose columns of scores are the scalars beside it."""
        flat = flatten(to_plain(settings))
        row = {
            name: each if isinstance(each, int | float) else without_folders(str(each)) for name, each in flat.items()
        }
        self._event("scalars", Event(step=step, summary=summary.hparams(row, {})[1]))

    def add_previews(self, step: int, pictures: Mapping[str, np.ndarray]) -> None:
        for name, pixels in pictures.items():
            content = BytesIO()
            Image.fromarray(pixels).save(content, "PNG")
            write_atomically(self.folder / "previews" / f"{name}-{step:08d}.png", content.getvalue())
            picture = Summary.Image(
                height=pixels.shape[0], width=pixels.shape[1], colorspace=3, encoded_image_string=content.getvalue()
            )
            self._event("media", Event(step=step, summary=Summary(value=[Summary.Value(tag=name, image=picture)])))

    def _event(self, kind: str, event: Any) -> None:
        event.wall_time = time.time()
        with _appending(self.folder / "tensorboard" / kind / self._events_name) as file:
            RecordWriter(file).write(event.SerializeToString())


@contextmanager
def _appending(path: Path) -> Iterator[Any]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            yield file
    except OSError as error:
        raise write_failure(path, error) from None


def read_records(folder: Path) -> list[dict[str, Any]]:
    """The whole lines of a run's `metrics.jsonl`. A kill may have cut the last one."""
    path, records = folder / "metrics.jsonl", []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict) and {"phase", "step"} <= set(record)]


class _QuietFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the next record or checkpoint, without a traceback."""


@contextmanager
def text_log(folder: Path) -> Iterator[None]:
    """Copy the package's messages into the run's `train.log`. It lowers the logger's level: see `borrowed_process`."""
    with _appending(folder / "train.log"):
        handler = _QuietFileHandler(folder / "train.log", encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("voxloom")
    logger.addHandler(handler)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
