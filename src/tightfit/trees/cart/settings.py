"""The parameters that trees and forests share, checked and resolved for one data set."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from tightfit.core.parameters import check_choice, check_integer, check_number, refuse

_IS_LOGARITHMIC = {
    True: {"gini": False, "entropy": True, "log_loss": True},
    False: {"squared_error": False, "friedman_mse": False, "poisson": True},
}
_UNLIMITED = 2**62


@dataclass(frozen=True)
class CartSettings:
    """How a tree is grown and pruned."""

    logarithmic: bool
    max_depth: int
    max_features: int
    max_leaves: int | None
    split_count: int
    leaf_count: int
    leaf_fraction: float
    least_decrease: float
    ccp_alpha: float


def read_settings(model: Any, classifying: bool, n_rows: float, n_columns: int) -> CartSettings:
    """The model's parameters, with shares of the rows or columns turned into counts."""
    if model.monotonic_cst is not None:
        allowed = "None (histogram gradient boosting takes monotonic constraints)"
        refuse("monotonic_cst", allowed, model.monotonic_cst)
    criteria = _IS_LOGARITHMIC[classifying]
    return CartSettings(
        logarithmic=criteria[check_choice("criterion", model.criterion, criteria)],
        max_depth=optional_count("max_depth", model.max_depth, 1) or _UNLIMITED,
        max_features=_features_per_node(model.max_features, n_columns),
        max_leaves=optional_count("max_leaf_nodes", model.max_leaf_nodes, 2),
        split_count=_rows("min_samples_split", model.min_samples_split, 2, n_rows),
        leaf_count=_rows("min_samples_leaf", model.min_samples_leaf, 1, n_rows),
        leaf_fraction=check_number(
            "min_weight_fraction_leaf", model.min_weight_fraction_leaf, at_least=0, at_most=0.5
        ),
        least_decrease=check_number(
            "min_impurity_decrease", model.min_impurity_decrease, at_least=0
        ),
        ccp_alpha=check_number("ccp_alpha", model.ccp_alpha, at_least=0),
    )


def optional_count(name: str, value: Any, at_least: int) -> int | None:
    """`value`, if it is None or a large enough integer."""
    return None if value is None else min(check_integer(name, value, at_least=at_least), _UNLIMITED)


def _rows(name: str, value: Any, at_least: int, n_rows: float) -> int:
    if isinstance(value, Integral):
        return check_integer(name, value, at_least=at_least)
    share = check_number(f"{name}, unless it is an integer,", value, above=0, at_most=1)
    return max(at_least, math.ceil(share * n_rows))


def _features_per_node(value: Any, n_columns: int) -> int:
    if value is None:
        return n_columns
    if isinstance(value, str):
        rule = check_choice("max_features", value, ("sqrt", "log2"))
        return max(1, int(math.sqrt(n_columns) if rule == "sqrt" else math.log2(n_columns)))
    if isinstance(value, Integral):
        return min(check_integer("max_features", value, at_least=1), n_columns)
    share = check_number("max_features, unless it is an integer,", value, above=0, at_most=1)
    return max(1, int(share * n_columns))
