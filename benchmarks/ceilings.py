"""The most that one core can do in each type: multiply-adds on registers alone, with the kernels' own instructions.

`torch.mm` is no such ceiling, since MKL holds back on AMD processors.

Usage: python benchmarks/ceilings.py [--tiny]
"""

import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from harness import arguments_of, best_times, hardware, report
from llvmlite import ir

from voxloom.ops.runtime import Index, Pointer, generated, loop, products, simd
from voxloom.ops.runtime.vectors import Variable, Vector, load

PRECISIONS = {"float32": "full", "bfloat16": "mixed", "int8": "int8"}
CHAINS = simd.BLOCK_ROWS * simd.BLOCK_VECTORS
"""Independent sums, which hide the instruction's latency."""
TYPES: dict[str, tuple[Callable[..., Any], int]] = {"float32": (simd.multiply_add, 1)}
"""The types that this processor has, each with its product and how many of them a lane takes at once."""
if simd.NATIVE_BFLOAT16:
    TYPES["bfloat16"] = products.bfloat16_pairs, 2
if simd.INT8_PRODUCT:
    TYPES["int8"] = products.int8, 2 if simd.INT8_PRODUCT == "pairs" else 4


def disguised(vector: Vector) -> Vector:
    """The same register, at no cost. The compiler cannot know that, and so moves no product out of a loop."""
    kind, register = vector.value.type, "w" if "neon" in simd.FEATURES else "v"
    return vector.holding(vector.builder.asm(ir.FunctionType(kind, [kind]), "", f"={register},0", [vector.value], True))


def ceiling(name: str, turns: int = 2_000_000) -> tuple[Callable[[], None], float]:
    """A call that does nothing but multiply and add in a type, and its number of operations."""
    product, per_lane = TYPES[name]

    @generated
    def spin(values: Pointer, count: Index) -> None:
        sums = [Variable(load(values + chain * simd.LANES, simd.LANES)) for chain in range(CHAINS)]
        factor, builder = Variable(load(values, simd.LANES)), values.builder
        with loop(count, plain=True, unroll=4):
            for total in sums:
                factor.set(disguised(factor.get()))
                both = factor.get().value
                total.set(Vector(builder, product(builder, both, both, total.get().value)))
        for chain, total in enumerate(sums):
            total.get().store(values + chain * simd.LANES)

    run = numba.njit(nogil=True)(lambda values, count: spin(values, count))
    zeros = np.zeros(CHAINS * simd.LANES, np.float32)
    return lambda: run(zeros, turns), 2.0 * turns * CHAINS * simd.LANES * per_lane


def main() -> None:
    tiny = arguments_of(__doc__).parse_args().tiny
    print(f"{hardware()}; vectors of {32 * simd.LANES} bits; int8 by {simd.INT8_PRODUCT}")
    for name in TYPES:
        call, operations = ceiling(name, 200_000 if tiny else 5_000_000)
        seconds = best_times({name: call}, clock=time.thread_time)[name]
        report(f"{name}, billions of operations a second", operations / max(seconds, 1e-9) / 1e9)


if __name__ == "__main__":
    main()
