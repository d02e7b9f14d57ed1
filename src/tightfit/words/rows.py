"""Arithmetic on rows of float32 whose width is a multiple of LANES, in portable LLVM.

The loops that a compiler makes of plain code spend more on their ragged ends than on a row.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from tightfit.core.compile import intrinsic, numba_types
from tightfit.core.compile.intrinsics import emit_prefetch
from tightfit.core.types import Array

# One cache line.
LANES = 16

_INT32, _INT64, _FLOAT = ir.IntType(32), ir.IntType(64), ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)
_FUSED = ("contract", "reassoc")
_ROW, _FACTOR = numba_types.int64, numba_types.float32


def padded_width(size: int) -> int:
    """The width of the rows that hold vectors of this size."""
    return -(-size // LANES) * LANES


def aligned_zeros(n_rows: int, size: int) -> Array:
    """Padded rows that start on cache lines, so that no two share one."""
    entries = n_rows * padded_width(size)
    room = np.zeros(entries + LANES, np.float32)
    first = -(room.ctypes.data // room.itemsize) % LANES
    return room[first : first + entries].reshape(n_rows, -1)


def _across(
    context: Any,
    builder: Any,
    kind: Any,
    rows: list[tuple[Any, Any]],
    body: Callable[..., Any],
) -> Any:
    """Emit a loop that calls `body` with a pointer into each row. Returns the sum of its values."""
    arrays = [(context.make_array(kind)(context, builder, value), row) for value, row in rows]
    width = builder.extract_value(arrays[0][0].shape, 1)
    starts = [builder.gep(array.data, [builder.mul(row, width)]) for array, row in arrays]
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    column, total = builder.phi(_INT64), builder.phi(_VECTOR)
    places = [builder.gep(start, [column]) for start in starts]
    term = body(*(builder.bitcast(place, _VECTOR.as_pointer()) for place in places))
    new_total = total if term is None else builder.fadd(total, term, flags=_FUSED)
    new_column = builder.add(column, _INT64(LANES))
    for phi, first, later in ((column, _INT64(0), new_column), (total, _VECTOR(None), new_total)):
        phi.add_incoming(first, before)
        phi.add_incoming(later, loop)
    again = builder.cbranch(builder.icmp_signed("<", new_column, width), loop, after)
    again.set_metadata("llvm.loop", _not_unrolled(builder.module))
    builder.position_at_end(after)
    return new_total


def _not_unrolled(module: Any) -> Any:
    """A loop's metadata has to begin with itself, which llvmlite offers no way to write."""
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, module.add_metadata(["llvm.loop.unroll.disable"]))
    return node


@intrinsic
def dot(_context: Any, rows: Any, _i: Any, _others: Any, _j: Any) -> Any:
    """rows[i] · others[j]"""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def product(*places: Any) -> Any:
            return builder.fmul(*(builder.load(place, align=4) for place in places), flags=_FUSED)

        sums = _across(context, builder, rows, [arguments[:2], arguments[2:]], product)
        total = builder.module.declare_intrinsic(
            f"llvm.vector.reduce.fadd.v{LANES}f32", fnty=ir.FunctionType(_FLOAT, [_FLOAT, _VECTOR])
        )
        return builder.call(total, [_FLOAT(-0.0), sums], fastmath=_FUSED)

    return _FACTOR(rows, _ROW, rows, _ROW), emit


def _scaling(rows: Any, adds: bool) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        single = builder.insert_element(_VECTOR(None), arguments[2], _INT32(0))
        factor = builder.shuffle_vector(single, single, ir.VectorType(_INT32, LANES)(None))

        def update(target: Any, source: Any) -> None:
            value = builder.fmul(factor, builder.load(source, align=4), flags=_FUSED)
            if adds:
                value = builder.fadd(builder.load(target, align=4), value, flags=_FUSED)
            builder.store(value, target, align=4)

        _across(context, builder, rows, [arguments[:2], arguments[3:]], update)

    return numba_types.void(rows, _ROW, _FACTOR, rows, _ROW), emit


@intrinsic
def set_row(_context: Any, rows: Any, _i: Any, _factor: Any, _others: Any, _j: Any) -> Any:
    """rows[i] = factor · others[j]"""
    return _scaling(rows, adds=False)


@intrinsic
def add_row(_context: Any, rows: Any, _i: Any, _factor: Any, _others: Any, _j: Any) -> Any:
    """rows[i] += factor · others[j]"""
    return _scaling(rows, adds=True)


@intrinsic
def fetch_row(_context: Any, rows: Any, _i: Any) -> Any:
    """Start loading rows[i] into the cache, to be written."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _across(context, builder, rows, [arguments], partial(emit_prefetch, builder, to_write=True))

    return numba_types.void(rows, _ROW), emit
