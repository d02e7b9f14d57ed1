"""Random forests."""

import copy
import math
import threading
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, is_classifier
from sklearn.utils import Bunch

from tightfit.core.data import TrainingData, class_multipliers, draw_seeds
from tightfit.core.parameters import COUNT, FLAG, Rule, choice, integer, number
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.proof.estimate import effective_rows
from tightfit.trees.base import MeanClassifier, MeanRegressor
from tightfit.trees.binning import BYTE_BINS, BinnedColumns, canonical_order
from tightfit.trees.cart.estimator import CartModel, DecisionTreeClassifier, DecisionTreeRegressor
from tightfit.trees.cart.grower import CartGrower, bin_table, row_codes
from tightfit.trees.cart.structure import FittedTrees, paths
from tightfit.trees.forest.bootstrap import BaggedModel, Bootstrap, pack
from tightfit.trees.nodes import BY_CATEGORY, check_arrays
from tightfit.trees.predictor import Votes, leaves

# With `max_bins="auto"`, up to this many rows are split exactly.
_EXACT_ROWS = 10_000
_ROWS_IN_CACHE = 40_000
_PILOT_DEPTH = 14
# Room is made for this many times the nodes that the trees so far lead one to expect.
_HEADROOM = 1.25
_CALIBRATION_LAYOUT = {
    "floor": (np.float64, "targets"),
    "errors": (np.float64, "rows", "targets"),
    "ranks": (np.float64, "rows", "targets"),
}


@dataclass(kw_only=True, eq=False, repr=False)
class Forest(BaggedModel, CartModel):
    """Trees on bootstrap samples, with columns drawn at each node."""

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
    def estimator_(self) -> Any:
        """An unfitted tree with the forest's criterion and limits."""
        self._fitted_trees()
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        return kind(**{name: self._as_fitted(name) for name in self._prediction_parameters})

    @property
    def estimators_(self) -> list[Any]:
        """The fitted trees. They share the forest's arrays."""
        grown, template = self._fitted_trees(), self.estimator_
        members = [template._as_member_of(self) for _ in range(grown.trees.n_trees)]
        for t, member in enumerate(members):
            member.nodes_ = grown.part(t, t + 1).to_state()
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

        intact = score(data.X)
        for j in np.unique(trees.feature[trees.left > 0]).tolist():
            falls[j] = [intact - score(_shuffled(data.X, j, data.weight, s)) for s in seeds]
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
            original: Any = slice(None)
            if isinstance(bins, BinnedColumns) and len(y) >= _ROWS_IN_CACHE:
                order = self._cache_friendly_order(data, bins, workers)
                # From here on the rows are in that order, and X itself is not read.
                bins = bins._replace(codes=bins.codes.take(order, axis=1))
                y, weight, original = y[order], weight[order], np.argsort(order)
            grower = CartGrower(self, bins, replace(data, y=y, weight=weight), workers)
            sampler = Bootstrap(
                canonical_order(row_codes(bins), y, weight), weight, self.max_samples
            )

            def add_tree(number: int) -> Array:
                sample = sampler.draw(seeds[number]) if self.bootstrap else weight
                if self.bootstrap and self._balances_each_sample():
                    sample = sample * class_multipliers("balanced", self.classes_, y, sample)[y]
                builder.add(bool(n_kept) + number, grower.grow(sample, seeds[number]))
                progress.update(f"tree {n_kept + number + 1} of {self.n_estimators}")
                return pack((sample > 0)[original])

            drawn: list[Array] = workers.map(add_tree, range(len(seeds)))
        self.nodes_ = builder.result().to_state()
        return drawn

    def _cache_friendly_order(
        self, data: TrainingData, bins: BinnedColumns, workers: Workers
    ) -> Array:
        """Rows in the order of a pilot tree's leaves, so that a node's rows share cache lines."""
        shallow = copy.copy(self).set_params(max_depth=_PILOT_DEPTH)
        pilot = CartGrower(shallow, bins, data, workers).grow(data.weight, 0)
        return np.argsort(leaves(pilot.trees, data.X, workers)[:, 0], kind="stable")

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

    The parameters are scikit-learn's, with two more. The certificate is the out-of-bag accuracy.

    Parameters
    ----------
    categorical_features : "from_dtype", None, or a mask, positions or names
        The columns that are split by sets of values. By default a frame's categorical and text
        columns.
    max_bins : "auto", int or None
        Split only between this many groups of a column's values. None splits exactly. "auto" is
        exact up to 10,000 rows, and 255 past that.
    """

    max_features: float | str | None = "sqrt"
    class_weight: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestRegressor(MultiOutputMixin, MeanRegressor, Forest):
    """The mean of regression trees on bootstrap samples, with columns drawn at each node.

    It takes one target or several. `categorical_features` and `max_bins` are as in
    `RandomForestClassifier`. The certificate is the out-of-bag R².
    """

    criterion: str = "squared_error"
    max_features: float | str | None = 1.0

    def predict_interval(self, X: Data, level: float = 0.9) -> tuple[Array, Array]:
        """(lower, upper): bounds that hold the y of about a share `level` of new rows.

        They are wider where the trees disagree, and calibrated on the out-of-bag errors.
        """
        number(above=0, below=1).check("level", level)
        votes = self._votes(self._rows(X), None)
        if not hasattr(self, "oob_calibration_"):
            raise ValueError("predict_interval needs out-of-bag rows. Fit with bootstrap=True.")
        margin = _half_widths(self.oob_calibration_, votes.spread, level)
        return self._as_given(votes.mean - margin), self._as_given(votes.mean + margin)

    def _keep_out_of_bag(self, data: TrainingData, votes: Votes, judged: Array) -> None:
        super()._keep_out_of_bag(data, votes, judged)
        figures = data.y, votes.mean, votes.spread, data.weight
        self.oob_calibration_ = _calibrate(*(figure[judged] for figure in figures))

    def _check_state(self) -> None:
        super()._check_state()
        if hasattr(self, "oob_calibration_"):
            stored = self.oob_calibration_
            check_arrays(stored, "oob_calibration_", _CALIBRATION_LAYOUT, targets=self.n_outputs_)
            if not len(stored["errors"]):
                raise ValueError("oob_calibration_ has no rows")


def _calibrate(y: Array, mean: Array, spread: Array, weight: Array) -> dict[str, Array]:
    """Out-of-bag errors in units of the trees' spread, sorted, with their running weight.

    The floor under the spread keeps a row on which all trees agree from claiming certainty.
    """
    error, share = np.abs(y - mean), weight / weight.sum()
    floor = share @ error / 4
    scaled = np.divide(error, spread + floor, out=np.zeros_like(error), where=error > 0)
    order = scaled.argsort(axis=0)
    return {
        "floor": floor,
        "errors": np.take_along_axis(scaled, order, axis=0),
        "ranks": np.cumsum(share[order], axis=0) * effective_rows(weight),
    }


def _half_widths(calibration: dict[str, Array], spread: Array, level: float) -> Array:
    """The conformal rule: of n errors take that of rank ⌈(n + 1)·level⌉."""
    errors, ranks = calibration["errors"], calibration["ranks"]
    reached = ranks >= (ranks[-1] + 1) * level * (1 - 1e-9)
    if not reached[-1].all():
        raise ValueError(
            f"An interval at level {level:g} needs {math.ceil(level / (1 - level) * (1 - 1e-9)):,} "
            f"out-of-bag rows, and this forest has {ranks[-1, 0]:,.0f}."
        )
    multiple = errors[reached.argmax(axis=0), np.arange(errors.shape[1])]
    return np.asarray(multiple * (spread + calibration["floor"]))


class ForestBuilder:
    """Takes numbered parts from any thread, and stores them in the order of their numbers.

    Joining the trees at the end would hold the forest twice, and leave the other threads idle.
    """

    def __init__(self, n_trees: int) -> None:
        self._n_trees, self._start, self._next = n_trees, [0], 0
        self._waiting: dict[int, FittedTrees] = {}
        self._arrays: dict[str, Array] = {}
        self._subsets: list[Array] = []
        self._lock = threading.Lock()

    def add(self, number: int, part: FittedTrees) -> None:
        """Store the part now, or as soon as those before it have come."""
        with self._lock:
            self._waiting[number] = part
            while self._next in self._waiting:
                self._append(self._waiting.pop(self._next))
                self._next += 1

    def result(self) -> FittedTrees:
        """All the trees."""
        state = {name: array[: self._start[-1]] for name, array in self._arrays.items()}
        whole = {"start": np.array(self._start, np.int64), "subsets": np.concatenate(self._subsets)}
        return FittedTrees.from_state(state | whole)

    def _append(self, part: FittedTrees) -> None:
        state, first = part.to_state(), self._start[-1]
        self._start += (first + state.pop("start")[1:]).tolist()
        subsets, stop = state.pop("subsets"), self._start[-1]
        for name, array in state.items():
            stored = self._arrays.get(name, array[:0])
            if len(stored) < stop:
                size = int(_HEADROOM * stop * self._n_trees / (len(self._start) - 1))
                self._arrays[name] = np.empty((size, *array.shape[1:]), array.dtype)
                self._arrays[name][:first] = stored[:first]
            self._arrays[name][first:stop] = array
        if len(subsets):
            by_category = first + np.flatnonzero(part.trees.rule & BY_CATEGORY)
            self._arrays["threshold"][by_category] += sum(map(len, self._subsets))
        self._subsets.append(subsets)


def _shuffled(X: Matrix, column: int, weight: Array, seed: int) -> Any:
    """X with one column shuffled among the rows with a weight."""
    values, present = np.array(dense(X[:, [column]])), weight > 0
    values[present] = np.random.default_rng(seed).permutation(values[present])
    if not sparse.issparse(X):
        return _ReplacedColumn(X, column, values[:, 0])
    return sparse.hstack([X[:, :column], sparse.csr_array(values), X[:, column + 1 :]], "csr")


class _ReplacedColumn:
    """Dense X with other values in one column, read some rows at a time."""

    def __init__(self, X: Array, column: int, values: Array) -> None:
        self.shape, self._X, self._column, self._values = X.shape, X, column, values

    def __getitem__(self, rows: slice | Array) -> Array:
        block = np.array(self._X[rows])
        block[:, self._column] = self._values[rows]
        return block
