"""Weighted means and covariances that merge exactly, however the rows are cut or offset.

Squares are only ever taken of deviations from a block's own mean, and blocks are joined by the
update of Chan, Golub and LeVeque. Nothing large is subtracted from anything large.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import RowBlocks, dense

_CACHED_ENTRIES = 2**17
# Thinner blocks would spend longer on merging their products than on forming them.
_ROWS_FOR_PRODUCTS = 2048
# Below this a variance, or the millionths of it that a model may need, has lost digits.
_SMALLEST_VARIANCE = 1e-260


@dataclass(frozen=True)
class Moments:
    """The total weight of some rows, their mean, and their covariance (divided by the weight).

    The mean is `mean + remainder`, the second being what rounding took from the first.
    `covariance` is a matrix, or only its diagonal. `varies` marks the columns that hold two
    different values; the others have exactly their value as the mean, and exactly no variance.
    """

    weight: float
    mean: Array
    remainder: Array
    covariance: Array
    varies: Array

    @property
    def variance(self) -> Array:
        return self.covariance if self.covariance.ndim == 1 else self.covariance.diagonal().copy()

    def diagonal(self) -> "Moments":
        """The same, without the covariances between columns."""
        return Moments(self.weight, self.mean, self.remainder, self.variance, self.varies)

    def beyond(self, other: "Moments") -> Array:
        """This mean less the other's, to full precision even where both share a large offset."""
        return np.asarray((self.mean - other.mean) + (self.remainder - other.remainder))

    def __add__(self, other: "Moments") -> "Moments":
        if other.weight > self.weight:
            return other + self
        if not other.weight:
            return self
        weight = self.weight + other.weight
        mine, theirs = self.weight / weight, other.weight / weight
        with np.errstate(all="ignore"):
            step = other.beyond(self)
            spread = step * np.sqrt(mine * theirs)
            covariance = np.outer(spread, spread) if self.covariance.ndim == 2 else spread**2
            covariance += mine * self.covariance
            covariance += theirs * other.covariance
            mean = _two_sum(self.mean, self.remainder + theirs * step)
        return Moments(weight, *mean, covariance, self.varies | other.varies | (step != 0))

    def require_in_range(self) -> None:
        """Raise ValueError if float64 cannot hold the square of some column's spread."""
        for faulty, size in (
            (~np.isfinite(self.variance), "large"),
            (self.varies & (self.variance < _SMALLEST_VARIANCE), "small"),
        ):
            if faulty.any():
                raise ValueError(
                    f"The variance of column {faulty.argmax()} is too {size} for float64. "
                    "Rescale that column."
                )


def block_moments(block: Matrix, weight: Array, *, full: bool) -> Moments:
    """The moments of one block of rows, each with a weight above zero."""
    total, zeros = float(weight.sum()), np.zeros(block.shape[1])
    if not total:
        return Moments(0.0, zeros, zeros, np.diag(zeros) if full else zeros, zeros != 0)
    share = weight / total
    heaviest = int(weight.argmax())
    origin = dense(block[heaviest : heaviest + 1])[0].astype(np.float64)
    if sparse.issparse(block) and not full:
        return _sparse_moments(block, share, origin, total)
    deviations = dense(block) - origin
    shift = share @ deviations
    deviations -= shift
    if full:
        deviations *= np.sqrt(share)[:, None]
        covariance = deviations.T @ deviations
        varies = covariance.diagonal() > 0
    else:
        covariance = share @ np.square(deviations, out=deviations)
        varies = covariance > 0
    # A spread can be so small that its square is zero.
    varies[~varies] = (dense(block)[:, ~varies] != origin[~varies]).any(axis=0)
    return Moments(total, *_two_sum(origin, shift), covariance, varies)


def moments(X: Matrix, weight: Array, rows: Array, workers: Workers, *, full: bool) -> Moments:
    """The moments of X[rows], whose weights are above zero. Only blocks of X are copied."""
    return RowBlocks(X, workers).sum(
        lambda part: block_moments(X[rows[part]], weight[rows[part]], full=full),
        pieces=row_pieces(X, len(rows), full=full),
    )


def row_pieces(X: Matrix, n_rows: int, *, full: bool) -> list[slice]:
    """A cut of `n_rows` of the rows of X into blocks that stay in the processor's cache."""
    width = X.shape[1]
    if sparse.issparse(X) and not full:
        return spans(n_rows, X.shape[0] * max(4 * _CACHED_ENTRIES, 4 * width) // max(X.nnz, 1))
    return spans(n_rows, max(_CACHED_ENTRIES // width, _ROWS_FOR_PRODUCTS if full else 32))


def merged(parts: list[Moments]) -> Moments:
    """The moments of all the parts' rows together."""
    return reduce(Moments.__add__, parts)


def _sparse_moments(block: Matrix, share: Array, origin: Array, total: float) -> Moments:
    columns, width = block.indices, block.shape[1]
    shares = share.repeat(np.diff(block.indptr))
    has_zeros = np.bincount(columns, minlength=width) < len(share)
    zeros = np.where(has_zeros, np.maximum(1 - np.bincount(columns, shares, width), 0.0), 0.0)
    deviations = block.data - origin[columns]
    varies = has_zeros & (origin != 0)
    varies[columns[deviations != 0]] = True
    shift = np.bincount(columns, shares * deviations, width) - zeros * origin
    deviations -= shift[columns]
    variance = np.bincount(columns, shares * deviations**2, width)
    variance = variance + (np.sqrt(zeros) * (origin + shift)) ** 2
    return Moments(total, *_two_sum(origin, shift), variance, varies)


def _two_sum(first: Array, second: Array) -> tuple[Array, Array]:
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)
