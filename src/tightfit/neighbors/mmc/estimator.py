"""`MMC`: Xing's metric learning."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tightfit.core.data import check_matrix, check_rows, read_training_data
from tightfit.core.estimator import CertifiedEstimator, all_or_nothing, warn
from tightfit.core.fingerprint import row_keys
from tightfit.core.parameters import FLAG, MAX_ITER, POSITIVE, check_max_iter
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.neighbors.columns import frame_names, require_columns
from tightfit.neighbors.mmc.problem import LabelledPairs, ListedPairs, MetricProblem, Pairs, certify
from tightfit.neighbors.mmc.solver import solve
from tightfit.numerics.row_blocks import row_products
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import Rows, SeenRows, describe

_MAX_ITER = 20_000
_SQUARE = Shape("features", "features")


@dataclass(eq=False, repr=False, kw_only=True)
class MMC(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CertifiedEstimator):
    """Learns the metric d_M(x, x') = √((x − x')ᵀM(x − x')) that keeps similar pairs close.

    It minimises the sum of d_M² over similar pairs, while the sum of d_M over dissimilar pairs is
    at least 1 and M is positive semidefinite.

    Parameters
    ----------
    diagonal : bool, default=False
        Whether to learn one weight for each column, instead of a full matrix.
    tol : float, default=1e-6
        The relative duality gap to reach.
    max_iter : int or None, default=20_000
        The most passes over the dissimilar pairs.

    Attributes
    ----------
    metric_ : ndarray of shape (n_features, n_features)
        The matrix M.
    components_ : ndarray of shape (n_features, n_features)
        A matrix L with M = LᵀL. `transform` gives XLᵀ.
    n_iter_ : int
        The number of passes taken.

    Examples
    --------
    >>> from tightfit import MMC
    >>> X, y = [[0.0, 0], [0.1, 9], [1.0, 1], [0.9, 8]], [0, 0, 1, 1]
    >>> model = MMC(diagonal=True).fit(X, y)
    >>> model.metric_.diagonal().round(2).tolist()  # The second column is of no use.
    [0.08, 0.0]
    """

    diagonal: bool = False
    tol: float = 1e-6
    max_iter: int | None = _MAX_ITER
    n_jobs: int | None = None
    verbose: bool = False

    _parameter_rules: ClassVar = {"diagonal": FLAG, "tol": POSITIVE, "max_iter": MAX_ITER}
    _fitted_shapes: ClassVar = {"components_": _SQUARE, "metric_": _SQUARE}

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learn from every pair of rows: those with one label are similar, the others not."""
        return self._fit(*self._labelled(X, y, sample_weight, reset=True))

    @all_or_nothing
    def fit_pairs(self, similar: Data, dissimilar: Data) -> Self:
        """Learn from listed pairs. `verify(model, similar, dissimilar)` rechecks such a fit.

        Parameters
        ----------
        similar, dissimilar : arrays of shape (n_pairs, 2, n_features), or lists of pairs of rows
            The pairs that should be close, and those that should be apart.
        """
        return self._fit(*self._listed(similar, dissimilar, reset=True))

    def transform(self, X: Data) -> Array:
        """Rows whose Euclidean distances are the learnt ones."""
        return row_products(check_rows(self, X), self.components_.T)

    def _fit(self, pairs: Pairs, data: Rows) -> Self:
        tol, max_iter = self.tol, check_max_iter(self.max_iter, _MAX_ITER)
        with thread_pool(self.n_jobs) as workers:
            problem = MetricProblem(pairs, self.diagonal, workers)
            components, passes = solve(problem, tol, max_iter, Progress("MMC", self.verbose))
            if not problem.fits_float64(components):
                raise ValueError("The metric would leave the range of float64. Rescale X.")
            metric = components.T @ components
            found = self._described(certify(problem, components, metric, tol), data)
        if pairs.skipped:
            warn(
                f"Skipped {pairs.skipped:,} of the dissimilar pairs: their two points are "
                "identical, so no metric can part them."
            )
        if problem.degenerate:
            warn(
                "In some directions no similar pair differs, so the optimum is zero and the metric "
                "uses only those. Look for a column that gives the label away; with more columns "
                "than similar pairs, reduce them first or set diagonal=True."
            )
        self.components_, self.metric_, self.n_iter_ = components, metric, passes + 1
        remedy = "Remove nearly dependent columns and extreme rows."
        self._record(found, "Raise max_iter." if passes == max_iter else remedy)
        return self

    def _labelled(self, X: Data, y: Data, weight: Data, *, reset: bool) -> tuple[Pairs, Rows]:
        # The model keeps no classes, so `verify` too finds them in y.
        X = X if reset else check_rows(self, X)
        data = read_training_data(
            self, X, y, weight, reset=True, target="classes", X_is_read=not reset
        ).present()
        if not np.ptp(data.X, axis=0).any():
            raise ValueError("All rows are identical, so no metric can part the classes.")
        if not 1e-50 < data.weight.max() < 1e50:
            raise ValueError("The largest sample_weight must lie between 1e-50 and 1e50.")
        return LabelledPairs(data.X, data.y, data.weight), data

    def _listed(self, similar: Data, dissimilar: Data, *, reset: bool) -> tuple[Pairs, Rows]:
        """Each pair counts as a row of twice the width, labelled by whether it is similar."""
        near, far = _check_pairs(similar, "similar"), _check_pairs(dissimilar, "dissimilar")
        if (width := near.shape[2]) != far.shape[2]:
            raise ValueError(f"similar has {width} features, and dissimilar {far.shape[2]}.")
        if (far[:, 0] == far[:, 1]).all():
            raise ValueError("Every dissimilar pair is of identical points; no metric parts them.")
        named = _named_parts(similar) + _named_parts(dissimilar)
        if reset:
            self.n_features_in_ = width
            self.__dict__.pop("feature_names_in_", None)
            if named:
                self.feature_names_in_ = np.array(frame_names(named[0]), object)
        if width != self.n_features_in_:
            raise ValueError(f"The pairs need {self.n_features_in_} features, and have {width}.")
        for part in named:
            require_columns(part, vars(self).get("feature_names_in_"), "A pair")
        rows = np.concatenate([near, far]).reshape(-1, 2 * width)
        keys = row_keys(rows, np.arange(len(rows)) < len(near))
        return ListedPairs(near, far), SeenRows.of_keys(keys)

    def _described(self, found: Certificate, data: Rows) -> Certificate:
        shape = "diagonal" if self.diagonal else "full"
        return describe(found, f"squared distances of similar pairs, under a {shape} metric", data)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        if np.ndim(X) != 3:
            pairs, data = self._labelled(X, y, sample_weight, reset=False)
        elif sample_weight is None:
            pairs, data = self._listed(X, y, reset=False)
        else:
            raise ValueError("Pairs take no sample_weight.")
        tol, model = tol or self.tol, (self.components_, self.metric_)
        with thread_pool(self.n_jobs) as workers:
            problem = MetricProblem(pairs, self.diagonal, workers)
            found = certify(problem, *model, tol)
            if found.status == "undecided":
                hint, _ = solve(problem, tol / 4, _MAX_ITER, Progress("MMC", self.verbose))
                found = certify(problem, *model, tol, hint)
        return self._described(found, data)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _check_pairs(pairs: Data, name: str) -> Any:
    shape = np.shape(pairs)
    if len(shape) != 3 or shape[1] != 2 or 0 in shape:
        raise ValueError(f"{name} must have shape (pairs, 2, features); got {shape}.")
    return check_matrix(pairs, name, allow_nd=True)


def _named_parts(pairs: Data) -> list[Data]:
    """Among a list of pairs, those that are frames, and the rows of frames in the others."""
    if not isinstance(pairs, list | tuple):
        return []
    parts = (pair if isinstance(pair, list | tuple) else [pair] for pair in pairs)
    return [part for pair in parts for part in pair if frame_names(part)]
