"""The limits on each boosted tree, as its parameters set them for one data set."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tightfit.core.parameters import refuse
from tightfit.core.types import Array

_UNLIMITED = 2**40
_DISTINCT_COLUMNS = {"no_interactions": 1, "pairwise": 2}


class TreeLimits(NamedTuple):
    """`max_distinct` counts a branch's columns, and 0 is no limit."""

    max_leaves: int
    max_depth: int
    min_count: int
    l2: float
    column_fraction: float
    direction: Array
    interactions: Array
    max_distinct: int


def read_limits(model: Any) -> TreeLimits:
    """For a model that has read its columns."""
    sizes = model.max_leaf_nodes, model.max_depth, model.min_samples_leaf
    max_leaves, max_depth, min_count = (int(min(size or _UNLIMITED, _UNLIMITED)) for size in sizes)
    l2, fraction = float(model.l2_regularization), float(model.max_features)
    groups = _interactions(model.interaction_cst, model.n_features_in_)
    return TreeLimits(max_leaves, max_depth, min_count, l2, fraction, _directions(model), *groups)


def _directions(model: Any) -> Array:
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


def _interactions(wanted: Any, width: int) -> tuple[Array, int]:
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
