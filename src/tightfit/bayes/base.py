"""What the classifiers by Bayes' rule share: priors, and posteriors from joint log-densities."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from tightfit.core.data import check_rows
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import refuse
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.moments import row_pieces
from tightfit.numerics.row_blocks import RowBlocks

# Gives a block of rows a score for each class.
Scorer = Callable[[Matrix], Array]


class BayesClassifier(ClassifierMixin, CertifiedEstimator):
    """A model of log P(class) + log p(x | class), up to a term that all classes share."""

    classes_: Array
    n_jobs: int | None
    _accepts_sparse = True

    def predict(self, X: Data) -> Array:
        """The most probable class of each row."""
        codes = self._scores(X, lambda scores: self._decidable(scores).argmax(axis=1))
        return np.asarray(self.classes_[codes])

    def predict_log_proba(self, X: Data) -> Array:
        """log P(class | x), with a column for each class."""
        return self._scores(X, self._log_posterior)

    def predict_proba(self, X: Data) -> Array:
        """P(class | x), with a column for each class."""
        return self._scores(X, lambda scores: np.exp(self._log_posterior(scores)))

    def _scorer(self) -> Scorer:
        raise NotImplementedError

    def _log_priors(self) -> Array:
        raise NotImplementedError

    def _scores(self, X: Data, finish: Callable[[Array], Array] = np.asarray) -> Array:
        X = check_rows(self, X, accept_sparse=self._accepts_sparse)
        with np.errstate(all="ignore"):
            scorer = self._scorer()
        return self._by_blocks(X, lambda block: finish(scorer(block)))

    def _by_blocks(self, X: Matrix, function: Scorer) -> Array:
        pieces = row_pieces(X, X.shape[0], full=False)
        with thread_pool(self.n_jobs) as workers:
            blocks = RowBlocks(X, workers)
            return np.concatenate(blocks.map(lambda rows: function(X[rows]), pieces))

    def _decidable(self, scores: Array) -> Array:
        """A row that is impossible in every class says nothing, and gets the priors."""
        if not np.isfinite(scores).all():
            scores[~(scores > -np.inf).any(axis=1)] = self._log_priors()
        return scores

    def _log_posterior(self, scores: Array) -> Array:
        scores = self._decidable(scores)
        top = scores.max(axis=1, keepdims=True)
        below = np.where(scores == top, 0.0, scores - top)
        return np.asarray(below - np.log(np.exp(below).sum(axis=1, keepdims=True)))

    def _parameter(self, name: str, shape: tuple[int | None, ...]) -> Array:
        """A fitted attribute as it is now, if it has the shape that the model needs."""
        return np.asarray(self._require_array(name, shape, "fiu"), dtype=np.float64)

    def _per_item(self, name: str, shapes: list[tuple[int | None, ...]]) -> list[Array]:
        """A fitted list of arrays, if they have these shapes."""
        arrays: Any = getattr(self, name, None)
        if not isinstance(arrays, list) or len(arrays) != len(shapes):
            raise ValueError(f"{name} must be a list of {len(shapes)} arrays")
        for array, shape in zip(arrays, shapes, strict=True):
            if not (isinstance(array, np.ndarray) and array.dtype.kind == "f"):
                raise ValueError(f"{name} must hold arrays of floats")
            if array.ndim != len(shape) or any(
                wanted not in (None, found)
                for wanted, found in zip(shape, array.shape, strict=True)
            ):
                raise ValueError(f"{name} has shape {array.shape}, where {shape} was expected")
        return arrays

    def _shape(self) -> tuple[int, int]:
        """The numbers of classes and of columns."""
        classes = self._require_array("classes_", (None,), "biufUSOMm")
        return len(classes), getattr(self, "n_features_in_", -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse
        return tags


def check_priors(name: str, given: Any, counts: Array) -> Array:
    """The given priors, which must be one number for each class; else the classes' shares."""
    if given is None:
        return np.asarray(counts / counts.sum())
    allowed = f"{len(counts)} numbers, one for each class, not negative and not all zero"
    try:
        priors = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        refuse(name, allowed, given)
    if priors.shape != counts.shape or not (priors.min() >= 0 and 0 < priors.sum() < np.inf):
        refuse(name, allowed, given)
    return priors


def log(values: Any) -> Array:
    """The logarithm, where that of zero is −∞ without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.log(values))
