"""Gradient-boosted trees, for a numeric target and for classes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from tightfit.core.data import class_multipliers, encode_labels, find_classes
from tightfit.core.parameters import check_choice, check_number, refuse
from tightfit.core.types import Array, Data
from tightfit.trees.boosting.base import Boosted
from tightfit.trees.boosting.problem import (
    BINARY,
    GAMMA,
    MULTICLASS,
    PINBALL,
    POISSON,
    SQUARED,
    BoostingLoss,
)
from tightfit.trees.boosting.training_stopping import Labelled
from tightfit.trees.inputs import read_labelled

_LOSSES = {
    "squared_error": BoostingLoss(SQUARED, "mean squared error", multiple=2),
    "absolute_error": BoostingLoss(PINBALL, "mean absolute error", slope=2),
    "quantile": BoostingLoss(PINBALL, "pinball loss"),
    "poisson": BoostingLoss(POISSON, "Poisson deviance", multiple=2),
    "gamma": BoostingLoss(GAMMA, "gamma deviance", multiple=2),
}


class HistGradientBoostingRegressor(RegressorMixin, Boosted):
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
        Limits on a tree; the first two may be None. A whole weight counts as that many rows.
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

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.loss = loss
        self.quantile = quantile
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.max_features = max_features
        self.max_bins = max_bins
        self.categorical_features = categorical_features
        self.monotonic_cst = monotonic_cst
        self.interaction_cst = interaction_cst
        self.warm_start = warm_start
        self.early_stopping = early_stopping
        self.scoring = scoring
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def predict(self, X: Data) -> Array:
        """The mean, median or quantile of y, as the loss has it."""
        scores = self._scores(X)
        return self._loss().predictions(scores)

    def staged_predict(self, X: Data) -> Iterator[Array]:
        """`predict` after each round."""
        return (self._loss().predictions(scores) for scores in self._staged_scores(X))

    def _wanted_loss(self) -> tuple[str, float | None]:
        name = check_choice("loss", self.loss, _LOSSES)
        if name != "quantile":
            return name, None
        if self.quantile is None or not 0 < check_number("quantile", self.quantile) < 1:
            refuse("quantile", "above 0 and below 1 when loss is 'quantile'", self.quantile)
        return name, float(self.quantile)

    def _loss(self) -> BoostingLoss:
        name, quantile = self.loss_
        loss = _LOSSES[check_choice("loss_", name, _LOSSES)]
        return loss if quantile is None else replace(loss, quantile=quantile)

    def _n_outputs(self) -> int:
        return 1

    def _read(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> Labelled:
        X, y, weight = read_labelled(
            self, X, y, sample_weight, reset=reset, numeric=True, allow_inf=True
        )
        present, kind = y[weight > 0], self._loss().kind
        if kind == POISSON and (present.min() < 0 or (reset and not present.any())):
            raise ValueError("loss='poisson' requires non-negative y and sum(y) > 0.")
        if kind == GAMMA and present.min() <= 0:
            raise ValueError("loss='gamma' requires strictly positive y.")
        self.n_trees_per_iteration_ = 1
        return Labelled(X, np.require(y, np.float64, ["C", "W"]), weight)


class HistGradientBoostingClassifier(ClassifierMixin, Boosted):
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

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.max_features = max_features
        self.max_bins = max_bins
        self.categorical_features = categorical_features
        self.monotonic_cst = monotonic_cst
        self.interaction_cst = interaction_cst
        self.warm_start = warm_start
        self.early_stopping = early_stopping
        self.scoring = scoring
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.class_weight = class_weight
        self.n_jobs = n_jobs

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
        return check_choice("loss", self.loss, ["log_loss"]), None

    def _loss(self) -> BoostingLoss:
        return BoostingLoss(BINARY if len(self.classes_) == 2 else MULTICLASS, "log loss")

    def _n_outputs(self) -> int:
        n_classes = len(self._require_array("classes_", (None,), "biufOUS"))
        if n_classes < 2:
            raise ValueError("classes_ has fewer than two classes")
        return 1 if n_classes == 2 else n_classes

    def _read(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> Labelled:
        X, y, weight = read_labelled(
            self, X, y, sample_weight, reset=reset, numeric=False, allow_inf=True
        )
        if reset:
            self.classes_ = find_classes(y, weight)
            self.n_trees_per_iteration_ = self._n_outputs()
        return Labelled(X, encode_labels(y, self.classes_, weight).astype(np.float64), weight)

    def _class_weighted(self, rows: Labelled) -> Callable[[Array], Any]:
        if self.class_weight is None:
            return super()._class_weighted(rows)
        codes = rows.y.astype(np.intp)
        factors = class_multipliers(self.class_weight, self.classes_, codes, rows.weight)
        return lambda y: factors[y.astype(np.intp)]


def _squeezed(scores: Array) -> Array:
    return scores[:, 0] if scores.shape[1] == 1 else scores
