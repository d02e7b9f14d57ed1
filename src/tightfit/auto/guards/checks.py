"""Whether a sign changes the score beyond noise, and so becomes a condition of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tightfit.auto import folds
from tightfit.auto.candidates import Candidate
from tightfit.auto.choice import Choice
from tightfit.auto.dataset import Dataset
from tightfit.auto.folds import FoldPlan, Split
from tightfit.auto.guards import signs
from tightfit.auto.scoring import paired_difference
from tightfit.auto.search import Runner
from tightfit.core.types import Array

SUBJECTS, TIME, MARK = "subjects", "time", "mark"
MakeRunner = Callable[[Dataset, FoldPlan], Runner]

_PROBED_MODELS, _PROBED_ROWS = 4, 6000
_LATEST = 0.3
# A change counts from this many standard errors, and this share of the baseline's loss.
_ERRORS, _LEAST_CHANGE = 2.5, 0.03


@dataclass(frozen=True)
class Condition:
    """What the headline assumes of some `columns`, and if known the outputs without that."""

    kind: str
    columns: list[str]
    attributes: list[str]
    otherwise: Choice | None


@dataclass(frozen=True)
class Guards:
    """Tries the first few `candidates`, for up to `seconds` each, on a sample of the rows."""

    runner: MakeRunner
    candidates: Sequence[Candidate]
    trusted: Sequence[str]
    seed: int
    seconds: float

    def drop_marks(self, data: Dataset) -> tuple[Dataset, list[Condition]]:
        """The table without the columns whose mere presence marks the target, if that matters."""
        if not (names := signs.marks(data, self.trusted)):
            return data, []
        plan = folds.plan(data, self.seed, _PROBED_ROWS)
        using, lacking = self._best(data, plan), self._best(data.without(names), plan)
        if using and lacking and not is_worse(lacking, using):
            return data, []
        return data.without(names), [Condition(MARK, names, [], using)]

    def follow_time(self, data: Dataset) -> tuple[Dataset, list[Condition]]:
        """The table in the order of the first of its dates after which errors grow."""
        for name, times in signs.event_dates(data, self.trusted).items():
            if self._errors_grow(data, times):
                mixed = self._best(data, folds.plan(data, self.seed, _PROBED_ROWS))
                return replace(data, times=times), [Condition(TIME, [name], [], mixed)]
        return data, []

    def _errors_grow(self, data: Dataset, times: Array) -> bool:
        """The latest rows are predicted from the earlier ones, and from as many of any time."""
        random, rows = np.random.default_rng(self.seed), folds.sample(data, self.seed, _PROBED_ROWS)
        start = max(np.quantile(times[rows], 1 - _LATEST, method="lower"), times[rows].min() + 1)
        earlier, later = rows[times[rows] < start], rows[times[rows] >= start]
        if min(len(earlier), len(later)) < 2 * folds.FOLDS or not folds.varies(data, earlier):
            return False
        units = np.arange(len(times)) if data.copies is None else data.copies
        side = random.integers(2, size=units.max() + 1)[units[later]] == 1
        halves = [half for half in (later[side], later[~side]) if len(half)]
        others = [random.permutation(np.setdiff1d(rows, half))[: len(earlier)] for half in halves]
        mixed = FoldPlan(list(map(Split, map(np.sort, others), halves)), rows, "", data.copies)
        if (among := self._best(data, mixed)) is None:
            return True
        forward = replace(mixed, folds=[Split(earlier, half) for half in halves])
        ahead = self._best(data, forward, [among.trials[0].candidate])
        return ahead is None or is_worse(ahead, among)

    def _best(self, data: Dataset, plan: FoldPlan, only: Any = None) -> Choice | None:
        """None if no model had the time, and then the cautious reading stands."""
        runner = self.runner(data, plan)
        tried = only or sorted(self.candidates, key=lambda one: one.turn)[:_PROBED_MODELS]
        # A model that has just finished a fit of this size needs no limit.
        seconds = math.inf if only else self.seconds
        trials = [runner.trial(candidate, {}) for candidate in tried]
        done = [t for t in runner.finish(trials, lambda: seconds) if t.failure is None]
        best = min(done, key=lambda trial: trial.loss, default=None)
        return None if best is None else Choice([best], runner.held, best.outputs)


def is_worse(cautious: Choice, usual: Choice) -> bool:
    """Whether the first has the higher loss beyond noise, on the rows that both held out."""
    held = cautious.held
    _, own, other = np.intersect1d(held.rows, usual.held.rows, return_indices=True)
    if not len(own):
        return False
    mean, error = paired_difference(usual.losses[other], cautious.losses[own], None)
    return mean > max(_ERRORS * error, _LEAST_CHANGE * held.baseline_loss)
