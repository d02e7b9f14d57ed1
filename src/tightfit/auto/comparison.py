"""Choosing the winner, scoring it on rows that had no part in that, and refitting it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tightfit.app.console import ProgressBar
from tightfit.auto import scoring
from tightfit.auto.candidate import REGRESSION, Candidate
from tightfit.auto.dataset import Dataset
from tightfit.auto.folds import Plan, Split
from tightfit.auto.metrics import Metric
from tightfit.auto.scoring import Score
from tightfit.auto.search import Search
from tightfit.auto.trial import Runner, Trial
from tightfit.core.types import Array

_MOST_STORED_ERRORS = 999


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

    `pipeline` is the winner, fitted to every row, and `settings` are those that were chosen.
    """

    metric: Metric
    plan: Plan
    scores: dict[str, Score]
    baseline: Score
    winner: Trial
    settings: dict[str, Any]
    holdout: Holdout | None
    pipeline: Pipeline
    notes: list[str]

    @property
    def best(self) -> Candidate:
        return self.winner.candidate


def compare(
    data: Dataset,
    plan: Plan,
    candidates: Sequence[Candidate],
    metric: Metric,
    *,
    runner: Runner,
    seed: int,
    seconds: float,
    bar: ProgressBar,
) -> Comparison:
    """Score each candidate on the same folds, and refit the winner. Those that fail are skipped."""
    truth = [data.y[fold.test] for fold in plan.folds]
    guesses = [scoring.guesses(data.y[train], len(test), metric) for train, test in plan.folds]
    baseline = scoring.score(metric, truth, guesses)
    search = Search(runner, truth, metric, seed)
    search.run(candidates, seconds, bar)
    while finalists := search.best_of_each():
        scores = {t.candidate.name: t.score for t in search.ranked(finalists) if t.score}
        winner = _simplest_good_one(finalists, next(iter(scores.values())), metric)
        bar.show(*search.progress(), f"fitting {winner.candidate.name} to every row")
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
        chosen = {**winner.candidate.settings, **winner.changes}
        settings = {name: getattr(pipeline[-1], name) for name in chosen}
        return Comparison(
            metric,
            plan,
            scores,
            baseline,
            winner,
            settings,
            holdout,
            pipeline,
            search.notes(),
        )
    raise search.error()


def _simplest_good_one(finalists: Sequence[Trial], top: Score, metric: Metric) -> Trial:
    return next(t for t in finalists if t.score and scoring.within_noise(t.score, top, metric))


def _score_holdout(winner: Trial, data: Dataset, split: Split) -> Holdout | None:
    """None where a rare class leaves nothing to score."""
    metric, y_train, y = winner.metric, data.y[split.train], data.y[split.test]
    if (metric.balances and (y == y[0]).all()) or not scoring.is_defined(metric, y):
        return None
    with warnings.catch_warnings(action="ignore"):
        pipeline = winner.fit(data, split.train)
    X = pipeline[0]._encode(data.reading.values[split.test])
    predictions = scoring.predictions(pipeline[-1], X, metric)
    value, baseline = (
        scoring.score(metric, [y], [answers]).value
        for answers in (predictions, scoring.guesses(y_train, len(y), metric))
    )
    groups = None if data.groups is None else data.groups[split.test]
    interval = scoring.interval(metric, y, predictions, groups, winner.seed)
    return Holdout(split.test, pipeline, predictions, value, interval, baseline)


def _errors(winner: Trial, truth: list[Array], holdout: Holdout | None, data: Dataset) -> Any:
    """The sizes of the errors on unseen rows, rising, from which `predict` makes intervals."""
    errors = [y - outcome.predictions for y, outcome in zip(truth, winner.outcomes, strict=True)]
    if holdout is not None:
        errors.append(data.y[holdout.rows] - holdout.predictions)
    sizes = np.abs(np.concatenate(errors))
    if len(sizes) > _MOST_STORED_ERRORS:
        shares = np.arange(1, _MOST_STORED_ERRORS + 1) / (_MOST_STORED_ERRORS + 1)
        sizes = np.quantile(sizes, shares, method="higher")
    return np.sort(sizes).tolist()
