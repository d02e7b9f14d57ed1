"""A problem in standard form, and how it is built from what a user writes.

minimise f(x)   subject to   gᵢ(x) ≤ 0,   hⱼ(x) = 0
L = f + Σ λᵢgᵢ + Σ νⱼhⱼ,   with λ ≥ 0
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import sympy as sp

from tightfit.duality.formulas import Expr, Symbol, domains
from tightfit.duality.formulas.domains import ZERO, Region, Sign, domain_of, lost_signs, real_power
from tightfit.duality.formulas.parsing import (
    LARGEST_NESTED_EXPONENT,
    NO_INFINITY,
    NO_VECTORS,
    as_expression,
    as_relations,
    symbol,
)

CONVENTION = "L = f + Σλᵢgᵢ + Σνⱼhⱼ, with g ≤ 0, h = 0 and λ ≥ 0"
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


@dataclass(frozen=True)
class Constraint:
    """`function` ≤ 0, or = 0. It is lhs − rhs of what was `written`, and rhs − lhs for ≥."""

    function: Expr
    equality: bool
    multiplier: Symbol
    written: Expr

    @classmethod
    def of(cls, relation: Expr, multiplier: Symbol | None = None) -> Self:
        """From a SymPy relation. Without a multiplier it gets one that no result shows."""
        function = (-1 if isinstance(relation, sp.Ge) else 1) * (relation.lhs - relation.rhs)
        multiplier = sp.Dummy("λ", real=True) if multiplier is None else multiplier
        return cls(function, isinstance(relation, sp.Eq), multiplier, relation)

    @property
    def condition(self) -> Sign:
        """Where it holds."""
        return Sign(-self.function, ZERO if self.equality else domains.NONNEGATIVE)

    def __str__(self) -> str:
        return f"{self.written.lhs} {self.written.rel_op} {self.written.rhs}"


def at_most_zero(function: Expr) -> Constraint:
    """The constraint function ≤ 0."""
    return Constraint.of(sp.Le(function, 0, evaluate=False))


@dataclass(frozen=True)
class Program:
    """Every symbol is real and has no other assumption, and every number in it is exact.

    `objective` is f. Where the user asked to `maximize`, it is minus what they wrote.
    A Wolfe dual keeps its `primal`, whose variables it shares but need not determine.
    """

    objective: Expr
    constraints: tuple[Constraint, ...]
    variables: tuple[Symbol, ...]
    parameters: tuple[Symbol, ...] = ()
    maximize: bool = False
    primal: "Program | None" = None

    @property
    def sense(self) -> int:
        """What turns f into the objective as it was written."""
        return -1 if self.maximize else 1

    @property
    def formulas(self) -> tuple[Expr, ...]:
        """f, and then each constraint's function."""
        return self.objective, *(item.function for item in self.constraints)

    @cached_property
    def domain(self) -> Region:
        """Where all the formulas have real values."""
        return domain_of(*self.formulas)

    @property
    def kinks(self) -> list[Expr]:
        """The parts that have no derivative somewhere."""
        found = sp.Tuple(*self.formulas).atoms(sp.Abs, sp.Max, sp.Min)
        return sorted((item for item in found if item.has(*self.variables)), key=str)

    @property
    def feasible_region(self) -> Region:
        """Where they have, and the constraints hold."""
        return *(item.condition for item in self.constraints), *self.domain

    @property
    def inequalities(self) -> tuple[Constraint, ...]:
        """The constraints g ≤ 0."""
        return tuple(item for item in self.constraints if not item.equality)

    @property
    def equalities(self) -> tuple[Constraint, ...]:
        """The constraints h = 0."""
        return tuple(item for item in self.constraints if item.equality)

    @property
    def multipliers(self) -> tuple[Symbol, ...]:
        """λ and ν, in the order of the constraints."""
        return tuple(item.multiplier for item in self.constraints)

    @property
    def lagrangian(self) -> Expr:
        """L."""
        return self.objective + sp.Add(*(c.multiplier * c.function for c in self.constraints))

    def at(self, values: Mapping[Symbol, Expr]) -> Self:
        """The program with these parameters given exact values."""
        constraints = []
        for item in self.constraints:
            sides = (_put(side, values) for side in item.written.args)
            written = item.written.func(*sides, evaluate=False)
            constraints.append(replace(item, function=_put(item.function, values), written=written))
        return replace(
            self,
            objective=_put(self.objective, values),
            constraints=tuple(constraints),
            parameters=tuple(symbol for symbol in self.parameters if symbol not in values),
            primal=self.primal and self.primal.at(values),
        )


def _put(formula: Expr, values: Mapping[Symbol, Expr]) -> Expr:
    """The formula with values for parameters. What would be refused as text is refused here."""
    if formula.is_Atom or not formula.has(*values):
        return values.get(formula, formula)
    parts, operation = [_put(part, values) for part in formula.args], formula.func
    if formula.is_Pow and parts[1].is_Rational and formula.exp.has(*values):
        if abs(parts[1]) > LARGEST_NESTED_EXPONENT:
            raise ValueError(f"The exponent of {formula} may be {LARGEST_NESTED_EXPONENT:,}.")
        # x^a at 1/3 and x^(1/n) at 5 are odd roots, and x^a at 0.4 is not.
        whole = all(values[name].is_Integer for name in formula.exp.free_symbols & values.keys())
        operation = real_power if whole or 10**30 % parts[1].q else sp.Pow
    result = operation(*parts)
    if result.has(sp.zoo, sp.nan, sp.I) or (result.is_number and result.is_real is False):
        raise ValueError(f"At these parameter values, {formula} is not a real function.")
    absent, kept = formula.is_Mul and result == 0, domain_of(result)
    if not absent and any(lost_signs(condition, kept) for condition in domain_of(*parts)):
        raise ValueError(f"At these values {formula} cancels, and its domain would be lost.")
    return result


def build_program(
    objective: Any, constraints: Any, variables: Any, parameters: Any, maximize: bool
) -> Program:
    """Parse, decide which names are variables, and give each constraint a multiplier."""
    f, written = as_expression(objective), _as_list(constraints)
    relations = [relation for item in written for relation in as_relations(item)]
    used = f.free_symbols.union(*(relation.free_symbols for relation in relations))
    given = _symbols("parameters", parameters)
    unknowns = _symbols("variables", () if variables is None else variables)
    for text in (item for item in (objective, *written) if isinstance(item, str)):
        _require_clear_exponents(text, {s.name for s in used})
    # A SymPy symbol was made on purpose, so only names in text can be misread.
    made = [s for item in (objective, *written) for s in getattr(item, "free_symbols", ())]
    for name in sorted({s.name for s in used - {*given, *unknowns}} - {s.name for s in made}):
        if question := _other_reading(name, f, relations, {s.name for s in used.union(given)}):
            advice = "If it is a variable, list the variables by name."
            raise ValueError(f"Is {name} {question} {advice}")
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
    for s in made:
        if symbol(s.name) in unknowns and (s.is_nonnegative or s.is_nonpositive or s.is_integer):
            raise ValueError(
                f"The symbol {s} carries assumptions. Variables are real numbers; use a plain "
                "symbol, and state a sign as a constraint, so that it gets a multiplier."
            )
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
        listed = _as_list(given)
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


def _as_list(given: Any) -> list[Any]:
    """None is no item, and text or a number is one."""
    if given is None:
        return []
    return list(given) if np.iterable(given) and not isinstance(given, str) else [given]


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


def _require_clear_exponents(text: str, names: set[str]) -> None:
    """Beside a variable e1, 2e1 may not mean 20. Nor may 2e+3 mean 2000, beside a variable e."""
    for digits, e, power in re.findall(r"(?<![\w.])([0-9.]+)([eE])([-+]?[0-9]+)", text):
        if digits != "1" and (e + power if power.isdigit() else e) in names:
            product, number = f"{digits}*{e}{power}", f"{digits}*10^{int(power)}"
            raise ValueError(f"{digits}{e}{power} is unclear here. Write {product} or {number}.")


def _other_reading(name: str, f: Expr, relations: list[Expr], names: set[str]) -> str | None:
    """What a name that nobody declared is more likely to be than a variable, as a question."""
    parts, call = re.findall(r"\D[0-9]*", name), _CALL.fullmatch(name)
    # Names such as xyz and x1x2 read as products anywhere, and rh does beside r.
    plain = all(part in {*names, *"xyzeπ"} or part[1:] for part in parts)
    pair = len(parts) == 2 and names.intersection(parts) and name not in ("mu", "nu", "xi")
    if len(parts) > 1 and (plain or pair) and "_" not in name:
        return f"a product? Then write {'*'.join(parts)}."
    of_number = call and call[1] in ("sqrt", "log", "ln") and call[2].isdigit()
    if call and (call[2] in {*names, "x"} or of_number):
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
