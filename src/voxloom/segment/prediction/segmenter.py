"""A trained network with all that it needs to label a cloud."""

from collections.abc import Callable, Iterator, Mapping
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
from voxloom.segment.backbones.minkunet import MinkUNet, NetworkSettings, Output, PointInput, build_network
from voxloom.segment.prediction.conformity import Axis, Profile, Stated, conform, conform_part, states_unit
from voxloom.segment.prediction.suitability import check_not_a_town_in_feet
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

    def conform(self, cloud: PointCloud, stated: Stated | None = None, *, strict: bool = True) -> PointCloud:
        """A cloud in the unit, frame and scale of the training data. One that cannot be brought to them is refused."""
        stated = stated or self.stated
        cloud = (conform if strict else conform_part)(cloud, self.preprocessing, self.profile, stated)
        if strict and self.profile.airborne and not states_unit(cloud, stated):
            check_not_a_town_in_feet(cloud, self.classify, self.classes.names.index("building"))
        return cloud

    def predict(
        self,
        cloud: PointCloud | Any,
        *,
        tile_voxels: int | None = None,
        metres_per_unit: float | tuple[float, float] | None = None,
        up: Axis | None = None,
        scanner: tuple[float, float, float] | None = None,
    ) -> np.ndarray:
        """(N,) int64 class indices for every row of a cloud or an (N, 3) array; -1 for invalid points.

        Args:
            cloud: The points.
            tile_voxels: A cloud of over twice this many voxels is labelled in overlapping tiles of about this many,
                which bounds the memory. By default it suits the network's width.
            metres_per_unit: The cloud's unit, where its file does not state it rightly; or two, across and up.
            up: Its vertical axis, such as "y" or "-y", where that is not z.
            scanner: Where the scanner stood, for a model of single sweeps, where that is not the origin.
        """
        given = {"metres_per_unit": metres_per_unit, "up": up, "scanner": scanner}
        stated = update(self.stated, to_plain({name: value for name, value in given.items() if value is not None}))
        return self.predict_as_given(self.conform(as_cloud(cloud), stated), tile_voxels)

    def probabilities(self, cloud: PointCloud | Any) -> np.ndarray:
        """(N, classes) float32 for every row; NaN for invalid points."""
        return self._gather(self.conform(as_cloud(cloud)), lambda output: output.logits.float().softmax(dim=1))

    def features(self, cloud: PointCloud | Any) -> np.ndarray:
        """(N, C) float32: what the classifier reads at every row; NaN for invalid points."""
        return self._gather(self.conform(as_cloud(cloud)), lambda output: output.features.float())

    def predict_as_given(self, cloud: PointCloud, tile_voxels: int | None = None) -> np.ndarray:
        """`predict` for a cloud that is known to be like the training data."""
        labels = self._gather(cloud, lambda output: output.logits.argmax(dim=1, keepdim=True), tile_voxels)
        return np.nan_to_num(labels[:, 0], nan=IGNORED).astype(np.int64)

    def classify(self, cloud: PointCloud, tile_voxels: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """`predict_as_given`, and the (N,) probability of each label, which is NaN for invalid points."""

        def likeliest(output: Output) -> Tensor:
            chances, labels = output.logits.float().softmax(dim=1).max(dim=1)
            return torch.stack([labels.float(), chances], dim=1)

        labels, chances = self._gather(cloud, likeliest, tile_voxels).T
        return np.nan_to_num(labels, nan=IGNORED).astype(np.int64), chances

    def tiles(self, points: Points, tile_voxels: int | None = None) -> Iterator[Tile]:
        """Tiles whose size and margin suit the network."""
        if tile_voxels is not None and tile_voxels < 1:
            raise InputError(f"A tile cannot have {tile_voxels} voxels. Give a positive number, such as 300000.")
        size = tile_voxels or (300_000 if self.network.classifier.in_features <= 48 else 150_000)
        margin = _MARGIN_PER_BLOCK * len(self.network.decoder[0].blocks)  # type: ignore[arg-type]
        return cut_into_tiles(
            points.xyz, self.preprocessing.voxel_size, size, margin, 4 if self.preprocessing.for_surveys else 16
        )

    def _gather(
        self, cloud: PointCloud, read: Callable[[Output], Tensor], tile_voxels: int | None = None
    ) -> np.ndarray:
        """(N, C): something that is read from the network's output, tile by tile."""
        points, valid = self.preprocessing.points(cloud), np.flatnonzero(cloud.valid)
        results = None
        with progress("Labelling points", len(valid), quiet=len(valid) < _WORTH_A_BAR) as bar:
            for rows, own in self.tiles(points, tile_voxels):
                output, row_of_point = self.run(Points(points.xyz[rows], points.values[rows]))
                found = read(output).cpu().numpy()
                del output  # Or it would stay in memory beside the next tile's.
                results = np.full((len(cloud), found.shape[1]), np.nan, np.float32) if results is None else results
                results[valid[rows[own]]] = found[row_of_point.numpy()[own]]
                bar.advance(int(own.sum()))
        assert results is not None
        return results

    @torch.no_grad()
    def run(self, points: Points) -> tuple[Output, Tensor]:
        """The network's output for some points, and the (N,) row of it that belongs to each."""
        cells, features, own = self.preprocessing.voxels(points)
        device = self.network.classifier.weight.device
        voxels = SparseVoxels(cells.coords, features.to(device))
        if not self.preprocessing.for_surveys:
            del own
            return self.network(voxels), cells.inverse
        return self.network(voxels, PointInput(own.to(device), cells.inverse.to(device))), torch.arange(len(own))


def network_for(settings: NetworkSettings, preprocessing: Preprocessing, classes: Classes) -> MinkUNet:
    return build_network(settings, preprocessing.channels, len(classes), preprocessing.for_surveys)


def describe(settings: NetworkSettings, preprocessing: Preprocessing, classes: Classes) -> dict[str, Any]:
    """The entries of a model's card that `restore` reads."""
    card = {"architecture": settings.architecture, "settings": settings, "preprocessing": preprocessing}
    return to_plain({**card, **classes.to_card()})


def restore(card: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device) -> Segmenter:
    preprocessing = update(Preprocessing(), card["preprocessing"])
    classes = Classes.from_card(card)
    network = network_for(update(NetworkSettings(), card["settings"]), preprocessing, classes)
    network.load_state_dict(weights)
    return Segmenter(network.to(device).eval(), preprocessing, classes, update(Profile(), card.get("profile", {})))
