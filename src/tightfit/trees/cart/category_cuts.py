"""The best way to divide one column's categories in two."""

import math

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.cart.histogram import COUNT, FIRST_SUM, WEIGHT, NodeRows
from tightfit.trees.cart.sorted_rows import MedianBuffers, cut_sorted
from tightfit.trees.cart.splitter import (
    SplitBuffers,
    SplitCriterion,
    is_heavier,
    scan,
    sort_by_mean,
)
from tightfit.trees.categories import reliability, write_subset

# Categories are ordered by the share of each of at most this many classes or targets.
_MOST_ORDERINGS = 8
# Among more categories than this, the best set gains much by chance alone.
_FEW_CATEGORIES = 32


@jit(internal=True, allocates=False)
def cut_categories(
    sums: Array,
    occupied: Array,
    missing_bin: int,
    node: NodeRows,
    criterion: SplitCriterion,
    medians: MedianBuffers | None,
    best: float,
    search: SplitBuffers,
    subset: Array,
) -> tuple[float, int, int, bool]:
    """(gain, rule, words written to `subset`, whether the column may be more than noise).

    The rule is 0 unless the cut beats `best`. For two classes or one target, the best set is a cut
    of the categories sorted by their mean.
    """
    compile_small()
    order, total, width = search.order[: len(occupied)], node.total, int(np.int64(criterion.width))
    rule, n_words, informative = 0, 0, False
    for k in range(1 if criterion.two_classes else min(width - FIRST_SUM, _MOST_ORDERINGS)):
        weights, amounts, credit = sums[::width], sums[FIRST_SUM + k :: width], 1.0
        if missing_bin > _FEW_CATEGORIES:
            credit = _credit(node, k, weights, amounts, search.amount)
        informative |= credit > 0
        if credit == 0 and best >= 0:
            continue
        sort_by_mean(occupied, weights, amounts, search.keys, order)
        gain, place, left_weight = scan(sums, order, total, criterion, -math.inf, search.left)
        heavier = is_heavier(left_weight, total)
        if medians is not None:
            gain, last_left, _, heavier = cut_sorted(
                order, missing_bin + 1, node, criterion, -math.inf, medians.sorting, medians
            )
            place = len(order) - 1
            while place >= 0 and order[place] != last_left:
                place -= 1
        if place >= 0 and credit * gain > best + criterion.tie:
            best, goes_left = credit * gain, search.keys
            # Categories that are absent here follow the missing values, or else the heavier side.
            goes_left[missing_bin] = heavier
            for i in range(len(order)):
                goes_left[order[i]] = i <= place
            missing_left = goes_left[missing_bin] > 0
            rule, n_words = write_subset(occupied, goes_left, missing_left, missing_bin, subset)
    return best, rule, n_words, informative


@jit(internal=True, allocates=False)
def _credit(node: NodeRows, k: int, weights: Array, amounts: Array, amount: Array) -> float:
    """The share of a gain on class or target k that new rows can be expected to see."""
    compile_small()
    n_rows, mean = int(node.total[COUNT]), node.total[FIRST_SUM + k] / node.total[WEIGHT]
    for i in range(n_rows):
        of_class = node.amount[0, i] * (node.slot[i] == FIRST_SUM + k)
        amount[i] = node.amount[k, i] if len(node.amount) > 1 else of_class
    return reliability(node.code[:n_rows], node.weight, amount, weights, amounts, mean)
