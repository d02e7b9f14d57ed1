"""The Lagrange dual function and the convex conjugate, each with its domain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import sympy as sp

from tightfit.duality.derive.cases import cases, kkt_conditions, program_domain, require_smooth
from tightfit.duality.derive.infimum import infimum
from tightfit.duality.derive.pieces import Piece, closure, main_pieces
from tightfit.duality.formulas.budget import Deadline, bounded
from tightfit.duality.formulas.building import build_program, values_for
from tightfit.duality.formulas.convexity import degree
from tightfit.duality.formulas.display import (
    Line,
    Printable,
    indented,
    line,
    listed,
    statement,
    where,
)
from tightfit.duality.formulas.parsing import symbol
from tightfit.duality.formulas.program import Expr, Program, Symbol
from tightfit.duality.formulas.regions import (
    NONNEGATIVE,
    ZERO,
    Region,
    Sign,
    contains,
    union,
)


@dataclass(frozen=True, repr=False)
class ExtendedFunction(Printable):
    """A function of `variables` and `parameters` that is infinite outside its `domain`."""

    variables: tuple[Symbol, ...]
    parameters: tuple[Symbol, ...]
    _name: str
    _pieces: tuple[Piece, ...]
    _outside: Expr

    @property
    def pieces(self) -> tuple[tuple[Expr, Expr], ...]:
        """Pairs of a formula and the condition under which it holds."""
        regions: dict[Expr, list[Region]] = {}
        for piece in sorted(self._pieces, key=lambda piece: piece.equations):
            regions.setdefault(piece.value, []).append(piece.region)
        return tuple((value, union(alike)) for value, alike in regions.items())

    @property
    def expression(self) -> Expr:
        """The formula inside the domain: a `Piecewise` if there are several."""
        pieces = self.pieces
        return pieces[0][0] if len(pieces) == 1 else sp.Piecewise(*pieces, (self._outside, True))

    @property
    def domain(self) -> Expr:
        """The SymPy condition under which the function is finite."""
        return union([piece.region for piece in self._pieces])

    def __call__(self, point: Any = None, parameters: Any = None) -> Expr:
        """The exact value, or SymPy's ±oo. Values go by name or in order."""
        point = [point] if isinstance(point, Real | sp.Expr) else point
        values = values_for(self.variables, point, "argument")
        values |= values_for(self.parameters, parameters, "parameter")
        for piece in self._pieces:
            if contains(piece.region, values):
                return piece.value.xreplace(values)
        return self._outside

    def _sympy_(self) -> Expr:
        return self.expression

    def _lines(self) -> list[Line]:
        head = [f"{self._name}(", *listed(self.variables), ") = "]
        rows = [line(value, *where(condition)) for value, condition in self.pieces]
        outside = "∞" if self._outside is sp.oo else "−∞"
        if not rows:
            return [line(*head, f"{outside} everywhere")]
        rest = [] if self.domain is sp.true else [line(f"{outside} elsewhere")]
        return [line(*head, *rows[0].parts), *indented([*rows[1:], *rest])]


def dual_function(program: Program) -> ExtendedFunction:
    """q(λ, ν) = inf L over x, for λ ≥ 0."""
    signs = tuple(Sign(item.multiplier, NONNEGATIVE) for item in program.inequalities)
    pieces = infimum(program.lagrangian, program.variables, (*signs, *program_domain(program)))
    return ExtendedFunction(program.multipliers, program.parameters, "q", tuple(pieces), -sp.oo)


def feasible_region(program: Program) -> Region:
    """Where a program's formulas are defined and its constraints hold."""
    limits = (Sign(-c.function, ZERO if c.equality else NONNEGATIVE) for c in program.constraints)
    return (*limits, *program_domain(program))


def conjugate(
    f: Any,
    domain: Any = (),
    *,
    variables: Any = None,
    parameters: Any = (),
    time_limit: float = 30.0,
) -> ExtendedFunction:
    """The convex conjugate f*(y) = sup (yᵀx − f(x)), with the set on which it is finite.

    Parameters
    ----------
    f : str or SymPy expression
        It need not be convex.
    domain : sequence of str or SymPy relations
        f counts as +∞ where these fail, and where it is not defined.
    variables : sequence of names, optional
        By default every name that is not a parameter, in alphabetical order.
    parameters : sequence of names
        Symbols that stay fixed. The result splits on their signs where it has to.
    time_limit : float, default=30
        Seconds until TimeoutError.
    """
    program = build_program(f, domain, variables, parameters, maximize=False)
    x = program.variables
    y = fresh_symbols("yuv", len(x), (*x, *program.parameters))
    tilted = program.objective - sp.Add(*(a * b for a, b in zip(x, y, strict=True)))
    pieces = bounded(
        "The conjugate", time_limit, lambda: infimum(tilted, x, feasible_region(program))
    )
    flipped = tuple(Piece(-piece.value, piece.region) for piece in pieces)
    return ExtendedFunction(y, program.parameters, "f*", flipped, sp.oo)


def fresh_symbols(letters: str, count: int, taken: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
    """Symbols named by the first of these letters that is not in use."""
    stems = [*letters, *(letters[0] + "_" * n for n in range(1, len(taken) + 1))]
    indices = [""] if count == 1 else [str(i + 1) for i in range(count)]
    options = (tuple(symbol(stem + index) for index in indices) for stem in stems)
    return next(option for option in options if set(option).isdisjoint(taken))


def supremum_program(
    piece: Piece, variables: Sequence[Symbol], parameters: Sequence[Symbol], negated: bool = False
) -> Program:
    """Maximise a piece over its closed region, or minimise its negative."""
    relations = [item.relation() for item in closure(piece.region)]
    objective = -piece.value if negated else piece.value
    used = sp.Tuple(objective, *relations).free_symbols
    program = build_program(
        objective, relations, variables, [p for p in parameters if p in used], not negated
    )
    # The dual takes the same parameter values as the primal, needed or not.
    return replace(program, parameters=tuple(parameters))


def lagrange_dual(program: Program, function: ExtendedFunction) -> Program:
    """Maximise the dual function over its domain."""
    _require_constraints(program)
    pieces = main_pieces(function._pieces, function.variables)
    if not pieces:
        raise ValueError("The dual function is −∞ everywhere, so the dual has no feasible point.")
    if len(pieces) > 1:
        raise ValueError(
            f"The dual function has {len(pieces)} formulas, and a Problem has one. See "
            "dual_function().pieces, or call duality_gap(), which maximises each."
        )
    return supremum_program(pieces[0], function.variables, program.parameters, program.maximize)


def wolfe_dual(program: Program) -> Program:
    """Maximise L over x and the multipliers, subject to ∇L = 0 and λ ≥ 0."""
    require_smooth(program, "The Wolfe dual")
    x, value = program.variables, program.lagrangian
    gradient = [sp.expand_mul(value.diff(name)) for name in x]
    linear = all(degree(item.function, x) <= 1 for item in program.constraints)
    if linear and degree(program.objective, x) <= 2:
        # Dorn's form: equal to L wherever ∇L = 0, and concave, which L is not.
        value = sp.expand(value - _dot(x, gradient))
    region = (
        *(Sign(slope, ZERO) for slope in gradient if slope != 0),
        *(Sign(item.multiplier, NONNEGATIVE) for item in program.inequalities),
        *(item for item in program_domain(program) if not item.formula.is_nonnegative),
    )
    variables = (*x, *program.multipliers)
    return supremum_program(Piece(value, region), variables, program.parameters, program.maximize)


def _dot(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    return sp.Add(*(a * b for a, b in zip(left, right, strict=True)))


def _require_constraints(program: Program) -> None:
    if not program.constraints:
        raise ValueError("A problem without constraints has no multipliers to maximise over.")


@dataclass(frozen=True, repr=False)
class Steps(Printable):
    """Numbered sections. `str` gives them as text, and `latex` as LaTeX."""

    _sections: dict[str, list[Line]]

    def _lines(self) -> list[Line]:
        return [
            row
            for number, (title, lines) in enumerate(self._sections.items(), start=1)
            for row in (line(f"{number}. {title}"), *indented(lines))
        ]


def steps(program: Program, seconds: float) -> Steps:
    """Every section that can be derived in the time. The others say why they are missing."""
    clock = Deadline(seconds)

    def section(derive: Callable[[], list[Line]], share: float) -> list[Line]:
        try:
            return clock.attempt(derive, [line("Left out: the time limit was reached.")], share)
        except (ValueError, RecursionError) as error:
            return [line(f"Left out: {str(error).removesuffix('.')}.")]

    return Steps(
        {
            "The problem": statement(program),
            "The Lagrangian and the KKT conditions": section(
                lambda: kkt_conditions(program)._lines(), 0.5
            ),
            "The cases": section(lambda: cases(program)._lines(), 0.6),
            "The dual: q is the infimum of L over the variables": section(
                lambda: _dual(program), 1
            ),
        }
    )


def _dual(program: Program) -> list[Line]:
    function = dual_function(program)
    try:
        dual = statement(lagrange_dual(program, function))
    except ValueError:
        dual = []
    bound = (
        "−q bounds the maximum from above"
        if program.maximize
        else "q bounds the minimum from below"
    )
    return [*function._lines(), *dual, line(f"Weak duality: every value of {bound}.")]
