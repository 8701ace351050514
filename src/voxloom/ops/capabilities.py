"""What the kernels can use on this processor, and how their self-checks have gone."""

import platform
from typing import Any

from voxloom.ops.runtime import selfcheck, simd
from voxloom.ops.runtime.processor import cpu_name
from voxloom.ops.runtime.threads import thread_budget

_FEATURES = ("avx", "avx2", "fma", "avxvnni", "avx512f", "avx512bw", "avx512vnni", "avx512bf16", "neon", "dotprod")
_INT8 = {"vnni": "VNNI", "pairs": "multiply-adds of pairs", "dot": "dot products", None: "no"}


def describe_processor() -> dict[str, Any]:
    return {
        "name": f"{platform.machine()}, {cpu_name()}",
        "threads": thread_budget(),
        "features": [name for name in _FEATURES if name in simd.FEATURES],
        "vector_bits": 32 * simd.LANES,
        "int8": _INT8[simd.INT8_PRODUCT],
        "bfloat16": "native" if simd.NATIVE_BFLOAT16 else "no",
    }


def self_checks() -> dict[str, str]:
    """The outcome for each kernel that has been tried in this process: "passed" or "failed"."""
    return {name.removeprefix("The "): "passed" if ok else "failed" for name, ok in selfcheck.OUTCOMES.items()}
