"""What a fit is asked to do, on which batches of rows, and how far it has come."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.neural.scaling import Scaler
from tightfit.numerics.sparse_columns import without_offsets

_SLOWDOWN, _SLOWEST_RATE = 5.0, 1e-6
_INSPECTED_ROWS = 256
_CACHED_ENTRIES = 2**16


class TrainingRows:
    """The rows of positive weight, scaled to float32. Sparse ones are scaled when asked for.

    `counted` is 1 for each column that an autoencoder's loss includes.
    """

    def __init__(
        self, X: Matrix, scaling: Scaler, y: Array | None, weight: Array, counted: Any = None
    ) -> None:
        present = np.flatnonzero(weight)
        self.count, self.width = len(present), X.shape[1]
        self.mean_weight = float(weight[present].mean())
        self.weight = weight[present] / self.mean_weight
        self.y = None if y is None else np.ascontiguousarray(y[present], np.float32)
        self.counted, self._scaling = counted, scaling
        self._X = X[present] if sparse.issparse(X) else self._scaled(X, present)

    def take(self, rows: Array) -> Array:
        """These rows of scaled X."""
        if sparse.issparse(self._X):
            return self._scaled(self._X, rows)
        return np.asarray(self._X.take(rows, axis=0))

    def largest(self) -> float:
        """The size of the largest value among the targets and the first rows."""
        X = self.take(np.arange(min(self.count, _INSPECTED_ROWS)))
        return max(float(np.abs(part).max()) for part in (X, self.y) if part is not None)

    def inputs(self) -> tuple[Array, tuple[Array, ...] | None]:
        """Scaled X; or no rows, and its CSR lists with a shift to take from each row."""
        if not sparse.issparse(self._X):
            return self._X, None
        (offset, scale), factor = self._scaling, self._scaling.factor
        X, shift = without_offsets(self._X, offset, scale**2)
        with np.errstate(over="ignore"):
            values = [it.astype(np.float32) for it in (X.data * factor[X.indices], shift * factor)]
        lists = X.indptr.astype(np.int64), X.indices.astype(np.int64), *values
        return np.empty((0, 0), np.float32), lists

    def _scaled(self, X: Matrix, rows: Array) -> Array:
        scaled = np.empty((len(rows), self.width), np.float32)
        with np.errstate(over="ignore"):
            for part in spans(len(rows), max(8, _CACHED_ENTRIES // self.width)):
                scaled[part] = self._scaling.apply(X[rows[part]])
        return scaled


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """`rule` is "adam", "momentum", "nesterov" or "lbfgs". `beta_1` is also SGD's momentum."""

    rule: str = "adam"
    schedule: str
    rate: float
    power_t: float = 0.5
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    alpha: float
    batch_size: int
    shuffle: bool = True
    tol: float
    patience: float
    early_stopping: bool
    max_fun: int = 0


@dataclass(frozen=True)
class Task:
    """The loss is the objective's terms times `strengths`, plus the penalty.

    `noise` draws the random numbers for so many rows. `before_epoch` may replace the weights.
    `validate` gives their score and loss on rows set aside. `stopping_strengths` weigh the terms
    for the stopping rule, where that is not to follow the whole loss.
    """

    objective: Any
    rows: TrainingRows
    strengths: tuple[float, ...] = (1.0,)
    noise: Callable[[np.random.Generator, int], Array] | None = None
    before_epoch: Callable[[np.random.Generator, list[Array]], list[Array]] | None = None
    validate: Callable[[list[Array]], tuple[float, float]] | None = None
    stopping_strengths: tuple[float, ...] | None = None


class Epoch(NamedTuple):
    """Means over a pass. The gradient norms, one per layer, leave the penalty out."""

    loss: float
    terms: Array
    gradient_norms: Array


@dataclass
class FitState:
    """All that a later call needs to go on as if there had been no pause.

    Its lists and arrays are replaced and never changed, so a shallow copy is a snapshot.
    """

    seed: int
    weights: list[Array]
    # The optimiser's rule, its step count and its running means.
    rule: str = ""
    steps: int = 0
    averages: list[list[Array]] = field(default_factory=list)
    rows_seen: int = 0
    slowdowns: int = 0
    losses: Array = field(default_factory=lambda: np.empty(0))
    terms: Array = field(default_factory=lambda: np.empty(0))
    gradient_norms: Array = field(default_factory=lambda: np.empty(0))
    scores: Array = field(default_factory=lambda: np.empty(0))
    # The stopping rule's memory, which holds only for the rows and settings of one `setup`.
    setup: str = ""
    stalls: int = 0
    stopped: bool = False
    least_loss: float = math.inf
    best: tuple[float, float] = (-math.inf, -math.inf)
    best_weights: list[Array] | None = None

    @property
    def kept(self) -> list[Array]:
        """The weights to predict with."""
        return self.best_weights or self.weights

    def begin(self, setup: str) -> None:
        """Go on from the weights that were kept, if the rows or the settings are new."""
        if setup != self.setup:
            self.weights, self.best_weights = self.kept, None
            self.setup, self.stalls, self.stopped = setup, 0, False
            self.least_loss, self.best = math.inf, (-math.inf, -math.inf)

    def rate(self, settings: TrainingSettings) -> float:
        """The learning rate of the next epoch."""
        if settings.schedule == "invscaling":
            return float(settings.rate * (self.rows_seen + 1) ** -settings.power_t)
        return settings.rate / _SLOWDOWN ** (self.slowdowns * (settings.schedule == "adaptive"))

    def record(self, epoch: Epoch, task: Task, settings: TrainingSettings) -> None:
        """Add an epoch to the curves, and decide whether it was the last."""
        self._extend_curves(epoch)
        self.rows_seen += task.rows.count
        loss, improved = float(self._stopping_curve(task)[-1]), False
        if task.validate is not None:
            score, validation_loss = task.validate(self.weights)
            self.scores = np.append(self.scores, score)
            if settings.early_stopping:
                # Accuracy can stand still for long while the loss falls, so either counts.
                improved, loss = score > self.best[0] + settings.tol, validation_loss
                if (score, -loss) > self.best:
                    self.best, self.best_weights = (score, -loss), self.weights
        self.stalls = 0 if improved or loss <= self.least_loss - settings.tol else self.stalls + 1
        self.least_loss = min(self.least_loss, loss)
        self.stopped = self.stalls > settings.patience
        if self.stopped and settings.schedule == "adaptive" and self.rate(settings) > _SLOWEST_RATE:
            self.slowdowns, self.stalls, self.stopped = self.slowdowns + 1, 0, False

    def abandon(self, epoch: Epoch) -> None:
        """End with an epoch that overflowed, and go back to the best weights."""
        self._extend_curves(epoch)
        self.scores, self.stopped = np.append(self.scores, np.nan), True
        self.weights, self.rule, self.averages = self.kept, "", []

    def _extend_curves(self, epoch: Epoch) -> None:
        self.losses = np.concatenate([self.losses, [epoch.loss]])
        self.terms = _with_row(self.terms, epoch.terms)
        self.gradient_norms = _with_row(self.gradient_norms, epoch.gradient_norms)

    def rise(self, task: Task, first: int) -> tuple[float, float] | None:
        """The loss of epoch `first` and of the last, if it has grown by more than noise could."""
        curve = self._stopping_curve(task)
        if first < len(curve) and curve[-1] - curve[first] > max(1, abs(curve[first])):
            return float(curve[first]), float(curve[-1])
        return None

    def _stopping_curve(self, task: Task) -> Array:
        return self.terms @ task.stopping_strengths if task.stopping_strengths else self.losses


def _with_row(table: Array, row: Array) -> Array:
    return np.concatenate([table.reshape(-1, len(row)), row[None]])
