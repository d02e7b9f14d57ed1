"""Columns as small integers that keep their order.

Every row is used, with its weight, so the bins depend neither on a seed nor on row order.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.random import STRIDE
from tightfit.core.memory import require_memory
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense

BYTE_BINS = 255
_GROUP_ENTRIES = 1 << 19
# Searches that advance together, so that none waits for its own loads.
_LANES = 64


class BinnedColumns(NamedTuple):
    """Column j has the codes 0 … n_bins[j] − 1, and n_bins[j] for a missing value.

    `codes` has one row per column: uint8, or uint32 if a column has more than 255 bins. Bin b of
    column j held the training values from low[start[j] + b] to high[start[j] + b]. A category's
    bin is its code. A grower may add `by_row`, a transposed copy of the codes.
    """

    codes: Array
    n_bins: Array
    is_categorical: Array
    start: Array
    low: Array
    high: Array
    by_row: Array = np.empty((0, 0), np.uint8)


@jit(internal=True, allocates=False)
def threshold_between(bins: Any, j: int, below: int, above: int) -> float:
    """The midpoint between two bins, unless rounding would put that on the wrong side.

    It is infinite before the missing bin, so that all other values go left.
    """
    if above >= bins.n_bins[j]:
        return np.inf
    lower, upper = bins.high[bins.start[j] + below], bins.low[bins.start[j] + above]
    middle = lower / 2 + upper / 2
    return float(middle if lower <= middle < upper else lower)


@jit
def thresholds_after(bins: BinnedColumns, feature: Array, last_left: Array) -> Array:
    """The threshold that follows each of these bins."""
    found = np.empty(len(feature))
    for i in range(len(found)):
        found[i] = threshold_between(bins, feature[i], last_left[i], last_left[i] + 1)
    return found


def bin_columns(
    X: Matrix, weight: Array, n_categories: Array, max_bins: int | None, workers: Workers
) -> BinnedColumns:
    """Bins of about equal weight. With `max_bins=None`, or few values, each value has its own.

    `n_categories` is −1 for a numeric column. Rows of weight zero get codes, but shape no bin.
    """
    n_rows, n_columns = X.shape
    most_bins = max(max_bins or np.inf, n_categories.max())
    dtype = np.dtype(np.uint8 if most_bins <= BYTE_BINS else np.uint32)
    require_memory(n_rows * n_columns * dtype.itemsize, "Binning X", "Use fewer columns.")
    codes = np.empty((n_columns, n_rows), dtype)
    X = X.tocsc() if sparse.issparse(X) else X
    uneven = None if weight.min() == weight.max() else weight

    def bin_group(group: slice) -> list[tuple[Array, Array]]:
        ranges = []
        # Cut out first and transposed after, so that X is read along its rows.
        for j, column in enumerate(np.array(dense(X[:, group])).T, group.start):
            values = np.array(column, np.float64)
            if n_categories[j] >= 0:
                low = high = np.arange(n_categories[j], dtype=np.float64)
            else:
                low, high = _ranges(values, uneven, max_bins)
            find_bins(values, high, codes[j])
            ranges.append((low, high))
        return ranges

    groups = workers.map(bin_group, spans(n_columns, min(32, _GROUP_ENTRIES // n_rows)))
    low, high = zip(*(pair for group in groups for pair in group), strict=True)
    n_bins = np.array([len(part) for part in low], np.int64)
    if n_bins.max() <= BYTE_BINS:
        codes = codes.astype(np.uint8, copy=False)
    start = np.cumsum(n_bins) - n_bins
    return BinnedColumns(
        codes, n_bins, n_categories >= 0, start, np.concatenate(low), np.concatenate(high)
    )


def canonical_order(codes: Iterable[Array], y: Array, weight: Array) -> Array:
    """The rows that count, sorted by their codes, targets and weights.

    Random draws go by this order, so that they ignore the rows' own order and the columns' units.
    """
    hashes = np.zeros(len(weight), np.uint64)
    for column in codes:
        hashes += column
        hashes *= STRIDE
        hashes ^= hashes >> np.uint64(29)
    order = np.lexsort((weight, *y.reshape(len(y), -1).T, hashes))
    return np.asarray(order[weight[order] > 0])


def _ranges(values: Array, weight: Array | None, max_bins: int | None) -> tuple[Array, Array]:
    """The least and the greatest value of each bin."""
    if weight is None:
        ordered = np.sort(values)
    else:
        order = np.argsort(values)
        order = order[weight[order] > 0]
        ordered, weight = values[order], weight[order]
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    if not len(ordered):
        return ordered.copy(), ordered.copy()
    last = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True))
    if max_bins is not None and len(last) > max_bins:
        running = last + 1.0 if weight is None else np.cumsum(weight)[last]
        ends = np.empty(max_bins, np.int64)
        _equal_weight_ends(running, ends)
        last = last[ends]
    return ordered[np.append(0, last[:-1] + 1)], ordered[last]


@jit(allocates=False)
def _equal_weight_ends(running: Array, ends: Array) -> None:
    """Choose each bin's last value, given the running weight of more values than there are bins.

    A bin takes an equal share of what is left, so a very common value wastes no bins.
    """
    first, used = 0, 0.0
    for b in range(len(ends) - 1):
        bins_left = len(ends) - b
        # The slack keeps a tie from hanging on how the weights were rounded.
        goal = used + (running[-1] - used) / bins_left * (1 + 1e-9)
        last = first
        while last < len(running) - bins_left and running[last] + running[last + 1] <= 2 * goal:
            last += 1
        ends[b], used, first = last, running[last], last + 1
    ends[-1] = len(running) - 1


@jit
def find_bins(values: Array, high: Array, codes: Array) -> None:
    """The first bin whose greatest value is not below each value, by branch-free bisection."""
    found = np.empty(_LANES, np.uint64)
    for first in range(0, len(values), _LANES):
        block, out = values[first : first + _LANES], codes[first : first + _LANES]
        for i in range(len(block)):
            found[i] = 0
        remaining = len(high)
        while remaining > 1:
            half = np.uint64(remaining >> 1)
            for i in range(len(block)):
                found[i] += half * np.uint64(high[found[i] + half - np.uint64(1)] < block[i])
            remaining -= remaining >> 1
        for i in range(len(block)):
            out[i] = np.uint64(len(high)) if np.isnan(block[i]) else found[i]
