"""The arguments and options that the commands on tables share."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from tightfit.app.console import option

TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="Text, xlsx, Parquet, JSON Lines or LIBSVM.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from 'fit --out'.")]
Names = list[str] | None

DROP = option("COLUMN", "Leave out; may be repeated.")
CATEGORICAL = option("COLUMN", "Read as categories; may be repeated.")
TARGET = option("COLUMN", "The target column, if not the model's own.")
CSV_FILE = option("FILE", "Write here, not to standard output.")


def _reading(name: str, kind: Any, metavar: str, text: str, default: Any = None) -> Any:
    flag = f"--{name.replace('_', '-')}"
    declared = option(metavar, text, default, flag, rich_help_panel="Reading the table")
    return Parameter(name, Parameter.KEYWORD_ONLY, default=declared, annotation=kind | None)


READING_OPTIONS = (
    _reading("encoding", str, "NAME", "Such as cp1252 or gbk.", "utf-8"),
    _reading("separator", str, "CHAR", "One character, tab or space; by default it is found."),
    _reading("decimal", str, "MARK", "The decimal mark, . or , where the table does not show it."),
    _reading("header_line", int, "N", "The line of names; by default the first below any titles."),
    _reading("no_header", bool, "", "The first row is data; the columns are x1, x2, ...", False),
    _reading("sheet", str, "NAME", "A sheet's name or number; by default the first with a table."),
    _reading("date_order", str, "ORDER", "dmy, mdy or ymd, where 01/02/03 is ambiguous."),
    _reading("missing", list[str], "VALUE", "Also means missing, such as -200; may be repeated."),
)


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading. The command's last parameter, `read`, reads TABLE by them."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {one.name: arguments.pop(one.name) for one in READING_OPTIONS}
        losses: list[str] = []

        def read(*, keep_gaps: bool = False, like: Any = None) -> Any:
            from tightfit.tables.reader import read_cells

            cells = read_cells(arguments["table"], **given, keep_gaps=keep_gaps, like=like)
            losses.extend(cells.losses)
            return cells

        try:
            command(**arguments, read=read)
        except ValueError as error:
            # A column may be absent or empty because of the sheet, or of formulas with no result.
            raise ValueError(" ".join([str(error), *losses])) from None

    own = list(signature(command).parameters.values())[:-1]
    with_options.__signature__ = Signature([*own, *READING_OPTIONS])  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in (*own, *READING_OPTIONS)}
    return with_options
