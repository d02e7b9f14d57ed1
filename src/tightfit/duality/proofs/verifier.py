"""What can be proven about one point: the order in which the proofs are tried."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from tightfit.core.types import Array
from tightfit.duality.formulas.budget import attempt
from tightfit.duality.formulas.derivatives import INTERVALS, Undefined, exact_sign
from tightfit.duality.formulas.intervals import around, magnitude, middle, sign
from tightfit.duality.formulas.standard_form import (
    ExactPoint,
    StandardForm,
    box_of,
    scale_of,
    simple_point,
)
from tightfit.duality.proofs.directions import descends, second_order
from tightfit.duality.proofs.enumeration import Optimum, global_optimum
from tightfit.duality.proofs.kkt_points import (
    Guess,
    KKTPoint,
    active_at,
    closed_form,
    enclosed_kkt_point,
    exact_kkt_point,
    recognised,
)
from tightfit.duality.proofs.lower_bounds import (
    has_convex_lagrangian,
    is_evidently_least,
    is_locally_least,
)
from tightfit.duality.proofs.paths import path_below, path_text

T = TypeVar("T")

GLOBAL, LOCAL = "global minimum", "local minimum"
NO_MINIMUM, INCONCLUSIVE = "not a minimum", "inconclusive"

_BASIC_PROOF_SECONDS = 4.0
_ALL_CASES = "a minimum exists, and this is the best of all cases"
_BY_FORM = "the objective's form shows that nothing is better"


def basic_proof(work: Callable[[], T], default: T) -> T:
    """A proof that usually takes milliseconds, and so is tried whatever the time limit."""
    return attempt(work, default, at_least=_BASIC_PROOF_SECONDS)


@dataclass(frozen=True)
class Verdict:
    """What is proven of the true point that `x` encloses, which is `exact` if that is known."""

    name: str
    reason: str
    x: Array
    exact: ExactPoint | None = None
    kkt: KKTPoint | None = None
    second_order: str = "not tested"


@dataclass
class Verifier:
    """Examines points of one problem. `refine` proposes KKT points near a point, untrusted."""

    form: StandardForm
    tol: float
    refine: Callable[[StandardForm, Array], Iterator[Guess]]

    @cached_property
    def optimum(self) -> Optimum | None:
        """The global minimum, if the budget allows all cases to be worked out."""
        return attempt(partial(global_optimum, self.form), None, share=0.5)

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

    def examine(self, point: ExactPoint, rounded: bool) -> Verdict:
        """The verdict on a point that is feasible to the tolerance."""
        x, located = box_of(point), False
        if itself := self._exact(point):
            return self._classify(itself)
        for found in self._kkt_points(x):
            if self.error(x, found.x) <= self.tol:
                return self._classify(found)
            located = True
        downhill = Verdict(NO_MINIMUM, "a feasible direction leads downhill from it", x)
        scale, size = scale_of(middle(x)), np.abs(middle(x))
        if self._descends(around(x, self.tol * scale), scale):
            return downhill
        if verdict := self._without_multipliers(point, x):
            return verdict
        # A rounded point may stand for a minimum beside it that nothing could find.
        box = around(x, self.tol * size) if rounded and not located else x
        if any(self._descends(box, unit) for unit in (scale, np.where(size, size, 1.0))):
            return downhill
        return Verdict(INCONCLUSIVE, "no solution of the KKT conditions was found next to it", x)

    def _exact(self, point: ExactPoint | None) -> KKTPoint | None:
        return basic_proof(partial(exact_kkt_point, self.form, point), None) if point else None

    def _descends(self, box: Array, unit: Array) -> bool:
        return basic_proof(partial(descends, self.form, box, unit), False)

    def _kkt_points(self, x: Array) -> Iterator[KKTPoint]:
        """A proven point for each guess. Coarse rounding comes late, as it may change the point."""
        for guess in self.refine(self.form, x):
            found = self._exact(recognised(guess.x))
            found = found or basic_proof(partial(enclosed_kkt_point, self.form, guess), None)
            for point in dict.fromkeys(simple_point(guess.x, most) for most in (10**4, 10)):
                if not found and self.error(x, box_of(point)) <= self.tol:
                    found = self._exact(point)
            if found := found or attempt(partial(closed_form, self.form, guess), None, share=0.4):
                yield found

    def _classify(self, point: KKTPoint) -> Verdict:
        form, exact, weights = self.form, point.exact, point.exact_multipliers
        test = basic_proof(partial(second_order, form, point), "undetermined")
        verdict = partial(Verdict, x=point.x, exact=exact, kkt=point, second_order=test)
        if test == "fails":
            return verdict(NO_MINIMUM, "the KKT conditions hold, but L curves downward there")
        if basic_proof(partial(has_convex_lagrangian, form, point), False):
            return verdict(GLOBAL, "the KKT conditions hold, and L is convex")
        if exact and self._is_evident(exact):
            return verdict(GLOBAL, _BY_FORM)
        if test == "sufficient":
            return self._global_if_best(verdict(LOCAL, "the KKT and second-order conditions hold"))
        if exact and weights is not None:
            if basic_proof(partial(is_locally_least, form, exact, weights), False):
                reason = "the KKT conditions hold, and L rises nearby"
                return self._global_if_best(verdict(LOCAL, reason))
            if why := self._way_down(exact):
                return verdict(NO_MINIMUM, f"the KKT conditions hold, but {why}")
        reason = "the KKT conditions hold, but second derivatives cannot tell what the point is"
        return self._global_if_best(verdict(INCONCLUSIVE, reason))

    def _global_if_best(self, verdict: Verdict) -> Verdict:
        """Global, if it is among the best of all cases, or exactly as low."""
        if not (optimum := self.optimum) or not optimum.points:
            return verdict
        if verdict.exact:
            excess = self.form.exactly(self.form.objective, verdict.exact) - optimum.value
            best = basic_proof(partial(exact_sign, excess), None) == 0
        else:
            best = any(not any(map(sign, box_of(point) - verdict.x)) for point in optimum.points)
        return replace(verdict, name=GLOBAL, reason=_ALL_CASES) if best else verdict

    def _is_evident(self, point: ExactPoint) -> bool:
        proof = partial(is_evidently_least, self.form, self.form.objective, point, self.form.bounds)
        return attempt(proof, False, share=0.2)

    def _way_down(self, point: ExactPoint) -> str | None:
        if (path := attempt(partial(path_below, self.form, point), None, share=0.3)) is None:
            return None
        return f"the path {path_text(self.form.variables, path)} reaches it from better values"

    def _without_multipliers(self, point: ExactPoint, x: Array) -> Verdict | None:
        """For a point at a kink, at the edge of a domain, or where the qualification fails."""
        for near in dict.fromkeys([point, simple_point(x, 10**4)]):
            if self.error(x, box := box_of(near)) > self.tol:
                continue
            if basic_proof(partial(active_at, self.form, near), None) is None:
                continue
            if self._is_evident(near):
                return Verdict(GLOBAL, _BY_FORM, box, near)
            try:
                self.form.at(INTERVALS, box, 1)
            except Undefined:  # with no gradient, only a path can show the way down
                if why := self._way_down(near):
                    return Verdict(NO_MINIMUM, why, box, near)
        for best in self.optimum.points if self.optimum else ():
            if self.error(x, box := box_of(best)) <= self.tol:
                return Verdict(GLOBAL, _ALL_CASES, box, best)
        return None
