"""What each member of a forest or a bagged ensemble predicts, ours or scikit-learn's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from tightfit.core.types import Array, Data
from tightfit.trees.ensembles.bagging import Bagging
from tightfit.trees.ensembles.members import member_values
from tightfit.trees.forest.estimator import Forest

_THEIR_BAGGING = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)
_THEIR_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)


def ensemble_in(model: Any) -> Any:
    """The model, or a Pipeline's last step, if it is a mean of members that are drawn alike."""
    while isinstance(model, Pipeline):
        model = model.steps[-1][1]
    if not isinstance(model, (Forest, Bagging, *_THEIR_BAGGING, *_THEIR_FORESTS)):
        raise TypeError(
            f"ensemble_variance takes a random forest or bagging, tightfit's or scikit-learn's; "
            f"got {type(model).__name__}. Boosted members depend on each other, so the formula "
            "does not hold for them. bias_variance measures the variance of any estimator."
        )
    return model


def each_member_values(model: Any, X: Data) -> Iterator[Array]:
    """For each member a matrix: the target, or the probabilities of the ensemble's classes."""
    while isinstance(model, Pipeline):
        X = model[:-1].transform(X) if len(model) > 1 else X
        model = model[-1]
    if isinstance(model, Bagging):
        return model._each_member_values(X)
    classes = model.classes_ if is_classifier(model) else None
    if isinstance(model, Forest):
        return (member_values(tree, X, classes) for tree in model.estimators_)
    # scikit-learn's members were fitted to arrays, and to the positions of the classes.
    codes = None if classes is None else np.arange(len(classes))
    if isinstance(model, _THEIR_FORESTS):
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        return (member_values(tree, X, codes) for tree in model.estimators_)
    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    members = zip(model.estimators_, model.estimators_features_, strict=True)
    return (member_values(member, X[:, features], codes) for member, features in members)
