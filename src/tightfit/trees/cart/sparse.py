"""`depth_first` for a table that is mostly zero. A node costs what its rows' entries cost.

A node reads its columns from a list of entries, in which it skips the rows that are not its own. A
split of sparse rows often takes off just a few. So the larger child keeps the list, until skipping
has cost as much as a new one. The smaller child stacks its own on top, and is grown first.
"""

import math
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.random import STRIDE, mix
from tightfit.core.types import Array
from tightfit.trees.cart.depth_first import (
    NODES,
    PENDING,
    WORK_PER_CALL,
    CartLimits,
    TreeBuffers,
    draw_feature,
    may_split,
    write_leaf,
)
from tightfit.trees.cart.histogram import (
    COUNT,
    DIRECTION,
    BinSums,
    NodeRows,
    list_codes,
    list_marks,
    mark,
)
from tightfit.trees.cart.medians import MedianBuffers
from tightfit.trees.cart.sparse_cuts import (
    EntryLists,
    cut_column,
    fill_from_entries,
    may_gain,
    note_shares,
    spread_codes,
)
from tightfit.trees.cart.splitter import SplitBuffers, SplitCriterion
from tightfit.trees.nodes import MISSING_LEFT
from tightfit.trees.sparse_binning import BinnedEntries

# Of a list: where it ends in `entries` and in `runs`, and how many of its entries are the node's
# own, or have been skipped so far.
_END, _END_RUN, _OWN, _SKIPPED = range(4)
_UNLISTED = 2**62
# Listing an entry costs about as much as skipping this many.
_LISTING_COST = 2
_LOW_HALF = 2**32 - 1


def begin(tree: TreeBuffers, bins: BinnedEntries, stack: EntryLists, rows: Array) -> None:
    """Make ready for a tree on these rows. The last number of a pending node names its list."""
    stack.position[rows] = np.arange(len(rows))
    stack.lists[1, _OWN:] = np.diff(bins.row_start)[rows].sum(), _UNLISTED
    tree.pending[0, 4] = 1


@jit(allocates=False)
def advance(
    tree: TreeBuffers,
    bins: BinnedEntries,
    stack: EntryLists,
    weight: Array,
    label: Array | None,
    targets: Array | None,
    medians: MedianBuffers | None,
    limits: CartLimits,
    node: NodeRows,
    histogram: BinSums,
    search: SplitBuffers,
) -> None:
    """Work on pending nodes until none is left, or Ctrl-C is due a chance."""
    work = 0
    while tree.sizes[PENDING] > 0 and work < WORK_PER_CALL:
        tree.sizes[PENDING] -= 1
        task = tree.pending[tree.sizes[PENDING]]
        at, first, stop, depth, level = task[0], task[1], task[2], task[3], task[4]
        rows, own = tree.rows[first:stop], stack.lists[level]
        criterion = write_leaf(tree, at, rows, weight, label, targets, medians, limits, node)
        if own[_OWN] == 0 or not may_split(tree, at, depth, limits):
            continue
        if own[_SKIPPED] > _LISTING_COST * own[_OWN]:
            _list_entries(bins, rows, stack, level, histogram)
        note_shares(node, criterion, label is not None, stack)
        run, low, visited = _choose_split(
            tree, task, bins, stack, medians, limits, criterion, node, histogram, search
        )
        own[_SKIPPED] += visited * (1 - own[_OWN] / (own[_END] - stack.lists[level - 1, _END]))
        work += len(rows) + visited
        if low >= 0:
            _split(tree, task, bins, stack, run, low)


@jit(internal=True, allocates=False)
def _list_entries(
    bins: BinnedEntries, rows: Array, stack: EntryLists, level: int, histogram: BinSums
) -> None:
    for row in rows:
        mark(histogram, bins.by_row[bins.row_start[row] : bins.row_start[row + 1]])
    first, n_runs = stack.lists[level - 1, _END], stack.lists[level - 1, _END_RUN]
    stop = first + list_marks(histogram, len(bins.by_row), stack.entries[first:])
    begins, previous = first, bins.column[stack.entries[first]]
    for place in range(first + 1, stop):
        column = bins.column[stack.entries[np.uint64(place)]]
        stack.runs[np.uint64(n_runs)] = begins << 32 | place
        begins = place if column != previous else begins
        n_runs, previous = n_runs + (column != previous), column
    stack.runs[n_runs] = begins << 32 | stop
    own = stack.lists[level]
    own[_END], own[_END_RUN], own[_SKIPPED] = stop, n_runs + 1, 0


@jit(internal=True, allocates=False)
def _choose_split(
    tree: TreeBuffers,
    task: Array,
    bins: BinnedEntries,
    stack: EntryLists,
    medians: MedianBuffers | None,
    limits: CartLimits,
    criterion: SplitCriterion,
    node: NodeRows,
    histogram: BinSums,
    search: SplitBuffers,
) -> tuple[int, int, int]:
    """Record the best split of `max_features` random columns that vary in this node.

    Returns its run, its last bin on the left (−1 if there is no split), and the entries visited.
    """
    at, first, depth, level = task[0], task[1], task[3], task[4]
    runs = stack.runs[stack.lists[level - 1, _END_RUN] : stack.lists[level, _END_RUN]]
    zero: Any = np.int64(0)
    best, best_rank, threshold, varying, visited = -math.inf, np.uint64(0), 0.0, 0, 0
    chosen = chosen_run = last_left = rule = zero
    # All the columns are read in the order of memory, so ties go by a random rank.
    salt = mix(tree.random[0] + STRIDE * np.uint64(depth))
    drawing, count = limits.max_features < bins.width, int(node.total[COUNT])
    random, width = tree.random[: int(limits.random_cuts)], criterion.width
    for drawn in range(len(runs)):
        if varying == limits.max_features:
            break
        run = draw_feature(runs, drawn, tree.random) if drawing else runs[drawn]
        entries = stack.entries[run >> 32 : run & _LOW_HALF]
        j, visited = int(np.int64(bins.column[entries[0]])), visited + len(entries)
        rank = mix(salt + np.uint64(bins.feature[j]))
        bar = best - 2 * criterion.tie if rank > best_rank else best
        n_own, promising = may_gain(bins, stack, entries, j, first, node, criterion, bar)
        if n_own == 0 or (n_own < count and not promising and medians is None):
            varying += n_own > 0
            continue
        node.total[DIRECTION] = tree.direction[j]
        if medians is None:
            found = fill_from_entries(bins, stack, entries, j, first, node, width, histogram)
        else:
            spread_codes(bins, stack, entries, j, first, node)
            found = list_codes(histogram, node.code[:count], bins.n_bins[j] + 1)
            visited += count
        cut = cut_column(bins, j, found, node, criterion, medians, bar, histogram, search, random)
        varying += found > 1
        if cut[1] >= 0 and cut[0] > bar + criterion.tie:
            best, last_left, threshold, missing_left = cut
            best_rank, chosen, chosen_run, rule = rank, j, run, MISSING_LEFT * missing_left
    if not best + criterion.tie >= limits.least_gain:
        return zero, zero - 1, visited
    tree.feature[at], tree.rule[at] = bins.feature[chosen], rule
    tree.threshold[at] = threshold
    return chosen_run, last_left, visited


@jit(internal=True, allocates=False)
def _split(
    tree: TreeBuffers, task: Array, bins: BinnedEntries, stack: EntryLists, run: int, last_left: int
) -> None:
    """Swap to the end the rows that do not go the way of zero, and add the children."""
    at, first, stop, depth, level = task[0], task[1], task[2], task[3], task[4]
    entries, middle, moved = stack.entries[run >> 32 : run & _LOW_HALF], stop, 0
    j = bins.column[entries[0]]
    zero_goes_right = bins.zero[j] > last_left
    left_missing_bin = bins.n_bins[j] if tree.rule[at] & MISSING_LEFT else -1
    for entry in entries:
        row, code = bins.row[entry], bins.code[entry]
        place, goes_left = stack.position[row], code <= last_left or code == left_missing_bin
        if first <= place < stop and goes_left == zero_goes_right:
            middle, moved = middle - 1, moved + bins.row_start[row + 1] - bins.row_start[row]
            other = tree.rows[middle]
            tree.rows[place], tree.rows[middle] = other, row
            stack.position[other], stack.position[row] = place, middle
    left, kept = tree.sizes[NODES], stack.lists[level, _OWN] - moved
    tree.left[at], tree.sizes[NODES] = left, left + 2
    for smaller in range(2):
        child, is_moved = tree.pending[tree.sizes[PENDING]], (moved <= kept) == smaller
        child[0], child[3] = left + (is_moved != zero_goes_right), depth + 1
        child[4] = level + smaller
        child[1], child[2] = (middle, stop) if is_moved else (first, middle)
        stack.lists[level + smaller, _OWN] = moved if is_moved else kept
        tree.sizes[PENDING] += 1
    stack.lists[level + 1, _SKIPPED] = _UNLISTED
