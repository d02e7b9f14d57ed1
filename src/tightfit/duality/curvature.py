"""The second-order test on the critical cone, as a proof.

The cone holds the directions d with ∇c·d = 0 for binding constraints, and ∇c·d ≤ 0 for active ones
whose multiplier is zero. If dᵀ∇²L·d > 0 for all of them, the point is a strict local minimum. If
it is negative for one, and the constraints are linear or independent, the point is no minimum.
"""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import sympy as sp
from scipy import linalg

from tightfit.core.types import Array
from tightfit.duality.intervals import is_definite, magnitude, middle, sign, tangent
from tightfit.duality.jets import EXACT, INTERVALS
from tightfit.duality.kkt_points import KKTPoint
from tightfit.duality.program import Expr
from tightfit.duality.standard_form import StandardForm

# Positivity on a cone is NP-hard: each of its faces is looked at.
_MOST_WEAK_CONSTRAINTS = 8


def second_order(form: StandardForm, point: KKTPoint) -> str:
    """One of "sufficient", "fails" and "undetermined"."""
    here = form.at(INTERVALS, point.x, 2)
    H, rows = here.hessian(point.multipliers), here.jacobian
    if not np.isfinite(magnitude(H)).all():
        return "undetermined"
    # A variable that is in neither f nor a binding constraint cannot lead anywhere lower.
    idle, stiffened = form.idle(point.binding), H.copy()
    stiffened[idle, idle] = 1
    if _definite_along(stiffened, rows[point.binding]):
        return "sufficient"
    regular = tangent(rows[point.active], np.zeros(form.n)) is not None
    if (regular or form.linear[point.active].all()) and _bends_down(form, point, H, rows):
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


def _bends_down(form: StandardForm, point: KKTPoint, H: Array, rows: Array) -> bool:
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
        if system.rank() < system.rows:
            continue
        d = -system.inv()[: H.rows, -1]
        if max(W * d) <= 0 and (d.T * H * d)[0] <= 0:
            return False
    return True


def _null_space(rows: Expr) -> Expr:
    return sp.Matrix.hstack(sp.zeros(rows.cols, 0), *rows.nullspace())
