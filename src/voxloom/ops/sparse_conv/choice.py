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
from voxloom.ops.runtime.kernel_cache import announce_compiling
from voxloom.ops.sparse_conv import cpu, reference
from voxloom.ops.sparse_conv.epilogue import Epilogue
from voxloom.ops.sparse_conv.formats import BFLOAT16, FLOAT32, INT8


class Kernels(NamedTuple):
    convolve: Callable[[Tensor, Tensor, KernelMap], Tensor]
    weight_gradient: Callable[[Tensor, Tensor, KernelMap], Tensor]


REFERENCE = Kernels(reference.convolve, reference.weight_gradient)
CPU = Kernels(cpu.convolve, cpu.weight_gradient)
CPU_BFLOAT16 = Kernels(cpu.convolve_bfloat16, cpu.weight_gradient)

# The float32 bound leaves room for TF32, which users may allow.
_TOLERANCES = {torch.float32: 5e-3, torch.float16: 5e-3, torch.bfloat16: 2e-2}


def kernels_for(features: Tensor) -> Kernels:
    """The fastest kernels that can be trusted with these features."""
    if features.dtype not in _TOLERANCES:
        return REFERENCE
    if features.is_cuda:
        # Before sm_80 Triton uses no tensor cores, and its kernels spill their registers.
        if torch.cuda.get_device_capability(features.device) < (8, 0):
            return REFERENCE
        return Kernels(_checked_on_gpu("convolve"), _checked_on_gpu("weight_gradient"))
    if features.device.type != "cpu":
        return REFERENCE
    return CPU_BFLOAT16 if features.dtype == torch.bfloat16 and has_native_bfloat16() else CPU


@functools.cache
def fused_epilogue_works() -> bool:
    return selfcheck.passes("The float32 kernel", _epilogue_trial, 1e-4)


@functools.cache
def has_native_bfloat16() -> bool:
    trial = functools.partial(_narrow_trial, BFLOAT16)
    return simd.NATIVE_BFLOAT16 and selfcheck.passes("The bfloat16 kernel", trial, 1e-2)


@functools.cache
def has_native_int8() -> bool:
    trial = functools.partial(_narrow_trial, INT8)
    return simd.INT8_PRODUCT is not None and selfcheck.passes("The int8 kernel", trial, 1e-2)


def _checked_on_gpu(name: str) -> Callable[[Tensor, Tensor, KernelMap], Tensor]:
    """Triton compiles a kernel for each type and pair of widths. Each is tried for itself, once it is needed."""

    def run(features: Tensor, other: Tensor, kernel_map: KernelMap) -> Tensor:
        case = features.device, features.dtype, features.shape[1], other.shape[-1], name
        gpu = gpu_kernels(*case, tolerance=_TOLERANCES[features.dtype])
        return getattr(gpu or reference, name)(features, other, kernel_map)

    return run


def _trial_map(device: torch.device | str) -> KernelMap:
    cells = [(0, *cell) for cell in itertools.product(range(6), repeat=3) if sum(cell) % 4]
    coords = torch.tensor(cells, dtype=torch.int32, device="cpu")
    return submanifold_map(Sites(coords.to(device)), Window((1, 1, 3), padding=(0, 0, 1)))


def _epilogue_trial() -> Iterator[tuple[Tensor, Tensor]]:
    """The result of every step of an epilogue on a tiny input, beside the float64 reference's."""
    kernel_map, random = _trial_map("cpu"), torch.Generator().manual_seed(0)
    shapes = (kernel_map.source.count, 7), (kernel_map.volume, 7, 41), (41,), (41,), (kernel_map.target.count, 41)
    features, weight, scale, shift, residual = (
        torch.randn(shape, generator=random, dtype=torch.float32, device="cpu") for shape in shapes
    )
    norm = torch.nn.LayerNorm(41, elementwise_affine=False)
    epilogue = Epilogue(scale, shift, residual, relu=True, layer_norm=norm, gelu=True)
    expected = reference.finish(reference.convolve(features.double(), weight.double(), kernel_map), epilogue)
    yield cpu.convolve_in(FLOAT32, features, weight, kernel_map, epilogue), expected


def _narrow_trial(format: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Results on a tiny input, each beside the float64 reference's. Some rows and columns are all extreme codes."""
    kernel_map, random = _trial_map("cpu"), torch.Generator().manual_seed(0)
    shapes = (kernel_map.source.count, 7), (kernel_map.volume, 7, 40)
    features, weight = (torch.rand(each, generator=random, dtype=torch.float32, device="cpu") - 0.5 for each in shapes)
    features[::2, 1:], weight[:, :, 0], weight[:, :, 1] = 0.5, 0.5, -0.5
    rounded = reference.rounded_rows(features, format), reference.rounded_weights(weight, format)
    expected = reference.convolve(rounded[0].double(), rounded[1].double(), kernel_map)
    yield cpu.convolve_in(format, features, weight, kernel_map, Epilogue(), format), expected


def _gpu_trial(
    gpu: ModuleType, device: torch.device, dtype: torch.dtype, inputs: int, outputs: int, name: str
) -> Iterator[tuple[Tensor, Tensor]]:
    """The result of one of the kernels on a tiny input, beside the float64 reference's."""
    announce_compiling(f"sparse_conv for {inputs} by {outputs} channels on the GPU")
    kernel_map, random = _trial_map("cpu"), torch.Generator().manual_seed(0)
    count = kernel_map.source.count
    shapes = (count, inputs), (kernel_map.volume, inputs, outputs) if name == "convolve" else (count, outputs)
    features, other = (torch.randn(shape, generator=random, device="cpu").to(dtype) for shape in shapes)
    yield (
        getattr(gpu, name)(features.to(device), other.to(device), _trial_map(device)),
        getattr(reference, name)(features.double(), other.double(), kernel_map),
    )


gpu_kernels = selfcheck.gpu_kernels("voxloom.ops.sparse_conv.gpu", "sparse convolution", _gpu_trial)
