"""AdaBoost's claim, and its check.

Round t has a vote aₜ ≥ 0. Let mₜ(i) be +1 if its learner is wrong on row i, and −1 if it is right.
The ensemble errs on a row only if the wrong learners hold at least half the votes, and then
exp(½·Σ aₜmₜ(i)) ≥ 1. So the training error is at most the mean of that exponential loss.

Start from the rows' own weights, multiply them in each round by exp(½·aₜmₜ(i)), and divide by their
sum Zₜ. With εₜ the weight of the wrong rows, Zₜ = (1 − εₜ)·e^(−aₜ/2) + εₜ·e^(aₜ/2), and the mean
loss is ΠZₜ. That holds for any votes and any number of classes.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate, Status
from tightfit.proof.rounding import EPS

# A sum below this may have lost terms to underflow.
_LEAST_SAFE_SUM = 1e-250


class RowWeights:
    """Weights that sum to 1. They are kept as logarithms, so that no row is lost for good."""

    def __init__(self, weight: Array) -> None:
        self._logs = np.log(weight, out=np.full(len(weight), -np.inf), where=weight > 0)
        self._normalise()

    def log_share(self, chosen: Array) -> float:
        """The logarithm of the weight on a mask or on losses; −inf only if there never was any."""
        share = float(self.shares @ chosen)
        if share > _LEAST_SAFE_SUM:
            return math.log(share)
        return float(special.logsumexp(self._logs, b=chosen)) if chosen.any() else -math.inf

    def reweight(self, wrong: Array, vote: float) -> None:
        """Make the wrong rows e^vote times heavier."""
        self._logs += vote * wrong
        self._normalise()

    def _normalise(self) -> None:
        self._logs -= self._logs.max()
        self.shares = np.exp(self._logs)
        total = self.shares.sum()
        self.shares /= total
        self._logs -= math.log(total)


def check(
    mistakes: Iterable[Array], votes: Array, missed: Array, weight: Array, tol: float | None
) -> Certificate:
    """Replay the rounds. `mistakes` marks each learner's wrong rows, `missed` the ensemble's."""
    tol = 1.0 if tol is None else min(tol, 1.0)
    error = float(np.average(missed, weights=weight / weight.max()))
    details: dict[str, Any] = {"training_error": error, "rows": int(np.count_nonzero(weight))}
    if not (np.isfinite(votes.sum()) and votes.min() >= 0):
        details["claim"] = "a vote is negative or not finite, so the theorem does not apply."
        return Certificate(
            kind="bound", status="undecided", value=math.inf, tol=tol, details=details
        )
    weights, log_errors, log_normalisers = RowWeights(weight), [], []
    for wrong, vote in zip(mistakes, votes.tolist(), strict=True):
        log_wrong, log_right = weights.log_share(wrong), weights.log_share(~wrong)
        log_errors.append(log_wrong)
        log_normalisers.append(np.logaddexp(log_right - vote / 2, log_wrong + vote / 2))
        weights.reweight(wrong, vote)
    # No logarithm in the replay is larger than L = Σaₜ + 2·max|ln w| + ln n. A round takes each
    # through at most 8 operations, the final sum included, and has two sums of n exponentials.
    # So ln ΠZₜ is off by under (8L + 2n + 4)·EPS/2 a round, and that is below 8·EPS·sizes.
    sizes = len(weight) + votes.sum() + np.abs(np.log(weight[weight > 0])).max()
    rounding = 8 * EPS * len(votes) * sizes
    with np.errstate(over="ignore"):
        bound = max(float(np.exp(np.sum(log_normalisers) + rounding)), math.ulp(0))
        details["normalisers"] = tuple(np.exp(log_normalisers).tolist())
    details["errors"] = tuple(np.exp(log_errors).tolist())
    name = "weighted training error" if np.ptp(weight[weight > 0]) else "training error"
    status, details["claim"] = _verdict(name, bound, error, tol, len(votes))
    return Certificate(kind="bound", status=status, value=bound, tol=tol, details=details)


def _verdict(name: str, bound: float, error: float, tol: float, rounds: int) -> tuple[Status, str]:
    product = f"{bound:.4g}, the product of Z over {rounds:,} round{'s' * (rounds != 1)}"
    counted = f"The error counted on these rows is {error:.4g}."
    if error > bound:
        cause = "the predictions do not follow the votes"
        return "refuted", f"{cause}, which give {product}. {counted}"
    if bound < 1 and bound <= tol:
        return "certified", f"the {name} is at most {product}. {counted}"
    if error > tol:
        return "refuted", f"the {name} is {error:.4g}, which is above {tol:.2g}."
    shortfall = "a bound of 1 or more says nothing" if bound >= 1 else f"that is above {tol:.2g}"
    return "undecided", f"the bound is {product}, and {shortfall}. {counted}"
