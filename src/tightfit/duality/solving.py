"""Find a minimum: by numbers first, as that is quick, and then as exactly as time allows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.checking import Examiner, no_point
from tightfit.duality.exploring import Explorer
from tightfit.duality.infeasible import why_infeasible
from tightfit.duality.intervals import middle, sign
from tightfit.duality.jets import Undefined
from tightfit.duality.judging import GLOBAL, INCONCLUSIVE, LOCAL, Finding, path_text
from tightfit.duality.kkt_points import closed_form, tidied
from tightfit.duality.polishing import Guess
from tightfit.duality.program import Expr, Program, Symbol
from tightfit.duality.solution import ExactSolution, Solution
from tightfit.duality.standard_form import ExactPoint, box_of
from tightfit.duality.time_limit import Deadline
from tightfit.duality.unbounded import way_out

__all__ = ["Solution", "solve"]

_STARTS = 12


def solve(
    program: Program, start: Mapping[Symbol, Expr] | None, tol: float, time_limit: float
) -> Solution:
    """The best point of a program that has no parameters, with its certificate."""
    judge = Examiner(program, tol, Deadline(time_limit))
    explorer = Explorer(judge)
    starts = list(explorer.search.starts(_first(judge, start), _STARTS))
    explorer.explore(starts[:1])
    if not explorer.has(LOCAL) and (cause := why_infeasible(explorer)):
        return _infeasible(judge, cause)
    if not explorer.has(GLOBAL) and (optimum := judge.optimum):
        if not optimum.points:
            return _infeasible(judge, "no case has a feasible point.")
        explorer.consider(min(optimum.points, key=partial(_distance, explorer.ends)))
    if not explorer.has(GLOBAL):
        explorer.explore(starts[1:])
    if explorer.has(GLOBAL):
        return _best(explorer)
    if path := judge.deadline.attempt(partial(way_out, judge.form, explorer.feasible_ends()), None):
        return _unbounded(explorer, path)
    if starts and not explorer.has(LOCAL):
        explorer.examine([explorer.search.second_opinion(starts[0])])
    return _best_of_search(explorer)


def _first(judge: Examiner, start: Mapping[Symbol, Expr] | None) -> Array | None:
    if start is None:
        return None
    try:
        return middle(box_of(judge.completed(start)))
    except Undefined:
        given = np.array([start[x] for x in judge.program.variables], dtype=np.float64)
        return np.pad(given, (0, len(judge.meanings)))


def _distance(ends: list[Array], point: ExactPoint) -> float:
    return float(np.abs(middle(box_of(point)) - ends[0]).max()) if ends else 0.0


def _sense(judge: Examiner) -> int:
    return -1 if judge.program.maximize else 1


def _best_of_search(explorer: Explorer) -> Solution:
    judge, feasible = explorer.judge, explorer.feasible_ends()
    lowest = explorer.search.rank(feasible[0])[1] if feasible else math.inf
    reached = f"search reached {_sense(judge) * lowest:.6g}"
    if explorer.candidates:
        value = explorer.best().value
        beaten = explorer.has(LOCAL) and lowest < value - 1e-4 * max(1.0, abs(value))
        return _best(explorer, f"Elsewhere the {reached}, but proved nothing." if beaten else None)
    claim = "no feasible point was found, nor a proof that there is none."
    if feasible:
        claim = f"the {reached}, but no optimum. There may be none."
    return _without_point(judge, INCONCLUSIVE, claim, math.nan)


def _best(explorer: Explorer, note: str | None = None) -> Solution:
    judge, (point, finding, _) = explorer.judge, explorer.best()
    finding, exact = _in_closed_form(judge, finding), None
    names = [x.name for x in judge.program.variables]
    if finding.exact and not sp.Tuple(*finding.exact).has(sp.CRootOf):
        point, weights = finding.exact, finding.kkt.exact_multipliers if finding.kkt else None
        exact = ExactSolution(
            dict(zip(names, point, strict=False)),
            tidied(_sense(judge) * judge.form.objective.xreplace(judge.form.by_symbol(point))),
            weights and weights[: len(judge.program.constraints)],
        )
    certificate = judge.certificate(point, finding)
    details = certificate.details
    return Solution(
        details["verdict"],
        dict(zip(names, middle(box_of(point)).tolist(), strict=False)),
        _sense(judge) * judge.value(point) + 0.0,
        details["multipliers"],
        replace(certificate, details={**details, "note": note}) if note else certificate,
        exact,
        judge.program,
    )


def _in_closed_form(judge: Examiner, finding: Finding) -> Finding:
    if finding.exact or not (box := finding.kkt):
        return finding
    guess = Guess(box.x, box.binding, box.multipliers[box.binding])
    found = judge.deadline.attempt(partial(closed_form, judge.form, guess), None, 0.3)
    # The box holds one solution only, so a solution in it is the one that was judged.
    if found and not any(sign(gap) for gap in found.x - box.x):
        return replace(finding, x=found.x, exact=found.exact, kkt=found)
    return finding


def _unbounded(explorer: Explorer, path: ExactPoint) -> Solution:
    judge = explorer.judge
    way, limit = path_text(judge.program.variables, path), "+∞" if judge.program.maximize else "−∞"
    claim = f"the problem is unbounded: along {way} the objective tends to {limit}."
    if explorer.has(LOCAL):
        return replace(_best(explorer, f"But {claim}"), status="unbounded")
    return _without_point(judge, "unbounded", claim, -math.inf)


def _infeasible(judge: Examiner, cause: str) -> Solution:
    return _without_point(judge, "infeasible", f"the problem is infeasible: {cause}", math.inf)


def _without_point(judge: Examiner, status: str, claim: str, value: float) -> Solution:
    certificate = no_point(status, claim, judge.tol)
    return Solution(status, {}, _sense(judge) * value, (), certificate, None, judge.program)
