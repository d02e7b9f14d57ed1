"""A forest's trees, each as a decision tree of its own."""

import copy
import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.trees.cart.estimator import DecisionTreeClassifier, DecisionTreeRegressor
from tightfit.trees.cart.structure import paths
from tightfit.trees.forest.base import Forest

# What reading the training data teaches a tree.
DATA_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "is_categorical_",
    "categories_",
    "classes_",
    "n_classes_",
    "n_outputs_",
)
UNMEASURED = Certificate(
    kind="estimate",
    status="estimate",
    value=math.nan,
    details={"claim": "this tree belongs to an ensemble, and was not measured on its own."},
)


class ForestOfTrees(Forest):
    """A forest that can be taken apart."""

    @property
    def estimator_(self) -> Any:
        """An unfitted tree with the forest's criterion and limits."""
        self._fitted_trees()
        tree = DecisionTreeClassifier() if is_classifier(self) else DecisionTreeRegressor()
        names = tree.get_params().keys() - {"splitter", "class_weight", "random_state", "max_bins"}
        return tree.set_params(**{name: getattr(self, name) for name in names})

    @property
    def estimators_(self) -> list[Any]:
        """The fitted trees. They share the forest's arrays."""
        grown, template = self._fitted_trees(), self.estimator_
        state = {name: value for name, value in vars(self).items() if name in DATA_ATTRIBUTES}
        state |= {"certificate_": UNMEASURED, "fingerprint_": ""}
        members = [copy.copy(template) for _ in range(grown.trees.n_trees)]
        for t, member in enumerate(members):
            vars(member).update(state, nodes_=grown.part(t, t + 1).to_state())
        return members

    def decision_path(self, X: Data) -> tuple[Any, Array]:
        """The nodes that each row passes in all the trees, and where each tree's nodes start."""
        trees, leaves = self._fitted_trees().trees, self.apply(X)
        marks = [paths(trees.part(t, t + 1).left, leaves[:, t]) for t in range(trees.n_trees)]
        return sparse.hstack(marks, format="csr"), np.array(trees.start)
