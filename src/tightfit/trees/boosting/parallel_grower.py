"""Threads that grow trees together, without going back to the pool between splits or trees.

A step lasts microseconds, less than a trip through the pool. So the threads meet at some
atomic counters: each claims shares of the current step, its own first, and the one that finishes
the last share plans the next step. No thread waits for another to arrive, and any one of them can
grow all the trees alone.
"""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import atomic_add, atomic_max, atomic_read
from tightfit.core.types import Array
from tightfit.trees.boosting.planner import plan_next_step
from tightfit.trees.boosting.rounds import quantise, update_scores
from tightfit.trees.boosting.rows import accumulate, partition
from tightfit.trees.boosting.splitter import search
from tightfit.trees.boosting.state import (
    DIFFERENTIATE,
    NONE,
    QUANTISE,
    ROWS,
    BinnedTable,
    GrowthState,
    RowPartition,
    ScoredRows,
)

# Each counter has a cache line of its own. A claim holds the last step for which it was made.
_LINE = 16
_STEP, _FINISHED, _CLAIMS = 0, _LINE, 2 * _LINE
_COMPLETE = 1 << 62
# A thread with nothing to do polls this often, about a tenth of a millisecond, and then yields.
_MOST_POLLS = 1 << 18
# Entries of the table to go through before Python gets a chance to notice Ctrl-C.
_WORK_PER_CALL = 1 << 28
# Differentiating a row takes about as long as adding so many entries.
_ENTRIES_PER_ROW = 16


def new_counters(n_shares: int) -> Array:
    """The counters for the steps up to Python's next turn."""
    counters = np.zeros(_CLAIMS + _LINE * n_shares, np.int64)
    counters[_STEP] = 1
    return counters


@jit(allocates=False)
def grow_together(
    table: BinnedTable,
    rows: ScoredRows,
    parts: RowPartition,
    growth: GrowthState,
    counters: Array,
    own: int,
    ranking: Array | None,
    interactions: Array | None,
) -> bool:
    """Help with the trees. True once it is Python's turn; False after a long wait or much work.

    A row of `interactions` marks columns that may meet in a branch. It is None if every node may
    use every column, and `ranking` is None without categories: their code is then not compiled.
    """
    plan, n_shares = growth.plan[0], len(parts.order)
    seen = polls = entries = 0
    while polls < _MOST_POLLS and entries < _WORK_PER_CALL:
        step = atomic_read(counters, _STEP)
        if step == _COMPLETE:
            return True
        polls += 1
        for k in range(n_shares * (step != seen)):
            share, seen, polls = (own + k) % n_shares, step, 0
            if atomic_max(counters, _CLAIMS + _LINE * share, step) >= step:
                continue
            if plan.step == DIFFERENTIATE:
                entries += _ENTRIES_PER_ROW * parts.order.shape[1]
                update_scores(rows, parts, growth.nodes, plan, share)
            elif plan.step == QUANTISE:
                quantise(rows, parts, plan, share, growth.candidates[2 * share])
            elif plan.step == ROWS:
                _row_step(table, rows.pairs, parts, growth, share)
            else:
                _column_step(table, rows.pairs, parts, growth, share, ranking)
                count = growth.candidates[2 * share].packed & ((1 << plan.count_bits) - 1)
                entries += table.first_word[-1] + count * len(table.is_categorical)
            if atomic_add(counters, _FINISHED, 1) + 1 == step * n_shares:
                more = plan_next_step(growth, rows.totals, table.direction, interactions)
                atomic_max(counters, _STEP, step + 1 if more else _COMPLETE)
    return False


@jit(internal=True, allocates=False)
def _row_step(
    table: BinnedTable, pairs: Array, parts: RowPartition, growth: GrowthState, share: int
) -> None:
    """Partition the share's rows, and in a large node sum them."""
    plan, order, bounds = growth.plan[0], parts.order[share], parts.bounds[share]
    if plan.splitting != NONE:
        node = growth.nodes[plan.splitting]
        codes, spare = table.by_column[node.column], parts.spare[share]
        for side in range(0, 4, 2):
            first, stop = bounds[plan.splitting, side], bounds[plan.splitting, side + 1]
            middle = first + partition(order[first:stop], spare, codes, node.goes_right)
            bounds[node.left, side], bounds[node.left, side + 1] = first, middle
            bounds[node.left + 1, side], bounds[node.left + 1, side + 1] = middle, stop
    if plan.summed != NONE and plan.by_rows:
        sums = growth.partial[share]
        _clear(sums, len(sums))
        members = order[bounds[plan.summed, 0] : bounds[plan.summed, 1]]
        accumulate(members, pairs, table.by_row, table.first_word, table.groups, sums)


@jit(internal=True, allocates=False)
def _clear(sums: Array, n_words: int) -> None:
    for word in range(n_words):
        sums[word] = 0


@jit(internal=True, allocates=False)
def _column_step(
    table: BinnedTable,
    pairs: Array,
    parts: RowPartition,
    growth: GrowthState,
    share: int,
    ranking: Array | None,
) -> None:
    """Sum the share's columns, and search each group while it is in the cache."""
    plan, first_word = growth.plan[0], table.first_word
    n_sides, slot = 1 + (plan.sibling != NONE), growth.nodes[plan.summed].slot
    for side in range(n_sides):
        growth.candidates[2 * share + side] = growth.nodes[plan.sibling if side else plan.summed]
    for group in range(share, len(table.groups) - 1, plan.n_shares):
        span = table.groups[group : group + 2]
        first, n_words = first_word[span[0]], first_word[span[1]] - first_word[span[0]]
        sums = growth.unkept[share] if slot == NONE else growth.histograms[slot][first:]
        _clear(sums, n_words)
        for other in range(plan.n_shares):
            if plan.by_rows:
                part = growth.partial[other][first:]
                for word in range(n_words):
                    sums[word] += part[word]
            else:
                bounds = parts.bounds[other, plan.summed]
                members = parts.order[other][bounds[0] : bounds[1]]
                accumulate(members, pairs, table.by_row, first_word, span, sums)
        for side in range(n_sides):
            candidate = growth.candidates[2 * share + side]
            if side:
                smaller, sums = sums, growth.histograms[candidate.slot][first:]
                for word in range(n_words):
                    sums[word] -= smaller[word]
            if candidate.packed & ((1 << plan.count_bits) - 1) >= plan.min_split:
                search(table, sums, span, growth.allowed[side], candidate, plan, ranking)
