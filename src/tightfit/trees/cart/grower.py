"""Growing one tree on binned columns."""

import math
import threading
from numbers import Integral
from typing import Any

import numpy as np

from tightfit.core.data import TrainingData, draw_seed
from tightfit.core.memory import require_memory
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.trees.binning import BinnedColumns, bin_columns
from tightfit.trees.cart import depth_first, sparse, two_class
from tightfit.trees.cart.depth_first import NODES, PENDING, SUBSETS, CartLimits, TreeBuffers
from tightfit.trees.cart.histogram import FIRST_SUM, empty_histogram, empty_node
from tightfit.trees.cart.sorted_rows import SUMS_PER_ROW, empty_median_buffers, empty_sort_buffers
from tightfit.trees.cart.splitter import SplitBuffers
from tightfit.trees.cart.structure import FittedTrees, keep_best_first, prune
from tightfit.trees.monotonic import held_monotonic, read_directions
from tightfit.trees.nodes import Trees, power_of_two
from tightfit.trees.sparse_binning import BinnedEntries, bin_entries, is_mostly_zero, row_hashes

_UNLIMITED = 2**62
_FIRST_SUBSETS = 1024
# One pending node, one node, and no subsets or constant columns.
_FIRST_SIZES = np.array([1, 1, 0, 0])

Bins = BinnedColumns | BinnedEntries


def bin_table(model: Any, data: TrainingData, max_bins: int | None, workers: Workers) -> Bins:
    """The bins of the training rows, in the form that suits them."""
    if model.is_categorical_ is None and is_mostly_zero(data.X, data.weight):
        return bin_entries(data.X, data.weight, max_bins)
    return bin_columns(data.X, data.weight, model._category_counts(), max_bins, workers)


def row_codes(bins: Bins) -> list[Array]:
    """What `canonical_order` tells the rows apart by."""
    return [bins.codes if isinstance(bins, BinnedColumns) else row_hashes(bins)]


def tree_seed(seed: Any) -> int:
    """A number serves as it is, since seeding a generator takes longer than growing a stump."""
    return int(seed) % 2**64 if isinstance(seed, Integral) else draw_seed(seed)


class CartGrower:
    """Grows trees with the parameters of `model`. Each thread reuses its working memory.

    The kernels get class codes, or a row of values for each target in multiples of `_unit`. Several
    columns of labels become a target for each class, which is 1 in its rows.
    """

    def __init__(self, model: Any, bins: Bins, data: TrainingData, workers: Workers):
        self._model, self._workers, self._this_thread = model, workers, threading.local()
        self._bins, self._n_rows, self.direction = bins, len(data.y), read_directions(model)
        self._n_codes = int(bins.n_bins.max(initial=0)) + 1
        self.limits = _read_limits(model, data.n_rows, bins)
        self._n_values, logarithmic = model._n_values(), self.limits.logarithmic
        self._by_medians = model.criterion == "absolute_error"
        self._label: Any = None
        self._targets: Any = None
        # `_impurity_unit` turns the kernels' impurity into bits, or a mean in the units of y.
        if data.classes is None:
            y = np.where(data.weight > 0, data.y.T, 0.0)
            if logarithmic and (y.min() < 0 or not y.any(axis=1).all()):
                raise ValueError("criterion='poisson' needs y that is not negative, nor all zero.")
            self._unit = power_of_two(float(np.abs(y).max()))
            self._targets = np.ascontiguousarray(y / self._unit)
            squared = not (logarithmic or self._by_medians)
            self._impurity_unit = self._unit * (self._unit if squared else 1) / len(y)
        else:
            self._unit = 1.0
            self._impurity_unit = (1 / math.log(2) if logarithmic else 1.0) / model.n_outputs_
            if data.y.ndim == 1:
                self._label = data.y.astype(np.uint32)
            else:
                columns = zip(data.y.T, map(len, data.classes), strict=True)
                self._targets = np.array([y == k for y, n in columns for k in range(n)], float)
        self._is_two_class = self._suits_two_class_grower()
        if isinstance(bins, BinnedColumns):
            self._bins = bins._replace(codes=depth_first.ColumnCodes.of(bins.codes))
        require_memory(
            8.0 * workers.count * self._n_codes * (FIRST_SUM + self._n_values),
            f"Splitting on {self._n_codes:,} values with {self._n_values:,} classes or targets",
            "Set max_bins.",
        )

    def grow(self, weight: Array, seed: int) -> FittedTrees:
        """A pruned tree on the rows with a weight. An array of integers counts a sample's draws."""
        model, counted = self._model, weight.dtype.kind == "i"
        weight_unit = 1.0 if counted else power_of_two(weight.max())
        if not counted and self._is_two_class and np.ptp(weight[weight > 0]) == 0:
            # Equal weights are one draw of each row.
            counted, weight_unit = True, weight.max()
        weight = weight / weight_unit
        total, decrease = float(weight.sum()), model.min_impurity_decrease
        least_gain = float(decrease * total) / max(self._impurity_unit, math.ulp(0))
        leaf_weight = float(model.min_weight_fraction_leaf * total)
        limits = self.limits._replace(leaf_weight=leaf_weight, least_gain=least_gain)
        tree, packed, lists, medians, node, histogram, search = self._buffers()
        # Start afresh, with one pending node that has all the rows.
        tree.pending[0], tree.sizes[:], tree.random[0] = 0, _FIRST_SIZES, seed
        tree.features[:] = np.arange(len(tree.features))
        general = [weight, self._label, self._targets, medians, limits, node, histogram, search]
        bins = self._bins
        step: Any
        if self._is_two_class and counted and total <= two_class.MOST_DRAWS:
            tree.pending[0, 2] = two_class.pack_rows(tree, packed, weight, self._label)
            step, arguments = two_class.advance, [limits, packed]
        else:
            rows = weight.nonzero()[0]
            tree.rows[: len(rows)], tree.pending[0, 2] = rows, len(rows)
            if isinstance(bins, BinnedEntries):
                sparse.begin(tree, bins, lists, rows)
                step, arguments = sparse.advance, [lists, *general]
            else:
                categorical = bins.is_categorical if limits.subset_words else None
                step, arguments = depth_first.advance, [categorical, lists, *general]
                if limits.random_cuts:
                    step, arguments = depth_first.advance_at_random, [categorical, *general]
        while tree.sizes[PENDING]:
            self._workers.checkpoint()
            if tree.sizes[SUBSETS] + limits.subset_words > len(tree.subsets):
                tree = tree._replace(subsets=np.tile(tree.subsets, 2))
            step(tree, bins, *arguments)
        grown = self._to_tree(tree, weight_unit)
        if model.max_leaf_nodes is not None:
            grown = keep_best_first(grown, model.max_leaf_nodes)
        grown = prune(grown, model.ccp_alpha) if model.ccp_alpha > 0 else grown
        if model.monotonic_cst is not None:
            # The search only kept each split's two sides in order.
            trees = grown.trees
            held = held_monotonic(trees.value[:, -1], trees.left, self.direction[trees.feature])
            trees.value[:, :-1], trees.value[:, -1] = 1 - held[:, None], held
        return grown

    def _suits_two_class_grower(self) -> bool:
        bins, limits = self._bins, self.limits
        return bool(
            isinstance(bins, BinnedColumns)
            and self._label is not None
            and self._n_values == 2
            and len(self._label) <= two_class.MOST_ROWS
            and not (limits.logarithmic or limits.subset_words or limits.leaf_count > 1)
            and not (limits.random_cuts or self._model.min_weight_fraction_leaf)
            and self._model.monotonic_cst is None
            and bins.codes.dtype == np.uint8
            and (bins.codes.max(axis=1) < bins.n_bins).all()
        )

    def _buffers(self) -> Any:
        if not hasattr(self._this_thread, "buffers"):
            bins, n_rows, n_codes, n_sums = self._bins, self._n_rows, self._n_codes, self._n_values
            many_classes = self._label is not None and n_sums > SUMS_PER_ROW
            lists: Any = None
            if self._by_medians or (many_classes and not self.limits.random_cuts):
                lists = empty_sort_buffers(n_rows, n_codes, n_sums)
            medians = empty_median_buffers(n_rows, n_sums, lists) if self._by_medians else None
            if isinstance(bins, BinnedEntries):
                lists, n_columns = sparse.empty_lists(bins, n_sums), 0
                n_marks = max(len(bins.by_row), n_codes)
            else:
                n_columns, n_marks = len(bins.n_bins), n_codes
            by_code = np.empty(n_codes, np.uint32), np.empty(n_codes)
            direction = self.direction[getattr(bins, "feature", slice(None))].copy()
            # The first sum is that of the first class, and a constraint is on the second.
            direction *= 1 if self._label is None else -1
            self._this_thread.buffers = (
                _empty_buffers(n_rows, n_columns, n_sums, self.limits, direction),
                two_class.empty_packed_rows(n_rows) if self._is_two_class else None,
                lists,
                medians,
                empty_node(n_rows + 1, 1 if self._targets is None else n_sums, n_sums),
                empty_histogram(n_codes, n_sums, n_marks),
                SplitBuffers(np.empty(FIRST_SUM + n_sums), *by_code, np.empty(n_rows)),
            )
        return self._this_thread.buffers

    def _to_tree(self, tree: TreeBuffers, weight_unit: float) -> FittedTrees:
        """A copy of the finished tree, in the caller's units."""
        size, subsets = tree.sizes[NODES], tree.subsets[: tree.sizes[SUBSETS]].copy()
        splits = (array[:size].copy() for array in tree[:4])
        trees = Trees._make([np.array([0, size]), *splits, subsets, tree.value[:size] * self._unit])
        with np.errstate(over="ignore", invalid="ignore"):
            impurity = tree.impurity[:size] * self._impurity_unit
        weight, count = tree.weight[:size] * weight_unit, tree.count[:size].copy()
        return FittedTrees(trees, impurity, weight, count)


def read_counts(model: Any, n_rows: int) -> tuple[int, int, int]:
    """`min_samples_split`, `min_samples_leaf` and `max_features`, as counts."""
    split, leaf = (
        int(size) if isinstance(size, Integral) else math.ceil(size * n_rows)
        for size in (model.min_samples_split, model.min_samples_leaf)
    )
    wanted, width = model.max_features, model.n_features_in_
    if isinstance(wanted, str):
        wanted = math.sqrt(width) if wanted == "sqrt" else math.log2(width)
    elif not isinstance(wanted, Integral):
        wanted = (wanted or 1) * width
    return split, leaf, max(1, min(int(wanted), width))


def _read_limits(model: Any, n_rows: int, bins: Bins) -> CartLimits:
    split_count, leaf_count, max_features = read_counts(model, n_rows)
    subset_words = 0
    if isinstance(bins, BinnedColumns):
        subset_words = int((bins.n_bins // 64 + 1).max(where=bins.is_categorical, initial=0))
    depths = model.max_depth, model.max_leaf_nodes and model.max_leaf_nodes - 1, _UNLIMITED
    return CartLimits(
        logarithmic=model.criterion in ("entropy", "log_loss", "poisson"),
        needs_positive_sums=model.criterion == "poisson",
        random_cuts=model._splitter() == "random",
        max_depth=int(min(depth for depth in depths if depth)),
        max_features=max_features,
        split_count=float(max(split_count, 2 * leaf_count)),
        leaf_count=float(leaf_count),
        subset_words=subset_words,
    )


def _empty_buffers(
    n_rows: int, n_columns: int, n_values: int, limits: CartLimits, direction: Array
) -> TreeBuffers:
    """Room for the most nodes that a tree could get. Pages that are never written cost nothing."""
    n_leaves = min(n_rows, 2 ** min(limits.max_depth, 40))
    size = 2 * n_leaves - 1
    return TreeBuffers(
        left=np.empty(size, np.uint32),
        feature=np.empty(size, np.uint32),
        threshold=np.empty(size),
        rule=np.empty(size, np.uint8),
        subsets=np.empty(_FIRST_SUBSETS + limits.subset_words, np.uint64),
        value=np.empty((size, n_values)),
        impurity=np.empty(size),
        weight=np.empty(size),
        count=np.empty(size),
        rows=np.empty(n_rows, np.uint32),
        spare_rows=np.empty(n_rows, np.uint32),
        pending=np.empty((min(n_leaves, limits.max_depth) + 1, 5), np.int64),
        sizes=np.empty(4, np.int64),
        features=np.empty(n_columns, np.int64),
        direction=direction,
        random=np.empty(1, np.uint64),
    )
