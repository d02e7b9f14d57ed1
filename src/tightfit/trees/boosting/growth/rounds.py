"""What happens between two trees: scores, derivatives, the sample of rows, and their scale."""

import math
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.histograms import ROUNDER, ROUNDER_BITS
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.compile.random import STRIDE, mix
from tightfit.core.types import Array
from tightfit.trees.boosting.growth.derivatives import (
    absolute_sums,
    differentiate,
    row_losses,
    softmax,
    weighted_sum,
)
from tightfit.trees.boosting.growth.rows import partition
from tightfit.trees.boosting.growth.splitter import CATEGORY_SUPPORT
from tightfit.trees.boosting.growth.state import STRIPE, SUM_BITS, RowPartition, ScoredRows
from tightfit.trees.boosting.problem import MULTICLASS, SQUARED

# A step in log-odds or in a log mean that is always taken as it is.
_SAFE_STEP = 3.0
_U = np.uint64


@jit(internal=True, allocates=False)
def update_scores(
    rows: ScoredRows, parts: RowPartition, nodes: Array, plan: Any, share: int, rare: Any
) -> None:
    """Add the last tree to the scores of the share's rows, and differentiate the loss there."""
    output = plan.n_trees % len(rows.scores)
    moved = rows.scores[output - 1]
    _add_steps(parts.order[share], parts.bounds[share], nodes[: plan.n_nodes], moved)
    for first in range(share * STRIPE, len(rows.y), plan.n_shares * STRIPE):
        y, weight = rows.y[first : first + STRIPE], rows.weight[first % len(rows.weight) :]
        scores, out = rows.scores[0][first:], rows.derivatives[2 * first :]
        n_training, parameter = max(0, min(plan.n_training - first, STRIPE)), plan.parameter
        totals = rows.totals[first // STRIPE]
        if plan.kind == MULTICLASS:
            if output == 0:
                softmax(y, rows.scores, first, rows.probabilities, out)
            scores, parameter = rows.probabilities[output][first:], float(output)
        elif plan.scored:
            row_losses(plan.kind, parameter, plan.unit, y, scores, out, rare)
        if plan.scored and output == 0:
            totals[2] = weighted_sum(out[:n_training], weight)
            totals[3] = weighted_sum(out[n_training : len(y)], weight[n_training:])
        differentiate(plan.kind, parameter, y[:n_training], scores, weight, out, rare)
        for i in range(n_training * plan.first_order):
            out[_U(2 * i + 1)] = weight[i]
        totals[0], totals[1] = absolute_sums(out[: 2 * n_training])


@jit(internal=True, allocates=False)
def _add_steps(order: Array, bounds: Array, nodes: Array, scores: Array) -> None:
    """Add each leaf's step to the scores of its rows, the passive ones too."""
    compile_small()
    for node in range(len(nodes)):
        own, step = order[nodes[node].depth & 1], nodes[node].step
        for side in range(0, 4 * (nodes[node].left == 0), 2):
            for i in range(bounds[node, side], bounds[node, side + 1]):
                scores[own[_U(i)]] += step


@jit(allocates=False)
def set_scales(plan: Any, gradients: float, hessians: float) -> bool:
    """Choose the integer units, given the derivatives' absolute sums. False if those overflowed."""
    compile_small()
    # The odd factor keeps a sum of 1.0 off the boundary between two scales.
    room = SUM_BITS - math.frexp(gradients * 1.0123)[1]
    plan.gradient_scale = math.ldexp(1.0, min(room, 1000))
    room = min(SUM_BITS, 62 - plan.count_bits) - math.frexp(hessians * 1.0123)[1]
    plan.hessian_scale = scale = math.ldexp(1.0, min(room, 1000))
    plan.l2 = plan.penalty * scale if plan.penalty * scale < 1e100 else 1e100
    plan.min_hessian = plan.least_hessian * scale
    plan.smoothing = CATEGORY_SUPPORT * plan.row_hessian * scale
    return 2 * gradients < math.inf and 2 * hessians < math.inf


@jit(internal=True, allocates=False)
def quantise(
    rows: ScoredRows, parts: RowPartition, plan: Any, share: int, total: Any, rare: Any
) -> None:
    """Round the share's derivatives, draw its rows for the root, and add those up in `total`."""
    order, root = parts.order[share, min(1, len(rows.rank))], parts.bounds[share, 0]
    gradient_scale, hessian_scale, bits = plan.gradient_scale, plan.hessian_scale, plan.count_bits
    listed = training = total.gradient = total.packed = 0
    for first in range(share * STRIPE, len(rows.y), plan.n_shares * STRIPE):
        n_training = max(0, min(plan.n_training - first, STRIPE))
        pairs, places, size = (
            rows.pairs[2 * first :],
            order[listed:],
            min(STRIPE, len(rows.y) - first),
        )
        gradient_sum, packed_sum = total.gradient, total.packed
        for i in range(n_training):
            gradient = _rounded(pairs[_U(2 * i)], gradient_scale)
            hessian = _rounded(pairs[_U(2 * i + 1)], hessian_scale)
            packed = ((hessian + (hessian == 0)) << bits) + 1
            pairs[_U(2 * i)], pairs[_U(2 * i + 1)] = gradient, packed
            gradient_sum, packed_sum = gradient_sum + gradient, packed_sum + packed
        total.gradient, total.packed = gradient_sum, packed_sum
        if rare is not None:
            _draw(rows, first, n_training, plan, total)
        for i in range(size):
            places[i] = first + i
        listed, training = listed + size, training + n_training
    if rare is not None and len(rows.rank):
        drawn, total.goes_right[0], total.goes_right[1] = parts.order[share, 0], 0, 1
        training = partition(order[:listed], drawn, rows.is_passive, total.goes_right)
    root[0], root[1], root[2], root[3] = 0, training, training, listed


@jit(internal=True, allocates=False)
def _draw(rows: ScoredRows, first: int, count: int, plan: Any, total: Any) -> None:
    """Mark those of a stripe's rows that this round leaves out, and take them off `total`."""
    seed = mix(plan.seed - STRIDE * _U(1 + plan.n_trees // len(rows.scores)))
    limit, gradient, packed = _U(plan.row_fraction * 2.0**53), total.gradient, total.packed
    rank, is_passive = rows.rank[first : first + count], rows.is_passive[first:]
    pairs = rows.pairs[2 * first :]
    for i in range(len(rank)):
        is_passive[i] = passive = mix(seed + STRIDE * _U(rank[i])) >> _U(11) >= limit
        gradient -= pairs[_U(2 * i)] * passive
        packed -= pairs[_U(2 * i + 1)] * passive
    total.gradient, total.packed = gradient, packed


@jit(internal=True, allocates=False)
def _rounded(bits: int, scale: float) -> Any:
    shifted = np.int64(bits).view(np.float64) * scale + ROUNDER
    return np.float64(shifted).view(np.int64) - ROUNDER_BITS


@jit(allocates=False)
def set_steps(nodes: Array, plan: Any) -> None:
    """Give the leaves of a complete tree their share of a Newton step."""
    compile_small()
    for index in range(len(nodes)):
        node = nodes[index]
        hessian = node.packed >> plan.count_bits
        node.value *= plan.hessian_scale / plan.gradient_scale
        node.value = node.value if hessian >= plan.min_hessian else 0.0
        node.hessian, node.step = hessian / plan.hessian_scale, 0.0
        if node.left == 0:
            node.step = newton_step(node.value, plan.learning_rate, plan.kind)


@jit
def newton_step(newton: float, learning_rate: float, kind: int) -> float:
    """Where the loss is exponential, a Newton step v overshoots the best one, log(1 + v)."""
    step = learning_rate * newton
    if kind == SQUARED or abs(step) <= _SAFE_STEP:
        return step
    return math.copysign(min(abs(step), max(_SAFE_STEP, math.log1p(abs(newton)))), step)
