"""The losses that boosting lowers.

As in scikit-learn the squared error and the deviances are halved. The certificate doubles them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from tightfit.core.data import TrainingData
from tightfit.core.types import Array
from tightfit.numerics.losses import LogLoss, Loss, SquaredError, TweedieDeviance
from tightfit.proof.subject import LEAST_GAIN, labels_are_no_better, values_are_no_better

SQUARED, PINBALL, POISSON, GAMMA, BINARY, MULTICLASS, HUBER, EXPONENTIAL = range(8)
_TINY = 1e-15
_SIGNS = np.array([-1.0, 1.0])
# Errors whose exponent of ten is past this are not safe to square and sum.
_SAFE_EXPONENT = 100


@dataclass(frozen=True)
class BoostingLoss:
    """`metric` names `multiple` times the loss. The absolute error is a doubled pinball loss."""

    kind: int
    metric: str
    multiple: float = 1.0
    quantile: float = 0.5
    slope: float = 1.0
    unit: float = 1.0
    n_classes: int = 0

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.kind == MULTICLASS else 1

    def in_range_for(self, y: Array) -> "BoostingLoss":
        """The same loss, but that of y over a power of ten if squares would overflow or vanish."""
        exponent = round(np.log10(max(y.max(), -y.min()) or 1))
        if self.kind != SQUARED or abs(exponent) <= _SAFE_EXPONENT:
            return self
        unit = 10.0**exponent
        return replace(self, metric=f"{self.metric} of y/{unit:.0e}", unit=unit)

    def _smooth_loss(self) -> Loss:
        """The same loss as the linear models have it. The pinball loss has none."""
        if self.n_classes:
            return LogLoss(self.n_classes)
        if self.kind == SQUARED:
            return SquaredError()
        return TweedieDeviance(1 if self.kind == POISSON else 2)

    def per_row(self, y: Array, scores: Array) -> Array:
        """The metric of each row of scores. A classifier's y holds the codes of its classes."""
        if self.kind == HUBER:
            # Its δ differs from round to round, so its own value says little.
            return np.asarray(np.abs(y - scores[:, 0]))
        if self.kind == PINBALL:
            residual = y - scores[:, 0]
            return np.asarray(self.slope * residual * (self.quantile - (residual < 0)))
        if self.kind == EXPONENTIAL:
            return np.asarray(np.exp((1 - 2 * y) * scores[:, 0]))
        # In NumPy, since compiling the linear models' log loss would cost a first fit a second.
        if self.kind == BINARY:
            lead = (1 - 2.0 * y) * scores[:, 0]
            return np.asarray(np.log1p(np.exp(-np.abs(lead))) + lead.clip(0))
        if self.kind == MULTICLASS:
            return np.asarray(
                -special.log_softmax(scores, axis=1)[np.arange(len(y)), y.astype(int)]
            )
        if self.unit != 1:
            y, scores = y / self.unit, scores / self.unit
        return self.multiple * self._smooth_loss().at(y, scores).value

    def best_constant(self, y: Array, weight: Array) -> Array:
        """The scores that boosting starts from."""
        if self.kind in (PINBALL, HUBER):
            level = self.quantile if self.kind == PINBALL else 0.5
            return np.array([weighted_quantile(y, weight, level)])
        if self.n_classes:
            mean = np.bincount(y.astype(np.intp), weight, self.n_classes) / weight.sum()
        else:
            # About a value of y, so that an offset costs no digits.
            mean = np.array([y.min() + np.average(y - y.min(), weights=weight)])
        return self.constant(mean)

    def constant(self, mean: Array) -> Array:
        """The scores that predict this mean of y, or these shares of the classes."""
        mean = mean if self.kind == SQUARED or mean.all() else mean + _TINY
        return self._smooth_loss().constant(mean) / (1 + (self.kind == EXPONENTIAL))

    def scores_of(self, probabilities: Array) -> Array:
        """The inverse of `predictions`, for classes."""
        logs = np.log(probabilities)
        if self.kind == MULTICLASS:
            return np.asarray(logs - logs.mean(axis=1, keepdims=True))
        return np.diff(logs) / (1 + (self.kind == EXPONENTIAL))

    def predictions(self, scores: Array) -> Array:
        """The targets, or each class's probability."""
        if self.kind == MULTICLASS:
            return np.asarray(special.softmax(scores, axis=1))
        if self.n_classes:
            return np.asarray(special.expit(scores * _SIGNS * (1 + (self.kind == EXPONENTIAL))))
        return np.exp(scores[:, 0]) if self.kind in (POISSON, GAMMA) else scores[:, 0].copy()

    def is_no_better_than_constant(self, rows: TrainingData, scores: Array) -> bool:
        """A quantile is far from y by design, so it may also show its use in its own loss."""
        y, weight, predicted = rows.y, rows.weight, self.predictions(scores)
        if self.n_classes:
            return labels_are_no_better(y, predicted.argmax(axis=1), weight, predicted)
        if self.kind in (PINBALL, HUBER):
            both = scores, self.best_constant(y, weight)[None]
            own, constant = (np.average(self.per_row(y, one), weights=weight) for one in both)
            if own < (1 - LEAST_GAIN) * constant:
                return False
        return values_are_no_better(y, predicted, weight)


REGRESSION_LOSSES = {
    "squared_error": BoostingLoss(SQUARED, "mean squared error", multiple=2),
    "absolute_error": BoostingLoss(PINBALL, "mean absolute error", slope=2),
    "quantile": BoostingLoss(PINBALL, "pinball loss"),
    "huber": BoostingLoss(HUBER, "mean absolute error"),
    "poisson": BoostingLoss(POISSON, "Poisson deviance", multiple=2),
    "gamma": BoostingLoss(GAMMA, "gamma deviance", multiple=2),
}


def weighted_quantile(values: Array, weight: Array, level: float) -> float:
    """The middle of the values that minimise the weighted pinball loss."""
    if weight.min() == weight.max():
        total, running = float(len(values)), None
    else:
        order = np.argsort(values)
        values, running = values[order], np.cumsum(weight[order])
        total = running[-1]
    # The slack keeps a tie from hanging on how the weights were rounded.
    goals = level * total * np.array([1 - 1e-12, 1 + 1e-12])
    places = goals.astype(np.intp) if running is None else np.searchsorted(running, goals)
    places = np.minimum(places, len(values) - 1)
    low, high = (np.partition(values, places) if running is None else values)[places]
    return float(low / 2 + high / 2)
