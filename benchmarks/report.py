"""What a run was asked for, and its results as Markdown."""

import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from itertools import groupby
from pathlib import Path

from tightfit.core.memory import machine_memory
from tightfit.core.threads import thread_count

_LIBRARIES = ("tightfit", "numpy", "scipy", "numba", "scikit-learn", "scikit-learn-intelex")


@dataclass(frozen=True)
class Options:
    """The fraction of each benchmark's rows to use, and whether the peers run."""

    scale: float = 1.0
    peers: bool = True


@dataclass(frozen=True)
class Row:
    """One result. It is `complete` if everything was run that its target is judged by."""

    cells: dict[str, str]
    faults: Sequence[str] = ()
    complete: bool = True

    def verdict(self, options: Options) -> str:
        if options.scale != 1:
            return "not judged: cut down"
        if self.faults:
            return f"**missed**: {', '.join(self.faults)}"
        return "met" if self.complete else "not judged"


def say(message: str) -> None:
    """Progress goes to standard error, which leaves standard output to the tables."""
    print(message, file=sys.stderr, flush=True)


def tables(rows: Sequence[Row], options: Options) -> str:
    """A Markdown table for each set of columns."""
    blocks = []
    by_columns = sorted(rows, key=lambda row: tuple(row.cells), reverse=True)
    for columns, group in groupby(by_columns, key=lambda row: tuple(row.cells)):
        lines = [[*columns, "verdict"], ["---"] * (len(columns) + 1)]
        lines += [[*row.cells.values(), row.verdict(options)] for row in group]
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(blocks)


def machine() -> str:
    """The hardware and the versions that the figures belong to."""
    libraries = ", ".join(filter(None, map(_installed, _LIBRARIES)))
    return (
        f"{_processor()}, {thread_count(None)} of {os.cpu_count()} cores, "
        f"{machine_memory() / 1e9:.0f} GB. Python {platform.python_version()}, {libraries}."
    )


def _installed(library: str) -> str:
    try:
        return f"{library} {version(library)}"
    except PackageNotFoundError:
        return ""


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
