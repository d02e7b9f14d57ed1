"""Between two steps of the threads: which leaf is split next, and how its children are summed."""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.histograms import copy_record
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.types import Array
from tightfit.trees.boosting.growth.rounds import set_scales, set_steps
from tightfit.trees.boosting.growth.splitter import value_and_loss_reduction, wins_tie
from tightfit.trees.boosting.growth.state import (
    COLUMNS,
    DIFFERENTIATE,
    NONE,
    QUANTISE,
    ROWS,
    GrowthState,
)

_U = np.uint64


@jit(internal=True, allocates=False)
def plan_next_step(growth: GrowthState, totals: Array, interactions: Array | None) -> bool:
    """Take in what the shares found, and set their next step. False if it is Python's turn."""
    compile_small()
    plan, nodes, candidates = growth.plan[0], growth.nodes, growth.candidates
    if plan.step == DIFFERENTIATE:
        return _between_trees(nodes, growth.kept, growth.start, growth.losses, totals, plan)
    if plan.step == ROWS and plan.summed != NONE:
        plan.step = COLUMNS
        return True
    if plan.step == QUANTISE:
        _reset(nodes[0], candidates, growth.owner, plan)
    _collect(candidates, nodes, growth.open_nodes, plan)
    plan.step, plan.splitting, plan.summed, plan.sibling = ROWS, NONE, plan.waiting, NONE
    plan.waiting = NONE
    if plan.summed == NONE:
        if plan.n_open == 0 or plan.n_nodes + 1 >= 2 * plan.max_leaves:
            set_steps(nodes[: plan.n_nodes], plan)
            plan.step, plan.n_trees = DIFFERENTIATE, plan.n_trees + 1
            return not plan.sets_steps
        plan.splitting = _pop(growth.open_nodes, nodes, plan)
        add_children(nodes, plan)
        _plan_children(nodes, growth.owner, plan)
    if plan.summed != NONE:
        _assign_histogram(nodes, growth.owner, plan)
        plan.step = COLUMNS if plan.splitting == NONE and not plan.by_rows else ROWS
        if interactions is not None and plan.limits_columns:
            for side in range(1 + (plan.sibling != NONE)):
                node = plan.sibling if side else plan.summed
                allow(nodes, node, interactions, plan, growth.allowed[side])
    return True


@jit(internal=True, allocates=False)
def _between_trees(
    nodes: Array, kept: Array, start: Array, losses: Array, totals: Array, plan: Any
) -> bool:
    """Keep the last tree and the losses after it, and prepare for the next."""
    compile_small()
    if plan.n_nodes:
        for node in range(plan.n_nodes):
            copy_record(kept[start[plan.n_kept] + node], nodes[node])
        start[plan.n_kept + 1] = start[plan.n_kept] + plan.n_nodes
        plan.n_kept, plan.n_nodes = plan.n_kept + 1, 0
    gradients = hessians = training = validation = 0.0
    for stripe in range(len(totals)):
        gradients, hessians = gradients + totals[stripe, 0], hessians + totals[stripe, 1]
        training, validation = training + totals[stripe, 2], validation + totals[stripe, 3]
    losses[plan.n_kept, 0], losses[plan.n_kept, 1] = training, validation
    if not set_scales(plan, gradients, hessians):
        return False
    plan.step = QUANTISE
    return bool(plan.n_trees < plan.last_tree)


@jit(internal=True, allocates=False)
def _reset(root: Any, candidates: Array, owner: Array, plan: Any) -> None:
    compile_small()
    root.gradient = root.packed = 0
    for share in range(plan.n_shares):
        root.gradient += candidates[2 * share].gradient
        root.packed += candidates[2 * share].packed
    begin_root(root, plan)
    for slot in range(len(owner)):
        owner[slot] = NONE
    plan.n_open, plan.waiting = 0, 0


@jit(internal=True, allocates=False)
def begin_root(root: Any, plan: Any) -> None:
    """Make a tree of one node, which has its sums, and set the limits that are shares of those."""
    root.parent, root.left, root.depth, root.gain, plan.n_nodes = NONE, 0, 0, 0.0, 1
    root.low, root.high = -np.inf, np.inf
    root.seed = np.int64(mix(plan.seed + STRIDE * _U(plan.n_trees)))
    root.value = value_and_loss_reduction(root.gradient, root.packed, root, plan)[0]
    hessian, ratio = root.packed >> plan.count_bits, plan.gradient_scale / plan.hessian_scale
    plan.min_hessian = max(plan.min_hessian, plan.least_share * (1 - 1e-9) * hessian)
    plan.min_gain = plan.least_decrease * ratio * ratio * hessian


@jit(internal=True, allocates=False)
def _collect(candidates: Array, nodes: Array, open_nodes: Array, plan: Any) -> None:
    """Give each node that was searched its best candidate."""
    compile_small()
    for side in range(1 + (plan.sibling != NONE) if plan.step == COLUMNS else 0):
        node, best = plan.sibling if side else plan.summed, candidates[side]
        for other in range(side + 2, len(candidates), 2):
            candidate = candidates[other]
            tie = candidate.gain == best.gain and wins_tie(candidate.column, best.column, plan)
            if candidate.gain > best.gain or tie:
                best = candidate
        if best.gain > 0 and best.gain >= plan.min_gain:
            copy_record(nodes[node], best)
            open_nodes[plan.n_open], plan.n_open = node, plan.n_open + 1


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
def add_children(nodes: Array, plan: Any) -> None:
    """Split the node `splitting`."""
    compile_small()
    parent, first = nodes[plan.splitting], plan.n_nodes
    left, right = nodes[first], nodes[first + 1]
    parent.left, parent.gain, plan.n_nodes = first, 0.0, first + 2
    left.gradient, right.gradient = parent.left_gradient, parent.gradient - parent.left_gradient
    left.packed, right.packed = parent.left_packed, parent.packed - parent.left_packed
    for index in range(first, first + 2):
        child = nodes[index]
        child.parent, child.left, child.depth, child.gain = plan.splitting, 0, parent.depth + 1, 0.0
        child.low, child.high, child.slot = parent.low, parent.high, parent.slot
        child.seed = np.int64(mix(_U(parent.seed) + _U(1 + index - first)))
        child.value = value_and_loss_reduction(child.gradient, child.packed, child, plan)[0]
    if parent.direction > 0:
        left.high = right.low = (left.value + right.value) / 2
    elif parent.direction < 0:
        left.low = right.high = (left.value + right.value) / 2


@jit(internal=True, allocates=False)
def _plan_children(nodes: Array, owner: Array, plan: Any) -> None:
    """Say how the children of `splitting` get their histograms, if they need any."""
    compile_small()
    parent, first, mask = nodes[plan.splitting], plan.n_nodes - 2, (1 << plan.count_bits) - 1
    smaller = first + (nodes[first + 1].packed & mask < nodes[first].packed & mask)
    larger = 2 * first + 1 - smaller
    has_room = (parent.depth + 1 < plan.max_depth) & (plan.n_nodes + 1 < 2 * plan.max_leaves)
    if has_room & (nodes[larger].packed & mask >= plan.min_split):
        plan.summed = smaller
        if parent.slot != NONE and owner[parent.slot] == plan.splitting:
            plan.sibling = owner[parent.slot] = larger
        else:
            plan.waiting = larger


@jit(internal=True, allocates=False)
def _assign_histogram(nodes: Array, owner: Array, plan: Any) -> None:
    """Give `summed` a free histogram, or else that of the leaf that is least likely to be split.

    A small node gets none, as summing both of its children costs less than keeping one.
    """
    compile_small()
    count = nodes[plan.summed].packed & ((1 << plan.count_bits) - 1)
    plan.by_rows, nodes[plan.summed].slot = count > plan.rows_per_sum, NONE
    if count < plan.rows_to_keep:
        return
    chosen, least = 0, np.inf
    for slot in range(len(owner)):
        gain = 0.0 if owner[slot] == NONE else nodes[owner[slot]].gain
        if gain < least and (owner[slot] != plan.sibling or plan.sibling == NONE):
            chosen, least = slot, gain
    owner[chosen], nodes[plan.summed].slot = plan.summed, chosen


@jit(internal=True, allocates=False)
def allow(nodes: Array, node: int, interactions: Array, plan: Any, allowed: Array) -> None:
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
            bits = mix(_U(nodes[node].seed) + STRIDE * _U(j + 1))
            allowed[j] = below(bits, remaining) < wanted
            wanted, remaining = wanted - allowed[j], remaining - 1
