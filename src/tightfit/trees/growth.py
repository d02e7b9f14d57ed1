"""Growing one tree on binned columns."""

import math
from dataclasses import dataclass

import numpy as np

from tightfit.core.memory import require_memory
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.trees.binning import Bins
from tightfit.trees.growth_node import Sample
from tightfit.trees.growth_steps import NODES, PENDING, SUBSETS, Columns, Limits, Sapling, advance
from tightfit.trees.nodes import BY_CATEGORY, SUBSET_WORDS, make_trees
from tightfit.trees.pruning import keep_best_first, prune
from tightfit.trees.settings import Settings
from tightfit.trees.split_histogram import FIRST_SUM, empty_histogram, empty_node
from tightfit.trees.split_search import empty_search
from tightfit.trees.structure import Grown


@dataclass(frozen=True)
class Targets:
    """Class codes, or a row of values for each target in multiples of `unit`."""

    label: Array
    target: Array
    n_values: int
    unit: float = 1.0

    @classmethod
    def of_classes(cls, codes: Array, n_classes: int) -> "Targets":
        """Targets for a classification tree."""
        return cls(codes.astype(np.uint32), np.empty((0, 0)), n_classes)

    @classmethod
    def of_numbers(cls, y: Array, weight: Array) -> "Targets":
        """Targets for a regression tree."""
        y = np.where(weight > 0, y.reshape(len(y), -1).T, 0.0)
        unit = _power_of_two(float(np.abs(y).max()))
        return cls(np.empty(0, np.uint32), np.ascontiguousarray(y / unit), len(y), unit)


def grow(
    bins: Bins,
    targets: Targets,
    weight: Array,
    count: Array | None,
    settings: Settings,
    seed: int,
    workers: Workers,
) -> Grown:
    """A pruned tree on the rows with a weight. Each counts as `count` rows, or as one."""
    weight_unit = _power_of_two(float(weight.max()))
    weight = weight / weight_unit
    sample = Sample(weight, np.empty(0) if count is None else count, targets.label, targets.target)
    impurity_unit = _impurity_unit(targets, settings.logarithmic)
    limits = _limits(settings, float(weight.sum()), impurity_unit)
    tree = _seedling(np.flatnonzero(weight > 0), bins, targets.n_values, limits.max_depth, seed)
    n_codes = int(bins.n_bins.max()) + 1
    scratch = (
        empty_node(len(tree.rows), max(len(targets.target), 1), targets.n_values),
        empty_histogram(n_codes, targets.n_values),
        empty_search(n_codes, targets.n_values),
    )
    while tree.sizes[PENDING]:
        workers.checkpoint()
        advance(
            tree, Columns(bins.codes, bins.n_bins, bins.is_categorical), sample, limits, *scratch
        )
    grown = _harvest(tree, bins, targets.unit, impurity_unit, weight_unit)
    if settings.max_leaves is not None:
        grown = keep_best_first(grown, settings.max_leaves)
    return prune(grown, settings.ccp_alpha) if settings.ccp_alpha > 0 else grown


def require_room(bins: Bins, n_values: int, n_threads: int) -> None:
    """Refuse at once if the histograms, which grow with values times classes, cannot fit."""
    require_memory(
        8.0 * n_threads * (bins.n_bins.max() + 1) * (FIRST_SUM + n_values),
        f"Splitting on {bins.n_bins.max():,} values with {n_values:,} classes or targets",
        "Set max_bins.",
    )


def _power_of_two(largest: float) -> float:
    """Dividing by it is exact, and keeps squares from overflowing or vanishing."""
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)


def _impurity_unit(targets: Targets, logarithmic: bool) -> float:
    """What turns the kernels' impurity into bits, or into a mean over targets in y's units."""
    if len(targets.label):
        return 1 / math.log(2) if logarithmic else 1.0
    return targets.unit * (1 if logarithmic else targets.unit) / targets.n_values


def _limits(settings: Settings, total_weight: float, impurity_unit: float) -> Limits:
    decrease = settings.least_decrease
    with np.errstate(divide="ignore"):
        least_gain = decrease and float(np.divide(decrease * total_weight, impurity_unit))
    return Limits(
        logarithmic=settings.logarithmic,
        max_depth=min(settings.max_depth, (settings.max_leaves or 2**62) - 1),
        max_features=settings.max_features,
        split_count=float(max(settings.split_count, 2 * settings.leaf_count)),
        leaf_count=float(settings.leaf_count),
        leaf_weight=settings.leaf_fraction * total_weight,
        least_gain=least_gain,
    )


def _seedling(rows: Array, bins: Bins, n_values: int, max_depth: int, seed: int) -> Sapling:
    """A tree of one pending node, with room for the most nodes that it could get."""
    n_leaves = min(len(rows), 2 ** min(max_depth, 40))
    size = 2 * n_leaves - 1
    pending = np.empty((min(n_leaves, max_depth) + 1, 4), np.int64)
    pending[0] = 0, 0, len(rows), 0
    return Sapling(
        left=np.zeros(size, np.uint32),
        feature=np.zeros(size, np.uint32),
        below=np.empty(size, np.uint32),
        above=np.empty(size, np.uint32),
        rule=np.zeros(size, np.uint8),
        subsets=np.empty((n_leaves * bins.is_categorical.any(), SUBSET_WORDS), np.uint64),
        value=np.empty((size, n_values)),
        impurity=np.empty(size),
        weight=np.empty(size),
        count=np.empty(size),
        rows=rows.astype(np.uint32),
        spare_rows=np.empty(len(rows), np.uint32),
        pending=pending,
        sizes=np.array([1, 1, 0], np.int64),
        features=np.arange(len(bins.n_bins), dtype=np.int64),
        random=np.random.SeedSequence(seed).generate_state(1, np.uint64),
    )


def _harvest(
    tree: Sapling, bins: Bins, unit: float, impurity_unit: float, weight_unit: float
) -> Grown:
    """The finished tree, with thresholds in place of bins and in the caller's units."""
    size = tree.sizes[NODES]
    left, by_category = tree.left[:size].copy(), tree.rule[:size] & BY_CATEGORY > 0
    threshold = np.where(by_category, tree.below[:size], 0.0)
    cuts = np.flatnonzero((left > 0) & ~by_category)
    threshold[cuts] = bins.thresholds(tree.feature[cuts], tree.below[cuts], tree.above[cuts])
    trees = make_trees(
        start=[0, size],
        left=left,
        feature=tree.feature[:size].copy(),
        threshold=threshold,
        rule=tree.rule[:size].copy(),
        subsets=tree.subsets[: tree.sizes[SUBSETS]].copy(),
        value=tree.value[:size] * unit,
    )
    with np.errstate(over="ignore", invalid="ignore"):
        impurity = tree.impurity[:size] * impurity_unit
    return Grown(trees, impurity, tree.weight[:size] * weight_unit, tree.count[:size].copy())
