"""Conjugate posteriors: a prior in the parameters, and sums of the data as the state."""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from tightfit.core.data import check_weights
from tightfit.core.estimator import all_or_nothing
from tightfit.core.parameters import (
    COUNT,
    POSITIVE,
    Rule,
    check_number,
    refuse,
)
from tightfit.core.state import LABELS, Storable
from tightfit.core.types import Array, Data


class ConjugatePosterior(Storable, BaseEstimator):
    """The posterior of one variable's distribution. Before any data it is the prior."""

    _parameter_rules: ClassVar[dict[str, Rule]] = {}

    @all_or_nothing
    def fit(self, x: Data, *, sample_weight: Data = None) -> Self:
        """Forget earlier data, and learn from these observations.

        Parameters
        ----------
        x : array-like of shape (n_observations,)
            The observations.
        """
        for name in self._export_state():
            delattr(self, name)
        self.partial_fit(x, sample_weight=sample_weight)
        return self

    @all_or_nothing
    def partial_fit(self, x: Data, *, sample_weight: Data = None) -> Self:
        """Add a batch, or a single observation. A weight counts as so many repeats.

        Parameters
        ----------
        x : array-like of shape (n_observations,)
            The observations.
        """
        values = _observations(x)
        # A batch may hold nothing, where a whole data set may not.
        weightless = np.shape(sample_weight) == values.shape and not np.any(sample_weight)
        if len(values) and not weightless:
            weight = check_weights(sample_weight, len(values))
            self._parameters_ = deepcopy(self.get_params())
            self._prior()
            self._absorb(values[weight > 0], weight[weight > 0])
        return self

    def credible_interval(self, level: float = 0.95) -> Any:
        """(lower, upper), which holds the parameter with this probability.

        Parameters
        ----------
        level : float, default=0.95
            The probability, between 0 and 1.
        """
        return central_interval(self.posterior(), level)

    def _prior(self) -> Bunch:
        """The checked parameters: those of the last fit, whatever was set since."""
        prior = Bunch(**getattr(self, "_parameters_", self.get_params()))
        for name, rule in self._parameter_rules.items():
            rule.check(name, prior[name])
        return prior

    def _absorb(self, values: Array, weight: Array) -> None:
        """Add to the sums."""
        raise NotImplementedError

    def _require_data(self) -> None:
        if not self._export_state():
            raise ValueError("There is no maximum-likelihood estimate without data: call fit.")


def central_interval(distribution: Any, level: float) -> tuple[Any, Any]:
    """The interval that leaves (1 − level)/2 of the probability on each side."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        refuse("level", "a probability between 0 and 1, such as 0.95", level)
    tail = (1 - level) / 2
    lower, upper = distribution.ppf(tail), distribution.isf(tail)
    return (lower, upper) if np.ndim(lower) else (float(lower), float(upper))


def _observations(x: Data) -> Array:
    values = np.atleast_1d(np.asarray(x))
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"x must hold one variable, as a list or a column; got {values.shape}.")
    if values.dtype.kind == "U" and isinstance(x, list | tuple):
        # NumPy would have turned numbers and NaN among the strings into text.
        values = np.asarray(x, dtype=object)
    return values.ravel()


@dataclass(eq=False, repr=False, kw_only=True)
class BernoulliPosterior(ConjugatePosterior):
    """The probability p of a 1 (or True), under a Beta(prior_ones, prior_zeros) prior.

    Parameters
    ----------
    prior_ones, prior_zeros : float, default=1.0
        The counts that the prior adds. The defaults give the uniform prior, and 0.5 each gives
        Jeffreys's.

    Attributes
    ----------
    counts_ : array of shape (2,)
        The total weight of the zeros, and of the ones.

    Examples
    --------
    >>> from tightfit import BernoulliPosterior
    >>> coin = BernoulliPosterior().fit([1, 1, 1, 0])
    >>> coin.mle(), [round(end, 2) for end in coin.credible_interval()]
    (0.75, [0.28, 0.95])
    """

    prior_ones: float = 1.0
    prior_zeros: float = 1.0

    _parameter_rules: ClassVar = {"prior_ones": POSITIVE, "prior_zeros": POSITIVE}

    def mle(self) -> float:
        """The maximum-likelihood estimate: the share of ones."""
        self._require_data()
        return float(self.counts_[1] / self.counts_.sum())

    def map(self) -> float:
        """The most probable p."""
        return float(_mode(self._concentration())[1])

    def posterior(self) -> Any:
        """The distribution of p, as a SciPy beta."""
        zeros, ones = self._concentration()
        return stats.beta(ones, zeros)

    def predictive(self, n: int = 1) -> Any:
        """The distribution of the ones among the next `n` observations: SciPy's beta-binomial.

        Parameters
        ----------
        n : int, default=1
            The number of observations to come.
        """
        zeros, ones = self._concentration()
        return stats.betabinom(COUNT.check("n", n), ones, zeros)

    def _concentration(self) -> Array:
        prior, counts = self._prior(), getattr(self, "counts_", 0.0)
        return np.asarray(np.add([prior.prior_zeros, prior.prior_ones], counts))

    def _absorb(self, values: Array, weight: Array) -> None:
        labels, counts = _tally(values, weight)
        for label in labels:
            if label not in (0, 1):
                refuse("x", "0 and 1, or False and True", label)
        added = np.bincount(np.array(labels, dtype=int), counts, 2)
        self.counts_: Array = getattr(self, "counts_", 0.0) + added

    def _check_state(self) -> None:
        self._prior()
        _check_counts(self._require_array("counts_", (2,)))


@dataclass(eq=False, repr=False)
class CategoricalPosterior(ConjugatePosterior):
    """The probabilities of several categories, under a Dirichlet prior.

    Every answer has one entry for each of `categories_`.

    Parameters
    ----------
    categories : list, optional
        Every label that can occur, in the order wanted. By default those seen so far, sorted.
    prior_counts : float or list, default=1.0
        The Dirichlet's parameter: one for all, or one for each of `categories`.

    Attributes
    ----------
    categories_ : ndarray of shape (n_categories,)
        The labels.
    counts_ : ndarray of shape (n_categories,)
        The total weight of each.

    Examples
    --------
    >>> from tightfit import CategoricalPosterior
    >>> weather = CategoricalPosterior(["sun", "rain", "snow"]).fit(["sun", "sun", "rain"])
    >>> weather.predictive().round(2).tolist()
    [0.5, 0.33, 0.17]
    """

    categories: Data = None
    _: KW_ONLY
    prior_counts: Data = 1.0

    def mle(self) -> Array:
        """The maximum-likelihood estimates: each category's share."""
        self._require_data()
        return np.asarray(self.counts_ / self.counts_.sum())

    def map(self) -> Array:
        """The mode of the joint posterior."""
        return _mode(self._concentration())

    def posterior(self) -> Any:
        """The joint distribution of the probabilities, as a SciPy Dirichlet."""
        return stats.dirichlet(self._concentration())

    def credible_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """(lower, upper). Each category's interval holds its probability with this probability.

        Parameters
        ----------
        level : float, default=0.95
            The probability, between 0 and 1.
        """
        alpha = self._concentration()
        if len(alpha) < 2:
            raise ValueError("Only one category is known. List the others in categories.")
        # Summed from both sides, as the total less a dominant entry would lose the small ones.
        rest = np.cumsum(np.r_[0, alpha[:-1]]) + np.cumsum(np.r_[0, alpha[:0:-1]])[::-1]
        return central_interval(stats.beta(alpha, rest), level)

    def predictive(self) -> Array:
        """The probability that the next observation is of each category."""
        alpha = self._concentration()
        return np.asarray(alpha / alpha.sum())

    def _prior(self) -> Bunch:
        prior = super()._prior()
        given, listed = np.asarray(prior.prior_counts, object), np.asarray(prior.categories, object)
        distinct = listed.ndim == 1 and 0 < len(set(listed)) == len(listed)
        if not (distinct or prior.categories is None):
            refuse("categories", "a list of distinct labels", prior.categories)
        if given.shape not in ((), listed.shape):
            refuse("prior_counts", "a number, or one for each of categories", prior.prior_counts)
        counts = np.array([check_number("prior_counts", one, above=0) for one in given.ravel()])
        return Bunch(counts=counts, categories=listed.tolist())

    def _concentration(self) -> Array:
        prior = self._prior()
        if hasattr(self, "counts_"):
            return np.asarray(prior.counts + self.counts_)
        if prior.categories is None:
            raise ValueError("No categories are known yet: list them in categories, or call fit.")
        return np.asarray(prior.counts + np.zeros(len(prior.categories)))

    def _absorb(self, values: Array, weight: Array) -> None:
        totals = dict.fromkeys(self._prior().categories or (), 0.0)
        seen = list(zip(*_tally(values, weight), strict=True))
        if hasattr(self, "counts_"):
            # `categories` may have changed since, and the prior's counts are in its order.
            seen += zip(self.categories_.tolist(), self.counts_.tolist(), strict=True)
        for label, count in seen:
            if self.categories is not None and label not in totals:
                raise ValueError(f"The data has the label {label!r}, which is not in categories.")
            totals[label] = totals.get(label, 0.0) + count
        labels = np.array(list(totals), dtype=object)
        if self.categories is None:
            labels = _distinct(labels)[0]
        self.counts_: Array = np.array([totals[label] for label in labels])
        is_uniform = len({type(label) for label in labels}) == 1
        self.categories_: Array = np.array(labels.tolist()) if is_uniform else labels

    def _check_state(self) -> None:
        size = len(self._require_array("categories_", (None,), LABELS))
        _check_counts(self._require_array("counts_", (size,)))
        if len(self._prior().counts) not in (1, size):
            raise ValueError("prior_counts does not match categories_")


def _tally(values: Array, weight: Array) -> tuple[list[Any], Array]:
    """The distinct labels, and the weight of each."""
    labels, codes = _distinct(values)
    if any(label is None or label != label for label in labels.tolist()):
        raise ValueError("x has missing values. Drop them, or give them a label.")
    return labels.tolist(), np.bincount(codes, weight)


def _distinct(values: Array) -> tuple[Array, Array]:
    try:
        return np.unique(values, return_inverse=True)
    except TypeError as error:
        raise ValueError("x has missing values, or mixes numbers with text.") from error


def _mode(alpha: Array) -> Array:
    """The Dirichlet's peak. Where α < 1 the density grows without limit as that entry nears 0."""
    height = np.maximum(alpha - 1, 0)
    if not height.any() and np.count_nonzero(alpha == 1) == 1:
        height = 1.0 * (alpha == 1)
    if not height.any():
        raise ValueError("The posterior has no single peak yet: it needs more data.")
    return np.asarray(height / height.sum())


def _check_counts(counts: Array) -> None:
    if not (np.isfinite(counts).all() and (counts >= 0).all() and counts.any()):
        raise ValueError("counts_ must be finite and not negative, and not all zero")
