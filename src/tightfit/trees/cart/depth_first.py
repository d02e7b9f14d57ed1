"""The compiled loop that grows a tree depth first, a bounded amount of work at a time.

The steps that run once for each column are inlined. As calls they make a forest a quarter slower.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.types import Array
from tightfit.trees.binning import BinnedColumns, threshold_between
from tightfit.trees.cart.category_cuts import cut_categories
from tightfit.trees.cart.histogram import (
    COUNT,
    DIRECTION,
    FIRST_SUM,
    WEIGHT,
    BinSums,
    NodeRows,
    clear,
    fill,
    gather_labels,
    gather_targets,
    list_codes,
)
from tightfit.trees.cart.random_cuts import (
    between_bins,
    cut_categories_at_random,
    cut_rows_at_random,
)
from tightfit.trees.cart.sorted_rows import (
    MedianBuffers,
    SortBuffers,
    cut_sorted,
    gather_medians,
    sorting_pays,
)
from tightfit.trees.cart.splitter import SplitBuffers, SplitCriterion, cut_numbers
from tightfit.trees.categories import in_subset
from tightfit.trees.nodes import MISSING_LEFT

# Rows times columns between two chances to answer Ctrl-C.
WORK_PER_CALL = 1 << 22
# Gains that differ by less than this share of the node's impurity are equal.
TIE = 1e-11
PENDING, NODES, SUBSETS, CONSTANT = range(4)
# A literal zero would have the functions that it is passed to compiled a second time.
_ZERO: Any = np.int64(0)


class CartLimits(NamedTuple):
    """The criterion and the limits on size, as plain numbers.

    `subset_words` is the most room that one set of categories can take.
    """

    logarithmic: bool
    needs_positive_sums: bool
    random_cuts: bool
    max_depth: int
    max_features: int
    split_count: float
    leaf_count: float
    subset_words: int
    leaf_weight: float = 0.0
    least_gain: float = 0.0


class TreeBuffers(NamedTuple):
    """A tree being grown.

    `pending` is a stack of (node, first row, row after the last, depth, constant columns). Rows
    are places in `rows`, and the columns known to be constant in a node lead `features`.
    `sizes` counts what is PENDING, the NODES, the words of SUBSETS, and the CONSTANT columns.
    `direction` has the DIRECTION of each column of X.
    """

    left: Array
    feature: Array
    threshold: Array
    rule: Array
    subsets: Array
    value: Array
    impurity: Array
    weight: Array
    count: Array  # type: ignore[assignment]
    rows: Array
    spare_rows: Array
    pending: Array
    sizes: Array
    features: Array
    direction: Array
    random: Array


class ColumnCodes(NamedTuple):
    """Stands for a table's `codes`. One is empty, so that the kernels compile once for both."""

    narrow: Array
    wide: Array

    @classmethod
    def of(cls, codes: Array) -> "ColumnCodes":
        empty = (np.empty((0, 0), kind) for kind in (np.uint8, np.uint32))
        return cls(*(codes if codes.dtype == one.dtype else one for one in empty))


@jit(allocates=False)
def advance(  # noqa: C901
    tree: TreeBuffers,
    columns: BinnedColumns,
    categorical: Array | None,
    sorting: SortBuffers | None,
    weight: Array,
    label: Array | None,
    targets: Array | None,
    medians: MedianBuffers | None,
    limits: CartLimits,
    node: NodeRows,
    histogram: BinSums,
    search: SplitBuffers,
) -> None:
    """Work on pending nodes until none is left, `subsets` is full, or Ctrl-C is due a chance.

    A node takes the best split of `max_features` random columns that vary in it. One of `label` and
    `targets` (a row per target) is None, and so is whatever else is not needed. Numba does not
    compile the branches that an argument of None rules out. It does optimise a function once more
    in each caller, so the loop over the columns stands here.
    """
    work = _ZERO
    while _has_work(tree, limits, work):
        at, first, stop, depth = next_node(tree)
        rows, subset = tree.rows[first:stop], tree.subsets[tree.sizes[SUBSETS] :]
        criterion = write_leaf(tree, at, rows, weight, label, targets, medians, limits, node)
        if not may_split(tree, at, depth, limits):
            continue
        work += len(rows) * limits.max_features
        best, varying, sums, counting = -math.inf, 0, histogram.sums, criterion.least_count > 0
        chosen = last_left = first_right = rule = n_words = _ZERO
        for drawn in range(tree.sizes[CONSTANT], len(tree.features)):
            if varying == limits.max_features or is_perfect(best, criterion.tie):
                break
            j = draw_feature(tree.features, drawn, tree.random)
            missing_bin, node.total[DIRECTION] = columns.n_bins[j], tree.direction[j]
            _fetch(columns, j, rows, node.code)
            is_categorical, low = categorical is not None and categorical[j], -1
            if (
                sorting is not None
                and not is_categorical
                and (medians is not None or sorting_pays(node, missing_bin, criterion))
            ):
                found = list_codes(histogram, node.code[: len(rows)], missing_bin + 1)
                occupied = histogram.occupied[:found]
                best, low, high, missing_left = cut_sorted(
                    occupied, missing_bin, node, criterion, best, sorting, medians
                )
            else:
                found = fill(histogram, node, len(rows), missing_bin + 1, criterion.width, counting)
                occupied = histogram.occupied[:found]
                if categorical is not None and is_categorical and found > 1:
                    best, its_rule, its_words, informative = cut_categories(
                        sums, occupied, missing_bin, node, criterion, medians, best, search, subset
                    )
                    # A column of identifiers uses up no draw, and so is split as a last resort.
                    varying -= not informative
                    if its_rule:
                        chosen, rule, n_words = j, its_rule, its_words
                elif found > 1:
                    best, low, high, missing_left = cut_numbers(
                        sums, occupied, missing_bin, node.total, criterion, best, search
                    )
                clear(histogram, found, criterion.width)
            if low >= 0:
                chosen, last_left, first_right = j, low, high
                rule, n_words = MISSING_LEFT * missing_left, _ZERO
            varying += found > 1
            set_aside(tree, drawn, found == 1)
        if best + criterion.tie >= limits.least_gain:
            tree.feature[at], tree.rule[at] = chosen, rule
            tree.threshold[at] = threshold_between(columns, chosen, last_left, first_right)
            n_left = _partition(tree, at, last_left, n_words, columns, categorical, rows, node.code)
            add_children(tree, at, first, first + n_left, stop, depth + 1)


@jit(allocates=False)
def advance_at_random(
    tree: TreeBuffers,
    columns: BinnedColumns,
    categorical: Array | None,
    weight: Array,
    label: Array | None,
    targets: Array | None,
    medians: MedianBuffers | None,
    limits: CartLimits,
    node: NodeRows,
    histogram: BinSums,
    search: SplitBuffers,
) -> None:
    """As `advance`, with one random cut of each column."""
    work, random = _ZERO, tree.random
    while _has_work(tree, limits, work):
        at, first, stop, depth = next_node(tree)
        rows, subset = tree.rows[first:stop], tree.subsets[tree.sizes[SUBSETS] :]
        criterion = write_leaf(tree, at, rows, weight, label, targets, medians, limits, node)
        if not may_split(tree, at, depth, limits):
            continue
        work += len(rows) * limits.max_features
        best, varying, threshold = -math.inf, 0, 0.0
        chosen = rule = n_words = _ZERO
        for drawn in range(tree.sizes[CONSTANT], len(tree.features)):
            if varying == limits.max_features or is_perfect(best, criterion.tie):
                break
            j = draw_feature(tree.features, drawn, random)
            missing_bin, node.total[DIRECTION] = columns.n_bins[j], tree.direction[j]
            _fetch(columns, j, rows, node.code)
            if categorical is not None and categorical[j]:
                best, its_rule, its_words, varies = cut_categories_at_random(
                    missing_bin, node, criterion, medians, best, histogram, search, random, subset
                )
                if its_rule:
                    chosen, rule, n_words = j, its_rule, its_words
            else:
                gain, its_threshold, missing_left = cut_rows_at_random(
                    columns, j, node, criterion, medians, search, random
                )
                varies = not math.isnan(its_threshold)
                if gain > best + criterion.tie:
                    best, chosen, threshold = gain, j, its_threshold
                    rule, n_words = MISSING_LEFT * missing_left, _ZERO
            varying += varies
            set_aside(tree, drawn, not varies)
        if best + criterion.tie >= limits.least_gain:
            tree.feature[at], tree.rule[at] = chosen, rule
            last_left, tree.threshold[at] = between_bins(columns, chosen, threshold)
            n_left = _partition(tree, at, last_left, n_words, columns, categorical, rows, node.code)
            add_children(tree, at, first, first + n_left, stop, depth + 1)


@jit(internal=True, allocates=False, inline=True)
def _has_work(tree: TreeBuffers, limits: CartLimits, work: int) -> bool:
    has_room = tree.sizes[SUBSETS] + limits.subset_words <= len(tree.subsets)
    return bool(has_room & (tree.sizes[PENDING] > 0) & (work < WORK_PER_CALL))


@jit(internal=True, allocates=False, inline=True)
def next_node(tree: TreeBuffers) -> tuple[int, int, int, int]:
    """Take the latest pending node: its number, its first row, its stop and its depth."""
    tree.sizes[PENDING] -= 1
    task = tree.pending[tree.sizes[PENDING]]
    tree.sizes[CONSTANT] = task[4]
    return task[0], task[1], task[2], task[3]


@jit(internal=True, allocates=False, inline=True)
def write_leaf(
    tree: TreeBuffers,
    at: int,
    rows: Array,
    weight: Array,
    label: Array | None,
    targets: Array | None,
    medians: MedianBuffers | None,
    limits: CartLimits,
    node: NodeRows,
) -> SplitCriterion:
    """Gather the rows into `node`, and make them a leaf. Returns what would judge its cuts."""
    value, classifying = tree.value[at], label is not None
    count = node.total[COUNT] = len(rows)
    if label is not None:
        n_sums, impurity = gather_labels(weight, label, rows, node, value, limits.logarithmic)
    if targets is not None:
        n_sums, impurity = gather_targets(weight, targets, rows, node, value, limits.logarithmic)
    if medians is not None:
        impurity = gather_medians(targets, rows, node, value, medians)
    tree.impurity[at], tree.weight[at], tree.count[at] = impurity, node.total[WEIGHT], count
    tree.left[at] = tree.feature[at] = tree.threshold[at] = tree.rule[at] = 0
    return SplitCriterion(
        np.uint64(FIRST_SUM + n_sums),
        classifying and n_sums == 2,
        limits.logarithmic,
        limits.needs_positive_sums,
        limits.leaf_count if limits.leaf_count > 1 else 0.0,
        limits.leaf_weight,
        TIE * impurity * node.total[WEIGHT],
    )


@jit(internal=True, allocates=False, inline=True)
def may_split(tree: TreeBuffers, at: int, depth: int, limits: CartLimits) -> bool:
    large = tree.count[at] >= limits.split_count
    return bool(tree.impurity[at] > 0 and depth < limits.max_depth and large)


@jit(internal=True, allocates=False, inline=True)
def draw_feature(features: Array, drawn: int, random: Array) -> int:
    """One step of a Fisher-Yates shuffle."""
    random[0] += STRIDE
    other = drawn + below(mix(random[0]), len(features) - drawn)
    features[drawn], features[other] = features[other], features[drawn]
    return int(features[drawn])


@jit(internal=True, allocates=False, inline=True)
def is_perfect(gain: float, tie: float) -> bool:
    """Whether a cut leaves no impurity, so that no other can beat it."""
    return gain >= tie * (1 / TIE - 1)


@jit(internal=True, allocates=False, inline=True)
def set_aside(tree: TreeBuffers, drawn: int, constant: bool) -> None:
    if constant:
        known = tree.sizes[CONSTANT]
        tree.features[drawn], tree.features[known] = tree.features[known], tree.features[drawn]
        tree.sizes[CONSTANT] += 1


@jit(internal=True, allocates=False, inline=True)
def _fetch(columns: BinnedColumns, j: int, rows: Array, code: Array) -> None:
    """Copy the rows' codes side by side. In a loop of their own the cache misses overlap."""
    if len(columns.codes.wide):
        for i in range(len(rows)):
            code[i] = columns.codes.wide[np.uint64(j), rows[i]]
    else:
        for i in range(len(rows)):
            code[i] = columns.codes.narrow[np.uint64(j), rows[i]]


@jit(internal=True, allocates=False, inline=True)
def _partition(
    tree: TreeBuffers,
    at: int,
    last_left: int,
    n_words: int,
    columns: BinnedColumns,
    categorical: Array | None,
    rows: Array,
    code: Array,
) -> int:
    """Put the rows that go left first, keeping their order, and return how many they are.

    A set of categories takes `n_words`, which follow those of the earlier sets.
    """
    j: Any = np.int64(tree.feature[at])
    left_missing_bin = columns.n_bins[j] if tree.rule[at] & MISSING_LEFT else -1
    _fetch(columns, j, rows, code)
    if categorical is not None and n_words:
        tree.threshold[at] = first = np.uint64(tree.sizes[SUBSETS])
        tree.sizes[SUBSETS] += n_words
        # The codes become sides, which the loops below treat as two bins.
        last_left, left_missing_bin = 0, -1
        for i in range(len(rows)):
            code[i] = not in_subset(tree.subsets, first, tree.rule[at], np.uint64(code[i]))
    n_left = 0
    # Each code gives way to a running count, so that no store's address waits for a comparison.
    for i in range(len(rows)):
        left = (code[i] <= last_left) | (code[i] == left_missing_bin)
        code[i] = n_left
        n_left += left
    for i in range(len(rows)):
        rows[code[i]] = tree.spare_rows[np.uint64(i - code[i])] = rows[i]
    for i in range(len(rows) - n_left):
        rows[np.uint64(n_left + i)] = tree.spare_rows[i]
    return n_left


@jit(internal=True, allocates=False, inline=True)
def add_children(
    tree: TreeBuffers, at: int, first: int, middle: int, stop: int, depth: int
) -> None:
    left = tree.left[at] = tree.sizes[NODES]
    later, sooner = tree.pending[tree.sizes[PENDING]], tree.pending[tree.sizes[PENDING] + 1]
    later[0], later[1], later[2], later[3] = left + 1, middle, stop, depth
    sooner[0], sooner[1], sooner[2], sooner[3] = left, first, middle, depth
    later[4] = sooner[4] = tree.sizes[CONSTANT]
    tree.sizes[NODES] += 2
    tree.sizes[PENDING] += 2
