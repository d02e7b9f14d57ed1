"""A machine for each pair of classes: their problems, how they are stored, and how they vote.

Storage follows LIBSVM. Support vectors are grouped by class, and one of class i has a coefficient
against each other class j, in row j of `dual_coef` if j < i and in row j − 1 otherwise. The first
class of a pair is its positive side, except that with only two classes it is the second.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tightfit.core.types import Array
from tightfit.kernel.model import KernelData
from tightfit.kernel.svm.problem import Hinges, share_out


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    """(positive class, negative class) of each machine."""
    return [(1, 0)] if n_classes == 2 else list(combinations(range(n_classes), 2))


def slot(own: int, other: int) -> int:
    """The row of `dual_coef` in which class `own` keeps its coefficients against `other`."""
    return other if other < own else other - 1


@dataclass(frozen=True)
class ClassRows:
    """One class's rows, merged into one hinge for each distinct point."""

    rows: Array  # the caller's rows
    row_weight: Array
    hinge_of: Array  # for each row
    points: Array  # for each hinge
    weight: Array

    @classmethod
    def of(cls, data: KernelData, member: Array, weight: Array) -> "ClassRows":
        """The rows that count where `member` is true. Copies of a point pool their weights."""
        own = member[data.counted]
        rows = data.counted[own]
        points, hinge_of = np.unique(data.point_of[own], return_inverse=True)
        return cls(rows, weight[rows], hinge_of, points, np.bincount(hinge_of, weight[rows]))

    def spread(self, alpha: Array, C: float) -> Array:
        """The hinges' multipliers, handed back to as few of the rows as can carry them."""
        if len(self.rows) == len(self.points):
            return np.asarray(alpha[self.hinge_of])
        return share_out(alpha, self.hinge_of, C * self.row_weight)


def pair_problem(positive: ClassRows, negative: ClassRows, C: float) -> tuple[Array, Hinges]:
    """The points that two classes use, and their hinges on those, positive class first."""
    points = np.concatenate([positive.points, negative.points])
    row = np.arange(len(points))
    if np.bincount(points).max(initial=0) > 1:  # some point has both labels
        points, row = np.unique(points, return_inverse=True)
    sign = np.repeat([1.0, -1.0], [len(positive.points), len(negative.points)])
    cost = C * np.concatenate([positive.weight, negative.weight])
    return points, Hinges(row, sign, sign, cost)


def pack(classes: list[ClassRows], alphas: list[Array], C: float) -> tuple[Array, Array, Array]:
    """(support, n_support, dual_coef), from each pair's multipliers."""
    blocks = [np.zeros((len(classes) - 1, len(members.rows))) for members in classes]
    for (i, j), alpha in zip(class_pairs(len(classes)), alphas, strict=True):
        split = len(classes[i].points)
        blocks[i][slot(i, j)] = classes[i].spread(alpha[:split], C)
        blocks[j][slot(j, i)] -= classes[j].spread(alpha[split:], C)
    used = [block.any(axis=0) for block in blocks]
    support = np.concatenate([members.rows[u] for members, u in zip(classes, used, strict=True)])
    dual_coef = np.hstack([block[:, u] for block, u in zip(blocks, used, strict=True)])
    return support, np.array([u.sum() for u in used], np.int32), dual_coef


def unpack(dual_coef: Array, n_support: Array, i: int, j: int) -> tuple[Array, Array]:
    """Which support vectors the machine of classes i and j uses, and their coefficients."""
    edges = [0, *np.cumsum(n_support).tolist()]
    which = np.r_[edges[i] : edges[i + 1], edges[j] : edges[j + 1]]
    coef = dual_coef[np.repeat([slot(i, j), slot(j, i)], n_support[[i, j]]), which]
    return which[coef != 0], coef[coef != 0].astype(np.float64)


def tally(decisions: Array, n_classes: int) -> tuple[Array, Array]:
    """For each row and class: the pairs that it wins, and the sum of its decision values."""
    votes, confidence = np.zeros((2, n_classes, len(decisions)))
    for (i, j), decision in zip(class_pairs(n_classes), decisions.T, strict=True):
        wins = decision > 0
        votes[i] += wins
        votes[j] += ~wins
        confidence[i] += decision
        confidence[j] -= decision
    return votes.T, confidence.T
