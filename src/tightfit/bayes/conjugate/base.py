"""What conjugate posteriors share: a prior in the parameters, and sums of the data as the state."""

from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from tightfit.core.data import check_weights
from tightfit.core.estimator import all_or_nothing
from tightfit.core.parameters import Rule, refuse
from tightfit.core.state import Storable
from tightfit.core.types import Array, Data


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
