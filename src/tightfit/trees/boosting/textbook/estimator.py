"""Gradient boosting as the textbook has it, for a numeric target and for classes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import dummy, ensemble
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from tightfit.core.data import TrainingData
from tightfit.core.parameters import COUNT, NON_NEGATIVE, NONE, Rule, choice, number
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data, Matrix
from tightfit.trees.base import MemberSequence
from tightfit.trees.boosting.base import (
    OPEN_SHARE,
    BoostedClassifier,
    BoostedModel,
    BoostedRegressor,
)
from tightfit.trees.boosting.dependence import count_as
from tightfit.trees.boosting.growth.settings import BoostingSettings
from tightfit.trees.boosting.problem import EXPONENTIAL, BoostingLoss
from tightfit.trees.boosting.textbook.solver import FirstOrderRun, decreases
from tightfit.trees.cart.estimator import CartModel, DecisionTreeRegressor
from tightfit.trees.cart.grower import read_counts
from tightfit.trees.cart.structure import FittedTrees
from tightfit.trees.nodes import Trees

_TREE_LIMITS = (
    "min_samples_split",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "min_impurity_decrease",
    "max_features",
    "ccp_alpha",
)
_ALL_LIMITS = (*_TREE_LIMITS, "max_depth", "max_leaf_nodes")


def _start_rule(method: str) -> Rule:
    has_methods = Rule(
        f"an estimator with fit and {method}",
        lambda value: hasattr(value, "fit") and hasattr(value, method),
    )
    return choice(None, "zero") | has_methods


@dataclass(kw_only=True, eq=False, repr=False)
class FirstOrderBoosting(MemberSequence, BoostedModel):
    """The trees are fitted to the negative gradient by least squares.

    Parameters
    ----------
    n_estimators : int
        The most rounds.
    criterion : "friedman_mse" or "squared_error"
        The impurity that splits remove. Both choose the same splits.
    init : None, "zero" or an estimator
        What the scores start from. None is the best constant.
    n_iter_no_change : int or None
        If given, the fit ends when the validation loss is not `tol` below that after any of so many
        rounds before.
    validation_fraction : float
        The share of the rows that is then set aside.
    tol : float
        The least fall of the validation loss that counts.

    Attributes
    ----------
    n_estimators_ : int
        The number of rounds, as in `n_iter_`.
    estimators_ : ndarray of DecisionTreeRegressor, of shape (n_iter_, n_trees_per_iteration_)
        The trees. A node's impurity counts only the spread among its leaves.
    init_ : estimator or "zero"
        The model that the scores start from.
    init_estimator_ : estimator or None
        The fitted `init`, if that was an estimator.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the gradient's squared error that the splits remove.
    max_features_ : int
        The number of columns that a node draws.
    train_score_, validation_score_ : ndarray
        After each round, the loss on its sample, and on the rows that were set aside.
    oob_scores_, oob_improvement_, oob_score_ : ndarray, ndarray, float
        With `subsample` below 1, the loss on the rows that each round left out, its fall, and the
        last such loss. Earlier rounds did see those rows, so these flatter the model.
    node_weights_, node_means_ : ndarray of shape (n_nodes,)
        The weight of each node's rows, and their mean negative gradient.
    tree_limits_ : list of tuple
        For each call of `fit`, its first round and the limits on its trees, such as `max_depth`.
    """

    loss: str = "log_loss"
    learning_rate: float = 0.1
    n_estimators: int = 100
    subsample: float = 1.0
    criterion: str = "friedman_mse"
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_depth: int | None = 3
    min_impurity_decrease: float = 0.0
    init: Any = None
    random_state: Any = None
    max_features: float | str | None = None
    verbose: int = 0
    max_leaf_nodes: int | None = None
    warm_start: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int | None = None
    tol: float = 1e-4
    ccp_alpha: float = 0.0
    max_bins: int = 255
    categorical_features: Any = "from_dtype"
    n_jobs: int | None = None

    _round_limit, _quantile = "n_estimators", "alpha"
    _fitted_shapes: ClassVar = {"node_weights_": Shape("nodes"), "node_means_": Shape("nodes")}
    _prediction_parameters: ClassVar[tuple[str, ...]] = ("loss", "learning_rate")
    _parameter_rules: ClassVar = {
        **{name: CartModel._parameter_rules[name] for name in _TREE_LIMITS},
        "learning_rate": NON_NEGATIVE,
        "n_estimators": COUNT,
        "criterion": choice("friedman_mse", "squared_error", "deprecated"),
        "validation_fraction": OPEN_SHARE,
        "n_iter_no_change": COUNT | NONE,
        "alpha": number(above=0, below=1),
    }

    def fit(self, X: Data, y: Data, sample_weight: Data = None, monitor: Any = None) -> Self:
        """Fit the trees.

        Parameters
        ----------
        monitor : callable, optional
            It is called after each round with the round's number, the model, and a dict with the
            training rows' "y" and "raw_predictions". Returning True ends the fit.
        """
        limits = {name: vars(self)[name] for name in _ALL_LIMITS}
        if self.warm_start and hasattr(self, "nodes_"):
            self.tree_limits_: list[Any] = [*self.tree_limits_, (self.n_iter_, limits)]
        else:
            self.tree_limits_ = [(0, limits)]
            for name in ("oob_scores_", "oob_improvement_", "oob_score_"):
                self.__dict__.pop(name, None)
            self.node_weights_ = self.node_means_ = np.empty(0)
            self.init_estimator_: Any = None
        return self._fit(X, y, sample_weight, (None,) * 3, FirstOrderRun, monitor=monitor)

    def _stops_early(self, n_rows: int, has_validation: bool) -> bool:
        return self.n_iter_no_change is not None

    def _settings(self, n_rows: int) -> BoostingSettings:
        split, leaf, self.max_features_ = read_counts(self, n_rows)
        width = self.n_features_in_
        return BoostingSettings.of(
            self,
            min_samples_split=split,
            min_samples_leaf=leaf,
            max_iter=self.n_estimators,
            # The count is rounded up again.
            max_features=(self.max_features_ - 0.5 * (self.max_features_ < width)) / width,
            first_order=True,
        )

    def _fit_start(self, data: TrainingData, trains: Array) -> None:
        if self.init is not None:
            self.baseline_ = np.zeros(self.n_trees_per_iteration_)
        if self.init is not None and not isinstance(self.init, str):
            rows, start = data.select(np.flatnonzero(trains)), clone(self.init, safe=False)
            weights = {} if (rows.weight == 1).all() else {"sample_weight": rows.weight}
            if weights and not has_fit_parameter(start, "sample_weight"):
                name = type(start).__name__
                raise ValueError(f"The initial estimator {name} does not support sample weights.")
            start.fit(rows.X, rows.y, **weights)
            self.init_estimator_ = start

    def _start(self, X: Matrix) -> Array:
        start = self.init_estimator_
        if start is None:
            return super()._start(X)
        if self._classifies:
            least = np.finfo(float).eps
            chances = np.array(start.predict_proba(X), float).clip(least, 1 - least)
            found = self._loss().scores_of(chances)
        else:
            found = start.predict(X)
        return np.array(found, float, order="C").reshape(X.shape[0], len(self.baseline_))

    def _has_our_trees(self) -> bool:
        """Whether the scores are a constant plus the trees, as exports and proofs assume."""
        return self.init_estimator_ is None

    @property
    def n_estimators_(self) -> int:
        """The number of rounds."""
        return int(self.n_iter_)

    @property
    def init_(self) -> Any:
        """The fitted `init`, or else a model that predicts the constant."""
        if self.init_estimator_ is not None or isinstance(self.init, str):
            return self.init if self.init_estimator_ is None else self.init_estimator_
        constant = self._loss().predictions(self.baseline_[None]).ravel()
        if self._classifies:
            return dummy.DummyClassifier().fit(constant, np.arange(len(constant)), constant)
        return dummy.DummyRegressor().fit(constant, constant)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gradient's squared error that the splits remove."""
        trees, inner, left, root = self._splits()
        means = self.node_means_ / (np.abs(self.node_means_).max() or 1)
        removed = decreases(left, self.node_weights_, means) / self.node_weights_[root]
        shares = np.bincount(trees.feature[inner], removed, self.n_features_in_)
        return np.asarray(shares / (shares.sum() or 1))

    @property
    def estimators_(self) -> Array:
        """A tree for each round and output. Its leaves leave out `learning_rate`."""
        trees, inner, left, _ = self._splits()
        weight, mean, rate = self.node_weights_, self.node_means_, self._as_fitted("learning_rate")
        value = np.where(trees.left > 0, mean, trees.value[:, 0] / rate) if rate else mean
        own, below = decreases(left, weight, mean), np.zeros(len(mean))
        for k in np.argsort(-left).tolist():
            below[inner[k]] = own[k] + below[left[k]] + below[left[k] + 1]
        impurity = below / np.where(weight > 0, weight, 1)
        grown = FittedTrees(
            trees._replace(value=value[:, None]), impurity, weight, self.node_counts_
        )
        template = DecisionTreeRegressor()._as_member_of(self)
        for name in ("classes_", "n_classes_"):
            template.__dict__.pop(name, None)
        members = np.array([template._as_member_of(template) for _ in range(trees.n_trees)], object)
        for t, member in enumerate(members):
            member.nodes_, member.n_outputs_ = grown.part(t, t + 1).to_state(), 1
        for first, limits in self.tree_limits_:
            for member in members[first * self.n_trees_per_iteration_ :]:
                vars(member).update(limits)
                member.max_features_ = read_counts(member, 1)[2]
        return members.reshape(self.n_iter_, -1)

    def _splits(self) -> tuple[Trees, Array, Array, Array]:
        """The trees, their inner nodes, and for each of those its left child and its root."""
        check_is_fitted(self)
        trees = self._trees()
        inner = np.flatnonzero(trees.left)
        root = trees.start[:-1].repeat(np.diff(trees.start))[inner]
        return trees, inner, root + trees.left[inner], root

    def apply(self, X: Data) -> Array:
        """The number of each row's leaf in each round, and for a classifier in each output."""
        found = self._leaves(X)
        return found.reshape(len(found), self.n_iter_, -1) if self._classifies else found

    def _check_state(self) -> None:
        super()._check_state()
        self._require_array("node_counts_", self.node_weights_.shape)
        for entry in vars(self).get("tree_limits_") or [None]:
            match entry:
                case (int(), dict() as limits) if limits.keys() == set(_ALL_LIMITS):
                    continue
            raise ValueError("tree_limits_ does not hold rounds with their limits")
        _start_rule("predict").check("init_estimator_", vars(self).get("init_estimator_", 0))


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRegressor(BoostedRegressor, FirstOrderBoosting):
    """Friedman's gradient boosting. Each round fits a small tree to the loss's negative gradient.

    It takes missing values and categories. The certificate is the loss on validation rows, or else
    in-sample. That is an estimate, and proves nothing.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "huber" or "quantile"
        What the rounds lower. Each leaf gets the step that suits it.
    alpha : float
        The quantile to predict, or for "huber" the share of the errors that count as squares.

    Examples
    --------
    >>> from tightfit import GradientBoostingRegressor
    >>> X, y = [[x] for x in range(100)], [0.0] * 50 + [5.0] * 50
    >>> model = GradientBoostingRegressor().fit(X, y)
    >>> model.predict([[10], [90]]).round(2).tolist()
    [0.0, 5.0]
    """

    loss: str = "squared_error"
    alpha: float = 0.9

    _prediction_parameters = ("loss", "learning_rate", "alpha")
    _parameter_rules: ClassVar = {
        "loss": choice("squared_error", "absolute_error", "huber", "quantile"),
        "init": _start_rule("predict"),
    }


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingClassifier(BoostedClassifier, FirstOrderBoosting):
    """Friedman's gradient boosting for classes, with one Newton step in each leaf.

    It takes missing values and categories. The certificate is the loss on validation rows, or else
    in-sample. That is an estimate, and proves nothing.

    Parameters
    ----------
    loss : "log_loss" or "exponential"
        What the rounds lower. The second is AdaBoost's, for two classes, and its scores are half
        the log-odds.

    Attributes
    ----------
    n_classes_ : int
        The number of classes.

    Examples
    --------
    >>> from tightfit import GradientBoostingClassifier
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> model = GradientBoostingClassifier().fit(X, y)
    >>> model.predict([[10], [90]]).tolist()
    ['low', 'high']
    """

    _parameter_rules: ClassVar = {
        "loss": choice("log_loss", "exponential"),
        "init": _start_rule("predict_proba"),
    }

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)

    def _loss(self) -> BoostingLoss:
        loss = super()._loss()
        if self.loss_[0] != "exponential":
            return loss
        if loss.n_classes > 2:
            raise ValueError(
                f"loss='exponential' is only suitable for a binary classification problem, and y "
                f"has {loss.n_classes} classes. Use loss='log_loss'."
            )
        return replace(loss, kind=EXPONENTIAL, metric="exponential loss")


count_as(ensemble.GradientBoostingRegressor, FirstOrderBoosting)
