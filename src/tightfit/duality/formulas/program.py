"""A problem in standard form, which everything else in this package works on.

minimise f(x)   subject to   gᵢ(x) ≤ 0,   hⱼ(x) = 0
L = f + Σ λᵢgᵢ + Σ νⱼhⱼ,   with λ ≥ 0
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import sympy as sp

Expr: TypeAlias = Any
Symbol: TypeAlias = Any

CONVENTION = "L = f + Σλᵢgᵢ + Σνⱼhⱼ, with g ≤ 0, h = 0 and λ ≥ 0"


@dataclass(frozen=True)
class Constraint:
    """`function` ≤ 0, or = 0. It is lhs − rhs of what was `written`, and rhs − lhs for ≥."""

    function: Expr
    equality: bool
    multiplier: Symbol
    written: Expr


@dataclass(frozen=True)
class Program:
    """Every symbol is real and has no other assumption, and every number in it is exact.

    `objective` is f. Where the user asked to `maximize`, it is minus what they wrote.
    """

    objective: Expr
    constraints: tuple[Constraint, ...]
    variables: tuple[Symbol, ...]
    parameters: tuple[Symbol, ...] = ()
    maximize: bool = False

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
        return replace(
            self,
            objective=self.objective.subs(values, simultaneous=True),
            constraints=tuple(
                replace(item, function=item.function.subs(values, simultaneous=True))
                for item in self.constraints
            ),
            parameters=tuple(symbol for symbol in self.parameters if symbol not in values),
        )
