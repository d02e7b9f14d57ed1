"""The certificate of a point: its KKT residuals and multipliers, and the verdict."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from scipy import sparse

from tightfit.core.types import Array
from tightfit.duality.formulas.budget import Deadline
from tightfit.duality.formulas.derivatives import EXACT, INTERVALS, Evaluation, Undefined
from tightfit.duality.formulas.intervals import magnitude, middle, sign, vector
from tightfit.duality.formulas.program import Expr, Program, Symbol
from tightfit.duality.formulas.standard_form import (
    ExactPoint,
    StandardForm,
    box_of,
    lifted,
    scale_of,
)
from tightfit.duality.numeric.linearised import RESIDUALS, Linearised, verdict
from tightfit.duality.proofs.kkt_points import active_at
from tightfit.duality.proofs.lower_bounds import dual_bound, is_convex_with
from tightfit.duality.proofs.verifier import GLOBAL, INCONCLUSIVE, LOCAL, Finding, Judge
from tightfit.duality.search.local import fitted_multipliers
from tightfit.proof.certificate import Certificate


def check(
    program: Program, point: Mapping[Symbol, Expr], tol: float, time_limit: float = 5.0
) -> Certificate:
    """What can be proven about a point of a program that has no parameters."""
    examiner = Examiner(program, tol, Deadline(time_limit))
    rounded = any(value.is_Float for value in point.values())
    try:
        x = examiner.completed(point)
    except Undefined:
        return no_point("infeasible", "a formula has no real value at the point.", tol)
    return examiner.certificate(x, examiner.examine(x, rounded))


def no_point(name: str, claim: str, tol: float) -> Certificate:
    """A certificate where there is nothing to measure."""
    blank = {"multipliers": (), "active": (), "qualification": "not tested"}
    details = {**dict.fromkeys(RESIDUALS, math.nan), **blank, "second_order": "not tested"}
    return verdict(name, claim, details, tol)


def as_exact(value: Any) -> Expr:
    """A float as the shortest decimal that gives it."""
    inexact = isinstance(value, float | sp.Float)
    return sp.Rational(repr(float(value))) if inexact else value


def _require_float_range(formulas: Iterable[Expr]) -> None:
    if any(abs(n) > sys.float_info.max for n in sp.Tuple(*formulas).atoms(sp.Rational)):
        raise ValueError("A number is beyond 1.8e308, the range of floats. Rescale the problem.")


class Examiner(Judge):
    """A judge of the user's program. Kinks get variables of their own, which it does not report."""

    def __init__(self, program: Program, tol: float, deadline: Deadline) -> None:
        _require_float_range([program.objective, *(c.function for c in program.constraints)])
        smooth, self.meanings = lifted(program)
        self.program = program
        super().__init__(StandardForm(smooth), tol, deadline)

    def completed(self, point: Mapping[Symbol, Any]) -> ExactPoint:
        """The exact point, with each kink's value. Raises `Undefined` outside the domain."""
        values = {x: as_exact(point[x]) for x in self.program.variables}
        _require_float_range(values.values())
        for t, kink in self.meanings.items():
            values[t] = Evaluation(EXACT, list(values), values.values(), 0).of(kink).value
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
        evaluation = Evaluation(INTERVALS, form.variables, box, 1)
        terms = np.zeros(len(rows))
        for i, formula in enumerate((form.objective, *form.functions)):
            try:
                slope = evaluation.of(formula).slope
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

    def examine(self, point: ExactPoint, rounded: bool) -> Finding:
        """The verdict on any point of the domain."""
        broken = self.linearised(point)[0].infeasibility
        if (broken <= self.tol).all():
            return super().examine(point, rounded)
        worst = self.form.program.constraints[int(broken.argmax())].written
        reason = f"it breaks {worst.lhs} {worst.rel_op} {worst.rhs}"
        return Finding("infeasible", reason, box_of(point))

    def certificate(self, point: ExactPoint, finding: Finding) -> Certificate:
        """The finding in words and figures."""
        details, multipliers = self._figures(point, finding)
        x, primal = box_of(point), self.value(point)
        distance = details["distance"] = float(np.abs(middle(x - finding.x)).max().round(45))
        name, reason, error, dual = finding.verdict, finding.reason, math.nan, -math.inf
        if name in (GLOBAL, LOCAL):
            error = self.error(x, finding.x)
            dual = float(self.form.at(INTERVALS, finding.x, 0).objective.a)
        elif name == INCONCLUSIVE and finding.kkt is None:
            dual = self.step(partial(dual_bound, self.form, x, multipliers), dual)
            gap = abs(primal - dual)
            if gap < self.tol * abs(primal):
                # A point that is feasible only to the tolerance can be far below the optimum.
                gap = max(gap, self.step(partial(self._reached_near, point), math.inf) - dual)
            if gap < self.tol * abs(primal):
                name, reason = GLOBAL, f"L is convex, and bounds the optimum by {dual:.10g}"
                error = gap / abs(primal)
        claim = self._claim(name, reason, distance, primal, details["qualification"])
        if name not in (GLOBAL, LOCAL):
            return verdict(name, claim, details, self.tol)
        result = verdict(name, claim, details, self.tol, error)
        if name == LOCAL:
            return result
        return replace(result, kind="gap", primal=primal, dual=min(dual, primal))

    def _reached_near(self, point: ExactPoint) -> float:
        """f at an exactly feasible point next to this one, or ∞ if none is found."""
        here = self.linearised(point)[0]
        for near in feasible_neighbours(self.form, point, here, self.tol):
            if self.error(box_of(point), box_of(near)) <= self.tol:
                return self.value(near)
        return math.inf

    def _claim(self, name: str, reason: str, distance: float, f: float, qualification: str) -> str:
        subject = f"the point is within {distance:.2g} of" if distance else "the point is"
        if name in (GLOBAL, LOCAL):
            value = (-f if self.program.maximize else f) + 0.0
            claim = f"{subject} a {name}, with value {value:.10g}"
        elif name == INCONCLUSIVE:
            claim = "nothing is proven about the point"
        else:
            claim = f"{subject} one that is {name}" if distance else f"{subject} {name}"
        claim = f"{claim}: {reason}."
        if qualification == "fails":
            claim += " The constraint qualification fails, so multipliers need not exist."
        if self.program.maximize:
            return claim.replace("a minimum", "a maximum").replace("al minimum", "al maximum")
        return claim

    def _figures(self, point: ExactPoint, finding: Finding) -> tuple[dict[str, Any], Array]:
        here, smooth = self.linearised(point)
        # Gradients that vanish at the true point are merely small beside it.
        true, regular = self.linearised(finding.exact) if finding.exact else (here, smooth)
        if finding.kkt:
            active, multipliers = finding.kkt.active, middle(finding.kkt.multipliers)
        else:
            active, rows = true.active(self.tol), true.jacobian.toarray()
            multipliers = fitted_multipliers(true.gradient, rows, true.equality, active)
        with np.errstate(all="ignore"):
            force = max(1.0, float(np.abs(here.gradient).max()))
            residuals = here.residuals(multipliers, force)
            holding = self._qualifications(true, active) if regular else ("not tested",)
        if not smooth:
            residuals["stationarity"] = math.nan
        exist = finding.kkt or (regular and (holding or residuals["stationarity"] <= self.tol))
        own = len(self.program.constraints)
        details = {
            **residuals,
            "multipliers": tuple((multipliers + (0.0 if exist else math.nan))[:own].tolist()),
            "active": tuple(np.flatnonzero(active[:own]).tolist()),
            "qualification": holding[0] if holding else "fails",
            "qualifications": holding if regular else (),
            "second_order": finding.second_order,
        }
        return details, multipliers

    def _qualifications(self, here: Linearised, active: Array) -> tuple[str, ...]:
        form = self.form
        holding = ["linear constraints"] * bool(form.linear[active].all())
        holding += {"LICQ": ["LICQ", "MFCQ"], "MFCQ": ["MFCQ"]}.get(here.qualification(active), [])
        # Among convex constraints, MFCQ at a feasible point gives a point strictly inside.
        feasible = (here.infeasibility <= self.tol).all()
        if "MFCQ" in holding and feasible and form.linear[form.equality].all():
            bare = StandardForm(replace(form.program, objective=sp.S.Zero))
            convex = partial(is_convex_with, bare, vector([1] * len(active)))
            holding += ["Slater"] * self.step(convex, False)
        return tuple(holding)


def feasible_neighbours(
    form: StandardForm, point: ExactPoint, here: Linearised, tol: float
) -> Iterator[ExactPoint]:
    """Of the point and one a little further inside, each put on the planes that it should keep."""
    active = here.active(tol)
    wanted = -here.values - 1e-4 * tol * here.size * ~here.equality
    step = np.linalg.lstsq(here.jacobian[active].toarray(), wanted[active])[0]
    inside = tuple(x + sp.Rational(move) for x, move in zip(point, step.tolist(), strict=True))
    for start in (point, inside):
        for held in (form.equality, active):
            near = tuple(x.xreplace(form.by_symbol(start)) for x in form.on_planes(held).values())
            if active_at(form, near) is not None:
                yield near
