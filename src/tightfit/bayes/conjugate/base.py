"""What conjugate posteriors share: a prior in the parameters, and sums of the data as the state."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from tightfit.core.data import check_weights
from tightfit.core.parameters import refuse
from tightfit.core.state import Storable
from tightfit.core.types import Array, Data


class ConjugatePosterior(Storable, BaseEstimator):
    """The posterior of one variable's distribution. Before any data it is the prior."""

    def fit(self, x: Data, *, sample_weight: Data = None) -> Self:
        """Forget earlier data, and learn from these observations."""
        fresh = type(self)(**self.get_params()).partial_fit(x, sample_weight=sample_weight)
        for name in self._export_state():
            delattr(self, name)
        self.__dict__.update(fresh._export_state())
        return self

    def partial_fit(self, x: Data, *, sample_weight: Data = None) -> Self:
        """Add a batch, or a single observation. A weight counts as so many repeats."""
        self._prior()
        values = _observations(x)
        # A batch may hold nothing, where a whole data set may not.
        if not len(values) or (np.shape(sample_weight) == values.shape and _none(sample_weight)):
            return self
        weight = check_weights(sample_weight, len(values))
        self._absorb(values[weight > 0], weight[weight > 0])
        return self

    def _prior(self) -> Any:
        """The checked parameters."""
        raise NotImplementedError

    def _absorb(self, values: Array, weight: Array) -> None:
        """Add to the sums, or raise and leave them as they were."""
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


def _none(sample_weight: Data) -> bool:
    return not np.any(np.asarray(sample_weight))


def finite_numbers(values: Array) -> Array:
    """The observations as float64."""
    if values.dtype.kind in "Mm":
        raise ValueError("x holds dates or durations; convert them to numbers in a unit of yours.")
    numbers: Array = check_array(values, ensure_2d=False, dtype=np.float64, input_name="x")
    return numbers
