"""Rules for parameters. Each error gives the name, what is allowed and what came.

An estimator lists its rules in `_parameter_rules`; a function calls the `check_*` helpers.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    """The values that a parameter may have. `first | second` allows those of either."""

    allowed: str
    accepts: Callable[[Any], Any]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.allowed}, or {other.allowed}",
            lambda value: self.accepts(value) or other.accepts(value),
        )

    def check(self, name: str, value: T) -> T:
        """`value`, if it is allowed."""
        if not self.accepts(value):
            refuse(name, self.allowed, value)
        return value


class ParameterError(ValueError, TypeError):
    """scikit-learn's error for a bad parameter is both, so a handler of either catches this."""


def refuse(name: str, allowed: str, value: object) -> NoReturn:
    """Raise the standard error for a bad parameter."""
    raise ParameterError(f"{name} must be {allowed}; got {value!r}.")


def number(
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
    allow_inf: bool = False,
) -> Rule:
    """A real number in this range."""

    def accepts(value: Any) -> bool:
        return (
            isinstance(value, Real)
            and not isinstance(value, bool)
            and (math.isfinite(value) or (allow_inf and float(value) == math.inf))
            and (above is None or float(value) > above)
            and (at_least is None or float(value) >= at_least)
            and (below is None or float(value) < below)
            and (at_most is None or float(value) <= at_most)
        )

    limits = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    words = " and ".join(f"{word} {limit:g}" for word, limit in limits.items() if limit is not None)
    return Rule(f"a {'' if allow_inf else 'finite '}number {words}".rstrip(), accepts)


def integer(*, at_least: int, at_most: float = math.inf) -> Rule:
    """A whole number in this range."""
    limit = "" if at_most == math.inf else f" and at most {at_most:,}"
    return Rule(
        f"an integer of at least {at_least}{limit}",
        lambda value: _is_integer(value) and at_least <= value <= at_most,
    )


def choice(*choices: Any) -> Rule:
    """One of these values, and of its type: 1 does not stand for True."""

    def accepts(value: Any) -> bool:
        for option in choices:
            alike = _is_integer(value) if type(option) is int else isinstance(value, type(option))
            if alike and value == option:
                return True
        return False

    words = "one of " * (len(choices) > 1) + ", ".join(map(repr, choices))
    return Rule(words, accepts)


def _is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


NONE = choice(None)
FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
POSITIVE = number(above=0)
NON_NEGATIVE = number(at_least=0)
COUNT = integer(at_least=1)
# -1 and None stand for the model's own default.
MAX_ITER = integer(at_least=0) | choice(-1, None)
N_JOBS = Rule(
    "None or an integer other than 0",
    lambda value: value is None or (isinstance(value, Integral) and value != 0),
)
SEED = Rule(
    "None, an integer of at least 0, a RandomState or a Generator",
    lambda value: (
        value is None
        or isinstance(value, np.random.RandomState | np.random.Generator)
        or (isinstance(value, Integral) and int(value) >= 0)
    ),
)

# These names mean the same in every estimator, so none has to list them.
COMMON_RULES = {"fit_intercept": FLAG, "n_jobs": N_JOBS, "random_state": SEED, "warm_start": FLAG}


def check_number(name: str, value: Any, **limits: Any) -> float:
    """`value` as a float, if it lies within the `limits` of `number`."""
    return float(number(**limits).check(name, value))


def check_integer(name: str, value: Any, *, at_least: int) -> int:
    """`value` as an int, if it is a whole number in range."""
    return int(integer(at_least=at_least).check(name, value))


def check_flag(name: str, value: Any) -> bool:
    """`value`, if it is True or False."""
    return bool(FLAG.check(name, value))


def check_choice(name: str, value: Any, choices: Collection[T]) -> T:
    """`value`, if it is one of `choices`."""
    chosen: T = choice(*choices).check(name, value)
    return chosen


def check_max_iter(value: Any, default: int) -> int:
    """The iteration limit, where -1 and None stand for the model's `default`."""
    return default if MAX_ITER.check("max_iter", value) in (None, -1) else int(value)


def check_tol(value: Any) -> float:
    """The bound that a certificate's value has to reach."""
    return float(POSITIVE.check("tol", value))
