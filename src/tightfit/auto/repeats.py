"""Signs that rows are not independent, so that a model could score by recognising them."""

import numpy as np
import polars as pl

from tightfit.core.types import Array
from tightfit.tables.columns import is_named_like_id
from tightfit.tables.wording import counted, quoted

_SHARE_THAT_MATTERS = 0.05
# Rows of a few categories often agree by chance. Copies outnumber those by far.
_TIMES_CHANCE = 10
_VALUES_OF_A_MEASUREMENT = 15
_FEWEST_COPIES = _FEWEST_SUBJECTS = 5


def copied_rows(values: pl.DataFrame, y: Array, kept_together: Array | None) -> list[str]:
    """A warning, if many rows have a copy that the folds may put on the other side.

    Rows with the same code in `kept_together` always share a side.
    """
    hashes = [column.hash().to_numpy() for column in (*values, pl.Series(y))]
    apart = len(y) if kept_together is None else _distinct([*hashes, kept_together])
    copies = apart - _distinct(hashes)
    if copies < max(_FEWEST_COPIES, _SHARE_THAT_MATTERS * len(y)):
        return []
    if max(column.n_unique() for column in values) < _VALUES_OF_A_MEASUREMENT:
        return []
    # y may follow from the columns, so it stays out of the count by chance.
    random = np.random.default_rng(0)
    if copies < _TIMES_CHANCE * (len(y) - _distinct([random.permutation(h) for h in hashes[:-1]])):
        return []
    return [
        f"Warning: {copies:,} of the {len(y):,} rows repeat another in every column that is used. "
        "If they are copies, the scores are too good, as a model can recognise them: delete them."
    ]


def repeated_subjects(frame: pl.DataFrame) -> list[str]:
    """A warning, if a column such as `patient_id` shows that several rows share a subject."""
    for name in filter(is_named_like_id, frame.columns):
        present = frame[name].drop_nulls()
        if _FEWEST_SUBJECTS <= (subjects := present.n_unique()) <= 0.9 * len(present):
            return [
                f"Warning: {quoted(name)} is named like an identifier, but has only "
                f"{counted(subjects, 'value')} in {len(present):,} rows. If new rows will have new "
                f"ones, the scores are too good: --group {quoted(name)} scores on unseen ones."
            ]
    return []


def mixed_times(values: pl.DataFrame) -> list[str]:
    """A note, if rows have dates and yet the folds do not follow them."""
    dated = [column.name for column in values if _has_days(column)]
    return [
        f"The folds mix earlier and later rows. To score as a forecast, add --time-order {name}."
        for name in map(quoted, dated[:1])
    ]


def _has_days(column: pl.Series) -> bool:
    return column.dtype == pl.Datetime and column.dt.date().drop_nulls().n_unique() > 1


def _distinct(columns: list[Array]) -> int:
    return pl.DataFrame(columns, orient="col").hash_rows().n_unique()
