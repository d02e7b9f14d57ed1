"""A search for false certificates among small, hard problems.

Each problem is fitted, and its model is then verified with errors of several sizes added. Every
verdict is compared with the optimum that `judge` finds in high precision. So are those of the
exported `check.py`, on the same models.
"""

import copy
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal, localcontext
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from benchmarks.budget import Budget, Measurement, broken
from benchmarks.certificates.exported import accepted
from benchmarks.certificates.judge import PRECISION, ZERO
from benchmarks.certificates.objectives import Part, parts_of
from benchmarks.certificates.problems import Problem, draw_problem
from tightfit import NotCertifiedWarning, verify

PROBLEMS = 5000
# What a float64 sum may be off by, and more than the judge's distance from the optimum.
_SLACK = Decimal("1e-11")


class Outcome(NamedTuple):
    """The status of the fit, those of its altered copies, and what was false among them.

    `rechecked` says whether check.py accepts a certified fit, or is None if it is not covered.
    """

    status: str
    altered: list[str]
    faults: list[str]
    rechecked: bool | None


def try_problem(seed: int) -> Outcome:
    """Fit, alter, verify and judge one problem."""
    problem = draw_problem(seed)
    model, X, y, weight = problem.model, problem.X, problem.y, problem.weight
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        model.fit(X, y, sample_weight=weight)
    verdicts = [(model, model.certificate_)] + [
        (other, verify(other, X, y, sample_weight=weight)) for other in _altered(model, seed)
    ]
    passes = accepted(problem, [other for other, _ in verdicts])
    faults = faults_in(problem, verdicts, passes)
    faults = [f"problem {seed}, {model!r}: {fault}" for fault in faults]
    # check.py assumes nothing, so it does not cover a claim that a rounded sum is exact.
    own = model.certificate_
    covered = (
        own.ok and passes and not (problem.rounded_sum and "assumes_dependence" in own.details)
    )
    altered = [found.status for _, found in verdicts[1:]]
    return Outcome(own.status, altered, faults, passes[0] if covered else None)


def faults_in(
    problem: Problem, verdicts: list[tuple[Any, Any]], passes: Sequence[bool] = ()
) -> list[str]:
    """What is false in these pairs of a model and its certificate, or in check.py's `passes`."""
    X, y, weight, faults = problem.X, problem.y, problem.weight, []
    with localcontext(PRECISION):
        optima = {False: _optima(problem.model, X, y, weight)}
        for place, (model, certificate) in enumerate(verdicts):
            # A claim that says it takes a rounded sum for an exact one is held to that problem.
            assumed = problem.rounded_sum and bool(certificate.details.get("assumes_dependence"))
            if assumed not in optima:
                optima[assumed] = _optima_of_exact_sum(problem)
            parts = parts_of(model, X, y, weight)
            found = list(_faults(certificate, parts, optima[assumed], assumed))
            if passes and passes[place] and _beyond(certificate.tol, parts, optima[False]):
                found.append("check.py accepts a model that is beyond the tolerance")
            faults += [f"{fault} (model {place})" for fault in found]
    return faults


def _optima(model: Any, X: Any, y: Any, weight: Any) -> list[Decimal]:
    return [part.objective.minimum(part.theta) for part in parts_of(model, X, y, weight)]


def _optima_of_exact_sum(problem: Problem) -> list[Decimal]:
    """Any of the three columns could hold the rounding, and the claim does not say which."""
    found = []
    for column in (0, -2, -1):
        model, X = copy.copy(problem.model), np.delete(problem.X, column, axis=1)
        model.coef_ = np.delete(model.coef_, column, axis=-1)
        found.append(_optima(model, X, problem.y, problem.weight))
    return [max(optima) for optima in zip(*found, strict=True)]


def _beyond(tol: float, parts: list[Part], optima: list[Decimal]) -> bool:
    values = [part.objective.value(part.theta) for part in parts]
    return any(
        value - optimum > (Decimal(tol) + _SLACK) * value + part.floor
        for value, optimum, part in zip(values, optima, parts, strict=True)
    )


def _faults(
    certificate: Any, parts: list[Part], optima: list[Decimal], assumed: bool
) -> Iterator[str]:
    values = [part.objective.value(part.theta) for part in parts]
    floor = sum(part.floor for part in parts)
    excess = [value - optimum for value, optimum in zip(values, optima, strict=True)]
    if certificate.ok and _beyond(certificate.tol, parts, optima):
        yield f"certified, yet {sum(values):.10g} can be lowered to {sum(optima):.10g}"
    if Decimal(certificate.dual) > (1 + _SLACK) * sum(optima, ZERO) + floor:
        yield f"the bound is {certificate.dual:.12g}, yet {sum(optima):.12g} can be reached"
    if certificate.status == "refuted" and not assumed and max(excess) <= 0:
        yield "refuted, yet no better model was found"
    if not assumed and any(-e > _SLACK * v + floor for e, v in zip(excess, values, strict=True)):
        yield f"the judge stopped at {sum(optima):.12g}, above the model's {sum(values):.12g}"


def _altered(model: Any, seed: int) -> Iterator[Any]:
    """Copies with errors around the size that the tolerance should just notice, and beyond."""
    random = np.random.default_rng([seed, 1])
    names = ["coef_" if hasattr(model, "coef_") else "dual_coef_"]
    if np.any(getattr(model, "intercept_", 0)):
        names.append("intercept_")
    for size in 10.0 ** random.uniform([-12, -6, -4, -2.5], [-6, -4, -2.5, 0]):
        other, name = copy.deepcopy(model), random.choice(names)
        value = getattr(model, name)
        factor = 1 + np.clip(size * random.normal(size=np.shape(value)), -1, 1)
        setattr(other, name, value * factor)
        # A linear kernel's two forms of w have to agree, or the model is refuted for that alone.
        if name == "coef_" and hasattr(model, "dual_coef_"):
            other.coef_, other.dual_coef_ = value * (1 + size), model.dual_coef_ * (1 + size)
        yield other


def _campaign(scale: float) -> Measurement:
    seeds = range(round(PROBLEMS * scale))
    outcomes = Parallel(n_jobs=-1)(delayed(try_problem)(seed) for seed in seeds)
    fits = Counter(outcome.status for outcome in outcomes)
    altered = Counter(status for outcome in outcomes for status in outcome.altered)
    faults = [fault for outcome in outcomes for fault in outcome.faults]
    rechecked = [outcome.rechecked for outcome in outcomes if outcome.rechecked is not None]
    measured = (
        f"fits: {_tally(fits)}; altered: {_tally(altered)}; {len(faults)} false; check.py accepts "
        f"{sum(rechecked):,} of the {len(rechecked):,} certified fits that it covers"
    )
    too_few = sum(rechecked) < 0.99 * len(rechecked)
    return measured, faults + broken({"check.py accepts under 99%": too_few})


def _tally(statuses: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in sorted(statuses.items()))


BENCHMARKS = [
    Budget("certificates", f"{PROBLEMS:,} small hard problems", "no false verdict", _campaign)
]
