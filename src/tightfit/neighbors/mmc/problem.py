"""Xing's metric learning problem, its dual bound and its certificate.

    minimise tr(MS) = Σ_similar d_M²   subject to   Σ_dissimilar d_M ≥ 1,  M ⪰ 0

For any weights t > 0 on the dissimilar differences z, with H = Σzzᵀ/t, Cauchy–Schwarz gives
1 ≤ (Σd)² ≤ Σt · tr(MH) ≤ Σt · λ · tr(MS), where λ is the largest eigenvalue of H against S. So no
M does better than 1/(λΣt). For a diagonal M, λ is the largest Hⱼⱼ/Sⱼⱼ. At the optimum, t = d
is tight.

A huge row enlarges S and H alike, and M can shrink the direction in which it lies. So it cannot
swell the objective, which is the gap's denominator, while leaving the optimal M as it was.
"""

import math
import operator
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.distinct_rows import distinct_rows
from tightfit.numerics.row_blocks import RowBlocks
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.residual import relative_misfit
from tightfit.proof.rounding import EPS, sum_error

# Weights are kept above this share of the mean distance, so that H stays finite.
_LEAST = 1e-9
# The most additions that one term of H goes through, within a tile and across them.
_DEPTH = 4096
# However noisy a direction is, similar pairs with more of its spread than this do differ in it.
_FLATTEST = 1e-7
_TILE_ROWS, _TILE_COLUMNS = 128, 1024
_BLOCK = 2048
# A pair is close if its distance is under this many times the least weight.
_CLOSE = 1e5


class PairSums(NamedTuple):
    """Over the dissimilar differences z: Σd, Σt and H = Σzzᵀ/t, where t = max(d, least).

    The rounding error of H is relative to `size`.
    """

    distance: float
    weight: float
    H: Array
    size: float


class Pairs(ABC):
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

    @abstractmethod
    def sums(self, points: Array, images: Array, least: float, workers: Workers) -> PairSums:
        """`points` in the coordinates wanted for H, and in those where d is Euclidean."""

    @abstractmethod
    def differences(self) -> tuple[Array, Array]:
        """Differences that span all the pairs', and the size of the values behind each entry."""


class ListedPairs(Pairs):
    """Arrays of shape (pairs, 2, features)."""

    def __init__(self, similar: Array, dissimilar: Array) -> None:
        self._listed = similar, dissimilar
        near, far = (np.subtract(a[:, 0], a[:, 1], dtype=float) for a in (similar, dissimilar))
        self.points = far[far.any(axis=1)]
        self.count, self.skipped = len(self.points), len(far) - len(self.points)
        self.similar, self.spread = _triangle(near), _triangle(self.points)
        self.magnitudes = np.maximum(*(np.abs(a).max(axis=(0, 1)) for a in (similar, dissimilar)))

    def sums(self, points: Array, images: Array, least: float, workers: Workers) -> PairSums:
        def block(part: slice) -> PairSums:
            d = np.linalg.norm(images[part], axis=1)
            t = np.maximum(d, least)
            H = (points[part].T / t) @ points[part]
            return PairSums(d.sum(), t.sum(), H, H.trace())

        return RowBlocks(points, workers).sum(block, _merge, spans(len(points), _BLOCK))

    def differences(self) -> tuple[Array, Array]:
        pairs = np.concatenate(self._listed, dtype=np.float64)
        return pairs[:, 0] - pairs[:, 1], np.abs(pairs).sum(axis=1)


class LabelledPairs(Pairs):
    """Every pair of rows, similar if their labels agree. They are never listed."""

    def __init__(self, X: Array, codes: Array, weight: Array) -> None:
        order = np.argsort(codes, kind="stable")
        X, self._codes, self._weight = X[order], codes[order], weight[order]
        self._rows, self._copies = X, distinct_rows(X)[1]
        self.magnitudes = np.abs(X).max(axis=0).astype(np.float64)
        stops = np.searchsorted(self._codes, self._codes, side="right")
        classes = np.split(np.arange(len(X)), np.unique(stops)[:-1])
        # A class's pairs have the scatter of its rows about their mean, times its weight.
        blocks = [_deviations(X[rows], self._weight[rows])[1] for rows in classes]
        self.points, everything = _deviations(X, self._weight)
        self.similar, self.spread = _triangle(np.concatenate(blocks)), _triangle(everything)
        self.skipped = int(self._copied_across_classes(np.ones(len(X))))
        totals = np.bincount(self._codes, self._weight)
        self.count = float(totals[1:] @ totals.cumsum()[:-1])
        self.count -= self._copied_across_classes(self._weight)
        self._stops = stops

    def sums(self, points: Array, images: Array, least: float, workers: Workers) -> PairSums:
        def strip(rows: slice) -> PairSums:
            starts = range(self._stops[rows.start], len(points), _TILE_COLUMNS)
            tiles = (slice(start, start + _TILE_COLUMNS) for start in starts)
            return reduce(_merge, (self._tile(rows, at, points, images, least) for at in tiles))

        strips = [
            at for at in spans(len(points), _TILE_ROWS) if self._stops[at.start] < len(points)
        ]
        return RowBlocks(points, workers).sum(strip, _merge, strips)

    def differences(self) -> tuple[Array, Array]:
        X = self._rows.astype(np.float64)
        typical = X[np.abs(X - np.median(X, axis=0)).max(axis=1).argmin()]
        return X - typical, np.abs(X) + np.abs(typical)

    def _tile(
        self, rows: slice, others: slice, points: Array, images: Array, least: float
    ) -> PairSums:
        d = cdist(images[rows], images[others])
        t = np.maximum(d, least)
        inverse = 1 / t
        if self.skipped or self._codes[rows.stop - 1] >= self._codes[others.start]:
            absent = self._codes[rows, None] >= self._codes[others]
            absent |= self._copies[rows, None] == self._copies[others]
            d[absent] = t[absent] = inverse[absent] = 0
        a, b, A, B = self._weight[rows], self._weight[others], points[rows], points[others]
        close = np.zeros((points.shape[1],) * 2)
        if inverse.max() * least * _CLOSE > 1:
            i, j = np.nonzero(inverse * (least * _CLOSE) > 1)
            z = A[i] - B[j]
            close, inverse[i, j] = (z.T * (a[i] * inverse[i, j] * b[j])) @ z, 0
        # Σ inverse·(x − x')(x − x')ᵀ, multiplied out. That would cancel for the close pairs.
        own = (A.T * (a * (inverse @ b))) @ A + (B.T * (b * (a @ inverse))) @ B
        cross = (A.T * a) @ (inverse @ (B * b[:, None]))
        return PairSums(
            a @ d @ b, a @ t @ b, close + own - cross - cross.T, (close + 2 * own).trace()
        )

    def _copied_across_classes(self, weight: Array) -> float:
        cells = np.unique(self._copies * len(weight) + self._codes, return_inverse=True)[1]
        alike = (np.bincount(self._copies, weight) ** 2).sum()
        return float(alike - (np.bincount(cells, weight) ** 2).sum()) / 2


def _triangle(A: Array) -> Array:
    """R with RᵀR = AᵀA, found without squaring."""
    return np.asarray(np.linalg.qr(A, mode="r"))


def _deviations(X: Array, weight: Array) -> tuple[Array, Array]:
    """Rows about their mean, plain and weighted. A constant column gives exact zeros."""
    centred = np.subtract(X, X[0], dtype=np.float64)
    centred -= weight @ centred / weight.sum()
    return centred, centred * np.sqrt(weight * weight.sum())[:, None]


def _merge(first: PairSums, second: PairSums) -> PairSums:
    return PairSums._make(map(operator.add, first, second))


class MetricProblem:
    """The pairs, and a `basis` of the directions in which they differ, in which S = I.

    If the similar pairs do not differ at all in some of them, the optimum is zero: the problem is
    `degenerate`, and `basis` holds just those. `rank_unknown` says that a direction was lost
    to rounding here that is more than rounding in the data, as happens beside an extreme row.
    """

    def __init__(self, pairs: Pairs, diagonal: bool, workers: Workers) -> None:
        self.pairs, self.diagonal, self._workers = pairs, diagonal, workers
        factors = np.vstack([pairs.similar, pairs.spread])
        self.scales = np.hypot.reduce(factors, axis=0)
        self._live = live = np.flatnonzero(self.scales)
        similar, factors = (A[:, live] / self.scales[live] for A in (pairs.similar, factors))
        self._offsets = pairs.magnitudes[live] / self.scales[live] * math.sqrt(max(pairs.count, 0))
        directions, lengths, kept = self._directions(similar, factors)
        self.dependent = len(live) - len(lengths)
        self.rank_unknown = bool(self.dependent) and not self._spans_every_pair(kept)
        rounding = np.minimum(self._noise(directions), _FLATTEST)
        flat = lengths <= rounding
        self._leftover = float(np.linalg.norm(rounding[flat]))
        self.degenerate = bool(flat.any())
        scaled = directions[:, flat] if self.degenerate else directions / lengths
        condition = float(np.linalg.norm(scaled, 2) if not diagonal else np.abs(scaled).max())
        # QR and the SVD each move a unit column of S's factor by a few ε, and so the factor by
        # some √width·ε. The basis magnifies that by `condition`, and squaring doubles it.
        self.rounding_share = 16 * EPS * math.sqrt(len(self.scales)) * condition + sum_error(_DEPTH)
        self.basis = np.zeros((len(self.scales), scaled.shape[1]))
        self.basis[live] = scaled / self.scales[live, None]
        self.points = pairs.points @ self.basis

    def sums(self, images: Array) -> PairSums:
        """The sums for the metric in which `images` are Euclidean, with t = d."""
        least = _LEAST * math.sqrt(np.mean(images**2) * images.shape[1]) or 1.0
        return self.pairs.sums(self.points, images, least, self._workers)

    def largest(self, H: Array) -> float:
        """λ, from H in the basis."""
        return float(H.diagonal().max() if self.diagonal else np.linalg.eigvalsh(H)[-1])

    def assess(self, components: Array) -> tuple[float, float, float]:
        """For M = componentsᵀ·components: the objective, Σd, and the bound that t = d gives."""
        objective = float(np.sum((self.pairs.similar @ components.T) ** 2))
        sums = self.sums(self.pairs.points @ components.T)
        if self.degenerate or self.rank_unknown or not np.isfinite(sums.H).all():
            return objective, sums.distance, 0.0
        # H is off by `sum_error` of its terms' traces, and LAPACK's λ by that of its order.
        largest = self.largest(sums.H) + sum_error(_DEPTH + len(sums.H)) * sums.size
        return objective, sums.distance, max(0.0, 1 - self.rounding_share) / (largest * sums.weight)

    def floor(self) -> float:
        """The objective that rounding can leave at an optimum of zero."""
        if self.rank_unknown or not self.degenerate:
            return 0.0
        return float(2 * self._leftover / self.sums(self.points).distance) ** 2

    def fits_float64(self, components: Array) -> bool:
        """Whether M can hold the square of each column of `components` that matters."""
        sizes = np.abs(components).max(axis=0)
        sizes = sizes[sizes * self.scales > EPS * np.max(sizes * self.scales)]
        return bool(((sizes > 1e-150) & (sizes < 1e150)).all())

    def _noise(self, directions: Array) -> Array:
        """The spread that rounding can leave along each. Only its own columns' offsets count."""
        lengths = np.linalg.norm(directions, axis=0)
        noise = 64 * len(directions) * lengths + 8 * self._offsets @ np.abs(directions)
        return np.asarray(np.minimum(EPS * noise, 1e-8 * lengths))

    def _directions(self, similar: Array, factors: Array) -> tuple[Array, Array, Array]:
        """Directions of unit spread that diagonalise S, the roots of that diagonal, and axes."""
        if self.diagonal:
            axes = np.eye(factors.shape[1])
            return axes, np.linalg.norm(similar, axis=0), axes
        _, values, vectors = np.linalg.svd(factors, full_matrices=False)
        real = values > self._noise(vectors.T)
        span = vectors[real].T / values[real]
        _, lengths, turn = np.linalg.svd(similar @ span)
        return span @ turn.T, np.pad(lengths, (0, len(turn) - len(lengths))), vectors[real].T

    def _spans_every_pair(self, axes: Array) -> bool:
        """Whether each difference lies along these orthonormal axes, but for its own rounding."""
        z, sizes = (A[:, self._live] / self.scales[self._live] for A in self.pairs.differences())
        across = np.eye(len(axes)) - axes @ axes.T
        lengths = np.linalg.norm(z, axis=1, keepdims=True)
        lengths = np.maximum(lengths, np.median(lengths[lengths > 0]))
        rounding = EPS * (64 * len(axes) * lengths + 8 * sizes @ np.abs(across))
        return bool((np.abs(z @ across) <= rounding).all())


def certify(
    problem: MetricProblem, components: Array, metric: Array, tol: float, hint: Array | None = None
) -> Certificate:
    """The gap of the model that `transform` applies. `hint` is untrusted other components."""
    with np.errstate(all="ignore"):
        objective, distance, dual = problem.assess(components)
        better = math.inf
        if hint is not None:
            other, other_distance, other_dual = problem.assess(hint)
            better, dual = other / other_distance**2, max(dual, other_dual)
        product = components.T @ components
        roots = np.sqrt(product.diagonal())
        mismatch = relative_misfit(metric - product, np.outer(roots, roots) + 1e-305)
        consistent = mismatch <= 1e-12 and problem.fits_float64(components)
        # A constraint that is just short is charged for, by scaling M up until it holds.
        primal = objective / np.float64(min(distance, 1.0)) ** 2
    bounds = Bounds(primal, dual, better, problem.floor())
    found = gap_certificate([bounds], tol, {"constraint": float(distance)})
    if problem.rank_unknown:
        found = found._with(note="Some differences are too small beside the others to be counted.")
    elif problem.dependent:
        claim = f"{found._claim()[:-1]}, assuming that columns dependent within rounding are so."
        found = found._with(claim=claim, assumes_dependence=True)
    faults = {
        f"the dissimilar distances add up to {distance:.6g}, not to 1.": not distance >= 1 - tol,
        "metric_ is not the metric that transform applies.": not consistent,
        "the metric is not diagonal.": problem.diagonal and np.triu(product, 1).any(),
    }
    fault = next((text for text, is_fault in faults.items() if is_fault), None)
    return replace(found, status="refuted")._with(claim=fault) if fault else found
