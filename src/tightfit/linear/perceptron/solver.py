"""The perceptron rule, θ ← θ + η·y·a wherever y·θ·a ≤ 0, with a pocket for the best weights."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.linear.perceptron.overlap import (
    WIDEST_SOLVED,
    has_conflicting_copies,
    seems_to_overlap,
)
from tightfit.linear.perceptron.problem import Axes, SeparationProblem
from tightfit.linear.row_steps import add_row, prefetch_rows, shuffle
from tightfit.numerics.flat_rows import flat_rows
from tightfit.numerics.row_blocks import row_products
from tightfit.proof.rounding import EPS

# Entries that one compiled call visits, so that Ctrl-C and progress get their turn.
_ENTRIES_PER_CALL = 2**25
# Positions in the array of figures that a run carries from one call to the next. The last three
# are the passes since the errors last fell, the same for a notable fall, and the errors after that.
_MISTAKES, _LAST_MISTAKES, _FEWEST_ERRORS, _LEAST_LOSS, _STALLED, _IDLE, _SLOW, _NOTED = range(8)
# A fall is notable if it is this share of the smaller class's weight.
_NOTABLE = 0.02
# Where nothing tells whether the classes overlap, so many passes without a fall are taken for that.
_MOST_IDLE = 100

# (values, their columns, where each row starts, bias). Dense rows list no columns.
PackedRows = tuple[Array, Array, Array, float]
# (η, whether to shuffle, the fall in loss that counts as progress, the passes to wait for one)
RuleSettings = tuple[float, bool, float, int]


class PerceptronRun:
    """One output's run, which keeps the θ with the least weight of errors at the end of a pass."""

    def __init__(
        self, rule: "PerceptronRule", k: int, axes: Axes, rows: PackedRows, theta: Array
    ) -> None:
        data, self._rule, self._axes, self._rows = rule.problem.data, rule, axes, rows
        self.positive = data.y == rule.problem.positives[k]
        self._signed, share = (
            np.where(self.positive, data.weight, -data.weight),
            data.weight @ self.positive,
        )
        self._notable = _NOTABLE * min(share, rule.total_weight - share)
        errors = _errors(rows, self._signed, theta, math.inf) if theta.any() else rule.total_weight
        self._figures = np.array([0.0, math.inf, errors, math.inf, 0.0, 0.0, 0.0, errors])
        self._theta, self._best, self.passes = theta, theta.copy(), 0
        self._order = np.arange(len(data.y)), np.array([rule.seed], np.uint64)

    @property
    def best(self) -> tuple[Array, float]:
        return self._axes.to_model(self._best)

    @property
    def last(self) -> tuple[Array, float]:
        return self._axes.to_model(self._theta)

    @property
    def errors(self) -> float:
        return float(self._figures[_FEWEST_ERRORS])

    @property
    def mistakes(self) -> float:
        return float(self._figures[_MISTAKES])

    @property
    def stalled(self) -> bool:
        """Whether `tol` has stopped it."""
        return bool(self._figures[_STALLED] >= self._rule.settings[-1])

    @property
    def is_open(self) -> bool:
        return self.errors > 0 and not self.stalled

    def advance(self, max_passes: int, most_idle: float, most_slow: float) -> None:
        """Go on for so many passes in all, or so many with no fall or no notable one."""
        rule, figures, limits = (
            self._rule,
            self._figures,
            (most_idle, most_slow, self._notable, self._rule.watchful),
        )
        per_call = 1 + _ENTRIES_PER_CALL // (
            len(self._rows[0]) + len(self._signed) + len(self._theta)
        )
        state = self._rows, self._signed, self._theta, self._best, figures, *self._order
        while self.is_open and self.passes < max_passes:
            if figures[_IDLE] >= most_idle or figures[_SLOW] >= most_slow:
                return
            rule.problem.blocks.workers.checkpoint()
            self.passes += _passes(
                *state, rule.settings, limits, min(per_call, max_passes - self.passes)
            )
            rule.progress.update(
                f"pass {self.passes}: best error {self.errors / rule.total_weight:.2%}"
            )


@dataclass
class PerceptronRule:
    """If `watchful`, it looks for signs that the classes overlap, and notes them in `overlap`."""

    problem: SeparationProblem
    settings: RuleSettings
    seed: int
    progress: Progress
    watchful: bool = False
    overlap: bool = False

    def __post_init__(self) -> None:
        self.total_weight = float(self.problem.data.weight.sum())

    def run(
        self, axes: dict[int, Axes], coef: Array, intercept: Array, max_passes: int
    ) -> dict[int, PerceptronRun]:
        """Run the outputs in `axes` side by side, until each separates the rows or gives up."""
        packed = {one: self._pack(one) for one in set(axes.values())}
        runs = {
            k: PerceptronRun(self, k, one, packed[one], one.from_model(coef[k], intercept[k]))
            for k, one in axes.items()
        }
        if self.watchful and not self.overlap:
            self._watch(list(runs.values()), max_passes)
        elif not self.watchful:
            self._advance(runs.values(), max_passes)
        return runs

    def settle(self, runs: dict[int, PerceptronRun], max_passes: int) -> None:
        """Where the classes overlap, go on for as long as the errors fall notably."""
        if self.overlap:
            self._advance(runs.values(), max_passes, slow=self.settings[-1])

    def _advance(
        self,
        runs: Iterable[PerceptronRun],
        passes: int,
        idle: float = math.inf,
        slow: float = math.inf,
    ) -> None:
        limits = passes, float(idle), float(slow)
        self.problem.blocks.workers.map(lambda run: run.advance(*limits), runs)

    def _watch(self, runs: list[PerceptronRun], max_passes: int) -> None:
        """Advance, and look for an overlap each time that the passes have grown fourfold."""
        X, y = self.problem.data.X, self.problem.data.y
        solvable = X.shape[1] <= WIDEST_SOLVED
        # The first look comes once the passes have cost about as much as it does.
        passes = max(5, X.shape[1] // 16) if solvable else 16
        while True:
            self._advance(runs, min(passes, max_passes))
            runs = sorted((run for run in runs if run.is_open), key=lambda run: -run.errors)
            if not runs or passes >= max_passes:
                return
            if not solvable:
                break
            if any(map(self._seems_to_overlap, runs)):
                self.overlap = True
                return
            passes *= 4
        self.overlap = has_conflicting_copies(X, y)
        if not self.overlap:
            self._advance(runs, max_passes, idle=_MOST_IDLE)
            self.overlap = any(run.is_open and run.passes < max_passes for run in runs)

    def _seems_to_overlap(self, run: PerceptronRun) -> bool:
        X, (coef, intercept) = self.problem.data.X, run.best
        with np.errstate(all="ignore"):
            wrong = (row_products(X, coef) + intercept > 0) != run.positive
            return seems_to_overlap(X, run.positive, wrong, self.problem.bias)

    def _pack(self, axes: Axes) -> PackedRows:
        """X as the compiled steps read it: a copy only if it has to be rescaled."""
        X = given = self.problem.data.X
        if not axes.is_raw:
            if sparse.issparse(X):
                X = axes.rows(X)
            else:
                X = np.empty(X.shape, X.dtype)
                self.problem.blocks.map(lambda rows: np.copyto(X[rows], axes.rows(given[rows])))
        return *flat_rows(X), float(self.problem.bias)


@jit(allocates=False)
def _passes(
    rows: PackedRows,
    signed_weight: Array,
    theta: Array,
    best: Array,
    figures: Array,
    order: Array,
    random: Array,
    settings: RuleSettings,
    limits: tuple[float, float, float, bool],
    count: int,
) -> int:
    (rate, shuffled, tol, patience), (most_idle, most_slow, notable, hasty) = settings, limits
    for done in range(count):
        if shuffled:
            shuffle(order, random)
        mistakes, loss = _one_pass(rows, signed_weight, theta, order, rate)
        figures[_MISTAKES] += mistakes
        falling, figures[_LAST_MISTAKES] = mistakes < 0.8 * figures[_LAST_MISTAKES], mistakes
        if hasty and falling and mistakes and done + 1 < count and tol == -math.inf:
            # The next pass will most likely do better, so counting errors would be wasted.
            figures[_IDLE] = 0
            continue
        errors = _errors(rows, signed_weight, theta, figures[_FEWEST_ERRORS])
        figures[_IDLE] = 0 if errors < figures[_FEWEST_ERRORS] else figures[_IDLE] + 1
        figures[_SLOW] += 1
        if errors < figures[_NOTED] - notable:
            figures[_SLOW], figures[_NOTED] = 0, errors
        if errors <= figures[_FEWEST_ERRORS] and math.isfinite(loss + mistakes):
            figures[_FEWEST_ERRORS] = errors
            for j in range(len(theta)):
                best[j] = theta[j]
        figures[_STALLED] = figures[_STALLED] + 1 if loss > figures[_LEAST_LOSS] - tol else 0
        figures[_LEAST_LOSS] = min(figures[_LEAST_LOSS], loss)
        tired = figures[_IDLE] >= most_idle or figures[_SLOW] >= most_slow
        if errors == 0 or tired or figures[_STALLED] >= patience:
            return done + 1
    return count


@jit(internal=True, allocates=False)
def _one_pass(
    rows: PackedRows, signed_weight: Array, theta: Array, order: Array, rate: float
) -> tuple[float, float]:
    """The mistakes of one pass, and its mean loss max(0, −y·score)."""
    mistakes, loss, total, flat = 0.0, 0.0, 0.0, (rows[0], rows[1], rows[2])
    for place in range(len(order)):
        i = order[place]
        prefetch_rows(flat, order, place)
        sign, weight = math.copysign(1.0, signed_weight[i]), abs(signed_weight[i])
        total += weight
        shortfall = _shortfall(rows, i, sign, theta)
        if shortfall < 0:
            continue
        # A weight stands for so many copies in a row, and only those still wrong are mistakes.
        copies = weight
        if weight > 1:
            values, _, starts, squared_length = rows
            for at in range(starts[i], starts[i + 1]):
                squared_length += float(values[at]) * float(values[at])
            needed = np.floor(shortfall / (rate * squared_length)) + 1
            copies = needed if needed < weight else weight
        add_row(flat, i, sign * rate * copies, theta)
        theta[len(theta) - 1] += sign * rate * copies * rows[3]
        mistakes += copies
        loss += weight * shortfall
    return mistakes, loss / total


@jit(allocates=False)
def _errors(rows: PackedRows, signed_weight: Array, theta: Array, enough: float) -> float:
    """The weight of the rows that θ gets wrong. Counting stops once it passes `enough`."""
    errors = 0.0
    for i in range(len(signed_weight)):
        if not _shortfall(rows, i, math.copysign(1.0, signed_weight[i]), theta) < 0:
            errors += abs(signed_weight[i])
            if errors > enough:
                break
    return errors


@jit(fast=True, internal=True, allocates=False, inline=True)
def _shortfall(rows: PackedRows, i: int, sign: float, theta: Array) -> float:
    """−y·θ·a, plus an allowance: a margin that rounding could have made counts as zero."""
    values, columns, starts, _ = rows
    first, length = np.uint64(starts[i]), np.uint64(starts[i + 1] - starts[i])
    score = theta[len(theta) - 1]
    size = abs(score)
    if len(columns):
        for at in range(first, first + length):
            term = values[at] * theta[columns[at]]
            score, size = score + term, size + abs(term)
    else:
        for j in range(length):
            term = values[first + j] * theta[j]
            score, size = score + term, size + abs(term)
    return 4 * (len(theta) + 2) * EPS * size - sign * score  # type: ignore[no-any-return]
