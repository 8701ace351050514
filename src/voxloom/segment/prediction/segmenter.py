"""A trained network with all that it needs to label a cloud."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.config import to_plain, update
from voxloom.datasets.labelled import IGNORED, Classes
from voxloom.engine.model_file import checksum
from voxloom.errors import InputError
from voxloom.geometry.cloud import PointCloud, as_cloud
from voxloom.geometry.voxels import SparseVoxels
from voxloom.progress import progress
from voxloom.segment.backbones.minkunet import MinkUNet, NetworkSettings, Output, build_network
from voxloom.segment.prediction.conformity import Axis, Profile, Stated, conform
from voxloom.segment.prediction.tiles import Tile, cut_into_tiles
from voxloom.segment.preprocessing import Points, Preprocessing

_WORTH_A_BAR = 300_000
_MARGIN_PER_BLOCK = 32
"""Voxels of context around a tile, for each residual block in a stage of the network."""


class Segmenter:
    """What `voxloom.load` returns for MinkUNet and SPVCNN. `classes.names[i]` is the name of class index i."""

    def __init__(
        self, network: MinkUNet, preprocessing: Preprocessing, classes: Classes, profile: Profile | None = None
    ) -> None:
        self.network, self.preprocessing, self.classes = network, preprocessing, classes
        self.profile = profile or Profile()
        self.stated = Stated()
        """What the user has said of all the scans that it will get."""

    @cached_property
    def checksum(self) -> str:
        """Identifies the weights, in the files that they label."""
        return checksum(self.network.state_dict())

    def conform(self, cloud: PointCloud, stated: Stated | None = None) -> PointCloud:
        """A cloud in the unit, frame and scale of the training data. One that cannot be brought to them is refused."""
        return conform(cloud, self.preprocessing, self.profile, stated or self.stated)

    def predict(
        self,
        cloud: PointCloud | Any,
        *,
        tile_voxels: int | None = None,
        metres_per_unit: float | None = None,
        up: Axis | None = None,
        scanner: tuple[float, float, float] | None = None,
    ) -> np.ndarray:
        """(N,) int64 class indices for every row of a cloud or an (N, 3) array; -1 for invalid points.

        Args:
            cloud: The points.
            tile_voxels: A cloud of over twice this many voxels is labelled in overlapping tiles of about this many,
                which bounds the memory. By default it suits the network's width.
            metres_per_unit: The cloud's unit, where its file does not state it rightly.
            up: Its vertical axis, such as "y" or "-y", where that is not z.
            scanner: Where the scanner stood, for a model of single sweeps, where that is not the origin.
        """
        given = {"metres_per_unit": metres_per_unit, "up": up, "scanner": scanner}
        stated = update(self.stated, to_plain({name: value for name, value in given.items() if value is not None}))
        return self.predict_as_given(self.conform(as_cloud(cloud), stated), tile_voxels)

    def predict_as_given(self, cloud: PointCloud, tile_voxels: int | None = None) -> np.ndarray:
        """`predict` for a cloud that is known to be like the training data."""
        points = self.preprocessing.points(cloud)
        found = self._label_tiles(points, tile_voxels)
        labels = np.full(len(cloud), IGNORED, np.int64)
        labels[cloud.valid] = found
        return labels

    def tiles(self, points: Points, tile_voxels: int | None = None) -> Iterator[Tile]:
        """Tiles whose size and margin suit the network."""
        if tile_voxels is not None and tile_voxels < 1:
            raise InputError(f"A tile cannot have {tile_voxels} voxels. Give a positive number, such as 300000.")
        size = tile_voxels or (300_000 if self.network.classifier.in_features <= 48 else 150_000)
        margin = _MARGIN_PER_BLOCK * len(self.network.decoder[0].blocks)  # type: ignore[arg-type]
        return cut_into_tiles(points.xyz, self.preprocessing.voxel_size, size, margin)

    def _label_tiles(self, points: Points, tile_voxels: int | None) -> np.ndarray:
        labels = np.empty(len(points.xyz), np.int32)
        with progress("Labelling points", len(labels), quiet=len(labels) < _WORTH_A_BAR) as bar:
            for rows, own in self.tiles(points, tile_voxels):
                output, voxel_of_point = self.run(Points(points.xyz[rows], points.values[rows]))
                labels[rows[own]] = output.logits.argmax(dim=1).cpu()[voxel_of_point].numpy()[own]
                del output  # Or it would stay in memory beside the next tile's.
                bar.advance(int(own.sum()))
        return labels

    @torch.no_grad()
    def run(self, points: Points) -> tuple[Output, Tensor]:
        """The network's output for the voxels of some points, and the (N,) voxel of each point."""
        cells, features = self.preprocessing.voxels(points)
        return self.network(
            SparseVoxels(cells.coords, features.to(self.network.classifier.weight.device))
        ), cells.inverse


def describe(settings: NetworkSettings, preprocessing: Preprocessing, classes: Classes) -> dict[str, Any]:
    """The entries of a model's card that `restore` reads."""
    card = {"architecture": settings.architecture, "settings": settings, "preprocessing": preprocessing}
    return to_plain({**card, **classes.to_card()})


def restore(card: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device) -> Segmenter:
    preprocessing = update(Preprocessing(), card["preprocessing"])
    classes = Classes.from_card(card)
    network = build_network(update(NetworkSettings(), card["settings"]), preprocessing.channels, len(classes))
    network.load_state_dict(weights)
    return Segmenter(network.to(device).eval(), preprocessing, classes, update(Profile(), card.get("profile", {})))
