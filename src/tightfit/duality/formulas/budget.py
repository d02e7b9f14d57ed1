"""A limit on work, which is counted in steps and never read from a clock.

SymPy cannot be stopped once it is called, so each call is paid for first, by the size of its input.
The count depends on the problem alone, and a slow or busy machine proves what a fast one does.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

from tightfit.core.parameters import check_number

T = TypeVar("T")
U = TypeVar("U")

# The rate at which a `time_limit` becomes steps. An ordinary processor is about this fast.
STEPS_PER_SECOND = 100_000


class Unproven(ValueError):
    """Something that the answer depends on could not be established."""


@dataclass
class _Budget:
    left: float
    raises: bool
    results: dict[Any, Any] = field(default_factory=dict)


_current: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def budget(seconds: float, *, raises: bool = True) -> Iterator[None]:
    """Allow this much work. An enclosing budget is charged with what was done.

    Unless it `raises`, it only counts: the work goes on, and optional attempts get nothing.
    """
    outer, steps = _current.get(), min(seconds * STEPS_PER_SECOND, 1e15)
    inner = _Budget(steps, raises, outer.results if outer else {})
    token = _current.set(inner)
    try:
        yield
    finally:
        _current.reset(token)
        if outer:
            outer.left -= steps - inner.left


def spend(steps: float) -> None:
    """Pay for work. Raises TimeoutError if the budget does not cover it."""
    if current := _current.get():
        if current.raises and steps > current.left:
            raise TimeoutError
        current.left -= steps


def seconds_left() -> float:
    """What remains of the budget, in the unit of `time_limit`."""
    current = _current.get()
    return max(0.0, current.left / STEPS_PER_SECOND) if current else math.inf


def attempt(work: Callable[[], T], default: U, share: float = 1.0, at_least: float = 0.0) -> T | U:
    """What `work()` returns within a share of what is left; `default` if it gives up."""
    try:
        with budget(max(at_least, share * seconds_left())):
            spend(1)
            return work()
    except (TimeoutError, Unproven, RecursionError):
        return default


@contextmanager
def derivation(what: str, time_limit: float) -> Iterator[None]:
    """A budget for a derivation that a user asked for. Its errors say what was given up."""
    seconds = check_number("time_limit", time_limit, above=0)
    try:
        with budget(seconds):
            yield
    except TimeoutError:
        advice = "Give the parameters values, or raise time_limit."
        raise TimeoutError(f"{what} needs more than {seconds:g} s of work. {advice}") from None
    except Unproven as error:
        raise Unproven(f"{what} was not found in closed form: {error}.") from None
    except RecursionError:
        raise Unproven(f"{what} led SymPy to formulas that are nested too deeply.") from None


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """A cache that ends with the budget. A lasting one would let earlier calls change a verdict."""

    @wraps(function)
    def cached(*arguments: Any) -> Any:
        results = current.results if (current := _current.get()) else {}
        if (function, arguments) not in results:
            results[function, arguments] = function(*arguments)
        return results[function, arguments]

    return cached
