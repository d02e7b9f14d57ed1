"""How a derivation that a user asked for is kept from running on."""

from collections.abc import Callable
from typing import TypeVar

from tightfit.core.parameters import check_number
from tightfit.duality.regions import Unproven
from tightfit.duality.time_limit import within

T = TypeVar("T")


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
