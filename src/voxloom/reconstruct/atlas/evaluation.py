"""Scoring Atlas on scenes that it has not trained on."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from voxloom.config import require
from voxloom.datasets.labelled import translation
from voxloom.datasets.rgbd.captures import Capture, Rooms, open_captures
from voxloom.datasets.sources import nothing_held_out
from voxloom.engine.lineage import trained_on
from voxloom.errors import InputError, NoResultError
from voxloom.geometry.frame import Frame
from voxloom.geometry.grid import Grid
from voxloom.geometry.mesh import Mesh
from voxloom.geometry.rigid import invert, transform_points
from voxloom.io.scenes.settings import Up
from voxloom.progress import track
from voxloom.reconstruct.atlas.completion import Prediction
from voxloom.reconstruct.atlas.model import Preprocessing, Reconstructor
from voxloom.reconstruct.atlas.targets import fuse_targets
from voxloom.reconstruct.scoring import THRESHOLD, reference_mesh, score_mesh, summarise

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    threshold: float = THRESHOLD
    """Of precision, recall and F-score, in metres."""
    max_frames: int = 500
    max_scenes: int | None = None
    rooms: Rooms | None = None
    """What `--data simulated` makes. By default, varied rooms for a model that is given stereo's evidence."""
    up: Up | None = None
    depth_scale: float | None = None
    intrinsics: tuple[float, float, float, float] | None = None
    """These three are for every scene, as `voxloom reconstruct` takes them."""

    def __post_init__(self) -> None:
        require(0 < self.threshold < math.inf, f"threshold must be positive, not {self.threshold}.")
        require(self.max_frames > 0 and (self.max_scenes is None or self.max_scenes > 0), "Limits must be positive.")


def evaluate(model: Reconstructor, card: Mapping[str, Any], data: str, settings: EvaluateSettings) -> dict[str, Any]:
    """Scores of meshes predicted from colour alone, against the scenes' depth."""
    rooms = settings.rooms or ("varied" if model.network.settings.stereo else "plain")
    dataset = open_captures(
        data, rooms, up=settings.up, depth_scale=settings.depth_scale, intrinsics=settings.intrinsics
    )
    seen = set(trained_on(card, "fingerprints"))
    captures = [capture for capture in dataset.test if not capture.is_among(seen)][: settings.max_scenes]
    if not captures:
        raise nothing_held_out(data, "scenes", "Give other RGB-D scenes.")
    scores, empty, table = [], [], translation(dataset.classes, model.classes)
    for capture in track(captures, "Evaluating"):
        frames = capture.open()
        try:
            found = model.predict_volume(frames, settings.max_frames, metres_per_unit=1.0)
        except NoResultError:
            found = None
            empty.append(capture.name)
        mesh = found.mesh if found else Mesh(np.empty((0, 3)), np.empty((0, 3)))
        try:
            volume = {"tsdf_l1": tsdf_l1(found, frames, model.preprocessing, capture.name)}
        except InputError as error:  # The scene has no target to compare with, whatever was predicted.
            _log.warning("tsdf_l1 leaves out a scene. %s", error)
            volume = {}
        truth = _in_classes(true_mesh(capture, frames), table)
        score = score_mesh(mesh, frames, truth, len(model.classes), settings.threshold)
        scores.append(replace(score, metrics=score.metrics | volume))
    metrics = summarise(scores, model.classes.names)
    return {"metrics": metrics, "scenes": len(captures), "without_a_surface": empty}


def tsdf_l1(found: Prediction | None, frames: Sequence[Frame], preprocessing: Preprocessing, name: str) -> float:
    """The release's score: the mean error of the distances, in truncations, over the voxels that depth observed.

    As there, the prediction counts as solid beyond its own volume, and so everywhere if there is none.
    """
    targets = fuse_targets(frames, preprocessing.voxel_size, preprocessing.max_depth, name=name)
    observed = ~targets.tsdf[0].isnan()
    grid = Grid(targets.origin, preprocessing.voxel_size, observed.shape)
    xyz = transform_points(invert(targets.upright_from_world), grid.to_world(observed.nonzero()))
    distances = found.distances_at(xyz, -1).clamp(-1, 1) if found else -1.0
    return float((distances - targets.tsdf[0][observed].float()).abs().mean())


def true_mesh(capture: Capture, frames: Sequence[Frame]) -> Mesh:
    return capture.reference() or reference_mesh(frames)


def _in_classes(mesh: Mesh, table: np.ndarray) -> Mesh:
    if "label" not in mesh.fields:
        return mesh
    return replace(mesh, fields={"label": table[mesh.fields["label"].clip(max=len(table) - 1)]})
