"""For kernels that wait on memory: compiling without reference counts, and prefetching."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir

from tightfit.core.jit import fast_jit, intrinsic, numba_types

F = TypeVar("F", bound=Callable[..., Any])

_INT32 = ir.IntType(32)
_KEEP_IN_EVERY_LEVEL, _DATA_CACHE = _INT32(3), _INT32(1)


def uncounted(compiled: F) -> F:
    """Take reference counts, on which threads would contend, out of a function given to Numba.

    It can then neither allocate nor return an array.
    """
    cast(Any, compiled).targetoptions["_nrt"] = False
    return compiled


def kernel(function: F) -> F:
    """An `uncounted` `fast_jit`."""
    return uncounted(fast_jit(function))


def subroutine(function: F) -> F:
    """A `kernel` that only compiled code may call."""
    return internal(kernel(function))


def internal(compiled: F) -> F:
    """Leave out the way in from Python, and the machine code that only it would reach."""
    cast(Any, compiled).targetoptions["no_cpython_wrapper"] = True
    return compiled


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
def prefetch(_context: Any, array: Any, _row: Any, _column: Any) -> Any:
    """Ask for the cache line of array[row, column], without waiting for it."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        start = row_start(context, builder, array, *arguments[:2])
        emit_prefetch(builder, builder.gep(start, [arguments[2]]))

    return numba_types.void(array, numba_types.int64, numba_types.int64), emit
