"""Random forests, and extremely randomised trees."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from tightfit.core.data import TrainingData, class_multipliers, draw_seeds
from tightfit.core.parameters import COUNT, FLAG, Rule, choice, integer, number
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.trees.base import MeanClassifier, MeanRegressor, MemberSequence
from tightfit.trees.binning import BYTE_BINS, canonical_order
from tightfit.trees.cart.estimator import CartModel, DecisionTreeClassifier, DecisionTreeRegressor
from tightfit.trees.cart.grower import CartGrower, bin_table, read_counts, row_codes
from tightfit.trees.cart.structure import paths
from tightfit.trees.forest.bootstrap import BaggedModel, Bootstrap, narrowed
from tightfit.trees.forest.builder import ForestBuilder
from tightfit.trees.forest.intervals import CALIBRATION_LAYOUT, calibrate, half_widths
from tightfit.trees.nodes import check_arrays
from tightfit.trees.predictor import Votes

# With `max_bins="auto"`, up to this many rows are split exactly.
_EXACT_ROWS = 10_000


@dataclass(kw_only=True, eq=False, repr=False)
class Forest(MemberSequence, BaggedModel, CartModel):
    """Trees on bootstrap samples, with columns drawn at each node.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_bins : "auto", int or None
        Split only between this many groups of a column's values. None splits exactly. "auto" is
        exact up to 10,000 rows, and 255 past that.
    oob_score : bool or callable
        Whether to insist on an out-of-bag score, which is computed whenever some rows are out of
        bag. A function of y and the predictions replaces the accuracy or R².
    class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None
        A factor on the weight of each class's rows. "balanced" makes all classes equally heavy, and
        "balanced_subsample" does so in each sample. Several columns of labels take a dict each.

    Attributes
    ----------
    estimators_ : list of trees
        The fitted trees. `forest[0]` is the first.
    estimator_ : tree
        An unfitted tree with the forest's criterion and limits.
    """

    n_estimators: int = field(default=100, kw_only=False)
    max_bins: Any = "auto"

    _member = "tree"
    # `estimators_` reports these.
    _prediction_parameters = tuple(
        one.name for one in fields(CartModel) if one.name not in ("max_bins", "random_state")
    )
    _parameter_rules: ClassVar = {
        "max_bins": integer(at_least=2) | choice("auto", None),
        "oob_score": FLAG | Rule("a function of y and the predictions", callable),
    }

    @property
    def estimator(self) -> Any:
        """The kind of tree that the forest grows."""
        kind = DecisionTreeClassifier if self._classifies else DecisionTreeRegressor
        return kind(splitter=self._splitter())

    @property
    def estimator_(self) -> Any:
        """An unfitted tree with the forest's criterion and limits."""
        self._fitted_trees()
        limits = {name: self._as_fitted(name) for name in self._prediction_parameters}
        return self.estimator.set_params(**limits)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted trees. They share the forest's arrays."""
        grown, template = self._fitted_trees(), self.estimator_
        template.max_features_ = read_counts(template._as_member_of(self), 1)[2]
        members = [template._as_member_of(self) for _ in range(grown.trees.n_trees)]
        for t, member in enumerate(members):
            member.nodes_ = grown.part(t, t + 1).to_state()
        for member, seed in zip(members[::-1], vars(self).get("_seeds_", [])[::-1], strict=False):
            member.random_state = seed
        return members

    def apply(self, X: Data) -> Array:
        """The number of each row's leaf in each tree."""
        return self._leaves(X)

    def decision_path(self, X: Data) -> tuple[Any, Array]:
        """The nodes that each row passes in all the trees, and where each tree's nodes start."""
        found, trees = self.apply(X), self._trees()
        marks = [paths(trees.part(t, t + 1).left, found[:, t]) for t in range(trees.n_trees)]
        return sparse.hstack(marks, format="csr"), np.array(trees.start)

    def oob_permutation_importance(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        n_repeats: int = 5,
        random_state: Any = None,
    ) -> Any:
        """How far the out-of-bag score falls when each column is shuffled.

        It needs the training rows, in any order. The result has `importances` (columns by repeats),
        `importances_mean` and `importances_std`.

        Parameters
        ----------
        n_repeats : int
            How often to shuffle each column.
        random_state : int, Generator, RandomState or None
            The seed of the shuffles.
        """
        seeds = draw_seeds(random_state, COUNT.check("n_repeats", n_repeats))
        trees = self._fitted_trees().trees
        data = self._training_data(X, y, sample_weight, reset=False)
        if data.fingerprint != self.fingerprint_:
            raise ValueError("Out-of-bag importances need the rows and weights that fit was given.")
        if not hasattr(self, "oob_score_"):
            raise ValueError("No row is out of bag. Use bootstrap=True, and more trees.")
        in_bag, falls = self._in_bag(data), np.zeros((self.n_features_in_, len(seeds)))

        def score(rows: Any) -> float:
            votes = self._votes(rows, in_bag)
            return self._measure(data, votes.mean, "out-of-bag", votes.voters > 0).value

        intact, X = score(data.X), data.X.copy()
        for j in np.unique(trees.feature[trees.left > 0]).tolist():
            falls[j] = [intact - score(rows) for rows in _shuffled(X, j, data.weight > 0, seeds)]
        mean, spread = falls.mean(axis=1), falls.std(axis=1)
        return Bunch(importances=falls, importances_mean=mean, importances_std=spread)

    def _add_members(
        self, data: TrainingData, n_kept: int, seeds: list[int], progress: Progress
    ) -> list[Array]:
        for name in ("oob_score", "max_samples"):
            if getattr(self, name) and not self.bootstrap:
                raise ValueError(f"{name} needs bootstrap=True.")
        builder, max_bins = ForestBuilder(self.n_estimators), self.max_bins
        if n_kept:
            builder.add(0, self._fitted_trees())
        if max_bins == "auto":
            max_bins = None if data.n_rows <= _EXACT_ROWS else BYTE_BINS
        with self._pool() as workers:
            bins, y, weight = bin_table(self, data, max_bins, workers), data.y, data.weight
            grower = CartGrower(self, bins, data, workers)
            if self.bootstrap:
                rows = canonical_order(row_codes(bins), y, weight)
                sampler = Bootstrap(rows, weight, self.max_samples)

            def add_tree(number: int) -> Array:
                sample = sampler.draw(seeds[number]) if self.bootstrap else weight
                times = narrowed(sample) if self.bootstrap else sample > 0
                if self.bootstrap and self._balances_each_sample():
                    sample = _balanced(sample, y)
                builder.add(bool(n_kept) + number, grower.grow(sample, seeds[number]))
                progress.update(f"tree {n_kept + number + 1} of {self.n_estimators}")
                return times

            drawn: list[Array] = workers.map(add_tree, range(len(seeds)))
        self.nodes_ = builder.result().to_state()
        self._seeds_ = (vars(self).get("_seeds_", []) if n_kept else []) + seeds
        return drawn

    def _balances_each_sample(self) -> bool:
        class_weight = getattr(self, "class_weight", None)
        return isinstance(class_weight, str) and class_weight == "balanced_subsample"

    def _for_class_weights(self) -> Any:
        if not self._balances_each_sample():
            return self
        return copy.copy(self).set_params(class_weight=None if self.bootstrap else "balanced")

    def _check_state(self) -> None:
        super()._check_state()
        self._check_bags(self._trees().n_trees)


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestClassifier(MeanClassifier, Forest):
    """The mean class shares of trees on bootstrap samples, with columns drawn at each node.

    It takes missing values and categories. The certificate is the out-of-bag accuracy.

    Attributes
    ----------
    oob_decision_function_ : ndarray of shape (n_rows, n_classes)
        Each training row's class probabilities from the members that did not draw it.

    Examples
    --------
    >>> from tightfit import RandomForestClassifier
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> model = RandomForestClassifier(random_state=0).fit(X, y)
    >>> model.predict([[10], [90]]).tolist()
    ['low', 'high']
    >>> model.oob_score_ > 0.95
    True
    """

    max_features: float | str | None = "sqrt"
    class_weight: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class _ForestRegressor(MeanRegressor, Forest):
    """A forest with prediction intervals.

    Attributes
    ----------
    oob_prediction_ : ndarray of shape (n_rows,)
        Each training row's prediction from the members that did not draw it.
    oob_calibration_ : dict of ndarray
        The out-of-bag errors that `predict_interval` uses.
    """

    criterion: str = "squared_error"
    max_features: float | str | None = 1.0

    def predict_interval(self, X: Data, level: float = 0.9) -> tuple[Array, Array]:
        """(lower, upper): bounds that hold the y of about a share `level` of new rows.

        They are wider where the trees disagree, and calibrated on the out-of-bag errors.

        Parameters
        ----------
        level : float
            The share of new rows to cover, between 0 and 1.
        """
        number(above=0, below=1).check("level", level)
        votes = self._votes(self._rows(X), None)
        if not hasattr(self, "oob_calibration_"):
            raise ValueError("predict_interval needs out-of-bag rows. Fit with bootstrap=True.")
        margin = half_widths(self.oob_calibration_, votes.spread, level)
        return self._as_given(votes.mean - margin), self._as_given(votes.mean + margin)

    def _keep_out_of_bag(self, data: TrainingData, votes: Votes, judged: Array) -> None:
        super()._keep_out_of_bag(data, votes, judged)
        figures = data.y, votes.mean, votes.spread, data.weight
        self.oob_calibration_ = calibrate(*(figure[judged] for figure in figures))

    def _check_state(self) -> None:
        super()._check_state()
        if hasattr(self, "oob_calibration_"):
            stored = self.oob_calibration_
            check_arrays(stored, "oob_calibration_", CALIBRATION_LAYOUT, targets=self.n_outputs_)
            if not len(stored["errors"]):
                raise ValueError("oob_calibration_ has no rows")


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestRegressor(_ForestRegressor):
    """The mean of regression trees on bootstrap samples, with columns drawn at each node.

    It takes missing values, categories and several targets. The certificate is the out-of-bag R².

    Examples
    --------
    >>> from tightfit import RandomForestRegressor
    >>> X, y = [[x] for x in range(100)], [0.0] * 50 + [5.0] * 50
    >>> model = RandomForestRegressor(random_state=0).fit(X, y)
    >>> model.predict([[10], [90]]).round(2).tolist()
    [0.0, 5.0]
    """


@dataclass(kw_only=True, eq=False, repr=False)
class _ExtraTrees(Forest):
    bootstrap: bool = False

    def _splitter(self) -> str:
        return "random"


@dataclass(kw_only=True, eq=False, repr=False)
class ExtraTreesClassifier(MeanClassifier, _ExtraTrees):
    """The mean class shares of trees whose nodes take the best of one random cut for each column.

    The certificate is the in-sample accuracy, or with `bootstrap` the out-of-bag one.

    Attributes
    ----------
    oob_decision_function_ : ndarray of shape (n_rows, n_classes)
        Each training row's class probabilities from the members that did not draw it.

    Examples
    --------
    >>> from tightfit import ExtraTreesClassifier
    >>> X, y = [[x] for x in range(100)], ["low"] * 50 + ["high"] * 50
    >>> model = ExtraTreesClassifier(random_state=0).fit(X, y)
    >>> model.predict([[10], [90]]).tolist()
    ['low', 'high']
    """

    max_features: float | str | None = "sqrt"
    class_weight: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class ExtraTreesRegressor(_ForestRegressor, _ExtraTrees):
    """The mean of regression trees whose nodes take the best of one random cut for each column.

    The certificate is the in-sample R², or with `bootstrap` the out-of-bag one.

    Examples
    --------
    >>> from tightfit import ExtraTreesRegressor
    >>> X, y = [[x] for x in range(100)], [0.0] * 50 + [5.0] * 50
    >>> model = ExtraTreesRegressor(random_state=0).fit(X, y)
    >>> model.predict([[10], [90]]).round(2).tolist()
    [0.0, 5.0]
    """

    bootstrap: bool = False


def _balanced(sample: Array, y: Array) -> Array:
    """The sample's weights, with the classes of each column of y made equally heavy."""
    columns, weight = y.reshape(len(y), -1).T, sample
    for codes in columns:
        factors = class_multipliers("balanced", np.arange(codes.max() + 1), codes, sample)
        weight = weight * factors[codes]
    return weight


def _shuffled(X: Matrix, column: int, present: Array, seeds: list[int]) -> Iterator[Matrix]:
    """X with one column shuffled among the `present` rows. Dense X is changed meanwhile."""
    given = np.array(dense(X[:, [column]]))
    for seed in seeds:
        values = given.copy()
        values[present] = np.random.default_rng(seed).permutation(given[present])
        if sparse.issparse(X):
            yield sparse.hstack(
                [X[:, :column], sparse.csr_array(values), X[:, column + 1 :]], "csr"
            )
        else:
            X[:, [column]] = values
            yield X
            X[:, [column]] = given
