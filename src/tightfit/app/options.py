"""Arguments that several commands share, and the check of the files that they write."""

import functools
import inspect
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV or other text, xlsx, Parquet or LIBSVM.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from 'fit --out'.")]
Drop = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave out; may be repeated.")
]
Categorical = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Read as categories; may be repeated.")
]
CsvPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]


def _reading(name: str, kind: Any, metavar: str, text: str, default: Any = None) -> Any:
    option = typer.Option(metavar=metavar, help=text, rich_help_panel="Reading the table")
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


READING_OPTIONS = (
    _reading("encoding", str, "NAME", "Such as cp1252 or gbk.", "utf-8"),
    _reading("separator", str, "CHAR", "One character, tab or space; by default it is found."),
    _reading("decimal", str, "MARK", "The decimal mark, . or , where the table does not show it."),
    _reading("header_line", int, "N", "The line of names; by default the first below any titles."),
    _reading("sheet", str, "NAME", "A sheet's name or number; by default the first with a table."),
    _reading("date_order", str, "ORDER", "dmy, mdy or ymd, where 01/02/03 is ambiguous."),
    _reading("missing", list[str], "VALUE", "Also means missing, such as -200; may be repeated."),
)


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading. The command's last parameter, `read`, reads TABLE by them."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {option.name: arguments.pop(option.name) for option in READING_OPTIONS}

        def read(*, keep_gaps: bool = False) -> Any:
            from tightfit.tables.reader import read_cells

            return read_cells(arguments["table"], **given, keep_gaps=keep_gaps)

        command(**arguments, read=read)

    own = list(inspect.signature(command).parameters.values())[:-1]
    with_options.__signature__ = inspect.Signature([*own, *READING_OPTIONS])  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in (*own, *READING_OPTIONS)}
    return with_options


def check_outputs(*inputs: Path, **outputs: Path | None) -> None:
    """Refuse, before any work is done, files to write that clash or cannot be written."""
    options: dict[Path, str] = {}
    for option, path in outputs.items():
        if path is not None:
            _check_output(f"--{option} {str(path)!r}", path, inputs)
            if (other := options.setdefault(path.resolve(), option)) != option:
                raise ValueError(f"--{other} and --{option} name the same file. Give each its own.")


def _check_output(named: str, out: Path, inputs: tuple[Path, ...]) -> None:
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"{named} is an input of this command. Choose another name.")
    if out.is_dir():
        raise ValueError(f"{named} is a folder. Add a file name.")
    if out.exists() and not os.access(out, os.W_OK):
        raise ValueError(f"Cannot write {named}: it is read-only.")
    try:
        # A device or a pipe is written to directly, and a file through another beside it.
        if out.is_file() or not out.exists():
            tempfile.TemporaryFile(dir=out.resolve().parent).close()
    except OSError as error:
        raise ValueError(f"Cannot write in the folder of {named}: {error.strerror}.") from None
