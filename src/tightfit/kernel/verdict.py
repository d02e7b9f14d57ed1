"""From the checker's findings on each machine to a model's certificate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tightfit.core.certificate import Certificate
from tightfit.core.gap import gap_certificate
from tightfit.core.types import Matrix
from tightfit.kernel.hard_margin import NotSeparableError
from tightfit.kernel.hinge_problem import Hinges
from tightfit.kernel.machine_solver import Settings, train
from tightfit.kernel.svm_problem import Audit, Machine, audit


@dataclass(frozen=True)
class Finding:
    """The audit of one of the model's machines, and of a fresh one if that was needed."""

    own: Audit
    rival: Audit | None = None


def examine(machine: Machine, X: Matrix, hinges: Hinges, settings: Settings) -> Finding:
    """Audit a machine. If its own multipliers prove too little, solve afresh for better hints."""
    own = audit(settings.kernel, machine, X, hinges, settings.workers)
    if own.bounds().status(settings.tol) != "undecided" or not settings.definite:
        return Finding(own)
    finding = Finding(own)
    # A model that is off by about tol takes a second, finer solve to decide.
    for factor in (0.25, 1e-3):
        try:
            rival = train(X, hinges, replace(settings, tol=factor * settings.tol)).audit
        except NotSeparableError:
            break
        finding = Finding(own, rival)
        if own.bounds(rival).status(settings.tol) != "undecided":
            break
    return finding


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
