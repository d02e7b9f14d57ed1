"""Find a minimum: by numbers first, as that is quick, and then as exactly as the budget allows."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, zip_longest
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy import optimize

from tightfit.core.types import Array
from tightfit.duality.formulas import ExactPoint, Expr, Symbol, standard_form
from tightfit.duality.formulas.algebra import derivative, tidy_number
from tightfit.duality.formulas.budget import attempt, budget, seconds_left
from tightfit.duality.formulas.convexity import degree
from tightfit.duality.formulas.derivatives import Undefined
from tightfit.duality.formulas.display import Line, Printable, line
from tightfit.duality.formulas.intervals import middle, sign, vector
from tightfit.duality.formulas.program import Program, at_most_zero
from tightfit.duality.formulas.regions import simplified
from tightfit.duality.formulas.standard_form import as_exact, box_of, scale_of, simple_direction
from tightfit.duality.proofs.directions import path_text, path_to_minus_infinity
from tightfit.duality.proofs.kkt_points import Guess, closed_form
from tightfit.duality.proofs.verifier import GLOBAL, INCONCLUSIVE, LOCAL, Verdict, Verifier
from tightfit.duality.search.local import LocalSolver, along_flat_direction, guesses
from tightfit.proof.certificate import Certificate

_LONGEST_SHOWN = 60
_STARTS = 12
_MOST_EXAMINED = 4
_RANK = {GLOBAL: 0, LOCAL: 1, INCONCLUSIVE: 2}


@dataclass(frozen=True)
class ExactSolution:
    """The same figures as SymPy numbers. `multipliers` is None where there are none."""

    x: dict[str, Expr]
    value: Expr
    multipliers: tuple[Expr, ...] | None


@dataclass(frozen=True, repr=False)
class Solution(Printable):
    """The best point that was found, and what is proven about it.

    Attributes
    ----------
    status : str
        "global minimum", "local minimum", "infeasible", "unbounded" or "inconclusive".
    x : dict of float
        By name. Empty where there is no point to give. NaN for a variable that a Wolfe dual
        leaves undetermined.
    value : float
        The objective as it was written. Infinite, or NaN, where there is no point.
    multipliers : tuple of float
        In the order of the constraints. NaN where none exist.
    certificate : Certificate
        What is proven about the point.
    exact : ExactSolution or None
        `x`, `value` and `multipliers` in closed form, where that was found.
    """

    status: str
    x: dict[str, float]
    value: float
    multipliers: tuple[float, ...]
    certificate: Certificate
    exact: ExactSolution | None
    _program: Program = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values. NaN and infinities become None, and exact numbers text."""
        exact = self.exact and {
            "x": {name: str(value) for name, value in self.exact.x.items()},
            "value": str(self.exact.value),
            "multipliers": self.exact.multipliers and [*map(str, self.exact.multipliers)],
        }
        return {
            "status": self.status,
            "x": {name: _finite(value) for name, value in self.x.items()},
            "value": _finite(self.value),
            "multipliers": [*map(_finite, self.multipliers)],
            "exact": exact,
            "certificate": self.certificate.to_dict(),
        }

    def _lines(self) -> list[Line]:
        program, exact = self._program, self.exact
        status = self.status.replace("minimum", "maximum") if program.maximize else self.status
        lines = [line(status.capitalize())]
        if self.x:
            point = _named(program.variables, self.x.values(), exact.x.values() if exact else None)
            lines += [point, line("value ", *_shown(self.value, exact.value if exact else None))]
        if self.multipliers and not any(map(math.isnan, self.multipliers)):
            weights = exact.multipliers if exact else None
            lines.append(_named(program.multipliers, self.multipliers, weights))
        return [*lines, line(repr(self.certificate))]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _named(names: Iterable[Symbol], values: Iterable[float], exact: Iterable[Expr] | None) -> Line:
    parts: list[Any] = []
    for name, value, closed in zip_longest(names, values, exact or ()):
        parts += [", ", name, " = ", *_shown(value, closed)]
    return line(*parts[1:])


def _shown(value: float, exact: Expr | None) -> list[Any]:
    if math.isnan(value):
        return ["undetermined"]
    if exact is None or len(str(exact)) > _LONGEST_SHOWN:
        return [f"{value:.10g}"]
    return [exact] if exact.is_Integer or not value else [exact, f" ({value:.10g})"]


def check(
    program: Program, point: Mapping[Symbol, Expr], tol: float, seconds: float
) -> Certificate:
    """What can be proven about a point of a program that has no parameters."""
    with budget(seconds, raises=False):
        verifier = Verifier(program, tol, guesses)
        try:
            x = verifier.completed(point)
        except Undefined:
            return verifier.without_value(point)
        rounded = any(value.is_Float for value in point.values())
        return verifier.certificate(x, verifier.examine(x, rounded))


def solve(
    program: Program, start: Mapping[Symbol, Expr] | None, tol: float, seconds: float
) -> Solution:
    """The best point of a program that has no parameters, with its certificate."""
    with budget(seconds, raises=False):
        if program.primal:
            return _solve_wolfe_dual(Multistart(program, tol), program.primal, start)
        return Multistart(program, tol).solve(start)


def _solve_wolfe_dual(
    search: "Multistart", primal: Program, start: Mapping[Symbol, Expr] | None
) -> Solution:
    """The dual has the primal's variables, but leaves open those that enter L only linearly.

    A KKT point of a convex primal is among the dual's optima, so that one is reported.
    """
    known = Multistart(primal, search.verifier.tol).solve(None)
    if known.certificate.ok and np.isfinite(known.multipliers).all():
        figures = known.exact or known
        values = [*figures.x.values(), *(figures.multipliers or known.multipliers)]
        search.consider(tuple(map(as_exact, values)))
    found = search.solve(start)
    if not found.x or (known.x and all(np.isclose(found.x[x], known.x[x]) for x in known.x)):
        return found
    tied = sp.Tuple(*search.program.formulas[1:]).free_symbols
    left_open = [x.name for x in primal.variables if x not in tied]
    note = "Only the multipliers are the dual's answer: the rest need not solve the primal."
    exact = found.exact and replace(found.exact, x=found.exact.x | dict.fromkeys(left_open, sp.nan))
    x = found.x | dict.fromkeys(left_open, math.nan)
    return replace(found, x=x, exact=exact, certificate=found.certificate._with(note=note))


class _Minimiser(NamedTuple):
    """A point that was not refuted."""

    point: ExactPoint
    verdict: Verdict
    value: float


class Multistart:
    """Descends from several starts, and verifies the best local solutions."""

    def __init__(self, program: Program, tol: float) -> None:
        self.program, self.verifier = program, Verifier(program, tol, guesses)
        self.form, self.local = self.verifier.form, LocalSolver(self.verifier.form)
        self.local_solutions: list[Array] = []
        self.candidates: list[_Minimiser] = []
        self._examined: list[Array] = []

    def solve(self, start: Mapping[Symbol, Expr] | None) -> Solution:
        """One descent, then all cases exactly, then more descents, until a minimum is global."""
        starts = list(self.local.starts(self._first(start), _STARTS))
        if not self._has(GLOBAL):
            self.descend(starts[:1])
        if not self._has(LOCAL) and (cause := self._why_infeasible()):
            return self._without_point("infeasible", f"the problem is infeasible: {cause}")
        if not self._has(GLOBAL) and (optimum := self.verifier.optimum):
            if not optimum.points:
                claim = "the problem is infeasible: no case has a feasible point."
                return self._without_point("infeasible", claim)
            first = self.local_solutions[0] if self.local_solutions else 0.0
            self.consider(min(optimum.points, key=lambda x: abs(middle(box_of(x)) - first).max()))
        if not self._has(GLOBAL):
            self.descend(starts[1:])
        if self._has(GLOBAL):
            return self._best()
        if path := attempt(self._unbounded_path, None):
            return self._unbounded(path)
        return self._best_found()

    def descend(self, starts: list[Array]) -> None:
        """Descend from each start, then verify from the lowest up until one is a minimum."""
        found = [self.local.descend(x) for k, x in enumerate(starts) if k < 2 or seconds_left()]
        self.local_solutions += found
        proven = min((c.value for c in self.candidates if c.verdict.name == LOCAL), default=None)
        allowed = len(self._examined) + _MOST_EXAMINED
        for x in sorted(found, key=self.local.rank):
            if proven is not None and self.local.rank(x) >= (False, proven - 1e-9 * abs(proven)):
                return
            if any((np.abs(x - seen) <= 1e-6 * scale_of(x)).all() for seen in self._examined):
                continue
            self._examined.append(x)
            if any(map(self.consider, self._refined(x))) or len(self._examined) >= allowed:
                return

    def consider(self, point: ExactPoint) -> bool:
        """Whether the point is proven to be a minimum. It is kept unless it is refuted."""
        if sp.Tuple(*point).has(sp.CRootOf):
            point = tuple(map(as_exact, middle(box_of(point)).tolist()))
        with suppress(Undefined):
            # A kink's variable may have been left above the kink, where the problem is another.
            point = self.verifier.completed(self.form.by_symbol(point))
            verdict = self.verifier.examine(point, rounded=True)
            if verdict.name in _RANK:
                self.candidates.append(_Minimiser(point, verdict, self.verifier.value(point)))
            return verdict.name in (GLOBAL, LOCAL)
        return False

    def _has(self, name: str) -> bool:
        return any(_RANK[item.verdict.name] <= _RANK[name] for item in self.candidates)

    def _first(self, start: Mapping[Symbol, Expr] | None) -> Array | None:
        if start is None:
            return None
        try:
            return middle(box_of(self.verifier.completed(start)))
        except Undefined:
            given = np.array([start[x] for x in self.program.variables], dtype=np.float64)
            return np.pad(given, (0, self.form.n - len(given)))

    def _feasible_solutions(self) -> list[Array]:
        """From the lowest up."""
        ranked = sorted(self.local_solutions, key=self.local.rank)
        return [x for x in ranked if not self.local.rank(x)[0]]

    def _refined(self, x: Array) -> Iterator[ExactPoint]:
        guess = next(guesses(self.form, vector(x.tolist())), None)
        yield tuple(map(as_exact, (middle(guess.x) if guess else x).tolist()))
        # Solvers stop short of a kink, of a domain's edge, and of a point with no multipliers.
        point = standard_form.simple_point(x.tolist(), 20)
        if (np.abs(np.array(point, float) - x) <= 1e-2 * scale_of(x)).all():
            yield point
        if guess and (further := along_flat_direction(self.form, guess)) is not None:
            yield tuple(map(as_exact, further.tolist()))

    def _why_infeasible(self) -> str | None:
        """The constraints' signs conflict, or the least violation is proven to be above zero."""
        program = self.form.program
        if attempt(partial(simplified, program.feasible_region), (), share=0.1) is None:
            return "its constraints contradict each other."
        if self._feasible_solutions():
            return None
        slack = sp.Dummy("s", real=True)
        relaxed = tuple(at_most_zero(side - slack) for side in (*self.form.one_sided, sp.S.Zero))
        least_violation = Program(slack, relaxed, (*program.variables, slack))
        phase_one = Multistart(least_violation, self.verifier.tol)
        phase_one.descend(list(phase_one.local.starts(None, 3)))
        for _, verdict, value in phase_one.candidates:
            if verdict.name == GLOBAL and sign(verdict.x[-1]) == 1:
                return f"every point breaks some constraint by about {value:.6g} or more."
        return None

    def _unbounded_path(self) -> ExactPoint | None:
        """A proven path to −∞. The local solutions suggest where it starts, and its direction."""
        form, feasible = self.form, self._feasible_solutions()
        length = sp.Add(*(x**2 for x in form.variables))
        shortest = LocalSolver(standard_form.StandardForm(replace(form.program, objective=length)))
        bases = [np.zeros(form.n), *map(shortest.descend, shortest.starts(None, 1))]
        bases += [x for x in feasible if np.abs(x).max() < 1e3][:2]
        points = dict.fromkeys(standard_form.simple_point(x.tolist(), 1000) for x in bases)
        hints = dict.fromkeys([*_recession(form), *map(simple_direction, feasible[:3])])
        return path_to_minus_infinity(form, [*points], [*hints])

    def _unbounded(self, path: ExactPoint) -> Solution:
        way = path_text(self.program.variables, path)
        limit = "+∞" if self.program.maximize else "−∞"
        claim = f"the problem is unbounded: along {way} the objective tends to {limit}."
        if self._has(LOCAL):
            return replace(self._best(f"But {claim}"), status="unbounded")
        return self._without_point("unbounded", claim)

    def _best_found(self) -> Solution:
        feasible = self._feasible_solutions()
        lowest = self.local.rank(feasible[0])[1] if feasible else math.inf
        reached = f"search reached {self.program.sense * lowest:.6g}"
        if self.candidates:
            value = min(self.candidates, key=self._merit).value
            beaten = self._has(LOCAL) and lowest < value - 1e-4 * max(1.0, abs(value))
            return self._best(f"Elsewhere the {reached}, but proved nothing." * beaten)
        claim = "no feasible point was found, nor a proof that there is none."
        if feasible:
            claim = f"the {reached}, but no optimum. There may be none."
        return self._without_point(INCONCLUSIVE, claim)

    def _merit(self, item: _Minimiser) -> tuple[int, bool, float]:
        """The best proven comes first, and then the lowest."""
        # Near a cusp, a point can gain much by breaking a constraint very little.
        doubtful = item.verdict.name == INCONCLUSIVE
        broken = doubtful and self.verifier.linearised(item.point)[0].infeasibility.any()
        return _RANK[item.verdict.name], bool(broken), float(f"{item.value:.12g}")

    def _best(self, note: str = "") -> Solution:
        program, (point, verdict, _) = self.program, min(self.candidates, key=self._merit)
        verdict, exact = self._in_closed_form(verdict), None
        names = [x.name for x in program.variables]
        if verdict.exact and not sp.Tuple(*verdict.exact).has(sp.CRootOf):
            point, weights = verdict.exact, verdict.kkt.exact_multipliers if verdict.kkt else None
            exact = ExactSolution(
                dict(zip(names, point, strict=False)),
                tidy_number(program.sense * self.form.exactly(self.form.objective, point)),
                weights and weights[: len(program.constraints)],
            )
        certificate = self.verifier.certificate(point, verdict)._with(note=note)
        for x in program.variables:
            if not (program.primal or sp.Tuple(*program.formulas).has(x)):
                certificate = certificate._with(note=f"Any other value of {x} would do as well.")
        return Solution(
            certificate.details["verdict"],
            dict(zip(names, middle(box_of(point)).tolist(), strict=False)),
            program.sense * self.verifier.value(point) + 0.0,
            certificate.details["multipliers"],
            certificate,
            exact,
            program,
        )

    def _in_closed_form(self, verdict: Verdict) -> Verdict:
        if verdict.exact or not (box := verdict.kkt):
            return verdict
        guess = Guess(box.x, box.binding, box.multipliers[box.binding])
        found = attempt(partial(closed_form, self.form, guess), None, share=0.3)
        # The box holds one solution only, so a solution in it is the one that was verified.
        if found and not any(sign(gap) for gap in found.x - box.x):
            return replace(verdict, x=found.x, exact=found.exact, kkt=found)
        return verdict

    def _without_point(self, status: str, claim: str) -> Solution:
        value = {"infeasible": math.inf, "unbounded": -math.inf}.get(status, math.nan)
        certificate = self.verifier.without_point(status, claim)
        return Solution(status, {}, self.program.sense * value, (), certificate, None, self.program)


def _recession(form: standard_form.StandardForm) -> Iterator[ExactPoint]:
    """For a linear or quadratic f: the steepest ray on which f is linear and no plane is met."""
    if degree(form.objective, form.variables) > 2:
        return
    origin = dict.fromkeys(form.variables, sp.S.Zero)
    gradient = [derivative(form.objective, x) for x in form.variables]
    falling = [*compress(form.functions, form.linear & ~form.equality)]
    level = [*compress(form.functions, form.linear & form.equality), *gradient]
    A, E = (np.array(form.slopes(rows), float).reshape(-1, form.n) for rows in (falling, level))
    cost = np.array([entry.xreplace(origin) for entry in gradient], float)
    found = optimize.linprog(cost, A, np.zeros(len(A)), E, np.zeros(len(E)), bounds=(-1, 1))
    if found.success and found.fun < 0:
        yield standard_form.simple_point(found.x.tolist(), 10**6)
