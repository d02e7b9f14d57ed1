"""Cutting one column in a node, from a list of its entries."""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.binning import threshold_between
from tightfit.trees.cart.histogram import (
    COUNT,
    FIRST_SUM,
    WEIGHT,
    BinSums,
    NodeRows,
    clear,
)
from tightfit.trees.cart.medians import MedianBuffers
from tightfit.trees.cart.random_cuts import between_bins, cut_bins_at_random, cut_rows_at_random
from tightfit.trees.cart.sorted_rows import cut_sorted
from tightfit.trees.cart.splitter import SplitBuffers, SplitCriterion, cut_numbers
from tightfit.trees.sparse_binning import BinnedEntries


class EntryLists(NamedTuple):
    """A stack of sorted lists of entries. Row 0 of `lists` is a floor under them.

    A run is the part of a list that has one column: its first place and its stop, in one integer.
    `position` is each row's place among the tree's rows. The rest serves `may_gain`.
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


@jit(internal=True, allocates=False, inline=True)
def _place(bins: BinnedEntries, stack: EntryLists, entry: Any, first: int, count: int) -> Any:
    """The place of an entry's row among the node's `count` rows, or else `count`."""
    return min(np.uint64(stack.position[bins.row[entry]]) - np.uint64(first), np.uint64(count))


@jit(internal=True, allocates=False)
def cut_column(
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

    It follows `fill_from_entries`, and clears the histogram, or for medians `spread_codes`.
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
def spread_codes(
    bins: BinnedEntries, stack: EntryLists, entries: Array, j: int, first: int, node: NodeRows
) -> None:
    """Write the code of each of the node's rows."""
    count = int(node.total[COUNT])
    for i in range(count):
        node.code[i] = bins.zero[j]
    for entry in entries:
        node.code[_place(bins, stack, entry, first, count)] = bins.code[entry]


@jit(internal=True, allocates=False)
def note_shares(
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
def may_gain(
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
def fill_from_entries(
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
