"""The column to predict: whether it holds classes or quantities, and how its cells become y.

Its record is a dict of plain values, which is how model files store it: `name` and `task`; for
regression `decimal` and perhaps `fixed_decimal`, as for any column of numbers, and in a file
of format 1 `errors`, the rising sizes of a model's errors on unseen rows; for classification
`labels`, as the user spelled them, and `classes`, the values that stand for them in the model.
"""

import re
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables import text
from tightfit.tables.columns import has_types, rarely_repeats
from tightfit.tables.gaps import is_out_of_place
from tightfit.tables.numbers import DECIMAL_MARKS, Numerals
from tightfit.tables.reading import Hints, numerals_like
from tightfit.tables.wording import first_few, quoted

Target: TypeAlias = dict[str, Any]

CLASSIFICATION = "classification"
REGRESSION = "regression"

_MAX_NUMBERED_CLASSES = 10
_MAX_CLASSES = 500
_LONGEST_SHORT_LABEL = 24
# Beyond these, sums of squared errors underflow or overflow.
_SMALLEST_SIZE, _LARGEST_SIZE = 1e-100, 1e100


def describe(
    cells: pl.Series, hints: Hints, task: str | None = None, preferred_task: str | None = None
) -> tuple[Target, list[str]]:
    """The target's record, and notes. `preferred_task` decides where either would do."""
    name, numerals = quoted(cells.name), Numerals(hints.column(cells.name, cells))
    coded: Target = {}
    code = hints.shown_gap
    if code is not None and numerals.are_numbers() and is_out_of_place(numerals.present(), code):
        coded = {"gap_code": code}
        numerals = Numerals(hints.with_markers(code).column(cells.name, cells))
    if (task or _infer_task(numerals, hints, preferred_task)) == CLASSIFICATION:
        record, notes = _describe_classes(numerals, task_was_given=bool(task))
        return record | coded, notes
    values, notes, read_by = hints.numbers(numerals)
    numbers = values[~np.isnan(values)]
    if len(numbers) <= numerals.words.total():
        examples = first_few(numerals.text().spellings, 3) or "nothing"
        raise ValueError(f"Regression needs numbers, but {name} holds {examples}.")
    if (numbers == numbers[0]).all():
        raise ValueError(f"{name} is {numbers[0]:g} in every row, so there is nothing to predict.")
    if not _SMALLEST_SIZE <= (size := np.abs(numbers).max()) <= _LARGEST_SIZE:
        raise ValueError(
            f"The largest value in {name} has size {size:g}, outside {_SMALLEST_SIZE:g} to "
            f"{_LARGEST_SIZE:g}. Use another unit."
        )
    return {"name": cells.name, "task": REGRESSION, **read_by}, notes


def read(target: Target, cells: pl.Series, hints: Hints) -> tuple[Array, Array]:
    """Which rows have a target, and the y of those rows."""
    hints = hints.following(target).with_markers(target.get("gap_code"))
    column = hints.column(cells.name, cells)
    if target["task"] == REGRESSION:
        numbers, _ = hints.numbers_like(target, numerals_like(target, column))
        return ~np.isnan(numbers), numbers[~np.isnan(numbers)]
    spelled = text.Strings.of(column)
    codes = text.category_codes(spelled, target["labels"])
    if unknown := text.without_placeholders(spelled[codes < 0].counts()):
        raise ValueError(
            f"{quoted(cells.name)} has the label {quoted(next(iter(unknown)))}, which the model "
            f"was not fitted on; its labels are {first_few(target['labels'], 10)}."
        )
    # In an array of text every row takes the room of the longest label.
    long = max(map(len, target["labels"])) > _LONGEST_SHORT_LABEL
    return codes >= 0, np.array(target["classes"], object if long else None)[codes[codes >= 0]]


def is_valid(target: Any) -> bool:
    """Whether a record from a model file is whole."""
    if not has_types(target, name=str, task=str):
        return False
    if target["task"] == REGRESSION:
        errors = target.get("errors", [])
        return (
            target.get("decimal", "") in (None, *DECIMAL_MARKS)
            and isinstance(errors, list)
            and all(isinstance(error, float) for error in errors)
        )
    return (
        target["task"] == CLASSIFICATION
        and has_types(target, labels=list, classes=list)
        and len(target["labels"]) == len(target["classes"])
        and all(isinstance(label, str) for label in target["labels"])
        and all(isinstance(value, int | float | str) for value in target["classes"])
    )


def check_classes(name: str, labels: list[Any], n_rows: int, advice: str, most: float) -> None:
    """Refuse too few classes, or too many."""
    if len(labels) < 2:
        raise ValueError(
            f"{quoted(name)} has only one class ({first_few(labels)}); a classifier needs at "
            "least two."
        )
    if rarely_repeats(len(labels), n_rows) or len(labels) > most:
        raise ValueError(
            f"{quoted(name)} has {len(labels):,} different values in {n_rows:,} rows "
            f"({first_few(labels, 3)}), too many to be classes. {advice}"
        )


def _infer_task(numerals: Numerals, hints: Hints, preferred: str | None) -> str:
    if not hints.holds_numbers(numerals):
        return CLASSIFICATION
    numbers = numerals.present()
    distinct = np.unique(numbers)
    if len(distinct) > 2 and (distinct % 1).any():
        return REGRESSION
    few = len(distinct) <= max(2, min(_MAX_NUMBERED_CLASSES, len(numbers) // 2))
    return preferred or (CLASSIFICATION if few else REGRESSION)


def _describe_classes(numerals: Numerals, *, task_was_given: bool) -> tuple[Target, list[str]]:
    name, cells, numbers = quoted(numerals.name), numerals.text().counts(), numerals.present()
    if not cells:
        raise ValueError(f"The target column {name} is empty.")
    # Beside one number, a dash or "None" is the other class; beside several, it is a gap.
    several_numbers = numerals.are_numbers() and (numbers != numbers[0]).any()
    groups = text.group_spellings(text.without_placeholders(cells) if several_numbers else cells)
    labels, notes = text.usual_spellings(groups), text.merged_spellings(numerals.name, groups)
    advice = "Check --target, or pass --task regression if they are quantities."
    check_classes(numerals.name, labels, cells.total(), advice, _MAX_CLASSES)
    if not task_was_given and len(labels) > 2 and 2 * len(numbers) > cells.total():
        notes.append(f"Took the numbers in {name} as classes; --task regression changes that.")
    classes: list[Any] = labels
    # In Python, `read_table` gives such a column as integers, and predictions should match it.
    if numerals.are_numbers() and all(re.fullmatch(r"-?[0-9]{1,15}(\.0+)?", s) for s in labels):
        integers = [int(float(label)) for label in labels]
        classes = integers if len(set(integers)) == len(labels) else labels
    target = {"name": numerals.name, "task": CLASSIFICATION, "labels": labels, "classes": classes}
    return target, notes
