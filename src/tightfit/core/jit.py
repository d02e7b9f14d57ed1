"""The one home of Numba's decorator, its flags and its disk cache.

Kernels are serial and release the GIL; `tightfit.core.threads` runs them side by side.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

from tightfit.core.progress import announce_compiling

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def jit(function: F) -> F:
    """Compile with strict IEEE arithmetic. Checkers use nothing else."""
    return _compile(function, fastmath=False)


def fast_jit(function: F) -> F:
    """Compile with leave to reorder sums, so that they vectorise. For solvers only."""
    return _compile(function, fastmath=_FAST_MATH)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function of compiled code in LLVM's own terms."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


def _compile(function: F, fastmath: bool | set[str]) -> F:
    kernel = numba.njit(
        function, nogil=True, fastmath=fastmath, error_model="numpy", no_cfunc_wrapper=True
    )
    # Numba raises RuntimeError where no folder is writable; the kernel then compiles per process.
    with contextlib.suppress(RuntimeError):
        kernel._cache = _SourceKeyedCache(function)
    return cast(F, kernel)


class _SourceKeyedCache(FunctionCache):
    """Numba's cache watches only a kernel's own file; this one also watches what it calls."""

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        sources = sorted({_file_digest(__file__), *_sources_of(self._py_func, set())})
        digest = hashlib.sha256("\n".join(sources).encode()).hexdigest()
        return (*super()._index_key(sig, codegen), digest)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = super().load_overload(sig, target_context)
        if compiled is None:
            announce_compiling()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        # A full disk costs the next process a compilation; it should not cost this one its fit.
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


def _sources_of(function: Any, seen: set[Any]) -> set[str]:
    """Digests of the files, and values of the constants, that compile into `function`."""
    seen.add(function)
    sources = {_file_digest(function.__code__.co_filename)}
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        callee = getattr(value, "__wrapped__", None)
        if inspect.isfunction(callee) and callee not in seen:
            sources |= _sources_of(callee, seen)
        elif isinstance(value, int | float | tuple):
            sources.add(f"{name}={value!r}")
    return sources


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
