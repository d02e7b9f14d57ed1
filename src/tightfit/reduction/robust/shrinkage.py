"""Lowering a matrix's singular values by a threshold: the proximal step of the nuclear norm."""

from dataclasses import dataclass

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.eigen.symmetric import frobenius

_SPARE = 10


@dataclass(frozen=True)
class Factors:
    """The matrix U·diag(singular)·axes."""

    U: Array
    singular: Array
    axes: Array

    def product(self) -> Array:
        return np.asarray((self.U * self.singular) @ self.axes)

    def shrunk(self, threshold: float) -> "Factors":
        k = np.count_nonzero(self.singular > threshold)
        return Factors(self.U[:, :k], self.singular[:k] - threshold, self.axes[:k])


def full_shrinkage(M: Array, threshold: float) -> Factors:
    """By a full SVD."""
    return Factors(*np.linalg.svd(M, full_matrices=False)).shrunk(threshold)


class PartialShrinkage:
    """For a sequence of matrices that settles: subspace iteration from the last one's axes.

    The iteration converges along with the sequence. M should be no wider than it is tall.
    """

    def __init__(self, width: int) -> None:
        self._rng = np.random.default_rng(0)
        self._axes = self._rng.normal(size=(2 * _SPARE, width))

    def __call__(self, M: Array, threshold: float) -> Factors:
        found = None
        while 4 * len(self._axes) <= M.shape[1]:
            found = self._iterate(M)
            if found.singular[-_SPARE // 2] <= threshold:
                break
            self._keep(found.axes, 2 * len(found.axes))
            found = None
        found = found or _by_gram(M, threshold)
        shrunk = found.shrunk(threshold)
        self._keep(found.axes, len(shrunk.singular) + _SPARE + len(shrunk.singular) // 8)
        return shrunk

    def _keep(self, axes: Array, count: int) -> None:
        extra = self._rng.normal(size=(max(count - len(axes), 0), axes.shape[1]))
        self._axes = np.vstack([axes[:count], extra])

    def _iterate(self, M: Array) -> Factors:
        Q = np.linalg.qr(M @ self._axes.T)[0]
        V, singular, turn = np.linalg.svd((Q.T @ M).T, full_matrices=False)
        return Factors(Q @ turn.T, singular, V.T)


def _by_gram(M: Array, threshold: float) -> Factors:
    """From the eigenvectors of MᵀM, unless squaring would blur those near the threshold."""
    if frobenius(M) > 1e3 * threshold:
        return Factors(*np.linalg.svd(M, full_matrices=False))
    squares, V = np.linalg.eigh(M.T @ M)
    singular, V = np.sqrt(squares[::-1].clip(min=0)), V[:, ::-1]
    k = np.count_nonzero(singular > threshold)
    return Factors(M @ (V[:, :k] / singular[:k]), singular, V.T)
