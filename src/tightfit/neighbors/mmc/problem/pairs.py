"""The similar and dissimilar pairs of Xing's problem, as the sums that it needs of them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.spatial.distance import cdist

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.distinct_rows import distinct_rows

T = TypeVar("T")

_TILE_ROWS, _TILE_COLUMNS = 128, 1024
_BLOCK = 2048
# A pair is close if its distance is under this many times the least weight.
_CLOSE = 1e5


class Sums(NamedTuple):
    """Over the dissimilar differences z: Σd, Σt and H = Σzzᵀ/t, where t = max(d, least).

    The rounding error of H is relative to `size`.
    """

    distance: float
    weight: float
    H: Array
    size: float


class Pairs:
    """`similar` and `spread` are factors: AᵀA is the scatter of the similar differences.

    `points` has one row for each dissimilar pair (its difference) or for each labelled row.
    `count` is the dissimilar pairs' total weight, without the `skipped` ones of identical points.
    """

    similar: Array
    spread: Array
    points: Array
    magnitudes: Array
    count: float
    skipped: int

    def sums(self, points: Array, images: Array, least: float, workers: Workers) -> Sums:
        """`points` in the coordinates wanted for H, and in those where d is Euclidean."""
        raise NotImplementedError

    def differences(self) -> tuple[Array, Array]:
        """Differences that span all the pairs', and the size of the values behind each entry."""
        raise NotImplementedError


class ListedPairs(Pairs):
    """Arrays of shape (pairs, 2, features)."""

    def __init__(self, similar: Array, dissimilar: Array) -> None:
        self._listed = similar, dissimilar
        near, far = (np.subtract(a[:, 0], a[:, 1], dtype=float) for a in (similar, dissimilar))
        self.points = far[far.any(axis=1)]
        self.count, self.skipped = len(self.points), len(far) - len(self.points)
        self.similar, self.spread = triangle(near), triangle(self.points)
        self.magnitudes = np.maximum(*(np.abs(a).max(axis=(0, 1)) for a in (similar, dissimilar)))

    def sums(self, points: Array, images: Array, least: float, workers: Workers) -> Sums:
        def block(part: slice) -> Sums:
            d = np.linalg.norm(images[part], axis=1)
            t = np.maximum(d, least)
            H = (points[part].T / t) @ points[part]
            return Sums(d.sum(), t.sum(), H, H.trace())

        return _added(workers, block, spans(len(points), _BLOCK))

    def differences(self) -> tuple[Array, Array]:
        pairs = np.concatenate(self._listed, dtype=np.float64)
        return pairs[:, 0] - pairs[:, 1], np.abs(pairs).sum(axis=1)


class LabelledPairs(Pairs):
    """Every pair of rows, similar if their labels agree. They are never listed."""

    def __init__(self, X: Array, codes: Array, weight: Array) -> None:
        order = np.flatnonzero(weight)
        order = order[np.argsort(codes[order], kind="stable")]
        X, self._codes, self._weight = X[order], codes[order], weight[order]
        self._rows, self._copies = X, distinct_rows(X)[1]
        self.magnitudes = np.abs(X).max(axis=0).astype(np.float64)
        stops = np.searchsorted(self._codes, self._codes, side="right")
        classes = np.split(np.arange(len(X)), np.unique(stops)[:-1])
        # A class's pairs have the scatter of its rows about their mean, times its weight.
        blocks = [_deviations(X[rows], self._weight[rows])[1] for rows in classes]
        self.points, everything = _deviations(X, self._weight)
        self.similar, self.spread = triangle(np.concatenate(blocks)), triangle(everything)
        self.skipped = int(self._copied_across_classes(np.ones(len(X))))
        totals = np.bincount(self._codes, self._weight)
        self.count = float(totals[1:] @ totals.cumsum()[:-1])
        self.count -= self._copied_across_classes(self._weight)
        self._tiles = [(rows, int(stops[rows.start])) for rows in spans(len(X), _TILE_ROWS)]

    def sums(self, points: Array, images: Array, least: float, workers: Workers) -> Sums:
        def strip(tile: tuple[slice, int]) -> Sums:
            rows, first = tile
            parts = [
                self._tile(rows, slice(start, start + _TILE_COLUMNS), points, images, least)
                for start in range(first, len(points), _TILE_COLUMNS)
            ]
            return _total(parts)

        return _added(workers, strip, [tile for tile in self._tiles if tile[1] < len(points)])

    def differences(self) -> tuple[Array, Array]:
        X = self._rows.astype(np.float64)
        typical = X[np.abs(X - np.median(X, axis=0)).max(axis=1).argmin()]
        return X - typical, np.abs(X) + np.abs(typical)

    def _tile(self, rows: slice, others: slice, points: Array, images: Array, least: float) -> Sums:
        d = cdist(images[rows], images[others])
        t = np.maximum(d, least)
        pull = 1 / t
        if self.skipped or self._codes[rows.stop - 1] >= self._codes[others.start]:
            absent = self._codes[rows, None] >= self._codes[others]
            absent |= self._copies[rows, None] == self._copies[others]
            d[absent] = t[absent] = pull[absent] = 0
        a, b, A, B = self._weight[rows], self._weight[others], points[rows], points[others]
        close = np.zeros((points.shape[1],) * 2)
        if pull.max() * least * _CLOSE > 1:
            i, j = np.nonzero(pull * (least * _CLOSE) > 1)
            z = A[i] - B[j]
            close, pull[i, j] = (z.T * (a[i] * pull[i, j] * b[j])) @ z, 0
        # Σ pull·(x − x')(x − x')ᵀ, multiplied out. That would cancel for the close pairs.
        own = (A.T * (a * (pull @ b))) @ A + (B.T * (b * (a @ pull))) @ B
        cross = (A.T * a) @ (pull @ (B * b[:, None]))
        return Sums(a @ d @ b, a @ t @ b, close + own - cross - cross.T, (close + 2 * own).trace())

    def _copied_across_classes(self, weight: Array) -> float:
        cells = np.unique(self._copies * len(weight) + self._codes, return_inverse=True)[1]
        alike = (np.bincount(self._copies, weight) ** 2).sum()
        return float(alike - (np.bincount(cells, weight) ** 2).sum()) / 2


def triangle(A: Array) -> Array:
    """R with RᵀR = AᵀA, found without squaring."""
    return np.asarray(np.linalg.qr(A, mode="r"))


def _deviations(X: Array, weight: Array) -> tuple[Array, Array]:
    """Rows about their mean, plain and weighted. A constant column gives exact zeros."""
    centred = np.subtract(X, X[0], dtype=np.float64)
    centred -= weight @ centred / weight.sum()
    return centred, centred * np.sqrt(weight * weight.sum())[:, None]


def _total(parts: list[Sums]) -> Sums:
    return Sums._make(sum(column) for column in zip(*parts, strict=True))


def _added(workers: Workers, function: Callable[[T], Sums], pieces: list[T]) -> Sums:
    parts: list[Sums] = []
    for wave in spans(len(pieces), 32):
        parts = [_total(parts + workers.map(function, pieces[wave]))]
    return parts[0]
