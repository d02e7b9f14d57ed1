"""What text means: which cells are missing, and which spellings name the same thing."""

import re
import unicodedata
from collections.abc import Sequence

import polars as pl

from tightfit.tables.wording import first_few, quoted

# Letter case counts: "Na" is sodium. "None" and "-" are often real categories.
MISSING = [
    *("", "?", "NA", "na", "N/A", "n/a", "N/a", "NaN", "nan", "NAN", "NULL", "null", "Null"),
    *("<NA>", "\\N", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
]
_PADDING = " \t\r\n\0\u00a0\u2007\u202f\u3000\u200b\ufeff"


def trim(cell: str) -> str:
    """One cell without its padding, and with its accents composed."""
    return unicodedata.normalize("NFC", cell.strip(_PADDING))


def literal_name(name: str) -> str:
    """Polars takes the names * and ^...$ for patterns, so those get a space at the end."""
    return f"{name} " if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def tidy(column: pl.Series) -> pl.Series:
    """Any column as text without padding, and null where a value is missing."""
    return tidy_frame(column.to_frame()).to_series()


def tidy_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Every column as `tidy` gives it."""
    text = frame.select(pl.all().cast(pl.String).str.strip_chars(_PADDING))
    return text.select(pl.when(~pl.all().is_in(MISSING)).then(pl.all()))


def category_keys(text: pl.Series) -> pl.Series:
    """Equal for spellings that differ only in letter case, spacing, Unicode form or a ".0"."""
    distinct = text.drop_nulls().unique()
    if distinct.is_empty():
        return text
    folded = distinct.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    keys = folded.str.replace(r"^(-?[0-9]+)\.0+$", "${1}")
    return text.replace_strict(distinct, keys, default=None, return_dtype=pl.String)


def count_categories(text: pl.Series) -> pl.DataFrame:
    """Each category's usual `spelling`, all its `spellings` and its `rows`, commonest first."""
    spellings = text.drop_nulls().rename("spelling").value_counts(name="rows")
    return (
        spellings.with_columns(key=category_keys(spellings["spelling"]))
        .sort(["rows", "spelling"], descending=[True, False])
        .group_by("key", maintain_order=True)
        .agg(pl.first("spelling"), pl.sum("rows"), spellings=pl.col("spelling"))
        .sort(["rows", "key"], descending=[True, False])
    )


def merged_spellings(name: str, categories: pl.DataFrame) -> list[str]:
    """A note, if `count_categories` took several spellings for one category."""
    merged = categories["spellings"].filter(categories["spellings"].list.len() > 1)
    if merged.is_empty():
        return []
    others = ", among others" if len(merged) > 1 else ""
    return [f"In {quoted(name)}, the spellings {first_few(merged[0])} count as one{others}."]


def category_codes(text: pl.Series, categories: Sequence[str]) -> pl.Series:
    """Each cell's position in `categories`; null if it is missing or is none of them."""
    known = category_keys(pl.Series(categories, dtype=pl.String)).to_list()
    position = {key: code for code, key in enumerate(known)}
    # Spreadsheets and pandas turn the code 007 into the number 7.
    for code, key in enumerate(known):
        if re.fullmatch("0[0-9]+", key):
            position.setdefault(key.lstrip("0") or "0", code)
    if not position:
        return pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    return category_keys(text).replace_strict(position, default=None, return_dtype=pl.Int64)


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """The column called `wanted`, or else the only one that differs in case or spacing alone."""
    if wanted in names:
        return wanted
    alike = [name for name in names if _name_key(name) == _name_key(wanted)]
    return alike[0] if len(alike) == 1 else None


def find_column(wanted: str, names: Sequence[str]) -> str:
    """As `match_name`, but a column that is not there is an error."""
    found = match_name(wanted, names)
    if found is None:
        raise ValueError(
            f"The table has no column {quoted(wanted)}. Its columns are {first_few(names, 25)}."
        )
    return found


def _name_key(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
