"""What the processor offers the kernels."""

import platform
from typing import Literal

from llvmlite import binding
from numba.core import codegen, config

Int8Product = Literal["vnni", "pairs", "dot"]

_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @product(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def cpu_name() -> str:
    """LLVM's name for the processor that numba compiles for: the host's, unless NUMBA_CPU_NAME overrides it."""
    return config.CPU_NAME or binding.get_host_cpu_name()


def cpu_features() -> frozenset[str]:
    """The features that numba compiles for: the host's, unless NUMBA_CPU_FEATURES overrides them."""
    listed = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    features = frozenset(name[1:] for name in listed.split(",") if name.startswith("+"))
    if platform.machine().lower() in ("arm64", "aarch64"):
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        features |= arm_features(binding.get_process_triple(), cpu_name(), listed)
    return features


def arm_features(triple: str, name: str, listed: str) -> frozenset[str]:
    """What a 64-bit Arm processor has beyond LLVM's list, which is empty on macOS and omits dot products on Linux.

    The processor's name implies them, so this asks the compiler whether it would use one.
    """
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=name, features=listed)
    assembly = machine.emit_assembly(binding.parse_assembly(_DOT_PRODUCT))
    return frozenset(["neon", "dotprod"] if "sdot" in assembly else ["neon"])


def register_block(features: frozenset[str]) -> tuple[int, int, int]:
    """Floats in a vector, then the rows and vectors of the largest accumulator block that stays in registers."""
    if "avx512f" in features:
        return 16, 8, 2
    if "avx" in features:
        return 8, 6, 2
    if "neon" in features:
        return 4, 6, 4
    return 4, 6, 2


def int8_product(features: frozenset[str]) -> Int8Product | None:
    """The instruction that multiplies 8-bit integers, or None where there is none that beats float32."""
    if "avx512vnni" in features or ("avxvnni" in features and "avx512f" not in features):
        return "vnni"
    if "avx512bw" in features or ("avx2" in features and "avx512f" not in features):
        return "pairs"
    return "dot" if "dotprod" in features else None
