"""The largest value of a sum of trees over a box, by branch and bound.

No row in a box can get more from a tree than the best leaf that the box reaches, so the sum of
those bounds the box. The box with the highest bound is cut at a split of the tree that varies most
in it, until a box is left in which no tree varies.
"""

import heapq
import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from tightfit.boxes.box import RowBox
from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.trees.categories import in_subset
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees


class TreeSums(NamedTuple):
    """Sum g is base[g] plus its terms. A term is a row (tree, g, plus, minus), and stands for the
    leaf's value[plus] − value[minus], where a position of −1 stands for zero.

    The goal is sign·max(sign·sums), or with `soft` sign·log Σ exp(sign·sums). Both rise with each
    sum. With a `column` of 0 or more, a term is instead what the tree loses as that column rises
    from `at` to the next float. Each term gives up the share `slack` of its own size.
    """

    terms: Array
    base: Array
    sign: float = 1.0
    soft: bool = False
    column: int = -1
    at: float = 0.0
    slack: float = 0.0


class BoxSearch:
    """`best` is the goal's value throughout `found`, and no row exceeds `bound`.

    A box is kept as the chain of cuts that leads to it.
    """

    def __init__(
        self, trees: Trees, sums: TreeSums, box: RowBox, best: float | None = None
    ) -> None:
        self._trees, self._sums, self._box, self._count = trees, sums, box, itertools.count()
        size = np.diff(trees.start).max(initial=1)
        self._scratch = np.empty((5, size), np.int64), np.empty((2, size))
        self.found: Any = box.point(box.limits) if best is None else None
        self.best: float = self._measure(self.found)[0] if best is None else best
        self._open: list[Any] = []
        self._keep(*self._measure(self._cut(box.limits, [])), None)

    @property
    def finished(self) -> bool:
        return self.bound <= self.best

    @property
    def bound(self) -> float:
        return float(max(self.best, -self._open[0][0]) if self._open else self.best)

    def dive(self, deadline: float) -> None:
        """Follow the better half of the most promising box, while it can beat the best row."""
        key, _, node, chain = heapq.heappop(self._open)
        bound, cuts, link = -key, [], chain
        while link:
            link, cut = link
            cuts.append(cut)
        limits = self._cut(self._box.limits, cuts)
        while bound > self.best and node >= 0 and time.monotonic() < deadline:
            halves = [(self._cut(limits, [cut]), (chain, cut)) for cut in (2 * node, 2 * node + 1)]
            measured = sorted(
                ((*self._measure(one), one, link) for one, link in halves), key=lambda m: m[0]
            )
            self._keep(*measured[0][:2], measured[0][3])
            bound, node, limits, chain = measured[1]
        if node < 0 and bound > self.best:
            self.best, self.found = bound, self._box.point(limits)
        self._keep(bound, node, chain)

    def _keep(self, bound: float, node: int, chain: Any) -> None:
        if bound > self.best:
            heapq.heappush(self._open, (-bound, -next(self._count), node, chain))

    def _cut(self, limits: Array, cuts: list[int]) -> Array:
        limits = limits.copy()
        _narrow(self._trees, limits, self._box.first, np.array(cuts, np.int64))
        return limits

    def _measure(self, limits: Any) -> tuple[float, int]:
        return _bound(self._trees, self._sums, limits, self._box.first, *self._scratch)


@jit(internal=True, inline=True)
def _goes_left(trees: Trees, node: int, code: int) -> bool:
    if trees.rule[node] & BY_CATEGORY:
        start = np.uint64(trees.threshold[node])
        return in_subset(trees.subsets, start, trees.rule[node], np.uint64(code))
    return bool(code <= trees.threshold[node])


@jit(allocates=False)
def _narrow(trees: Trees, limits: Array, first: Array, cuts: Array) -> None:
    """Keep the rows that take these branches. A cut is twice the node, plus 1 to go right."""
    width = len(first) - 1
    for cut in cuts:
        node, left = cut // 2, cut % 2 == 0
        j, threshold = np.int64(trees.feature[node]), trees.threshold[node]
        if left != (trees.rule[node] & MISSING_LEFT > 0):
            limits[2 * width + j] = 0
        for code in range(first[j + 1] - first[j]):
            limits[first[j] + code] *= left == _goes_left(trees, node, code)
        if limits[j] > limits[width + j] or (not left and limits[width + j] <= threshold):
            limits[j], limits[width + j] = np.inf, -np.inf
        elif left:
            limits[width + j] = min(limits[width + j], threshold)
        else:
            limits[j] = max(limits[j], np.nextafter(threshold, np.inf))


@jit(internal=True, inline=True)
def _sides(trees: Trees, node: int, limits: Array, first: Array) -> tuple[bool, bool]:
    """Whether some row of the box goes left here, and whether some goes right."""
    width, j = len(first) - 1, np.int64(trees.feature[node])
    low, high, gap = limits[j], limits[width + j], limits[2 * width + j] > 0
    gap_left = trees.rule[node] & MISSING_LEFT > 0
    left = (low <= high and low <= trees.threshold[node]) or (gap and gap_left)
    right = (low <= high and high > trees.threshold[node]) or (gap and not gap_left)
    for code in range(first[j + 1] - first[j]):
        if limits[first[j] + code] > 0 and not (left and right):
            goes_left = _goes_left(trees, node, code)
            left, right = left or goes_left, right or not goes_left
    return left, right


@jit(internal=True, inline=True)
def _reach(trees: Trees, root: int, sums: TreeSums, limits: Array, first: Array, met: Array) -> int:
    """List the leaves that the box reaches and the splits that divide it, parents first.

    The rows of `met` are the node, the sign of its leaves, and the place of its left child. At a
    split on `at`, both sides count, with opposite signs; a leaf below no such split loses nothing.
    """
    met[0, 0], met[1, 0], count, k = root, sums.column < 0, 1, 0
    while k < count:
        node, sign = met[0, k], met[1, k]
        met[2, k] = met[3, k] = 0
        while trees.left[node] and not met[2, k]:
            child, threshold = root + np.int64(trees.left[node]), trees.threshold[node]
            if trees.feature[node] == sums.column:
                left = threshold > sums.at or (threshold == sums.at and sign >= 0)
                right = threshold < sums.at or (threshold == sums.at and sign <= 0)
                met[3, k] = left and right
            else:
                left, right = _sides(trees, node, limits, first)
            if left and right:
                met[0, count], met[0, count + 1], met[2, k] = child, child + 1, count
                met[1, count], met[1, count + 1] = sign + met[3, k], sign - met[3, k]
                count += 2
            else:
                node = child + right
        met[0, k] = node
        k += 1
    return count


@jit
def _bound(
    trees: Trees, sums: TreeSums, limits: Array, first: Array, met: Array, ends: Array
) -> tuple[float, int]:
    """The goal's bound on the box, and the node to cut it at, or −1 if the goal is constant."""
    totals, low, high, cut = sums.base.copy(), ends[0], ends[1], met[4]
    widest, chosen = np.zeros(len(totals)), np.full(len(totals), -1)
    for t in range(len(sums.terms)):
        tree, g, plus, minus = sums.terms[t]
        for k in range(_reach(trees, trees.start[tree], sums, limits, first, met) - 1, -1, -1):
            node, a, b = met[0, k], met[2, k], met[2, k] + 1
            if not a:
                value = trees.value[node, plus] if plus >= 0 else 0.0
                value -= trees.value[node, minus] if minus >= 0 else 0.0
                low[k], high[k], cut[k] = met[1, k] * value, met[1, k] * value, -1
            elif met[3, k]:
                low[k], high[k] = low[a] + low[b], high[a] + high[b]
                cut[k] = cut[a] if high[a] - low[a] > high[b] - low[b] else cut[b]
            else:
                low[k], high[k], cut[k] = min(low[a], low[b]), max(high[a], high[b]), node
        totals[g] += high[0] - sums.slack * abs(high[0])
        if high[0] - low[0] > widest[g]:
            widest[g], chosen[g] = high[0] - low[0], cut[0]
    top, odds, node, most = -np.inf, 0.0, -1, -1.0
    for total in totals:
        top = max(top, sums.sign * total)
    for g in range(len(totals)):
        share = np.exp(sums.sign * totals[g] - top)
        odds += share
        urgency = widest[g] * (share if sums.soft else 1e-9 + (share == 1))
        if chosen[g] >= 0 and urgency > most:
            node, most = chosen[g], urgency
    return sums.sign * (top + np.log(odds) * sums.soft), node
