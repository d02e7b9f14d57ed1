"""Columns as small integers that keep their order.

Every row is used, with its weight, so the bins depend neither on a seed nor on row order.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.compile.random import STRIDE
from tightfit.core.memory import require_memory
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense

BYTE_BINS = 255
# Columns are binned in groups, of between these numbers of entries if the columns allow.
_FEW_ENTRIES, _MANY_ENTRIES = 1 << 16, 1 << 19
# Searches that advance together, so that none waits for its own loads.
_LANES = 64


class BinnedColumns(NamedTuple):
    """Column j has the codes 0 … n_bins[j] − 1, and n_bins[j] for a missing value.

    `codes` has one row per column: uint8, or uint32 if a column has more than 255 bins. Bin b of
    column j held the training values from low[start[j] + b] to high[start[j] + b]. A category's
    bin is its code.
    """

    codes: Any
    n_bins: Array
    is_categorical: Array
    start: Array
    low: Array
    high: Array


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


def thresholds_after(bins: BinnedColumns, feature: Array, last_left: Array) -> Array:
    """The threshold that follows each of these bins."""
    _write_thresholds(bins, feature, last_left, found := np.empty(len(feature)))
    return found


@jit(allocates=False)
def _write_thresholds(bins: BinnedColumns, feature: Array, last_left: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = threshold_between(bins, feature[i], last_left[i], last_left[i] + 1)


def bin_columns(
    X: Matrix, weight: Array, n_categories: Array, max_bins: int | None, workers: Workers
) -> BinnedColumns:
    """Bins of about equal weight. With `max_bins=None`, or few values, each value has its own.

    `n_categories` is −1 for a numeric column. Rows of weight zero get codes, but shape no bin.
    """
    n_rows, n_columns = X.shape
    most = min(max_bins or n_rows, n_rows)
    room = np.where(n_categories >= 0, n_categories, most)
    dtype = np.dtype(np.uint8 if room.max() <= BYTE_BINS else np.uint32)
    require_memory(n_rows * n_columns * dtype.itemsize, "Binning X", "Use fewer columns.")
    codes, n_bins = np.empty((n_columns, n_rows), dtype), n_categories.astype(np.int64)
    X = X.tocsc() if sparse.issparse(X) else X
    even = weight.min() == weight.max()

    def bin_group(group: slice) -> tuple[Array, Array]:
        # Cut out first and transposed after, so that X is read along its rows.
        values = np.array(np.array(dense(X[:, group])).T, np.float64, order="C")
        if even:
            ordered, weights = np.sort(values), np.empty((len(values), 0))
        else:
            order = np.argsort(values)
            ordered, weights = np.take_along_axis(values, order, 1), weight[order]
        low, high = np.empty(room[group].sum()), np.empty(room[group].sum())
        first = np.zeros(len(values) + 1, np.int64)
        _bin_group(ordered, weights, most, np.empty(n_rows), low, high, n_bins[group], first)
        find_bins(values, high, first, codes[group])
        used = first[-1]
        return low[:used].copy(), high[:used].copy() if max_bins else high[:0].copy()

    size = max(_FEW_ENTRIES // n_rows, min(32, _MANY_ENTRIES // n_rows))
    low: Any
    high: Any
    low, high = zip(*workers.map(bin_group, spans(n_columns, size)), strict=True)
    # One after the other, so that the parts of the first are freed.
    low = np.concatenate(low)
    high = np.concatenate(high)
    if n_bins.max() <= BYTE_BINS:
        codes = codes.astype(np.uint8, copy=False)
    start = np.cumsum(n_bins) - n_bins
    return BinnedColumns(codes, n_bins, n_categories >= 0, start, low, high if max_bins else low)


def canonical_order(codes: Iterable[Array], y: Array, weight: Array) -> Array:
    """The rows that count, sorted by their codes, targets and weights.

    Random draws go by this order, so that they ignore the rows' own order and the columns' units.
    Each item of `codes` is a column, or a matrix with a row for each column.
    """
    hashes = np.zeros(len(weight), np.uint64)
    for columns in codes:
        _hash_rows(np.atleast_2d(columns), hashes)
    order = np.lexsort((weight, *y.reshape(len(y), -1).T, hashes))
    return np.asarray(order[weight[order] > 0])


@jit(allocates=False)
def _hash_rows(columns: Array, hashes: Array) -> None:
    for j in range(len(columns)):
        for i in range(len(hashes)):
            bits = (hashes[i] + np.uint64(columns[j, i])) * STRIDE
            hashes[i] = bits ^ (bits >> np.uint64(29))


@jit(allocates=False)
def _bin_group(
    ordered: Array,
    weights: Array,
    max_bins: int,
    running: Array,
    low: Array,
    high: Array,
    n_bins: Array,
    first: Array,
) -> None:
    """Choose some columns' bins, and note each one's `first`. `n_bins` comes as `n_categories`."""
    compile_small()
    for j in range(len(ordered)):
        lows, highs = low[first[j] :], high[first[j] :]
        for code in range(n_bins[j]):
            lows[code] = highs[code] = code
        if n_bins[j] < 0:
            n_bins[j] = choose_bins(ordered[j], weights[j], max_bins, running, lows, highs)
        first[j + 1] = first[j] + n_bins[j]


@jit(internal=True, allocates=False)
def choose_bins(
    ordered: Array, weight: Array, max_bins: int, running: Array, low: Array, high: Array
) -> int:
    """Write each bin's least and greatest value, and return how many bins there are.

    A bin takes an equal share of the weight that is left, so a very common value wastes no bins.
    `weight` is empty if all are equal. `ordered` and `running` are overwritten.
    """
    count, total, previous = 0, 0.0, np.nan
    for i in range(len(ordered)):
        value, own = ordered[i], weight[i] if len(weight) else 1.0
        if own > 0 and not np.isnan(value):
            count, total, previous = count + (value != previous), total + own, value
            ordered[np.uint64(count - 1)], running[np.uint64(count - 1)] = value, total
    first, used = 0, 0.0
    for b in range(min(count, max_bins)):
        last, bins_left = first, max_bins - b
        if count - first > bins_left:
            # The slack keeps a tie from hanging on how the weights were rounded.
            goal = used + (total - used) / bins_left * (1 + 1e-9)
            while last < count - bins_left and running[last] + running[last + 1] <= 2 * goal:
                last += 1
        low[b], high[b], used, first = ordered[first], ordered[last], running[last], last + 1
    return min(count, max_bins)


def find_bins(values: Array, edges: Array, first: Array, codes: Array) -> None:
    """For each of values[j], the first of edges[first[j] : first[j + 1]] that is not below it."""
    _bisect(values, edges, first, codes, np.empty(_LANES, np.uint64))


@jit(allocates=False)
def _bisect(values: Array, edges: Array, first: Array, codes: Array, found: Array) -> None:
    for j in range(len(values)):
        high, n_bins = edges[first[j] :], first[j + 1] - first[j]
        for top in range(0, values.shape[1], _LANES):
            block, out = values[j][top : top + _LANES], codes[j][top:]
            for i in range(len(block)):
                found[i] = 0
            remaining = n_bins
            while remaining > 1:
                half = np.uint64(remaining >> 1)
                for i in range(len(block)):
                    found[i] += half * np.uint64(high[found[i] + half - np.uint64(1)] < block[i])
                remaining -= remaining >> 1
            for i in range(len(block)):
                out[i] = found[i] if block[i] == block[i] else np.uint64(n_bins)
