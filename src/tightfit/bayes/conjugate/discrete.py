"""Conjugate posteriors for counts: beta for Bernoulli data, Dirichlet for categorical data."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import stats
from sklearn.utils import Bunch

from tightfit.bayes.conjugate.base import ConjugatePosterior, central_interval
from tightfit.core.parameters import COUNT, POSITIVE, check_number, refuse
from tightfit.core.state import LABELS
from tightfit.core.types import Array, Data


@dataclass(eq=False, repr=False, kw_only=True)
class BernoulliPosterior(ConjugatePosterior):
    """The probability p of a 1 (or True), under a Beta(prior_ones, prior_zeros) prior.

    Parameters
    ----------
    prior_ones, prior_zeros : float, default=1.0
        The defaults give the uniform prior; 0.5 each gives Jeffreys's.

    Attributes
    ----------
    counts_ : array of shape (2,)
        The total weight of the zeros, and of the ones.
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
        """The distribution of the ones among the next `n` observations: SciPy's beta-binomial."""
        zeros, ones = self._concentration()
        return stats.betabinom(COUNT.check("n", n), ones, zeros)

    def _concentration(self) -> Array:
        prior = self._prior()
        return np.array([prior.prior_zeros, prior.prior_ones]) + getattr(self, "counts_", 0.0)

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
    categories_ : array of shape (n_categories,)
    counts_ : array of shape (n_categories,)
        The total weight of each.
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
        """(lower, upper). Each category's interval holds its probability with this probability."""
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
        if hasattr(self, "counts_"):
            totals = dict(zip(self.categories_.tolist(), self.counts_.tolist(), strict=True))
        for label, count in zip(*_tally(values, weight), strict=True):
            if self.categories is not None and label not in totals:
                raise ValueError(f"x has the label {label!r}, which is not in categories.")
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
