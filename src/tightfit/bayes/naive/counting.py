"""Weighted sums of each class's rows, and scores that are linear in counts."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from tightfit.bayes.base import Scorer
from tightfit.core.compile import jit
from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import RowBlocks


def class_sums(data: TrainingData, features: Callable[[Matrix], Matrix], workers: Workers) -> Array:
    """Σ wᵢ·features(xᵢ) over each class. Sparse X goes whole, as its sums may outweigh a block."""
    X, codes, weight, n_classes = data.X, data.y, data.weight, len(data.classes)

    def sums_of(block: Matrix, rows: slice) -> Array:
        F = features(block)
        if not sparse.issparse(F):
            members = (weight[rows], codes[rows], np.arange(len(F) + 1))
            return np.asarray(sparse.csc_array(members, shape=(n_classes, len(F))) @ F)
        sums = np.zeros((n_classes, F.shape[1]))
        _add_rows(F.data, F.indices, F.indptr, codes[rows], weight[rows], sums)
        return sums

    if sparse.issparse(X):
        return sums_of(X, slice(None))
    return RowBlocks(X, workers).sum(lambda rows: sums_of(X[rows], rows))


@jit
def _add_rows(
    data: Array, indices: Array, indptr: Array, codes: Array, weight: Array, sums: Array
) -> None:
    for i in range(len(codes)):
        total = sums[codes[i]]
        for at in range(indptr[i], indptr[i + 1]):
            total[indices[at]] += weight[i] * data[at]


def linear_scorer(
    features: Callable[[Matrix], Matrix], base: Array, gained: Array, lost: Array | None = None
) -> Scorer:
    """Σ base + features·(gained − lost)ᵀ for log-probabilities, with a row for each class.

    Without smoothing some are −∞. Those are counted apart, so that 0·∞ and ∞ − ∞ never arise.
    """

    def part(pick: Callable[[Array], Array]) -> tuple[Array, Array]:
        table = pick(gained) if lost is None else pick(gained) - pick(lost)
        return pick(base).sum(axis=1), np.ascontiguousarray(table.T)

    unsmoothed = min(base.min(), gained.min()) == -np.inf
    start, table = part(lambda a: np.where(a == -np.inf, 0.0, a) if unsmoothed else a)
    impossible = part(lambda a: 1.0 * (a == -np.inf)) if unsmoothed else None

    def score(block: Matrix) -> Array:
        F = features(block)
        scores: Array = start + F @ table
        if impossible is not None:
            scores[impossible[0] + F @ impossible[1] > 0] = -np.inf
        return scores

    return score
