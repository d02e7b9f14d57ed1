"""The verdicts that support vector machines and kernel ridge share."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import combine_rows
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS


def estimate_only(value: float, measured: str, details: dict[str, Any]) -> Certificate:
    """What stands in for a gap, which proves nothing without a positive semidefinite kernel."""
    claim = "the kernel is not known to be positive semidefinite, so a better model may exist."
    details = {**details, "claim": f"{claim} {measured}"}
    return Certificate(kind="estimate", status="estimate", value=value, details=details)


def is_row_sum(w: Array, rows: Matrix, coef: Array, slack: float, *, centre: bool) -> bool:
    """Whether w is Σ coefᵢ·rowsᵢ, but for rounding and a squared distance of `slack`.

    With `centre` the coefficients add up to zero, so that the columns' offsets drop out.
    """
    with np.errstate(all="ignore"):
        total, size = combine_rows(rows, np.arange(len(coef)), coef, centre=centre)
        apart = np.linalg.norm((np.abs(total - w) - 1e4 * EPS * size).clip(min=0))
    return bool(apart <= 1e-3 * np.linalg.norm(w) + math.sqrt(slack))


def require_row_sum(
    found: Certificate, w: Array, rows: Matrix, coef: Array, slack: float, *, centre: bool
) -> Certificate:
    """Refute a linear model whose `dual_coef_` does not describe the w that it predicts with."""
    if not found.ok or is_row_sum(w, rows, coef, slack, centre=centre):
        return found
    claim = "coef_ is not the sum of the stored rows weighted by dual_coef_."
    return replace(found, status="refuted")._with(claim=claim)
