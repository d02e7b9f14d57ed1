"""Conjugate posteriors for Gaussian data: of the mean, and of the mean and variance."""

import math
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import stats

from tightfit.bayes.conjugate.base import ConjugatePosterior, central_interval, finite_numbers
from tightfit.core.parameters import check_number
from tightfit.core.types import Array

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
        x, (count, origin, offset, scatter) = finite_numbers(values), self._sums()
        with np.errstate(all="ignore"):
            added = weight.sum()
            total = count + added
            centre = np.clip(np.sum(weight / added * x), x.min(), x.max())
            rest = np.sum(weight * (x - centre)) / added
            scatter += np.sum(weight * (x - centre - rest) ** 2)
            if count:
                step = (centre - origin) + (rest - offset)
                scatter += step**2 * (count / total * added)
                moved = origin + (offset + step * added / total)
                centre, rest = moved, (origin - moved) + offset + step * added / total
        if not np.isfinite([total, centre, rest, scatter]).all():
            raise ValueError("The squares of x are too large for float64. Use a larger unit.")
        self.count_: float = float(total)
        self.origin_: float = float(centre)
        self.offset_: float = float(rest)
        self.scatter_: float = float(scatter)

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

    def __init__(
        self, noise_variance: float, *, prior_mean: float = 0.0, prior_variance: float = math.inf
    ) -> None:
        self.noise_variance = noise_variance
        self.prior_mean = prior_mean
        self.prior_variance = prior_variance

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

    def credible_interval(self, level: float = 0.95) -> tuple[float, float]:
        """(lower, upper), which holds μ with this probability."""
        return central_interval(self.posterior(), level)

    def predictive(self) -> Any:
        """The distribution of the next observation, as a SciPy normal."""
        mean, variance = self._update()
        return stats.norm(mean, math.sqrt(variance + self.noise_variance))

    def _prior(self) -> tuple[float, float, float]:
        return (
            check_number("noise_variance", self.noise_variance, above=0),
            check_number("prior_mean", self.prior_mean),
            check_number("prior_variance", self.prior_variance, above=0, allow_inf=True),
        )

    def _update(self) -> tuple[float, float]:
        noise, prior_mean, prior_variance = self._prior()
        mean, count, _ = self._pooled_mean(prior_mean, noise / prior_variance)
        return mean, noise / count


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

    def __init__(
        self,
        *,
        prior_mean: float = 0.0,
        prior_count: float = 0.0,
        prior_shape: float = 0.0,
        prior_scale: float = 0.0,
    ) -> None:
        self.prior_mean = prior_mean
        self.prior_count = prior_count
        self.prior_shape = prior_shape
        self.prior_scale = prior_scale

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

    def _prior(self) -> tuple[float, float, float, float]:
        return (
            check_number("prior_mean", self.prior_mean),
            check_number("prior_count", self.prior_count, at_least=0),
            check_number("prior_shape", self.prior_shape, at_least=0),
            check_number("prior_scale", self.prior_scale, at_least=0),
        )

    def _update(self) -> tuple[float, float, float, float]:
        """μₙ, κₙ, αₙ and βₙ."""
        prior_mean, prior_count, shape, scale = self._prior()
        n, _, _, scatter = self._sums()
        mean, count, surprise = self._pooled_mean(prior_mean, prior_count)
        # A flat prior spends one observation on the mean.
        shape += (n if prior_count else n - 1) / 2
        scale += (scatter + prior_count * n / count * surprise * surprise) / 2
        if not (shape > 0 and scale > 0):
            raise ValueError(
                "The variance has no posterior yet: it needs two different observations, or "
                "prior_shape and prior_scale above 0."
            )
        return mean, count, shape, scale
