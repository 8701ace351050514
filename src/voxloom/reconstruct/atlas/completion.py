"""Mending stereo's depth maps with a network's surface, and fusing them.

The network's voxels are coarse, and it also draws surface where no camera could see. So its mesh is rendered into each
keyframe. Stereo's own depth stays where it agrees with that, the network's takes its place elsewhere, and a pixel that
the network is unsure of gets none.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from voxloom.errors import NoResultError
from voxloom.geometry.frame import Frame
from voxloom.geometry.mesh import Mesh
from voxloom.metrics.surface import nearest_points
from voxloom.ops.raster import rasterize
from voxloom.progress import track
from voxloom.reconstruct.mvs.stereo import Matched

MIN_CONFIDENCE = 0.4
_AGREEMENT = 0.6
"""How far a measured depth may lie from the network's surface, in its voxels."""
_TRANSPARENT = 0.5
"""As a share of the least confidence. Surface below it does not even hide what is behind it."""
_LEAST_MEASURED = 0.02
"""The share of all pixels in which stereo and the network must agree. With less, the room would be made up."""
_FINEST = 0.25
"""The smallest voxel of the result, in the network's."""


def completed_mesh(matched: Matched, surface: Mesh, voxel_size: float, min_confidence: float, name: str) -> Mesh:
    """A coloured mesh with the vertex field `inferred`: 0 where stereo measured the surface, and 1 where it did not.

    Args:
        matched: Stereo's keyframes.
        surface: The network's, in the same frame, with the field `confidence` and perhaps `prediction`.
        voxel_size: The network's, in the poses' unit.
        min_confidence: From 0 to 1.
        name: The scene's, for the error if too little of it was measured.
    """
    confidence = torch.from_numpy(surface.fields.get("confidence", np.empty(0))[surface.faces].mean(axis=1))
    opaque = confidence >= _TRANSPARENT * min_confidence
    xyz, faces = torch.from_numpy(surface.xyz), torch.from_numpy(surface.faces)[opaque]
    believed = torch.cat([confidence[opaque] >= min_confidence, torch.tensor([False])])
    frames = []
    for frame, confirmed in zip(track(matched.frames, "Completing"), matched.confirmed, strict=True):
        rendered, face = rasterize(xyz, faces, frame.camera)
        frames.append(_mended(frame, confirmed, rendered * believed[face], _AGREEMENT * voxel_size))
    measured = np.mean([float((frame.labels == 0).float().mean()) for frame in frames if frame.labels is not None])
    if measured < _LEAST_MEASURED:
        raise NoResultError(
            f"The model is sure of only {measured:.1%} of what stereo sees in {name}, which is too little to complete. "
            "It needs a room, filmed by a camera that moves sideways and does not only turn. "
            "Add such views, check --intrinsics, or leave out --model."
        )
    mesh = replace(matched, voxel_size=max(matched.voxel_size, _FINEST * voxel_size)).fused(frames)
    fields = {"inferred": (mesh.fields["label"] != 0).astype(np.uint8)}
    if "prediction" in surface.fields:
        fields["prediction"] = surface.fields["prediction"][nearest_points(surface.xyz, mesh.xyz)[1]]
    return replace(mesh, fields=fields)


def _mended(frame: Frame, confirmed: Tensor, predicted: Tensor, tolerance: float) -> Frame:
    """Its labels are 1 where the depth is inferred, so that fusion takes the views' vote on that."""
    measured = (confirmed > 0) & (predicted > 0) & ((confirmed - predicted).abs() < tolerance)
    return Frame(frame.camera, frame.color, confirmed.where(measured, predicted), ~measured)
