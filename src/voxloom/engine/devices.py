"""Choosing a run's devices, and starting on them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from voxloom.engine.ranks import Ranks, usable_device
from voxloom.engine.settings import TrainSettings
from voxloom.errors import InputError
from voxloom.launch import launched_ranks, under_srun, under_torchrun


@contextmanager
def launch(settings: TrainSettings) -> Iterator[Ranks]:
    """The ranks of a run: this process alone, those that `torchrun` or SLURM started, or this command run again."""
    devices, nodes = _layout(settings)
    accelerator = _accelerator(settings, devices, nodes)
    with ExitStack() as stack:
        if len(devices) * nodes > 1:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(_restore_environment, dict(os.environ))
            from voxloom.engine.cluster import join  # Lightning takes seconds to import, and sets a variable.

            yield stack.enter_context(join(accelerator, devices, nodes))
        elif accelerator == "cuda":
            ranks = Ranks(torch.device("cuda", devices[0]))
            stack.enter_context(torch.cuda.device(devices[0]))
            yield ranks
        else:
            yield Ranks(torch.device("cpu"))


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def _layout(settings: TrainSettings) -> tuple[list[int], int]:
    """The indices of the devices on each node, and the number of nodes. A launcher's counts win."""
    devices = list(range(settings.devices) if isinstance(settings.devices, int) else settings.devices)
    if not (under_torchrun() or under_srun()):
        return devices, settings.nodes
    world = launched_ranks()
    nodes = world // int(os.environ["LOCAL_WORLD_SIZE"]) if under_torchrun() else int(os.environ["SLURM_NNODES"])
    per_node = world // nodes
    if world % nodes or len(devices) not in (1, per_node) or settings.nodes not in (1, nodes):
        raise InputError(
            f"The launcher started {world} processes on {nodes} nodes, but the settings ask for "
            f"{len(devices)} on each of {settings.nodes}. Leave out --devices and --nodes, or make them agree."
        )
    return devices if len(devices) == per_node else list(range(per_node)), nodes


def _accelerator(settings: TrainSettings, devices: list[int], nodes: int) -> str:
    """`cpu` or `cuda`, once the devices are known to be there."""
    if settings.accelerator == "cuda" and not torch.cuda.is_available():
        raise InputError("accelerator is cuda, but torch sees no GPU. Install a CUDA build of torch, or use cpu.")
    if settings.accelerator == "cpu" or not torch.cuda.is_available():
        if not isinstance(settings.devices, int):
            raise InputError(
                f"devices lists the GPUs {list(settings.devices)}, but this run is on the CPU. "
                "Give a number of processes."
            )
        return "cpu"
    present = torch.cuda.device_count()
    if len(set(devices)) != len(devices) or not all(0 <= index < present for index in devices):
        raise InputError(
            f"This run needs the GPUs {devices}, but this process sees {present}, numbered from 0. "
            "Change --devices; under SLURM, ask for --gpus-per-node, not --gpus-per-task."
        )
    # Only a run that asked for no GPU falls back from an unusable one. Ranks refuse theirs, since they must all agree.
    if settings.accelerator == "auto" and settings.devices == 1 and len(devices) * nodes == 1:
        return usable_device(None).type
    return "cuda"
