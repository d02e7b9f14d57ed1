"""Machine operations that kernels need and Numba lacks, in LLVM's portable terms."""

import math
from typing import Any, NamedTuple

from llvmlite import ir

from tightfit.core.compile.decorator import intrinsic, numba_types

RANK_BITS = 12
RANK_MASK = (1 << RANK_BITS) - 1

_WORD, _INT32 = ir.IntType(64), ir.IntType(32)
_PAIR = ir.VectorType(_WORD, 2)
_KEEP_IN_EVERY_LEVEL, _DATA_CACHE = _INT32(3), _INT32(1)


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
def exp_nonpositive(_context: Any, x: Any) -> Any:
    """exp(x) for x that is negative or near 0, in the precision of x. Unlike exp, it vectorises."""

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


@intrinsic
def compile_small(_context: Any) -> Any:
    """Keep the calling kernel from being unrolled or copied into its callers, which is slow."""

    def emit(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        for attribute in ("optsize", "noinline"):
            builder.function.attributes.add(attribute)

    return numba_types.void(), emit


@intrinsic
def lowest_bit(_context: Any, _word: Any) -> Any:
    """The position of the lowest set bit of a uint64 that is not zero."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return numba_types.uint64(numba_types.uint64), emit


def row_start(context: Any, builder: Any, kind: Any, value: Any, row: Any) -> Any:
    """Emit the address of a contiguous matrix's row, or of a vector's entry."""
    array = context.make_array(kind)(context, builder, value)
    if kind.ndim == 2:
        row = builder.mul(row, builder.extract_value(array.shape, 1))
    return builder.gep(array.data, [row])


def emit_prefetch(builder: Any, address: Any, *, to_write: bool = False) -> None:
    """Emit a request for the cache line of `address`, which does not wait for it."""
    address = builder.bitcast(address, ir.IntType(8).as_pointer())
    form = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=form)
    builder.call(hint, [address, _INT32(int(to_write)), _KEEP_IN_EVERY_LEVEL, _DATA_CACHE])


@intrinsic
def prefetch_cell(_context: Any, array: Any, _row: Any, _column: Any) -> Any:
    """Ask for the cache line of array[row, column], without waiting for it."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        start = row_start(context, builder, array, *arguments[:2])
        emit_prefetch(builder, builder.gep(start, [arguments[2]]))

    return numba_types.void(array, numba_types.int64, numba_types.int64), emit


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of entry arguments[1] of the contiguous array arguments[0]."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def add_pair(_context: Any, words: Any, _index: Any, _first: Any, _second: Any) -> Any:
    """Add to words[index] and words[index + 1], in one instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = builder.bitcast(
            _address(context, builder, signature, arguments), _PAIR.as_pointer()
        )
        pair = builder.insert_element(_PAIR(ir.Undefined), arguments[2], _INT32(0))
        pair = builder.insert_element(pair, arguments[3], _INT32(1))
        builder.store(builder.add(builder.load(place, align=8), pair), place, align=8)

    return numba_types.void(words, *[numba_types.int64] * 3), emit


@intrinsic
def prefetch(_context: Any, array: Any, _index: Any) -> Any:
    """Start loading array[index] into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit_prefetch(builder, _address(context, builder, signature, arguments))

    return numba_types.void(array, numba_types.int64), emit


@intrinsic
def atomic_read(_context: Any, words: Any, _index: Any) -> Any:
    """words[index]. Whatever its writer wrote before it is visible too."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments), "acquire", 8)

    return numba_types.int64(words, numba_types.int64), emit


def _atomic_update(operation: str, words: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _address(context, builder, signature, arguments)
        return builder.atomic_rmw(operation, place, arguments[2], "acq_rel")

    return numba_types.int64(words, numba_types.int64, numba_types.int64), emit


@intrinsic
def atomic_add(_context: Any, words: Any, _index: Any, _value: Any) -> Any:
    """Add to words[index] in one step, and return what it was."""
    return _atomic_update("add", words)


@intrinsic
def atomic_max(_context: Any, words: Any, _index: Any, _value: Any) -> Any:
    """Raise words[index] to a value in one step, and return what it was."""
    return _atomic_update("max", words)
