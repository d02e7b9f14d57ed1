"""The random numbers with which a variational autoencoder is measured."""

from typing import NamedTuple

import numpy as np

from tightfit.core.types import Array
from tightfit.neural.holdout import Sample
from tightfit.proof.estimate import are_counts

# Weights can stand for any number of rows, so the draws for repeats are limited.
_EXTRA_DRAWS = 2**16


class Draws(NamedTuple):
    """Which row each measurement is of, its weight in the mean, and its noise, if it needs any."""

    rows: Array
    weight: Array
    noise: Array | None = None


def normal_draws(sample: Sample, width: int) -> Draws:
    """A draw for each copy of a row: one shared by all would hide its error from the interval.

    They are dealt out by the rows' keys, so that neither their order nor an absent row matters.
    """
    present = np.flatnonzero(sample.weight)
    keys, first, group = np.unique(sample.keys[present], return_index=True, return_inverse=True)
    weight = np.bincount(group, sample.weight[present])
    copies = weight if are_counts(sample.weight) else np.bincount(group)
    extra = (copies - 1) * min(1, _EXTRA_DRAWS / max(1, (copies - 1).sum()))
    counts = 1 + np.rint(extra).astype(np.intp)
    noise = np.random.default_rng(keys[0]).standard_normal((counts.sum(), width))
    # Shares are not whole, so the interval counts the draws and not the rows that they stand for.
    return Draws(
        present[first].repeat(counts), (weight / weight.sum() / counts).repeat(counts), noise
    )
