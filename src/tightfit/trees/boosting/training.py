"""One call of `fit`: bin the rows, set some aside, and add rounds until there are enough."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.trees.binning import BinnedColumns, bin_columns
from tightfit.trees.boosting.predictor import add_rounds
from tightfit.trees.boosting.settings import Schedule, read_shape
from tightfit.trees.boosting.solver import Booster
from tightfit.trees.boosting.training_stopping import (
    Labelled,
    Watch,
    compact,
    held_weight,
    mean_loss,
)
from tightfit.trees.inputs import category_counts
from tightfit.trees.nodes import Trees, join

# A scorer is slow, so it sees only this many of the training rows.
_SCORED_ROWS = 10_000


def bin_and_hold(
    model: Any, rows: Labelled, max_bins: int, share: float, workers: Workers
) -> tuple[BinnedColumns, Array | None]:
    """The rows' bins, and the weight that each gives to validation, if any does."""
    bins = bin_columns(rows.X, rows.weight, category_counts(model), max_bins, workers)
    if not share:
        return bins, None
    held = held_weight(rows, bins.codes, is_classifier(model), share, model.seed_)
    return bins, held if held.any() else None


class BoostingRun:
    """Gives `model` its trees and its lists of scores. If `warm`, it continues them."""

    def __init__(
        self,
        model: Any,
        rows: Labelled,
        given: Labelled | None,
        schedule: Schedule,
        warm: bool,
        workers: Workers,
    ) -> None:
        self._model, self._schedule, self._workers = model, schedule, workers
        self._loss, n_outputs = model._loss(), model.n_trees_per_iteration_
        self._loss = self._loss.in_range_for(rows.y[rows.weight > 0])
        limits = read_shape(model, n_outputs)
        bins, self.held = bin_and_hold(model, rows, schedule.max_bins, schedule.held_share, workers)
        self._class_weighted: Callable[[Array], Any] = model._class_weighted(rows)
        weight = rows.weight if self.held is None else rows.weight - self.held
        kept: Any = weight * self._class_weighted(rows.y) > 0
        if not kept.any():
            raise ValueError("class_weight is zero for every class, which leaves no rows.")
        kept = slice(None) if kept.all() else kept
        y, weight = rows.y[kept], compact(weight[kept])
        bins = bins._replace(codes=bins.codes if len(y) == len(rows.y) else _keep(bins.codes, kept))
        self._parts = [Trees(**model.nodes_)] if warm else []
        if not warm:
            model.baseline_ = self._loss.best_constant(
                y, weight * self._class_weighted(y), n_outputs
            )
        scores = np.array(self._scores_so_far(rows)[kept].T, order="C")
        self._booster = Booster(
            bins, y, weight, self._class_weighted(y), scores, self._loss, limits, workers
        )
        self._validation: tuple[Labelled, Array] | None = None
        self._watches: list[Watch] = []
        if schedule.stops_early:
            self._watch_training(rows, kept, Labelled(None, y, weight))
        if given is not None:
            self._watch_validation(given.where(given.weight))
        elif self.held is not None:
            self._watch_validation(rows.where(self.held))

    def run(self) -> None:
        """Add rounds up to `max_iter`, or until the last score that is watched stalls."""
        model, schedule = self._model, self._schedule
        progress = Progress(type(model).__name__, model.verbose)
        for watch in self._watches:
            if not watch.history:
                watch.record()
        while model.n_iter_ < schedule.max_iter:
            self._add_round()
            for watch in self._watches:
                watch.record()
            scores = "".join(
                f", {name} score {watch.history[-1]:.6g}"
                for name, watch in zip(("training", "validation"), self._watches, strict=False)
            )
            progress.update(f"round {model.n_iter_} of {schedule.max_iter}{scores}")
            if self._watches and self._watches[-1].has_stalled(schedule.patience, self._tol()):
                break
        progress.say(f"ended after {model.n_iter_} rounds")
        model.nodes_ = join(self._parts)._asdict()
        histories = [watch.history for watch in self._watches] + [[], []]
        model.train_score_, model.validation_score_ = map(np.array, histories[:2])

    def _add_round(self) -> None:
        model = self._model
        random = np.random.default_rng([model.seed_, model.n_iter_])
        seeds = random.integers(2**63, size=model.n_trees_per_iteration_)
        trees = self._booster.add_round(self._schedule.learning_rate, seeds)
        self._parts.append(trees)
        model.n_iter_ += 1
        if self._validation is not None:
            add_rounds(trees, self._validation[0].X, self._validation[1], self._workers)

    def _tol(self) -> float:
        """A loss that starts below 1 scales `tol`, so that a small unit of y stops no fit."""
        start = abs(self._watches[-1].history[0]) if self._model.scoring == "loss" else 1.0
        return self._schedule.tol * min(1.0, start)

    def _scores_so_far(self, rows: Labelled) -> Array:
        scores = np.tile(self._model.baseline_, (len(rows.y), 1))
        for trees in self._parts:
            add_rounds(trees, rows.X, scores, self._workers)
        return scores

    def _watch_training(self, rows: Labelled, kept: Any, training: Labelled) -> None:
        scores = self._booster.scores.T
        if self._model.scoring != "loss":
            some = np.random.default_rng(self._model.seed_).permutation(len(scores))[:_SCORED_ROWS]
            X = rows.X[np.arange(len(rows.y))[kept][some]]
            sample = Labelled(X, training.y[some], training.weight[some])
            self._watch(self._model.train_score_, sample, lambda: scores[some])
        else:
            self._watch(self._model.train_score_, training, lambda: scores)

    def _watch_validation(self, rows: Labelled) -> None:
        scores = self._scores_so_far(rows)
        self._validation = rows, scores
        self._watch(self._model.validation_score_, rows, lambda: scores)

    def _watch(self, history: Array, rows: Labelled, scores: Callable[[], Array]) -> None:
        model, loss, workers, parts = self._model, self._loss, self._workers, self._parts
        weight = compact(rows.weight * self._class_weighted(rows.y))
        if not weight.any():
            raise ValueError("class_weight is zero for every validation row.")
        if model.scoring == "loss":
            measure = lambda: -mean_loss(loss, rows.y, scores().T, weight, workers)  # noqa: E731
        else:
            scorer = check_scoring(model, model.scoring)
            measure = partial(
                _by_scorer, scorer, model, parts, rows._replace(weight=weight), scores
            )
        self._watches.append(Watch(history.tolist(), measure))


def _by_scorer(
    scorer: Any, model: Any, parts: list[Trees], rows: Labelled, scores: Callable[[], Array]
) -> Any:
    """Show the scorer a copy of the model so far, which knows its scores for these rows."""
    stand_in = copy.copy(model)

    def scores_of(X: Any) -> Array:
        if X is rows.X:
            return scores().copy()
        stand_in.nodes_ = join(parts)._asdict() if parts else None
        return np.asarray(type(model)._scores(stand_in, X))

    stand_in._scores = scores_of
    y = model.classes_[rows.y.astype(np.intp)] if is_classifier(model) else rows.y
    weights = {} if (rows.weight == 1).all() else {"sample_weight": rows.weight}
    return scorer(stand_in, rows.X, y, **weights)


def _keep(codes: Array, kept: Array) -> Array:
    """The codes of the rows that are kept, in the memory that held them all."""
    rows = np.flatnonzero(kept)
    fewer = codes.ravel()[: len(codes) * len(rows)].reshape(len(codes), len(rows))
    for target, column in zip(fewer, codes, strict=True):
        target[:] = column[rows]
    return fewer
