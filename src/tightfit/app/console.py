"""Writing to the terminal. Lines are plain text, so nothing in a user's table acts as markup."""

import json
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.cells import cell_len

from tightfit.auto.messages import escape_controls, one_line
from tightfit.core.progress import on_compiling, printable

_SECONDS_BETWEEN_LINES = 2.0
_BAR_WIDTH = 20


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
        show(
            "  ".join(
                c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)
            ).rstrip()
        )


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None]]:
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
    task = bar.add_task("comparing models", total=None)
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
