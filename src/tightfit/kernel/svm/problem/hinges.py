"""The problem that every support vector machine solves, and its dual.

    primal   minimise  ½‖w‖² + Σ Cₖ·max(0, ξₖ),   ξₖ = sₖ(tₖ − f(xₖ)),   f(x) = ⟨w, φ(x)⟩ + b
    dual     maximise  Σ tₖβₖ − ½‖Σ βₖφ(xₖ)‖²,    0 ≤ αₖ = sₖβₖ ≤ Cₖ,    Σ βₖ = 0

A classifier has one hinge k per row, with s = t = y = ±1. A regressor has two, with s = ±1 and
t = y ∓ ε. Squaring a hinge lifts the cap on its α and takes αₖ²/4Cₖ off the dual. Without the
intercept b, Σβ is free. C = ∞ is the hard margin.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tightfit.core.types import Array

# In what a gap is relative to, no hinge counts for more than so many typical ones.
_LARGEST_SHARE = 20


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
        spread = _quantile(np.abs(self.centred_target), 0.5) or 1.0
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
