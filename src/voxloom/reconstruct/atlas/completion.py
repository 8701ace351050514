"""Mending stereo's mesh with a network's surface.

The network's voxels are too coarse for thin things, and it also draws surface where no camera could see. So stereo's
depths stay unless the network rules them out, and its own surface is added only in the gaps that cameras look at.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voxloom.errors import NoResultError
from voxloom.geometry.frame import Frame
from voxloom.geometry.mesh import Mesh
from voxloom.geometry.rigid import transform_points
from voxloom.ops.raster import rasterize
from voxloom.ops.spatial import Tree
from voxloom.progress import track
from voxloom.reconstruct.fusion.specks import without_specks
from voxloom.reconstruct.mvs.stereo import Matched

MIN_CONFIDENCE = 0.25
_STRAY = 0.8
"""How far a measured depth may lie from the network's surface, in truncations."""
_GAP = 0.5
"""How far the network's surface must lie from all that was measured, to be added, in its voxels."""
_DEPTH_SLACK = 0.04
"""As a share of the depth, which changes that much within a pixel on a far floor."""
_SMALLEST_PATCH = 12
"""In vertices."""
_TRANSPARENT = 0.5
"""As a share of the least confidence. Surface below it does not even hide what is behind it."""
_LEAST_MEASURED = 0.03
"""The share of all pixels whose measured depth must stay. With less, the room would be made up."""


class Prediction(NamedTuple):
    mesh: Mesh
    """In the poses' frame and unit."""
    distances: Tensor
    """(X, Y, Z) the network's own, in truncations of three voxels."""
    world_from_index: Tensor
    """(4, 4) of those."""

    def distances_at(self, xyz: Tensor, outside: float) -> Tensor:
        """(N,) at (N, 3) world points. Beyond the volume they are `outside`."""
        places = transform_points(torch.linalg.inv(self.world_from_index), xyz).float()
        unit = (places * (2 / (torch.tensor(self.distances.shape) - 1)) - 1).flip(-1)[None, None, None]
        inside = functional.grid_sample(self.distances[None, None], unit, padding_mode="border", align_corners=True)
        return inside.flatten().where(unit.abs().amax(dim=-1).flatten() <= 1, outside)


def completed_mesh(matched: Matched, found: Prediction, min_confidence: float, name: str) -> Mesh:
    """A coloured mesh with the vertex field `inferred`: 0 where stereo measured the surface, and 1 where it did not.

    Args:
        matched: Stereo's keyframes.
        found: The network's, whose mesh has the field `confidence` and perhaps `prediction`.
        min_confidence: From 0 to 1.
        name: The scene's, for the error if too little of it was measured.
    """
    frames = [Frame(frame.camera, frame.color, _without_strays(frame, found)) for frame in matched.frames]
    shares = [float((frame.depth > 0).float().mean()) for frame in frames if frame.depth is not None]
    if np.mean(shares) < _LEAST_MEASURED or not len(found.mesh.faces):
        raise NoResultError(
            f"Too little of {name} could be measured to complete it. The model needs a room, filmed by a camera that "
            "moves sideways and does not only turn. Add such views, check --intrinsics, or leave out --model."
        )

    measured, voxel_size = matched.fused(frames), float(found.world_from_index[:3, 0].norm())
    surface = _in_sight(found.mesh, frames, min_confidence, voxel_size)
    in_gap = np.isinf(
        Tree(measured.xyz).query(surface.xyz[surface.faces].mean(axis=1), reach=_GAP * voxel_size)[0][:, 0]
    )
    parts = [measured]
    if in_gap.any():
        in_gap = np.isin(surface.faces, surface.faces[in_gap]).any(axis=1)  # One more ring of faces closes the seam.
        parts.append(without_specks(replace(surface, faces=surface.faces[in_gap]), _SMALLEST_PATCH))
    xyz, colors = (np.concatenate([getattr(part, name) for part in parts]) for name in ("xyz", "colors"))
    faces = np.concatenate([part.faces + index * len(measured.xyz) for index, part in enumerate(parts)])
    fields = {"inferred": (np.arange(len(xyz)) >= len(measured.xyz)).astype(np.uint8)}
    if "prediction" in found.mesh.fields:
        fields["prediction"] = found.mesh.fields["prediction"][Tree(found.mesh.xyz).query(xyz)[1][:, 0]]
    return Mesh(xyz, faces, colors, fields, metadata=measured.metadata)


def _in_sight(surface: Mesh, frames: Sequence[Frame], min_confidence: float, voxel_size: float) -> Mesh:
    """The confident faces that several cameras see, and that measured depths do not contradict, in their colours."""
    confidence = surface.fields["confidence"][surface.faces].mean(axis=1)
    opaque = confidence >= _TRANSPARENT * min_confidence
    faces, confidence = surface.faces[opaque], confidence[opaque]
    xyz, corners = torch.from_numpy(surface.xyz), torch.from_numpy(faces)
    centres = xyz[corners].mean(dim=1)
    views, contradictions, color_sums = torch.zeros(len(faces)), torch.zeros(len(faces)), torch.zeros(len(faces), 3)
    for frame in track(frames, "Completing"):
        assert frame.depth is not None and frame.color is not None
        layers = torch.stack([rasterize(xyz, corners, frame.camera)[0], frame.depth], dim=-1)
        values, depth, in_view = frame.camera.look_up(torch.cat([layers, frame.color], dim=-1), centres)
        slack = 2 * voxel_size + _DEPTH_SLACK * depth
        hidden = ((values[:, :2] > 0) & (values[:, :2] < (depth - slack)[:, None])).any(dim=1)
        seen_through = in_view & (values[:, 1] > depth + slack)
        seen = in_view & ~hidden & ~seen_through
        views += seen
        contradictions += seen_through
        color_sums += values[:, 2:] * seen[:, None]
    kept = (confidence >= min_confidence) & ((views >= 2) & (views > contradictions)).numpy()
    sums = np.zeros((len(surface.xyz), 4))
    np.add.at(sums, faces[kept], np.c_[color_sums, views][kept, None])
    return Mesh(surface.xyz, faces[kept], sums[:, :3] / (255 * sums[:, 3:].clip(min=1)))


def _without_strays(frame: Frame, found: Prediction) -> Tensor:
    """(H, W) its depths, less those that lie well inside the network's free space or its solids."""
    assert frame.depth is not None
    stays = frame.depth > 0
    stays[stays.clone()] = found.distances_at(frame.camera.unproject(frame.depth), 1).abs() < _STRAY
    return frame.depth * stays
