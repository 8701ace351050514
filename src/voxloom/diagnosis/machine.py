"""The versions, the processor and the devices."""

import importlib.metadata
import importlib.util
import platform
from typing import Any

import torch

import voxloom
from voxloom.engine.ranks import device_fault
from voxloom.ops.capabilities import describe_processor


def describe_machine() -> dict[str, Any]:
    """What decides how fast voxloom runs here."""
    versions = {"voxloom": voxloom.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    versions["numba"] = importlib.metadata.version("numba")
    return {"versions": versions, "processor": describe_processor(), "devices": _devices()}


def usable_gpus() -> list[torch.device]:
    cards = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [card for card in cards if device_fault(card) is None]


def _devices() -> dict[str, str]:
    devices = {"cpu": "usable"}
    for index in range(torch.cuda.device_count()):
        devices[f"cuda:{index}"] = _describe_gpu(torch.device("cuda", index))
    if len(devices) == 1:
        built = torch.backends.cuda.is_built()
        devices["cuda"] = "none found; check nvidia-smi" if built else "none, since this build of torch has no CUDA"
    if torch.backends.mps.is_available():
        devices["mps"] = device_fault("mps") or "usable with --device mps, on plain PyTorch kernels"
    return devices


def _describe_gpu(device: torch.device) -> str:
    if cause := device_fault(device):
        return f"unusable: {cause}"
    major, minor = torch.cuda.get_device_capability(device)
    free, total = torch.cuda.mem_get_info(device)
    if importlib.util.find_spec("triton") is None:
        kernels = "plain PyTorch kernels, since Triton is absent"
    else:
        kernels = "Triton kernels" if major >= 8 else "plain PyTorch convolution, which is the faster before sm_80"
    name = torch.cuda.get_device_name(device)
    return f"{name}, sm_{major}{minor}, {free / 2**30:.1f} of {total / 2**30:.1f} GiB free, {kernels}"
