"""The one rule that turns a checker's bounds into a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tightfit.proof.certificate import Certificate, Status, worst_status

# Two long float64 sums of the same quantity can differ by this fraction.
_SUM_ROUNDING = 1e-12


@dataclass(frozen=True)
class Bounds:
    """What a checker has established about one minimisation problem.

    `primal` is the model's objective. `dual` is a lower bound on the optimum, already lowered by
    whatever rounding could have added to it. `better` is the objective of another feasible point,
    evaluated by the checker. `floor` is the absolute gap that rounding the optimal parameters to
    float64 can leave; it matters only where the fit is all but perfect. `scale` replaces |primal|
    as the gap's denominator where it is smaller. A loss that grows linearly needs one, since one
    huge row adds as much as it likes to the objective without moving the optimum.
    """

    primal: float
    dual: float
    better: float = math.inf
    floor: float = 0.0
    scale: float = math.inf

    def relative_gap(self, tol: float) -> float:
        """(primal − dual) / |primal|, at most `tol` where the gap is below the floor.

        NaN where the figures cannot be trusted: one is not a number, or the bound passes an
        objective that was reached.
        """
        slack = _SUM_ROUNDING * abs(self.primal) + self.floor
        if not math.isfinite(slack) or not self.dual <= min(self.primal, self.better) + slack:
            return math.nan
        return self._relative(self.primal - self.dual, tol)

    def status(self, tol: float) -> Status:
        """Refuted only by a better point, certified only by the bound."""
        if not math.isfinite(self.primal):
            return "refuted"
        lead = self.primal - self.better - _SUM_ROUNDING * abs(self.primal)
        if lead > 0 and self._relative(lead, tol) > tol:
            return "refuted"
        return "certified" if self.relative_gap(tol) <= tol else "undecided"

    def rests_on_floor(self, tol: float) -> bool:
        """Whether the gap is too wide for `tol` alone."""
        return self.floor > 0 and self.primal - self.dual > tol * min(self.scale, abs(self.primal))

    def _relative(self, difference: float, tol: float) -> float:
        scale = max(min(self.scale, abs(self.primal)), self.floor / tol)
        if difference <= 0:
            return 0.0
        return difference / scale if scale > 0 else math.inf


def gap_certificate(
    parts: Sequence[Bounds], tol: float, details: Mapping[str, Any] | None = None
) -> Certificate:
    """The certificate of independent subproblems: objectives add up, and the worst gap counts."""
    status = worst_status(part.status(tol) for part in parts)
    gaps = [part.relative_gap(tol) for part in parts]
    figures = dict(details or {})
    if len(parts) > 1:
        figures["gaps"] = tuple(float(gap) for gap in gaps)
    if status == "certified" and any(part.rests_on_floor(tol) for part in parts):
        figures["within_rounding"] = True
    better = sum(min(part.better, part.primal) for part in parts)
    if status == "refuted" and math.isfinite(better):
        figures["better"] = float(better)
    return Certificate(
        kind="gap",
        status=status,
        value=math.nan if any(map(math.isnan, gaps)) else max(gaps),
        tol=tol,
        primal=sum(part.primal for part in parts),
        dual=sum(
            -math.inf if math.isnan(gap) else min(part.dual, part.primal)
            for part, gap in zip(parts, gaps, strict=True)
        ),
        details=figures,
    )
