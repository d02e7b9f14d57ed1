"""The perceptron rule, θ ← θ + η·y·a wherever y·θ·a ≤ 0, with a pocket for the best weights."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.memory import require_memory
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.linear.perceptron.overlap import (
    WIDEST_SOLVED,
    has_conflicting_copies,
    seems_to_overlap,
)
from tightfit.linear.perceptron.problem import RAW, Axes, SeparationProblem
from tightfit.linear.row_steps import add_row, prefetch_rows, row_product, shuffle
from tightfit.numerics.flat_rows import flat_rows
from tightfit.numerics.row_blocks import dense, row_products
from tightfit.proof.rounding import EPS

# Entries that one compiled call visits, so that Ctrl-C and progress get their turn.
_ENTRIES_PER_CALL = 2**25
# Positions in the array of figures that a run carries from one call to the next.
_PASSES, _UPDATES, _MISTAKES, _LAST_MISTAKES, _FEWEST_ERRORS, _LEAST_LOSS, _MARGIN = range(7)
# The passes since the loss fell, since the errors did, and did so notably; the errors after that.
_STALLED, _IDLE, _SLOW, _NOTED = range(7, 11)
# A fall is notable if it is this share of the smaller class's weight.
_NOTABLE = 0.02
# Where nothing tells whether the classes overlap, so many passes without a fall are taken for that.
_MOST_IDLE = 100
# On large, wide data, rows within this share of the mean margin are gone over between passes.
_NEAR, _MOST_REVIEWS, _FEW_ENTRIES = 0.3, 8, 10**5
_NO_LOG = np.empty((0, 3))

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
        self._signed = (2.0 * self.positive - 1) * data.weight
        share = data.weight @ self.positive
        self._notable = _NOTABLE * min(share, rule.total_weight - share)
        errors = _errors(rows, self._signed, theta, math.inf) if theta.any() else rule.total_weight
        self._figures = np.array([0, 0, 0, math.inf, errors, math.inf, 0, 0, 0, 0, errors])
        self._first, self._theta, self._best = theta, theta.copy(), theta.copy()
        self._order = np.arange(len(data.y)), np.array([rule.seed], np.uint64)
        self._logs = [_NO_LOG]

    @property
    def passes(self) -> int:
        return int(self._figures[_PASSES])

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
        rule, figures, rows = self._rule, self._figures, (self._rows, self._signed)
        limits = most_idle, most_slow, self._notable, rule.watchful
        entries = len(self._rows[0]) + len(self._signed) + len(self._theta)
        state = figures, self._theta, self._best, *self._order
        while self.is_open and self.passes < max_passes:
            if figures[_IDLE] >= most_idle or figures[_SLOW] >= most_slow:
                return
            rule.problem.blocks.workers.checkpoint()
            count = min(1 + _ENTRIES_PER_CALL // entries, max_passes - self.passes)
            if rule.records:
                # A trial run tells how long the log has to be.
                trial = tuple(part.copy() for part in state)
                _passes(*rows, trial, _NO_LOG, rule.settings, limits, count)
                self._logs.append(np.empty((int(trial[0][_UPDATES]), 3)))
            _passes(*rows, state, self._logs[-1], rule.settings, limits, count)
            error = self.errors / rule.total_weight
            rule.progress.update(f"pass {self.passes}: best error {error:.2%}")

    def updates(self, width: int) -> tuple[Array, Array]:
        """Each update's epoch, row, sign, margin and intercept, and the coefficients after it."""
        epochs, rows, steps = np.concatenate(self._logs).T
        remedy = "Record fewer rows, columns or passes."
        require_memory(40.0 * len(rows) * width, f"A table of {len(rows):,} updates", remedy)
        A = dense(self._axes.rows(self._rule.problem.data.X[rows.astype(np.intp)]))
        A = np.column_stack([A, np.full(len(A), self._rows[3])])
        thetas = np.vstack([self._first, steps[:, None] * A]).cumsum(axis=0)
        margins = np.sign(steps) * np.einsum("ij,ij->i", A, thetas[:-1]) + 0.0
        coef = thetas[1:, :-1] / self._axes.scale
        intercepts = thetas[1:, -1] - (coef * self._axes.shift).sum(axis=1)
        return np.column_stack([epochs, rows, np.sign(steps), margins, intercepts]), coef


@dataclass
class PerceptronRule:
    """If `watchful`, it looks for signs that the classes overlap, and notes them in `overlap`."""

    problem: SeparationProblem
    settings: RuleSettings
    seed: int
    progress: Progress
    records: bool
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
        if not self.watchful:
            self._advance(runs.values(), max_passes)
        elif runs and not self.overlap:
            self._watch(list(runs.values()), max_passes)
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
        passes = max(5, X.shape[1] // 16) if solvable else 20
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
        if axes is not RAW:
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
    state: tuple[Array, ...],
    log: Array,
    settings: RuleSettings,
    limits: tuple[float, float, float, bool],
    count: int,
) -> None:
    (rate, shuffled, tol, patience), (most_idle, most_slow, notable, hasty) = settings, limits
    figures, theta, best, order, random = state
    figures[_UPDATES], reviews = 0, len(theta) > WIDEST_SOLVED + 1 and len(rows[0]) > _FEW_ENTRIES
    for done in range(count):
        if shuffled:
            shuffle(order, random)
        figures[_PASSES] += 1
        near = _NEAR * figures[_MARGIN] if hasty and shuffled and reviews else np.nan
        found = _one_pass(rows, signed_weight, theta, order, rate, near, figures, log)
        mistakes, loss, figures[_MARGIN], n_near = found
        falling, figures[_LAST_MISTAKES] = mistakes < 0.8 * figures[_LAST_MISTAKES], mistakes
        if hasty and falling and mistakes and done + 1 < count and tol == -math.inf:
            # The next pass will most likely do better, so counting errors would be wasted.
            figures[_IDLE] = 0
        else:
            fewest = figures[_FEWEST_ERRORS]
            errors = _errors(rows, signed_weight, theta, fewest) if mistakes else 0.0
            figures[_IDLE] = 0 if errors < fewest else figures[_IDLE] + 1
            figures[_SLOW] += 1
            if errors < figures[_NOTED] - notable:
                figures[_SLOW], figures[_NOTED] = 0, errors
            if errors <= fewest and math.isfinite(loss + mistakes):
                figures[_FEWEST_ERRORS] = errors
                for j in range(len(theta)):
                    best[j] = theta[j]
            figures[_STALLED] = figures[_STALLED] + 1 if loss > figures[_LEAST_LOSS] - tol else 0
            figures[_LEAST_LOSS] = min(figures[_LEAST_LOSS], loss)
            tired = figures[_IDLE] >= most_idle or figures[_SLOW] >= most_slow
            if errors == 0 or tired or figures[_STALLED] >= patience:
                return
        hard, few = order[:n_near], (3 if falling else 20) * n_near < len(order)
        for _ in range(_MOST_REVIEWS if few and n_near and done + 1 < count else 0):
            shuffle(hard, random)
            if not _one_pass(rows, signed_weight, theta, hard, rate, near, figures, log)[0]:
                break


@jit(internal=True, allocates=False)
def _one_pass(
    rows: PackedRows,
    signed_weight: Array,
    theta: Array,
    order: Array,
    rate: float,
    near: float,
    figures: Array,
    log: Array,
) -> tuple[float, float, float, int]:
    """The mistakes, the mean loss max(0, −y·score), the mean margin, and the rows under `near`.

    Those rows are moved to the front of `order`. A `log` gets each update's pass, row and step.
    """
    mistakes, loss, total, margins, n_near = 0.0, 0.0, 0.0, 0.0, 0
    flat = rows[0], rows[1], rows[2]
    for place in range(len(order)):
        i = order[place]
        prefetch_rows(flat, order, place)
        sign, weight = math.copysign(1.0, signed_weight[i]), abs(signed_weight[i])
        total += weight
        shortfall = _shortfall(rows, i, sign, theta)
        margins -= shortfall
        if -shortfall <= near:
            order[place], order[n_near] = order[n_near], i
            n_near += 1
        if shortfall < 0:
            continue
        # A weight stands for so many copies in a row, and only those still wrong are mistakes.
        copies = weight
        if weight > 1:
            squared_length = row_product(flat, i, theta)[2] + rows[3]
            needed = np.floor(shortfall / (rate * squared_length)) + 1
            copies = needed if needed < weight else weight
        add_row(flat, i, sign * rate * copies, theta)
        theta[len(theta) - 1] += sign * rate * copies * rows[3]
        mistakes, loss, at = mistakes + copies, loss + weight * shortfall, int(figures[_UPDATES])
        if at < len(log):
            log[at, 0], log[at, 1], log[at, 2] = figures[_PASSES], i, sign * rate * copies
        figures[_UPDATES] += 1
    figures[_MISTAKES] += mistakes
    return mistakes, loss / total, margins / len(order), n_near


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


@jit(internal=True, allocates=False, inline=True)
def _shortfall(rows: PackedRows, i: int, sign: float, theta: Array) -> float:
    """−y·θ·a, plus an allowance: a margin that rounding could have made counts as zero."""
    (score, size, _) = row_product((rows[0], rows[1], rows[2]), i, theta)
    bias = theta[len(theta) - 1]
    return 4 * (len(theta) + 2) * EPS * (size + abs(bias)) - sign * (score + bias)  # type: ignore[no-any-return]
