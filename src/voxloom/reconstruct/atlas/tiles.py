"""Running Atlas over a volume of any size, a tile at a time and a few frames at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.geometry.grid import Grid
from voxloom.geometry.mesh import Mesh
from voxloom.ops.isosurface import SIDE, mesh_blocks
from voxloom.progress import track
from voxloom.reconstruct.atlas.encoder import texture
from voxloom.reconstruct.atlas.network import Atlas

HALO = 24
"""Voxels of context around a tile."""
_FRAMES_AT_ONCE = 8


@dataclass(frozen=True)
class PosedImages:
    """Cameras in the grid's frame, and a way to read each one's image."""

    cameras: Sequence[Camera]
    read: Callable[[int], Frame]


@torch.no_grad()
def predict_mesh(network: Atlas, views: PosedImages, grid: Grid, tile: int, *, quiet: bool = False) -> Mesh:
    """The surface in a grid whose sides are multiples of 8. Of each tile, only blocks near a surface are kept."""
    parts: list[dict[str, Tensor]] = []
    for cuts in track(list(itertools.product(*(_cuts(side, tile) for side in grid.shape))), "Tiles", quiet=quiet):
        first, start, stop, last = torch.tensor(cuts).T
        window = Grid(grid.to_world(first), grid.voxel_size, last - first)
        if sums := _accumulate(network, views, window, quiet):
            core = tuple(map(slice, (start - first).tolist(), (stop - first).tolist()))
            parts.append(_surface_blocks(network, sums, core, start // SIDE))
    if not parts:
        return Mesh(torch.empty(0, 3), torch.empty(0, 3))
    blocks = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
    surface = mesh_blocks(blocks["coords"], blocks["tsdf"])
    fields = {"prediction": blocks["label"].ravel()[surface.nearest].astype(np.int32)} if "label" in blocks else {}
    colors = blocks["color"].reshape(-1, 3)[surface.nearest] if "color" in blocks else None
    return Mesh(grid.to_world(torch.from_numpy(surface.vertices)), surface.faces, colors, fields)


def _cuts(side: int, tile: int) -> list[tuple[int, int, int, int]]:
    """Along one axis, where each tile's context starts, where the tile starts and stops, and where its context does."""
    count = 1 if side <= tile + 2 * HALO else -(-side // tile)
    edges = [side // SIDE * index // count * SIDE for index in range(count + 1)]
    return [(max(0, start - HALO), start, stop, min(side, stop + HALO)) for start, stop in itertools.pairwise(edges)]


def _accumulate(network: Atlas, views: PosedImages, grid: Grid, quiet: bool) -> list[Tensor]:
    device = next(network.parameters()).device
    sums: list[Tensor] = []
    looking = [index for index, camera in enumerate(views.cameras) if _may_see(camera, grid)]
    for batch in _batches(map(views.read, track(looking, "Encoding", quiet=quiet))):
        images = torch.stack([frame.color for frame in batch if frame.color is not None]).to(device)
        projections = torch.stack([frame.camera.projection @ grid.world_from_index for frame in batch]).float()
        contrast = texture(images) if network.settings.agreement else None
        more = network.lift(network.encoder(images), contrast, projections.to(device), grid.shape)
        sums = list(map(Tensor.add_, sums, more)) or more
    return sums


def _may_see(camera: Camera, grid: Grid) -> bool:
    corners = grid.to_world(torch.cartesian_prod(*(torch.tensor([0, side]) for side in grid.shape)))
    x, y, z = (corners @ camera.projection[:, :3].T + camera.projection[:, 3]).T
    return all((side > 0).any() for side in (z, x + 2 * z, y + 2 * z, camera.width * z - x, camera.height * z - y))


def _batches(frames: Iterator[Frame]) -> Iterator[list[Frame]]:
    for _, alike in itertools.groupby(frames, lambda frame: (frame.camera.width, frame.camera.height)):
        while batch := list(itertools.islice(alike, _FRAMES_AT_ONCE)):
            yield batch


def _surface_blocks(
    network: Atlas, sums: list[Tensor], core: tuple[slice, ...], first_block: Tensor
) -> dict[str, Tensor]:
    """Where no camera looks, or a coarser scale has ruled a surface out, the distance is unknown."""

    def blocked(volume: Tensor) -> Tensor:
        x, y, z = (side // SIDE for side in volume[core].shape[:3])
        return volume[core].reshape(x, SIDE, y, SIDE, z, SIDE, -1).permute(0, 2, 4, 1, 3, 5, 6)

    level, count = network(*(total[None] for total in sums))[0], sums[1][..., 0]
    tsdf = blocked(level.tsdf[0].where(level.active[0] & (count > 0), torch.nan)).flatten(3)
    kept = (tsdf.abs() < 1.05).any(dim=-1)
    features = blocked(level.features[0])[kept].flatten(1, 3)
    blocks = {"coords": kept.nonzero().cpu() + first_block, "tsdf": tsdf[kept]}
    if network.classes:
        blocks["label"] = network.classes[0](features).argmax(dim=-1).short()
    if network.color:
        blocks["color"] = network.color[0](features).sigmoid().half()
    return {name: values.cpu() for name, values in blocks.items()}
