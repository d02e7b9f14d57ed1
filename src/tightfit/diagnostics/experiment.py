"""Refitting an estimator on many training sets, to see how its predictions vary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_consistent_length, get_tags
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from tightfit.core.data import draw_seeds
from tightfit.core.parameters import NON_NEGATIVE, check_choice, check_number, refuse
from tightfit.core.sparse import check_sparse
from tightfit.core.types import Array, Data


@dataclass(frozen=True)
class ObservedRows:
    """Rows, their targets with a column for each repeat, and the truth where it is known."""

    X: Data
    Y: Array
    truth: Array | None

    @classmethod
    def read(cls, X: Data, y: Data, truth: Any, repeated: bool, numeric: bool) -> Self:
        """Check the caller's data."""
        X, dtype = as_rows(X), np.float64 if numeric else None
        Y = check_array(np.asarray(y), ensure_2d=False, dtype=dtype, input_name="y")
        Y = Y.reshape(len(Y), -1)
        if repeated != (Y.shape[1] > 1):
            raise ValueError(
                f"y has the shape {np.shape(y)}. It takes one target; or, with repeated=True, two "
                "or more columns that hold repeated measurements of it."
            )
        if truth is not None:
            truth = np.asarray(truth(X) if callable(truth) else truth)
            truth = check_array(truth, ensure_2d=False, dtype=dtype, input_name="truth")
            truth = truth[:, 0] if truth.shape[1:] == (1,) else truth
            if numeric and truth.ndim > 1:
                raise ValueError(f"truth must give one value for each row; got {truth.shape}.")
        check_consistent_length(X, Y, truth)
        return cls(X, Y, truth)

    def take(self, rows: Array) -> Self:
        truth = None if self.truth is None else self.truth[rows]
        return type(self)(_by_position(self.X)[rows], self.Y[rows], truth)


class Experiment:
    """Draws training sets from the `data`. `classes` is None under the squared loss.

    Without `X_test` it chooses the `test` rows: all if it can simulate new targets, else a share.
    """

    def __init__(
        self,
        data: ObservedRows,
        X_test: Data,
        classes: Array | None,
        resample: str,
        noise_variance: float | None,
        test_size: float,
        seed: int,
    ) -> None:
        if noise_variance is not None:
            NON_NEGATIVE.check("noise_variance", noise_variance)
            if data.truth is None or classes is not None:
                raise ValueError("noise_variance needs truth, and the squared loss.")
        can_simulate = data.truth is not None and (classes is None or data.truth.ndim == 2)
        if check_choice("resample", resample, ("auto", "rows", "targets")) == "auto":
            resample = "targets" if can_simulate else "rows"
        if resample == "targets" and not can_simulate and data.Y.shape[1] == 1:
            raise ValueError("resample='targets' needs true values or probabilities, or repeats.")
        self.resample, self.simulated = resample, can_simulate and resample == "targets"
        self.classes, self._noise_variance, self._seed = classes, noise_variance, seed
        self._data, self.test, self._train = data, data, np.arange(n_rows := len(data.Y))
        if X_test is None and not self.simulated:
            n_test = round(n_rows * check_number("test_size", test_size, above=0, at_most=1))
            if not 2 <= n_test <= n_rows - 2:
                refuse("test_size", f"a share that leaves 2 of {n_rows} rows a side", test_size)
            order = np.random.default_rng(seed).permutation(n_rows)
            self._train, self.test = order[n_test:], data.take(order[:n_test])
        self._X_test = self.test.X if X_test is None else X_test

    def run(
        self, estimator: Any, measure: Callable[[Any, Data], Any], n_rounds: int, n_jobs: int | None
    ) -> list[Any]:
        """`measure(model, X_test)` of each refit. A `random_state` of None gets a new seed."""
        shape = self._data.X.shape
        if get_tags(estimator).input_tags.pairwise and shape[1:] != shape[:1]:
            raise ValueError(f"A precomputed X must be square; its shape is {shape}.")
        rounds = enumerate(draw_seeds(self._seed, n_rounds))
        return list(Parallel(n_jobs)(delayed(self._refit)(estimator, measure, *r) for r in rounds))

    def _refit(self, estimator: Any, measure: Callable[..., Any], number: int, seed: int) -> Any:
        unseeded = [key for key, own in named(estimator, "random_state").items() if own is None]
        model = clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
        random, rows, weights = np.random.default_rng([seed, 1]), self._train, {}
        if self.resample == "targets":
            y = self._fresh_targets(self._data.take(rows), number, random)
        else:
            rows = random.choice(rows, len(rows))
            # An estimator that holds rows out itself must not find their copies among the rest.
            if named(model, "cv", "alphas") or any(named(model, "early_stopping").values()):
                rows, counts = np.unique(rows, return_counts=True)
                weights = dict.fromkeys(_weight_parameters(model), counts)
            y = self._data.Y[rows, random.integers(self._data.Y.shape[1], size=len(rows))]
        X, X_test = self._data.take(rows).X, self._X_test
        if get_tags(model).input_tags.pairwise:
            X, X_test = _by_position(X)[:, rows], _by_position(X_test)[:, rows]
        try:
            model.fit(X, y, **weights)
        except ValueError as error:
            error.add_note(f"This was the resampled training set {number + 1}.")
            raise
        return measure(model, X_test)

    def _fresh_targets(self, train: ObservedRows, number: int, random: np.random.Generator) -> Any:
        truth, Y = train.truth, train.Y
        if truth is None or not self.simulated:
            return Y[:, number]
        if self.classes is not None:
            passed = truth.cumsum(axis=1)[:, :-1] <= random.random((len(Y), 1))
            return self.classes[passed.sum(axis=1)]
        if self._noise_variance is not None:
            return random.normal(truth, np.sqrt(self._noise_variance))
        # Each row keeps the size of its own noise, which may differ from row to row.
        observed = Y[np.arange(len(Y)), random.integers(Y.shape[1], size=len(Y))]
        return truth + random.choice([-1.0, 1.0], len(Y)) * (observed - truth)


def as_rows(X: Data, names: Any = None) -> Data:
    """X in a form whose rows can be drawn. A frame stays one, in the order of these `names`."""
    check_sparse(X)
    if names is not None and hasattr(X, "columns"):
        if set(X.columns) != set(names):
            raise ValueError(f"Expected the columns {list(names)}; got {list(X.columns)}.")
        return X[list(names)]
    return X.tocsr() if sparse.issparse(X) else X if hasattr(X, "shape") else np.asarray(X)


def classes_of(*samples: ObservedRows) -> Array:
    """The sorted labels of the samples, whose truth has to speak of the same ones."""
    classes: Array = unique_labels(*(sample.Y.ravel() for sample in samples))
    for truth in (sample.truth for sample in samples if sample.truth is not None):
        shares = truth.shape[1:] == classes.shape and truth.min() >= 0
        labels = truth.ndim == 1 and np.isin(truth, classes).all()
        if not (labels or (shares and np.allclose(truth.sum(axis=1), 1))):
            raise ValueError(f"truth must give one of {classes.tolist()}, or their probabilities.")
    return classes


def named(model: Any, *names: str) -> dict[str, Any]:
    """The parameters of these names, the model's own and those of its parts."""
    return {key: value for key, value in model.get_params().items() if key.split("__")[-1] in names}


def _weight_parameters(model: Any) -> list[str]:
    if isinstance(model, Pipeline):
        return [f"{model.steps[-1][0]}__{name}" for name in _weight_parameters(model[-1])]
    return ["sample_weight"] * has_fit_parameter(model, "sample_weight")


def _by_position(X: Data) -> Any:
    return getattr(X, "iloc", X)
