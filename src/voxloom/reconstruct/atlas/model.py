"""A trained Atlas with all that it needs to mesh a scene."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.config import require, to_plain, update
from voxloom.datasets.labelled import Classes
from voxloom.errors import InputError, NoResultError
from voxloom.geometry.arrays import spread
from voxloom.geometry.camera import Camera
from voxloom.geometry.frame import Frame
from voxloom.geometry.grid import Grid
from voxloom.geometry.mesh import Mesh
from voxloom.geometry.poses import move
from voxloom.geometry.rigid import invert, transform_points
from voxloom.io.limits import check_limit
from voxloom.io.scenes.scene import Scene
from voxloom.reconstruct.atlas.network import MULTIPLE, Atlas, NetworkSettings
from voxloom.reconstruct.atlas.tiles import Inputs, predict_mesh
from voxloom.reconstruct.mvs.coarse_pass import CoarseScene, coarse_stereo
from voxloom.reconstruct.mvs.vertical import upright_from_world
from voxloom.reconstruct.mvs.views import color_frame, resized

_MARGIN = torch.tensor([[-0.7, -0.7, -0.35], [0.7, 0.7, 0.35]], dtype=torch.float64)
_INDOOR_DEPTH = 2.0
_COARSE_FRAMES = 100
_GROWTH, _GROWTHS, _CUT_LENGTH = 1.5, 3, 2.0


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    voxel_size: float = 0.04
    image_size: tuple[int, int] = (640, 480)
    max_depth: float = 3.0

    def grid(self, bounds: Tensor, unit: float = 1.0) -> Grid:
        """Around (2, 3) upright bounds, with `unit` of them in a metre."""
        low, high = bounds + _MARGIN * unit
        grid = Grid.around(low, high, self.voxel_size * unit, multiple=MULTIPLE)
        check_limit("grid_cells", grid.count, "The scene's volume", "Check its unit, and give --metres-per-unit.")
        return grid

    def views(self, frames: Sequence[Frame], upright: Tensor, most: int) -> Inputs:
        """Images keep their shape, and get as many pixels as those of training."""
        chosen = spread(len(frames), most)

        def read(index: int) -> Frame:
            frame = color_frame(frames, chosen[index])
            return Frame(cameras[index], resized(frame, cameras[index].width, cameras[index].height).color)

        cameras = []
        for index in chosen:
            camera = frames.camera(index) if isinstance(frames, Scene) else frames[index].camera
            factor = math.sqrt(math.prod(self.image_size) / (camera.width * camera.height))
            cameras.append(camera.resized(round(camera.width * factor), round(camera.height * factor)).moved(upright))
        return Inputs(cameras, read)


class Reconstructor:
    """What `voxloom.load` returns for Atlas. `classes.names[i]` is the name of label i."""

    def __init__(self, network: Atlas, preprocessing: Preprocessing, classes: Classes) -> None:
        self.network, self.preprocessing, self.classes = network, preprocessing, classes

    def predict(
        self,
        frames: Sequence[Frame],
        *,
        max_frames: int = 500,
        tile_side: int = 128,
        metres_per_unit: float | None = None,
    ) -> Mesh:
        """A mesh from colour and poses alone, in the poses' frame and unit, with classes as the field `prediction`.

        The volume starts around what coarse stereo finds, and grows wherever the surface runs out of it.

        Args:
            frames: Posed frames with (H, W, 3) colour. Their depth is not used.
            max_frames: Of a longer capture, this many evenly spaced frames are used.
            tile_side: Of the pieces that the volume is computed in, in voxels. It bounds the memory.
            metres_per_unit: Of the poses. It must be given where the layout has no unit.
        """
        require(max_frames >= 1, f"max_frames must be at least 1, not {max_frames}.")
        require(tile_side >= MULTIPLE, f"tile_side must be at least {MULTIPLE}, not {tile_side}.")
        require(metres_per_unit is None or 0 < metres_per_unit < math.inf, "metres_per_unit must be positive.")
        coarse = coarse_stereo(frames, _COARSE_FRAMES)
        unit = 1 / (metres_per_unit or _stated_scale(coarse))
        upright = upright_from_world(coarse.frames, coarse.planes())
        views = self.preprocessing.views(coarse.frames, upright, max_frames)
        reach = _frusta(views.cameras, self.preprocessing.max_depth * unit)
        bounds = _seen(coarse, upright, views.cameras) if coarse.depth_ranges else reach
        for _ in range(_GROWTHS + 1):
            grid = self.preprocessing.grid(bounds, unit)
            mesh = predict_mesh(self.network, views, grid, tile_side // MULTIPLE * MULTIPLE)
            grow = _cut_sides(mesh, grid, unit) & torch.stack([bounds[0] > reach[0], bounds[1] < reach[1]])
            if not grow.any():
                break
            bounds = bounds + grow * _MARGIN.sign() * _GROWTH * unit
        if not len(mesh.faces):
            raise NoResultError(
                f"The model finds no surface in {getattr(frames, 'path', 'these frames')}. It needs poses in metres, "
                "the right --up, and training on scenes like this one. Check those, or leave out --model."
            )
        return replace(mesh, xyz=move(invert(upright).numpy(), mesh.xyz), metadata={"legend": self.classes.legend})


def _stated_scale(coarse: CoarseScene) -> float:
    if not coarse.depth_ranges or not isinstance(coarse.frames, Scene):
        return 1.0
    if coarse.frames.listing.metric and coarse.typical_depth < 20 * _INDOOR_DEPTH:
        return 1.0
    raise InputError(
        f"The poses of {coarse.frames.path} are not known to be in metres, which Atlas needs. Give --metres-per-unit: "
        f"it is {_INDOOR_DEPTH / coarse.typical_depth:.3g} if the surfaces are about {_INDOOR_DEPTH:g} m from "
        "the camera."
    )


def _box(points: Tensor) -> Tensor:
    return torch.stack(points.aminmax(dim=0))


def _frusta(cameras: Sequence[Camera], depth: float) -> Tensor:
    ends = [camera.position + depth * camera.resized(4, 4).rays().view(-1, 3) for camera in cameras]
    return _box(torch.cat([*ends, *(camera.position[None] for camera in cameras)]))


def _seen(coarse: CoarseScene, upright: Tensor, cameras: Sequence[Camera]) -> Tensor:
    ends = torch.from_numpy(np.quantile(transform_points(upright, coarse.points).numpy(), (0.01, 0.99), axis=0))
    return _box(torch.cat([ends, torch.stack([camera.position for camera in cameras])]))


def _cut_sides(mesh: Mesh, grid: Grid, unit: float) -> Tensor:
    """(2, 3) which low and high sides of a grid cut through a good length of the surface."""
    indices = grid.to_index(torch.from_numpy(mesh.xyz))
    on_side = torch.stack([indices < 1e-3, indices > torch.tensor(grid.shape) - 1 - 1e-3])
    return on_side.sum(dim=1) * grid.voxel_size > _CUT_LENGTH * unit


def describe(settings: NetworkSettings, preprocessing: Preprocessing, classes: Classes) -> dict[str, Any]:
    """The entries of a model's card that `restore` reads."""
    card = {"architecture": "atlas", "settings": settings, "preprocessing": preprocessing}
    return to_plain({**card, **classes.to_card()})


def restore(card: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device) -> Reconstructor:
    classes = Classes.from_card(card)
    network = Atlas(update(NetworkSettings(), card["settings"]), len(classes))
    network.load_state_dict(weights)
    return Reconstructor(network.to(device).eval(), update(Preprocessing(), card["preprocessing"]), classes)
