"""Boosting's parameters, checked and resolved for one data set."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from tightfit.core.parameters import check_choice, check_flag, check_integer, check_number, refuse
from tightfit.core.types import Array
from tightfit.trees.binning import BYTE_BINS
from tightfit.trees.boosting.grower import TreeLimits
from tightfit.trees.cart.settings import optional_count

_UNLIMITED = 2**40
_DISTINCT_COLUMNS = {"no_interactions": 1, "pairwise": 2}
_ROWS_TO_STOP_EARLY = 10_000


@dataclass(frozen=True)
class Schedule:
    """How the rounds run. `held_share` of the rows is set aside to stop early on."""

    learning_rate: float
    max_iter: int
    max_bins: int
    stops_early: bool
    held_share: float
    patience: int
    tol: float


def read_schedule(model: Any, n_rows: float, has_validation: bool) -> Schedule:
    """`n_rows` counts a whole weight as that many rows."""
    max_bins = check_integer("max_bins", model.max_bins, at_least=2)
    if max_bins > BYTE_BINS:
        refuse("max_bins", f"an integer from 2 to {BYTE_BINS}", max_bins)
    if isinstance(model.early_stopping, str):
        check_choice("early_stopping, unless it is True or False,", model.early_stopping, ["auto"])
        stops_early = has_validation or bool(n_rows > _ROWS_TO_STOP_EARLY)
    else:
        stops_early = check_flag("early_stopping", model.early_stopping)
    if has_validation and not stops_early:
        raise ValueError(
            "X_val and y_val are passed to fit while early_stopping is False. "
            "Set it to 'auto' or True."
        )
    return Schedule(
        learning_rate=check_number("learning_rate", model.learning_rate, above=0),
        max_iter=check_integer("max_iter", model.max_iter, at_least=1),
        max_bins=max_bins,
        stops_early=stops_early,
        held_share=_held_share(model, n_rows, stops_early and not has_validation),
        patience=check_integer("n_iter_no_change", model.n_iter_no_change, at_least=1),
        tol=check_number("tol", model.tol, at_least=0),
    )


def _held_share(model: Any, n_rows: float, needed: bool) -> float:
    wanted = model.validation_fraction
    if wanted is None:
        return 0.0
    if isinstance(wanted, Integral):
        share = check_integer("validation_fraction", wanted, at_least=1) / n_rows
    else:
        share = max(check_number("validation_fraction", wanted, above=0, at_most=1), 1 / n_rows)
    if needed and (1 - share) * n_rows < 1 - 1e-9:
        raise ValueError(
            f"validation_fraction={wanted!r} leaves nothing to train on, with n_samples={n_rows:g}."
        )
    return float(share) if needed else 0.0


def read_shape(model: Any, n_outputs: int) -> TreeLimits:
    """The limits on a tree, for a model that has read its columns."""
    interactions, max_distinct = _interactions(model.interaction_cst, model.n_features_in_)
    if isinstance(model.max_features, Integral):
        refuse("max_features", "a share of the columns, such as 0.5 or 1.0", model.max_features)
    min_count = check_integer("min_samples_leaf", model.min_samples_leaf, at_least=1)
    return TreeLimits(
        max_leaves=optional_count("max_leaf_nodes", model.max_leaf_nodes, 2) or _UNLIMITED,
        max_depth=optional_count("max_depth", model.max_depth, 1) or _UNLIMITED,
        min_count=min(min_count, _UNLIMITED),
        l2=check_number("l2_regularization", model.l2_regularization, at_least=0),
        column_fraction=check_number("max_features", model.max_features, above=0, at_most=1),
        direction=_directions(model, n_outputs),
        interactions=interactions,
        max_distinct=max_distinct,
    )


def _directions(model: Any, n_outputs: int) -> Array:
    wanted, width = model.monotonic_cst, model.n_features_in_
    if wanted is None:
        return np.zeros(width, np.int64)
    if n_outputs > 1:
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
