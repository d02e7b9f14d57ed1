"""Scalar operations, written in LLVM's terms so that the loops around them vectorise."""

import math
from typing import Any, NamedTuple

from llvmlite import ir

from tightfit.core.jit import intrinsic, numba_types

RANK_BITS = 12
RANK_MASK = (1 << RANK_BITS) - 1


class _Format(NamedTuple):
    mantissa_bits: int
    exponent_bias: int
    taylor_degree: int  # enough for the last bit where |r| ≤ ln(2)/2
    cutoff: float  # exp is 0 below it, well before products turn subnormal and slow


_FORMATS = {32: _Format(23, 127, 6, -60.0), 64: _Format(52, 1023, 13, -600.0)}
# ln 2 in two parts; the first is short enough that its multiples are exact.
_LN2_HEAD = 355 / 512
_LN2_TAIL = -2.1219444005469058277e-4


@intrinsic
def decay(_context: Any, x: Any) -> Any:
    """exp(x) for x that is negative or near 0, in the precision of x."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        real, whole, form = value.type, ir.IntType(x.bitwidth), _FORMATS[x.bitwidth]
        fused = builder.module.declare_intrinsic(
            "llvm.fmuladd", [real], ir.FunctionType(real, [real] * 3)
        )
        # Adding this rounds x/ln(2) to the integer k, and leaves k + bias in the lowest bits.
        rounder = real(1.5 * 2.0**form.mantissa_bits + form.exponent_bias)
        rounded = builder.call(fused, [value, real(1 / math.log(2)), rounder])
        k = builder.fsub(rounded, rounder)
        r = builder.call(fused, [k, real(-_LN2_HEAD), value])
        r = builder.call(fused, [k, real(-_LN2_TAIL), r])
        series = real(1 / math.factorial(form.taylor_degree))
        for degree in reversed(range(form.taylor_degree)):
            series = builder.call(fused, [series, r, real(1 / math.factorial(degree))])
        two_to_k = builder.shl(builder.bitcast(rounded, whole), whole(form.mantissa_bits))
        result = builder.fmul(series, builder.bitcast(two_to_k, real))
        return builder.select(builder.fcmp_ordered("<", value, real(form.cutoff)), real(0), result)

    return x(x), emit


@intrinsic
def ranked(_context: Any, _value: Any, _index: Any) -> Any:
    """An int32 that sorts as `value` does, with `index` in its lowest RANK_BITS bits.

    The largest of these gives an argmax, true to about three digits, by an integer reduction.
    Compilers vectorise that, and not a float argmax.
    """

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        value, index = arguments
        whole = ir.IntType(32)
        bits = builder.bitcast(value, whole)
        flip_if_negative = builder.lshr(builder.ashr(bits, whole(31)), whole(1))
        order = builder.and_(builder.xor(bits, flip_if_negative), whole(~RANK_MASK))
        return builder.or_(order, index)

    return numba_types.int32(numba_types.float32, numba_types.int32), emit
