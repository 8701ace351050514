"""A tiny job for each system, on simulated data, which makes its kernels compile and check themselves.

A kernel is compiled for the types that it is called with, so these go through the calls that real jobs make.
"""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch

from voxloom.datasets.simulated.aerial import simulated_survey
from voxloom.datasets.simulated.drive import Drive
from voxloom.datasets.simulated.lidar import Lidar
from voxloom.datasets.simulated.rooms import Room
from voxloom.datasets.simulated.shapes import sphere
from voxloom.datasets.simulated.streets import street_scan
from voxloom.diagnosis.machine import usable_gpus
from voxloom.engine.guest import borrowed_process
from voxloom.errors import InputError, suggest
from voxloom.geometry.voxels import SparseVoxels
from voxloom.label.acquisition.supervoxels import RegionSettings, compute_supervoxels, fit_regions
from voxloom.mapping.pipeline import build_map
from voxloom.models import load
from voxloom.nn.precision import PRECISIONS, computing_in, is_native
from voxloom.ops import hash_grid
from voxloom.ops.back_projection import back_project
from voxloom.ops.capabilities import self_checks
from voxloom.ops.farthest import farthest_points
from voxloom.ops.isosurface import marching_cubes
from voxloom.ops.lzf import decompress
from voxloom.ops.mesh_distance import MeshDistance
from voxloom.ops.spatial import voxelize
from voxloom.ops.voxel_groups import group_points
from voxloom.progress import track
from voxloom.reconstruct.fusion.volume import fuse
from voxloom.reconstruct.mvs.stereo import stereo_mesh
from voxloom.register.classical.alignment import align
from voxloom.segment.backbones.architectures import build_backbone
from voxloom.segment.backbones.minkunet import NetworkSettings
from voxloom.segment.backbones.transformer import LitePTSettings

_log = logging.getLogger(__name__)

_LIDAR = Lidar(beams=24, columns=300)
_NETWORKS = (
    NetworkSettings(architecture="spvcnn", stem=32, encoder=(32,) * 4, decoder=(32,) * 4, blocks=1),
    LitePTSettings(encoder=(36,) * 5, encoder_blocks=(1,) * 5, decoder=(36,) * 4),
)


def _segment(device: torch.device) -> None:
    load("aerial", device=device).predict(simulated_survey(0, density=4, side=40), metres_per_unit=1.0)
    xyz = torch.rand(500, 3)
    coords = voxelize(xyz, 0.03).coords
    x = SparseVoxels(coords, torch.rand(len(coords), 4)).to(device)
    for settings in _NETWORKS:
        network = build_backbone(settings, 4, 2).to(device)
        network(x).logits.sum().backward()
        for precision in (each for each in PRECISIONS if is_native(each, device)):
            with torch.no_grad(), computing_in(precision, device):
                network.eval()(x)
    group_points(xyz, torch.zeros(3), torch.ones(3), torch.ones(3, dtype=torch.int64), (1, 1))
    decompress(np.zeros(2, np.uint8), 1)


def _label(device: torch.device) -> None:
    cloud = street_scan(0, _LIDAR).cloud
    compute_supervoxels(cloud, fit_regions(RegionSettings(), [cloud]), sweep=True)


def _register(device: torch.device) -> None:
    drive = Drive(lidar=_LIDAR)
    source = drive[0].scan.cloud
    align(source, drive[2].scan.cloud)
    align(source, street_scan(1, _LIDAR).cloud)  # Only a pair without an answer reaches every kind of search.
    farthest_points(torch.rand(1, 9, 3).to(device), torch.ones(1, 9).to(device), 2)


def _map(device: torch.device) -> None:
    drive = Drive(lidar=_LIDAR)
    build_map([drive[index].scan.cloud for index in range(4)]).mesh(0.5)


def _reconstruct(device: torch.device) -> None:
    room = Room(1, 64, 96)
    frames = [room[index] for index in range(8)]
    fuse(frames, 0.1).mesh()
    stereo_mesh(frames, 0.1)
    load("indoor", device=device).predict(frames)
    images = torch.rand(1, 4, 6, 6).to(device).requires_grad_()
    back_project(images, torch.eye(3, 4)[None].to(device), (4, 4, 4))[0].sum().backward()


def _shape(device: torch.device) -> None:
    mesh, points = sphere(), torch.rand(50, 3)
    distance = MeshDistance(mesh.xyz, mesh.faces)
    distance(points)
    distance.nearest(points)
    distance.winding_numbers(points)
    marching_cubes(torch.rand(5, 5, 5) - 0.5)
    levels, rows = hash_grid.volume_levels([4, 16], 8)
    table, first, last = (torch.rand(shape).to(device).requires_grad_() for shape in [(rows, 2), (8, 4), (1, 8)])
    for positions in (points, points.clone().requires_grad_()):
        hash_grid.head(hash_grid.encode(table, positions.to(device), levels), first, last).sum().backward()


_REHEARSALS: dict[str, Callable[[torch.device], None]] = {
    "segment": _segment,
    "label": _label,
    "register": _register,
    "map": _map,
    "reconstruct": _reconstruct,
    "shape": _shape,
}
_WITH_GPU_KERNELS = ("segment", "reconstruct", "shape")


def chosen_systems(names: Sequence[str]) -> list[str]:
    """The systems that a user named, or all."""
    for name in names:
        if name not in _REHEARSALS:
            raise InputError(f"Unknown system '{name}'. {suggest(name, _REHEARSALS)}")
    return list(dict.fromkeys(names or _REHEARSALS))


def check_kernels(systems: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Rehearse some systems, on the CPU and on the first usable GPU.

    Returns:
        "ready" or "failed: ..." for each of those, and "passed" or "failed" for each self-check that has run.
    """
    jobs = {name: (name, torch.device("cpu")) for name in systems}
    for gpu in usable_gpus()[:1]:
        jobs |= {f"{name} on {gpu}": (name, gpu) for name in systems if name in _WITH_GPU_KERNELS}
    outcomes = {}
    for title, (name, device) in track(jobs.items(), "Preparing kernels"):
        try:
            with borrowed_process():
                torch.manual_seed(0)
                _REHEARSALS[name](device)
            outcomes[title] = "ready"
        except Exception as error:  # Compilers and drivers raise errors of every kind, and the rest are worth trying.
            _log.debug("The rehearsal of %s failed.", title, exc_info=True)
            outcomes[title] = f"failed: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return outcomes, self_checks()
