"""What `tightfit fit` prints, for people and as JSON."""

from typing import Any

from tightfit.app.comparison import Comparison, Score
from tightfit.app.dataset import Dataset
from tightfit.core.certificate import Certificate
from tightfit.tables.target import CLASSIFICATION
from tightfit.tables.wording import counted, first_few, quoted


def describe_task(data: Dataset) -> str:
    """What is predicted, from how much."""
    target = data.target
    task = "regression"
    if target["task"] == CLASSIFICATION:
        task = f"classification into {first_few(target['labels'])}"
    size = f"{counted(len(data.y), 'row')} and {counted(data.reading.values.width, 'column')}"
    return f"Predicting {quoted(target['name'])} from {size}: {task}."


def score_table(comparison: Comparison) -> list[str]:
    """Each model's score and spread, best first, above the baseline's."""
    metric = comparison.metric
    guess = "commonest class" if metric.task == CLASSIFICATION else "mean"
    rows = [(score.name, score) for score in comparison.scores]
    rows.append((f"baseline ({guess})", comparison.baseline))
    width = max(len(name) for name, _ in rows)
    direction = "" if metric.higher_is_better else ", lower is better"
    figures = [_figures(score, metric.higher_is_better) for _, score in rows]
    value_width = max(len(value) for value, _ in figures)
    return [
        f"{'model':<{width}}  {metric.name} ± spread over {comparison.n_folds} folds{direction}",
        *(
            f"{name:<{width}}  {value:>{value_width}} ± {spread}"
            for (name, _), (value, spread) in zip(rows, figures, strict=True)
        ),
    ]


def verdict(comparison: Comparison, certificate: Certificate) -> list[str]:
    """The winner and its certificate, which speaks of the fit and not of the score."""
    lines = [f"Best: {comparison.best.name}, refitted on every row.", str(certificate)]
    if certificate.ok:
        lines.append("That proves the fit, not its accuracy on new rows: the score estimates that.")
    lead = comparison.scores[0].value - comparison.baseline.value
    if (lead if comparison.metric.higher_is_better else -lead) <= 0:
        lines.append("No model beat the baseline, so these columns may say nothing of the target.")
    return lines


def as_json(data: Dataset, comparison: Comparison, certificate: Certificate) -> dict[str, Any]:
    """The record that `--json` prints."""
    return {
        "rows": len(data.y),
        "task": data.target["task"],
        "metric": comparison.metric.name,
        "best": comparison.best.name,
        "models": [{"name": score.name, "score": score.value} for score in comparison.scores],
        "certificate": certificate.to_dict(),
    }


def _figures(score: Score, unitless: bool) -> tuple[str, str]:
    style = ".3f" if unitless else ".5g"
    return format(score.value, style), format(score.spread, style)
