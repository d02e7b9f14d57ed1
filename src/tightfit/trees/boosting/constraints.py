"""The parameters that constrain a tree, as arrays."""

from numbers import Integral
from typing import Any

import numpy as np

from tightfit.core.parameters import refuse
from tightfit.core.types import Array

_DISTINCT_COLUMNS = {"no_interactions": 1, "pairwise": 2}


def directions(model: Any) -> Array:
    """For each column 1 if the score may only rise with it, −1 if it may only fall, else 0."""
    wanted, width = model.monotonic_cst, model.n_features_in_
    if wanted is None:
        return np.zeros(width, np.int64)
    if model.n_trees_per_iteration_ > 1:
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
    return direction.astype(np.int64)


def interactions(wanted: Any, width: int) -> tuple[Array, int]:
    """Groups of columns that may meet in a branch, or else a limit on a branch's columns."""
    if wanted is None or (isinstance(wanted, str) and wanted in _DISTINCT_COLUMNS):
        return np.zeros((0, width), bool), _DISTINCT_COLUMNS[wanted] if wanted else 0
    if not isinstance(wanted, list | tuple) or not all(
        isinstance(group, list | tuple | set | frozenset | range | np.ndarray)
        and all(isinstance(column, Integral) and column in range(width) for column in group)
        for group in wanted
    ):
        allowed = f"None, 'pairwise', 'no_interactions' or lists of positions below {width}"
        refuse("interaction_cst", allowed, wanted)
    groups = np.zeros((len(wanted) + 1, width), bool)
    for marks, group in zip(groups, wanted, strict=False):
        marks[[int(column) for column in group]] = True
    # The columns that are not named make one more group.
    groups[-1] = ~groups.any(axis=0)
    return groups, 0
