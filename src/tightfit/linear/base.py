"""What linear estimators share: scores, labels, and the shapes of their parameters."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from tightfit.core.compile.arrays import read_only
from tightfit.core.data import TrainingData, check_rows, declared_classes
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import refuse
from tightfit.core.state import LABELS
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.passes import sparse_row_products
from tightfit.numerics.row_blocks import RowBlocks, dense

# Up to this many entries, X is multiplied in one piece.
_ONE_PRODUCT = 2**19
# What tol=0 stands for, as rounding keeps a duality gap above zero.
_TIGHTEST = 1e-12


def fit_work(data: TrainingData) -> float:
    """What `thread_pool` is told of a fit, which shares out each pass over the rows by itself.

    A pass over narrow rows is so quick that threads pay only for millions of entries.
    """
    X = data.X
    entries = X.size * (8 + X.shape[1] / 8) / 32 if isinstance(X, np.ndarray) else 2 * X.nnz
    return float(max(entries, min(8 * X.size, 1e6)))


def initial_values(name: str, values: Data, shape: tuple[int, ...]) -> Array:
    """A fresh array of the weights that a caller gives to start from, or of zeros."""
    if values is None:
        return np.zeros(shape)
    array = np.array(dense(values), np.float64, ndmin=len(shape), order="C")
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers in the shape {shape}.")
    return array


def output_count(data: TrainingData) -> int:
    """One for a regressor or for two classes; else one for each class."""
    return 1 if data.classes is None or len(data.classes) == 2 else len(data.classes)


def signed_targets(data: TrainingData) -> Array:
    """A column for each output: y, or ±1 for a class against the rest."""
    if data.classes is None:
        return data.y[:, None]
    positives = np.arange(len(data.classes))[-output_count(data) :]
    return np.asarray(2.0 * (data.y[:, None] == positives) - 1)


def is_vector_like(y: Data, other: Array, kinds: str) -> bool:
    """Whether y is an array or series of this shape, whose NumPy type is of one of `kinds`."""
    found = getattr(y, "dtype", None)
    return isinstance(found, np.dtype) and found.kind in kinds and y.shape == other.shape


class LinearModel(CertifiedEstimator):
    """A model whose scores are X·coef_ᵀ + intercept_."""

    coef_: Array
    intercept_: Any
    n_jobs: int | None
    tol: Any

    @property
    def _gap_tol(self) -> float:
        return float(self.tol or _TIGHTEST)

    def _scores(self, X: Data) -> Array:
        if "coef_" not in vars(self) or (scores := self._sparse_products(X)) is None:
            scores = self._products(check_rows(self, X, ensure_all_finite=False))
        # A value of X that is not finite shows in its row's scores, which are far fewer.
        if not math.isfinite(np.vdot(scores, scores)):
            check_rows(self, X)
        scores += self.intercept_
        return scores

    def _products(self, X: Matrix) -> Array:
        coef = np.asarray(dense(self.coef_), dtype=np.float64).T
        with thread_pool(self.n_jobs, X.size * (coef.size // len(coef))) as workers:
            # Blocks let threads share the work, and keep float32 from being converted whole.
            if X.size > _ONE_PRODUCT and isinstance(X, np.ndarray):
                return RowBlocks(X, workers).stack(lambda rows: X[rows] @ coef)
            with np.errstate(all="ignore"):
                return np.asarray(X @ coef)

    def _sparse_products(self, X: Data) -> Array | None:
        """Those of a plain CSR matrix, which is checked as it is read. Any doubt gives None."""
        coef = self.coef_
        if type(X) not in (sparse.csr_array, sparse.csr_matrix) or type(coef) is not np.ndarray:
            return None
        n_rows = len(X.indptr) - 1
        plain = X.data.dtype.char in "fd" and coef.dtype.char == "d" and X.indices.itemsize == 4
        if not (plain and n_rows > 0 and X.shape == (n_rows, self.n_features_in_)):
            return None
        if "feature_names_in_" in vars(self) or X.indptr[0]:
            return None
        coef = read_only(coef.reshape(-1, coef.shape[-1]))
        rows = (X.data, X.indices.view("u4"), X.indptr)
        scores = np.empty((n_rows, len(coef)))
        if coef.shape[1] != X.shape[1] or not sparse_row_products(rows, coef, scores):
            return None
        return scores if self.coef_.ndim > 1 else scores[:, 0]

    def _parameters(self, n_outputs: int) -> tuple[Array, Array]:
        """`coef_` and `intercept_` as they are now, with a row and an entry for each output."""
        coef = np.atleast_2d(np.asarray(dense(self.coef_), dtype=np.float64))
        intercept = np.asarray(self.intercept_, dtype=np.float64).ravel()
        if coef.shape != (n_outputs, self.n_features_in_) or len(intercept) not in (1, n_outputs):
            raise ValueError(
                f"coef_ has shape {coef.shape} and intercept_ has {len(intercept)} values, but the "
                f"data needs {n_outputs} outputs of {self.n_features_in_} columns each."
            )
        return coef, intercept.repeat(n_outputs // len(intercept))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class SparsifiableModel(LinearModel):
    """A model whose `coef_` may be kept as a sparse matrix."""

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix, which is smaller where most of it is zero."""
        return self._convert_coef(lambda coef: sparse.csr_array(np.atleast_2d(dense(coef))))

    def densify(self) -> Self:
        """Keep `coef_` as an array again."""
        return self._convert_coef(dense)

    def _convert_coef(self, convert: Callable[[Matrix], Matrix]) -> Self:
        check_is_fitted(self)
        was_edited = self._was_edited()
        self.coef_ = convert(self.coef_)
        if not was_edited:
            self._seal()
        return self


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
        scores = self._scores(X)
        best = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).view(np.uint8)
        return np.asarray(self.classes_.take(best))

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The share of rows whose class is predicted."""
        predicted = self.predict(X)
        # scikit-learn's checks of a plain vector cost as much as a small fit.
        kinds = "U" if predicted.dtype.kind == "U" else "biu" * (predicted.dtype.kind in "biu")
        if sample_weight is None and predicted.ndim == 1 and is_vector_like(y, predicted, kinds):
            return np.count_nonzero(np.asarray(y) == predicted) / len(predicted)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def _declared_classes(self, classes: Data) -> Array:
        """The classes of a `partial_fit`."""
        if isinstance(self.class_weight, str):
            refuse("class_weight", "None or a dict in partial_fit", self.class_weight)
        if len(declared := declared_classes(self, classes)) < 2:
            refuse("classes", "more than one class", declared.tolist())
        return declared

    def _stored_shape(self) -> tuple[int, int]:
        """The shape that `coef_` must have in a loaded model."""
        n_classes = len(self._require_array("classes_", (None,), LABELS))
        if n_classes < 2:
            raise ValueError("classes_ must hold at least two classes")
        return 1 if n_classes == 2 else n_classes, getattr(self, "n_features_in_", -1)
