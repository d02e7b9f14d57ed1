"""The losses of `problem.py` in compiled form, a stripe of rows at a time.

With `rare=None` only the squared error and the log loss are compiled.
"""

import math
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small, exp_nonpositive
from tightfit.core.types import Array
from tightfit.trees.boosting.problem import (
    BINARY,
    EXPONENTIAL,
    GAMMA,
    HUBER,
    MULTICLASS,
    PINBALL,
    POISSON,
    SQUARED,
)

# Terms of the series of atanh that give the last bit at 1/3.
_TERMS = 16
_U = np.uint64


@jit(allocates=False)
def differentiate(
    kind: int, parameter: float, y: Array, scores: Array, weight: Array, out: Array, rare: Any
) -> None:
    """Write each row's weighted gradient and Hessian side by side.

    `parameter` is the quantile, Huber's δ, or the class whose probabilities are given as `scores`.
    """
    if kind == BINARY:
        for i in range(len(y)):
            odds = exp_nonpositive(-abs(scores[i]))
            likelier = 1 / (1 + odds)
            rarer = odds * likelier
            miss = (rarer if (scores[i] > 0) == (y[i] > 0) else likelier) * weight[i]
            hessian = rarer * likelier * weight[i]
            out[_U(2 * i)], out[_U(2 * i + 1)] = -miss if y[i] > 0 else miss, hessian
        return
    if rare is not None and kind != SQUARED and kind != MULTICLASS:
        _differentiate_rare(kind, parameter, y, scores, weight, out)
        return
    for i in range(len(y)):
        gradient = scores[i] - (y[i] if kind == SQUARED else y[i] == parameter)
        hessian = 1.0 if kind == SQUARED else scores[i] * (1 - scores[i])
        out[_U(2 * i)], out[_U(2 * i + 1)] = gradient * weight[i], hessian * weight[i]


@jit(internal=True, allocates=False)
def _differentiate_rare(
    kind: int, parameter: float, y: Array, scores: Array, weight: Array, out: Array
) -> None:
    for i in range(len(y)):
        score, hessian = scores[i], 1.0
        if kind == PINBALL:
            # A row that is met exactly has no gradient. Otherwise a y that is mostly its own
            # minimum would give every row the same gradient, and no tree would split.
            gradient = (score > y[i]) * (1 - parameter) - (score < y[i]) * parameter
        elif kind == HUBER:
            gradient = math.copysign(min(abs(score - y[i]), parameter), score - y[i])
        elif kind == EXPONENTIAL:
            hessian = math.exp((1 - 2 * y[i]) * score)
            gradient = (1 - 2 * y[i]) * hessian
        elif kind == POISSON:
            hessian = math.exp(score)
            gradient = hessian - y[i]
        else:
            hessian = y[i] * math.exp(-score)
            gradient = 1 - hessian
        out[_U(2 * i)], out[_U(2 * i + 1)] = gradient * weight[i], hessian * weight[i]


@jit(allocates=False)
def row_losses(
    kind: int, parameter: float, unit: float, y: Array, scores: Array, out: Array, rare: Any
) -> None:
    """Write each row's loss. With several classes, `softmax` does that."""
    if kind == BINARY:
        for i in range(len(y)):
            odds, series = exp_nonpositive(-abs(scores[i])), 0.0
            # log(1 + odds) is 2·atanh(ratio), whose series vectorises.
            ratio = odds / (2 + odds)
            for k in range(_TERMS):
                series = series * (ratio * ratio) + 2 / (2 * (_TERMS - k) - 1)
            out[i] = series * ratio + ((scores[i] if scores[i] > 0 else 0.0) - y[i] * scores[i])
    elif kind == SQUARED:
        for i in range(len(y)):
            error = (y[i] - scores[i]) / unit
            out[i] = error * error / 2
    elif rare is not None:
        _rare_losses(kind, parameter, y, scores, out)


@jit(internal=True, allocates=False)
def _rare_losses(kind: int, parameter: float, y: Array, scores: Array, out: Array) -> None:
    for i in range(len(y)):
        score = scores[i]
        if kind == POISSON:
            out[i] = math.exp(score) + (y[i] * (math.log(y[i]) - score - 1) if y[i] else 0.0)
        elif kind == GAMMA:
            out[i] = score - math.log(y[i]) + y[i] * math.exp(-score) - 1
        elif kind == PINBALL:
            out[i] = (y[i] - score) * (parameter - (y[i] < score))
        elif kind == HUBER:
            held = min(abs(y[i] - score), parameter)
            out[i] = held * (abs(y[i] - score) - held / 2)
        else:
            out[i] = math.exp((1 - 2 * y[i]) * score)


@jit(allocates=False)
def softmax(y: Array, scores: Array, first: int, probabilities: Array, losses: Array) -> None:
    """The probabilities and losses of the rows from `first` on, whose classes are `y`."""
    compile_small()
    for i in range(len(y)):
        row, top, total = _U(first + i), -np.inf, 0.0
        for k in range(len(scores)):
            top = scores[k, row] if scores[k, row] > top else top
        for k in range(len(scores)):
            probabilities[k, row] = math.exp(scores[k, row] - top)
            total += probabilities[k, row]
        for k in range(len(scores)):
            probabilities[k, row] /= total
        losses[i] = math.log(total) + (top - scores[_U(y[i]), row])


@jit(fast=True, internal=True, allocates=False)
def weighted_sum(values: Array, weight: Array) -> float:
    """Of the values, which may be fewer than the weights."""
    total = 0.0
    for i in range(len(values)):
        total += values[i] * weight[i]
    return total


@jit(fast=True, internal=True, allocates=False)
def absolute_sums(derivatives: Array) -> tuple[float, float]:
    """Of the gradients and of the Hessians."""
    gradients = hessians = 0.0
    for i in range(len(derivatives) // 2):
        gradients += abs(derivatives[_U(2 * i)])
        hessians += derivatives[_U(2 * i + 1)]
    return gradients, hessians
