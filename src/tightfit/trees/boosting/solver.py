"""Boosting's rounds: differentiate the loss, grow a tree on the result, add it to the scores."""

import math

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.trees.binning import BinnedColumns
from tightfit.trees.boosting.categories import choose_bins, needs_regrouping
from tightfit.trees.boosting.derivatives import differentiate, softmax
from tightfit.trees.boosting.grower import HistogramGrower
from tightfit.trees.boosting.problem import (
    MULTICLASS,
    PINBALL,
    POISSON,
    SQUARED,
    BoostingLoss,
    weighted_quantile,
)
from tightfit.trees.boosting.rows import add_steps
from tightfit.trees.boosting.settings import TreeLimits
from tightfit.trees.boosting.state import STRIPE
from tightfit.trees.nodes import Trees, join

# A step in log-odds or in a log mean that is always taken as it is.
_SAFE_STEP = 3.0


class Booster:
    """Adds trees to `scores`, which has a row for each output. Every row has a weight above 0.

    `categories` maps each categorical column to its rows' codes and its number of categories.
    """

    def __init__(
        self,
        bins: BinnedColumns,
        categories: dict[int, tuple[Array, int]],
        y: Array,
        weight: Array,
        scores: Array,
        loss: BoostingLoss,
        limits: TreeLimits,
        workers: Workers,
    ) -> None:
        self.scores, self._y, self._loss, self._workers = scores, y, loss, workers
        self._grower, self._weight = HistogramGrower(bins, weight, limits, workers), weight
        self._regrouped = {
            j: one for j, one in categories.items() if needs_regrouping(*one, limits.min_count)
        }
        # What a light row adds to a Hessian, so that the limits on those ignore the weights' scale.
        self._row_hessian = float(max(weight.min(), weight.mean() / 100))
        if loss.kind == POISSON:
            self._row_hessian *= min(1.0, math.exp(loss.best_constant(y, weight)[0]))
        self._sizes = np.zeros((math.ceil(len(y) / STRIPE), 2))
        self._probabilities = np.empty_like(scores) if loss.kind == MULTICLASS else None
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
        for j, (codes, size) in self._regrouped.items():
            gradient = grower.rows.derivatives[::2]
            grower.rebin(j, codes, choose_bins(codes, size, gradient, self._weight, seed + j))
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
        direction, values = self._grower.limits.direction, np.zeros(len(nodes))
        left, residual = nodes["left"], self._y - self.scores[0]
        for node in range(len(nodes)) if direction.any() else np.flatnonzero(left == 0).tolist():
            rows = self._grower.members(node)
            values[node] = weighted_quantile(
                residual[rows], self._weight[rows], self._loss.quantile
            )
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
