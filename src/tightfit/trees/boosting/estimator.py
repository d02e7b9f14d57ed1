"""Boosting by Newton steps, under the name that scikit-learn gives it for its histograms."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

from sklearn import ensemble
from sklearn.metrics import get_scorer_names

from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, POSITIVE, Rule, choice
from tightfit.core.types import Data
from tightfit.trees.base import SHARE
from tightfit.trees.boosting.base import BoostedClassifier, BoostedModel, BoostedRegressor
from tightfit.trees.boosting.dependence import count_as
from tightfit.trees.boosting.growth.settings import BoostingSettings
from tightfit.trees.boosting.solver import BoostingRun

_ROWS_TO_STOP_EARLY = 10_000


@dataclass(kw_only=True, eq=False, repr=False)
class NewtonBoosting(BoostedModel):
    """The gradient and the Hessian choose both the splits and the steps."""

    learning_rate: float = 0.1
    max_iter: int = 100
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    max_features: float = 1.0
    subsample: float = 1.0
    splitter: str = "best"
    max_bins: int = 255
    categorical_features: Any = "from_dtype"
    monotonic_cst: Any = None
    interaction_cst: Any = None
    warm_start: bool = False
    early_stopping: bool | str = "auto"
    scoring: Any = "loss"
    validation_fraction: float | None = 0.1
    n_iter_no_change: int = 10
    tol: float = 1e-7
    verbose: int = 0
    random_state: Any = None
    n_jobs: int | None = None

    _round_limit, _quantile = "max_iter", "quantile"
    _prediction_parameters = ("l2_regularization",)
    _parameter_rules: ClassVar = {
        "learning_rate": POSITIVE,
        "max_iter": COUNT,
        "min_samples_leaf": COUNT,
        "l2_regularization": NON_NEGATIVE,
        "max_features": SHARE,
        "splitter": choice("best", "random"),
        "early_stopping": FLAG | choice("auto"),
        "scoring": Rule(
            "'loss', None, a scorer's name or a callable",
            lambda value: callable(value) or value in (None, "loss", *get_scorer_names()),
        ),
        "validation_fraction": COUNT | SHARE | choice(None),
        "n_iter_no_change": COUNT,
    }

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        X_val: Data = None,
        y_val: Data = None,
        sample_weight_val: Data = None,
    ) -> Self:
        """Fit the trees. Given `X_val` and `y_val`, it stops early on those rows."""
        return self._fit(X, y, sample_weight, (X_val, y_val, sample_weight_val), BoostingRun)

    def _stops_early(self, n_rows: int, has_validation: bool) -> bool:
        if self.early_stopping == "auto":
            return has_validation or n_rows > _ROWS_TO_STOP_EARLY
        return bool(self.early_stopping)

    def _settings(self, n_rows: int) -> BoostingSettings:
        return BoostingSettings.of(self)


@dataclass(eq=False, repr=False)
class HistGradientBoostingRegressor(BoostedRegressor, NewtonBoosting):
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
    subsample : float
        Each row's chance of being drawn for a round. The trees of that round see only those rows.
    splitter : "best" or "random"
        "random" tries one cut of each column in a node, at a random one of its rows.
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
    node_counts_ : array
        How many rows of its round's sample reached each node. A file of format 1 lacks it.
    certificate_ : Certificate
    """

    loss: str = "squared_error"
    _: KW_ONLY
    quantile: float | None = None

    _parameter_rules: ClassVar = {
        "loss": choice("squared_error", "absolute_error", "quantile", "poisson", "gamma")
    }


@dataclass(eq=False, repr=False)
class HistGradientBoostingClassifier(BoostedClassifier, NewtonBoosting):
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

    _parameter_rules: ClassVar = {"loss": choice("log_loss")}


count_as(ensemble.HistGradientBoostingRegressor, NewtonBoosting)
