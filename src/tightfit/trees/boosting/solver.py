"""Boosting's rounds: differentiate the loss, grow a tree on the result, add it to the scores."""

import math
from typing import Any

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.trees.binning import BYTE_BINS, BinnedColumns
from tightfit.trees.boosting.grower import HistogramGrower
from tightfit.trees.boosting.problem import PINBALL, POISSON, SQUARED, weighted_quantile
from tightfit.trees.boosting.rows import add_steps, differentiate, softmax
from tightfit.trees.boosting.splitter import CATEGORY_SUPPORT
from tightfit.trees.boosting.state import STRIPE
from tightfit.trees.categories import reliability
from tightfit.trees.nodes import Trees, join

# A step in log-odds or in a log mean that is always taken as it is.
_SAFE_STEP = 3.0
_MOST_GROUPS = 64
_ROWS_PER_GROUP = 2 * CATEGORY_SUPPORT
_RARE_ROWS_TO_IGNORE = 0.05


class Booster:
    """Adds trees to `scores`, which has a row for each output. Every row has a weight above 0.

    `codes` has each categorical column's own codes, which need not be its bins.
    """

    def __init__(
        self,
        model: Any,
        bins: BinnedColumns,
        codes: dict[int, Array],
        y: Array,
        weight: Array,
        scores: Array,
        workers: Workers,
    ) -> None:
        self.scores, self._y, self._loss, self._workers = scores, y, model._loss(), workers
        self._grower, self._weight = HistogramGrower(model, bins, weight, workers), weight
        columns = ((j, own, len(model.categories_[j])) for j, own in codes.items())
        self._regrouped = [c for c in columns if _needs_regrouping(*c[1:], model.min_samples_leaf)]
        # What one row typically adds to a Hessian, so that its limits have no unit.
        self._row_hessian = float(weight.mean())
        if self._loss.kind == POISSON:
            self._row_hessian *= min(1.0, math.exp(self._loss.best_constant(y, weight)[0]))
        self._sizes = np.zeros((math.ceil(len(y) / STRIPE), 2))
        self._probabilities = np.empty_like(scores) if len(scores) > 1 else None
        workers.map(lambda share: self._differentiate(share, 0), self._grower.shares)

    def add_round(self, learning_rate: float, seeds: Array) -> Trees:
        """Grow one tree for each output."""
        trees = [self._add_tree(k, learning_rate, seed) for k, seed in enumerate(seeds.tolist())]
        return trees[0] if len(trees) == 1 else join(trees)

    def _add_tree(self, output: int, learning_rate: float, seed: int) -> Trees:
        grower, sizes = self._grower, self._sizes.sum(axis=0)
        if not np.isfinite(sizes * 2).all():
            raise ValueError(
                "The loss's gradient overflowed. Lower learning_rate, or scale y and the weights."
            )
        for j, codes, size in self._regrouped:
            gradient = grower.rows.derivatives[::2]
            grower.rebin(j, codes, _choose_bins(codes, size, gradient, self._weight, seed + j))
        nodes, newton = grower.grow(sizes, self._row_hessian, seed)
        with np.errstate(over="ignore"):
            step = np.where(nodes["left"] == 0, self._steps(nodes, newton, learning_rate), 0.0)

        def move_on(share: int) -> None:
            add_steps(grower.rows.order, grower.rows.bounds, share, step, self.scores[output])
            self._differentiate(share, (output + 1) % len(self.scores))

        self._workers.map(move_on, grower.shares)
        return grower.tree(nodes, step)

    def _differentiate(self, share: int, output: int) -> None:
        n_shares, out = len(self._grower.shares), self._grower.rows.derivatives
        parameter, scores = self._loss.quantile, self.scores[0]
        if self._probabilities is not None:
            if output == 0:
                softmax(self.scores, share, n_shares, self._probabilities, np.empty((2, STRIPE)))
            parameter, scores = float(output), self._probabilities[output]
        kind, y, weight = self._loss.kind, self._y, self._grower.rows.weight
        differentiate(kind, parameter, y, scores, weight, share, n_shares, out, self._sizes)

    def _steps(self, nodes: Array, newton: Array, learning_rate: float) -> Array:
        if self._loss.kind == PINBALL:
            return learning_rate * self._residual_quantiles(nodes)
        if self._loss.kind == SQUARED:
            return learning_rate * newton
        # Where the loss is exponential, a Newton step v overshoots the best one, log(1 + v).
        limit = np.maximum(_SAFE_STEP, np.log1p(np.abs(newton)))
        return np.asarray(np.minimum(np.maximum(learning_rate * newton, -limit), limit))

    def _residual_quantiles(self, nodes: Array) -> Array:
        """The pinball loss has no curvature, so each leaf gets its exact minimiser instead."""
        direction, values = self._grower.table.direction, np.zeros(len(nodes))
        left, residual, level = nodes["left"], self._y - self.scores[0], self._loss.quantile
        for node in range(len(nodes)) if direction.any() else np.flatnonzero(left == 0).tolist():
            rows = self._grower.members(node)
            values[node] = weighted_quantile(residual[rows], self._weight[rows], level)
        return _monotonic(values, nodes, direction) if direction.any() else values


def _monotonic(values: Array, nodes: Array, direction: Array) -> Array:
    """The nodes' values, held to either side of the midpoint at each constrained split."""
    low, high = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    for parent in np.flatnonzero(nodes["left"]):
        children = nodes["left"][parent] + np.arange(2)
        low[children], high[children] = low[parent], high[parent]
        if sign := direction[nodes["column"][parent]]:
            lower, upper = children[::sign]
            high[lower] = low[upper] = values[children].clip(low[parent], high[parent]).mean()
    return np.asarray(values.clip(low, high))


def _needs_regrouping(codes: Array, n_categories: int, min_count: int) -> bool:
    """Whether a bin for each category is impossible, or would leave many rows unranked."""
    counts = np.bincount(codes)[:n_categories]
    rare_rows = counts[counts < min(CATEGORY_SUPPORT, min_count)].sum()
    return bool(n_categories > BYTE_BINS or rare_rows > _RARE_ROWS_TO_IGNORE * len(codes))


def _choose_bins(codes: Array, size: int, gradient: Array, weight: Array, seed: int) -> Array:
    """For one tree, a bin for each of `size` categories and for missing values.

    While the categories' mean gradients differ by more than chance, those with like means share a
    bin. After that only interactions are left to find. For those a category needs a bin of its
    own, so they take turns, and the common ones most often. No two stay merged.
    """
    n_bins, counts = min(size, BYTE_BINS), np.bincount(codes, minlength=size + 1)
    bins, seen = np.full(size + 1, n_bins, np.uint8), np.flatnonzero(counts[:-1])
    weight = weight / weight.max()
    amount = weight * gradient / (np.abs(gradient).max() or 1)
    weights, amounts = np.bincount(codes, weight), np.bincount(codes, amount)
    mean = amounts.sum() / weights.sum()
    if reliability(codes, weight, amount, weights, amounts, mean) > 0:
        smoothed = (amounts - mean * weights) / (weights + CATEGORY_SUPPORT * weight.mean())
        # Rounded, so that equal means do not go by the order of a sum.
        order = seen[np.argsort(smoothed[seen].round(12), kind="stable")]
        n_groups = min(n_bins, _MOST_GROUPS, 2 + len(codes) // _ROWS_PER_GROUP)
        middle_row = np.cumsum(counts[order]) - counts[order] // 2 - 1
        bins[order] = middle_row * n_groups // counts[order].sum()
    else:
        # A lone row has no interaction to show.
        seen = seen[counts[seen] > 1]
        waits = np.random.default_rng(seed).exponential(1 / counts[seen])
        chosen = np.sort(seen[np.argsort(waits)[:n_bins]])
        bins[chosen] = np.arange(len(chosen))
    return bins
