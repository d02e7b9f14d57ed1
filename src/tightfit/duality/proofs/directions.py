"""Proofs from feasible directions and paths: that one leads downhill, or how L curves.

The critical cone holds the directions d with ∇c·d = 0 for binding constraints, and ∇c·d ≤ 0 for
active ones whose multiplier is zero. If dᵀ∇²L·d > 0 for all of them, the point is a strict local
minimum. If it is negative for one, and the constraints are linear or independent, it is no minimum.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice, product

import numpy as np
import sympy as sp
from scipy import linalg, optimize

from tightfit.core.types import Array
from tightfit.duality.formulas import (
    ExactPoint,
    Expr,
    Symbol,
    algebra,
    derivatives,
    intervals,
    subsets,
)
from tightfit.duality.formulas.budget import Unproven, spend
from tightfit.duality.formulas.derivatives import EXACT, INTERVALS, Undefined, enclosed, exact_sign
from tightfit.duality.formulas.domains import OddRoot, domain_of, root_on_side
from tightfit.duality.formulas.elimination import solutions
from tightfit.duality.formulas.intervals import Interval, iv, magnitude, middle, sign, tangent
from tightfit.duality.formulas.standard_form import StandardForm, box_of, simple_direction
from tightfit.duality.proofs.kkt_points import KKTPoint

# Positivity on a cone is NP-hard: each of its faces is looked at.
_MOST_WEAK_CONSTRAINTS = 8
t = sp.Symbol("t", positive=True)
_MOST_DIRECTIONS = 100
_HIGHEST_DEGREE = 100_000


def second_order(form: StandardForm, point: KKTPoint) -> str:
    """One of "sufficient", "fails" and "undetermined"."""
    here = form.at(INTERVALS, point.x, 2)
    H, rows = here.hessian(point.multipliers), here.jacobian
    if not np.isfinite(magnitude(H)).all():
        return "undetermined"
    # A variable that is in neither f nor a binding constraint cannot lead anywhere lower.
    unused, padded = form.unused(point.binding), H.copy()
    padded[unused, unused] = 1
    if _definite_along(padded, rows[point.binding]):
        return "sufficient"
    regular = tangent(rows[point.active], np.zeros(form.n)) is not None
    qualified = regular or form.linear[point.active].all()
    if qualified and _has_negative_curvature(form, point, H, rows):
        return "fails"
    return "sufficient" if _positive_on_cone(form, point) else "undetermined"


def _definite_along(H: Array, rows: Array) -> bool:
    """H is positive definite where A·d = 0 if H + ρAᵀA is so everywhere, for some ρ."""
    total, weight = H.copy(), 1e20 * max(float(magnitude(H).max()), 1e-100)
    for row in rows:
        used = np.flatnonzero([bool(sign(entry)) for entry in row])
        if len(used):
            used = np.flatnonzero([sign(entry) != 0 for entry in row])
            unit = row[used] / float(magnitude(row).max())
            total[np.ix_(used, used)] += np.outer(unit, unit) * weight
    return intervals.is_definite(total)


def _faces(weak: Array) -> Iterator[list[int]]:
    index = np.flatnonzero(weak).tolist()
    yield from map(list, islice(subsets(index), 2**_MOST_WEAK_CONSTRAINTS))
    if len(index) > _MOST_WEAK_CONSTRAINTS:
        yield index


def _has_negative_curvature(form: StandardForm, point: KKTPoint, H: Array, rows: Array) -> bool:
    """The least curvature on the cone is along an eigenvector of one of its faces."""
    rough, slopes = middle(H), middle(rows)
    slopes /= magnitude(rows).max(axis=1, keepdims=True)
    for face in _faces(point.active & ~point.binding):
        held = point.binding.copy()
        held[face] = True
        basis = linalg.null_space(slopes[held]) if held.any() else np.eye(form.n)
        values, vectors = np.linalg.eigh(basis.T @ rough @ basis)
        ways = (basis @ vectors[:, values < 0]).T
        for way in (*ways, *-ways):
            if not (slopes[point.active & ~held] @ way < 0).all():
                continue
            d = tangent(rows[form.without_repeats(held)], way)
            if d is not None and all(
                sign(rate) == -1 for rate in (d @ H @ d, *rows[point.active & ~held] @ d)
            ):
                return True
    return False


def _positive_on_cone(form: StandardForm, point: KKTPoint) -> bool:
    """In fractions: the least dᵀHd over the cone's slice Σ∇c·d = −1, found face by face."""
    weak = point.active & ~point.binding
    if not (point.exact and point.exact_multipliers and 0 < weak.sum() <= _MOST_WEAK_CONSTRAINTS):
        return False
    here = form.at(EXACT, point.exact, 2)
    H, rows = sp.Matrix(here.hessian(point.exact_multipliers)), sp.Matrix(here.jacobian)
    if not all(entry.is_Rational for entry in (*H, *rows)):
        return False
    Z = _null_space(rows[np.flatnonzero(point.binding).tolist(), :])
    H, W = Z.T * H * Z, rows[np.flatnonzero(weak).tolist(), :] * Z
    lines = _null_space(W)
    if lines.cols and not (lines.T * H * lines).is_positive_definite:
        return False
    for face in _faces(np.ones(W.rows, dtype=bool)):
        A = W[face, :].col_join(sp.ones(1, W.rows) * W)
        system = H.row_join(A.T).col_join(A.row_join(sp.zeros(A.rows)))
        spend(system.rows**3 * 3)
        if system.rank() < system.rows:
            continue
        d = -system.inv()[: H.rows, -1]
        if max(W * d) <= 0 and (d.T * H * d)[0] <= 0:
            return False
    return True


def _null_space(rows: Expr) -> Expr:
    return sp.Matrix.hstack(sp.zeros(rows.cols, 0), *rows.nullspace())


def descends(form: StandardForm, box: Array, unit: Array) -> bool:
    """Whether one direction lowers f, keeps the equalities, and leaves every active constraint.

    If so, no point of the box is a minimum. Linear inequalities may stay as they are.
    Each variable is measured in its `unit`.
    """
    try:
        here = form.at(INTERVALS, box, 1)
    except Undefined:
        return False
    near = ~form.equality & np.array([sign(value) != -1 for value in here.values], dtype=bool)
    scaled = np.vstack([here.gradient, here.jacobian]) * unit.astype(object)
    rows = np.array([*map(_normalised, scaled)])
    if not np.isfinite(magnitude(rows)).all():
        return False
    gradient, jacobian = rows[0], rows[1:]
    way = _steepest(form, middle(gradient), middle(jacobian), near)
    held = form.equality | (near & form.linear & (middle(jacobian) @ way > -1e-6))
    d = tangent(jacobian[form.without_repeats(held)], way)
    return d is not None and all(sign(r) == -1 for r in (gradient @ d, *jacobian[near & ~held] @ d))


def _normalised(row: Array) -> Array:
    """Scaled in intervals, as a slope may be too small for a float."""
    largest = max(abs(iv.convert(entry)).b for entry in row)
    return np.array([entry / largest for entry in row]) if 0 < largest < iv.inf else row


def _steepest(form: StandardForm, gradient: Array, jacobian: Array, near: Array) -> Array:
    """The direction with the widest margin, by a linear program."""
    falling = np.column_stack([np.vstack([gradient, jacobian[near]]), [1, *~form.linear[near]]])
    level = np.pad(jacobian[form.equality], ((0, 0), (0, 1)))
    found = optimize.linprog(
        -np.eye(form.n + 1)[-1], falling, np.zeros(len(falling)), level, np.zeros(len(level)),
        bounds=(-1, 1),
    )  # fmt: skip
    return np.asarray(found.x[:-1]) if found.success else np.zeros(form.n)


def path_below(form: StandardForm, x: ExactPoint) -> ExactPoint | None:
    """A feasible path that tends to x, on which f stays below f(x)."""
    rise = form.objective - form.exactly(form.objective, x)
    hints = [*_flat_directions(form, x)]
    for path in chain(_paths(form, [x], hints, [1 / t]), _parabolas(form, x, hints)):
        if _is_feasible_and_negative(form, rise, path) and all(
            exact_sign(_limit(part) - end) == 0 for part, end in zip(path, x, strict=True)
        ):
            return path
    return None


def path_to_minus_infinity(
    form: StandardForm, bases: Sequence[ExactPoint], hints: Sequence[ExactPoint]
) -> ExactPoint | None:
    """A feasible path on which f falls without limit: outward, or into a pole."""
    for path in _paths(form, bases, hints, [t, 1 / t]):
        along = form.exactly(form.objective, path)
        early, late = (_at(along, when) for when in (10**6, 10**30))
        falls = early is not None and late is not None and late.a <= early.b - 1
        if falls and _is_feasible_and_negative(form, -sp.S.One, path) and _limit(along) is -sp.oo:
            return path
    return None


def _flat_directions(form: StandardForm, x: ExactPoint) -> Iterator[ExactPoint]:
    """Those in which f curves least."""
    with suppress(Undefined):
        H = form.at(INTERVALS, box_of(x), 2).hessian([0] * len(form.functions))
        for way in np.linalg.eigh(np.nan_to_num(middle(H)))[1].T[:3]:
            yield from (simple_direction(way), simple_direction(-way))


def _paths(
    form: StandardForm, bases: Sequence[ExactPoint], hints: Sequence[ExactPoint], scales: list[Expr]
) -> Iterator[ExactPoint]:
    """Straight in the variables that the equalities leave free."""
    if algebra.size_of(sp.Tuple(*form.program.formulas)).degree > _HIGHEST_DEGREE:
        raise Unproven("the powers are too large to write out along a path")
    for family in _families(form):
        free = [j for j, x in enumerate(form.variables) if family.get(x, x) == x]
        given = ([hint[j] for j in free] for hint in hints)
        ways = [*islice(_simple_directions(len(free)), _MOST_DIRECTIONS)]
        ways[8:8] = given
        for scale, way, base in product(scales, ways, bases):
            spend(20 * form.n)
            line = {form.variables[j]: base[j] + d * scale for j, d in zip(free, way, strict=True)}
            yield tuple(sp.S(x.xreplace(family).xreplace(line)) for x in form.variables)


def _parabolas(
    form: StandardForm, x: ExactPoint, ways: Sequence[ExactPoint]
) -> Iterator[ExactPoint]:
    """x + d/t + e/t², with the e that minimises f's terms of fourth order along d."""
    at, H = form.by_symbol(x), algebra.hessian(form.objective, form.variables)
    for way in map(sp.Matrix, ways):
        spend(50 * form.n**3)
        third = ((H * way).jacobian(form.variables) * way).xreplace(at)
        if all(entry.is_Rational for entry in (*third, *H.xreplace(at))):
            yield tuple(sp.Matrix(x) + way / t - H.xreplace(at).pinv() * third / (2 * t**2))


def _families(form: StandardForm) -> list[dict[Symbol, Expr]]:
    if form.linear[form.equality].all():
        return [form.on_planes(form.equality)]
    try:
        equations = [item.function for item in form.program.equalities]
        return [branch.values for branch in solutions(equations, form.variables)]
    except Unproven:
        return []


def _simple_directions(n: int) -> Iterator[list[int]]:
    yield from ([1] * n, [-1] * n)
    for moving in chain(*(combinations(range(n), count) for count in range(1, min(n, 4)))):
        for signs in product((1, -1), repeat=len(moving)):
            yield [signs[moving.index(j)] if j in moving else 0 for j in range(n)]


def _is_feasible_and_negative(form: StandardForm, formula: Expr, path: ExactPoint) -> bool:
    """For all large t. Numbers sift the paths first, as limits are slow."""
    wanted = [(formula, {-1})]
    wanted += [(c.function, {0} if c.equality else {0, -1}) for c in form.program.constraints]
    wanted += [(edge.formula, set(edge.allowed)) for edge in form.program.domain]
    at, along = form.by_symbol(path), []
    for expression, signs in wanted:
        along.append((expression.xreplace(at), signs))
        if not _seems(*along[-1]):
            return False
    along += [(edge.formula, set(edge.allowed)) for edge in domain_of(*path)]
    real = all(_seems(part, {-1, 0, 1}) for part in path)
    return real and all(_final_sign(expression) in signs for expression, signs in along)


def _at(formula: Expr, when: int) -> Interval | None:
    try:
        return derivatives.Evaluator(INTERVALS, [t], [enclosed(when)], 0).of(formula).value
    except Undefined:
        return None


def _seems(formula: Expr, signs: set[int]) -> bool:
    value = _at(formula, 10**20)
    return value is not None and sign(value) in {*signs, None}


def _final_sign(formula: Expr) -> int | None:
    """The sign for all large t, or None if it is not known to settle."""
    if formula.is_rational_function(t):
        parts = (sp.Poly(algebra.expand(part), t).LC() for part in algebra.fraction(formula))
        above, below = map(exact_sign, parts)
        return above * below if above is not None and below else None
    if algebra.expand(formula) == 0:
        return 0
    for power in range(13):
        end = _limit(formula * t**power)
        if end != 0:
            return exact_sign(sp.sign(end)) if end.is_comparable else None
    return 1 if formula.is_positive else -1 if formula.is_negative else None


def _limit(formula: Expr) -> Expr:
    def settled(base: Expr, exponent: Expr) -> Expr:
        side = _final_sign(base)
        return root_on_side(side, base, exponent) if side else OddRoot(base, exponent)

    return algebra.limit(formula.replace(OddRoot, settled), t)


def path_text(variables: Sequence[Symbol], path: ExactPoint) -> str:
    """A path, for the middle of a sentence. Variables that stand for kinks are left out."""
    time = sp.Symbol("τ" if "t" in map(str, variables) else "t", positive=True)
    pairs = zip(variables, (part.xreplace({t: time}) for part in path), strict=False)
    return "".join(f"{x} = {part}, " for x, part in pairs if not x.is_Dummy) + f"as {time} → ∞,"
