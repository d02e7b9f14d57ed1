"""Signs that a score will flatter: a column that leaks the target, or dependent rows."""

import numpy as np
import polars as pl
from scipy.stats import rankdata

from tightfit.core.types import Array
from tightfit.tables.columns import is_named_like_id
from tightfit.tables.reading import Values
from tightfit.tables.text import Strings, category_key
from tightfit.tables.wording import counted, first_few, quoted

_FEWEST_ROWS, _MOST_ROWS = 20, 20_000
# With fewer changes of class to explain, a column of noise could sort the classes by luck.
_FEWEST_CHANGES = 8
# The share of the target's variation that a column may leave unexplained and still be named.
_LEFT_OF_CLASSES, _LEFT_OF_QUANTITIES = 0.05, 0.02
_SHARE_OF_COPIES = 0.05
# Rows of a few categories often agree by chance. Copies outnumber those by far.
_TIMES_CHANCE = 10
_VALUES_OF_A_MEASUREMENT = 15
_FEWEST_COPIES = _FEWEST_SUBJECTS = 5


def sortable(values: Values) -> Array:
    """Numbers and moments as they are; text as the rank of its category, or -1 for a gap."""
    if not isinstance(values, Strings):
        return values
    keys = np.array(list(map(category_key, values.spellings)), object)
    return values.expand(np.unique(keys, return_inverse=True)[1], -1)


def target_leaks(values: dict[str, Values], y: Array, target: str) -> list[str]:
    """A warning of the columns by which rows can be sorted so that neighbours have about one y.

    That finds any function of one column, monotone or not, and a telltale gap too.
    """
    if len(y) < _FEWEST_ROWS:
        return []
    # Shuffled, so that ties do not inherit the order of a file that is sorted by its target.
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    ranks = rankdata(np.unique(y[rows], return_inverse=True)[1])
    is_sorted = _sorts_quantities if y.dtype.kind == "f" else _sorts_classes
    orders = {
        name: np.argsort(sortable(cells[rows]), kind="stable") for name, cells in values.items()
    }
    if not (names := [name for name, order in orders.items() if is_sorted(ranks[order])]):
        return []
    subject = first_few(names) + (" alone" if len(names) == 1 else " each")
    return [
        f"Warning: {subject} all but gives {quoted(target)} away. If it is not known at the time "
        "of predicting, the scores are too good: leave it out with --drop."
    ]


def _sorts_classes(codes: Array) -> bool:
    counts = np.unique(codes, return_counts=True)[1]
    unavoidable = len(counts) - 1
    by_chance = len(codes) - (counts**2).sum() / len(codes) - unavoidable
    changes = np.count_nonzero(codes[1:] != codes[:-1]) - unavoidable
    return bool(by_chance >= _FEWEST_CHANGES and changes <= _LEFT_OF_CLASSES * by_chance)


def _sorts_quantities(ranks: Array) -> bool:
    return bool(np.mean(np.diff(ranks) ** 2) < _LEFT_OF_QUANTITIES * 2 * ranks.var())


def copied_rows(values: dict[str, Values], y: Array, kept_together: Array | None) -> list[str]:
    """A warning, if many rows have a copy that the folds may put on the other side.

    Rows with the same code in `kept_together` always share a side.
    """
    columns = list(map(sortable, values.values()))
    apart = len(y) if kept_together is None else _n_distinct(*columns, y, kept_together)
    copies = apart - _n_distinct(*columns, y)
    if copies < max(_FEWEST_COPIES, _SHARE_OF_COPIES * len(y)):
        return []
    # y may follow from the columns, so it stays out of the count by chance.
    by_chance = len(y) - _n_distinct(*map(np.random.default_rng(0).permutation, columns))
    if (
        max(map(_n_distinct, columns)) < _VALUES_OF_A_MEASUREMENT
        or copies < _TIMES_CHANCE * by_chance
    ):
        return []
    return [
        f"Warning: {copies:,} of the {len(y):,} rows repeat another in every column that is used. "
        "If they are copies, the scores are too good, as a model can recognise them: delete them."
    ]


def _n_distinct(*columns: Array) -> int:
    return pl.DataFrame(list(map(pl.Series, columns))).hash_rows().n_unique()


def repeated_subjects(frame: pl.DataFrame) -> list[str]:
    """A warning, if a column such as `patient_id` shows that several rows share a subject."""
    for name in filter(is_named_like_id, frame.columns):
        subjects = Strings.of(frame[name]).counts()
        if _FEWEST_SUBJECTS <= len(subjects) <= 0.9 * subjects.total():
            return [
                f"Warning: {quoted(name)} is named like an identifier, but has only "
                f"{counted(len(subjects), 'value')} in {subjects.total():,} rows. If new rows will "
                f"have new ones, the scores are too good: --group {quoted(name)} scores on unseen "
                "ones."
            ]
    return []


def mixed_times(values: dict[str, Values]) -> list[str]:
    """A note, if rows have dates and yet the folds do not follow them."""
    for name, cells in values.items():
        if isinstance(cells, Strings) or cells.dtype.kind != "M":
            continue
        if np.ptp(cells[~np.isnan(cells)].astype("datetime64[D]")):
            advice = f"To score as a forecast, add --time-order {quoted(name)}."
            return [f"The folds mix earlier and later rows. {advice}"]
    return []
