"""Make a mesh from posed images: by fusing their depth, by stereo if they have none, or with a trained Atlas."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxloom.cli.flags import MODEL_HELP, add_overwrite_flag, given

if TYPE_CHECKING:
    from collections.abc import Sequence

    from voxloom.geometry.frame import Frame
    from voxloom.geometry.mesh import Mesh
    from voxloom.io.scenes.scene import Scene

_log = logging.getLogger(__name__)

_SCENE_FLAGS = ("intrinsics", "depth_intrinsics", "distortion", "depth_scale", "axes", "poses", "up")
_METHOD_FLAGS = {
    "fusion": ("voxel_size", "truncation", "max_depth", "min_views", "max_frames", "exact_poses"),
    "stereo": ("voxel_size", "max_depth", "min_views", "max_frames", "image_size", "exact_poses"),
    "atlas": ("max_frames", "tile_side", "metres_per_unit"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scene", metavar="SCENE", type=Path, help="a folder of images and poses")
    parser.add_argument("--out", type=Path, required=True, metavar="MESH", help="its suffix picks the format")
    parser.add_argument("--model", metavar="MODEL", help=f"Atlas, from colour alone: {MODEL_HELP}")
    parser.add_argument("--voxel-size", type=float, metavar="METRES", help="default: from the typical depth")
    parser.add_argument("--no-depth", action="store_true", help="use colour alone, even if there is depth")
    parser.add_argument("--score", action="store_true", help="score the method against depth that it did not use")
    add_overwrite_flag(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    scene = parser.add_argument_group("what the scene's files lack")
    for flag in ("--intrinsics", "--depth-intrinsics"):
        scene.add_argument(flag, type=float, nargs=4, metavar=("FX", "FY", "CX", "CY"), help="in pixels")
    scene.add_argument("--distortion", type=float, nargs="+", metavar="K", help="OpenCV's k1 k2 p1 p2 k3 k4 k5 k6")
    scene.add_argument("--depth-scale", type=float, metavar="UNITS", help="in a metre, such as 1000")
    scene.add_argument("--axes", choices=("opencv", "opengl"), help="of the cameras")
    scene.add_argument("--poses", choices=("camera-to-world", "world-to-camera"))
    scene.add_argument("--up", metavar="AXIS", help="such as z, or --up=-y")
    scene.add_argument("--metres-per-unit", type=float, metavar="METRES", help="of the poses, for Atlas")
    tuning = parser.add_argument_group("tuning")
    tuning.add_argument(
        "--max-depth", type=float, metavar="METRES", help="leave out what is further (default: from the data)"
    )
    tuning.add_argument("--truncation", type=float, metavar="VOXELS", help="of fusion (default: 3)")
    tuning.add_argument("--min-views", type=int, metavar="N", help="keep what this many frames measured")
    tuning.add_argument("--max-frames", type=int, metavar="N", help="default: all; stereo 200; Atlas 500")
    tuning.add_argument("--exact-poses", action="store_true", default=None, help="neither adjust nor check the poses")
    tuning.add_argument("--image-size", type=int, metavar="PIXELS", help="the longer side for stereo (default: 480)")
    tuning.add_argument(
        "--tile-side", type=int, metavar="VOXELS", help="lower it if Atlas runs out of memory (default: 128)"
    )


def run(arguments: argparse.Namespace) -> None:
    from voxloom.cli.output import print_result
    from voxloom.io.meshes import check_mesh_writable
    from voxloom.io.outputs import Outputs

    check_mesh_writable(arguments.out)
    with Outputs("reconstruct", [arguments.out], [arguments.scene], overwrite=arguments.overwrite):
        result = _reconstruct(arguments)
    print_result({**result, "mesh": arguments.out}, arguments.json)


def _reconstruct(arguments: argparse.Namespace) -> dict[str, Any]:
    from voxloom.config import require
    from voxloom.io.meshes import write_mesh
    from voxloom.io.scenes.read import read_scene
    from voxloom.ops.runtime import keep_freed_memory
    from voxloom.reconstruct.scoring import reference_mesh, score_held_out, score_mesh

    for name in ("min_views", "max_frames"):
        require(given(arguments, name).get(name, 1) >= 1, f"--{name.replace('_', '-')} must be at least 1.")
    settings = given(arguments, *_SCENE_FLAGS)
    scene = read_scene(
        arguments.scene, depth=arguments.score or not (arguments.no_depth or arguments.model), **settings
    )
    require(scene.has_depth or not arguments.score, f"{scene.path} has no depth to score against. Leave out --score.")
    method = "atlas" if arguments.model else "stereo" if arguments.no_depth or not scene.has_depth else "fusion"
    options = given(arguments, *(name for names in _METHOD_FLAGS.values() for name in names))
    for name in [name for name in options if name not in _METHOD_FLAGS[method]]:
        _log.warning("--%s does not apply to %s, and is ignored.", name.replace("_", "-"), method)
        del options[name]
    if method != "fusion":
        keep_freed_memory()
    methods: dict[str, Any] = {"fusion": _fuse, "stereo": _match, "atlas": _predict}
    if arguments.score and arguments.model:
        _check_unseen(scene, arguments.model)
    mesh, details = methods[method](scene, arguments.model, dict(options))
    write_mesh(arguments.out, mesh)
    result = {"method": method, "frames": len(scene), "skipped": sum(scene.skipped.values()), **details}
    result |= {
        "vertices": len(mesh.xyz),
        "triangles": len(mesh.faces),
        "min": mesh.xyz.min(axis=0),
        "max": mesh.xyz.max(axis=0),
    }
    if arguments.score and method == "fusion":
        result["metrics"] = score_held_out(scene, lambda part: _fuse(part, "", dict(options))[0]).metrics
    elif arguments.score:
        result["metrics"] = score_mesh(mesh, scene, reference_mesh(scene)).metrics
    return result


def _check_unseen(scene: "Scene", model: str) -> None:
    from voxloom.datasets.rgbd.captures import capture_of
    from voxloom.datasets.sources import nothing_held_out
    from voxloom.engine.lineage import trained_on
    from voxloom.engine.model_file import read_model

    if capture_of(scene).is_among(set(trained_on(read_model(model)[0], "fingerprints"))):
        raise nothing_held_out(str(scene.path), "frames", "Leave out --score, or give another scene.")


def _fuse(scene: "Sequence[Frame]", _: str, options: dict[str, Any]) -> tuple["Mesh", dict[str, Any]]:
    from voxloom.reconstruct.fusion.volume import fuse

    min_views, stride = options.pop("min_views", 1), -(-len(scene) // options.pop("max_frames", len(scene)))
    volume = fuse(scene[::stride], **options)
    return volume.mesh(min_views=min_views), {"voxel_size": volume.voxel_size, "frames": volume.frames}


def _match(scene: "Scene", _: str, options: dict[str, Any]) -> tuple["Mesh", dict[str, Any]]:
    from voxloom.reconstruct.mvs.stereo import stereo_mesh

    mesh = stereo_mesh(scene, **options)
    return mesh, dict(mesh.metadata)


def _predict(scene: "Scene", path: str, options: dict[str, Any]) -> tuple["Mesh", dict[str, Any]]:
    from voxloom.models import open_model

    model, card = open_model(path, "atlas")
    if card["training_data"]["name"] == "simulated rooms":
        _log.info("This model has seen only simulated rooms. On real ones, stereo (no --model) is likely to be better.")
    return model.predict(scene, **options), {
        "voxel_size": model.preprocessing.voxel_size,
        "classes": model.classes.names,
    }
