"""Regions that hold every exact optimum of a part. Each is proven, whatever point it surrounds.

θ̂ is that point, θ* any optimum, Δ = θ* − θ̂, and P the objective, so that P(θ*) ≤ P(θ̂). Adding one
number to the scores of all classes changes no loss, so those scores are taken less their mean.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.row_blocks import dense
from tightfit.optimum.balls import Ball, root
from tightfit.optimum.features import LinearRows, kernel_lengths, kernel_times
from tightfit.optimum.losses import CountLoss, DistanceLoss, SoftmaxLoss
from tightfit.optimum.refinement import refine, refit_kernel
from tightfit.optimum.statement import Subproblem
from tightfit.proof.rounding import sum_error

# The most unknowns, and rows times their square, for which the Hessian is formed.
_WIDEST, _MOST_WORK = 2000, 1e11


@dataclass(frozen=True)
class Region:
    """Δ is such that |a·Δₖ| ≤ radius·‖a‖ₖ + level, for every row a and output k.

    ‖a‖ₖ² is Σ weightⱼ·aⱼ². With a `basis` it is instead ‖a[columns]·basis[:, k]‖², and Δ is zero in
    the other columns. `level` is a free intercept's own part. For a kernel, `theta` holds the
    coefficients of the rows and then the intercept, and ‖a‖² is weight·k(a, a).
    """

    theta: Ball
    radius: Any
    weights: Any = None
    level: Any = 0.0
    basis: Any = None
    columns: Any = None

    def reach(self, rows: LinearRows) -> Array:
        """At least |a·Δ|, for each row and output."""
        if self.basis is None:
            return (Ball(rows.lengths(self.weights)) * Ball(self.radius) + Ball(self.level)).high
        outputs, lengths = self.basis.mid.shape[1], []
        T = centred(self.basis)
        squares = [T[:, k] @ T[:, k].T for k in range(outputs * (outputs > 1))]
        for _, block in rows.blocks(self.columns, len(self.columns)):
            each = [root((Ball(block) @ S * Ball.rounded(dense(block))).sum(1)) for S in squares]
            lengths.append(np.column_stack(each or [(Ball(block) @ T[:, 0]).norm()]))
        return (Ball(np.vstack(lengths)) * Ball(self.radius)).high

    def spread(self) -> Array:
        """At least |Δ|, entry by entry."""
        if self.basis is None:
            each = (Ball(root(Ball(self.weights))) * self.radius).high[:, None]
            return np.asarray(np.where(self.weights[:, None] > 0, each, self.level))
        found = np.zeros(self.theta.mid.shape)
        found[self.columns] = (Ball(self.basis.norm()) * self.radius).high
        return found


def centred(scores: Ball) -> Ball:
    """Less the mean along the second axis, if there are several outputs."""
    count = scores.mid.shape[1]
    return scores if count == 1 else scores - (scores.sum(1) * Ball.rounded(1 / count))[:, None]


def enclose_kernel(part: Subproblem) -> Region:
    """With ŵ = −Σ uᵢφ(xᵢ) / l2, the slope in w that goes with u is exactly zero."""
    assert isinstance(part.loss, DistanceLoss)
    assert part.terms.kernel
    cost, (u, intercept) = Ball.rounded(part.cost, 5), refit_kernel(part, 1e-12)
    u, used = part.loss.feasible(u, cost.low), np.flatnonzero(u)
    for last in (False, True):
        theta = Ball.rounded(np.append(-u / part.strength, intercept * part.free)[:, None])
        f = kernel_times(part.terms.kernel, part.X, part.X[used], theta[used])
        z, weight = f + theta[-1], Ball.rounded(1 / part.strength).high
        least = (z * part.loss.y).low.min()
        if part.terms.loss != "hard_margin" or not 0 < least < 1 or last:
            break
        # Slack would be charged at the large cost that stands for infinity.
        factor = 2 / least - 1
        u, intercept = part.loss.feasible(u * factor, cost.low), intercept * factor
    objective = (cost * part.loss.most(z) - f * u * 0.5).sum()[0].high
    lengths = (Ball(kernel_lengths(part.terms.kernel, part.X)) * root(Ball(weight))).high
    slack = Ball(part.loss.slack(z, u, cost)).sum()[0]
    radius, level = _by_convexity(part, z, Ball(u), slack, 0.0, lengths, objective)
    return Region(theta, radius, weight, level)


def enclose_linear(part: Subproblem) -> tuple[Region, Array, Array]:
    """The region, and the entries that are proven to be at least zero, and at most zero."""
    theta, u, _ = refine(part)
    point = _Point(part, theta if np.isfinite(theta).all() else np.zeros_like(theta))
    found = point.by_curvature(damped=False) if part.loss.smooth else None
    if not found and part.loss.smooth and part.l1.any():
        found = point.by_curvature(damped=True)
    region, reach = found or (point.by_penalty(u), None)
    return region, *point.signs(region.reach(part.rows) if reach is None else reach)


class _Point:
    """θ̂ with its scores and objective."""

    def __init__(self, part: Subproblem, theta: Array) -> None:
        self.part, self.theta, self.objective = part, theta, part.objective(theta)
        self.cost, self.l1, self.l2 = (Ball.rounded(x, 5) for x in (part.cost, part.l1, part.l2))
        self.z = part.rows.times(Ball(theta)) + part.terms.level
        self.u = self.cost * part.loss.slopes(self.z)

    def gradient(self, u: Ball) -> Ball:
        """Aᵀu plus the subgradient of the penalty at θ̂ that leaves least of it."""
        smooth = self.part.rows.transposed_times(u) + self.l2 * self.theta
        g, at_zero = smooth + self.l1 * np.sign(self.theta), self.theta == 0
        above = np.where(self.part.positive, 0, (smooth - self.l1).high)
        left = np.maximum(np.maximum((-smooth - self.l1).high, above), 0)
        return Ball(np.where(at_zero, 0, g.mid), np.where(at_zero, left, g.radius))

    def signs(self, reach: Array) -> tuple[Array, Array]:
        """Safe screening. θ*ⱼ > 0 needs −∂loss/∂θⱼ ≥ l1 there, and θ*ⱼ < 0 needs it ≤ −l1."""
        if not (self.part.l1.any() or self.part.positive.any()):
            return np.array(False), np.array(False)
        u = self.cost * self.part.loss.slopes(self.z + Ball(0.0, reach))
        negative_gradient = -self.part.rows.transposed_times(u)
        low, high = negative_gradient.low, negative_gradient.high
        return self.part.positive | (low > -self.l1.low), high < self.l1.low

    def by_penalty(self, multipliers: Array) -> Region:
        """From the penalty alone, which every coefficient then needs."""
        part, slack, u = self.part, Ball(0.0), self.u
        charged = np.arange(len(self.theta)) < len(self.theta) - part.free
        strong = (part.l2[charged] > 0).all()
        metric = (self.l2 if strong else self.l1 * self.l1).inverse().high[:, 0]
        weights = np.where(charged, metric, 0)
        lengths = part.rows.lengths(weights)
        if not strong:
            # Σ l1·|θ| ≤ P(θ̂) at both points, and a Euclidean length is at most that sum.
            radius = 2 * self.objective
            level = _level(part, self.z, (Ball(lengths) * radius).high, self.objective)
            return Region(Ball(self.theta), radius, weights, level)
        if isinstance(part.loss, DistanceLoss):
            u = Ball(part.loss.feasible(multipliers, self.cost.low))
            slack = Ball(part.loss.slack(self.z, u.mid, self.cost)).sum()[0]
        g = Ball(self.gradient(u).size[charged])
        slope = root((g * g * weights[charged, None]).reshape(-1).sum())
        radius, level = _by_convexity(part, self.z, u, slack, slope, lengths, self.objective)
        return Region(Ball(self.theta), radius, weights, level)

    def by_curvature(self, *, damped: bool) -> tuple[Region, Array] | None:
        """A region from the Hessian of the entries that may not be zero, and its `reach`.

        The problem is first solved over those entries alone. If screening then shows that every
        other entry would stay at zero, that optimum is the whole problem's. A smooth convex loss
        has the same gradient at all optima, so those entries are zero in every one.
        """
        part, g = self.part, self.gradient(self.u)
        reach = np.full((len(part.cost), 1), 1e-6)
        kept = (self.theta != 0) | (part.l1 + part.positive == 0)
        kept |= ~np.logical_and(*self.signs(0 * reach))
        kept[-1] |= not kept.any()
        for _ in range(5):
            size = kept.any(axis=1).sum() * kept.shape[1]
            if size > _WIDEST or (len(reach) * size**2 > _MOST_WORK and part.l2.any()):
                return None
            if (region := self._ellipsoid(kept, reach, g, damped)) is None:
                return None
            found = region.reach(part.rows).max(axis=1, keepdims=True)
            settled = kept.all() or (kept | np.logical_and(*self.signs(found)))
            if (found < reach).all() and np.all(settled):
                return region, found
            reach, kept = np.maximum(reach, 2 * found), kept | ~np.asarray(settled)
        return None

    def _ellipsoid(self, kept: Array, reach: Array, g: Ball, damped: bool) -> Region | None:
        """A region for the points with P ≤ P(θ̂) that move no score by more than `reach`.

        There P(θ̂ + Δ) ≥ P(θ̂) + g·Δ + ΔᵀHΔ/2, with H the least Hessian. Add to H the matrix
        ε·diag(l1²), which makes up for dependent columns, and adds at most ε·(2P(θ̂))²/2 = E. If
        TᵀHT is within ½ of the identity, Δ = Tη has ‖η‖²/4 ≤ γ‖η‖ + E, where γ = ‖Tᵀg‖. The points
        with P ≤ P(θ̂) form a convex set, so if these stay short of `reach`, there are no others.
        """
        part, columns = self.part, np.flatnonzero(kept.any(axis=1))
        outputs, at = kept.shape[1], np.flatnonzero(kept[columns])
        d, q = part.loss.least_curvature(self.z, reach)
        H = part.rows.hessian(columns, self.cost, d, q)
        if outputs > 1:
            # Where a column has no penalty, take the optimum whose Δ sums to zero over the classes.
            unit = H.mid.diagonal()[::outputs] * (part.l1 + part.l2 == 0)[columns, 0]
            H = H + np.kron(np.diag(unit.clip(min=0)), np.ones((outputs, outputs)))
        H, g, column = H[np.ix_(at, at)], g[kept], columns[at // outputs]
        l1, l2, size = self.l1[column, 0], self.l2[column, 0], Ball(2 * self.objective)
        least = np.sum(g.size / np.where(l1.mid > 0, l1.mid, np.inf)) / size.mid + 1e-40
        for epsilon in least * 100.0 ** np.arange(12) if damped else [0.0]:
            added = l2 + l1 * l1 * epsilon
            whole = H + added[:, None] * np.eye(len(at))
            T = _inverse_root(whole.mid)
            Q = T.T @ (whole @ T)
            # Forming H squared the condition number. Taking the rows into the basis first does not.
            for again in range(2 * (outputs == 1 and not part.l1.any())):
                if _is_near_identity(Q):
                    break
                T = T @ _inverse_root(Q.mid) if again else T
                Q = part.rows.hessian(columns, self.cost, d, q, T) + T.T @ (added[:, None] * T)
            if _is_near_identity(Q):
                gamma = Ball((T.T @ g[:, None]).norm(0)[0])
                basis = np.zeros((kept[columns].size, len(at)))
                radius = gamma * 2.0 + root(gamma * gamma * 4.0 + size * size * (2 * epsilon))
                basis[at] = T
                shaped = Ball(basis.reshape(len(columns), outputs, -1))
                return Region(Ball(self.theta), radius.high, basis=shaped, columns=columns)
        return None


def _inverse_root(H: Array) -> Array:
    """A guess at a T with TᵀHT = I."""
    scale = 1 / np.sqrt(H.diagonal())
    values, vectors = np.linalg.eigh(np.nan_to_num(H * scale * scale[:, None], posinf=0, neginf=0))
    return np.asarray(scale[:, None] * vectors / np.sqrt(np.maximum(values, 1e-15)))


def _is_near_identity(Q: Ball) -> bool:
    """No eigenvalue of a matrix exceeds its largest sum of absolute values along a row."""
    return bool(Ball((Q - np.eye(len(Q.mid))).size).sum(1).high.max() < 0.5)


def _by_convexity(
    part: Subproblem, z: Ball, u: Ball, slack: Ball, slope: Any, lengths: Array, objective: Any
) -> tuple[Any, Any]:
    """(r, t), with Σ l2·Δ² ≤ r², and a free intercept's |Δ| ≤ t.

    Each row has c·loss(z*) ≥ c·loss(ẑ) + u·(z* − ẑ) − slack, and the penalty is strongly convex.
    Adding up, r²/2 ≤ slope·r + slack + |Σu|·t, where `slope` is the length of the gradient that
    goes with u. So each of r and t bounds the other, starting from Σ l2·θ²/2 ≤ P(θ̂) at both points.
    """
    if part.terms.loss == "hard_margin" and not 2 * objective < 0.99 * part.cost.min():
        return np.inf, np.inf  # Σα ≤ 2P, and only below the cost is this the hard margin's optimum
    radius, drift = 2 * root(Ball(2 * objective)), Ball(u.sum(0).size).sum() * float(part.free)
    for _ in range(12):
        level = _level(part, z, (Ball(lengths) * radius).high, objective)
        closer = (Ball(root(Ball(slope) * slope + (slack + drift * level) * 2.0)) + slope).high
        if not closer < radius / 1.5:
            break
        radius = closer
    return radius, level


def _level(part: Subproblem, z: Ball, reach: Array, objective: Any) -> Any:
    """A bound t on a free intercept's |Δ|, if the coefficients move no score by more than `reach`.

    At an optimum the rows' slopes add up to zero, and each rises with its score. So if they add up
    to more than zero at ẑ − reach + t, then Δ < t. The other side is alike.
    """
    cost, loss, found = Ball.rounded(part.cost, 5), part.loss, []
    if not part.free:
        return 0.0
    if isinstance(loss, SoftmaxLoss):
        return _softmax_level(loss, cost, z, reach, objective)
    for side in (1.0, -1.0):
        start, low, high = z - reach * side, -2048, 2048
        while high - low > 1:  # a guess, as a power of 2^¼
            middle = (low + high) // 2
            at = start.mid - loss.origin + side * (2 ** (middle / 4) - 2 * start.radius)
            u = side * part.cost * loss.derivatives(at)[0]
            short = u.sum() <= sum_error(200) * np.abs(u).sum() and u.sum() < np.inf
            low, high = (middle, high) if short else (low, middle)
        tries = (2 ** (high / 4) * factor for factor in (1, 2, 16, 1024))
        sums = (
            (t, (cost * loss.slopes(_lowered(loss, start + side * t, side))).sum()) for t in tries
        )
        found.append(next((t for t, total in sums if (total * side).low > 0), np.inf))
    return max(found)


def _lowered(loss: Any, z: Ball, side: float) -> Ball:
    """Lower scores give a lower bound too, and keep exp from overflowing."""
    return Ball(z.low.clip(max=100)) if side > 0 and isinstance(loss, CountLoss) else z


def _softmax_level(loss: SoftmaxLoss, cost: Ball, z: Ball, reach: Array, objective: Any) -> Any:
    """Let the intercepts' Δ be largest for class k and least for m, and t their difference.

    Each row of class m loses at least c·(t − 2·reach + ẑₖ − ẑₘ), and all of them at most P(θ̂).
    Also p*ₖ ≥ exp(−2·reach)·p̂ₖ·(1 + p̂ₘ·(1 − exp(−t))), and at an optimum Σ c·p*ₖ = Σ c·yₖ. That
    bounds 1 − exp(−t) by some x, and then t ≤ 2x if x ≤ ½.
    """
    apart = Ball(z.high.max(axis=1)) - z.low.min(axis=1) + 2 * reach[:, 0]
    by_class = cost * loss.y
    crude = (((by_class * apart[:, None]).sum() + objective) * by_class.sum().inverse()).high.max()
    p = loss.probabilities(z)
    least = cost * p * Ball(-2 * reach).exp()
    x = ((by_class - least).sum()[:, None] * (least.T @ p).inverse()).high
    worst = x[~np.eye(len(x), dtype=bool)].max()
    return min(crude, 2 * worst) if 0 <= worst <= 0.5 else crude
