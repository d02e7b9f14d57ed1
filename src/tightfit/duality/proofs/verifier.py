"""What can be proven about one point: the order in which the proofs are tried."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import sympy as sp

from tightfit.core.types import Array
from tightfit.duality.formulas.budget import Deadline, attempt
from tightfit.duality.formulas.derivatives import INTERVALS, Undefined, exact_sign
from tightfit.duality.formulas.intervals import around, magnitude, middle, sign
from tightfit.duality.formulas.program import Symbol
from tightfit.duality.formulas.standard_form import ExactPoint, StandardForm, box_of, scale_of
from tightfit.duality.proofs import lower_bounds
from tightfit.duality.proofs.directions import descends, second_order
from tightfit.duality.proofs.enumeration import Optimum, global_optimum
from tightfit.duality.proofs.kkt_points import (
    KKTPoint,
    active_at,
    closed_form,
    enclosed_kkt_point,
    exact_kkt_point,
)
from tightfit.duality.proofs.paths import path_below, t
from tightfit.duality.search.local import guesses, recognised, simple_direction, simple_point

T = TypeVar("T")

GLOBAL, LOCAL = "global minimum", "local minimum"
NO_MINIMUM, INCONCLUSIVE = "not a minimum", "inconclusive"

_STEP_SECONDS = 4.0
_ALL_CASES = "a minimum exists, and this is the best of all cases"


@dataclass(frozen=True)
class Finding:
    """A verdict on the true point that `x` encloses, which is `exact` if that is known."""

    verdict: str
    reason: str
    x: Array
    exact: ExactPoint | None = None
    kkt: KKTPoint | None = None
    second_order: str = "not tested"


class Judge:
    """Examines points of one problem, and keeps what it has learnt about the whole."""

    def __init__(self, form: StandardForm, tol: float, deadline: Deadline) -> None:
        self.form, self.tol, self.deadline = form, tol, deadline

    @cached_property
    def optimum(self) -> Optimum | None:
        """The global minimum, if all cases can be worked out in time."""
        return self.deadline.attempt(partial(global_optimum, self.form), None, 0.5)

    def error(self, x: Array, true: Array) -> float:
        """How far x is from a true solution, in the unit of `tol`.

        Both x and f are right to `tol`; or f is to a relative `tol`, and x to its square root.
        """
        try:
            value, best = (self.form.at(INTERVALS, box, 0).objective for box in (x, true))
        except Undefined:
            return np.inf
        distance = float((magnitude(x - true) / scale_of(middle(true))).max())
        gap, size = float(abs(value - best).b), float(abs(best).a)
        relative = max(distance * distance, gap / size) if size else np.inf
        return min(max(distance, gap / max(1.0, size)), relative)

    def examine(self, point: ExactPoint, rounded: bool) -> Finding:
        """The verdict on a point that is feasible to the tolerance."""
        x, located = box_of(point), False
        if itself := self.step(partial(exact_kkt_point, self.form, point), None):
            return self._classify(itself)
        for found in self._kkt_points(x):
            if self.error(x, found.x) <= self.tol:
                return self._classify(found)
            located = True
        downhill = Finding(NO_MINIMUM, "a feasible direction leads downhill from it", x)
        scale, size = scale_of(middle(x)), np.abs(middle(x))
        if descends(self.form, around(x, self.tol * scale), scale):
            return downhill
        if finding := self._without_multipliers(point, x):
            return finding
        # A rounded point may stand for a minimum beside it that nothing could find.
        box = around(x, self.tol * size) if rounded and not located else x
        if any(descends(self.form, box, unit) for unit in (scale, np.where(size, size, 1.0))):
            return downhill
        return Finding(INCONCLUSIVE, "no solution of the KKT conditions was found next to it", x)

    def step(self, work: Callable[[], T], default: T) -> T:
        """A proof that usually takes milliseconds, and so is tried whatever the time limit."""
        return attempt(max(_STEP_SECONDS, self.deadline.left), work, default)

    def _is_smooth(self, box: Array) -> bool:
        try:
            self.form.at(INTERVALS, box, 1)
        except Undefined:
            return False
        return True

    def _kkt_points(self, x: Array) -> Iterator[KKTPoint]:
        """A proven point for each guess. Bold rounding comes late, as it may change the point."""
        form = self.form
        for guess in guesses(form, x):
            sharp = recognised(guess.x)
            found = self.step(partial(exact_kkt_point, form, sharp), None) if sharp else None
            found = found or self.step(partial(enclosed_kkt_point, form, guess), None)
            for point in dict.fromkeys(simple_point(guess.x, most) for most in (10**4, 10)):
                if not found and self.error(x, box_of(point)) <= self.tol:
                    found = self.step(partial(exact_kkt_point, form, point), None)
            if found := found or self.deadline.attempt(
                partial(closed_form, form, guess), None, 0.4
            ):
                yield found

    def _classify(self, point: KKTPoint) -> Finding:
        form, exact, weights = self.form, point.exact, point.exact_multipliers
        test = self.step(partial(second_order, form, point), "undetermined")
        finding = partial(Finding, x=point.x, exact=exact, kkt=point, second_order=test)
        if test == "fails":
            return finding(NO_MINIMUM, "the KKT conditions hold, but L curves downward there")
        if self.step(partial(lower_bounds.has_convex_lagrangian, form, point), False):
            return finding(GLOBAL, "the KKT conditions hold, and L is convex")
        if exact and self._is_evident(exact):
            return finding(GLOBAL, "the objective's form shows that nothing is better")
        if test == "sufficient":
            return self._widened(finding(LOCAL, "the KKT and second-order conditions hold"))
        if exact and weights is not None:
            if self.step(partial(lower_bounds.is_locally_least, form, exact, weights), False):
                return self._widened(finding(LOCAL, "the KKT conditions hold, and L rises nearby"))
            if reason := self._way_down(exact):
                return finding(NO_MINIMUM, f"the KKT conditions hold, but {reason}")
        reason = "the KKT conditions hold, but second derivatives cannot tell what the point is"
        return self._widened(finding(INCONCLUSIVE, reason))

    def _widened(self, finding: Finding) -> Finding:
        """Global, if it is among the best of all cases, or exactly as low."""
        if not (optimum := self.optimum) or not optimum.points:
            return finding
        if finding.exact:
            value = self.form.objective.xreplace(self.form.by_symbol(finding.exact))
            best = self.step(partial(exact_sign, value - optimum.value), None) == 0
        else:
            best = any(not any(map(sign, box_of(point) - finding.x)) for point in optimum.points)
        return replace(finding, verdict=GLOBAL, reason=_ALL_CASES) if best else finding

    def _is_evident(self, point: ExactPoint) -> bool:
        form = self.form
        proof = partial(lower_bounds.is_evidently_least, form, form.objective, point, form.bounds)
        return self.deadline.attempt(proof, False, 0.2)

    def _way_down(self, point: ExactPoint) -> str | None:
        hints = [*self._flat_directions(point)]
        path = self.deadline.attempt(partial(path_below, self.form, point, hints), None, 0.3)
        if path is None:
            return None
        return f"the path {path_text(self.form.variables, path)} reaches it from better values"

    def _flat_directions(self, point: ExactPoint) -> Iterator[ExactPoint]:
        try:
            here = self.form.at(INTERVALS, box_of(point), 2)
        except Undefined:
            return
        H = np.nan_to_num(middle(here.hessian([0] * len(here.values))))
        for way in np.linalg.eigh(H)[1].T[:3]:
            yield from (simple_direction(way), simple_direction(-way))

    def _without_multipliers(self, point: ExactPoint, x: Array) -> Finding | None:
        """For a point at a kink, at the edge of a domain, or where the qualification fails."""
        for near in dict.fromkeys([point, simple_point(x, 10**4)]):
            if self.error(x, box := box_of(near)) > self.tol:
                continue
            if self.step(partial(active_at, self.form, near), None) is None:
                continue
            if self._is_evident(near):
                reason = "the objective's form shows that nothing is better"
                return Finding(GLOBAL, reason, box, near)
            if not self._is_smooth(box) and (why := self._way_down(near)):
                return Finding(NO_MINIMUM, why, box, near)
        for best in self.optimum.points if self.optimum else ():
            if self.error(x, box := box_of(best)) <= self.tol:
                return Finding(GLOBAL, _ALL_CASES, box, best)
        return None


def path_text(variables: Sequence[Symbol], path: ExactPoint) -> str:
    """A path, for the middle of a sentence. Variables that stand for kinks are left out."""
    time = sp.Symbol("τ" if "t" in map(str, variables) else "t", positive=True)
    pairs = zip(variables, (part.xreplace({t: time}) for part in path), strict=False)
    return "".join(f"{x} = {part}, " for x, part in pairs if not x.is_Dummy) + f"as {time} → ∞,"
