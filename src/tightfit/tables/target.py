"""The column to predict: whether it holds classes or quantities, and how its cells become y.

Its record is a dict of plain values, which is how model files store it: `name` and `task`; for
regression `decimal` and perhaps `fixed_decimal`, as for any column of numbers, and perhaps
`errors`, the rising sizes of a model's errors on rows that it had not seen; for classification
`labels`, as the user spelled them, and `classes`, the values that stand for them in the model.
"""

import re
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.columns import rarely_repeats
from tightfit.tables.numbers import DECIMAL_MARKS, Numerals, fixed_mark, without_placeholders
from tightfit.tables.text import category_codes, count_categories, merged_spellings
from tightfit.tables.wording import first_few, quoted

Target: TypeAlias = dict[str, Any]

CLASSIFICATION = "classification"
REGRESSION = "regression"

_MAX_NUMBERED_CLASSES = 10
_MAX_CLASSES = 500
# Beyond these, sums of squared errors underflow or overflow.
_SMALLEST_SIZE, _LARGEST_SIZE = 1e-100, 1e100


def describe(
    text: pl.Series,
    *,
    task: str | None = None,
    leaning: str | None = None,
    decimal: str | None = None,
    table_decimal: str | None = None,
) -> tuple[Target, list[str]]:
    """The target's record, and notes. `leaning` decides the task where either would do."""
    name = quoted(text.name)
    if text.count() == 0:
        raise ValueError(f"The target column {name} is empty.")
    numerals = Numerals(text)
    if (task or _infer_task(numerals, leaning)) == CLASSIFICATION:
        target, notes = _describe_classes(text, numerals)
        if not task and len(target["labels"]) > 2 and _mostly_numbers(numerals, text):
            notes.append(f"Took the numbers in {name} as classes; --task regression changes that.")
        return target, notes
    mark = numerals.settle_mark(decimal, table_decimal)
    numbers = numerals.values(mark).drop_nulls()
    if len(numbers) <= len(numerals.words):
        examples = first_few(text.drop_nulls().unique(maintain_order=True), 3)
        raise ValueError(f"Regression needs numbers, but {name} holds {examples}.")
    if numbers.n_unique() == 1:
        raise ValueError(f"{name} is {numbers[0]:g} in every row, so there is nothing to predict.")
    size = np.abs(numbers.to_numpy()).max()
    if not _SMALLEST_SIZE <= size <= _LARGEST_SIZE:
        raise ValueError(
            f"The largest value in {name} has size {size:g}, outside {_SMALLEST_SIZE:g} to "
            f"{_LARGEST_SIZE:g}. Use another unit."
        )
    fixed = fixed_mark(decimal, [*numerals.marks(), table_decimal])
    return {"name": text.name, "task": REGRESSION, "decimal": mark, **fixed}, numerals.stray_words()


def read(target: Target, text: pl.Series, decimal: str | None = None) -> tuple[Array, Array]:
    """Which rows have a target, and the y of those rows."""
    if target["task"] == REGRESSION:
        numerals = Numerals(text)
        given = decimal or target.get("fixed_decimal")
        numbers = numerals.values(numerals.settle_mark(given, target["decimal"]))
        return numbers.is_not_null().to_numpy(), numbers.drop_nulls().to_numpy()
    codes = category_codes(text, target["labels"])
    unknown = without_placeholders(text.filter(codes.is_null()))
    if len(unknown):
        raise ValueError(
            f"{quoted(text.name)} has the label {quoted(unknown[0])}, which the model was not "
            f"fitted on; its labels are {first_few(target['labels'], 10)}."
        )
    y = np.array(target["classes"])[codes.drop_nulls().to_numpy()]
    return codes.is_not_null().to_numpy(), y


def is_valid(target: Any) -> bool:
    """Whether a record from a model file is whole."""
    if not (isinstance(target, dict) and isinstance(target.get("name"), str)):
        return False
    if target.get("task") == REGRESSION:
        errors = target.get("errors", [])
        return (
            target.get("decimal", "") in (None, *DECIMAL_MARKS)
            and isinstance(errors, list)
            and all(isinstance(error, float) for error in errors)
        )
    labels, classes = target.get("labels"), target.get("classes")
    return (
        target.get("task") == CLASSIFICATION
        and isinstance(labels, list)
        and isinstance(classes, list)
        and len(labels) == len(classes)
        and all(isinstance(label, str) for label in labels)
        and all(isinstance(value, int | str) for value in classes)
    )


def _infer_task(numerals: Numerals, leaning: str | None) -> str:
    if not numerals.are_numbers():
        return CLASSIFICATION
    numbers = numerals.values(None).drop_nulls()
    distinct = numbers.n_unique()
    could_be_classes = distinct <= 2 or (numbers == numbers.round()).all()
    if not could_be_classes:
        return REGRESSION
    few = distinct <= max(2, min(_MAX_NUMBERED_CLASSES, len(numbers) // 2))
    return leaning or (CLASSIFICATION if few else REGRESSION)


def _mostly_numbers(numerals: Numerals, text: pl.Series) -> bool:
    return 2 * numerals.values(None).count() > text.count()


def _describe_classes(text: pl.Series, numerals: Numerals) -> tuple[Target, list[str]]:
    name = quoted(text.name)
    categories = count_categories(text)
    # Beside one number, a dash or "None" is the other class; beside several, it is a gap.
    if numerals.are_numbers() and numerals.values(None).drop_nulls().n_unique() > 1:
        categories = count_categories(without_placeholders(text))
    labels = categories.sort("key")["spelling"].to_list()
    if len(labels) < 2:
        raise ValueError(
            f"{name} has only one class ({first_few(labels)}); a classifier needs at least two."
        )
    if rarely_repeats(len(labels), text.count()) or len(labels) > _MAX_CLASSES:
        raise ValueError(
            f"{name} has {len(labels):,} different values in {text.count():,} rows "
            f"({first_few(labels, 3)}), too many to be classes. Check --target, or pass "
            "--task regression if they are quantities."
        )
    classes: list[Any] = labels
    # In Python, `read_table` gives such a column as integers, and predictions should match it.
    if numerals.are_numbers() and all(re.fullmatch(r"-?[0-9]{1,15}(\.0+)?", s) for s in labels):
        integers = [int(float(label)) for label in labels]
        classes = integers if len(set(integers)) == len(labels) else labels
    target = {"name": text.name, "task": CLASSIFICATION, "labels": labels, "classes": classes}
    return target, merged_spellings(text.name, categories)
