"""The passes over a share's rows: rounding to integers, parting, summing and scoring."""

from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.trees.boosting_machine import add_pair, inner_jit, prefetch
from tightfit.trees.boosting_state import STRIPE, Rows
from tightfit.trees.compiled import lean_jit

# A block of rows stays in the second cache while the sums of a few columns stay in the first.
_BLOCK_ROWS = 4096
_COLUMNS_AT_ONCE = 10
_AHEAD = 16
_U = np.uint64


@inner_jit
def quantise(rows: Rows, plan: Any, share: int, total: Any) -> None:
    """Round the share's derivatives, add them up in `total`, and give its rows to the root.

    A row is rounded before it is multiplied by its copies, so that weights equal repeated rows.
    """
    derivatives, pairs, copies, factor, order, _, bounds = rows
    gradient_scale, hessian_scale, bits = plan.gradient_scale, plan.hessian_scale, plan.count_bits
    n_rows, listed, gradient_sum, packed_sum = len(pairs) // 2, 0, 0, 0
    for first in range(share * STRIPE, n_rows, len(order) * STRIPE):
        for i in range(first, min(first + STRIPE, n_rows)):
            weight = factor[_U(i)] if len(factor) else 1.0
            times = copies[_U(i)] if len(copies) else 1
            gradient = np.int64(derivatives[_U(2 * i)] * weight * gradient_scale) * times
            hessian = np.int64(derivatives[_U(2 * i + 1)] * weight * hessian_scale + 0.5)
            packed = (((hessian + (hessian == 0)) << bits) + 1) * times
            pairs[_U(2 * i)], pairs[_U(2 * i + 1)], order[share, _U(listed)] = gradient, packed, i
            gradient_sum, packed_sum = gradient_sum + gradient, packed_sum + packed
            listed += 1
    total.gradient, total.packed = gradient_sum, packed_sum
    bounds[0, share, 0], bounds[0, share, 1] = 0, listed


@inner_jit
def part(members: Array, spare: Array, codes: Array, goes_right: Array) -> int:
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


@inner_jit
def accumulate(
    members: Array, pairs: Array, by_row: Array, first_word: Array, span: Array, sums: Array
) -> None:
    """Add these rows to the histogram `sums`, in the columns span[0] … span[-1] − 1."""
    width = span[-1] - span[0]
    stride, passes = len(first_word) - 1, (width + _COLUMNS_AT_ONCE - 1) // _COLUMNS_AT_ONCE
    fours, last = len(members) & -4, len(members) - 1
    for top in range(0, fours, _BLOCK_ROWS):
        for k in range(passes):
            first, stop = span[0] + width * k // passes, span[0] + width * (k + 1) // passes
            for i in range(top, min(top + _BLOCK_ROWS, fours), 4):
                if i + _AHEAD + 3 <= last:
                    for ahead in range(4):
                        coming = np.int64(members[_U(i + _AHEAD + ahead)])
                        prefetch(by_row, coming * stride + stop - 1)
                        prefetch(pairs, 2 * coming)
                # Four rows at a time share the loop's own cost.
                a, b = np.int64(members[_U(i)]), np.int64(members[_U(i + 1)])
                c, d = np.int64(members[_U(i + 2)]), np.int64(members[_U(i + 3)])
                ga, pa = pairs[_U(2 * a)], pairs[_U(2 * a + 1)]
                gb, pb = pairs[_U(2 * b)], pairs[_U(2 * b + 1)]
                gc, pc = pairs[_U(2 * c)], pairs[_U(2 * c + 1)]
                gd, pd = pairs[_U(2 * d)], pairs[_U(2 * d + 1)]
                for j in range(first, stop):
                    word = first_word[_U(j)]
                    add_pair(sums, word + 2 * by_row[_U(a * stride + j)], ga, pa)
                    add_pair(sums, word + 2 * by_row[_U(b * stride + j)], gb, pb)
                    add_pair(sums, word + 2 * by_row[_U(c * stride + j)], gc, pc)
                    add_pair(sums, word + 2 * by_row[_U(d * stride + j)], gd, pd)
    for i in range(fours, len(members)):
        a = np.int64(members[i])
        for j in range(span[0], span[-1]):
            word = first_word[j] + 2 * by_row[a * stride + j]
            add_pair(sums, word, pairs[2 * a], pairs[2 * a + 1])


@lean_jit
def add_steps(order: Array, bounds: Array, share: int, step: Array, scores: Array) -> None:
    """Add step[node] to the score of each of the share's rows in it. It is 0 but in leaves."""
    for node in range(len(step)):
        amount = step[node]
        if amount != 0:
            for i in range(bounds[node, share, 0], bounds[node, share, 1]):
                scores[order[share, _U(i)]] += amount
