"""The arrays in which boosted trees grow, and the trees that come out of them."""

import math
import time
from collections.abc import Callable

import numpy as np

from tightfit.core.memory import require_memory
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.trees.binning import BinnedColumns, thresholds_after
from tightfit.trees.boosting.growth import state
from tightfit.trees.boosting.growth.parallel_grower import grow_together, new_counters
from tightfit.trees.boosting.growth.splitter import RANKING_WORDS
from tightfit.trees.boosting.growth.table import DenseCodes, SparseCodes
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees, make_trees

# With less to do than this, a share costs more than it saves.
_ENTRIES_PER_SHARE = 60_000
# Past this, a histogram for each share falls out of the cache, and shares take columns instead.
_PARTIAL_WORDS = 1 << 16
_HISTOGRAM_BYTES = 1 << 28
_MOST_HISTOGRAMS = 256
# Histograms that are out of the cache are kept only for nodes with this many rows for each bin.
_CACHED_BYTES, _ROWS_PER_BIN = 1 << 23, 4
_KEPT_NODES = 4096
OVERFLOW = "The loss's gradient overflowed. Lower learning_rate, or scale y and the weights."


class HistogramGrower:
    """Grows tree after tree on the same rows, as `plan` says.

    The training rows come first in `codes` and in `rows`.
    """

    def __init__(
        self,
        plan: Array,
        codes: DenseCodes | SparseCodes,
        rows: state.ScoredRows,
        direction: Array,
        interactions: Array | None,
        workers: Workers,
    ) -> None:
        self.plan, self.rows, self._workers = plan[0], rows, workers
        self._bins, self._feature, self.interactions = codes.bins, codes.feature, interactions
        n_rows, n_leaves = int(self.plan["n_training"]), int(self.plan["max_leaves"])
        work = n_rows * codes.row_size + 8 * codes.bins.n_bins.sum()
        n_shares = int(max(1, min(workers.count, work // _ENTRIES_PER_SHARE)))
        self.plan["n_shares"] = n_shares
        self._table, self._entries = codes.tables(direction, n_shares, workers)
        n_words = self._table.field_word[-1]
        row_size = self._table.by_row.shape[1] or codes.row_size
        # Summing by rows costs each share a histogram to clear and to merge.
        by_rows = n_shares > 1 and n_words <= _PARTIAL_WORDS
        self.plan["rows_per_sum"] = n_shares * n_words // row_size if by_rows else n_rows
        if self._entries:
            self.plan["rows_per_sum"], by_rows = -1, True
        elif 8 * n_words * n_leaves > _CACHED_BYTES:
            self.plan["rows_to_keep"] = _ROWS_PER_BIN * n_words // (2 * row_size)
        self._parts = new_partition(len(rows.y), n_shares, 2 * n_leaves)
        self._growth = _growth(self._table, plan, by_rows)
        categorical = np.flatnonzero(codes.bins.is_categorical).tolist()
        self._bin_of_code = {j: np.arange(codes.bins.n_bins[j] + 1) for j in categorical}
        ranks = categorical or interactions is not None
        self._rankings = [np.empty(RANKING_WORDS, int) if ranks else None for _ in range(n_shares)]
        self._trees: list[Trees] = []
        self._figures: list[Array] = []

    def rebin(self, column: int, codes: Array, bin_of_code: Array) -> None:
        """Give a categorical column other bins."""
        self._take_trees()
        table, self._bin_of_code[column] = self._table, bin_of_code
        field = table.columns["field"][table.columns["index"] == column][0]
        table.by_row[:, field] = table.by_column[column] = bin_of_code[codes]

    @property
    def capacity(self) -> int:
        """The most trees for one call of `grow`."""
        return len(self._growth.start) - 1

    def grow(self, n_trees: int, set_steps: Callable[[Array], None] | None = None) -> Array:
        """Add trees. Returns the summed training and validation loss before each, and at the end.

        A loss is up to date only between rounds. `set_steps` may edit the nodes of each tree.
        With no trees to add, it differentiates the loss afresh.
        """
        plan = self.plan
        if plan["n_kept"] + n_trees > self.capacity:
            self._take_trees()
        first, plan["step"] = int(plan["n_kept"]), plan["step"] if n_trees else state.DIFFERENTIATE
        plan["last_tree"], plan["sets_steps"] = plan["n_trees"] + n_trees, set_steps is not None
        self._run_threads()
        while set_steps and plan["n_nodes"]:
            set_steps(self._growth.nodes[: plan["n_nodes"]])
            self._run_threads()
        if plan["step"] != state.QUANTISE:
            raise ValueError(OVERFLOW)
        return self._growth.losses[first : first + n_trees + 1]

    def _run_threads(self) -> None:
        counters = new_counters(len(self._rankings))
        shared = self._table, self._entries, self.rows, self._parts, self._growth, counters

        def join_in(share: int) -> None:
            while not grow_together(*shared, share, self._rankings[share], self.interactions):
                self._workers.checkpoint()
                time.sleep(0)

        self._workers.map(join_in, range(len(self._rankings)))

    def members(self, leaf: int) -> Array:
        """The rows that shape a leaf of the latest tree."""
        order = self._parts.order[:, self._growth.nodes["depth"][leaf] & 1]
        parts = zip(order, self._parts.bounds[:, leaf, :2].tolist(), strict=True)
        return np.concatenate([own[first:stop] for own, (first, stop) in parts])

    def prune(self, top: Array) -> Array:
        """Merge each node of the latest tree into its ancestor `top`, and return what stays."""
        nodes, (order, bounds) = self._growth.nodes[: len(top)], self._parts
        merged = top != np.arange(len(top))
        for leaf in np.flatnonzero(merged & (nodes["left"] == 0)):
            own, new = nodes["depth"][[leaf, top[leaf]]] & 1
            for share, limits in enumerate(bounds[:, leaf].tolist()):
                for rows in (slice(*limits[:2]), slice(*limits[2:])):
                    order[share, new, rows] = order[share, own, rows]
        kept = np.flatnonzero(~merged)
        nodes["left"][top[merged]] = 0
        nodes["left"] = np.searchsorted(kept, nodes["left"])
        nodes[: len(kept)], bounds[:, : len(kept)] = nodes[kept], bounds[:, kept]
        self.plan["n_nodes"] = len(kept)
        return nodes[: len(kept)]

    def trees(self) -> tuple[list[Trees], list[Array]]:
        """All that have been grown, in parts. Each node also has its rows, Hessian and value."""
        self._take_trees()
        return self._trees, self._figures

    def _take_trees(self) -> None:
        start = self._growth.start[: self.plan["n_kept"] + 1].copy()
        if len(start) > 1:
            nodes = self._growth.kept[: start[-1]]
            self._trees.append(as_trees(nodes, start, self._bins, self._feature, self._bin_of_code))
            counts = nodes["packed"] & (1 << self.plan["count_bits"]) - 1
            self._figures.append(np.array([counts, nodes["hessian"], nodes["value"]]))
            self.plan["n_kept"] = 0


def as_trees(
    nodes: Array, start: Array, bins: BinnedColumns, features: Array, bin_of_code: dict[int, Array]
) -> Trees:
    """Grown nodes as trees for raw values.

    The columns of `bins` are the `features` of X. `bin_of_code` has each categorical one's bins.
    """
    inner = np.flatnonzero(nodes["left"])
    column, goes_right = nodes["column"][inner], nodes["goes_right"]
    feature, threshold, rule = np.zeros((3, len(nodes)))
    feature[inner] = features[column]
    threshold[inner] = thresholds_after(bins, column, nodes["last_bin"][inner])
    rule[inner] = MISSING_LEFT * (goes_right[inner, bins.n_bins[column]] == 0)
    by_category = inner[bins.is_categorical[column]]
    n_words = np.zeros(len(bins.n_bins), np.intp)
    n_words[list(bin_of_code)] = [-(-len(codes) // 64) for codes in bin_of_code.values()]
    sizes = n_words[nodes["column"][by_category]]
    threshold[by_category], subsets = np.cumsum(sizes) - sizes, np.zeros(8 * sizes.sum(), np.uint8)
    rule[by_category] += BY_CATEGORY
    for j in set(nodes["column"][by_category].tolist()):
        own = by_category[feature[by_category] == j]
        bits = np.packbits(goes_right[own][:, bin_of_code[j]] == 0, axis=1, bitorder="little")
        subsets[8 * threshold[own, None].astype(np.intp) + np.arange(bits.shape[1])] = bits
    return make_trees(
        start=start,
        left=nodes["left"],
        feature=feature,
        threshold=threshold,
        rule=rule,
        subsets=subsets.view("<u8"),
        value=nodes["step"][:, None].copy(),
    )


def scored_rows(y: Array, weight: Array, scores: Array, rank: Array) -> state.ScoredRows:
    """The rows with room for their derivatives. `scores` has a row for each output."""
    derivatives, even = np.empty(2 * len(y)), weight.min() == weight.max()
    return state.ScoredRows(
        y=np.require(y, float, ["C", "W"]),
        weight=np.full(state.STRIPE, weight[0]) if even else np.require(weight, float, ["C", "W"]),
        scores=scores,
        probabilities=np.empty(scores.shape if len(scores) > 1 else (0, 0)),
        derivatives=derivatives,
        pairs=derivatives.view(np.int64),
        totals=np.zeros((math.ceil(len(y) / state.STRIPE), 4)),
        rank=rank.astype(np.uint32),
        is_passive=np.ones(len(y) if len(rank) else 0, np.uint8),
    )


def new_partition(n_rows: int, n_shares: int, n_nodes: int) -> state.RowPartition:
    """Room for the rows of a tree with so many nodes."""
    room = n_shares, 2, state.STRIPE * math.ceil(n_rows / (n_shares * state.STRIPE))
    return state.RowPartition(
        order=np.empty(room, np.uint32),
        bounds=np.empty((n_shares, n_nodes, 4), np.int64),
    )


def _growth(table: state.BinnedTable, plan: Array, by_rows: bool) -> state.GrowthState:
    n_shares, n_leaves, n_rows, rows_to_keep = (
        int(plan[name][0]) for name in ("n_shares", "max_leaves", "n_training", "rows_to_keep")
    )
    n_words, n_trees = int(table.field_word[-1]), max(1, _KEPT_NODES // (2 * n_leaves))
    most = min(n_leaves, _MOST_HISTOGRAMS, _HISTOGRAM_BYTES // (8 * n_words))
    n_slots = max(2, min(most, 1 + n_rows // max(1, rows_to_keep))) * (n_rows >= rows_to_keep)
    needed = 8 * n_words * n_slots + 4 * n_leaves * state.NODE.itemsize
    require_memory(needed, "Growing a tree", "Lower max_leaf_nodes or max_bins.")
    group_words = np.diff(table.field_word[table.groups]).max()
    return state.GrowthState(
        plan=plan,
        nodes=np.zeros(2 * n_leaves, state.NODE),
        open_nodes=np.empty(n_leaves, np.int64),
        histograms=np.empty((n_slots, n_words), np.int64),
        owner=np.empty(n_slots, np.int64),
        partial=np.empty((n_shares, n_words * by_rows), np.int64),
        unkept=np.empty((n_shares, group_words + 8), np.int64),
        candidates=np.zeros(2 * n_shares, state.NODE),
        allowed=np.ones((2, len(table.columns)), bool),
        kept=np.empty(2 * n_leaves * n_trees, state.NODE),
        start=np.zeros(n_trees + 1, np.int64),
        losses=np.zeros((n_trees + 1, 2)),
    )
