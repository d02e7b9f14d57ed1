"""Writing to the terminal. Lines are plain text, so nothing in a user's table acts as markup."""

import re
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, TextIO

from tightfit.core.progress import on_compiling

_SECONDS_BETWEEN_LINES = 2.0
_BAR_WIDTH = 20

# Control characters, and the marks that reverse the direction of the text after them.
_INSTRUCTIONS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """`text` with whatever a terminal would obey spelled out."""
    return _INSTRUCTIONS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(message: object) -> str:
    """A message with its line breaks closed up."""
    return re.sub(r"\s*\n\s*", " ", str(message)).strip()


def show(*lines: object) -> None:
    """Print results, on standard output."""
    _write(sys.stdout, lines)


def show_utf8(text: str) -> None:
    """Print the contents of a file on standard output, as UTF-8 in any locale."""
    # A pipe may take only part of a write, when its reader leaves.
    remaining = memoryview(harmless(text).encode())
    while remaining:
        remaining = remaining[sys.stdout.buffer.write(remaining) :]
    sys.stdout.buffer.flush()


def tell(*lines: object) -> None:
    """Print notes, progress and errors, on standard error."""
    _write(sys.stderr, lines)


def _write(stream: TextIO, lines: tuple[object, ...]) -> None:
    text = "".join(f"{harmless(str(line))}\n" for line in lines)
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


class ProgressBar:
    """A bar on standard error that is redrawn in a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        terminal = Console(stderr=True)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=terminal,
            transient=True,
            redirect_stdout=False,
            disable=not terminal.is_interactive,
        )
        self._task = self._bar.add_task("comparing models", total=None)
        self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, done: int, total: int, state: str) -> None:
        """`done` steps of `total` are behind us."""
        self._bar.update(self._task, completed=done, total=total, description=state)
        if self._bar.disable and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            tell(f"[{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}] {done}/{total} {state}")


@contextmanager
def compile_notice() -> Iterator[None]:
    """Say once why the program waits, if a kernel has to be compiled."""
    first = threading.Lock()

    def say_once() -> None:
        if first.acquire(blocking=False):
            tell("Compiling for this machine. This happens once; later runs start at once.")

    with on_compiling(say_once):
        yield


@contextmanager
def relayed_warnings() -> Iterator[None]:
    """Show each warning once, as a line with no source code."""
    seen: set[str] = set()

    def relay(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            tell(f"Warning: {one_line(message)}")

    with warnings.catch_warnings():
        warnings.showwarning = relay
        yield
