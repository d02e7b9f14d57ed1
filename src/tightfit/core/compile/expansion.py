"""Steps of a kernel that are compiled only as part of it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def expanded(function: F) -> F:
    """For a step with one or two callers in its own file, whose options it takes.

    Numba optimises a function again, with all that it calls, at each level of a chain of calls.
    Copying the step's body into its caller saves a level.
    """
    return cast(F, numba.njit(function, inline="always"))
