"""What all CPU kernels stand on: compilation, threads, SIMD, memory and prefetching.

Importing this package does not import torch, since the file readers use it. `selfcheck` does, and loads on request.
"""

from voxloom.ops.runtime import simd
from voxloom.ops.runtime.kernel_cache import kernel
from voxloom.ops.runtime.memory import empty_floats, keep_freed_memory
from voxloom.ops.runtime.prefetching import prefetch
from voxloom.ops.runtime.simd import Accumulator, Index, Pointer, generated, loop, prefetch_line
from voxloom.ops.runtime.threads import parallel_for

__all__ = [
    "Accumulator",
    "Index",
    "Pointer",
    "empty_floats",
    "generated",
    "keep_freed_memory",
    "kernel",
    "loop",
    "parallel_for",
    "prefetch",
    "prefetch_line",
    "simd",
]
