"""The problem that every support vector machine solves, and its dual.

    primal   minimise  ½‖w‖² + Σ Cₖ·max(0, ξₖ),   ξₖ = sₖ(tₖ − f(xₖ)),   f(x) = ⟨w, φ(x)⟩ + b
    dual     maximise  Σ tₖβₖ − ½‖Σ βₖφ(xₖ)‖²,    0 ≤ αₖ = sₖβₖ ≤ Cₖ,    Σ βₖ = 0

A classifier has one hinge k per row, with s = t = y = ±1. A regressor has two, with s = ±1 and
t = y ∓ ε. Squaring the hinges lifts the cap on α and takes Σ αₖ²/4Cₖ off the dual. Without the
intercept b, Σβ is free. C = ∞ is the hard margin.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tightfit.core.types import Array


@dataclass(frozen=True)
class Hinges:
    """The loss: hinge k acts on the point `row[k]`, with sign s, target t and cost C > 0."""

    row: Array
    sign: Array
    target: Array
    cost: Array
    squared: bool = False
    intercept: bool = True

    def __len__(self) -> int:
        return len(self.row)

    def take(self, which: Array) -> Self:
        """Some of the hinges, on the same points."""
        return replace(
            self,
            row=self.row[which],
            sign=self.sign[which],
            target=self.target[which],
            cost=self.cost[which],
        )

    @cached_property
    def cap(self) -> Array:
        """The largest value of each α."""
        return np.full(len(self), np.inf) if self.squared else self.cost

    @cached_property
    def centred_target(self) -> Array:
        """t less its mean, where Σβ = 0 makes that free: a large offset would cancel in Σtβ."""
        return self.target - self.target.mean() if self.intercept and len(self) else self.target

    @cached_property
    def hard(self) -> bool:
        """Whether no slack is allowed."""
        return bool(np.isinf(self.cost).any())

    def shortfall(self, f: Array) -> Array:
        """ξ, from f at each hinge. It is negative where a row is beyond its margin."""
        return np.asarray(self.sign * (self.target - f))

    def loss(self, shortfall: Array) -> float:
        """Σ C·max(0, ξ), or with the squares."""
        short = ~(shortfall <= 0)  # so that NaN counts
        slack = shortfall[short]
        return float(self.cost[short] @ (slack * slack if self.squared else slack))

    def dual_gain(self, alpha: Array) -> float:
        """The dual objective of feasible multipliers, all but its −½‖Σβφ‖²."""
        return float((self.sign * self.centred_target) @ alpha) - self.squaring_cost(alpha)

    def squaring_cost(self, alpha: Array) -> float:
        """What squared hinges take off the dual."""
        return float(alpha @ (alpha / (4 * self.cost))) if self.squared else 0.0

    def feasible(self, alpha: Array) -> Array:
        """Any multipliers, clipped to the box, and with the heavier side scaled down to Σβ = 0."""
        alpha = np.where(np.isfinite(alpha), alpha, 0.0).clip(0.0, self.cap)
        if self.intercept:
            positive = self.sign > 0
            up, down = alpha[positive].sum(), alpha[~positive].sum()
            if up != down:
                alpha[positive if up > down else ~positive] *= min(up, down) / max(up, down)
        return alpha

    def place(self, rows: Array, coef: Array) -> Array:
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
        if self.squared:
            shortfall = shortfall - alpha / (2 * self.cost)
        room, used = 1 - alpha / self.cap, alpha / (alpha.max(initial=0.0) or 1.0)
        return {
            "primal_feasibility": float((room * shortfall).max(initial=0.0)),
            "complementary_slackness": float((used * -shortfall).max(initial=0.0)) + 0.0,
        }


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
