"""BLAS's thread count during a call, put back afterwards whatever other threads are doing.

MKL, and OpenBLAS built on OpenMP, keep a count for each thread. Other builds keep one for the
process, which calls that overlap have to share.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

# Numba calls SciPy's BLAS, which threadpoolctl misses unless it is loaded first.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Give BLAS `count` threads. Where the count is shared, the latest open request wins."""
    request, own = object(), _libraries().per_thread
    before = [library.get_num_threads() for library in own]
    try:
        _set_counts(own, [count] * len(own))
        _shared_limit.open(request, count)
        yield
    finally:
        _shared_limit.close(request)
        _set_counts(own, before)


def confine_this_thread() -> None:
    """Hold BLAS to one thread in a new worker, which does not inherit its creator's count."""
    for library in _libraries().per_thread:
        library.set_num_threads(1)


class _Libraries(NamedTuple):
    # A controller of no library, whose `limit` changes nothing.
    empty: Any
    per_thread: list[Any]
    shared: list[Any]


@cache
def _libraries() -> _Libraries:
    controller = ThreadpoolController().select(user_api="blas")
    per_thread = [
        library
        for library in controller.lib_controllers
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    shared = [library for library in controller.lib_controllers if library not in per_thread]
    return _Libraries(controller.select(user_api=[]), per_thread, shared)


def _set_counts(libraries: list[Any], counts: list[int]) -> bool:
    """Whether any count had to change."""
    changes = [
        (library, count)
        for library, count in zip(libraries, counts, strict=True)
        if library.get_num_threads() != count
    ]
    for library, count in changes:
        library.set_num_threads(count)
    return bool(changes)


class _SharedLimit:
    """The open requests of all threads, and the counts to restore after the last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The thread and the count of each open request, oldest first.
        self._requests: dict[object, tuple[int, int]] = {}
        self._original: list[int] | None = None

    def open(self, request: object, count: int) -> None:
        with self._lock:
            if self._original is None:
                self._original = [library.get_num_threads() for library in _libraries().shared]
            self._requests[request] = threading.get_ident(), count
            self._apply()

    def close(self, request: object) -> None:
        with self._lock:
            self._requests.pop(request, None)
            self._apply()

    def after_fork(self) -> None:
        """Only the forking thread lives on in a child, so no other will close its request."""
        self._lock = threading.Lock()
        survivor = threading.get_ident()
        self._requests = {key: held for key, held in self._requests.items() if held[0] == survivor}
        self._apply()

    def _apply(self) -> None:
        if self._original is None:
            return
        counts = self._original
        if self._requests:
            counts = [next(reversed(self._requests.values()))[1]] * len(counts)
        if _set_counts(_libraries().shared, counts):
            # threadpoolctl ignores every thread but the one that last set OpenBLAS's count, until
            # that thread leaves a `with` block. An empty one hands the control back.
            with _libraries().empty.limit():
                pass
        if not self._requests:
            self._original = None


_shared_limit = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_limit.after_fork)
