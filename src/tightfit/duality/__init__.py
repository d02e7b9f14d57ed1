"""Lagrange multipliers, KKT conditions and duals for your own problem."""

from typing import TYPE_CHECKING, Any

from tightfit.core import names as _names

if TYPE_CHECKING:
    from tightfit.duality.derive.duals import conjugate as conjugate
    from tightfit.duality.derive.fenchel import fenchel_dual as fenchel_dual
    from tightfit.duality.formulas.tokens import ParseError as ParseError
    from tightfit.duality.interface import Problem as Problem
    from tightfit.duality.numeric.callables import check_callables as check_callables
    from tightfit.duality.numeric.matrices import check_linear_program as check_linear_program
    from tightfit.duality.numeric.matrices import check_quadratic_program as check_quadratic_program
    from tightfit.duality.search.solution import Solution as Solution

# Names load lazily, so that checking matrices does not wait for SymPy.
_MODULES = {
    "ParseError": "formulas.tokens",
    "Problem": "interface",
    "Solution": "search.solution",
    "check_callables": "numeric.callables",
    "check_linear_program": "numeric.matrices",
    "check_quadratic_program": "numeric.matrices",
    "conjugate": "derive.duals",
    "fenchel_dual": "derive.fenchel",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    return _names.resolve_in(__name__, _MODULES, name)


def __dir__() -> list[str]:
    return __all__
