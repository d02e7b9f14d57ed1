"""What a certificate is about, and whether the model that it speaks of is of any use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.fingerprint import fingerprint
from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate

# A model that removes less of a constant's error than this has learnt nothing to speak of.
LEAST_GAIN = 1e-3


class Rows(Protocol):
    """`TrainingData`, or what is known of rows that are not in one place."""

    @property
    def n_rows(self) -> int: ...
    @property
    def fingerprint(self) -> str: ...


@dataclass(frozen=True)
class SeenRows:
    """What is kept of rows that are gone. Those of several batches add up."""

    n_rows: int
    fingerprint: str

    @classmethod
    def of_keys(cls, keys: Array) -> "SeenRows":
        """Of unweighted rows with these `row_keys`."""
        return cls(len(keys), fingerprint(keys, np.ones(len(keys))))

    def __add__(self, other: Rows) -> "SeenRows":
        total = (int(self.fingerprint, 16) + int(other.fingerprint, 16)) % 2**64
        return SeenRows(self.n_rows + other.n_rows, f"{total:016x}")


def describe(
    certificate: Certificate,
    objective: str,
    rows: Rows,
    *,
    no_better_than_constant: bool = False,
    not_covered: Iterable[str] = (),
) -> Certificate:
    """The certificate, naming its problem. `fit` and `verify` both pass theirs through this.

    `objective` gives the loss, penalty and kernel with their values, in a few ASCII words, such as
    "hinge loss, C=1, RBF kernel with gamma=0.5". `not_covered` names what the model also reports
    and the checker has not checked, such as "the probability calibration".
    """
    subject = {"objective": objective, "n_rows": rows.n_rows, "fingerprint": rows.fingerprint}
    if no_better_than_constant:
        subject["no_better_than_constant"] = True
    return certificate._with(note="", not_covered=not_covered, **subject)


def values_are_no_better(y: Array, predicted: Array, weight: Array) -> bool:
    """Whether a regressor's predictions are no better than a constant, for every target.

    One wild target decides the squared error alone, so halving the median error counts as better.
    A constant y leaves nothing to learn, and is not held against the model.
    """
    y, predicted = (values.reshape(len(weight), -1) for values in (y, predicted))
    judged = False
    for target, guess in zip(y.T, predicted.T, strict=True):
        left = _share_of_error_left(*map(_own_floats, (target, guess, weight)))
        if left < 0:
            continue
        present, judged = weight > 0, True
        if left < 1 - LEAST_GAIN or _halves_median_error(target[present], guess[present]):
            return False
    return judged


def _own_floats(values: Array) -> Array:
    """One type of array, so that the kernel compiles once."""
    plain = values.dtype == np.float64 and values.flags.carray
    return values if plain else np.array(values, np.float64)


@jit(allocates=False)
def _share_of_error_left(y: Array, predicted: Array, weight: Array) -> float:
    """The squared error over that of the mean, or −1 if y is constant."""
    first = 0
    while first < len(y) - 1 and weight[first] == 0:
        first += 1
    unit = heaviest = total = mean = error = spread = 0.0
    for row in range(len(y)):
        unit = max(unit, abs(y[row] - y[first]) if weight[row] > 0 else 0.0)
        heaviest = max(heaviest, weight[row])
    if unit == 0:
        return -1.0
    # Scaled so that no square overflows.
    per_unit, per_weight = 1 / max(unit, 1e-300), 1 / max(heaviest, 1e-300)
    for row in range(len(y)):
        if weight[row] > 0:
            total += weight[row] * per_weight
            mean += weight[row] * per_weight * ((y[row] - y[first]) * per_unit)
    mean /= total
    for row in range(len(y)):
        if weight[row] > 0:
            share = weight[row] * per_weight
            error += share * ((y[row] - predicted[row]) * per_unit) ** 2
            spread += share * ((y[row] - y[first]) * per_unit - mean) ** 2
    return error / spread


def labels_are_no_better(
    codes: Array, predicted: Array, weight: Array, probabilities: Array | None = None
) -> bool:
    """Whether a classifier is no better than naming the largest class. Classes go by position.

    With a rare class a useful model may never name it, so `probabilities`, a column for each
    class, count as better if their Brier score beats that of the classes' shares.
    """
    share = weight / weight.sum()
    prior = np.bincount(codes, share)
    if np.count_nonzero(prior) < 2:
        return False
    if share @ (codes != predicted) < (1 - LEAST_GAIN) * (1 - prior.max()):
        return False
    if probabilities is None:
        return True
    right = probabilities[np.arange(len(codes)), codes]
    brier = share @ (1 - 2 * right + np.einsum("ij,ij->i", probabilities, probabilities))
    return not brier < (1 - LEAST_GAIN) * (1 - prior @ prior)


def _halves_median_error(y: Array, predicted: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(2 * np.median(np.abs(y - predicted)) < np.median(np.abs(y - np.median(y))))
