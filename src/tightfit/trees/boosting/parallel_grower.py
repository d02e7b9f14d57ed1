"""Threads that grow one tree together, without going back to the pool between splits.

A step lasts microseconds, less than a trip through the pool. So the threads meet at some
atomic counters: each claims shares of the current step, its own first, and the one that finishes
the last share plans the next step. No thread waits for another to arrive, and any one of them can
grow the whole tree alone.
"""

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import atomic_add, atomic_max, atomic_read, compile_small
from tightfit.core.types import Array
from tightfit.trees.boosting.plan import advance
from tightfit.trees.boosting.rows import accumulate, partition, quantise
from tightfit.trees.boosting.splitter import search
from tightfit.trees.boosting.state import (
    NONE,
    QUANTISE,
    ROWS,
    BinnedTable,
    GrowthState,
    RowPartition,
)

# Each counter has a cache line of its own. A claim holds the last step for which it was made.
_LINE = 16
_STEP, _FINISHED, _CLAIMS = 0, _LINE, 2 * _LINE
_COMPLETE = 1 << 62
# A thread with nothing to do polls this often, about a tenth of a millisecond, and then yields.
_MOST_POLLS = 1 << 18
# Entries of the table to go through before Python gets a chance to notice Ctrl-C.
_WORK_PER_CALL = 1 << 28
_U = np.uint64


def new_counters(n_shares: int) -> Array:
    """The counters for one tree."""
    counters = np.zeros(_CLAIMS + _LINE * n_shares, np.int64)
    counters[_STEP] = 1
    return counters


@jit(allocates=False)
def grow_together(
    table: BinnedTable,
    rows: RowPartition,
    growth: GrowthState,
    counters: Array,
    own: int,
    scratch: Array | None,
    interactions: Array | None,
) -> bool:
    """Help with the tree. True once it is complete; False after a long wait or much work.

    A row of `interactions` marks columns that may meet in a branch. It is None if every node may
    use every column, and `scratch` is None without categories: their code is then not compiled.
    """
    plan, n_shares = growth.plan[0], len(rows.order)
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
            if plan.step == QUANTISE:
                quantise(rows, plan, share, growth.candidates[2 * share])
            elif plan.step == ROWS:
                entries += _row_step(table, rows, growth, share) * len(table.by_column)
            else:
                _column_step(table, rows, growth, share, scratch)
                entries += table.first_word[-1]
            if atomic_add(counters, _FINISHED, 1) + 1 == step * n_shares:
                more = advance(growth, table.direction, interactions)
                atomic_max(counters, _STEP, step + 1 if more else _COMPLETE)
    return False


@jit(internal=True, allocates=False)
def _row_step(table: BinnedTable, rows: RowPartition, growth: GrowthState, share: int) -> int:
    """Partition the share's rows, and in a large node sum them. Returns the number to be summed."""
    plan, order, bounds = growth.plan[0], rows.order[share], rows.bounds
    if plan.splitting != NONE:
        node = growth.nodes[plan.splitting]
        first, stop = bounds[plan.splitting, share, 0], bounds[plan.splitting, share, 1]
        codes = table.by_column[node.column]
        middle = first + partition(order[first:stop], rows.spare[share], codes, node.goes_right)
        bounds[node.left, share, 0], bounds[node.left, share, 1] = first, middle
        bounds[node.left + 1, share, 0], bounds[node.left + 1, share, 1] = middle, stop
    if plan.summed == NONE:
        return 0
    members = order[bounds[plan.summed, share, 0] : bounds[plan.summed, share, 1]]
    if plan.by_rows:
        sums = growth.partial[share]
        for word in range(len(sums)):
            sums[word] = 0
        accumulate(members, rows.pairs, table.by_row, table.first_word, table.groups, sums)
    return len(members)


@jit(internal=True, allocates=False)
def _sum_group(table: BinnedTable, rows: RowPartition, growth: GrowthState, span: Array) -> None:
    """Complete the histograms of `summed` and `sibling`, in one group of columns."""
    plan, first_word, bounds = growth.plan[0], table.first_word, rows.bounds
    sums = growth.histograms[growth.nodes[plan.summed].slot]
    first, n_words = _U(first_word[span[0]]), first_word[span[1]] - first_word[span[0]]
    for word in range(n_words):
        sums[first + _U(word)] = 0
    for share in range(len(rows.order)):
        if plan.by_rows:
            for word in range(n_words):
                sums[first + _U(word)] += growth.partial[share, first + _U(word)]
        else:
            members = rows.order[share][
                bounds[plan.summed, share, 0] : bounds[plan.summed, share, 1]
            ]
            accumulate(members, rows.pairs, table.by_row, first_word, span, sums)
    if plan.sibling != NONE:
        remainder = growth.histograms[growth.nodes[plan.sibling].slot]
        for word in range(n_words):
            remainder[first + _U(word)] -= sums[first + _U(word)]


@jit(internal=True, allocates=False)
def _column_step(
    table: BinnedTable, rows: RowPartition, growth: GrowthState, share: int, scratch: Array | None
) -> None:
    """Sum the share's columns, and search each group while it is in the cache."""
    compile_small()
    plan, first_word = growth.plan[0], table.first_word
    n_sides = 1 + (plan.sibling != NONE)
    for side in range(n_sides):
        growth.candidates[2 * share + side] = growth.nodes[plan.sibling if side else plan.summed]
    for group in range(share, len(table.groups) - 1, len(rows.order)):
        span = table.groups[group : group + 2]
        _sum_group(table, rows, growth, span)
        for side in range(n_sides):
            candidate = growth.candidates[2 * share + side]
            splittable = candidate.packed & ((1 << plan.count_bits) - 1) >= 2 * plan.min_count
            for j in range(span[0], span[1]):
                if splittable & growth.allowed[side, j]:
                    sums = growth.histograms[candidate.slot][first_word[j] : first_word[j + 1]]
                    search(
                        sums,
                        j,
                        table.direction[j],
                        table.is_categorical[j],
                        candidate,
                        plan,
                        scratch,
                    )
