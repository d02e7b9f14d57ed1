"""The columns that `tightfit predict` writes: predictions, and how sure they are."""

import math
from typing import Any

from sklearn.pipeline import Pipeline

from tightfit.auto.saved_model import SavedModel
from tightfit.core.types import Array, Data

Columns = dict[str, list[str]]


def answers(saved: SavedModel, X: Data, level: float) -> tuple[Columns, list[str]]:
    """`prediction`, with class probabilities or an interval where the model has them, and notes."""
    model = saved.model
    predictions = model.predict(X)
    columns = {"prediction": saved.spell(predictions)}
    if hasattr(model, "predict_proba"):
        labels, shares = saved.spell(model.classes_), model.predict_proba(X).T
        for label, share in zip(labels, shares, strict=True):
            columns[f"probability_{label}"] = _in_full(share)
    elif saved.errors:
        # A new error is as likely to fall into any of the gaps between those seen.
        rank = math.ceil(round(level * (len(saved.errors) + 1), 9))
        if rank > len(saved.errors):
            note = f"The model saw too few rows to give an interval at --level {level:g}."
            return columns, [note]
        width = saved.errors[rank - 1]
        columns.update(lower=_in_full(predictions - width), upper=_in_full(predictions + width))
    elif hasattr(own := _alone(model), "predict_interval"):
        lower, upper = own.predict_interval(X, level)
        columns.update(lower=_in_full(lower), upper=_in_full(upper))
    return columns, []


def _alone(model: Any) -> Any:
    return model[0] if isinstance(model, Pipeline) and len(model) == 1 else model


def _in_full(numbers: Array) -> list[str]:
    return list(map(str, numbers.tolist()))
