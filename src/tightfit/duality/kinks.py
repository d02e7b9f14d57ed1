"""abs, max and min, replaced by a variable and smooth constraints where that changes nothing."""

from dataclasses import replace

import sympy as sp

from tightfit.duality.program import Constraint, Expr, Program, Symbol


def lifted(program: Program) -> tuple[Program, dict[Symbol, Expr]]:
    """An equivalent program, and what each new variable stands for.

    Where a smaller max(a, b) never hurts, it becomes t with t ≥ a and t ≥ b. The new variables
    and constraints follow the old ones.
    """
    meanings: dict[Symbol, Expr] = {}
    while kink := next((k for k in _outermost_first(program) if _is_monotone(program, k)), None):
        t, side = sp.Dummy("t", real=True), -1 if isinstance(kink, sp.Min) else 1
        meanings[t] = kink
        pieces = [kink.args[0], -kink.args[0]] if isinstance(kink, sp.Abs) else kink.args
        kept = [replace(c, function=c.function.xreplace({kink: t})) for c in program.constraints]
        added = [at_most_zero(side * (piece - t)) for piece in pieces]
        program = replace(
            program,
            objective=program.objective.xreplace({kink: t}),
            constraints=(*kept, *added),
            variables=(*program.variables, t),
        )
    return program, meanings


def at_most_zero(function: Expr) -> Constraint:
    """The constraint function ≤ 0, with a multiplier of its own."""
    return Constraint(function, False, sp.Dummy("λ", real=True), sp.Le(function, 0, evaluate=False))


def _outermost_first(program: Program) -> list[Expr]:
    formulas = sp.Tuple(program.objective, *(item.function for item in program.constraints))
    found = [kink for kink in formulas.atoms(sp.Abs, sp.Max, sp.Min) if kink.free_symbols]
    return sorted(found, key=lambda kink: (-sp.count_ops(kink), str(kink)))


def _is_monotone(program: Program, kink: Expr) -> bool:
    if any(item.function.has(kink) for item in program.equalities):
        return False
    side = -1 if isinstance(kink, sp.Min) else 1
    t = sp.Dummy(nonnegative=True) if side > 0 and kink.is_nonnegative else sp.Dummy(real=True)
    for formula in (program.objective, *(item.function for item in program.inequalities)):
        changed = formula.xreplace({kink: t})
        # A slack t must not reach where the formula itself has no value.
        edges = [p for p in changed.atoms(sp.Pow) if not (p.exp.is_Integer and p.exp > 0)]
        edges = [p for p in [*edges, *changed.atoms(sp.log)] if not p.args[0].is_positive]
        if any(p.has(t) for p in [*edges, *changed.atoms(sp.tan)]):
            return False
        if not (side * changed.diff(t)).is_nonnegative:
            return False
    return True
