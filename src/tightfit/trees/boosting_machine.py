"""Machine operations that the boosting kernels need and Numba lacks, in LLVM's portable terms."""

from typing import Any

from llvmlite import ir

from tightfit.core.jit import intrinsic, numba_types
from tightfit.numerics.machine import emit_prefetch

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_PAIR = ir.VectorType(_WORD, 2)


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
def read_word(_context: Any, codes: Any, _index: Any) -> Any:
    """The eight bytes from codes[index] on. Numba's machines all put the first one lowest."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(place, _WORD.as_pointer()), align=1)

    return numba_types.int64(codes, numba_types.int64), emit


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
