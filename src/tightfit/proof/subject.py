"""What a certificate is about, and whether the model that it speaks of is of any use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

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
    present = weight > 0
    y, predicted = (values.reshape(len(weight), -1)[present] for values in (y, predicted))
    share = weight[present] / weight.max()
    judged = []
    with np.errstate(all="ignore"):
        for target, guess in zip(y.T, predicted.T, strict=True):
            centred = target - np.average(target - target[0], weights=share) - target[0]
            if (unit := np.ptp(target)) == 0:
                continue
            error = (target - guess) / unit
            judged.append(
                not share @ error**2 < (1 - LEAST_GAIN) * (share @ (centred / unit) ** 2)
                and not 2 * _median_size(error) < _median_size((target - np.median(target)) / unit)
            )
    return bool(judged) and all(judged)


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


def _median_size(values: Array) -> float:
    return float(np.median(np.abs(values)))
