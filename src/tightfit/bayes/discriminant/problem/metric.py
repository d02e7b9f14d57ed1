"""The floored covariance, as a change of coordinates that makes it the identity."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tightfit.core.types import Array
from tightfit.numerics.whitening import inverse_cholesky, norm, shortened
from tightfit.proof.rounding import EPS, sum_error

# What forming and factorising a covariance moves it by, as a fraction of its norm. By Weyl's
# inequality no eigenvalue moves by more, so the relative error is this times the condition number.
_ROUNDING = 8 * EPS
# A variance this far below the column's total is only the rounding of its values.
NO_SPREAD = 1e-26
_CHOLESKY_ERROR = 1e-8
# Squaring rows is far quicker than their SVD, and is done if it loses less than this.
SQUARING_ERROR = 2e-7


@dataclass(frozen=True)
class FlooredCovariance:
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

    def whiten(self, rows: Array) -> Array:
        """Differences of rows, in the whitened directions that count."""
        return np.asarray(rows @ self.basis)

    def weights(self, whitened: Array) -> Array:
        """The coefficients of the linear functions that have these whitened slopes."""
        return np.asarray(whitened @ self.basis.T)

    def slopes(self, weights: Array) -> Array:
        """The reverse, followed by the slopes in the directions that do not count."""
        return np.asarray(weights @ self.R.T)


@dataclass(frozen=True)
class LowRankCovariance:
    """The same with fewer rows than columns, where no square matrix is needed.

    In columns that are divided by `scale`, Σ has the standard deviations `roots` along the
    orthonormal rows of V, and `rest` in all other directions, along which no class means differ.
    """

    V: Array
    roots: Array
    rest: float
    scale: Array
    rank: int
    floored: int
    error: float

    def whiten(self, rows: Array) -> Array:
        return np.asarray(rows / self.scale @ self.V.T / self.roots)

    def weights(self, whitened: Array) -> Array:
        return np.asarray(whitened / self.roots @ self.V / self.scale)

    def slopes(self, weights: Array) -> Array:
        scaled = weights * np.where(self.scale < np.inf, self.scale, 0.0)
        along = scaled @ self.V.T
        return np.hstack([along * self.roots, (scaled - along @ self.V) * self.rest])


Metric = FlooredCovariance | LowRankCovariance


def low_rank_metric(
    Z: Array, variance: Array, added: float, total: Array, tol: float, means: Array
) -> LowRankCovariance:
    """`floored_metric` of ZᵀZ + added·I, whose diagonal is `variance`. Z is overwritten.

    `added` is zero, or so large that no direction is floored.

    If ZZᵀ = UΛUᵀ, the rows of V = Λ^(−½)·UᵀZ are the eigenvectors of ZᵀZ with the same eigenvalues,
    and all other directions have the variance `rest`. To first order, the whitened Σ is off by:

    - noise/least. The factors are exact for a matrix within `noise` of ZZᵀ. That moves a kept
      eigenvalue λ by noise/λ of itself (Weyl), and entry (i, j) of VVᵀ by noise/√(λᵢλⱼ). It turns
      a row of V by (noise/λ)·√(μ/λ) towards an eigenvector with μ < floor, which whitening
      stretches by √(λ/floor), to less than noise/λ again.
    - noise/√rest. Rounding in UᵀZ turns a row of V out of Z's span by about EPS·√(λ_max/λ), which
      whitening stretches by √(λ/rest). And EPS·√λ_max is below `noise`.
    - `floor`, with `added`. Eigenvalues below it are dropped beside an identity.

    The SVD is exact for a Z that is moved by δ = _ROUNDING·√λ_max, where δ² = _ROUNDING·noise. No
    standard deviation is below √rest, so the whitened Σ moves by 2δ/√rest. As δ ≤ noise, the
    terms δ/√rest and noise/√rest cover that.
    """
    scale = np.full(len(total), added**0.5) if added else _scale(variance, total)
    scale[total == 0] = np.inf
    Z /= scale
    values, U = linalg.eigh(Z @ Z.T, driver="evd", check_finite=False)
    noise = _ROUNDING * max(float(values[-1]), 1.0)
    # With `added`, the identity takes the floor's place, and what is left out is an error of that.
    floor, rest = (4 * noise, 1.0) if added else (max(tol**2, 4 * noise),) * 2
    least = values[values > (floor if added else floor - 4 * noise)].min(initial=1.0)
    error = noise / max(float(least), floor) + noise / rest**0.5 + floor * bool(added)
    if error < SQUARING_ERROR:
        U, values = U[:, values >= floor], values[values >= floor]
        V = (U / np.sqrt(values)).T @ Z
    else:
        V, lengths, _ = linalg.svd(Z.T, full_matrices=False, overwrite_a=True, check_finite=False)
        V, values = V.T[lengths**2 >= floor], lengths[lengths**2 >= floor] ** 2
        error = (_ROUNDING * noise / rest) ** 0.5 + noise / rest**0.5 + floor * bool(added)
    apart = means / scale
    for _ in range(2):
        apart -= apart @ V.T @ V
    _, distances, extra = np.linalg.svd(apart, full_matrices=False)
    extra = extra[distances > (1e-12 * np.linalg.norm(means / scale) if added else rest**0.5)]
    extra -= extra @ V.T @ V
    roots = np.sqrt(np.append(values + bool(added), np.full(len(extra), rest)))
    counts = (len(total), 0) if added else (len(roots), len(extra))
    return LowRankCovariance(np.vstack([V, extra]), roots, rest**0.5, scale, *counts, error)


def _scale(variance: Array, total: Array) -> Array:
    """Each column's standard deviation within classes, or over all rows where it has none."""
    return np.asarray(np.sqrt(np.where(variance > NO_SPREAD * total, variance, total)))


def floored_metric(
    covariance: Array,
    total: Array,
    tol: float,
    means: Array | None,
    rows: Callable[[], Array] | None = None,
) -> FlooredCovariance:
    """`total` is each column's variance over all classes; `tol` the least standard deviation.

    `means` has a row for each class: its mean less the overall one, times the root of its share.
    Without them no direction is left out. `rows` gives a tall Z whose ZᵀZ is the covariance.
    """
    used = total > 0
    scale = _scale(covariance.diagonal()[used], total[used])
    C = (covariance if used.all() else covariance[np.ix_(used, used)]) / scale / scale[:, None]
    factors = _factorise(C, tol)
    # Beside one wild row, the squares of the others lose their digits.
    if rows is not None and factors[-1] >= SQUARING_ERROR:
        factors = min(factors, _factorise_rows(rows()[:, used] / scale, tol), key=lambda it: it[-1])
    R, W, flat, error = factors
    rank = len(C)
    if flat and means is not None:
        # Turn the flat directions so that those which tell classes apart come first.
        _, apart, turn = linalg.svd(means[:, used] / scale @ W[:, -flat:])
        R[-flat:], W[:, -flat:] = turn @ R[-flat:], W[:, -flat:] @ turn.T
        separating = int(np.count_nonzero(apart > 1))
        rank, flat = rank - flat + separating, separating
    full_R, full_W = np.zeros((len(C), len(used))), np.zeros((len(used), len(C)))
    full_R[:, used], full_W[used] = R * scale, W / scale[:, None]
    return FlooredCovariance(full_R, full_W, rank, flat, error)


def _factorise(C: Array, tol: float) -> tuple[Array, Array, int, float]:
    """R, its inverse, how many of the last directions were floored, and the error."""
    if not len(C):
        return C, C, 0, 0.0
    if (factors := inverse_cholesky(C)) is not None:
        # These bound 1/λ_min and λ_max.
        stretch, largest = float(np.sum(factors[1] ** 2)), norm(C)
        if stretch * tol**2 < 1 and _ROUNDING * largest * stretch < _CHOLESKY_ERROR:
            return *factors, 0, _ROUNDING * largest * stretch
    values, vectors = linalg.eigh(C, driver="evd")
    values, vectors = values[::-1], vectors[:, ::-1]
    noise = _ROUNDING * max(float(values[0]), 1.0)
    floor = max(tol**2, 4 * noise)
    roots = np.sqrt(np.maximum(values, floor))
    # Noise in an eigenvalue that is safely below the floor does not reach the result.
    least = max(float(values[values > floor - 4 * noise].min(initial=1.0)), floor)
    flat = int(np.count_nonzero(values < floor))
    # Noise between a kept direction and a floored one is divided by both standard deviations.
    error = noise / least + noise / (floor * (min(least, 1.0) if flat else 1.0)) ** 0.5
    return (vectors * roots).T, vectors / roots, flat, error


def _factorise_rows(Z: Array, tol: float) -> tuple[Array, Array, int, float]:
    """The same for C = ZᵀZ. The error is measured, so nothing is assumed of the QR or the SVD.

    They propose B = VᵀS²V for C. Let f floor the eigenvalues, so that W whitens f(B), and let
    e ≥ ‖Wᵀ(C − B)W‖ in Frobenius's norm. Between an eigenvector of C and one of B, f(C) − f(B) is
    C − B times a difference quotient of f, which lies in [0, 1]. So the singular values m of
    f(C)^½·W have |m − 1/m| ≤ e/min(m), and hence |m² − 1| ≤ e/(1 − e).
    """
    n, d = Z.shape
    _, lengths, V = linalg.svd(shortened(Z))
    floor = max(tol**2, 4 * _ROUNDING * max(float(lengths[0]) ** 2, 1.0))
    roots = np.maximum(lengths, floor**0.5)
    Y = Z @ (W := V.T / roots)
    # An entry of Y is a sum of d products of entries that were rounded up to 8 times, and ‖Y‖₂ is
    # under 2 wherever e is under 1.
    moved = sum_error(d + 8) * norm(Z) * norm(W)
    e = norm(Y.T @ Y - np.diag((lengths / roots) ** 2)) + sum_error(n + 4) * norm(Y) ** 2
    # Whitening stretches how far V is from orthogonal. That enters e, and the result once more.
    skew = (norm(V @ V.T - np.eye(d)) + sum_error(d) * d) * roots[0] / roots[-1]
    e += moved * (4 + moved) + 2 * skew
    flat = int(np.count_nonzero(lengths < roots))
    return roots[:, None] * V, W, flat, float(e / (1 - e)) if e < 1 else np.inf
