"""Logistic regression with an L1 or elastic-net penalty: the objective, its dual and the check.

    P(W, b) = Σ cᵢ·loss(Wxᵢ + b, yᵢ) + ρ‖W‖₁ + (1 − ρ)‖W‖²/2
    D(q)    = Σ cᵢ·entropy(qᵢ) − Σ (|V| − ρ)₊² / 2(1 − ρ),    V = UᵀX,  uᵢ = cᵢ(yᵢ − qᵢ),  Σuᵢ = 0

For ρ = 1 the last sum is the constraint |V| ≤ 1. `_lower_bound` is valid for any distributions q,
so nothing rests on how `_dual_points` finds them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from tightfit.core.types import Array
from tightfit.linear.least_squares.problem import Model
from tightfit.linear.logistic_curvature import entries_of, entry_hessian
from tightfit.linear.logistic_objective import Point
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.numerics.l1_quadratic import damped_cholesky
from tightfit.numerics.log_loss import relative_change, row_sums
from tightfit.numerics.whitening import WIDEST_DIRECT, inverse_cholesky
from tightfit.proof.compensated import affine
from tightfit.proof.rounding import EPS

# Covers the rounding of logarithms, of the costs and of the sums over rows and columns.
_DUAL_ERROR = 2e-13
# A step in a few entries is tried before one in all that can be factorised.
_ENTRY_LIMITS = (300, WIDEST_DIRECT)
_STEPS_PER_LIMIT = 4
# The wider margin by which a dual point keeps clear of its limits, in multiples of the usual one.
_BLUR = 1e4


@dataclass(frozen=True)
class DualPoint:
    """Distributions q, and V = AᵀU for them.

    Rows of V that are `pinned` must be zero: the intercept's, and those of columns in units so
    large that their penalty is lost in V's rounding. Changing no probability by more than the
    share `drift` makes them exactly zero, and leaves the others within `error` of V.
    """

    q: Array
    V: Array
    pinned: Array
    drift: float
    error: Array


class L1LogisticProblem(LogisticProblem):
    """The penalty is Σ threshold·|θ| + ‖root·θ‖²/2, in the design's coordinates."""

    def __init__(self, *data: Any, l1_ratio: float, **objective: Any) -> None:
        super().__init__(*data, **objective)
        self.l1_ratio = self._settings["l1_ratio"] = l1_ratio
        self.threshold = l1_ratio * self.root
        self.root = math.sqrt(1 - l1_ratio) * self.root

    def penalty(self, theta: Array) -> float:
        return super().penalty(theta) + float(np.sum(self.threshold[:, None] * np.abs(theta)))

    def least_penalty(self, theta: Array) -> Array:
        if self.n_outputs == 1:
            return theta
        shift = np.zeros(len(theta))
        if self.l1_ratio == 1:
            # Any median will do. Of two, take the one nearer the mean, so that fits agree.
            ordered = np.sort(theta, axis=1)
            low, high = ordered[:, (self.n_outputs - 1) // 2], ordered[:, self.n_outputs // 2]
            shift = np.where(theta.mean(axis=1) <= (low + high) / 2, low, high)
        if self.free_intercept:
            shift[-1] = theta[-1].mean()
        return np.asarray(theta - shift[:, None])

    def _details(self, model: Model) -> dict[str, Any]:
        return {"nonzero": int(np.count_nonzero(model[0]))}

    def _lower_bounds(self, points: list[Point]) -> Iterator[float]:
        u = self.multipliers(points[0].probabilities).ravel()
        noise = 256 * EPS * float(linalg.norm(u, check_finite=False))
        yield from map(self._lower_bound, self._dual_points(points[0], noise))
        # Pinned rows blur the others, and tiny thresholds may then need a wider margin.
        if ((self.threshold > 0) & (self.threshold <= _BLUR**2 * noise)).any():
            yield from map(self._lower_bound, self._dual_points(points[0], _BLUR * noise))

    def _lower_bound(self, dual: DualPoint) -> float:
        """D at q, or at q drawn towards the labels until |V| ≤ ρ, whichever is higher."""
        if not dual.drift < 1:
            return 0.0
        rest = self.design.varies & ~dual.pinned
        size = (np.abs(dual.V) + dual.error)[rest]
        threshold, root = self.threshold[rest, None], self.root[rest, None]
        inside = 1 - 8 * self.n_classes * EPS
        feasible = inside * float(np.min(threshold / size, initial=1.0, where=size > 0))
        best = 0.0
        for share in (feasible, inside) if self.l1_ratio < 1 else (feasible,):
            beyond = np.maximum(share * size * (1 + 4 * EPS) - threshold, 0.0)
            conjugate = float(np.sum((beyond / root) ** 2, where=beyond != 0)) / 2
            # The exact point is (1 − drift)·q plus drift times another, and entropy is concave.
            entropy = (1 - dual.drift) * self._entropy(dual.q, share)
            bound = entropy * (1 - _DUAL_ERROR) - conjugate * (1 + _DUAL_ERROR)
            best = bound if bound > best else best
        return best

    def _entropy(self, q: Array, share: float) -> float:
        """Σ cᵢ·entropy(share·qᵢ + (1 − share)·yᵢ), less what rounding could have added."""
        others = share * q
        others[np.arange(len(q)), self.codes] = 0.0
        wrong = row_sums(others)
        entropy = row_sums(special.entr(others)) - special.xlog1py(1 - wrong, -wrong)
        return float(np.sum(self.cost * (entropy - 64 * self.n_classes * EPS * wrong)))

    def _measure(self, q: Array, pinned: Array) -> DualPoint:
        u = self.multipliers(q)
        low = np.zeros_like(u)
        if self.n_outputs > 1:
            # Each row of U must sum to zero beyond float64's precision.
            left_over = np.add(*affine(u, np.ones((1, self.n_outputs)), np.zeros(1)))
            low[np.arange(len(u)), self.codes] = -left_over[:, 0]
        V = self.design.precise_transposed_times((u, low)) * self.design.varies[:, None]
        error = 4 * self.design.transposed_error(u) + 2 * EPS * np.abs(V)
        drift = self._drift(q, np.abs(V) + error, pinned)
        spill = 2 * drift * np.outer(self._reach(), np.abs(u).sum(axis=0))
        return DualPoint(q, V, pinned, drift, error + spill)

    def _reach(self) -> Array:
        """A bound on |A| in each column: 1, unless the scale was too large to represent."""
        scale = self.design.extend(self.design.scale, 1.0)
        return np.where(scale < 2.0**1000, 1.0, 2.0**25)

    def _drift(self, q: Array, size: Array, pinned: Array) -> float:
        """A bound on the change of q under the exact Newton step that zeroes V's pinned rows."""
        if not pinned.any():
            return 0.0
        entries = entries_of(self._independent(pinned))
        if len(entries[0]) > WIDEST_DIRECT:
            return math.inf
        H = entry_hessian(self, q, entries)
        lengths = np.sqrt(np.diag(H))
        factors = inverse_cholesky(H / np.outer(lengths, lengths))
        if factors is None:
            return math.inf
        stretch = float(np.sum(factors[1] ** 2))
        if not EPS * (len(q) + len(H) + 8 * self.n_classes) * len(H) * stretch < 0.25:
            return math.inf
        step = 2 * stretch * np.linalg.norm(size[entries] / lengths)
        return float(2 * step * np.linalg.norm(self._reach()[entries[0]] / lengths))

    def _independent(self, rows: Array) -> Array:
        """These rows' entries. A row of V sums to zero, so of several classes one is left out."""
        return np.outer(rows, np.arange(self.n_outputs) >= (self.n_outputs > 1))

    def _dual_points(self, point: Point, noise: float) -> Iterator[DualPoint]:
        """The model's probabilities, moved by Newton steps that put V just inside its limits."""
        unpenalised = (self.threshold <= 2 * noise) & (
            self.root <= 1e6 * noise / np.sqrt(point.objective)
        )
        dual = self._measure(point.probabilities, unpenalised & self.design.varies)
        yield dual
        theta, signs = point.theta.copy(), np.sign(point.theta)
        threshold, ridge = self.threshold[:, None], self.root[:, None] ** 2
        rest = (self.design.varies & ~dual.pinned)[:, None]
        margin = noise + 8 * self.design.transposed_error(self.multipliers(dual.q)).max(axis=1)
        inner = np.maximum(threshold - margin[:, None], 0.0)
        for limit in _ENTRY_LIMITS:
            for _ in range(_STEPS_PER_LIMIT):
                tight = rest & (signs != 0)
                entries = entries_of(self._independent(dual.pinned) | self._cheapest(tight, limit))
                target = rest * (inner * signs + ridge * theta)
                step = self._step(dual.q, entries, dual.V - target, (rest * ridge)[entries[0], 0])
                if step is None:
                    return
                theta += step
                change = relative_change(dual.q, self.per_class(self.design.times(step)))
                q = dual.q * np.maximum(1 + change, 1e-3)
                dual = self._measure(q / row_sums(q)[:, None], dual.pinned)
                yield dual
                # Zero entries are held only if the step leaves them outside their limits.
                signs = np.where((signs == 0) & (np.abs(dual.V) > inner), np.sign(dual.V), signs)
            if tight.sum() <= limit:
                return

    def _cheapest(self, chosen: Array, limit: int) -> Array:
        """At most `limit` of these entries: the least penalised, which need most care."""
        columns, outputs = np.nonzero(chosen)
        kept = np.argsort(self.threshold[columns], kind="stable")[:limit]
        fewer = np.zeros_like(chosen)
        fewer[columns[kept], outputs[kept]] = True
        return fewer

    def _step(
        self, q: Array, entries: tuple[Array, Array], descent: Array, ridge: Array
    ) -> Array | None:
        if not 0 < len(ridge) <= 2 * WIDEST_DIRECT:
            return None
        R = damped_cholesky(entry_hessian(self, q, entries) + np.diag(ridge))
        if R is None:
            return None
        step = np.zeros_like(descent)
        step[entries] = linalg.cho_solve((R.T, True), descent[entries], check_finite=False)
        return step
