"""Weighted means and covariances that merge exactly, however the rows are cut or offset.

Squares are only ever taken of deviations from a block's own mean, and blocks are joined by the
update of Chan, Golub and LeVeque. Nothing large is subtracted from anything large.
"""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only_floats
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import RowBlocks, dense

_CACHED_ENTRIES = 2**17
# Thinner blocks would spend longer on merging their products than on forming them.
_ROWS_FOR_PRODUCTS = 2048
# Sums are taken over runs of this many rows first, so that their rounding grows slowly.
_RUN = 128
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

    def about_zero(self) -> "Moments":
        """The mean squares and products, as if the mean were zero."""
        mean, zeros = self.mean, np.zeros(len(self.mean))
        with np.errstate(over="ignore"):
            squares = self.covariance + (
                np.outer(mean, mean) if self.covariance.ndim == 2 else mean**2
            )
        return Moments(self.weight, zeros, zeros, squares, self.varies | (mean != 0))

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
            mean = self.mean.astype(np.float64), self.remainder + theirs * step
        add_exactly(*mean)
        return Moments(weight, *mean, covariance, self.varies | other.varies | (step != 0))

    def require_in_range(self) -> None:
        """Raise ValueError if float64 cannot hold the square of some column's spread."""
        variance = self.variance
        faulty = ~np.isfinite(variance) | (self.varies & (variance < _SMALLEST_VARIANCE))
        if faulty[column := faulty.argmax()]:
            size = "small" if variance[column] < 1 else "large"
            raise ValueError(
                f"The variance of column {column} is too {size} for float64. Rescale that column."
            )


def block_moments(block: Matrix, weight: Array, *, full: bool) -> Moments:
    """The moments of one block of rows, each with a weight above zero."""
    total, width = float(weight.sum()), block.shape[1]
    if not total:
        zeros = np.zeros(width)
        return Moments(0.0, zeros, zeros, np.diag(zeros) if full else zeros, zeros != 0)
    share, heaviest = np.divide(weight, total, dtype=np.float64), int(weight.argmax())
    mean, remainder, covariance = (np.zeros(width) for _ in range(3))
    found = mean, remainder, covariance, np.zeros(width, bool)
    if sparse.issparse(block) and not full:
        lists = block.indptr.astype(np.int64), block.indices.astype(np.int64)
        scratch = np.zeros(width), np.zeros(width, np.int64)
        _sparse_moments(*lists, block.data.astype(np.float64), share, heaviest, *found, *scratch)
    else:
        rows = read_only_floats(dense(block))
        _dense_moments(rows, share, heaviest, *found, np.zeros(width), not full)
        covariance = _covariance(rows, share, mean, remainder) if full else covariance
    return Moments(total, mean, remainder, covariance, found[3])


def _covariance(rows: Array, share: Array, mean: Array, remainder: Array) -> Array:
    """By strips, whose one buffer stays in the cache and needs no fresh memory."""
    width = len(mean)
    strips = spans(len(rows), max(2**15 // width, min(4 * width, _ROWS_FOR_PRODUCTS)))
    room, total = np.empty((strips[0].stop + 1, width)), None
    for strip in strips:
        deviations = room[: strip.stop - strip.start]
        _deviations(rows[strip], share[strip], mean, remainder, deviations)
        product = deviations.T @ deviations
        total = product if total is None else np.add(total, product, out=total)
    return np.asarray(total)


def gram_matrix(X: Array, centre: Array, workers: Workers) -> Array:
    """ZZᵀ for Z = X − centre, which is formed only in strips. `centre` is a row or a column."""
    (n, width), plain = X.shape, X.dtype == np.float64 and not centre.any()
    centre = np.broadcast_to(centre, X.shape)

    def products(part: slice) -> Array:
        own, offsets = X[:, part], centre[:, part]
        cuts = spans(own.shape[1], max(512, min(2 * n, _ROWS_FOR_PRODUCTS)))
        strips = (own[:, at] if plain else own[:, at] - offsets[:, at] for at in cuts)
        return np.asarray(reduce(operator.iadd, (strip @ strip.T for strip in strips)))

    # Each piece returns a whole matrix, so they are few.
    pieces = spans(width, max(width // 6 + 1, min(n, _ROWS_FOR_PRODUCTS), 512))
    return RowBlocks(X, workers).sum(products, operator.iadd, pieces)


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
    if full and not sparse.issparse(X):
        return spans(
            n_rows,
            max(2 * _CACHED_ENTRIES // width, min(16 * width, n_rows // 8 + 1), _ROWS_FOR_PRODUCTS),
        )
    return spans(n_rows, max(_CACHED_ENTRIES // width, _ROWS_FOR_PRODUCTS if full else 32))


@jit(allocates=False)
def _dense_moments(
    X: Array,
    share: Array,
    heaviest: int,
    origin: Array,
    shift: Array,
    variance: Array,
    varies: Array,
    run: Array,
    with_variance: bool,
) -> None:
    """The mean and its remainder end up in `origin` and `shift`. All outputs start as zeros."""
    n, width = X.shape
    for c in range(width):
        origin[c] = X[heaviest, c]
    for start in range(0, n, _RUN):
        for i in range(start, min(start + _RUN, n)):
            own = share[i]
            for c in range(width):
                run[c] += own * (X[i, c] - origin[c])
        _empty_into(run, shift)
    for c in range(width):
        # A spread can be so small that its square is zero, so the values are compared.
        varies[c], i = shift[c] != 0, 0
        while i < n and not varies[c]:
            varies[c], i = X[i, c] != origin[c], i + 1
    for start in range(0, n if with_variance else 0, _RUN):
        for i in range(start, min(start + _RUN, n)):
            own = share[i]
            for c in range(width):
                deviation = X[i, c] - origin[c] - shift[c]
                run[c] += own * (deviation * deviation)
        _empty_into(run, variance)
    add_exactly(origin, shift)


@jit(allocates=False)
def _deviations(X: Array, share: Array, mean: Array, remainder: Array, out: Array) -> None:
    for i in range(len(X)):
        root = np.sqrt(share[i])
        for c in range(len(mean)):
            out[i, c] = (X[i, c] - mean[c] - remainder[c]) * root


@jit(allocates=False)
def _sparse_moments(
    starts: Array,
    columns: Array,
    values: Array,
    share: Array,
    heaviest: int,
    origin: Array,
    shift: Array,
    variance: Array,
    varies: Array,
    zeros: Array,
    counts: Array,
) -> None:
    """The same for CSR rows. `zeros` comes to hold each column's share of entries not stored."""
    for entry in range(starts[heaviest], starts[heaviest + 1]):
        origin[columns[entry]] = values[entry]
    # That share is a difference, so both sums keep what rounding takes: a column's in `variance`.
    whole = lost = 0.0
    for i in range(len(share)):
        whole, error = _two_sum(whole, share[i])
        lost += error
        for entry in range(starts[i], starts[i + 1]):
            c = columns[entry]
            zeros[c], error = _two_sum(zeros[c], share[i])
            counts[c], variance[c] = counts[c] + 1, variance[c] + error
            shift[c] += share[i] * (values[entry] - origin[c])
            varies[c] |= values[entry] != origin[c]
    for c in range(len(origin)):
        absent = (whole - zeros[c]) + (lost - variance[c])
        zeros[c] = max(absent, 0.0) if counts[c] < len(share) else 0.0
        varies[c] |= counts[c] < len(share) and origin[c] != 0
        shift[c] -= zeros[c] * origin[c]
        variance[c] = (np.sqrt(zeros[c]) * (origin[c] + shift[c])) ** 2
    for i in range(len(share)):
        for entry in range(starts[i], starts[i + 1]):
            c = columns[entry]
            variance[c] += share[i] * (values[entry] - origin[c] - shift[c]) ** 2
    add_exactly(origin, shift)


@jit(internal=True, allocates=False)
def _empty_into(run: Array, total: Array) -> None:
    for c in range(len(run)):
        total[c], run[c] = total[c] + run[c], 0.0


@jit(allocates=False)
def add_exactly(first: Array, second: Array) -> None:
    """`first` becomes the rounded sum, and `second` what the rounding took."""
    for c in range(len(first)):
        first[c], second[c] = _two_sum(first[c], second[c])


@jit(internal=True, allocates=False, inline=True)
def _two_sum(first: float, second: float) -> tuple[float, float]:
    """Knuth's."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)
