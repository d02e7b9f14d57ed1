"""Lagrange multipliers, KKT conditions and duals for your own problem."""

from typing import TYPE_CHECKING, Any

from tightfit.core import names as _names

if TYPE_CHECKING:
    from tightfit.duality.callables import check_callables as check_callables
    from tightfit.duality.fenchel import fenchel_dual as fenchel_dual
    from tightfit.duality.functions import conjugate as conjugate
    from tightfit.duality.matrices import check_linear_program as check_linear_program
    from tightfit.duality.matrices import check_quadratic_program as check_quadratic_program
    from tightfit.duality.problem import Problem as Problem
    from tightfit.duality.solving import Solution as Solution
    from tightfit.duality.tokens import ParseError as ParseError

# Names load lazily, so that checking matrices does not wait for SymPy.
_MODULES = {
    "ParseError": "tokens",
    "Problem": "problem",
    "Solution": "solving",
    "check_callables": "callables",
    "check_linear_program": "matrices",
    "check_quadratic_program": "matrices",
    "conjugate": "functions",
    "fenchel_dual": "fenchel",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    return _names.resolve_in(__name__, _MODULES, name)


def __dir__() -> list[str]:
    return __all__
