"""Rows set aside for early stopping, and how `verify` recognises them again."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tightfit.core.fingerprint import fingerprint, row_keys
from tightfit.core.types import Array, Matrix
from tightfit.proof.estimate import Source


class Sample(NamedTuple):
    """Checked rows in raw units. y has the targets or class codes, or no columns."""

    X: Matrix
    y: Array
    weight: Array
    keys: Array

    @classmethod
    def of(cls, X: Matrix, y: Array, weight: Array) -> "Sample":
        return cls(X, y, weight, row_keys(X, y if y.size else None))

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.keys, self.weight)

    def select(self, rows: Array, weight: Array) -> "Sample":
        return Sample(self.X[rows], self.y[rows], weight, self.keys[rows])


@dataclass(frozen=True)
class KnownRows:
    """Fingerprints of the rows of the latest fit.

    Where it split the rows given, `whole` is theirs, and the validation rows' keys are listed.
    """

    training: str
    validation: str | None = None
    whole: str | None = None
    keys: Array | None = None
    weight: Array | None = None

    def identify(self, sample: Sample) -> tuple[Sample, Source]:
        """The rows to measure on, and what they are to the model."""
        found = sample.fingerprint
        if found == self.whole and self.keys is not None and self.weight is not None:
            order = np.argsort(sample.keys)
            rows = order[np.searchsorted(sample.keys, self.keys, sorter=order)]
            return sample.select(rows, self.weight), "validation"
        if found == self.training:
            return sample, "in-sample"
        return sample, "validation" if found == self.validation else "given"


def split(
    sample: Sample, fraction: float, strata: Array, seed: int
) -> tuple[Sample, Sample, KnownRows]:
    """Training and validation rows. Each stratum gives its share, but never its last row."""
    rows = np.random.default_rng([seed, 0, 1]).permutation(np.flatnonzero(sample.weight))
    rows = rows[np.argsort(strata[rows], kind="stable")]
    due = np.diff(np.floor(fraction * np.arange(len(rows) + 1) + 0.5)) > 0
    first = np.diff(strata[rows], prepend=-1) != 0
    held = np.sort(rows[due & ~first])
    if len(held) < 2:
        raise ValueError(
            f"validation_fraction={fraction:g} of {len(rows)} rows leaves fewer than 2 to validate "
            "on. Raise it, pass X_val, or set early_stopping=False."
        )
    weight = sample.weight.copy()
    weight[held] = 0
    training, validation = sample._replace(weight=weight), sample.select(held, sample.weight[held])
    names = training.fingerprint, validation.fingerprint, sample.fingerprint
    return training, validation, KnownRows(*names, validation.keys, validation.weight)
