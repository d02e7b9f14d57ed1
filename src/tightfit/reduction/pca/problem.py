"""PCA: the leading eigenvectors of the covariance matrix C.

For orthonormal A and centred Z, ‖Z − ZAAᵀ‖_F² = (n − 1)(tr C − tr AᵀCA). So the directions of most
variance are those of least reconstruction error, and both are C's leading eigenvectors.
"""

from dataclasses import dataclass

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.eigen.problem import certify_eigenpairs
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import RESIDUAL_TOL, Residual, relative_misfit
from tightfit.proof.rounding import EPS
from tightfit.reduction.pca.covariance import Spread


@dataclass(frozen=True)
class Components:
    """What a fitted PCA says of its rows. `axes` has a column for each component."""

    mean: Array
    axes: Array
    variances: Array
    shares: Array
    singular_values: Array
    noise_variance: float

    @classmethod
    def of(cls, spread: Spread, variances: Array, axes: Array, left: float) -> "Components":
        """From eigenpairs, and the variance that they leave."""
        spare = spread.rank - len(variances)
        return cls(
            spread.columns.mean,
            axes,
            variances,
            variances / (spread.total or 1.0),
            np.sqrt(variances) * np.sqrt(max(spread.n_rows - 1, 1)),
            max(left, 0.0) / spare if spare > 0 else 0.0,
        )


def certify_components(spread: Spread, claimed: Components, tol: float | None) -> Certificate:
    """Whether these are the principal components of the rows that `spread` describes."""
    tol, columns, variances = tol or RESIDUAL_TOL, spread.columns, claimed.variances
    with np.errstate(all="ignore"):
        scales = np.maximum(variances, spread.matrix.noise(variances, tol) / tol)
        left = spread.total - variances.sum()
        implied = Components.of(spread, variances, claimed.axes, left)
        # The mean's own rounding is excused, and the rest must be small beside the spread.
        shift = np.abs(claimed.mean - columns.mean) - 64 * EPS * np.abs(columns.mean)
        spreads = np.sqrt(np.maximum(columns.variance, scales.min(initial=spread.total)))
        # Columns that nearly cancel leave a component far narrower than any of them.
        along = np.abs((claimed.mean - columns.mean) @ claimed.axes)
        along -= (64 * EPS * (np.abs(columns.mean) + spreads)) @ np.abs(claimed.axes)
        misplaced = max(
            relative_misfit(shift.clip(min=0), spreads),
            relative_misfit(along.clip(min=0), np.sqrt(scales)),
        )
        spare = max(spread.rank - len(variances), 0)
        lengths = claimed.singular_values / np.sqrt(max(spread.n_rows - 1, 1))
        summaries = max(
            relative_misfit(claimed.shares - implied.shares),
            relative_misfit(lengths * abs(lengths) - variances, scales),
            relative_misfit(
                np.float64(claimed.noise_variance - implied.noise_variance) * spare, spread.total
            ),
        )
    parts = {
        "mean": Residual(misplaced),
        "summaries": Residual(summaries),
    }
    subject = "the directions of most variance"
    return certify_eigenpairs(
        spread.matrix, variances, claimed.axes, tol, subject=subject, parts=parts
    )
