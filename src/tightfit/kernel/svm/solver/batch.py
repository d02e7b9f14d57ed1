"""Fitting all the machines of some `Hinges`, with no work in Python for a small one.

Compiled solvers go first, and the checker judges all their machines at once. Any that it does not
pass goes to the general solver of `training.py`, as do those that no compiled solver suits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from tightfit.core.types import Array, Matrix
from tightfit.kernel.model import KernelSettings
from tightfit.kernel.svm.problem.check import (
    FINDINGS,
    HeldKernel,
    check_machines,
    plain_gaps,
    tabulate,
)
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver import dense_newton
from tightfit.kernel.svm.solver.box import LinearSolution
from tightfit.kernel.svm.solver.descent import DualDescent
from tightfit.kernel.svm.solver.smo import solve_held
from tightfit.kernel.svm.solver.training import train
from tightfit.numerics.kernels.formulas import LinearKernel
from tightfit.numerics.row_blocks import dense, take_rows
from tightfit.numerics.sparse_columns import used_columns

# The most points whose kernel matrix is held, for one machine and for several.
HELD_FOR_ONE, HELD_FOR_MANY = 640, 1600
# On so few SMO is as quick as Newton's method, and often ends on the exact multipliers.
_FEW_HINGES = 20
# Up to so many hinges spare digits are cheap, so they are asked for.
_SMALL = 300

LinearSolver = Callable[[Hinges, float, int], LinearSolution]


@dataclass(frozen=True)
class Fits:
    """Machines with their checks: β and f − b at each hinge, and the rest for each machine."""

    coef: Array
    intercepts: Array
    weights: Array | None
    steps: Array
    table: Array
    scores: Array


def train_all(
    X: Matrix, hinges: Hinges, settings: KernelSettings, solver: LinearSolver | None = None
) -> Fits:
    """The best machines that can be found on the points X. `solver` is a `linear_solver` of X."""
    linear, count = isinstance(settings.kernel, LinearKernel), hinges.n_machines
    if linear and not solver and sparse.issparse(X) and X.shape[1] > X.nnz > 0:
        kept, narrow = used_columns(X)
        fits, wide = train_all(narrow, hinges, settings), np.zeros((count, X.shape[1]))
        wide[:, kept] = fits.weights
        return replace(fits, weights=wide)
    with np.errstate(all="ignore"):
        by_newton = count == 1 and len(hinges) > _FEW_HINGES and not hinges.hard
        if linear and by_newton and not (solver or sparse.issparse(X)):
            solver = linear_solver(X, hinges.intercept, settings)
        if solver:
            fits, done = _by_linear_solver(X, hinges, settings, solver)
        elif can_hold(X, hinges):
            fits, done = _by_held_kernel(X, hinges, settings)
        else:
            weights = np.empty((count, X.shape[1])) if linear else None
            table, done = np.empty(count, FINDINGS), np.zeros(count, bool)
            coef, scores = np.empty((2, len(hinges)))
            fits = Fits(coef, np.empty(count), weights, np.empty(count, int), table, scores)
    for m in np.flatnonzero(~done).tolist():
        points, own = X, hinges.machine(m)
        if count > 1 and len(own):
            used, row = np.unique(own.row, return_inverse=True)
            points, own = take_rows(X, used), replace(own, row=row)
        fit, stretch = train(points, own, settings), hinges.stretch(m)
        fits.coef[stretch], fits.scores[stretch] = own.sign * fit.alpha, fit.check.scores[own.row]
        fits.intercepts[m], fits.steps[m] = fit.machine.intercept, fit.steps
        fits.table[m] = tabulate([fit.check])[0]
        if fits.weights is not None:
            fits.weights[m] = fit.machine.weights
    return fits


def can_hold(X: Matrix, hinges: Hinges) -> bool:
    """Whether these machines are small enough to share a `HeldKernel`.

    SMO's matrix has a line for each hinge, and a regressor may have many targets on one point.
    """
    most = HELD_FOR_MANY if hinges.n_machines > 1 else HELD_FOR_ONE
    plain = hinges.intercept and not (hinges.hard or np.any(hinges.squared))
    return bool(plain and X.shape[0] <= most and np.diff(hinges.stretches).max() <= 2 * most)


def linear_solver(X: Matrix, intercept: bool, settings: KernelSettings) -> LinearSolver | None:
    """The compiled solver that suits X. On sparse rows an intercept needs an anchor."""
    with np.errstate(all="ignore"):
        if sparse.issparse(X):
            return DualDescent(X, intercept, settings.workers).solve
        return dense_newton.DenseNewton(X, intercept).solve if dense_newton.suits(X.shape) else None


def _by_linear_solver(
    X: Matrix, hinges: Hinges, settings: KernelSettings, solver: LinearSolver
) -> tuple[Fits, Array]:
    # A gap says little of a rare column's weight, so the solvers aim far below it. Their last
    # digits are cheap, except for coordinate descent on plain hinges.
    aim = 1e-5 if sparse.issparse(X) else 1e-3
    if sparse.issparse(X) and len(hinges) >= 500 * hinges.n_machines:
        aim = 0.02 if np.all(hinges.squared) else 0.5
    limits = aim * settings.tol, settings.max_iter
    solved = [solver(hinges.machine(m), *limits) for m in range(hinges.n_machines)]
    coef, *others = zip(*solved, strict=True)
    intercepts, weights, steps = map(np.array, others)
    return _checked(X, hinges, settings, np.concatenate(coef), intercepts, weights, steps)


def _by_held_kernel(X: Matrix, hinges: Hinges, settings: KernelSettings) -> tuple[Fits, Array]:
    linear, origin = isinstance(settings.kernel, LinearKernel), np.zeros(X.shape[1])
    if linear and not sparse.issparse(X):
        origin = dense_newton.central_row(X)
    centred = X - origin if origin.any() else X
    held, size = HeldKernel(settings.kernel, centred), len(hinges)
    aim = 0.3 if size > _SMALL else 0.01 if size > 100 * hinges.n_machines else 1e-4
    coef, intercepts, steps = solve_held(held.matrix, hinges, aim * settings.tol, settings.max_iter)
    if not linear:
        return _checked(X, hinges, settings, coef, intercepts, held, steps)
    shape = hinges.n_machines, X.shape[0]
    weights = dense(sparse.csr_array((coef, hinges.row, hinges.stretches), shape=shape) @ centred)
    return _checked(X, hinges, settings, coef, intercepts - weights @ origin, weights, steps)


def _checked(
    X: Matrix,
    hinges: Hinges,
    settings: KernelSettings,
    coef: Array,
    intercepts: Array,
    given: HeldKernel | Array,
    steps: Array,
) -> tuple[Fits, Array]:
    """The machines, and which of them have passed."""
    table, scores = check_machines(X, hinges, coef, intercepts, given)
    gaps = plain_gaps(table, settings.tol)
    if not settings.definite:  # ‖w‖² may be negative, so only the KKT conditions can tell
        gaps = np.maximum(table["primal_feasibility"], table["complementary_slackness"]) / 10
    done = gaps <= settings.tol * (0.03 if len(hinges) <= _SMALL else 1)
    worst = np.max(gaps, where=done, initial=0.0)
    settings.progress.update(f"{done.sum():,} machines, relative gap about {worst:.1e}")
    weights = None if isinstance(given, HeldKernel) else given
    return Fits(coef, intercepts, weights, steps, table, scores), done
