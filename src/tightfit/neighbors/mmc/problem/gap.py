"""Xing's metric learning problem, its dual bound and its certificate.

    minimise tr(MS) = Σ_similar d_M²   subject to   Σ_dissimilar d_M ≥ 1,  M ⪰ 0

For any weights t > 0 on the dissimilar differences z, with H = Σzzᵀ/t, Cauchy–Schwarz gives
1 ≤ (Σd)² ≤ Σt · tr(MH) ≤ Σt · λ · tr(MS), where λ is the largest eigenvalue of H against S. So no
M does better than 1/(λΣt). For a diagonal M, λ is the largest Hⱼⱼ/Sⱼⱼ. At the optimum, t = d
is tight.
"""

import math
from dataclasses import replace

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.neighbors.mmc.problem.pairs import Pairs, Sums
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.residual import relative_misfit
from tightfit.proof.rounding import EPS

# Weights are kept above this share of the mean distance, so that H stays finite.
_LEAST = 1e-9
# The most additions that one term of H goes through, within a tile and across them.
_DEPTH = 4096
# However noisy a direction is, similar pairs with more of its spread than this do differ in it.
_FLATTEST = 1e-7


class Problem:
    """The pairs, and a `basis` of the directions in which they differ, in which S = I.

    If the similar pairs do not differ at all in some of them, the optimum is zero: the problem is
    `degenerate`, and `basis` holds just those. The rank is `doubtful` if a direction was lost to
    rounding here that is more than rounding in the data, as happens beside an extreme row.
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
        self.doubtful = bool(self.dependent) and not self._spans_every_pair(kept)
        rounding = np.minimum(self._noise(directions), _FLATTEST)
        flat = lengths <= rounding
        self._leftover = float(np.linalg.norm(rounding[flat]))
        self.degenerate = bool(flat.any())
        scaled = directions[:, flat] if self.degenerate else directions / lengths
        condition = float(np.linalg.norm(scaled, 2) if not diagonal else np.abs(scaled).max())
        # The share of the bound that is given up for rounding in making S the identity.
        self.slack = 16 * EPS * math.sqrt(len(self.scales)) * condition + _DEPTH * EPS
        self.basis = np.zeros((len(self.scales), scaled.shape[1]))
        self.basis[live] = scaled / self.scales[live, None]
        self.points = pairs.points @ self.basis

    def sums(self, images: Array) -> Sums:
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
        if self.degenerate or self.doubtful or not np.isfinite(sums.H).all():
            return objective, sums.distance, 0.0
        # Rounding in the sums.
        largest = self.largest(sums.H) + (_DEPTH + len(sums.H)) * EPS * sums.size
        return objective, sums.distance, max(0.0, 1 - self.slack) / (largest * sums.weight)

    def floor(self) -> float:
        """The objective that rounding can leave at an optimum of zero."""
        if self.doubtful or not self.degenerate:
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
    problem: Problem, components: Array, metric: Array, tol: float, hint: Array | None = None
) -> Certificate:
    """The gap of the model that `transform` applies. `hint` is an untrusted rival's components."""
    with np.errstate(all="ignore"):
        objective, distance, dual = problem.assess(components)
        better = math.inf
        if hint is not None:
            rival, rival_distance, rival_dual = problem.assess(hint)
            better, dual = rival / rival_distance**2, max(dual, rival_dual)
        product = components.T @ components
        roots = np.sqrt(product.diagonal())
        mismatch = relative_misfit(metric - product, np.outer(roots, roots) + 1e-305)
        faithful = mismatch <= 1e-12 and problem.fits_float64(components)
        # A constraint that is just short is charged for, by scaling M up until it holds.
        primal = objective / np.float64(min(distance, 1.0)) ** 2
    details: dict[str, object] = {"constraint": float(distance)}
    if problem.doubtful:
        details["note"] = "Some differences are too small beside the others to be accounted for."
    elif problem.dependent:
        details["note"] = "Columns that are dependent to within rounding count as dependent."
    certificate = gap_certificate([Bounds(primal, dual, better, problem.floor())], tol, details)
    faults = {
        f"the dissimilar distances add up to {distance:.6g}, not to 1.": not distance >= 1 - tol,
        "metric_ is not the metric that transform applies.": not faithful,
        "the metric is not diagonal.": problem.diagonal and np.triu(product, 1).any(),
    }
    for claim in (claim for claim, found in faults.items() if found):
        return replace(certificate, status="refuted", details={**details, "claim": claim})
    return certificate
