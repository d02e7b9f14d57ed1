"""What the estimators that choose a penalty by cross-validation share."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import (
    UNUSED,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from tightfit.core.data import TrainingData
from tightfit.core.parameters import NONE, Rule, refuse
from tightfit.core.types import Array, Data
from tightfit.numerics.row_source import GivenRows, MemoryRows

SCORING = NONE | Rule("a scorer or its name", lambda s: isinstance(s, str) or callable(s))


class CrossValidated(BaseEstimator):
    """An estimator with a splitter `cv`, to which its `fit` hands `groups`."""

    cv: Any
    # It is the splitter that asks for them.
    __metadata_request__fit = {"groups": UNUSED}  # noqa: RUF012

    def get_metadata_routing(self) -> MetadataRouter:
        """Tell scikit-learn's pipelines and searches that `groups` goes to the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if not hasattr(self.cv, "split"):
            return router
        return router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )


def require_splitter(cv: Any, groups: Data) -> None:
    """Default folds would put a group's rows on both sides, which flatters the score."""
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        refuse("cv", "a splitter that keeps the groups apart, such as GroupKFold()", cv)


def splits(data: TrainingData, cv: Any, groups: Data = None) -> Iterator[tuple[Array, Array]]:
    """The positions of each fold's training and test rows, if both sides have some weight."""
    require_splitter(cv, groups)
    splitter, count = check_cv(cv, data.y, classifier=data.classes is not None), 0
    for split in splitter.split(data.X, data.y, groups):
        train, test = (np.arange(len(data.y))[side] for side in split)
        if data.weight[train].any() and data.weight[test].any():
            count += 1
            yield train, test[data.weight[test] > 0]
    if not count:
        refuse("cv", "a source of splits with weight among both training and test rows", cv)


def folds(
    rows: GivenRows, cv: Any, groups: Data = None
) -> Iterator[tuple[MemoryRows, TrainingData]]:
    """The rows of each of the `splits`."""
    for train, test in splits(rows.given, cv, groups):
        yield MemoryRows(rows.given.select(train), rows.workers), rows.given.select(test)


def best_alphas(alphas: Array, scores: Array) -> tuple[Any, Any]:
    """The first best alpha and its score, or arrays of them if `scores` has a row per target."""
    if np.isnan(scores).all(axis=-1).any():
        raise ValueError("Every alpha's score is NaN, so none can be chosen.")
    ranked = np.fmax(scores, -np.inf)
    alpha, best = alphas[ranked.argmax(axis=-1)], ranked.max(axis=-1)
    return (alpha, best) if best.ndim else (float(alpha), float(best))


def each_of(name: str, given: Any, rule: Rule) -> Array:
    """A number or a list of them as an array, if each keeps the rule."""
    values = np.atleast_1d(np.asarray(given, dtype=object))
    if values.ndim != 1 or not len(values):
        refuse(name, "a number or a list of at least one", given)
    return np.array([rule.check(f"each of {name}", value) for value in values], np.float64)


def declines_weights(scorer: Any) -> bool:
    """Whether it was given `set_score_request(sample_weight=False)`."""
    request = getattr(get_routing_for_object(scorer), "score", None)
    return request is not None and request.requests.get("sample_weight") is False


def weighted(weight: Array, scorer: Any) -> dict[str, Array]:
    """A user's scorer need not take weights where there are none."""
    return {"sample_weight": weight} if (weight != 1).any() and not declines_weights(scorer) else {}
