"""Naive Bayes for columns of category codes."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tightfit.bayes.base import Scorer
from tightfit.bayes.naive.discrete import Counts, DiscreteNB, class_sums, complement, linear_scorer
from tightfit.bayes.naive.problem import frequency_misfit, smoothed_counts
from tightfit.core.data import TrainingData
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalNB(DiscreteNB):
    """Naive Bayes for codes 0, 1, 2, …: P(xⱼ = t | k) = (Nₖⱼₜ + α) / (Nₖ + α·n_categories_[j]).

    A code that training never saw is a category with a count of zero.

    Parameters
    ----------
    min_categories : int or array of shape (n_features,), optional
        The fewest categories that a column has, whatever the training rows show.
    alpha, force_alpha, fit_prior, class_prior, n_jobs
        As in `MultinomialNB`.

    Attributes
    ----------
    feature_log_prob_, category_count_ : list of arrays of shape (n_classes, n_categories_[j])
    unseen_log_prob_ : array of shape (n_classes, n_features)
        What a code beyond those gets.
    n_categories_ : array of shape (n_features,)
    class_log_prior_, class_count_, classes_ : array of shape (n_classes,)
    certificate_ : Certificate
    """

    min_categories: Any = None

    _fitted_shapes: ClassVar = {
        "n_categories_": Shape("features", kinds="i"),
        "unseen_log_prob_": Shape("classes", "features"),
    }
    _distribution = "independent columns of categories"

    def _one_hot(self, block: Matrix, sizes: Array) -> Matrix:
        """An indicator for each code, or each stored one. A column's last takes all beyond it."""
        is_sparse = sparse.issparse(block)
        values, columns = (block.data, block.indices) if is_sparse else (block, slice(None))
        self._refuse_negative(values)
        if (values != np.floor(values)).any():
            warn(
                "CategoricalNB needs whole-number codes, and rounds the others down. Bin "
                "measurements first, or use GaussianNB."
            )
        slots = np.minimum(values, sizes[columns] - 1.0).astype(np.int64)
        slots += (np.cumsum(sizes) - sizes)[columns]
        starts = block.indptr if is_sparse else np.arange(len(block) + 1) * len(sizes)
        return sparse.csr_array(
            (np.ones(slots.size), slots.ravel(), starts), shape=(block.shape[0], sizes.sum())
        )

    def _sizes(self, X: Matrix, n_classes: int) -> Array:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu" or least.shape not in ((), X.shape[1:]) or least.min() < 1:
            allowed = f"None, an integer of at least 1, or {X.shape[1]} such integers"
            refuse("min_categories", allowed, self.min_categories)
        sizes = np.maximum(dense(X.max(axis=0)).ravel().astype(np.float64) + 1, least)
        require_memory(
            8.0 * 20 * n_classes * sizes.sum(),
            f"Counting codes up to {sizes.max() - 1:g} (column {sizes.argmax()})",
            "Number each column's categories 0, 1, 2 and so on.",
        )
        return np.asarray(sizes.astype(np.int64))

    def _count(self, data: TrainingData, workers: Workers) -> list[Array]:
        sizes = self._sizes(data.X, len(data.classes))
        sums = class_sums(data, lambda block: self._one_hot(block, sizes), workers)
        tables = np.split(sums, np.cumsum(sizes)[:-1], axis=1)
        if sparse.issparse(data.X):
            others = np.column_stack([table[:, 1:].sum(axis=1) for table in tables])
            zeros = complement(data, lambda block: block >= 1, others)
            for table, column in zip(tables, zeros.T, strict=True):
                table[:, 0] = column
        return tables

    def _earlier(self) -> Counts:
        return Counts(self.class_count_, self.category_count_)

    @staticmethod
    def _merged(first: Counts, second: Counts) -> Counts:
        tables = []
        for pair in zip(first.outcomes, second.outcomes, strict=True):
            narrow, wide = sorted(pair, key=np.size)
            tables.append(wide.copy())
            tables[-1][:, : narrow.shape[1]] += narrow
        return Counts(first.classes + second.classes, tables)

    def _estimate_frequencies(self, sums: Counts) -> None:
        alphas = self._alpha()
        smoothed = list(map(smoothed_counts, sums.outcomes, alphas))
        self.category_count_ = sums.outcomes
        self.n_categories_ = np.array([table.shape[1] for table in sums.outcomes])
        self.feature_log_prob_ = [np.log(counts / totals) for counts, totals in smoothed]
        self.unseen_log_prob_ = np.log(alphas / np.hstack([totals for _, totals in smoothed]))

    def _frequency_misfit(self, sums: Counts) -> float:
        misfits = []
        for table, counts, alpha in zip(self._tables(), sums.outcomes, self._alpha(), strict=True):
            if table.shape[1] != counts.shape[1] + 1:
                return math.inf
            smoothed, totals = smoothed_counts(counts, alpha)
            with_unseen = np.column_stack([smoothed, np.full(len(counts), alpha)])
            misfits.append(frequency_misfit(np.exp(table), with_unseen, totals))
        return max(misfits)

    def _tables(self) -> list[Array]:
        """Each column's log-probabilities, with that of an unseen code last."""
        pairs = zip(self.feature_log_prob_, self.unseen_log_prob_.T, strict=True)
        return [np.column_stack(pair) for pair in pairs]

    def _scorer(self) -> Scorer:
        tables, priors = self._tables(), self.class_log_prior_[:, None]
        sizes = np.array([table.shape[1] for table in tables])
        gained, zeros = np.hstack(tables), np.column_stack([table[:, 0] for table in tables])
        # A row starts as all zeros, and each stored code replaces one.
        base, lost = np.hstack([priors, zeros]), zeros.repeat(sizes, axis=1)
        return linear_scorer(lambda block: self._one_hot(block, sizes), base, gained, lost)

    def _check_state(self) -> None:
        for name in ("category_count_", "feature_log_prob_"):
            self._check_arrays(name, [(len(self.classes_), size) for size in self.n_categories_])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.positive_only = True
        return tags
