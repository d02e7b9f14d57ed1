"""Stochastic gradient descent, and dual coordinate ascent, which finds the bound's multipliers."""

import math
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.linear.row_steps import add_row, prefetch_rows, row_product, shuffle
from tightfit.linear.sgd.problem import LossShape
from tightfit.numerics.flat_rows import FlatRows

RATES = ("constant", "optimal", "invscaling", "adaptive", "pa1", "pa2")
_OPTIMAL, _INVSCALING, _ADAPTIVE, _PA1, _PA2 = range(1, 6)
# Positions in the figures that a run carries from one epoch to the next.
STEP, RATE, BEST, STALLS, OWED = range(5)


class StepPlan(NamedTuple):
    """`bias` is the intercept's share of a step. Steps from `average` on are averaged."""

    kind: int
    alpha: float
    power: float
    l1: float
    l2: float
    bias: float
    average: float
    shuffle: bool
    tol: float
    patience: int


@jit(allocates=False)
def descend(
    rows: FlatRows, y: Array, weight: Array, shape: LossShape, plan: StepPlan, run: Any, count: int
) -> int:
    """Up to `count` epochs; fewer if the objective stalls. Returns how many.

    `run` is (θ, the sum of the θ to average, the L1 penalty paid, figures, order, random bits).
    """
    compile_small()
    theta, figures = run[0], run[3]
    for done in range(count):
        if plan.shuffle:
            shuffle(run[4], run[5])
        objective = _epoch(rows, y, weight, shape, plan, run)
        for j in range(len(theta) - 1):
            objective += (plan.l1 + plan.l2 / 2 * abs(theta[j])) * abs(theta[j])
        if not math.isfinite(objective) or has_stalled(objective, plan, figures):
            figures[STALLS] = np.inf
            return done + 1
    return count


@jit(allocates=False)
def has_stalled(value: float, plan: StepPlan, figures: Array) -> bool:
    """Whether too many epochs have failed to lower `value`. An adaptive rate falls first."""
    figures[STALLS] = figures[STALLS] + 1 if value > figures[BEST] - plan.tol else 0
    figures[BEST] = min(figures[BEST], value)
    if figures[STALLS] >= plan.patience and plan.kind == _ADAPTIVE and figures[RATE] > 1e-6:
        figures[RATE], figures[STALLS] = figures[RATE] / 5, 0
    return bool(figures[STALLS] >= plan.patience)


@jit(internal=True, allocates=False)
def _epoch(
    rows: FlatRows, y: Array, weight: Array, shape: LossShape, plan: StepPlan, run: Any
) -> float:
    """So that a step costs one row, w = scale·θ, and all w add up to `total` + `pending`·θ."""
    theta, total, figures, order = run[0], run[1], run[3], run[4]
    scale, pending, objective, mass, d = 1.0, 0.0, 0.0, 0.0, len(theta) - 1
    for place in range(len(order)):
        prefetch_rows(rows, order, place)
        i = order[place]
        product, _, length = row_product(rows, i, theta)
        u, loss = _slope(shape, y[i], scale * product + theta[d])
        objective, mass = objective + weight[i] * loss, mass + weight[i]
        rate = _rate(plan, figures)
        step = rate * weight[i] * u
        if plan.kind >= _PA1 and u and length:
            size = min(rate, loss / length) if plan.kind == _PA1 else loss / (length + 0.5 / rate)
            step = math.copysign(size * weight[i], u)
        elif shape.cap == np.inf and rate * weight[i] * (length + plan.bias) > 2 * shape.kappa:
            # Such a step would leave the row worse off, and errors would grow without end.
            step = shape.kappa * u / (length + plan.bias)
        scale *= max(0.0, 1 - rate * plan.l2)
        if scale < 1e-4:
            _settle(theta, total, scale, pending)
            scale, pending = 1.0, 0.0
        if step:
            add_row(rows, i, step / scale, theta)
            theta[d] += step * plan.bias
        if step and pending:
            add_row(rows, i, -pending * step / scale, total)
        if plan.l1:
            figures[OWED] += rate * plan.l1
            _truncate(rows, i, figures[OWED], scale, pending, run)
        if figures[STEP] >= plan.average:
            pending, total[d] = pending + scale, total[d] + theta[d]
        figures[STEP] += 1
    _settle(theta, total, scale, pending)
    return objective / mass


@jit(internal=True, allocates=False, inline=True)
def _rate(plan: StepPlan, figures: Array) -> Any:
    if plan.kind == _OPTIMAL:
        # Bottou's schedule, whose first rate suits weights of a typical size.
        return 1 / (1 / figures[RATE] + plan.alpha * (figures[STEP] - 1))
    if plan.kind != _INVSCALING:
        return figures[RATE]
    if plan.power == 0.25:
        return figures[RATE] / math.sqrt(math.sqrt(figures[STEP]))
    return figures[RATE] / figures[STEP] ** plan.power


@jit(internal=True, allocates=False)
def _settle(theta: Array, total: Array, scale: float, pending: float) -> None:
    for j in range(len(theta) - 1):
        total[j] += pending * theta[j]
        theta[j] *= scale


@jit(internal=True, allocates=False)
def _truncate(rows: FlatRows, i: int, owed: float, scale: float, pending: float, run: Any) -> None:
    """Tsuruoka's cumulative L1 penalty: each weight of the row pays what it owes, down to zero."""
    compile_small()
    (_, columns, starts), theta, total, paid = rows, run[0], run[1], run[2]
    for at in range(starts[i], starts[i + 1]):
        j = np.int64(columns[at]) if len(columns) else at - starts[i]
        old, sign = theta[j], 1.0 if theta[j] > 0 else -1.0
        theta[j] = sign * max(0.0, abs(old) - (owed + sign * paid[j]) / scale) if old else 0.0
        paid[j] += scale * (theta[j] - old)
        total[j] -= pending * (theta[j] - old)


@jit(allocates=False)
def ascend(
    rows: FlatRows, y: Array, reach: Array, shape: LossShape, bias: float, run: Any, count: int
) -> None:
    """Epochs of exact steps in one multiplier. θ = Σ reachᵢ·uᵢ·(xᵢ, bias) follows them."""
    theta, u, order, random = run
    d = len(theta) - 1
    for _ in range(count):
        shuffle(order, random)
        imbalance = 0.0
        for place in range(len(order)):
            prefetch_rows(rows, order, place)
            i = order[place]
            product, _, length = row_product(rows, i, theta)
            stiffness = reach[i] * (length + bias)
            pull = shape.margin * y[i] - product - theta[d] + stiffness * u[i]
            change = _multiplier(shape, y[i], pull, shape.kappa + stiffness) - u[i]
            if change:
                u[i] += change
                add_row(rows, i, reach[i] * change, theta)
                theta[d] += reach[i] * change * bias
            imbalance += reach[i] * u[i] * bias
        # The method of multipliers, for the intercept's constraint.
        theta[d] += imbalance / 2


@jit(internal=True, allocates=False, inline=True)
def _multiplier(shape: LossShape, y: float, residual: float, kappa: float) -> float:
    """The u that maximises u·residual − ε|u| − κu²/2."""
    sign = y if shape.one_sided else math.copysign(1.0, residual)
    excess = sign * residual - shape.epsilon
    if excess > 0 or (excess == 0 and shape.one_sided and not kappa):
        return sign * (min(excess / kappa, shape.cap) if kappa else shape.cap)
    return 0.0


@jit(internal=True, allocates=False, inline=True)
def _slope(shape: LossShape, y: float, score: float) -> tuple[float, float]:
    """Minus the loss's derivative, and the loss."""
    if shape.is_log:
        odds = math.exp(-abs(score))
        loss = math.log1p(odds) - min(y * score, 0)
        return y * (odds if y * score > 0 else 1.0) / (1 + odds), loss
    u = _multiplier(shape, y, shape.margin * y - score, shape.kappa)
    return u, u * (shape.margin * y - score - shape.kappa * u / 2) - shape.epsilon * abs(u)
