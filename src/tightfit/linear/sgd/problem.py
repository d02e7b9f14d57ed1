"""The objective of stochastic gradient descent, for each output, and a bound on its optimum.

    P(w, b) = Σ cᵢ·loss(xᵢ·w + b) + l1·‖w‖₁ + l2·‖w‖²/2,    with Σ cᵢ = 1

Every loss but the log loss is the largest u·(t − score) − ε|u| − κu²/2 for u in an interval around
zero. So for any such uᵢ, with V = Σ cᵢuᵢxᵢ and with Σ cᵢuᵢ = 0 if there is an intercept,

    P* ≥ Σ cᵢ(uᵢtᵢ − ε|uᵢ| − κuᵢ²/2) − Σ (|Vⱼ| − l1)₊² / 2·l2
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tightfit.core.types import Array
from tightfit.numerics.design import Design
from tightfit.numerics.losses import LogLoss
from tightfit.proof.rounding import EPS, TINY, sum_error

# In what a gap is relative to, no row's weight, or its loss if that grows linearly with y, counts
# for more than so many typical ones.
_HEAVIEST, _LARGEST_LOSS = 100, 20


class LossShape(NamedTuple):
    """|u| ≤ `cap`. A `one_sided` u has the sign of y, which is ±1. t is y times `margin`."""

    kappa: float
    cap: float
    one_sided: bool
    epsilon: float = 0.0
    margin: float = 1.0
    is_log: bool = False


def loss_shapes(epsilon: float) -> dict[str, LossShape]:
    return {
        "squared_error": LossShape(1.0, np.inf, False),
        "huber": LossShape(1.0, epsilon, False),
        "epsilon_insensitive": LossShape(0.0, 1.0, False, epsilon),
        "squared_epsilon_insensitive": LossShape(0.5, np.inf, False, epsilon),
        "hinge": LossShape(0.0, 1.0, True),
        "squared_hinge": LossShape(0.5, np.inf, True),
        "modified_huber": LossShape(0.5, 4.0, True),
        "perceptron": LossShape(0.0, 1.0, True, margin=0.0),
        "log_loss": LossShape(0.0, 1.0, True, is_log=True),
    }


class DescentValue(NamedTuple):
    """Each output's P, a bound on its error, the part that a gap is relative to, and its scores."""

    primal: Array
    error: Array
    scale: Array
    scores: Array

    @property
    def most(self) -> Array:
        return np.asarray(np.fmin(self.primal + self.error, np.inf))


@dataclass(frozen=True)
class DescentProblem:
    """`Y` has a column for each output. The design's weights are the cᵢ."""

    design: Design
    Y: Array
    shape: LossShape
    l1: float
    l2: float

    def objective(self, coef: Array, intercept: Array) -> DescentValue:
        design, (kappa, cap, one_sided, epsilon, margin, is_log) = self.design, self.shape
        scores = design.plain_scores(coef) + intercept
        if is_log:
            losses = LogLoss().at(self.Y.ravel() > 0, scores.reshape(-1, 1)).value
            losses, slopes, excess = losses.reshape(scores.shape), np.ones(len(coef)), self.Y
        else:
            excess = margin - self.Y * scores if one_sided else np.abs(self.Y - scores) - epsilon
            np.maximum(excess, 0.0, out=excess)
            u = np.minimum(excess / kappa, cap) if kappa else cap
            losses = u * (excess - kappa / 2 * u) if kappa else excess
            slopes = design.weight @ u if kappa else np.full(len(coef), cap)
        penalty = ((self.l1 + self.l2 / 2 * abs(coef)) * abs(coef)).sum(axis=1)
        value = design.weight @ losses + penalty
        if not value.all():
            # An objective that has underflowed is not a perfect fit.
            charged = excess.any(axis=0) | (coef.any(axis=1) & (self.l1 + self.l2 > 0))
            value = np.maximum(value, TINY * charged)
        off = 2 * design.score_sizes(coef, intercept, precise=False)[0] + EPS * (1 + epsilon)
        error = off * (slopes + 2 * off) + sum_error(design.n_rows + design.width + 8) * value
        allowed = design.intercept | (intercept == 0)
        scale = penalty + self._capped_loss(losses)
        return DescentValue(np.where(allowed, value, np.inf), error, scale, scores)

    def _capped_loss(self, losses: Array) -> Array:
        """The loss that a gap is relative to.

        A wild target, or two heavy rows that contradict each other, add as much as they like to the
        objective. Against that sum any model's gap would look small.
        """
        weight, shape = self.design.weight, self.shape
        if self.design.weights_vary:
            weight = np.minimum(weight, _HEAVIEST * np.exp(np.log(weight).mean()))
        if shape.cap < np.inf and not shape.one_sided:
            apart = np.abs(self.Y[:, 0] - _lower_median(self.Y[:, 0]))
            # Where most targets are equal the others give the unit, but they may all be wild.
            spread = _lower_median(apart) or min(_lower_median(apart[apart > 0]) or 1.0, 1.0)
            losses = np.minimum(losses, _LARGEST_LOSS * shape.cap * spread)
        return np.asarray(weight @ losses)

    def lower_bound(self, u: Array) -> Array:
        """For each output, from untrusted multipliers, which are made feasible and then shrunk."""
        design, (kappa, cap, one_sided, epsilon, margin, _) = self.design, self.shape
        c, d = design.weight, design.n_features
        u = np.clip(u * self.Y, 0.0, cap) * self.Y if one_sided else np.clip(u, -cap, cap)
        if design.intercept:
            above, below = c @ np.maximum(u, 0.0), c @ np.maximum(-u, 0.0)
            u *= np.where(u > 0, np.fmin(below / above, 1.0), np.fmin(above / below, 1.0))
        # Shrinking one sign's u by a further share below this makes their sum exactly zero.
        share, mass = 8 * sum_error(design.n_rows + d + 8), c @ np.abs(u)
        V = np.abs(design.rounded(design.plain_sums(c[:, None] * u)))
        V += design.transposed_error(mass, precise=False) + share * design.reach[:, None] * mass
        V = (V * design.scales[:, None])[:d] * (1 + share)
        terms = u * self.Y
        linear = margin * (c @ terms - share * (c @ np.abs(terms))) - epsilon * mass * (1 + share)
        quadratic, largest = kappa / 2 * (c @ u**2), 1.0
        if self.l2:
            quadratic += (np.maximum(V - self.l1, 0.0) ** 2).sum(axis=0) / (2 * self.l2)
        else:
            largest = np.fmin(self.l1 / V.max(axis=0), 1.0)
        # At s·u the bound is at least s·linear − s²·quadratic.
        quadratic *= 1 + share
        s = np.fmax(np.fmin(linear / (2 * quadratic), largest), 0.0)
        return np.asarray(np.fmax(s * (linear - s * quadratic) * (1 - share), 0.0))


def _lower_median(values: Array) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2]) if len(values) else 0.0
