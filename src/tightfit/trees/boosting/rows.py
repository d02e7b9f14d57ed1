"""The passes over the rows: differentiating the loss, partitioning, summing and scoring."""

import math
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import add_pair, exp_nonpositive, prefetch, read_word
from tightfit.core.types import Array
from tightfit.trees.boosting.problem import BINARY, GAMMA, MULTICLASS, PINBALL, POISSON, SQUARED
from tightfit.trees.boosting.state import STRIPE, WORD_CODES, RowPartition

# A block of rows stays in the second cache while the sums of a few columns stay in the first.
_BLOCK_ROWS = 4096
_AHEAD = 40
_U = np.uint64


@jit(internal=True, allocates=False)
def quantise(rows: RowPartition, plan: Any, share: int, total: Any) -> None:
    """Round the share's derivatives, add them up in `total`, and give its rows to the root."""
    derivatives, pairs, weights, order, _, bounds = rows
    gradient_scale, hessian_scale, bits = plan.gradient_scale, plan.hessian_scale, plan.count_bits
    n_rows, listed, gradient_sum, packed_sum = len(pairs) // 2, 0, 0, 0
    for first in range(share * STRIPE, n_rows, len(order) * STRIPE):
        for i in range(first, min(first + STRIPE, n_rows)):
            weight = weights[_U(i)] if len(weights) else 1.0
            gradient = np.int64(derivatives[_U(2 * i)] * weight * gradient_scale)
            hessian = np.int64(derivatives[_U(2 * i + 1)] * weight * hessian_scale + 0.5)
            packed = ((hessian + (hessian == 0)) << bits) + 1
            pairs[_U(2 * i)], pairs[_U(2 * i + 1)], order[share, _U(listed)] = gradient, packed, i
            gradient_sum, packed_sum = gradient_sum + int(gradient), packed_sum + int(packed)
            listed += 1
    total.gradient, total.packed = gradient_sum, packed_sum
    bounds[0, share, 0], bounds[0, share, 1] = 0, listed


@jit(internal=True, allocates=False)
def partition(members: Array, spare: Array, codes: Array, goes_right: Array) -> int:
    """Move the rows that go left to the front, keeping their order. Returns their number."""
    n_left = n_right = _U(0)
    for i in range(len(members)):
        row = members[i]
        right = _U(goes_right[codes[row]])
        members[n_left] = spare[n_right] = row
        n_left, n_right = n_left + _U(1) - right, n_right + right
    for i in range(np.int64(n_right)):
        members[n_left + _U(i)] = spare[i]
    return np.int64(n_left)  # type: ignore[return-value]


# Not `internal`: this loop runs faster for being optimised on its own first.
@jit(allocates=False)
def accumulate(
    members: Array, pairs: Array, by_row: Array, first_word: Array, span: Array, sums: Array
) -> None:
    """Add these rows to the histogram `sums`, in the columns span[0] … span[-1] − 1."""
    width, stride, n_rows = span[-1] - span[0], len(first_word) - 1, len(members)
    passes = (width + WORD_CODES - 1) // WORD_CODES
    for top in range(0, n_rows - 3, _BLOCK_ROWS):
        for k in range(passes):
            first, stop = span[0] + width * k // passes, span[0] + width * (k + 1) // passes
            # Four rows at a time share the loop's own cost.
            for i in range(top, min(top + _BLOCK_ROWS, n_rows - 3), 4):
                if i + _AHEAD + 4 <= n_rows:
                    for ahead in range(4):
                        coming = np.int64(members[_U(i + _AHEAD + ahead)])
                        prefetch(by_row, coming * stride + first)
                        prefetch(pairs, 2 * coming)
                a, ga, pa = _row(members, i, pairs, by_row, stride, first)
                b, gb, pb = _row(members, i + 1, pairs, by_row, stride, first)
                c, gc, pc = _row(members, i + 2, pairs, by_row, stride, first)
                d, gd, pd = _row(members, i + 3, pairs, by_row, stride, first)
                for j in range(first, min(stop, first + WORD_CODES)):  # The bound unrolls it.
                    word = first_word[_U(j)]
                    add_pair(sums, word + 2 * (a & 255), ga, pa)
                    add_pair(sums, word + 2 * (b & 255), gb, pb)
                    add_pair(sums, word + 2 * (c & 255), gc, pc)
                    add_pair(sums, word + 2 * (d & 255), gd, pd)
                    a, b, c, d = a >> 8, b >> 8, c >> 8, d >> 8
    for i in range(n_rows & -4, n_rows):
        for j in range(span[0], span[-1]):
            a, ga, pa = _row(members, i, pairs, by_row, stride, j)
            add_pair(sums, first_word[_U(j)] + 2 * (a & 255), ga, pa)


@jit(internal=True, allocates=False)
def _row(
    members: Array, i: int, pairs: Array, by_row: Array, stride: int, column: int
) -> tuple[int, int, int]:
    """A member's codes from `column` on, and its pair."""
    row = np.int64(members[_U(i)])
    return read_word(by_row, row * stride + column), pairs[_U(2 * row)], pairs[_U(2 * row + 1)]


@jit(allocates=False)
def add_steps(order: Array, bounds: Array, share: int, step: Array, scores: Array) -> None:
    """Add step[node] to the score of each of the share's rows in it. It is 0 but in leaves."""
    for node in range(len(step)):
        amount = step[node]
        if amount != 0:
            for i in range(bounds[node, share, 0], bounds[node, share, 1]):
                scores[order[share, _U(i)]] += amount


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
