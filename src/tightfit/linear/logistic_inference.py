"""Standard errors and likelihood figures of an unpenalised logistic regression."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from tightfit.core.types import Array
from tightfit.linear.least_squares.problem import Model
from tightfit.linear.logistic_objective import Point
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.linear.summary import Summary, summarise
from tightfit.numerics.whitening import inverse_cholesky
from tightfit.proof.rounding import EPS

_FIGURES = ("n_rows", "n_parameters", "log_likelihood", "null_log_likelihood")
# A coefficient is undetermined if a dependency among the columns moves it by this share.
_INVOLVED = 1e-8
# No standard errors are given if rounding may have changed the inverse Hessian by this share.
_LARGEST_ERROR = 1e-3


def likelihood_record(problem: LogisticProblem, model: Model) -> dict[str, Any]:
    """All that a summary needs. `estimate` and `stderr` have a row for each class but the first."""
    with np.errstate(all="ignore"):
        point = problem.evaluate(*model)
        stderr = _standard_errors(problem, point)
        if np.isnan(stderr).all() and (core := problem.unsettled_at(point, 0.0)):
            stderr = _standard_errors(core, core.evaluate(*model))
    parameters = np.column_stack([model[1], model[0]] if problem.design.intercept else [model[0]])
    totals = problem.class_totals()
    return {
        "estimate": parameters if len(parameters) == 1 else parameters[1:] - parameters[0],
        "stderr": stderr,
        "n_rows": float(totals.sum()),
        "n_parameters": problem.whitening.rank * (problem.n_classes - 1),
        "log_likelihood": -point.objective,
        "null_log_likelihood": float(special.xlogy(totals, totals / totals.sum()).sum()),
    }


def is_record(record: Any, n_contrasts: int, width: int) -> bool:
    """Whether something read from a file has the form that `likelihood_record` gives."""
    return (
        isinstance(record, dict)
        and all(isinstance(record.get(name), int | float) for name in _FIGURES)
        and all(isinstance(record.get(name), np.ndarray) for name in ("estimate", "stderr"))
        and record["estimate"].shape == record["stderr"].shape
        and record["estimate"].shape in ((n_contrasts, width), (n_contrasts, width + 1))
    )


def _standard_errors(problem: LogisticProblem, point: Point) -> Array:
    """From the inverse Hessian, for each class's difference from the first; the intercept leads."""
    design, white, m = problem.design, problem.whitening, problem.n_classes - 1
    H = problem.hessian_at(point)
    factors = inverse_cholesky(H) if white.rank else None
    if factors is None or EPS * np.abs(H).max() * np.sum(factors[1] ** 2) > _LARGEST_ERROR:
        return np.full((m, design.width), np.nan)

    def in_own_scale(theta: Array) -> Array:
        """Rows for b and for scale·w: dividing by the scale comes last, lest squares overflow."""
        coef = theta[: design.n_features]
        if not design.intercept:
            return coef
        return np.vstack([theta[-1] - (design.shift / design.scale) @ coef, coef])

    B = problem.per_class(problem.contrasts.T).T
    basis, root = in_own_scale(white.basis), factors[1].reshape(m, white.rank, -1)
    spread = np.array(
        [np.linalg.norm(basis @ np.tensordot(row, root, 1), axis=1) for row in B[1:] - B[0]]
    )
    spread[:, _undetermined(problem)] = np.nan
    return np.asarray(spread / np.append(np.ones(int(design.intercept)), design.scale))


def _undetermined(problem: LogisticProblem) -> Array:
    """The coefficients that other columns can stand in for; the intercept leads."""
    design, white = problem.design, problem.whitening
    involved = np.linalg.norm(white.null * white.lengths[:, None], axis=1) > _INVOLVED
    columns = (involved | ~design.varies)[: design.n_features]
    if not design.intercept:
        return np.asarray(columns)
    terms = white.null * design.extend(-design.shift / design.scale, 1.0)[:, None]
    moved = np.abs(terms.sum(axis=0)) > _INVOLVED * (
        np.abs(terms).sum(axis=0) + 1 / white.lengths[-1]
    )
    return np.append(moved.any(), columns)


def logistic_summary(
    record: Mapping[str, Any], columns: Sequence[str], classes: Array, level: float
) -> Summary:
    """Wald tests for each class against the first, and the likelihood-ratio test of them all."""
    estimate, stderr = record["estimate"], record["stderr"]
    intercept = estimate.shape[1] > len(columns)
    names = ["(intercept)"] * intercept + list(columns)
    first, *others = map(str, classes.tolist())
    if len(others) > 1:
        names = [f"{label}: {name}" for label in others for name in names]
    full, null = record["log_likelihood"], record["null_log_likelihood"]
    figures = {"null_log_likelihood": null, "pseudo_r_squared": 1 - full / null}
    if intercept and (freedom := record["n_parameters"] - len(others)):
        ratio = max(2 * (full - null), 0.0)
        figures["likelihood_ratio"] = ratio
        figures["likelihood_ratio_p_value"] = float(special.chdtrc(freedom, ratio))
    subject = others[0] if len(others) == 1 else "each class"
    notes = [f"Coefficients are log-odds of {subject} against {first}."]
    if np.isnan(stderr).any():
        notes.append(
            "A dash marks a coefficient that the data leaves open, as dependent columns do."
        )
    return summarise(
        "Logistic regression",
        names,
        estimate.ravel(),
        stderr.ravel(),
        level=level,
        n_rows=record["n_rows"],
        n_parameters=record["n_parameters"],
        log_likelihood=full,
        figures=figures,
        notes=notes,
    )
