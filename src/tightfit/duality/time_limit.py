"""A time limit for SymPy calls, which can run for ever on a small input.

The work runs in the caller's thread. A watcher sleeps until the limit and then has the
interpreter raise an exception in that thread, so it needs no signal, works in any thread, and
leaves nothing running. One long operation in C, such as a huge product, is not cut short.
"""

import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import mpmath

T = TypeVar("T")
U = TypeVar("U")

# The interruption is repeated, in case a bare `except` swallowed it.
_REPEAT_SECONDS = 0.1


class _Interruption(BaseException):
    """Not an Exception, so that SymPy's own handlers let it through."""


class _Quiet:
    """Python reports an exception that lands in a finaliser. Ours is repeated, so it is no news."""

    def __init__(self, report: Callable[[Any], Any]) -> None:
        self.report = report

    def __call__(self, event: Any) -> None:
        if not issubclass(event.exc_type, _Interruption):
            self.report(event)


def within(seconds: float, work: Callable[[], T]) -> T:
    """What `work()` returns, or TimeoutError after `seconds`. Limits may be nested."""
    if seconds <= 0:
        raise TimeoutError("no time was left")

    class Expired(_Interruption):
        """One class for each call, so that a nested limit does not catch an outer one."""

    worker, running, finished = threading.get_ident(), True, threading.Lock()

    def watch() -> None:
        pause = min(seconds, threading.TIMEOUT_MAX)
        while not finished.acquire(timeout=pause):
            pause = _REPEAT_SECONDS
            if not isinstance(sys.unraisablehook, _Quiet):
                sys.unraisablehook = _Quiet(sys.unraisablehook)
            if not _is_importing(worker) and running:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(worker), ctypes.py_object(Expired)
                )

    watcher, precision = threading.Thread(target=watch, daemon=True), mpmath.mp.prec
    finished.acquire()
    try:
        try:
            watcher.start()
            return work()
        finally:
            running = False
            finished.release()
            watcher.join()
    except Expired:
        # SymPy may have been stopped between raising the precision and restoring it.
        mpmath.mp.prec = precision
        raise TimeoutError(f"the time limit of {seconds:g} s was reached") from None


def attempt(seconds: float, work: Callable[[], T], default: U) -> T | U:
    """What `work()` returns, or `default` if it takes longer than `seconds`."""
    try:
        return within(seconds, work)
    except TimeoutError:
        return default


class Deadline:
    """One allowance of time that several steps share."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        """The seconds that remain."""
        return max(0.0, self._end - time.monotonic())

    def attempt(self, work: Callable[[], T], default: U, share: float = 1.0) -> T | U:
        """What `work()` returns within this share of the time left, or else `default`."""
        return attempt(share * self.left, work, default)


def _is_importing(thread: int) -> bool:
    """SymPy imports lazily, and an interrupted import can leave a module half made."""
    stack = traceback.walk_stack(sys._current_frames()[thread])
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in stack)
