"""What linear classifiers share: labels from scores, and class weights."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from tightfit.core.data import class_multipliers
from tightfit.core.parameters import refuse
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearModel


class LinearClassifier(ClassifierMixin, LinearModel):
    """Two classes have one score, the second's lead. More have one each."""

    classes_: Array
    class_weight: Any

    def decision_function(self, X: Data) -> Array:
        """Each class's score; for two classes, the second's less the first's."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Data) -> Array:
        """The class with the highest score."""
        best = self._class_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _class_scores(self, X: Data) -> Array:
        scores = self._scores(X)
        return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

    def _weigh_classes(self, y: Array, weight: Array, known: Array | None = None) -> Array:
        """The rows' weights with their classes' folded in. A batch may lack `known` classes."""
        if self.class_weight is None:
            return weight
        if not isinstance(self.class_weight, dict) and self.class_weight != "balanced":
            refuse("class_weight", "None, 'balanced' or a dict", self.class_weight)
        labels = np.unique(y) if known is None else np.union1d(y, known)
        codes = np.searchsorted(labels, y)
        weight = weight * class_multipliers(self.class_weight, labels, codes, weight)[codes]
        if not weight.any():
            raise ValueError("class_weight gives every row a weight of zero.")
        return weight

    def _stored_shape(self) -> tuple[int, int]:
        """The shape that `coef_` must have in a loaded model."""
        n_classes = len(self._require_array("classes_", (None,), "biufUSOMm"))
        if n_classes < 2:
            raise ValueError("classes_ must hold at least two classes")
        return 1 if n_classes == 2 else n_classes, getattr(self, "n_features_in_", -1)
