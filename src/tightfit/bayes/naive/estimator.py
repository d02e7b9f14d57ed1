"""What the naive Bayes models share: fitting in batches, from sums that merge."""

from typing import ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.utils import Tags

from tightfit.bayes.base import BayesClassifier, SeenRows
from tightfit.bayes.naive.problem import rounding_error
from tightfit.core.data import TrainingData, read_training_data
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, residual_certificate
from tightfit.proof.subject import Rows, describe

Sums = TypeVar("Sums")

_FROM_RUNNING_SUMS = (
    "Earlier batches were checked through the model's running sums, not their rows; "
    "verify(model, X, y) on all the rows trusts nothing stored."
)


class NaiveBayes(BayesClassifier, Generic[Sums]):
    """A model whose parameters are functions of sums over each class's rows."""

    class_count_: Array
    _fitted_shapes: ClassVar = {"class_count_": Shape("classes")}

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify, forgetting any earlier rows."""
        data = read_training_data(self, X, y, sample_weight, reset=True, fewest_classes=1)
        return self._adopt(data.classes, self._sums(data), data)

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
        weight = None if weightless else sample_weight
        data = read_training_data(self, X, y, weight, reset=first, classes=classes)
        if weightless:
            return self
        if first:
            return self._adopt(classes, self._sums(data), data)
        details = self.certificate_.details
        rows = SeenRows(details.get("n_rows", 0), details.get("fingerprint", "0")) + data
        sums = self._merged(self._earlier(), self._sums(data))
        return self._adopt(classes, sums, rows, _FROM_RUNNING_SUMS)

    def predict_joint_log_proba(self, X: Data) -> Array:
        """log P(class) + log p(x | class), with a column for each class."""
        return self._scores(X)

    def _sum(self, data: TrainingData, workers: Workers) -> Sums:
        raise NotImplementedError

    def _earlier(self) -> Sums:
        """The sums that the model holds."""
        raise NotImplementedError

    @staticmethod
    def _merged(first: Sums, second: Sums) -> Sums:
        """The sums over two sets of rows together."""
        raise NotImplementedError

    def _estimate(self, sums: Sums) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _misfits(self, sums: Sums) -> dict[str, float]:
        raise NotImplementedError

    def _objective(self) -> str:
        raise NotImplementedError

    def _statistics(self, sums: Sums, k: int) -> Array:
        """What the rows say of class k. Where all classes agree, there is nothing to learn."""
        raise NotImplementedError

    def _sums(self, data: TrainingData) -> Sums:
        with thread_pool(self.n_jobs) as workers:
            return self._sum(data, workers)

    def _adopt(self, classes: Array, sums: Sums, rows: Rows, note: str = "") -> Self:
        self.classes_ = classes
        with np.errstate(all="ignore"):
            self._estimate(sums)
        certificate = self._certify_sums(sums, rows, None)._with(note=note)
        self._record(certificate, "Values or weights are too far apart for float64: rescale them.")
        return self

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = read_training_data(self, X, y, sample_weight, reset=False)
        return self._certify_sums(self._sums(data), data, tol)

    def _certify_sums(self, sums: Sums, rows: Rows, tol: float | None) -> Certificate:
        self._check_shapes()
        self._check_state()
        error = rounding_error(rows.n_rows, self.n_features_in_)
        with np.errstate(all="ignore"):
            parts = {name: Residual(value, error) for name, value in self._misfits(sums).items()}
            first, others = self._statistics(sums, 0), range(1, len(self.classes_))
            same = (np.allclose(self._statistics(sums, k), first, error, 0) for k in others)
            alike = bool(others) and all(same)
        certificate = residual_certificate(parts, tol)
        return describe(certificate, self._objective(), rows, no_better_than_constant=alike)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
