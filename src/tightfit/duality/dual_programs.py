"""The Lagrange and Wolfe duals as programs that can be solved and checked in their turn."""

from collections.abc import Sequence
from dataclasses import replace

import sympy as sp

from tightfit.duality.building import build_program
from tightfit.duality.conditions import program_domain, require_smooth
from tightfit.duality.functions import ExtendedFunction
from tightfit.duality.pieces import Piece, closure, main_pieces
from tightfit.duality.program import Expr, Program, Symbol
from tightfit.duality.regions import NONNEGATIVE, ZERO, Sign
from tightfit.duality.signs import degree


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
