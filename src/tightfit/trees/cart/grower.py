"""Growing one tree on binned columns."""

import math
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tightfit.core.memory import require_memory
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.proof.estimate import are_counts
from tightfit.trees.binning import BinnedColumns
from tightfit.trees.cart.depth_first import (
    NODES,
    PENDING,
    SUBSETS,
    CartLimits,
    Columns,
    TreeBuffers,
    advance,
)
from tightfit.trees.cart.histogram import FIRST_SUM, empty_histogram, empty_node
from tightfit.trees.cart.node_sums import Sample
from tightfit.trees.cart.pruning import keep_best_first, prune
from tightfit.trees.cart.settings import CartSettings
from tightfit.trees.cart.splitter import empty_split_buffers
from tightfit.trees.cart.structure import FittedTrees
from tightfit.trees.cart.two_class import (
    MOST_ROWS,
    MOST_WEIGHT,
    advance_two_class,
    empty_packed_rows,
    pack_rows,
)
from tightfit.trees.nodes import SUBSET_WORDS, make_trees


@dataclass(frozen=True)
class CartTargets:
    """Class codes, or a row of values for each target in multiples of `unit`."""

    label: Array
    target: Array
    n_values: int
    unit: float = 1.0

    @classmethod
    def of_classes(cls, codes: Array, n_classes: int) -> "CartTargets":
        """Targets for a classification tree."""
        return cls(codes.astype(np.uint32), np.empty((0, 0)), n_classes)

    @classmethod
    def of_numbers(cls, y: Array, weight: Array) -> "CartTargets":
        """Targets for a regression tree."""
        y = np.where(weight > 0, y.reshape(len(y), -1).T, 0.0)
        unit = _power_of_two(float(np.abs(y).max()))
        return cls(np.empty(0, np.uint32), np.ascontiguousarray(y / unit), len(y), unit)


class CartGrower:
    """Grows trees on the same bins and targets. Each thread reuses its working memory."""

    def __init__(
        self, bins: BinnedColumns, targets: CartTargets, settings: CartSettings, workers: Workers
    ) -> None:
        self._columns = Columns(np.ascontiguousarray(bins.codes.T), *bins)
        self._categorical = bins.is_categorical if bins.is_categorical.any() else None
        self._targets, self._settings, self._workers = targets, settings, workers
        self._impurity_unit = _impurity_unit(targets, settings.logarithmic)
        self._is_two_class = _suits_two_class_grower(bins, targets, settings)
        self._this_thread = threading.local()

    def grow(self, weight: Array, count: Array | None, seed: int) -> FittedTrees:
        """A pruned tree on the rows with a weight. Each counts as `count` rows, or as one."""
        targets, settings = self._targets, self._settings
        packing = self._is_two_class and count is None and _fits_tallies(weight)
        weight_unit = 1.0 if packing else _power_of_two(float(weight.max()))
        weight = weight / weight_unit
        limits = _limits(settings, float(weight.sum()), self._impurity_unit)
        tree, packed, *scratch = self._room(limits.max_depth)
        if packing:
            n_rows = pack_rows(tree, packed, weight, targets.label)
            step = partial(advance_two_class, tree, self._columns, limits, packed)
        else:
            n_rows = int(np.count_nonzero(weight))
            tree.rows[:n_rows] = np.flatnonzero(weight)
            count = np.empty(0) if count is None else count
            label, target = (targets.label, None) if len(targets.label) else (None, targets.target)
            known = self._columns, self._categorical, Sample(weight, count), label, target
            step = partial(advance, tree, *known, limits, *scratch)
        _reset(tree, n_rows, seed)
        while tree.sizes[PENDING]:
            self._workers.checkpoint()
            step()
        grown = _to_tree(tree, targets.unit, self._impurity_unit, weight_unit)
        if settings.max_leaves is not None:
            grown = keep_best_first(grown, settings.max_leaves)
        return prune(grown, settings.ccp_alpha) if settings.ccp_alpha > 0 else grown

    def _room(self, max_depth: int) -> Any:
        if not hasattr(self._this_thread, "room"):
            columns, n_values = self._columns, self._targets.n_values
            n_codes = int(columns.n_bins.max()) + 1
            self._this_thread.room = (
                _empty_buffers(columns, n_values, max_depth),
                empty_packed_rows(columns) if self._is_two_class else None,
                empty_node(len(columns.by_row), max(len(self._targets.target), 1), n_values),
                empty_histogram(n_codes, n_values),
                empty_split_buffers(n_codes, n_values),
            )
        return self._this_thread.room


def require_room(bins: BinnedColumns, n_values: int, n_threads: int) -> None:
    """Refuse at once if the histograms, which grow with values times classes, cannot fit."""
    require_memory(
        8.0 * n_threads * (bins.n_bins.max() + 1) * (FIRST_SUM + n_values),
        f"Splitting on {bins.n_bins.max():,} values with {n_values:,} classes or targets",
        "Set max_bins.",
    )


def _suits_two_class_grower(
    bins: BinnedColumns, targets: CartTargets, settings: CartSettings
) -> bool:
    """Whether `tally_steps` can grow these trees, given whole weights."""
    return bool(
        0 < len(targets.label) <= MOST_ROWS
        and targets.n_values == 2
        and not (settings.logarithmic or settings.leaf_count > 1 or settings.leaf_fraction)
        and bins.codes.dtype == np.uint8
        and not bins.is_categorical.any()
        and (bins.codes.max(axis=1) < bins.n_bins).all()
    )


def _fits_tallies(weight: Array) -> bool:
    return are_counts(weight) and bool(weight.sum() <= MOST_WEIGHT)


def _power_of_two(largest: float) -> float:
    """Dividing by it is exact, and keeps squares from overflowing or vanishing."""
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)


def _impurity_unit(targets: CartTargets, logarithmic: bool) -> float:
    """What turns the kernels' impurity into bits, or into a mean over targets in y's units."""
    if len(targets.label):
        return 1 / math.log(2) if logarithmic else 1.0
    return targets.unit * (1 if logarithmic else targets.unit) / targets.n_values


def _limits(settings: CartSettings, total_weight: float, impurity_unit: float) -> CartLimits:
    decrease = settings.least_decrease
    with np.errstate(divide="ignore"):
        least_gain = decrease and float(np.divide(decrease * total_weight, impurity_unit))
    return CartLimits(
        logarithmic=settings.logarithmic,
        max_depth=min(settings.max_depth, (settings.max_leaves or 2**62) - 1),
        max_features=settings.max_features,
        split_count=float(max(settings.split_count, 2 * settings.leaf_count)),
        leaf_count=float(settings.leaf_count),
        leaf_weight=settings.leaf_fraction * total_weight,
        least_gain=least_gain,
    )


def _empty_buffers(columns: Columns, n_values: int, max_depth: int) -> TreeBuffers:
    """Room for the most nodes that a tree could get. Pages that are never written cost nothing."""
    n_rows, n_columns = columns.by_row.shape
    n_leaves = min(n_rows, 2 ** min(max_depth, 40))
    size = 2 * n_leaves - 1
    return TreeBuffers(
        left=np.empty(size, np.uint32),
        feature=np.empty(size, np.uint32),
        threshold=np.empty(size),
        rule=np.empty(size, np.uint8),
        subsets=np.empty((n_leaves * columns.is_categorical.any(), SUBSET_WORDS), np.uint64),
        value=np.empty((size, n_values)),
        impurity=np.empty(size),
        weight=np.empty(size),
        count=np.empty(size),
        rows=np.empty(n_rows, np.uint32),
        spare_rows=np.empty(n_rows, np.uint32),
        pending=np.empty((min(n_leaves, max_depth) + 1, 5), np.int64),
        sizes=np.empty(4, np.int64),
        features=np.empty(n_columns, np.int64),
        random=np.empty(1, np.uint64),
    )


def _reset(tree: TreeBuffers, n_rows: int, seed: int) -> None:
    """Start afresh, with one pending node that has all the rows."""
    tree.pending[0] = 0, 0, n_rows, 0, 0
    tree.sizes[[PENDING, NODES, SUBSETS]] = 1, 1, 0
    tree.features[:] = np.arange(len(tree.features))
    tree.random[:] = np.random.SeedSequence(seed).generate_state(1, np.uint64)


def _to_tree(
    tree: TreeBuffers, unit: float, impurity_unit: float, weight_unit: float
) -> FittedTrees:
    """A copy of the finished tree, in the caller's units."""
    size = tree.sizes[NODES]
    trees = make_trees(
        start=[0, size],
        subsets=tree.subsets[: tree.sizes[SUBSETS]].copy(),
        value=tree.value[:size] * unit,
        **{
            name: getattr(tree, name)[:size].copy()
            for name in ("left", "feature", "threshold", "rule")
        },
    )
    with np.errstate(over="ignore", invalid="ignore"):
        impurity = tree.impurity[:size] * impurity_unit
    return FittedTrees(trees, impurity, tree.weight[:size] * weight_unit, tree.count[:size].copy())
