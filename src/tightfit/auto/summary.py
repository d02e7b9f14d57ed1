"""A comparison in words, for the terminal and the report, and as JSON."""

import re
from typing import Any

from tightfit.auto.comparison import Comparison
from tightfit.auto.dataset import Dataset, labels_of
from tightfit.auto.metrics import CLASSIFICATION, Metric
from tightfit.tables.wording import counted, first_few, quoted

_MOST_NAMED = 5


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
