"""A run's facts, put into the page."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import typer

from tightfit import __version__
from tightfit.app import command_text as command
from tightfit.app import console
from tightfit.auto import summary
from tightfit.auto.candidate import CLASSIFICATION
from tightfit.auto.comparison import Comparison
from tightfit.auto.dataset import Dataset
from tightfit.auto.metrics import Metric
from tightfit.auto.report import mistakes, plain_words
from tightfit.auto.report.shuffling import Importance, importances
from tightfit.auto.report.unseen import Unseen
from tightfit.storage.atomic import atomic_write
from tightfit.tables.facts import column_facts, summary_of
from tightfit.tables.wording import counted

_MOST_COLUMNS = 20
_WARNING = "Warning"


def write(
    path: Path, data: Dataset, comparison: Comparison, notes: Sequence[str], context: typer.Context
) -> None:
    """`notes` are those of the run that neither `data` nor `comparison` holds."""
    unseen, table = Unseen(data, comparison), Path(context.params["table"])
    found = importances(unseen, comparison.metric, context.params["seed"])
    remarks = [*data.notes, *notes]
    facts = {
        **_result(data, comparison),
        **_mistakes(data, unseen),
        **_importances(found, data.reading.values.width, comparison.metric),
        "warnings": [line for line in remarks if line.startswith(_WARNING)],
        "reading_notes": [line for line in data.notes if not line.startswith(_WARNING)],
        "search_notes": [n for n in (*notes, *comparison.notes) if not n.startswith(_WARNING)],
        "unseen_rows": counted(len(unseen.y), "row"),
        "columns": [(fact, summary_of(fact)) for fact in column_facts(data.reading)],
        "table": table.name,
        "digest": _digest(table),
        "command": command.repeat(context),
        "check": command.recheck(context),
        "version": __version__,
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tightfit.auto.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_without_instructions,
    )
    page = templates.get_template("page.html").render(facts)
    with atomic_write(path) as file:
        file.write(page.encode("utf-8", "backslashreplace"))


def _result(data: Dataset, comparison: Comparison) -> dict[str, Any]:
    metric, holdout, best = comparison.metric, comparison.holdout, comparison.best.name
    certificate = comparison.pipeline[-1].certificate_
    scores = [*comparison.scores.values(), comparison.baseline]
    leads = _shares([metric.gain(score.value - comparison.baseline.value) for score in scores])
    score = holdout.value if holdout else comparison.scores[best].value
    baseline = holdout.baseline if holdout else comparison.baseline.value
    rows = summary.score_rows(comparison)
    return {
        "target": data.target["name"],
        "task": data.target["task"],
        "size": summary.size(data),
        "best": best,
        "metric": metric.name,
        "set_aside": holdout is not None,
        "score": summary.figure(score, metric),
        "baseline": summary.figure(baseline, metric),
        "choice": summary.choice(data, comparison),
        "status": certificate.status,
        "verdict": plain_words.verdict(certificate),
        "meaning": plain_words.meaning(comparison.pipeline[-1]),
        "certificate": summary.proof(comparison)[0],
        "score_heading": summary.score_heading(comparison),
        "scores": [(*row, lead) for row, lead in zip(rows, leads, strict=True)],
    }


def _mistakes(data: Dataset, unseen: Unseen) -> dict[str, Any]:
    target = data.target
    if target["task"] != CLASSIFICATION:
        return mistakes.of_quantities(unseen)
    return mistakes.of_classes(unseen, dict(zip(target["classes"], target["labels"], strict=True)))


def _importances(found: list[Importance], n_columns: int, metric: Metric) -> dict[str, Any]:
    shown = found[:_MOST_COLUMNS]
    rows = [
        (each.name, summary.figure(each.loss, metric), summary.figure(each.spread, metric), share)
        for each, share in zip(shown, _shares([each.loss for each in shown]), strict=True)
    ]
    hidden, untried = len(found) - len(shown), n_columns - len(found)
    return {
        "importances": rows,
        "minor_columns": hidden and counted(hidden, "column"),
        "untried_columns": untried and counted(untried, "column"),
    }


def _shares(values: list[float]) -> list[float]:
    """Bar lengths, from 0 to 1."""
    return [value / max(values) if value > 0 else 0.0 for value in values]


def _digest(table: Path) -> str | None:
    """None for a pipe, which cannot be read again."""
    if not table.is_file():
        return None
    with table.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _without_instructions(value: Any) -> Any:
    """Escaping leaves the marks that would reverse the rest of a line."""
    return console.harmless(value) if type(value) is str else value
