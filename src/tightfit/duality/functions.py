"""The Lagrange dual function and the convex conjugate, each with its domain."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import sympy as sp

from tightfit.duality.allowance import bounded
from tightfit.duality.building import build_program, values_for
from tightfit.duality.conditions import program_domain
from tightfit.duality.display import Line, Printable, indented, line, listed, where
from tightfit.duality.infimum import infimum
from tightfit.duality.parsing import symbol
from tightfit.duality.pieces import Piece
from tightfit.duality.program import Expr, Program, Symbol
from tightfit.duality.regions import (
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
