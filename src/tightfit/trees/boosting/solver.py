"""One call of `fit`: bin the rows, set some aside, and add rounds until there are enough.

A round differentiates the loss, grows a tree on the result, and adds it to the scores.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from tightfit.core.data import TrainingData
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.trees.binning import (
    BYTE_BINS,
    BinnedColumns,
    bin_columns,
    canonical_order,
    find_bins,
    thresholds_after,
)
from tightfit.trees.boosting.grower import HistogramGrower, scored_rows
from tightfit.trees.boosting.problem import PINBALL, weighted_quantile
from tightfit.trees.boosting.regrouping import choose_bins, needs_regrouping
from tightfit.trees.nodes import Trees, join

# A scorer is slow, so it sees only this many of the training rows.
_SCORED_ROWS = 10_000
# Entries of the table to go through between two lines of progress.
_ENTRIES_PER_BATCH = 1 << 28


def bin_and_hold_out(
    model: Any, data: TrainingData, max_bins: int, share: float, workers: Workers
) -> tuple[BinnedColumns, Array, Array]:
    """The bins, a mask of the rows to validate on, and the rows' order if a draw needs it."""
    sizes, held = model._category_counts(), np.zeros(len(data.y), bool)
    bins = bin_columns(data.X, data.weight, np.minimum(sizes, BYTE_BINS), max_bins, workers)
    order = np.empty(0, np.intp)
    if share or model.subsample < 1:
        codes = _category_codes(data.X, sizes).values()
        order = canonical_order([*bins.codes, *codes], data.y, data.weight)
    if share:
        ordered = replace(data, y=data.y[order], weight=data.weight[order])
        held[order] = ordered.held_out(share, model.seed_)
    return bins, held, order


def _category_codes(X: Matrix, sizes: Array) -> dict[int, Array]:
    """Each categorical column's own codes, which need not be its bins."""
    columns = np.flatnonzero(sizes >= 0).tolist()
    return {j: np.nan_to_num(X[:, j], nan=sizes[j]).astype(np.uint32) for j in columns}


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
        given, share = (None, validation) if isinstance(validation, float) else (validation, 0.0)
        self._model, self._loss = model, model._loss().in_range_for(data.y[data.weight > 0])
        bins, self._held, order = bin_and_hold_out(model, data, model.max_bins, share, workers)
        trains, sizes = (data.weight > 0) & ~self._held, model._category_counts()
        n_training = self._n_training = int(trains.sum())
        chosen: Any = slice(None)
        if not trains.all():
            chosen = np.append(np.flatnonzero(trains), np.flatnonzero(self._held))
            bins = bins._replace(codes=_choose_rows(bins.codes, chosen))
        sets = [(data, chosen)]
        if given:
            sets.append((given.present(), slice(None)))
            bins = bins._replace(codes=np.hstack([bins.codes, _codes_of(sets[1][0].X, bins)]))
        y = np.concatenate([rows.y[some] for rows, some in sets], dtype=float)
        self._weight = compact(np.concatenate([rows.weight[some] for rows, some in sets]))
        weight = self._weight[:n_training]
        self._earlier = [Trees(**model.nodes_)] if model.n_iter_ else []
        if not model.n_iter_:
            model.baseline_ = self._loss.best_constant(y[:n_training], weight)
        scores = np.vstack([model._sum_trees(rows.X, workers)[some] for rows, some in sets])
        rank = np.empty(0)
        if model.subsample < 1:
            rank = np.argsort(order[trains[order]])
        rows = scored_rows(y, self._weight, np.ascontiguousarray(scores.T), rank)
        self._grower = HistogramGrower(model, self._loss, bins, rows, weight, workers)
        self._batch = max(1, _ENTRIES_PER_BATCH // (bins.codes.size * self._loss.n_outputs))
        self._regrouped = []
        codes = [(_category_codes(rows.X, sizes), some) for rows, some in sets]
        for j in codes[0][0]:
            own = np.concatenate([columns[j][some] for columns, some in codes])
            if needs_regrouping(own[:n_training], sizes[j], model.min_samples_leaf):
                self._regrouped.append((j, own, int(sizes[j])))
        # The rows that are scored after each round, and for a scorer their X.
        self._scored: list[tuple[Any, Matrix]] = []
        if model.do_early_stopping_:
            self._scored = [(slice(n_training), None), (slice(n_training, None), None)]
            if model.scoring != "loss":
                some = np.random.default_rng(model.seed_).permutation(n_training)[:_SCORED_ROWS]
                self._scored[0] = some, data.X[np.flatnonzero(trains)[some]]
                X = sets[1][0].X if given else data.X[np.flatnonzero(self._held)]
                self._scored[1] = slice(n_training, None), X
            del self._scored[1 + (len(y) > n_training) :]
        self._totals = np.array([self._weight[some].sum() for some, _ in self._scored])

    def run(self) -> Array:
        """Add rounds up to `max_iter`, or until the score stalls. Returns the rows held out."""
        model, progress = self._model, Progress(type(self._model).__name__, self._model.verbose)
        names, first = ("train", "validation")[: len(self._scored)], self._grower.grow(0)
        histories = [
            getattr(model, f"{name}_score_").tolist() or scores
            for name, scores in zip(names, self._scores(first), strict=True)
        ]
        patience = max(1, self._patience_left(histories))
        while patience and model.n_iter_ < model.max_iter:
            most = self._batch if model.scoring == "loss" or not histories else 1
            losses = self._add_rounds(min(most, patience, model.max_iter - model.n_iter_))
            for history, scores in zip(histories, self._scores(losses), strict=True):
                history += scores
            latest = zip(names, histories, strict=True)
            words = "".join(f", {name} score {history[-1]:.6g}" for name, history in latest)
            progress.update(f"round {model.n_iter_} of {model.max_iter}{words}")
            patience = self._patience_left(histories)
        progress.say(f"ended after {model.n_iter_} rounds")
        model.nodes_ = self._nodes()
        if hasattr(model, "node_counts_"):
            model.node_counts_ = np.concatenate([model.node_counts_, *self._grower.trees()[1]])
        model.train_score_, model.validation_score_ = map(np.array, [*histories, [], []][:2])
        return self._held

    def _nodes(self) -> Any:
        parts = self._earlier + self._grower.trees()[0]
        return join(parts)._asdict() if parts else None

    def _add_rounds(self, n_rounds: int) -> Array:
        """Returns the summed training and validation loss after each."""
        grower, width = self._grower, self._loss.n_outputs
        set_steps = self._set_quantiles if self._loss.kind == PINBALL else None
        n_trees, losses = n_rounds * width, []
        while n_trees:
            for j, codes, size in self._regrouped:
                n, seed = self._n_training, [self._model.seed_, int(grower.plan["n_trees"]), j]
                gradient = grower.rows.derivatives[: 2 * n : 2]
                bins = choose_bins(codes[:n], size, gradient, self._weight[:n], seed)
                grower.rebin(j, codes, bins)
            some = 1 if self._regrouped else min(n_trees, grower.capacity)
            losses.append(grower.grow(some, set_steps)[1:].copy())
            n_trees -= some
        self._model.n_iter_ += n_rounds
        return np.concatenate(losses)[width - 1 :: width]

    def _patience_left(self, histories: list[list[float]]) -> int:
        """The fewest more rounds after which `n_iter_no_change` may have passed with no gain.

        A gain is a score that beats the one before those rounds by `tol`.
        """
        model, patience = self._model, self._model.n_iter_no_change
        if not histories:
            return int(model.max_iter)
        # A loss that starts below 1 scales `tol`, so that a small unit of y stops no fit.
        tol = model.tol * (min(1.0, abs(histories[-1][0])) if model.scoring == "loss" else 1.0)
        latest_first = np.array(histories[-1][: -patience - 2 : -1])
        beaten = np.fmax.accumulate(latest_first)[:-1] > latest_first[1:] + tol
        return int(patience - np.flatnonzero(np.append(True, ~beaten))[-1])

    def _scores(self, losses: Array) -> list[list[float]]:
        """For each set of rows its negated mean losses, or what the scorer says. More is better."""
        if self._model.scoring == "loss":
            return list(
                (-self._loss.slope * losses[:, : len(self._totals)] / self._totals).T.tolist()
            )
        return [[self._ask_scorer(some, X)] for some, X in self._scored]

    def _ask_scorer(self, some: Any, X: Matrix) -> float:
        model, rows, weight = self._model, self._grower.rows, self._weight[some]

        def scores_of(asked: Any) -> Array:
            if asked is X:
                return np.array(rows.scores.T[some])
            stand_in.nodes_ = self._nodes()
            return np.asarray(type(model)._scores(stand_in, asked))

        # The scorer sees a copy of the model so far, which need not walk its trees for these rows.
        stand_in = copy.copy(model)
        stand_in._scores = scores_of
        y = model.classes_[rows.y[some].astype(np.intp)] if self._loss.n_classes else rows.y[some]
        weights = {} if (weight == 1).all() else {"sample_weight": weight}
        return float(check_scoring(model, model.scoring)(stand_in, X, y, **weights))

    def _set_quantiles(self, nodes: Array) -> None:
        """The pinball loss has no curvature, so each leaf gets its exact minimiser instead."""
        direction, values = self._grower.table.direction, np.zeros(len(nodes))
        residual, is_leaf = self._grower.rows.y - self._grower.rows.scores[0], nodes["left"] == 0
        for node in np.flatnonzero((is_leaf | direction.any()) & (nodes["packed"] > 0)).tolist():
            rows = self._grower.members(node)
            values[node] = weighted_quantile(
                residual[rows], self._weight[rows], self._loss.quantile
            )
        values = _monotonic(values, nodes, direction) if direction.any() else values
        with np.errstate(over="ignore"):
            nodes["step"] = self._model.learning_rate * (values * is_leaf)


def _choose_rows(codes: Array, rows: Array) -> Array:
    """The codes of these rows, in the memory that held them all."""
    fewer = codes.ravel()[: len(codes) * len(rows)].reshape(len(codes), len(rows))
    for target, column in zip(fewer, codes, strict=True):
        target[:] = column.take(rows)
    return fewer


def _codes_of(X: Matrix, bins: BinnedColumns) -> Array:
    """Codes for other rows, which send them the way that the thresholds do."""
    codes = np.empty(X.shape[::-1], np.uint8)
    for j, n_bins in enumerate(bins.n_bins.tolist()):
        edges = thresholds_after(bins, np.full(n_bins, j), np.arange(n_bins))
        find_bins(np.array(dense(X[:, j : j + 1])[:, 0], np.float64), edges, codes[j])
    return codes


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
