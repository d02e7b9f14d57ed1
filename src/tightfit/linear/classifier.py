"""What linear classifiers share: labels from scores."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from tightfit.core.state import LABELS
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearModel
from tightfit.numerics.losses import class_scores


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
        best = class_scores(self._scores(X)).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _stored_shape(self) -> tuple[int, int]:
        """The shape that `coef_` must have in a loaded model."""
        n_classes = len(self._require_array("classes_", (None,), LABELS))
        if n_classes < 2:
            raise ValueError("classes_ must hold at least two classes")
        return 1 if n_classes == 2 else n_classes, getattr(self, "n_features_in_", -1)
