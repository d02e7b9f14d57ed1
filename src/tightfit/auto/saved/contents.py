"""What any model file holds, in plain values."""

from itertools import combinations
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from tightfit.auto.dataset import spelled
from tightfit.auto.explain.contributions import is_linear
from tightfit.diagnostics.verification import without_threshold
from tightfit.numerics.row_blocks import dense
from tightfit.tables.encoder import TableEncoder

_RECORDED = (
    *("rows", "fingerprint", "metric", "score", "interval", "baseline", "scored_rows", "scores"),
    *("conditions", "best", "leaderboard", "positive", "costs", "threshold", "notes"),
)


def contents(model: Any) -> dict[str, Any]:
    """What `tightfit inspect MODEL --json` prints."""
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    encoder = steps[0] if isinstance(steps[0], TableEncoder) else None
    record, target = (getattr(encoder, name, None) or {} for name in ("record_", "target_"))
    keys, last = ("name", "kind", "used", "missing"), without_threshold(steps[-1])
    columns = [{key: one.get(key) for key in keys} for one in getattr(encoder, "columns_", ())]
    is_direct = len(steps) == 1 + (encoder is not None)
    certificate = getattr(steps[-1], "certificate_", None)
    return {
        "model": type(last).__name__,
        "target": target.get("name"),
        "task": target.get("task"),
        **{key: record[key] for key in _RECORDED if key in record},
        "columns": record.get("facts", columns),
        "coefficients": _coefficients(last, encoder) if is_direct and is_linear(last) else [],
        "certificate": certificate and certificate.to_dict(),
    }


def _coefficients(model: Any, encoder: TableEncoder | None) -> list[dict[str, Any]]:
    """For each output, as fitted to the features and per unit of the table's own columns."""
    coef = np.atleast_2d(dense(model.coef_)).astype(float)
    slopes, offsets = np.ones(coef.shape[1]), np.zeros(coef.shape[1])
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(coef.shape[1])])
    if encoder is not None:
        names = encoder.get_feature_names_out()
        if hasattr(form := encoder._coder.form(encoder._output_), "_lines"):
            _, places, slope, offset, *_ = form._lines
            slopes[places.astype(int)], offsets[places.astype(int)] = slope, offset
    classes = getattr(model, "classes_", np.empty(0)).tolist()
    labels = list(map(str, spelled(classes, getattr(encoder, "target_", None) or {})))
    if len(labels) == 2:
        labels = labels[1:]
    elif hasattr(model, "n_support_"):
        labels = [f"{first} against {second}" for first, second in combinations(labels, 2)]
    intercepts = np.broadcast_to(np.ravel(getattr(model, "intercept_", 0.0)), len(coef))
    return [
        {
            "class": labels[k] if len(labels) == len(coef) else None,
            "intercept": float(intercepts[k]),
            "intercept_per_unit": float(intercepts[k] - own @ offsets),
            "terms": [
                {"feature": str(name), "coefficient": value, "per_unit": value * slope}
                for name, value, slope in zip(names, own.tolist(), slopes.tolist(), strict=True)
            ],
        }
        for k, own in enumerate(coef)
    ]
