"""Gradient-boosted trees, for a numeric target and for classes."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from tightfit.core.data import TrainingData
from tightfit.core.parameters import choice, number
from tightfit.core.types import Array, Data
from tightfit.trees.boosting.base import BoostedModel
from tightfit.trees.boosting.problem import (
    BINARY,
    GAMMA,
    MULTICLASS,
    PINBALL,
    POISSON,
    SQUARED,
    BoostingLoss,
)

_LOSSES = {
    "squared_error": BoostingLoss(SQUARED, "mean squared error", multiple=2),
    "absolute_error": BoostingLoss(PINBALL, "mean absolute error", slope=2),
    "quantile": BoostingLoss(PINBALL, "pinball loss"),
    "poisson": BoostingLoss(POISSON, "Poisson deviance", multiple=2),
    "gamma": BoostingLoss(GAMMA, "gamma deviance", multiple=2),
}


@dataclass(eq=False, repr=False)
class HistGradientBoostingRegressor(RegressorMixin, BoostedModel):
    """Trees that are added one round at a time, each a step down the loss.

    The certificate is the loss on validation rows, or else in-sample: an estimate, which proves
    nothing.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "quantile", "poisson" or "gamma"
        The last two model the logarithm of the mean.
    quantile : float or None
        Between 0 and 1, for `loss="quantile"`.
    learning_rate : float
        The share of each tree's step that is taken.
    max_iter : int
        The most rounds.
    max_leaf_nodes, max_depth, min_samples_leaf : int
        Limits on a tree; the first two may be None. The last counts rows, whatever their weights.
    l2_regularization : float
        Added to each leaf's Hessian.
    max_features : float
        The share of the columns that is drawn for each node.
    max_bins : int
        The most bins for a numeric column, up to 255.
    categorical_features : "from_dtype", None, or a mask, positions or names
    monotonic_cst : array, dict by column name, or None
        1 where the prediction may only rise with a column, -1 where it may only fall, else 0.
    interaction_cst : "pairwise", "no_interactions", lists of positions, or None
        The columns that may meet in one branch.
    warm_start : bool
        Whether `fit` adds rounds to those that the model has.
    early_stopping : "auto" or bool
        "auto" is True above 10,000 rows, and when `fit` is given a validation set.
    scoring : "loss", a scorer or its name, or None for `score`
    validation_fraction : float, int or None
        The share or number of rows to set aside. With None it stops on the training score.
    n_iter_no_change, tol : int, float
        It stops when so many rounds have not raised the score by `tol`.
    verbose, random_state, n_jobs
        The model is the same for any `n_jobs`.

    Attributes
    ----------
    n_iter_, n_trees_per_iteration_ : int
    do_early_stopping_ : bool
    train_score_, validation_score_ : array
        With early stopping, the score before the first round and after each. A loss is negated.
    is_categorical_ : array or None
    certificate_ : Certificate
    """

    loss: str = "squared_error"
    _: KW_ONLY
    quantile: float | None = None

    _parameter_rules: ClassVar = {"loss": choice(*_LOSSES)}

    def predict(self, X: Data) -> Array:
        """The mean, median or quantile of y, as the loss has it."""
        scores = self._scores(X)
        return self._loss().predictions(scores)

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each round."""
        return (self._loss().predictions(scores) for scores in self._staged_scores(X))

    def _wanted_loss(self) -> tuple[str, float | None]:
        if self.loss != "quantile":
            return self.loss, None
        return self.loss, float(number(above=0, below=1).check("quantile", self.quantile))

    def _loss(self) -> BoostingLoss:
        name, quantile = self.loss_
        loss = _LOSSES[choice(*_LOSSES).check("loss_", name)]
        return loss if quantile is None else replace(loss, quantile=quantile)

    def _training_data(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> TrainingData:
        data = super()._training_data(X, y, sample_weight, reset=reset)
        present, kind = data.y[data.weight > 0], self._loss().kind
        if kind == POISSON and (present.min() < 0 or (reset and not present.any())):
            raise ValueError("loss='poisson' requires non-negative y and sum(y) > 0.")
        if kind == GAMMA and present.min() <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")
        return data


@dataclass(eq=False, repr=False)
class HistGradientBoostingClassifier(ClassifierMixin, BoostedModel):
    """Trees that are added one round at a time, each a Newton step on the log loss.

    Two classes take one tree a round, and more take one for each class. The certificate is the
    log loss on validation rows, or else in-sample: an estimate, which proves nothing.

    Parameters
    ----------
    loss : "log_loss"
    class_weight : dict, "balanced" or None
        Multiplies the weights of each class's rows in training and in early stopping.
    monotonic_cst : array, dict or None
        For two classes only: the direction of the second class's probability.

    The other parameters, and the attributes, are those of `HistGradientBoostingRegressor`.

    Attributes
    ----------
    classes_ : array
        The labels that have rows with a weight above zero.
    """

    loss: str = "log_loss"
    _: KW_ONLY
    class_weight: Any = None

    _fewest_classes = 2
    _parameter_rules: ClassVar = {"loss": choice("log_loss")}

    def decision_function(self, X: Data) -> Array:
        """The log-odds of the second class, or with more classes a score for each."""
        return _squeezed(self._scores(X))

    def predict_proba(self, X: Data) -> Array:
        """Each class's probability."""
        scores = self._scores(X)
        return self._loss().predictions(scores)

    def predict(self, X: Data) -> Array:
        """The most probable class."""
        return self._decide(self._scores(X))

    def staged_decision_function(self, X: Data) -> Iterator[Array]:
        """`decision_function` after each round."""
        return map(_squeezed, self._staged_scores(X))

    def staged_predict_proba(self, X: Data) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return (self._loss().predictions(scores) for scores in self._staged_scores(X))

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each round."""
        return map(self._decide, self._staged_scores(X))

    def _decide(self, scores: Array) -> Array:
        codes = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)
        return np.asarray(self.classes_[codes])

    def _wanted_loss(self) -> tuple[str, float | None]:
        return self.loss, None

    def _loss(self) -> BoostingLoss:
        n_classes = len(self.classes_)
        return BoostingLoss(
            BINARY if n_classes == 2 else MULTICLASS, "log loss", n_classes=n_classes
        )


def _squeezed(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores
