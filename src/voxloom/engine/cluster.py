"""Devices, processes and collectives. This is the only module that talks to Lightning Fabric."""

import inspect
import logging
import os
import socket
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import torch.distributed as dist
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor, nn

from voxloom.engine.ranks import Ranks, Value
from voxloom.engine.settings import TrainSettings
from voxloom.errors import InputError, VoxloomError
from voxloom.launch import is_first_here, under_srun

_PARENT = "VOXLOOM_PARENT_PID"
_LOOPBACK = "127.0.0.1"
_SECONDS_TO_FOLLOW = 60
_retired_groups: list[Any] = []
"""If DDP held the last reference to a group, it would join gloo's threads while holding the GIL that they wait for."""


class Cluster(Ranks):
    """The ranks of a launched Fabric."""

    def __init__(self, fabric: Fabric) -> None:
        super().__init__(fabric.device)
        self._fabric = fabric
        self.rank, self.size = fabric.global_rank, fabric.world_size
        # Small Python values travel between hosts' memory, so that agreeing on them never waits for a GPU.
        self._host_group = dist.new_group(backend="gloo") if self.size > 1 and self.device.type == "cuda" else None

    def gather(self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self._host_group)
        return values

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        by_type: dict[torch.dtype, list[Tensor]] = {}
        for tensor in tensors if self.size > 1 else ():
            by_type.setdefault(tensor.dtype, []).append(tensor.data)
        for group in by_type.values():
            flat = torch.cat([tensor.flatten() for tensor in group])
            dist.broadcast(flat.view(torch.uint8), src=0)
            for tensor, values in zip(group, flat.split([tensor.numel() for tensor in group]), strict=True):
                tensor.copy_(values.view_as(tensor))

    def wrap(self, module: nn.Module) -> Any:
        # The strategy's wrapper, not Fabric's: Fabric's would walk and cast every batch.
        return self._fabric.strategy.setup_module(module) if self.size > 1 else module

    def holding_gradients(self, wrapped: Any, hold: bool) -> AbstractContextManager[Any]:
        return wrapped.no_sync() if hold and self.size > 1 else super().holding_gradients(wrapped, hold)


@contextmanager
def launch(settings: TrainSettings) -> Iterator[Ranks]:
    """Join the ranks that `torchrun` or SLURM started, or start the others by running this command again."""
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    accelerator = _accelerator(settings)
    environment, devices, nodes = _layout(settings)
    local_ranks = devices if isinstance(devices, int) else len(devices)
    if accelerator == "cuda":
        _check_gpus(devices)
        torch.backends.cudnn.benchmark = settings.cudnn_benchmark
    elif not isinstance(devices, int):
        raise InputError(f"devices lists the GPUs {devices}, but this run is on the CPU. Give a number of processes.")
    before = dict(os.environ)
    children: list[subprocess.Popen[bytes]] = []
    joined, orderly = threading.Event(), False
    try:
        if local_ranks * nodes > 1:
            listener = _keep_to_loopback(environment) if nodes == 1 else None
            children = _start_ranks(environment, local_ranks, nodes, joined)
            if nodes == 1 and not isinstance(environment, TorchElasticEnvironment):
                _meet_on_loopback(listener, local_ranks, accelerator)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning_fabric")
            many = local_ranks * nodes > 1
            # Buffers are copied once a step by the engine, since an objective's module may not hold them all.
            options: dict[str, Any] = {"find_unused_parameters": True, _buffer_flag(): False}
            strategy: Any = DDPStrategy(**options) if many else "auto"
            fabric = Fabric(
                accelerator=accelerator, devices=devices, num_nodes=nodes, strategy=strategy, plugins=[environment]
            )
            fabric.strategy.setup_environment()
        ranks = Cluster(fabric)
        joined.set()
        yield ranks
        orderly = True
    except VoxloomError:  # Every rank has raised it.
        orderly = True
        raise
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise VoxloomError(
            "Lost contact with another rank, which has probably crashed or been killed. "
            f"The same command continues from the last checkpoint. ({str(error).splitlines()[0]})"
        ) from None
    finally:
        joined.set()
        if dist.is_available() and dist.is_initialized():
            _retired_groups.append(dist.group.WORLD)
            if orderly:  # Otherwise NCCL would wait for ranks that are inside a collective.
                dist.destroy_process_group()
        _wait_for(children, _SECONDS_TO_FOLLOW if orderly else 1)
        if local_ranks * nodes > 1:
            os.environ.clear()
            os.environ.update(before)


def _buffer_flag() -> Any:
    """The DDP argument that copies buffers in every forward pass, whose name depends on torch's version."""
    newer = "forward_sync_buffers"
    return newer if newer in inspect.signature(nn.parallel.DistributedDataParallel).parameters else "broadcast_buffers"


def _accelerator(settings: TrainSettings) -> str:
    if settings.accelerator == "cuda" and not torch.cuda.is_available():
        raise InputError("accelerator is cuda, but torch sees no GPU. Install a CUDA build of torch, or use cpu.")
    return "cuda" if settings.accelerator != "cpu" and torch.cuda.is_available() else "cpu"


def _check_gpus(devices: int | list[int]) -> None:
    indices, present = list(range(devices)) if isinstance(devices, int) else devices, torch.cuda.device_count()
    if len(set(indices)) != len(indices) or not all(0 <= index < present for index in indices):
        raise InputError(
            f"This run needs the GPUs {indices}, but this process sees {present}, numbered from 0. "
            "Change --devices; under SLURM, ask for --gpus-per-node, not --gpus-per-task."
        )


def _layout(settings: TrainSettings) -> tuple[Any, int | list[int], int]:
    """The kind of launcher, the devices on each node, and the number of nodes. A launcher's counts win."""
    devices = settings.devices if isinstance(settings.devices, int) else list(settings.devices)
    environment: Any
    if TorchElasticEnvironment.detect():
        environment, world = TorchElasticEnvironment(), int(os.environ["WORLD_SIZE"])
        nodes = world // int(os.environ["LOCAL_WORLD_SIZE"])
    elif under_srun():
        world, nodes = int(os.environ["SLURM_NTASKS"]), int(os.environ["SLURM_NNODES"])
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(world // nodes))  # Fabric insists on it.
        environment = SLURMEnvironment(auto_requeue=False)
    else:
        return LightningEnvironment(), devices, settings.nodes
    if world % nodes or settings.local_ranks not in (1, world // nodes) or settings.nodes not in (1, nodes):
        raise InputError(
            f"The launcher started {world} processes on {nodes} nodes, but the settings ask for "
            f"{settings.local_ranks} on each of {settings.nodes}. Leave out --devices and --nodes, or make them agree."
        )
    return environment, devices if settings.local_ranks == world // nodes else world // nodes, nodes


def _keep_to_loopback(environment: Any) -> socket.socket | None:
    """Keep the ranks of one machine off the network. The first gets the socket on which they will meet."""
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), None)
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if loopback else ():
        os.environ.setdefault(variable, str(loopback))
    if isinstance(environment, TorchElasticEnvironment):  # torchrun holds the meeting point itself.
        return None
    port = environment.main_port if isinstance(environment, SLURMEnvironment) else os.environ.get("MASTER_PORT", 0)
    listener = socket.create_server((_LOOPBACK, int(port))) if is_first_here() else None
    port = listener.getsockname()[1] if listener else port
    os.environ.update(MASTER_ADDR=_LOOPBACK, MASTER_PORT=str(port), NODE_RANK="0")
    return listener


def _meet_on_loopback(listener: socket.socket | None, size: int, accelerator: str) -> None:
    """Left to itself, torch's store listens on every address, whatever MASTER_ADDR says."""
    rank = int(os.environ.get("LOCAL_RANK") or os.environ["SLURM_LOCALID"])
    descriptor = listener.detach() if listener else None
    store = dist.TCPStore(_LOOPBACK, int(os.environ["MASTER_PORT"]), size, rank == 0, master_listen_fd=descriptor)
    dist.init_process_group("nccl" if accelerator == "cuda" else "gloo", store=store, rank=rank, world_size=size)


def _start_ranks(environment: Any, local_ranks: int, nodes: int, joined: threading.Event) -> list[Any]:
    """Fabric's own launcher is not used: it kills every rank, mid-save, once any exits with a code such as 75."""
    if not isinstance(environment, LightningEnvironment):
        return []
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // local_ranks))
    if "LOCAL_RANK" in os.environ:
        if _PARENT in os.environ:
            threading.Thread(target=_exit_with_parent, args=(int(os.environ[_PARENT]),), daemon=True).start()
        return []
    if nodes > 1 and not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= set(os.environ):
        raise InputError(
            f"nodes is {nodes}, but nothing says where the others are. Start each with torchrun or srun, "
            "or set MASTER_ADDR, MASTER_PORT and NODE_RANK on each."
        )
    if not getattr(sys.modules["__main__"], "__file__", None):
        raise InputError("Several devices need a script or the voxloom command, which each process runs again.")
    os.environ.update({"LOCAL_RANK": "0", "WORLD_SIZE": str(local_ranks * nodes)})
    command = [sys.executable, *sys.orig_argv[1:]]
    children = [
        subprocess.Popen(command, env={**os.environ, "LOCAL_RANK": str(rank), _PARENT: str(os.getpid())})
        for rank in range(1, local_ranks)
    ]
    threading.Thread(target=_exit_with_children, args=(children, joined), daemon=True).start()
    return children


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _exit_with_children(children: list[Any], joined: threading.Event) -> None:
    """A rank that dies before it joins leaves no connection to break, so the others would wait for it."""
    while not joined.wait(0.5):
        if any(child.poll() is not None for child in children) and not joined.wait(2):
            logging.getLogger(__name__).error("Another rank ended before training began. Run the command again.")
            os._exit(1)


def _wait_for(children: list[Any], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for child in children:
        try:
            child.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            child.kill()
