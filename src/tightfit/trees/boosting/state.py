"""What the threads that grow one boosted tree have in common.

Sums are pairs of integers, so they are exact in any order. The first is the gradient. The second,
called `packed`, has the Hessian in its high bits and the count of rows in its low `count_bits`.
Gains and values are in the same integer units.

The work is cut into shares. Share s owns every n-th stripe of rows and every n-th group of
columns, from the s-th on.
"""

from typing import Any, NamedTuple

import numpy as np

from tightfit.core.types import Array

STRIPE = 2048
CODES = 256
# One load fetches this many of a row's codes, so `by_row` ends in as many spare bytes.
WORD_CODES = 8
NONE = -1
# What the shares do next.
QUANTISE, ROWS, COLUMNS = 0, 1, 2


def _record(whole: str, real: str, other: tuple[Any, ...]) -> np.dtype[np.void]:
    kinds = [(name, "i8") for name in whole.split()] + [(name, "f8") for name in real.split()]
    return np.dtype([*kinds, other], align=True)


# Monotonic constraints hold `value` between `low` and `high`. The best split found has a `gain`,
# a `column`, a `last_bin` on the left, the left side's sums, and a side for each code.
NODE = _record(
    "parent left depth gradient packed slot column last_bin left_gradient left_packed",
    "value low high gain",
    ("goes_right", "u1", CODES),
)

# The limits on a tree, and the step in hand: node `splitting` hands its rows to its children, the
# histogram of `summed` is added up, and that of its `sibling` follows by subtraction. A node whose
# parent's histogram is gone is `waiting` for a step of its own.
PLAN = _record(
    "max_leaves max_depth max_distinct min_count count_bits rows_per_sum best_first "
    "step splitting summed sibling waiting by_rows n_nodes n_open",
    "gradient_scale hessian_scale min_hessian l2 smoothing column_fraction",
    ("seed", "u8"),
)


class BinnedTable(NamedTuple):
    """The binned rows in both layouts, and what is known of each column.

    Column j's sums fill words first_word[j] … first_word[j + 1] − 1 of a histogram, the missing
    bin last. Group g has the columns groups[g] … groups[g + 1] − 1.
    """

    by_column: Array
    by_row: Array
    first_word: Array
    groups: Array
    is_categorical: Array
    direction: Array


class RowPartition(NamedTuple):
    """In share s, a node has the rows order[s, bounds[node, s, 0] : bounds[node, s, 1]].

    `derivatives` holds each row's gradient and Hessian, until `pairs`, the same memory, gets them
    as integers. An empty `weight` means ones.
    """

    derivatives: Array
    pairs: Array
    weight: Array
    order: Array
    spare: Array
    bounds: Array


class GrowthState(NamedTuple):
    """The tree so far. `open_nodes` lists the leaves that have a split to offer.

    Histogram h belongs to node owner[h]; `partial` has one more for each share. Share s searches
    on candidates[2s] and candidates[2s + 1], its copies of `summed` and `sibling`, among the
    columns that `allowed` marks for each.
    """

    plan: Array
    nodes: Array
    open_nodes: Array
    histograms: Array
    owner: Array
    partial: Array
    candidates: Array
    allowed: Array
