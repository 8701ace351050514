"""The kernels of processors other than this one: run with their instructions spelled out, and compiled for real."""

import os
import re
import subprocess
import sys

import pytest
from llvmlite import binding, ir
from numba import from_dtype, types

from voxloom.ops.runtime import Index, Pointer, processor, simd
from voxloom.ops.sparse_conv import BFLOAT16, FLOAT32, INT8, microkernels

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2, AVX512 = {"avx", "avx2", "fma"}, {"avx", "avx2", "fma", "avx512f", "avx512bw"}
ZEN4 = AVX512 | {"avx512vnni", "avx512bf16"}

binding.initialize_all_targets()
binding.initialize_all_asmprinters()


def target(triple):
    try:
        return binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this build of LLVM cannot compile for {triple}")


@pytest.mark.parametrize("features", [ZEN4, {"neon", "dotprod"}], ids=["AVX-512 with VNNI", "Arm with dot products"])
def test_their_blocks_and_codes_give_the_same_answers(tmp_path, features):
    """LLVM splits or joins vectors of any width, so every shape of block can run on any machine."""
    script = f"""
from voxloom.ops.runtime import simd
simd.LANES, simd.BLOCK_ROWS, simd.BLOCK_VECTORS = {processor.register_block(frozenset(features))}
simd.FEATURES, simd.INT8_PRODUCT = frozenset(), {processor.int8_product(frozenset(features))!r}
from tests.nn import test_convolution
from tests.ops import test_attention, test_narrow_convolution as narrow

test_convolution.test_wide_layers_match_dense()
for inputs, outputs, format in [(7, 70, narrow.INT8), (70, 7, narrow.BFLOAT16), (33, 24, narrow.FLOAT32)]:
    narrow.check_convolution(1, 0.2, inputs, outputs, narrow.INT8, format, format, narrow.STEPS)
narrow.check_extremes(4096)
for width, sharpness in [(16, 1), (18, 300)]:
    test_attention.check_attention(0, [5, 450], 211, width, True, sharpness)
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)})


def assembly_of_a_block(monkeypatch, triple, name, features, format):
    features = frozenset(features)
    lanes, rows, vectors = processor.register_block(features)
    monkeypatch.setattr(simd, "FEATURES", features)
    monkeypatch.setattr(simd, "LANES", lanes)
    monkeypatch.setattr(simd, "INT8_PRODUCT", processor.int8_product(features))
    monkeypatch.setattr(microkernels, "PANEL", lanes * vectors)
    kinds = [types.int32, None, types.int32, types.int32, None, None]
    kinds += [from_dtype(microkernels.WEIGHT_TYPES[format]), None, None, types.float32, None, None]
    arguments = [ir.IntType(64) if kind is None else ir.IntType(32).as_pointer() for kind in kinds]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), arguments), "block")
    builder = ir.IRBuilder(function.append_basic_block())
    given = [
        Index(builder, value) if kind is None else Pointer(builder, value, kind)
        for value, kind in zip(function.args, kinds, strict=True)
    ]
    microkernels._gather_gemm(*given, rows=rows, vectors=vectors)
    builder.ret_void()
    machine = target(triple).create_target_machine(cpu=name, opt=3)
    function.module.triple = triple
    module = binding.parse_assembly(str(function.module))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_assembly(module), rows * vectors


@pytest.mark.parametrize(
    ("triple", "name", "features", "format", "instruction"),
    [
        (X86, "haswell", AVX2, INT8, r"vpmaddwd.*ymm"),
        (X86, "alderlake", AVX2 | {"avxvnni"}, INT8, r"vpdpbusd.*ymm"),
        (X86, "skylake-avx512", AVX512, FLOAT32, r"vfmadd.*zmm"),
        (X86, "skylake-avx512", AVX512, INT8, r"vpmaddwd.*zmm"),
        (X86, "cascadelake", AVX512 | {"avx512vnni"}, INT8, r"vpdpbusd.*zmm"),
        (X86, "znver4", ZEN4, INT8, r"vpdpbusd.*zmm"),
        (X86, "znver4", ZEN4, BFLOAT16, r"vdpbf16ps.*zmm"),
        (ARM, "neoverse-n1", {"neon", "dotprod"}, FLOAT32, r"fmla"),
        (ARM, "neoverse-n1", {"neon", "dotprod"}, INT8, r"sdot"),
        (ARM, "apple-m1", {"neon", "dotprod"}, INT8, r"sdot"),
    ],
)
def test_a_block_compiles_to_the_native_instruction_and_stays_in_registers(
    monkeypatch, triple, name, features, format, instruction
):
    assembly, sums = assembly_of_a_block(monkeypatch, triple, name, features, format)
    blocks = re.findall(r"^(\.LBB\w+):\n((?:(?!\.LBB\w+:).*\n)*?.*\1\n)", assembly, re.MULTILINE)
    (inner,) = [body for _, body in blocks if re.search(instruction, body)]
    assert len(re.findall(instruction, inner)) == 2 * sums
    assert not re.search(r"[yz]mm.*\(%rsp\)|\(%rsp\).*[yz]mm|q\d+, \[sp", inner)


@pytest.mark.parametrize(
    ("name", "product"), [("apple-m1", "dot"), ("neoverse-n1", "dot"), ("cortex-a72", None), ("generic", None)]
)
def test_arm_processors_are_known_by_name_alone(name, product):
    target(ARM)
    features = processor.arm_features(ARM, name, "")
    assert processor.register_block(features) == (4, 6, 4)
    assert processor.int8_product(features) == product
