"""Choosing the winner, scoring it on rows that had no part in that, and refitting it."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.pipeline import Pipeline

from tightfit.auto import candidates, folds, scoring
from tightfit.auto.candidates import Candidate
from tightfit.auto.cluster import runner_at
from tightfit.auto.dataset import Dataset
from tightfit.auto.metrics import METRICS, REGRESSION, Metric
from tightfit.auto.search import OnProgress, TrialSearch
from tightfit.auto.trial import Trial
from tightfit.core.types import Array

_MOST_STORED_ERRORS = 999


@dataclass(frozen=True)
class Setup:
    """What is compared, by which score, on which folds. `notes` say what that leaves out."""

    data: Dataset
    candidates: Sequence[Candidate]
    metric: Metric
    plan: folds.FoldPlan
    seed: int
    notes: list[str]


@dataclass(frozen=True)
class Holdout:
    """The winner on the rows set aside. `pipeline` was fitted without them."""

    rows: Array
    pipeline: Pipeline
    predictions: Array
    value: float
    interval: tuple[float, float] | None
    baseline: float


@dataclass(frozen=True)
class Comparison:
    """Each candidate's score in the folds, best first, beside a model that ignores the features.

    `pipeline` is the winner, fitted to every row.
    """

    setup: Setup
    scores: dict[str, scoring.Score]
    baseline: scoring.Score
    winner: Trial
    holdout: Holdout | None
    pipeline: Pipeline
    notes: list[str]

    @property
    def best(self) -> str:
        return self.winner.candidate.name

    @property
    def headline(self) -> tuple[float, float]:
        """The winner's score and the baseline's: on the rows set aside, if there are any."""
        if self.holdout is None:
            return self.scores[self.best].value, self.baseline.value
        return self.holdout.value, self.holdout.baseline


def set_up(data: Dataset, models: Sequence[Candidate], metric: Metric | None, seed: int) -> Setup:
    """Without `models` or a `metric`, the usual ones for the table's task and size."""
    task = data.target["task"]
    metric = metric or next(metric for metric in METRICS if metric.task == task)
    for name, suited in [
        *((model.name, model.task) for model in models),
        (metric.name, metric.task),
    ]:
        if suited != task:
            raise ValueError(
                f"{name} is for {suited}, but predicting {data.target['name']!r} is {task}. "
                "Choose another, or change the task with --task."
            )
    chosen, skipped = (models, []) if models else candidates.defaults(task, len(data.y))
    cautions, plan = scoring.check_metric(metric, data.y), folds.plan(data, seed)
    return Setup(data, chosen, metric, plan, seed, [*plan.notes, *skipped, *cautions])


def compare(setup: Setup, deadline: float, show: OnProgress, scheduler: str | None) -> Comparison:
    """Score each candidate on the same folds, and refit the winner. Those that fail are skipped.

    `deadline` is by `time.monotonic`. `scheduler` is the address of a Dask cluster to search on.
    """
    data, plan, metric = setup.data, setup.plan, setup.metric
    truth = [data.y[fold.test] for fold in plan.folds]
    constant = [scoring.baseline_predictions(data.y[a], len(b), metric) for a, b in plan.folds]
    baseline = scoring.score(metric, truth, constant)
    with runner_at(scheduler, data, plan.folds) as runner:
        search = TrialSearch(runner, truth, metric, show)
        search.run(setup.candidates, deadline - time.monotonic(), setup.seed)
    while finalists := search.best_of_each():
        scores = {t.candidate.name: t.score for t in search.ranked(finalists) if t.score}
        top = next(iter(scores.values()))
        winner = next(
            t for t in finalists if t.score and scoring.within_noise(t.score, top, metric)
        )
        search.report(f"fitting {winner.candidate.name} to every row")
        try:
            holdout = plan.holdout and _score_holdout(winner, data, plan.holdout)
            pipeline = winner.fit(data)
        except Exception as error:
            for trial in search.trials:
                if trial.candidate is winner.candidate:
                    trial.score, trial.failure = None, error
            continue
        if metric.task == REGRESSION:
            pipeline[0].target_ = {**data.target, "errors": _errors(winner, truth, holdout, data)}
        return Comparison(setup, scores, baseline, winner, holdout, pipeline, search.notes())
    raise search.error()


def _score_holdout(winner: Trial, data: Dataset, split: folds.Split) -> Holdout | None:
    """None where a rare class leaves nothing to score."""
    metric, y_train, y = winner.metric, data.y[split.train], data.y[split.test]
    if (metric.balances and (y == y[0]).all()) or not scoring.is_defined(metric, y):
        return None
    with warnings.catch_warnings(action="ignore"):
        pipeline = winner.fit(data, split.train)
    X = pipeline[0]._encode(data.reading.rows(split.test))
    predictions = scoring.predictions(pipeline[-1], X, metric)
    value, baseline = (
        scoring.score(metric, [y], [answers]).value
        for answers in (predictions, scoring.baseline_predictions(y_train, len(y), metric))
    )
    groups = None if data.groups is None else data.groups[split.test]
    interval = scoring.interval(metric, y, predictions, groups, winner.seed)
    return Holdout(split.test, pipeline, predictions, value, interval, baseline)


def _errors(
    winner: Trial, truth: list[Array], holdout: Holdout | None, data: Dataset
) -> list[float]:
    """The sizes of the errors on unseen rows, rising, from which `predict` makes intervals."""
    errors = [y - outcome.predictions for y, outcome in zip(truth, winner.outcomes, strict=True)]
    if holdout is not None:
        errors.append(data.y[holdout.rows] - holdout.predictions)
    sizes = np.abs(np.concatenate(errors))
    if len(sizes) > _MOST_STORED_ERRORS:
        shares = np.arange(1, _MOST_STORED_ERRORS + 1) / (_MOST_STORED_ERRORS + 1)
        sizes = np.quantile(sizes, shares, method="higher")
    return sorted(sizes.tolist())
