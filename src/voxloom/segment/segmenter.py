"""A trained network with all that it needs to label a cloud."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from voxloom.config import to_plain, update
from voxloom.datasets.labelled import IGNORED, Classes
from voxloom.geometry.cloud import PointCloud, as_cloud
from voxloom.geometry.voxels import SparseVoxels
from voxloom.segment.features import Points, Preprocessing
from voxloom.segment.networks import MinkUNet, NetworkSettings, Output, build_network


class Segmenter:
    """What `voxloom.load` returns for MinkUNet and SPVCNN. `classes.names[i]` is the name of class index i."""

    def __init__(self, network: MinkUNet, preprocessing: Preprocessing, classes: Classes) -> None:
        self.network, self.preprocessing, self.classes = network, preprocessing, classes

    def predict(self, cloud: PointCloud | Any) -> Tensor:
        """(N,) int64 class indices for every row of a cloud or an (N, 3) array; -1 for invalid points."""
        cloud = as_cloud(cloud)
        points = self.preprocessing.points(cloud)
        self.preprocessing.warn_if_unusual(points, cloud.name)
        output, voxel_of_point = self._run(points)
        labels = torch.full((len(cloud),), IGNORED)
        labels[cloud.valid] = output.logits.argmax(dim=1).cpu()[voxel_of_point]
        return labels

    @torch.no_grad()
    def _run(self, points: Points) -> tuple[Output, Tensor]:
        """The network's output for the voxels of some points, and the (N,) voxel of each point."""
        cells, features = self.preprocessing.voxels(points)
        return self.network(
            SparseVoxels(cells.coords, features.to(self.network.classifier.weight.device))
        ), cells.inverse


def describe(settings: NetworkSettings, preprocessing: Preprocessing, classes: Classes) -> dict[str, Any]:
    """The entries of a model's card that `restore` reads."""
    card = {"architecture": settings.architecture, "settings": settings, "preprocessing": preprocessing}
    return to_plain({**card, "classes": classes.names, "class_ids": classes.ids, "palette": classes.palette})


def restore(card: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device) -> Segmenter:
    preprocessing = update(Preprocessing(), card["preprocessing"])
    classes = Classes(tuple(card["classes"]), tuple(card["class_ids"]), tuple(map(tuple, card["palette"])))
    network = build_network(update(NetworkSettings(), card["settings"]), preprocessing.channels, len(classes))
    network.load_state_dict(weights)
    return Segmenter(network.to(device).eval(), preprocessing, classes)
