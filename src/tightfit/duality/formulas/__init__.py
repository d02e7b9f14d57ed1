"""Formulas: reading and printing them, their values and derivatives, and exact algebra on them."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, TypeAlias

# SymPy has no type annotations, so these names only tell the reader what a value is.
Expr: TypeAlias = Any
Symbol: TypeAlias = Any
ExactPoint: TypeAlias = tuple[Expr, ...]


def subsets(items: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every choice among these constraints, the smallest first."""
    return (chosen for size in range(len(items) + 1) for chosen in combinations(items, size))
