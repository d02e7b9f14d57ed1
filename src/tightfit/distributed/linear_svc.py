"""LinearSVC with squared hinges. The machines of all classes share each Newton step's pass."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from tightfit.core.parameters import check_max_iter, check_tol, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.design import ScatteredDesign, require_narrow
from tightfit.distributed.newton_solver import Quadratic, newton_points
from tightfit.distributed.rows import Rows
from tightfit.distributed.squared_hinge_problem import Costs, check
from tightfit.distributed.survey import encoded, survey_labels
from tightfit.kernel.svm.linear_svc import MAX_ITER, LinearSVC
from tightfit.kernel.svm.verdict import ROUNDING_ADVICE
from tightfit.numerics.cholesky import damped_solve
from tightfit.numerics.design import Design
from tightfit.numerics.newton import History
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate


def fit(model: LinearSVC, rows: Rows) -> None:
    tol, max_iter = check_tol(model.tol), check_max_iter(model.max_iter, MAX_ITER)
    design, costs, model.classes_ = _read(model, rows, None)
    history = History(Progress("LinearSVC", model.verbose))
    for theta in _points(design, costs, tol, max_iter, history):
        model.coef_, model.intercept_ = found = design.to_model(theta)
        certificate = gap_certificate(check(design, costs, found, theta), tol)
        if certificate.ok:
            break
    model.n_iter_ = history.iterations
    ran_out = history.iterations >= max_iter
    model._record(
        certificate, "It ran out of steps: raise max_iter." if ran_out else ROUNDING_ADVICE
    )


def verify(model: LinearSVC, rows: Rows, tol: float | None) -> Certificate:
    model._check_state()
    tol = tol or check_tol(model.tol)
    design, costs, _ = _read(model, rows, model.classes_)
    stated = np.asarray(model.coef_, np.float64), np.asarray(model.intercept_, np.float64)
    own = check(design, costs, stated, design.from_model(*stated))
    certificate = gap_certificate(own, tol)
    if certificate.status == "undecided":
        for theta in _points(design, costs, tol / 100, MAX_ITER, History()):
            rivals = check(design, costs, design.to_model(theta), theta)
            own = list(map(_helped, own, rivals))
            if (certificate := gap_certificate(own, tol)).status != "undecided":
                break
    return certificate


def _helped(own: Bounds, rival: Bounds) -> Bounds:
    return replace(own, dual=max(own.dual, rival.dual), better=min(own.better, rival.primal))


def _read(
    model: LinearSVC, rows: Rows, known: Array | None
) -> tuple[ScatteredDesign, Costs, Array]:
    model._check_parameters()
    if model.loss != "squared_hinge":
        allowed = "'squared_hinge' over scattered rows (SVC(kernel='linear') has the plain hinge)"
        refuse("loss", allowed, model.loss)
    require_narrow(model.n_features_in_ + model.fit_intercept, model)
    survey = survey_labels(rows)
    classes = survey.y.classes() if known is None else known
    costs = Costs(model.C, survey.y.factors(model.class_weight, classes))
    design = ScatteredDesign(encoded(rows, classes), survey, intercept=bool(model.fit_intercept))
    return design, costs, classes


def _points(
    design: ScatteredDesign, costs: Costs, tol: float, max_iter: int, history: History
) -> Iterator[Array]:
    measure = partial(_measure, design, costs)
    theta = np.zeros((design.width, costs.n_machines))
    if design.intercept:
        # A class weight of zero leaves one side, whose objective of 0 no step reaches exactly.
        absent = (costs.factors == 0).astype(float)
        theta[-1] = absent[0] - absent[1] if costs.n_machines == 1 else -absent
    return newton_points(measure, measure(theta), tol / 100, max_iter, history)


def _measure(design: ScatteredDesign, costs: Costs, theta: Array) -> Quadratic:
    def block_sums(part: Design, codes: Array) -> tuple[float, Array, Array]:
        scores = part.times(theta)
        loss, beta, hessians = 0.0, np.zeros_like(scores), []
        for k in range(costs.n_machines):
            hinges = costs.hinges(part, codes, k)
            shortfall = hinges.shortfall(scores[hinges.row, k])
            loss += hinges.loss(shortfall)
            short = hinges.take(shortfall > 0)
            beta[short.row, k] = 2 * short.cost * short.sign * shortfall[shortfall > 0]
            X, curvature = part.X[short.row], 2 * short.cost
            inside = Design(X, curvature, Workers(), intercept=part.intercept, extent=part.extent)
            hessians.append(inside.gram)
        return loss, part.transposed_times(beta), np.array(hessians)

    loss, pull, hessians = design.over_blocks(block_sums, merge_each(add, add, add))
    penalty = design.extend(design.scale**-2.0, 0.0)
    descent, step = pull - penalty[:, None] * theta, np.empty_like(theta)
    for k, H in enumerate(hessians + np.diag(penalty)):
        lengths = np.where(H.diagonal() > 0, np.sqrt(H.diagonal()), 1.0)
        step[:, k] = damped_solve(H / lengths / lengths[:, None], descent[:, k] / lengths) / lengths
    return Quadratic(theta, loss + float(np.sum(penalty @ theta**2)) / 2, descent, step)
