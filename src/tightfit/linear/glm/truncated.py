"""Newton steps by conjugate gradients, for a Hessian that is too large to factorise."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from tightfit.core.compile import jit
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.glm.newton import (
    GLMIterate,
    History,
)
from tightfit.linear.glm.problem.check import GLMProblem
from tightfit.numerics.cholesky import damped_cholesky
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense, scale_rows

_FEW_CG_STEPS, _MOST_CG_STEPS = 50, 1000
# Limits on the preconditioner that keeps a dense block for each class.
_WIDEST_BLOCK, _NARROW_BLOCK = 2500, 48
_MOST_BLOCK_ENTRIES = 2**26
# It is rebuilt once a step has needed this many products.
_STALE_AFTER = 12
# Rows that together carry this share of a class's curvature are left out of its block.
_NEGLECTED_SHARE = 0.02


@jit(fast=True, allocates=False)
def _times_curvature(change: Array, factor: Array, cost: Array) -> None:
    """Multiply each row's change by its Hessian, which for several classes is diag(p) − ppᵀ."""
    for i in range(len(change)):
        mean = change[i, 0] - change[i, 0]
        for k in range(change.shape[1] if change.shape[1] > 1 else 0):
            mean += factor[i, k] * change[i, k]
        for k in range(change.shape[1]):
            change[i, k] = (change[i, k] - mean) * factor[i, k] * cost[i, 0]


def _filled(design: Design) -> Array:
    """Each column's share of nonzero entries, counting at least one."""
    counts = np.asarray((design.X != 0).sum(axis=0)).ravel()
    return design.extend(np.maximum(counts, 1) / design.n_rows, 1.0)


class TruncatedSteps:
    """Conjugate gradients on products with the Hessian, which may be taken in float32.

    Gradients stay in float64, so the precision of the products sets the pace and not the result.
    Once a step's products cost more than a factorisation, one in float64 preconditions the rest.

    Where many models fit every row, the preconditioner chooses among them. With `damp_rare` it
    sizes a column by its nonzero entries, or rare columns would be used to learn rows by heart.
    """

    def __init__(
        self, problem: GLMProblem, tol: float, dtype: Any, history: History, damp_rare: bool = False
    ) -> None:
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
        # Blocks are singular without a penalty, and exact steps can follow if X can be factorised.
        self.by_blocks = (
            not design.is_sparse
            and (problem.penalised or not problem.can_factorise)
            and design.width <= min(_WIDEST_BLOCK, 2 * design.n_rows)
            and problem.n_outputs * design.width**2 <= _MOST_BLOCK_ENTRIES
        )
        self.precondition: Callable[[Array], Array] | None = None
        self.last_count, self.last_gain = 0, np.inf
        self.filled = _filled(design)[:, None] if damp_rare else 1.0
        # A factorisation has the arithmetic of so many products, at about five times their speed.
        self.factor_passes = min(design.n_rows, design.width) / design.extent[3].mean()
        self.factorised, self.most_steps = False, _MOST_CG_STEPS
        self.can_switch = problem.can_solve and (problem.n_outputs == 1 or not self.by_blocks)
        if self.can_switch:
            self.most_steps = int(np.clip(self.factor_passes / 5, _FEW_CG_STEPS, _MOST_CG_STEPS))

    def __call__(self, at: GLMIterate) -> tuple[Array, float]:
        shortfall, gained = self._shortfall(at), self.last_gain / np.float64(at.objective)
        penalised, loss = self.problem.penalised, at.losses(self.design)
        close = shortfall >= 1 and gained <= 100 * self.tol
        if at.separates or (close if penalised else gained <= 1e-3 * self.tol):
            return at.theta, 0.0
        curvature = loss.curvature if self.problem.unit == 1 else loss.curvature / self.problem.unit
        if self.can_switch and self.last_count >= self.most_steps:
            self.factorised, self.most_steps = True, _MOST_CG_STEPS
            self.kept, self.dtype, self.cost = {}, np.float64, self.cost.astype(np.float64)
        if self.factorised:
            self.precondition = self._factorised(self.design.weight[:, None] * loss.curvature)
            self.history.passes += self.factor_passes / 4
        elif self.precondition is None or not self.by_blocks or self.last_count > _STALE_AFTER:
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
            self.most_steps,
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

    def _factorised(self, weight: Array) -> Callable[[Array], Array]:
        """Solve with each class's block of the Hessian, which for one output is all of it."""
        solvers = [self.problem.hessian_solver(column) for column in weight.T]
        return lambda residual: np.column_stack(
            [solve(column) for solve, column in zip(solvers, residual.T, strict=True)]
        )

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
        diagonal = diagonal / self.filled + self.penalty[:, None]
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
