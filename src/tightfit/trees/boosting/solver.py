"""Boosting's rounds: differentiate the loss, grow a tree on the result, add it to the scores."""

import math

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.proof.estimate import are_counts
from tightfit.trees.binning import BinnedColumns
from tightfit.trees.boosting.derivatives import differentiate, softmax
from tightfit.trees.boosting.grower import HistogramGrower, TreeLimits
from tightfit.trees.boosting.problem import (
    MULTICLASS,
    PINBALL,
    POISSON,
    SQUARED,
    BoostingLoss,
    weighted_quantile,
)
from tightfit.trees.boosting.rows import add_steps
from tightfit.trees.boosting.state import STRIPE
from tightfit.trees.nodes import Trees, join

# Counts take bits from the Hessian, so heavier rows than this count only as far as it matters.
_MOST_COPIES = 1 << 24
# A step in log-odds or in a log mean that is always taken as it is.
_SAFE_STEP = 3.0


class Booster:
    """Adds trees to `scores`, which has a row for each output. Every row has a weight above 0.

    `weight` is the user's, which may count rows. `emphasis`, a class's weight, multiplies it.
    """

    def __init__(
        self,
        bins: BinnedColumns,
        y: Array,
        weight: Array,
        emphasis: Array | float,
        scores: Array,
        loss: BoostingLoss,
        limits: TreeLimits,
        workers: Workers,
    ) -> None:
        self.scores, self._y, self._loss, self._workers = scores, y, loss, workers
        copies = _copies(weight, limits.min_count)
        factor = weight / copies * emphasis
        self._grower = HistogramGrower(bins, copies, factor, limits, workers)
        plain = not (len(self._grower.rows.copies) or len(self._grower.rows.factor))
        self._weight = np.empty(0) if plain else weight * emphasis
        # What one row typically adds to a Hessian, so that its limits have no unit.
        self._row_hessian = float(np.average(factor, weights=copies))
        if loss.kind == POISSON:
            self._row_hessian *= min(1.0, math.exp(loss.best_constant(y, copies * factor, 1)[0]))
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
        kind, y, weight = self._loss.kind, self._y, self._weight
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
            weight = self._weight[rows] if len(self._weight) else None
            values[node] = weighted_quantile(residual[rows], weight, self._loss.quantile)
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


def _copies(weight: Array, min_count: int) -> Array:
    """How many rows each one counts as."""
    if not are_counts(weight):
        return np.ones(len(weight), np.int64)
    if weight.sum() > _MOST_COPIES:
        weight = np.minimum(weight, max(1, min(min_count, 2**30 // len(weight))))
    return weight.astype(np.int64)
