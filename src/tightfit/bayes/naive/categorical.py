"""Naive Bayes for columns of category codes."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tightfit.bayes.base import Scorer
from tightfit.bayes.naive import tables
from tightfit.bayes.naive.discrete import Counts, DiscreteNB, complement, general_scores
from tightfit.bayes.naive.problem import frequency_misfit, require_finite
from tightfit.core.compile.arrays import read_only
from tightfit.core.data import TrainingData
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.flat_rows import flat_rows


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalNB(DiscreteNB):
    """Naive Bayes for codes 0, 1, 2, …: P(xⱼ = t | k) = (Nₖⱼₜ + α) / (Nₖ + α·n_categories_[j]).

    A code that training never saw is a category with a count of zero.

    Parameters
    ----------
    min_categories : int or array of shape (n_features,), optional
        The fewest categories that a column has, whatever the training rows show.

    Attributes
    ----------
    category_count_ : list of ndarray of shape (n_classes, n_categories_[j])
        For each column j, the weight of each code in each class.
    feature_log_prob_ : list of ndarray of shape (n_classes, n_categories_[j])
        The logarithms of those codes' smoothed probabilities.
    unseen_log_prob_ : ndarray of shape (n_classes, n_features)
        What a code beyond those gets.
    n_categories_ : ndarray of shape (n_features,)
        The number of codes in each column.

    Examples
    --------
    >>> from tightfit import CategoricalNB
    >>> codes = [[0, 1], [0, 2], [1, 0], [2, 0]]
    >>> model = CategoricalNB().fit(codes, ["in", "in", "out", "out"])
    >>> model.predict_proba([[0, 1]]).round(2).tolist()
    [[0.86, 0.14]]
    """

    min_categories: Any = None

    _fitted_shapes: ClassVar = {
        "n_categories_": Shape("features", kinds="i"),
        "unseen_log_prob_": Shape("classes", "features"),
    }
    _distribution = "independent columns of categories"

    def _check_codes(self, least: float, fraction: bool) -> None:
        self._refuse_negative(np.asarray(least))
        if fraction:
            warn(
                "CategoricalNB needs whole-number codes, and rounds the others down. Bin "
                "measurements first, or use GaussianNB."
            )

    def _sizes(self, X: Matrix, n_classes: int) -> Array:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu" or least.shape not in ((), X.shape[1:]) or least.min() < 1:
            allowed = f"None, an integer of at least 1, or {X.shape[1]} such integers"
            refuse("min_categories", allowed, self.min_categories)
        largest = np.zeros(X.shape[1])
        self._check_codes(*tables.largest_codes(flat_rows(X), largest))
        sizes = np.maximum(largest + 1, least)
        require_memory(
            8.0 * 20 * n_classes * sizes.sum(),
            f"Counting codes up to {sizes.max() - 1:g} (column {sizes.argmax()})",
            "Number each column's categories 0, 1, 2 and so on.",
        )
        return np.asarray(sizes.astype(np.int64))

    def _count(self, data: TrainingData, workers: Workers) -> list[Array]:
        X = data.X if sparse.issparse(data.X) else np.ascontiguousarray(data.X)
        edges = _edges(self._sizes(X, len(data.classes)))
        sums = np.zeros((len(data.classes), edges[-1]))
        tables.count_codes(flat_rows(X), read_only(data.y), read_only(data.weight), edges, sums)
        if sparse.issparse(X):
            sums[:, edges[:-1]] = 0.0
            others = np.add.reduceat(sums, edges[:-1], axis=1)
            sums[:, edges[:-1]] = complement(data, lambda block: block >= 1, others)
        return _split(sums, edges)

    def _earlier(self) -> Counts:
        return Counts(self.class_count_, self.category_count_)

    def _smoothed(self, sums: Counts) -> tuple[Array, Array, Array]:
        """Each column's size; the smoothed counts, with unseen codes last; and their totals."""
        sizes, counts = np.array([it.shape[1] for it in sums.tables]), np.hstack(sums.tables)
        alpha = np.resize(self._alpha(), len(sizes))
        totals = np.add.reduceat(counts, _edges(sizes)[:-1], axis=1) + alpha * sizes
        # No counts and no α mean uniform.
        smoothed = counts + (alpha + (totals == 0)).repeat(sizes, axis=1)
        totals = require_finite(np.where(totals == 0, sizes, totals))
        unseen = np.broadcast_to(alpha, totals.shape)
        repeated = totals.repeat(sizes, axis=1)
        return sizes, np.hstack([smoothed, unseen]), np.hstack([repeated, totals])

    def _estimate_frequencies(self, sums: Counts) -> None:
        self.n_categories_, smoothed, totals = self._smoothed(sums)
        table, edges = np.log(smoothed / totals), _edges(self.n_categories_)
        self.category_count_, self.feature_log_prob_ = sums.tables, _split(table, edges)
        self.unseen_log_prob_ = table[:, edges[-1] :].copy()

    def _frequency_misfit(self, sums: Counts) -> float:
        (sizes, smoothed, totals), (table, edges) = self._smoothed(sums), self._table()
        if not np.array_equal(edges, _edges(sizes)):
            return np.inf
        return frequency_misfit(np.exp(table), smoothed, totals)

    def _table(self) -> tuple[Array, Array]:
        """All the log-probabilities, with those of unseen codes last, and the columns' edges."""
        parts = self.feature_log_prob_
        table = np.concatenate([*parts, self.unseen_log_prob_], axis=1, dtype=np.float64)
        edges, width = _edges([part.shape[1] for part in parts]), self.n_features_in_
        if len(parts) != width or table.shape != (len(self.class_log_prior_), edges[-1] + width):
            raise ValueError("feature_log_prob_ needs a table for each column.")
        return table, edges

    def _scorer(self) -> Scorer:
        (table, edges), priors = self._table(), np.array(self.class_log_prior_, np.float64)
        by_code = np.ascontiguousarray(table.T)

        def one_hot(block: Matrix) -> Matrix:
            values, columns = block.data, block.indices
            self._check_codes(values.min(initial=0), (values != np.floor(values)).any())
            seen = values < np.diff(edges)[columns]
            slots = np.where(seen, edges[columns] + values * seen, edges[-1] + columns)
            parts = np.ones(len(slots)), slots.astype(np.int64), block.indptr
            return sparse.csr_array(parts, shape=(block.shape[0], len(by_code)))

        def score(block: Matrix) -> Array:
            if isinstance(block, np.ndarray):
                scores = np.empty((len(block), len(priors)))
                found = tables.code_scores(read_only(block), by_code, edges, priors, scores)
                self._check_codes(*found)
                return scores
            # A row starts as all zeros, and each stored code replaces one.
            zeros = table[:, edges[:-1]]
            lost = np.hstack([zeros.repeat(np.diff(edges), axis=1), zeros])
            return general_scores(one_hot(block), np.column_stack([priors, zeros]), table, lost)

        return score

    def _check_state(self) -> None:
        for name in ("category_count_", "feature_log_prob_"):
            self._check_arrays(name, [(len(self.classes_), size) for size in self.n_categories_])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags


def _edges(sizes: Any) -> Array:
    """Where each column's codes begin in a table of all the columns, and where they end."""
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=edges[1:])
    return edges


def _split(table: Array, edges: Array) -> list[Array]:
    return [table[:, start:stop].copy() for start, stop in pairwise(edges.tolist())]
