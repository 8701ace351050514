"""A trained SARNet with all that it needs to register two clouds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.config import to_plain, update
from voxloom.datasets.registration.places import Points
from voxloom.errors import NoResultError
from voxloom.geometry.cloud import PointCloud, as_cloud
from voxloom.geometry.rigid import nearest_rotation
from voxloom.register.sarnet.network import Output, SARNet
from voxloom.register.sarnet.protocol import resample
from voxloom.register.sarnet.settings import NetworkSettings

_SENSOR_REACH = 25.0
"""A cloud whose middle is more metres than this from its origin is not in a sensor's frame, and is centred first."""


class Registrar:
    """What `voxloom.load` returns for SARNet. Clouds are cut into voxels, of which the network gets `points`."""

    def __init__(self, network: SARNet, classes: tuple[str, ...], points: int, voxel_size: float) -> None:
        self.network, self.classes, self.points, self.voxel_size = network, classes, points, voxel_size

    def predict(self, source: PointCloud | Any, target: PointCloud | Any) -> np.ndarray:
        """The network's pose, neither refined nor verified. Pass it to `voxloom.register.align` as `hint` for both.

        Args:
            source: The street scan that moves, with z up: a cloud, or an (N, 3) array in metres.
            target: The one that stays.

        Returns:
            (4, 4) `target_from_source`, in the target's units.
        """
        source, target, rng = as_cloud(source), as_cloud(target), np.random.default_rng(0)
        (ours, here), (theirs, there) = self._sample(source, rng), self._sample(target, rng)
        pose = run_network(self.network, ours, theirs).poses[-1][0].cpu().double()
        pose[:3, :3] = nearest_rotation(pose[:3, :3])
        result = pose.numpy()
        result[:3, 3] = (result[:3, 3] + there - result[:3, :3] @ here) / target.metres_per_unit
        return result

    def _sample(self, cloud: PointCloud, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The network's input in metres, and the origin that it is measured from."""
        xyz = cloud.xyz[cloud.valid] * cloud.unit_lengths
        if not len(xyz):
            raise NoResultError(f"{cloud.name} has no valid points, which is too few to register. Give a denser scan.")
        middle = np.median(xyz, axis=0)
        origin = middle if np.linalg.norm(middle) > _SENSOR_REACH else np.zeros(3)
        return resample(Points(xyz - origin, np.zeros(len(xyz))), self.voxel_size, self.points, rng).xyz, origin


@torch.no_grad()
def run_network(network: SARNet, source: np.ndarray, target: np.ndarray, labels: np.ndarray | None = None) -> Output:
    """The output for one pair of resampled (N, 3) clouds, with optional (2, N) classes."""
    device = network.log_scales.device
    clouds = (torch.tensor(xyz[None], dtype=torch.float32, device=device) for xyz in (source, target))
    return network(*clouds, None if labels is None else torch.tensor(labels, device=device))


def describe(model: Registrar, settings: NetworkSettings) -> dict[str, Any]:
    """The entries of a model's card that `restore` reads."""
    return to_plain(
        {
            "architecture": "sarnet",
            "settings": settings,
            "preprocessing": {"points": model.points, "voxel_size": model.voxel_size},
            "classes": model.classes,
            "movable": model.network.movable,
        }
    )


def restore(card: Mapping[str, Any], weights: Mapping[str, Tensor], device: torch.device) -> Registrar:
    network = SARNet(update(NetworkSettings(), card["settings"]), card["movable"])
    network.load_state_dict(weights)
    points, voxel_size = int(card["preprocessing"]["points"]), float(card["preprocessing"]["voxel_size"])
    return Registrar(network.to(device).eval(), tuple(card["classes"]), points, voxel_size)
