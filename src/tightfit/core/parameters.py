"""Checks of constructor parameters. Each error gives the name, what is allowed and what came."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

import numpy as np

T = TypeVar("T")


def refuse(name: str, allowed: str, value: object) -> NoReturn:
    """Raise the standard error for a bad parameter."""
    raise ValueError(f"{name} must be {allowed}; got {value!r}.")


def check_number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    allow_inf: bool = False,
) -> float:
    """`value` as a float, if it lies in the range."""
    if (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and (math.isfinite(value) or (allow_inf and float(value) == math.inf))
        and (above is None or float(value) > above)
        and (at_least is None or float(value) >= at_least)
        and (at_most is None or float(value) <= at_most)
    ):
        return float(value)
    limits = {"above": above, "at least": at_least, "at most": at_most}
    words = " and ".join(f"{word} {limit:g}" for word, limit in limits.items() if limit is not None)
    refuse(name, f"a {'' if allow_inf else 'finite '}number {words}".rstrip(), value)


def check_integer(name: str, value: Any, *, at_least: int) -> int:
    """`value` as an int, if it is a whole number in range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < at_least:
        refuse(name, f"an integer of at least {at_least}", value)
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    """`value`, if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        refuse(name, "True or False", value)
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[T]) -> T:
    """`value`, if it is one of `choices`."""
    for choice in choices:
        if isinstance(value, type(choice)) and value == choice:
            return choice
    refuse(name, "one of " + ", ".join(map(repr, choices)), value)


def check_max_iter(value: Any, default: int) -> int:
    """The iteration limit, where -1 and None stand for the model's `default`."""
    if value is None or (isinstance(value, Integral) and int(value) == -1):
        return default
    return check_integer("max_iter", value, at_least=0)


def check_tol(value: Any) -> float:
    """The bound that a certificate's value has to reach."""
    return check_number("tol", value, above=0)
