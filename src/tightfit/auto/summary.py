"""What `tightfit fit` prints, for people and as JSON."""

import re
from typing import Any

from tightfit.auto.comparison import Comparison
from tightfit.auto.dataset import Dataset
from tightfit.auto.metrics import Metric
from tightfit.core.types import Array
from tightfit.tables.target import CLASSIFICATION
from tightfit.tables.wording import counted, first_few, quoted

_MOST_NAMED = 5


def describe_task(data: Dataset) -> str:
    """What is predicted, from how much."""
    target = data.target
    task = "regression"
    if target["task"] == CLASSIFICATION:
        labels = target["labels"]
        named = first_few(labels) if len(labels) <= _MOST_NAMED else f"{len(labels)} classes"
        task = f"classification into {named}"
    return f"Predicting {quoted(target['name'])} from {size(data)}: {task}."


def size(data: Dataset) -> str:
    """The rows and columns that are learnt from."""
    return f"{counted(len(data.y), 'row')} and {counted(data.reading.values.width, 'column')}"


def figure(value: float, metric: Metric) -> str:
    """A score to three decimals, or an error in the target's unit to five digits."""
    return format(value, "z.3f" if metric.higher_is_better else ".5g")


def score_heading(comparison: Comparison) -> str:
    """What the scores of the comparison are."""
    metric, plan = comparison.metric, comparison.plan
    direction = "" if metric.higher_is_better else ", lower is better"
    return (
        f"{metric.name} ± spread over {counted(len(plan.folds), 'fold')} ({plan.style}){direction}"
    )


def score_rows(comparison: Comparison) -> list[tuple[str, str, str]]:
    """Each model's name, score and spread, best first, and then the baseline's."""
    metric = comparison.metric
    guess = "commonest class" if metric.task == CLASSIFICATION else "mean"
    scores = {**comparison.scores, f"baseline ({guess})": comparison.baseline}
    return [(name, figure(s.value, metric), figure(s.spread, metric)) for name, s in scores.items()]


def score_table(comparison: Comparison) -> list[str]:
    """The comparison as aligned lines."""
    rows = score_rows(comparison)
    width, value_width = (max(len(row[i]) for row in rows) for i in (0, 1))
    return [
        f"{'model':<{width}}  {score_heading(comparison)}",
        *(f"{name:<{width}}  {value:>{value_width}} ± {spread}" for name, value, spread in rows),
    ]


def choice(data: Dataset, comparison: Comparison) -> list[str]:
    """The winner, why it won, and how well it predicts."""
    name, top = comparison.best.name, next(iter(comparison.scores))
    settings = ", ".join(f"{key}={value!r}" for key, value in comparison.settings.items())
    reason = "" if top == name else f" It is simpler than {top}, whose lead is within the noise."
    lines = [f"Best: {name}({settings}), refitted on every row.{reason}"]
    metric, holdout = comparison.metric, comparison.holdout
    if holdout is None:
        lead = comparison.scores[name].value - comparison.baseline.value
        lines.append(
            "Too few rows, groups or rows of a class to set some aside: the folds chose it, so "
            "its score flatters it."
        )
    else:
        lead = holdout.value - holdout.baseline
        value, baseline = figure(holdout.value, metric), figure(holdout.baseline, metric)
        interval = "too few groups or rows for an interval"
        if holdout.interval is not None:
            interval = "95% interval " + " to ".join(figure(x, metric) for x in holdout.interval)
        lines.append(
            f"On {counted(len(holdout.rows), 'row')} that had no part in choosing it: "
            f"{metric.name} {value} ({interval}; baseline {baseline})."
        )
        lines += _classes_not_scored(data, holdout.rows)
    if metric.gain(lead) <= 0:
        lines.append(
            "It did not beat the baseline, so these columns may say nothing of the target."
        )
    return lines


def _classes_not_scored(data: Dataset, rows: Array) -> list[str]:
    if data.target["task"] != CLASSIFICATION:
        return []
    scored = set(data.y[rows].tolist())
    pairs = zip(data.target["classes"], data.target["labels"], strict=True)
    absent = [label for value, label in pairs if value not in scored]
    return [f"The score leaves out classes that those rows lack: {first_few(absent)}."] * bool(
        absent
    )


def proof(comparison: Comparison) -> list[str]:
    """The winner's certificate, which speaks of the fit and not of the score."""
    encoder, model = comparison.pipeline[0], comparison.pipeline[-1]
    text = str(model.certificate_)
    if not hasattr(model, "feature_names_in_"):
        # Given a bare matrix, a model calls its features x0, x1 and so on.
        names = {f"x{i}": quoted(name) for i, name in enumerate(encoder.get_feature_names_out())}
        text = re.sub(r"\bx[0-9]+\b", lambda found: names.get(found[0], found[0]), text)
    caveat = "That is about the fit, not its accuracy on new rows: the score estimates that."
    return [text, caveat] if model.certificate_.ok else [text]


def as_json(data: Dataset, comparison: Comparison) -> dict[str, Any]:
    """What `--json` prints. The winner is first, with its score on the rows set aside."""
    best, holdout = comparison.best.name, comparison.holdout
    scores = {name: score.value for name, score in comparison.scores.items()}
    in_folds = scores.pop(best)
    scores = {best: in_folds if holdout is None else holdout.value, **scores}
    return {
        "rows": len(data.y),
        "task": data.target["task"],
        "metric": comparison.metric.name,
        "best": best,
        "models": [{"name": name, "score": score} for name, score in scores.items()],
        "certificate": comparison.pipeline[-1].certificate_.to_dict(),
    }
