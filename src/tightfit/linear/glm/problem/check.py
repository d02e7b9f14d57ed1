"""The verdict on a generalised linear model: a duality gap, or that no optimum exists."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.linear.glm.problem.bounds import newton_bounds, penalty_bounds
from tightfit.linear.glm.problem.objective import EvaluatedModel, GLMObjective, Model
from tightfit.numerics.design import Design
from tightfit.numerics.losses import LogLoss
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import (
    EPS,
    TINY,
    floor_limit,
    log_sizes,
    perfect_fit_floor,
)
from tightfit.proof.subject import LEAST_GAIN

# Margins this small, against a separating direction's largest, count as rows on its boundary.
TIE = 1e-11
# An error in the scores must leave each row's gradient and curvature all but the same.
_LARGEST_SCORE_ERROR = 1e-8


@dataclass(frozen=True)
class CheckedModel:
    """A model, and what the checker made of it. `ray` is a direction that separates rows."""

    model: Model
    bounds: Bounds
    certificate: Certificate
    no_better_than_constant: bool
    ray: Array | None = None

    @property
    def is_final(self) -> bool:
        """Whether more work could tell nothing new."""
        found = self.certificate
        converged = found.status == "estimate" and found.value <= (found.tol or 0.0)
        return found.ok or converged or "separation" in found.details


class GLMProblem(GLMObjective):
    """The objective, with proofs of how low it can go."""

    def check(
        self, model: Model, tol: float, hint: Model | None = None, ray: Array | None = None
    ) -> CheckedModel:
        """`hint` may be nearer the optimum, and `ray` may separate rows. Neither is trusted."""
        with np.errstate(all="ignore"):
            if hint is None and ray is None and (found := self._plain_check(model, tol)):
                return found
            own = self.evaluate(model)
            points = [own, self.evaluate(hint)] if hint else [own]
            points = [point for point in points if math.isfinite(point.objective)]
            points.sort(key=attrgetter("objective"))
            better = points[0].objective if points else math.inf
            scale = own.sums.capped_loss + self.penalty(own.theta)
            bounds = Bounds(own.objective, 0.0, better, self._floor(own, tol), scale)
            if any(point.separates for point in points):
                certificate = _no_optimum(bounds, tol, "complete")
            elif not self.penalised and ray is not None and self._separates_some(ray):
                certificate = _no_optimum(bounds, tol, "quasi-complete")
            else:
                proven_on: GLMObjective = self
                for problem, dual in self._lower_bounds(points, tol * own.objective + bounds.floor):
                    # Near the subnormal floats, allowances for rounding would round to nothing.
                    if dual > max(bounds.dual, TINY / EPS):
                        bounds, proven_on = replace(bounds, dual=dual), problem
                    if bounds.status(tol) != "undecided":
                        break
                certificate = self._with_details(gap_certificate([bounds], tol), model, proven_on)
                if not self.loss.convex:
                    certificate, bounds = _local_estimate(bounds, tol), replace(bounds, dual=0.0)
            return CheckedModel(model, bounds, certificate, self._is_no_better(own), ray)

    def _plain_check(self, model: Model, tol: float) -> CheckedModel | None:
        """The verdict from plain products, if they are accurate and the penalty's bound serves."""
        design = self.design
        if design.has_large_offsets or not (self.penalised and self.loss.convex):
            return None
        own = self.evaluate(model, precise=False)
        scale = own.sums.capped_loss + self.penalty(own.theta)
        accurate = own.sums.first_order_error <= design.plain_tolerance * min(scale, own.objective)
        if not (accurate and design.score_sizes(*model, False)[0].max() < _LARGEST_SCORE_ERROR):
            return None
        for dual in penalty_bounds(self, own) if math.isfinite(own.objective) else ():
            bounds = Bounds(own.objective, dual, own.objective, 0.0, scale)
            if dual > TINY / EPS and bounds.status(tol) == "certified":
                certificate = self._with_details(gap_certificate([bounds], tol), model, self)
                return CheckedModel(model, bounds, certificate, self._is_no_better(own))
        return None

    def _lower_bounds(
        self, points: list[EvaluatedModel], wanted: float
    ) -> Iterator[tuple[GLMObjective, float]]:
        """Bounds, cheapest first, each with the problem that gave it. The first point is best."""
        for point in points[:1] if self.has_l1 else points:
            yield from ((self, bound) for bound in penalty_bounds(self, point))
        for point in points:
            yield from ((self, bound) for bound in newton_bounds(self, point, wanted))
        if points and (rest := self.without_confident_rows(points[0])):
            point = rest.evaluate(points[0].model)
            yield from ((rest, bound) for bound in penalty_bounds(rest, point))
            yield from ((rest, bound) for bound in newton_bounds(rest, point, wanted))

    def _floor(self, point: EvaluatedModel, tol: float) -> float:
        """What rounding can leave of a regressor's perfect fit."""
        if self.loss.n_classes:
            return 0.0
        design, sums, (coef, intercept) = self.design, point.sums, point.model
        # A logarithm of y is itself rounded, and so is no better known than a score.
        rounding = np.max(self.loss.at(self.mean, self.constant[None]).score_rounding) / EPS
        largest = (np.abs(coef) @ design.largest + np.abs(intercept)).item() + rounding
        weight = design.total_weight * self.unit
        offset = 0.0 if design.intercept else weight * self.constant.item() ** 2 / 2
        floor = float(perfect_fit_floor(largest, weight, sums.constant_loss, offset))
        if floor <= tol * min(point.objective, sums.capped_loss):
            return floor
        # A relative error δ in a prediction adds about δ²·y^(2 − power) to the deviance.
        exponent = 2 - getattr(self.loss, "power", 0)
        sizes = design.over_parts(lambda part: log_sizes(part.y[:, None], part.weight, exponent))
        return min(floor, floor_limit(sizes).item())

    def _is_no_better(self, point: EvaluatedModel) -> bool:
        """Whether neither the loss nor, for a classifier, the errors are below a constant's."""
        sums, share = point.sums, 1 - LEAST_GAIN
        errors = self.design.total_weight * (1 - self.mean.max()) if self.loss.n_classes else 0.0
        useful = sums.loss < share * sums.constant_loss or sums.mistakes < share * errors
        learnable = errors > 0 if self.loss.n_classes else self.rows.y_moments.varies.any()
        return bool(learnable and not useful)

    def _with_details(
        self, certificate: Certificate, model: Model, proven_on: GLMObjective
    ) -> Certificate:
        """The rank is that of the rows which gave the bound, since the bound rests on it."""
        design, details = proven_on.design, dict[str, Any]()
        if self.has_l1:
            details["nonzero"] = int(np.count_nonzero(model[0]))
        if not self.penalised and self.can_factorise:
            white = proven_on.whitening
            details["rank"] = white.rank - design.intercept
            if white.doubtful:
                details["note"] = "The columns are so nearly dependent that their rank is in doubt."
            elif white.assumed and certificate.dual:
                details["assumes_dependence"] = True
                if certificate.status != "refuted":
                    details["claim"] = (
                        f"if the {design.n_features} columns have rank {details['rank']}, which "
                        f"holds as far as rounding can tell, then {certificate._claim()}"
                    )
        if isinstance(self.loss, LogLoss) and self.free_intercept and not self.mean.all():
            details["note"] = (
                "A class has no rows with a weight above zero, so its intercept can fall for ever "
                "and no optimum exists."
            )
        return certificate._with(**details) if details else certificate

    def margin_range(self, ray: Array) -> tuple[float, float]:
        """The least and the greatest margin that a direction of θ gives."""

        def of_part(part: Design) -> Any:
            margins = self.loss.margins(part.y, part.times(ray))
            return np.array([-margins.min(), margins.max()])

        harm, gain = self.design.over_parts(of_part, np.maximum)
        return -harm, gain

    def _separates_some(self, ray: Array) -> bool:
        """Whether moving along `ray` helps some rows and harms none."""
        least, greatest = self.margin_range(ray)
        if not (greatest > 0 and least >= -TIE * greatest):
            return False
        # One far row would make ties of all others, so each is also held to the size of its terms.
        noise = TIE * np.abs(ray).max()
        coef, intercept = self.design.to_model(np.where(np.abs(ray) > noise, ray, 0.0))
        intercept[np.abs(intercept) <= noise] = 0.0

        def of_part(part: Design) -> Any:
            margins = self.loss.margins(part.y, np.add(*part.precise_scores(coef, intercept)))
            terms = part.blocks.stack(lambda rows: abs(part.X[rows]) @ np.abs(coef).sum(axis=0))
            tie = TIE * (terms + np.abs(intercept).sum())[:, None]
            return np.array([not (margins >= -tie).all(), margins.max() > 0])

        harms, helps = self.design.over_parts(of_part, np.logical_or)
        return bool(helps and not harms)


def _no_optimum(bounds: Bounds, tol: float, separation: str) -> Certificate:
    certificate = gap_certificate([bounds], tol)
    refuted = separation == "complete" or certificate.status == "refuted"
    claim = (
        "no optimum exists. The classes are separable, so larger coefficients bring the "
        f"objective, now {bounds.primal:.8g}, as near to 0 as one likes."
        if separation == "complete"
        else "no optimum exists, as far as rounding can tell. A direction fits some rows ever "
        f"better and leaves the rest as they are, so the objective, now {bounds.primal:.8g}, "
        "keeps falling as the coefficients grow along it."
    )
    certificate = replace(certificate, status="refuted" if refuted else "undecided", value=1.0)
    return certificate._with(claim=claim, separation=separation)


def _local_estimate(bounds: Bounds, tol: float) -> Certificate:
    """Without convexity a better point still refutes, but `bounds.dual` is no bound."""
    if bounds.status(tol) == "refuted":
        return gap_certificate([replace(bounds, dual=0.0)], tol)
    gain = bounds.relative_gap(tol)
    claim = (
        f"the objective is {bounds.primal:.8g}, and Newton's method expects to lower it by a share "
        f"of at most {gain:.2g}. For this power and link, a better model may lie elsewhere."
    )
    found = Certificate(kind="estimate", status="estimate", value=gain, tol=tol)
    return replace(found, primal=bounds.primal)._with(claim=claim)
