"""A machine for each pair of classes: their problems, how they are stored, and how they vote.

Storage follows LIBSVM. Support vectors are grouped by class, and one of class i has a coefficient
against each other class j, in row j of `dual_coef` if j < i and in row j − 1 otherwise. The first
class of a pair is its positive side, except that with only two classes it is the second.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.arrays import read_only
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.kernel.model import KernelData
from tightfit.kernel.svm.base import PointCases
from tightfit.kernel.svm.problem.hinges import Hinges, share_out
from tightfit.kernel.svm.solver.batch import HELD_FOR_MANY
from tightfit.numerics.kernels.gram import Features
from tightfit.numerics.row_blocks import row_span

# Small classes are put in groups of about so many points, and two groups share a kernel matrix.
_GROUP = 560
_TILE_ROWS, _TILE_VECTORS = 256, 512


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    """(positive class, negative class) of each machine."""
    return [(1, 0)] if n_classes == 2 else list(combinations(range(n_classes), 2))


def slot(own: Any, other: Any) -> Any:
    """The row of `dual_coef` in which class `own` keeps its coefficients against `other`."""
    return other - (other > own)


@dataclass(frozen=True)
class PairBatch:
    """Some pairs' hinges on `points`, positive class first, and where their results belong."""

    machines: Array
    points: Array
    hinges: Hinges
    weight: Array  # of each hinge
    case: Array
    slot: Array


class PairProblems:
    """The problems of all pairs. A hinge is a case: a class's copies of one point."""

    def __init__(self, data: KernelData, C: float) -> None:
        self.data, self.C, self.n_classes = data, C, len(data.classes)
        self.cases = PointCases.of(data, data.y[data.counted])
        self.weight = self.cases.pooled(data.weight[data.counted])
        self.order = np.argsort(self.cases.code, kind="stable")
        self.sizes = np.bincount(self.cases.code, minlength=self.n_classes)
        self.n_pairs = self.n_classes * (self.n_classes - 1) // 2

    def groups(self) -> list[Array]:
        """All the pairs, in sets that are worth solving together. A row is (positive, negative)."""
        if self.n_classes == 2:
            return [np.array([[1, 0]])]
        groups: list[list[int]] = []
        room, sizes = 0, self.sizes.tolist()
        for code in np.argsort(self.sizes, kind="stable").tolist():
            if sizes[code] > room or not groups:
                groups.append([])
                room = _GROUP
            groups[-1].append(code)
            room -= sizes[code]
        sets = []
        for first, second in combinations_with_replacement(groups, 2):
            i, j = np.repeat(first, len(second)), np.tile(second, len(first))
            pairs = np.sort(np.column_stack([i, j])[(i < j) | (first is not second)])
            shared = self.sizes[list({*first, *second})].sum() <= HELD_FOR_MANY and np.inf > self.C
            sets += [pairs] if shared and len(pairs) else list(pairs[:, None])
        return sets

    def batch(self, pairs: Array) -> PairBatch:
        """The hinges of these pairs."""
        sides, low, high = pairs.ravel(), pairs.min(axis=1), pairs.max(axis=1)
        counts = self.sizes[sides]
        ends = np.cumsum(counts)
        offsets = np.cumsum(self.sizes)[sides] - ends
        case = self.order[np.repeat(offsets, counts) + np.arange(ends[-1])]
        points, row = self.cases.point[case], np.arange(len(case))
        # One pair's points may stay in the hinges' order, unless some have both labels. Two classes
        # use all the points, which then need no copy.
        if self.n_classes == 2:
            points, row = np.arange(self.data.points.shape[0]), points
        elif len(pairs) > 1 or len(self.weight) > self.data.points.shape[0]:
            points, row = np.unique(points, return_inverse=True)
        sign, weight = np.repeat(1.0 - np.arange(len(sides)) % 2 * 2, counts), self.weight[case]
        edges = np.append(0, ends[1::2])
        return PairBatch(
            low * (2 * self.n_classes - low - 1) // 2 + high - low - 1,
            points,
            Hinges(row, sign, sign, self.C * weight, edges=edges, classifies=True),
            weight,
            case,
            np.repeat(slot(sides, pairs[:, ::-1].ravel()), counts),
        )

    def spread(self, coef: Array) -> Array:
        """Coefficients on the cases, handed back to as few of the rows as can carry them."""
        of_row, cap = self.cases.of_row, self.C * self.data.weight[self.data.counted]
        by_row = coef.take(of_row, axis=1)
        if len(of_row) > len(self.weight):
            copies = np.flatnonzero(np.bincount(of_row)[of_row] > 1)
            group = (np.arange(len(coef))[:, None] * coef.shape[1] + of_row[copies]).ravel()
            shares = share_out(np.abs(coef).ravel(), group, np.tile(cap[copies], len(coef)))
            by_row[:, copies] = np.copysign(shares.reshape(len(coef), -1), by_row[:, copies])
        return by_row

    def pack(self, coef: Array) -> tuple[Array, Array, Array]:
        """(support, n_support, dual_coef), from coefficients laid out alike on the cases."""
        by_row, codes = self.spread(coef), self.data.y[self.data.counted]
        used = np.flatnonzero(by_row.any(axis=0))
        used = used[np.argsort(codes[used], kind="stable")]
        n_support = np.bincount(codes[used], minlength=self.n_classes).astype(np.int32)
        return self.data.counted[used], n_support, by_row.take(used, axis=1) + 0.0

    def on_cases(self, dual_coef: Array, n_support: Array) -> Array | None:
        """The reverse of `pack`. None unless each support vector is a case of its own class."""
        k, cases = self.n_classes, self.cases
        codes, keys = np.repeat(np.arange(k), n_support), cases.point * k + cases.code
        wanted = self.data.matches * k + codes
        case = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        positive = codes == 1 if k == 2 else np.arange(k - 1)[:, None] >= codes
        # Copies are added up, so their coefficients must not cancel.
        signs_fit = np.where(positive, dual_coef >= 0, dual_coef <= 0).all()
        if not (signs_fit and (keys[case] == wanted).all()):
            return None
        return np.array([np.bincount(case, line, len(keys)) for line in dual_coef], np.float64)


def unpack(dual_coef: Array, n_support: Array, i: int, j: int) -> tuple[Array, Array]:
    """Which support vectors the machine of classes i and j uses, and their coefficients."""
    edges = [0, *np.cumsum(n_support).tolist()]
    which = np.r_[edges[i] : edges[i + 1], edges[j] : edges[j + 1]]
    coef = dual_coef[np.repeat([slot(i, j), slot(j, i)], n_support[[i, j]]), which]
    return which[coef != 0], coef[coef != 0].astype(np.float64)


class PairDecisions:
    """Σ coef·k(support, x), with a row for each of three or more classes' pairs."""

    def __init__(self, dual_coef: Array, n_support: Array) -> None:
        self.coef = read_only(np.asarray(dual_coef, np.float64))
        self.edges = np.zeros(len(n_support) + 1, np.int64)
        self.edges[1:] = n_support.cumsum()
        if self.coef.shape != (len(n_support) - 1, self.edges[-1]):
            raise ValueError("dual_coef_ does not match n_support_")
        self.n_pairs = len(n_support) * len(self.coef) // 2

    def of_matrix(self, K: Array) -> Array:
        """From the kernel's values, which have a row for each support vector."""
        sums = np.zeros((self.n_pairs, K.shape[1]))
        self._add(np.ascontiguousarray(K), 0, sums)
        return sums

    def of_rows(
        self, X: Matrix, basis: Features, finish: Callable[[Array], Array], workers: Workers
    ) -> Array:
        """`finish` of their transpose, from a tile of the kernel and a few rows at a time."""
        strips = basis.cut(_TILE_VECTORS)

        def fill(rows: slice) -> Array:
            piece = basis.alike(row_span(X, rows))
            sums = np.zeros((self.n_pairs, len(piece)))
            for part, strip in strips:
                workers.checkpoint()
                self._add(piece.transposed_gram(strip), part.start, sums)
            return finish(sums.T)

        size = min(_TILE_ROWS, max(2**17 // self.n_pairs, 16))
        return np.concatenate(workers.map(fill, spans(X.shape[0], size)))

    def _add(self, K: Array, first: int, sums: Array) -> None:
        edges = np.minimum(np.maximum(self.edges - first, 0), min(len(K), self.edges[-1] - first))
        _add_to_pairs(K, self.coef, first, edges, sums)


@jit(fast=True, allocates=False)
def _add_to_pairs(K: Array, coef: Array, first: int, edges: Array, sums: Array) -> None:
    """K has the support vectors from `first` on. Class c has its rows from edges[c] on."""
    n_classes = len(coef) + 1
    for own in range(n_classes):
        block = K[edges[own] : edges[own + 1]]
        for place in range(n_classes - 1 if len(block) else 0):
            low, high = (place, own) if place < own else (own, place + 1)
            total = sums[low * (2 * n_classes - low - 1) // 2 + high - low - 1]
            factors = coef[place][first + edges[own] :]
            if len(total) == 1:
                value = 0.0
                for j in range(len(block)):
                    value += factors[j] * block[j, 0]
                total[0] += value
                continue
            for j in range(len(block)):
                factor = factors[j]
                for i in range(len(total) if factor != 0 else 0):
                    total[i] += factor * block[j, i]


def tally(decisions: Array, n_classes: int) -> tuple[Array, Array]:
    """For each row and each of several classes: the pairs won, and the sum of decision values."""
    if decisions.shape[1] != n_classes * (n_classes - 1) // 2:
        raise ValueError("intercept_ does not match classes_")
    votes, confidence = np.zeros((2, n_classes, len(decisions)))
    _tally(np.ascontiguousarray(decisions.T), votes, confidence)
    return votes.T, confidence.T


@jit(allocates=False)
def _tally(decisions: Array, votes: Array, confidence: Array) -> None:
    pair = 0
    for i in range(len(votes)):
        for j in range(i + 1, len(votes)):
            for row in range(votes.shape[1]):
                value = decisions[pair, row]
                votes[i, row] += value > 0
                votes[j, row] += not value > 0
                confidence[i, row] += value
                confidence[j, row] -= value
            pair += 1
