"""One call of `fit`: bin the rows, set some aside, and add rounds until there are enough.

A round differentiates the loss, grows a tree on the result, and adds it to the scores.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from tightfit.core.data import TrainingData
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.trees.binning import BYTE_BINS, BinnedColumns, bin_columns, canonical_order
from tightfit.trees.boosting.grower import HistogramGrower
from tightfit.trees.boosting.predictor import add_rounds
from tightfit.trees.boosting.problem import PINBALL, POISSON, SQUARED, weighted_quantile
from tightfit.trees.boosting.rows import add_steps, differentiate, softmax, total_loss
from tightfit.trees.boosting.splitter import CATEGORY_SUPPORT
from tightfit.trees.boosting.state import STRIPE
from tightfit.trees.categories import reliability
from tightfit.trees.nodes import Trees, join

# A step in log-odds or in a log mean that is always taken as it is.
_SAFE_STEP = 3.0
_MOST_GROUPS = 64
_ROWS_PER_GROUP = 2 * CATEGORY_SUPPORT
_RARE_ROWS_TO_IGNORE = 0.05
# A scorer is slow, so it sees only this many of the training rows.
_SCORED_ROWS = 10_000
_LOSS_ENTRIES = 1 << 15


def bin_and_hold_out(
    model: Any, data: TrainingData, max_bins: int, share: float, workers: Workers
) -> tuple[BinnedColumns, dict[int, Array], Array]:
    """The bins, each categorical column's own codes, and a mask of the rows to validate on."""
    sizes, held = model._category_counts(), np.zeros(len(data.y), bool)
    bins = bin_columns(data.X, data.weight, np.minimum(sizes, BYTE_BINS), max_bins, workers)
    codes = {
        j: np.nan_to_num(data.X[:, j], nan=sizes[j]).astype(np.uint32)
        for j in np.flatnonzero(sizes >= 0).tolist()
    }
    if share:
        order = canonical_order([*bins.codes, *codes.values()], data.y, data.weight)
        ordered = replace(data, y=data.y[order], weight=data.weight[order])
        held[order] = ordered.held_out(share, model.seed_)
    return bins, codes, held


def compact(weight: Array) -> Array:
    """The same weights. Equal ones become a read-only view of a single number, to save memory."""
    return np.broadcast_to(weight[0], len(weight)) if weight.min() == weight.max() else weight


class BoostingRun:
    """Gives `model` its trees and its lists of scores, or continues those that it has.

    `validation` is the rows to validate on, or the share of `data` to set aside for that.
    """

    def __init__(
        self, model: Any, data: TrainingData, validation: TrainingData | float, workers: Workers
    ) -> None:
        self._model, self._workers = model, workers
        given, share = (None, validation) if isinstance(validation, float) else (validation, 0.0)
        self._loss = model._loss().in_range_for(data.y[data.weight > 0])
        bins, codes, self._held = bin_and_hold_out(model, data, model.max_bins, share, workers)
        kept: Any = (data.weight > 0) & ~self._held
        if kept.all():
            kept = slice(None)
        else:
            bins = bins._replace(codes=_keep(bins.codes, kept))
        y, weight = np.require(data.y[kept], float, ["C", "W"]), compact(data.weight[kept])
        self._parts = [Trees(**model.nodes_)] if model.n_iter_ else []
        if not model.n_iter_:
            model.baseline_ = self._loss.best_constant(y, weight)
        scores = np.array(model._sum_trees(data.X, workers)[kept].T, order="C")
        codes = {j: own[kept] for j, own in codes.items()}
        self._booster = Booster(model, bins, codes, y, weight, scores, workers)
        # For "train" and "validation", a function that scores the model so far. More is better.
        self._measures: dict[str, Callable[[], float]] = {}
        if model.do_early_stopping_:
            some: Any = slice(None)
            X = None
            if model.scoring != "loss":
                some = np.random.default_rng(model.seed_).permutation(len(y))[:_SCORED_ROWS]
                X = data.X[np.arange(len(data.y))[kept][some]]
            self._measures["train"] = lambda: self._score(X, y[some], weight[some], scores.T[some])
        self._validation: tuple[Matrix, Array] | None = None
        if given or share:
            rows = given.present() if given else data.select(np.flatnonzero(self._held))
            self._validation = rows.X, (sums := model._sum_trees(rows.X, workers))
            self._measures["validation"] = lambda: self._score(rows.X, rows.y, rows.weight, sums)

    def run(self) -> Array:
        """Add rounds up to `max_iter`, or until the score stalls. Returns the rows held out."""
        model, progress = self._model, Progress(type(self._model).__name__, self._model.verbose)
        histories = {
            name: getattr(model, f"{name}_score_").tolist() or [measure()]
            for name, measure in self._measures.items()
        }
        while model.n_iter_ < model.max_iter:
            self._add_round()
            for name, measure in self._measures.items():
                histories[name].append(measure())
            scores = "".join(f", {name} score {one[-1]:.6g}" for name, one in histories.items())
            progress.update(f"round {model.n_iter_} of {model.max_iter}{scores}")
            if histories and self._has_stalled(histories.get("validation", histories["train"])):
                break
        progress.say(f"ended after {model.n_iter_} rounds")
        model.nodes_ = join(self._parts)._asdict()
        model.train_score_ = np.array(histories.get("train", []))
        model.validation_score_ = np.array(histories.get("validation", []))
        # They refer back to this object, which would keep its large arrays alive.
        self._measures.clear()
        return self._held

    def _add_round(self) -> None:
        model = self._model
        random = np.random.default_rng([model.seed_, model.n_iter_])
        seeds = random.integers(2**63, size=model.n_trees_per_iteration_)
        self._parts.append(self._booster.add_round(model.learning_rate, seeds))
        model.n_iter_ += 1
        if self._validation is not None:
            add_rounds(self._parts[-1], *self._validation, self._workers)

    def _has_stalled(self, history: list[float]) -> bool:
        """Whether none of the last `n_iter_no_change` scores beat the one before them by `tol`."""
        model, patience = self._model, self._model.n_iter_no_change
        # A loss that starts below 1 scales `tol`, so that a small unit of y stops no fit.
        tol = model.tol * (min(1.0, abs(history[0])) if model.scoring == "loss" else 1.0)
        recent = history[-patience - 1 :]
        return len(recent) > patience and not max(recent[1:]) > recent[0] + tol

    def _score(self, X: Matrix, y: Array, weight: Array, scores: Array) -> float:
        """Of rows whose scores are known: the negated mean loss, or what the scorer says."""
        model, loss = self._model, self._loss

        def part_of_loss(rows: slice) -> float:
            parts = y[rows], scores[rows].T, weight[rows]
            arrays = (np.require(part, np.float64, ["C", "W"]) for part in parts)
            return total_loss(loss.kind, loss.quantile, loss.unit, *arrays)

        def scores_of(asked: Any) -> Array:
            if asked is X:
                return scores.copy()
            stand_in.nodes_ = join(self._parts)._asdict() if self._parts else None
            return np.asarray(type(model)._scores(stand_in, asked))

        if model.scoring == "loss":
            pieces = spans(len(y), max(1024, _LOSS_ENTRIES // scores.shape[1]))
            return float(-loss.slope * sum(self._workers.map(part_of_loss, pieces)) / weight.sum())
        # The scorer sees a copy of the model so far, which need not walk its trees for these rows.
        stand_in = copy.copy(model)
        stand_in._scores = scores_of
        y = model.classes_[y.astype(np.intp)] if loss.n_classes else y
        weights = {} if (weight == 1).all() else {"sample_weight": weight}
        return float(check_scoring(model, model.scoring)(stand_in, X, y, **weights))


def _keep(codes: Array, kept: Array) -> Array:
    """The codes of the rows that are kept, in the memory that held them all."""
    rows = np.flatnonzero(kept)
    fewer = codes.ravel()[: len(codes) * len(rows)].reshape(len(codes), len(rows))
    for target, column in zip(fewer, codes, strict=True):
        target[:] = column[rows]
    return fewer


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
