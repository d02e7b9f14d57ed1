"""Naive Bayes for counts and for yes-or-no columns, and what it shares with that for codes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from operator import add
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tightfit.bayes.base import Scorer, check_priors
from tightfit.bayes.naive import tables
from tightfit.bayes.naive.estimator import NaiveBayes
from tightfit.bayes.naive.problem import (
    bernoulli_misfit,
    multinomial_misfit,
    prior_misfit,
    require_finite,
)
from tightfit.bayes.problem import class_rows
from tightfit.bayes.scores import linear_scores
from tightfit.core.compile.arrays import read_only
from tightfit.core.data import TrainingData, check_matrix
from tightfit.core.estimator import warn
from tightfit.core.parameters import FLAG, NON_NEGATIVE, NONE, refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.flat_rows import flat_rows
from tightfit.numerics.row_blocks import RowBlocks, dense, merge_each, row_span

_SMALLEST_UNFORCED_ALPHA = 1e-10
_TABLES = dict.fromkeys(["feature_count_", "feature_log_prob_"], Shape("classes", "features"))


@dataclass(frozen=True)
class Counts:
    """Each class's weight, and tables of counts with a row for each class.

    A table with no columns stands for the weight less the first table, where that is exact.
    """

    classes: Array
    tables: list[Array]

    def __add__(self, other: "Counts") -> "Counts":
        sums = []
        for pair in zip(self._in_full(), other._in_full(), strict=True):
            # One batch may lack a column's last categories.
            narrow, wide = sorted(pair, key=np.size)
            sums.append(wide.copy())
            sums[-1][:, : narrow.shape[1]] += narrow
        return Counts(self.classes + other.classes, sums)

    def _in_full(self) -> list[Array]:
        return [it if it.size else self.classes[:, None] - self.tables[0] for it in self.tables]


@dataclass(eq=False, repr=False, kw_only=True)
class DiscreteNB(NaiveBayes):
    """Smoothed frequencies of outcomes in each class.

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        What is added to every count, so that nothing unseen is impossible.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that.
    fit_prior : bool, default=True
        Whether the priors are the classes' shares of the weight, or uniform.
    class_prior : array of shape (n_classes,), optional
        Priors to use instead.

    Attributes
    ----------
    class_log_prior_ : ndarray of shape (n_classes,)
        The logarithm of each class's probability.
    """

    alpha: Any = 1.0
    force_alpha: bool = True
    fit_prior: bool = True
    class_prior: Any = None
    n_jobs: int | None = None
    feature_count_: Array = field(init=False)
    feature_log_prob_: Any = field(init=False)

    _parameter_rules: ClassVar = {"force_alpha": FLAG, "fit_prior": FLAG}
    _fitted_shapes: ClassVar = {"class_log_prior_": Shape("classes")}
    _distribution: ClassVar[str]

    def _count(self, data: TrainingData, workers: Workers) -> list[Array]:
        raise NotImplementedError

    def _estimate_frequencies(self, sums: Counts) -> None:
        raise NotImplementedError

    def _frequency_misfit(self, sums: Counts) -> float:
        raise NotImplementedError

    def _sum(self, data: TrainingData, workers: Workers) -> Counts:
        weights = np.bincount(data.y, data.weight, len(data.classes))
        return Counts(weights, self._count(data, workers))

    def _earlier(self) -> Counts:
        return Counts(self.class_count_, [self.feature_count_])

    def _estimate(self, sums: Counts, workers: Workers) -> None:
        if not self.force_alpha and np.any(self._alpha() != self.alpha):
            warn(
                f"alpha is raised to {_SMALLEST_UNFORCED_ALPHA:g}; force_alpha=True keeps it as "
                "it was given."
            )
        self.class_count_, self.class_log_prior_ = sums.classes, np.log(self._priors(sums))
        self._estimate_frequencies(sums)

    def _misfits(self, sums: Counts) -> dict[str, float]:
        priors = prior_misfit(np.exp(self.class_log_prior_), self._priors(sums))
        return {"priors": priors, "frequencies": self._frequency_misfit(sums)}

    def _objective(self) -> str:
        alpha = "an alpha for each column" if np.ndim(self.alpha) else f"alpha={self.alpha:g}"
        return f"likelihood of {self._distribution}, smoothed by {alpha}"

    def _priors(self, sums: Counts) -> Array:
        counts = sums.classes if self.fit_prior else np.ones(len(sums.classes))
        return check_priors("class_prior", self.class_prior, counts)

    def _alpha(self) -> Array:
        """α, once or for each column."""
        if np.ndim(self.alpha) == 0:
            alpha = np.array([NON_NEGATIVE.check("alpha", self.alpha)], np.float64)
        else:
            alpha = np.array(self.alpha, dtype=np.float64)
            if alpha.shape != (self.n_features_in_,) or not np.all((alpha >= 0) & (alpha < np.inf)):
                allowed = f"a number of at least 0, or {self.n_features_in_} such numbers"
                refuse("alpha", allowed, self.alpha)
        return alpha if self.force_alpha else np.maximum(alpha, _SMALLEST_UNFORCED_ALPHA)

    def _log_probabilities(self) -> Array:
        return read_only(np.asarray(self.feature_log_prob_, np.float64))

    def _log_priors(self) -> Array:
        return np.asarray(self.class_log_prior_)

    def _refuse_negative(self, values: Matrix) -> None:
        if values.min() < 0:
            raise ValueError(
                f"Negative values in data passed to {type(self).__name__}, such as "
                f"{values.min():g}. For measurements, use GaussianNB."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        tags.input_tags.positive_only = not isinstance(self, BernoulliNB)
        return tags


class MultinomialNB(DiscreteNB):
    """Naive Bayes for counts, such as those of words: pₖⱼ = (Nₖⱼ + αⱼ) / Σₗ(Nₖₗ + αₗ).

    Attributes
    ----------
    feature_count_ : ndarray of shape (n_classes, n_features)
        The weighted sum Nₖⱼ of each column in each class.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        log pₖⱼ.

    Examples
    --------
    >>> from tightfit import MultinomialNB
    >>> counts = [[3, 0, 1], [2, 0, 0], [0, 2, 1], [0, 3, 0]]
    >>> model = MultinomialNB().fit(counts, ["spam", "spam", "work", "work"])
    >>> model.predict_proba([[1, 0, 1]]).round(2).tolist()
    [[0.86, 0.14]]
    """

    _fitted_shapes: ClassVar = _TABLES
    _distribution = "multinomial counts"
    _shows_gaps = True

    def _count(self, data: TrainingData, workers: Workers) -> list[Array]:
        sums, negative = class_sums(data, math.nan, workers)
        if negative:
            self._refuse_negative(data.X)
        return [sums]

    def _smoothing(self, sums: Counts) -> Iterator[tuple[Array, Array, float]]:
        """Each class's counts, α and smoothed total. No counts and no α mean uniform."""
        alpha, counts = self._alpha(), sums.tables[0]
        added = alpha.sum() * (counts.shape[1] if len(alpha) == 1 else 1)
        for own, total in zip(counts, require_finite(counts.sum(axis=1) + added), strict=True):
            yield (own, alpha, total) if total else (own, np.ones(1), float(len(own)))

    def _estimate_frequencies(self, sums: Counts) -> None:
        self.feature_count_, self.feature_log_prob_ = sums.tables[0], np.empty_like(sums.tables[0])
        for own, out in zip(self._smoothing(sums), self.feature_log_prob_, strict=True):
            tables.log_frequencies(*own, out)

    def _frequency_misfit(self, sums: Counts) -> float:
        pairs = zip(self._log_probabilities(), self._smoothing(sums), strict=True)
        return max(multinomial_misfit(row, *own) for row, own in pairs)

    def _scorer(self) -> Scorer:
        priors, table = self.class_log_prior_, self.feature_log_prob_

        def score(block: Matrix) -> Array:
            # Values below zero are scored too: a scaler gives them to rows outside its range.
            scores = linear_scores(block, priors, table)
            if not scores.sum() < np.inf:  # one that is not above zero has met a probability of 0
                return general_scores(check_matrix(block, estimator=self), priors[:, None], table)
            return scores

        return score


@dataclass(eq=False, repr=False, kw_only=True)
class BernoulliNB(DiscreteNB):
    """Naive Bayes for yes-or-no columns: pₖⱼ = (Nₖⱼ + αⱼ) / (Nₖ + 2αⱼ). A "no" is evidence too.

    Parameters
    ----------
    binarize : float or None, default=0.0
        A value above this is a "yes". With None, X must already lie between 0 and 1.

    Attributes
    ----------
    feature_count_ : ndarray of shape (n_classes, n_features)
        The weight Nₖⱼ of the rows in each class that say "yes" in each column.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        log pₖⱼ.

    Examples
    --------
    >>> from tightfit import BernoulliNB
    >>> answers = [[1, 0], [1, 1], [0, 1], [0, 1]]
    >>> model = BernoulliNB().fit(answers, ["ill", "ill", "well", "well"])
    >>> model.predict_proba([[1, 0]]).round(2).tolist()
    [[0.86, 0.14]]
    """

    binarize: float | None = 0.0

    _parameter_rules: ClassVar = {"binarize": NON_NEGATIVE | NONE}
    _prediction_parameters = ("binarize",)
    _fitted_shapes: ClassVar = _TABLES
    _distribution = "independent yes-or-no columns"

    def _begin_fit(self) -> None:
        self._earlier_threshold = self._as_fitted("binarize")
        super()._begin_fit()

    def _earlier(self) -> Counts:
        if self.binarize != self._earlier_threshold:
            raise ValueError("binarize has changed since the earlier batches. Fit afresh.")
        totals, yes = self.class_count_, self.feature_count_
        no, rounding = totals[:, None] - yes, 1e-12 * totals[:, None]
        no = np.where(no > rounding, no, 0.0)
        # Beside a huge weight the difference has lost its digits, which the odds still have.
        with np.errstate(all="ignore"):
            exact = (yes + self._alpha()) * np.expm1(-self.feature_log_prob_) - self._alpha()
        return Counts(totals, [yes, np.where(abs(exact - no) <= rounding, exact.clip(0), no)])

    def _count(self, data: TrainingData, workers: Workers) -> list[Array]:
        yes, _ = class_sums(data, self._threshold(data.X), workers)
        exact = self._as_fitted("binarize") is not None and (data.weight == 1).all()
        return [yes, yes[:, :0].copy() if exact else complement(data, self._features, yes)]

    def _objective(self) -> str:
        return f"{super()._objective()}, binarize={self._as_fitted('binarize')}"

    def _threshold(self, block: Matrix) -> float:
        """`binarize`; or NaN for None, once the rows are seen to need none."""
        if (threshold := self._as_fitted("binarize")) is not None:
            # In float32 rows, a value of 0.1 is not above a threshold of 0.1.
            return float(block.dtype.type(threshold))
        if block.min() < 0 or block.max() > 1:
            raise ValueError("With binarize=None, X must lie between 0 and 1. Set a threshold.")
        return math.nan

    def _features(self, block: Matrix) -> Matrix:
        if self._as_fitted("binarize") is None:
            return block
        return (block > self._threshold(block)).astype(np.float64)

    def _smoothing(self, sums: Counts) -> Iterator[tuple[Array, Array, float, Array]]:
        """Each class's counts of "yes" and of "no", its weight and its α."""
        alpha = self._alpha()
        for weight, yes, no in zip(sums.classes.tolist(), *sums.tables, strict=True):
            yield yes, no, weight, alpha if weight else np.where(alpha > 0, alpha, 1.0)

    def _estimate_frequencies(self, sums: Counts) -> None:
        self.feature_count_, self.feature_log_prob_ = sums.tables[0], np.empty_like(sums.tables[0])
        seen = tables.memo()
        for own, out in zip(self._smoothing(sums), self.feature_log_prob_, strict=True):
            tables.log_yes(*own, seen, out)

    def _frequency_misfit(self, sums: Counts) -> float:
        pairs = zip(self._log_probabilities(), self._smoothing(sums), strict=True)
        return max(bernoulli_misfit(row, *own) for row, own in pairs)

    def _scorer(self) -> Scorer:
        log_p = self._log_probabilities()
        of_all = cache(partial(_log_odds, log_p))

        def score(block: Matrix) -> Array:
            rows, few = block, block.size < block.shape[1]
            log_none, odds = of_all(wanted=not few)
            if few:
                # A few entries of a wide vocabulary are each given a column of their own.
                parts = block.data, np.arange(block.nnz, dtype=np.int32), block.indptr
                rows = sparse.csr_array(parts, (block.shape[0], block.nnz))
                odds = _log_odds(read_only(log_p.take(block.indices, axis=1)), wanted=True)[1]
            start, threshold = self.class_log_prior_ + log_none, self._threshold(block)
            scores = linear_scores(rows, start, odds, threshold)
            if np.isnan(scores.sum()) or not np.isfinite(log_none).all():
                log_no = np.log(-np.expm1(log_p))
                base = np.column_stack([self.class_log_prior_, log_no])
                return general_scores(self._features(block), base, log_p, log_no)
            return scores

        return score


def _log_odds(log_p: Array, *, wanted: bool) -> tuple[Array, Array]:
    found = np.empty(len(log_p)), np.empty((len(log_p) * wanted, log_p.shape[1]))
    tables.log_odds(log_p, tables.memo(), *found)
    return found


def class_sums(data: TrainingData, threshold: float, workers: Workers) -> tuple[Array, int]:
    """Each class's Σ wᵢxᵢ, or Σ wᵢ where xᵢ passes a threshold; and the negative values."""
    X, codes, weight = data.X, read_only(data.y), read_only(data.weight)

    def sums_of(rows: slice) -> tuple[Array, int]:
        sums, block = np.zeros((len(data.classes), X.shape[1])), flat_rows(row_span(X, rows))
        return sums, tables.add_rows(block, codes[rows], weight[rows], threshold, sums)

    # A block must outweigh its sums, and cutting a sparse matrix would copy it.
    size = max(2**19 // X.shape[1], 8 * len(data.classes))
    pieces = spans(len(codes), len(codes) if sparse.issparse(X) else size)
    sums, negative = RowBlocks(X, workers).sum(sums_of, merge_each(add, add), pieces)
    return sums, negative


def complement(data: TrainingData, features: Callable[[Matrix], Matrix], sums: Array) -> Array:
    """Σ wᵢ·(1 − features(xᵢ)) over each class, given the `sums` of the features themselves.

    Sums of ones are exact. With other weights a small difference has lost digits, and is recounted.
    """
    totals = np.bincount(data.y, data.weight, len(sums))
    rest: Array = totals[:, None] - sums
    for k, rows in enumerate([] if (data.weight == 1).all() else class_rows(data)):
        if len(columns := np.flatnonzero(rest[k] < totals[k] / 100)):
            parts = [rows[part] for part in spans(len(rows), 2**17 // len(columns))]
            rest[k, columns] = sum(
                data.weight[part] @ (1.0 - dense(features(data.X[np.ix_(part, columns)])))
                for part in parts
            )
    return rest


def general_scores(F: Matrix, base: Array, gained: Array, lost: Array | None = None) -> Array:
    """Σ base + F·(gained − lost)ᵀ for log-probabilities, with a row for each class.

    Without smoothing some are −∞. Those are counted apart, so that 0·∞ and ∞ − ∞ never arise.
    """

    def part(pick: Callable[[Array], Array]) -> Array:
        table = pick(gained) if lost is None else pick(gained) - pick(lost)
        return linear_scores(F, pick(base).sum(axis=1), table)

    if min(base.min(), gained.min()) > -np.inf:
        return part(np.asarray)
    scores = part(lambda a: np.where(a == -np.inf, 0.0, a))
    scores[part(lambda a: 1.0 * (a == -np.inf)) > 0] = -np.inf
    return scores
