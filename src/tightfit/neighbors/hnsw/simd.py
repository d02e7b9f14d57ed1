"""What the index's kernels need below Numba's level, in portable LLVM."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir

from tightfit.core.compile import intrinsic, numba_types
from tightfit.core.compile.intrinsics import row_start

# Rows of codes are padded with zeros to a multiple of this.
LANES = 32
CACHE_LINE = 64

# Numba compiles a callee again for each literal and each width of integer, unless they pass these.
as_int = cast(Callable[[Any], int], np.int64)
as_bool = cast(Callable[[Any], bool], np.bool_)

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def shift_up(_context: Any, array: Any, _start: Any, _stop: Any) -> Any:
    """array[start + 1 : stop + 1] = array[start:stop]"""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        value, start, stop = arguments
        first = row_start(context, builder, array, value, start)
        byte = ir.IntType(8).as_pointer()
        ends = [builder.bitcast(end, byte) for end in (builder.gep(first, [_INT64(1)]), first)]
        size = builder.mul(builder.sub(stop, start), _INT64(array.dtype.bitwidth // 8))
        move = builder.module.declare_intrinsic("llvm.memmove", [byte, byte, _INT64])
        builder.call(move, [*ends, size, ir.IntType(1)(0)])

    return numba_types.void(array, numba_types.int64, numba_types.int64), emit


@intrinsic
def code_dot(_context: Any, codes: Any, _row: Any, _others: Any, _other_row: Any) -> Any:
    """The dot product of two rows of int8, whose width is a positive multiple of LANES."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        starts = [row_start(context, builder, codes, *arguments[i : i + 2]) for i in (0, 2)]
        shape = context.make_array(codes)(context, builder, arguments[0]).shape
        width = builder.extract_value(shape, 1)
        half = ir.VectorType(_INT32, LANES // 2)
        before, loop, after = builder.block, *(builder.append_basic_block() for _ in range(2))
        builder.branch(loop)
        builder.position_at_end(loop)
        column, sums = builder.phi(_INT64), builder.phi(half)
        products = builder.mul(*(_widened(builder, start, column) for start in starts))
        # Compilers turn a sum of even and odd products into one multiply-add instruction.
        even, odd = (
            builder.shuffle_vector(products, products, half(list(range(first, LANES, 2))))
            for first in (0, 1)
        )
        new_sums = builder.add(sums, builder.add(even, odd))
        new_column = builder.add(column, _INT64(LANES))
        for phi, first, later in ((column, _INT64(0), new_column), (sums, half(None), new_sums)):
            phi.add_incoming(first, before)
            phi.add_incoming(later, loop)
        builder.cbranch(builder.icmp_signed("<", new_column, width), loop, after)
        builder.position_at_end(after)
        total = builder.module.declare_intrinsic(
            f"llvm.vector.reduce.add.v{LANES // 2}i32", fnty=ir.FunctionType(_INT32, [half])
        )
        return builder.call(total, [new_sums])

    return numba_types.int32(codes, numba_types.int64, codes, numba_types.int64), emit


def _widened(builder: Any, start: Any, column: Any) -> Any:
    lanes = ir.VectorType(ir.IntType(8), LANES)
    address = builder.bitcast(builder.gep(start, [column]), lanes.as_pointer())
    return builder.sext(builder.load(address, align=1, typ=lanes), ir.VectorType(_INT32, LANES))
