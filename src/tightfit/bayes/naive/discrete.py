"""Naive Bayes for counts, for yes-or-no columns and for columns of category codes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from tightfit.bayes.base import Scorer, check_priors, class_rows
from tightfit.bayes.naive.estimator import NaiveBayes
from tightfit.bayes.naive.problem import frequency_misfit, prior_misfit, smoothed_counts
from tightfit.core.compile import jit
from tightfit.core.data import TrainingData
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import FLAG, NON_NEGATIVE, NONE, check_number, refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import RowBlocks, dense

_SMALLEST_UNFORCED_ALPHA = 1e-10
_TABLES = dict.fromkeys(["feature_count_", "feature_log_prob_"], Shape("classes", "features"))


@dataclass(frozen=True)
class Counts:
    """Each class's weight, and tables of counts with a row for each class."""

    classes: Array
    tables: list[Array]

    def __add__(self, other: "Counts") -> "Counts":
        tables = []
        for pair in zip(self.tables, other.tables, strict=True):
            # One batch may lack a column's last categories.
            narrow, wide = sorted(pair, key=np.size)
            tables.append(wide.copy())
            tables[-1][:, : narrow.shape[1]] += narrow
        return Counts(self.classes + other.classes, tables)


@dataclass(eq=False, repr=False, kw_only=True)
class DiscreteNB(NaiveBayes):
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

    def _count(self, data: TrainingData, workers: Workers) -> list[Array]:
        return [class_sums(data, self._features, workers)]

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
        tags.input_tags.positive_only = not isinstance(self, BernoulliNB)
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
        smoothed, totals = smoothed_counts(sums.tables[0], self._alpha())
        smoothed /= totals
        self.feature_count_, self.feature_log_prob_ = sums.tables[0], np.log(smoothed, smoothed)

    def _frequency_misfit(self, sums: Counts) -> float:
        alpha = self._alpha()
        return max(
            frequency_misfit(np.exp(row), *smoothed_counts(counts, alpha))
            for row, counts in zip(self.feature_log_prob_, sums.tables[0], strict=True)
        )

    def _scorer(self) -> Scorer:
        return linear_scorer(self._features, self.class_log_prior_[:, None], self.feature_log_prob_)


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
        totals, yes = self.class_count_, self.feature_count_
        no, rounding = totals[:, None] - yes, 1e-12 * totals[:, None]
        no = np.where(no > rounding, no, 0.0)
        # Beside a huge weight the difference has lost its digits, which the odds still have.
        with np.errstate(all="ignore"):
            exact = (yes + self._alpha()) * np.expm1(-self.feature_log_prob_) - self._alpha()
        return Counts(totals, [yes, np.where(abs(exact - no) <= rounding, exact.clip(0), no)])

    def _count(self, data: TrainingData, workers: Workers) -> list[Array]:
        yes = class_sums(data, self._features, workers)
        return [yes, complement(data, self._features, yes)]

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
        for weight, yes, no in zip(sums.classes, *sums.tables, strict=True):
            added = alpha if weight else np.where(alpha > 0, alpha, 1.0)
            yield yes + added, no + added

    def _estimate_frequencies(self, sums: Counts) -> None:
        self.feature_count_ = sums.tables[0]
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

    def _estimate_frequencies(self, sums: Counts) -> None:
        alphas = self._alpha()
        smoothed = list(map(smoothed_counts, sums.tables, alphas))
        self.category_count_ = sums.tables
        self.n_categories_ = np.array([table.shape[1] for table in sums.tables])
        self.feature_log_prob_ = [np.log(counts / totals) for counts, totals in smoothed]
        self.unseen_log_prob_ = np.log(alphas / np.hstack([totals for _, totals in smoothed]))

    def _frequency_misfit(self, sums: Counts) -> float:
        misfits = []
        for table, counts, alpha in zip(self._tables(), sums.tables, self._alpha(), strict=True):
            if table.shape[1] != counts.shape[1] + 1:
                return np.inf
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
        tags.input_tags.categorical = True
        return tags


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
