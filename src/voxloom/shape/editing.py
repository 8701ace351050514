"""What refining and evolving share: a run that starts from a fitted field."""

import copy
from typing import Any

from voxloom.config import update
from voxloom.engine.model_file import open_as
from voxloom.engine.settings import TrainSettings
from voxloom.engine.task import Task
from voxloom.errors import InputError, NoResultError
from voxloom.geometry.mesh import Mesh
from voxloom.shape.extraction import extract
from voxloom.shape.model import CubeField, build, describe
from voxloom.shape.networks import GridNetwork, NetworkSettings


class EditTask(Task):
    """Trains a copy of the field that `init` names. `original` stays as it was."""

    model: GridNetwork

    def __init__(self, settings: TrainSettings, resolution: int) -> None:
        super().__init__(settings)
        if not settings.init:
            raise InputError("This task starts from a fitted field. Name one with --init MODEL.")
        (self.model, self.placement), card = open_as(settings.init, lambda *stored: build(*stored[:2]), "sdf")
        self.original = CubeField(copy.deepcopy(self.model).requires_grad_(False))
        self.original_surface: Mesh = extract(self.original, resolution)
        if not len(self.original_surface.faces):
            raise NoResultError(
                f"The field in {settings.init} has no surface. Fit for longer, to a mesh with a volume."
            )
        network = update(NetworkSettings(), card["settings"])
        self._card = {
            **describe(network, self.placement, self.model.table.detach().cpu().numpy()),
            "training_data": card["training_data"],
        }

    def card(self) -> dict[str, Any]:
        return self._card
