"""A time limit for SymPy calls, which can run for ever on a small input.

The work runs in the caller's thread. A watcher sleeps until the limit and then has the
interpreter raise an exception in that thread, so it needs no signal, works in any thread, and
leaves nothing running. One long operation in C, such as a huge product, is not cut short.
"""

import _thread
import ctypes
import gc
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import mpmath
from sympy.core.parameters import global_parameters

from tightfit.core.parameters import check_number
from tightfit.duality.formulas.regions import Unproven

T = TypeVar("T")
U = TypeVar("U")

# The interruption is repeated, in case a finaliser or a bare `except` swallowed it.
_REPEAT_SECONDS = 0.05


class Deadline:
    """One allowance of time that several steps share.

    Time spent waiting for a processor does not count, so that a busy machine proves no less.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._wall, self._processor = seconds, time.monotonic(), time.process_time()

    @property
    def left(self) -> float:
        """The seconds that remain."""
        # Other threads add to the processor time, so the wall clock caps it.
        spent = min(time.monotonic() - self._wall, time.process_time() - self._processor)
        return max(0.0, self._seconds - spent)

    def attempt(self, work: Callable[[], T], default: U, share: float = 1.0) -> T | U:
        """What `work()` returns within this share of the time left, or else `default`."""
        return attempt(share * self.left, work, default)


class _Interruption(BaseException):
    """Not an Exception, so that SymPy's own handlers let it through."""


class _Quiet:
    """Python reports an exception that lands in a finaliser or in a callback of its collector.

    Ours is repeated, so it is no news.
    """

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
    deadline, interrupt = Deadline(seconds), ctypes.pythonapi.PyThreadState_SetAsyncExc
    target, exception = ctypes.c_ulong(worker), ctypes.py_object(Expired)

    def watch() -> None:
        pause = seconds
        while not finished.acquire(timeout=min(pause, threading.TIMEOUT_MAX)):
            pause = max(deadline.left, _REPEAT_SECONDS)
            if deadline.left:
                continue
            if not isinstance(sys.unraisablehook, _Quiet):
                sys.unraisablehook = _Quiet(sys.unraisablehook)
            # No call lies between reading `running` and interrupting, so no thread switch does.
            if _can_be_interrupted(worker) and running:
                interrupt(target, exception)

    precision, evaluate = mpmath.mp.prec, global_parameters.evaluate
    finished.acquire()
    try:
        try:
            # Thread.start and join are Python code, which an outer limit could leave half done.
            _thread.start_new_thread(watch, ())
            return work()
        finally:
            running = False
            finished.release()
    except Expired:
        # SymPy may have been stopped between changing these and restoring them.
        mpmath.mp.prec, global_parameters.evaluate = precision, evaluate
        raise TimeoutError(f"the time limit of {seconds:g} s was reached") from None


def attempt(seconds: float, work: Callable[[], T], default: U) -> T | U:
    """What `work()` returns, or `default` if it takes longer than `seconds`."""
    try:
        return within(seconds, work)
    except TimeoutError:
        return default


def _can_be_interrupted(thread: int) -> bool:
    """Not in one of SymPy's lazy imports, which would leave a module half made, nor in `_Quiet`."""
    # Python 3.11 can deadlock if it collects garbage while it lists the frames.
    collecting = gc.isenabled()
    gc.disable()
    innermost = sys._current_frames().get(thread)
    if collecting:
        gc.enable()
    return innermost is not None and not any(
        frame.f_code is _Quiet.__call__.__code__
        or frame.f_code.co_filename.startswith("<frozen importlib")
        for frame, _ in traceback.walk_stack(innermost)
    )


def bounded(what: str, time_limit: float, work: Callable[[], T]) -> T:
    """What `work()` returns, or an error that says what was given up."""
    seconds = check_number("time_limit", time_limit, above=0)
    try:
        return within(seconds, work)
    except TimeoutError:
        raise TimeoutError(
            f"{what} took more than {seconds:g} s. Give the parameters values, or raise time_limit."
        ) from None
    except Unproven as error:
        raise Unproven(f"{what} was not found in closed form: {error}.") from None
    except RecursionError:
        raise Unproven(f"{what} led SymPy to formulas that are nested too deeply.") from None
