"""Kernel ridge with the linear kernel: Newton steps on w, from precise residuals."""

from dataclasses import dataclass

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.kernel.ridge.linear_problem import LinearProblem
from tightfit.numerics.conjugate_gradients import conjugate_gradients

_MOST_REFINEMENTS = 8


@dataclass(frozen=True)
class LinearSolution:
    """One target's model, and its coefficient on each row."""

    w: Array
    b: float
    dual_coef: Array
    steps: int


def solve_linear(
    problem: LinearProblem, target: int, max_iter: int, progress: Progress
) -> LinearSolution:
    """Refine until the objective stops falling."""
    design = problem.design
    w, b = np.zeros(design.n_features), float(problem.targets.centre()[target] * design.intercept)
    steps = 0
    with np.errstate(all="ignore"):
        residual, objective, slope = problem.evaluate(target, w, b)
        for refinement in range(_MOST_REFINEMENTS + 1):
            step, taken = _newton_step(problem, slope, max_iter - steps)
            steps += taken
            progress.update(f"step {steps}, objective {objective:.8g}")
            if refinement == _MOST_REFINEMENTS or not step @ slope > 1e-24 * objective:
                break
            dw, db = design.to_model(step[:, None])
            # b also makes up for what rounding w loses, which columns with an offset magnify.
            new_w = w + dw[0]
            new_b = float(b + db[0] + design.shift @ (dw[0] - (new_w - w)))
            found = problem.evaluate(target, new_w, new_b)
            if not found[1] < objective:
                break
            w, b, (residual, objective, slope) = new_w, new_b, found
        if problem.alpha > 0:
            # The residuals of the exact optimum, which w has only to its last bit.
            dual = (residual - design.times(step)) / problem.alpha
        else:
            w, b = _least_norm(problem, w, b)
            wanted = design.extend(w / design.scale, 0.0)
            dual = design.times(_newton_step(problem, wanted, max_iter)[0])
    return LinearSolution(w, b, design.weight * dual, max(steps, 1))


def _newton_step(problem: LinearProblem, slope: Array, max_steps: int) -> tuple[Array, int]:
    """H⁻¹·slope, and the steps of conjugate gradients that it took."""
    design = problem.design
    if problem.can_whiten:
        basis = problem.whitening.basis
        return basis @ (basis.T @ slope), 0
    diagonal = design.squares(design.weight) + problem.root**2
    if design.width > design.n_rows and problem.alpha > 0:
        # In the units of w all but n eigenvalues equal α, and scaling would spread them out.
        typical = np.mean(diagonal[: design.n_features] * design.scale**2)
        diagonal[: design.n_features] = typical / design.scale**2
    diagonal[diagonal == 0] = 1.0
    return conjugate_gradients(
        lambda v: design.transposed_times(design.weight * design.times(v)) + problem.root**2 * v,
        slope,
        lambda v: v / diagonal,
        1e-7,
        max_steps,
    )


def _least_norm(problem: LinearProblem, w: Array, b: float) -> tuple[Array, float]:
    """Of the models with these predictions, the one whose w is a sum of rows."""
    design = problem.design
    if not (problem.can_whiten and problem.whitening.null.size):
        return w, b
    theta = design.from_model(w[None], np.array([b]))
    coef, intercept = design.to_model(
        problem.whitening.least_norm(theta, design.extend(1 / design.scale, 0.0))
    )
    return coef[0], float(intercept[0])
