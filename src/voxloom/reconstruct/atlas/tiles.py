"""Running Atlas over a volume of any size, without seams, a tile at a time and a few frames at a time.

Only the finest scale is tiled. It takes most of the memory, but reaches just a few voxels. The coarser scales, which
reach across a room, are computed whole.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxloom.datasets.store import Store
from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.geometry.grid import Grid
from voxloom.geometry.mesh import Mesh
from voxloom.ops.isosurface import SIDE, mesh_blocks
from voxloom.progress import track
from voxloom.reconstruct.atlas.encoder import texture
from voxloom.reconstruct.atlas.network import Atlas, Level

_FRAMES_AT_ONCE = 8
_KEPT_BYTES = 5e8
"""Of the tiles' encodings, between the two passes. The others are computed again."""


@dataclass(frozen=True)
class Inputs:
    """What a network is given, in the grid's frame."""

    cameras: Sequence[Camera]
    read: Callable[[int], Frame]
    """Each camera's image."""
    evidence: Callable[[Grid], Tensor] | None = None
    """Stereo's channels in a part of the grid."""


class _Tile(NamedTuple):
    """(3,) voxel indices of where its context starts, where it starts and stops, and where its context stops."""

    first: Tensor
    start: Tensor
    stop: Tensor
    last: Tensor

    def context(self, step: int = 1) -> tuple[Any, ...]:
        """In the whole volume, at one of its scales."""
        return _slices(self.first // step, self.last // step)

    def core(self, step: int = 1) -> tuple[Any, ...]:
        return _slices(self.start // step, self.stop // step)

    def inner(self, step: int = 1) -> tuple[Any, ...]:
        """The core, in the tile's own volume."""
        return _slices((self.start - self.first) // step, (self.stop - self.first) // step)


@torch.no_grad()
def predict_mesh(
    network: Atlas, inputs: Inputs, grid: Grid, tile_side: int, *, distances: Tensor | None = None, quiet: bool = False
) -> Mesh:
    """The surface in a grid whose sides are multiples of 8, with whichever vertex fields the network has heads for.

    `distances`, of the grid's shape, is filled with the network's.
    """
    settings, device = network.settings, next(network.parameters()).device
    reach = 2 * (settings.encoder_blocks[0] + settings.decoder_blocks[-1]) + 2
    cuts = itertools.product(*(_cuts(side, tile_side, reach) for side in grid.shape))
    tiles = [_Tile(*torch.tensor(own).T) for own in cuts]
    store = Store(_KEPT_BYTES if len(tiles) > 1 else np.inf)

    def descend(tile: _Tile) -> list[Tensor]:
        window = Grid(grid.to_world(tile.first), grid.voxel_size, tile.last - tile.first)
        volume, seen = _volume(network, inputs, window, quiet)
        return [*network.unet.descend(volume), seen]

    halved_shape = grid.coarsened(2).shape
    halved = torch.empty(1, *halved_shape, settings.widths[1], device=device).permute(0, 4, 1, 2, 3)
    halved_seen = torch.empty(1, *halved_shape, dtype=torch.bool, device=device)
    for number, tile in enumerate(track(tiles, "Tiles", quiet=quiet)):
        _, own, seen = store.get(number, descend, tile)
        halved[tile.core(2)] = own[tile.inner(2)]
        halved_seen[tile.core(2)] = seen[:, ::2, ::2, ::2][tile.inner(2)]
    outputs = network.unet.coarse(halved, halved_seen)
    coarse_tsdf = network.coarse_levels(outputs)[0].tsdf

    parts = []
    for number, tile in enumerate(track(tiles, "Meshing", quiet=quiet)):
        skip, _, seen = store.get(number, descend, tile)
        output = network.unet.ascend(0, outputs[0][tile.context(2)], skip, seen)
        level = network.level(0, output, coarse_tsdf[tile.context(2)])
        parts.append(_surface_blocks(network, level, seen, tile))
        if distances is not None:
            distances[tile.core()] = level.tsdf[0][tile.inner()].to(distances)
    return _meshed({name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}, grid)


def _slices(starts: Tensor, stops: Tensor) -> tuple[Any, ...]:
    """An index into a tensor's last three axes."""
    return (..., *map(slice, starts.tolist(), stops.tolist()))


def _cuts(side: int, tile_side: int, margin: int) -> list[tuple[int, int, int, int]]:
    """Along one axis, where each tile's context starts, where the tile starts and stops, and where its context does."""
    count = -(-side // tile_side)
    edges = [side // SIDE * index // count * SIDE for index in range(count + 1)]
    return [
        (max(0, start - margin), start, stop, min(side, stop + margin)) for start, stop in itertools.pairwise(edges)
    ]


def _volume(network: Atlas, inputs: Inputs, grid: Grid, quiet: bool) -> tuple[Tensor, Tensor]:
    device = next(network.parameters()).device
    sums: list[Tensor] = []
    if network.settings.images:
        # Where no camera looks, any one gives sums of zero.
        looking = [index for index, camera in enumerate(inputs.cameras) if _may_see(camera, grid)] or [0]
        for batch in _batches(map(inputs.read, track(looking, "Encoding", quiet=quiet))):
            images = torch.stack([frame.color for frame in batch if frame.color is not None]).to(device)
            projections = torch.stack([frame.camera.projection @ grid.world_from_index for frame in batch]).float()
            contrast = texture(images) if network.settings.agreement else None
            more = network.lift(network.encoder(images), contrast, projections.to(device), grid.shape)
            sums = list(map(Tensor.add_, sums, more)) or more
    evidence = inputs.evidence(grid)[None].to(device) if inputs.evidence else None
    return network.volume([total[None] for total in sums], evidence)


def _may_see(camera: Camera, grid: Grid) -> bool:
    corners = grid.to_world(torch.cartesian_prod(*(torch.tensor([0, side]) for side in grid.shape)))
    x, y, z = (corners @ camera.projection[:, :3].T + camera.projection[:, 3]).T
    return all((side > 0).any() for side in (z, x + 2 * z, y + 2 * z, camera.width * z - x, camera.height * z - y))


def _batches(frames: Iterator[Frame]) -> Iterator[list[Frame]]:
    for _, alike in itertools.groupby(frames, lambda frame: (frame.camera.width, frame.camera.height)):
        while batch := list(itertools.islice(alike, _FRAMES_AT_ONCE)):
            yield batch


def _surface_blocks(network: Atlas, level: Level, seen: Tensor, tile: _Tile) -> dict[str, Tensor]:
    """The blocks near a surface. Where no camera looks, or a coarser scale rules one out, the distance is unknown."""

    def blocked(volume: Tensor) -> Tensor:
        x, y, z = ((tile.stop - tile.start) // SIDE).tolist()
        return volume[0][tile.inner()[1:]].reshape(x, SIDE, y, SIDE, z, SIDE, -1).permute(0, 2, 4, 1, 3, 5, 6)

    tsdf = blocked(level.tsdf.where(level.active & seen, torch.nan)).flatten(3)
    kept = (tsdf.abs() < 1.05).any(dim=-1)
    features = blocked(level.features)[kept].flatten(1, 3)
    blocks = {"coords": kept.nonzero().cpu() + tile.start // SIDE, "tsdf": tsdf[kept]}
    if network.classes:
        blocks["label"] = network.classes[0](features).argmax(dim=-1).short()
    if network.color:
        blocks["color"] = network.color[0](features).sigmoid().half()
    if network.confidence is not None:
        blocks["confidence"] = network.confidence(features).sigmoid()
    return {name: values.cpu() for name, values in blocks.items()}


def _meshed(blocks: dict[str, np.ndarray], grid: Grid) -> Mesh:
    if not len(blocks["coords"]):
        return Mesh(torch.empty(0, 3), torch.empty(0, 3))
    surface, fields = mesh_blocks(blocks["coords"], blocks["tsdf"]), {}
    if "label" in blocks:
        fields["prediction"] = blocks["label"].ravel()[surface.nearest].astype(np.int32)
    if "confidence" in blocks:
        first, second = blocks["confidence"].ravel()[surface.ends.T]
        fields["confidence"] = first + (second - first) * surface.along
    colors = blocks["color"].reshape(-1, 3)[surface.nearest] if "color" in blocks else None
    return Mesh(grid.to_world(torch.from_numpy(surface.vertices)), surface.faces, colors, fields)
