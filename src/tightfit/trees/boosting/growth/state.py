"""What the threads that grow boosted trees have in common.

Sums are pairs of integers, so they are exact in any order. The first is the gradient. The second,
called `packed`, has the Hessian in its high bits and the count of rows in its low `count_bits`.
Gains and values are in the same integer units.

The work is cut into shares. Share s owns every n-th stripe of rows and every n-th group of
fields, from the s-th on. A passive row follows the splits and gets its score, but has no say in
the tree: it is there to validate on, or is left out of this round's sample.
"""

from typing import Any, NamedTuple

import numpy as np

from tightfit.core.types import Array

STRIPE = 1024
CODES = 256
# Gradients and Hessians sum to less than 2 to this power, which leaves room for their rounding.
SUM_BITS = 50
NONE = -1
# What the shares do next.
DIFFERENTIATE, QUANTISE, ROWS, COLUMNS = range(4)


def _record(whole: str, real: str = "", *others: tuple[Any, ...]) -> np.dtype[np.void]:
    kinds = [(name, "i8") for name in whole.split()] + [(name, "f8") for name in real.split()]
    return np.dtype([*kinds, *others], align=True)


# Column `index` has `n_bins` bins and then one for missing values, from `first_word` on in a
# histogram. If it shares its `field`, it adds `stride` times one of its `n_codes` codes to the
# field's. In a sparse table, `zero` is the code of the cells that have no entry.
COLUMN = _record("index n_bins first_word is_categorical direction field stride n_codes zero")

# Monotonic constraints hold `value` between `low` and `high`. The best split found has a `gain`,
# a `column` with its `direction`, a `last_bin` on the left, the left side's sums, and a side for
# each code. In a complete tree, `value` and `hessian` are in the loss's own units, and a leaf adds
# `step` to its rows' scores.
NODE = _record(
    "seed parent left depth gradient packed slot "
    "column direction last_bin left_gradient left_packed",
    "value low high gain hessian step",
    ("goes_right", "u1", CODES),
)

# The settings, and the step in hand: node `splitting` hands its rows to its children, the
# histogram of `summed` is added up, and that of its `sibling` follows by subtraction. A node whose
# parent has no histogram is `waiting` for a step of its own. The threads stop when `n_trees`
# reaches `last_tree`, and with `sets_steps` also to let Python set the leaves' steps. A
# `first_order` tree takes each row's weight for its Hessian.
PLAN = _record(
    "kind first_order n_training scored sets_steps random_cuts best_first limits_columns "
    "max_leaves max_depth max_distinct min_count min_split "
    "n_shares count_bits rows_per_sum rows_to_keep "
    "n_trees last_tree n_kept step splitting summed sibling waiting by_rows n_nodes n_open",
    "parameter unit learning_rate row_fraction column_fraction "
    "row_hessian penalty least_hessian least_share least_decrease "
    "gradient_scale hessian_scale min_hessian min_gain l2 smoothing",
    ("seed", "u8"),
)


class BinnedTable(NamedTuple):
    """The codes of each column, and of each row's fields. A field is one byte for some columns.

    Field f has columns[first_column[f] : first_column[f + 1]]. Its sums, and then those of the
    columns that share it, fill the words field_word[f] … field_word[f + 1] − 1 of a histogram.
    Group g has the fields groups[g] … groups[g + 1] − 1.
    """

    by_column: Array
    by_row: Array
    columns: Array
    first_column: Array
    field_word: Array
    groups: Array


class SparseTable(NamedTuple):
    """Each row's entries as words of a histogram, and each column's as rows and codes.

    It takes the place of `by_row`, and each share writes the column in hand into `by_column`.
    """

    row_start: Array
    word: Array
    column_start: Array
    row: Array
    code: Array


class ScoredRows(NamedTuple):
    """The training rows, and then the validation rows. Equal weights fill only one stripe.

    `scores` and `probabilities` have a row for each output. `derivatives` holds each training row's
    weighted gradient and Hessian, until `pairs`, the same memory, gets them as integers. For each
    stripe, `totals` has the sums of |gradient|, the Hessian, the training loss and the validation
    loss. `rank` is empty, or for sampling has each training row's place in the canonical order.
    """

    y: Array
    weight: Array
    scores: Array
    probabilities: Array
    derivatives: Array
    pairs: Array
    totals: Array
    rank: Array
    is_passive: Array


class RowPartition(NamedTuple):
    """In share s, a node has the rows order[s, depth % 2, bounds[s, node, 0] : bounds[s, node, 1]].

    The next two bounds are those of its passive rows.
    """

    order: Array
    bounds: Array


class GrowthState(NamedTuple):
    """The tree so far. `open_nodes` lists the leaves that have a split to offer.

    Histogram h belongs to node owner[h]; `partial` has one more for each share, and `unkept` one
    group of columns of a node that owns none. Share s searches
    on candidates[2s] and candidates[2s + 1], its copies of `summed` and `sibling`, among the
    columns that `allowed` marks for each. Complete trees are `kept` until Python takes them: tree
    t begins at start[t], and losses[t] is the training and validation loss before it.
    """

    plan: Array
    nodes: Array
    open_nodes: Array
    histograms: Array
    owner: Array
    partial: Array
    unkept: Array
    candidates: Array
    allowed: Array
    kept: Array
    start: Array
    losses: Array
