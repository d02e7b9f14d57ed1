"""The Lagrange dual function, the conjugate, the Lagrange and Wolfe duals, and the duality gap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sympy as sp

from tightfit.duality.derive.cases import cases, kkt_conditions, require_smooth
from tightfit.duality.derive.infimum import infimum
from tightfit.duality.derive.pieces import Piece, closure, main_pieces
from tightfit.duality.derive.summary import is_convex_program
from tightfit.duality.formulas import Expr, Symbol, display
from tightfit.duality.formulas.algebra import derivative, expand, simplify
from tightfit.duality.formulas.budget import budget, derivation, seconds_left
from tightfit.duality.formulas.convexity import degree
from tightfit.duality.formulas.display import Line, Printable, line
from tightfit.duality.formulas.domains import NONNEGATIVE, ZERO, Region, Sign
from tightfit.duality.formulas.program import (
    Program,
    build_program,
    fresh_symbols,
    program_of,
    values_for,
)
from tightfit.duality.formulas.regions import contains, union
from tightfit.duality.search.solver import Solution, solve

# What each solve may spend on exact methods before it turns to numbers.
_EXACT_SECONDS = 5.0
_ANSWERS = {True: "holds", False: "fails", None: "is not decided"}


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
        values = values_for(self.variables, point, "argument")
        values |= values_for(self.parameters, parameters, "parameter")
        for piece in self._pieces:
            if contains(piece.region, values):
                return piece.value.xreplace(values)
        return self._outside

    def _sympy_(self) -> Expr:
        return self.expression

    def _lines(self) -> list[Line]:
        head = [f"{self._name}(", *display.listed(self.variables), ") = "]
        rows = [line(value, *display.where(condition)) for value, condition in self.pieces]
        outside = "∞" if self._outside is sp.oo else "−∞"
        if not rows:
            return [line(*head, f"{outside} everywhere")]
        rest = [] if self.domain is sp.true else [line(f"{outside} elsewhere")]
        return [line(*head, *rows[0].parts), *display.indented([*rows[1:], *rest])]


def dual_function(program: Program) -> ExtendedFunction:
    """q(λ, ν) = inf L over x, for λ ≥ 0."""
    signs = tuple(Sign(item.multiplier, NONNEGATIVE) for item in program.inequalities)
    pieces = infimum(program.lagrangian, program.variables, (*signs, *program.domain))
    return ExtendedFunction(program.multipliers, program.parameters, "q", tuple(pieces), -sp.oo)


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
        The function. It need not be convex.
    domain : sequence of str or SymPy relations
        f counts as +∞ where these fail, and where it is not defined.
    variables : sequence of names, optional
        The arguments of f. By default every name that is not a parameter, in alphabetical order.
    parameters : sequence of names
        Symbols that stay fixed. The result splits on their signs where it has to.
    time_limit : float, default=30
        The work allowed, in seconds of an ordinary processor. More raises TimeoutError.

    Examples
    --------
    >>> from tightfit.duality import conjugate
    >>> star = conjugate("max(0, 1 - x)")
    >>> star.expression, star(-0.5), star(1)
    (y, -1/2, oo)
    """
    program = build_program(f, domain, variables, parameters, maximize=False)
    x = program.variables
    y = fresh_symbols("yuv", len(x), (*x, *program.parameters))
    tilted = program.objective - _dot(x, y)
    with derivation("The conjugate", time_limit):
        pieces = infimum(tilted, x, program.feasible_region)
    flipped = tuple(Piece(-piece.value, piece.region) for piece in pieces)
    return ExtendedFunction(y, program.parameters, "f*", flipped, sp.oo)


def supremum_program(
    piece: Piece, variables: Sequence[Symbol], parameters: Sequence[Symbol], negated: bool = False
) -> Program:
    """Maximise a piece over its closed region, or minimise its negative."""
    relations = [item.relation() for item in closure(piece.region)]
    objective = -piece.value if negated else piece.value
    return program_of(objective, relations, variables, parameters, maximize=not negated)


def lagrange_dual(program: Program, function: ExtendedFunction) -> Program:
    """Maximise the dual function over its domain."""
    if not program.constraints:
        raise ValueError("A problem without constraints has no multipliers to maximise over.")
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
    gradient = [sp.expand_mul(derivative(value, name)) for name in x]
    linear = all(degree(item.function, x) <= 1 for item in program.constraints)
    if linear and degree(program.objective, x) <= 2:
        # Dorn's form: equal to L wherever ∇L = 0, and concave, which L is not.
        value = expand(value - _dot(x, gradient))
    region = (
        *(Sign(slope, ZERO) for slope in gradient if slope != 0),
        *(Sign(item.multiplier, NONNEGATIVE) for item in program.inequalities),
        *(item for item in program.domain if not item.formula.is_nonnegative),
    )
    variables = (*x, *program.multipliers)
    dual = supremum_program(Piece(value, region), variables, program.parameters, program.maximize)
    return replace(dual, primal=program)


def _dot(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    return sp.Add(*(a * b for a, b in zip(left, right, strict=True)))


@dataclass(frozen=True, repr=False)
class Steps(Printable):
    """Numbered sections. `str` gives them as text, and `latex` as LaTeX."""

    _sections: dict[str, list[Line]]

    def _lines(self) -> list[Line]:
        return [
            row
            for number, (title, lines) in enumerate(self._sections.items(), start=1)
            for row in (line(f"{number}. {title}"), *display.indented(lines))
        ]


def steps(program: Program, seconds: float) -> Steps:
    """Every section that the budget allows. The others say why they are missing."""
    sections = {"The problem": display.statement(program)}
    plan: list[tuple[str, Any, float]] = [
        ("The Lagrangian and the KKT conditions", lambda p: kkt_conditions(p)._lines(), 0.5),
        ("The cases", lambda p: cases(p)._lines(), 0.6),
    ]
    if program.constraints:
        plan.append(("The dual: q is the infimum of L over the variables", _dual_section, 1.0))
    with budget(seconds):
        for title, derive, share in plan:
            try:
                with budget(share * seconds_left()):
                    sections[title] = derive(program)
            except (TimeoutError, ValueError, RecursionError) as error:
                cause = str(error).removesuffix(".") or "the time limit was reached"
                sections[title] = [line(f"Left out: {cause}.")]
    return Steps(sections)


def _dual_section(program: Program) -> list[Line]:
    function = dual_function(program)
    try:
        dual = display.statement(lagrange_dual(program, function))
    except ValueError:
        dual = []
    bound = "q bounds the minimum from below"
    if program.maximize:
        bound = "−q bounds the maximum from above"
    return [*function._lines(), *dual, line(f"Weak duality: every value of {bound}.")]


@dataclass(frozen=True, repr=False)
class DualityGap(Printable):
    """The two optimal values and their distance. What is not established is NaN or None.

    `weak` says that the dual does not pass the primal, and `strong` that the two are equal.
    """

    primal: float
    dual: float
    gap: float
    weak: bool | None
    strong: bool | None
    reason: str

    def _lines(self) -> list[Line]:
        values = f"Primal value {self.primal:.10g}, dual value {self.dual:.10g}"
        return [
            line(f"{values}, gap {self.gap:.6g}."),
            line(f"Weak duality {_ANSWERS[self.weak]}."),
            line(f"Strong duality {_ANSWERS[self.strong]}: {self.reason}."),
        ]


class _Value(NamedTuple):
    """What a feasible point reaches, and whether nothing is better. A Float is approximate."""

    number: Expr
    best: bool


_UNKNOWN = _Value(sp.nan, best=False)


def lagrange_gap(program: Program, tol: float) -> DualityGap:
    """Compare a program without parameters with its Lagrange dual."""
    solution = _solve(program, tol)
    primal, sign = _value(solution), program.sense
    if solution.status == "unbounded":
        return _report(primal, primal, sign, tol)
    has_multipliers = all(map(math.isfinite, solution.multipliers))
    if solution.certificate.ok and has_multipliers and is_convex_program(program):
        reason = "the problem is convex and has a KKT point, whose multipliers solve the dual"
        return DualityGap(solution.value, solution.value, 0.0, True, True, reason)
    function = dual_function(program)
    if solution.exact is not None and solution.exact.multipliers is not None:
        reached = _Value(sign * function(solution.exact.multipliers), best=True)
        if simplify(reached.number - primal.number) == 0:
            return _report(primal, reached, sign, tol)
    return _report(primal, _maximum(program, function, tol), sign, tol)


def compare(primal: Program, dual: Program, tol: float) -> DualityGap:
    """Compare a program that minimises with a dual that maximises."""
    return _report(_value(_solve(primal, tol)), _value(_solve(dual, tol)), 1, tol)


def _solve(program: Program, tol: float) -> Solution:
    return solve(program, None, tol, min(_EXACT_SECONDS, seconds_left() / 4))


def _value(solution: Solution) -> _Value:
    if solution.status in ("infeasible", "unbounded"):
        worst = solution._program.sense * sp.oo
        return _Value(worst if solution.status == "infeasible" else -worst, best=True)
    if not solution.certificate.ok:
        return _UNKNOWN
    number = sp.Float(solution.value) if solution.exact is None else solution.exact.value
    return _Value(number, best=solution.status == "global minimum")


def _maximum(program: Program, function: ExtendedFunction, tol: float) -> _Value:
    """The dual's optimum, in the sense of the objective as it was written."""
    sign = program.sense
    if not function.variables:
        return _Value(sign * function(), best=True)

    def maxima(pieces: Sequence[Piece]) -> list[_Value]:
        duals = (supremum_program(piece, function.variables, ()) for piece in pieces)
        return [_value(_solve(dual, tol)) for dual in duals]

    main = main_pieces(function._pieces, function.variables)
    values = maxima(main)
    # The dual function is concave, so with one formula a local maximum is global.
    best = _UNKNOWN not in values and (len(values) == 1 or all(value.best for value in values))
    if _UNKNOWN in values:
        # A formula may be singular on the edge where the maximum lies; the edge has its own.
        values += maxima([piece for piece in function._pieces if piece not in main])
    known = [value.number for value in values if value is not _UNKNOWN]
    return _Value(sign * max(known, default=-sp.oo if best else sp.nan), best)


def _report(primal: _Value, dual: _Value, sign: int, tol: float) -> DualityGap:
    p, d = float(primal.number), float(dual.number)
    if math.isnan(p) or math.isnan(d):
        reason = f"no optimum of the {'primal' if math.isnan(p) else 'dual'} was certified"
        return DualityGap(p, d, math.nan, None, None, reason)
    gap = sp.S.Zero if primal.number == dual.number else sign * (primal.number - dual.number)
    gap = simplify(gap)
    exact = math.isinf(p) or math.isinf(d) or not sp.Tuple(primal.number, dual.number).has(sp.Float)
    size = 0.0 if exact else max(abs(p), abs(d))
    # Near zero, rounding alone could open a gap that is large beside both values.
    rounding = 0.0 if exact else tol * max(size, 1.0)
    if abs(gap) <= tol * size:
        reason = "the values are equal" if exact else f"the values agree to a relative {tol:g}"
        return DualityGap(p, d, float(gap), True, True, reason)
    if gap > rounding and primal.best and dual.best:
        return DualityGap(p, d, float(gap), True, False, "both values are optimal, and they differ")
    reason = "better points might close the gap"
    return DualityGap(p, d, float(gap), bool(gap >= -rounding), None, reason)
