"""The problem that every support vector machine solves, its dual, and the checker of both.

    primal   minimise  ½‖w‖² + Σ Cₖ·max(0, ξₖ),   ξₖ = sₖ(tₖ − f(xₖ)),   f(x) = ⟨w, φ(x)⟩ + b
    dual     maximise  Σ tₖβₖ − ½‖Σ βₖφ(xₖ)‖²,    0 ≤ αₖ = sₖβₖ ≤ Cₖ,    Σ βₖ = 0

A classifier has one hinge k per row, with s = t = y = ±1. A regressor has two, with s = ±1 and
t = y ∓ ε. Squaring a hinge lifts the cap on its α and takes αₖ²/4Cₖ off the dual. Without the
intercept b, Σβ is free. C = ∞ is the hard margin.

Every figure that rounding could flatter is moved against the model by an allowance for it. Sums
over the hinges are pairwise, and have a proven allowance. Those for kernel values and matrix
products are first-order figures: a few EPS of Σ|term|, as errors of either sign mostly cancel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.kernel.problem import estimate_only
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import kernel_dot
from tightfit.numerics.row_blocks import absolute_product, combine_rows, dense, row_products
from tightfit.proof.certificate import Certificate
from tightfit.proof.compensated import weighted_row_sums
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR, TINY

# In what a gap is relative to, no hinge counts for more than so many typical ones.
_LARGEST_SHARE = 20
_MOST_COARSE_COLUMNS = 100


@dataclass(frozen=True)
class Hinges:
    """The loss: hinge k acts on the point `row[k]`, with sign s, target t and cost C > 0.

    `squared` is one flag for all hinges, or one for each. `constant` is added to the objective.
    """

    row: Array
    sign: Array
    target: Array
    cost: Array
    squared: Any = False
    intercept: bool = True
    constant: float = 0.0

    def __len__(self) -> int:
        return len(self.row)

    def take(self, which: Array) -> Self:
        """Some of the hinges, on the same points."""
        parts = {name: values[which] for name, values in vars(self).items() if np.ndim(values)}
        return replace(self, **parts)

    @property
    def cap(self) -> Array:
        """The largest value of each α."""
        return np.where(self.squared, np.inf, self.cost)

    @property
    def softness(self) -> Array:
        """The dual's curvature along each α, apart from the kernel's: 1/2C if it is squared."""
        return np.asarray(self.squared / (2 * self.cost))

    @property
    def centred_target(self) -> Array:
        """t less its median, where Σβ = 0 makes that free: a large offset would cancel in Σtβ."""
        return self.target - _quantile(self.target, 0.5) * self.intercept

    @cached_property
    def hard(self) -> bool:
        """Whether no slack is allowed."""
        return bool(np.isinf(self.cost).any())

    @cached_property
    def largest_loss(self) -> float:
        """The most that a hinge adds to the scale of the gap.

        The loss is linear, so a wild target, or two heavy rows that contradict each other, add as
        much as they like to the objective. Against that sum any model's gap would look small.
        """
        distance = np.abs(self.centred_target)
        # Where most targets are equal the others give the unit, but they may all be wild.
        spread = _quantile(distance, 0.5) or min(_quantile(distance[distance > 0], 0.5) or 1.0, 1.0)
        return _LARGEST_SHARE * _quantile(self.cost, 0.75) * spread

    def shortfall(self, f: Any) -> Array:
        """ξ, from f at each hinge. It is negative where a row is beyond its margin."""
        return np.asarray(self.sign * (self.target - f))

    def losses(self, shortfall: Array) -> Array:
        """C·max(0, ξ), or with the square, for each hinge. NaN stays NaN."""
        slack = np.maximum(shortfall, 0.0)
        if self.squared is not False:
            slack *= np.where(self.squared, slack, 1.0)
        return np.where(slack == 0, 0.0, self.cost * slack) if self.hard else self.cost * slack

    def objective(self, norm: float, shortfall: Array) -> tuple[float, float]:
        """The primal for ‖w‖² = `norm`, and the part of it that a gap is relative to."""
        losses = self.losses(shortfall)
        return norm / 2 + losses.sum(), norm / 2 + np.minimum(losses, self.largest_loss).sum()

    def within_reach(self, lengths: Array, values: Any = np.nan) -> Self:
        """A regressor's hinges, with targets that no optimal f can reach moved in.

        ‖w‖ ≤ Σ C‖φ(x)‖ by the dual's box, so |f − b| ≤ R = ‖w‖·max‖φ‖; and b is a weighted median
        of t − ⟨w, φ⟩. So f lies within 2R of t's median. Beyond that each hinge is linear in f,
        and moving its target changes the objective by a constant, which is kept apart so that it
        costs no digits. The range also takes in `values`, those of a model that is to be judged.
        """
        middle = 0.5 + np.array([-1e-9, 1e-9])
        low, high = np.quantile(self.target, middle, weights=self.cost, method="inverted_cdf")
        # Each row has two hinges, so this is 4R, which leaves room for rounding.
        reach = 2 * (self.cost @ lengths[self.row]) * lengths.max()
        low, high = np.fmin(low - reach, np.min(values)), np.fmax(high + reach, np.max(values))
        target = self.target.clip(low, high)
        constant = float(self.losses(self.shortfall(target)).sum())
        return replace(self, target=target, constant=constant) if constant else self

    def feasible(self, alpha: Array) -> Array:
        """Any multipliers, clipped to the box, and with the heavier side scaled down to Σβ = 0."""
        alpha = np.where(np.isfinite(alpha), alpha, 0.0).clip(0.0, self.cap)
        if self.intercept:
            positive = self.sign > 0
            up, down = alpha[positive].sum(), alpha[~positive].sum()
            if up != down:
                alpha[positive if up > down else ~positive] *= min(up, down) / max(up, down)
        return alpha

    def multipliers(self, rows: Array, coef: Array) -> Array:
        """α for signed coefficients on the points `rows`. What no hinge can carry is left out."""
        n_sides = 2 * (max(self.row.max(initial=0), rows.max(initial=0)) + 1)
        known = rows >= 0
        amounts = np.bincount((2 * rows + (coef > 0))[known], np.abs(coef[known]), n_sides)
        side = 2 * self.row + (self.sign > 0)
        return share_out(amounts, side, self.cap, priority=self.sign * self.target)

    def kkt_residuals(self, alpha: Array, shortfall: Array) -> dict[str, float]:
        """How far the rows are from what their multipliers say of them, in units of f.

        Only a row whose multiplier is at its cap may have slack (for squared hinges, the slack is
        α/2C), and only a row on or inside its margin may have a multiplier.
        """
        shortfall = shortfall - self.softness * alpha
        room, used = 1 - alpha / self.cap, alpha / (alpha.max(initial=0.0) or 1.0)
        return {
            "primal_feasibility": float((room * shortfall).max(initial=0.0)),
            "complementary_slackness": float((used * -shortfall).max(initial=0.0)) + 0.0,
        }


def _quantile(values: Array, share: float) -> float:
    """The lower quantile; `np.quantile` takes ten times as long on the few rows of a class pair."""
    rank = int(share * (len(values) - 1))
    return float(np.partition(values, rank)[rank]) if len(values) else 0.0


def share_out(
    amounts: Array, group: Array, capacity: Array, priority: Array | None = None
) -> Array:
    """Pour each group's amount into its members, filling one before the next.

    Members of higher `priority`, and then earlier ones, come first.
    """
    wanted = amounts[group]
    shares: Array = np.minimum(wanted, capacity)
    crowded = np.flatnonzero((np.bincount(group)[group] > 1) & (wanted > 0))
    if not len(crowded):
        return shares
    rank = np.zeros(len(crowded)) if priority is None else -priority[crowded]
    queue = crowded[np.lexsort((rank, group[crowded]))]
    left = amounts.tolist()
    for member, owner, room in zip(
        queue.tolist(), group[queue].tolist(), capacity[queue].tolist(), strict=True
    ):
        shares[member] = poured = min(left[owner], room)
        # What rounding leaves over must not make another support vector.
        left[owner] = 0.0 if left[owner] - poured <= 1e-14 * poured else left[owner] - poured
    return shares


@dataclass(frozen=True)
class Machine:
    """One decision function, f(x) = Σ coefⱼ·k(supportⱼ, x) + intercept.

    With `weights` it is f(x) = weights·x + intercept, and `coef` is only a hint for the dual.
    `matches[j]` is the position of supportⱼ among the rows being checked, or −1.
    """

    support: Matrix
    matches: Array
    coef: Array
    intercept: float
    weights: Array | None = None


@dataclass(frozen=True)
class MachineCheck:
    """What the checker found. The true objective lies within `allowance` of `primal`.

    `better` is at least the objective of some other machine. The objectives leave out `constant`.
    """

    primal: float
    allowance: float
    dual: float
    scale: float  # what the gap is relative to
    constant: float
    hard: bool
    norm: float  # ‖w‖²
    mean_slack: float
    scores: Array  # f − b at each point
    intercept: float
    score_error: Array
    kkt: dict[str, float]
    better: float = math.inf

    def helped_by(self, other: "MachineCheck") -> Self:
        """With what the check of another machine on the same problem has shown."""
        better = min(self.better, other.primal + other.allowance)
        return replace(self, dual=max(self.dual, other.dual), better=better)

    def bounds(self) -> Bounds:
        """The verdict's figures. No objective is negative, so 0 is always a bound."""
        lowered, better = self.dual - self.allowance, self.better + self.allowance
        return Bounds(self.primal, lowered if lowered > 0 else 0.0, better, scale=self.scale)


@dataclass(frozen=True)
class _Measures:
    scores: Array  # ⟨w, φ(x)⟩ at each point
    score_error: Array
    norm: float  # ‖w‖²
    norm_error: float
    dual_norm: float  # at least ‖Σβφ‖², for the feasible multipliers
    mismatch: float  # ‖w − Σβφ‖, or a bound on it


def machines_certificate(checks: Sequence[MachineCheck], definite: bool, tol: float) -> Certificate:
    """A gap where the kernel is positive semidefinite, and otherwise an estimate."""
    details: dict[str, Any] = {
        name: float(np.max([check.kkt[name] for check in checks])) for name in checks[0].kkt
    }
    if not definite:
        slack = float(np.mean([check.mean_slack for check in checks]))
        worst = np.max(list(details.values()))
        measured = f"The mean slack on these rows is {slack:.4g}, and the KKT conditions hold to"
        return estimate_only(slack, f"{measured} {worst:.2g}.", details)
    if any(check.primal == math.inf and check.hard for check in checks):
        details["claim"] = "a hard margin needs every margin to be at least 1, and one is not."
    found = gap_certificate([check.bounds() for check in checks], tol, details)
    if constant := sum(check.constant for check in checks):
        dual = sum(check.bounds().dual for check in checks) + constant * (1 - PAIRWISE_ERROR)
        found = replace(found, primal=sum(check.primal for check in checks) + constant, dual=dual)
        if "better" in found.details:
            found = found._with(better=found.details["better"] + constant)
    return found


def check_machine(
    kernel: Kernel, machine: Machine, X: Matrix, hinges: Hinges, workers: Workers
) -> MachineCheck:
    """The machine's objective on the points X, and a lower bound on the optimum there."""
    # A damaged model may hold NaN or overflow; both end as a verdict, not as a warning.
    with np.errstate(all="ignore"):
        stated = hinges.multipliers(machine.matches, machine.coef)
        alpha = hinges.feasible(stated)
        gains, squares = hinges.sign * hinges.centred_target * alpha, hinges.softness * alpha**2 / 2
        # The allowance covers these sums, and scaling one side down by what is left of Σβ.
        gain = (gains - squares).sum() - 2 * PAIRWISE_ERROR * (np.abs(gains) + squares).sum()
        if machine.weights is None:
            found = _measure_expansion(kernel, machine, X, hinges, alpha, workers)
        else:
            found = _measure_weights(machine.weights, X, hinges, alpha, gain)
        dual = gain - found.dual_norm / 2

        error = found.score_error + EPS * abs(machine.intercept)
        shortfall = hinges.shortfall(found.scores[hinges.row] + machine.intercept)
        primal, scale = hinges.objective(found.norm, shortfall)
        if machine.intercept and not hinges.intercept:
            primal = math.inf  # not a model of this problem
        # A point's loss is convex in f, and so is greatest at one end of f's interval.
        move = error[hinges.row] * hinges.sign
        ends = [np.bincount(hinges.row, hinges.losses(shortfall + m)) for m in (move, -move)]
        most = (found.norm + found.norm_error) / 2 + np.maximum(*ends).sum()
        allowance = most * (1 + PAIRWISE_ERROR) - primal if math.isfinite(primal) else 0.0

        mass = float(np.abs(machine.coef).sum()) or 1.0
        imbalance = abs(float(machine.coef.sum())) / mass if hinges.intercept else 0.0
        kkt = {
            "stationarity": max(imbalance, found.mismatch / (math.sqrt(abs(found.norm)) or 1.0)),
            "dual_feasibility": max(0.0, 1 - float(stated.sum()) / mass) * bool(machine.coef.any()),
            **hinges.kkt_residuals(stated, shortfall),
        }
        return MachineCheck(
            primal=float(primal),
            allowance=float(allowance),
            dual=float(dual) if math.isfinite(dual) else 0.0,
            scale=float(scale),
            constant=hinges.constant,
            hard=hinges.hard,
            norm=found.norm,
            mean_slack=float(primal - found.norm / 2) / (float(hinges.cost.sum()) or 1.0),
            scores=found.scores,
            intercept=machine.intercept,
            score_error=error,
            kkt=kkt,
        )


def _measure_expansion(
    kernel: Kernel, machine: Machine, X: Matrix, hinges: Hinges, alpha: Array, workers: Workers
) -> _Measures:
    """For w = Σ coefⱼφ(supportⱼ): one pass over K(X, support), if the multipliers fit the rows."""
    basis, coef, matches = kernel._embed(machine.support), machine.coef, machine.matches
    lengths, matched = kernel._lengths(X), matches >= 0
    scores = kernel_dot(X, basis, coef, workers)
    elsewhere = kernel_dot(machine.support[~matched], basis, coef, workers)
    # Copies of a point with opposite labels cancel, so they are added up first.
    stored = np.bincount(matches[matched], coef[matched], len(scores))
    norm = float(stored @ scores + coef[~matched] @ elsewhere)
    # Each kernel value is off by `rounding` times the lengths of its two points.
    mass = np.abs(coef) * kernel._lengths(machine.support)
    error = (basis.rounding + EPS) * mass.sum()
    norm_error = float(error * (np.abs(stored) @ lengths + mass[~matched].sum()))

    # Σβ is zero only to within PAIRWISE_ERROR of Σα. Scaling one side down by that share makes it
    # exact, and moves Σβφ by at most `balancing`.
    beta = np.bincount(hinges.row, hinges.sign * alpha, len(scores))
    balancing = PAIRWISE_ERROR * float(alpha @ lengths[hinges.row])
    moved = float(np.abs(beta - stored) @ lengths + mass[~matched].sum()) + balancing
    length = math.sqrt(abs(norm) + norm_error)
    if moved <= 1e-10 * mass.sum():
        dual_norm = (length + moved) * (length + moved)
    else:
        used = np.flatnonzero(beta)
        points = kernel._embed(X[used])
        dual_norm = abs(float(beta[used] @ kernel_dot(points, points, beta[used], workers)))
        dual_norm += float(points.rounding * (np.abs(beta) @ lengths) ** 2)
        dual_norm = np.square(np.sqrt(dual_norm) + balancing)
    return _Measures(scores, error * lengths, norm, norm_error, dual_norm, moved)


def _measure_weights(
    weights: Array, X: Matrix, hinges: Hinges, alpha: Array, gain: float
) -> _Measures:
    """For an explicit w. With Σβ = 0, Xᵀβ may be taken about any origin, so offsets drop out."""
    used = np.flatnonzero(alpha)
    beta = hinges.sign[used] * alpha[used]
    dual_weights, magnitude = combine_rows(X, hinges.row[used], beta, centre=hinges.intercept)
    bound = np.abs(dual_weights) + 8 * EPS * magnitude
    norm, dual_norm = float(np.sum(weights**2)), float(bound @ bound)
    # In a column with huge values, the last bit of β is enough to spoil Xᵀβ.
    coarse = np.flatnonzero((8 * EPS * magnitude) ** 2 > 1e-12 * abs(gain))
    if 0 < len(coarse) <= _MOST_COARSE_COLUMNS and len(used):
        refined, shift = _with_more_digits(X[:, coarse], weights[coarse], hinges, alpha)
        # The change of β, of size `shift`, also moves the other columns' sums, and the gain.
        bound += 2 * shift * np.maximum(dense(X.max(axis=0)), -dense(X.min(axis=0)))
        bound[coarse] = refined
        steepest = np.abs(hinges.centred_target) + 2 * hinges.softness * alpha
        dual_norm = min(dual_norm, float(bound @ bound) + 2 * shift * float(steepest.max()))
    return _Measures(
        scores=row_products(X, weights),
        score_error=4 * EPS * absolute_product(X, weights),
        norm=norm,
        norm_error=0.0,  # a pairwise sum, like that of the losses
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
    size = np.linalg.norm(directions, axis=0) + TINY
    delta = np.zeros(len(used))
    for _ in range(2):
        missing = np.append(wanted, 0.0) - sums(delta)
        missing = (missing - origin * missing[-1]) / size
        if not (np.isfinite(missing).all() and np.isfinite(size).all()):
            return np.full(len(wanted), np.inf), np.inf
        delta += room * np.linalg.lstsq((directions / size).T, missing)[0]
    delta = delta.clip(-room / 2, room / 2)
    # The bound of Ogita, Rump and Oishi on sums in twice the precision.
    error = (len(used) + 2) * EPS * (np.abs(A).T @ (EPS * len(used) * np.abs(beta) + np.abs(delta)))
    total = np.abs(sums(delta)) * (1 + EPS) + error
    # What is left of Σβ goes by scaling the heavier side down.
    imbalance = float(total[-1])
    bound = total[:-1] + imbalance * np.abs(A[:, :-1]).max(axis=0)
    return bound, float(np.abs(delta).sum()) + imbalance
