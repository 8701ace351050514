"""A user's velocity function: finding it by name, and calling it in the mesh's own units."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from voxloom.errors import InputError
from voxloom.geometry.tensors import as_tensor
from voxloom.io.files import existing_file
from voxloom.lazy import import_user_code
from voxloom.shape.flows import Velocity
from voxloom.shape.placement import Placement

UserVelocity = Callable[[Tensor, float], Any]

_CONTRACT = "It takes (N, 3) points as a tensor and a time, and gives (N, 3) velocities or (N,) outward speeds."


def find_velocity(source: str) -> UserVelocity:
    """The function that `file.py:name` or `module:name` stands for."""
    place, _, name = source.rpartition(":")
    if not place:
        raise InputError(f"The velocity '{source}' names no function. Write file.py:function or module:function.")
    if place.endswith(".py"):
        existing_file(place)
    try:
        function = getattr(import_user_code(place, Path()), name, None)
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"{place} cannot be imported: {error!r}. Mend it, or check the name.") from error
    if not callable(function):
        raise InputError(f"{place} has no function '{name}'. {_CONTRACT}")
    return function


def in_cube(function: UserVelocity, placement: Placement) -> Velocity:
    """The same velocity in the cube's units, with its results checked."""

    def velocity(points: Tensor, time: float) -> Tensor:
        try:
            values = as_tensor(function(placement.from_cube(points), time), torch.float64).detach().cpu()
        except Exception as error:
            raise InputError(f"The velocity function failed: {error!r}. {_CONTRACT}") from error
        if values.shape not in [(), (3,), points.shape[:1], points.shape]:
            raise InputError(f"The velocity has shape {tuple(values.shape)} for {len(points)} points. {_CONTRACT}")
        if not values.isfinite().all():
            raise InputError(f"The velocity is not finite at time {time:g}. Define it all around the shape.")
        return values.expand(points.shape if values.shape[-1:] == (3,) else len(points)) / placement.scale

    return velocity
