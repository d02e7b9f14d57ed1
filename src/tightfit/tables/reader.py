"""`read_table`: a delimited text file as a Polars frame."""

import os

import polars as pl

from tightfit.core.estimator import warn
from tightfit.tables.cells import read_cells
from tightfit.tables.numbers import Numerals, check_mark, shared_mark

_LARGEST_EXACT_INTEGER = 2**53


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
) -> pl.DataFrame:
    """Read a CSV file as people save it, by the same rules as the command line.

    Messages name the command line's options: `--header-line 3` is `header_line=3` here.

    Parameters
    ----------
    path : str or path
    encoding : str
        Never guessed. A byte-order mark is allowed.
    separator : str, optional
        One character, "tab" or "space". By default it is found from the first rows.
    decimal : "." or ",", optional
        Needed only where the file does not show whether 1,234 is above one thousand.
    header_line : int, optional
        The line that holds the column names, counted from 1. By default, the first below any
        titles.

    Returns
    -------
    polars.DataFrame
        Int64, Float64 and String columns, with null for missing values.

    Raises
    ------
    ValueError
        If the file is empty, ragged or ambiguous. The message names the place and the fix.

    Warns
    -----
    UserWarning
        If stray words in a column of numbers became null, or a row of totals was skipped.
    """
    check_mark(decimal)
    cells = read_cells(path, encoding=encoding, separator=separator, header_line=header_line)
    numeric = [column for column in map(Numerals, cells.frame) if column.are_numbers()]
    fallback = shared_mark(numeric)
    numbers = [column.values(column.settle_mark(decimal, fallback)) for column in numeric]
    for note in (*cells.losses, *(note for column in numeric for note in column.stray_words())):
        warn(note)
    return cells.frame.with_columns(map(_narrowest, numbers))


def _narrowest(numbers: pl.Series) -> pl.Series:
    whole = (numbers == numbers.round()) & (numbers.abs() <= _LARGEST_EXACT_INTEGER)
    return numbers.cast(pl.Int64) if whole.all() else numbers
