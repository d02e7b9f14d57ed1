"""Running an example as a reader would, and collecting what it prints and draws."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
_WIDTH = 100
_ROW = re.compile(r"  |[a-z],\S")  # of an aligned table, or of CSV
# A terminal erases these lines, or shows them only on the first run.
_PROGRESS = re.compile(r"^(\[[# ]+\]|Compiling for this machine).*\n", re.MULTILINE)
_WRAPPER = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)


class Picture(NamedTuple):
    png: bytes
    title: str


@contextlib.contextmanager
def readers_folder() -> Iterator[None]:
    """Work in an empty folder that has a copy of `examples/`."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        yield


def run_python(
    code: str, path: Path, line: int, names: dict[str, Any]
) -> tuple[str, list[Picture]]:
    """Run `code`, which follows `line` lines of the file `path`. A warning is an error."""
    plt.switch_backend("agg")
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        warnings.catch_warnings(action="error"),
        mock.patch.object(plt, "show"),
    ):
        # Blank lines in front make a traceback point at the file's own line.
        exec(compile("\n" * line + code, path, "exec"), names)
        pictures = [_picture(plt.figure(number)) for number in plt.get_fignums()]
    plt.close("all")
    return _trimmed(printed.getvalue()), pictures


def run_command(command: str) -> tuple[str, int]:
    """What a shell command prints, and its exit status."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command,
        shell=True,
        env=os.environ | {"PATH": path, "COLUMNS": str(_WIDTH)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8-sig",
    )
    return _trimmed(_PROGRESS.sub("", done.stdout)), done.returncode


def _picture(figure: Figure) -> Picture:
    file = io.BytesIO()
    # Without Matplotlib's version in it, an unchanged picture is an unchanged file.
    figure.savefig(file, format="png", dpi=110, bbox_inches="tight", metadata={"Software": None})
    titles = [figure.get_suptitle(), *(axes.get_title() for axes in figure.axes)]
    return Picture(file.getvalue(), "; ".join(" ".join(each.split()) for each in titles if each))


def _trimmed(text: str) -> str:
    """Long sentences are wrapped, as a terminal would show them. Rows of tables are not."""
    lines = [line.rstrip() for line in text.rstrip().splitlines()]
    return "".join((line if _ROW.search(line) else _WRAPPER.fill(line)) + "\n" for line in lines)
