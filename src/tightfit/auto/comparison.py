"""One run from start to end: the guards, the search, the choice, and the last fit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from sklearn.pipeline import Pipeline

from tightfit.auto import candidates, decision, folds
from tightfit.auto.candidates import Candidate
from tightfit.auto.choice import Choice, best_single, choose
from tightfit.auto.cluster import runners_at
from tightfit.auto.dataset import Dataset
from tightfit.auto.folds import FoldPlan
from tightfit.auto.guards import signs
from tightfit.auto.guards.checks import SUBJECTS, Condition, Guards, MakeRunner, is_worse
from tightfit.auto.metrics import METRICS, Metric
from tightfit.auto.search import FEWEST_ROWS, OnProgress, Trial, TrialSearch, best_of_each
from tightfit.core.compile.clock import WorkClock
from tightfit.core.deadline import OutOfTimeError
from tightfit.core.types import Array
from tightfit.tables.frames import find_column
from tightfit.tables.wording import quoted

# The shares of the time left for the search, without and with a second score to work out after it.
_SEARCH_SHARE, _SHARE_BEFORE_RESCORING = 0.85, 0.55
_PROBE_SHARE, _LEAST_PROBE_SECONDS = 0.04, 1.0
_LEAST_LAST_FIT_SECONDS = 5.0
_SHARE_OF_COPIES_TO_MENTION = 0.05
# With one class this many times as common as another, accuracy barely sees the rarer.
_IMBALANCE = 4


@dataclass(frozen=True)
class Setup:
    """What is compared, and how it is scored. `named` candidates are all tried, and not blended."""

    data: Dataset
    candidates: Sequence[Candidate]
    metric: Metric
    notes: list[str]
    named: bool = False
    single: bool = False
    costs: decision.Costs | None = None
    trusted: Sequence[str] = ()
    seed: int = 0
    n_jobs: int | None = None


@dataclass(frozen=True)
class Comparison:
    """The `chosen` model, which `pipeline` is, and the best `single` one, which may be the same.

    `setup.data` is the table as the guards left it, and `plan` has the folds of the `trials`: each
    candidate's best. `chosen.outputs` are for `chosen.held.rows`, under the `conditions`.
    `sample` has the rows of the last fit, if there was no time for all.
    """

    setup: Setup
    plan: FoldPlan
    trials: list[Trial]
    chosen: Choice
    single: Choice | None
    conditions: list[Condition]
    pipeline: Pipeline
    sample: Array | None
    notes: list[str]
    # The folds of the headline, and the search's own held-out rows, where those differ.
    scored_by: FoldPlan
    searched: Choice = field(repr=False)

    def shifts_of(self, choice: Choice) -> Any:
        """What the decision rule adds to each held-out row's outputs."""
        held, outputs = choice.held, choice.outputs
        # A model that ignores the features gives the commonest class, or else the cheaper answer.
        metric = self.setup.metric if choice.trials else METRICS[0]

        def of_fold(others: Array, own: Array) -> Array:
            found = decision.shifts(metric, self.setup.costs, held.y[others], outputs[others])
            return np.broadcast_to(0.0 if found is None else found, outputs[own].shape)

        return held.crossed(of_fold) if outputs.ndim > 1 else 0.0

    def answers(self) -> tuple[Array, Array, Array]:
        """For each held-out row: the class named, a probability, and whether its class came true.

        That is the probability of the positive one of two classes, or else of the one named.
        """
        y, outputs, costs = self.chosen.held.y, self.chosen.outputs, self.setup.costs
        given = (outputs + self.shifts_of(self.chosen)).argmax(axis=1)
        about = given if costs is None else costs.positive
        return given, special.softmax(outputs, axis=1)[np.arange(len(y)), about], y == about


def set_up(data: Dataset, models: Sequence[Candidate], metric: Metric | None, **more: Any) -> Setup:
    """Without `models` or a `metric`, the usual ones for the table's task and size."""
    task, name = data.target["task"], data.target["name"]
    metric = metric or next(metric for metric in METRICS if metric.task == task)
    for one, suited in [(m.name, m.task) for m in models] + [(metric.name, metric.task)]:
        if suited != task:
            raise ValueError(
                f"{one} is for {suited}, but predicting {name!r} is {task}. "
                "Choose another, or change the task with --task."
            )
    chosen, notes = (models, []) if models else candidates.defaults(task, len(data.y))
    data = replace(data, copies=signs.copies(data))
    names = [column["name"] for column in data.reading.columns]
    more["trusted"] = [find_column(column, names) for column in more.get("trusted", ())]
    # Folds that cannot be made are refused before anything is printed.
    folds.plan(data, 0)
    notes += _on_copies(data) + _on_metric(metric, data, more.get("costs"))
    return Setup(data, chosen, metric, notes, named=bool(models), **more)


def _on_copies(data: Dataset) -> list[str]:
    count = 0 if data.copies is None else len(data.y) - data.copies.max() - 1
    return [
        f"{count:,} of the {len(data.y):,} rows repeat another in every column that is used. "
        "Each stays in one fold with its copies."
    ] * bool(count >= _SHARE_OF_COPIES_TO_MENTION * len(data.y))


def _on_metric(metric: Metric, data: Dataset, costs: decision.Costs | None) -> list[str]:
    """Refuse a metric that these targets do not define, and remark on one that would mislead."""
    if not len(data.classes):
        return []
    counts = np.bincount(data.places)
    if metric.ranks and (len(counts) != 2 or counts.min() < 2):
        raise ValueError(f"--metric {metric.name} needs two classes, of two rows or more each.")
    has_costs = costs is not None and costs.of_missing is not None
    if metric.name != "accuracy" or counts.max() < _IMBALANCE * counts.min() or has_costs:
        return []
    common, rare = (quoted(data.classes[i]) for i in (counts.argmax(), counts.argmin()))
    return [
        f"With so few rows of {rare}, accuracy may mislead: always answering {common} scores "
        f"{counts.max() / len(data.y):.3f}. AUC shows how well the rows are ranked, and --metric "
        "balanced_accuracy counts each class the same."
    ]


def compare(
    setup: Setup, budget: float, spent: float, show: OnProgress, scheduler: Any
) -> Comparison:
    """Use what is left of the `budget`, in seconds. `scheduler` is a Dask cluster's address."""
    with WorkClock() as clock, runners_at(scheduler) as make:
        runner = partial(make, setup.seed, clock, setup.n_jobs)
        seconds = max(_PROBE_SHARE * budget, _LEAST_PROBE_SECONDS)
        guards = Guards(runner, setup.candidates, setup.trusted, setup.seed, seconds)
        data, conditions = guards.drop_marks(setup.data)
        subjects = None
        if data.groups is None and data.times is None:
            subjects = signs.subjects(data, folds.sample(data, setup.seed), setup.trusted)
            data, timed = guards.follow_time(data)
            conditions += timed
        share = _SEARCH_SHARE if subjects is None else _SHARE_BEFORE_RESCORING
        end = clock.now() + share * (budget - spent - clock.now())
        run = _Run(replace(setup, data=data), runner, clock, budget)
        result = run.finish(run.search(end, show), conditions)
        return result if subjects is None else run.for_new_subjects(result, subjects)


class _Run:
    """`_most` is the number of rows that the search fell back on, if all were too many."""

    def __init__(self, setup: Setup, runner: MakeRunner, clock: WorkClock, budget: float) -> None:
        self._setup, self._make, self._clock, self._budget = setup, runner, clock, budget
        self._most: int | None = None

    def search(self, end: float, show: OnProgress) -> TrialSearch:
        setup, data = self._setup, self._setup.data
        while True:
            self._runner = self._make(data, folds.plan(data, setup.seed, self._most))
            search = TrialSearch(self._runner, setup.candidates, show)
            search.run(end, exhaustive=setup.named)
            n_rows = len(self._runner.plan.rows)
            if search.succeeded() or not search.ran_out_of_time() or n_rows <= FEWEST_ROWS:
                return search
            self._most = max(FEWEST_ROWS, n_rows // 5)

    def finish(self, search: TrialSearch, conditions: list[Condition]) -> Comparison:
        """Choose, and fit to every row. A model whose last fit fails gives way to the next."""
        setup, plan, held = self._setup, self._runner.plan, self._runner.held
        alone = setup.named or setup.single
        while trials := search.succeeded():
            single = best_single(trials, held)
            if (chosen := single if alone else choose(trials, held, single)) is None:
                break
            search.report(f"fitting {chosen.name} to every row")
            try:
                pipeline, sample = self._last_fit(chosen)
            except Exception as error:
                if chosen.weights is None:
                    search.discard(chosen.trials[0].candidate, error)
                elif single is None or not isinstance(error, ValueError | MemoryError):
                    raise
                alone = alone or chosen.weights is not None
                continue
            notes = [note for note in pipeline[0].notes_ if note not in setup.data.notes]
            notes += self._notes(sample) + search.notes()
            found = best_of_each(trials), chosen, single, conditions, pipeline, sample, notes
            return Comparison(setup, plan, *found, scored_by=plan, searched=chosen)
        raise search.error()

    def _last_fit(self, chosen: Choice) -> tuple[Pipeline, Array | None]:
        """The model, and its rows unless it has all. One that was slow to compare gets a limit."""
        setup, plan = self._setup, self._runner.plan
        fit = partial(_fit, setup, plan, chosen)
        if self._most is None:
            return fit(None), None
        with suppress(OutOfTimeError):
            end = self._clock.now() + max(self._budget, _LEAST_LAST_FIT_SECONDS)
            return self._clock.run_until(end, lambda: fit(None)), None
        return fit(plan.rows), plan.rows

    def _notes(self, sample: Array | None) -> list[str]:
        data, rows = self._setup.data, self._runner.plan.rows
        values = {n: own for n, own in data.reading.values.items() if n not in self._setup.trusted}
        notes = signs.target_leaks(values, data.places, data.target["name"])
        size = f"{len(rows):,}"
        if len(rows) < len(data.y):
            cause = " A larger --time-budget uses more." * (self._most is not None)
            notes.append(f"Models are compared and scored on {size} rows, drawn at random.{cause}")
        if sample is not None:
            notes.append(
                f"Warning: there was no time to fit the model to every row, so it knows only those "
                f"{size} rows."
            )
        return notes

    def for_new_subjects(self, result: Comparison, subjects: signs.Subjects) -> Comparison:
        """The same model, with the score for subjects that it has not seen if that is worse."""
        data = replace(self._setup.data, groups=subjects.codes)
        try:
            runner = self._make(data, folds.plan(data, self._setup.seed, self._most))
        except ValueError:
            return result
        unseen = result.chosen.scored_in(runner)
        if not is_worse(unseen, result.chosen):
            return result
        single = result.single
        if single is not None:
            single = unseen if single is result.chosen else single.scored_in(runner)
        condition = Condition(SUBJECTS, [subjects.column], subjects.attributes, result.chosen)
        result = replace(result, chosen=unseen, single=single, scored_by=runner.plan)
        return replace(result, conditions=[*result.conditions, condition])


def _fit(setup: Setup, plan: FoldPlan, chosen: Choice, rows: Array | None) -> Pipeline:
    data = setup.data
    pipeline = chosen.fit(data, plan, rows, setup.n_jobs)
    if len(data.classes):
        shifts = decision.shifts(setup.metric, setup.costs, chosen.held.y, chosen.outputs)
        if shifts is not None:
            own = shifts[np.isin(data.classes, pipeline[-1].classes_)]
            ruled = decision.with_rule(pipeline[-1], own, chosen.trials[0].factor)
            pipeline.steps[-1] = "model", ruled
    return pipeline
