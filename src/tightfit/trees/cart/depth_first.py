"""The compiled loop that grows a tree depth first, a bounded amount of work at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.trees.binning import threshold_between
from tightfit.trees.cart.histogram import FIRST_SUM, WEIGHT, ColumnHistogram, NodeRows, clear, fill
from tightfit.trees.cart.node_sums import Sample, gather_counts, gather_labels, gather_targets
from tightfit.trees.cart.splitter import SplitBuffers, SplitCriterion, cut_categories, cut_numbers
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, SUBSET_WORDS

# Rows times columns between two chances to answer Ctrl-C.
WORK_PER_CALL = 1 << 22
# Gains that differ by less than this share of the node's impurity are equal.
TIE = 1e-11
SMALL_NODE = 32
PENDING, NODES, SUBSETS, CONSTANT = range(4)


class Columns(NamedTuple):
    """The fields of `BinnedColumns`, after a transposed copy of its codes."""

    by_row: Array
    codes: Array
    n_bins: Array
    is_categorical: Array
    start: Array
    low: Array
    high: Array


class CartLimits(NamedTuple):
    """The criterion and the limits on size, as plain numbers."""

    logarithmic: bool
    max_depth: int
    max_features: int
    split_count: float
    leaf_count: float
    leaf_weight: float
    least_gain: float


class TreeBuffers(NamedTuple):
    """A tree being grown.

    `pending` is a stack of (node, first row, row after the last, depth, constant columns). Rows
    are places in `rows`, and the columns known to be constant in a node lead `features`.
    `sizes` counts what is PENDING, the NODES, the SUBSETS, and this node's CONSTANT columns.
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
    random: Array


@jit(allocates=False)
def advance(
    tree: TreeBuffers,
    columns: Columns,
    categorical: Array | None,
    sample: Sample,
    label: Array | None,
    targets: Array | None,
    limits: CartLimits,
    node: NodeRows,
    histogram: ColumnHistogram,
    search: SplitBuffers,
) -> None:
    """Work on pending nodes until none is left, or it is time to look up.

    One of `label` and `targets` (a row per target) is None, as is `categorical` if no column is.
    Numba does not compile the branches that an argument of None rules out.
    """
    work, counting, classifying = 0, limits.leaf_count > 1, label is not None
    while tree.sizes[PENDING] > 0 and work < WORK_PER_CALL:
        tree.sizes[PENDING] -= 1
        task = tree.pending[tree.sizes[PENDING]]
        at, first, stop, depth = task[0], task[1], task[2], task[3]
        rows, value, tree.sizes[CONSTANT] = tree.rows[first:stop], tree.value[at], task[4]
        count = gather_counts(sample, rows, node, counting)
        if label is not None:
            n_sums, impurity = gather_labels(sample, label, rows, node, value, limits.logarithmic)
        if targets is not None:
            n_sums, impurity = gather_targets(
                sample, targets, rows, node, value, limits.logarithmic
            )
        tree.impurity[at], tree.weight[at], tree.count[at] = impurity, node.total[WEIGHT], count
        tree.left[at] = tree.feature[at] = tree.threshold[at] = tree.rule[at] = 0
        if impurity <= 0 or depth >= limits.max_depth or count < limits.split_count:
            continue
        criterion = SplitCriterion(
            np.uint64(FIRST_SUM + n_sums),
            classifying and n_sums == 2,
            limits.logarithmic,
            limits.logarithmic and not classifying,
            limits.leaf_count if counting else 0.0,
            limits.leaf_weight,
            TIE * impurity * node.total[WEIGHT],
        )
        work += len(rows) * limits.max_features
        below = _choose_split(
            tree, at, columns, categorical, rows, limits, criterion, node, histogram, search
        )
        if below >= 0:
            middle = first + _partition(tree, at, below, columns, rows, node.code, search.subset)
            add_children(tree, at, first, middle, stop, depth + 1)


@jit(internal=True, allocates=False)
def _choose_split(
    tree: TreeBuffers,
    at: int,
    columns: Columns,
    categorical: Array | None,
    rows: Array,
    limits: CartLimits,
    criterion: SplitCriterion,
    node: NodeRows,
    histogram: ColumnHistogram,
    search: SplitBuffers,
) -> int:
    """Record the best split of `max_features` random columns that vary in this node.

    Returns the last bin that goes left, or −1 if there is no split.
    """
    best, varying = -math.inf, 0
    # A literal zero would have `threshold_between` compiled a second time.
    zero: Any = np.int64(0)
    chosen = below = above = rule = zero
    for drawn in range(tree.sizes[CONSTANT], len(tree.features)):
        if varying == limits.max_features:
            break
        j = draw_feature(tree.features, drawn, tree.random)
        missing_bin, sums = columns.n_bins[j], histogram.sums
        _fetch(columns, j, rows, node.code)
        found = fill(
            histogram, node, len(rows), missing_bin + 1, criterion.width, criterion.least_count > 0
        )
        occupied = histogram.occupied[:found]
        varying += found > 1
        if found == 1:
            known = tree.sizes[CONSTANT]
            tree.features[drawn], tree.features[known] = tree.features[known], j
            tree.sizes[CONSTANT] += 1
        elif categorical is not None and categorical[j]:
            best, improved = cut_categories(
                sums, occupied, missing_bin, node.total, criterion, best, search
            )
            if improved:
                chosen, rule = (
                    j,
                    BY_CATEGORY | MISSING_LEFT * _has(search.subset, np.uint32(missing_bin)),
                )
        else:
            best, low, high, gaps = cut_numbers(
                sums, occupied, missing_bin, node.total, criterion, best, search
            )
            if low >= 0:
                chosen, below, above, rule = j, low, high, MISSING_LEFT * gaps
        clear(histogram, found, criterion.width)
    if not best + criterion.tie >= limits.least_gain:
        return -1
    tree.feature[at], tree.rule[at] = chosen, rule
    if categorical is not None and rule & BY_CATEGORY:
        tree.threshold[at] = tree.sizes[SUBSETS]
        for word in range(SUBSET_WORDS):
            tree.subsets[tree.sizes[SUBSETS], word] = search.subset[word]
        tree.sizes[SUBSETS] += 1
    else:
        tree.threshold[at] = threshold_between(columns, chosen, below, above)
    return int(below)


@jit(internal=True, allocates=False)
def draw_feature(features: Array, drawn: int, random: Array) -> int:
    """One step of a Fisher-Yates shuffle, driven by a linear congruential generator's top bits."""
    random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    scaled = (random[0] >> np.uint64(32)) * np.uint64(len(features) - drawn)
    other = drawn + np.int64(scaled >> np.uint64(32))
    features[drawn], features[other] = features[other], features[drawn]
    return int(features[drawn])


@jit(internal=True, allocates=False)
def _has(subset: Array, code: Any) -> Any:
    code = np.uint64(code)
    return (subset[code >> np.uint64(6)] >> (code & np.uint64(63))) & np.uint64(1) != 0


@jit(internal=True, allocates=False)
def _fetch(columns: Columns, j: int, rows: Array, code: Array) -> None:
    """Copy the rows' codes side by side. In a loop of their own the cache misses overlap."""
    # A small node's rows lie far apart in a column, but each row's own codes stay in the cache.
    if len(rows) * SMALL_NODE < len(columns.by_row):
        for i in range(len(rows)):
            code[i] = columns.by_row[rows[i], np.uint64(j)]
    else:
        for i in range(len(rows)):
            code[i] = columns.codes[np.uint64(j), rows[i]]


@jit(internal=True, allocates=False)
def _partition(
    tree: TreeBuffers,
    at: int,
    below: int,
    columns: Columns,
    rows: Array,
    code: Array,
    subset: Array,
) -> int:
    """Put the rows that go left first, keeping their order, and return how many they are."""
    j = int(np.int64(tree.feature[at]))
    left_missing_bin = columns.n_bins[j] if tree.rule[at] & MISSING_LEFT else -1
    _fetch(columns, j, rows, code)
    by_category, n_left = tree.rule[at] & BY_CATEGORY, 0
    # Each code gives way to a running count, so that no store's address waits for a comparison.
    for i in range(len(rows)):
        left = (
            _has(subset, code[i])
            if by_category
            else (code[i] <= below) | (code[i] == left_missing_bin)
        )
        code[i] = n_left
        n_left += left
    for i in range(len(rows)):
        rows[code[i]] = tree.spare_rows[np.uint64(i - code[i])] = rows[i]
    for i in range(len(rows) - n_left):
        rows[np.uint64(n_left + i)] = tree.spare_rows[i]
    return n_left


@jit(internal=True, allocates=False)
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
