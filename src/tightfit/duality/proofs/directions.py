"""Proofs from the feasible directions at a point: that one leads downhill, or how L curves.

The critical cone holds the directions d with ∇c·d = 0 for binding constraints, and ∇c·d ≤ 0 for
active ones whose multiplier is zero. If dᵀ∇²L·d > 0 for all of them, the point is a strict local
minimum. If it is negative for one, and the constraints are linear or independent, it is no minimum.
"""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import sympy as sp
from scipy import linalg, optimize

from tightfit.core.types import Array
from tightfit.duality.formulas import Expr
from tightfit.duality.formulas.budget import spend
from tightfit.duality.formulas.derivatives import EXACT, INTERVALS, Undefined
from tightfit.duality.formulas.intervals import is_definite, iv, magnitude, middle, sign, tangent
from tightfit.duality.formulas.standard_form import StandardForm
from tightfit.duality.proofs.kkt_points import KKTPoint

# Positivity on a cone is NP-hard: each of its faces is looked at.
_MOST_WEAK_CONSTRAINTS = 8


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
    if (regular or form.linear[point.active].all()) and _has_negative_curvature(
        form, point, H, rows
    ):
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
    return is_definite(total)


def _faces(weak: Array) -> Iterator[list[int]]:
    index = np.flatnonzero(weak).tolist()
    subsets = (list(s) for size in range(len(index) + 1) for s in combinations(index, size))
    yield from islice(subsets, 2**_MOST_WEAK_CONSTRAINTS)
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
    rows = np.array(
        [_normalised(row * unit.astype(object)) for row in (here.gradient, *here.jacobian)]
    )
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
