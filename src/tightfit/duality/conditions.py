"""The Karush–Kuhn–Tucker conditions of a program, written out."""

from dataclasses import dataclass

import sympy as sp

from tightfit.duality.convexity import is_convex
from tightfit.duality.display import Line, Printable, equation, indented, line
from tightfit.duality.program import CONVENTION, Expr, Program
from tightfit.duality.regions import Region, domain_of
from tightfit.duality.signs import degree


@dataclass(frozen=True, repr=False)
class KKTConditions(Printable):
    """The four groups of conditions, each a tuple of SymPy relations."""

    lagrangian: Expr
    stationarity: tuple[Expr, ...]
    primal_feasibility: tuple[Expr, ...]
    dual_feasibility: tuple[Expr, ...]
    complementary_slackness: tuple[Expr, ...]
    notes: tuple[str, ...] = ()

    def _groups(self) -> list[Line]:
        groups = {
            "Stationarity, ∇L = 0": self.stationarity,
            "Primal feasibility": self.primal_feasibility,
            "Dual feasibility": self.dual_feasibility,
            "Complementary slackness": self.complementary_slackness,
        }
        lines = []
        for title, relations in groups.items():
            lines += [line(title, ":" if relations else ": none"), *indented(map(line, relations))]
        return lines

    def _lines(self) -> list[Line]:
        heading = [line("Convention: ", CONVENTION), line("L = ", self.lagrangian)]
        return [*heading, *self._groups(), *map(line, self.notes)]


def program_domain(program: Program) -> Region:
    """Where the objective and all the constraints are defined."""
    return domain_of(sp.Tuple(program.objective, *(c.function for c in program.constraints)))


def is_convex_program(program: Program) -> bool:
    """Whether f and each g are proven convex, and each h affine, whatever the parameters are."""
    functions = [program.objective, *(item.function for item in program.inequalities)]
    affine = all(degree(item.function, program.variables) <= 1 for item in program.equalities)
    return affine and all(is_convex(item, program.variables) for item in functions)


def kinks(program: Program) -> list[Expr]:
    """The parts of a program that have no derivative somewhere."""
    found = program.lagrangian.atoms(sp.Abs, sp.Max, sp.Min, sp.Piecewise)
    return sorted((item for item in found if item.has(*program.variables)), key=str)


def require_smooth(program: Program, purpose: str) -> None:
    """Refuse a program whose minimum may lie where there is no gradient."""
    if found := kinks(program):
        raise ValueError(
            f"{purpose} needs derivatives, and {found[0]} has a kink. Give it a variable of its "
            "own: to minimise max(a, b), minimise t subject to t >= a and t >= b."
        )


def kkt_conditions(program: Program) -> KKTConditions:
    """What a minimum satisfies, if the constraints are regular there."""
    notes = ["To maximise, f is minus the objective."] * program.maximize
    notes += [f"At the kink of {item}, stationarity does not apply." for item in kinks(program)]
    return KKTConditions(
        program.lagrangian,
        tuple(equation(program.lagrangian.diff(x), 0) for x in program.variables),
        tuple(
            (sp.Eq if item.equality else sp.Le)(item.function, 0, evaluate=False)
            for item in program.constraints
        ),
        tuple(sp.Ge(item.multiplier, 0) for item in program.inequalities),
        tuple(equation(item.multiplier * item.function, 0) for item in program.inequalities),
        tuple(notes),
    )
