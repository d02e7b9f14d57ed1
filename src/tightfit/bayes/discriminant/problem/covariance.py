"""The covariance that a discriminant uses: shrunk on request, and never singular.

In units of each column's own standard deviation, eigenvalues below a floor are raised to it. A
direction with no spread inside the classes is then the surest evidence, and not lost. One in which
the class means do not differ either says nothing, and is left out.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.numerics.moments import Moments, row_pieces
from tightfit.numerics.row_blocks import RowBlocks
from tightfit.numerics.whitening import inverse_cholesky
from tightfit.proof.rounding import EPS

# What forming and factorising a covariance moves it by, as a fraction of its norm. By Weyl's
# inequality no eigenvalue moves by more, so the relative error is this times the condition number.
_ROUNDING = 8 * EPS
# A variance this far below the column's total is only the rounding of its values.
_NO_SPREAD = 1e-26
_CHOLESKY_ERROR = 1e-8


@dataclass(frozen=True)
class Metric:
    """The floored covariance Σ = RᵀR, and a basis W with R·W = I, over the columns that vary.

    The first `rank` directions count. Of those, `floored` had their variance raised. `error` is
    the relative uncertainty that rounding leaves in any variance.
    """

    R: Array
    W: Array
    rank: int
    floored: int
    error: float

    @property
    def basis(self) -> Array:
        return self.W[:, : self.rank]


def floored_metric(covariance: Array, total: Array, tol: float, means: Array | None) -> Metric:
    """`total` is each column's variance over all classes; `tol` the least standard deviation.

    `means` has a row for each class: its mean less the overall one, times the root of its share.
    Without them no direction is left out.
    """
    used = total > 0
    variance = covariance.diagonal()[used]
    scale = np.sqrt(np.where(variance > _NO_SPREAD * total[used], variance, total[used]))
    C = covariance[np.ix_(used, used)] / scale / scale[:, None]
    R, W, flat, error = _factorise(C, tol)
    rank = len(C)
    if flat and means is not None:
        # Turn the flat directions so that those which tell classes apart come first.
        _, apart, turn = linalg.svd(means[:, used] / scale @ W[:, -flat:])
        R[-flat:], W[:, -flat:] = turn @ R[-flat:], W[:, -flat:] @ turn.T
        separating = int(np.count_nonzero(apart > 1))
        rank, flat = rank - flat + separating, separating
    full_R, full_W = np.zeros((len(C), len(used))), np.zeros((len(used), len(C)))
    full_R[:, used], full_W[used] = R * scale, W / scale[:, None]
    return Metric(full_R, full_W, rank, flat, error)


def _factorise(C: Array, tol: float) -> tuple[Array, Array, int, float]:
    """R, its inverse, how many of the last directions were floored, and the error."""
    if not len(C):
        return C, C, 0, 0.0
    if (factors := inverse_cholesky(C)) is not None:
        # These bound 1/λ_min and λ_max.
        stretch, norm = float(np.sum(factors[1] ** 2)), float(np.linalg.norm(C))
        if stretch * tol**2 < 1 and _ROUNDING * norm * stretch < _CHOLESKY_ERROR:
            return *factors, 0, _ROUNDING * norm * stretch
    values, vectors = linalg.eigh(C, driver="evd")
    values, vectors = values[::-1], vectors[:, ::-1]
    noise = _ROUNDING * max(float(values[0]), 1.0)
    floor = max(tol**2, 4 * noise)
    roots = np.sqrt(np.maximum(values, floor))
    # Noise in an eigenvalue that is safely below the floor does not reach the result.
    least = values[values > floor - 4 * noise].min(initial=1.0)
    error = noise / max(float(least), floor) + noise / floor**0.5
    return (vectors * roots).T, vectors / roots, int(np.count_nonzero(values < floor)), error


def shrunk(covariance: Array, amount: float, target: Array | float) -> Array:
    """(1 − amount)·covariance + amount·diag(target)."""
    if not amount:
        return covariance
    result = (1 - amount) * covariance
    result[np.diag_indices(len(result))] += amount * target
    return result


def sampling_sums(
    data: TrainingData, rows: Array, moments: Moments, total: Array, workers: Workers
) -> Array:
    """What some rows of a class add to Σ s‖x‖⁴ and to Σ s².

    s is a row's share of the class's weight, and x is standardised by the class's `moments`.
    """
    inverse = _inverse_variances(moments, total)

    def sums(part: slice) -> Array:
        lengths = ((data.X[rows[part]] - moments.mean) - moments.remainder) ** 2 @ inverse
        shares = data.weight[rows[part]] / moments.weight
        return np.array([shares @ lengths**2, shares @ shares])

    return RowBlocks(data.X, workers).sum(sums, pieces=row_pieces(data.X, len(rows), full=False))


def _inverse_variances(moments: Moments, total: Array) -> Array:
    spread = moments.variance > _NO_SPREAD * total
    return np.where(spread, 1 / np.where(spread, moments.variance, 1.0), 0.0)


def ledoit_wolf(moments: Moments, fourth: float, n_rows: float, total: Array) -> Array:
    """A class's covariance, with its correlations shrunk by Ledoit and Wolf's rule.

    `fourth` is the mean of ‖x‖⁴, and `n_rows` the number of equal rows that would say as much.
    A column that is constant in the class is shrunk towards its `total` variance.
    """
    spread, inverse = moments.variance > _NO_SPREAD * total, _inverse_variances(moments, total)
    squares = float(
        np.sum((moments.covariance * np.sqrt(inverse) * np.sqrt(inverse)[:, None]) ** 2)
    )
    level = float(spread.mean())
    noise, distance = (fourth - squares) / n_rows, squares - len(total) * level**2
    amount = min(max(noise / distance, 0.0), 1.0) if distance > 0 else 0.0
    return shrunk(moments.covariance, amount, level * np.where(spread, moments.variance, total))
