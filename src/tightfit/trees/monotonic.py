"""Predictions that only rise, or only fall, with some columns."""

from typing import Any

import numpy as np

from tightfit.core.parameters import refuse
from tightfit.core.types import Array
from tightfit.trees.nodes import levels


def read_directions(model: Any) -> Array:
    """For each column 1 if the prediction may only rise with it, −1 if it may only fall, or 0."""
    wanted, width = vars(model).get("monotonic_cst"), model.n_features_in_
    if wanted is None:
        # X may have millions of columns.
        return np.broadcast_to(np.int8(0), width)
    if getattr(model, "n_outputs_", 1) > 1:
        raise ValueError("monotonic_cst is not supported with multiple outputs.")
    if model._classifies and len(model.classes_) > 2:
        raise ValueError("monotonic_cst is not supported for multiclass classification.")
    if isinstance(wanted, dict):
        names = list(getattr(model, "feature_names_in_", ()))
        if unknown := [name for name in wanted if name not in names]:
            raise ValueError(f"monotonic_cst names {unknown}, which are not column names of X.")
        wanted = [wanted.get(name, 0) for name in names] or [0] * width
    direction = np.asarray(wanted)
    if direction.shape != (width,) or not np.isin(direction, (-1, 0, 1)).all():
        refuse("monotonic_cst", f"-1, 0 or 1 for each of X's {width} columns", model.monotonic_cst)
    if model.is_categorical_ is not None and direction[model.is_categorical_].any():
        raise ValueError("monotonic_cst cannot constrain a categorical column, which has no order.")
    return direction.astype(np.int8)


def held_monotonic(values: Array, left: Array, sign: Array) -> Array:
    """One tree's values, held to either side of the midpoint at each split that has a `sign`."""
    low, high = np.full(len(values), -np.inf), np.full(len(values), np.inf)
    for nodes in levels(left):
        parents = nodes[left[nodes] > 0]
        falls, bound = sign[parents] < 0, sign[parents] != 0
        lower, upper = pair = left[parents] + np.array([falls, ~falls])
        low[pair], high[pair] = low[parents], high[parents]
        middle = (values[pair].clip(low[parents], high[parents]) / 2).sum(axis=0)
        high[lower[bound]] = low[upper[bound]] = middle[bound]
    return np.asarray(values.clip(low, high))
