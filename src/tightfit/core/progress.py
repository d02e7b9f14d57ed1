"""Progress on standard error for `verbose=True`, and notice of one-off compilation."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tightfit.core.deadline import check_deadline, current_deadline

_SECONDS_BETWEEN_LINES = 0.5

_compile_listeners: list[Callable[[], None]] = []


class Progress:
    """Prints a fit's state as plain lines, at most two a second. Silent unless `verbose`."""

    def __init__(self, title: str = "", verbose: bool | int = False) -> None:
        self._title = title
        self._verbose = bool(verbose)
        self._started = time.monotonic()
        self._next_line = self._started

    def update(self, state: str) -> None:
        """Show `state`, unless a line was printed a moment ago. Any thread may call it.

        Solvers call this between steps, so it is also where they meet the caller's deadline.
        """
        check_deadline(current_deadline())
        if self._verbose and time.monotonic() >= self._next_line:
            self.say(state)

    def say(self, state: object) -> None:
        """Show `state` now."""
        if self._verbose:
            now = time.monotonic()
            self._next_line = now + _SECONDS_BETWEEN_LINES
            sys.stderr.write(f"[{self._title} {now - self._started:.1f} s] {state}\n")


def printable(text: str) -> str:
    """`text`, with escapes for what standard output cannot encode, so that `print` never raises."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def on_compiling(listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener` whenever a kernel is not in the disk cache and has to be compiled."""
    _compile_listeners.append(listener)
    try:
        yield
    finally:
        _compile_listeners.remove(listener)


def announce_compiling() -> None:
    """Tell the listeners that a kernel is about to be compiled."""
    for listener in tuple(_compile_listeners):
        listener()
