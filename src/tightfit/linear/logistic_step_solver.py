"""Two ways to find Newton's step for logistic regression: exactly, or by conjugate gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tightfit.core.types import Array, Matrix
from tightfit.linear.logistic_iterate import Iterate
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.log_loss import relative_change
from tightfit.numerics.row_blocks import dense, scale_rows
from tightfit.numerics.whitening import inverse_cholesky
from tightfit.proof.rounding import EPS

_MOST_CG_STEPS = 1000
# Limits on the preconditioner that keeps a dense block for each class.
_WIDEST_BLOCK = 2500
_MOST_BLOCK_ENTRIES = 2**26
# It is rebuilt once a step has needed this many products.
_STALE_AFTER = 12
# Rows that together carry this share of a class's curvature are left out of its block.
_NEGLECTED_SHARE = 0.02


def damped_solve(H: Array, slope: Array) -> Array:
    """H⁻¹·slope, with as little damping as lets H be factorised; zero if none does."""
    for damping in (0.0, 1e-14, 1e-10, 1e-6) if H.size else ():
        factors = inverse_cholesky(H + damping * np.trace(H) * np.eye(len(H)))
        if factors is not None:
            return np.asarray(factors[1] @ (factors[1].T @ slope))
    return np.zeros_like(slope)


class Steps:
    """A source of Newton steps, which also knows when its kind of bound will be tight."""

    def __init__(self, problem: LogisticProblem, tol: float) -> None:
        self.problem, self.tol = problem, tol
        # The work of the latest step, in gradients over all rows.
        self.passes = 0.0

    def step(self, at: Iterate, descent: Array) -> Array:
        """H⁻¹·descent, or an approximation."""
        raise NotImplementedError

    def is_close(self, at: Iterate, descent: Array) -> bool:
        """Whether no step is needed."""
        return False

    def was_last(self, at: Iterate, gain: float, score_step: Array) -> bool:
        """Whether the step just taken was small enough to end on."""
        return False


class ExactSteps(Steps):
    """Factorises the whole Hessian, in a basis where the columns are orthonormal."""

    def step(self, at: Iterate, descent: Array) -> Array:
        problem = self.problem
        H = problem.hessian(at.probabilities)
        self.passes = problem.hessian_passes(len(H))
        return problem.from_whitened(damped_solve(H, problem.to_whitened(descent)))

    def was_last(self, at: Iterate, gain: float, score_step: Array) -> bool:
        # Where classes separate the gain vanishes too, but the scores keep moving.
        settled = gain <= 1e-3 * self.tol * at.objective and np.abs(score_step).max() < 0.1
        return bool(settled or gain <= 100 * EPS * at.objective)


class TruncatedSteps(Steps):
    """Conjugate gradients on products with the Hessian, which may be taken in float32.

    Gradients stay in float64, so the precision of the products sets the pace and not the result.
    """

    def __init__(self, problem: LogisticProblem, tol: float, dtype: Any) -> None:
        super().__init__(problem, tol)
        design = self.design = problem.design
        self.dtype = dtype
        self.kept: dict[int, Array] = {}
        if dtype != np.float64:
            blocks = design.blocks.map(lambda rows: design.block(rows).astype(dtype))
            self.kept = {rows.start: A for rows, A in zip(design.blocks.spans, blocks, strict=True)}
        # Products use costs of about 1, which float32 can hold whatever C is.
        self.unit = float(problem.cost.mean())
        self.cost = (problem.cost / self.unit).astype(dtype)[:, None]
        self.penalty = np.minimum(problem.root**2 / self.unit, 1e300)
        self.by_blocks = (
            not design.is_sparse
            and design.width <= min(_WIDEST_BLOCK, 2 * design.n_rows)
            and problem.n_outputs * design.width**2 <= _MOST_BLOCK_ENTRIES
        )
        self.solve_blocks: Callable[[Array], Array] | None = None
        self.last_count = 0
        self.last_gain = np.inf

    def is_close(self, at: Iterate, descent: Array) -> bool:
        return self._shortfall(at, descent) >= 1 and self.last_gain <= 100 * self.tol * at.objective

    def was_last(self, at: Iterate, gain: float, score_step: Array) -> bool:
        self.last_gain = gain
        return not self.problem.penalised and gain <= 1e-3 * self.tol * at.objective

    def step(self, at: Iterate, descent: Array) -> Array:
        p, self.passes = at.probabilities, 0.0
        if self.solve_blocks is None or not self.by_blocks or self.last_count > _STALE_AFTER:
            curvature = self.cost * (p * (1 - p))[:, -self.problem.n_outputs :]
            build = self._class_blocks if self.by_blocks else self._diagonal
            self.solve_blocks = build(curvature)
            self.passes = self.design.width / 4 if self.by_blocks else 1.0
        solve = self.solve_blocks
        # Rough steps far from the optimum, and no finer near it than the gap needs.
        reduction = np.clip((self.last_gain / at.objective) ** 0.25, 0.03, 0.3)
        reduction = max(reduction, min(0.3 * self._shortfall(at, descent), 0.3))
        # Tiny probabilities would become subnormal floats, which are slow.
        rounded = np.where(p > 1e-20, p, 0.0).astype(self.dtype) if self.kept else p
        step, self.last_count = conjugate_gradients(
            lambda v: self._hessian_times(rounded, v),
            self._balanced(descent) / self.unit,
            lambda residual: self._balanced(solve(residual)),
            reduction,
            _MOST_CG_STEPS,
        )
        self.passes += self.last_count
        return step

    def _shortfall(self, at: Iterate, descent: Array) -> float:
        """The factor by which the gradient must still shrink for the gap to be within tol."""
        held = self.problem.root > 0
        if not held.any():
            return 0.0
        gap = np.sum((descent[held] / self.problem.root[held, None]) ** 2) / 2
        return float(np.sqrt(0.25 * self.tol * at.objective / gap))

    def _block(self, rows: slice) -> Matrix:
        return self.kept[rows.start] if self.kept else self.design.block(rows)

    def _balanced(self, theta: Array) -> Array:
        """θ without the part that all classes share, which changes no probability."""
        return theta - theta.mean(axis=1, keepdims=True) if theta.shape[1] > 1 else theta

    def _hessian_times(self, p: Array, v: Array) -> Array:
        size = np.abs(v).max()
        rounded = (v / size).astype(self.dtype)

        def block_product(rows: slice) -> Array:
            A = self._block(rows)
            change = A @ rounded
            if v.shape[1] == 1:
                change *= p[rows, :1] * p[rows, 1:]
            else:
                change = p[rows] * relative_change(p[rows], change)
            return np.asarray(A.T @ (self.cost[rows] * change))

        product = size * self.design.blocks.sum(block_product).astype(np.float64)
        return self._balanced(product + self.penalty[:, None] * v)

    def _diagonal(self, curvature: Array) -> Callable[[Array], Array]:
        """Divide by the Hessian's diagonal, as it is once each class has centred the columns."""
        design, free = self.design, self.problem.free_intercept
        squares = design.squares(curvature)
        means = np.zeros_like(squares)
        if free:
            means[:-1] = design.transposed_times(curvature)[:-1] / np.maximum(squares[-1], 1e-300)
        diagonal = np.maximum(squares - means**2 * squares[-1], 1e-8 * squares)
        diagonal += self.penalty[:, None]
        diagonal[diagonal == 0] = 1.0

        def solve(residual: Array) -> Array:
            step: Array = (residual - means * residual[-1]) / diagonal
            step[-1] -= np.sum(means * step, axis=0)
            return step

        return solve

    def _class_blocks(self, curvature: Array) -> Callable[[Array], Array]:
        """Solve with the Hessian's diagonal blocks, one for each class."""
        workers = self.design.blocks.workers
        alike = np.ptp(curvature / self.cost, axis=0).max() == 0 and np.ptp(curvature[0]) == 0
        with np.errstate(all="ignore"):
            inverses = workers.map(self._inverse_block, curvature.T[: 1 if alike else None])
        inverses *= curvature.shape[1] // len(inverses)

        def solve(residual: Array) -> Array:
            step = np.empty_like(residual)
            for k, (lengths, inverse) in enumerate(inverses):
                scaled = residual[:, k] / lengths
                size = np.abs(scaled).max() or 1.0
                step[:, k] = size * (inverse @ (scaled / size).astype(self.dtype)) / lengths
            return step

        return solve

    def _inverse_block(self, curvature: Array) -> tuple[Array, Array]:
        """√diag of one class's block, and the inverse of the block scaled by it."""
        ordered = np.sort(curvature)
        running = np.cumsum(ordered)
        least = ordered[np.searchsorted(running, _NEGLECTED_SHARE * running[-1])]

        def block_gram(rows: slice) -> Array:
            kept = np.flatnonzero(curvature[rows] >= least)
            A = scale_rows(
                self._block(rows)[kept], np.sqrt(curvature[rows][kept], dtype=self.dtype)
            )
            return dense(A.T @ A)

        H = self.design.blocks.sum(block_gram)
        lengths = np.sqrt(np.diag(H) + self.penalty)
        lengths[lengths == 0] = 1.0
        shrink = (1 / np.maximum(lengths, 1e-18)).astype(self.dtype)
        H *= shrink
        H *= shrink[:, None]
        for damping in float(np.finfo(self.dtype).eps) * 30.0 ** np.arange(1, 5):
            np.fill_diagonal(H, 1 + damping)
            factors = inverse_cholesky(H)
            if factors is not None:
                return lengths, factors[1] @ factors[1].T
        return lengths, np.eye(len(H), dtype=self.dtype)
