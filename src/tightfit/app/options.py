"""Arguments that several commands share, and the check of `--out`."""

import os
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

_READING = "Reading the table"
# What `--time-order` is given when it names no column: the rows are in order already.
ROW_ORDER = ""

TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV or other text, xlsx, Parquet or LIBSVM.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from 'fit --out'.")]
Encoding = Annotated[
    str, typer.Option(metavar="NAME", help="Such as cp1252 or gbk.", rich_help_panel=_READING)
]
Separator = Annotated[
    str | None,
    typer.Option(
        metavar="CHAR",
        help="One character, tab or space. Found from the first rows by default.",
        rich_help_panel=_READING,
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option(
        metavar="MARK",
        help="The decimal mark, . or , where the table does not show it.",
        rich_help_panel=_READING,
    ),
]
HeaderLine = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="The line with the column names. By default, the first below any titles.",
        rich_help_panel=_READING,
    ),
]
Sheet = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A workbook's sheet, by name or number. By default, the first with a table.",
        rich_help_panel=_READING,
    ),
]
DateOrder = Annotated[
    str | None,
    typer.Option(
        metavar="ORDER",
        help="dmy, mdy or ymd, where the table does not show how to read 01/02/03.",
        rich_help_panel=_READING,
    ),
]
Missing = Annotated[
    list[str] | None,
    typer.Option(
        metavar="VALUE",
        help="Another value that means missing, such as -200; may be repeated.",
        rich_help_panel=_READING,
    ),
]
Categorical = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Read as categories; may be repeated.")
]


def with_row_order(arguments: list[str]) -> list[str]:
    """Typer has no option whose value may be left out, so a bare `--time-order` gets one here."""
    return [
        f"{word}={ROW_ORDER}" if word == "--time-order" and following.startswith("--") else word
        for word, following in pairwise([*arguments, "--"])
    ]


def check_out(out: Path | None, *inputs: Path, option: str = "--out") -> None:
    """Refuse, before any work is done, a file to write that is an input or cannot be written."""
    if out is None:
        return
    if out.exists():
        if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
            raise ValueError(
                f"{option} {str(out)!r} is an input of this command. Choose another name."
            )
        if out.is_dir():
            raise ValueError(f"{option} {str(out)!r} is a folder. Add a file name.")
        if not os.access(out, os.W_OK):
            raise ValueError(f"Cannot write {option} {str(out)!r}: it is read-only.")
        if not out.is_file():
            return
    try:
        tempfile.TemporaryFile(dir=out.resolve().parent).close()
    except OSError as error:
        raise ValueError(
            f"Cannot write in the folder of {option} {str(out)!r}: {error.strerror}."
        ) from None
