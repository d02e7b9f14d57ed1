"""The one rule that turns the misfits of a model's defining equations into a verdict."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tightfit.proof.certificate import Certificate, Status, worst_status
from tightfit.proof.rounding import Rounded

# What a residual has to reach in models whose `tol` is absent or means something else.
RESIDUAL_TOL = 1e-6


class Residual(Rounded):
    """How far one set of equations is from holding, in a measure free of units and offsets.

    `error` is how far rounding, or an approximation in the checker, may have moved `value`.
    """

    def status(self, tol: float) -> Status:
        """Certified or refuted only where `error` could not change the answer."""
        if not math.isfinite(self.value) or self.low > tol:
            return "refuted"
        return "certified" if self.high <= tol else "undecided"


def relative_misfit(misfit: Any, scale: Any = 1.0) -> float:
    """The largest |misfit| / scale. A scale of zero allows no misfit, and NaN counts as ∞."""
    with np.errstate(all="ignore"):
        ratios = np.abs(misfit) / scale
    largest = float(np.maximum.reduce(ratios, axis=None, initial=0.0))
    if math.isnan(largest):
        largest = float(np.max(np.where(misfit == 0, 0.0, ratios), initial=0.0))
    return math.inf if math.isnan(largest) else largest


def worst(residuals: Iterable[Residual]) -> Residual:
    """One residual for several, such as those of each class. It never reads better than any."""
    value, error = np.array([(part.value, part.error) for part in residuals], float).max(axis=0)
    return Residual(float(value), float(error))


def residual_certificate(
    parts: Mapping[str, Residual], tol: float | None, details: Mapping[str, Any] | None = None
) -> Certificate:
    """The certificate of named sets of equations, of which the worst counts."""
    tol = RESIDUAL_TOL if tol is None else tol
    statuses = {name: part.status(tol) for name, part in parts.items()}
    status = worst_status(statuses.values())
    overall = worst(parts.values())
    figures: dict[str, Any] = {name: float(part.value) for name, part in parts.items()}
    if status != "certified":
        failing = ", ".join(name.replace("_", " ") for name in parts if statuses[name] == status)
        doubt = f", give or take {overall.error:.2g} of rounding" if status == "undecided" else ""
        figures["claim"] = (
            f"the defining equations ({failing}) are off by {overall.value:.2g}{doubt} "
            f"(tolerance {tol:.2g})."
        )
    return Certificate(
        kind="residual",
        status=status,
        value=overall.value,
        tol=tol,
        details={**figures, **(details or {})},
    )
