"""A model's parameters in the form in which the trees' growth reads them."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

import numpy as np

from tightfit.core.parameters import refuse
from tightfit.core.types import Array
from tightfit.trees.binning import BYTE_BINS
from tightfit.trees.boosting.growth.state import PLAN
from tightfit.trees.boosting.problem import BINARY, MULTICLASS, POISSON, SQUARED, BoostingLoss

_DISTINCT_COLUMNS = {"no_interactions": 1, "pairwise": 2}
# The least Hessian in a leaf, as a share of a typical row's weight.
_MIN_HESSIAN = 1e-3


@dataclass(frozen=True)
class BoostingSettings:
    """The parameters of all boosted models. Where a model lacks one, the default has no effect.

    `max_features` is a share. A `first_order` tree is fitted to the gradient by least squares.
    """

    max_iter: int
    learning_rate: float
    subsample: float
    max_features: float
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    min_samples_split: int = 2
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    l2_regularization: float = 0.0
    max_bins: int = BYTE_BINS
    splitter: str = "best"
    interaction_cst: Any = None
    scoring: Any = "loss"
    first_order: bool = False

    @classmethod
    def of(cls, model: Any, **given: Any) -> Self:
        """The model's parameters of these names, but for those that are `given`."""
        names = {field.name for field in fields(cls)} & vars(model).keys()
        return cls(**{name: vars(model)[name] for name in names} | given)

    def plan(
        self, model: Any, loss: BoostingLoss, n_rows: int, lightest: float, mean: float
    ) -> Array:
        """One `PLAN` record, for training rows of this number and these weights."""
        min_count, max_depth = (
            int(min(size or n_rows, n_rows)) for size in (self.min_samples_leaf, self.max_depth)
        )
        most_leaves = min(n_rows // min_count, 2 ** min(max_depth, 62))
        n_leaves = int(min(self.max_leaf_nodes or most_leaves, most_leaves))
        # What one row typically adds to a Hessian, so that its limits have no unit.
        row_hessian = mean * (min(1.0, np.exp(model.baseline_[0])) if loss.kind == POISSON else 1)
        settings = {
            "kind": loss.kind,
            "parameter": loss.quantile,
            "unit": loss.unit,
            "first_order": self.first_order,
            "n_training": n_rows,
            "count_bits": n_rows.bit_length(),
            "max_leaves": n_leaves,
            "best_first": n_leaves < most_leaves,
            "max_depth": max_depth,
            "min_count": min_count,
            "min_split": min(max(2 * min_count, self.min_samples_split), n_rows + 1),
            "row_hessian": row_hessian,
            # Counted in the lightest rows, it is what it would be for repeated rows.
            "least_hessian": _MIN_HESSIAN * max(lightest / mean, 0.01) * row_hessian,
            "least_share": self.min_weight_fraction_leaf,
            "least_decrease": self.min_impurity_decrease,
            "limits_columns": self.interaction_cst is not None or self.max_features < 1,
            "random_cuts": self.splitter == "random",
            "row_fraction": self.subsample,
            "column_fraction": self.max_features,
            "learning_rate": self.learning_rate,
            "penalty": self.l2_regularization,
            "seed": model.seed_,
            "n_trees": model.n_iter_ * loss.n_outputs,
        }
        if isinstance(self.interaction_cst, str):
            settings["max_distinct"] = _DISTINCT_COLUMNS.get(self.interaction_cst, 0)
        plan = np.zeros(1, PLAN)
        for name, value in settings.items():
            plan[name] = value
        return plan

    def is_plain(self, loss: BoostingLoss) -> bool:
        """Whether it has no rare option or loss, so that less has to be compiled."""
        whole = self.subsample == self.max_features == 1 and self.interaction_cst is None
        return whole and self.splitter == "best" and loss.kind in (SQUARED, BINARY, MULTICLASS)

    def interactions(self, width: int, feature: Array) -> Array:
        """The groups of these columns that may meet in a branch, if any are named."""
        wanted = self.interaction_cst
        if wanted is None or (isinstance(wanted, str) and wanted in _DISTINCT_COLUMNS):
            return np.zeros((0, len(feature)), bool)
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
        return np.ascontiguousarray(groups[:, feature])
