"""The standard errors and tests of a logistic regression without a penalty."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import linalg, special

from tightfit.core.types import Array
from tightfit.linear.glm.problem.check import GLMProblem
from tightfit.linear.glm.problem.objective import EvaluatedModel, Model, whitened_gram
from tightfit.linear.inverse_hessian import InverseHessian
from tightfit.linear.summary import Summary
from tightfit.numerics.design import Design
from tightfit.numerics.losses import class_scores
from tightfit.numerics.whitening import inverse_cholesky
from tightfit.proof.rounding import EPS

_FIGURES = ("n_rows", "n_parameters", "log_likelihood", "null_log_likelihood", "mean_weight")
_TABLES = ("estimate", "stderr", "robust_stderr")
# No standard errors are given if rounding may have changed the inverse Hessian by this share.
_LARGEST_ERROR = 1e-3


def likelihood_record(problem: GLMProblem, model: Model) -> dict[str, Any]:
    """All that a summary needs. Each table has a row for each class but the first.

    `stderr` and the figures take weights as counts, and `robust_stderr` ignores their scale.
    """
    design = problem.design
    mean_weight = design.total_weight / design.n_rows
    with np.errstate(all="ignore"):
        point = problem.evaluate(model)
        errors = _standard_errors(problem, point)
        if np.isnan(errors).all() and (rest := problem.without_confident_rows(point, 0.0)):
            errors = _standard_errors(rest, rest.evaluate(model))
    parameters = np.column_stack([model[1], model[0]] if design.intercept else [model[0]])
    return {
        "estimate": parameters if len(parameters) == 1 else parameters[1:] - parameters[0],
        "stderr": errors[0],
        "robust_stderr": errors[1],
        "weights_vary": design.weights_vary,
        "mean_weight": mean_weight,
        "n_rows": design.total_weight,
        "n_parameters": problem.whitening.rank * problem.contrasts.shape[1],
        "log_likelihood": -point.objective,
        "null_log_likelihood": -float(point.sums.constant_loss),
    }


def is_record(record: Any, n_contrasts: int, width: int) -> bool:
    """Whether something read from a file has the form that `likelihood_record` gives."""
    if not isinstance(record, dict) or not isinstance(record.get("weights_vary", 0), bool | None):
        return False
    tables = [record.get(name) for name in _TABLES]
    shapes = {table.shape if isinstance(table, np.ndarray) else None for table in tables}
    sound = shapes in ({(n_contrasts, width)}, {(n_contrasts, width + 1)})
    return sound and all(isinstance(record.get(name), int | float) for name in _FIGURES)


def _standard_errors(problem: GLMProblem, point: EvaluatedModel) -> Array:
    """Both kinds, for each class's difference from the first; the intercept leads."""
    design, white, m = problem.design, problem.whitening, problem.contrasts.shape[1]
    H = problem.hessian(point.losses)
    factors = inverse_cholesky(H) if white.rank else None
    if factors is None or EPS * np.abs(H).max() * np.sum(factors[1] ** 2) > _LARGEST_ERROR:
        return np.full((2, m, design.width), np.nan)
    roots = [factors[1], factors[1] * math.sqrt(design.total_weight / design.n_rows)]
    if design.weights_vary:
        roots[1] = _sandwich_root(problem, point, factors[1] @ factors[1].T)
    B, inverse = class_scores(problem.contrasts.T).T, InverseHessian.of(design, white)
    differences = np.tensordot(B[1:] - B[0], np.reshape(roots, (2, m, white.rank, -1)), (1, 1))
    errors = [[inverse.standard_errors(root) for root in kinds] for kinds in differences]
    return np.swapaxes(errors, 0, 1)[..., -design.width :]


def _sandwich_root(problem: GLMProblem, point: EvaluatedModel, inverse: Array) -> Array:
    """A root of H⁻¹(Σ gᵢgᵢᵀ)H⁻¹, where gᵢ is row i's gradient at the fit without it (HC3)."""
    basis, contrasts = problem.whitening.basis, problem.contrasts
    m, r = contrasts.shape[1], basis.shape[1]

    def of_part(part: Design) -> Array:
        at = point.losses(part)
        gradient = at.gradient @ contrasts

        def products(rows: slice) -> Array:
            Z, weight = part.block(rows) @ basis, part.weight[rows, None, None]
            variance = [
                (Z @ rest).reshape(-1, m, r) @ Z[..., None] for rest in np.split(inverse, m)
            ]
            leverage = weight * at.hessians(contrasts, rows) @ np.concatenate(variance, axis=2)
            left_out = np.linalg.solve((1 + 1e-12) * np.eye(m) - leverage, gradient[rows, :, None])
            return np.asarray(weight * left_out * left_out.swapaxes(1, 2))

        return whitened_gram(part, basis, contrasts, products)

    values, vectors = linalg.eigh(problem.design.over_parts(of_part))
    return np.asarray(inverse @ vectors * np.sqrt(np.maximum(values, 0.0)))


def logistic_summary(
    record: Mapping[str, Any], columns: Sequence[str], classes: Array, level: float, counts: bool
) -> Summary:
    """Wald tests for each class against the first, and the likelihood-ratio test of them all."""
    estimate, stderr = record["estimate"], record["stderr" if counts else "robust_stderr"]
    intercept = estimate.shape[1] > len(columns)
    names = ["(intercept)"] * intercept + list(columns)
    first, *others = map(str, classes.tolist())
    if len(others) > 1:
        names = [f"{label}: {name}" for label in others for name in names]
    subject = others[0] if len(others) == 1 else "each class"
    notes = [f"Coefficients are log-odds of {subject} against {first}."]
    unit = 1.0 if counts else record["mean_weight"]
    full, null = record["log_likelihood"] / unit, record["null_log_likelihood"] / unit
    figures = {"null_log_likelihood": null, "pseudo_r_squared": 1 - full / null}
    if record["weights_vary"] and not counts:
        notes.append(
            "The weights vary, so the standard errors are sandwich estimates (HC3), and there is "
            "no likelihood-ratio test. If they count repeated rows, pass weights='counts'."
        )
    elif intercept and (freedom := record["n_parameters"] - len(others)):
        ratio = max(2 * (full - null), 0.0)
        figures["likelihood_ratio"] = ratio
        figures["likelihood_ratio_p_value"] = float(special.chdtrc(freedom, ratio))
    if counts and record["weights_vary"] is not False:
        notes.append(
            "Any sample or class weight is taken as that many repeated rows. If it is not one, the "
            "standard errors may be far too small."
        )
    elif record["weights_vary"] is None:
        notes.append("These figures assume no weights, which the model's file does not record.")
    if np.isnan(stderr).any():
        notes.append(
            "A dash marks a coefficient that the data leaves open, as dependent columns do."
        )
    return Summary(
        "Logistic regression",
        names,
        estimate.ravel(),
        stderr.ravel(),
        level=level,
        n_rows=record["n_rows"] if counts else round(record["n_rows"] / unit),
        n_parameters=record["n_parameters"],
        log_likelihood=full,
        figures=figures,
        notes=notes,
    )
