"""The page itself, and its head alone for a notebook."""

import hashlib
import math
from pathlib import Path
from typing import Any

import jinja2
from sklearn.pipeline import Pipeline

from tightfit import __version__
from tightfit.auto import summary
from tightfit.auto.comparison import Comparison
from tightfit.auto.explain.contributions import Explainer
from tightfit.storage.atomic import atomic_write
from tightfit.tables.reading import column_facts, summary_of
from tightfit.tables.wording import counted, escape_controls


def write_report(
    path: Path, comparison: Comparison, table: Path | None, commands: tuple[str, str | None] | None
) -> None:
    """`commands` repeat the run on the file `table`, and recheck its model if that was saved."""
    # A notebook's card need not wait for Matplotlib.
    from tightfit.auto.report import actions, effects, errors

    data, metric = comparison.setup.data, comparison.setup.metric
    record, found = comparison.pipeline[0].record_, effects.effects(comparison)
    page = _render(
        "report.html",
        **_of_model(comparison.pipeline),
        **errors.describe_errors(comparison),
        **actions.actions(comparison),
        comparison=comparison,
        data=data,
        size=summary.size(data),
        leads=[metric.gain(row["score"] - record["baseline"]) for row in record["leaderboard"]],
        effects=found,
        segments=errors.by_segment(comparison, [effect.column for effect in found]),
        columns=column_facts(data.reading),
        table=table.name if table else "a table",
        digest=table and _digest(table),
        commands=commands,
        version=__version__,
    )
    with atomic_write(path) as file:
        file.write(page.encode("utf-8", "backslashreplace"))


def notebook_card(title: str, pipeline: Pipeline | None) -> str:
    """HTML that brings no style sheet, so it follows the notebook's own colours."""
    facts = {"record": None} if pipeline is None else _of_model(pipeline)
    return _render("card.html", title=title, **facts)


def _of_model(pipeline: Pipeline) -> dict[str, Any]:
    record, explainer = pipeline[0].record_, Explainer(pipeline)
    return {
        "record": record,
        "target": pipeline[0].target_,
        "findings": summary.findings(record),
        "summary": summary,
        "scores": summary.score_table(record),
        "scale": explainer.scale(explainer.place_of()),
        "explainer": explainer,
        "certificate": pipeline[-1].certificate_,
        "certificate_lines": summary.certificate_lines(pipeline),
    }


def _render(template: str, **facts: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tightfit.auto.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        # HTML's escaping leaves the marks that would reverse the rest of a line.
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
    )
    templates.filters.update(counted=counted, summary=summary_of, figure=summary.figure)
    templates.filters.update(amount=_amount, percent="{:.1%}".format, whole="{:,}".format)
    templates.tests["warning"] = lambda note: note.startswith("Warning")
    return templates.get_template(template).render(facts)


def _amount(value: float, like: float | None = None, sign: str = "") -> str:
    """To four digits, or with the decimals that give three to the largest of its column, `like`."""
    size, digits = (abs(value), 4) if like is None else (like, 3)
    style = f".{digits}g"
    if 1e-4 <= size < 1e12:
        style = f",.{max(0, digits - 1 - math.floor(math.log10(size)))}f"
    text = format(value, f"{sign}z{style}")
    return f"−{text[1:]}" if text.startswith("-") else text


def _digest(table: Path) -> str | None:
    """None for a pipe, which cannot be read again."""
    if not table.is_file():
        return None
    with table.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
