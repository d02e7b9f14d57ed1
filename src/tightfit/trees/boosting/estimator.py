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
    """The gradient and the Hessian choose both the splits and the steps.

    Parameters
    ----------
    max_iter : int
        The most rounds.
    min_samples_leaf : int
        The fewest rows in a leaf, whatever their weights.
    l2_regularization : float
        A penalty on the squares of the leaves' values, which shrinks them.
    max_features : float
        The share of the columns that a node draws to choose its split from.
    splitter : "best" or "random"
        Whether a node tries every cut of a column, or one cut at a random one of its rows.
    interaction_cst : "pairwise", "no_interactions", lists of positions, or None
        The columns that may meet in one branch.
    early_stopping : "auto" or bool
        Whether to stop when the score stalls. "auto" does above 10,000 rows, and when `fit` is
        given a validation set.
    scoring : "loss", a scorer or its name, or None
        The score that early stopping watches. None is the model's own `score`.
    validation_fraction : float, int or None
        The share or number of rows that early stopping sets aside. None watches the training rows.
    n_iter_no_change : int
        The fit stops when so many rounds have not raised the score by `tol`.
    tol : float
        The least rise of the score that counts.

    Attributes
    ----------
    train_score_, validation_score_ : ndarray
        With early stopping, the scores before the first round and after each. A loss is negated.
    """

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
        """Fit the trees.

        Parameters
        ----------
        X_val, y_val, sample_weight_val : optional
            Rows on which to stop early, in place of a share of X.
        """
        return self._fit(X, y, sample_weight, (X_val, y_val, sample_weight_val), BoostingRun)

    def _stops_early(self, n_rows: int, has_validation: bool) -> bool:
        if self.early_stopping == "auto":
            return has_validation or n_rows > _ROWS_TO_STOP_EARLY
        return bool(self.early_stopping)

    def _settings(self, n_rows: int) -> BoostingSettings:
        return BoostingSettings.of(self)


@dataclass(eq=False, repr=False)
class HistGradientBoostingRegressor(BoostedRegressor, NewtonBoosting):
    """Trees that are added one round at a time, each a Newton step down the loss.

    It takes missing values and categories. The certificate is the loss on validation rows, or else
    in-sample. That is an estimate, and proves nothing.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "quantile", "poisson" or "gamma"
        What the rounds lower. The last two model the logarithm of the mean.
    quantile : float or None
        The quantile to predict with `loss="quantile"`, between 0 and 1.

    Examples
    --------
    >>> from tightfit import HistGradientBoostingRegressor
    >>> X, y = [[x] for x in range(100)], [0.0] * 50 + [5.0] * 50
    >>> model = HistGradientBoostingRegressor().fit(X, y)
    >>> model.predict([[10], [90]]).round(2).tolist()
    [0.0, 5.0]
    """

    loss: str = "squared_error"
    _: KW_ONLY
    quantile: float | None = None

    _parameter_rules: ClassVar = {
        "loss": choice("squared_error", "absolute_error", "quantile", "poisson", "gamma")
    }


@dataclass(eq=False, repr=False)
class HistGradientBoostingClassifier(BoostedClassifier, NewtonBoosting):
    """Trees that are added one round at a time, each a Newton step down the log loss.

    It takes missing values and categories. The certificate is the loss on validation rows, or else
    in-sample. That is an estimate, and proves nothing.

    Parameters
    ----------
    loss : "log_loss"
        What the rounds lower. It is the only choice.

    Examples
    --------
    >>> from tightfit import HistGradientBoostingClassifier
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> model = HistGradientBoostingClassifier().fit(X, y)
    >>> model.predict([[10], [90]]).tolist()
    ['low', 'high']
    """

    loss: str = "log_loss"
    _: KW_ONLY
    class_weight: Any = None

    _parameter_rules: ClassVar = {"loss": choice("log_loss")}


count_as(ensemble.HistGradientBoostingRegressor, NewtonBoosting)
