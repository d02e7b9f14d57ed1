"""Bagging, around any scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from tightfit.core.types import Array, Data
from tightfit.trees.cart.estimator import DecisionTreeClassifier, DecisionTreeRegressor
from tightfit.trees.ensembles.bagging_base import Bagging
from tightfit.trees.ensembles.base import is_estimator
from tightfit.trees.ensembles.other_members import take_columns


def _members_have_scores(model: Any) -> bool:
    members = getattr(model, "estimators_", None) or [model._template()]
    return hasattr(members[0], "decision_function")


class BaggingClassifier(ClassifierMixin, Bagging):
    """The mean class probabilities, or else the votes, of classifiers fitted to samples of rows.

    The parameters are scikit-learn's. The default member is tightfit's tree, which takes gaps and
    categorical columns. The certificate is the out-of-bag accuracy.
    """

    def predict_proba(self, X: Data) -> Array:
        """The members' mean probabilities, or each class's share of their votes."""
        return self._mean_value(self._table(X))

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        shares = self.predict_proba(X)
        return np.asarray(np.log(shares, out=np.full_like(shares, -np.inf), where=shares > 0))

    def predict(self, X: Data) -> Array:
        """The class with the largest `predict_proba`."""
        return self._as_given(self.predict_proba(X).argmax(axis=1))

    @available_if(_members_have_scores)
    def decision_function(self, X: Data) -> Array:
        """The mean of the members' scores."""
        X = self._table(X)
        if any(len(member.classes_) < len(self.classes_) for member in self.estimators_):
            raise ValueError(
                "A member drew no row of a rare class, so the members' scores cannot be averaged. "
                "Use predict_proba."
            )
        scores = (one.decision_function(take_columns(X, cols)) for one, cols in self._members())
        return np.asarray(sum(scores) / len(self.estimators_))

    def __sklearn_tags__(self) -> Any:
        tags, member = super().__sklearn_tags__(), self._template()
        if is_estimator(member) and (inner := get_tags(member).classifier_tags):
            tags.classifier_tags.poor_score = inner.poor_score
        return tags

    def _default_estimator(self) -> Any:
        return DecisionTreeClassifier()


class BaggingRegressor(RegressorMixin, Bagging):
    """The mean of regressors fitted to samples of the rows.

    The parameters are scikit-learn's. The default member is tightfit's tree, which takes gaps,
    categorical columns and several targets. The certificate is the out-of-bag R².
    """

    def predict(self, X: Data) -> Array:
        """The mean of the members' predictions."""
        return self._as_given(self._mean_value(self._table(X)))

    def _default_estimator(self) -> Any:
        return DecisionTreeRegressor()
