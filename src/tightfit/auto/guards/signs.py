"""What in a table's values suggests that a score on random folds would flatter."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from tightfit.auto.dataset import Dataset, group_codes, sortable
from tightfit.core.fingerprint import row_keys
from tightfit.core.types import Array
from tightfit.tables.frames import plain_column
from tightfit.tables.reading import Values
from tightfit.tables.text import Strings, is_missing
from tightfit.tables.wording import first_few, quoted

_FEWEST_ROWS, _MOST_ROWS = 20, 20_000
# With fewer changes of class to explain, a column of noise could sort the classes by luck.
_FEWEST_CHANGES = 8
# The share of the target's variation that a column may leave unexplained and still be named.
_LEFT_OF_CLASSES, _LEFT_OF_QUANTITIES = 0.05, 0.02

# Rows of a few categories often agree by chance. Copies outnumber those by far.
_TIMES_CHANCE = 3

_FEWEST_SUBJECTS, _MOST_KEYS, _PAIRS = 12, 300, 1500
# A fixed attribute differs within a subject at most this share as often as between two rows.
_SLIPS = 0.05
_FEW_ROWS_EACH, _MANY_ROWS_EACH = 30, 50

_FEWEST_MOMENTS, _MOST_DATES = 6, 3
_GENERATION = np.timedelta64(15 * 365, "D")
_BIRTH = re.compile(r"(?i)birth|born|(\b|_)dob(\b|_)")

# A mark is on most rows of its class and hardly any others.
_MARKED, _STRAYS, _FEWEST_MARKED = 0.6, 0.03, 10


def copies(data: Dataset) -> Array | None:
    """A code that rows share if they agree in y and every used column, unless that is chance."""
    columns = [_as_floats(values) for values in data.reading.values.values()]
    codes = np.unique(row_keys(np.column_stack(columns), data.places), return_inverse=True)[1]
    if not (n_copies := len(codes) - codes.max() - 1) or len(columns) == 1:
        return None
    # y may follow from the columns, so it stays out of the count by chance.
    shuffled = np.column_stack(list(map(np.random.default_rng(0).permutation, columns)))
    by_chance = len(codes) - len(np.unique(row_keys(shuffled)))
    # Columns that depend on each other agree more often than shuffled ones, but in large groups.
    are_few = np.bincount(codes)[codes].mean() <= max(_FEW_ROWS_EACH / 3, len(codes) / 200)
    return codes if n_copies >= _TIMES_CHANCE * by_chance and are_few else None


def _as_floats(values: Values) -> Array:
    keys = sortable(values)
    return (keys.astype(np.int64) if keys.dtype.kind == "M" else keys).astype(float)


class Subjects(NamedTuple):
    """A column, a code for each row's value in it, and the columns that are fixed for each."""

    column: str
    codes: Array
    attributes: list[str]


def subjects(data: Dataset, rows: Array, trusted: Collection[str]) -> Subjects | None:
    """The column whose rows share the most otherwise fixed attributes, judged on these `rows`.

    A neighbourhood also has its one town. So a single attribute counts only where the groups are
    small and alike in size, as a study's are.
    """
    random = np.random.default_rng(0)
    if data.copies is not None:
        rows = rows[np.unique(data.copies[rows], return_index=True)[1]]
    rows, spare = random.permutation(rows), {}
    kinds = {column["name"]: column["kind"] for column in data.reading.columns}
    # A column that is no feature may yet name a subject. One that was dropped may hold anything.
    for name in (name for name in data.left_out if kinds[name] != "constant"):
        with suppress(ValueError):
            spare[name] = plain_column(name, data.left_out[name])
    values = data.reading.rows(rows).values | {n: Strings.of(c[rows]) for n, c in spare.items()}
    names = [*values, data.target["name"]]
    matrix = np.column_stack([*map(_as_floats, values.values()), data.places[rows]])
    matrix = np.nan_to_num(matrix, nan=np.pi)
    found = []
    for j, (name, own) in enumerate(list(values.items())[:_MOST_KEYS]):
        if kinds[name] == "date":
            continue
        known = np.flatnonzero(~is_missing(own))
        sizes = np.unique(matrix[known, j], return_counts=True)[1]
        if len(sizes) < _FEWEST_SUBJECTS or len(known) - len(sizes) < len(rows) / 5:
            continue
        # Another name for the same thing is no attribute of it.
        fixed = [
            names[k]
            for k in _fixed_within(matrix, j, known, random)
            if kinds.get(names[k]) in ("number", "date", None)
            or len(np.unique(matrix[known, k])) < 0.9 * len(sizes)
        ]
        is_code = isinstance(own, Strings) or not (matrix[known, j] % 1).any()
        if _look_like_subjects(sizes, len(fixed), is_code):
            found.append(((is_code, len(fixed), len(sizes), -j), name, fixed))
    if not found:
        return None
    _, name, fixed = max(found)
    if not {name, *fixed}.isdisjoint(trusted):
        return None
    whole = Strings.of(spare[name]) if name in spare else data.reading.values[name]
    return Subjects(name, group_codes(whole), fixed)


def _fixed_within(matrix: Array, key: int, rows: Array, random: np.random.Generator) -> list[int]:
    """The other columns in which two rows agree if they do in the column `key`."""
    rows = rows[np.argsort(matrix[rows, key], kind="stable")]
    pairs = np.flatnonzero(matrix[rows[1:], key] == matrix[rows[:-1], key])
    pairs = random.permutation(pairs)[:_PAIRS]
    first, second = matrix[rows[pairs]], matrix[rows[pairs + 1]]
    within, between = (first != second).sum(axis=0), (first != np.roll(second, 1, 0)).sum(axis=0)
    fixed = (within <= _SLIPS * between) & (between >= max(_FEWEST_CHANGES, len(pairs) / 10))
    return [k for k in np.flatnonzero(fixed).tolist() if k != key]


def _look_like_subjects(sizes: Array, n_attributes: int, is_code: bool) -> bool:
    usual = sizes @ sizes / sizes.sum()
    if not is_code:
        return bool(n_attributes > 1 and usual <= _FEW_ROWS_EACH)
    if n_attributes == 1:
        return bool(usual <= _FEW_ROWS_EACH and sizes.std() <= 0.6 * sizes.mean())
    return bool(n_attributes > 2 or (n_attributes == 2 and sizes.mean() <= _MANY_ROWS_EACH))


def event_dates(data: Dataset, trusted: Collection[str]) -> dict[str, Array]:
    """Each row's rank in the columns of dates that may say when it happened. A gap comes first.

    Birth dates do not: they span a generation or more, in no order, on any day of the month.
    """
    found = {}
    for name, cells in data.reading.values.items():
        if isinstance(cells, Strings) or cells.dtype.kind != "M" or name in trusted:
            continue
        days = cells[~np.isnat(cells)].astype("datetime64[D]")
        if len(days) < 0.9 * len(cells) or len(np.unique(days)) < _FEWEST_MOMENTS:
            continue
        rising = np.mean(days[1:] >= days[:-1]), np.mean(days[1:] <= days[:-1])
        irregular = len(np.unique(days - days.astype("datetime64[M]"))) > 7
        daily = len(np.unique(days)) > 0.9 * np.ptp(days).astype(int)
        lifetimes = np.ptp(days) >= _GENERATION and max(rising) < 0.9 and irregular and not daily
        if not (lifetimes or _BIRTH.search(name)):
            found[name] = np.unique(cells.astype(np.int64), return_inverse=True)[1]
    return dict(list(found.items())[:_MOST_DATES])


def marks(data: Dataset, trusted: Collection[str]) -> list[str]:
    """The columns that have a value, or an amount other than zero, on little but one class.

    For quantities, the rows that have one lie all but wholly above or below the others.
    """
    rows = np.random.default_rng(0).permutation(len(data.y))[:_MOST_ROWS]
    y = data.places[rows] if len(data.classes) else rankdata(data.y[rows])
    found = []
    for name, cells in data.reading.values.items():
        own = cells[rows]
        ways = [~is_missing(own)]
        if not isinstance(own, Strings) and own.dtype.kind == "f" and np.mean(own == 0) > 0.2:
            # A flag or a small count is a predictor like any other.
            ways += [ways[0] & (own != 0)] * (len(np.unique(own)) > _FEWEST_MARKED)
        if name not in trusted and any(_is_mark(present, y) for present in ways):
            found.append(name)
    return found if len(found) < len(data.reading.values) else []


def _is_mark(present: Array, y: Array) -> bool:
    n_present, n_absent = int(present.sum()), int((~present).sum())
    if min(n_present, n_absent) < _FEWEST_MARKED:
        return False
    if y.dtype.kind == "f":
        above = (y[present].mean() - (n_present + 1) / 2) / n_absent
        return min(n_present, n_absent) >= len(y) / 10 and abs(above - 0.5) >= 0.5 - _STRAYS / 2
    sizes, marked = np.bincount(y), np.bincount(y, present)
    strays = n_present - marked
    telling = (marked >= _MARKED * sizes) & (marked >= _FEWEST_MARKED)
    return bool((telling & (strays <= np.minimum(_STRAYS * (len(y) - sizes), marked / 3))).any())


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
    orders = ((n, np.argsort(sortable(cells[rows]), kind="stable")) for n, cells in values.items())
    if not (names := [name for name, order in orders if is_sorted(ranks[order])]):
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
