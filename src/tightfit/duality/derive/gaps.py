"""Weak and strong duality: the primal and the dual solved side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from tightfit.duality.derive.cases import is_convex_program
from tightfit.duality.derive.duals import ExtendedFunction, dual_function, supremum_program
from tightfit.duality.derive.pieces import Piece, main_pieces
from tightfit.duality.formulas import Expr
from tightfit.duality.formulas.algebra import simplify
from tightfit.duality.formulas.budget import seconds_left
from tightfit.duality.formulas.display import Line, Printable, line
from tightfit.duality.formulas.program import Program
from tightfit.duality.search.solution import Solution
from tightfit.duality.search.solver import solve

# What each solve may spend on exact methods before it turns to numbers.
_EXACT_SECONDS = 5.0
_ANSWERS = {True: "holds", False: "fails", None: "is not decided"}


@dataclass(frozen=True, repr=False)
class DualityGap(Printable):
    """The two optimal values and their distance. What is not established is NaN or None.

    `weak` says that the dual does not pass the primal, and `strong` that the two are equal.
    """

    primal: float
    dual: float
    gap: float
    weak: bool | None
    strong: bool | None
    reason: str

    def _lines(self) -> list[Line]:
        values = f"Primal value {self.primal:.10g}, dual value {self.dual:.10g}"
        return [
            line(f"{values}, gap {self.gap:.6g}."),
            line(f"Weak duality {_ANSWERS[self.weak]}."),
            line(f"Strong duality {_ANSWERS[self.strong]}: {self.reason}."),
        ]


class _Value(NamedTuple):
    """What a feasible point reaches, and whether nothing is better. A Float is approximate."""

    number: Expr
    best: bool


_UNKNOWN = _Value(sp.nan, best=False)


def lagrange_gap(program: Program, tol: float) -> DualityGap:
    """Compare a program without parameters with its Lagrange dual."""
    solution = _solve(program, tol)
    primal, sign = _value(program, solution), program.sense
    if solution.status == "unbounded":
        return _report(primal, primal, sign, tol)
    has_multipliers = all(map(math.isfinite, solution.multipliers))
    if solution.certificate.ok and has_multipliers and is_convex_program(program):
        reason = "the problem is convex and has a KKT point, whose multipliers solve the dual"
        return DualityGap(solution.value, solution.value, 0.0, True, True, reason)
    function = dual_function(program)
    if solution.exact is not None and solution.exact.multipliers is not None:
        reached = _Value(sign * function(solution.exact.multipliers), best=True)
        if simplify(reached.number - primal.number) == 0:
            return _report(primal, reached, sign, tol)
    return _report(primal, _maximum(program, function, tol), sign, tol)


def compare(primal: Program, dual: Program, tol: float) -> DualityGap:
    """Compare a program that minimises with a dual that maximises."""
    values = [_value(program, _solve(program, tol)) for program in (primal, dual)]
    return _report(values[0], values[1], 1, tol)


def _solve(program: Program, tol: float) -> Solution:
    return solve(program, None, tol, min(_EXACT_SECONDS, seconds_left() / 4))


def _value(program: Program, solution: Solution) -> _Value:
    worst = -sp.oo if program.maximize else sp.oo
    if solution.status in ("infeasible", "unbounded"):
        return _Value(worst if solution.status == "infeasible" else -worst, best=True)
    if not solution.certificate.ok:
        return _UNKNOWN
    number = sp.Float(solution.value) if solution.exact is None else solution.exact.value
    return _Value(number, best=solution.status == "global minimum")


def _maximum(program: Program, function: ExtendedFunction, tol: float) -> _Value:
    """The dual's optimum, in the sense of the objective as it was written."""
    sign = program.sense
    if not function.variables:
        return _Value(sign * function(), best=True)

    def maxima(pieces: Sequence[Piece]) -> list[_Value]:
        duals = (supremum_program(piece, function.variables, ()) for piece in pieces)
        return [_value(dual, _solve(dual, tol)) for dual in duals]

    main = main_pieces(function._pieces, function.variables)
    values = maxima(main)
    # The dual function is concave, so with one formula a local maximum is global.
    best = _UNKNOWN not in values and (len(values) == 1 or all(value.best for value in values))
    if _UNKNOWN in values:
        # A formula may be singular on the edge where the maximum lies; the edge has its own.
        values += maxima([piece for piece in function._pieces if piece not in main])
    known = [value.number for value in values if value is not _UNKNOWN]
    return _Value(sign * max(known, default=-sp.oo if best else sp.nan), best)


def _report(primal: _Value, dual: _Value, sign: int, tol: float) -> DualityGap:
    p, d = float(primal.number), float(dual.number)
    if math.isnan(p) or math.isnan(d):
        reason = f"no optimum of the {'primal' if math.isnan(p) else 'dual'} was certified"
        return DualityGap(p, d, math.nan, None, None, reason)
    gap = sp.S.Zero if primal.number == dual.number else sign * (primal.number - dual.number)
    gap = simplify(gap)
    exact = math.isinf(p) or math.isinf(d) or not sp.Tuple(primal.number, dual.number).has(sp.Float)
    size = 0.0 if exact else max(abs(p), abs(d))
    # Near zero, rounding alone could open a gap that is large beside both values.
    rounding = 0.0 if exact else tol * max(size, 1.0)
    if abs(gap) <= tol * size:
        reason = "the values are equal" if exact else f"the values agree to a relative {tol:g}"
        return DualityGap(p, d, float(gap), True, True, reason)
    if gap > rounding and primal.best and dual.best:
        return DualityGap(p, d, float(gap), True, False, "both values are optimal, and they differ")
    reason = "better points might close the gap"
    return DualityGap(p, d, float(gap), bool(gap >= -rounding), None, reason)
