"""The arguments and options that the commands on tables share."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="Text, xlsx, Parquet, JSON Lines or LIBSVM.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from 'fit --out'.")]
Drop = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave out; may be repeated.")
]
Categorical = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Read as categories; may be repeated.")
]
TargetColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The target column, if not the model's own.")
]
CsvPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
]


def _reading(name: str, kind: Any, metavar: str, text: str, default: Any = None) -> Any:
    flag = f"--{name.replace('_', '-')}"
    option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading the table")
    annotation = Annotated[kind | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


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
        given = {option.name: arguments.pop(option.name) for option in READING_OPTIONS}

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
