"""Naive Bayes for counts and for yes-or-no columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.bayes.base import Scorer, check_priors, class_rows
from tightfit.bayes.naive.estimator import NaiveBayes
from tightfit.bayes.naive.problem import frequency_misfit, prior_misfit, smoothed_counts
from tightfit.core.compile import jit
from tightfit.core.data import TrainingData
from tightfit.core.estimator import warn
from tightfit.core.parameters import FLAG, NON_NEGATIVE, NONE, check_number, refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import RowBlocks, dense

_SMALLEST_UNFORCED_ALPHA = 1e-10
_TABLES = dict.fromkeys(["feature_count_", "feature_log_prob_"], Shape("classes", "features"))


class Counts(NamedTuple):
    """Each class's weight and counts: a table, one of "yes" and one of "no", or one a column."""

    classes: Array
    outcomes: Any


@dataclass(eq=False, repr=False, kw_only=True)
class DiscreteNB(NaiveBayes[Counts]):
    """Smoothed frequencies of outcomes in each class."""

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

    def _features(self, block: Matrix) -> Matrix:
        """What is counted in these rows. Raises ValueError for values that cannot be."""
        raise NotImplementedError

    def _count(self, data: TrainingData, workers: Workers) -> Any:
        return class_sums(data, self._features, workers)

    def _estimate_frequencies(self, sums: Counts) -> None:
        raise NotImplementedError

    def _frequency_misfit(self, sums: Counts) -> float:
        raise NotImplementedError

    def _sum(self, data: TrainingData, workers: Workers) -> Counts:
        weights = np.bincount(data.y, data.weight, len(data.classes))
        return Counts(weights, self._count(data, workers))

    def _earlier(self) -> Counts:
        return Counts(self.class_count_, self.feature_count_)

    @staticmethod
    def _merged(first: Counts, second: Counts) -> Counts:
        return Counts(first.classes + second.classes, first.outcomes + second.outcomes)

    def _estimate(self, sums: Counts, workers: Workers) -> None:
        if np.any(self._alpha() != self.alpha):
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
        """α for each column."""
        if np.ndim(self.alpha) == 0:
            alpha = np.full(self.n_features_in_, check_number("alpha", self.alpha, at_least=0))
        else:
            alpha = np.asarray(self.alpha, dtype=np.float64)
            if alpha.shape != (self.n_features_in_,) or not np.all((alpha >= 0) & (alpha < np.inf)):
                allowed = f"a number of at least 0, or {self.n_features_in_} such numbers"
                refuse("alpha", allowed, self.alpha)
        return alpha if self.force_alpha else np.maximum(alpha, _SMALLEST_UNFORCED_ALPHA)

    def _log_priors(self) -> Array:
        return np.asarray(self.class_log_prior_)

    def _refuse_negative(self, values: Array) -> None:
        if values.min(initial=0) < 0:
            raise ValueError(
                f"Negative values in data passed to {type(self).__name__}, such as "
                f"{values.min():g}. For measurements, use GaussianNB."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class MultinomialNB(DiscreteNB):
    """Naive Bayes for counts, such as those of words: pₖⱼ = (Nₖⱼ + αⱼ) / Σₗ(Nₖₗ + αₗ).

    Parameters
    ----------
    alpha : float or array of shape (n_features,), default=1.0
        What is added to every count.
    force_alpha : bool, default=True
        If False, an `alpha` below 1e-10 is raised to that.
    fit_prior : bool, default=True
        Whether the priors are the classes' shares of the weight, or uniform.
    class_prior : array of shape (n_classes,), optional
        Priors to use instead.
    n_jobs : int, optional
        Threads; by default every usable core.

    Attributes
    ----------
    feature_log_prob_, feature_count_ : array of shape (n_classes, n_features)
    class_log_prior_, class_count_, classes_ : array of shape (n_classes,)
    certificate_ : Certificate
    """

    _fitted_shapes: ClassVar = _TABLES
    _distribution = "multinomial counts"

    def _features(self, block: Matrix) -> Matrix:
        self._refuse_negative(block.data if sparse.issparse(block) else block)
        return block

    def _estimate_frequencies(self, sums: Counts) -> None:
        smoothed, totals = smoothed_counts(sums.outcomes, self._alpha())
        smoothed /= totals
        self.feature_count_, self.feature_log_prob_ = sums.outcomes, np.log(smoothed, smoothed)

    def _frequency_misfit(self, sums: Counts) -> float:
        alpha = self._alpha()
        return max(
            frequency_misfit(np.exp(row), *smoothed_counts(counts, alpha))
            for row, counts in zip(self.feature_log_prob_, sums.outcomes, strict=True)
        )

    def _scorer(self) -> Scorer:
        return linear_scorer(self._features, self.class_log_prior_[:, None], self.feature_log_prob_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class BernoulliNB(DiscreteNB):
    """Naive Bayes for yes-or-no columns: pₖⱼ = (Nₖⱼ + αⱼ) / (Nₖ + 2αⱼ). A "no" is evidence too.

    Parameters
    ----------
    binarize : float or None, default=0.0
        A value above this is a "yes". With None, X must already lie between 0 and 1.
    alpha, force_alpha, fit_prior, class_prior, n_jobs
        As in `MultinomialNB`.

    Attributes
    ----------
    feature_log_prob_, feature_count_ : array of shape (n_classes, n_features)
    class_log_prior_, class_count_, classes_ : array of shape (n_classes,)
    certificate_ : Certificate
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
        totals, yes = super()._earlier()
        no = totals[:, None] - yes
        # Where only rounding parts the two sums, no row said "no".
        return Counts(totals, np.stack([yes, np.where(no > 1e-12 * totals[:, None], no, 0.0)]))

    def _count(self, data: TrainingData, workers: Workers) -> Array:
        yes = super()._count(data, workers)
        return np.stack([yes, complement(data, self._features, yes)])

    def _objective(self) -> str:
        return f"{super()._objective()}, binarize={self._as_fitted('binarize')}"

    def _features(self, block: Matrix) -> Matrix:
        values = block.data if sparse.issparse(block) else block
        if (threshold := self._as_fitted("binarize")) is not None:
            values = (values > threshold).astype(float)
            if sparse.issparse(block):
                return sparse.csr_array((values, block.indices, block.indptr), shape=block.shape)
            return values
        if values.min(initial=0) < 0 or values.max(initial=0) > 1:
            raise ValueError("With binarize=None, X must lie between 0 and 1. Set a threshold.")
        return block

    def _smoothed(self, sums: Counts) -> Iterator[tuple[Array, Array]]:
        """Each class's smoothed counts of "yes" and of "no"."""
        alpha = self._alpha()
        for weight, yes, no in zip(sums.classes, *sums.outcomes, strict=True):
            added = alpha if weight else np.where(alpha > 0, alpha, 1.0)
            yield yes + added, no + added

    def _estimate_frequencies(self, sums: Counts) -> None:
        self.feature_count_ = sums.outcomes[0].copy()
        # In this form 1 − p can be recovered, even where p is all but 1.
        self.feature_log_prob_ = np.array([-np.log1p(no / yes) for yes, no in self._smoothed(sums)])

    def _frequency_misfit(self, sums: Counts) -> float:
        return max(
            frequency_misfit(probabilities, counts, yes + no)
            for row, (yes, no) in zip(self.feature_log_prob_, self._smoothed(sums), strict=True)
            for probabilities, counts in ((np.exp(row), yes), (-np.expm1(row), no))
        )

    def _scorer(self) -> Scorer:
        log_no = np.log(-np.expm1(self.feature_log_prob_))
        base = np.column_stack([self.class_log_prior_, log_no])
        return linear_scorer(self._features, base, self.feature_log_prob_, log_no)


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
