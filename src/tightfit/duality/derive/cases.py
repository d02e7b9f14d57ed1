"""The KKT conditions, written out and solved case by case in terms of the parameters.

Complementary slackness leaves each inequality two choices: λ = 0 and g ≤ 0, or λ > 0 and g = 0.
A kink max(a, b) becomes a variable t with t ≥ a and t ≥ b, and the choice is which of these are
equations. The cases are therefore disjoint, and together they hold every KKT point.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import sympy as sp

from tightfit.duality.derive import summary
from tightfit.duality.formulas import Expr, Symbol, display, regions, subsets
from tightfit.duality.formulas.algebra import derivative, factor, tidy
from tightfit.duality.formulas.budget import Unproven
from tightfit.duality.formulas.display import Line, Printable, equation, indented, line, listed
from tightfit.duality.formulas.domains import NONNEGATIVE, POSITIVE, ZERO, Region, Sign, domain_of
from tightfit.duality.formulas.elimination import Branch, solutions
from tightfit.duality.formulas.program import CONVENTION, Program, fresh_symbols, values_for
from tightfit.duality.formulas.regions import as_condition, contains, projected, simplified
from tightfit.duality.formulas.standard_form import pieces_of, without_kinks

MOST_INEQUALITIES = 12
# Each kink's pieces, by the position of the constraint that bounds its variable.
Kinks = dict[Expr, dict[int, Expr]]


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


def require_smooth(program: Program, purpose: str) -> None:
    """Refuse a program whose minimum may lie where there is no gradient."""
    if found := program.kinks:
        raise ValueError(
            f"{purpose} needs derivatives, and {found[0]} has a kink. Solve the problem on each "
            "side of it. Or, to minimise max(a, b), minimise t subject to t >= a and t >= b."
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
        tuple(filter(None, [*notes, display.domain_note(program)])),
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
        return [line(*parts, "; objective ", self.value, *display.where(self.condition))]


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
    """A sequence of the cases that hold, each of which is a global optimum if `convex`.

    `formulas` gives, by name, each unknown that one formula describes in all cases. With a kink,
    the cases are listed only for the parameter values that meet `assumed`.
    """

    _program: Program
    convex: bool
    _assumed: Region
    _held: list[Case] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    unsolved: list[Rejected] = field(default_factory=list)
    formulas: dict[str, Expr] = field(default_factory=dict)
    _notes: list[Line] = field(default_factory=list)

    @property
    def assumed(self) -> Expr:
        """A SymPy condition on the parameters."""
        return as_condition(self._assumed)

    def at(self, parameters: Any) -> list[Case]:
        """The cases that hold at these parameter values, with the values put in."""
        values = values_for(self._program.parameters, parameters, "parameter")
        if not contains(self._assumed, values):
            raise ValueError(f"The cases were listed for {display.as_text(self.assumed)}.")
        return [found for case in self if (found := case._at(values)) is not None]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with each formula as text."""
        text = display.as_text
        held = [
            {"x": {name: text(value) for name, value in case.x.items()}}
            | {"multipliers": [*map(text, case.multipliers)], "free": [*map(text, case.free)]}
            | {"value": text(case.value), "condition": text(case.condition)}
            for case in self
        ]
        return {
            "cases": held,
            "formulas": {name: text(value) for name, value in self.formulas.items()},
            "convex": self.convex,
            "assumed": text(self.assumed),
            "unsolved": [*map(repr, self.unsolved)],
            "notes": [note.text() for note in self._notes],
        }

    def __getitem__(self, index: Any) -> Any:
        return self._held[index]

    def __len__(self) -> int:
        return len(self._held)

    def _lines(self) -> list[Line]:
        lines = [line("Assumed: ", self.assumed)] * bool(self._assumed)
        lines += [] if self._held else [line("No KKT point was found.")]
        for title, group in (
            ("KKT points:", self._held),
            ("Rejected:", self.rejected),
            ("Not solved, so KKT points may be missing:", self.unsolved),
        ):
            if group:
                lines += [line(title), *indented(row for item in group for row in item._lines())]
        return [*lines, *self._notes]


def cases(program: Program) -> Cases:
    """Solve every case, and say what is proven of the whole."""
    signs, needed = summary.signs_for_convexity(program)
    signed, (smooth, kinks) = summary.substituted(program, signs), _smooth_program(program, signs)
    assumed = needed if kinks and needed else ()
    result = Cases(program, needed is not None and needed == assumed, assumed)
    gradient = sp.Tuple(*(derivative(smooth.lagrangian, x) for x in smooth.variables))
    for binding in _choices(program, kinks):
        choice = _ActiveSet(program, smooth, kinks, binding, assumed)
        try:
            found = choice.outcomes(gradient)
        except Unproven as error:
            result.unsolved.append(choice.rejected(str(error)))
            continue
        result._held.extend(item for item in found if isinstance(item, Case))
        result.rejected.extend(item for item in found if isinstance(item, Rejected))
    notes = result._notes
    notes += [line(note)] if (note := display.domain_note(program)) else []
    notes += summary.what_is_proven(signed, needed, assumed, len(result))
    if program.parameters and not result.unsolved:
        notes.append(summary.coverage(program, assumed, [(c._region, c.free) for c in result]))
    if program.parameters and result and result.convex and not result.unsolved:
        rows = [((*case.x.values(), *case.multipliers), case._region + assumed) for case in result]
        found_for = summary.formulas(program, rows)
        result.formulas.update({name.name: value for name, value in found_for.items()})
        parts = listed(equation(*pair) for pair in found_for.items() if pair[1] != 0)
        notes += [line("In all cases together: ", *parts)] if parts and len(result) > 1 else []
    return result


def _smooth_program(program: Program, signs: dict[Symbol, Symbol]) -> tuple[Program, Kinks]:
    """An equivalent program for parameters of these signs, and the constraints of each kink."""
    smooth, meanings = without_kinks(summary.substituted(program, signs))
    require_smooth(smooth, "Listing the KKT cases")
    back, start, kinks = {new: old for old, new in signs.items()}, len(program.constraints), {}
    for kink in meanings.values():
        pieces = [piece.xreplace(back) for piece in pieces_of(kink)]
        kinks[kink.xreplace(back)], start = dict(enumerate(pieces, start)), start + len(pieces)
    added = smooth.multipliers[len(program.constraints) :]
    names = fresh_symbols("μ", len(added), (*program.variables, *program.parameters))
    smooth = summary.substituted(smooth, back | dict(zip(added, names, strict=True)))
    return smooth if kinks else program, kinks


def _choices(program: Program, kinks: Kinks) -> Iterator[tuple[int, ...]]:
    """A constraint on the parameters alone needs no multiplier, and a kink equals some piece."""
    rows = enumerate(program.constraints)
    own = [i for i, item in rows if not item.equality and item.function.has(*program.variables)]
    if (count := len(own) + sum(map(len, kinks.values()))) > MOST_INEQUALITIES:
        raise ValueError(
            f"{count} inequalities make 2^{count} cases, and the limit is "
            f"2^{MOST_INEQUALITIES}. solve() finds an optimum without listing them."
        )
    pieces = ([*subsets([*positions])][1:] for positions in kinks.values())
    return (sum(choice, ()) for choice in product(subsets(own), *pieces))


class _ActiveSet:
    """One choice. `tests` pairs each condition on its solutions with the words for its failure."""

    def __init__(
        self, program: Program, smooth: Program, kinks: Kinks, binding: tuple[int, ...], at: Region
    ) -> None:
        self.program, self.smooth, self.assumed = program, smooth, at
        self.binding = tuple(i for i in binding if i < len(program.constraints))
        self.tight = [c for i, c in enumerate(smooth.constraints) if i in binding or c.equality]
        self.zeros = {c.multiplier: sp.S.Zero for c in smooth.constraints if c not in self.tight}
        self.unknowns = (*program.variables, *program.multipliers)
        every = (*smooth.variables, *smooth.multipliers)
        self.hidden = [s for s in every if s not in self.unknowns]
        self.choice, self.tests = list[Expr](), list[tuple[Sign, list[Any]]]()
        for c in (c for c in smooth.constraints[: len(program.constraints)] if not c.equality):
            if c in self.tight:
                self.choose(Sign(c.multiplier, POSITIVE))
            else:
                self.choice.append(sp.Eq(c.multiplier, 0))
                self.tests.append((c.condition, ["breaks ", c.written]))
        for kink, pieces in kinks.items():
            top = pieces[next(i for i in pieces if i in binding)]
            for i, piece in pieces.items():
                c, lead = smooth.constraints[i], piece - top if kink.func is sp.Min else top - piece
                if i in binding:
                    self.choice += [Sign(lead, ZERO).relation()] if lead != 0 else []
                    words = ["needs a slope that ", kink, " does not have"]
                    self.tests.append((Sign(c.multiplier, NONNEGATIVE), words))
                else:
                    self.choose(Sign(-c.function, POSITIVE), Sign(lead, POSITIVE))

    def choose(self, condition: Sign, shown: Sign | None = None) -> None:
        self.choice.append((shown or condition).relation())
        self.tests.append((condition, ["breaks ", self.choice[-1]]))

    def outcomes(self, gradient: Expr) -> list[Case | Rejected]:
        domain = (*self.smooth.domain, *domain_of(gradient))
        self.tests[:0] = [(item, ["leaves the domain of the formulas"]) for item in domain]
        equations = [*(item.function for item in self.tight), *gradient.xreplace(self.zeros)]
        unknowns = [s for s in (*self.hidden, *self.unknowns) if s not in self.zeros]
        branches = solutions(equations, unknowns)
        possible = [item for item in branches if simplified(self.assumed + item.region) is not None]
        empty = self.rejected("the equations have no real solution")
        return [*map(self.classified, possible)] or [empty]

    def classified(self, branch: Branch) -> Case | Rejected:
        values = {name: tidy(value) for name, value in branch.values.items()} | self.zeros
        needs = [Sign(tidy(test.formula.xreplace(values)), test.allowed) for test, _ in self.tests]
        given = (*self.assumed, *branch.region)
        conditions = [*branch.region, *needs]
        for k, (formula, allowed) in enumerate(conditions):
            if formula.free_symbols and factor(formula).as_coeff_Mul()[1].func in (sp.Mul, sp.Pow):
                others = (*self.assumed, *conditions[:k], *conditions[k + 1 :])
                conditions[k] = Sign(tidy(regions.unsigned_part(formula, others)), allowed)
        if (region := simplified((*self.assumed, *conditions))) is not None:
            free = [s for s in (*self.unknowns, *self.hidden) if s not in values]
            shown = sp.Tuple(*(values.get(s, s) for s in self.unknowns))
            unseen = [s for s in free if not shown.has(s)]
            if unseen and (rest := projected(region, unseen)) is not None:
                region, free = rest, [s for s in free if s not in unseen]
            return Case(
                self.binding,
                {x.name: values.get(x, x) for x in self.program.variables},
                tuple(values.get(s, s) for s in self.program.multipliers),
                tidy(self.program.sense * self.smooth.objective.xreplace(values)),
                tuple(free),
                tuple(item for item in region if item not in self.assumed),
                self.unknowns,
            )
        point = listed(equation(s, values[s]) for s in self.unknowns if s in branch.values)
        start = [*point, *display.where(as_condition(branch.region)), " "]
        for need, (_, rule) in zip(needs, self.tests, strict=True):
            if simplified((*given, need)) is None:
                return self.rejected(*start, *rule)
        clash = listed(need.relation() for need in needs if need.formula.free_symbols)
        return self.rejected(*start, "needs ", *clash, ", which cannot all hold")

    def rejected(self, *reason: Any) -> Rejected:
        choice = line(*listed(self.choice) or ["the only case"])
        return Rejected(self.binding, choice, line(*reason))
