"""Choosing the winner, scoring it on rows that had no part in that, refitting and describing it."""

import re
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tightfit.auto import candidates, folds, scoring
from tightfit.auto.candidates import Candidate
from tightfit.auto.cluster import runner_at
from tightfit.auto.dataset import Dataset, labels_of
from tightfit.auto.metrics import CLASSIFICATION, METRICS, REGRESSION, Metric
from tightfit.auto.search import OnProgress, Trial, TrialSearch
from tightfit.core.types import Array
from tightfit.tables.wording import counted, first_few, quoted

_MOST_STORED_ERRORS = 999
_MOST_NAMED = 5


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
    for name, suited in [(m.name, m.task) for m in models] + [(metric.name, metric.task)]:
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


def describe_task(data: Dataset) -> str:
    """What is predicted, from how much."""
    task = "regression"
    if labels := data.target.get("labels"):
        named = first_few(labels) if len(labels) <= _MOST_NAMED else f"{len(labels)} classes"
        task = f"classification into {named}"
    return f"Predicting {quoted(data.target['name'])} from {size(data)}: {task}."


def size(data: Dataset) -> str:
    """The rows and columns that are learnt from."""
    return f"{counted(len(data.y), 'row')} and {counted(len(data.reading.values), 'column')}"


def figure(value: float, metric: Metric) -> str:
    """A score to three decimals, or an error in the target's unit to five digits."""
    return format(value, "z.3f" if metric.higher_is_better else ".5g")


def score_table(comparison: Comparison) -> list[tuple[str, str]]:
    """A heading, and then each model's name and score, best first, and the baseline's."""
    metric, plan = comparison.setup.metric, comparison.setup.plan
    heading = f"{metric.name} ± spread over {counted(len(plan.folds), 'fold')} ({plan.style})"
    constant = "commonest class" if metric.task == CLASSIFICATION else "mean"
    scores = {**comparison.scores, f"baseline ({constant})": comparison.baseline}
    width = max(len(figure(score.value, metric)) for score in scores.values())
    return [("model", heading + ", lower is better" * (not metric.higher_is_better))] + [
        (name, f"{figure(score.value, metric):>{width}} ± {figure(score.spread, metric)}")
        for name, score in scores.items()
    ]


def choice(comparison: Comparison) -> list[str]:
    """The winner, why it won, and how well it predicts."""
    name, top, winner = comparison.best, next(iter(comparison.scores)), comparison.winner
    chosen = {**winner.candidate.settings, **winner.changes}
    settings = ", ".join(f"{key}={getattr(comparison.pipeline[-1], key)!r}" for key in chosen)
    reason = "" if top == name else f" It is simpler than {top}, whose lead is within the noise."
    lines = [f"Best: {name}({settings}), refitted on every row.{reason}"]
    data, metric, holdout = comparison.setup.data, winner.metric, comparison.holdout
    value, baseline = comparison.headline
    if holdout is None:
        lines.append(
            "Too few rows, groups or rows of a class to set some aside: the folds chose it, so "
            "its score flatters it."
        )
    else:
        interval = "too few groups or rows for an interval"
        if holdout.interval is not None:
            interval = "95% interval " + " to ".join(figure(x, metric) for x in holdout.interval)
        lines.append(
            f"On {counted(len(holdout.rows), 'row')} that had no part in choosing it: "
            f"{metric.name} {figure(value, metric)} ({interval}; baseline "
            f"{figure(baseline, metric)})."
        )
        scored = set(data.y[holdout.rows].tolist())
        if absent := [label for y, label in labels_of(data.target).items() if y not in scored]:
            lines.append(f"The score leaves out classes that those rows lack: {first_few(absent)}.")
    if metric.gain(value - baseline) <= 0:
        lines.append(
            "It did not beat the baseline, so these columns may say nothing of the target."
        )
    return lines


def certificate_lines(comparison: Comparison) -> list[str]:
    """The winner's certificate, a sentence a line, in the names of the table's columns."""
    encoder, model = comparison.pipeline[0], comparison.pipeline[-1]
    # Given a bare matrix, a model calls its features x0, x1 and so on.
    features = [] if hasattr(model, "feature_names_in_") else encoder.get_feature_names_out()
    names = {f"x{i}": quoted(name) for i, name in enumerate(features)}
    return [
        re.sub(r"\bx[0-9]+\b", lambda found: names.get(found[0], found[0]), sentence)
        for sentence in model.certificate_._sentences()
    ]


def as_json(comparison: Comparison) -> dict[str, Any]:
    """What `--json` prints. The winner is first, with its score on the rows set aside."""
    others = {name: s.value for name, s in comparison.scores.items() if name != comparison.best}
    scores = {comparison.best: comparison.headline[0], **others}
    return {
        "rows": len(comparison.setup.data.y),
        "task": comparison.setup.metric.task,
        "metric": comparison.setup.metric.name,
        "best": comparison.best,
        "models": [{"name": name, "score": score} for name, score in scores.items()],
        "certificate": comparison.pipeline[-1].certificate_.to_dict(),
    }
