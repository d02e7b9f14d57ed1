"""`depth_first` for the commonest forest: two classes, Gini, counted rows and byte bins.

It draws the same columns and takes the same cuts, in under half the time. A row is packed into one
integer, its number above its counts, so nothing is gathered and a histogram costs one addition.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.trees.binning import BinnedColumns, threshold_between
from tightfit.trees.cart.depth_first import (
    CONSTANT,
    PENDING,
    SMALL_NODE,
    TIE,
    WORK_PER_CALL,
    CartLimits,
    TreeBuffers,
    add_children,
    draw_feature,
)
from tightfit.trees.cart.two_class_cuts import (
    FIELD,
    FIELD_MASK,
    LANES,
    best_among_bins,
    best_among_rows,
    gain_of,
)
from tightfit.trees.nodes import MISSING_LEFT

MOST_DRAWS = FIELD_MASK
MOST_ROWS = 1 << (63 - 2 * FIELD)
# Up to this many rows are compared in pairs.
_FEW = 64


class PackedRows(NamedTuple):
    """`rows` and `spare_rows` stand in for the tree's. `bins` is all zero between uses.

    `by_row` and `by_column` are the columns' two copies of the codes, flattened.
    """

    by_row: Array
    by_column: Array
    rows: Array
    spare_rows: Array
    few_codes: Array
    bins: Array


def empty_packed_rows(columns: BinnedColumns) -> PackedRows:
    """Room for a tree on all the rows."""
    n_rows = len(columns.by_row)
    room = (np.zeros(size, np.int64) for size in (n_rows, n_rows, _FEW + LANES, 256))
    return PackedRows(columns.by_row.ravel(), columns.codes.ravel(), *room)


@jit(allocates=False)
def pack_rows(tree: TreeBuffers, packed: PackedRows, weight: Array, label: Array) -> int:
    """List the rows that have a weight, and return how many they are."""
    n_rows = total = 0
    for row in range(len(weight)):
        times = int(weight[row])
        counts = (times * int(np.int64(label[row]))) << FIELD | times
        packed.rows[np.uint64(n_rows)] = row << 2 * FIELD | counts
        total += counts
        n_rows += times > 0
    _write_leaf(tree, np.int64(0), total, n_rows)
    return n_rows


@jit(allocates=False)
def advance(
    tree: TreeBuffers, columns: BinnedColumns, limits: CartLimits, packed: PackedRows
) -> None:
    """Work on pending nodes until none is left, or Ctrl-C is due a chance."""
    work = 0
    while tree.sizes[PENDING] > 0 and work < WORK_PER_CALL:
        tree.sizes[PENDING] -= 1
        task = tree.pending[tree.sizes[PENDING]]
        at, first, stop, depth = task[0], task[1], task[2], task[3]
        if tree.impurity[at] <= 0 or depth >= limits.max_depth or stop - first < limits.split_count:
            continue
        rows, tree.sizes[CONSTANT], whole = packed.rows[first:stop], task[4], tree.weight[at]
        total = int(tree.value[at, 1] * whole + 0.5) << FIELD | int(whole)
        work += len(rows) * limits.max_features
        j, below = _choose_split(tree, at, columns, rows, total, limits, packed)
        if j < 0:
            continue
        n_left, left, lowest_right = _partition(columns, j, below, rows, packed)
        tree.feature[at] = j
        tree.threshold[at] = threshold_between(columns, j, below, lowest_right)
        tree.rule[at] = MISSING_LEFT * (2 * (left & FIELD_MASK) > total & FIELD_MASK)
        add_children(tree, at, first, first + n_left, stop, depth + 1)
        _write_leaf(tree, np.int64(tree.left[at]), left, n_left)
        _write_leaf(tree, np.int64(tree.left[at]) + 1, total - left, len(rows) - n_left)


@jit(internal=True, allocates=False, inline=True)
def _write_leaf(tree: TreeBuffers, at: Any, counts: Any, count: int) -> None:
    """Write the node as a leaf."""
    whole, part, node = counts & FIELD_MASK, counts >> FIELD & FIELD_MASK, np.uint64(at)
    first, second = (whole - part) / whole, part / whole
    tree.value[node, 0], tree.value[node, 1] = first, second
    tree.impurity[node], tree.weight[node], tree.count[node] = 2 * first * second, whole, count
    tree.left[node] = tree.feature[node] = tree.threshold[node] = tree.rule[node] = 0


@jit(internal=True, allocates=False, inline=True)
def _choose_split(
    tree: TreeBuffers,
    at: int,
    columns: BinnedColumns,
    rows: Array,
    total: int,
    limits: CartLimits,
    packed: PackedRows,
) -> tuple[int, int]:
    """The best of `max_features` random columns that vary, or −1, and its last bin on the left."""
    best, tie = -math.inf, TIE * tree.impurity[at] * tree.weight[at]
    chosen, best_key, varying, scale = -1, 0, 0, 2 / tree.weight[at]
    for drawn in range(tree.sizes[CONSTANT], len(tree.features)):
        if varying == limits.max_features:
            break
        j = draw_feature(tree.features, drawn, tree.random)
        key = _best_cut(columns, j, rows, total, packed)
        if key == 0:
            known = tree.sizes[CONSTANT]
            tree.features[drawn], tree.features[known] = tree.features[known], j
            tree.sizes[CONSTANT] += 1
            continue
        varying += 1
        # By a mask, since a branch here is mispredicted, and late.
        better = -int(scale * gain_of(key) > best + tie)
        chosen, best_key = chosen ^ (chosen ^ j) & better, best_key ^ (best_key ^ key) & better
        best = scale * gain_of(best_key)
    return chosen if best + tie >= limits.least_gain else -1, ~best_key & 255


@jit(internal=True, allocates=False, inline=True)
def _column(
    columns: BinnedColumns, packed: PackedRows, j: int, n_rows: int
) -> tuple[Array, int, int]:
    """(codes, start, stride) of column j, in the layout that keeps such a node in the cache."""
    n_all, n_columns = columns.by_row.shape
    if n_rows * SMALL_NODE < n_all:
        return packed.by_row, j, n_columns
    return packed.by_column, j * n_all, 1


@jit(internal=True, allocates=False, inline=True)
def _code(column: tuple[Array, int, int], row: int) -> Any:
    codes, start, stride = column
    return codes[np.uint64(start + (row >> 2 * FIELD) * stride)]


@jit(internal=True, allocates=False, inline=True)
def _best_cut(columns: BinnedColumns, j: int, rows: Array, total: int, packed: PackedRows) -> int:
    """The greatest key of column j, which is zero if it is constant."""
    column, bins = _column(columns, packed, j, len(rows)), packed.bins
    if len(rows) <= _FEW:
        first, differences = _code(column, rows[0]), np.uint64(0)
        for i in range(len(rows)):
            code = packed.few_codes[i] = _code(column, rows[i])
            differences |= code ^ first
        if not differences:
            return 0
        return int(best_among_rows(packed.few_codes, rows, len(rows), total))
    for quartet in range(len(rows) >> 2):
        a, b, c, d = _four(rows, quartet)
        e, f, g, h = _code(column, a), _code(column, b), _code(column, c), _code(column, d)
        bins[e] += a
        bins[f] += b
        bins[g] += c
        bins[h] += d
    for row in rows[len(rows) & ~3 :]:
        bins[_code(column, row)] += row
    return int(best_among_bins(bins, columns.n_bins[j], total))


@jit(internal=True, allocates=False, inline=True)
def _four(rows: Array, quartet: int) -> tuple[int, int, int, int]:
    """Four rows are read before any is written: a load may wait for earlier stores' addresses."""
    i = np.uint64(4 * quartet)
    return rows[i], rows[i + np.uint64(1)], rows[i + np.uint64(2)], rows[i + np.uint64(3)]


@jit(internal=True, allocates=False, inline=True)
def _partition(
    columns: BinnedColumns, j: int, below: int, rows: Array, packed: PackedRows
) -> tuple[int, int, int]:
    """Put the rows that go left first. Returns their number, their counts, and the next code."""
    column, spare = _column(columns, packed, j, len(rows)), packed.spare_rows
    n_left = left = 0
    beyond = 255
    for i in range(len(rows)):
        row = rows[i]
        excess = int(np.int64(_code(column, row))) - below - 1
        goes_left = excess >> 63
        rows[np.uint64(n_left)] = spare[np.uint64(i - n_left)] = row
        n_left, left = n_left - goes_left, left + (row & goes_left)
        beyond = min(beyond, (excess | goes_left) & 255)
    for i in range(len(rows) - n_left):
        rows[np.uint64(n_left + i)] = spare[i]
    return n_left, left, below + 1 + beyond
