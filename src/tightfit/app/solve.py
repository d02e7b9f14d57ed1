"""`tightfit solve`."""

import json
from typing import Annotated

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
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Fix a name. Repeat it for each.")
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
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Minimise a formula under constraints, and check the answer by the KKT conditions.

    Exit 0: a certified minimum. Exit 1: infeasible, unbounded or inconclusive. Exit 2: bad input.
    """
    from tightfit.duality.interface import Problem

    values = _assignments("--parameter", parameter)
    problem = Problem(
        objective,
        subject_to or (),
        variables=variable or None,
        parameters=list(values),
        maximize=maximize,
    )
    solution = problem.solve(values, _assignments("--start", start) or None, time_limit=time_limit)
    record = solution.to_dict()
    if steps or latex:
        derivation = problem.steps()
        record["steps"] = derivation.latex() if latex else str(derivation)
    if as_json:
        console.show(json.dumps(record, allow_nan=False))
    else:
        console.show(
            *record.get("steps", str(problem)).splitlines(), "", *str(solution).splitlines()
        )
    if not solution.certificate.ok or solution.status == "unbounded":
        raise typer.Exit(NOT_CERTIFIED)


def _assignments(option: str, items: list[str] | None) -> dict[str, str]:
    values = {}
    for item in items or ():
        name, sign, value = item.partition("=")
        if not sign or name.strip() in values:
            raise ValueError(f"{option} takes NAME=VALUE, once for each name; got {item!r}.")
        values[name.strip()] = value
    return values
