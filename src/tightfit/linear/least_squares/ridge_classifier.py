"""Classification by ridge regression on targets of ±1."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from tightfit.core.data import TrainingData, read_training_data
from tightfit.core.docstrings import described_like
from tightfit.core.parameters import refuse
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearClassifier, fit_work, signed_targets
from tightfit.linear.least_squares.base import LeastSquaresModel, advice
from tightfit.linear.least_squares.ridge import Ridge
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.row_source import GivenRows
from tightfit.proof.certificate import Certificate


@described_like(Ridge)
@dataclass(eq=False, repr=False)
class RidgeClassifier(LinearClassifier):
    """`Ridge` on a target for each class, which is 1 for its rows and −1 for the rest.

    y holds a class for each row, or else a column of 0 and 1 for each of several labels.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives all classes equal totals.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (n_features,) for two classes
        The coefficients of each class's score.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercept of each score.
    n_iter_ : ndarray of int
        The iterations that each score took; 1 for a factorisation.
    solver_ : str
        The method that was used, as in `Ridge`.

    Examples
    --------
    >>> from tightfit import RidgeClassifier
    >>> model = RidgeClassifier().fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
    >>> model.predict([[4]]).tolist()
    ['b']
    """

    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-6
    class_weight: Any = None
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool | int = False

    _parameter_rules: ClassVar = LeastSquaresModel._parameter_rules | Ridge._parameter_rules

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify."""
        self.__dict__.pop("_indicators_", None)
        if (table := np.asarray(dense(y))).ndim == 2 and table.shape[1] > 1:
            # The two values that `predict` gives, in the type of y.
            self._indicators_ = np.array([0, 1], table.dtype if table.dtype.kind in "biuf" else int)
        with self._as_ridge(X, y, sample_weight, reset=True) as (ridge, rows):
            whole = ridge._unpenalised(rows)
            fit = ridge._solve(whole, rows.y_shape)
            certificate = ridge._certificate(rows, whole, fit, self._gap_tol)
        self.coef_, self.intercept_ = ridge.coef_, fit.model[1]
        self.classes_ = np.arange(len(self.coef_)) if self._has_labels else rows.classes
        self.n_iter_, self.solver_ = np.maximum(fit.iterations, 1).astype(np.int32), fit.method
        self._record(
            certificate, advice(whole.design, self.n_iter_.max() >= ridge._iteration_limit())
        )
        return self

    def predict(self, X: Data) -> Array:
        """The class with the highest score; with several labels, whether each score is above 0."""
        if self._has_labels:
            return np.asarray(self._indicators_[(self._scores(X) > 0).view(np.uint8)])
        return super().predict(X)

    @property
    def _has_labels(self) -> bool:
        return "_indicators_" in vars(self)

    def _read(self, X: Data, y: Data, sample_weight: Data, reset: bool) -> TrainingData:
        if not self._has_labels:
            return read_training_data(self, X, y, sample_weight, reset=reset)
        if self.class_weight is not None:
            refuse("class_weight", "None where y has several labels", self.class_weight)
        if not np.isin(y := dense(y), (0, 1)).all():
            raise ValueError(
                "A y with several columns must hold only 0 and 1, a column to a label."
            )
        return read_training_data(self, X, y, sample_weight, reset=reset, target="numbers")

    def _scores(self, X: Data) -> Array:
        scores = super()._scores(X)
        return scores.reshape(len(scores), -1)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        with self._as_ridge(X, y, sample_weight, reset=False) as (ridge, rows):
            ridge.coef_, ridge.intercept_ = self.coef_, self.intercept_
            return ridge._certify_rows(rows, tol)

    @contextmanager
    def _as_ridge(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool
    ) -> Iterator[tuple[Ridge, GivenRows]]:
        data = self._read(X, y, sample_weight, reset)
        signs = 2 * data.y - 1 if self._has_labels else signed_targets(data)
        ridge = Ridge(self.alpha, fit_intercept=self.fit_intercept, positive=self.positive)
        shared = ("max_iter", "tol", "verbose", "n_features_in_", "feature_names_in_")
        ridge.__dict__.update({name: getattr(self, name) for name in shared if hasattr(self, name)})
        with thread_pool(self.n_jobs, fit_work(data)) as workers, np.errstate(all="ignore"):
            coef = None if reset else self.coef_
            yield ridge, GivenRows(replace(data, y=signs), workers, coef, subject=data)

    def _check_state(self) -> None:
        count, width = self._stored_shape()
        if self._has_labels:
            self._require_array("_indicators_", (2,), "biuf")
            count = len(self.classes_)
        self._require_array("coef_", (count, width)[count == 1 :])
        self._require_array("intercept_", (count,))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags
