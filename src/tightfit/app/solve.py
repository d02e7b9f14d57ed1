"""`tightfit solve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tightfit.app import console

NOT_CERTIFIED = 1


def solve(
    objective: Annotated[str, typer.Argument(help='The formula, such as "x^2 + y^2".')],
    subject_to: Annotated[
        list[str] | None,
        typer.Option(metavar="CONSTRAINT", help='Such as "x + y >= 2". Repeat it for each.'),
    ] = None,
    maximize: Annotated[bool, typer.Option("--maximize", help="Maximise the formula.")] = False,
    parameter: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="Fix a name. With no value, solve by cases."),
    ] = None,
    variable: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="List the variables. By default, all the other names."),
    ] = None,
    start: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Where a variable starts.")
    ] = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="The exact work allowed, counted not timed.")
    ] = 5.0,
    steps: Annotated[bool, typer.Option("--steps", help="Show the derivation.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Show the derivation in LaTeX.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw one or two variables: PNG, SVG or PDF.")
    ] = None,
    as_json: console.AsJson = False,
) -> None:
    """Minimise a formula under constraints, and check the answer by the KKT conditions.

    Exit 0: a certified minimum. Exit 1: infeasible, unbounded or inconclusive. Exit 2: bad input.
    """
    from tightfit.duality.interface import Problem

    given, begin = _assignments("--parameter", parameter), _assignments("--start", start)
    values = {name: value for name, value in given.items() if value is not None}
    options: Any = {"variables": variable or None, "parameters": [*given], "maximize": maximize}
    problem, symbolic = Problem(objective, subject_to or (), **options), given.keys() - values
    if None in begin.values():
        raise ValueError("--start takes NAME=VALUE.")
    if symbolic and (begin or plot):
        option, name = "--start" if begin else "--plot", min(symbolic)
        raise ValueError(f"{option} needs a value for each parameter, as in --parameter {name}=1.")
    if plot is not None:
        console.check_picture(plot)
        console.check_outputs(plot=plot)
        if len(problem.variables) > 2:
            raise ValueError(f"--plot draws one or two variables; got {len(problem.variables)}.")
    result: Any
    if symbolic:
        result = _cases(problem, values, time_limit)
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
    if not proven:
        raise typer.Exit(NOT_CERTIFIED)


def _cases(problem: Any, values: dict[str, str], time_limit: float) -> Any:
    try:
        return problem.cases(values, time_limit=time_limit)
    except TimeoutError as error:
        raise ValueError(str(error).replace("time_limit", "--time-limit")) from None


def _assignments(option: str, items: list[str] | None) -> dict[str, str | None]:
    values: dict[str, str | None] = {}
    for name, sign, value in (item.partition("=") for item in items or ()):
        if name.strip() in values:
            raise ValueError(f"{option} takes each name once; got {name.strip()!r} twice.")
        values[name.strip()] = value if sign else None
    return values
