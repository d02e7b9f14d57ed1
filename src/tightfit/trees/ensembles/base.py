"""What bagging and AdaBoost share: fitted copies of one estimator, each with its columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import get_tags

from tightfit.core.data import TrainingData
from tightfit.core.parameters import refuse
from tightfit.core.types import Array, Data
from tightfit.trees.base import TreeModel
from tightfit.trees.cart.estimator import DATA_ATTRIBUTES
from tightfit.trees.ensembles.members import UnencodedData, is_our_tree
from tightfit.trees.nodes import Trees, join

_PROTOCOL = ("fit", "predict", "get_params", "__sklearn_tags__")


class Ensemble(MetaEstimatorMixin, TreeModel):
    """Our own trees share one encoded table. Any other member reads the caller's."""

    estimator: Any
    estimator_: Any
    estimators_: list[Any]
    estimators_features_: list[Array]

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
        tags, member = super().__sklearn_tags__(), self._member_kind()
        if _is_estimator(member):
            inner = get_tags(member)
            tags.input_tags = inner.input_tags
            several = inner.target_tags.multi_output and inner.estimator_type == "regressor"
            tags.target_tags.multi_output = several
            if tags.classifier_tags and inner.classifier_tags:
                tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        return tags

    def _default_estimator(self) -> Any:
        raise NotImplementedError

    def _template(self) -> Any:
        return self._default_estimator() if self.estimator is None else self.estimator

    def _member_kind(self) -> Any:
        """The estimator that the members were copied from, or before a fit will be."""
        return getattr(self, "estimator_", self._template())

    def _has_our_trees(self) -> bool:
        return is_our_tree(self.estimator_)

    def _training_data(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> TrainingData:
        if reset:
            self._forget_members()
        data = super()._training_data(X, y, sample_weight, reset=reset)
        return data if self._has_our_trees() else UnencodedData(**vars(data))

    def _forget_members(self) -> None:
        template, task = self._template(), get_tags(self).estimator_type
        if not _is_estimator(template) or get_tags(template).estimator_type not in (task, None):
            refuse("estimator", f"None or a scikit-learn {task}", template)
        for name in DATA_ATTRIBUTES:
            vars(self).pop(name, None)
        self.estimator_, self.estimators_, self.estimators_features_ = clone(template), [], []

    def _array_dtype(self, X: Data, reset: bool) -> Any:
        return super()._array_dtype(X, reset) if self._has_our_trees() else None

    def _encoded(self, X: Data, weight: Array | None) -> Data:
        return super()._encoded(X, weight) if self._has_our_trees() else X

    def _categorical_features(self) -> Any:
        return self.estimator_.categorical_features

    def _members(self) -> Iterator[tuple[Any, Array]]:
        return zip(self.estimators_, self.estimators_features_, strict=True)

    def _trees(self) -> Trees:
        """The members' trees, with their splits naming the ensemble's columns."""
        parts = ((member._trees(), columns) for member, columns in self._members())
        return join([part._replace(feature=columns[part.feature]) for part, columns in parts])

    def _check_state(self) -> None:
        members, features = (vars(self).get(f"estimators_{end}") for end in ("", "features_"))
        if not (isinstance(members, list) and isinstance(features, list)):
            raise ValueError("estimators_ or estimators_features_ is missing")
        if not members or len(members) != len(features):
            raise ValueError("estimators_features_ does not have one entry for each member")
        if not _is_estimator(getattr(self, "estimator_", None)):
            raise ValueError("estimator_ is missing")
        super()._check_state()
        if self._has_our_trees():
            self._check_categories()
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


def _is_estimator(candidate: Any) -> bool:
    return not isinstance(candidate, type) and all(hasattr(candidate, name) for name in _PROTOCOL)
