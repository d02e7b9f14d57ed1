"""The KKT check of linear and quadratic programs that are given as matrices.

The multipliers and directions found here are hints. `problem` trusts none of them.
"""

import math

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import splu

from tightfit.core.docstrings import described_like
from tightfit.core.parameters import check_tol
from tightfit.core.sparse import check_sparse
from tightfit.core.types import Array, Data, Matrix
from tightfit.duality.numeric import linearised, problem
from tightfit.duality.numeric.linearised import Linearised
from tightfit.duality.numeric.problem import QuadraticProgram
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS, TINY, sum_error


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

    Parameters
    ----------
    x : array of shape (n,)
        The point to check, from any solver.
    P : array or sparse matrix of shape (n, n), or None
        The symmetric matrix of the objective. It need not be positive semidefinite.
    q : array of shape (n,)
        The linear part of the objective.
    A_ub, A_eq : array or sparse matrix with n columns, optional
        The left sides of the inequalities and of the equations.
    b_ub, b_eq : array, optional
        Their right sides.
    bounds : pair, sequence of pairs or scipy.optimize.Bounds, optional
        The lower and upper limits, where None is no limit. By default the variables are free.
    tol : float, default=1e-6
        The relative violation allowed in each constraint, and the relative duality gap.

    Returns
    -------
    Certificate
        Its details are those of `Problem.check`, with `multipliers` for the rows of A_ub and then
        A_eq, and `lower_multipliers` and `upper_multipliers` for each variable.

    Examples
    --------
    >>> from tightfit.duality import check_quadratic_program
    >>> found = check_quadratic_program([1, 1], [[2, 0], [0, 2]], [0, 0], [[-1, -1]], [-2])
    >>> found.status, found.details["multipliers"].round(6).tolist()
    ('certified', [2.0])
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
    # A bound on one variable is compared as it is, but a product may underflow.
    small = (np.diff(program.G.indptr) > 0) & ~program.stated & (here.size < TINY / EPS)
    if small.any() or not np.isfinite(here.size).all():
        raise ValueError("A constraint's terms are beyond the range of floats. Rescale the data.")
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


@described_like(check_quadratic_program)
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

    Parameters
    ----------
    c : array of shape (n,)
        The cost of each variable.
    bounds : pair, sequence of pairs or scipy.optimize.Bounds, default=(0, None)
        The lower and upper limits. As in `linprog`, variables are non-negative by default.

    Examples
    --------
    >>> from tightfit.duality import check_linear_program
    >>> check_linear_program([4, 0], [-3, -2], A_ub=[[1, 1], [1, 3]], b_ub=[4, 6]).status
    'certified'
    """
    return check_quadratic_program(x, None, c, A_ub, b_ub, A_eq, b_eq, bounds, tol=tol)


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
        n_rows = blocks[-1].shape[0]
        sides.append(linearised.check_vector(f"b_{kind}", () if b is None else b, n_rows))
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


def best_step(here: Linearised, radius: float) -> tuple[Array, Array]:
    """The step within `radius` that lowers the linearised problem most, and its multipliers.

    At a KKT point no step helps, and the multipliers are that point's own.
    """
    steepness = float(np.abs(here.gradient).max())
    multipliers, equal = np.zeros(len(here.values)), here.equality
    if not steepness:
        return np.zeros(len(here.x)), multipliers
    rows = sparse.diags_array(1 / here.row_norms) @ here.jacobian
    room = (-here.values / here.row_norms / radius).clip(0, 2 * np.sqrt(len(here.x)))
    found = optimize.linprog(
        here.gradient / steepness,
        rows[~equal], room[~equal], rows[equal], np.zeros(equal.sum()),
        bounds=(-1, 1),
        options={"dual_feasibility_tolerance": 1e-10, "primal_feasibility_tolerance": 1e-10},
    )  # fmt: skip
    if not found.success:
        return np.zeros(len(here.x)), multipliers
    multipliers[~equal] = (-found.ineqlin.marginals).clip(min=0)
    multipliers[equal] = -found.eqlin.marginals
    return radius * found.x, multipliers * steepness / here.row_norms + 0.0


def curvature(
    here: Linearised, hessian: Array, multipliers: Array, active: Array
) -> tuple[str, Array]:
    """The second-order test on the critical cone, and a direction that fails it, if one does.

    The cone lies between two subspaces: that of the constraints with a multiplier, where
    positive curvature suffices, and that of all active ones, where negative curvature fails.
    """
    weighted = np.abs(multipliers) * here.row_norms
    binding = here.equality | (active & (weighted > 1e-6 * weighted.max(initial=0.0)))
    noise = 1e-6 * float(np.abs(hessian).max())
    for held in (binding, active):
        rows = here.jacobian[held].toarray() / here.row_norms[held, None]
        basis = linalg.null_space(rows, 1e-9) if len(rows) else np.eye(len(here.x))
        least, direction = np.inf, np.zeros(len(here.x))
        if basis.shape[1]:
            values, vectors = linalg.eigh(basis.T @ hessian @ basis, subset_by_index=(0, 0))
            least, direction = values[0], basis @ vectors[:, 0]
        if held is binding and least > noise:
            return "sufficient", 0 * direction
        for side in (direction, -direction) if least < -noise else ():
            if ((here.jacobian @ side / here.row_norms)[active] <= 1e-9).all():
                return "fails", side
    return "undetermined", np.zeros(len(here.x))


def nearest_kkt_point(
    program: QuadraticProgram, here: Linearised, rough: Array
) -> tuple[Array, Array]:
    """The KKT point next to x. Which constraints bind is a guess, so several are tried."""
    best = math.inf, here.x, rough
    for closeness in (1e-3, 1e-5, 1e-7):
        y, multipliers = _newton(program, here, rough, here.active(closeness))
        distance = np.abs(y - here.x).max()
        if distance < best[0]:
            best = distance, y, multipliers
        if distance <= 1e-6 * here.length:
            break
    return best[1], best[2]


def _newton(
    program: QuadraticProgram, here: Linearised, rough: Array, near: Array
) -> tuple[Array, Array]:
    """Solve the KKT equations, with the `near` constraints that have a multiplier held."""
    held = here.equality | ((rough > 0) & near)
    unit = float(abs(program.P).max()) or float(np.abs(program.q).max()) / here.length or 1.0
    for _ in range(4):
        scale = 1 / here.row_norms[held]
        A = sparse.diags_array(scale) @ program.G[held]
        M = sparse.block_array([[program.P / unit, A.T], [A, None]], format="csc")
        # The shift lets a singular system be factored; refinement then takes its effect away.
        shift = np.repeat([1e-9, -1e-9], [len(here.x), len(scale)])
        factor = splu(sparse.csc_array(M + sparse.diags_array(shift)))
        right = np.concatenate([-program.q / unit, scale * program.h[held]])
        z = np.concatenate([here.x, rough[held] / scale / unit])
        for _ in range(4):
            z += factor.solve(right - M @ z)
        y, multipliers = z[: len(here.x)], np.zeros(len(rough))
        multipliers[held] = z[len(here.x) :] * scale * unit
        negative = ~here.equality & (multipliers < 0)
        crossed = ~held & (program.G @ y - program.h > 1e-12 * here.size) & near
        if not program.P.nnz or not (negative | crossed).any():
            break
        held = (held & ~negative) | crossed
    return y, np.where(negative, 0.0, multipliers)


def constraints_conflict(program: QuadraticProgram, here: Linearised, y: Array) -> bool:
    """Whether no point seems to meet the constraints, even allowing for rounding.

    A solver's tolerance would hide a small conflict, so the violations are magnified to about 1.
    """
    # A variable that should be 0 carries the rounding of the others, so `size` is the measure.
    error = sum_error(np.diff(program.G.indptr) + 4) * here.size
    for values in (program.G @ y.clip(*program.box) - program.h, here.values):
        excess = ((here.violations(values) - error) / here.row_norms).max(initial=0.0)
        if excess <= 0:
            return False
    rows = sparse.diags_array(1 / here.row_norms) @ program.G
    lower, upper = np.array([-error - here.values, error - here.values]) / here.row_norms / excess
    upper[upper > 1e9] = np.inf
    limits = optimize.LinearConstraint(rows, np.where(here.equality, lower, -np.inf), upper)
    # With no integers this is `linprog`, but it takes rows that are limited on both sides.
    found = optimize.milp(np.zeros(len(y)), constraints=limits, bounds=optimize.Bounds())
    return bool(found.status == 2)
