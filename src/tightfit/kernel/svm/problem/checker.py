"""The checker of support vector machines: both objectives, worked out from the model and the rows.

Every figure that rounding could flatter is moved against the model by an allowance for it.
"""

import math
from dataclasses import dataclass

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import kernel_dot
from tightfit.numerics.row_blocks import absolute_product, column_sums, dense, row_products
from tightfit.proof.compensated import weighted_row_sums
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS

_MOST_COARSE_COLUMNS = 100


@dataclass(frozen=True)
class Machine:
    """One decision function, f(x) = Σ coefⱼ·k(supportⱼ, x) + intercept.

    With `weights` it is f(x) = weights·x + intercept, and `coef` is only a hint for the dual.
    `twins[j]` is the position of supportⱼ among the rows being checked, or −1.
    """

    support: Matrix
    twins: Array
    coef: Array
    intercept: float
    weights: Array | None = None


@dataclass(frozen=True)
class Audit:
    """What the checker found. The true objective lies within `allowance` of `primal`."""

    primal: float
    allowance: float
    dual: float
    hard: bool
    norm: float  # ‖w‖²
    mean_slack: float
    scores: Array  # f − b at each hinge
    score_error: Array
    kkt: dict[str, float]

    def bounds(self, rival: "Audit | None" = None) -> Bounds:
        """The verdict's figures, helped by the audit of another machine on the same problem."""
        dual = self.dual if rival is None else max(self.dual, rival.dual)
        better = math.inf if rival is None else rival.primal + rival.allowance + self.allowance
        lowered = dual - self.allowance
        # No objective is negative, so 0 is always a bound.
        return Bounds(self.primal, lowered if lowered > 0 else 0.0, better)


@dataclass(frozen=True)
class _Measures:
    scores: Array  # ⟨w, φ(x)⟩ at each point
    score_error: Array
    norm: float  # ‖w‖²
    norm_error: float
    dual_norm: float  # at least ‖Σβφ‖², for the feasible multipliers
    mismatch: float  # ‖w − Σβφ‖, or a bound on it


def audit(kernel: Kernel, machine: Machine, X: Matrix, hinges: Hinges, workers: Workers) -> Audit:
    """The machine's objective on the points X, and a lower bound on the optimum there."""
    # A damaged model may hold NaN or overflow; both end as a verdict, not as a warning.
    with np.errstate(all="ignore"):
        placed = hinges.place(machine.twins, machine.coef)
        alpha = hinges.feasible(placed)
        beta = np.bincount(hinges.row, hinges.sign * alpha, X.shape[0])
        if machine.weights is None:
            found = _measure_expansion(kernel, machine, X, beta, workers)
        else:
            found = _measure_weights(machine.weights, X, beta, hinges, alpha)

        scores = found.scores[hinges.row]
        error = found.score_error[hinges.row] + EPS * abs(machine.intercept)
        shortfall = hinges.shortfall(scores + machine.intercept)
        loss = hinges.loss(shortfall)
        if machine.intercept and not hinges.intercept:
            loss = math.inf  # not a model of this problem
        allowance = hinges.loss(shortfall + error) - loss if math.isfinite(loss) else 0.0
        spread = np.abs(hinges.centred_target).max(initial=0.0)
        dual = hinges.dual_gain(alpha) - found.dual_norm / 2 - 8 * EPS * spread * alpha.sum()

        mass = float(np.abs(machine.coef).sum()) or 1.0
        imbalance = abs(float(machine.coef.sum())) / mass if hinges.intercept else 0.0
        kkt = {
            "stationarity": max(imbalance, found.mismatch / (math.sqrt(abs(found.norm)) or 1.0)),
            "dual_feasibility": max(0.0, 1 - float(placed.sum()) / mass) * bool(machine.coef.any()),
            **hinges.kkt_residuals(placed, shortfall),
        }
    return Audit(
        primal=found.norm / 2 + loss,
        allowance=allowance + found.norm_error / 2,
        dual=float(dual) if math.isfinite(dual) else 0.0,
        hard=hinges.hard,
        norm=found.norm,
        mean_slack=loss / (float(hinges.cost.sum()) or 1.0),
        scores=scores,
        score_error=error,
        kkt=kkt,
    )


def _measure_expansion(
    kernel: Kernel, machine: Machine, X: Matrix, beta: Array, workers: Workers
) -> _Measures:
    """For w = Σ coefⱼφ(supportⱼ): one pass over K(X, support), if the multipliers fit the rows."""
    basis, coef, twins = kernel._embed(machine.support), machine.coef, machine.twins
    lengths = kernel._lengths(X)
    scores = kernel_dot(X, basis, coef, workers)
    at_support = scores[twins] if (twins >= 0).all() else kernel_dot(basis, basis, coef, workers)
    mass = np.abs(coef) * kernel._lengths(machine.support)
    norm, norm_error = float(coef @ at_support), float(basis.rounding * mass.sum() ** 2)

    # Making the multipliers feasible moved Σβφ by no more than this.
    stored = np.bincount(twins[twins >= 0], coef[twins >= 0], len(beta))
    moved = float(np.abs(beta - stored) @ lengths + mass[twins < 0].sum())
    moved += 4 * EPS * float(np.abs(beta) @ lengths)
    length = math.sqrt(abs(norm) + norm_error)
    if moved <= 1e-10 * mass.sum():
        dual_norm = (length + moved) * (length + moved)
    else:
        used = np.flatnonzero(beta)
        points = kernel._embed(X[used])
        dual_norm = abs(float(beta[used] @ kernel_dot(points, points, beta[used], workers)))
        dual_norm += float(3 * points.rounding * (np.abs(beta) @ lengths) ** 2)
    score_error = basis.rounding * mass.sum() * lengths
    return _Measures(scores, score_error, norm, norm_error, dual_norm, moved)


def _measure_weights(
    weights: Array, X: Matrix, beta: Array, hinges: Hinges, alpha: Array
) -> _Measures:
    """For an explicit w. With Σβ = 0, Xᵀβ may be taken about any origin, so offsets drop out."""
    used = np.flatnonzero(beta)
    dual_weights, magnitude = column_sums(X, used, beta[used], centre=hinges.intercept)
    bound = np.abs(dual_weights) + 8 * EPS * magnitude
    norm, dual_norm = float(weights @ weights), float(bound @ bound)
    # In a column with huge values, the last bit of β is enough to spoil Xᵀβ.
    coarse = np.flatnonzero((8 * EPS * magnitude) ** 2 > 1e-12 * abs(hinges.dual_gain(alpha)))
    if 0 < len(coarse) <= _MOST_COARSE_COLUMNS and len(used):
        refined, shift = _with_more_digits(X[:, coarse], weights[coarse], hinges, alpha)
        bound += 2 * shift * np.maximum(dense(X.max(axis=0)), -dense(X.min(axis=0)))
        bound[coarse] = refined
        steepest = np.abs(hinges.centred_target) + (alpha / hinges.cost if hinges.squared else 0)
        dual_norm = min(dual_norm, float(bound @ bound) + 2 * shift * float(steepest.max()))
    return _Measures(
        scores=row_products(X, weights),
        score_error=4 * EPS * absolute_product(X, weights),
        norm=norm,
        norm_error=4 * EPS * norm,
        dual_norm=dual_norm,
        mismatch=float(np.linalg.norm(weights - dual_weights)),
    )


def _with_more_digits(
    X: Matrix, wanted: Array, hinges: Hinges, alpha: Array
) -> tuple[Array, float]:
    """A bound on |Xᵀ(β + δ)| for a feasible β + δ that brings it near `wanted`, and Σ|δ|.

    δ is kept apart from β, as its lower digits, and the sums are in twice the working precision.
    """
    used = np.flatnonzero(alpha)
    beta, room = (hinges.sign * alpha)[used], np.minimum(alpha, hinges.cap - alpha)[used]
    A = np.column_stack([dense(X[hinges.row[used]]), np.full(len(used), float(hinges.intercept))])

    def sums(delta: Array) -> Array:
        high, low = weighted_row_sums(A, (beta[:, None], delta[:, None]))
        return np.ravel(high + low)

    origin = np.append(A[room.argmax(), :-1], 0.0) * hinges.intercept
    directions = (A - origin) * room[:, None]
    size = np.linalg.norm(directions, axis=0) + np.finfo(float).tiny
    delta = np.zeros(len(used))
    for _ in range(2):
        missing = np.append(wanted, 0.0) - sums(delta)
        missing = (missing - origin * missing[-1]) / size
        if not (np.isfinite(missing).all() and np.isfinite(size).all()):
            return np.full(len(wanted), np.inf), np.inf
        delta += room * np.linalg.lstsq((directions / size).T, missing)[0]
    delta = delta.clip(-room / 2, room / 2)
    error = (len(used) + 2) * EPS * (np.abs(A).T @ (EPS * len(used) * np.abs(beta) + np.abs(delta)))
    total = np.abs(sums(delta)) * (1 + EPS) + error
    # What is left of Σβ goes by scaling the heavier side down.
    imbalance = float(total[-1])
    bound = total[:-1] + imbalance * np.abs(A[:, :-1]).max(axis=0)
    return bound, float(np.abs(delta).sum()) + imbalance
