"""Registering two files: what a model adds to the search, and the files that come of it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from voxloom.config import require
from voxloom.geometry.cloud import PointCloud
from voxloom.geometry.mesh import Mesh
from voxloom.io.points import check_writable, read_geometry, write_geometry
from voxloom.io.text.poses import write_pose
from voxloom.register.classes import movable_classes, without
from voxloom.register.classical.alignment import Alignment, align, points_of
from voxloom.register.classical.search import FROM_INITIAL
from voxloom.register.files import aligned, read_initial_pose, write_result_page

_log = logging.getLogger(__name__)


def register_files(
    paths: tuple[Path, Path],
    *,
    columns: Sequence[str] | None,
    initial: Path | None,
    sarnet: Any,
    segmenter: Any,
    drop: Sequence[str] | None,
    out: Path | None,
    distances: bool,
    pose: Path | None,
    report: Path | None,
    **options: Any,
) -> Alignment:
    """Align a source file to a target file, with at most one of two kinds of model. `options` go to `align`.

    The moved source goes to `out` and the matrix to `pose` if the result is `ok`, and the page to `report` in any case.
    """
    require(drop is None or bool(segmenter), "--drop names classes of a segmentation model. Give one as --model.")
    require(not (sarnet and initial), "A SARNet gives the rough pose itself. Leave out --initial.")
    require(bool(out) or not distances, "--distances adds a field to the moved source. Add --out FILE.")
    source, target = (read_geometry(path, columns=columns) for path in paths)
    if initial:
        options["initial"] = read_initial_pose(initial, source, target)
    if out:
        check_writable(out, faces=isinstance(source, Mesh))
    clouds = [points_of(each, vertices=True) for each in (source, target) if sarnet or segmenter]
    if clouds and all(cloud.valid.any() for cloud in clouds):
        options |= {"hint": sarnet.predict(*clouds)} if sarnet else _static_labels(segmenter, clouds, drop)

    result = align(source, target, **options)
    if result.ok and result.method != FROM_INITIAL and (initial or sarnet):
        _log.warning("%s led nowhere, so this pose comes from the global search.", initial or "SARNet's pose")
    if result.source_scale != 1:
        _log.info("The files are in different units, so the matrix also scales by %.9g.", result.source_scale)

    if result.ok and out:
        write_geometry(out, aligned(source, target, result, distances=distances))
    if result.ok and pose:
        write_pose(pose, result.matrix)
    if report:
        write_result_page(report, source, target, result)
    return result


def _static_labels(segmenter: Any, clouds: list[PointCloud], drop: Sequence[str] | None) -> dict[str, Any]:
    """The labels for `align`, without the movable classes."""
    names = segmenter.classes.names
    dropped = movable_classes(names, drop)
    _log.info("Matching within classes, and leaving out %s.", ", ".join(dropped) or "none")
    source, target = (without(segmenter.predict(cloud), names, dropped) for cloud in clouds)
    return {"source_labels": source, "target_labels": target}
