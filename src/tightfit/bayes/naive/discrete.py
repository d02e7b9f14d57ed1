"""Naive Bayes for counts and for yes-or-no columns."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.bayes.base import Scorer, check_priors, log
from tightfit.bayes.naive.counting import class_sums, linear_scorer, with_values
from tightfit.bayes.naive.estimator import NaiveBayes
from tightfit.bayes.naive.problem import (
    frequency_residual,
    prior_residual,
    rest_of,
    smoothed_counts,
)
from tightfit.core.estimator import warn
from tightfit.core.parameters import check_flag, check_number, refuse
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.proof.residual import Residual, worst

_SMALLEST_UNFORCED_ALPHA = 1e-10


class Counts(NamedTuple):
    """Each class's weight, and its counts: an array, or a list with an array for each column."""

    classes: Array
    outcomes: Any


class DiscreteNB(NaiveBayes[Counts]):
    """Smoothed frequencies of outcomes in each class."""

    class_log_prior_: Array
    feature_count_: Array
    feature_log_prob_: Any

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.n_jobs = n_jobs

    def _features(self, block: Matrix) -> Matrix:
        """What is counted in these rows. Raises ValueError for values that cannot be."""
        raise NotImplementedError

    def _count(
        self, X: Matrix, codes: Array, weight: Array, n_classes: int, workers: Workers
    ) -> Any:
        return class_sums(X, self._features, codes, weight, n_classes, workers)

    def _frequencies(self, sums: Counts) -> dict[str, Any]:
        """The fitted attributes that describe the outcomes, by name."""
        raise NotImplementedError

    def _frequency_residual(self, sums: Counts) -> Residual:
        raise NotImplementedError

    def _sum(
        self, X: Matrix, codes: Array, weight: Array, n_classes: int, workers: Workers
    ) -> Counts:
        if not weight.all():
            kept = np.flatnonzero(weight)
            X, codes, weight = X[kept], codes[kept], weight[kept]
        outcomes = self._count(X, codes, weight, n_classes, workers)
        return Counts(np.bincount(codes, weight, n_classes), outcomes)

    def _earlier(self) -> Counts:
        return Counts(self.class_count_, self.feature_count_)

    @staticmethod
    def _merged(first: Counts, second: Counts) -> Counts:
        return Counts(first.classes + second.classes, first.outcomes + second.outcomes)

    def _estimate(self, sums: Counts) -> dict[str, Any]:
        if np.any(self._alpha() != self.alpha):
            warn(
                f"alpha is raised to {_SMALLEST_UNFORCED_ALPHA:g}; force_alpha=True keeps it as "
                "it was given."
            )
        priors = {"class_count_": sums.classes, "class_log_prior_": log(self._priors(sums))}
        return {**priors, **self._frequencies(sums)}

    def _residuals(self, sums: Counts) -> dict[str, Residual]:
        stated = np.exp(self._parameter("class_log_prior_", sums.classes.shape))
        return {
            "priors": prior_residual(stated, self._priors(sums)),
            "frequencies": self._frequency_residual(sums),
        }

    def _priors(self, sums: Counts) -> Array:
        fitted = check_flag("fit_prior", self.fit_prior)
        counts = sums.classes if fitted else np.ones(len(sums.classes))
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
        forced = check_flag("force_alpha", self.force_alpha)
        return alpha if forced else np.maximum(alpha, _SMALLEST_UNFORCED_ALPHA)

    def _log_priors(self) -> Array:
        return self.class_log_prior_

    def _refuse_negative(self, values: Array) -> None:
        if values.min(initial=0) < 0:
            raise ValueError(
                f"Negative values in data passed to {type(self).__name__}, such as "
                f"{values.min():g}. For measurements, use GaussianNB."
            )

    def _check_state(self) -> None:
        for name in ("class_count_", "class_log_prior_"):
            self._require_array(name, self._shape()[:1])
        self._check_outcomes()

    def _check_outcomes(self) -> None:
        for name in ("feature_count_", "feature_log_prob_"):
            self._require_array(name, self._shape())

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

    def _features(self, block: Matrix) -> Matrix:
        self._refuse_negative(block.data if sparse.issparse(block) else block)
        return block

    def _frequencies(self, sums: Counts) -> dict[str, Any]:
        smoothed, totals = smoothed_counts(sums.outcomes, self._alpha())
        smoothed /= totals
        return {"feature_count_": sums.outcomes, "feature_log_prob_": np.log(smoothed, smoothed)}

    def _frequency_residual(self, sums: Counts) -> Residual:
        stated, alpha = self._parameter("feature_log_prob_", self._shape()), self._alpha()
        return worst(
            frequency_residual(np.exp(row), *smoothed_counts(counts, alpha))
            for row, counts in zip(stated, sums.outcomes, strict=True)
        )

    def _scorer(self) -> Scorer:
        return linear_scorer(self._features, self.class_log_prior_[:, None], self.feature_log_prob_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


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

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            force_alpha=force_alpha,
            fit_prior=fit_prior,
            class_prior=class_prior,
            n_jobs=n_jobs,
        )
        self.binarize = binarize

    def _features(self, block: Matrix) -> Matrix:
        values = block.data if sparse.issparse(block) else block
        if self.binarize is not None:
            values = (values > check_number("binarize", self.binarize, at_least=0)).astype(float)
            return with_values(block, values) if sparse.issparse(block) else values
        if values.min(initial=0) < 0 or values.max(initial=0) > 1:
            raise ValueError("With binarize=None, X must lie between 0 and 1. Set a threshold.")
        return block

    def _smoothed(self, weight: Array, yes: Array, alpha: Array) -> tuple[Array, Array, Array]:
        """One class's smoothed counts of "yes" and of "no", and their sums."""
        alpha = alpha if weight else np.where(alpha > 0, alpha, 1.0)
        yes, no = yes + alpha, rest_of(weight, yes) + alpha
        return yes, no, yes + no

    def _frequencies(self, sums: Counts) -> dict[str, Any]:
        log_prob, alpha = np.empty_like(sums.outcomes), self._alpha()
        for row, weight, counts in zip(log_prob, *sums, strict=True):
            yes, no, _ = self._smoothed(weight, counts, alpha)
            # In this form 1 − p can be recovered, even where p is all but 1.
            row[:] = -np.log1p(no / yes)
        return {"feature_count_": sums.outcomes, "feature_log_prob_": log_prob}

    def _frequency_residual(self, sums: Counts) -> Residual:
        stated, alpha = self._parameter("feature_log_prob_", self._shape()), self._alpha()
        parts = []
        for row, weight, counts in zip(stated, *sums, strict=True):
            yes, no, totals = self._smoothed(weight, counts, alpha)
            parts.append(frequency_residual(np.exp(row), yes, totals))
            parts.append(frequency_residual(-np.expm1(row), no, totals))
        return worst(parts)

    def _scorer(self) -> Scorer:
        log_no = log(-np.expm1(self.feature_log_prob_))
        base = np.column_stack([self.class_log_prior_, log_no])
        return linear_scorer(self._features, base, self.feature_log_prob_, log_no)
