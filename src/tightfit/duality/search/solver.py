"""Find a minimum: by numbers first, as that is quick, and then as exactly as time allows."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy import optimize

from tightfit.core.types import Array
from tightfit.duality.formulas.budget import Deadline
from tightfit.duality.formulas.convexity import degree
from tightfit.duality.formulas.derivatives import INTERVALS, Undefined
from tightfit.duality.formulas.intervals import middle, sign, vector
from tightfit.duality.formulas.program import Expr, Program, Symbol
from tightfit.duality.formulas.regions import NONNEGATIVE, ZERO, Sign, Unproven, simplified
from tightfit.duality.formulas.standard_form import (
    ExactPoint,
    StandardForm,
    at_most_zero,
    box_of,
    scale_of,
)
from tightfit.duality.proofs.certificate import Examiner, as_exact, no_point
from tightfit.duality.proofs.kkt_points import closed_form, tidied
from tightfit.duality.proofs.paths import path_to_minus_infinity
from tightfit.duality.proofs.verifier import GLOBAL, INCONCLUSIVE, LOCAL, Finding, path_text
from tightfit.duality.search.local import Guess, Search, guesses, simple_direction, simple_point
from tightfit.duality.search.solution import ExactSolution, Solution

__all__ = ["Solution", "solve"]

_STARTS = 12
_MOST_EXAMINED = 4
_MERIT = {GLOBAL: 0, LOCAL: 1, INCONCLUSIVE: 2}


class Candidate(NamedTuple):
    """A point that was not refuted."""

    point: ExactPoint
    finding: Finding
    value: float


class Explorer:
    """`ends` are where the descents stopped, and `candidates` those that may be minima."""

    def __init__(self, judge: Examiner) -> None:
        self.judge, self.search = judge, Search(judge.form)
        self.ends: list[Array] = []
        self.candidates: list[Candidate] = []
        self._seen: list[Array] = []

    def has(self, verdict: str) -> bool:
        """Whether a candidate has this verdict, or a better one."""
        return any(_MERIT[item.finding.verdict] <= _MERIT[verdict] for item in self.candidates)

    def best(self) -> Candidate:
        """The best proven; then the lowest; then the first."""

        def merit(item: Candidate) -> tuple[int, bool, float]:
            # Near a cusp, a point can gain much by breaking a constraint very little.
            doubtful = item.finding.verdict == INCONCLUSIVE
            broken = doubtful and self.judge.linearised(item.point)[0].infeasibility.any()
            return _MERIT[item.finding.verdict], bool(broken), float(f"{item.value:.12g}")

        return min(self.candidates, key=merit)

    def feasible_ends(self) -> list[Array]:
        """From the lowest up."""
        return [x for x in sorted(self.ends, key=self.search.rank) if not self.search.rank(x)[0]]

    def explore(self, starts: list[Array]) -> None:
        """Descend from each start. Once time is up, only from the first two."""
        deadline = self.judge.deadline
        self.examine(
            [self.search.descend(x) for k, x in enumerate(starts) if k < 2 or deadline.left]
        )

    def examine(self, ends: list[Array]) -> None:
        """From the lowest up, until one is proven to be a minimum."""
        self.ends += ends
        proven = min((c.value for c in self.candidates if c.finding.verdict == LOCAL), default=None)
        allowed = len(self._seen) + _MOST_EXAMINED
        for x in sorted(ends, key=self.search.rank):
            if proven is not None and self.search.rank(x) >= (False, proven - 1e-9 * abs(proven)):
                return
            if any((np.abs(x - seen) <= 1e-6 * scale_of(x)).all() for seen in self._seen):
                continue
            self._seen.append(x)
            if any(map(self.consider, self._refined(x))) or len(self._seen) >= allowed:
                return

    def _refined(self, x: Array) -> Iterable[ExactPoint]:
        box = vector(x.tolist())
        guess = next(guesses(self.judge.form, box), None)
        yield tuple(map(as_exact, (middle(guess.x) if guess else x).tolist()))
        # Solvers stop short of a kink, of a domain's edge, and of a point with no multipliers.
        point = simple_point(box, 20)
        if (np.abs(np.array(point, float) - x) <= 1e-2 * scale_of(x)).all():
            yield point

    def consider(self, point: ExactPoint) -> bool:
        """Whether the point is proven to be a minimum."""
        if sp.Tuple(*point).has(sp.CRootOf):
            point = tuple(map(as_exact, middle(box_of(point)).tolist()))
        with suppress(Undefined):
            # A kink's variable may have been left above the kink, where the problem is another.
            point = self.judge.completed(self.judge.form.by_symbol(point))
            finding = self.judge.examine(point, rounded=True)
            if finding.verdict in _MERIT:
                self.candidates.append(Candidate(point, finding, self.judge.value(point)))
            return finding.verdict in (GLOBAL, LOCAL)
        return False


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


def way_out(form: StandardForm, feasible: list[Array]) -> ExactPoint | None:
    """A proven path to −∞. Those points at which a search ended suggest its direction."""
    lengths = sp.Add(*(x**2 for x in form.variables))
    search = Search(StandardForm(replace(form.program, objective=lengths)))
    nearest = [search.descend(x) for x in search.starts(None, 1)]
    rough = [np.zeros(form.n), *nearest, *[x for x in feasible if np.abs(x).max() < 1e3][:2]]
    bases = [simple_point(vector(x.tolist()), 1000) for x in rough]
    hints = [*_recession(form), *map(simple_direction, feasible[:3])]
    return path_to_minus_infinity(form, list(dict.fromkeys(bases)), list(dict.fromkeys(hints)))


def _recession(form: StandardForm) -> Iterator[ExactPoint]:
    """For a linear or quadratic f: the steepest way on which f is straight and no plane is met."""
    if degree(form.objective, form.variables) > 2:
        return
    origin = dict.fromkeys(form.variables, sp.S.Zero)
    gradient = [form.objective.diff(x) for x in form.variables]
    falling, level = (
        [form.functions[i] for i in np.flatnonzero(form.linear & kind)]
        for kind in (~form.equality, form.equality)
    )
    A, E = (
        np.array(form.slopes(rows), float).reshape(-1, form.n)
        for rows in (falling, level + gradient)
    )
    cost = np.array([entry.xreplace(origin) for entry in gradient], float)
    found = optimize.linprog(cost, A, np.zeros(len(A)), E, np.zeros(len(E)), bounds=(-1, 1))
    if found.success and found.fun < 0:
        yield simple_point(vector(found.x.tolist()), 10**6)
