"""Random forests."""

from typing import Any

import numpy as np

from tightfit.core.data import class_multipliers
from tightfit.core.parameters import check_number, refuse
from tightfit.core.types import Array, Data
from tightfit.trees.cart.base import Rows, TreeClassifier, TreeRegressor
from tightfit.trees.forest.members import ForestOfTrees
from tightfit.trees.forest.out_of_bag import calibrate, check_calibration, half_widths
from tightfit.trees.inputs import read_rows
from tightfit.trees.predictor import Votes, vote


class RandomForestClassifier(TreeClassifier, ForestOfTrees):
    """The mean class shares of trees on bootstrap samples, with columns drawn at each node.

    The parameters are scikit-learn's, with two more. The certificate is the out-of-bag accuracy.

    Parameters
    ----------
    categorical_features : "from_dtype", None, or a mask, positions or names
        The columns that are split by sets of values. By default a frame's categorical and text
        columns.
    max_bins : "auto", int or None
        Split only between this many groups of a column's values. None splits exactly. "auto" is
        exact up to 10,000 rows, and 255 past that.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
        max_bins: int | str | None = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.max_bins = max_bins

    def _balances_each_tree(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"

    def _class_weighted(self, rows: Rows) -> Array:
        if not self._balances_each_tree():
            return super()._class_weighted(rows)
        return rows.weight if self.bootstrap else self._rebalanced(rows.weight, rows)

    def _rebalanced(self, times: Array, rows: Rows) -> Array:
        if not self._balances_each_tree():
            return times
        factors = class_multipliers("balanced", self.classes_, rows.y, times)
        return np.asarray(times * factors[rows.y])

    def _keep_votes(self, rows: Rows, votes: Votes, judged: Array) -> Array:
        self.oob_decision_function_ = votes.mean.clip(0, 1)
        return np.asarray(self.classes_[rows.y[judged]])


class RandomForestRegressor(TreeRegressor, ForestOfTrees):
    """The mean of regression trees on bootstrap samples, with columns drawn at each node.

    It takes one target or several. `categorical_features` and `max_bins` are as in
    `RandomForestClassifier`. The certificate is the out-of-bag R².
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
        max_bins: int | str | None = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.max_bins = max_bins

    def predict_interval(self, X: Data, level: float = 0.9) -> tuple[Array, Array]:
        """(lower, upper): bounds that hold the y of about a share `level` of new rows.

        They are wider where the trees disagree, and calibrated on the out-of-bag errors.
        """
        if check_number("level", level, above=0) >= 1:
            refuse("level", "between 0 and 1", level)
        X = read_rows(self, X)
        if not hasattr(self, "oob_calibration_"):
            raise ValueError("predict_interval needs out-of-bag rows. Fit with bootstrap=True.")
        with self._pool() as workers:
            votes = vote(self._fitted_trees().trees, X, workers)
        margin = half_widths(self.oob_calibration_, votes.spread, level)
        return self._decide(votes.mean - margin), self._decide(votes.mean + margin)

    def _keep_votes(self, rows: Rows, votes: Votes, judged: Array) -> Array:
        self.oob_prediction_ = self._decide(votes.mean)
        if judged.any():
            self.oob_calibration_ = calibrate(
                rows.y[judged], votes.mean[judged], votes.spread[judged], rows.weight[judged]
            )
        return self._decide(rows.y[judged])

    def _check_state(self) -> None:
        super()._check_state()
        if hasattr(self, "oob_calibration_"):
            check_calibration(self.oob_calibration_, self.n_outputs_)
