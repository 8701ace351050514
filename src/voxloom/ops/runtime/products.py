"""The multiply-adds of narrow types, for an `Accumulator`.

Each lane of `left` and `right` is a 32-bit word that holds two or four numbers, and all of their products are added to
that lane of `total`. Where the processor lacks the instruction it is spelled out in others, which is slow, but lets the
code around it be tested anywhere.
"""

from typing import Any

from llvmlite import ir

from voxloom.ops.runtime import simd
from voxloom.ops.runtime.simd import call_intrinsic
from voxloom.ops.runtime.vectors import integers

_INT8, _INT16, _INT32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_PAIR_INSTRUCTIONS = {8: ("avx2", "llvm.x86.avx2.pmadd.wd"), 16: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512")}


def bfloat16_pairs(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """`vdpbf16ps`: two bfloat16 by two, into float32."""
    lanes = total.type.count
    pairs = [_as(builder, each, _INT32) for each in (left, right)]
    if "avx512bf16" in simd.FEATURES and lanes == 16:
        return call_intrinsic(builder, "llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *pairs)
    high = [builder.bitcast(builder.and_(pair, integers([-(2**16)] * lanes)), total.type) for pair in pairs]
    low = [builder.bitcast(builder.shl(pair, integers([16] * lanes)), total.type) for pair in pairs]
    return simd.multiply_add(builder, low[0], low[1], simd.multiply_add(builder, high[0], high[1], total))


def int8(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """The processor's own product of 8-bit integers. `total` holds int32."""
    product = {"vnni": _unsigned_by_signed, "dot": _signed_by_signed}.get(simd.INT8_PRODUCT or "", _int16_pairs)
    return builder.bitcast(product(builder, left, right, _as(builder, total, _INT32)), total.type)


def _unsigned_by_signed(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """`vpdpbusd`: four uint8 by four int8."""
    lanes = total.type.count
    if "avx512vnni" in simd.FEATURES or ("avxvnni" in simd.FEATURES and lanes == 8):
        words = (_as(builder, each, _INT32) for each in (left, right))
        return call_intrinsic(builder, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", total.type, total, *words)
    return _spelled_out(builder, _as(builder, left, _INT8), _as(builder, right, _INT8), total, builder.zext)


def _signed_by_signed(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """Arm's `sdot`: four int8 by four."""
    left, right = _as(builder, left, _INT8), _as(builder, right, _INT8)
    if "dotprod" in simd.FEATURES:
        return call_intrinsic(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, right, left)
    return _spelled_out(builder, left, right, total, builder.sext)


def _int16_pairs(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """`vpmaddwd`, on 8-bit values that are held in 16 bits. Its sibling for bytes, `vpmaddubsw`, would saturate."""
    left, right = _as(builder, left, _INT16), _as(builder, right, _INT16)
    feature, name = _PAIR_INSTRUCTIONS.get(total.type.count, ("", ""))
    if feature in simd.FEATURES:
        return builder.add(total, call_intrinsic(builder, name, total.type, left, right))
    return _spelled_out(builder, left, right, total, builder.sext)


def _spelled_out(builder: Any, left: Any, right: Any, total: Any, widen_left: Any) -> Any:
    count = left.type.count
    wide = ir.VectorType(_INT32, count)
    products = builder.mul(widen_left(left, wide), builder.sext(right, wide))
    per_lane = count // total.type.count
    for first in range(per_lane):
        places = integers(list(range(first, count, per_lane)))
        total = builder.add(total, builder.shuffle_vector(products, products, places))
    return total


def _as(builder: Any, words: Any, element: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(element, words.type.count * 32 // element.width))
