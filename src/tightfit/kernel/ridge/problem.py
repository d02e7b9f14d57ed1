"""Kernel ridge regression: the objective, its dual and the check.

    P(f, b) = Σ sᵢ(yᵢ − f(xᵢ) − b)² + α‖f‖²
    D(β)    = α(2βᵀy − βᵀKβ − α Σ βᵢ²/sᵢ),    where Σβ = 0 if there is an intercept

With the residuals r = y − f(x) − b, their difference is a sum of squares:

    P − D = Σ sᵢ(rᵢ − αβᵢ/sᵢ)² + α‖f − Σ βᵢφ(xᵢ)‖²

The checker bounds this and not D, so rounding enters the gap squared. For β it takes the model's
own coefficients, moved to the caller's rows and made feasible there. Sums over the rows are
pairwise, and so are off by at most PAIRWISE_ERROR.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.kernel.problem import estimate_only
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import accurate_kernel_dot
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR, floor_limit, log_sizes, perfect_fit_floor

# Sums of squares below this have lost digits to underflow.
_SMALLEST_SQUARE = 1e-290
# An objective whose rounding error passes this share of it is too vague to measure a gap against.
_LARGEST_ERROR = 1e-3


@dataclass(frozen=True)
class RidgeTargets:
    """The rows that count. Row i lies at the distinct point `point_of[i]`; Y has a column each."""

    Y: Array
    weight: Array
    point_of: Array
    alphas: Array
    intercept: bool

    @cached_property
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

    @cached_property
    def squares(self) -> tuple[Array, Array]:
        """Each target's squares about its mean and about zero. A heavy row cannot swell them."""
        weight = np.minimum(self.weight, 20 * np.quantile(self.weight, 0.75, method="lower"))
        moved = self.Y - self.Y[0]
        return weight @ (moved - weight @ moved / weight.sum()) ** 2, weight @ self.Y**2

    def share_out(self, coef: Array, lengths: Array) -> Array:
        """Each row's part of its point's coefficient, so that α·a = weight·residual row by row.

        Identical rows with different y then get terms that cancel. Where α is so small that this
        would cost the predictions their digits, the rows share by weight alone.
        """
        at, weight = self.point_of, self.weight[:, None]
        Y = self.Y - self.Y[np.unique(at, return_index=True)[1]][at]
        harmless = self.alphas > 1e-9 * (self.totals @ lengths**2)
        apart = (Y - self.means(Y)[at]) / np.where(harmless, self.alphas, np.inf)
        return np.asarray(weight / self.totals[at, None] * coef[at] + weight * apart)


@dataclass(frozen=True)
class Expansion:
    """f(x) = Σ coefⱼ·k(basisⱼ, x), with a column of `coef` and an intercept for each target.

    `matches[j]` is the position of basisⱼ among the points being checked, or −1.
    """

    basis: Matrix
    matches: Array
    coef: Array
    intercept: Array


@dataclass(frozen=True)
class RidgeCheck:
    """One target's objective, true to within `allowance` and at most `excess` above the optimum."""

    primal: float
    allowance: float
    excess: float
    floor: float
    variation: float  # y's squares about its mean
    residual: Array
    loss: float
    exact: bool  # whether residuals and coefficients are all exactly zero
    other: "RidgeCheck | None" = None  # of another model of the same problem

    @property
    def dual(self) -> float:
        """A lower bound on the optimum."""
        bound = self.primal - self.allowance - self.excess
        return bound if 0 < bound < math.inf else 0.0

    def bounds(self, tol: float) -> Bounds:
        """The verdict's figures."""
        primal, error, other = self.primal, self.allowance, self.other
        if not self.exact and max(primal, self.floor) < _SMALLEST_SQUARE:
            return Bounds(primal, math.nan)
        # An offset in y with no intercept, or heavy rows that contradict each other, swell the
        # objective. The gap is then held to y's variation, as far as float64 resolves it.
        scale = min(primal, max(self.variation, 1e-12 * primal / tol))
        known = max(self.dual, other.dual if other else 0.0)
        excess = float(np.fmin(self.excess, primal + error - known))
        if tol / 10 * scale < error < _LARGEST_ERROR * primal:
            # The excess is known better than the objective, which is then given at its lowest.
            primal, error = primal - error, 0.0
        # The gap shown is never less than the excess, which the objective's error could hide.
        dual = known if self.allowance <= self.floor else float(np.minimum(known, primal - excess))
        better = other.primal + other.allowance + error if other else math.inf
        return Bounds(primal, dual, better if better >= 0 else math.inf, self.floor, scale)


def ridge_certificate(checks: list[RidgeCheck], definite: bool, tol: float) -> Certificate:
    """A gap where the kernel is positive semidefinite, and otherwise an estimate."""
    loss = float(np.mean([check.loss for check in checks]))
    if not definite:
        return estimate_only(loss, f"The mean squared error on these rows is {loss:.4g}.", {})
    rounding = sum(check.allowance for check in checks)
    details = {"mean_squared_error": loss, "objective_rounding": rounding}
    return gap_certificate([check.bounds(tol) for check in checks], tol, details)


def weighted_norm(values: Array, weight: Array) -> float:
    """√Σ weight·values²."""
    return np.sqrt(np.sum((np.sqrt(weight) * values) ** 2))  # type: ignore[no-any-return]


def check_expansion(
    kernel: Kernel, model: Expansion, points: Matrix, targets: RidgeTargets, workers: Workers
) -> list[RidgeCheck]:
    """Each target's objective on the points, and how far above the optimum it can be."""
    # A damaged model may hold NaN or overflow; both end as a verdict, not as a warning.
    with np.errstate(all="ignore"):
        basis, matched = kernel._embed(model.basis), model.matches >= 0
        scores = accurate_kernel_dot(points, basis, model.coef, workers)
        at_basis = scores[model.matches]
        at_basis[~matched] = accurate_kernel_dot(model.basis[~matched], basis, model.coef, workers)
        lengths, totals = kernel._lengths(points), targets.totals
        masses = np.abs(model.coef) * kernel._lengths(model.basis)[:, None]
        shifted = targets.Y - model.intercept
        residuals = shifted - scores[targets.point_of]
        mean_residuals = targets.means(residuals)
        copies = np.bincount(targets.point_of).max()

        def examine(target: int) -> RidgeCheck:
            alpha, coef = targets.alphas[target], model.coef[:, target]
            mass = masses[:, target].sum()
            # A score is off by `rounding` times its point's length. Subtracting b and the score
            # cost EPS each, and averaging m copies m·EPS. `error` is the norm of all that.
            rounding = (basis.rounding + EPS) * mass
            misfit = weighted_norm(residuals[:, target], targets.weight)
            error = rounding * weighted_norm(lengths, totals)
            error += EPS * (weighted_norm(shifted[:, target], targets.weight) + copies * misfit)
            primal = misfit**2 + np.sum(alpha * coef * at_basis[:, target])
            # (misfit + error)² − misfit², and α·Σ|coef|·(the error of each score).
            allowance = error * (2 * misfit + error) + 2 * alpha * rounding * mass

            beta, moved = _multipliers(coef, model.matches, totals, lengths, targets.intercept)
            moved += masses[~matched, target].sum()
            wanted = alpha * beta / totals
            apart = weighted_norm(mean_residuals[:, target] - wanted, totals)
            # Σβ is zero to within PAIRWISE_ERROR of Σ|β|. Spreading that by weight, and rounding
            # `wanted`, each move `wanted` by at most that share of its norm.
            apart += error + 2 * PAIRWISE_ERROR * weighted_norm(wanted, totals)
            feasible = targets.intercept or model.intercept[target] == 0
            variation, squares = (sums[target] for sums in targets.squares)
            offset = 0.0 if targets.intercept else squares
            floor = perfect_fit_floor(4 * error / EPS, 1.0, variation, offset)
            limit = floor_limit(log_sizes(targets.Y[:, [target]], targets.weight)).item()
            return RidgeCheck(
                primal=float(primal) if feasible else math.inf,
                allowance=float(allowance + PAIRWISE_ERROR * abs(primal)),
                excess=float((apart**2 + alpha * moved * moved) * (1 + PAIRWISE_ERROR)),
                floor=float(min(floor, limit)),
                variation=float(variation),
                residual=residuals[:, target],
                loss=float(misfit**2 / totals.sum()),
                exact=not (coef.any() or residuals[:, target].any()),
            )

        return [examine(target) for target in range(len(targets.alphas))]


def _multipliers(
    coef: Array, matches: Array, totals: Array, lengths: Array, intercept: bool
) -> tuple[Array, float]:
    """A feasible β near the coefficients that lie on the points, and how far that moves f."""
    on, at = coef[matches >= 0], matches[matches >= 0]
    beta = np.bincount(at, on, len(totals)).astype(np.float64)
    # Adding up the m coefficients at one point is off by at most m·EPS of their sizes.
    slips = EPS * np.bincount(at, np.abs(on), len(totals)) * np.bincount(at, None, len(totals))
    moved = slips @ lengths
    if intercept:
        share, imbalance = totals / totals.sum(), beta.sum()
        moved += (abs(imbalance) + PAIRWISE_ERROR * np.abs(beta).sum()) * (share @ lengths)
        beta -= imbalance * share
    return beta, float(moved)
