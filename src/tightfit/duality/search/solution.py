"""What `Problem.solve` returns."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.display import Line, Printable, line
from tightfit.duality.formulas.program import Program
from tightfit.proof.certificate import Certificate

_LONGEST_SHOWN = 60


@dataclass(frozen=True)
class ExactSolution:
    """The same figures as SymPy numbers. `multipliers` is None where there are none."""

    x: dict[str, Expr]
    value: Expr
    multipliers: tuple[Expr, ...] | None


@dataclass(frozen=True, repr=False)
class Solution(Printable):
    """The best point that was found, and what is proven about it.

    Attributes
    ----------
    status : str
        "global minimum", "local minimum", "infeasible", "unbounded" or "inconclusive".
    x : dict of float
        By name. Empty where there is no point to give. NaN for a variable that a Wolfe dual
        leaves undetermined.
    value : float
        The objective as it was written. Infinite, or NaN, where there is no point.
    multipliers : tuple of float
        In the order of the constraints. NaN where none exist.
    certificate : Certificate
    exact : ExactSolution or None
        `x`, `value` and `multipliers` in closed form, where that was found.
    """

    status: str
    x: dict[str, float]
    value: float
    multipliers: tuple[float, ...]
    certificate: Certificate
    exact: ExactSolution | None
    _program: Program = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values. NaN and infinities become None, and exact numbers text."""
        exact = self.exact and {
            "x": {name: str(value) for name, value in self.exact.x.items()},
            "value": str(self.exact.value),
            "multipliers": self.exact.multipliers and [*map(str, self.exact.multipliers)],
        }
        return {
            "status": self.status,
            "x": {name: _finite(value) for name, value in self.x.items()},
            "value": _finite(self.value),
            "multipliers": [*map(_finite, self.multipliers)],
            "exact": exact,
            "certificate": self.certificate.to_dict(),
        }

    def _without(self, names: list[str]) -> "Solution":
        """A solution of a Wolfe dual that is none of its primal, with these variables left open."""
        note = "Only the multipliers are the dual's answer: the rest need not solve the primal."
        exact = self.exact and replace(self.exact, x=self.exact.x | dict.fromkeys(names, sp.nan))
        x = self.x | dict.fromkeys(names, math.nan)
        return replace(self, x=x, exact=exact, certificate=self.certificate._with(note=note))

    def _lines(self) -> list[Line]:
        program, exact = self._program, self.exact
        status = self.status.replace("minimum", "maximum") if program.maximize else self.status
        lines = [line(status.capitalize())]
        if self.x:
            point = _named(program.variables, self.x.values(), exact.x.values() if exact else None)
            lines += [point, line("value ", *_shown(self.value, exact.value if exact else None))]
        if self.multipliers and not any(map(math.isnan, self.multipliers)):
            weights = exact.multipliers if exact else None
            lines.append(_named(program.multipliers, self.multipliers, weights))
        return [*lines, line(repr(self.certificate))]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _named(names: Iterable[Symbol], values: Iterable[float], exact: Iterable[Expr] | None) -> Line:
    parts: list[Any] = []
    closed = iter(exact or ())
    for name, value in zip(names, values, strict=True):
        parts += [", ", name, " = ", *_shown(value, next(closed, None))]
    return line(*parts[1:])


def _shown(value: float, exact: Expr | None) -> list[Any]:
    if math.isnan(value):
        return ["undetermined"]
    if exact is None or len(str(exact)) > _LONGEST_SHOWN:
        return [f"{value:.10g}"]
    return [exact] if exact.is_Integer else [exact, f" ({value:.10g})"]
