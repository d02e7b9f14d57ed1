"""A program without parameters, ready to be evaluated."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.formulas.convexity import Bounds, degree, implied_bounds, narrowed
from tightfit.duality.formulas.derivatives import (
    FLOATS,
    Arithmetic,
    Evaluation,
    Jet,
    enclosed,
    gradients,
    hessian,
)
from tightfit.duality.formulas.intervals import iv, vector
from tightfit.duality.formulas.program import Constraint, Expr, Program, Symbol
from tightfit.duality.formulas.regions import NONZERO, Region, domain_of

ExactPoint = tuple[Expr, ...]


class Local(NamedTuple):
    """The objective and the constraints at a point or over a box, with their derivatives."""

    objective: Any
    gradient: Array
    values: Array
    jacobian: Array
    jets: list[Jet]

    def hessian(self, multipliers: Iterable[Any]) -> Array:
        """The Lagrangian's."""
        kind = object if self.gradient.dtype == object else float
        return hessian(self.jets, [1, *multipliers], len(self.gradient), kind)


class StandardForm:
    """minimise f subject to c ≤ 0, or c = 0 where `equality`."""

    def __init__(self, program: Program) -> None:
        self.program, self.variables, self.n = program, program.variables, len(program.variables)
        self.objective = program.objective
        self.functions = tuple(item.function for item in program.constraints)
        self.equality = np.array([item.equality for item in program.constraints], dtype=bool)
        self.linear = np.array([degree(c, self.variables) <= 1 for c in self.functions], dtype=bool)

    def at(self, numbers: Arithmetic, point: Iterable[Any], order: int) -> Local:
        """Everything up to derivatives of this order. Raises `Undefined`."""
        evaluation = Evaluation(numbers, self.variables, point, order)
        jets = [evaluation.of(formula) for formula in (self.objective, *self.functions)]
        kind = float if numbers is FLOATS else object
        rows = gradients(jets, self.n, kind)
        values: Array = np.array([jet.value for jet in jets[1:]], dtype=kind)
        return Local(jets[0].value, rows[0], values, rows[1:], jets)

    def by_symbol(self, point: Iterable[Expr]) -> dict[Symbol, Expr]:
        """An exact point, for substitution."""
        return dict(zip(self.variables, point, strict=True))

    def lagrangian(self, multipliers: Iterable[Expr]) -> Expr:
        """L for these multipliers."""
        terms = (weight * c for weight, c in zip(multipliers, self.functions, strict=True))
        return sp.Add(self.objective, *terms)

    @cached_property
    def bounds(self) -> Bounds:
        """A box that holds every feasible point."""
        inside = [-edge.formula for edge in self.domain if edge.allowed != NONZERO]
        return narrowed(implied_bounds(self.program), inside)

    @cached_property
    def domain(self) -> Region:
        """Where the formulas have real values."""
        return domain_of(sp.Tuple(self.objective, *self.functions))

    @cached_property
    def box(self) -> Array:
        """The same in intervals. Crossed bounds, which leave no point, are put in order."""
        ends = ([enclosed(end) for end in self.bounds[x]] for x in self.variables)
        return vector(iv.mpf([min(low.a, high.a), max(low.b, high.b)]) for low, high in ends)

    def idle(self, chosen: Array) -> Array:
        """The positions of variables that are in neither f nor the chosen constraints."""
        used = sp.Tuple(self.objective, *compress(self.functions, chosen)).free_symbols
        return np.flatnonzero([x not in used for x in self.variables])

    def without_repeats(self, chosen: Array) -> Array:
        """The chosen constraints, less linear ones whose gradient is exactly a mix of others'."""
        flat = np.flatnonzero(chosen & self.linear)
        slopes = self.slopes([self.functions[i] for i in flat])
        kept = chosen & ~self.linear
        kept[flat[list(slopes.T.rref()[1])]] = True
        return np.asarray(kept)

    def slopes(self, linear: Sequence[Expr]) -> Expr:
        """The exact gradients of linear formulas, as rows."""
        entries = [c.diff(x) if x in c.free_symbols else 0 for c in linear for x in self.variables]
        return sp.Matrix(len(linear), self.n, entries)

    def on_planes(self, chosen: Array) -> dict[Symbol, Expr]:
        """Some variables in terms of the others, where the chosen linear constraints are zero."""
        planes = [sp.expand(self.functions[i]) for i in np.flatnonzero(chosen & self.linear)]
        found = sp.linsolve(planes, self.variables) if planes else ()
        return self.by_symbol(next(iter(found), self.variables))


def box_of(point: Iterable[Expr]) -> Array:
    """A narrow box that holds an exact point."""
    return vector(map(enclosed, point))


def scale_of(x: Array) -> Array:
    """What a distance along each variable is measured against."""
    return np.asarray(np.maximum(1.0, np.abs(x)))


def lifted(program: Program) -> tuple[Program, dict[Symbol, Expr]]:
    """An equivalent program, and what each new variable stands for.

    Where a smaller max(a, b) never hurts, it becomes t with t ≥ a and t ≥ b. The new variables
    and constraints follow the old ones.
    """
    meanings: dict[Symbol, Expr] = {}
    while kink := next((k for k in _outermost_first(program) if _is_monotone(program, k)), None):
        t, side = sp.Dummy("t", real=True), -1 if isinstance(kink, sp.Min) else 1
        meanings[t] = kink
        pieces = [kink.args[0], -kink.args[0]] if isinstance(kink, sp.Abs) else kink.args
        kept = [replace(c, function=c.function.xreplace({kink: t})) for c in program.constraints]
        added = [at_most_zero(side * (piece - t)) for piece in pieces]
        program = replace(
            program,
            objective=program.objective.xreplace({kink: t}),
            constraints=(*kept, *added),
            variables=(*program.variables, t),
        )
    return program, meanings


def at_most_zero(function: Expr) -> Constraint:
    """The constraint function ≤ 0, with a multiplier of its own."""
    return Constraint(function, False, sp.Dummy("λ", real=True), sp.Le(function, 0, evaluate=False))


def _outermost_first(program: Program) -> list[Expr]:
    formulas = sp.Tuple(program.objective, *(item.function for item in program.constraints))
    found = [kink for kink in formulas.atoms(sp.Abs, sp.Max, sp.Min) if kink.free_symbols]
    return sorted(found, key=lambda kink: (-sp.count_ops(kink), str(kink)))


def _is_monotone(program: Program, kink: Expr) -> bool:
    if any(item.function.has(kink) for item in program.equalities):
        return False
    side = -1 if isinstance(kink, sp.Min) else 1
    t = sp.Dummy(nonnegative=True) if side > 0 and kink.is_nonnegative else sp.Dummy(real=True)
    for formula in (program.objective, *(item.function for item in program.inequalities)):
        changed = formula.xreplace({kink: t})
        # A slack t must not reach where the formula itself has no value.
        edges = [p for p in changed.atoms(sp.Pow) if not (p.exp.is_Integer and p.exp > 0)]
        edges = [p for p in [*edges, *changed.atoms(sp.log)] if not p.args[0].is_positive]
        if any(p.has(t) for p in [*edges, *changed.atoms(sp.tan)]):
            return False
        if not (side * changed.diff(t)).is_nonnegative:
            return False
    return True
