"""The `tightfit` program: its commands, and how each kind of ending becomes an exit code."""

import errno
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from tightfit import __version__
from tightfit.app import console
from tightfit.app.rl import rl
from tightfit.app.solve import solve
from tightfit.app.table.embed import embed
from tightfit.app.table.evaluate import evaluate
from tightfit.app.table.fit import complete_time_order, fit
from tightfit.app.table.inspect import inspect
from tightfit.app.table.predict import predict
from tightfit.app.table.verify import verify
from tightfit.app.warm_up import warm_up
from tightfit.app.words import words
from tightfit.tables.wording import one_line

BAD_INPUT = 2
# Python's own code for a crash is 1, which `verify` gives to a refuted model.
INTERNAL_ERROR = 3
INTERRUPTED = 130
PIPE_CLOSED = 141

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for command in (fit, predict, evaluate, verify, inspect, words, rl, embed, warm_up):
    app.command()(command)
# A formula may begin with a minus sign.
_FORMULA_SETTINGS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
app.command(context_settings=_FORMULA_SETTINGS)(solve)


def _show_version(wanted: bool) -> None:
    if wanted:
        console.show(f"tightfit {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Fit a model to a table, with a certificate that anyone can recheck."""


def run(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit code."""
    try:
        code = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more on exit, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (typer.TyperException, ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        console.tell(f"Error: {_cause(error)}")
        return BAD_INPUT
    except Exception:
        traceback.print_exc()
        return INTERNAL_ERROR
    return code


def _dispatch(arguments: list[str]) -> int:
    program, given = typer.main.get_command(app), complete_time_order(arguments or ["--help"])
    try:
        with program.make_context("tightfit", given) as context, console.notices():
            program.invoke(context)
    except typer.Exit as ending:
        return ending.exit_code
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, typer.TyperException):
        return f"{one_line(error.format_message())} (--help lists the options)"
    if isinstance(error, OSError) and error.filename is not None:
        no_room = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        failure = "Could not save" if no_room else "Cannot use"
        return f"{failure} {str(error.filename)!r}: {error.strerror}."
    return one_line(error) or "There is not enough memory."
