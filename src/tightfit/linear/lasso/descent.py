"""Coordinate descent on a working set, with Anderson extrapolation and Newton steps.

Columns are centred and weighted, so the intercept has dropped out. `slope` is minus the gradient
of the loss.
"""

import math

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from tightfit.core.compile import jit
from tightfit.core.types import Array, Matrix
from tightfit.linear.lasso.problem import Penalty

_ANDERSON_DEPTH = 5
# Lets a Newton step through dependent columns: it runs along the flat direction to the next zero.
_DAMPING = 1e-13
_CG_STEPS = 100


@jit(fast=True)
def _coordinate(pull: float, curvature: float, l1: float, positive: bool) -> float:
    if pull > l1 and curvature > 0:
        return (pull - l1) / curvature
    if pull < -l1 and curvature > 0 and not positive:
        return (pull + l1) / curvature
    return 0.0


@jit(fast=True)
def _gram_epoch(G: Array, slope: Array, theta: Array, l1: Array, l2: Array, positive: bool) -> None:
    for j in range(len(theta)):
        new = _coordinate(slope[j] + G[j, j] * theta[j], G[j, j] + l2[j], l1[j], positive)
        step = new - theta[j]
        if step != 0:
            theta[j] = new
            for k in range(len(theta)):
                slope[k] -= step * G[j, k]


@jit(fast=True)
def _dense_epoch(
    At: Array, squares: Array, r: Array, theta: Array, l1: Array, l2: Array, positive: bool
) -> None:
    for j in range(len(theta)):
        pull = squares[j] * theta[j]
        for i in range(len(r)):
            pull += At[j, i] * r[i]
        new = _coordinate(pull, squares[j] + l2[j], l1[j], positive)
        step = new - theta[j]
        if step != 0:
            theta[j] = new
            for i in range(len(r)):
                r[i] -= step * At[j, i]


@jit(fast=True)
def _sparse_epoch(
    At: tuple[Array, Array, Array],
    means: Array,
    squares: Array,
    r: Array,
    theta: Array,
    l1: Array,
    l2: Array,
    positive: bool,
) -> float:
    """Centring would fill the columns, so the constant that r still lacks is returned."""
    data, indices, indptr = At
    lacking = 0.0
    for j in range(len(theta)):
        pull = squares[j] * theta[j] + lacking * means[j]
        for at in range(np.uint64(indptr[j]), np.uint64(indptr[j + 1])):
            pull += data[at] * r[np.uint64(indices[at])]
        new = _coordinate(pull, squares[j] + l2[j], l1[j], positive)
        step = new - theta[j]
        if step != 0:
            theta[j] = new
            lacking += step * means[j]
            for at in range(np.uint64(indptr[j]), np.uint64(indptr[j + 1])):
                r[np.uint64(indices[at])] -= step * data[at]
    return lacking


@jit(fast=True)
def estimate_gap(
    theta: Array, slope: Array, l1: Array, l2: Array, positive: bool, loss: float, noise: float
) -> tuple[float, float, float]:
    """The duality gap, the objective, and the factor that made the residual a dual point.

    A column whose L1 term is below `noise` counts by its slope alone, so then this is a guess.
    """
    t, penalty, overlap, weak, conjugates = 1.0, 0.0, 0.0, 0.0, 0.0
    for j in range(len(theta)):
        term = (l1[j] + l2[j] * abs(theta[j]) / 2) * abs(theta[j])
        penalty += term
        over = (slope[j] if positive else abs(slope[j])) - l1[j]
        if l1[j] <= noise:
            if theta[j] != 0:
                over = abs(slope[j] - l2[j] * theta[j] - math.copysign(l1[j], theta[j]))
            weak += (over * over / (2 * l2[j] + 1e-8) if over > 0 else 0.0) - term
            continue
        overlap += theta[j] * slope[j]
        if over > 0:
            t = min(t, l1[j] / (l1[j] + over))
            conjugates += over * over / (2 * l2[j])
    shrunk, whole = (1 - t) * (1 - t) * loss - t * overlap, conjugates - overlap
    return min(shrunk, whole) + penalty + weak, loss + penalty, t if shrunk <= whole else 1.0


class Subproblem:
    """The problem on the working set's columns. `start` sets its penalty and its point."""

    # Epochs that take as long as one Newton step.
    newton_cost: float
    theta: Array
    slope: Array
    loss: float

    def start(self, theta: Array, penalty: Penalty, positive: bool) -> None:
        self.theta, self.penalty, self.positive = theta, penalty, positive

    def descend(self, tol: float, noise: float, max_epochs: int) -> int:
        """Work until the relative gap is below `tol`. Returns the number of epochs."""
        epochs, last_newton = 0, 0
        while epochs < max_epochs:
            history = [self.theta.copy()]
            for _ in range(min(_ANDERSON_DEPTH, max_epochs - epochs)):
                self._epoch()
                history.append(self.theta.copy())
            epochs += len(history) - 1
            if epochs >= max_epochs:
                break
            self._extrapolate(np.array(history))
            if epochs - last_newton >= self.newton_cost:
                last_newton = epochs
                self._newton_step()
            self.refresh()
            state = (self.theta, self.slope, *self.penalty, self.positive, self.loss, noise)
            gap, objective, _ = estimate_gap(*state)
            if not gap > tol * objective:
                break
        self.refresh()
        return epochs

    def _extrapolate(self, history: Array) -> None:
        """Anderson's step: the affine mix of the last iterates whose moves cancel best."""
        moves = history[1:] - history[:-1]
        *_, mix, failed = linalg.lapack.dgesv(moves @ moves.T, np.ones(len(moves)))
        if not failed:
            point = (mix / mix.sum()) @ history[1:]
            self._move_if_better(np.maximum(point, 0.0) if self.positive else point)

    def _newton_step(self) -> None:
        """Solve for the present signs. Coefficients that would cross zero stop there."""
        self.refresh()
        (l1, l2), used = self.penalty, np.flatnonzero(self.theta)
        if not len(used):
            return
        theta, point = self.theta[used], self.theta.copy()
        step = self._solve(used, self.slope[used] - l1[used] * np.sign(theta) - l2[used] * theta)
        crosses = (step / theta < -1) & ((l1[used] > 0) | self.positive)
        point[used] = np.where(crosses, 0.0, theta + step)
        if not self._move_if_better(point) and crosses.any():
            reach = np.where(crosses, -theta / step, np.inf)
            point[used] = np.where(reach <= reach.min(), 0.0, theta + reach.min() * step)
            self._move_if_better(np.maximum(point, 0.0) if self.positive else point)

    def _move_if_better(self, point: Array) -> bool:
        (l1, l2), step = self.penalty, point - self.theta
        added = l1 @ (np.abs(point) - np.abs(self.theta)) + l2 @ (step * (point + self.theta)) / 2
        moved = self._move(step, float(added))
        if moved:
            self.theta[:] = point
        return moved

    def refresh(self) -> None:
        """Bring `slope` and `loss` up to date."""
        raise NotImplementedError

    def _epoch(self) -> None:
        raise NotImplementedError

    def _solve(self, used: Array, descent: Array) -> Array:
        """The Newton step in the columns `used`."""
        raise NotImplementedError

    def _move(self, step: Array, added_penalty: float) -> bool:
        """Account for `step`, unless the loss would fall by less than the penalty rises."""
        raise NotImplementedError


class GramSubproblem(Subproblem):
    """An epoch costs the square of the set's size, however many rows there are."""

    def __init__(self, gram: Array) -> None:
        self._gram = np.ascontiguousarray(gram)

    def resume(self, slope: Array, loss: float) -> None:
        self.slope, self.loss = slope, loss
        self._origin = self.theta.copy(), slope.copy(), loss
        self.refresh()

    def refresh(self) -> None:
        theta, slope, loss = self._origin
        self.loss = max(loss - float((slope + self.slope) @ (self.theta - theta)) / 2, 0.0)
        self.newton_cost = np.count_nonzero(self.theta) ** 2 / (12 * len(theta))

    def _epoch(self) -> None:
        _gram_epoch(self._gram, self.slope, self.theta, *self.penalty, self.positive)

    def _solve(self, used: Array, descent: Array) -> Array:
        hessian = self._gram[used][:, used]
        np.fill_diagonal(hessian, hessian.diagonal() * (1 + _DAMPING) + self.penalty.l2[used])
        _, step, failed = linalg.lapack.dposv(hessian, descent, overwrite_a=True)
        return np.zeros_like(descent) if failed else np.asarray(step)

    def _move(self, step: Array, added_penalty: float) -> bool:
        change = self._gram @ step
        if not step @ (self.slope - change / 2) > added_penalty:
            return False
        self.slope -= change
        return True


class ResidualSubproblem(Subproblem):
    """For large sets. Its columns are the rows of `At`, less `means` times `root_weight`."""

    newton_cost = _CG_STEPS

    def __init__(self, At: Matrix, means: Array, squares: Array, root_weight: Array) -> None:
        self._At, self._means, self._squares, self._root = At, means, squares, root_weight

    def resume(self, residual: Array) -> None:
        self._residual = residual * self._root

    def refresh(self) -> None:
        self.slope = self._At @ self._residual
        self.loss = float(self._residual @ self._residual) / 2

    def _epoch(self) -> None:
        At, state = self._At, (self._squares, self._residual, self.theta, *self.penalty)
        if sparse.issparse(At):
            parts = (At.data, At.indices, At.indptr)
            self._residual += self._root * _sparse_epoch(parts, self._means, *state, self.positive)
        else:
            _dense_epoch(At, *state, self.positive)

    def _solve(self, used: Array, descent: Array) -> Array:
        At, means, l2 = self._At[used], self._means[used], self.penalty.l2[used]
        hessian = LinearOperator(
            (len(used), len(used)),
            lambda v: At @ (At.T @ v) - means * (means @ v) + l2 * v,
            dtype=np.float64,
        )
        jacobi = sparse.diags_array(1 / (self._squares[used] + l2))
        return np.asarray(cg(hessian, descent, rtol=1e-8, maxiter=_CG_STEPS, M=jacobi)[0])

    def _move(self, step: Array, added_penalty: float) -> bool:
        change = self._At.T @ step - self._root * (self._means @ step)
        if not change @ (self._residual - change / 2) > added_penalty:
            return False
        self._residual -= change
        return True
