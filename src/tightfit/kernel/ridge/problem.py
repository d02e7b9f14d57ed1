"""Kernel ridge regression: the objective, its dual and the check.

    P(f, b) = Σ sᵢ(yᵢ − f(xᵢ) − b)² + α‖f‖²
    D(β)    = α(2βᵀy − βᵀKβ − α Σ βᵢ²/sᵢ),    where Σβ = 0 if there is an intercept

With the residuals r = y − f(x) − b, their difference is a sum of squares:

    P − D = Σ sᵢ(rᵢ − αβᵢ/sᵢ)² + α‖f − Σ βᵢφ(xᵢ)‖²

The checker bounds this and not D, so rounding enters the gap squared. For β it takes the model's
own coefficients, moved to the caller's rows and made feasible there.
"""

import math
from dataclasses import dataclass

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import Features, kernel_dot
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS

SUM_ERROR = 64 * EPS
# However large the coefficients, a gap above this share of y's variation is not put down to them.
_LARGEST_FLOOR = 1e-12
# Sums of squares below this have lost digits to underflow.
_SMALLEST_SQUARE = 1e-290
# An objective that rounding blurs by more than this share is too vague to measure a gap against.
_LARGEST_BLUR = 1e-3


@dataclass(frozen=True)
class Targets:
    """The rows that count. Row i lies at the distinct point `point_of[i]`; Y has a column each."""

    Y: Array
    weight: Array
    point_of: Array
    alphas: Array
    intercept: bool

    @property
    def totals(self) -> Array:
        """The weight at each point."""
        return np.bincount(self.point_of, self.weight)

    def means(self, values: Array) -> Array:
        """The weighted mean at each point of `values`, which has a column for each target."""
        share = self.weight / self.totals[self.point_of]
        return np.column_stack([np.bincount(self.point_of, share * v) for v in values.T])

    def centre(self) -> Array:
        """Each target's weighted mean; exactly its value, if it is constant."""
        mean = (self.weight / self.weight.sum()) @ self.Y
        return np.asarray(np.clip(mean, self.Y.min(axis=0), self.Y.max(axis=0)))

    def largest_floor(self, target: int) -> float:
        """The most that a gap may be excused as rounding. Heavy rows cannot raise it."""
        y = self.Y[:, target]
        spread = _LARGEST_FLOOR * np.sum((y - y.mean()) ** 2)
        return float(self.weight.min() * (spread + np.sum((4 * EPS * y) ** 2)))


@dataclass(frozen=True)
class Expansion:
    """f(x) = Σ coefⱼ·k(basisⱼ, x), with a column of `coef` and an intercept for each target.

    `twins[j]` is the position of basisⱼ among the points being checked, or −1.
    """

    basis: Matrix
    twins: Array
    coef: Array
    intercept: Array


@dataclass(frozen=True)
class Audit:
    """One target's objective, true to within `allowance` and at most `excess` above the optimum."""

    primal: float
    allowance: float
    excess: float
    floor: float
    loss: float
    exact: bool  # whether residuals and coefficients are all exactly zero

    @property
    def dual(self) -> float:
        """A lower bound on the optimum."""
        bound = self.primal - self.allowance - self.excess
        return bound if 0 < bound < math.inf else 0.0

    def bounds(self, tol: float, rival: "Audit | None" = None) -> Bounds:
        """The verdict's figures, helped by the audit of another model of the same problem."""
        primal, blur = self.primal, self.allowance
        if not self.exact and max(primal, self.floor) < _SMALLEST_SQUARE:
            return Bounds(primal, math.nan)
        known = max(self.dual, rival.dual if rival else 0.0)
        excess = float(np.fmin(self.excess, primal + blur - known))
        if tol / 10 * primal < blur < _LARGEST_BLUR * primal:
            # The excess is known better than the objective, which is then given at its lowest.
            primal, blur = primal - blur, 0.0
        # The gap shown is never less than the excess, which a blurred objective could hide.
        dual = known if self.allowance <= self.floor else float(np.minimum(known, primal - excess))
        better = rival.primal + rival.allowance + blur if rival else math.inf
        return Bounds(primal, dual, better if better >= 0 else math.inf, self.floor)


def kernel_sums(points: Features | Matrix, basis: Features, coef: Array, workers: Workers) -> Array:
    """k(points, basis) @ coef, for a matrix `coef`. A single column has a quicker, fused loop."""
    sums = kernel_dot(points, basis, coef[:, 0] if coef.shape[1] == 1 else coef, workers)
    return sums.reshape(len(sums), coef.shape[1])


def weighted_norm(values: Array, weight: Array) -> float:
    """√Σ weight·values²."""
    return np.sqrt(np.sum((np.sqrt(weight) * values) ** 2))  # type: ignore[no-any-return]


def audit(
    kernel: Kernel, model: Expansion, points: Matrix, targets: Targets, workers: Workers
) -> list[Audit]:
    """Each target's objective on the points, and how far above the optimum it can be."""
    # A damaged model may hold NaN or overflow; both end as a verdict, not as a warning.
    with np.errstate(all="ignore"):
        basis, placed = kernel._embed(model.basis), model.twins >= 0
        scores = kernel_sums(points, basis, model.coef, workers)
        at_basis = scores[model.twins]
        at_basis[~placed] = kernel_sums(model.basis[~placed], basis, model.coef, workers)
        lengths, totals = kernel._lengths(points), targets.totals
        masses = np.abs(model.coef) * kernel._lengths(model.basis)[:, None]
        shifted = targets.Y - model.intercept
        residuals = shifted - scores[targets.point_of]
        mean_residuals = targets.means(residuals)
        copies = np.bincount(targets.point_of).max()

        def examine(target: int) -> Audit:
            alpha, coef = targets.alphas[target], model.coef[:, target]
            mass = masses[:, target].sum()
            rounding = (basis.rounding + 4 * EPS) * mass
            misfit = weighted_norm(residuals[:, target], targets.weight)
            error = rounding * weighted_norm(lengths, totals)
            error += EPS * (weighted_norm(shifted[:, target], targets.weight) + copies * misfit)
            primal = misfit**2 + np.sum(alpha * coef * at_basis[:, target])
            allowance = error * (2 * misfit + error) + 2 * alpha * rounding * mass

            beta, moved = _multipliers(coef, model.twins, totals, lengths, targets.intercept)
            moved += masses[~placed, target].sum()
            wanted = alpha * beta / totals
            apart = weighted_norm(mean_residuals[:, target] - wanted, totals)
            # The last term also covers what rounding leaves of Σβ.
            apart += error + 2 * SUM_ERROR * weighted_norm(wanted, totals)
            feasible = targets.intercept or model.intercept[target] == 0
            return Audit(
                primal=float(primal) if feasible else math.inf,
                allowance=float(allowance + SUM_ERROR * abs(primal)),
                excess=float((apart**2 + alpha * moved * moved) * (1 + SUM_ERROR)),
                floor=float(np.fmin(16 * error**2, targets.largest_floor(target))),
                loss=float(misfit**2 / totals.sum()),
                exact=not (coef.any() or residuals[:, target].any()),
            )

        return [examine(target) for target in range(len(targets.alphas))]


def _multipliers(
    coef: Array, twins: Array, totals: Array, lengths: Array, intercept: bool
) -> tuple[Array, float]:
    """A feasible β near the coefficients that lie on the points, and how far that moves f."""
    on, at = coef[twins >= 0], twins[twins >= 0]
    beta = np.bincount(at, on, len(totals)).astype(np.float64)
    slips = EPS * np.bincount(at, np.abs(on), len(totals)) * np.bincount(at, None, len(totals))
    moved = slips @ lengths
    if intercept:
        share, imbalance = totals / totals.sum(), beta.sum()
        moved += (abs(imbalance) + SUM_ERROR * np.abs(beta).sum()) * (share @ lengths)
        beta -= imbalance * share
    return beta, float(moved)
