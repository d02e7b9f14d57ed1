"""The KKT conditions, written out and solved case by case in terms of the parameters.

Complementary slackness leaves each inequality two choices: λ = 0 and g ≤ 0, or λ > 0 and g = 0.
The cases are therefore disjoint, and together they hold every KKT point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, subsets
from tightfit.duality.formulas.algebra import derivative, tidy
from tightfit.duality.formulas.budget import Unproven
from tightfit.duality.formulas.convexity import degree, is_convex
from tightfit.duality.formulas.display import (
    Line,
    Printable,
    domain_note,
    equation,
    indented,
    line,
    listed,
    where,
)
from tightfit.duality.formulas.domains import POSITIVE, Region, Sign, domain_of
from tightfit.duality.formulas.elimination import Branch, solutions
from tightfit.duality.formulas.program import CONVENTION, Program, values_for
from tightfit.duality.formulas.regions import as_condition, simplified

MOST_INEQUALITIES = 12


@dataclass(frozen=True, repr=False)
class KKTConditions(Printable):
    """The four groups of conditions, each a tuple of SymPy relations."""

    lagrangian: Expr
    stationarity: tuple[Expr, ...]
    primal_feasibility: tuple[Expr, ...]
    dual_feasibility: tuple[Expr, ...]
    complementary_slackness: tuple[Expr, ...]
    notes: tuple[str, ...] = ()

    def _lines(self) -> list[Line]:
        groups = {
            "Stationarity, ∇L = 0": self.stationarity,
            "Primal feasibility": self.primal_feasibility,
            "Dual feasibility": self.dual_feasibility,
            "Complementary slackness": self.complementary_slackness,
        }
        lines = [line("Convention: ", CONVENTION), line("L = ", self.lagrangian)]
        for title, relations in groups.items():
            lines += [line(title, ":" if relations else ": none"), *indented(map(line, relations))]
        return [*lines, *map(line, self.notes)]


def is_convex_program(program: Program) -> bool:
    """Whether f and each g are proven convex, and each h affine, whatever the parameters are."""
    functions = [program.objective, *(item.function for item in program.inequalities)]
    affine = all(degree(item.function, program.variables) <= 1 for item in program.equalities)
    return affine and all(is_convex(item, program.variables) for item in functions)


def require_smooth(program: Program, purpose: str) -> None:
    """Refuse a program whose minimum may lie where there is no gradient."""
    if found := program.kinks:
        raise ValueError(
            f"{purpose} needs derivatives, and {found[0]} has a kink. Give it a variable of its "
            "own: to minimise max(a, b), minimise t subject to t >= a and t >= b."
        )


def kkt_conditions(program: Program) -> KKTConditions:
    """What a minimum satisfies, if the constraints are regular there."""
    notes = ["To maximise, f is minus the objective."] * program.maximize
    notes += [f"At the kink of {item}, stationarity does not apply." for item in program.kinks]
    kind = {True: sp.Eq, False: sp.Le}
    return KKTConditions(
        program.lagrangian,
        tuple(equation(derivative(program.lagrangian, x), 0) for x in program.variables),
        tuple(kind[c.equality](c.function, 0, evaluate=False) for c in program.constraints),
        tuple(sp.Ge(item.multiplier, 0) for item in program.inequalities),
        tuple(equation(item.multiplier * item.function, 0) for item in program.inequalities),
        tuple(filter(None, [*notes, domain_note(program)])),
    )


@dataclass(frozen=True, repr=False)
class Case(Printable):
    """KKT points. A symbol in `free` may take any value that meets the `condition`.

    `binding` numbers, from 0, the inequalities whose multiplier is positive. `x` goes by name, and
    `multipliers` are in the order of the constraints. `value` is the objective as it was written.
    """

    binding: tuple[int, ...]
    x: dict[str, Expr]
    multipliers: tuple[Expr, ...]
    value: Expr
    free: tuple[Symbol, ...]
    _region: Region
    _unknowns: tuple[Symbol, ...]

    @property
    def condition(self) -> Expr:
        """Where the case holds, as a SymPy condition on the parameters and the free symbols."""
        return as_condition(self._region)

    def _at(self, values: dict[Symbol, Expr]) -> "Case | None":
        region = simplified(item.at(values) for item in self._region)
        if region is None:
            return None
        return replace(
            self,
            x={name: value.xreplace(values) for name, value in self.x.items()},
            multipliers=tuple(value.xreplace(values) for value in self.multipliers),
            value=self.value.xreplace(values),
            _region=region,
        )

    def _lines(self) -> list[Line]:
        pairs = zip(self._unknowns, (*self.x.values(), *self.multipliers), strict=True)
        parts = listed(equation(name, value) for name, value in pairs if name != value)
        parts += ["; any " if parts else "any ", *listed(self.free)] if self.free else []
        return [line(*parts, "; objective ", self.value, *where(self.condition))]


@dataclass(frozen=True, repr=False)
class Rejected(Printable):
    """A choice of `binding` inequalities that leads to no KKT point, or that was not solved."""

    binding: tuple[int, ...]
    _choice: Line
    _reason: Line

    @property
    def reason(self) -> str:
        """Why, in words."""
        return self._reason.text()

    def _lines(self) -> list[Line]:
        return [line(*self._choice.parts, ": ", *self._reason.parts)]


@dataclass(frozen=True, repr=False)
class Cases(Printable, Sequence[Case]):
    """A sequence of the cases that hold. If `convex`, each of them is a global optimum."""

    _program: Program
    convex: bool
    _held: list[Case] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    unsolved: list[Rejected] = field(default_factory=list)

    def at(self, parameters: Any) -> list[Case]:
        """The cases that hold at these parameter values, with the values put in."""
        values = values_for(self._program.parameters, parameters, "parameter")
        return [found for case in self if (found := case._at(values)) is not None]

    def __getitem__(self, index: Any) -> Any:
        return self._held[index]

    def __len__(self) -> int:
        return len(self._held)

    def _lines(self) -> list[Line]:
        lines = [] if self._held else [line("No KKT point was found.")]
        for title, group in (
            ("KKT points:", self._held),
            ("Rejected:", self.rejected),
            ("Not solved, so KKT points may be missing:", self.unsolved),
        ):
            if group:
                lines += [line(title), *indented(row for item in group for row in item._lines())]
        lines += [line(note)] if (note := domain_note(self._program)) else []
        if self.convex and self._held:
            return [*lines, line("The problem is convex, so every KKT point is a global optimum.")]
        if self._held:
            lines.append(line("These are candidates: a KKT point need not be an optimum."))
        return [*lines, line("An optimum is missed where a gradient or a qualification fails.")]


def cases(program: Program) -> Cases:
    """Solve every case."""
    require_smooth(program, "Listing the KKT cases")
    inequalities = [i for i, item in enumerate(program.constraints) if not item.equality]
    if len(inequalities) > MOST_INEQUALITIES:
        raise ValueError(
            f"{len(inequalities)} inequalities make 2^{len(inequalities)} cases, and the limit is "
            f"2^{MOST_INEQUALITIES}. solve() finds an optimum without listing them."
        )
    result = Cases(program, is_convex_program(program))
    gradient = sp.Tuple(*(derivative(program.lagrangian, x) for x in program.variables))
    domain = (*program.domain, *domain_of(gradient))
    for binding in subsets(inequalities):
        choice = _ActiveSet(program, binding, domain)
        try:
            found = choice.outcomes(gradient)
        except Unproven as error:
            result.unsolved.append(choice.rejected(str(error)))
            continue
        result._held.extend(item for item in found if isinstance(item, Case))
        result.rejected.extend(item for item in found if isinstance(item, Rejected))
    return result


class _ActiveSet:
    def __init__(self, program: Program, binding: tuple[int, ...], domain: Region) -> None:
        self.program, self.binding, self.domain = program, binding, domain
        self.tight = [program.constraints[i] for i in binding]
        self.slack = [item for item in program.inequalities if item not in self.tight]
        self.zeros = {item.multiplier: sp.S.Zero for item in self.slack}
        self.unknowns = (*program.variables, *program.multipliers)

    def outcomes(self, gradient: Expr) -> list[Case | Rejected]:
        equations = [item.function for item in (*self.tight, *self.program.equalities)]
        equations += gradient.xreplace(self.zeros)
        branches = solutions(equations, [s for s in self.unknowns if s not in self.zeros])
        found = [*map(self.classified, branches)]
        return found or [self.rejected("the equations have no real solution")]

    def classified(self, branch: Branch) -> Case | Rejected:
        values = {name: tidy(value) for name, value in branch.values.items()} | self.zeros
        tests = [(item, ["leaves the domain of the formulas"]) for item in self.domain]
        tests += [(Sign(c.multiplier, POSITIVE), ["breaks ", c.multiplier > 0]) for c in self.tight]
        tests += [(c.condition, ["breaks ", c.written]) for c in self.slack]
        needs = [Sign(tidy(test.formula.xreplace(values)), test.allowed) for test, _ in tests]
        region = simplified((*branch.region, *needs))
        if region is not None:
            return Case(
                self.binding,
                {x.name: values.get(x, x) for x in self.program.variables},
                tuple(values.get(s, s) for s in self.program.multipliers),
                tidy(self.program.sense * self.program.objective.xreplace(values)),
                tuple(s for s in self.unknowns if s not in values),
                region,
                self.unknowns,
            )
        point = listed(equation(s, values[s]) for s in self.unknowns if s in branch.values)
        start = [*point, *where(as_condition(branch.region)), " "]
        for need, (_, rule) in zip(needs, tests, strict=True):
            if simplified((*branch.region, need)) is None:
                return self.rejected(*start, *rule)
        clash = listed(need.relation() for need in needs if need.formula.free_symbols)
        return self.rejected(*start, "needs ", *clash, ", which cannot all hold")

    def rejected(self, *reason: Any) -> Rejected:
        choice = listed(
            (sp.Gt if item in self.tight else sp.Eq)(item.multiplier, 0)
            for item in self.program.inequalities
        )
        return Rejected(self.binding, line(*choice or ["the only case"]), line(*reason))
