"""The rounds of Friedman's boosting: pruning, the leaves' line search, and the lists of losses."""

from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.trees.boosting.growth.derivatives import differentiate, row_losses, softmax
from tightfit.trees.boosting.growth.rounds import newton_step
from tightfit.trees.boosting.problem import (
    BINARY,
    HUBER,
    MULTICLASS,
    PINBALL,
    SQUARED,
    weighted_quantile,
)
from tightfit.trees.boosting.solver import BoostingRun
from tightfit.trees.cart.structure import worth_splitting


class FirstOrderRun(BoostingRun):
    """Its lists hold losses after each round, not scores. `monitor` may end it after any round."""

    def __init__(self, *arguments: Any, monitor: Any) -> None:
        super().__init__(*arguments)
        model, self._monitor = self._model, monitor
        # scikit-learn reports the squared error and the deviance of two classes whole.
        self._multiple = 2 if self._loss.kind in (SQUARED, BINARY) else self._loss.slope
        self._row_weight = np.array(self._weight[: self._n_training])
        self._out_of_bag: list[float] = []
        self._before = np.empty(0)
        if model.subsample < 1 or model.do_early_stopping_ or monitor or self._loss.kind == HUBER:
            self._batch = 1

    def run(self) -> Array:
        model, n_earlier = self._model, self._model.n_iter_
        held = super().run()
        _, weights, means = np.hstack([np.empty((3, 0)), *self._grower.trees()[1]])
        model.node_weights_ = np.append(model.node_weights_, weights)
        model.node_means_ = np.append(model.node_means_, means)
        if self._out_of_bag:
            found = {
                "scores": np.array(self._out_of_bag[1:]),
                "improvement": -np.diff(self._out_of_bag),
            }
            for name, new in found.items():
                earlier = getattr(model, f"oob_{name}_", np.empty(0))
                whole = [earlier, np.zeros(n_earlier - len(earlier)), new]
                setattr(model, f"oob_{name}_", np.concatenate(whole))
            model.oob_score_ = self._out_of_bag[-1]
        return held

    def _first_scores(self) -> list[list[float]]:
        self._grower.grow(0)
        earlier = self._model.train_score_.tolist(), self._model.validation_score_.tolist()
        return list(earlier[: len(self._scored)])

    def _add_rounds(self, n_rounds: int) -> Array:
        rows, plan = self._grower.rows, self._grower.plan
        if self._loss.kind == HUBER:
            errors = np.abs(rows.y - rows.scores[0])[: self._n_training]
            plan["parameter"] = weighted_quantile(errors, self._row_weight, self._loss.quantile)
            self._grower.grow(0)
        if len(rows.rank) and not self._out_of_bag:
            self._before = self._row_losses()
        return super()._add_rounds(n_rounds)

    def _scores(self, losses: Array) -> list[list[float]]:
        found = self._multiple * losses[:, : len(self._totals)] / self._totals
        if len(self._grower.rows.rank):
            each, passive = self._row_losses(), self._grower.rows.is_passive[: self._n_training]
            drawn, others = self._row_weight * (1 - passive), self._row_weight * passive
            with np.errstate(invalid="ignore"):
                found[0, 0] = each @ drawn / drawn.sum()
                for some in [each] if self._out_of_bag else [self._before, each]:
                    self._out_of_bag.append(float(some @ others / others.sum()))
        return list(found.T.tolist())

    def _row_losses(self) -> Array:
        rows, plan, found = self._grower.rows, self._grower.plan, np.empty(self._n_training)
        y = rows.y[: self._n_training]
        if self._loss.kind == MULTICLASS:
            softmax(y, rows.scores, 0, rows.probabilities, found)
        else:
            loss = plan["kind"], plan["parameter"], plan["unit"]
            row_losses(*loss, y, rows.scores[0], found, self._grower.interactions)
        return np.asarray(self._multiple * found)

    def _patience_left(self, histories: list[list[float]]) -> int:
        """It ends when the validation loss is not `tol` below any of the last few."""
        model, patience = self._model, self._model.n_iter_no_change
        if self._monitor and self._grower.trees()[0]:
            model.nodes_, model.train_score_ = self._nodes(), np.array(histories[0])
            rows, n = self._grower.rows, self._n_training
            state = {"y": rows.y[:n].copy(), "raw_predictions": rows.scores.T[:n].copy()}
            if self._monitor(model.n_iter_ - 1, model, state):
                return 0
        if len(histories) == 2 and len(losses := histories[1]) > patience:
            # A loss that starts below 1 scales `tol`, so that a small unit of y stops no fit.
            tol = model.tol * min(1.0, losses[0])
            return int(losses[-1] + tol < max(losses[-patience - 1 : -1]))
        return int(self._settings.max_iter)

    def _step_rule(self) -> Any:
        return self._set_steps if self._loss.kind != SQUARED or self._model.ccp_alpha else None

    def _set_steps(self, nodes: Array) -> None:
        if self._model.ccp_alpha:
            nodes = self._grower.prune(_pruned(nodes, self._model.ccp_alpha))
        if self._loss.kind in (PINBALL, HUBER):
            self._set_quantiles(nodes)
            return
        rows, kind, width = self._grower.rows, self._loss.kind, self._loss.n_outputs
        output, derivatives = (self._grower.plan["n_trees"] - 1) % width, rows.derivatives
        scores = (rows.probabilities if width > 1 else rows.scores)[output]
        y, leaf = rows.y[: self._n_training], np.full(self._n_training, len(nodes))
        rare = self._grower.interactions
        differentiate(kind, float(output), y, scores, self._row_weight, derivatives, rare)
        leaves = np.flatnonzero(nodes["left"] == 0).tolist()
        for node in leaves:
            leaf[self._grower.members(node)] = node
        hessians = np.bincount(leaf, derivatives[1 : 2 * len(y) : 2], len(nodes)).tolist()
        # Friedman's factor for many classes, whose scores have one degree of freedom to spare.
        pulls = (nodes["value"] * nodes["hessian"] * (1 - (width > 1) / width)).tolist()
        for node in leaves:
            newton = pulls[node] / hessians[node] if hessians[node] else 0.0
            nodes["step"][node] = newton_step(newton, float(self._settings.learning_rate), kind)

    def _best_shift(self, residual: Array, weight: Array) -> float:
        if self._loss.kind != HUBER:
            return super()._best_shift(residual, weight)
        # One step from the median towards the minimum of Huber's loss.
        median, limit = weighted_quantile(residual, weight, 0.5), self._grower.plan["parameter"]
        return float(median + (residual - median).clip(-limit, limit) @ weight / weight.sum())


def decreases(left: Array, weight: Array, mean: Array) -> Array:
    """The squared error that the splits remove, whose left children these are."""
    share = weight[left] / (weight[left] + weight[left + 1])
    return np.asarray(share * weight[left + 1] * (mean[left] - mean[left + 1]) ** 2)


def _pruned(nodes: Array, alpha: float) -> Array:
    """Each node's highest ancestor whose subtree saves no more than α a split, or else itself."""
    left, top, removed = nodes["left"], np.arange(len(nodes)), np.zeros(len(nodes))
    removed[left > 0] = decreases(left[left > 0], nodes["hessian"], nodes["value"])
    splits = worth_splitting(left, removed / nodes["hessian"][0], alpha)
    for node, parent in enumerate(nodes["parent"][1:], 1):
        if top[parent] != parent or not splits[parent]:
            top[node] = top[parent]
    return top
