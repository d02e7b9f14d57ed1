"""Proximal Newton for any loss, penalty and source of rows.

A step is exact, proximal on a working set, or by conjugate gradients. Each kind gives the step and
its gain to first order, and adds its work to the history.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tightfit.core.compile import jit
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.glm.newton import (
    GLMIterate,
    History,
    Proposer,
    first_iterate,
    newton_points,
    to_model,
)
from tightfit.linear.glm.problem.check import TIE, CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import Entries, Model, entries_of, whitened_gram
from tightfit.numerics.cholesky import damped_cholesky, damped_solve
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.design import Design
from tightfit.numerics.l1_quadratic import ColumnHessian, minimise_l1_quadratic
from tightfit.numerics.row_blocks import dense, scale_rows

MAX_ITER = 1000
# Up to this many unknowns, forming the whole Hessian is the quickest way to a step.
_MOST_EXACT_UNKNOWNS = 150
# A column of which the others leave less than this share needs a whitened basis.
_LEAST_PIVOT = 1e-9
# A part of a row's loss that is smaller than this may be on its way to zero.
_VANISHING = 1e-7
# Ordinary data needs fewer steps than this. Each further round is about twice as long.
_ROUND = 40
# The working set holds the nonzero entries, and as many of the worst violators or this many.
_FEWEST_NEW = 50
# The most entries for which a dense Hessian is formed.
_MOST_DIRECT_DENSE = 3000
_MOST_DIRECT_SPARSE = 1000
_MOST_CG_STEPS = 1000
# Limits on the preconditioner that keeps a dense block for each class.
_WIDEST_BLOCK, _NARROW_BLOCK = 2500, 48
_MOST_BLOCK_ENTRIES = 2**26
# It is rebuilt once a step has needed this many products.
_STALE_AFTER = 12
# Rows that together carry this share of a class's curvature are left out of its block.
_NEGLECTED_SHARE = 0.02


def solve_glm(
    problem: GLMProblem, tol: float, max_iter: int, history: History, start: Model | None = None
) -> CheckedModel:
    """Run Newton's method in rounds, and between them try to do without the confident rows."""
    with np.errstate(all="ignore"):
        at = first_iterate(problem, start)
        history.add(at.objective)
        while True:
            limit, before = min(max_iter, 2 * history.iterations + _ROUND), history.primal[-1]
            found, at = _solve_round(at, tol, limit, history)
            if found.is_final or history.iterations >= max_iter:
                break
            unfinished = history.iterations >= limit and at.objective < (1 - tol) * before
            if rest := problem.without_confident_rows(problem.evaluate(found.model)):
                attempt, first = History(), first_iterate(rest, found.model)
                attempt.add(first.objective)
                model = _solve_round(first, tol, _ROUND, attempt)[0].model
                history.passes += attempt.passes
                if (rival := problem.check(model, tol)).bounds.primal < found.bounds.primal:
                    found, at = rival, first_iterate(problem, model)
                    history.add(found.bounds.primal)
                    history.dual[-1] = found.bounds.dual
            if found.is_final or not unfinished:
                break
        # Coefficients that cancel may lose everything when they are rounded to the units of X.
        if not found.is_final and not found.bounds.primal <= history.primal[0]:
            return problem.check(to_model(problem, first_iterate(problem, None).theta), tol)
        return found


def examine(problem: GLMProblem, model: Model, tol: float) -> tuple[CheckedModel, Model]:
    """The verdict on a given model, with the solver's help if need be; and the best model seen."""
    found = problem.check(model, tol)
    if found.is_final:
        return found, model
    best = solve_glm(problem, tol / 100, MAX_ITER, History(), model)
    return problem.check(model, tol, best.model, best.ray), best.model


def _solve_round(
    start: GLMIterate, tol: float, max_iter: int, history: History
) -> tuple[CheckedModel, GLMIterate]:
    """Try the kinds of step, cheapest first, until the checker reaches a verdict."""
    problem = start.problem
    for propose, goal in _kinds_of_step(problem, tol, history):
        for at, step in newton_points(start, propose, goal, max_iter, history):
            model = to_model(problem, at.theta if step is None else at.theta + step)
            found = problem.check(model, tol)
            if "separation" in found.certificate.details and not found.bounds.primal:
                found = problem.check(_scaled_back(problem, model), tol)
            if not (found.is_final or problem.penalised) and (ray := _ray(at)) is not None:
                found = problem.check(model, tol, ray=ray)
            if found.is_final and step is not None:
                history.add(found.bounds.primal)
            history.dual[-1] = found.bounds.dual
            if found.is_final:
                return found, at
        if history.iterations >= max_iter:
            break
        start = at
    return found, at


def _scaled_back(problem: GLMProblem, model: Model) -> Model:
    """For a model whose loss underflows. A power of two keeps it separating the rows exactly."""
    losses = problem.evaluate(model).losses
    least = problem.design.over_parts(lambda part: losses(part).least_margin(), min)
    # The least margin ends up between 32 and 64.
    exponent = 6 - np.frexp(least)[1]
    return np.ldexp(model[0], exponent), np.ldexp(model[1], exponent)


def _kinds_of_step(
    problem: GLMProblem, tol: float, history: History
) -> Iterator[tuple[Proposer, float]]:
    """Each with the relative gain below which its points are checked."""
    design = problem.design
    # Where a pass is cheap, one more step buys the coefficients many digits.
    goal = 1e-3 * tol if design.in_one_place else tol
    if problem.has_l1:
        yield partial(proximal_step, history), goal
        return
    if design.in_one_place:
        large = problem.n_unknowns > _MOST_EXACT_UNKNOWNS and problem.penalised
        if problem.penalised and problem.n_outputs == 1 and not large:
            yield partial(plain_step, history), goal
        if large and not design.is_sparse:
            yield TruncatedSteps(problem, tol, np.float32, history), 0.0
        if not problem.can_factorise or (large and design.is_sparse):
            yield TruncatedSteps(problem, tol, np.float64, history), 0.0
    if problem.can_factorise:
        yield partial(exact_step, history), goal
    elif problem.penalised:
        yield TruncatedSteps(problem, 1e-4 * tol, np.float64, history), 0.0


def _ray(at: GLMIterate) -> Array | None:
    """A direction that harms no row: the part of θ that moves only the margins that vanish.

    Any margin that the resulting direction would harm is held as well, and the search repeated.
    """
    problem, losses, design = at.problem, at.losses, at.problem.design
    if not problem.can_factorise:
        return None
    loss, white, contrasts = problem.loss, problem.whitening, problem.contrasts
    position = (white.factor @ at.theta @ contrasts).T.ravel()
    rejected: list[tuple[Array, float]] = []

    def held_gram(part: Design) -> Array:
        held = ~losses(part).vanishing(_VANISHING * problem.unit)
        for ray, tie in rejected:
            held |= loss.margins(part.y, part.times(ray)) < -tie

        def squares(rows: slice) -> Array:
            ones = np.ones((rows.stop - rows.start, 1))
            M = np.stack([loss.margins(part.y[rows], ones * unit) for unit in contrasts.T], axis=2)
            return np.asarray((M * held[rows, :, None]).transpose(0, 2, 1) @ M / held.shape[1])

        return whitened_gram(part, white.basis, contrasts, squares)

    for _ in position:
        values, vectors = linalg.eigh(design.over_parts(held_gram))
        flat = vectors[:, values <= 1e-13]
        if not flat.size:
            break
        ray = problem.from_whitened(flat @ (flat.T @ position))
        least, greatest = problem.margin_range(ray)
        if not least < -TIE * greatest:
            return ray
        if rejected and np.array_equal(ray, rejected[-1][0]):
            break
        rejected.append((ray, TIE * greatest))
    return None


def plain_step(history: History, at: GLMIterate) -> tuple[Array, float]:
    """Factorise the Hessian of one output in the columns as they are, at a third of the cost.

    It gives up where they are too nearly dependent for that.
    """
    problem, design = at.problem, at.problem.design
    H = design.weighted_gram(design.weight * at.losses(design).curvature[:, 0])
    diagonal = H.ravel("K")[:: len(H) + 1]
    diagonal += problem.sqrt_penalty**2
    if problem.origin.size:
        H += np.outer(problem.origin_row, problem.origin_row)
    history.passes += 1 + _hessian_passes(problem, len(H))
    R, step, failed = linalg.lapack.dposv(H, -at.gradient, lower=True)
    if failed or not (R.diagonal() ** 2 / diagonal).min() > _LEAST_PIVOT:
        return at.theta, 0.0
    return step, -float(np.vdot(step, at.gradient))


def exact_step(history: History, at: GLMIterate) -> tuple[Array, float]:
    """Factorise the whole Hessian, in a basis where the columns are orthonormal."""
    if at.separates:
        return at.theta, 0.0
    history.passes += 1 + _hessian_passes(at.problem, len(at.hessian))
    step = -at.problem.from_whitened(damped_solve(at.hessian, at.problem.to_whitened(at.gradient)))
    return step, -float(np.vdot(step, at.gradient))


def proximal_step(history: History, at: GLMIterate) -> tuple[Array, float]:
    """The step to the minimum of Newton's model plus the L1 term."""
    problem, design, step = at.problem, at.problem.design, np.zeros_like(at.theta)
    entries = entries_of(_working_set(at))
    g, start, threshold = -at.gradient[entries], at.theta[entries], problem.threshold[entries[0]]
    ridge = problem.sqrt_penalty[entries[0]] ** 2
    if not len(g):
        return step, 0.0
    most = _MOST_DIRECT_SPARSE if design.is_sparse else _MOST_DIRECT_DENSE
    if len(g) <= most or not design.in_one_place:
        H = problem.entry_hessian(at.losses, entries)
        H[np.diag_indices_from(H)] += ridge
        x = minimise_l1_quadratic(H, g, start, threshold)
    else:
        x = minimise_l1_quadratic(_column_hessian(at, entries, ridge), g, start, threshold, 0.01)
    history.passes += 1 + _hessian_passes(problem, min(len(g), most))
    step[entries] = x - start
    return step, float(np.sum(g * (x - start) - threshold * (np.abs(x) - np.abs(start))))


def _working_set(at: GLMIterate) -> Array:
    problem, chosen = at.problem, at.theta != 0
    excess = np.where(chosen, 0.0, np.abs(at.gradient) - problem.threshold[:, None]).ravel()
    violators = np.flatnonzero(excess > 0)
    count = max(_FEWEST_NEW, np.count_nonzero(chosen))
    chosen.flat[violators[np.argsort(-excess[violators], kind="stable")[:count]]] = True
    if problem.free_intercept:
        # Of several intercepts one stays put, since moving them all changes nothing.
        chosen[-1] = np.arange(problem.n_outputs) >= (problem.n_outputs > 1)
    return np.asarray(chosen)


def _column_hessian(at: GLMIterate, entries: Entries, ridge: Array) -> ColumnHessian:
    """The softmax's diag(p) − ppᵀ takes a copy of the rows for each class, and one more for ppᵀ."""
    design, (used, positions) = at.problem.design, np.unique(entries[0], return_inverse=True)
    blocks = design.blocks.map(lambda rows: sparse.csr_array(design.block(rows)[:, used]))
    At, loss = sparse.vstack(blocks, format="csr").T.tocsr()[positions], at.losses(design)
    if loss.n_outputs == 1:
        return ColumnHessian(At, design.weight * loss.curvature[:, 0], ridge)
    p, by_class = loss.probabilities.T, [At[entries[1] == k] for k in range(loss.n_outputs)]
    shared = sparse.vstack([part * p[k] for k, part in enumerate(by_class)])
    At = sparse.hstack([sparse.block_diag(by_class), shared], format="csr")
    return ColumnHessian(At, np.append(design.weight * p, -design.weight), ridge)


def _hessian_passes(problem: GLMProblem, unknowns: int) -> float:
    """The arithmetic of a Hessian in so many unknowns, in gradients over all rows."""
    design = problem.design
    return float(design.extent[3].mean() * unknowns**2 / (4 * design.width * problem.n_outputs))


@jit(fast=True, allocates=False)
def _times_curvature(change: Array, factor: Array, cost: Array) -> None:
    """Multiply each row's change by its Hessian, which for several classes is diag(p) − ppᵀ."""
    for i in range(len(change)):
        mean = change[i, 0] - change[i, 0]
        for k in range(change.shape[1] if change.shape[1] > 1 else 0):
            mean += factor[i, k] * change[i, k]
        for k in range(change.shape[1]):
            change[i, k] = (change[i, k] - mean) * factor[i, k] * cost[i, 0]


class TruncatedSteps:
    """Conjugate gradients on products with the Hessian, which may be taken in float32.

    Gradients stay in float64, so the precision of the products sets the pace and not the result.
    """

    def __init__(self, problem: GLMProblem, tol: float, dtype: Any, history: History) -> None:
        design = self.design = problem.design
        self.problem, self.tol, self.dtype, self.history = problem, tol, dtype, history
        self.kept: dict[int, Array] = {}
        if dtype != np.float64:
            blocks = design.blocks.map(lambda rows: design.dense_block(rows, dtype=dtype))
            self.kept = {rows.start: A for rows, A in zip(design.blocks.spans, blocks, strict=True)}
        # Products use costs and curvatures of about 1, which float32 can hold whatever the units.
        self.unit = float(design.weight.mean()) * problem.unit
        self.cost = (design.weight / design.weight.mean()).astype(dtype)[:, None]
        self.penalty = np.minimum(problem.sqrt_penalty**2 / self.unit, 1e300)
        self.per_root = np.where(problem.sqrt_penalty > 0, 1 / problem.sqrt_penalty, 0.0)[:, None]
        self.by_blocks = (
            not design.is_sparse
            and design.width <= min(_WIDEST_BLOCK, 2 * design.n_rows)
            and problem.n_outputs * design.width**2 <= _MOST_BLOCK_ENTRIES
        )
        self.precondition: Callable[[Array], Array] | None = None
        self.last_count, self.last_gain = 0, np.inf

    def __call__(self, at: GLMIterate) -> tuple[Array, float]:
        shortfall, gained = self._shortfall(at), self.last_gain / np.float64(at.objective)
        penalised, loss = self.problem.penalised, at.losses(self.design)
        close = shortfall >= 1 and gained <= 100 * self.tol
        if at.separates or (close if penalised else gained <= 1e-3 * self.tol):
            return at.theta, 0.0
        curvature = loss.curvature if self.problem.unit == 1 else loss.curvature / self.problem.unit
        if self.precondition is None or not self.by_blocks or self.last_count > _STALE_AFTER:
            build = self._class_blocks if self.by_blocks else self._diagonal
            self.precondition = build(self.cost * curvature)
            self.history.passes += self.design.width / 4 if self.by_blocks else 1.0
        precondition = self.precondition
        factor = curvature if loss.n_outputs == 1 else loss.probabilities
        # Tiny factors would become subnormal floats, which are slow.
        factor = factor.astype(self.dtype) + self.dtype(1e-20) if self.kept else factor
        step, self.last_count = conjugate_gradients(
            lambda v: self._hessian_times(factor, v),
            self._balanced(-at.gradient) / self.unit,
            lambda residual: self._balanced(precondition(residual)),
            # Rough steps far from the optimum, and no finer near it than the gap needs.
            max(np.clip(gained**0.25, 0.03, 0.3), min(0.3 * shortfall, 0.3)),
            _MOST_CG_STEPS,
        )
        self.history.passes += 1 + self.last_count
        self.last_gain = -float(np.vdot(step, at.gradient))
        return step, self.last_gain

    def _shortfall(self, at: GLMIterate) -> float:
        """The factor by which the gradient must still shrink for the gap to be within tol."""
        if not self.problem.penalised:
            return 0.0
        gap = np.sum((at.gradient * self.per_root) ** 2) / 2
        return float(np.sqrt(0.25 * self.tol * at.objective / gap))

    def _block(self, rows: slice) -> Matrix:
        return self.kept[rows.start] if self.kept else self.design.block(rows)

    def _balanced(self, theta: Array) -> Array:
        """θ without the part that all classes share, which changes no probability."""
        count = theta.shape[1]
        return theta - theta.sum(axis=1, keepdims=True) / count if count > 1 else theta

    def _hessian_times(self, factor: Array, v: Array) -> Array:
        """`factor` holds the curvatures of one output, or the probabilities of several."""

        def block_product(rows: slice) -> Array:
            A = self._block(rows)
            change = A @ rounded
            _times_curvature(change, factor[rows], self.cost[rows])
            return np.asarray(A.T @ change)

        design, origin = self.design, self.problem.origin_row
        if design.is_sparse and v.shape[1] == 1:
            product = design.curvature_times((self.cost * factor)[:, 0], v[:, 0])[:, None]
        else:
            size = np.abs(v).max()
            rounded = (v / size).astype(self.dtype)
            product = size * design.blocks.sum(block_product).astype(np.float64)
        product += self.penalty[:, None] * v
        if self.problem.origin.size:
            product += np.outer(origin, origin @ v / self.unit)
        return self._balanced(product)

    def _diagonal(self, curvature: Array) -> Callable[[Array], Array]:
        """Divide by the Hessian's diagonal, as it is once each class has centred the columns."""
        design, free = self.design, self.problem.free_intercept

        def block_sums(rows: slice) -> Array:
            A, c = self._block(rows), curvature[rows].T.astype(self.dtype)
            parts = spans(len(A), 2**17 // design.width)
            return np.array(
                [np.sum([c[:, at] @ np.square(A[at]) for at in parts], axis=0).T, (c @ A).T], float
            )

        if self.kept:
            squares, sums = design.blocks.sum(block_sums)
        else:
            squares, sums = design.squares(curvature), design.quick_transposed_times(curvature)
        means = sums * (free / np.maximum(squares[-1], 1e-300))
        means[-1] = 0.0
        diagonal = np.maximum(
            squares - means**2 * squares[-1], (1e-5 if self.kept else 1e-8) * squares
        )
        diagonal += self.penalty[:, None]
        diagonal[diagonal == 0] = 1.0

        def solve(residual: Array) -> Array:
            step: Array = (residual - means * residual[-1]) / diagonal
            step[-1] -= np.sum(means * step, axis=0)
            return step

        return solve

    def _class_blocks(self, curvature: Array) -> Callable[[Array], Array]:
        """Solve with the Hessian's diagonal blocks, one for each class."""
        alike = np.ptp(curvature[0]) == 0 and np.ptp(curvature / self.cost) == 0
        if self.design.width <= min(_NARROW_BLOCK, 2 * curvature.shape[1]) and not alike:
            lengths, inverses = self._narrow_inverses(curvature)
        else:
            lengths = np.empty((1 if alike else curvature.shape[1], self.design.width))
            inverses = np.empty((*lengths.shape, self.design.width), self.dtype)

            def fill(k: int) -> None:
                with np.errstate(all="ignore"):
                    lengths[k], inverses[k] = self._inverse_block(curvature[:, k])

            self.design.blocks.workers.map(fill, range(len(lengths)))

        def solve(residual: Array) -> Array:
            scaled = residual.T / lengths
            size = np.maximum(np.abs(scaled).max(axis=1, keepdims=True), 1e-300)
            step = inverses @ (scaled / size).astype(self.dtype)[:, :, None]
            return np.asarray(size * step[:, :, 0] / lengths).T

        return solve

    def _narrow_inverses(self, curvature: Array) -> tuple[Array, Array]:
        """As `_inverse_block`, for all classes in a few calls."""
        design, diagonal = self.design, np.arange(self.design.width)
        upper = np.triu_indices(design.width)

        def block_grams(rows: slice) -> Array:
            At = np.ascontiguousarray(design.block(rows).T)
            return np.asarray((At[upper[0]] * At[upper[1]]) @ curvature[rows])

        H = np.empty((curvature.shape[1], design.width, design.width))
        H[:, *upper] = H[:, *upper[::-1]] = design.blocks.sum(
            block_grams, pieces=design.blocks.narrowed(4 * design.width**2)
        ).T
        lengths = np.sqrt(H[:, diagonal, diagonal] + self.penalty)
        lengths[lengths == 0] = 1.0
        H /= lengths[:, :, None] * lengths[:, None]
        H[:, diagonal, diagonal] = 1 + 1e-5
        return lengths, np.linalg.inv(np.nan_to_num(H)).astype(self.dtype)

    def _inverse_block(self, curvature: Array) -> tuple[Array, Array]:
        """√diag of one class's block, and the inverse of the block scaled by it."""
        ordered = np.sort(curvature)
        running = np.cumsum(ordered)
        least = ordered[np.searchsorted(running, _NEGLECTED_SHARE * running[-1])]

        def block_gram(rows: slice) -> Array:
            kept = np.flatnonzero(curvature[rows] >= least)
            roots = np.sqrt(curvature[rows][kept], dtype=self.dtype)
            A = scale_rows(self._block(rows)[kept], roots)
            return dense(A.T @ A)

        H = self.design.blocks.sum(block_gram)
        lengths = np.sqrt(np.diag(H) + self.penalty)
        lengths[lengths == 0] = 1.0
        shrink = (1 / np.maximum(lengths, 1e-18)).astype(self.dtype)
        H *= shrink
        H *= shrink[:, None]
        np.fill_diagonal(H, 1.0)
        if (R := damped_cholesky(H)) is None:
            return lengths, np.eye(len(H), dtype=self.dtype)
        inverse = linalg.get_lapack_funcs("trtri", (R,))(R.T, lower=True)[0]
        return lengths, inverse.T @ inverse
