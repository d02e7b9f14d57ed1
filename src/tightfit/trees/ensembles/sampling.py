"""The rows and columns that each member of a bagged ensemble gets."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from tightfit.core.parameters import check_integer, check_number, refuse
from tightfit.core.types import Array
from tightfit.proof.estimate import are_counts
from tightfit.trees.cart.base import Rows
from tightfit.trees.forest.bootstrap import Bootstrap, draws_per_tree

_MOST_REDRAWS = 100


class Bag(NamedTuple):
    """How often each row was drawn, the weights to fit with, and the columns."""

    times: Array
    weight: Array
    features: Array


class BagSampler:
    """Deals bags. Rows are lined up by `codes`, so their order does not matter."""

    def __init__(self, model: Any, rows: Rows, codes: Array) -> None:
        self._rows, self._model, counts = rows, model, rows.counts()
        self._n_features = _features_per_member(model.max_features, rows.X.shape[1])
        self._needs_two_classes = is_classifier(model) and not model._has_our_trees()
        if model.bootstrap:
            n_draws = draws_per_tree(model.max_samples, counts)
            self._draw = Bootstrap(codes, rows.y, rows.weight, n_draws).draw
        else:
            self._draw = _Pasting(codes, rows, model.max_samples).draw

    def draw(self, seed: int) -> Bag:
        """The bag of this seed."""
        random, rows = np.random.default_rng([seed, 1]), self._rows
        width, replace = rows.X.shape[1], self._model.bootstrap_features
        features = np.sort(random.choice(width, self._n_features, replace=replace))
        times = self._draw(seed)
        # Most classifiers refuse a single class, which a rare class makes likely.
        for _ in range(_MOST_REDRAWS * self._needs_two_classes):
            if np.ptp(rows.y[times > 0]):
                break
            times = self._draw(int(random.integers(2**31 - 1)))
        drawn_by_weight = self._model.bootstrap or are_counts(rows.weight)
        return Bag(times, times if drawn_by_weight else times * rows.weight, features)


class _Pasting:
    """Draws without replacement. A row of whole weight k can be drawn k times."""

    def __init__(self, codes: Array, rows: Rows, max_samples: Any) -> None:
        self._counts = rows.counts()
        self._order = np.lexsort((rows.weight, *rows.y.reshape(len(rows.y), -1).T, *codes))
        self._ends = np.cumsum(self._counts[self._order])
        self._n_draws = self._total = int(self._ends[-1])
        if max_samples is not None:
            self._n_draws = draws_per_tree(max_samples, self._counts)
        if self._n_draws > self._total:
            refuse("max_samples", f"at most all {self._total} rows unless bootstrap", max_samples)

    def draw(self, seed: int) -> Array:
        if self._n_draws == self._total:
            return self._counts
        tickets = np.random.default_rng(seed).choice(self._total, self._n_draws, replace=False)
        drawn = self._order[np.searchsorted(self._ends, tickets, "right")]
        return np.bincount(drawn, minlength=len(self._counts)).astype(np.float64)


def _features_per_member(wanted: Any, width: int) -> int:
    if not isinstance(wanted, Integral):
        share = check_number("max_features, unless it is an integer,", wanted, above=0, at_most=1)
        return max(1, int(share * width))
    if check_integer("max_features", wanted, at_least=1) > width:
        refuse("max_features", f"at most the number of columns, n_features={width}", wanted)
    return int(wanted)
