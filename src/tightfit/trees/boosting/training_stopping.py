"""Early stopping: the rows that are set aside, their score after each round, and the rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.fingerprint import row_keys
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.proof.estimate import are_counts
from tightfit.trees.boosting.problem import BoostingLoss

_LOSS_ROWS = 1 << 15


class Labelled(NamedTuple):
    """Checked rows. y is float64, and holds a classifier's class codes."""

    X: Matrix
    y: Array
    weight: Array

    def counts(self) -> Array:
        """How many rows each stands for: its weight if all are whole, or else one."""
        return self.weight if are_counts(self.weight) else np.sign(self.weight)

    def where(self, weight: Array) -> "Labelled":
        """The rows to which `weight` gives more than zero, with that weight."""
        if weight.all():
            return self._replace(weight=weight)
        chosen = np.flatnonzero(weight)
        return Labelled(self.X[chosen], self.y[chosen], weight[chosen])


def compact(weight: Array) -> Array:
    """The same weights. Equal ones become a read-only view of a single number, to save memory."""
    return np.broadcast_to(weight[0], len(weight)) if weight.min() == weight.max() else weight


def held_weight(rows: Labelled, codes: Array, by_class: bool, share: float, seed: int) -> Array:
    """How much of each row's weight is set aside.

    The rows line up by class and then by a hash of their bins, a whole weight taking that many
    places, and every (1/share)-th place is taken. So the choice is stratified, and depends on
    neither row order nor units.
    """
    random, counts = np.random.default_rng(seed), rows.counts()
    levels = np.unique(rows.y[counts > 0])
    rank = np.minimum(np.searchsorted(levels, rows.y), len(levels) - 1)
    keys = row_keys(codes.T, rank) * (random.integers(2**64, dtype=np.uint64) | np.uint64(1))
    if by_class:
        keys = rank.astype(np.uint64) << np.uint64(44) | keys >> np.uint64(20)
    order = np.argsort(keys)
    held = np.empty(len(counts))
    held[order] = np.diff(np.floor(np.cumsum(counts[order]) * share + random.random()), prepend=0)
    if by_class:
        # A class that is too small to share stays in training.
        held[np.bincount(rank, counts - held)[rank] == 0] = 0
    return np.asarray(held * (rows.weight / np.maximum(counts, 1)))


def overlap(keys: Array, weight: Array, learnt: Array) -> float:
    """The share of the weight in rows whose keys are among those `learnt`."""
    keys, weight, learnt = keys[weight > 0], weight[weight > 0], np.sort(learnt)
    nearest = learnt.take(np.searchsorted(learnt, keys), mode="clip")
    return float(np.average(nearest == keys, weights=weight))


def mean_loss(
    loss: BoostingLoss, y: Array, scores: Array, weight: Array, workers: Workers
) -> float:
    """The weighted mean loss of scores with a row for each output."""

    def total(rows: slice) -> float:
        return float(loss.per_row(y[rows], scores[:, rows]) @ weight[rows])

    pieces = spans(len(y), max(1024, _LOSS_ROWS // len(scores)))
    return float(sum(workers.map(total, pieces)) / weight.sum())


class Watch(NamedTuple):
    """A list of scores, to which `measure` gives one more after each round. More is better."""

    history: list[float]
    measure: Callable[[], Any]

    def record(self) -> None:
        """Score the model as it is now."""
        self.history.append(float(self.measure()))

    def has_stalled(self, patience: int, tol: float) -> bool:
        """Whether none of the last `patience` scores beat the one before them by `tol`."""
        recent = self.history[-patience - 1 :]
        return len(recent) > patience and not max(recent[1:]) > recent[0] + tol
