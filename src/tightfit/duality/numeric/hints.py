"""Multipliers and directions that a proof or a counterexample can start from. None is trusted."""

import math

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import splu

from tightfit.core.types import Array
from tightfit.duality.numeric.linearised import Linearised
from tightfit.duality.numeric.problem import QuadraticProgram
from tightfit.proof.rounding import sum_error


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
