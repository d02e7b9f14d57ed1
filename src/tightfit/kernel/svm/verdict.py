"""From the checker's findings on each machine to a model's certificate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tightfit.core.types import Matrix
from tightfit.kernel.svm.hard_margin import NotSeparableError
from tightfit.kernel.svm.problem.checker import Audit, Machine, audit
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.training import Settings, Trained, train
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import gap_certificate

ROUNDING_ADVICE = (
    "Rounding stopped the solver, because C times the kernel's values is too large for this "
    "tol. Centre and scale the columns, lower C, or raise tol."
)


@dataclass(frozen=True)
class Finding:
    """The audit of one of the model's machines, and of a fresh one if that was needed."""

    own: Audit
    rival: Audit | None = None


def examine(
    machine: Machine, X: Matrix, hinges: Hinges, settings: Settings, rival: Audit | None = None
) -> Finding:
    """Audit a machine. While the hints prove too little, solve afresh for better ones."""
    own = audit(settings.kernel, machine, X, hinges, settings.workers)
    # A model that is off by about tol takes a second, finer solve to decide.
    for factor in (0.25, 1e-3) if settings.definite else ():
        if own.bounds(rival).status(settings.tol) != "undecided":
            break
        try:
            rival = train(X, hinges, replace(settings, tol=factor * settings.tol)).audit
        except NotSeparableError:
            break
    return Finding(own, rival)


def out_of_steps(results: Sequence[Trained], settings: Settings) -> bool:
    """Whether max_iter stopped any machine's solver."""
    return any(result.steps >= settings.max_iter for result in results)


def conclude(results: Sequence[Trained], settings: Settings) -> tuple[Certificate, str]:
    """A fit's certificate, with the likely cause and the remedy in case it is not certified."""
    found = certificate([Finding(result.audit) for result in results], settings)
    settings.progress.say(found)
    if out_of_steps(results, settings):
        return (
            found,
            f"The solver used all of max_iter={settings.max_iter:,} steps; raise max_iter.",
        )
    return found, ROUNDING_ADVICE


def certificate(findings: Sequence[Finding], settings: Settings) -> Certificate:
    """A gap where the kernel is positive semidefinite, and otherwise an estimate."""
    audits = [finding.own for finding in findings]
    details: dict[str, Any] = {
        name: float(np.max([own.kkt[name] for own in audits])) for name in audits[0].kkt
    }
    if not settings.definite:
        loss = float(np.mean([own.mean_slack for own in audits]))
        details["claim"] = (
            "the kernel is not known to be positive semidefinite, so a better model may exist. "
            f"The mean slack on these rows is {loss:.4g}, and the KKT conditions hold to "
            f"{np.max(list(details.values())):.2g}."
        )
        return Certificate(kind="estimate", status="estimate", value=loss, details=details)
    if any(own.primal == math.inf and own.hard for own in audits):
        details["claim"] = (
            "a hard margin needs every row's margin to be at least 1, and one is not."
        )
    parts = [finding.own.bounds(finding.rival) for finding in findings]
    return gap_certificate(parts, settings.tol, details)
