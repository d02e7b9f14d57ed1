"""The proximal Newton step on a working set that is too large for a dense Hessian."""

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.linear.logistic_l1_problem import L1LogisticProblem
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.l1_quadratic import coordinate_minimum
from tightfit.numerics.log_loss import relative_change, row_sums, variances

_SWEEPS = 4
_MOST_ROUNDS = 12
_MOST_CG_STEPS = 100


class WideQuadratic:
    """Newton's model in some entries of θ, reached through the design's columns.

    Coordinate descent finds the signs, and conjugate gradients move on the face with those signs.
    """

    def __init__(self, problem: L1LogisticProblem, p: Array, entries: tuple[Array, Array]) -> None:
        design = problem.design
        used, self.columns = np.unique(entries[0], return_inverse=True)
        self.problem, self.p, self.outputs = problem, p, np.ascontiguousarray(entries[1])
        blocks = design.blocks.map(lambda rows: sparse.csr_array(design.block(rows)[:, used]))
        self.A = sparse.vstack(blocks, format="csr").tocsc()
        self.threshold, self.ridge = problem.threshold[entries[0]], problem.root[entries[0]] ** 2
        self.variance = problem.cost[:, None] * variances(p)[:, -problem.n_outputs :]
        squares = (self.A**2).T @ self.variance
        self.diagonal = squares[self.columns, self.outputs] + self.ridge
        self.products = 1

    def minimise(self, g: Array, start: Array, precision: float) -> Array:
        """The model's minimiser, until a round adds less than `precision` of the gain so far."""
        x, gained = start.copy(), 0.0

        def gain_at(z: Array) -> tuple[float, Array]:
            descent = g - self.times(z - start)
            shrunk = self.threshold @ (np.abs(start) - np.abs(z))
            return float((g + descent) @ (z - start) / 2 + shrunk), descent

        for _ in range(_MOST_ROUNDS):
            self._sweep(g, start, x)
            before, (gained, descent) = gained, gain_at(x)
            step = self._face_step(x, descent)
            for length in 0.25 ** np.arange(6):
                z = x + length * step
                z[(z * x < 0) & (self.threshold > 0)] = 0.0
                if (gain := gain_at(z)[0]) > gained:
                    x, gained = z, gain
                    break
            if not gained - before > precision * gained:
                break
        return x

    def times(self, v: Array) -> Array:
        """Hv."""
        self.products += 1
        change = self._scores(v)
        if self.problem.n_outputs == 1:
            change *= self.variance
        else:
            change = self.problem.cost[:, None] * self.p * relative_change(self.p, change)
        return np.asarray((self.A.T @ change)[self.columns, self.outputs] + self.ridge * v)

    def _scores(self, v: Array) -> Array:
        theta = np.zeros((self.A.shape[1], self.problem.n_outputs))
        theta[self.columns, self.outputs] = v
        return np.asarray(self.A @ theta)

    def _face_step(self, x: Array, descent: Array) -> Array:
        face = ((x != 0) | (self.threshold == 0)) & (self.diagonal > 0)
        inverse = np.where(face, 1 / self.diagonal, 0.0)
        return conjugate_gradients(
            lambda v: face * (self.times(v) + 1e-9 * self.diagonal * v),
            face * (descent - self.threshold * np.sign(x)),
            lambda residual: inverse * residual,
            0.1,
            _MOST_CG_STEPS,
        )[0]

    def _sweep(self, g: Array, start: Array, x: Array) -> None:
        self.products += _SWEEPS
        A, scores = self.A, self._scores(x - start)
        several = self.problem.n_outputs > 1
        p = self.p if several else np.zeros_like(scores)
        weight = self.problem.cost[:, None] * p if several else self.variance
        _sweep_columns(
            (A.data, A.indices.astype(np.int64), A.indptr.astype(np.int64)),
            (self.columns, self.outputs),
            (g, start, self.diagonal, self.ridge, self.threshold),
            (weight.T.copy(), p.T.copy(), scores.T.copy()),
            row_sums(p * scores),
            x,
        )


@jit(fast=True)
def _sweep_columns(
    csc: tuple[Array, Array, Array],
    entries: tuple[Array, Array],
    model: tuple[Array, Array, Array, Array, Array],
    by_output: tuple[Array, Array, Array],
    mean_score: Array,
    x: Array,
) -> None:
    """Coordinate descent that keeps the change of the scores, and its mean under p, up to date."""
    data, rows, starts = csc
    g, start, diagonal, ridge, threshold = model
    weight, p, scores = by_output
    for _ in range(_SWEEPS):
        for e in range(len(x)):
            j, k = entries[0][e], entries[1][e]
            descent = g[e] - ridge[e] * (x[e] - start[e])
            for at in range(starts[j], starts[j + 1]):
                i = rows[at]
                descent -= data[at] * weight[k, i] * (scores[k, i] - mean_score[i])
            best = coordinate_minimum(x[e], descent, diagonal[e], threshold[e])
            move, x[e] = best - x[e], best
            if move != 0:
                for at in range(starts[j], starts[j + 1]):
                    i = rows[at]
                    scores[k, i] += move * data[at]
                    mean_score[i] += move * data[at] * p[k, i]
