"""What all audits of scikit-learn's models share: how a refutation is measured and worded.

An audit module has `audit(kind, model, X, y, sample_weight, tol) -> Certificate` and a
`DEFAULT_TOL`. It states the model's objective to a checker and hands the verdict to `with_excess`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate

DEFAULT_TOL = 1e-6
# A predicted value counts as changed if it moves by more than this share of y's standard deviation.
_VISIBLE_MOVE = 0.01


@dataclass(frozen=True)
class Changes:
    """How the better fit's predictions differ from the audited model's."""

    figures: Mapping[str, Any]
    sentence: str


def changed_labels(audited: Array, better: Array, weight: Array) -> Changes:
    """Compare two classifiers' predictions on the rows with a weight above zero."""
    changed = (np.asarray(audited) != np.asarray(better))[weight > 0]
    return Changes(_counts(changed), f"{_share(changed)} would change.")


def changed_values(audited: Array, better: Array, y: Array, weight: Array) -> Changes:
    """Compare two regressors' predictions on the rows with a weight above zero."""
    present = weight > 0
    audited, better, y = (
        np.asarray(values, dtype=np.float64).reshape(len(weight), -1)[present]
        for values in (audited, better, y)
    )
    mean = np.average(y, axis=0, weights=weight[present])
    spread = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weight[present]))
    moves = np.abs(better - audited)
    moves[np.isnan(moves)] = math.inf
    changed = np.asarray((moves > _VISIBLE_MOVE * spread).any(axis=1))
    return Changes(
        {**_counts(changed), "largest_change": float(moves.max())},
        f"{_share(changed)} would change by over {_VISIBLE_MOVE:.0%} of y's standard deviation; "
        f"the largest change is {moves.max():.3g}.",
    )


def with_excess(certificate: Certificate, compare: Callable[[], Changes]) -> Certificate:
    """The certificate, and if a better fit refutes it, by how much and what that would change.

    `compare` is called only then, and must speak of the fit that the checker was given as a hint.
    """
    details = certificate.details
    if certificate.status != "refuted" or "better" not in details or "claim" in details:
        return certificate
    assert certificate.primal is not None
    primal, better = certificate.primal, details["better"]
    excess = (primal - better) / abs(better) if better else math.inf
    # Against an optimum that is zero but for rounding, a ratio says nothing.
    size = f"at least {_percent(excess)}" if excess < 1e6 else f"{primal - better:.3g}"
    claim = f"the objective is {primal:.8g}, {size} above the optimum: {better:.8g} can be reached."
    if not math.isfinite(primal):
        claim = f"the parameters are not finite or break a constraint; {better:.8g} can be reached."
    elif gaps := details.get("gaps"):
        # One target in large units, or many sound parts, can dwarf the part that is refuted.
        worst = int(np.argmax(np.nan_to_num(gaps)))
        claim += f" Of its {len(gaps)} parts, number {worst} has the widest gap, {gaps[worst]:.2g}."
    changes = compare()
    claim += f" With that fit, {changes.sentence}"
    figures = {**details, "excess": excess, **changes.figures, "claim": claim}
    return replace(certificate, details=figures)


def adopt_columns(twin: Any, model: Any) -> Any:
    """Make our `twin` expect the columns that the audited `model` was fitted on."""
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(model, name):
            setattr(twin, name, getattr(model, name))
    return twin


def refuse_audit(model: Any, reason: str) -> NoReturn:
    """Refuse a model whose objective cannot be named."""
    raise ValueError(f"verify cannot audit this {type(model).__name__}: {reason}")


def _counts(changed: Array) -> dict[str, int]:
    return {"changed_predictions": int(changed.sum()), "rows": len(changed)}


def _share(changed: Array) -> str:
    return f"{changed.sum():,} of {len(changed):,} predictions"


def _percent(share: float) -> str:
    """Three digits, rounded down, so that "at least" stays true."""
    unit = 10.0 ** (math.floor(math.log10(100 * share)) - 2) if share > 0 else 1.0
    shown = math.floor(100 * share / unit) * unit
    return f"{shown:,.0f}%" if shown >= 100 else f"{shown:.3g}%"
