"""The training sets and test rows of a bias-variance experiment."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length, get_tags
from sklearn.utils.multiclass import check_classification_targets

from tightfit.core.parameters import check_choice, check_number, refuse
from tightfit.core.types import Array, Data
from tightfit.diagnostics.error_terms import Labels, Values


@dataclass(frozen=True)
class Sample:
    """Rows, their targets with a column for each repeat, and the truth where it is known.

    `positions` says which of the caller's rows these are.
    """

    X: Data
    Y: Array
    truth: Array | None
    positions: Array

    @classmethod
    def read(cls, X: Data, y: Data, truth: Any, repeated: bool, numeric: bool) -> "Sample":
        """Check the caller's data. Frames stay frames, since a Pipeline may need their names."""
        if sparse.issparse(X):
            X = X.tocsr()
        elif not hasattr(X, "shape"):
            X = np.asarray(X)
        dtype = np.float64 if numeric else None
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
            if truth.shape[1:] == (1,):
                truth = truth[:, 0]
            if numeric and truth.ndim > 1:
                raise ValueError(f"truth must give one value for each row; got {truth.shape}.")
        check_consistent_length(X, Y, truth)
        return cls(X, Y, truth, np.arange(len(Y)))

    def take(self, rows: Array) -> "Sample":
        truth = None if self.truth is None else self.truth[rows]
        return Sample(_by_position(self.X)[rows], self.Y[rows], truth, self.positions[rows])

    def values(self, noise_variance: float | None) -> Values:
        """What a regressor is measured against on these rows."""
        if self.truth is not None:
            if noise_variance is not None:
                return Values(self.truth, noise=np.full(len(self.Y), noise_variance))
            return Values(self.truth, noise=((self.Y - self.truth[:, None]) ** 2).mean(axis=1))
        if self.Y.shape[1] == 1:
            return Values(self.Y[:, 0])
        noise = self.Y.var(axis=1, ddof=1)
        return Values(self.Y.mean(axis=1), noise / self.Y.shape[1], noise)

    def labels(self, classes: Array) -> Labels:
        """What a classifier is measured against on these rows."""
        truth = self.truth
        if truth is not None and truth.ndim == 2:
            fits = truth.shape[1] == len(classes) and truth.min() >= 0
            if not (fits and np.allclose(truth.sum(axis=1), 1)):
                raise ValueError(f"truth must give a probability for each of {classes.tolist()}.")
            return Labels(classes, truth, truth.argmax(axis=1))
        seen = Labels(classes, (self.Y[:, :, None] == classes).mean(axis=1))
        if truth is None:
            return replace(seen, best=seen.chances.argmax(axis=1)) if self.Y.shape[1] > 1 else seen
        if not np.isin(truth, classes).all():
            raise ValueError(f"truth must give one of {classes.tolist()}, or their probabilities.")
        return replace(seen, best=np.searchsorted(classes, truth))


@dataclass(frozen=True)
class Experiment:
    """Draws training sets. `classes` is None under squared loss.

    `pairwise` means that X is a precomputed kernel or distance, with a column for each row.
    """

    train: Sample
    resample: str
    classes: Array | None
    noise_variance: float | None
    pairwise: bool

    def round(self, number: int, seed: int, X_test: Data) -> tuple[Data, Array, Data]:
        """X and y to fit in one round, and the test rows as that fit must see them."""
        random, (n_rows, repeats) = np.random.default_rng(seed), self.train.Y.shape
        if self.resample == "targets":
            drawn, y = self.train, self._fresh_targets(number, random)
        else:
            drawn = self.train.take(np.asarray(random.integers(n_rows, size=n_rows)))
            y = drawn.Y[np.arange(n_rows), random.integers(repeats, size=n_rows)]
        if not self.pairwise:
            return drawn.X, y, X_test
        X, X_test = (_by_position(rows)[:, drawn.positions] for rows in (drawn.X, X_test))
        return X, y, X_test

    def _fresh_targets(self, number: int, random: np.random.Generator) -> Array:
        truth, Y = self.train.truth, self.train.Y
        if not can_simulate(truth, self.classes):
            return Y[:, number].copy()
        assert truth is not None
        if self.classes is not None:
            passed = truth.cumsum(axis=1)[:, :-1] <= random.random((len(Y), 1))
            return np.asarray(self.classes[passed.sum(axis=1)])
        if self.noise_variance is not None:
            return np.asarray(random.normal(truth, np.sqrt(self.noise_variance)))
        # Each row keeps the size of its own noise, which may differ from row to row.
        observed = Y[np.arange(len(Y)), random.integers(Y.shape[1], size=len(Y))]
        return np.asarray(truth + random.choice([-1.0, 1.0], len(Y)) * (observed - truth))


def _by_position(X: Data) -> Any:
    return getattr(X, "iloc", X)


def can_simulate(truth: Array | None, classes: Array | None) -> bool:
    """Whether new targets can be drawn: from true values, or from true class probabilities."""
    return truth is not None and (classes is None or truth.ndim == 2)


def is_pairwise(estimator: Any, X: Data) -> bool:
    """Whether the estimator takes X as a precomputed kernel or distance."""
    if not get_tags(estimator).input_tags.pairwise:
        return False
    if np.shape(X)[1:] != np.shape(X)[:1]:
        raise ValueError(f"A precomputed X must be square; its shape is {np.shape(X)}.")
    return True


def classes_of(*samples: Sample | None) -> Array:
    """The sorted labels of all the samples."""
    labels = np.concatenate([sample.Y.ravel() for sample in samples if sample is not None])
    check_classification_targets(labels)
    return np.unique(labels)


def choose_scheme(resample: str, train: Sample, classes: Array | None) -> tuple[str, bool]:
    """What is resampled, and whether targets are simulated from the truth."""
    possible = can_simulate(train.truth, classes)
    if check_choice("resample", resample, ("auto", "rows", "targets")) == "auto":
        resample = "targets" if possible else "rows"
    if resample == "targets" and not possible and train.Y.shape[1] == 1:
        raise ValueError("resample='targets' needs true values or probabilities, or repeats.")
    return resample, possible and resample == "targets"


def hold_out(sample: Sample, share: float, random: Any) -> tuple[Sample, Sample]:
    """The training rows and the test rows, parted at random."""
    n_rows = len(sample.Y)
    n_test = round(n_rows * check_number("test_size", share, above=0, at_most=1))
    if not 2 <= n_test <= n_rows - 2:
        refuse("test_size", f"a share that leaves two of the {n_rows} rows on each side", share)
    order = random.permutation(n_rows)
    return sample.take(order[n_test:]), sample.take(order[:n_test])
