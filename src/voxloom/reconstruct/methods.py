"""`voxloom reconstruct`: meshing a scene by the method that suits it, and scoring that honestly."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from voxloom.config import require
from voxloom.datasets.rgbd.captures import capture_of
from voxloom.datasets.sources import nothing_held_out
from voxloom.engine.lineage import trained_on
from voxloom.geometry.curvature import area_vectors
from voxloom.geometry.frame import Frame
from voxloom.geometry.mesh import Mesh
from voxloom.io.scenes.scene import Scene
from voxloom.reconstruct.fusion.volume import fuse
from voxloom.reconstruct.mvs.stereo import stereo_mesh
from voxloom.reconstruct.scoring import reference_mesh, score_held_out, score_mesh

if TYPE_CHECKING:
    from voxloom.reconstruct.atlas.model import Reconstructor

_log = logging.getLogger(__name__)

OPTIONS = {
    "fusion": ("voxel_size", "truncation", "max_depth", "min_views", "max_frames", "exact_poses"),
    "stereo": ("voxel_size", "max_depth", "min_views", "max_frames", "image_size", "exact_poses"),
    "atlas": ("max_frames", "tile_side", "metres_per_unit"),
    "atlas with stereo": ("max_frames", "tile_side", "metres_per_unit", "min_confidence", "image_size", "exact_poses"),
}


def reconstruct_scene(
    scene: Scene,
    options: Mapping[str, Any],
    *,
    atlas: "tuple[Reconstructor, Mapping[str, Any]] | None" = None,
    use_depth: bool = True,
    score: bool = False,
) -> tuple[Mesh, dict[str, Any]]:
    """A mesh in the poses' frame and unit, and a summary of it.

    Args:
        scene: Its depth is fused if it has any; otherwise its photographs are matched.
        options: Any of `OPTIONS`. Those of another method are ignored, with a warning.
        atlas: A model and its card, to predict the mesh from colour instead.
        use_depth: False leaves the depth for scoring alone.
        score: Add `metrics`, against depth that the method did not use.
    """
    require(scene.has_depth or not score, f"{scene.path} has no depth to score against. Leave out --score.")
    method = "atlas" if atlas else "fusion" if use_depth and scene.has_depth else "stereo"
    options = _applicable(options, "atlas with stereo" if atlas and atlas[0].network.settings.stereo else method)
    if atlas:
        mesh, details = _predict(scene, *atlas, options, unseen=score)
    elif method == "fusion":
        mesh, details = _fuse(scene, **options)
    else:
        mesh = stereo_mesh(scene, **options)
        details = {name: mesh.metadata[name] for name in ("voxel_size", "keyframes")}
    summary = {
        "method": method,
        "frames": len(scene),
        "skipped": sum(scene.skipped.values()),
        **details,
        "vertices": len(mesh.xyz),
        "triangles": len(mesh.faces),
        "min": mesh.xyz.min(axis=0),
        "max": mesh.xyz.max(axis=0),
    }
    if score and method == "fusion":
        summary["metrics"] = score_held_out(scene, lambda frames: _fuse(frames, **options)[0]).metrics
    elif score:
        summary["metrics"] = score_mesh(mesh, scene, reference_mesh(scene)).metrics
    return mesh, summary


def inferred_share(mesh: Mesh) -> float:
    """Of a completed mesh's area."""
    areas = area_vectors(mesh).norm(dim=1).numpy()
    return float(areas @ mesh.fields["inferred"][mesh.faces[:, 0]] / areas.sum())


def _applicable(options: Mapping[str, Any], method: str) -> dict[str, Any]:
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        require(name not in ("min_views", "max_frames") or value >= 1, f"{flag} must be at least 1.")
        if name not in OPTIONS[method]:
            _log.warning("%s does not apply to %s, and is ignored.", flag, method)
    return {name: value for name, value in options.items() if name in OPTIONS[method]}


def _fuse(
    frames: Sequence[Frame], *, min_views: int | None = None, max_frames: int | None = None, **options: Any
) -> tuple[Mesh, dict[str, Any]]:
    volume = fuse(frames[:: -(-len(frames) // (max_frames or len(frames)))], **options)
    return volume.mesh(min_views=min_views), {"voxel_size": volume.voxel_size, "frames": volume.frames}


def _predict(
    scene: Scene, model: "Reconstructor", card: Mapping[str, Any], options: Mapping[str, Any], *, unseen: bool
) -> tuple[Mesh, dict[str, Any]]:
    if unseen and capture_of(scene).is_among(set(trained_on(card, "fingerprints"))):
        raise nothing_held_out(str(scene.path), "frames", "Leave out --score, or give another scene.")
    if card["training_data"]["name"] == "simulated rooms" and not model.network.settings.stereo:
        _log.info("This model has seen only simulated images. On real ones, --model indoor is likely to be better.")
    mesh = model.predict(scene, **options)
    details = {"voxel_size": model.preprocessing.voxel_size, "classes": model.classes.names}
    if "inferred" in mesh.fields:
        details |= {name: mesh.metadata[name] for name in ("voxel_size", "keyframes")}
        details["inferred"] = inferred_share(mesh)
    return mesh, details
