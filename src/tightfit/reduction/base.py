"""What the reducers share: reading, the steps of `fit` and `verify`, and their outputs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tightfit.core.blas import blas_threads
from tightfit.core.data import check_matrix, check_rows, read_training_data
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.fingerprint import row_keys
from tightfit.core.parameters import COUNT
from tightfit.core.progress import Progress
from tightfit.core.threads import spans, thread_count, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.neighbors.columns import frame_names, require_columns, require_stored_zeros
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import Rows, SeenRows, describe

OTHER_ROWS = "these are not the rows that the model was fitted on."
# NumPy and SciPy each have BLAS threads, which spin after their work and hold up the other's.
_SMALL_ORDER = 1500


@dataclass(eq=False, repr=False, kw_only=True)
class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CertifiedEstimator):
    """A certified transformer. Its hooks get checked rows, which may be the caller's own."""

    n_jobs: int | None = None
    verbose: bool | int = False

    _parameter_rules: ClassVar = {"n_components": COUNT}
    _certifies_to_tol = False
    _takes_sparse: ClassVar = False
    # What to try if a fit is not certified.
    _advice: ClassVar = "If the eigenvalues at the cut are close, keep one more or one fewer."

    def _fit(self, X: Matrix, progress: Progress) -> Certificate:
        raise NotImplementedError

    def _verify(self, X: Matrix, tol: float | None) -> Certificate:
        raise NotImplementedError

    def _transform(self, X: Matrix) -> Array:
        raise NotImplementedError

    def _objective(self) -> str:
        raise NotImplementedError

    def _training_output(self, X: Matrix) -> Array:
        return self._transform(X)

    def fit(self, X: Data, y: Data = None) -> Self:
        """Fit the model to the rows of X."""
        self._fit_and_record(self._checked_rows(X, reset=True))
        return self

    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """Fit the model, and return the coordinates that the fit gives the rows of X."""
        X = self._checked_rows(X, reset=True)
        self._fit_and_record(X)
        return np.asarray(self._training_output(X), X.dtype)

    def transform(self, X: Data) -> Array:
        """The coordinates of the rows of X. They are float32 if X is."""
        X = self._checked_rows(X, reset=False)
        return np.asarray(self._transform(X), X.dtype)

    def _checked_rows(self, X: Data, *, reset: bool) -> Matrix:
        if self._reads_distances:
            require_stored_zeros(X)
        return read_training_data(self, X, reset=True).X if reset else check_rows(self, X)

    def _fit_and_record(self, X: Matrix) -> None:
        if isinstance(options := getattr(self, "metric_params", None), dict):
            for name, value in options.items():
                require_columns(value, vars(self).get("feature_names_in_"), name)
        with self._blas_for(X):
            found = self._fit(X, Progress(type(self).__name__, self.verbose))
        self._finish(found, self._rows_seen(X))

    def _finish(self, found: Certificate, rows: Rows) -> None:
        found = describe(found, self._objective(), rows)
        Progress(type(self).__name__, self.verbose).say(found)
        self._record(found, self._advice.format(model=self))

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        if sample_weight is not None:
            raise ValueError(f"{type(self).__name__} is fitted without sample_weight.")
        X = check_rows(self, X)
        with self._blas_for(X):
            return describe(self._verify(X, tol), self._objective(), self._rows_seen(X))

    def _blas_for(self, X: Matrix) -> AbstractContextManager[None]:
        """On small matrices, BLAS's threads cost more than they save."""
        small = self._largest_matrix(X) <= _SMALL_ORDER**2
        return blas_threads(1 if small else thread_count(self.n_jobs))

    def _largest_matrix(self, X: Matrix) -> int:
        """The most entries that a fit hands to BLAS outside its own workers."""
        return int(max(X.shape[0] ** 2, X.size))

    def _rows_seen(self, X: Matrix) -> SeenRows:
        return SeenRows.of_keys(row_keys(X, None, self.n_jobs))

    def _by_blocks(
        self, X: Matrix, fill: Callable[[Matrix, Array], Any], size: int, work: float, *shape: int
    ) -> Array:
        """Call `fill(rows, out)` on blocks of `size` rows. A row costs `work` and gives `shape`."""
        n = X.shape[0]
        out = np.empty((n, *shape))
        with thread_pool(self.n_jobs, n * work) as workers, np.errstate(all="ignore"):
            if n > size:
                quietly = np.errstate(all="ignore")(fill)
                workers.map(lambda at: quietly(X[at], out[at]), spans(n, size))
            else:
                with blas_threads(workers.count) if workers.count > 1 else nullcontext():
                    fill(X, out)
        return out

    def _read_coordinates(self, X: Data) -> Array:
        """For `inverse_transform`. Columns under names of the caller's own go by position."""
        names = self.get_feature_names_out()
        if set(frame_names(X) or ()) & set(names):
            require_columns(X, names, "X")
        coordinates: Array = check_matrix(X, accept_sparse=False, ensure_min_features=0)
        if coordinates.shape[1] != len(names):
            raise ValueError(f"X has {coordinates.shape[1]} columns, for {len(names)} components.")
        return coordinates

    def _is_precomputed(self, parameter: Callable[[str], Any]) -> bool:
        """Whether X is a square matrix of pairs, given a function that reads the parameters."""
        values = map(parameter, {"kernel", "metric", "affinity"} & {*self._prediction_parameters})
        return any(isinstance(value, str) and value.startswith("precomputed") for value in values)

    @property
    def _precomputed(self) -> bool:
        return self._is_precomputed(self._as_fitted)

    @property
    def _reads_distances(self) -> bool:
        return False

    @property
    def _n_features_out(self) -> int:
        return len(self.components_ if hasattr(self, "components_") else self.eigenvalues_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = self._takes_sparse
        tags.input_tags.pairwise = self._is_precomputed(self.__getattribute__)
        tags.input_tags.positive_only = tags.input_tags.pairwise and not hasattr(self, "kernel")
        return tags
