"""Audits of scikit-learn's models, and how a refutation is measured and worded.

The model's twin states the problem, our solver supplies a hint, and the checker alone decides.
"""

import copy
import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from tightfit.core.data import check_weights, read_training_data
from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.diagnostics.twins import GLMS, LEAST_SQUARES, twin_of
from tightfit.numerics.row_source import MemoryRows
from tightfit.proof.certificate import Certificate

_TOL, _SVM_TOL = 1e-6, 1e-4
# LAPACK leaves residuals of up to about this share of y's spread in a perfect fit.
_PERFECT_FIT = 1e-12
# A predicted value counts as changed if it moves by more than this share of y's standard deviation.
_VISIBLE_MOVE = 0.01


def audit(
    kind: str, model: Any, X: Data, y: Data, sample_weight: Data, tol: float | None
) -> Certificate:
    """The certificate of a fitted model of scikit-learn's class `kind`."""
    twin, tol, best = twin_of(kind, model, X), tol or (_SVM_TOL if "SV" in kind else _TOL), None
    if kind.removesuffix("CV") in LEAST_SQUARES:
        found, best = _judge_squares(twin, X, y, sample_weight, tol)
        found = found._with(not_covered=["the choice of alpha"] * kind.endswith("CV"))
    elif kind.removesuffix("CV") in GLMS:
        data = read_training_data(twin, X, y, sample_weight, reset=False)
        with thread_pool(None) as workers:
            found, best = twin._examine(MemoryRows(data, workers), tol)
    else:
        found = twin._certify(X, y, sample_weight, tol)
    if found.status != "refuted":
        return found
    if kind == "PCA":
        return found._with(**_component_errors(twin, X))
    if "better" not in found.details or "claim" in found.details:
        return found

    y, weight, better = np.asarray(y), check_weights(sample_weight, len(y)), copy.copy(twin)
    if best is not None:
        better.coef_, better.intercept_ = best
    elif is_classifier(twin) and len(np.unique(y[weight > 0])) < len(twin.classes_):
        return found  # a fit on these rows would be of another shape
    else:
        # The solver is deterministic, so this is the fit that the checker saw.
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            better = clone(twin).set_params(tol=tol / 4).fit(X, y, sample_weight)
    return _with_excess(found, *_changes(twin, better, X, y, weight))


def _judge_squares(
    twin: Any, X: Data, y: Data, weight: Data, tol: float
) -> tuple[Certificate, Any]:
    """The certificate, and the coefficients and intercept of the best fit that was found."""
    with twin._rows(X, y, weight, reset=False) as rows:
        whole, moments = twin._unpenalised(rows), rows.y_moments
        fit = twin._judge(whole, tol)
        # Our solver polishes a perfect fit to the last bit, which is no case against another's.
        squares = moments.weight * np.where(moments.varies, moments.variance, moments.mean**2)
        floors = np.minimum(_PERFECT_FIT**2 * squares, whole.floor_limit) * whole.unit
        bounds = [
            replace(part, floor=max(part.floor, floor))
            for part, floor in zip(fit.bounds, floors, strict=True)
        ]
        return twin._certificate(rows, whole, replace(fit, bounds=bounds), tol), fit.model


def _changes(audited: Any, better: Any, X: Data, y: Array, weight: Array) -> tuple[Any, str]:
    """Figures and words for how the predictions differ, on the rows with a weight above zero."""
    with np.errstate(all="ignore"):
        answers = audited.predict(X), better.predict(X), y
    before, after, y = (np.reshape(one, (len(y), -1))[weight > 0] for one in answers)
    changed, figures, size = (before != after).any(axis=1), dict[str, Any](), ""
    if not is_classifier(audited):
        mean = np.average(y.astype(float), axis=0, weights=weight[weight > 0])
        spread = np.sqrt(np.average((y.astype(float) - mean) ** 2, 0, weight[weight > 0]))
        moves = np.abs(after.astype(float) - before)
        moves[np.isnan(moves)] = math.inf
        changed = (moves > _VISIBLE_MOVE * spread).any(axis=1)
        figures["largest_change"] = float(moves.max())
        size = f" by over {_VISIBLE_MOVE:.0%} of y's standard deviation"
        size += f"; the largest change is {moves.max():.3g}"
    figures = {"changed_predictions": int(changed.sum()), "rows": len(changed), **figures}
    return figures, f"{changed.sum():,} of {len(changed):,} predictions would change{size}."


def _with_excess(found: Certificate, figures: dict[str, Any], changes: str) -> Certificate:
    """A refutation that says by how much the better fit is better, and what it would change."""
    assert found.primal is not None
    primal, better = found.primal, found.details["better"]
    excess = (primal - better) / abs(better) if better else math.inf
    # Against an optimum that is zero but for rounding, a ratio says nothing.
    size = f"at least {_percent(excess)}" if excess < 1e6 else f"{primal - better:.3g}"
    claim = f"the objective is {primal:.8g}, {size} above the optimum: {better:.8g} can be reached."
    if not math.isfinite(primal):
        claim = f"the parameters are not finite or break a constraint; {better:.8g} can be reached."
    elif gaps := found.details.get("gaps"):
        # One target in large units, or many sound parts, can dwarf the part that is refuted.
        worst = int(np.argmax(np.nan_to_num(gaps)))
        claim += f" Of its {len(gaps)} parts, number {worst} has the widest gap, {gaps[worst]:.2g}."
    claim += f" With that fit, {changes}"
    return replace(found, details={**found.details, "excess": excess, **figures, "claim": claim})


def _percent(share: float) -> str:
    """Three digits, rounded down, so that "at least" stays true."""
    unit = 10.0 ** (math.floor(math.log10(100 * share)) - 2) if share > 0 else 1.0
    shown = math.floor(100 * share / unit) * unit
    return f"{shown:,.0f}%" if shown >= 100 else f"{shown:.3g}%"


def _component_errors(audited: Any, X: Data) -> dict[str, Any]:
    """How far a refuted PCA is from the right one, where that can be told."""
    claimed, components = audited.explained_variance_, audited.components_
    if not (np.isfinite(components.sum() + claimed.sum()) and 0 < len(claimed) <= np.shape(X)[0]):
        return {}
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        better = clone(audited).fit(X)
    if not better.certificate_.ok:
        return {}
    true, basis = better.explained_variance_, np.linalg.qr(components.T)[0]
    worst = int(np.argmax(np.abs(claimed - true) / np.where(true > 0, true, np.inf)))
    outside = basis - better.components_.T @ (better.components_ @ basis)
    degrees = float(np.degrees(np.arcsin(np.linalg.norm(outside, 2).clip(max=1))))
    note = f"Component {worst} claims a variance of {claimed[worst]:.8g}; it is {true[worst]:.8g}."
    if better.certificate_.details["tied"] or len(true) == len(basis):
        return {"variances": true, "note": note}
    note += f" The subspace is {degrees:.3g}° from the right one."
    return {"variances": true, "degrees": degrees, "note": note}
