"""Threads that grow trees together, without going back to the pool between splits or trees.

A step lasts microseconds, less than a trip through the pool. So the threads meet at some
atomic counters: each claims shares of the current step, its own first, and the one that finishes
the last share plans the next step. No thread waits for another to arrive, and any one of them can
grow all the trees alone.
"""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.histograms import copy_record
from tightfit.core.compile.intrinsics import atomic_add, atomic_max, atomic_read, compile_small
from tightfit.core.types import Array
from tightfit.trees.boosting.growth.planner import plan_next_step
from tightfit.trees.boosting.growth.rounds import quantise, update_scores
from tightfit.trees.boosting.growth.rows import (
    accumulate,
    accumulate_entries,
    fill_zero_bins,
    split_fields,
    split_rows,
    write_column,
)
from tightfit.trees.boosting.growth.splitter import search
from tightfit.trees.boosting.growth.state import (
    DIFFERENTIATE,
    NONE,
    QUANTISE,
    ROWS,
    BinnedTable,
    GrowthState,
    RowPartition,
    ScoredRows,
    SparseTable,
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
    entries: SparseTable | None,
    rows: ScoredRows,
    parts: RowPartition,
    growth: GrowthState,
    counters: Array,
    own: int,
    ranking: Array | None,
    interactions: Array | None,
) -> bool:
    """Help with the trees. True once it is Python's turn; False after a long wait or much work.

    A row of `interactions` marks columns that may meet in a branch. Code that is not needed is not
    compiled: `interactions` is None unless the plan has a rare option or loss, and `ranking` is
    None unless it has those or categories.
    """
    compile_small()
    plan, n_shares = growth.plan[0], len(parts.order)
    seen = polls = work = 0
    while polls < _MOST_POLLS and work < _WORK_PER_CALL:
        step = atomic_read(counters, _STEP)
        if step == _COMPLETE:
            return True
        polls += 1
        for k in range(n_shares * (step != seen)):
            share, seen, polls = (own + k) % n_shares, step, 0
            if atomic_max(counters, _CLAIMS + _LINE * share, step) >= step:
                continue
            if plan.step == DIFFERENTIATE:
                work += _ENTRIES_PER_ROW * parts.order.shape[2]
                update_scores(rows, parts, growth.nodes, plan, share, interactions)
            elif plan.step == QUANTISE:
                quantise(rows, parts, plan, share, growth.candidates[2 * share], interactions)
            elif plan.step == ROWS:
                _row_step(table, entries, rows.pairs, parts, growth, share)
            else:
                _column_step(table, entries, rows.pairs, parts, growth, share, ranking)
                count = growth.candidates[2 * share].packed & ((1 << plan.count_bits) - 1)
                work += table.field_word[-1] + count * (1 + table.by_row.shape[1])
            if atomic_add(counters, _FINISHED, 1) + 1 == step * n_shares:
                more = plan_next_step(growth, rows.totals, interactions)
                atomic_max(counters, _STEP, step + 1 if more else _COMPLETE)
    return False


@jit(internal=True, allocates=False)
def _row_step(
    table: BinnedTable,
    entries: SparseTable | None,
    pairs: Array,
    parts: RowPartition,
    growth: GrowthState,
    share: int,
) -> None:
    """Partition the share's rows, and in a large node sum them."""
    plan, order, bounds = growth.plan[0], parts.order[share], parts.bounds[share]
    if plan.splitting != NONE:
        node = growth.nodes[plan.splitting]
        codes = table.by_column[node.column if entries is None else share]
        if entries is not None:
            write_column(entries, table.columns[node.column], codes)
        split_rows(order, bounds, plan.splitting, node, codes)
    if plan.summed != NONE and plan.by_rows:
        sums = growth.partial[share]
        _clear(sums, len(sums))
        own = order[growth.nodes[plan.summed].depth & 1]
        members = own[bounds[plan.summed, 0] : bounds[plan.summed, 1]]
        if entries is None:
            accumulate(members, pairs, table.by_row, table.field_word, table.groups, sums)
        else:
            accumulate_entries(members, pairs, entries, sums)


@jit(internal=True, allocates=False)
def _clear(sums: Array, n_words: int) -> None:
    for word in range(n_words):
        sums[word] = 0


@jit(internal=True, allocates=False)
def _column_step(
    table: BinnedTable,
    entries: SparseTable | None,
    pairs: Array,
    parts: RowPartition,
    growth: GrowthState,
    share: int,
    ranking: Array | None,
) -> None:
    """Sum the share's columns, and search each group while it is in the cache."""
    plan, field_word = growth.plan[0], table.field_word
    n_sides, node = 1 + (plan.sibling != NONE), growth.nodes[plan.summed]
    for side in range(n_sides):
        searched = growth.nodes[plan.sibling if side else plan.summed]
        copy_record(growth.candidates[2 * share + side], searched)
    for group in range(share, len(table.groups) - 1, plan.n_shares):
        span = table.groups[group : group + 2]
        first, n_words = field_word[span[0]], field_word[span[1]] - field_word[span[0]]
        columns = table.columns[table.first_column[span[0]] : table.first_column[span[1]]]
        sums = growth.unkept[share] if node.slot == NONE else growth.histograms[node.slot][first:]
        _clear(sums, n_words)
        for other in range(plan.n_shares):
            if plan.by_rows:
                _add(sums, growth.partial[other][first:], n_words, np.int64(1))
            else:
                bounds = parts.bounds[other, plan.summed]
                members = parts.order[other, node.depth & 1][bounds[0] : bounds[1]]
                accumulate(members, pairs, table.by_row, field_word, span, sums)
        if entries is None:
            split_fields(columns, field_word, first, sums)
        else:
            fill_zero_bins(columns, first, node, sums)
        for side in range(n_sides):
            candidate = growth.candidates[2 * share + side]
            if side:
                smaller, sums = sums, growth.histograms[candidate.slot][first:]
                _add(sums, smaller, n_words, np.int64(-1))
            if candidate.packed & ((1 << plan.count_bits) - 1) >= plan.min_split:
                search(columns, sums, first, growth.allowed[side], candidate, plan, ranking)


@jit(internal=True, allocates=False)
def _add(sums: Array, other: Array, n_words: int, sign: Any) -> None:
    for word in range(n_words):
        sums[word] += other[word] if sign > 0 else -other[word]
