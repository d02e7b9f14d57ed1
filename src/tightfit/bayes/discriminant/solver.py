"""The parameters of linear and quadratic discriminants, from the factors of their covariances."""

import numpy as np
from scipy import linalg

from tightfit.bayes.discriminant.problem.check import LinearProblem, QuadraticProblem
from tightfit.core.types import Array
from tightfit.proof.compensated import affine

# The ranges of variances within which the two quicker factorisations keep enough digits.
_RANGE_FOR_EIGH = 1e6
_RANGE_FOR_SVD = 1e13


def linear_classifier(problem: LinearProblem) -> tuple[Array, Array]:
    """The coefficients and intercepts of the scores."""
    centre, at_centre = problem.data.centre, problem.per_score(problem.at_centre)
    coef = problem.metric.weights(problem.per_score(problem.targets))
    high, low = affine(centre.mean[None], coef, np.zeros(len(coef)))
    return coef, (at_centre - (low[0] + coef @ centre.remainder)) - high[0]


def fisher_directions(problem: LinearProblem) -> Array:
    """The directions, best first. Spare ones are zero."""
    found, scalings = len(problem.roots), np.zeros((len(problem.data.total), problem.n_directions))
    scalings[:, :found] = problem.metric.weights(problem.directions.T).T
    # Each points to the second of two classes, or else to the farthest out, whatever the units.
    positions = problem.per_score(problem.targets @ problem.directions)[::-1]
    farthest = (np.abs(positions) >= (1 - 1e-6) * np.abs(positions).max(axis=0)).argmax(axis=0)
    scalings[:, :found] *= np.sign(positions[farthest, np.arange(found)])
    return scalings


def principal_axes(problem: QuadraticProblem, k: int) -> tuple[Array, Array]:
    """The eigenvectors and eigenvalues of class k's covariance, in the directions that count."""
    pooled, own, used = problem.pooled, problem.metrics[k], problem.data.total > 0
    rotation = np.zeros((len(used), pooled.rank))
    if not pooled.rank:
        return rotation, np.zeros(0)
    if pooled.rank == len(used) and not own.floored:
        values, vectors = np.linalg.eigh(problem.covariances[k])
        if values[-1] / _RANGE_FOR_EIGH < values[0]:
            return np.ascontiguousarray(vectors[:, ::-1]), values[::-1].copy()
    whitener = own.W
    if pooled.rank < own.rank:
        triangle = np.linalg.qr(own.R @ pooled.basis, mode="r")
        whitener = linalg.solve_triangular(triangle, pooled.basis.T, trans="T").T
    U, stretches = _graded_svd(whitener[used])
    rotation[used] = U[:, ::-1]
    return rotation, stretches[::-1] ** -2.0


def _graded_svd(matrix: Array) -> tuple[Array, Array]:
    """Left singular vectors and singular values, accurate whatever the units of the rows."""
    U, values, Vt = linalg.svd(matrix, full_matrices=False)
    V = Vt.T
    if not values[0] / _RANGE_FOR_SVD**0.5 < values[-1]:
        # Jacobi's method with full pivoting is slower, but keeps small values to full precision.
        values, U, V, work, *_ = linalg.lapack.dgejsv(matrix, joba=2, jobr=0, jobp=1)
        values = values * (work[0] / work[1])
    # U's entries are accurate only against 1. Those of short rows keep their digits in matrix·V.
    short = np.abs(matrix).max(axis=1, keepdims=True) < values
    return np.where(short, matrix @ V / values, U), values
