"""Conjugate posteriors: a prior in the parameters, and sums of the data as the state."""

import math
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch, check_array

from tightfit.core.data import check_weights
from tightfit.core.estimator import all_or_nothing
from tightfit.core.parameters import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    Rule,
    check_number,
    number,
    refuse,
)
from tightfit.core.state import LABELS, Storable
from tightfit.core.types import Array, Data
from tightfit.numerics.moments import Moments, block_moments

T = TypeVar("T")


class ConjugatePosterior(Storable, BaseEstimator):
    """The posterior of one variable's distribution. Before any data it is the prior."""

    _parameter_rules: ClassVar[dict[str, Rule]] = {}

    @all_or_nothing
    def fit(self, x: Data, *, sample_weight: Data = None) -> Self:
        """Forget earlier data, and learn from these observations."""
        for name in self._export_state():
            delattr(self, name)
        self.partial_fit(x, sample_weight=sample_weight)
        return self

    @all_or_nothing
    def partial_fit(self, x: Data, *, sample_weight: Data = None) -> Self:
        """Add a batch, or a single observation. A weight counts as so many repeats."""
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
        """(lower, upper), which holds the parameter with this probability."""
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


class MeanAndVariance(NamedTuple, Generic[T]):
    """One answer for each of a Gaussian's parameters."""

    mean: T
    variance: T


class _GaussianSums(ConjugatePosterior):
    """The count, mean and sum of squared deviations.

    The mean is `origin_ + offset_`, in two parts, so that a large one costs the batches no digits.
    """

    def _sums(self) -> tuple[float, float, float, float]:
        if not hasattr(self, "count_"):
            return 0.0, 0.0, 0.0, 0.0
        return self.count_, self.origin_, self.offset_, self.scatter_

    def _absorb(self, values: Array, weight: Array) -> None:
        if values.dtype.kind in "Mm":
            raise ValueError("x holds dates or durations; convert them to numbers in some unit.")
        x = check_array(values[:, None], dtype=np.float64, input_name="x")
        count, origin, offset, scatter = self._sums()
        mean, remainder, variance = np.array([[origin], [offset], [scatter / (count or 1)]])
        with np.errstate(all="ignore"):
            total = Moments(count, mean, remainder, variance, variance > 0)
            total += block_moments(x, weight, full=False)
        self.count_: float = total.weight
        self.origin_: float = total.mean.item()
        self.offset_: float = total.remainder.item()
        self.scatter_: float = total.weight * total.variance.item()
        if not np.isfinite(self._sums()).all():
            raise ValueError("The squares of x are too large for float64. Use a larger unit.")

    def _pooled_mean(self, prior_mean: float, prior_count: float) -> tuple[float, float, float]:
        """μₙ, κₙ and x̄ − μ₀, where the prior is worth `prior_count` observations."""
        count, origin, offset, _ = self._sums()
        total = prior_count + count
        if total == 0:
            raise ValueError("The prior on the mean is flat, so it needs data: call fit.")
        surprise = (origin - prior_mean) + offset
        if count < prior_count:
            return prior_mean + surprise * (count / total), total, surprise
        return origin + (offset - surprise * (prior_count / total)), total, surprise

    def _check_state(self) -> None:
        self._prior()
        check_number("count_", getattr(self, "count_", None), above=0)
        check_number("scatter_", getattr(self, "scatter_", None), at_least=0)
        for name in ("origin_", "offset_"):
            check_number(name, getattr(self, name, None))


@dataclass(eq=False, repr=False)
class GaussianMeanPosterior(_GaussianSums):
    """The mean μ of Gaussian data with a known variance, under a Gaussian prior.

    Parameters
    ----------
    noise_variance : float
        The variance of one observation.
    prior_mean : float, default=0.0
    prior_variance : float, default=inf
        With `inf` the prior is flat, and the credible interval is the classical z interval.

    Attributes
    ----------
    count_ : float
        The total weight of the observations.
    """

    noise_variance: float
    _: KW_ONLY
    prior_mean: float = 0.0
    prior_variance: float = math.inf

    _parameter_rules: ClassVar = {
        "noise_variance": POSITIVE,
        "prior_mean": number(),
        "prior_variance": number(above=0, allow_inf=True),
    }

    def mle(self) -> float:
        """The maximum-likelihood estimate: the data's mean."""
        self._require_data()
        return self.origin_ + self.offset_

    def map(self) -> float:
        """The most probable mean."""
        return self._update()[0]

    def posterior(self) -> Any:
        """The distribution of μ, as a SciPy normal."""
        mean, variance = self._update()
        return stats.norm(mean, math.sqrt(variance))

    def predictive(self) -> Any:
        """The distribution of the next observation, as a SciPy normal."""
        mean, variance = self._update()
        return stats.norm(mean, math.sqrt(variance + self._prior().noise_variance))

    def _update(self) -> tuple[float, float]:
        prior = self._prior()
        worth = prior.noise_variance / prior.prior_variance
        mean, count, _ = self._pooled_mean(prior.prior_mean, worth)
        return mean, prior.noise_variance / count


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianPosterior(_GaussianSums):
    """The mean μ and variance σ² of Gaussian data, under a normal-inverse-gamma prior.

    σ² ~ InvGamma(prior_shape, prior_scale) and μ ~ N(prior_mean, σ² / prior_count). The defaults
    give the prior 1/σ², whose credible intervals are the classical t and χ² intervals.

    Parameters
    ----------
    prior_mean : float, default=0.0
    prior_count : float, default=0.0
        How many observations `prior_mean` is worth. With 0 the prior on μ is flat.
    prior_shape, prior_scale : float, default=0.0
        A guess s² that is worth ν observations has the shape ν/2 and the scale ν·s²/2.

    Attributes
    ----------
    count_, scatter_ : float
        The total weight of the observations, and their squared deviations from their mean.
    """

    prior_mean: float = 0.0
    prior_count: float = 0.0
    prior_shape: float = 0.0
    prior_scale: float = 0.0

    _parameter_rules: ClassVar = {
        "prior_mean": number(),
        **dict.fromkeys(["prior_count", "prior_shape", "prior_scale"], NON_NEGATIVE),
    }

    def mle(self) -> MeanAndVariance[float]:
        """The maximum-likelihood estimates. The variance divides by n."""
        self._require_data()
        return MeanAndVariance(self.origin_ + self.offset_, self.scatter_ / self.count_)

    def map(self) -> MeanAndVariance[float]:
        """The mode of the joint posterior of μ and σ²."""
        mean, _, shape, scale = self._update()
        return MeanAndVariance(mean, scale / (shape + 1.5))

    def posterior(self) -> MeanAndVariance[Any]:
        """The marginal distributions: SciPy's Student t for μ, and inverse gamma for σ²."""
        mean, count, shape, scale = self._update()
        of_mean = stats.t(2 * shape, mean, math.sqrt(scale / shape / count))
        return MeanAndVariance(of_mean, stats.invgamma(shape, scale=scale))

    def credible_interval(self, level: float = 0.95) -> MeanAndVariance[tuple[float, float]]:
        """A (lower, upper) for each parameter, which holds it with this probability."""
        return MeanAndVariance(*(central_interval(one, level) for one in self.posterior()))

    def predictive(self) -> Any:
        """The distribution of the next observation, as a SciPy Student t."""
        mean, count, shape, scale = self._update()
        return stats.t(2 * shape, mean, math.sqrt(scale / shape * (1 + 1 / count)))

    def _update(self) -> tuple[float, float, float, float]:
        """μₙ, κₙ, αₙ and βₙ."""
        prior, (n, _, _, scatter) = self._prior(), self._sums()
        mean, count, surprise = self._pooled_mean(prior.prior_mean, prior.prior_count)
        # A flat prior spends one observation on the mean.
        shape = prior.prior_shape + (n if prior.prior_count else n - 1) / 2
        squares = scatter + prior.prior_count * n / count * surprise * surprise
        scale = prior.prior_scale + squares / 2
        if not (shape > 0 and scale > 0):
            raise ValueError(
                "The variance has no posterior yet: it needs two different observations, or "
                "prior_shape and prior_scale above 0."
            )
        return mean, count, shape, scale
