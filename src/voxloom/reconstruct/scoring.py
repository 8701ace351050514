"""Scoring a mesh against a scene's measured depth. The manual states the protocol."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from voxloom.config import require
from voxloom.geometry.curvature import area_vectors
from voxloom.geometry.frame import Frame
from voxloom.geometry.mesh import Mesh
from voxloom.geometry.sampling import sample_surface
from voxloom.io.fields import shown_labels
from voxloom.io.scenes.scene import Scene
from voxloom.metrics.confusion import class_metrics, confusion_matrix
from voxloom.metrics.depth import depth_metrics
from voxloom.metrics.surface import match_points, nearest_points
from voxloom.ops.raster import rasterize
from voxloom.reconstruct.fusion.depth_samples import depth_image, depth_limit
from voxloom.reconstruct.fusion.volume import fuse, prefetched

THRESHOLD = 0.05
_SPACING = 0.02
_MOST_POINTS = 1_000_000
_RUNS, _HELD_OUT_EVERY = 9, 3


@dataclass(frozen=True)
class Score:
    """Of one scene."""

    metrics: dict[str, float]
    confusion: np.ndarray


def reference_mesh(frames: Sequence[Frame]) -> Mesh:
    return fuse(frames, _SPACING).mesh(min_views=1)


def score_held_out(frames: Sequence[Frame], mesh_of: Callable[[Sequence[Frame]], Mesh]) -> Score:
    """For a method that reads depth: a mesh from two thirds of the frames, against the depth of the other third.

    Frames are held out in runs, since one frame of a video is nearly a copy of the next.
    """
    require(
        len(frames) >= _HELD_OUT_EVERY,
        f"Fusion is scored on frames that it did not use, which takes {_HELD_OUT_EVERY} or more.",
    )
    run = np.arange(len(frames)) * min(_RUNS, len(frames)) // len(frames)
    held = run % _HELD_OUT_EVERY == 1
    select = frames.select if isinstance(frames, Scene) else lambda indices: [frames[index] for index in indices]
    used, unseen = select(np.flatnonzero(~held).tolist()), select(np.flatnonzero(held).tolist())
    return score_mesh(mesh_of(used), unseen, fuse(unseen, _SPACING, exact_poses=True).mesh(min_views=1))


def score_mesh(
    mesh: Mesh, frames: Sequence[Frame], reference: Mesh, classes: int = 0, threshold: float = THRESHOLD
) -> Score:
    """Depth, surface and class scores. Predicted surface that no frame could have measured is not held against it.

    Args:
        mesh: The prediction, in metres in the frames' world frame.
        frames: With measured depth.
        reference: The true surface, in the same frame, perhaps with the field `label`.
        classes: How many there are to score.
        threshold: Of precision, recall and F-score, in metres.
    """
    points = _points(mesh)
    observed, by_frame = torch.zeros(len(points), dtype=torch.bool), []
    with prefetched(frames) as stream:
        for frame in stream:
            measured, reach = torch.from_numpy(depth_image(frame)), depth_limit(frame)
            rendered, _ = rasterize(torch.from_numpy(mesh.xyz), torch.from_numpy(mesh.faces), frame.depth_camera)
            by_frame.append(depth_metrics(rendered, measured, reach))
            # A frame could have measured any point in front of the true surface, or of the predicted one.
            visible_to = (rendered.maximum(measured) + threshold).where((measured > 0) & (measured < reach), 0)
            waiting = (~observed).nonzero()[:, 0]
            furthest, depth, in_view = frame.depth_camera.look_up(visible_to, points[waiting])
            observed[waiting] = in_view & (depth <= furthest)
    whole = match_points(points, _points(reference))
    found = replace(whole, to_truth=whole.to_truth[observed.numpy()]).metrics(threshold)
    surface = {f"{name}_metres": found[name] for name in ("accuracy", "completeness")}
    surface |= {name: found[name] for name in ("precision", "recall", "f_score")}
    surface["f_score_untrimmed"] = whole.metrics(threshold)["f_score"]
    return Score(surface | _means(by_frame), _confusion(mesh, reference, classes))


def whole_mesh_scores(mesh: Mesh, reference: Mesh, threshold: float = THRESHOLD) -> dict[str, float]:
    """The surface scores with nothing left out, which need no frames. Their `f_score` is `f_score_untrimmed`."""
    return match_points(_points(mesh), _points(reference)).metrics(threshold)


def summarise(scores: Sequence[Score], names: Sequence[str]) -> dict[str, float]:
    """Means over scenes, and class scores from their pooled vertices."""
    if not scores:
        return {}
    classes = class_metrics(np.sum([score.confusion for score in scores], axis=0), names)
    if "accuracy" in classes:
        classes["label_accuracy"] = classes.pop("accuracy")
    return _means(score.metrics for score in scores) | classes


def _means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    columns: dict[str, list[float]] = {}
    for name, value in (item for row in rows for item in row.items() if np.isfinite(item[1])):
        columns.setdefault(name, []).append(value)
    return {name: float(np.mean(values)) for name, values in columns.items()}


def _points(mesh: Mesh) -> Tensor:
    """Spread by area, so that a coarse mesh and a fine one of the same surface score alike."""
    area = float(area_vectors(mesh).norm(dim=1).sum())
    count = int(np.clip(area / _SPACING**2, 1000, _MOST_POINTS))
    return sample_surface(mesh, count).xyz if area else torch.empty(0, 3, dtype=torch.float64)


def _confusion(mesh: Mesh, reference: Mesh, classes: int) -> np.ndarray:
    if not classes or "label" not in reference.fields:
        return np.zeros((classes, classes + 1), np.int64)
    predicted = np.full(len(reference.xyz), -1)
    if len(mesh.xyz) and (labels := shown_labels(mesh.fields)) is not None:
        predicted = labels[nearest_points(mesh.xyz, reference.xyz)[1]]
    return confusion_matrix(reference.fields["label"], predicted, classes).numpy()
