"""The per-row table of a fitted SVM: multiplier, margin, slack and role."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tightfit.core.types import Array

# One side of one machine: its rows, the class that names it, and their α, cap on α and y·f(x).
Side = tuple[Array, int, Array, Array, Array]


def classifier_table(sides: Sequence[Side], classes: Array, class_column: str) -> Any:
    """The table of a classifier. Two classes need no column to say which machine is meant."""
    rows, alpha, cap, margin = (np.concatenate([side[k] for side in sides]) for k in (0, 2, 3, 4))
    codes = np.concatenate([np.full(len(side[0]), side[1]) for side in sides])
    roles = _roles(alpha, cap, 1 - margin, 1.0, "the margin", "outside", "inside")
    columns = {
        "row": rows,
        **({class_column: classes[codes]} if len(classes) > 2 else {}),
        "multiplier": alpha,
        "margin": margin,
        "slack": (1 - margin).clip(min=0),
        "role": np.where(margin < 0, "misclassified", roles),
    }
    return _frame(columns, np.lexsort((codes, rows)))


def regressor_table(rows: Array, alpha: Array, cap: Array, margin: Array, unit: float) -> Any:
    """The table of a regressor, whose targets spread over about `unit`."""
    roles = _roles(alpha, cap, -margin, unit, "the tube", "inside", "outside")
    slack = (-margin).clip(min=0)
    columns = {"row": rows, "multiplier": alpha, "margin": margin, "slack": slack, "role": roles}
    return _frame(columns, np.arange(len(rows)))


def _roles(
    alpha: Array, cap: Array, shortfall: Array, unit: float, edge: str, safe: str, unsafe: str
) -> Array:
    """A multiplier strictly inside its box marks a row on the edge, and shows how sharp that is."""
    free = (alpha > 0) & (alpha < cap * (1 - 1e-12))
    sharpness = np.clip(np.abs(shortfall[free]).max(initial=0.0), 1e-6 * unit, 0.05 * unit)
    side = np.where(shortfall < 0, f"{safe} {edge}", f"{unsafe} {edge}")
    on_edge = np.abs(shortfall) <= np.where(free, sharpness, 1e-6 * unit)
    return np.where(on_edge, f"on {edge}", side)


def _frame(columns: dict[str, Array], order: Array) -> Any:
    import polars as pl  # slow to load, and needed for nothing else here

    return pl.DataFrame({name: values[order].tolist() for name, values in columns.items()})
