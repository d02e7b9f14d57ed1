"""A problem in standard form, which everything else in this package works on.

minimise f(x)   subject to   gᵢ(x) ≤ 0,   hⱼ(x) = 0
L = f + Σ λᵢgᵢ + Σ νⱼhⱼ,   with λ ≥ 0
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import sympy as sp

from tightfit.duality.formulas import Expr, Symbol
from tightfit.duality.formulas.domains import (
    NONNEGATIVE,
    ZERO,
    Region,
    Sign,
    domain_of,
    lost_signs,
    real_power,
)
from tightfit.duality.formulas.parsing import LARGEST_NESTED_EXPONENT

CONVENTION = "L = f + Σλᵢgᵢ + Σνⱼhⱼ, with g ≤ 0, h = 0 and λ ≥ 0"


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
        return Sign(-self.function, ZERO if self.equality else NONNEGATIVE)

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
