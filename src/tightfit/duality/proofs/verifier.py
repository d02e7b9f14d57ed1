"""What can be proven about one point: the order of the proofs, and the certificate."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, TypeVar

import mpmath
import numpy as np
import sympy as sp
from scipy import sparse

from tightfit.core.types import Array
from tightfit.duality.formulas import ExactPoint, Expr, Symbol, standard_form
from tightfit.duality.formulas.budget import attempt
from tightfit.duality.formulas.derivatives import EXACT, INTERVALS, Evaluator, Undefined, exact_sign
from tightfit.duality.formulas.display import domain_note
from tightfit.duality.formulas.intervals import around, magnitude, middle, sign, vector
from tightfit.duality.formulas.program import Program
from tightfit.duality.formulas.standard_form import StandardForm, box_of, scale_of, simple_point
from tightfit.duality.numeric.linearised import RESIDUALS, Linearised, kkt_certificate
from tightfit.duality.proofs import lower_bounds
from tightfit.duality.proofs.directions import descends, path_below, path_text, second_order
from tightfit.duality.proofs.kkt_points import (
    Guess,
    KKTPoint,
    active_at,
    closed_form,
    enclosed_kkt_point,
    exact_kkt_point,
    fitted_multipliers,
    recognised,
)
from tightfit.duality.proofs.lower_bounds import Optimum, dual_bound, is_evidently_least
from tightfit.proof.certificate import Certificate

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


class Verifier:
    """Examines points of one problem. `refine` proposes KKT points near a point, untrusted.

    Kinks get variables of their own, which it does not report.
    """

    def __init__(
        self, program: Program, tol: float, refine: Callable[[StandardForm, Array], Iterator[Guess]]
    ) -> None:
        _require_float_range(program.formulas)
        smooth, self.meanings = standard_form.without_kinks(program)
        self.program, self.form, self.tol, self.refine = program, StandardForm(smooth), tol, refine

    @cached_property
    def optimum(self) -> Optimum | None:
        """The global minimum, if the budget allows all cases to be worked out."""
        return attempt(partial(lower_bounds.global_optimum, self.form), None, share=0.5)

    def error(self, x: Array, true: Array) -> float:
        """How far x is from a true solution, in the unit of `tol`.

        Both x and f are right to `tol`; or f is to a relative `tol`, and x to its square root.
        """
        try:
            value, best = (self.form.at(INTERVALS, box, 0).objective for box in (x, true))
        except Undefined:
            return np.inf
        distance = float((magnitude(x - true) / scale_of(middle(true))).max())
        # The quotient is taken in intervals, as both values may be too small for floats.
        gap, size = abs(value - best).b, abs(best).a
        relative = max(distance * distance, float((gap / size).b)) if size > 0 else np.inf
        return min(max(distance, float(gap) / max(1.0, float(size))), relative)

    def examine(self, point: ExactPoint, rounded: bool) -> Verdict:
        """The verdict on any point of the domain."""
        x, located, broken = box_of(point), False, self.linearised(point)[0].infeasibility
        if not (broken <= self.tol).all():
            worst = self.form.program.constraints[int(broken.argmax())]
            return Verdict("infeasible", f"it breaks {worst}", x)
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
        if basic_proof(partial(lower_bounds.has_convex_lagrangian, form, point), False):
            return verdict(GLOBAL, "the KKT conditions hold, and L is convex")
        if exact and self._is_evident(exact):
            return verdict(GLOBAL, _BY_FORM)
        if test == "sufficient":
            return self._global_if_best(verdict(LOCAL, "the KKT and second-order conditions hold"))
        if exact and weights is not None:
            if basic_proof(partial(lower_bounds.is_locally_least, form, exact, weights), False):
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

    def without_point(self, name: str, claim: str) -> Certificate:
        """A certificate where there is nothing to measure."""
        details: dict[str, Any] = dict.fromkeys(RESIDUALS, math.nan)
        details |= {"multipliers": (), "active": ()}
        details |= dict.fromkeys(("qualification", "second_order"), "not tested")
        claim = f"{claim} {domain_note(self.program)}".strip()
        return kkt_certificate(name, claim, details, self.tol)

    def without_value(self, point: Mapping[Symbol, Any]) -> Certificate:
        """For a point that could not be evaluated. It is infeasible only if that is proven."""
        evaluation = Evaluator(EXACT, list(point), map(standard_form.as_exact, point.values()), 0)
        for formula, allowed in self.program.domain:
            with suppress(Undefined):
                if exact_sign(evaluation.of(formula).value) not in {*allowed, None}:
                    claim = "a formula has no real value at the point."
                    return self.without_point("infeasible", claim)
        return self.without_point(INCONCLUSIVE, "a formula could not be evaluated at the point.")

    def completed(self, point: Mapping[Symbol, Any]) -> ExactPoint:
        """The exact point, with each kink's value. Raises `Undefined` outside the domain."""
        values = {x: standard_form.as_exact(point[x]) for x in self.program.variables}
        _require_float_range(values.values())
        for t, kink in self.meanings.items():
            values[t] = Evaluator(EXACT, list(values), values.values(), 0).of(kink).value
        self._values(tuple(values.values()))
        return tuple(values.values())

    def _values(self, point: ExactPoint) -> tuple[float, Array]:
        try:
            here = self.form.at(INTERVALS, box_of(point), 0)
            figures = vector(v if sign(v) else 0 for v in (here.objective, *here.values))
            return float(figures[0].mid), middle(figures[1:])
        except Undefined:  # on the edge of a domain, only exact arithmetic can tell
            here = self.form.at(EXACT, point, 0)
            return float(here.objective), here.values.astype(float)

    def value(self, point: ExactPoint) -> float:
        """f at a point."""
        return self._values(point)[0]

    def linearised(self, point: ExactPoint) -> tuple[Linearised, bool]:
        """The point to first order, and whether there are derivatives. Missing ones are zero."""
        form, box, values = self.form, box_of(point), self._values(point)[1]
        x, rows, smooth = middle(box), np.zeros((len(values) + 1, form.n)), True
        evaluation = Evaluator(INTERVALS, form.variables, box, 1)
        terms = np.zeros(len(rows))
        for i, formula in enumerate(form.program.formulas):
            try:
                slope = evaluation.of(formula).gradient
            except Undefined:
                smooth = False
                continue
            rows[i, list(slope)] = middle(vector(slope.values()))
            parts = vector(evaluation.of(term).value for term in sp.Add.make_args(formula))
            terms[i] = magnitude(parts).sum()
        smooth = smooth and bool(np.abs(rows).max() < 1e150)
        rows = rows.clip(-1e150, 1e150)
        # A violation is measured as a distance, unless the constraint is too steep for that.
        size = np.minimum(np.abs(rows[1:]) @ scale_of(x), np.maximum(1.0, terms[1:]))
        size = np.where(size > 0, size, terms[1:].clip(max=1.0))
        jacobian = sparse.csr_array(rows[1:])
        return Linearised(x, rows[0], values, jacobian, form.equality, size), smooth

    def certificate(self, point: ExactPoint, verdict: Verdict) -> Certificate:
        """The verdict in words and figures. Where it is inconclusive, a dual bound may decide."""
        details, multipliers = self._figures(point, verdict)
        x, primal = box_of(point), self.value(point)
        distance = details["distance"] = float(np.abs(middle(x - verdict.x)).max().round(45))
        name, reason, error, dual = verdict.name, verdict.reason, math.nan, -math.inf
        if name in (GLOBAL, LOCAL):
            error = self.error(x, verdict.x)
            dual = float(least := self.form.at(INTERVALS, verdict.x, 0).objective.a)
            dual = math.nextafter(dual, -math.inf) if dual > least else dual
        elif name == INCONCLUSIVE and verdict.kkt is None:
            dual = basic_proof(partial(dual_bound, self.form, x, multipliers), dual)
            gap = abs(primal - dual)
            if gap < self.tol * abs(primal):
                # A point that is feasible only to the tolerance can be far below the optimum.
                gap = max(gap, basic_proof(partial(self._reached_near, point), math.inf) - dual)
            if gap < self.tol * abs(primal):
                name, reason = GLOBAL, f"L is convex, and bounds the optimum by {dual:.10g}"
                error = gap / abs(primal)
        claim = self._claim(name, reason, distance, point, details["qualification"])
        if name not in (GLOBAL, LOCAL):
            return kkt_certificate(name, claim, details, self.tol)
        result = kkt_certificate(name, claim, details, self.tol, error)
        if name == LOCAL:
            return result
        return replace(result, kind="gap", primal=primal, dual=min(dual, primal))

    def _reached_near(self, point: ExactPoint) -> float:
        """f at an exactly feasible point next to this one, or ∞ if none is found."""
        here, form = self.linearised(point)[0], self.form
        active = here.active(self.tol)
        # Try the point and one a little further inside, each put on the planes that it should keep.
        wanted = -here.values - 1e-4 * self.tol * here.size * ~here.equality
        step = np.linalg.lstsq(here.jacobian[active].toarray(), wanted[active])[0]
        inside = tuple(x + sp.Rational(move) for x, move in zip(point, step.tolist(), strict=True))
        for start, held in product((point, inside), (form.equality, active)):
            near = tuple(form.exactly(x, start) for x in form.on_planes(held).values())
            feasible = active_at(form, near) is not None
            if feasible and self.error(box_of(point), box_of(near)) <= self.tol:
                return self.value(near)
        return math.inf

    def _claim(
        self, name: str, reason: str, distance: float, x: ExactPoint, qualification: str
    ) -> str:
        subject = f"the point is within {distance:.2g} of" if distance else "the point is"
        if name in (GLOBAL, LOCAL):
            value = f"{self.program.sense * self.value(x) + 0.0:.10g}"
            with suppress(Undefined):
                if value == "0" and sign(f := self.form.at(INTERVALS, box_of(x), 0).objective):
                    value = mpmath.nstr(self.program.sense * mpmath.mpf(f.mid), 10)
            claim = f"{subject} a {name}, with value {value}"
        elif name == INCONCLUSIVE:
            claim = "nothing is proven about the point"
        else:
            claim = f"{subject} one that is {name}" if distance else f"{subject} {name}"
        claim = f"{claim}: {reason}. {domain_note(self.program)}".strip()
        if qualification == "fails":
            claim += " The constraint qualification fails, so multipliers need not exist."
        if self.program.maximize:
            claim = claim.replace("a minimum", "a maximum").replace("al minimum", "al maximum")
            return claim.replace("downhill", "uphill")
        return claim

    def _figures(self, point: ExactPoint, verdict: Verdict) -> tuple[dict[str, Any], Array]:
        here, smooth = self.linearised(point)
        # Gradients that vanish at the true point are merely small beside it.
        true, regular = self.linearised(verdict.exact) if verdict.exact else (here, smooth)
        if verdict.kkt:
            active, multipliers = verdict.kkt.active, middle(verdict.kkt.multipliers)
        else:
            active, rows = true.active(self.tol), true.jacobian.toarray()
            multipliers = fitted_multipliers(true.gradient, rows, true.equality, active)
        with np.errstate(all="ignore"):
            gradient_size = max(1.0, float(np.abs(here.gradient).max()))
            residuals = here.residuals(multipliers, gradient_size)
            holding = self._qualifications(true, active) if regular else ("not tested",)
        if not smooth:
            residuals["stationarity"] = math.nan
        exist = verdict.kkt or (regular and (holding or residuals["stationarity"] <= self.tol))
        own = len(self.program.constraints)
        details = {
            **residuals,
            "multipliers": tuple((multipliers + (0.0 if exist else math.nan))[:own].tolist()),
            "active": tuple(np.flatnonzero(active[:own]).tolist()),
            "qualification": holding[0] if holding else "fails",
            "qualifications": holding if regular else (),
            "second_order": verdict.second_order,
        }
        return details, multipliers

    def _qualifications(self, here: Linearised, active: Array) -> tuple[str, ...]:
        form = self.form
        holding = ["linear constraints"] * bool(form.linear[active].all())
        holding += {"LICQ": ["LICQ", "MFCQ"], "MFCQ": ["MFCQ"]}.get(here.qualification(active), [])
        # Among convex constraints, MFCQ at a feasible point gives a point strictly inside.
        feasible = (here.infeasibility <= self.tol).all()
        if "MFCQ" in holding and feasible:
            bare = StandardForm(replace(form.program, objective=sp.S.Zero))
            holding += ["Slater"] * basic_proof(lambda: lower_bounds.is_convex_problem(bare), False)
        return tuple(holding)


def _require_float_range(formulas: Iterable[Expr]) -> None:
    if any(abs(n) > sys.float_info.max for n in sp.Tuple(*formulas).atoms(sp.Rational)):
        raise ValueError("A number is beyond 1.8e308, the range of floats. Rescale the problem.")
