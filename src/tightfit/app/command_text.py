"""The commands that repeat a run and recheck its model."""

import shlex
from collections.abc import Iterator

import typer

from tightfit.app.options import ROW_ORDER

# `verify` reads a table as `fit` does, if it is told the same.
_READING = ("encoding", "separator", "decimal", "header_line", "sheet", "date_order")


def repeat(context: typer.Context) -> str:
    """This `fit`, with each option that was changed, and its seed."""
    words = ["tightfit", "fit", _path(context.params["table"])]
    return shlex.join([*words, *_options(context, tuple(context.params))])


def recheck(context: typer.Context) -> str | None:
    """The `verify` for the model that this `fit` saves, if it saves one."""
    if context.params["out"] is None:
        return None
    paths = (_path(context.params[name]) for name in ("out", "table"))
    return shlex.join(["tightfit", "verify", *paths, *_options(context, _READING)])


def _options(context: typer.Context, names: tuple[str, ...]) -> Iterator[str]:
    for option in context.command.params:
        flag, value = option.opts[0], context.params.get(option.name or "")
        if option.name not in names or not flag.startswith("--") or value is None:
            continue
        if value == option.default and flag != "--seed":
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is True or (flag, each) == ("--time-order", ROW_ORDER):
                yield flag
            else:
                yield from [f"{flag}={each}"] if str(each).startswith("-") else [flag, str(each)]


def _path(path: object) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
