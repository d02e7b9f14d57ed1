"""What bagging and AdaBoost share: fitted copies of one estimator, each with its columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import refuse
from tightfit.core.types import Array, Data
from tightfit.trees.cart.base import Rows
from tightfit.trees.ensembles.other_members import read_examples, read_table
from tightfit.trees.ensembles.tree_members import blank_tree, is_our_tree
from tightfit.trees.forest.members import DATA_ATTRIBUTES
from tightfit.trees.inputs import check_categories, read_rows

_PROTOCOL = ("fit", "predict", "get_params", "__sklearn_tags__")


class Ensemble(MetaEstimatorMixin, CertifiedEstimator):
    """Our own trees share one encoded table. Any other member reads the caller's."""

    estimator: Any
    estimator_: Any
    estimators_: list[Any]
    estimators_features_: list[Array]
    classes_: Array
    n_outputs_: int

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        # Or `if model:` would ask an unfitted model for its length.
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if is_estimator(self._template()):
            inner = get_tags(self._template())
            tags.input_tags = inner.input_tags
            several = inner.target_tags.multi_output and inner.estimator_type == "regressor"
            tags.target_tags.multi_output = several
        return tags

    def _default_estimator(self) -> Any:
        raise NotImplementedError

    def _template(self) -> Any:
        return self._default_estimator() if self.estimator is None else self.estimator

    def _has_our_trees(self) -> bool:
        return is_our_tree(self.estimator_)

    def _start(self, X: Data, y: Data, sample_weight: Data) -> Rows:
        """Forget any earlier fit, and read the training data."""
        template, task = self._template(), get_tags(self).estimator_type
        if not is_estimator(template) or get_tags(template).estimator_type not in (task, None):
            refuse("estimator", f"None or a scikit-learn {task}", template)
        for name in DATA_ATTRIBUTES:
            self.__dict__.pop(name, None)
        self.estimator_ = clone(template)
        self.estimators_, self.estimators_features_ = [], []
        if not self._has_our_trees():
            return read_examples(self, X, y, sample_weight, reset=True)
        reader = clone(template)
        rows: Rows = reader._read(X, y, sample_weight, reset=True)
        self.__dict__.update(
            {name: value for name, value in vars(reader).items() if name in DATA_ATTRIBUTES}
        )
        return rows

    def _reread(self, X: Data, y: Data, sample_weight: Data) -> Rows:
        if not self._has_our_trees():
            return read_examples(self, X, y, sample_weight, reset=False)
        rows: Rows = blank_tree(self)._read(X, y, sample_weight, reset=False)
        return rows

    def _table(self, X: Data) -> Data:
        """Rows to predict, as the members read them."""
        check_is_fitted(self)
        return read_rows(self, X) if self._has_our_trees() else read_table(self, X, reset=False)

    def _members(self) -> Iterator[tuple[Any, Array]]:
        return zip(self.estimators_, self.estimators_features_, strict=True)

    def _as_given(self, y: Array) -> Array:
        """Class codes as labels, or a single column of targets as a vector."""
        if is_classifier(self):
            return np.asarray(self.classes_[y])
        return y[:, 0] if self.n_outputs_ == 1 else y

    def _n_values(self) -> int:
        return len(self.classes_) if is_classifier(self) else self.n_outputs_

    def _check_state(self) -> None:
        members, features = (vars(self).get(f"estimators_{end}") for end in ("", "features_"))
        if not (isinstance(members, list) and isinstance(features, list)):
            raise ValueError("estimators_ or estimators_features_ is missing")
        if not members or len(members) != len(features):
            raise ValueError("estimators_features_ does not have one entry for each member")
        if not is_estimator(getattr(self, "estimator_", None)):
            raise ValueError("estimator_ is missing")
        if not isinstance(getattr(self, "n_outputs_", None), int) or self.n_outputs_ < 1:
            raise ValueError("n_outputs_ is not a count")
        if is_classifier(self):
            self._require_array("classes_", (None,), "biufOUS")
        if self._has_our_trees():
            check_categories(self)
        for member, columns in self._members():
            self._check_member(member, columns)

    def _check_member(self, member: Any, columns: Any) -> None:
        """A member has checked its own state; here it must fit the ensemble's."""
        if not (
            isinstance(columns, np.ndarray)
            and (columns.ndim, columns.dtype.kind) == (1, "i")
            and columns.size
            and 0 <= columns.min() <= columns.max() < getattr(self, "n_features_in_", 0)
        ):
            raise ValueError("estimators_features_ names columns that do not exist")
        if type(member) is not type(self.estimator_):
            raise ValueError("a member is not of the kind of estimator_")
        if self._has_our_trees() and not (
            hasattr(member, "nodes_")
            and (member.n_features_in_, member._n_values()) == (len(columns), self._n_values())
        ):
            raise ValueError("a member does not fit the ensemble's columns, classes or targets")


def is_estimator(candidate: Any) -> bool:
    return not isinstance(candidate, type) and all(hasattr(candidate, name) for name in _PROTOCOL)
