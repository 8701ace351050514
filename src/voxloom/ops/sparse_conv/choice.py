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
    """Results on a tiny input, each beside the float64 reference's."""
    cells = [(0, *cell) for cell in itertools.product(range(6), repeat=3) if sum(cell) % 4]
    coords = torch.tensor(cells, dtype=torch.int32, device="cpu")
    window = Window((1, 1, 3), padding=(0, 0, 1))
    cpu_map, device_map = (submanifold_map(Sites(coords.to(place)), window) for place in ("cpu", device))
    random = torch.Generator().manual_seed(0)
    shapes = (len(cells), inputs), (window.volume, inputs, outputs), (len(cells), outputs)
    features, weight, gradient = (torch.randn(shape, generator=random, device="cpu").to(dtype) for shape in shapes)
    yield (
        kernels.convolve(features.to(device), weight.to(device), device_map),
        reference.convolve(features.double(), weight.double(), cpu_map),
    )
    yield (
        kernels.weight_gradient(features.to(device), gradient.to(device), device_map),
        reference.weight_gradient(features.double(), gradient.double(), cpu_map),
    )


gpu_kernels = selfcheck.gpu_kernels("voxloom.ops.sparse_conv.gpu", "sparse convolution", _trial)
