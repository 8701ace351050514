"""A mesh from posed photographs alone, with no model and at any scale."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from voxloom.config import require
from voxloom.errors import NoResultError
from voxloom.geometry.connectivity import pieces
from voxloom.geometry.frame import Frame
from voxloom.geometry.mesh import Mesh
from voxloom.io.limits import available_memory
from voxloom.progress import track
from voxloom.reconstruct.fusion import budget
from voxloom.reconstruct.fusion.volume import fuse
from voxloom.reconstruct.mvs.bundle_adjustment import adjust_poses
from voxloom.reconstruct.mvs.coarse_pass import Survey, survey
from voxloom.reconstruct.mvs.depth_maps import COARSE_SIZE, Matching, Span, depth_maps, raw_depths
from voxloom.reconstruct.mvs.views import color_frame, shrunk

_PIXELS_IN_A_VOXEL = 3.0
_WIDEST_BAND = 14.0
"""In pixels. A band wide enough to average noisy depths also fattens thin parts."""
_SMALLEST_PIECE = 50
_ROUGH = Matching(thorough=False, step=0.1, jump=1.5)
_ADJUSTING_SIZE = 320
_BYTES_PER_COST = 6


def stereo_mesh(
    frames: Sequence[Frame],
    voxel_size: float | None = None,
    *,
    image_size: int = 480,
    max_frames: int = 200,
    max_depth: float = math.inf,
    min_views: int | None = None,
    exact_poses: bool = False,
) -> Mesh:
    """Match each photograph against its neighbours, keep the depths that several views confirm, and fuse them.

    Args:
        frames: With colour. Their depth is not used.
        voxel_size: In the poses' unit. By default, what a few pixels cover at the typical depth.
        image_size: Images are reduced to this many pixels on their longer side.
        max_frames: Of a longer capture, this many keyframes are used.
        max_depth: Surfaces further than this from a camera are left out.
        min_views: How many depth maps must measure a surface. By default two, or one of only two.
        exact_poses: Take the poses as they are, instead of correcting their small errors first.
    """
    require(voxel_size is None or 0 < voxel_size < math.inf, f"The voxel size must be positive, not {voxel_size}.")
    require(image_size >= 32 and max_frames >= 2, "Stereo needs an image size of 32 or more, and two frames or more.")
    require(max_depth > 0, f"The largest depth must be positive, not {max_depth}.")
    look = survey(frames, max_frames)
    if not look.spans:
        raise _no_match(look)
    views = [shrunk(color_frame(look.frames, index), image_size) for index in track(look.chosen, "Reading")]
    matching, camera = Matching(), views[0].camera
    fits = camera.width * camera.height * matching.planes * _BYTES_PER_COST < available_memory()
    require(fits, f"Matching at an image size of {image_size} would exhaust memory. Lower --image-size.")
    depth = float(np.median([span.typical for span in look.spans]))
    footprint = depth / float(np.median([view.camera.intrinsics[0, 0] for view in views]))
    size = voxel_size or float(f"{_PIXELS_IN_A_VOXEL * footprint:.2g}")
    budget.Survey(depth, camera.width * camera.height * footprint**2).choose_voxel_size(size)
    views = views if exact_poses else _adjusted(views, look.spans)
    depths = depth_maps(views, look.spans, matching, "Matching")
    if not any(each.any() for each in depths):
        raise _no_match(look)
    measured = [Frame(view.camera, view.color, each, view.labels) for view, each in zip(views, depths, strict=True)]
    band = min(3 * matching.tolerance * depth, _WIDEST_BAND * footprint)
    truncation = float(np.clip(band / size, 3, 16))
    volume = fuse(measured, size, truncation=truncation, max_depth=max_depth, exact_poses=True)
    mesh = drop_specks(volume.mesh(min_views=min_views or (2 if len(views) > 2 else 1)), _SMALLEST_PIECE)
    return replace(mesh, metadata={"voxel_size": size, "keyframes": len(views)})


def _adjusted(views: list[Frame], spans: list[Span]) -> list[Frame]:
    rough, neighbours = raw_depths([shrunk(view, COARSE_SIZE // 2) for view in views], spans, _ROUGH, "Surveying")
    poses = adjust_poses([shrunk(view, _ADJUSTING_SIZE) for view in views], rough, neighbours)
    cameras = (replace(view.camera, world_from_camera=pose) for view, pose in zip(views, poses, strict=True))
    return [replace(view, camera=camera) for view, camera in zip(views, cameras, strict=True)]


def _no_match(look: Survey) -> NoResultError:
    name = getattr(look.frames, "path", "these frames")
    positions = torch.stack([color_frame(look.frames, index).camera.position for index in look.chosen[:8]])
    if (positions - positions[0]).abs().max() < 1e-9:
        return NoResultError(
            f"The cameras of {name} all stand in one place, so stereo finds no depth. Add other views."
        )
    return NoResultError(
        f"No two views of {name} agree, so there is no surface. Stereo needs textured surfaces and overlapping views "
        "a few degrees apart. If it has those, check the order of the poses, --intrinsics, --axes and --poses."
    )


def drop_specks(mesh: Mesh, smallest: int) -> Mesh:
    """A mesh without its connected pieces of fewer than `smallest` vertices. The largest piece always stays."""
    faces, piece = mesh.faces, pieces(mesh)
    sizes = np.bincount(piece)
    kept = sizes[piece] >= min(smallest, sizes.max())
    vertices = mesh.vertices().select(kept)
    return Mesh(vertices.xyz, (kept.cumsum() - 1)[faces[kept[faces[:, 0]]]], vertices.colors, vertices.fields)
