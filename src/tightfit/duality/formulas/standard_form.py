"""A program without parameters, ready to be evaluated, and the points that it is evaluated at."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.formulas import ExactPoint, Expr, Symbol, algebra, derivatives
from tightfit.duality.formulas.budget import spend
from tightfit.duality.formulas.convexity import UNBOUNDED, Ranges, degree, narrowed
from tightfit.duality.formulas.domains import NONZERO, OddRoot
from tightfit.duality.formulas.intervals import iv, vector
from tightfit.duality.formulas.program import Constraint, Program, at_most_zero


class Derivatives(NamedTuple):
    """The objective and the constraints at a point or over a box, with their derivatives."""

    objective: Any
    gradient: Array
    values: Array
    jacobian: Array
    jets: list[derivatives.Jet]

    def hessian(self, multipliers: Iterable[Any]) -> Array:
        """The Lagrangian's."""
        matrix: Array = np.zeros((len(self.gradient),) * 2, self.gradient.dtype)
        for weight, jet in zip([1, *multipliers], self.jets, strict=True):
            for place, entry in jet.hessian.items():
                matrix[place] += weight * entry
        return matrix


class StandardForm:
    """minimise f subject to c ≤ 0, or c = 0 where `equality`."""

    def __init__(self, program: Program) -> None:
        self.program, self.variables, self.n = program, program.variables, len(program.variables)
        self.objective = program.objective
        self.functions = tuple(item.function for item in program.constraints)
        self.equality = np.array([item.equality for item in program.constraints], dtype=bool)
        # Every constraint as c ≤ 0, so that an equality comes twice.
        self.one_sided = (*self.functions, *(-item.function for item in program.equalities))
        self.linear = np.array([degree(c, self.variables) <= 1 for c in self.functions], dtype=bool)

    def at(self, numbers: derivatives.Arithmetic, point: Iterable[Any], order: int) -> Derivatives:
        """Everything up to derivatives of this order. Raises `Undefined`."""
        evaluation = derivatives.Evaluator(numbers, self.variables, point, order)
        jets = [evaluation.of(formula) for formula in self.program.formulas]
        kind = float if numbers is derivatives.FLOATS else object
        rows: Array = np.zeros((len(jets), self.n), kind)
        for i, jet in enumerate(jets):
            for j, entry in jet.gradient.items():
                rows[i, j] = entry
        values: Array = np.array([jet.value for jet in jets[1:]], dtype=kind)
        return Derivatives(jets[0].value, rows[0], values, rows[1:], jets)

    def by_symbol(self, point: Iterable[Expr]) -> dict[Symbol, Expr]:
        """An exact point, for substitution."""
        return dict(zip(self.variables, point, strict=True))

    def lagrangian(self, multipliers: Iterable[Expr]) -> Expr:
        """L for these multipliers."""
        terms = (weight * c for weight, c in zip(multipliers, self.functions, strict=True))
        return sp.Add(self.objective, *terms)

    @cached_property
    def bounds(self) -> Ranges:
        """A box that holds every feasible point, from the linear constraints and the domain."""
        inside = [-edge.formula for edge in self.program.domain if edge.allowed != NONZERO]
        return narrowed(narrowed(dict.fromkeys(self.variables, UNBOUNDED), self.one_sided), inside)

    @cached_property
    def box(self) -> Array:
        """The same in intervals. Crossed bounds, which leave no point, are put in order."""
        ends = ([derivatives.enclosed(end) for end in self.bounds[x]] for x in self.variables)
        return vector(iv.mpf([min(low.a, high.a), max(low.b, high.b)]) for low, high in ends)

    def unused(self, chosen: Array) -> Array:
        """The positions of variables that are in neither f nor the chosen constraints."""
        used = sp.Tuple(self.objective, *compress(self.functions, chosen)).free_symbols
        return np.flatnonzero([x not in used for x in self.variables])

    def without_repeats(self, chosen: Array) -> Array:
        """The chosen constraints, less linear ones whose gradient is exactly a mix of others'."""
        flat = np.flatnonzero(chosen & self.linear)
        slopes = self.slopes([self.functions[i] for i in flat])
        kept = chosen & ~self.linear
        kept[flat[list(row_reduced(slopes.T)[1])]] = True
        return np.asarray(kept)

    def slopes(self, linear: Sequence[Expr]) -> Expr:
        """The exact gradients of linear formulas, as rows."""
        entries = [slope for c in linear for slope in algebra.linear_row(c, self.variables)[:-1]]
        return sp.Matrix(len(linear), self.n, entries)

    def on_planes(self, chosen: Array) -> dict[Symbol, Expr]:
        """Some variables in terms of the others, where the chosen linear constraints are zero."""
        return solved_linear([*compress(self.functions, chosen & self.linear)], self.variables)

    def exactly(self, formula: Expr, point: Iterable[Expr]) -> Expr:
        """A formula at an exact point, or along a path."""
        return formula.xreplace(self.by_symbol(point))


def row_reduced(matrix: Expr) -> tuple[Expr, tuple[int, ...]]:
    """The reduced row echelon form of exact numbers, and the columns of its pivots."""
    if all(entry.is_Rational for entry in matrix):
        spend(len(matrix) * (1 + min(matrix.shape) ** 2 / 100))
        return tuple(matrix.rref())
    # SymPy's own elimination would simplify each entry, at a cost that has no bound.
    rows, pivots = matrix.tolist(), list[int]()
    for j in range(matrix.cols):
        top = len(pivots)
        i = next((i for i in range(top, len(rows)) if derivatives.sign_of(rows[i][j])), None)
        if i is None:
            continue
        pivot = rows.pop(i)
        pivot = [algebra.tidy_number(entry / pivot[j]) for entry in pivot]
        rows = [
            [algebra.expand(a - row[j] * b) for a, b in zip(row, pivot, strict=True)]
            for row in rows
        ]
        rows.insert(top, pivot)
        pivots.append(j)
    return sp.Matrix(rows), tuple(pivots)


def solved_linear(equations: Sequence[Expr], unknowns: Sequence[Symbol]) -> dict[Symbol, Expr]:
    """Each unknown in terms of those that stay free. All stay free if there is no solution."""
    values = dict(zip(unknowns, unknowns, strict=True))
    table = sp.Matrix([algebra.linear_row(item, tuple(unknowns)) for item in equations])
    rows, pivots = row_reduced(table)
    if len(unknowns) not in pivots:
        for i, j in enumerate(pivots):
            values[unknowns[j]] = -rows[i, j + 1 :].dot([*unknowns[j + 1 :], 1])
    return values


def as_exact(value: Any) -> Expr:
    """A float as the shortest decimal that gives it."""
    return sp.Rational(repr(float(value))) if isinstance(value, float | sp.Float) else value


def simple_point(x: Iterable[Any], denominator: int) -> ExactPoint:
    """The nearest point to floats or intervals, in fractions with at most this denominator."""
    fine = (Fraction(int((item * iv.mpf(2) ** 200).mid), 2**200) for item in vector(x))
    return tuple(sp.Rational(item.limit_denominator(denominator)) for item in fine)


def simple_direction(way: Array) -> ExactPoint:
    """A direction in small fractions."""
    return simple_point((way / (np.abs(way).max() or 1.0)).tolist(), 1000)


def box_of(point: Iterable[Expr]) -> Array:
    """A narrow box that holds an exact point."""
    return vector(map(derivatives.enclosed, point))


def scale_of(x: Array) -> Array:
    """What a distance along each variable is measured against."""
    return np.asarray(np.maximum(1.0, np.abs(x)))


def without_kinks(program: Program) -> tuple[Program, dict[Symbol, Expr]]:
    """An equivalent program, and what each new variable stands for.

    Where a smaller max(a, b) never hurts, it becomes t with t ≥ a and t ≥ b. The new variables
    and constraints follow the old ones.
    """
    meanings: dict[Symbol, Expr] = {}
    while kink := _monotone_kink(program):
        t, side = sp.Dummy("t", real=True), -1 if isinstance(kink, sp.Min) else 1
        meanings[t] = kink
        added = [at_most_zero(side * (piece - t)) for piece in pieces_of(kink)]
        program = with_variable(program, t, {kink: t}, added)
    return program, meanings


def pieces_of(kink: Expr) -> tuple[Expr, ...]:
    """The smooth formulas of which a kink is the largest or the least."""
    return (kink.args[0], -kink.args[0]) if isinstance(kink, sp.Abs) else tuple(kink.args)


def with_variable(
    program: Program, t: Symbol, change: dict[Expr, Expr], added: list[Constraint]
) -> Program:
    """The program with one part put in terms of a new variable t, and the constraints on t."""
    kept = [replace(c, function=c.function.xreplace(change)) for c in program.constraints]
    return Program(program.objective.xreplace(change), (*kept, *added), (*program.variables, t))


def _monotone_kink(program: Program) -> Expr | None:
    """The outermost one that can only hurt by growing."""
    kinks = sorted(program.kinks, key=lambda kink: -sp.count_ops(kink))
    return next((kink for kink in kinks if _is_monotone(program, kink)), None)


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
        if any(p.has(t) for p in [*edges, *changed.atoms(sp.tan, OddRoot)]):
            return False
        if not (side * changed.diff(t)).is_nonnegative:
            return False
    return True
