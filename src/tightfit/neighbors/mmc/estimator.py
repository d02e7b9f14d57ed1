"""`MMC`: Xing's metric learning."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array

from tightfit.core.data import check_rows, check_training_data, encode_labels, find_classes
from tightfit.core.estimator import CertifiedEstimator, warn
from tightfit.core.parameters import check_flag, check_max_iter, check_tol
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.neighbors.mmc.problem.gap import Problem, certify
from tightfit.neighbors.mmc.problem.pairs import LabelledPairs, ListedPairs, Pairs
from tightfit.neighbors.mmc.solver import solve
from tightfit.numerics.row_blocks import row_products
from tightfit.proof.certificate import Certificate

_MAX_ITER = 20_000


class MMC(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CertifiedEstimator):
    """Learns the metric d_M(x, x') = √((x − x')ᵀM(x − x')) that keeps similar pairs close.

        minimise Σ_similar d_M²   subject to   Σ_dissimilar d_M ≥ 1,  M positive semidefinite

    Parameters
    ----------
    diagonal : bool
        Learn one weight for each column, instead of a full matrix.
    tol : float
        The relative duality gap to reach.
    max_iter : int
        The most passes over the dissimilar pairs.
    n_jobs : int, optional
        Threads; by default every usable core.
    verbose : bool
        Show progress.

    Attributes
    ----------
    metric_ : M, of shape (features, features)
    components_ : L of the same shape, with M = LᵀL; `transform` gives X @ Lᵀ
    n_iter_ : the passes taken
    certificate_ : the duality gap
    """

    def __init__(
        self,
        *,
        diagonal: bool = False,
        tol: float = 1e-6,
        max_iter: int | None = _MAX_ITER,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.diagonal = diagonal
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Learn from every pair of rows: those with one label are similar, the others not."""
        return self._fit(self._labelled(X, y, sample_weight, reset=True))

    def fit_pairs(self, similar: Data, dissimilar: Data) -> Self:
        """Learn from two arrays of shape (pairs, 2, features).

        `verify(model, similar, dissimilar)` rechecks such a fit.
        """
        self._fit(_listed(similar, dissimilar))
        self.n_features_in_ = len(self.metric_)
        self.__dict__.pop("feature_names_in_", None)
        return self

    def transform(self, X: Data) -> Array:
        """Rows whose Euclidean distances are the learnt ones."""
        return row_products(check_rows(self, X, accept_sparse=False), self.components_.T)

    def _fit(self, pairs: Pairs) -> Self:
        tol, max_iter = check_tol(self.tol), check_max_iter(self.max_iter, _MAX_ITER)
        with thread_pool(self.n_jobs) as workers:
            problem = Problem(pairs, check_flag("diagonal", self.diagonal), workers)
            components, passes = solve(problem, tol, max_iter, Progress("MMC", self.verbose))
            if not problem.fits_float64(components):
                raise ValueError("The metric would leave the range of float64. Rescale X.")
            metric = components.T @ components
            certificate = certify(problem, components, metric, tol)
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
        self._record(certificate, "Raise max_iter." if passes == max_iter else remedy)
        return self

    def _labelled(self, X: Data, y: Data, sample_weight: Data, reset: bool) -> Pairs:
        X, y, weight = check_training_data(
            self, X, y, sample_weight, reset=reset, accept_sparse=False
        )
        codes = encode_labels(y, find_classes(y, weight), weight)
        if (X[weight > 0] == X[weight.argmax()]).all():
            raise ValueError("All rows are identical, so no metric can part the classes.")
        if not 1e-50 < weight.max() < 1e50:
            raise ValueError("The largest sample_weight must lie between 1e-50 and 1e50.")
        return LabelledPairs(X, codes, weight)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        if np.ndim(X) != 3:
            pairs = self._labelled(X, y, sample_weight, reset=False)
        elif sample_weight is not None or np.shape(X)[2] != self.n_features_in_:
            raise ValueError(f"Pairs need {self.n_features_in_} features and no sample_weight.")
        else:
            pairs = _listed(X, y)
        tol = tol or check_tol(self.tol)
        with thread_pool(self.n_jobs) as workers:
            problem = Problem(pairs, self.diagonal, workers)
            certificate = certify(problem, self.components_, self.metric_, tol)
            if certificate.status != "undecided":
                return certificate
            hint, _ = solve(problem, tol / 4, _MAX_ITER, Progress("MMC", self.verbose))
            return certify(problem, self.components_, self.metric_, tol, hint)

    def _check_state(self) -> None:
        for name in ("components_", "metric_"):
            self._require_array(name, (self.n_features_in_,) * 2)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _listed(similar: Data, dissimilar: Data) -> Pairs:
    checked = []
    for name, pairs in (("similar", similar), ("dissimilar", dissimilar)):
        shape = np.shape(pairs)
        if len(shape) != 3 or shape[1] != 2 or 0 in shape:
            raise ValueError(f"{name} must have shape (pairs, 2, features); got {shape}.")
        dtypes = np.float64, np.float32
        checked.append(check_array(pairs, allow_nd=True, dtype=dtypes, input_name=name))
    near, far = checked
    if near.shape[2] != far.shape[2]:
        raise ValueError(f"similar has {near.shape[2]} features, and dissimilar {far.shape[2]}.")
    if (far[:, 0] == far[:, 1]).all():
        raise ValueError("Every dissimilar pair is of identical points; no metric can part them.")
    return ListedPairs(near, far)
