"""The one decorator that compiles a function.

Kernels are serial and release the GIL; `tightfit.core.threads` runs them side by side.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast, overload

import numba

from tightfit.core.compile.cache import SourceKeyedCache, file_digest

F = TypeVar("F", bound=Callable[..., Any])

# For the signatures of intrinsics.
numba_types = numba.types

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


@overload
def jit(function: F, /) -> F: ...
@overload
def jit(
    *, fast: bool = ..., internal: bool = ..., allocates: bool = ..., inline: bool = ...
) -> Callable[[F], F]: ...
def jit(
    function: Any = None,
    /,
    *,
    fast: bool = False,
    internal: bool = False,
    allocates: bool = True,
    inline: bool = False,
) -> Any:
    """Compile a function, by default with the strict IEEE arithmetic that checkers need.

    Parameters
    ----------
    fast : bool
        Sums may be reordered, so that they vectorise. For solvers only.
    internal : bool
        Only compiled code calls it. With no way in from Python, it compiles sooner.
    allocates : bool
        False leaves out reference counts, on which threads would contend. The function can then
        neither make nor return an array.
    inline : bool
        Copy it into its callers, where passing its arguments would cost as much as its work.
    """
    if function is None:
        return partial(jit, fast=fast, internal=internal, allocates=allocates, inline=inline)
    kernel = numba.njit(
        function,
        nogil=True,
        fastmath=fast and _FAST_MATH,
        error_model="numpy",
        forceinline=inline,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=internal,
        # Left unsaid, this is inherited from the kernel that calls it.
        **({} if allocates else {"_nrt": False}),
    )
    file_digest(function.__code__.co_filename)
    # Numba raises RuntimeError for a function with no file, which then compiles per process.
    with contextlib.suppress(RuntimeError):
        kernel._cache = SourceKeyedCache(function)
    return kernel


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function of compiled code in LLVM's own terms."""
    file_digest(definition.__code__.co_filename)
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))
