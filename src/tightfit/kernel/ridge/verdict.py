"""From the checker's audits of each target to a kernel ridge model's certificate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tightfit.core.types import Array, Matrix
from tightfit.kernel.ridge.linear_problem import LinearProblem
from tightfit.kernel.ridge.linear_solver import solve_linear
from tightfit.kernel.ridge.problem import Audit, Expansion, Targets, audit
from tightfit.kernel.ridge.solver import Settings, solve
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import gap_certificate


def certificate(
    audits: Sequence[Audit], settings: Settings, rivals: Sequence[Audit | None] = ()
) -> Certificate:
    """A gap where the kernel is positive semidefinite, and otherwise an estimate."""
    loss = float(np.mean([own.loss for own in audits]))
    if not settings.definite:
        claim = (
            "the kernel is not known to be positive semidefinite, so a better model may exist. "
            f"The mean squared error on these rows is {loss:.4g}."
        )
        return Certificate(kind="estimate", status="estimate", value=loss, details={"claim": claim})
    pairs = zip(audits, rivals or [None] * len(audits), strict=True)
    details = {
        "mean_squared_error": loss,
        "objective_rounding": sum(own.allowance for own in audits),
    }
    parts = [own.bounds(settings.tol, rival) for own, rival in pairs]
    return gap_certificate(parts, settings.tol, details)


def examine(model: Expansion, points: Matrix, targets: Targets, settings: Settings) -> Certificate:
    """Audit an expansion. While its own coefficients prove too little, solve for better hints."""
    audits = audit(settings.kernel, model, points, targets, settings.workers)
    found = certificate(audits, settings)
    # A model that is off by about tol takes a second, finer solve to decide.
    for factor in (0.25, 1e-3):
        if found.status != "undecided":
            break
        best = solve(points, targets, replace(settings, tol=factor * settings.tol))
        rival = Expansion(points, np.arange(len(best.coef)), best.coef, best.intercept)
        rivals = audit(settings.kernel, rival, points, targets, settings.workers)
        found = certificate(audits, settings, rivals)
    return found


def examine_linear(
    coef: Array, intercept: Array, problems: Sequence[LinearProblem], settings: Settings
) -> Certificate:
    """The same for a model kept as w, with a row of `coef` and a problem for each target."""
    audits, rivals = [], []
    for target, problem in enumerate(problems):
        own, rival = problem.audit(target, coef[target], intercept[target], settings.tol), None
        if own.bounds(settings.tol).status(settings.tol) == "undecided":
            best = solve_linear(problem, target, settings.max_iter, settings.progress)
            rival = problem.audit(target, best.w, best.b, settings.tol / 1000)
        audits.append(own)
        rivals.append(rival)
    return certificate(audits, settings, rivals)
