"""The arrays in which boosted trees grow, and the trees that come out of them."""

import math
import time
from numbers import Integral
from typing import Any

import numpy as np

from tightfit.core.memory import require_memory
from tightfit.core.parameters import refuse
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.trees.binning import BinnedColumns, thresholds_after
from tightfit.trees.boosting import state
from tightfit.trees.boosting.parallel_grower import grow_together, new_counters
from tightfit.trees.boosting.splitter import CATEGORY_SUPPORT, SCRATCH_WORDS
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees, make_trees

# With less to do than this, a share costs more than it saves.
_ENTRIES_PER_SHARE = 60_000
# Past this, a histogram for each share falls out of the cache, and shares take columns instead.
_PARTIAL_WORDS = 1 << 16
_HISTOGRAM_BYTES = 1 << 28
_MOST_HISTOGRAMS = 256
# The least Hessian in a leaf, as a share of a typical row's weight.
_MIN_HESSIAN = 1e-3
_DISTINCT_COLUMNS = {"no_interactions": 1, "pairwise": 2}


class HistogramGrower:
    """Grows tree after tree on the same rows, within the limits that `model` sets."""

    def __init__(self, model: Any, bins: BinnedColumns, weight: Array, workers: Workers) -> None:
        n_columns, n_rows = bins.codes.shape
        n_shares = max(1, min(workers.count, n_rows * n_columns // _ENTRIES_PER_SHARE))
        min_count, max_depth = (
            int(min(size or n_rows, n_rows)) for size in (model.min_samples_leaf, model.max_depth)
        )
        most_leaves = min(n_rows // min_count, 2 ** min(max_depth, 62))
        n_leaves = int(min(model.max_leaf_nodes or most_leaves, most_leaves))
        self.shares, self._bins, self._workers = range(n_shares), bins, workers
        self.table = _table(bins, _directions(model), n_shares, workers)
        self._l2 = float(model.l2_regularization)
        # Counted in the lightest rows, the least Hessian is what it would be for repeated rows.
        self._min_hessian = _MIN_HESSIAN * max(weight.min() / weight.mean(), 0.01)
        self.rows = _rows(weight, n_shares, 2 * n_leaves)
        categorical = np.flatnonzero(bins.is_categorical).tolist()
        self._bin_of_code = {j: np.arange(bins.n_bins[j] + 1) for j in categorical}
        self._growth = _growth(self.table, n_shares, n_leaves)
        size = SCRATCH_WORDS if self._bin_of_code else 0
        self._scratch = [np.empty(size, np.int64) if size else None for _ in self.shares]
        groups, max_distinct = _interactions(model.interaction_cst, n_columns)
        limited = max_distinct or len(groups) or model.max_features < 1
        self._interactions = groups if limited else None
        plan = self._plan = self._growth.plan[0]
        plan["max_leaves"], plan["best_first"] = n_leaves, n_leaves < most_leaves
        plan["max_depth"], plan["min_count"] = max_depth, min_count
        plan["max_distinct"], plan["column_fraction"] = max_distinct, model.max_features
        plan["count_bits"] = n_rows.bit_length()
        # Summing by rows costs each share a histogram to clear and to merge.
        n_words = self._growth.partial.shape[1]
        plan["rows_per_sum"] = n_shares * n_words // n_columns if n_words else n_rows

    def rebin(self, column: int, codes: Array, bin_of_code: Array) -> None:
        """Give a categorical column other bins."""
        by_column, self._bin_of_code[column] = self.table.by_column, bin_of_code
        by_column[column] = bin_of_code[codes]
        self.table.by_row[column : by_column.size : len(by_column)] = by_column[column]

    def grow(self, sizes: Array, row_hessian: float, seed: int) -> tuple[Array, Array]:
        """The nodes of a tree for `rows.derivatives`, and each node's Newton step.

        `sizes` has the weighted sums of |gradient| and of the Hessian.
        """
        plan = self._plan
        gradient_scale = _integer_scale(sizes[0], 61)
        hessian_scale = _integer_scale(sizes[1], 62 - int(plan["count_bits"]))
        plan["gradient_scale"], plan["hessian_scale"] = gradient_scale, hessian_scale
        plan["l2"] = min(self._l2 * hessian_scale, 1e100)
        plan["min_hessian"] = self._min_hessian * row_hessian * hessian_scale
        plan["smoothing"] = CATEGORY_SUPPORT * row_hessian * hessian_scale
        plan["step"], plan["seed"] = state.QUANTISE, seed
        counters = new_counters(len(self.shares))

        def join_in(share: int) -> None:
            extras = self._scratch[share], self._interactions
            while not grow_together(self.table, self.rows, self._growth, counters, share, *extras):
                self._workers.checkpoint()
                time.sleep(0)

        self._workers.map(join_in, self.shares)
        nodes = self._growth.nodes[: plan["n_nodes"]]
        enough_hessian = nodes["packed"] >> plan["count_bits"] >= plan["min_hessian"]
        return nodes, nodes["value"] * enough_hessian * hessian_scale / gradient_scale

    def members(self, node: int) -> Array:
        """The rows in a node of the latest tree."""
        parts = zip(self.rows.order, self.rows.bounds[node].tolist(), strict=True)
        return np.concatenate([order[first:stop] for order, (first, stop) in parts])

    def tree(self, nodes: Array, step: Array) -> Trees:
        """The nodes as a tree for raw values."""
        inner = np.flatnonzero(nodes["left"])
        column, last_bin = nodes["column"][inner], nodes["last_bin"][inner]
        goes_left, bins = nodes["goes_right"] == 0, self._bins
        feature, threshold, rule = np.zeros((3, len(nodes)))
        feature[inner], threshold[inner] = column, thresholds_after(bins, column, last_bin)
        rule[inner] = MISSING_LEFT * goes_left[inner, bins.n_bins[column]]
        subsets = bytearray()
        for node in inner[bins.is_categorical[column]]:
            threshold[node], rule[node] = len(subsets) // 8, rule[node] + BY_CATEGORY
            sides = goes_left[node, self._bin_of_code[nodes["column"][node]]]
            subsets += np.packbits(sides, bitorder="little").tobytes()
            subsets += bytes(-len(subsets) % 8)
        return make_trees(
            start=[0, len(nodes)],
            left=nodes["left"],
            feature=feature,
            threshold=threshold,
            rule=rule,
            subsets=np.frombuffer(subsets, "<u8"),
            value=step[:, None],
        )


def _integer_scale(total: float, bits: int) -> float:
    """The scale that takes `total` under 2**bits. The odd factor keeps 1.0 off the boundary."""
    return math.ldexp(1.0, min(bits - math.frexp(total * 1.0123)[1], 1000))


def _table(
    bins: BinnedColumns, direction: Array, n_shares: int, workers: Workers
) -> state.BinnedTable:
    n_columns, n_rows = bins.codes.shape
    padded = np.zeros(n_rows * n_columns + state.WORD_CODES, np.uint8)
    by_row = padded[: n_rows * n_columns].reshape(n_rows, n_columns)
    blocks = spans(n_rows, max(64, (1 << 18) // n_columns))
    workers.map(lambda rows: np.copyto(by_row[rows], bins.codes[:, rows].T), blocks)
    n_groups = min(n_columns, n_shares * math.ceil(n_columns / (n_shares * state.WORD_CODES)))
    return state.BinnedTable(
        by_column=bins.codes,
        by_row=padded,
        first_word=np.append(0, np.cumsum(2 * (bins.n_bins + 1))),
        groups=np.arange(n_groups + 1) * n_columns // n_groups,
        is_categorical=bins.is_categorical,
        direction=direction,
    )


def _rows(weight: Array, n_shares: int, n_nodes: int) -> state.RowPartition:
    derivatives = np.empty(2 * len(weight))
    room = n_shares, state.STRIPE * math.ceil(len(weight) / (n_shares * state.STRIPE))
    return state.RowPartition(
        derivatives=derivatives,
        pairs=derivatives.view(np.int64),
        weight=np.empty(0) if (weight == 1).all() else np.ascontiguousarray(weight),
        order=np.empty(room, np.uint32),
        spare=np.empty(room, np.uint32),
        bounds=np.empty((n_nodes, n_shares, 2), np.int64),
    )


def _growth(table: state.BinnedTable, n_shares: int, n_leaves: int) -> state.GrowthState:
    n_words = int(table.first_word[-1])
    n_slots = max(2, min(n_leaves, _MOST_HISTOGRAMS, _HISTOGRAM_BYTES // (8 * n_words)))
    needed = 8 * n_words * n_slots + 2 * n_leaves * state.NODE.itemsize
    require_memory(needed, "Growing a tree", "Lower max_leaf_nodes or max_bins.")
    by_rows = n_shares > 1 and n_words <= _PARTIAL_WORDS
    return state.GrowthState(
        plan=np.zeros(1, state.PLAN),
        nodes=np.zeros(2 * n_leaves, state.NODE),
        open_nodes=np.empty(n_leaves, np.int64),
        histograms=np.empty((n_slots, n_words), np.int64),
        owner=np.empty(n_slots, np.int64),
        partial=np.empty((n_shares, n_words * by_rows), np.int64),
        candidates=np.zeros(2 * n_shares, state.NODE),
        allowed=np.ones((2, len(table.by_column)), bool),
    )


def _directions(model: Any) -> Array:
    wanted, width = model.monotonic_cst, model.n_features_in_
    if wanted is None:
        return np.zeros(width, np.int64)
    if model.n_trees_per_iteration_ > 1:
        raise ValueError("monotonic_cst is not supported for multiclass classification.")
    if isinstance(wanted, dict):
        names = list(getattr(model, "feature_names_in_", ()))
        if unknown := [name for name in wanted if name not in names]:
            raise ValueError(f"monotonic_cst names {unknown}, which are not column names of X.")
        wanted = [wanted.get(name, 0) for name in names] or [0] * width
    direction = np.asarray(wanted)
    if direction.shape != (width,) or not np.isin(direction, (-1, 0, 1)).all():
        refuse("monotonic_cst", f"-1, 0 or 1 for each of X's {width} columns", model.monotonic_cst)
    if model.is_categorical_ is not None and direction[model.is_categorical_].any():
        raise ValueError("monotonic_cst cannot constrain a categorical column, which has no order.")
    return direction.astype(np.int64)


def _interactions(wanted: Any, width: int) -> tuple[Array, int]:
    """Groups of columns that may meet in a branch, or else a limit on a branch's columns."""
    if wanted is None or (isinstance(wanted, str) and wanted in _DISTINCT_COLUMNS):
        return np.zeros((0, width), bool), _DISTINCT_COLUMNS[wanted] if wanted else 0
    if not isinstance(wanted, list | tuple) or not all(
        isinstance(group, list | tuple | set | frozenset | range | np.ndarray)
        and all(isinstance(column, Integral) and column in range(width) for column in group)
        for group in wanted
    ):
        allowed = f"None, 'pairwise', 'no_interactions' or lists of positions below {width}"
        refuse("interaction_cst", allowed, wanted)
    groups = np.zeros((len(wanted) + 1, width), bool)
    for marks, group in zip(groups, wanted, strict=False):
        marks[[int(column) for column in group]] = True
    # The columns that are not named make one more group.
    groups[-1] = ~groups.any(axis=0)
    return groups, 0
