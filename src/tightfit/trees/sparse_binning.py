"""The bins of a table that is mostly zero, in time and memory that follow its other entries."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.random import mix
from tightfit.core.memory import require_memory
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.trees.binning import choose_bins

# With fewer entries than this share, a tree grows faster on them than on all the cells.
_DENSITY = 1 / 8
_BLOCK_CELLS = 1 << 16
_BYTES_PER_ENTRY = 48
_HALF = np.uint64(32)


class BinnedEntries(NamedTuple):
    """The entries that are not in their column's bin of zero, sorted by column and then by code.

    Columns with no entry are left out, and `feature` gives the others' places among the `width` of
    X. `n_bins`, `start`, `low` and `high` are as in `BinnedColumns`, and `zero` is the code of 0.
    Row i owns the entries by_row[row_start[i] : row_start[i + 1]].
    """

    width: int
    feature: Array
    n_bins: Array
    start: Array
    low: Array
    high: Array
    zero: Array
    column: Array
    row: Array
    code: Array
    row_start: Array
    by_row: Array


def is_mostly_zero(X: Matrix, weight: Array) -> bool:
    """It goes by the values and not by their container, so that both give the same model."""
    share = weight / weight.max()
    allowed = _DENSITY * X.shape[1] * share.sum()
    if sparse.issparse(X):
        zeros = np.searchsorted(np.flatnonzero(X.data == 0), X.indptr)
        return bool(share @ np.diff(X.indptr - zeros) < allowed)
    for rows in spans(len(X), _BLOCK_CELLS // X.shape[1]):
        allowed -= share[rows] @ np.count_nonzero(X[rows], axis=1)
        if allowed <= 0:
            return False
    return True


def bin_entries(X: Matrix, weight: Array, max_bins: int | None) -> BinnedEntries:
    """The bins that `bin_columns` would choose. Rows of weight zero get no entries."""
    X = X if sparse.issparse(X) else sparse.csr_array(X)
    n_rows, width = X.shape
    if max(width, 2 * X.nnz) >= 2**32:
        raise ValueError("Trees take fewer than 2**32 columns, and fewer than 2**31 entries.")
    require_memory(_BYTES_PER_ENTRY * X.nnz, "Binning X", "Use fewer rows.")
    row = np.arange(n_rows, dtype=np.uint32).repeat(np.diff(X.indptr))
    order = np.flatnonzero((X.data[: X.nnz] != 0) & (weight > 0)[row]).astype(np.uint32)
    order = order[np.argsort(X.data[order])]
    # A sort by column that keeps the values' order, and costs nothing for an empty column.
    keys = X.indices[order].astype(np.uint64) << _HALF
    keys |= np.arange(len(order), dtype=np.uint32)
    keys.sort()
    order, column = order[keys.astype(np.uint32)], (keys >> _HALF).astype(np.uint32)
    del keys
    first = np.flatnonzero(np.append(True, column[1:] != column[:-1])[: len(column)])
    values, row = X.data[order].astype(np.float64, copy=False), row[order]
    low = np.empty(len(values) + len(first))
    bins = BinnedEntries(
        width,
        column[first],
        np.empty(len(first), np.int64),
        np.empty(len(first), np.int64),
        low,
        np.empty_like(low) if max_bins else low,
        np.empty(len(first), np.uint32),
        column,
        row,
        order,
        np.zeros(n_rows + 1, np.int64),
        np.empty_like(order),
    )
    share = weight / weight.max()
    _fill(bins, values, np.append(first, len(values)), share, share.sum(), max_bins or n_rows + 1)
    return bins


@jit
def _fill(
    bins: BinnedEntries, values: Array, first: Array, weight: Array, total: float, max_bins: int
) -> None:
    """`bins.row` comes with the rows of the `values`. Column j's begin at first[j]."""
    size = len(weight) + 1
    ordered, weights, running = np.empty(size), np.empty(size), np.empty(size)
    used = kept = 0
    for j in range(len(first) - 1):
        count, negative, rest = first[j + 1] - first[j], 0, total
        for i in range(count):
            value, own = values[first[j] + i], weight[bins.row[first[j] + i]]
            negative += value < 0
            ordered[i + (not value < 0)], weights[i + (not value < 0)] = value, own
            rest -= own
        ordered[negative], weights[negative] = 0.0, max(rest, 5e-324)
        low, high = bins.low[used:], bins.high[used:]
        n_bins = choose_bins(ordered[: count + 1], weights, max_bins, running, low, high)
        zero = code = 0
        while high[zero] < 0:
            zero += 1
        for entry in range(first[j], first[j + 1]):
            while code < n_bins and not values[entry] <= high[code]:
                code += 1
            bins.column[kept], bins.row[kept], bins.code[kept] = j, bins.row[entry], code
            bins.row_start[bins.row[entry]] += code != zero
            kept += code != zero
        bins.n_bins[j], bins.start[j], bins.zero[j] = n_bins, used, zero
        used += n_bins
    for row in range(len(weight)):
        bins.row_start[row + 1] += bins.row_start[row]
    for entry in range(kept - 1, -1, -1):
        bins.row_start[bins.row[entry]] -= 1
        bins.by_row[bins.row_start[bins.row[entry]]] = entry


@jit
def row_hashes(bins: BinnedEntries) -> Array:
    """A number for each row that stands for its codes."""
    hashes = np.empty(len(bins.row_start) - 1, np.uint64)
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in bins.by_row[bins.row_start[row] : bins.row_start[row + 1]]:
            total += mix(np.uint64(bins.feature[bins.column[entry]]) << _HALF | bins.code[entry])
        hashes[row] = total
    return hashes
