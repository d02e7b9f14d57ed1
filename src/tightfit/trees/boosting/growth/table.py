"""The rows as codes, in the layouts that the threads read."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.histograms import MOST_COLUMNS
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.trees.binning import (
    BYTE_BINS,
    BinnedColumns,
    bin_columns,
    find_bins,
    thresholds_after,
)
from tightfit.trees.boosting.growth.state import CODES, COLUMN, BinnedTable, SparseTable
from tightfit.trees.sparse_binning import bin_entries, is_mostly_zero, row_hashes

# Up to this width, a byte for each cell is cheap even if most cells are zero.
_NARROW = 128
# Columns share a field only if that leaves this many rows for each of its codes.
_ROWS_PER_CODE = 100
_SPARSE_GROUP = 256
_BLOCK_CELLS = 1 << 18


class DenseCodes:
    """A code for each cell. Column j of `bins` is column feature[j] of X.

    `identity` is what `canonical_order` needs to know of the rows, as they first came.
    """

    def __init__(self, bins: BinnedColumns) -> None:
        self.bins, self.feature, self.identity = bins, np.arange(len(bins.n_bins)), bins.codes

    @property
    def row_size(self) -> float:
        """The codes in a row."""
        return len(self.feature)

    def keep(self, rows: Array) -> None:
        """These rows alone, in this order, in the memory that held them all."""
        codes = self.bins.codes
        fewer = codes.ravel()[: len(codes) * len(rows)].reshape(len(codes), len(rows))
        for some in spans(len(codes), _BLOCK_CELLS // codes.shape[1]):
            fewer[some] = codes[some].take(rows, axis=1)
        self.bins = self.bins._replace(codes=fewer)

    def append(self, X: Matrix) -> None:
        """Add rows that had no say in the bins."""
        self.bins = self.bins._replace(codes=np.hstack([self.bins.codes, codes_of(X, self.bins)]))

    def tables(self, direction: Array, n_shares: int, workers: Workers) -> tuple[BinnedTable, Any]:
        """For so many shares, the table and None."""
        codes, n_rows = self.bins.codes, self.bins.codes.shape[1]
        # A categorical column may get other bins later, so it shares no field.
        n_codes = np.where(self.bins.is_categorical, CODES, codes.max(axis=1) + np.int64(1))
        fields = _shared_fields(n_codes, min(CODES, n_rows // _ROWS_PER_CODE))
        table = lay_out(self.bins, direction, n_shares, MOST_COLUMNS, fields, n_codes)
        by_row = np.zeros((n_rows, len(table.field_word) - 1), np.uint8)
        workers.map(
            lambda rows: _fill_fields(codes, table.columns, rows.start, by_row[rows]),
            spans(n_rows, max(64, _BLOCK_CELLS // len(codes))),
        )
        return table._replace(by_column=codes, by_row=by_row), None


class SparseCodes:
    """As `DenseCodes`, for the cells outside the bin of zero. Empty columns are left out."""

    def __init__(self, entries: Any) -> None:
        self.feature, self._zero = entries.feature, entries.zero.astype(np.int64)
        no_codes, numeric = np.empty((0, 0), np.uint8), np.zeros(len(self.feature), bool)
        ranges = entries.start, entries.low, entries.high
        self.bins = BinnedColumns(no_codes, entries.n_bins, numeric, *ranges)
        order, self.identity = entries.by_row[: entries.row_start[-1]], row_hashes(entries)
        arrays = entries.code[order].astype(np.uint8), entries.column[order], entries.row_start
        self._codes = sparse.csr_array(arrays, (len(self.identity), len(self.feature)))

    @property
    def row_size(self) -> float:
        return float(self._codes.nnz / self._codes.shape[0]) + 1

    def keep(self, rows: Array) -> None:
        self._codes = self._codes[rows]

    def append(self, X: Matrix) -> None:
        rows, bins = sparse.csr_array(X)[:, self.feature], self.bins
        # Complex numbers sort by their real part first, so one search serves all columns.
        known, asked = np.empty(bins.n_bins.sum(), complex), np.empty(rows.nnz, complex)
        known.real, known.imag = np.arange(len(bins.n_bins)).repeat(bins.n_bins), _edges(bins)
        asked.real, asked.imag = rows.indices, rows.data
        found = np.searchsorted(known, asked) - bins.start[rows.indices]
        rows.data = np.minimum(found, bins.n_bins[rows.indices]).astype(np.uint8)
        self._codes = sparse.vstack([self._codes, rows], "csr")

    def tables(self, direction: Array, n_shares: int, workers: Workers) -> tuple[BinnedTable, Any]:
        table, by_row = lay_out(self.bins, direction, n_shares, _SPARSE_GROUP), self._codes
        table.columns["zero"], by_column = self._zero, by_row.tocsc()
        in_hand = np.empty((n_shares, by_row.shape[0]), np.uint8)
        return table._replace(by_column=in_hand), SparseTable(
            row_start=by_row.indptr.astype(np.int64),
            word=table.field_word[by_row.indices] + 2 * by_row.data.astype(np.int64),
            column_start=by_column.indptr.astype(np.int64),
            row=by_column.indices.astype(np.uint32),
            code=by_column.data,
        )


def bin_rows(
    X: Matrix, weight: Array, sizes: Array | None, max_bins: int, workers: Workers
) -> DenseCodes | SparseCodes:
    """`sizes` is None, or for each column its number of categories or −1."""
    if sizes is None and X.shape[1] > _NARROW and is_mostly_zero(X, weight):
        entries = bin_entries(X, weight, max_bins)
        if len(entries.feature):
            return SparseCodes(entries)
        X = X[:, :1]
    sizes = np.full(X.shape[1], -1) if sizes is None else np.minimum(sizes, BYTE_BINS)
    return DenseCodes(bin_columns(X, weight, sizes, max_bins, workers))


def _edges(bins: BinnedColumns) -> Array:
    """The threshold after each bin of each column."""
    column = np.arange(len(bins.n_bins)).repeat(bins.n_bins)
    return thresholds_after(bins, column, np.arange(len(column)) - bins.start[column])


def codes_of(X: Matrix, bins: BinnedColumns) -> Array:
    """Codes for any rows, a row for each column, which send them the way that the thresholds do."""
    codes, edges = np.empty((len(bins.n_bins), X.shape[0]), np.uint8), _edges(bins)
    first_edge = np.append(bins.start, len(edges))
    for some in spans(len(codes), max(8, _BLOCK_CELLS // X.shape[0])):
        values = np.array(dense(X[:, some]).T, float, order="C")
        find_bins(values, edges, first_edge[some.start :], codes[some])
    return codes


def _shared_fields(n_codes: Array, most: int) -> list[list[int]]:
    """Sets of columns whose codes combine in at most `most` ways. One addition sums a whole set."""
    waiting = [j for j in np.argsort(n_codes, kind="stable").tolist() if 2 * n_codes[j] <= most]
    fields, first = [], 0
    while first < len(waiting):
        field = [waiting.pop()]
        while first < len(waiting) and n_codes[[*field, waiting[first]]].prod() <= most:
            field, first = [*field, waiting[first]], first + 1
        fields.append(field)
    return [field for field in fields if len(field) > 1]


def lay_out(
    bins: BinnedColumns,
    direction: Array,
    n_shares: int,
    group_size: int,
    shared: Any = (),
    n_codes: Any = None,
) -> BinnedTable:
    """A table with no rows yet. The sets of `shared` columns, with their `n_codes`, come last."""
    n_columns, sharing = len(bins.n_bins), [j for field in shared for j in field]
    order = np.append(np.delete(np.arange(n_columns), sharing), sharing).astype(np.int64)
    columns, joint_bins = np.zeros(n_columns, COLUMN), np.zeros(n_columns, np.int64)
    widths = [1] * (n_columns - len(sharing)) + [len(field) for field in shared]
    first_column = np.append(0, np.cumsum(widths))
    for field, first in zip(shared[::-1], first_column[-2::-1], strict=False):
        own, sizes = columns[first : first + len(field)], n_codes[field]
        own["n_codes"], own["stride"] = sizes, sizes.prod() // sizes.cumprod()
        joint_bins[first] = sizes.prod()
    columns["index"], columns["n_bins"] = order, bins.n_bins[order]
    columns["is_categorical"], columns["direction"] = bins.is_categorical[order], direction[order]
    columns["field"] = np.arange(len(widths)).repeat(widths)
    # With no gaps, the bins of zero of full columns would compete for one place in the cache.
    n_words = 2 * (columns["n_bins"] + 1 + 4 * (columns["n_bins"] % 64 == 63))
    ends = np.cumsum(n_words + 2 * joint_bins)
    columns["first_word"] = ends - n_words
    n_groups = min(len(widths), n_shares * math.ceil(len(widths) / (n_shares * group_size)))
    return BinnedTable(
        by_column=np.empty((0, 0), np.uint8),
        by_row=np.empty((0, 0), np.uint8),
        columns=columns,
        first_column=first_column,
        field_word=np.append(0, ends)[first_column],
        groups=np.arange(n_groups + 1) * len(widths) // n_groups,
    )


@jit(allocates=False)
def _fill_fields(codes: Array, columns: Array, first: int, by_row: Array) -> None:
    compile_small()
    for k in range(len(columns)):
        own, field = codes[columns[k].index][first:], np.uint64(columns[k].field)
        stride = max(1, columns[k].stride)
        for i in range(len(by_row)):
            by_row[i, field] += own[i] * stride
