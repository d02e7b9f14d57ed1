"""Formulas: reading and printing them, their values and derivatives, and exact algebra on them."""

from typing import Any, TypeAlias

# SymPy has no type annotations, so these names only tell the reader what a value is.
Expr: TypeAlias = Any
Symbol: TypeAlias = Any
