"""A comparison's facts, put into the page."""

import hashlib
from pathlib import Path
from typing import Any

import jinja2

from tightfit import __version__
from tightfit.auto import summary
from tightfit.auto.column_facts import column_facts, summary_of
from tightfit.auto.comparison import Comparison
from tightfit.auto.messages import escape_controls
from tightfit.auto.report.errors import describe_errors, unseen_rows
from tightfit.auto.report.importance import importances
from tightfit.storage.atomic import atomic_write
from tightfit.tables.wording import counted


def write(
    path: Path, comparison: Comparison, table: Path, commands: tuple[str, str | None]
) -> None:
    """`commands` repeat the run on the file `table`, and recheck its model if that was saved."""
    setup, unseen = comparison.setup, unseen_rows(comparison)
    data, metric = setup.data, setup.metric
    scores = [*comparison.scores.values(), comparison.baseline]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tightfit.auto.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_without_controls,
    )
    templates.filters.update(counted=counted, summary=summary_of, figure=summary.figure)
    templates.tests["warning"] = lambda note: note.startswith("Warning")
    page = templates.get_template("page.html").render(
        describe_errors(data, unseen),
        comparison=comparison,
        data=data,
        metric=metric,
        size=summary.size(data),
        choice=summary.choice(comparison),
        certificate=comparison.pipeline[-1].certificate_,
        certificate_lines=summary.certificate_lines(comparison),
        scores=summary.score_table(comparison),
        leads=[metric.gain(score.value - comparison.baseline.value) for score in scores],
        n_unseen=sum(len(rows) for _, rows in unseen),
        importances=importances(data, unseen, metric, setup.seed),
        columns=column_facts(data.reading),
        table=table.name,
        digest=_digest(table),
        commands=commands,
        version=__version__,
    )
    with atomic_write(path) as file:
        file.write(page.encode("utf-8", "backslashreplace"))


def _digest(table: Path) -> str | None:
    """None for a pipe, which cannot be read again."""
    if not table.is_file():
        return None
    with table.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _without_controls(value: Any) -> Any:
    """HTML's escaping leaves the marks that would reverse the rest of a line."""
    return escape_controls(value) if type(value) is str else value
