"""Compiled copies of the losses: their gradients and Hessians, and their sums."""

import math

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import exp_nonpositive
from tightfit.core.types import Array
from tightfit.trees.boosting.problem import BINARY, GAMMA, MULTICLASS, PINBALL, POISSON, SQUARED
from tightfit.trees.boosting.state import STRIPE


@jit(allocates=False)
def differentiate(
    kind: int,
    parameter: float,
    y: Array,
    scores: Array,
    weight: Array,
    share: int,
    n_shares: int,
    derivatives: Array,
    sizes: Array,
) -> None:
    """Fill in `derivatives`, and for each stripe the weighted sums of their absolute values.

    `parameter` is the quantile, or the class whose probabilities are given as `scores`. An empty
    `weight` means ones.
    """
    for stripe in range(share, len(sizes), n_shares):
        first, stop = stripe * STRIPE, (stripe + 1) * STRIPE
        out = derivatives[2 * first : 2 * stop]
        _derivatives(kind, parameter, y[first:stop], scores[first:stop], out)
        sizes[stripe, 0], sizes[stripe, 1] = _sizes(out, weight[first:stop])


@jit(internal=True, allocates=False)
def _derivatives(kind: int, parameter: float, y: Array, scores: Array, out: Array) -> None:
    if kind == BINARY:
        for i in range(len(y)):
            odds = exp_nonpositive(-abs(scores[i]))
            likelier = 1 / (1 + odds)
            rarer = odds * likelier
            miss = rarer if (scores[i] > 0) == (y[i] > 0) else likelier
            out[np.uint64(2 * i)] = -miss if y[i] > 0 else miss
            out[np.uint64(2 * i + 1)] = rarer * likelier
        return
    for i in range(len(y)):
        score, hessian = scores[i], 1.0
        if kind == SQUARED:
            gradient = score - y[i]
        elif kind == MULTICLASS:
            gradient, hessian = score - (y[i] == parameter), score * (1 - score)
        elif kind == PINBALL:
            # A row that is met exactly has no gradient. Otherwise a y that is mostly its own
            # minimum would give every row the same gradient, and no tree would split.
            gradient = (score > y[i]) * (1 - parameter) - (score < y[i]) * parameter
        elif kind == POISSON:
            hessian = np.exp(score)
            gradient = hessian - y[i]
        else:
            hessian = y[i] * np.exp(-score)
            gradient = 1 - hessian
        out[np.uint64(2 * i)], out[np.uint64(2 * i + 1)] = gradient, hessian


@jit(fast=True)
def _sizes(derivatives: Array, weight: Array) -> tuple[float, float]:
    gradients = hessians = 0.0
    for i in range(len(derivatives) // 2):
        row_weight = weight[i] if len(weight) else 1.0
        gradients += abs(derivatives[np.uint64(2 * i)]) * row_weight
        hessians += derivatives[np.uint64(2 * i + 1)] * row_weight
    return gradients, hessians


@jit(allocates=False)
def softmax(scores: Array, share: int, n_shares: int, probabilities: Array, spare: Array) -> None:
    """The probabilities of the share's rows, one row per class. `spare` is 2 × STRIPE."""
    for first in range(share * STRIPE, scores.shape[1], n_shares * STRIPE):
        n_rows, top, total = min(STRIPE, scores.shape[1] - first), spare[0], spare[1]
        for i in range(n_rows):
            top[i], total[i] = -np.inf, 0.0
        for k in range(len(scores)):
            score = scores[k][first:]
            for i in range(n_rows):
                top[i] = score[i] if score[i] > top[i] else top[i]
        for k in range(len(scores)):
            score, odds = scores[k][first:], probabilities[k][first:]
            for i in range(n_rows):
                odds[i] = exp_nonpositive(score[i] - top[i])
                total[i] += odds[i]
        for k in range(len(scores)):
            odds = probabilities[k][first:]
            for i in range(n_rows):
                odds[i] /= total[i]


@jit(allocates=False)
def total_loss(
    kind: int, quantile: float, unit: float, y: Array, scores: Array, weight: Array
) -> float:
    """The weighted sum of the rows' losses, which early stopping needs after every round."""
    total = 0.0
    for i in range(len(y)):
        score = scores[0, i]
        if kind == BINARY:
            loss = math.log1p(exp_nonpositive(-abs(score))) + (max(score, 0.0) - y[i] * score)
        elif kind == MULTICLASS:
            odds = 0.0
            for k in range(len(scores)):
                score = max(score, scores[k, i])
            for k in range(len(scores)):
                odds += exp_nonpositive(scores[k, i] - score)
            loss = math.log(odds) + (score - scores[int(y[i]), i])
        elif kind == POISSON:
            loss = math.exp(score) + (y[i] * (math.log(y[i]) - score - 1) if y[i] else 0.0)
        elif kind == GAMMA:
            loss = score - math.log(y[i]) + y[i] * math.exp(-score) - 1
        elif kind == PINBALL:
            loss = (y[i] - score) * (quantile - (y[i] < score))
        else:
            loss = ((y[i] - score) / unit) ** 2 / 2
        total += weight[i] * loss
    return total
