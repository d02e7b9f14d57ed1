"""Contributions of the table's columns to a model's output, by the method that suits the model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from tightfit.auto.blend.estimator import BlendModel
from tightfit.auto.dataset import find_class, spelled
from tightfit.auto.explain.sampling import reference_rows, sampled_shapley, without_words
from tightfit.auto.explain.tree_shap import tree_shap
from tightfit.auto.search import OnProgress
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.diagnostics.verification import without_threshold
from tightfit.numerics.row_blocks import dense
from tightfit.tables.features.forms import CodedTable
from tightfit.tables.wording import quoted
from tightfit.trees.boosting.base import BoostedModel
from tightfit.trees.cart.estimator import CartModel
from tightfit.trees.ensembles.adaboost.estimator import AdaBoostClassifier
from tightfit.trees.ensembles.base import Ensemble
from tightfit.trees.nodes import Trees, join

_ROWS_PER_BLOCK, _EXPLAINED_ROWS, _VALUES_PER_BLOCK = 20_000, 2000, 20_000_000
# Changing an influential column moves the outputs by this share of their spread, or more.
_INFLUENTIAL = 0.1


def is_linear(model: Any) -> bool:
    """Whether the model's outputs are its features times `coef_`, plus `intercept_`."""
    if not hasattr(model, "coef_"):
        return False
    return not is_classifier(model) or hasattr(model, "decision_function")


def learn_reference(pipeline: Pipeline, table: CodedTable, held: Array, outputs: Array) -> Any:
    """What the record needs for explaining: typical rows, and a linear model's mean features."""
    found = {"reference": reference_rows(table[held], outputs)}
    if is_linear(without_threshold(pipeline[-1])):
        blocks = (table[rows] for rows in spans(len(table), _ROWS_PER_BLOCK))
        sums = sum(block.features(pipeline[0]._output_).sum(axis=0) for block in blocks)
        found["feature_means"] = np.ravel(sums) / len(table)
    return found


@dataclass(frozen=True)
class Explanation:
    """For each row, `baseline` and the `contributions` of the `columns` add up to its output."""

    columns: list[str]
    contributions: Array
    baseline: Array
    scale: str


class Explainer:
    """There is one output for a quantity or the second of two classes, and else one a class."""

    def __init__(self, pipeline: Pipeline) -> None:
        encoder = pipeline[0] if isinstance(pipeline, Pipeline) else None
        self._kept: dict[str, Any] = getattr(encoder, "record_", None) or {}
        if "reference" not in self._kept:
            raise ValueError(
                "This model holds no profile of its training rows, which an explanation starts "
                "from. Fit it again with 'tightfit fit', AutoClassifier or AutoRegressor."
            )
        self._encoder, self._predictor = pipeline[0], pipeline[-1]
        self._model = without_threshold(self._predictor)
        self.columns = self._encoder._coder.columns
        self._classes = getattr(self._model, "classes_", np.empty(0)).tolist()
        self.labels = spelled(self._classes, self._encoder.target_)
        self._has_trees = isinstance(self._model, BoostedModel | CartModel | Ensemble)
        self.exact = self._has_trees or is_linear(self._model)

    @property
    def method(self) -> str:
        """How the contributions are found, and whether that is exact."""
        if self.exact:
            return "exact, by TreeSHAP" if self._has_trees else "exact, from the coefficients"
        kind = "a blend" if isinstance(self._model, BlendModel) else type(self._model).__name__
        return f"approximate, from sampled orders of the columns, as the model is {kind}"

    @cached_property
    def _kind(self) -> str:
        model, two = self._model, len(self._classes) == 2
        if not hasattr(model, "predict_proba"):
            return "decision value"
        if is_linear(model) or isinstance(model, BoostedModel | BlendModel | AdaBoostClassifier):
            return "log-odds" if two else "softmax score"
        return "probability"

    def scale(self, place: int | None) -> str:
        """What a row adds up to, for the class at this place, or for None the predicted one."""
        if not self._classes:
            return f"the predicted {quoted(self._encoder.target_['name'])}"
        which = "the predicted class" if place is None else quoted(self.labels[place])
        return f"the {self._kind} of {which}"

    def place_of(self, label: Any = None) -> int | None:
        """That of a class. By default the positive one of two, and None for each row's own."""
        label = self._kept["positive"] if label is None else label
        return None if label is None else find_class(label, self._classes, self._encoder.target_)

    def explain(
        self, table: CodedTable, label: Any = None, show: OnProgress | None = None
    ) -> Explanation:
        """For the class `label`, or by default as in `place_of`."""
        place, parts, baselines = self.place_of(label), [], []
        size = _VALUES_PER_BLOCK // (len(self.columns) * max(1, len(self._classes)))
        for rows in spans(len(table), min(size, _EXPLAINED_ROWS)):
            if show is not None:
                show(rows.start, len(table), "rows explained")
            block = table[rows]
            own = np.full(len(block), place or 0)
            if place is None and self._classes:
                predicted = self._predictor.predict(block.features(self._encoder._output_))
                own = np.searchsorted(self._model.classes_, predicted)
            contributions, baseline = self.by_class(block)
            parts.append(contributions[np.arange(len(block)), :, own])
            baselines.append(baseline[own])
        found = np.concatenate(parts), np.concatenate(baselines)
        return Explanation(self.columns, *found, self.scale(place))

    def by_class(self, table: CodedTable) -> tuple[Array, Array]:
        """Contributions as rows × columns × classes, and each class's baseline."""
        if self.exact:
            output, coder = self._encoder._output_, table.coder
            X, players = table.features(output), coder.places(coder.form(output).sources)
            parts, baseline = (self._of_trees if self._has_trees else self._of_line)(X, players)
        else:
            parts, baseline = sampled_shapley(self._outputs, table, self._kept["reference"])
        if len(self._classes) == 2:
            first = (self._kind == "probability") - baseline
            return np.concatenate([-parts, parts], axis=2), np.append(first, baseline)
        return parts, baseline

    def is_influential(self, column: str, table: CodedTable) -> bool:
        """Whether typical rows' outputs move when this column is shuffled, or has these cells."""
        rows, random = self._kept["reference"], np.random.default_rng(0)
        own = np.array(table.coder.sources) == column
        if any(table.coder.pieces[j].get("terms") for j in np.flatnonzero(own)):
            return True
        donors = random.permutation(rows), table.matrix[random.integers(len(table), size=len(rows))]
        changed = np.vstack([rows, *(np.where(own, cells, rows) for cells in donors)])
        intact, *others = np.split(self._outputs(without_words(table, changed)), 3)
        moved = max(np.linalg.norm(other - intact) for other in others)
        return bool(moved > _INFLUENTIAL * np.linalg.norm(intact - intact.mean(axis=0)))

    def _outputs(self, table: CodedTable) -> Array:
        model, X = self._model, table.features(self._encoder._output_)
        if not self._classes:
            return np.asarray(model.predict(X), float)[:, None]
        if isinstance(model, BlendModel):
            scores = model._outputs(X)
            scores = scores - scores.mean(axis=1, keepdims=True)
            return np.asarray(2 * scores[:, 1:] if len(self._classes) == 2 else scores)
        if self._kind == "probability":
            return np.asarray(model.predict_proba(X)[:, int(len(self._classes) == 2) :])
        return np.asarray(model.decision_function(X).reshape(len(table), -1))

    def _of_line(self, X: Any, players: Array) -> tuple[Array, Array]:
        coef, means = np.atleast_2d(dense(self._model.coef_)), self._kept["feature_means"]
        shape, starts = (len(players), len(self.columns)), np.arange(len(players) + 1)
        by_column = (sparse.csr_array((own, players, starts), shape) for own in coef)
        parts = np.stack([dense(X @ terms) - means @ terms for terms in by_column], axis=2)
        return parts, coef @ means + np.ravel(self._model.intercept_)

    def _of_trees(self, X: Any, players: Array) -> tuple[Array, Array]:
        model = self._model
        X, start = model._rows(X), getattr(model, "baseline_", 0.0)
        found = [tree_shap(*one, X, players, getattr(model, "n_jobs", None)) for one in self._sums]
        parts, means = zip(*found, strict=True)
        return np.stack(parts, axis=2), start + np.array(means)

    @cached_property
    def _sums(self) -> list[tuple[Trees, Array, Array]]:
        """For each output, the trees that add up to it, and their nodes' covers and values."""
        model = self._model
        if isinstance(model, BoostedModel):
            trees, width, sums = Trees(**model.nodes_), model.n_trees_per_iteration_, []
            output = np.repeat(np.arange(trees.n_trees) % width, np.diff(trees.start))
            for k in range(width):
                # Every part has all the sets of categories, so `join` would copy them each time.
                parts = [trees.part(t, t + 1) for t in range(k, trees.n_trees, width)]
                own = join([one._replace(subsets=trees.subsets[:0]) for one in parts])
                own = own._replace(subsets=trees.subsets)
                sums.append((own, model.node_counts_[output == k], own.value[:, 0]))
            return sums
        trees, members = model._trees(), model if isinstance(model, Ensemble) else [model]
        cover, values = np.concatenate([one.nodes_["weight"] for one in members]), trees.value
        if isinstance(model, AdaBoostClassifier):
            values = model._voting_trees().value
            values = values[:, 1:] - values[:, :1] if len(self._classes) == 2 else values
        else:
            values = values[:, int(len(self._classes) == 2) :] / trees.n_trees
        return [(trees, cover, own) for own in values.T]
