"""What can be proven of a quadratic program:  minimise ½xᵀPx + qᵀx  subject to  Gx ≤ h, or = h.

For positive semidefinite P, any y, any λ that is ≥ 0 on the inequalities, and r = Py + q + Gᵀλ,

    optimum ≥ −½yᵀPy − hᵀλ + (the least rᵀx over a box that holds every feasible x).

Where the box is open, r has to be exactly zero or of the right sign. A small r will not do.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import product
from typing import Any, Literal

import numpy as np
from scipy import linalg, sparse

from tightfit.core.types import Array, Matrix
from tightfit.duality.numeric.linearised import Linearised, kkt_certificate, variable_sizes
from tightfit.numerics.definiteness import (
    is_positive_semidefinite,
    negative_direction,
    unit_diagonal,
)
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import TINY, Rounded, sum_error

# Dense work is refused past this many entries, and exact arithmetic past this many terms.
LARGEST_DENSE = 40_000_000
_MOST_EXACT_TERMS = 500_000
# SciPy's norm scales its terms, where NumPy's lets their squares underflow.
_norm = partial(linalg.norm, check_finite=False)


@dataclass(frozen=True)
class QuadraticProgram:
    """P is symmetric. P and G are CSR, and G's rows include the bounds."""

    P: Matrix
    q: Array
    G: Matrix
    h: Array
    equality: Array

    def objective(self, x: Array) -> Rounded:
        """Each term passes through two sums of n, which `_rounding` covers at half an EPS each."""
        size = np.abs(x) @ (abs(self.P) @ np.abs(x) / 2 + np.abs(self.q))
        return Rounded(float(x @ (self.P @ x / 2 + self.q)), _rounding(len(x)) * float(size))

    def underflow(self, x: Array) -> float:
        """What underflow may take from ½xᵀPx + qᵀx. A product with a zero is exact.

        Each entry of Px loses under TINY, and is then multiplied by one of x.
        """
        used = x != 0
        terms = used @ (abs(self.P) @ used + np.abs(self.q))
        return TINY * (1 + float(np.abs(x).sum())) if terms else 0.0

    def is_feasible(self, x: Array) -> bool:
        """Whether x meets every constraint exactly. Fractions decide where rounding could."""
        values, size = self.G @ x - self.h, abs(self.G) @ np.abs(x) + np.abs(self.h)
        error = np.where(self.stated, 0.0, _rounding(np.diff(self.G.indptr)) * size + TINY)
        close = ~(np.where(self.equality, np.abs(values), values) + error <= 0)
        if (rows := self.G[close]).nnz > _MOST_EXACT_TERMS // 10:
            return False
        exact = np.array(_exact_product(rows, [*map(Fraction, x)]), dtype=object)
        limits = self.h[close].astype(object)
        return bool(np.where(self.equality[close], exact == limits, exact <= limits).all())

    @cached_property
    def stated(self) -> Array:
        """The rows that bound one variable as it is, and so are compared with no rounding."""
        return np.asarray((np.diff(self.G.indptr) == 1) & (abs(self.G).sum(axis=1) == 1))

    @cached_property
    def convexity(self) -> Literal["proven", "to rounding", "unknown"]:
        """Whether P is positive semidefinite. A singular P can be shown so only to rounding."""
        used = np.unique(self.P.indices)
        n, diagonal, row_sums = len(used), self.P.diagonal(), abs(self.P).sum(axis=1)
        if (2 * diagonal >= row_sums * (1 + _rounding(n))).all():  # Gershgorin, at any size
            return "proven"
        if (2 * diagonal >= row_sums).all():
            return "to rounding"
        if n * n > LARGEST_DENSE or (diagonal[used] <= 0).any():
            return "unknown"
        # With a unit diagonal, Cholesky's factor is exact for a matrix whose n² entries are each
        # off by the error of a sum of n. If it exists after a shift by that norm, P is definite.
        P = self.P[used][:, used].toarray()
        if negative_direction(unit_diagonal(P)[0], -n * _rounding(n)) is None:
            return "proven"
        return "to rounding" if is_positive_semidefinite(P) else "unknown"

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """Bounds on every feasible x: those stated, and those that single rows imply."""
        rows = sparse.vstack([self.G, -self.G[self.equality]], format="coo")
        limit = np.concatenate([self.h, -self.h[self.equality]])
        i, j, a = rows.row, rows.col, rows.data
        lower, upper = np.full(len(self.q), -np.inf), np.full(len(self.q), np.inf)
        count = np.bincount(i, minlength=len(limit))[i]
        for _ in range(4):
            least = a * (ends := np.where(a > 0, lower[j], upper[j]))
            open_end = np.isinf(least)
            least[open_end] = 0.0
            others = np.bincount(i, least, len(limit))[i] - least
            usable = np.bincount(i, open_end, len(limit))[i] == open_end
            magnitude = np.bincount(i, np.abs(least), len(limit))[i] + np.abs(limit[i])
            # A stated bound is exact. Any other is a sum of `count` terms, and then a quotient.
            inexact = np.bincount(i, ~open_end & (ends != 0), len(limit))[i] + np.abs(limit[i]) > 0
            margin = _rounding(count) * magnitude + TINY * (1 + np.abs(a)) * inexact
            margin[(count == 1) & (np.abs(a) == 1)] = 0.0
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
        # No sum here has more terms than y and λ have entries, so each is right to gamma·Σ|term|.
        gamma = _rounding(len(y) + len(lam))
        r = P @ y + self.q + G.T @ lam
        error = gamma * (abs(P) @ np.abs(y) + np.abs(self.q) + abs(G).T @ np.abs(lam))
        # A sum that holds a product of two numbers, neither of them zero, may underflow too.
        error += TINY * (abs(P) @ (y != 0) + abs(G).T @ (lam != 0) > 0)
        value = -float(y @ (P @ y)) / 2 - float(self.h @ lam)
        value -= replace(self, q=0 * y).underflow(y) + TINY * ((self.h != 0) & (lam != 0)).any()
        value -= gamma * float(np.abs(y) @ (abs(P) @ np.abs(y)) + np.abs(self.h) @ np.abs(lam))
        unbounded = ((r + error > 0) & np.isinf(lower)) | ((r - error < 0) & np.isinf(upper))
        if unbounded.any():
            # Show that slightly different hints make r exactly zero there. Each may move by
            # `radius` times its range; below 1, no multiplier changes sign.
            typical = float(np.abs(lam).max(initial=0.0)) or float(np.abs(r).max())
            ranges = np.where(self.equality & general, np.maximum(np.abs(lam), typical), lam)
            length = float(np.abs(y).max()) or 1.0
            effects = sparse.hstack([P * length, G.T @ sparse.diags_array(ranges)], format="csr")
            radius = _solution_radius(effects[unbounded], (np.abs(r) + error)[unbounded])
            if not radius < 1:
                return -math.inf
            # That move changes −½yᵀPy − hᵀλ by at most these terms, of first and second order.
            value -= radius * float(length * _norm(P @ y) + _norm(self.h * ranges))
            move, row_sums = radius * length, abs(P).sum(axis=1)
            # They may underflow, unless they are exactly zero, as at the tip of a cone.
            if P.nnz or self.h[ranges != 0].any():
                value -= (move * move + TINY) * float(row_sums.max()) / 2 + TINY
            # So may the squares in the norm of a row that is not zero, and its product with radius.
            moved = row_sums + abs(G).T @ (ranges != 0) > 0
            error += (radius * np.sqrt((effects * effects).sum(axis=1) + TINY) + TINY) * moved
            r[unbounded] = error[unbounded] = 0.0
        with np.errstate(invalid="ignore"):
            ends = product((r - error, r + error), self.box)
            corners = [np.where((c == 0) | (x == 0), 0.0, c * x - TINY) for c, x in ends]
        least = np.min(corners, axis=0)
        bound = value + float(least.sum()) - gamma * float(np.abs(least).sum())
        return bound if math.isfinite(bound) else -math.inf

    def _exact_bound(self, y: Array, lam: Array) -> float:
        """In fractions, at the nearest simple ones: ties leave no room for any rounding at all."""
        if self.P.nnz + self.G.nnz > _MOST_EXACT_TERMS or not np.isfinite([*y, *lam]).all():
            return -math.inf
        point, weights = ([Fraction(v).limit_denominator(10**6) for v in a] for a in (y, lam))
        Py = _exact_product(self.P, point)
        bound = -sum(a * b for a, b in zip(point, Py, strict=True)) / 2
        bound -= sum(Fraction(h) * w for h, w in zip(self.h, weights, strict=True))
        columns = zip(Py, self.q, _exact_product(self.G.T, weights), *self.box, strict=True)
        for quadratic, q, balance, lower, upper in columns:
            r = quadratic + Fraction(q) + balance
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
        residual += TINY * (abs(M) @ (z != 0) > 0)
        values = linalg.eigvalsh(M.toarray())
        least = np.abs(values).min() - _rounding(size) * np.abs(values).max()
        if not least > 0 or (values > 0).sum() != n:
            return math.inf
        # |z − exact| ≤ |residual| / (the least eigenvalue in size), which LAPACK finds to nε‖M‖.
        radius = float(_norm(residual) / least)
        free = self.G[~held]
        highest = free @ y - self.h[~held] + abs(free) @ (radius + _rounding(n) * np.abs(y))
        keeps_signs = (highest < 0).all() and (lam[~self.equality[held]] > radius).all()
        return radius if keeps_signs else math.inf


def certify_convex(
    program: QuadraticProgram,
    here: Linearised,
    hints: list[tuple[Array, Array]],
    directions: list[Array],
    details: dict[str, Any],
    tol: float,
) -> Certificate:
    """The duality gap of a feasible x. Each hint is a point and its multipliers."""
    multipliers = hints[0][1]
    reached = _reached(program, here, multipliers, directions, tol)
    primal = reached.primal
    bound = max(program.dual_bound(*hint) for hint in hints)
    # A point just outside the region can undercut the optimum. That counts as a distance too.
    gain = float(np.abs(multipliers) @ here.violations(here.values))
    dual = min(primal - abs(primal - bound), primal - gain, bound) - program.underflow(here.x)
    bounds = replace(reached, dual=dual)
    names = {"certified": "global minimum", "refuted": "not a minimum", "undecided": "inconclusive"}
    details = {**details, "second_order": "convex", "verdict": names[bounds.status(tol)]}
    if bounds.status(tol) == "certified":
        gap = f"a relative gap of {bounds.relative_gap(tol):.2g} (tolerance {tol:.2g})"
        if primal - dual > tol * abs(primal):
            gap = "a gap that is within the rounding of the objective's terms"
        details["claim"] = (
            f"the objective is {primal:.8g} at a point that meets the constraints to "
            f"{details['primal_feasibility']:.2g} of their size, and no point that meets them "
            f"exactly does better than {dual:.8g}, {gap}.{_assumptions(program, here.x)}"
        )
    return gap_certificate([bounds], tol, details)


def _assumptions(program: QuadraticProgram, x: Array) -> str:
    assumed = ["some point meets the constraints exactly"] * (not program.is_feasible(x))
    assumed += ["P is positive semidefinite"] * (program.convexity != "proven")
    return f" Checked only to rounding, and assumed: {'; '.join(assumed)}." if assumed else ""


def certify_local(
    program: QuadraticProgram,
    here: Linearised,
    y: Array,
    multipliers: Array,
    directions: list[Array],
    details: dict[str, Any],
    tol: float,
) -> Certificate:
    """Without convexity: a strict local minimum next to x, or a way downhill from it."""
    distances = np.abs(y - here.x) + program.strict_minimum_near(y, multipliers)
    if (distances <= tol * np.maximum(variable_sizes(here.x), min(here.length, 1.0))).all():
        distance = float(distances.max())
        claim = f"a strict local minimum lies within {distance:.2g}. P is not known to be convex."
        return kkt_certificate("local minimum", claim, {**details, "distance": distance}, tol)
    reached = _reached(program, here, multipliers, directions, tol)
    if reached.status(tol) == "refuted":
        claim = f"a feasible path leads downhill from {reached.primal:.8g} to {reached.better:.8g}."
        return kkt_certificate("not a minimum", claim, {**details, "better": reached.better}, tol)
    claim = "P is not known to be convex, and no strict local minimum was found next to the point."
    return kkt_certificate("inconclusive", claim, details, tol)


def _reached(
    program: QuadraticProgram,
    here: Linearised,
    multipliers: Array,
    directions: list[Array],
    tol: float,
) -> Bounds:
    """The objective at x, and the least that an exact line search reaches inside the region."""
    best = math.inf
    for direction in directions:
        slope, curvature = here.gradient @ direction, direction @ (program.P @ direction)
        rates = program.G @ direction
        leaving = ~here.equality & (rates > 1e-12 * here.row_norms * np.linalg.norm(direction))
        length = ((-here.values[leaving]).clip(min=0) / rates[leaving]).min(initial=1.0)
        point = here.x + (min(length, -slope / curvature) if curvature > 0 else length) * direction
        point = point.clip(*program.box)
        broken = here.violations(program.G @ point - program.h)
        # Only a row's own terms excuse a violation, as the variables may differ in their units.
        terms = abs(program.G) @ (np.abs(here.x) + np.abs(point)) + np.abs(program.h)
        allowed = 1e-12 * terms - TINY * (abs(program.G) @ (point != 0) > 0)
        if slope <= 0 and (broken <= here.violations(here.values) + allowed).all():
            value = program.objective(point).high + program.underflow(point)
            best = min(best, value + float(np.abs(multipliers) @ broken))
    # No gap is measured against less than floor/tol, so the objective's own error is 1% of `tol`.
    # That margin is for an optimum near zero. It does not excuse a point that is plainly beaten.
    objective = program.objective(here.x)
    margin = 1 if best < objective.low - tol else 100
    return Bounds(objective.value, -math.inf, best, margin * objective.error)


def _rounding(terms: Any) -> Any:
    """The relative error of a sum of this many products, and of four operations on the result."""
    return sum_error(terms + 4)


def _solution_radius(M: Matrix, largest: Array) -> float:
    """A length within which M·δ = b has a solution, for every b with |b| ≤ `largest`."""
    M = M[:, np.unique(M.indices[M.data != 0])]
    norms = np.sqrt((M * M).sum(axis=1))
    if M.shape[0] > M.shape[1] or M.shape[0] * M.shape[1] > LARGEST_DENSE or not norms.all():
        return math.inf
    values = linalg.svdvals(M.toarray() / norms[:, None])
    least = values[-1] - _rounding(M.shape[1]) * values[0]
    return float(_norm(largest / norms + TINY) / least) + TINY if least > 0 else math.inf


def _exact_product(M: Matrix, vector: list[Fraction]) -> list[Fraction]:
    entries, total = M.tocoo(), [Fraction(0)] * M.shape[0]
    for i, j, value in zip(entries.row, entries.col, entries.data, strict=True):
        if vector[j]:
            total[i] += Fraction(value) * vector[j]
    return total
