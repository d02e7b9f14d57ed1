"""`tightfit solve`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from tightfit.app import console
from tightfit.app.console import flag, option

NOT_CERTIFIED = 1
# A comma before a name, unless it is inside a value such as max(1, pi).
_NEXT_NAME = re.compile(r",(?=\s*[^\W\d])(?![^(]*\))")


def solve(
    objective: Annotated[str, typer.Argument(help='The formula, such as "x^2 + y^2".')],
    subject_to: list[str] | None = option("CONSTRAINT", 'Such as "x + y >= 2". May be repeated.'),
    maximize: bool = flag("--maximize", "Maximise the formula."),
    parameter: list[str] | None = option("NAME[=VALUE]", "Fix a name, or keep it as a symbol."),
    variable: list[str] | None = option("NAME", "List the variables. By default, all other names."),
    start: list[str] | None = option("NAME=VALUE", "Where a variable starts."),
    time_limit: float = option("SECONDS", "The exact work allowed, counted not timed.", 5.0),
    steps: bool = flag("--steps", "Show the derivation."),
    latex: bool = flag("--latex", "Show the derivation in LaTeX."),
    plot: Path | None = option("FILE", "Draw one or two variables, as .png, .svg or .pdf."),
    as_json: console.AsJson = False,
) -> None:
    """Minimise a formula under constraints, and check the answer by the KKT conditions.

    Exit 0: a certified minimum. Exit 1: infeasible, unbounded or inconclusive. Exit 2: bad input.
    """
    from tightfit.duality.interface import Problem

    given, begin = _assignments("--parameter", parameter), _assignments("--start", start)
    values = {name: value for name, value in given.items() if value is not None}
    variables = ",".join(variable) if variable else None
    options: Any = {"variables": variables, "parameters": [*given], "maximize": maximize}
    problem, symbolic = Problem(objective, subject_to or (), **options), given.keys() - values
    if None in begin.values():
        raise ValueError("--start takes NAME=VALUE.")
    if symbolic and (begin or plot):
        which, name = "--start" if begin else "--plot", min(symbolic)
        raise ValueError(f"{which} needs a value for each parameter, as in --parameter {name}=1.")
    if plot and len(problem.variables) > 2:
        raise ValueError(f"--plot draws one or two variables; got {len(problem.variables)}.")
    console.check_outputs(plot=plot)
    result: Any
    if symbolic:
        result = problem.cases(values, time_limit=time_limit)
        proven = len(result) and result.convex and not result.unsolved
    else:
        result = problem.solve(values, begin or None, time_limit=time_limit)
        proven = result.certificate.ok and result.status != "unbounded"
    record = result.to_dict()
    if steps or latex:
        derivation = problem.steps(values if symbolic else None)
        record["steps"] = derivation.latex() if latex else str(derivation)
    if as_json:
        console.show_json(record)
    else:
        console.show(*record.get("steps", str(problem)).splitlines(), "", *str(result).splitlines())
    if plot is not None:
        from tightfit.plot import kkt

        with console.picture(plot) as ax:
            kkt(problem, result.x or None, values, ax)
        console.tell(f"Saved to {plot}.")
    if not proven:
        raise typer.Exit(NOT_CERTIFIED)


def _assignments(which: str, items: list[str] | None) -> dict[str, str | None]:
    values: dict[str, str | None] = {}
    parts = (part for item in items or () for part in _NEXT_NAME.split(item))
    for name, sign, value in (part.partition("=") for part in parts):
        if name.strip() in values:
            raise ValueError(f"{which} takes each name once; got {name.strip()!r} twice.")
        values[name.strip()] = value if sign else None
    return values
