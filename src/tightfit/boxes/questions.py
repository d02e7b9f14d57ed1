"""`output_range` and `check_monotonic`: what a tree model is proven to do over a box of rows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from tightfit.boxes.box import RowBox
from tightfit.boxes.search import BoxSearch, TreeSums
from tightfit.core.parameters import choice, number
from tightfit.core.types import Array, Data
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS, TINY, sum_error
from tightfit.trees.base import MeanClassifier, MeanRegressor
from tightfit.trees.boosting.base import BoostedModel
from tightfit.trees.ensembles.adaboost.estimator import AdaBoostClassifier
from tightfit.trees.nodes import make_trees

_SECONDS = number(at_least=0, allow_inf=True)


@dataclass(frozen=True, eq=False)
class OutputRange:
    """What `output_range` has proven.

    Attributes
    ----------
    lower, upper : float
        No row in the box has an output outside these. They allow for the rounding of `predict`.
    lower_row, upper_row : array or Polars frame of one row
        The rows with the lowest and highest outputs that were found, as `predict` takes them.
    attained : (float, float)
        Those rows' outputs.
    finished : bool
        Whether the search ended, so that the rows attain the bounds but for rounding.
    target
        The class whose probability this is, or the position of a regressor's target.
    margin : OutputRange or None
        For a classifier, the same for that class's lead over its best rival: in probability for
        trees and forests, and in score for boosting. Where it is above 0 the class is predicted.
    """

    lower: float
    upper: float
    lower_row: Data
    upper_row: Data
    attained: tuple[float, float]
    finished: bool
    target: Any
    margin: "OutputRange | None" = None


class _Scores:
    """A model as sums of trees: one for each class or target, with a rising map to its output."""

    def __init__(self, model: Any) -> None:
        kinds = (MeanClassifier, MeanRegressor, BoostedModel, AdaBoostClassifier)
        ours = isinstance(model, kinds) and type(model).__module__.startswith("tightfit.")
        if ours:
            check_is_fitted(model)
        self.classes = getattr(model, "classes_", None)
        summed = ours and getattr(model, "_has_our_trees", lambda: True)()
        if not summed or isinstance(self.classes, list):
            raise TypeError(
                f"There is no proof over boxes for this {type(model).__name__}. It takes one of "
                "tightfit's trees, forests, bagged trees, AdaBoostClassifier, or gradient boosting "
                "with no init estimator. It takes one column of labels, and no Pipeline."
            )
        self.model, self.boosted = model, isinstance(model, BoostedModel)
        trees = model._voting_trees() if isinstance(model, AdaBoostClassifier) else model._trees()
        self.averaged = isinstance(model, MeanClassifier | MeanRegressor)
        self.trees, every = make_trees(**trees._asdict()), np.arange(trees.n_trees)
        # Each score as (its trees, its column of their values, its constant).
        self.scores = [(every, k, 0.0) for k in range(trees.value.shape[1])]
        if self.boosted:
            count = len(model.baseline_)
            self.scores = [(every[k::count], 0, b) for k, b in enumerate(model.baseline_)]
            if self.classes is not None and count == 1:
                self.scores.insert(0, (every[:0], 0, 0.0))
        # A score adds so many numbers, in `predict` and again here, and a lead takes two scores.
        largest = np.maximum.reduceat(np.abs(trees.value).max(axis=1), trees.start[:-1])
        size = max(largest[own].sum() + abs(base) for own, _, base in self.scores)
        n_terms = trees.n_trees + len(self.scores) + 8
        self.rounding = 2 * sum_error(n_terms) * (size + (not self.averaged))
        self.rounding *= not (self.averaged and trees.n_trees == 1)
        if not math.isfinite(self.rounding) or np.isnan(trees.threshold[trees.left > 0]).any():
            raise ValueError("The model's trees hold values that are not finite.")
        self.by_leads = self.classes is not None and not self.averaged

    def position(self, target: Any) -> int:
        known = list(range(len(self.scores))) if self.classes is None else self.classes.tolist()
        if target is None and len(known) <= 1 + (self.classes is not None):
            return len(known) - 1
        if target not in known:
            raise ValueError(f"target must be one of {known}; got {target!r}.")
        return known.index(target)

    def sums(self, k: int, leads: bool, side: int) -> TreeSums:
        """`side` times score k, or times the least of its leads; soft, that is its log-odds."""
        terms, base, (own, column, constant) = [], [], self.scores[k]
        rivals = self.scores[:k] + self.scores[k + 1 :] if leads else [(own[:0], -1, 0.0)]
        for g, (other, against, offset) in enumerate(rivals):
            pairs = [(own, column, -1), (other, -1, against)]
            for trees, *columns in [(own, column, against)] if other is own else pairs:
                terms.append(np.column_stack(np.broadcast_arrays(trees, g, *columns[::side])))
            base.append(side * (constant - offset))
        return TreeSums(np.vstack(terms).astype(np.int64), np.array(base, float), -float(side))

    def unscaled(self, total: float) -> float:
        return total / self.trees.n_trees if self.averaged else total

    def output(self, total: float) -> float:
        if self.boosted and len(self.scores) <= 2:
            with np.errstate(over="ignore"):
                return float(np.ravel(self.model._loss().predictions(np.array([[total]])))[-1])
        return float(expit(total)) if self.by_leads else self.unscaled(total)

    def predicted(self, rows: Data, k: int) -> Array:
        method = self.model.predict if self.classes is None else self.model.predict_proba
        return np.asarray(method(rows).reshape(len(rows), -1)[:, k])


def output_range(
    model: Any,
    low: Data = None,
    high: Data = None,
    *,
    target: Any = None,
    missing: Any = False,
    categories: Any = None,
    time_limit: float = 10.0,
) -> OutputRange:
    """Prove bounds on a tree model's prediction, or a class's probability, over a box of rows.

    Parameters
    ----------
    model : estimator
        One of tightfit's fitted trees, forests, bagged trees or boosted trees.
    low, high : row, number or dict by column, optional
        The ends of the box, both included. A column that a dict leaves out has no limit on that
        side. NaN in both means that the value is missing, and one category in both means that one.
    target : optional
        The class, or the position of a regressor's target. By default the second of two classes,
        or of more the one that is predicted in the middle of the box.
    missing : bool or list of columns, default=False
        The columns that may also be missing. A category that the fit did not see counts as that.
    categories : dict by column, optional
        The categories that a column may have; by default all that the fit saw.
    time_limit : float, default=10
        Seconds, after which the bounds are still valid, but may be loose.

    Returns
    -------
    OutputRange
        `lower` and `upper`, the rows that attain them, and the same for the class's `margin`.

    Examples
    --------
    >>> from tightfit import DecisionTreeRegressor, output_range
    >>> model = DecisionTreeRegressor().fit([[1], [2], [3], [4]], [10, 20, 30, 40])
    >>> found = output_range(model, low=[2], high=[3])
    >>> found.lower, found.upper
    (20.0, 30.0)
    """
    _SECONDS.check("time_limit", time_limit)
    scores = _Scores(model)
    box, count = RowBox(model, low, high, missing, categories), len(scores.scores)
    if target is None and scores.classes is not None and count > 2:
        target = model.predict(box.rows(box.point(box.limits)))[0]
    k = scores.position(target)

    def searches(leads: bool, soft: bool) -> list[BoxSearch]:
        goals = (scores.sums(k, leads, side)._replace(soft=soft) for side in (-1, 1))
        return [BoxSearch(scores.trees, goal, box) for goal in goals]

    def result(pair: list[BoxSearch], link: Callable[[float], float], error: float) -> OutputRange:
        lower, upper = link(-pair[0].bound - scores.rounding), link(pair[1].bound + scores.rounding)
        underflow = TINY * bool(error)
        return OutputRange(
            float(lower * (1 - math.copysign(error, lower)) - underflow),
            float(upper * (1 + math.copysign(error, upper)) + underflow),
            lower_row=box.rows(pair[0].found),
            upper_row=box.rows(pair[1].found),
            attained=(link(-pair[0].best), link(pair[1].best)),
            finished=all(search.finished for search in pair),
            target=k if scores.classes is None else scores.classes.tolist()[k],
        )

    own = margin = searches(scores.by_leads, scores.by_leads)
    if scores.classes is not None and count > 1 and (count > 2 or scores.averaged):
        margin = searches(True, False)
    deadline = time.monotonic() + time_limit  # compiling does not count
    while time.monotonic() < deadline and not all(one.finished for one in margin + own):
        for search in dict.fromkeys(margin + own):
            if not search.finished:
                search.dive(deadline)
    found = result(own, scores.output, (count + 8) * EPS * (not scores.averaged))
    seen = scores.predicted(box.rows(own[0].found, own[1].found), k)
    if not (found.lower <= seen.min() and seen.max() <= found.upper):
        raise TypeError(f"This {type(model).__name__} does not predict as its trees say.")
    if scores.classes is None or count == 1:
        return found
    lead = result(margin, scores.unscaled, 0.0)
    return replace(found, lower=max(found.lower, 0.0), upper=min(found.upper, 1.0), margin=lead)


def check_monotonic(
    model: Any,
    column: int | str,
    direction: str | None = None,
    *,
    low: Data = None,
    high: Data = None,
    target: Any = None,
    missing: Any = False,
    categories: Any = None,
    time_limit: float = 10.0,
) -> Certificate:
    """Prove that a tree model's output moves one way with a column, or find rows that refute it.

    Parameters
    ----------
    model : estimator
        As in `output_range`.
    column : int or str
        A numeric column's position or name.
    direction : "increasing" or "decreasing", optional
        What to prove: that the output never falls, or never rises. By default either will do.
    low, high, missing, categories
        The box, as in `output_range`. By default it holds all rows with no missing value.
    target : optional
        The class whose probability is meant, by default the second of two; or a regressor's target.
    time_limit : float, default=10
        Seconds, after which the result is undecided.

    Returns
    -------
    Certificate
        If certified, `details["direction"]` says which way. If refuted, `details["rows"]` has two
        rows that differ only in this column, and `details["outputs"]` their outputs. With no
        `direction` those show a fall, and `details["rising_rows"]` a rise.

    Examples
    --------
    >>> from tightfit import DecisionTreeRegressor, check_monotonic
    >>> model = DecisionTreeRegressor().fit([[1], [2], [3], [4]], [10, 20, 30, 40])
    >>> check_monotonic(model, 0, "increasing").status
    'certified'
    """
    _SECONDS.check("time_limit", time_limit)
    choice("increasing", "decreasing", None).check("direction", direction)
    scores = _Scores(model)
    box = RowBox(model, low, high, missing, categories)
    j, k = box.position(column), scores.position(target)
    if box.known[j] is not None or box.limits[j] > box.limits[box.width + j]:
        raise ValueError(f"Column {box.name(j)} has no order here: it is categorical or missing.")
    label = "" if scores.classes is None else f"probability of {scores.classes.tolist()[k]!r}"
    subject = f"the {label or 'prediction'}", f"as column {box.name(j)} rises"
    whole = low is None and high is None and not categories and missing is False
    where = "with no missing value" if whole else "of the box"
    BoxSearch(scores.trees, scores.sums(k, False, 1), box)  # compiling does not count
    examples, deadline = [], time.monotonic() + time_limit
    for way in [direction] if direction else ["increasing", "decreasing"]:
        side, verb = (1, "falls") if way == "increasing" else (-1, "rises")
        proven, rows = _find_drop(scores, box, j, k, side, deadline)
        if proven:
            claim = f"{f' never {verb} '.join(subject)}, in any row {where}, but for rounding."
            details = {"claim": claim, "direction": way}
            return Certificate(kind="bound", status="certified", value=0.0, details=details)
        examples.append((verb, rows))
    if any(rows is None for _, rows in examples):
        claim = "neither a proof nor rows that refute it were found. A smaller box may settle it."
        claim += " So may a higher time_limit." * (time.monotonic() >= deadline)
        return Certificate(
            kind="bound", status="undecided", value=math.nan, details={"claim": claim}
        )
    outputs = [tuple(scores.predicted(rows, k).tolist()) for _, rows in examples]
    moves = [
        f"{verb} from {a:.8g} by {abs(b - a):.3g}"
        for (verb, _), (a, b) in zip(examples, outputs, strict=True)
    ]
    shown = {"rows": examples[0][1], "outputs": outputs[0]}
    shown |= {} if direction else {"rising_rows": examples[1][1]}
    shown["claim"] = f"{subject[1]}, {subject[0]} {', and elsewhere '.join(moves)}."
    return Certificate(kind="bound", status="refuted", value=np.ptp(outputs[0]), details=shown)


def _find_drop(
    scores: _Scores, box: RowBox, j: int, k: int, side: int, deadline: float
) -> tuple[bool, Data]:
    """Whether `side` times the output never drops as column j rises, and two rows where it does.

    It can drop only at a threshold. A class's probability cannot if none of its leads does.
    """
    trees, sums, proven = scores.trees, scores.sums(k, scores.by_leads, side), True
    nodes = np.flatnonzero((trees.feature == j) & (trees.left > 0))
    owners, thresholds = np.searchsorted(trees.start, nodes, "right") - 1, trees.threshold[nodes]
    low, high = box.limits[j], box.limits[box.width + j]
    steps = np.unique(thresholds[(thresholds >= low) & (thresholds < high)]).tolist()
    for at, above in zip(steps, [*steps[1:], high], strict=False):
        terms = sums.terms[np.isin(sums.terms[:, 0], owners[thresholds == at])]
        # Only the row's own steps count towards rounding, or one wild leaf would hide any drop.
        goal = TreeSums(terms, 0 * sums.base, column=j, at=at, slack=sum_error(len(terms) - 1))
        search = BoxSearch(trees, goal, box, best=0.0)
        while not search.finished and search.found is None and time.monotonic() < deadline:
            search.dive(deadline)
        if search.found is not None:
            points = np.array([search.found] * 2)
            points[:, j] = at, min(above, max(at, 0) * 2 + 1)
            points[:, 2 * box.width + j] = 0
            if side * np.diff(scores.predicted(rows := box.rows(*points), k)).item() < 0:
                return False, rows
        proven = proven and search.finished and search.found is None
        if time.monotonic() >= deadline and (at != steps[-1] or not proven):
            return False, None
    return proven, None
