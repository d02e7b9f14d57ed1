"""Fitting one weak learner to weighted rows, and asking it for its classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.trees.cart.base import Rows, draw_seeds
from tightfit.trees.ensembles.adaboost.problem import RowWeights
from tightfit.trees.ensembles.adaboost.solver import WeakLearner, beats_chance, edge
from tightfit.trees.ensembles.other_members import (
    class_codes,
    table_keys,
    take_columns,
    takes_weights,
    train_other,
)
from tightfit.trees.ensembles.tree_members import TreeTrainer, is_our_tree, leaf_values
from tightfit.trees.forest.bootstrap import Bootstrap

Learn = Callable[[RowWeights, int], WeakLearner]

# One unlucky sample should not end the boosting.
_MOST_SAMPLES = 10
# Shares this close are a tie, which must not hang on the order of a sum.
_TIE = 1e-10


def predicted_codes(
    member: Any, features: Array, X: Data, classes: Array, workers: Workers
) -> Array:
    """The position in `classes` of the member's answer for each row."""
    if not is_our_tree(member):
        return class_codes(member.predict(take_columns(X, features)), classes)
    values, leaves = leaf_values(member, features, X, workers)
    return np.asarray(values.argmax(axis=1)[leaves])


def learner(model: Any, rows: Rows, workers: Workers) -> Learn:
    """How `estimator_` learns from weights: directly, or from a sample drawn by them."""
    if is_our_tree(model.estimator_):
        return _growing(model, rows, workers)
    y, everything = model.classes_[rows.y], np.arange(rows.X.shape[1])

    def fit(weight: Array, seed: int) -> WeakLearner:
        member, features = train_other(model.estimator_, rows.X, y, weight, everything, seed)
        answers = predicted_codes(member, features, rows.X, model.classes_, workers)
        return WeakLearner(member, features, answers != rows.y)

    if takes_weights(model.estimator_):
        return lambda weights, seed: fit(weights.shares, seed)
    return _sampling(fit, rows, len(model.classes_))


def _growing(model: Any, rows: Rows, workers: Workers) -> Learn:
    trainer, features = TreeTrainer(model, rows, workers), np.arange(rows.X.shape[1])
    repeats = rows.counts() if rows.counts().max() > 1 else None

    def learn(weights: RowWeights, seed: int) -> WeakLearner:
        tree = trainer.train(weights.shares, features, seed, repeats)
        _settle_ties(tree.nodes_["value"])
        answers = predicted_codes(tree, features, rows.X, model.classes_, workers)
        return WeakLearner(tree, features, answers != rows.y)

    return learn


def _settle_ties(shares: Array) -> None:
    """Reweighting makes exact ties common. Level them, so that the first class wins."""
    most = shares.max(axis=1, keepdims=True)
    np.copyto(shares, most, where=shares > most - _TIE)


def _sampling(fit: Callable[[Array, int], WeakLearner], rows: Rows, n_classes: int) -> Learn:
    codes, n_draws = table_keys(rows)[None], int(np.count_nonzero(rows.weight))

    def learn(weights: RowWeights, seed: int) -> WeakLearner:
        sampler = Bootstrap(codes, rows.y, weights.shares, n_draws)
        for left, attempt in zip(
            reversed(range(_MOST_SAMPLES)), draw_seeds(seed, _MOST_SAMPLES), strict=True
        ):
            times = sampler.draw(attempt)
            if left and not np.ptp(rows.y[times > 0]):
                continue
            fitted = fit(times, attempt)
            if beats_chance(edge(weights, fitted.wrong, n_classes)):
                break
        return fitted

    return learn
