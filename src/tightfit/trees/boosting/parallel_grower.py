"""Threads that grow one tree together, without going back to the pool between splits.

A step lasts microseconds, less than a trip through the pool. So the threads meet at some
atomic counters: each claims shares of the current step, its own first, and the one that finishes
the last share plans the next step. No thread waits for another to arrive, and any one of them can
grow the whole tree alone.
"""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import atomic_add, atomic_max, atomic_read, compile_small
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.types import Array
from tightfit.trees.boosting.rows import accumulate, partition, quantise
from tightfit.trees.boosting.splitter import search, value_and_loss_reduction
from tightfit.trees.boosting.state import (
    COLUMNS,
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
                more = _plan_next_step(growth, table.direction, interactions)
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
    plan, first_word = growth.plan[0], table.first_word
    sums, bounds = growth.histograms[growth.nodes[plan.summed].slot], rows.bounds[plan.summed]
    first, n_words = _U(first_word[span[0]]), first_word[span[1]] - first_word[span[0]]
    for word in range(n_words):
        sums[first + _U(word)] = 0
    for share in range(len(rows.order)):
        if plan.by_rows:
            for word in range(n_words):
                sums[first + _U(word)] += growth.partial[share, first + _U(word)]
        else:
            members = rows.order[share][bounds[share, 0] : bounds[share, 1]]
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
                    direction, ranked = table.direction[j], table.is_categorical[j]
                    search(sums, j, direction, ranked, candidate, plan, scratch)


@jit(internal=True, allocates=False)
def _plan_next_step(growth: GrowthState, direction: Array, interactions: Array | None) -> bool:
    """Take in what the shares found, and set their next step. False if the tree is complete."""
    compile_small()
    plan, nodes, candidates = growth.plan[0], growth.nodes, growth.candidates
    if plan.step == ROWS and plan.summed != NONE:
        plan.step = COLUMNS
        return True
    if plan.step == QUANTISE:
        _reset(nodes[0], candidates, growth.owner, plan)
    elif plan.step == COLUMNS:
        _collect(candidates, nodes, growth.open_nodes, plan)
    plan.step, plan.splitting, plan.summed, plan.sibling = ROWS, NONE, plan.waiting, NONE
    plan.waiting = NONE
    if plan.summed == NONE:
        if plan.n_open == 0 or plan.n_nodes + 1 >= 2 * plan.max_leaves:
            return False
        plan.splitting = _pop(growth.open_nodes, nodes, plan)
        _branch(nodes, growth.owner, direction, plan)
    if plan.summed != NONE:
        _assign_histogram(nodes, growth.owner, plan)
        plan.by_rows = nodes[plan.summed].packed & ((1 << plan.count_bits) - 1) > plan.rows_per_sum
        if interactions is not None:
            for side in range(1 + (plan.sibling != NONE)):
                node = plan.sibling if side else plan.summed
                _allow(nodes, node, interactions, plan, growth.allowed[side])
    return True


@jit(internal=True, allocates=False)
def _reset(root: Any, candidates: Array, owner: Array, plan: Any) -> None:
    compile_small()
    root.parent, root.left, root.depth, root.gain = NONE, 0, 0, 0.0
    root.gradient, root.packed, root.low, root.high = 0, 0, -np.inf, np.inf
    for candidate in range(0, len(candidates), 2):
        root.gradient += candidates[candidate].gradient
        root.packed += candidates[candidate].packed
    root.value = value_and_loss_reduction(root.gradient, root.packed, root, plan)[0]
    for slot in range(len(owner)):
        owner[slot] = NONE
    plan.n_nodes, plan.n_open, plan.waiting = 1, 0, 0


@jit(internal=True, allocates=False)
def _collect(candidates: Array, nodes: Array, open_nodes: Array, plan: Any) -> None:
    """Give each node that was searched its best candidate. A tie goes to the first column."""
    compile_small()
    for side in range(1 + (plan.sibling != NONE)):
        node, best = plan.sibling if side else plan.summed, candidates[side]
        for other in range(side + 2, len(candidates), 2):
            candidate = candidates[other]
            if (candidate.gain > best.gain) | (
                (candidate.gain == best.gain) & (candidate.column < best.column)
            ):
                best = candidate
        if best.gain > 0:
            nodes[node], open_nodes[plan.n_open] = best, node
            plan.n_open += 1


@jit(internal=True, allocates=False)
def _pop(open_nodes: Array, nodes: Array, plan: Any) -> int:
    """The leaf that gains most. Where all will be split anyway, the newest, which is in cache."""
    compile_small()
    plan.n_open -= 1
    best = plan.n_open
    for place in range(plan.n_open * plan.best_first):
        if nodes[open_nodes[place]].gain > nodes[open_nodes[best]].gain:
            best = place
    node: int = open_nodes[best]
    open_nodes[best] = open_nodes[plan.n_open]
    return node


@jit(internal=True, allocates=False)
def _branch(nodes: Array, owner: Array, direction: Array, plan: Any) -> None:
    """Give the node `splitting` its children, and say how they get their histograms."""
    compile_small()
    parent, first, mask = nodes[plan.splitting], plan.n_nodes, (1 << plan.count_bits) - 1
    left, right = nodes[first], nodes[first + 1]
    parent.left, parent.gain, plan.n_nodes = first, 0.0, first + 2
    left.gradient, right.gradient = parent.left_gradient, parent.gradient - parent.left_gradient
    left.packed, right.packed = parent.left_packed, parent.packed - parent.left_packed
    for index in range(first, first + 2):
        child = nodes[index]
        child.parent, child.left, child.depth, child.gain = plan.splitting, 0, parent.depth + 1, 0.0
        child.low, child.high, child.slot = parent.low, parent.high, parent.slot
        child.value = value_and_loss_reduction(child.gradient, child.packed, child, plan)[0]
    if direction[parent.column] > 0:
        left.high = right.low = (left.value + right.value) / 2
    elif direction[parent.column] < 0:
        left.low = right.high = (left.value + right.value) / 2

    smaller = first + (right.packed & mask < left.packed & mask)
    larger = 2 * first + 1 - smaller
    has_room = (left.depth < plan.max_depth) & (plan.n_nodes + 1 < 2 * plan.max_leaves)
    if has_room & (nodes[larger].packed & mask >= 2 * plan.min_count):
        plan.summed = smaller
        if owner[parent.slot] == plan.splitting:
            plan.sibling = owner[parent.slot] = larger
        else:
            plan.waiting = larger


@jit(internal=True, allocates=False)
def _assign_histogram(nodes: Array, owner: Array, plan: Any) -> None:
    """Give `summed` a free histogram, or else that of the leaf that is least likely to be split."""
    compile_small()
    chosen, least = 0, np.inf
    for slot in range(len(owner)):
        gain = 0.0 if owner[slot] == NONE else nodes[owner[slot]].gain
        if gain < least and (owner[slot] != plan.sibling or plan.sibling == NONE):
            chosen, least = slot, gain
    owner[chosen], nodes[plan.summed].slot = plan.summed, chosen


@jit(internal=True, allocates=False)
def _allow(nodes: Array, node: int, interactions: Array, plan: Any, allowed: Array) -> None:
    """Mark the columns that may join the node's branch, and keep a random share of them."""
    compile_small()
    for j in range(len(allowed)):
        allowed[j] = False
    distinct, above = 0, nodes[node].parent
    while above != NONE:
        distinct += not allowed[nodes[above].column]
        allowed[nodes[above].column], above = True, nodes[above].parent
    for group in range(len(interactions)):
        fits, above = True, nodes[node].parent
        while fits and above != NONE:
            fits, above = interactions[group, nodes[above].column], nodes[above].parent
        for j in range(len(allowed) * fits):
            allowed[j] |= interactions[group, j]
    any_column = len(interactions) == 0 and not 0 < plan.max_distinct <= distinct
    remaining = 0
    for j in range(len(allowed)):
        allowed[j] |= any_column
        remaining += allowed[j]
    wanted = np.ceil(plan.column_fraction * remaining)
    for j in range(len(allowed)):
        if allowed[j]:
            bits = mix(plan.seed + STRIDE * _U(node * len(allowed) + j))
            allowed[j] = below(bits, remaining) < wanted
            wanted, remaining = wanted - allowed[j], remaining - 1
