"""Proofs that a problem has no feasible point."""

from contextlib import suppress
from functools import partial

import sympy as sp

from tightfit.duality.checking import Examiner
from tightfit.duality.exploring import Explorer
from tightfit.duality.jets import INTERVALS
from tightfit.duality.judging import GLOBAL
from tightfit.duality.kinks import at_most_zero
from tightfit.duality.program import Program
from tightfit.duality.regions import NONNEGATIVE, ZERO, Sign, Unproven, simplified


def why_infeasible(searched: Explorer) -> str | None:
    """The signs of the constraints conflict, or the least violation is proven to be above zero."""
    judge = searched.judge
    form, program = judge.form, judge.form.program
    signs = [Sign(-c.function, ZERO if c.equality else NONNEGATIVE) for c in program.constraints]
    signs += form.domain
    with suppress(Unproven):
        if judge.deadline.attempt(partial(simplified, signs), (), 0.1) is None:
            return "its constraints contradict each other."
    if searched.feasible_ends():
        return None
    slack = sp.Dummy("s", real=True)
    sides = [*form.functions, *(-c.function for c in program.equalities), sp.S.Zero]
    relaxed = tuple(at_most_zero(side - slack) for side in sides)
    phase_one = Program(slack, relaxed, (*program.variables, slack))
    explorer = Explorer(Examiner(phase_one, judge.tol, judge.deadline))
    explorer.explore(list(explorer.search.starts(None, 3)))
    for _, finding, value in explorer.candidates:
        least = explorer.judge.form.at(INTERVALS, finding.x, 0).objective
        if finding.verdict == GLOBAL and least.a > 0:
            return f"every point breaks some constraint by about {value:.6g} or more."
    return None
