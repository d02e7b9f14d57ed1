"""What the models of this family share: reading rows, and turning values into an estimate."""

import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import (
    TrainingData,
    check_columns,
    check_matrix,
    check_rows,
    read_training_data,
)
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import COUNT, NONE, Rule, choice, integer, number
from tightfit.core.state import LABELS
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import Source, accuracy_estimate, r2_estimate
from tightfit.proof.subject import describe, labels_are_no_better, values_are_no_better
from tightfit.trees.inputs import (
    categorical_mask,
    encode,
    is_frame,
    is_numeric_frame,
    refuse_infinity,
)
from tightfit.trees.labels import has_several_columns, read_several_labels
from tightfit.trees.nodes import Trees
from tightfit.trees.predictor import add_values, leaves

_FLOATS = np.float64, np.float32
_ANY_VALUES: dict[str, Any] = {"ensure_all_finite": False}
_FEW_STEPS = 30_000
SHARE = Rule(
    "a float above 0 and at most 1",
    lambda value: not isinstance(value, Integral) and number(above=0, at_most=1).accepts(value),
)


class TableModel(CertifiedEstimator):
    """A model that takes missing values and categories.

    Parameters
    ----------
    max_depth : int or None
        The most splits between a tree's root and a leaf. None sets no limit.
    max_leaf_nodes : int or None
        The most leaves in a tree. The splits that gain most are kept. None sets no limit.
    min_samples_split : int or float
        The fewest rows in a node that is split, as a count or as a share of all rows.
    min_samples_leaf : int or float
        The fewest rows in a leaf, as a count or as a share of all rows.
    min_weight_fraction_leaf : float
        The least share of the rows' total weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None
        How many columns a node draws to choose its split from: a count, a share, the square root or
        logarithm of their number, or None for all.
    min_impurity_decrease : float
        The least that a split must lower the tree's mean impurity.
    ccp_alpha : float
        Pruning keeps a branch only if it lowers the mean impurity by more than this for each split.
    categorical_features : "from_dtype", None, or a mask, positions or names
        The columns that are split by sets of values. By default they are a data frame's categorical
        and text columns.
    monotonic_cst : array, dict by column name, or None
        1 where the prediction may only rise with a column, -1 where it may only fall, else 0. A
        classifier needs two classes, and the rule is for the second one's probability.
    class_weight : dict, "balanced" or None
        A factor on the weight of each class's rows. "balanced" makes all classes equally heavy.
    warm_start : bool
        Whether `fit` keeps the trees or members that the model has, and adds to them.

    Attributes
    ----------
    is_categorical_ : ndarray of bool or None
        Which columns are categorical, or None if none is.
    categories_ : list
        For each column its categories, or None if it is numeric.
    """

    nodes_: dict[str, Array]
    categories_: list[Any]
    is_categorical_: Array | None
    classes_: Any

    _fewest_classes = 1
    _allows_infinity = False
    _parameter_rules: ClassVar = {
        "max_depth": COUNT | NONE,
        "max_leaf_nodes": integer(at_least=2) | NONE,
    }

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # A list of nothing is made on request, since X may have millions of columns.
            if name == "categories_" and "is_categorical_" in vars(self):
                return [None] * self.n_features_in_
            return object.__getattribute__(self, name)

    @property
    def _classifies(self) -> bool:
        """`is_classifier` builds all the tags, which takes as long as predicting a row."""
        return isinstance(self, ClassifierMixin)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _training_data(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> TrainingData:
        """The rows for `fit` (`reset=True`), or for `verify` and a warm start."""
        X, model = self._checked_table(X, reset=reset), self._for_class_weights()
        several = self._classifies and has_several_columns(self, y)
        read = read_several_labels if several else read_training_data
        fewest = self._fewest_classes
        data = read(model, X, y, sample_weight, reset=reset, fewest_classes=fewest, X_is_read=True)
        if reset and data.classes is not None:
            self.classes_ = data.classes
        if data.weight is not data.sample_weight:
            data = replace(data, sample_weight=data.sample_weight * (data.weight > 0))
        return replace(data, X=self._encoded(X, data.weight if reset else None))

    def _rows(self, X: Data) -> Data:
        """Rows to predict. A category that the fit did not see counts as missing."""
        if "certificate_" not in vars(self):
            check_is_fitted(self)
        return self._encoded(self._checked_table(X, reset=False), None)

    def _checked_table(self, X: Data, *, reset: bool) -> Data:
        """A frame, a 2-D array or a CSR matrix, with the fit's number and names of columns."""
        declared = self._categorical_features() if reset else self.is_categorical_
        numeric, options = declared is None or isinstance(declared, str), _ANY_VALUES
        if is_frame(X) and 0 in X.shape:
            raise ValueError(f"X has shape {X.shape}; at least one row and column are required.")
        if numeric and (not is_frame(X) or is_numeric_frame(X)):
            if reset:
                return read_training_data(self, X, reset=True, target="none", **options).X
            return check_rows(self, X, **options)
        if not is_frame(X):
            X = check_matrix(X, dtype=object if isinstance(X, list | tuple) else None, **options)
        check_columns(self, X, reset=reset)
        return X

    def _encoded(self, X: Data, weight: Array | None) -> Data:
        """X as floats. Given the weights, it first learns the categories."""
        if weight is not None:
            names = list(getattr(self, "feature_names_in_", ()))
            chosen = categorical_mask(self._categorical_features(), X, names)
            self._set_categories([] if chosen is None else [[] if one else None for one in chosen])
        if is_frame(X) or self.is_categorical_ is not None:
            X = encode(X, self.categories_, weight)
        elif X.dtype not in _FLOATS:
            X = X.astype(np.float64)
        if not self._allows_infinity:
            refuse_infinity(X.data if sparse.issparse(X) else X)
        return X

    def _trees(self) -> Trees:
        return Trees.from_state(self.nodes_)

    def _leaves(self, X: Data) -> Array:
        X, trees = self._rows(X), self._trees()
        with self._pool(X.shape[0] * trees.n_trees) as workers:
            return leaves(trees, X, workers)

    def _pool(self, steps: float = math.inf) -> Any:
        """A step is one row's walk down one tree, or as much other work. None of it uses BLAS."""
        return thread_pool(getattr(self, "n_jobs", None), math.inf if steps > _FEW_STEPS else 0)

    def _categorical_features(self) -> Any:
        return vars(self)["categorical_features"]

    def _for_class_weights(self) -> Any:
        """The model whose `class_weight` is applied as the rows are read."""
        return self

    def _set_categories(self, categories: list[Any]) -> None:
        chosen = np.array([known is not None for known in categories])
        self.categories_, self.is_categorical_ = categories, chosen if chosen.any() else None
        if self.is_categorical_ is None:
            del self.categories_

    def _category_counts(self) -> Array:
        """For each column its number of categories, or −1 if it is numeric."""
        if self.is_categorical_ is None:
            return np.full(self.n_features_in_, -1)
        return np.array([-1 if known is None else len(known) for known in self.categories_])

    def _has_several_labels(self) -> bool:
        return False

    def _check_state(self) -> None:
        if self._classifies and not self._has_several_labels():
            n_classes = len(self._require_array("classes_", (None,), LABELS))
            integer(at_least=self._fewest_classes).check("the length of classes_", n_classes)

    def _check_categories(self) -> None:
        categories, width = vars(self).get("categories_", []), self.n_features_in_
        needed = getattr(self, "is_categorical_", True) is not None
        if not isinstance(categories, list) or len(categories) not in (width, width * needed):
            raise ValueError("categories_ does not have one entry for each column")
        for known in (known for known in categories if known is not None):
            if type(known) is not list or not all(isinstance(k, str | int | float) for k in known):
                raise ValueError("categories_ holds something other than a list of categories")
        # The mask follows from the lists, so the file's own need not be trusted.
        self._set_categories(categories)


class TreeModel(TableModel):
    """A model whose trees, or other members, give a row one value for each class or target.

    Attributes
    ----------
    n_outputs_ : int
        The number of columns of y.
    fingerprint_ : str
        A hash of the training rows, by which `verify` knows them again.
    """

    n_outputs_: int
    fingerprint_: str

    def _training_data(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> TrainingData:
        if not reset and self._classifies and not has_several_columns(self, y):
            self._check_outputs(1)
        data = super()._training_data(X, y, sample_weight, reset=reset)
        n_outputs = data.y.size // len(data.y)
        if reset:
            self.n_outputs_ = n_outputs
        self._check_outputs(n_outputs)
        if data.classes is None:
            return replace(data, y=data.y.reshape(-1, n_outputs))
        self.n_classes_ = list(map(len, data.classes)) if n_outputs > 1 else len(data.classes)
        return data

    def _check_outputs(self, n_outputs: int) -> None:
        if n_outputs != self.n_outputs_:
            raise ValueError(f"y has {n_outputs} targets, but the model has {self.n_outputs_}.")

    def _has_several_labels(self) -> bool:
        """If so `classes_` is a list, and a row of values has the outputs' shares side by side."""
        return self._classifies and self.n_outputs_ > 1

    def _by_output(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([len(own) for own in self.classes_[:-1]]), axis=-1)

    def _stacked(self, values: Array) -> Array:
        """A copy of rows of values, by output and then by class. Absent classes get zero."""
        if not self._has_several_labels():
            return np.expand_dims(values, 1 if self._classifies else 2).copy()
        stacked = np.zeros((len(values), self.n_outputs_, max(map(len, self.classes_))))
        for k, own in enumerate(self._by_output(values)):
            stacked[:, k, : own.shape[1]] = own
        return stacked

    def _likeliest(self, values: Array) -> Array:
        """The codes of the classes with the largest values."""
        if self._has_several_labels():
            return np.column_stack([own.argmax(axis=1) for own in self._by_output(values)])
        return np.asarray(values.argmax(axis=1))

    def _objective(self) -> str:
        """What was fitted, in the certificate's words."""
        raise NotImplementedError

    def _n_values(self) -> int:
        if self._has_several_labels():
            return sum(map(len, self.classes_))
        return len(self.classes_) if self._classifies else self.n_outputs_

    def _mean_values(self, X: Data) -> Array:
        trees, total = self._trees(), np.zeros((X.shape[0], self._n_values()))
        with self._pool(X.shape[0] * trees.n_trees) as workers:
            add_values(trees, X, total, workers)
        total /= trees.n_trees
        return total

    def _as_given(self, y: Array) -> Array:
        """Class codes as labels, or a single column of targets as a vector."""
        if self._has_several_labels():
            labels = [own[codes] for own, codes in zip(self.classes_, y.T, strict=True)]
            return np.column_stack(labels)
        if self._classifies:
            return np.asarray(self.classes_[y])
        return y[:, 0] if self.n_outputs_ == 1 else y

    def _predictions(self, values: Array) -> Array:
        return self._as_given(self._likeliest(values) if self._classifies else values)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = self._training_data(X, y, sample_weight, reset=False)
        source: Source = "in-sample" if data.fingerprint == self.fingerprint_ else "given"
        return self._measure(data, self._mean_values(data.X), source)

    def _measure(
        self, data: TrainingData, values: Array, source: Source, judged: Any = True
    ) -> Certificate:
        """The accuracy or R² of these values, on the rows that are `judged`."""
        rows = judged & (data.weight > 0)
        y, values, weight = data.y[rows], values[rows], data.sample_weight[rows]
        if self._has_several_labels():
            predicted = self._likeliest(values)
            note = "A row counts as right only if all its labels are."
            found = accuracy_estimate((predicted == y).all(axis=1), weight, source, note=note)
            outputs = zip(y.T, predicted.T, self._by_output(values), strict=True)
            no_better = all(labels_are_no_better(a, b, data.weight[rows], p) for a, b, p in outputs)
        elif self._classifies:
            predicted = values.argmax(axis=1)
            found = accuracy_estimate(predicted == y, weight, source)
            no_better = labels_are_no_better(y, predicted, data.weight[rows], values)
        else:
            found = r2_estimate(y, values, weight, source)
            no_better = values_are_no_better(y, values, weight)
        return describe(found, self._objective(), data, no_better_than_constant=no_better)

    def _check_state(self) -> None:
        COUNT.check("n_outputs_", self.n_outputs_)
        super()._check_state()
        if self._has_several_labels():
            several = get_tags(self).target_tags.multi_output and type(self.classes_) is list
            if not several or len(self.classes_) != self.n_outputs_:
                raise ValueError("classes_ does not have an entry for each output")
            if not all(
                isinstance(own, np.ndarray) and own.ndim == 1 <= own.size for own in self.classes_
            ):
                raise ValueError("classes_ holds something other than an array of labels")


class MeanClassifier(ClassifierMixin, TreeModel):
    """Predicts by the mean of its members' class shares.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss"
        The impurity that splits remove. The last two are the same.

    Attributes
    ----------
    n_classes_ : int or list of int
        The number of classes. With several columns of labels this and `classes_` are lists.
    """

    _parameter_rules: ClassVar = {"criterion": choice("gini", "entropy", "log_loss")}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output
        return tags

    def predict_proba(self, X: Data) -> Any:
        """Each class's share in the row's leaf, or its probability, averaged over the members.

        With several columns of labels it is a list, with an array for each.
        """
        shares = self._mean_values(self._rows(X))
        return self._by_output(shares) if self._has_several_labels() else shares

    def predict_log_proba(self, X: Data) -> Any:
        """The logarithm of `predict_proba`."""
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return list(map(np.log, shares)) if self._has_several_labels() else np.log(shares)

    def predict(self, X: Data) -> Array:
        """The class with the largest `predict_proba`."""
        return self._predictions(self._mean_values(self._rows(X)))


class MeanRegressor(RegressorMixin, TreeModel):
    """Predicts the mean of its members' values.

    Parameters
    ----------
    criterion : "squared_error", "friedman_mse", "absolute_error" or "poisson"
        The impurity that splits remove. The first two choose the same splits.
    """

    _parameter_rules: ClassVar = {
        "criterion": choice("squared_error", "friedman_mse", "absolute_error", "poisson")
    }

    def predict(self, X: Data) -> Array:
        """The value of the row's leaf, or the prediction, averaged over the members."""
        return self._predictions(self._mean_values(self._rows(X)))


class MemberSequence:
    """An ensemble, as the sequence of its `estimators_`."""

    estimators_: Any

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self.estimators_

    def __bool__(self) -> bool:
        # Or `if model:` would ask an unfitted model for its length.
        return True
