"""One call of `fit`: bin the rows, set some aside, and add rounds until there are enough.

A round differentiates the loss, grows a tree on the result, and adds it to the scores.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from tightfit.core.data import TrainingData
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.trees.binning import canonical_order
from tightfit.trees.boosting.growth.grower import HistogramGrower, scored_rows
from tightfit.trees.boosting.growth.regrouping import choose_bins, needs_regrouping
from tightfit.trees.boosting.growth.table import DenseCodes, SparseCodes, bin_rows
from tightfit.trees.boosting.problem import PINBALL, weighted_quantile
from tightfit.trees.monotonic import held_monotonic, read_directions
from tightfit.trees.nodes import join

# A scorer is slow, so it sees only this many of the training rows.
_SCORED_ROWS = 10_000
# Entries of the table to go through between two lines of progress.
_ENTRIES_PER_BATCH = 1 << 28


def bin_and_hold_out(
    model: Any, data: TrainingData, max_bins: int, share: float, workers: Workers
) -> tuple[DenseCodes | SparseCodes, Array, Array]:
    """The codes, a mask of the rows to validate on, and the rows' order if a draw needs it."""
    sizes = None if model.is_categorical_ is None else model._category_counts()
    codes = bin_rows(data.X, data.weight, sizes, max_bins, workers)
    held, order = np.zeros(len(data.y), bool), np.empty(0, np.intp)
    if share or model.subsample < 1:
        own = _category_codes(model, data.X).values()
        order = canonical_order([codes.identity, *own], data.y, data.weight)
    if share:
        ordered = replace(data, y=data.y[order], weight=data.weight[order])
        held[order] = ordered.held_out(share, model.seed_)
    return codes, held, order


def _category_codes(model: Any, X: Matrix) -> dict[int, Array]:
    """Each categorical column's own codes, which need not be its bins."""
    columns = [] if (mask := model.is_categorical_) is None else np.flatnonzero(mask).tolist()
    return {j: np.nan_to_num(X[:, j], nan=len(model.categories_[j])).astype("u4") for j in columns}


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
        settings = self._settings = model._settings(data.n_rows)
        codes, self._held, order = bin_and_hold_out(model, data, settings.max_bins, share, workers)
        trains = (data.weight > 0) & ~self._held
        n_training = self._n_training = int(np.count_nonzero(trains))
        # Which rows of each set take part, in their order.
        sets: list[tuple[TrainingData, Any]] = [(data, slice(None))]
        if n_training < len(trains):
            sets = [(data, np.append(np.flatnonzero(trains), np.flatnonzero(self._held)))]
            codes.keep(sets[0][1])
        if given:
            sets.append((given.present(), slice(None)))
            codes.append(sets[1][0].X)
        y = np.concatenate([rows.y[some] for rows, some in sets], dtype=float)
        self._weight = compact(np.concatenate([rows.weight[some] for rows, some in sets]))
        weight = self._weight[:n_training]
        self._earlier = [model._trees()] if model.n_iter_ else []
        if not model.n_iter_:
            model.baseline_ = self._loss.best_constant(y[:n_training], weight)
            model._fit_start(data, trains)
        scores = np.hstack([model._sum_trees(rows.X, workers)[some].T for rows, some in sets])
        rank = np.argsort(order[trains[order]]) if settings.subsample < 1 else np.empty(0)
        rows = scored_rows(y, self._weight, np.ascontiguousarray(scores), rank)
        plan = settings.plan(model, self._loss, n_training, weight.min(), weight.mean())
        self._direction = read_directions(model)[codes.feature]
        interactions = settings.interactions(model.n_features_in_, codes.feature)
        rare = None if settings.is_plain(self._loss) else interactions
        self._grower = HistogramGrower(plan, codes, rows, self._direction, rare, workers)
        self._batch = max(1, int(_ENTRIES_PER_BATCH // (scores.size * codes.row_size)))
        self._regrouped = list(self._columns_to_regroup(sets))
        # The rows that are scored after each round, and for a scorer their X.
        self._scored: list[tuple[Any, Matrix]] = []
        if model.do_early_stopping_ or settings.first_order:
            aside: Any = slice(n_training, None)
            self._scored = [(slice(n_training), None), (aside, None)]
            if settings.scoring != "loss":
                some = np.random.default_rng(model.seed_).permutation(n_training)[:_SCORED_ROWS]
                X = sets[1][0].X if given else data.X[np.flatnonzero(self._held)]
                self._scored = [(some, data.X[np.flatnonzero(trains)[some]]), (aside, X)]
                self._batch = 1
            del self._scored[1 + (len(y) > n_training) :]
            plan["scored"] = settings.scoring == "loss"
        self._totals = np.array([self._weight[rows].sum() for rows, _ in self._scored])

    def _columns_to_regroup(self, sets: list[tuple[TrainingData, Any]]) -> Iterator[Any]:
        codes = [(_category_codes(self._model, rows.X), some) for rows, some in sets]
        for j in codes[0][0]:
            own = np.concatenate([columns[j][some] for columns, some in codes])
            size = len(self._model.categories_[j])
            if needs_regrouping(own[: self._n_training], size, self._settings.min_samples_leaf):
                yield j, own, size

    def run(self) -> Array:
        """Add rounds up to `max_iter`, or until the score stalls. Returns the rows held out."""
        model, max_iter = self._model, self._settings.max_iter
        progress = Progress(type(model).__name__, model.verbose)
        names, histories = ("train", "validation")[: len(self._scored)], self._first_scores()
        patience = max(1, self._patience_left(histories))
        while patience and model.n_iter_ < max_iter:
            losses = self._add_rounds(min(self._batch, patience, max_iter - model.n_iter_))
            for history, scores in zip(histories, self._scores(losses), strict=True):
                history += scores
            latest = zip(names, histories, strict=True)
            words = "".join(f", {name} score {history[-1]:.6g}" for name, history in latest)
            progress.update(f"round {model.n_iter_} of {max_iter}{words}")
            patience = self._patience_left(histories)
        progress.say(f"ended after {model.n_iter_} rounds")
        model.nodes_ = self._nodes()
        if hasattr(model, "node_counts_"):
            counts = (figures[0] for figures in self._grower.trees()[1])
            model.node_counts_ = np.concatenate([model.node_counts_, *counts])
        model.train_score_, model.validation_score_ = map(np.array, [*histories, [], []][:2])
        return self._held

    def _first_scores(self) -> list[list[float]]:
        """The lists of scores so far, or else the scores before the first round."""
        earlier = self._model.train_score_, self._model.validation_score_
        now = self._scores(self._grower.grow(0))
        return [old.tolist() or new for old, new in zip(earlier, now, strict=False)]

    def _nodes(self) -> Any:
        parts = self._earlier + self._grower.trees()[0]
        return join(parts)._asdict() if parts else {"start": np.zeros(1, np.int64)}

    def _add_rounds(self, n_rounds: int) -> Array:
        """Returns the summed training and validation loss after each."""
        grower, width = self._grower, self._loss.n_outputs
        n_trees, losses = n_rounds * width, []
        while n_trees:
            for j, codes, size in self._regrouped:
                n, seed = self._n_training, [self._model.seed_, int(grower.plan["n_trees"]), j]
                gradient = grower.rows.derivatives[: 2 * n : 2]
                bins = choose_bins(codes[:n], size, gradient, self._weight[:n], seed)
                grower.rebin(j, codes, bins)
            some = 1 if self._regrouped else min(n_trees, grower.capacity)
            losses.append(grower.grow(some, self._step_rule())[1:].copy())
            n_trees -= some
        self._model.n_iter_ += n_rounds
        return np.concatenate(losses)[width - 1 :: width]

    def _step_rule(self) -> Any:
        """The function that sets the leaves' steps, or None for Newton's."""
        return self._set_quantiles if self._loss.kind == PINBALL else None

    def _patience_left(self, histories: list[list[float]]) -> int:
        """How many more rounds there are at least, unless they pass `max_iter`."""
        return patience_left(self._model, histories[-1]) if histories else self._settings.max_iter

    def _scores(self, losses: Array) -> list[list[float]]:
        """For each set of rows its negated mean losses, or what the scorer says. More is better."""
        if self._settings.scoring == "loss":
            means = losses[:, : len(self._totals)] / self._totals
            return list((-self._loss.slope * means).T.tolist())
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
        rows, values = self._grower.rows, np.zeros(len(nodes))
        members: dict[int, Any] = {}
        residual, constrained = rows.y - rows.scores[0], self._direction.any()
        for node, left in reversed(list(enumerate(nodes["left"].tolist()))):
            if constrained and left:
                members[node] = np.append(members[left], members[left + 1])
            else:
                members[node] = [] if left else self._grower.members(node)
            if len(own := members[node]):
                values[node] = self._best_shift(residual[own], self._weight[own])
        if constrained:
            sign = self._direction[nodes["column"] * (nodes["left"] > 0)]
            values = held_monotonic(values, nodes["left"], sign)
        with np.errstate(over="ignore"):
            nodes["step"] = self._settings.learning_rate * (values * (nodes["left"] == 0))

    def _best_shift(self, residual: Array, weight: Array) -> float:
        return weighted_quantile(residual, weight, self._loss.quantile)


def patience_left(model: Any, history: list[float]) -> int:
    """The fewest more rounds after which `n_iter_no_change` may have passed with no gain.

    A gain is a score that beats the one before those rounds by `tol`.
    """
    # A loss that starts below 1 scales `tol`, so that a small unit of y stops no fit.
    tol = model.tol * (min(1.0, abs(history[0])) if model.scoring == "loss" else 1.0)
    latest_first = np.array(history[: -model.n_iter_no_change - 2 : -1])
    beaten = np.fmax.accumulate(latest_first)[:-1] > latest_first[1:] + tol
    return int(model.n_iter_no_change - np.flatnonzero(np.append(True, ~beaten))[-1])
