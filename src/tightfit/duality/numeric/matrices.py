"""The KKT check of linear and quadratic programs that are given as matrices."""

import numpy as np
from scipy import sparse

from tightfit.core.parameters import check_tol
from tightfit.core.sparse import check_sparse
from tightfit.core.types import Data, Matrix
from tightfit.duality.numeric import linearised, problem
from tightfit.duality.numeric.hints import (
    best_step,
    constraints_conflict,
    curvature,
    nearest_kkt_point,
)
from tightfit.proof.certificate import Certificate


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
    x, tol = linearised.check_vector("x", x), check_tol(tol)
    limits = linearised.BoundRows.of(bounds, len(x))
    program = _program(len(x), P, q, (A_ub, b_ub), (A_eq, b_eq), limits)
    here = linearised.Linearised(
        x,
        program.P @ x + program.q,
        program.G @ x - program.h,
        program.G,
        program.equality,
        abs(program.G) @ linearised.variable_sizes(x) + np.abs(program.h),
    )
    step, rough = best_step(here, here.length)
    y, multipliers = nearest_kkt_point(program, here, rough)
    terms = float((abs(program.P) @ np.abs(x) + np.abs(program.q)).max())
    details = {
        **here.residuals(multipliers, terms),
        **limits.report(multipliers, here.active(tol)),
        "qualification": "linear constraints",
        "second_order": "not tested",
    }
    if details["primal_feasibility"] > tol:
        return linearised.infeasible(details, tol)
    if constraints_conflict(program, here, y):
        claim = "the constraints seem to contradict each other, by less than the tolerance."
        return linearised.kkt_certificate("inconclusive", claim, details, tol)
    directions = [step, y - x]
    if program.convexity != "unknown":
        # Where the KKT point is not next to x, the tangent plane at x may prove more.
        strayed = not np.abs(y - x).max() <= 1e-9 * np.abs(x).max()
        hints = [(y, multipliers), (x, rough)][: 1 + strayed]
        return problem.certify_convex(program, here, hints, directions, details, tol)
    if len(x) ** 2 <= problem.LARGEST_DENSE:
        test, way = curvature(here, program.P.toarray(), multipliers, here.active(tol))
        details["second_order"] = test
        directions += [here.length * way, -here.length * way]
    return problem.certify_local(program, here, y, multipliers, directions, details, tol)


def _program(
    n: int, P: Data, q: Data, ub: Data, eq: Data, limits: linearised.BoundRows
) -> problem.QuadraticProgram:
    P = sparse.csr_array((n, n)) if P is None else _matrix("P", P, n)
    if P.shape[0] != n:
        raise ValueError(f"P must have shape {(n, n)}; got {P.shape}.")
    blocks, sides = [], []
    for kind, (A, b) in (("ub", ub), ("eq", eq)):
        if (A is None) != (b is None):
            raise ValueError(f"A_{kind} and b_{kind} must be given together.")
        blocks.append(sparse.csr_array((0, n)) if A is None else _matrix(f"A_{kind}", A, n))
        sides.append(
            linearised.check_vector(f"b_{kind}", () if b is None else b, blocks[-1].shape[0])
        )
    if abs(P - P.T).max() > 1e-10 * abs(P).max():
        raise ValueError("P must be symmetric, with both triangles filled in.")
    return problem.QuadraticProgram(
        sparse.csr_array((P + P.T) / 2),
        linearised.check_vector("the linear term", q, n),
        sparse.vstack([*blocks, limits.G], format="csr"),
        np.concatenate([*sides, limits.h]),
        np.repeat([False, True, False], [*map(len, sides), len(limits.h)]),
    )


def _matrix(name: str, values: Data, n: int) -> Matrix:
    check_sparse(values, name)
    values = values if sparse.issparse(values) else np.atleast_2d(np.asarray(values, np.float64))
    matrix = sparse.csr_array(values, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if matrix.ndim != 2 or matrix.shape[1] != n:
        raise ValueError(f"{name} must have {n} columns, as x has entries; got {matrix.shape}.")
    if not np.isfinite(matrix.data).all():
        raise ValueError(f"{name} holds NaN or an infinity.")
    return matrix
