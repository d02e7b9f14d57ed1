"""A time after which a fit gives up. Solvers notice it between pieces of work."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


class OutOfTimeError(Exception):
    """The work was stopped at its deadline."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Fits that this thread starts meanwhile raise OutOfTimeError soon after `seconds`."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def current_deadline() -> float:
    """This thread's deadline, on the clock of `time.monotonic`."""
    return _deadline.get()


def check_deadline(deadline: float) -> None:
    """Raise OutOfTimeError if `deadline` has passed."""
    if time.monotonic() > deadline:
        raise OutOfTimeError
