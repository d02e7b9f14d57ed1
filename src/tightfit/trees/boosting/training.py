"""One call of `fit`: bin the rows, set some aside, and add rounds until there are enough."""

import copy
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
from tightfit.trees.boosting.predictor import add_rounds
from tightfit.trees.boosting.rows import total_loss
from tightfit.trees.boosting.solver import Booster
from tightfit.trees.nodes import Trees, join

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
