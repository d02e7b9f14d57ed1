"""From what a user writes to the standard form."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.parsing import as_expression, as_relations, symbol
from tightfit.duality.formulas.program import Constraint, Program
from tightfit.duality.formulas.tokens import NO_INFINITY, NO_VECTORS

_EULER = "Euler's number? Then write exp(1), and exp(x) for its powers."
_CONSTANTS = {
    "e": _EULER,
    "E": _EULER,
    "I": "the imaginary unit or an identity matrix? Formulas hold real numbers only.",
    **dict.fromkeys(("Pi", "PI"), "the number π? Then write pi."),
    **dict.fromkeys(("inf", "Inf", "oo", "infty", "infinity", "Infinity"), f"∞? {NO_INFINITY}"),
    **dict.fromkeys(("nan", "NaN"), "a missing number? Then fill it in."),
}
_CALL = re.compile("(sqrt|exp|log|ln|sin|cos|tan|abs|pi)(.+)")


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
    # A SymPy symbol was made on purpose, so only names in text can be misread.
    made = {s.name for item in (objective, *written) for s in getattr(item, "free_symbols", ())}
    for name in sorted({s.name for s in used - {*given, *unknowns}} - made):
        if question := _other_reading(name, f, relations, {s.name for s in used}):
            raise ValueError(
                f"Is {name} {question} If it is a variable, list the variables by name."
            )
    if variables is None:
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
    return program_of(f, relations, unknowns, given, maximize)


def program_of(
    objective: Expr,
    relations: Sequence[Expr],
    variables: Sequence[Symbol],
    parameters: Sequence[Symbol],
    maximize: bool,
) -> Program:
    """The program, with multipliers λ and ν whose names are not in use."""
    taken = (*variables, *parameters)
    n_equalities = sum(isinstance(relation, sp.Eq) for relation in relations)
    lam = iter(fresh_symbols("λ", len(relations) - n_equalities, taken))
    nu = iter(fresh_symbols("ν", n_equalities, taken))
    items = (Constraint.of(r, next(nu if isinstance(r, sp.Eq) else lam)) for r in relations)
    f = -objective if maximize else objective
    return Program(f, tuple(items), tuple(variables), tuple(parameters), maximize)


def fresh_symbols(letters: str, count: int, taken: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
    """Symbols named by the first of these letters that is not in use."""
    stems = [*letters, *(letters[0] + "_" * n for n in range(1, len(taken) + 1))]
    indices = [""] if count == 1 else [str(i + 1) for i in range(count)]
    options = (tuple(symbol(stem + index) for index in indices) for stem in stems)
    return next(option for option in options if set(option).isdisjoint(taken))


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
        number = as_expression(value).xreplace({symbol("e"): sp.E})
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


def _other_reading(name: str, f: Expr, relations: list[Expr], names: set[str]) -> str | None:
    """What a name that nobody declared is more likely to be than a variable, as a question."""
    parts, call = re.findall(r"\D[0-9]*", name), _CALL.fullmatch(name)
    if len(parts) > 1 and {*names, "e", "π"}.issuperset(parts):
        return f"a product? Then write {'*'.join(parts)}."
    if call and (
        call[2] in {*names, "x"} or (call[1] in ("sqrt", "log", "ln") and call[2].isdigit())
    ):
        return f"{call[1]}*{call[2]}?" if call[1] == "pi" else f"{call[1]}({call[2]})?"
    # Nobody bounds a constant by a number, or minimises over no variable at all.
    if names == {name} or any(item.free_symbols == {symbol(name)} for item in relations):
        return None
    if name in ("T", "t", "top") and _only_in_exponents(symbol(name), sp.Tuple(f, *relations)):
        return f"a transpose? {NO_VECTORS}"
    # Beside d, or beside other capitals, the letter is one of a series: a to e, or S, E, I and R.
    capitals = sum(other.isupper() for other in names)
    in_series = "d" in names if name == "e" else name in ("E", "I") and capitals > 1
    return None if in_series else _CONSTANTS.get(name)


def _only_in_exponents(x: Symbol, node: Expr) -> bool:
    inside = node.args[:1] if node.is_Pow and node.base.free_symbols else node.args
    return node != x and all(_only_in_exponents(x, part) for part in inside)


def _refuse_assumptions(formulas: Iterable[Any], variables: Sequence[Symbol]) -> None:
    names = {s.name for s in variables}
    for formula in formulas:
        for s in getattr(formula, "free_symbols", ()):
            if s.name in names and (s.is_nonnegative or s.is_nonpositive or s.is_integer):
                raise ValueError(
                    f"The symbol {s} carries assumptions. Variables are real numbers; use a plain "
                    "symbol, and state a sign as a constraint, so that it gets a multiplier."
                )
