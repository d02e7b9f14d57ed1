"""One decision tree, split exactly."""

import copy
from collections.abc import Sequence
from typing import Any, Self

from sklearn.base import is_classifier
from sklearn.utils import Bunch

from tightfit.core.fingerprint import fingerprint, row_keys
from tightfit.core.parameters import check_choice
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import source_of
from tightfit.trees.cart.base import Rows, TreeClassifier, TreeModel, TreeRegressor, draw_seeds
from tightfit.trees.cart.grower import CartGrower
from tightfit.trees.cart.pruning import pruning_path
from tightfit.trees.cart.settings import optional_count
from tightfit.trees.cart.structure import TreeView, levels, paths
from tightfit.trees.cart.text import write_rules


class _DecisionTree(TreeModel):
    splitter: str
    max_bins: int | None
    random_state: Any

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Grow the tree. X may have gaps and categorical columns."""
        check_choice("splitter", self.splitter, ("best",))
        max_bins = optional_count("max_bins", self.max_bins, 2)
        rows = self._read(X, y, sample_weight, reset=True)
        settings, targets, counts = self._settings(rows), self._targets(rows), rows.counts()
        (seed,) = draw_seeds(self.random_state, 1)
        with self._pool() as workers:
            bins = self._bins(rows, max_bins, workers)
            repeats = counts if counts.max() > 1 else None
            grown = CartGrower(bins, targets, settings, workers).grow(
                self._class_weighted(rows), repeats, seed
            )
        self.nodes_, self.max_features_ = grown.to_state(), settings.max_features
        self.fingerprint_ = fingerprint(row_keys(rows.X, rows.y), rows.weight)
        values = self._mean_value(rows.X)
        self._record(self._measure(rows.y, values, rows.weight, "in-sample"), "")
        return self

    @property
    def tree_(self) -> TreeView:
        """A copy of the nodes, as parallel arrays under scikit-learn's names."""
        return TreeView(self._fitted_trees(), self.n_features_in_, is_classifier(self))

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return len(levels(self._fitted_trees().trees.left)) - 1

    def get_n_leaves(self) -> int:
        """How many leaves there are."""
        return (len(self._fitted_trees().trees.left) + 1) // 2

    def apply(self, X: Data) -> Array:
        """The number of each row's leaf."""
        return self._leaves(X)[:, 0]

    def decision_path(self, X: Data) -> Any:
        """A sparse matrix that marks the nodes that each row passes."""
        return paths(self._fitted_trees().trees.left, self.apply(X))

    def cost_complexity_pruning_path(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """The `ccp_alphas` at which the tree on these rows shrinks, and its `impurities` then."""
        unpruned = copy.deepcopy(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = pruning_path(unpruned._fitted_trees())
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def export_text(
        self,
        *,
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        max_depth: int | None = 10,
        decimals: int | None = None,
        show_weights: bool = False,
    ) -> str:
        """The tree as indented rules. `export_text` describes the arguments."""
        return write_rules(self, feature_names, class_names, max_depth, decimals, show_weights)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        rows: Rows = self._read(X, y, sample_weight, reset=False)
        source = source_of(row_keys(rows.X, rows.y), rows.weight, {"in-sample": self.fingerprint_})
        return self._measure(rows.y, self._mean_value(rows.X), rows.weight, source)

    def _check_state(self) -> None:
        super()._check_state()
        if self._fitted_trees().trees.n_trees != 1:
            raise ValueError("nodes_ holds more than one tree")


def export_text(decision_tree: Any, **options: Any) -> str:
    """A fitted tree as indented rules.

    Parameters
    ----------
    feature_names, class_names : list of str, optional
        By default the names and labels seen in `fit`.
    max_depth : int or None, default 10
        Deeper branches are summarised in one line.
    decimals : int, optional
        Round to this many places. By default thresholds keep 15 digits, and values 6.
    show_weights : bool
        Give each leaf's weight of every class.
    """
    if not isinstance(decision_tree, _DecisionTree):
        raise TypeError(
            f"export_text takes one of tightfit's decision trees, such as a forest's "
            f"estimators_[0]; got {type(decision_tree).__module__}.{type(decision_tree).__name__}."
        )
    return decision_tree.export_text(**options)


class DecisionTreeClassifier(TreeClassifier, _DecisionTree):
    """A tree whose every split removes the most Gini impurity or entropy.

    The parameters are scikit-learn's, with two more. The certificate is the in-sample accuracy.

    Parameters
    ----------
    categorical_features : "from_dtype", None, or a mask, positions or names
        The columns that are split by sets of values. By default a frame's categorical and text
        columns.
    max_bins : int, optional
        Split only between this many groups of a column's values. By default splits are exact.
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
        max_bins: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.max_bins = max_bins


class DecisionTreeRegressor(TreeRegressor, _DecisionTree):
    """A tree whose every split removes the most squared error or Poisson deviance.

    It takes one target or several. `categorical_features` and `max_bins` are as in
    `DecisionTreeClassifier`. The certificate is the in-sample R².
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
        max_bins: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.max_bins = max_bins
