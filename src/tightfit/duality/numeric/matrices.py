"""The KKT check of linear and quadratic programs that are given as matrices."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tightfit.core.parameters import check_tol
from tightfit.core.types import Array, Data, Matrix
from tightfit.duality.numeric.linearised import (
    BoundRows,
    Linearised,
    check_vector,
    variable_sizes,
    verdict,
)
from tightfit.duality.numeric.problem import LARGEST_DENSE, QuadraticProgram
from tightfit.numerics.definiteness import is_positive_semidefinite
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import EPS


def check_linear_program(
    x: Data,
    c: Data,
    A_ub: Data = None,
    b_ub: Data = None,
    A_eq: Data = None,
    b_eq: Data = None,
    bounds: Data = (0, None),
    *,
    tol: float = 1e-6,
) -> Certificate:
    """Whether x minimises cᵀx. The arguments after x are those of SciPy's `linprog`.

    As there, the variables are non-negative unless `bounds` says otherwise.
    """
    return check_quadratic_program(x, None, c, A_ub, b_ub, A_eq, b_eq, bounds, tol=tol)


def check_quadratic_program(
    x: Data,
    P: Data,
    q: Data,
    A_ub: Data = None,
    b_ub: Data = None,
    A_eq: Data = None,
    b_eq: Data = None,
    bounds: Data = None,
    *,
    tol: float = 1e-6,
) -> Certificate:
    """Whether x minimises ½xᵀPx + qᵀx subject to A_ub·x ≤ b_ub, A_eq·x = b_eq and the bounds.

    Matrices may be dense or sparse, and P need not be positive semidefinite. `tol` bounds the
    relative violation of each constraint, and the relative duality gap.

    Returns
    -------
    Certificate
        Its details are those of `Problem.check`, with `multipliers` for the rows of A_ub and then
        A_eq, and `lower_multipliers` and `upper_multipliers` for each variable.
    """
    x, tol = check_vector("x", x), check_tol(tol)
    limits = BoundRows.of(bounds, len(x))
    program = _program(len(x), P, q, (A_ub, b_ub), (A_eq, b_eq), limits)
    here = Linearised(
        x,
        program.P @ x + program.q,
        program.G @ x - program.h,
        program.G,
        program.equality,
        abs(program.G) @ variable_sizes(x) + np.abs(program.h),
    )
    step, rough = here.best_step(here.reach)
    y, multipliers = _polish(program, here, rough)
    terms = float((abs(program.P) @ np.abs(x) + np.abs(program.q)).max())
    details = {
        **here.residuals(multipliers, terms),
        **limits.report(multipliers, here.active(tol)),
        "qualification": "linear constraints",
        "second_order": "not tested",
    }
    if details["primal_feasibility"] > tol:
        claim = f"the point breaks a constraint by {details['primal_feasibility']:.2g} of its size."
        return verdict("infeasible", claim, details, tol)
    if _convex(program.P):
        dual = max(program.dual_bound(y, multipliers), _fallback_bound(program, x, y, rough))
        better = _best_along(program, here, multipliers, [y - x, step])
        return _convex_verdict(program, here, Bounds(0.0, dual, better), multipliers, details, tol)
    return _local_verdict(program, here, y, multipliers, step, details, tol)


def _program(n: int, P: Data, q: Data, ub: Data, eq: Data, limits: BoundRows) -> QuadraticProgram:
    P = sparse.csr_array((n, n)) if P is None else _matrix("P", P, n)
    if P.shape[0] != n:
        raise ValueError(f"P must have shape {(n, n)}; got {P.shape}.")
    blocks, sides = [], []
    for kind, (A, b) in (("ub", ub), ("eq", eq)):
        if (A is None) != (b is None):
            raise ValueError(f"A_{kind} and b_{kind} must be given together.")
        blocks.append(sparse.csr_array((0, n)) if A is None else _matrix(f"A_{kind}", A, n))
        sides.append(check_vector(f"b_{kind}", () if b is None else b, blocks[-1].shape[0]))
    if abs(P - P.T).max() > 1e-10 * abs(P).max():
        raise ValueError("P must be symmetric, with both triangles filled in.")
    return QuadraticProgram(
        sparse.csr_array((P + P.T) / 2),
        check_vector("the linear term", q, n),
        sparse.vstack([*blocks, limits.G], format="csr"),
        np.concatenate([*sides, limits.h]),
        np.repeat([False, True, False], [*map(len, sides), len(limits.h)]),
    )


def _matrix(name: str, values: Data, n: int) -> Matrix:
    values = values if sparse.issparse(values) else np.atleast_2d(np.asarray(values, np.float64))
    matrix = sparse.csr_array(values, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if matrix.ndim != 2 or matrix.shape[1] != n:
        raise ValueError(f"{name} must have {n} columns, as x has entries; got {matrix.shape}.")
    if not np.isfinite(matrix.data).all():
        raise ValueError(f"{name} holds NaN or an infinity.")
    return matrix


def _convex(P: Matrix) -> bool:
    if (2 * P.diagonal() >= abs(P).sum(axis=1)).all():  # Gershgorin, at any size
        return True
    used = np.unique(P.indices)
    return len(used) ** 2 <= LARGEST_DENSE and is_positive_semidefinite(P[used][:, used].toarray())


def _polish(program: QuadraticProgram, here: Linearised, rough: Array) -> tuple[Array, Array]:
    """The KKT point next to x. Which constraints bind is a guess, so several are tried."""
    best = math.inf, here.x, rough
    for nearness in (1e-3, 1e-5, 1e-7):
        y, multipliers = _newton(program, here, rough, here.active(nearness))
        distance = np.abs(y - here.x).max()
        if distance < best[0]:
            best = distance, y, multipliers
        if distance <= 1e-6 * here.reach:
            break
    return best[1], best[2]


def _newton(
    program: QuadraticProgram, here: Linearised, rough: Array, near: Array
) -> tuple[Array, Array]:
    """Solve the KKT equations, with the `near` constraints that have a multiplier held."""
    held = here.equality | ((rough > 0) & near)
    force = float(abs(program.P).max()) or float(np.abs(program.q).max()) / here.reach or 1.0
    for _ in range(4):
        scale = 1 / here.row_norms[held]
        A = sparse.diags_array(scale) @ program.G[held]
        M = sparse.block_array([[program.P / force, A.T], [A, None]], format="csc")
        # The shift lets a singular system be factored; refinement then takes its effect away.
        shift = np.repeat([1e-9, -1e-9], [len(here.x), len(scale)])
        factor = splu(sparse.csc_array(M + sparse.diags_array(shift)))
        right = np.concatenate([-program.q / force, scale * program.h[held]])
        z = np.concatenate([here.x, rough[held] / scale / force])
        for _ in range(4):
            z += factor.solve(right - M @ z)
        y, multipliers = z[: len(here.x)], np.zeros(len(rough))
        multipliers[held] = z[len(here.x) :] * scale * force
        negative = ~here.equality & (multipliers < 0)
        crossed = ~held & (program.G @ y - program.h > 1e-12 * here.size) & near
        if not program.P.nnz or not (negative | crossed).any():
            break
        held = (held & ~negative) | crossed
    return y, np.where(negative, 0.0, multipliers)


def _fallback_bound(program: QuadraticProgram, x: Array, y: Array, rough: Array) -> float:
    """Where polishing left the neighbourhood of x, the tangent plane at x may prove more."""
    strayed = not np.abs(y - x).max() <= 1e-9 * np.abs(x).max()
    return program.dual_bound(x, rough) if strayed else -math.inf


def _best_along(
    program: QuadraticProgram, here: Linearised, multipliers: Array, directions: list[Array]
) -> float:
    """The least objective that is reached from x by going downhill, all the way, in the region."""
    best = math.inf
    for direction in directions:
        slope, bend = here.gradient @ direction, direction @ (program.P @ direction)
        rates = program.G @ direction
        leaving = ~here.equality & (rates > 1e-12 * here.row_norms * np.linalg.norm(direction))
        length = ((-here.values[leaving]).clip(min=0) / rates[leaving]).min(initial=1.0)
        point = here.x + (min(length, -slope / bend) if bend > 0 else length) * direction
        broken = here.violations(program.G @ point - program.h)
        if slope <= 0 and (broken <= here.violations(here.values) + 1e-12 * here.size).all():
            best = min(best, sum(program.objective(point)) + float(np.abs(multipliers) @ broken))
    return best


def _objective_floor(program: QuadraticProgram, x: Array) -> tuple[float, float]:
    """The objective, and the gap that rounding alone can leave where the optimum is near zero."""
    value, rounding = program.objective(x)
    return value, 100 * rounding + EPS * abs(value)


def _convex_verdict(
    program: QuadraticProgram,
    here: Linearised,
    found: Bounds,
    multipliers: Array,
    details: dict[str, Any],
    tol: float,
) -> Certificate:
    primal, floor = _objective_floor(program, here.x)
    # A point just outside the region can undercut the optimum. That counts as a distance too.
    gain = float(np.abs(multipliers) @ here.violations(here.values))
    dual = min(
        found.dual, primal - gain, 2 * primal - found.dual if found.dual > primal else primal
    )
    bounds = Bounds(primal, dual, found.better, floor)
    names = {"certified": "global minimum", "refuted": "not a minimum", "undecided": "inconclusive"}
    details = {**details, "second_order": "convex", "verdict": names[bounds.status(tol)]}
    return gap_certificate([bounds], tol, details)


def _local_verdict(
    program: QuadraticProgram,
    here: Linearised,
    y: Array,
    multipliers: Array,
    step: Array,
    details: dict[str, Any],
    tol: float,
) -> Certificate:
    directions = [step, y - here.x]
    if len(y) ** 2 <= LARGEST_DENSE:
        test, way = here.curvature(program.P.toarray(), multipliers, here.active(tol))
        details = {**details, "second_order": test}
        directions += [here.reach * way, -here.reach * way]
    distances = np.abs(y - here.x) + program.strict_minimum_near(y, multipliers)
    distance = distances.max()
    if (distances <= tol * np.maximum(variable_sizes(here.x), min(here.reach, 1.0))).all():
        claim = f"a strict local minimum lies within {distance:.2g}. P is not known to be convex."
        return verdict("local minimum", claim, {**details, "distance": float(distance)}, tol)
    primal, floor = _objective_floor(program, here.x)
    better = _best_along(program, here, multipliers, directions)
    if Bounds(primal, -math.inf, better, floor).status(tol) == "refuted":
        claim = f"a feasible path leads downhill from {primal:.8g} to {better:.8g}."
        return verdict("not a minimum", claim, {**details, "better": better}, tol)
    claim = "P is not known to be convex, and no strict local minimum was found next to the point."
    return verdict("inconclusive", claim, details, tol)
