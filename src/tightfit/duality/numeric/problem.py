"""What can be proven of a quadratic program:  minimise ½xᵀPx + qᵀx  subject to  Gx ≤ h, or = h.

For positive semidefinite P, any y, any λ that is ≥ 0 on the inequalities, and r = Py + q + Gᵀλ,

    optimum ≥ −½yᵀPy − hᵀλ + (the least rᵀx over a box that holds every feasible x).

Where the box is open, r has to be exactly zero or of the right sign. A small r will not do.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from tightfit.core.types import Array, Matrix
from tightfit.proof.rounding import EPS

# Dense work is refused past this many entries, and exact arithmetic past this many terms.
LARGEST_DENSE = 40_000_000
_MOST_EXACT_TERMS = 500_000


@dataclass(frozen=True)
class QuadraticProgram:
    """P is symmetric. P and G are CSR, and G's rows include the bounds."""

    P: Matrix
    q: Array
    G: Matrix
    h: Array
    equality: Array

    def objective(self, x: Array) -> tuple[float, float]:
        """The objective, and a bound on its rounding error."""
        size = np.abs(x) @ (abs(self.P) @ np.abs(x) / 2 + np.abs(self.q))
        return float(x @ (self.P @ x / 2 + self.q)), _rounding(len(x)) * float(size)

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """Bounds on every feasible x: those stated, and those that single rows imply."""
        rows = sparse.vstack([self.G, -self.G[self.equality]], format="coo")
        limit = np.concatenate([self.h, -self.h[self.equality]])
        i, j, a = rows.row, rows.col, rows.data
        lower, upper = np.full(len(self.q), -np.inf), np.full(len(self.q), np.inf)
        count = np.bincount(i, minlength=len(limit))[i]
        for _ in range(4):
            least = a * np.where(a > 0, lower[j], upper[j])
            open_end = np.isinf(least)
            least[open_end] = 0.0
            others = np.bincount(i, least, len(limit))[i] - least
            usable = np.bincount(i, open_end, len(limit))[i] == open_end
            magnitude = np.bincount(i, np.abs(least), len(limit))[i] + np.abs(limit[i])
            margin = np.where((count == 1) & (np.abs(a) == 1), 0.0, (count + 4) * EPS * magnitude)
            bound = (limit[i] - others + margin) / a
            np.minimum.at(upper, j[usable & (a > 0)], bound[usable & (a > 0)])
            np.maximum.at(lower, j[usable & (a < 0)], bound[usable & (a < 0)])
        return lower, upper

    def dual_bound(self, y: Array, multipliers: Array) -> float:
        """A lower bound on the optimum, or −∞, from untrusted hints. P must be PSD."""
        # The box already does what a constraint on one variable could.
        general = np.diff(self.G.indptr) > 1
        lam = np.where(self.equality, multipliers, multipliers.clip(min=0)) * general
        bound = self._rounded_bound(y, lam, general)
        return bound if bound > -math.inf else self._exact_bound(y, lam)

    def _rounded_bound(self, y: Array, lam: Array, general: Array) -> float:
        P, G, (lower, upper) = self.P, self.G, self.box
        gamma = _rounding(len(y) + len(lam))
        r = P @ y + self.q + G.T @ lam
        error = gamma * (abs(P) @ np.abs(y) + np.abs(self.q) + abs(G).T @ np.abs(lam))
        value = -float(y @ (P @ y)) / 2 - float(self.h @ lam)
        value -= gamma * float(np.abs(y) @ (abs(P) @ np.abs(y)) + np.abs(self.h) @ np.abs(lam))
        exposed = ((r + error > 0) & np.isinf(lower)) | ((r - error < 0) & np.isinf(upper))
        if exposed.any():
            # Show that slightly different hints make r exactly zero there. Each may move by
            # `radius` times its leeway; below 1, no multiplier changes sign.
            typical = float(np.abs(lam).max(initial=0.0)) or float(np.abs(r).max())
            leeway = np.where(self.equality & general, np.maximum(np.abs(lam), typical), lam)
            reach = float(np.abs(y).max()) or 1.0
            effects = sparse.hstack([P * reach, G.T @ sparse.diags_array(leeway)], format="csr")
            radius = _solution_radius(effects[exposed], (np.abs(r) + error)[exposed])
            if not radius < 1:
                return -math.inf
            value -= radius * float(reach * np.linalg.norm(P @ y) + np.linalg.norm(self.h * leeway))
            value -= (radius * reach) ** 2 * float(abs(P).sum(axis=1).max()) / 2
            error += radius * np.sqrt((effects * effects).sum(axis=1))
            r[exposed] = error[exposed] = 0.0
        with np.errstate(invalid="ignore"):
            corners = [
                np.where(c == 0, 0.0, c * x) for c in (r - error, r + error) for x in self.box
            ]
        least = np.min(corners, axis=0)
        bound = value + float(least.sum()) - gamma * float(np.abs(least).sum())
        return bound if math.isfinite(bound) else -math.inf

    def _exact_bound(self, y: Array, lam: Array) -> float:
        """In fractions, at the nearest simple ones: ties leave no room for any rounding at all."""
        if self.P.nnz + self.G.nnz > _MOST_EXACT_TERMS:
            return -math.inf
        point, weights = ([Fraction(v).limit_denominator(10**6) for v in a] for a in (y, lam))
        Py = _exact_product(self.P, point)
        bound = -sum(a * b for a, b in zip(point, Py, strict=True)) / 2
        bound -= sum(Fraction(h) * w for h, w in zip(self.h, weights, strict=True))
        columns = zip(Py, self.q, _exact_product(self.G.T, weights), *self.box, strict=True)
        for curved, q, pull, lower, upper in columns:
            r = curved + Fraction(q) + pull
            end = 0.0 if r == 0 else lower if r > 0 else upper
            if math.isinf(end):
                return -math.inf
            bound += r * Fraction(end)
        rounded = float(bound)
        return rounded if rounded <= bound else math.nextafter(rounded, -math.inf)

    def strict_minimum_near(self, y: Array, multipliers: Array) -> float:
        """A distance from y within which there is a strict local minimum, or ∞.

        The constraints with a multiplier are held as equations. If that KKT matrix has n positive
        eigenvalues and the rest negative, their gradients are independent and P is positive
        definite where they leave room. The exact solution must keep every sign as it is here.
        """
        held = self.equality | (multipliers > 0)
        n, size = len(y), len(y) + int(held.sum())
        if size * size > LARGEST_DENSE:
            return math.inf
        A, lam = self.G[held], multipliers[held]
        M = sparse.block_array([[self.P, A.T], [A, None]], format="csr")
        z, right = np.concatenate([y, lam]), np.concatenate([-self.q, self.h[held]])
        residual = np.abs(M @ z - right) + _rounding(size) * (abs(M) @ np.abs(z) + np.abs(right))
        values = linalg.eigvalsh(M.toarray())
        least = np.abs(values).min() - _rounding(size) * np.abs(values).max()
        if not least > 0 or (values > 0).sum() != n:
            return math.inf
        radius = float(np.linalg.norm(residual) / least)
        free = self.G[~held]
        highest = free @ y - self.h[~held] + abs(free) @ (radius + _rounding(n) * np.abs(y))
        keeps_signs = (highest < 0).all() and (lam[~self.equality[held]] > radius).all()
        return radius if keeps_signs else math.inf


def _rounding(terms: int) -> float:
    """The relative error of a sum of this many products."""
    return (terms + 4) * EPS


def _solution_radius(M: Matrix, largest: Array) -> float:
    """A length within which M·δ = b has a solution, for every b with |b| ≤ `largest`."""
    M = M[:, np.unique(M.indices[M.data != 0])]
    norms = np.sqrt((M * M).sum(axis=1))
    if M.shape[0] > M.shape[1] or M.shape[0] * M.shape[1] > LARGEST_DENSE or not norms.all():
        return math.inf
    values = linalg.svdvals(M.toarray() / norms[:, None])
    least = values[-1] - _rounding(M.shape[1]) * values[0]
    return float(np.linalg.norm(largest / norms) / least) if least > 0 else math.inf


def _exact_product(M: Matrix, vector: list[Fraction]) -> list[Fraction]:
    entries, product = M.tocoo(), [Fraction(0)] * M.shape[0]
    for i, j, value in zip(entries.row, entries.col, entries.data, strict=True):
        if vector[j]:
            product[i] += Fraction(value) * vector[j]
    return product
