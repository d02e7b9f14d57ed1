"""One decision tree, its rules as text, and the parameters that forests share with it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import COUNT, NON_NEGATIVE, NONE, choice, integer, number
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.trees.base import SHARE, MeanClassifier, MeanRegressor, TreeModel
from tightfit.trees.cart.grower import CartGrower, bin_table, tree_seed
from tightfit.trees.cart.structure import FittedTrees, TreeView, paths, pruning_path
from tightfit.trees.categories import codes_against_missing
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees, check_trees, levels

_OPTIONAL_COUNT = integer(at_least=0) | NONE
# What reading the training data teaches a tree.
_DATA_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "is_categorical_",
    "categories_",
    "classes_",
    "n_classes_",
    "n_outputs_",
)
_UNMEASURED = Certificate(
    kind="estimate",
    status="estimate",
    value=math.nan,
    details={"claim": "this tree belongs to an ensemble, and was not measured on its own."},
)


@dataclass(kw_only=True, eq=False, repr=False)
class CartModel(TreeModel):
    """A tree or a forest.

    Parameters
    ----------
    max_bins : int or None
        Split only between this many groups of a column's values. None splits exactly.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the impurity that the splits remove.
    nodes_ : dict of ndarray
        All nodes, with their splits, values, impurities, weights and counts of rows.
    """

    criterion: str = "gini"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    categorical_features: Any = "from_dtype"
    max_bins: Any = None
    random_state: Any = None

    _prediction_parameters: ClassVar[tuple[str, ...]] = ("criterion",)
    _parameter_rules: ClassVar = {
        "splitter": choice("best", "random"),
        "min_samples_split": integer(at_least=2) | SHARE,
        "min_samples_leaf": COUNT | SHARE,
        "min_weight_fraction_leaf": number(at_least=0, at_most=0.5),
        "max_features": COUNT | SHARE | choice("sqrt", "log2", None),
        "min_impurity_decrease": NON_NEGATIVE,
        "ccp_alpha": NON_NEGATIVE,
        "max_bins": integer(at_least=2) | NONE,
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the impurity that the splits remove."""
        return self._fitted_trees().importances(self.n_features_in_)

    def _splitter(self) -> str:
        return str(vars(self).get("splitter", "best"))

    def _fitted_trees(self) -> FittedTrees:
        check_is_fitted(self)
        return FittedTrees.from_state(self.nodes_)

    def _objective(self) -> str:
        n_trees = self._trees().n_trees
        return f"criterion={self._as_fitted('criterion')}, {n_trees:,} tree{'s' * (n_trees != 1)}"

    def _check_state(self) -> None:
        super()._check_state()
        self._check_categories()
        if not isinstance(getattr(self, "fingerprint_", None), str):
            raise ValueError("fingerprint_ is missing")
        nodes, figures = getattr(self, "nodes_", None), FittedTrees._fields[1:]
        check_trees(nodes, self.n_features_in_, self._n_values(), figures)


@dataclass(kw_only=True, eq=False, repr=False)
class _DecisionTree(CartModel):
    """One tree.

    Parameters
    ----------
    splitter : "best" or "random"
        Whether a node tries every cut of a column, or one random cut.

    Attributes
    ----------
    tree_ : object
        The nodes as parallel arrays under scikit-learn's names, such as `children_left`.
    max_features_ : int
        The number of columns that a node draws.
    """

    splitter: str = "best"

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Grow the tree. X may have missing values and categorical columns."""
        data = self._training_data(X, y, sample_weight, reset=True)
        with self._pool(data.X.size) as workers:
            grower = CartGrower(self, bin_table(self, data, self.max_bins, workers), data, workers)
            self.nodes_ = grower.grow(data.weight, tree_seed(self.random_state)).to_state()
        self.max_features_, self.fingerprint_ = grower.limits.max_features, data.fingerprint
        del grower
        self._record(self._measure(data, self._mean_values(data.X), "in-sample"))
        return self

    @property
    def tree_(self) -> TreeView:
        """A copy of the nodes, as parallel arrays under scikit-learn's names."""
        return TreeView(self)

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

    def export_text(self, **options: Any) -> str:
        """The tree as indented rules.

        Parameters
        ----------
        **options
            Those of the function `tightfit.export_text`.
        """
        return export_text(self, **options)

    def _as_member_of(self, ensemble: Any) -> Self:
        """A copy of this unfitted tree that knows the ensemble's columns and classes."""
        tree, known = copy.copy(self), vars(ensemble)
        tree.__dict__.update({name: known[name] for name in _DATA_ATTRIBUTES if name in known})
        tree.certificate_, tree.fingerprint_ = _UNMEASURED, ""
        return tree

    def _check_state(self) -> None:
        super()._check_state()
        if self._trees().n_trees != 1:
            raise ValueError("nodes_ holds more than one tree")


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeClassifier(MeanClassifier, _DecisionTree):
    """A tree whose every split removes the most Gini impurity or entropy.

    It takes missing values, categories and several columns of labels, for which `class_weight` is
    a list of dicts. The certificate is the in-sample accuracy, which flatters a deep tree.

    Examples
    --------
    >>> from tightfit import DecisionTreeClassifier
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> model = DecisionTreeClassifier(max_depth=2).fit(X, y)
    >>> model.predict([[10], [90]]).tolist()
    ['low', 'high']
    >>> model.get_n_leaves()
    2
    """

    class_weight: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeRegressor(MeanRegressor, _DecisionTree):
    """A tree whose every split removes the most squared or absolute error, or Poisson deviance.

    It takes missing values, categories and several targets. The certificate is the in-sample R²,
    which flatters a deep tree.

    Examples
    --------
    >>> from tightfit import DecisionTreeRegressor
    >>> X, y = [[x] for x in range(100)], [0.0] * 50 + [5.0] * 50
    >>> model = DecisionTreeRegressor(max_depth=2).fit(X, y)
    >>> model.predict([[10], [90]]).round(2).tolist()
    [0.0, 5.0]
    """

    criterion: str = "squared_error"


def export_text(
    decision_tree: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int | None = None,
    show_weights: bool = False,
) -> str:
    """A fitted tree as indented rules.

    Parameters
    ----------
    decision_tree : DecisionTreeClassifier or DecisionTreeRegressor
        The tree, which may be a member of an ensemble.
    feature_names : list of str, optional
        The columns' names. By default they are those seen in `fit`.
    class_names : list of str, optional
        The classes' names. By default they are the labels.
    max_depth : int or None
        Deeper branches are summarised in one line.
    spacing : int
        The width of each level's indent.
    decimals : int, optional
        Round to this many places. By default thresholds keep 15 digits, and values 6.
    show_weights : bool
        Whether to give each leaf's weight of every class.

    Examples
    --------
    >>> from tightfit import DecisionTreeClassifier, export_text
    >>> tree = DecisionTreeClassifier().fit([[20], [30], [50]], ["no", "no", "yes"])
    >>> print(export_text(tree, feature_names=["age"]))
    |--- age <= 40 or missing
    |   |--- class: no
    |--- age >  40
    |   |--- class: yes
    """
    if not isinstance(decision_tree, _DecisionTree):
        raise TypeError(
            f"export_text takes one of tightfit's decision trees, such as a forest's "
            f"estimators_[0]; got {type(decision_tree).__module__}.{type(decision_tree).__name__}."
        )
    model, grown = decision_tree, decision_tree._fitted_trees()
    trees, max_depth = grown.trees, _OPTIONAL_COUNT.check("max_depth", max_depth)
    places = None if _OPTIONAL_COUNT.check("decimals", decimals) is None else f".{decimals}f"
    numbered = [f"feature_{j}" for j in range(model.n_features_in_)]
    names = names_as_text(
        "feature_names", feature_names, getattr(model, "feature_names_in_", numbered)
    )
    several = model._has_several_labels()
    classes = names_as_text(
        "class_names", class_names, [] if several else getattr(model, "classes_", [])
    )
    bar, branch = "|" + " " * COUNT.check("spacing", spacing), f"|{'-' * spacing} "
    lines: list[str] = []
    pending = [(0, 0, "")]
    while pending:
        node, depth, condition = pending.pop()
        if condition:
            lines.append(bar * (depth - 1) + branch + condition)
        left, indent = int(trees.left[node]), bar * depth + branch
        if left and (max_depth is None or depth <= max_depth):
            j = trees.feature[node]
            yes, no = split_conditions(
                trees, node, names[j], model.categories_[j], places or ".15g"
            )
            pending += [(left + 1, depth + 1, no), (left, depth + 1, yes)]
        elif left:
            lines.append(f"{indent}truncated branch of {grown.count[node]:,.0f} rows")
        elif classes:
            weights = _listed(trees.value[node] * grown.weight[node], places or ".6g")
            shown = f"weights: {weights} " if show_weights else ""
            lines.append(f"{indent}{shown}class: {classes[trees.value[node].argmax()]}")
        elif several:
            labels = names_as_text("", None, model._predictions(trees.value[[node]])[0])
            lines.append(f"{indent}classes: {', '.join(labels)}")
        else:
            lines.append(f"{indent}value: {_listed(trees.value[node], places or '.6g')}")
    return "\n".join(lines) + "\n"


def split_conditions(
    trees: Trees, node: int, name: str, categories: Any, style: str
) -> tuple[str, str]:
    threshold, missing_left = trees.threshold[node], bool(trees.rule[node] & MISSING_LEFT)
    if trees.rule[node] & BY_CATEGORY:
        codes = codes_against_missing(trees, node, len(categories))
        # Unseen categories go with the missing values, so the other side is the one to list.
        named = ", ".join(repr(categories[code]) for code in codes)
        inside, outside = f"{name} in {{{named}}}", f"{name} not in {{{named}}}"
        return (outside, inside) if missing_left else (inside, outside)
    if threshold == math.inf:
        return f"{name} is not missing", f"{name} is missing"
    yes, no = f"{name} <= {threshold:{style}}", f"{name} >  {threshold:{style}}"
    return (f"{yes} or missing", no) if missing_left else (yes, f"{no} or missing")


def _listed(values: Array, style: str) -> str:
    return "[" + ", ".join(f"{value:{style}}" for value in values) + "]"


def names_as_text(argument: str, given: Sequence[str] | None, default: Sequence[Any]) -> list[str]:
    """Names as text, with control characters written out so that they cannot act on a terminal."""
    if given is not None and len(given) != len(default):
        raise ValueError(f"{argument} must have {len(default)} entries; got {len(given)}.")
    texts = [str(name) for name in (default if given is None else given)]
    return [text if text.isprintable() else repr(text) for text in texts]
