"""`depth_first` for a table that is mostly zero. A node costs what its rows' entries cost.

A node reads its columns from a list of entries, in which it skips the rows that are not its own. A
split of sparse rows often takes off just a few. So the larger child keeps the list, until skipping
has cost as much as a new one. The smaller child stacks its own on top, and is grown first.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.compile.random import STRIDE, mix
from tightfit.core.types import Array
from tightfit.trees.binning import threshold_between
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
    FIRST_SUM,
    WEIGHT,
    BinSums,
    NodeRows,
    clear,
    list_codes,
    list_marks,
    mark,
)
from tightfit.trees.cart.random_cuts import between_bins, cut_bins_at_random, cut_rows_at_random
from tightfit.trees.cart.sorted_rows import MedianBuffers, cut_sorted
from tightfit.trees.cart.splitter import SplitBuffers, SplitCriterion, cut_numbers
from tightfit.trees.nodes import MISSING_LEFT
from tightfit.trees.sparse_binning import BinnedEntries

# Of a list: where it ends in `entries` and in `runs`, and how many of its entries are the node's
# own, or have been skipped so far.
_END, _END_RUN, _OWN, _SKIPPED = range(4)
_UNLISTED = 2**62
# Listing an entry costs about as much as skipping this many.
_LISTING_COST = 2
_LOW_HALF = 2**32 - 1


class EntryLists(NamedTuple):
    """A stack of sorted lists of entries. Row 0 of `lists` is a floor under them.

    A run is the part of a list that has one column: its first place and its stop, in one integer.
    `position` is each row's place among the tree's rows. The rest serves `_may_gain`.
    """

    entries: Array
    runs: Array
    lists: Array
    position: Array
    shares: Array
    class_sums: Array


def empty_lists(bins: BinnedEntries, n_sums: int) -> EntryLists:
    """A list is at most half as long as the one below it."""
    n_rows, n_entries = len(bins.row_start) - 1, int(bins.row_start[-1])
    depth = n_entries.bit_length() + 3
    return EntryLists(
        entries=np.empty(2 * n_entries, np.uint32),
        runs=np.empty(min(2 * n_entries, depth * len(bins.feature)), np.int64),
        lists=np.zeros((depth, 4), np.int64),
        position=np.empty(n_rows, np.uint32),
        shares=np.empty((n_rows + 1, 3)),
        class_sums=np.zeros(FIRST_SUM + n_sums),
    )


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
        _note_shares(node, criterion, label is not None, stack)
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
        n_own, promising = _may_gain(bins, stack, entries, j, first, node, criterion, bar)
        if n_own == 0 or (n_own < count and not promising and medians is None):
            varying += n_own > 0
            continue
        node.total[DIRECTION] = tree.direction[j]
        if medians is None:
            found = _fill_from_entries(bins, stack, entries, j, first, node, width, histogram)
        else:
            _spread_codes(bins, stack, entries, j, first, node)
            found = list_codes(histogram, node.code[:count], bins.n_bins[j] + 1)
            visited += count
        cut = _cut_column(bins, j, found, node, criterion, medians, bar, histogram, search, random)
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


@jit(internal=True, allocates=False, inline=True)
def _place(bins: BinnedEntries, stack: EntryLists, entry: Any, first: int, count: int) -> Any:
    """The place of an entry's row among the node's `count` rows, or else `count`."""
    return min(np.uint64(stack.position[bins.row[entry]]) - np.uint64(first), np.uint64(count))


@jit(internal=True, allocates=False)
def _cut_column(
    bins: BinnedEntries,
    j: int,
    found: int,
    node: NodeRows,
    criterion: SplitCriterion,
    medians: MedianBuffers | None,
    best: float,
    histogram: BinSums,
    search: SplitBuffers,
    random: Array,
) -> tuple[float, int, float, bool]:
    """(gain, last bin on the left or −1, threshold, missing left). `random` may be empty.

    It follows `_fill_from_entries`, and clears the histogram, or for medians `_spread_codes`.
    """
    sums, occupied, total = histogram.sums, histogram.occupied[:found], node.total
    if medians is not None:
        if len(random):
            cut = cut_rows_at_random(bins, j, node, criterion, medians, search, random)
            low, threshold = between_bins(bins, j, cut[1])
            return cut[0], low, threshold, cut[2]
        gain, low, high, missing_left = cut_sorted(
            occupied, bins.n_bins[j], node, criterion, -math.inf, medians.sorting, medians
        )
    elif len(random):
        drawn = cut_bins_at_random(bins, j, sums, occupied, total, criterion, search.left, random)
        clear(histogram, found, criterion.width)
        return drawn
    else:
        gain, low, high, missing_left = cut_numbers(
            sums, occupied, bins.n_bins[j], total, criterion, best, search
        )
        clear(histogram, found, criterion.width)
    return gain, low, threshold_between(bins, j, low, high) if low >= 0 else 0.0, missing_left


@jit(internal=True, allocates=False)
def _spread_codes(
    bins: BinnedEntries, stack: EntryLists, entries: Array, j: int, first: int, node: NodeRows
) -> None:
    """Write the code of each of the node's rows."""
    count = int(node.total[COUNT])
    for i in range(count):
        node.code[i] = bins.zero[j]
    for entry in entries:
        node.code[_place(bins, stack, entry, first, count)] = bins.code[entry]


@jit(internal=True, allocates=False)
def _note_shares(
    node: NodeRows, criterion: SplitCriterion, classifying: bool, stack: EntryLists
) -> None:
    """Each row's terms of s and e. With three classes or more, those of s, Σcₖlₖpₖ and cₖlₖ."""
    count, scale, shares = int(node.total[COUNT]), 1 / node.total[WEIGHT], stack.shares
    logarithmic, several, priors = criterion.logarithmic, len(node.amount) > 1, 0.0
    if criterion.two_classes:
        prior = node.total[FIRST_SUM] * scale
        factor = math.sqrt(1 / (prior * (1 - prior)) if logarithmic else 2.0)
        for i in range(count):
            shares[i, 0] = share = node.weight[i] * scale
            shares[i, 1] = factor * share * ((node.slot[i] == FIRST_SUM) - prior)
    elif classifying:
        for i in range(count):
            shares[i, 0] = share = node.weight[i] * scale
            prior = node.total[node.slot[i]] * scale
            shares[i, 2] = share / prior if logarithmic else share
            shares[i, 1] = shares[i, 2] * prior
            priors += shares[i, 1]
    else:
        for i in range(count):
            shares[i, 0], squares = node.weight[i] * scale, 0.0
            for t in range(len(node.amount)):
                mean = node.total[FIRST_SUM + t] * scale
                shares[i, 1] = (node.amount[t, i] - mean * node.weight[i]) * scale
                if logarithmic and mean > 0:
                    shares[i, 1] /= math.sqrt(mean)
                squares += shares[i, 1] ** 2
            if several:
                # The triangle inequality bounds the length of a sum.
                shares[i, 1] = math.sqrt(squares)
    shares[count, 0] = shares[count, 1] = shares[count, 2] = 0
    stack.class_sums[0] = priors


@jit(internal=True, allocates=False, inline=True)
def _may_gain(
    bins: BinnedEntries,
    stack: EntryLists,
    entries: Array,
    j: int,
    first: int,
    node: NodeRows,
    criterion: SplitCriterion,
    best: float,
) -> tuple[int, bool]:
    """How many entries are the node's own, and whether a cut of their column could beat `best`.

    Few columns can, and this finds out with no histogram, branch or division. Let the side without
    the zeros have a share s of the node's weight W, and the sums W·lₖ where the node has W·pₖ. The
    cut gains at most W·e²/s(1 − s), with e² = Σcₖ(lₖ − s·pₖ)². That is exact for the squared
    criteria, with cₖ = 1. For the logarithmic ones cₖ = 1/pₖ, since ln x ≤ x − 1.
    """
    count, shares, sums = int(node.total[COUNT]), stack.shares, stack.class_sums
    bar, priors = (best + criterion.tie / 2) / node.total[WEIGHT], sums[0]
    promising, n_own = bins.code[entries[len(entries) - 1]] == bins.n_bins[j], 0
    for upwards in range(1 + (bins.code[entries[0]] < bins.zero[j])):
        share = total = squares = excess = 0.0
        n_own, previous = 0, np.uint32(0)
        for k in range(len(entries)):
            entry = entries[np.uint64(k if upwards else len(entries) - 1 - k)]
            promising |= (excess > bar * share * (1 - share)) & (bins.code[entry] != previous)
            i, previous = _place(bins, stack, entry, first, count), bins.code[entry]
            share, total, n_own = share + shares[i, 0], total + shares[i, 1], n_own + (i < count)
            if priors > 0:
                squares += shares[i, 2] * (2 * sums[node.slot[i]] + shares[i, 0])
                sums[node.slot[i]] += shares[i, 0]
                excess = squares - share * (2 * total - share * priors)
            else:
                excess = total * total
        promising |= excess > bar * share * (1 - share)
        for k in range(len(entries) if priors > 0 else 0):
            sums[node.slot[_place(bins, stack, entries[k], first, count)]] = 0
    return n_own, bool(promising and n_own >= criterion.least_count)


@jit(internal=True, allocates=False)
def _fill_from_entries(
    bins: BinnedEntries,
    stack: EntryLists,
    entries: Array,
    j: int,
    first: int,
    node: NodeRows,
    width: Any,
    histogram: BinSums,
) -> int:
    """As `histogram.fill`. The bin of zero gets what the others leave of the node's total."""
    compile_small()
    sums, occupied, count = histogram.sums, histogram.occupied, int(node.total[COUNT])
    found = n_own = 0
    for entry in entries:
        i = _place(bins, stack, entry, first, count)
        if i < count:
            own, occupied[found] = sums[bins.code[entry] * width :], bins.code[entry]
            found, n_own = found + (own[COUNT] == 0), n_own + 1
            own[WEIGHT] += node.weight[i]
            own[COUNT] += 1
            for t in range(len(node.amount)):
                own[node.slot[i] + t] += node.amount[t, i]
    if n_own == count:
        return found
    for k in range(width):
        rest = node.total[k]
        for b in range(found):
            rest -= sums[occupied[b] * width + np.uint64(k)]
        sums[bins.zero[j] * width + np.uint64(k)] = rest
    place = found
    while place > 0 and occupied[place - 1] > bins.zero[j]:
        occupied[place], place = occupied[place - 1], place - 1
    occupied[place] = bins.zero[j]
    return found + 1
