"""A clock that stands still while kernels compile."""

import threading
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

from numba.core import event

from tightfit.core.deadline import OutOfTimeError, check_deadline, current_deadline, time_limit

T = TypeVar("T")

_COMPILING = "numba:compiler_lock"


class WorkClock(event.Listener):
    """Within a `with` block, counts the seconds in which no thread compiles."""

    def __enter__(self) -> Self:
        self._lock, self._compilers = threading.Lock(), 0
        self._start = self._paused_at = time.monotonic()
        event.register(_COMPILING, self)
        return self

    def __exit__(self, *_: object) -> None:
        event.unregister(_COMPILING, self)

    def on_start(self, _: Any) -> None:
        with self._lock:
            if not self._compilers:
                self._paused_at = time.monotonic()
            self._compilers += 1

    def on_end(self, _: Any) -> None:
        with self._lock:
            if self._compilers == 1:
                self._start += time.monotonic() - self._paused_at
            self._compilers = max(0, self._compilers - 1)

    def now(self) -> float:
        """The seconds so far."""
        with self._lock:
            return (self._paused_at if self._compilers else time.monotonic()) - self._start

    def run_until(self, end: float, work: Callable[[], T]) -> T:
        """Raise OutOfTimeError soon after `end`. Work that compiling held up starts again."""
        while (seconds := end - self.now()) > 0:
            try:
                with time_limit(seconds):
                    return work()
            except OutOfTimeError:
                check_deadline(current_deadline())
        raise OutOfTimeError
