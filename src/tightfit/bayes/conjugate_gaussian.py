"""Conjugate posteriors of a Gaussian's mean and variance."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import stats
from sklearn.utils import check_array

from tightfit.bayes.conjugate import ConjugatePosterior, central_interval
from tightfit.core.parameters import (
    NON_NEGATIVE,
    POSITIVE,
    check_number,
    number,
)
from tightfit.core.types import Array
from tightfit.numerics.moments import Moments, block_moments

T = TypeVar("T")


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
        What μ is thought to be before any data.
    prior_variance : float, default=inf
        The variance of that belief. With `inf` the prior is flat, and the credible interval is the
        classical z interval.

    Attributes
    ----------
    count_ : float
        The total weight of the observations.
    origin_, offset_ : float
        Two parts that add up to their mean, so that a large mean loses no digits.
    scatter_ : float
        The sum of their squared deviations from it.

    Examples
    --------
    >>> from tightfit import GaussianMeanPosterior
    >>> level = GaussianMeanPosterior(1.0, prior_variance=1.0).fit([3.0, 4.0, 5.0])
    >>> round(level.mle(), 2), round(level.map(), 2)
    (4.0, 3.0)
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
        What μ is thought to be before any data.
    prior_count : float, default=0.0
        How many observations `prior_mean` is worth. With 0 the prior on μ is flat.
    prior_shape, prior_scale : float, default=0.0
        A guess s² that is worth ν observations has the shape ν/2 and the scale ν·s²/2.

    Attributes
    ----------
    count_ : float
        The total weight of the observations.
    origin_, offset_ : float
        Two parts that add up to their mean, so that a large mean loses no digits.
    scatter_ : float
        The sum of their squared deviations from it.

    Examples
    --------
    >>> from tightfit import GaussianPosterior
    >>> heights = GaussianPosterior().fit([170, 165, 180, 175, 160])
    >>> [round(end, 1) for end in heights.credible_interval().mean]
    [160.2, 179.8]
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
        """A (lower, upper) for each parameter, which holds it with this probability.

        Parameters
        ----------
        level : float, default=0.95
            The probability, between 0 and 1.
        """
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
