"""The loss of a support vector machine, as a list of hinges."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tightfit.core.types import Array
from tightfit.kernel.svm.problem import loops

# In what a gap is relative to, no hinge counts for more than so many typical ones.
_LARGEST_SHARE = 20


@dataclass(frozen=True)
class Hinges:
    """The loss: hinge k acts on the point `row[k]`, with sign s, target t and cost C > 0.

    `squared` is one flag for all hinges, or one for each. `constant` is added to the objective.
    With `edges` these are the hinges of several machines on the same points, and machine m has
    those from edges[m] to edges[m + 1].
    """

    row: Array
    sign: Array
    target: Array
    cost: Array
    squared: Any = False
    intercept: bool = True
    constant: float = 0.0
    edges: Any = None
    classifies: bool = False  # so that the targets need no centring, and their unit is 1

    def __len__(self) -> int:
        return len(self.row)

    def take(self, which: Array) -> Self:
        """The hinges where a mask is true, on the same points."""
        return self._part(which, np.append(0, np.cumsum(which))[self.stretches])

    def machine(self, m: int) -> Self:
        """The hinges of one machine, on the same points."""
        return self if self.n_machines == 1 else self._part(self.stretch(m), None)

    def _part(self, which: Array | slice, edges: Array | None) -> Self:
        parts = {name: getattr(self, name)[which] for name in ("row", "sign", "target", "cost")}
        squared = self.squared[which] if np.ndim(self.squared) else self.squared
        return replace(self, **parts, squared=squared, edges=edges)

    @cached_property
    def stretches(self) -> Array:
        """`edges`, for a single machine too."""
        return np.array([0, len(self)]) if self.edges is None else np.asarray(self.edges)

    @property
    def n_machines(self) -> int:
        return len(self.stretches) - 1

    def stretch(self, m: int) -> slice:
        """Where machine m's hinges lie."""
        return slice(*self.stretches[m : m + 2])

    @cached_property
    def arrays(self) -> loops.HingeArrays:
        """What compiled loops take."""
        squared = np.full(len(self), self.squared)
        return self.row, self.sign, self.target, self.cost, squared, self.stretches

    @cached_property
    def cap(self) -> Array:
        """The largest value of each α."""
        return np.where(self.squared, np.inf, self.cost)

    @property
    def softness(self) -> Array:
        """The dual's curvature along each α, apart from the kernel's: 1/2C if it is squared."""
        return np.asarray(self.squared / (2 * self.cost))

    @cached_property
    def middle(self) -> float:
        """t's median, where Σβ = 0 lets it be taken off t: a large offset would cancel in Σtβ."""
        return _quantile(self.target, 0.5) if self.intercept and not self.classifies else 0.0

    @cached_property
    def hard(self) -> bool:
        """Whether no slack is allowed."""
        return bool(self.cost.max(initial=0.0) == np.inf)

    @cached_property
    def largest_loss(self) -> Array:
        """For each machine, the most that a hinge adds to the scale of the gap.

        The loss is linear, so a wild target, or two heavy rows that contradict each other, add as
        much as they like to the objective. Against that sum any model's gap would look small.
        """
        spread, edges = 1.0, self.stretches
        if not self.classifies:
            apart = np.abs(self.target - self.middle)
            # Where most targets are equal the others give the unit, but they may all be wild.
            spread = _quantile(apart, 0.5) or min(_quantile(apart[apart > 0], 0.5) or 1.0, 1.0)
            spread *= spread if np.all(self.squared) else 1.0
        if self.n_machines == 1 or self.cost.min() == self.cost.max():
            return np.full(self.n_machines, _LARGEST_SHARE * _quantile(self.cost, 0.75) * spread)
        sizes = np.diff(edges)
        order = np.lexsort((self.cost, np.repeat(np.arange(len(sizes)), sizes)))
        quartiles = order[(edges[:-1] + 3 * (sizes - 1) // 4).clip(0, len(self) - 1)]
        return np.asarray(_LARGEST_SHARE * self.cost[quartiles] * spread)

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
        return norm / 2 + losses.sum(), norm / 2 + np.minimum(losses, self.largest_loss[0]).sum()

    def within_reach(self, lengths: Array, values: Any = np.nan) -> Self:
        """A regressor's hinges, with targets that no optimal f can reach moved in.

        ‖w‖ ≤ Σ C‖φ(x)‖ by the dual's box, so |f − b| ≤ R = ‖w‖·max‖φ‖; and b is a weighted median
        of t − ⟨w, φ⟩. So f lies within 2R of t's median. Beyond that each hinge is linear in f,
        and moving its target changes the objective by a constant, which is kept apart so that it
        costs no digits. The range also takes in `values`, those of a model that is to be judged.
        """
        # Each row has two hinges, so this is 4R, which leaves room for rounding.
        reach = 2 * (self.cost @ lengths[self.row]) * lengths.max()
        if self.target.max() - self.target.min() <= reach:
            return self
        middle = 0.5 + np.array([-1e-9, 1e-9])
        low, high = np.quantile(self.target, middle, weights=self.cost, method="inverted_cdf")
        low, high = np.fmin(low - reach, np.min(values)), np.fmax(high + reach, np.max(values))
        target = self.target.clip(low, high)
        constant = float(self.losses(self.shortfall(target)).sum())
        return replace(self, target=target, constant=constant) if constant else self

    def feasible(self, alpha: Array) -> tuple[Array, Array]:
        """Any multipliers, clipped to the box, and with the heavier side scaled down to Σβ = 0.

        With them comes each machine's gain: a lower bound on their dual, but for its −½‖Σβφ‖².
        """
        alpha, gains = np.array(alpha, np.float64), np.empty(self.n_machines)
        loops.make_feasible(self.arrays, bool(self.intercept), self.middle, alpha, gains)
        return alpha, gains

    def multipliers(self, rows: Array, coef: Array) -> Array:
        """α for signed coefficients on the points `rows`. What no hinge can carry is left out."""
        n_sides = 2 * (max(self.row.max(initial=0), rows.max(initial=0)) + 1)
        known = rows >= 0
        amounts = np.bincount((2 * rows + (coef > 0))[known], np.abs(coef[known]), n_sides)
        side = 2 * self.row + (self.sign > 0)
        return share_out(amounts, side, self.cap, priority=self.sign * self.target)


def _quantile(values: Array, share: float) -> float:
    """The lower quantile; `np.quantile` takes ten times as long on the few rows of a class pair."""
    # Sorting is vectorised, and beats `np.partition` where many values are equal.
    return float(np.sort(values)[int(share * (len(values) - 1))]) if len(values) else 0.0


def share_out(
    amounts: Array, group: Array, capacity: Array, priority: Array | None = None
) -> Array:
    """Pour each group's amount into its members, filling one before the next.

    Members of higher `priority`, and then earlier ones, come first.
    """
    wanted = amounts[group]
    shares: Array = np.minimum(wanted, capacity)
    members = np.bincount(group)
    if members.max(initial=0) < 2:
        return shares
    crowded = np.flatnonzero((members[group] > 1) & (wanted > 0))
    if priority is not None:
        crowded = crowded[np.argsort(-priority[crowded], kind="stable")]
    poured = np.empty(len(crowded))
    loops.pour(amounts.astype(np.float64), group[crowded], capacity[crowded], poured)
    shares[crowded] = poured
    return shares
