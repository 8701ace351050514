"""Scoring Atlas on scenes that it has not trained on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from voxloom.config import require
from voxloom.datasets.labelled import translation
from voxloom.datasets.rgbd.captures import Capture, open_captures
from voxloom.datasets.sources import nothing_held_out
from voxloom.engine.lineage import trained_on
from voxloom.errors import NoResultError
from voxloom.geometry.frame import Frame
from voxloom.geometry.mesh import Mesh
from voxloom.progress import track
from voxloom.reconstruct.atlas.model import Reconstructor
from voxloom.reconstruct.scoring import THRESHOLD, reference_mesh, score_mesh, summarise


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    threshold: float = THRESHOLD
    """Of precision, recall and F-score, in metres."""
    max_frames: int = 500
    max_scenes: int | None = None

    def __post_init__(self) -> None:
        require(0 < self.threshold < math.inf, f"threshold must be positive, not {self.threshold}.")
        require(self.max_frames > 0 and (self.max_scenes is None or self.max_scenes > 0), "Limits must be positive.")


def evaluate(model: Reconstructor, card: Mapping[str, Any], data: str, settings: EvaluateSettings) -> dict[str, Any]:
    """Scores of meshes predicted from colour alone, against the scenes' depth."""
    dataset, seen = open_captures(data), set(trained_on(card, "fingerprints"))
    captures = [capture for capture in dataset.test if not capture.is_among(seen)][: settings.max_scenes]
    if not captures:
        raise nothing_held_out(data, "scenes", "Give other RGB-D scenes.")
    scores, empty, table = [], [], translation(dataset.classes, model.classes)
    for capture in track(captures, "Evaluating"):
        frames = capture.open()
        try:
            mesh = model.predict(frames, max_frames=settings.max_frames, metres_per_unit=1.0)
        except NoResultError:
            mesh = Mesh(np.empty((0, 3)), np.empty((0, 3)))
            empty.append(capture.name)
        truth = _in_classes(true_mesh(capture, frames), table)
        scores.append(score_mesh(mesh, frames, truth, len(model.classes), settings.threshold))
    metrics = summarise(scores, model.classes.names)
    return {"metrics": metrics, "scenes": len(captures), "without_a_surface": empty}


def true_mesh(capture: Capture, frames: Sequence[Frame]) -> Mesh:
    return capture.reference() or reference_mesh(frames)


def _in_classes(mesh: Mesh, table: np.ndarray) -> Mesh:
    if "label" not in mesh.fields:
        return mesh
    return replace(mesh, fields={"label": table[mesh.fields["label"].clip(max=len(table) - 1)]})
