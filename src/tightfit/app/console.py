"""The commands' output. It is plain text, so nothing in a user's table acts as markup or code."""

import csv
import io
import json
import os
import re
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any, Final

import typer
from rich.cells import cell_len, set_cell_size

from tightfit.core.progress import on_compiling, printable
from tightfit.storage.atomic import atomic_write
from tightfit.tables.wording import escape_controls, one_line

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]

_SECONDS_BETWEEN_LINES = 2.0
_BAR_WIDTH = 20
_PICTURES = (".png", ".svg", ".pdf")
_SIGNS = r"\s*[=+\-@＝＋－＠]"
_FORMULA = re.compile(f"{_SIGNS}.", re.DOTALL)
# Where spreadsheets split at semicolons or tabs, quotes no longer hold a cell together.
_INNER_FORMULA = re.compile(rf'([;\t\r\n])(?=[\s"]*{_SIGNS})')
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def option(metavar: str, text: str, default: Any = None, *names: str, **limits: Any) -> Any:
    """A command's option that takes a value. A `default` of ... makes it required."""
    return typer.Option(default, *names, metavar=metavar, help=text, **limits)


def flag(name: str, text: str) -> Any:
    """A command's option that is off unless it is given."""
    return typer.Option(False, name, help=text)


def show(*lines: object) -> None:
    """Print results, on standard output."""
    print(printable(_joined(lines)), end="", flush=True)


def tell(*lines: object) -> None:
    """Print notes, progress and errors, on standard error, which escapes what it cannot encode."""
    print(_joined(lines), end="", file=sys.stderr, flush=True)


def _joined(lines: tuple[object, ...]) -> str:
    return "".join(f"{escape_controls(str(line))}\n" for line in lines)


def show_json(record: dict[str, Any]) -> None:
    """Print what `--json` asks for."""
    show(json.dumps(record, allow_nan=False))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """Print cells in columns, padded by their width on screen, which is 2 for Chinese."""
    cells = [[printable(escape_controls(re.sub(r"\s", " ", cell))) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(map(set_cell_size, row, widths)).rstrip())


@contextmanager
def progress_bar(work: str = "comparing models") -> Iterator[Callable[[int, int, str], None]]:
    """A bar on standard error that is redrawn in a terminal, and elsewhere a line now and then."""
    from rich import progress
    from rich.console import Console

    terminal = Console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=terminal,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(work, total=None)
    last_line = time.monotonic()

    def update(done: int, total: int, state: str) -> None:
        nonlocal last_line
        bar.update(task, completed=done, total=total, description=state)
        if not terminal.is_interactive and time.monotonic() >= last_line + _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            tell(f"[{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}] {done}/{total} {state}")

    with bar if terminal.is_interactive else nullcontext():
        yield update


@contextmanager
def notices() -> Iterator[None]:
    """Show each warning once, as a plain line, and say once why the program waits to compile."""
    seen: set[str] = set()
    lock = threading.Lock()

    def once(line: str) -> None:
        with lock:
            if line not in seen:
                seen.add(line)
                tell(line)

    compiling = "Compiling for this machine. This happens once; later runs start at once."
    with warnings.catch_warnings(), on_compiling(lambda: once(compiling)):
        warnings.showwarning = lambda message, *_, **__: once(f"Warning: {one_line(message)}")
        yield


def as_csv(columns: Mapping[str, Iterable[object]]) -> str:
    """CSV that a spreadsheet shows and does not run: a formula gets an apostrophe in front."""
    lines = columns, *zip(*columns.values(), strict=True)
    rows = [list(map(_without_formula, line)) for line in lines]
    splits = any(";" in cell or not cell.isprintable() for row in rows for cell in row)
    if splits:
        rows = [[_INNER_FORMULA.sub(r"\1'", cell) for cell in row] for row in rows]
    text = io.StringIO()
    quoting: Final = csv.QUOTE_ALL if splits else csv.QUOTE_MINIMAL
    csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows)
    return text.getvalue()


@contextmanager
def picture(path: Path) -> Iterator[Any]:
    """Axes to draw on, which are then saved in the format that the file's ending names."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    yield figure.add_subplot()
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def write_csv(columns: Mapping[str, Iterable[object]], out: Path | None) -> None:
    """`as_csv` as UTF-8 in any locale, in the file `out` or else on standard output."""
    if out is not None:
        with atomic_write(out) as file:
            file.write(as_csv(columns).encode())
        return
    # A pipe may take only part of a write, when its reader leaves.
    remaining = memoryview(escape_controls(as_csv(columns)).encode())
    while remaining:
        remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.buffer.flush()


def _without_formula(value: object) -> str:
    cell = str(value)
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def check_outputs(*inputs: Path, **outputs: Path | None) -> None:
    """Refuse, before any work is done, files to write that clash or cannot be written."""
    options: dict[Path, str] = {}
    for name, path in outputs.items():
        if path is not None:
            _check_output(f"--{name} {str(path)!r}", path, inputs)
            if (other := options.setdefault(path.resolve(), name)) != name:
                raise ValueError(f"--{other} and --{name} name the same file. Give each its own.")
            if name == "plot" and path.suffix.lower() not in _PICTURES:
                raise ValueError(f"--plot {str(path)!r} must end in one of {', '.join(_PICTURES)}.")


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
