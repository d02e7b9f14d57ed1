"""The losses that boosting lowers, as functions of the scores: one row of those for each output.

The losses are scikit-learn's. The squared error and the deviances are halved, and the certificate
doubles them again.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from tightfit.core.types import Array

SQUARED, PINBALL, POISSON, GAMMA, BINARY, MULTICLASS = range(6)
_TINY = 1e-15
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

    def in_range_for(self, y: Array) -> "BoostingLoss":
        """The same loss, but that of y over a power of ten if squares would overflow or vanish."""
        exponent = round(np.log10(max(y.max(), -y.min()) or 1))
        if self.kind != SQUARED or abs(exponent) <= _SAFE_EXPONENT:
            return self
        unit = 10.0**exponent
        return replace(self, metric=f"{self.metric} of y/{unit:.0e}", unit=unit)

    def per_row(self, y: Array, scores: Array) -> Array:
        """Each row's loss. A classifier's y holds the codes of its classes."""
        score = scores[0]
        with np.errstate(over="ignore"):
            if self.kind == MULTICLASS:
                shifted = scores - scores.max(axis=0)
                own = shifted[y.astype(np.intp), np.arange(len(y))]
                return np.asarray(np.log(np.exp(shifted).sum(axis=0)) - own)
            if self.kind == BINARY:
                size = np.abs(score)
                return np.asarray(np.log1p(np.exp(-size)) + ((size + score) / 2 - y * score))
            if self.kind == POISSON:
                return np.asarray(special.xlogy(y, y) - y * score - y + np.exp(score))
            if self.kind == GAMMA:
                return np.asarray(score - np.log(y) + y * np.exp(-score) - 1)
            residual = y - score
            if self.kind == PINBALL:
                return np.asarray(self.slope * residual * (self.quantile - (residual < 0)))
            return np.asarray((residual / self.unit) ** 2 / 2)

    def best_constant(self, y: Array, weight: Array, n_outputs: int) -> Array:
        """The scores that boosting starts from."""
        if self.kind == PINBALL:
            return np.array([weighted_quantile(y, weight, self.quantile)])
        if self.kind in (BINARY, MULTICLASS):
            shares = np.bincount(y.astype(np.intp), weight, max(2, n_outputs)) / weight.sum()
            logs = np.log(np.maximum(shares, _TINY))
            return np.asarray(logs[1:] - logs[0] if self.kind == BINARY else logs - logs.mean())
        if self.kind == SQUARED:
            # About a value of y, so that an offset costs no digits.
            return np.array([y.min() + np.average(y - y.min(), weights=weight)])
        return np.log([np.average(y, weights=weight) or _TINY])

    def predictions(self, scores: Array) -> Array:
        """The targets, or each class's probability, for scores with one row per sample."""
        if self.kind == MULTICLASS:
            return np.asarray(special.softmax(scores, axis=1))
        if self.kind == BINARY:
            return np.asarray(special.expit(np.hstack([-scores, scores])))
        return np.exp(scores[:, 0]) if self.kind in (POISSON, GAMMA) else scores[:, 0].copy()


def weighted_quantile(values: Array, weight: Array | None, level: float) -> float:
    """The middle of the values that minimise the pinball loss, as if rows were repeated."""
    if weight is None or weight.min() == weight.max():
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
