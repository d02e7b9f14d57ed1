"""From what a user writes to the standard form."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy as sp

from tightfit.duality.formulas.parsing import as_expression, as_relations, symbol
from tightfit.duality.formulas.program import Constraint, Expr, Program, Symbol

_LETTERS = ((False, "λ"), (True, "ν"))


def build_program(
    objective: Any, constraints: Any, variables: Any, parameters: Any, maximize: bool
) -> Program:
    """Parse, decide which names are variables, and give each constraint a multiplier."""
    written = [constraints] if isinstance(constraints, str | sp.Basic) else list(constraints)
    f = as_expression(objective)
    relations = [relation for item in written for relation in as_relations(item)]
    used = f.free_symbols.union(*(relation.free_symbols for relation in relations))
    given = _symbols("parameters", parameters)
    unknowns = _symbols("variables", () if variables is None else variables)
    if variables is None:
        _refuse_run_together(used - set(given), used)
        unknowns = tuple(sorted(used - set(given), key=_natural_order))
    for fault, which in (
        ("is neither a variable nor a parameter", used - {*unknowns, *given}),
        ("is both a variable and a parameter", set(unknowns) & set(given)),
        ("is a parameter, but appears nowhere", set(given) - used),
    ):
        if which:
            raise ValueError(f"{min(which, key=str)} {fault}.")
    if not unknowns:
        raise ValueError("The problem has no variables.")
    _refuse_assumptions([objective, *written], unknowns)

    taken = {s.name for s in (*unknowns, *given)}
    equalities = [isinstance(relation, sp.Eq) for relation in relations]
    names = {kind: iter(_names(letter, equalities.count(kind), taken)) for kind, letter in _LETTERS}
    items = tuple(
        Constraint(_at_most_zero(relation), equality, symbol(next(names[equality])), relation)
        for relation, equality in zip(relations, equalities, strict=True)
    )
    return Program(-f if maximize else f, items, unknowns, given, maximize)


def values_for(
    symbols: Sequence[Symbol], given: Any, role: str, *, complete: bool = True
) -> dict[Symbol, Expr]:
    """Numbers by symbol, from a mapping by name or symbol, or from a sequence in order.

    A float stays a float for a variable, where it is an approximation. For a parameter it is the
    decimal that was typed.
    """
    names = [s.name for s in symbols]
    if not isinstance(given, Mapping):
        listed = [] if given is None else [given] if isinstance(given, str) else list(given)
        if listed and len(listed) != len(names):
            raise ValueError(f"Expected a value for each of {names}; got {len(listed)}.")
        given = dict(zip(names, listed, strict=False))
    by_name = {str(key): value for key, value in given.items()}
    for name in by_name.keys() - set(names):
        raise ValueError(f"There is no {role} {name!r}. The {role}s are {names}.")
    missing = [name for name in names if name not in by_name]
    if missing and complete:
        raise ValueError(f"The {role} {missing[0]!r} needs a value.")
    return {symbol(name): _number(name, value, role) for name, value in by_name.items()}


def _number(name: str, value: Any, role: str) -> Expr:
    try:
        number = as_expression(value)
    except ValueError as error:
        raise ValueError(f"The value of {name} cannot be used. {error}") from None
    if not number.is_number:
        raise ValueError(f"The value of {name} must be a number; got {value!r}.")
    inexact = not isinstance(value, str | sp.Rational) and not hasattr(value, "denominator")
    if role == "variable" and inexact and (not isinstance(value, sp.Expr) or value.has(sp.Float)):
        return sp.Float(float(value))
    return number


def _symbols(role: str, names: Any) -> tuple[Symbol, ...]:
    if isinstance(names, str | sp.Symbol):
        names = str(names).replace(",", " ").split()
    found = tuple(name if isinstance(name, sp.Symbol) else as_expression(name) for name in names)
    if not all(item.is_Symbol for item in found) or len({s.name for s in found}) < len(found):
        raise ValueError(f"{role} must be distinct names; got {names!r}.")
    return tuple(symbol(item.name) for item in found)


def _natural_order(item: Symbol) -> list[Any]:
    """x2 before x10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", item.name))]


def _refuse_run_together(candidates: Iterable[Symbol], used: set[Symbol]) -> None:
    """`xy` beside x and y is far more likely a product than a third variable."""
    names = {s.name for s in used}
    for name in sorted(s.name for s in candidates):
        parts = re.findall(r"\D[0-9]*", name)
        if len(parts) > 1 and names.issuperset(parts):
            raise ValueError(
                f"Is {name} a product? Then write {'*'.join(parts)}. If it is a variable of its "
                "own, list the variables by name."
            )


def _refuse_assumptions(formulas: Iterable[Any], variables: Sequence[Symbol]) -> None:
    names = {s.name for s in variables}
    for formula in formulas:
        for s in getattr(formula, "free_symbols", ()):
            if s.name in names and (s.is_nonnegative or s.is_nonpositive or s.is_integer):
                raise ValueError(
                    f"The symbol {s} carries assumptions. Variables are real numbers; use a plain "
                    "symbol, and state a sign as a constraint, so that it gets a multiplier."
                )


def _names(letter: str, count: int, taken: set[str]) -> list[str]:
    while True:
        names = [letter] if count == 1 else [f"{letter}{i + 1}" for i in range(count)]
        if taken.isdisjoint(names):
            return names
        letter += "_"


def _at_most_zero(relation: Expr) -> Expr:
    difference = relation.lhs - relation.rhs
    return -difference if isinstance(relation, sp.Ge) else difference
