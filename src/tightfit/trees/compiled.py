"""What the tree kernels need beyond plain compilation."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir

from tightfit.core.jit import intrinsic, jit, numba_types
from tightfit.numerics.machine import internal, uncounted

F = TypeVar("F", bound=Callable[..., Any])


def lean_jit(function: F) -> F:
    """`jit` with no reference counting, for kernels that allocate nothing and return no array.

    Counting the references to a tuple of arrays costs more than splitting a small node.
    """
    return uncounted(jit(function))


def inner_jit(function: F) -> F:
    """`lean_jit` for a step that only kernels call. With no Python entry it compiles sooner."""
    return internal(lean_jit(function))


def inlined_jit(function: F) -> F:
    """`inner_jit` for a step so short that passing it tuples of arrays would cost as much."""
    kernel = inner_jit(function)
    cast(Any, kernel).targetoptions.update(forceinline=True)
    return kernel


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
