"""What the naive Bayes models share: fitting in batches, from sums that merge."""

from typing import Any, Generic, Self, TypeVar

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from tightfit.bayes.base import BayesClassifier
from tightfit.core.data import check_training_data, encode_labels
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, residual_certificate

Sums = TypeVar("Sums")

_FROM_RUNNING_SUMS = (
    "Earlier batches were checked through the model's running sums, not their rows; "
    "verify(model, X, y) on all the rows trusts nothing stored."
)


class NaiveBayes(BayesClassifier, Generic[Sums]):
    """A model whose parameters are functions of sums over each class's rows."""

    class_count_: Array

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify, forgetting any earlier rows."""
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=True)
        check_classification_targets(y)
        classes = np.unique(y[weight > 0])
        return self._adopt(classes, self._read(X, y, weight, classes))

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """Add a batch of rows. The first call needs `classes`: every label that will occur.

        The result is that of one `fit` on all the batches, and so is what `certificate_` speaks
        of. A batch that is refused leaves the model as it was.
        """
        first = not hasattr(self, "classes_")
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        classes = self.classes_ if classes is None else np.unique(classes)
        if not (first or np.array_equal(classes, self.classes_)):
            raise ValueError(
                f"classes={classes.tolist()} is not the same as on the last call to partial_fit, "
                f"which was {self.classes_.tolist()}."
            )
        weightless = not first and sample_weight is not None and not np.any(sample_weight)
        X, y, weight = check_training_data(
            self, X, y, None if weightless else sample_weight, reset=first
        )
        check_classification_targets(y)
        if weightless:
            return self
        sums = self._read(X, y, weight, classes)
        if first:
            return self._adopt(classes, sums)
        return self._adopt(
            classes, self._merged(self._earlier(), sums), {"note": _FROM_RUNNING_SUMS}
        )

    def predict_joint_log_proba(self, X: Data) -> Array:
        """log P(class) + log p(x | class), with a column for each class."""
        return self._scores(X)

    def _sum(
        self, X: Matrix, codes: Array, weight: Array, n_classes: int, workers: Workers
    ) -> Sums:
        raise NotImplementedError

    def _earlier(self) -> Sums:
        """The sums that the model holds."""
        raise NotImplementedError

    @staticmethod
    def _merged(first: Sums, second: Sums) -> Sums:
        """The sums over two sets of rows together."""
        raise NotImplementedError

    def _estimate(self, sums: Sums) -> dict[str, Any]:
        """The fitted attributes, by name."""
        raise NotImplementedError

    def _residuals(self, sums: Sums) -> dict[str, Residual]:
        raise NotImplementedError

    def _read(self, X: Matrix, y: Array, weight: Array, classes: Array) -> Sums:
        codes = encode_labels(y, classes, weight)
        with thread_pool(self.n_jobs) as workers:
            return self._sum(X, codes, weight, len(classes), workers)

    def _adopt(self, classes: Array, sums: Sums, details: dict[str, str] | None = None) -> Self:
        with np.errstate(all="ignore"):
            self.__dict__.update(self._estimate(sums), classes_=classes)
            certificate = residual_certificate(self._residuals(sums), None, details)
        self._record(certificate, "Values or weights are too far apart for float64: rescale them.")
        return self

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=False)
        sums = self._read(X, y, weight, self.classes_)
        with np.errstate(all="ignore"):
            return residual_certificate(self._residuals(sums), tol)
