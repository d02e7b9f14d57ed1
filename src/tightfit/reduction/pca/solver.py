"""Choosing the form of the covariance matrix, and reading the components off it."""

import math
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse, special

from tightfit.core.memory import machine_memory, require_memory
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen.solver import (
    block_eigenpairs,
    fix_signs,
    lanczos_eigenpairs,
    leading_eigenpairs,
    right_singular_vectors,
)
from tightfit.numerics.eigen.symmetric import DenseSymmetric, RootSymmetric, usual_error
from tightfit.numerics.row_blocks import RowBlocks, row_span
from tightfit.numerics.sparse_columns import used_columns
from tightfit.proof.residual import RESIDUAL_TOL
from tightfit.proof.rounding import sum_error
from tightfit.reduction.pca import problem
from tightfit.reduction.pca.problem import CentredRows, Components, Covariance

# A count, a share of the variance, Minka's choice, or every component.
Wanted: TypeAlias = int | float | Literal["mle"] | None

_WIDEST_COVARIANCE = 2000
_MOST_SPARSE_WORK = 2e9


def covariances(
    X: Matrix, wanted: Wanted, workers: Workers, centred: bool, needed_columns: Array | None = None
) -> Iterator[tuple[Covariance, Any]]:
    """The quickest form, then a root, for variances that it cannot see.

    Each comes with its summary of the rows about their mean. Empty columns may be left out, unless
    they are among the `needed_columns`.
    """
    n, d = X.shape

    def placed(summary: Any) -> Any:
        return summary if centred else summary.about_zero()

    few = isinstance(wanted, int) and 10 * (wanted + 6) < min(n, d)
    costly = d > min(n, _WIDEST_COVARIANCE) or (
        sparse.issparse(X) and float(n) * d * d > _MOST_SPARSE_WORK
    )
    needed = 64.0 * min(n, d) * d
    if few and costly:
        rows, kept = _narrowed(X, wanted, needed_columns)
        columns = placed(summary := problem.row_moments(rows, workers, full=False))
        yield Covariance(columns, CentredRows(rows, columns, workers), kept), summary
        if needed > machine_memory() / 4 or float(n) * d * min(n, d) > 1e12:
            return
    else:
        require_memory(
            needed,
            f"A full decomposition of {n:,} × {d:,} values",
            "Give n_components as a small integer.",
        )
        if d <= n:
            summary = problem.row_moments(X, workers, full=True)
            yield Covariance.of(placed(summary)), summary
    root = problem.scatter_root(X, workers)
    yield Covariance.of(placed(root)), root


def _narrowed(X: Matrix, k: Any, needed_columns: Array | None) -> tuple[Matrix, Array | None]:
    """X without its empty columns, and the mask of the others; or X and None."""
    if sparse.issparse(X):
        used, rows = used_columns(X, needed_columns)
        if 2 * (k + 6) < len(used) < X.shape[1]:
            kept = np.zeros(X.shape[1], bool)
            kept[used] = True
            return rows, kept
    return X, None


def resolves(
    X: Matrix, cov: Covariance, variances: Array, V: Array, tol: float, workers: Workers
) -> bool:
    """Whether each variance is far above this form's rounding, or is known to be zero."""
    weak = ~(variances * tol >= cov.matrix.error)
    # A constant column has exactly no variance in any form.
    if not weak[: np.count_nonzero(cov.columns.varies)].any():
        return True
    whole = isinstance(cov.matrix, DenseSymmetric) and len(variances) == cov.matrix.order
    return whole and not variances[weak].any() and _are_flat(X, cov, V[:, weak], workers)


def _are_flat(X: Matrix, cov: Covariance, V: Array, workers: Workers) -> bool:
    """Whether the rows vary along V by no more than a root's own rounding, as one-hot columns do.

    That takes one thin product, where a root takes a QR factorisation.
    """
    columns, spreads = cov.columns, np.sqrt(cov.columns.variance)
    shift = columns.mean @ V

    def squares(rows: slice) -> Array:
        scores = V.T @ row_span(X, rows).T - shift[:, None]
        return np.asarray(np.vecdot(scores, scores))

    found = np.sqrt(RowBlocks(X, workers).sum(squares) / columns.weight)
    # In the mean square, the terms of a score are no larger than these.
    found += sum_error(len(V)) * ((abs(columns.mean) + spreads) @ abs(V))
    # A column in tiny units must not pass for rounding either.
    unit = min(math.sqrt(cov.total), 1e3 * spreads[columns.varies].min())
    return bool(found.max() <= usual_error(len(V)) * unit)


def resolves_rest(cov: Covariance, found: Components) -> bool:
    """Whether `noise_variance` is more than rounding. The randomised route is kept anyway."""
    k = len(found.variances)
    if isinstance(cov.matrix, CentredRows) or k >= np.count_nonzero(cov.columns.varies):
        return True
    return found.noise_variance * (cov.rank - k) * RESIDUAL_TOL >= cov.matrix.error


def solve(
    cov: Covariance, wanted: Wanted, progress: Progress, *, quick: bool = False
) -> Components:
    """The components that are wanted. The `quick` way may miss copies, or digits."""
    k = wanted if isinstance(wanted, int) else cov.rank
    variances, axes = _eigenpairs(cov, k, progress, quick)
    lost = cov.matrix.error / 4 if isinstance(cov.matrix, DenseSymmetric) else 0.0
    variances = np.where(variances > lost, variances, 0.0)
    if wanted == "mle":
        k = _minka_rank(variances, cov.n_rows)
    elif isinstance(wanted, float):
        passed = np.searchsorted(variances.cumsum(), wanted * cov.total, side="right")
        k = min(int(passed) + 1, k) if cov.total else 1
    complete = len(variances) >= cov.rank
    left = variances[k:].sum() if complete else cov.total - variances[:k].sum()
    return Components.of(cov, variances[:k], fix_signs(axes[:, :k]), float(left))


def _eigenpairs(cov: Covariance, k: int, progress: Progress, quick: bool) -> tuple[Array, Array]:
    """At least k."""
    matrix = cov.matrix
    if isinstance(matrix, RootSymmetric):
        singular, axes = right_singular_vectors(matrix.F)
        return singular[: cov.rank] ** 2, axes
    if isinstance(matrix, CentredRows) and quick and k and matrix.size:
        twin = matrix.twin or matrix
        method = leading_eigenpairs if isinstance(twin, DenseSymmetric) else lanczos_eigenpairs
        values, U = method(twin, k, progress=progress)
        if not matrix.wide:
            return values, U
        singular, axes = right_singular_vectors(matrix.loadings(U).T)
        return singular**2 / matrix.freedom, axes
    if isinstance(matrix, CentredRows) and matrix.provable and k and matrix.size:
        # From a random start, the block method is slow on wide rows and stalls on close values.
        start = leading_eigenpairs(matrix.gram, k, progress)[1]
        start = matrix.loadings(start) if matrix.wide else start
        return block_eigenpairs(matrix, k, start, progress=progress)[:2]
    return leading_eigenpairs(matrix, k, progress)


def _minka_rank(variances: Array, n: int) -> int:
    """The rank with the most evidence under probabilistic PCA, by Laplace's approximation."""
    d, best = len(variances), (-math.inf, 1)
    if not variances[0]:
        return 1
    variances = variances / variances[0]
    inside = 0.0
    for k in range(1, min(d, int(np.sum(variances > 1e-15)) + 1)):
        kept, rest = variances[:k], variances[k:]
        noise = max(float(rest.mean()), 1e-15)
        free, halves = d * k - k * (k + 1) / 2, (d - np.arange(k)) / 2
        prior = np.sum(special.gammaln(halves) - halves * math.log(math.pi)) - k * math.log(2)
        fit = -n / 2 * (np.log(kept).sum() + (d - k) * math.log(noise))
        with np.errstate(divide="ignore", invalid="ignore"):
            inside += np.log((kept[:-1] - kept[-1]) * (1 / kept[-1] - 1 / kept[:-1])).sum()
            across = np.log((kept[:, None] - rest) * (1 / noise - 1 / kept[:, None])).sum()
        evidence = prior + fit + (free + k) / 2 * math.log(2 * math.pi / n) - (inside + across) / 2
        if math.isfinite(evidence):
            best = max(best, (float(evidence), k))
    return best[1]
