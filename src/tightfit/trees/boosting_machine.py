"""Machine operations that the boosting kernels need and Numba lacks, in LLVM's portable terms."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir

from tightfit.core.jit import intrinsic, numba_types
from tightfit.trees.compiled import lean_jit

F = TypeVar("F", bound=Callable[..., Any])

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_PAIR = ir.VectorType(_WORD, 2)


def inner_jit(function: F) -> F:
    """`lean_jit` for kernels that only other kernels call. An entry from Python is slow to compile."""
    kernel = lean_jit(function)
    cast(Any, kernel).targetoptions["no_cpython_wrapper"] = True
    return kernel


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
        pair = builder.insert_element(_PAIR(ir.Undefined), arguments[2], _INT(0))
        pair = builder.insert_element(pair, arguments[3], _INT(1))
        builder.store(builder.add(builder.load(place, align=8), pair), place, align=8)

    return numba_types.void(words, *[numba_types.int64] * 3), emit


@intrinsic
def prefetch(_context: Any, array: Any, _index: Any) -> Any:
    """Start loading array[index] into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, _INT, _INT, _INT])
        place = builder.bitcast(_address(context, builder, signature, arguments), byte)
        hint = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(hint, [place, _INT(0), _INT(3), _INT(1)])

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
