"""What linear estimators share: scores, labels, and the shapes of their parameters."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from tightfit.core.data import check_rows
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.state import LABELS
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.numerics.losses import class_scores
from tightfit.numerics.row_blocks import RowBlocks, dense


class LinearModel(CertifiedEstimator):
    """A model whose scores are X·coef_ᵀ + intercept_."""

    coef_: Array
    intercept_: Any
    n_jobs: int | None

    def _scores(self, X: Data) -> Array:
        X = check_rows(self, X)
        coef = np.asarray(dense(self.coef_), dtype=np.float64).T
        with thread_pool(self.n_jobs) as workers:
            products = RowBlocks(X, workers).stack(lambda rows: X[rows] @ coef)
        return np.asarray(products + self.intercept_)

    def _parameters(self, n_outputs: int) -> tuple[Array, Array]:
        """`coef_` and `intercept_` as they are now, with a row and an entry for each output."""
        coef = np.atleast_2d(np.asarray(dense(self.coef_), dtype=np.float64))
        intercept = np.asarray(self.intercept_, dtype=np.float64).ravel()
        if coef.shape != (n_outputs, self.n_features_in_) or len(intercept) not in (1, n_outputs):
            raise ValueError(
                f"coef_ has shape {coef.shape} and intercept_ has {len(intercept)} values, but the "
                f"data needs {n_outputs} outputs of {self.n_features_in_} columns each."
            )
        return coef, np.broadcast_to(intercept, n_outputs).copy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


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
