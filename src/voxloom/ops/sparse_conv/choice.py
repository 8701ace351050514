"""Which implementation serves which tensors."""

import functools
import itertools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from voxloom.geometry.voxels import Sites
from voxloom.ops.kernel_map import KernelMap, Window, submanifold_map
from voxloom.ops.runtime import selfcheck, simd
from voxloom.ops.sparse_conv import cpu, reference


class Kernels(NamedTuple):
    convolve: Callable[[Tensor, Tensor, KernelMap], Tensor]
    weight_gradient: Callable[[Tensor, Tensor, KernelMap], Tensor]


REFERENCE = Kernels(reference.convolve, reference.weight_gradient)
CPU = Kernels(cpu.convolve, cpu.weight_gradient)
CPU_BFLOAT16 = Kernels(cpu.convolve_bfloat16, cpu.weight_gradient)

# The float32 bound leaves room for TF32, which users may allow.
_TOLERANCES = {torch.float32: 5e-3, torch.float16: 5e-3, torch.bfloat16: 2e-2}


def kernels_for(features: Tensor, outputs: int) -> Kernels:
    """The fastest kernels that can be trusted to turn these features into `outputs` channels."""
    if features.dtype not in _TOLERANCES:
        return REFERENCE
    if features.is_cuda:
        # Triton compiles a kernel for each type and pair of widths, so each is tried for itself.
        case = features.device, features.dtype, features.shape[1], outputs
        gpu = gpu_kernels(*case, tolerance=_TOLERANCES[features.dtype])
        return REFERENCE if gpu is None else Kernels(gpu.convolve, gpu.weight_gradient)
    if features.device.type != "cpu":
        return REFERENCE
    return CPU_BFLOAT16 if features.dtype == torch.bfloat16 and has_native_bfloat16() else CPU


@functools.cache
def has_native_bfloat16() -> bool:
    trial = functools.partial(_trial, CPU_BFLOAT16, torch.device("cpu"), torch.bfloat16, 7, 40)
    return simd.NATIVE_BFLOAT16 and selfcheck.passes("The bfloat16 kernel", trial, _TOLERANCES[torch.bfloat16])


def _trial(
    kernels: Kernels | ModuleType, device: torch.device, dtype: torch.dtype, inputs: int, outputs: int
) -> Iterator[tuple[Tensor, Tensor]]:
    cells = [(0, *cell) for cell in itertools.product(range(6), repeat=3) if sum(cell) % 4]
    coords, window = torch.tensor(cells, dtype=torch.int32, device="cpu"), Window((1, 1, 3), padding=(0, 0, 1))
    here, there = (submanifold_map(Sites(coords.to(place)), window) for place in ("cpu", device))
    random = torch.Generator().manual_seed(0)
    features, weight, gradient = (
        torch.randn(shape, generator=random, device="cpu").to(dtype)
        for shape in [(len(cells), inputs), (window.volume, inputs, outputs), (len(cells), outputs)]
    )
    for tuned, plain, other in zip(
        (kernels.convolve, kernels.weight_gradient), REFERENCE, (weight, gradient), strict=True
    ):
        yield tuned(features.to(device), other.to(device), there), plain(features.double(), other.double(), here)


gpu_kernels = selfcheck.gpu_kernels("voxloom.ops.sparse_conv.gpu", "sparse convolution", _trial)
