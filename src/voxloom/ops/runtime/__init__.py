"""What all CPU kernels stand on: compilation, threads, SIMD, memory and self-checks."""

from voxloom.ops.runtime.memory import keep_freed_memory, side_by_side
from voxloom.ops.runtime.threads import ahead

__all__ = ["ahead", "keep_freed_memory", "side_by_side"]
