"""Bayes' rule: a fit from sums over each class, posteriors, and the action of least risk."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import bdtr
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array

from tightfit.core.data import TrainingData, check_rows, read_training_data
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import refuse
from tightfit.core.state import LABELS, Shape, Storable
from tightfit.core.threads import Workers, spans, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.moments import Moments, moments, row_pieces
from tightfit.numerics.row_blocks import RowBlocks
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import LEAST_GAIN, describe

# Gives a block of rows a score for each class.
Scorer = Callable[[Matrix], Array]

# Rows that are scored first, to show that a model is of some use.
_SAMPLE = 1000
# Wide enough for float32, and for probabilities that were printed to a few decimals.
_SUM_SLACK = 1e-3


class BayesClassifier(ClassifierMixin, CertifiedEstimator):
    """A model of log P(class) + log p(x | class), up to a term that all classes share."""

    classes_: Array
    n_jobs: int | None
    _fitted_shapes: ClassVar = {"classes_": Shape("classes", kinds=LABELS)}
    _fewest_classes: ClassVar[int]
    # What to do about a fit that is not certified.
    _advice: ClassVar[str]

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify, forgetting any earlier rows."""
        fewest = self._fewest_classes
        data = read_training_data(self, X, y, sample_weight, reset=True, fewest_classes=fewest)
        return self._fit_rows(MemoryRows(data, Workers()))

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

    def _summarise(self, rows: RowSource, workers: Workers) -> Any:
        """All that the estimates and their check need of the rows."""
        raise NotImplementedError

    def _estimate(self, summary: Any, workers: Workers) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _check(self, summary: Any, n_rows: int, tol: float | None, workers: Workers) -> Certificate:
        raise NotImplementedError

    def _objective(self) -> str:
        raise NotImplementedError

    def _fit_rows(self, rows: RowSource) -> Self:
        self.classes_ = rows.classes
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            summary = self._summarise(rows, workers)
            self._estimate(summary, workers)
            self._record(self._judge(summary, rows, None, workers), self._advice)
        return self

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = read_training_data(self, X, y, sample_weight, reset=False)
        return self._certify_rows(MemoryRows(data, Workers()), tol)

    def _certify_rows(self, rows: RowSource, tol: float | None) -> Certificate:
        self._check_shapes()
        self._check_state()
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            return self._judge(self._summarise(rows, workers), rows, tol, workers)

    def _judge(
        self, summary: Any, rows: RowSource, tol: float | None, workers: Workers
    ) -> Certificate:
        found = self._check(summary, rows.n_rows, tol, workers)
        no_better = self._is_no_better_than_constant(rows, workers)
        return describe(found, self._objective(), rows, no_better_than_constant=no_better)

    def _is_no_better_than_constant(self, rows: RowSource, workers: Workers) -> bool:
        """As `labels_are_no_better`, from sums. Each class weighs as much as its prior."""
        scorer, priors = self._scorer(), np.exp(self._log_priors())
        if isinstance(rows, MemoryRows) and _sample_beats_constant(scorer, priors, rows.data):
            return False
        threads = workers if rows.in_one_place else None

        def losses(part: TrainingData) -> Array:
            def of_block(block: slice) -> Array:
                P, y = np.exp(self._log_posterior(scorer(part.X[block]))), part.y[block]
                brier = 1 - 2 * P[np.arange(len(y)), y] + np.einsum("ij,ij->i", P, P)
                terms = part.weight[block] * [np.ones(len(y)), P.argmax(axis=1) != y, brier]
                return np.array([np.bincount(y, term, len(priors)) for term in terms])

            pieces = row_pieces(part.X, len(part.y), full=False)
            return RowBlocks(part.X, threads or Workers()).sum(of_block, pieces=pieces)

        sums = rows.sum(losses)
        present = sums[0] * priors > 0
        if np.count_nonzero(present) < 2:
            return False
        shares = priors[present] / priors[present].sum()
        reached = sums[1:, present] / sums[0, present] @ shares
        constant = np.array([1 - shares.max(), 1 - shares @ shares])
        return not (reached < (1 - LEAST_GAIN) * constant).any()

    def _scorer(self) -> Scorer:
        raise NotImplementedError

    def _log_priors(self) -> Array:
        raise NotImplementedError

    def _scores(self, X: Data, finish: Callable[[Array], Array] = np.asarray) -> Array:
        X = check_rows(self, X)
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

    def _check_arrays(self, name: str, shapes: list[tuple[int | None, ...]]) -> None:
        """Raise ValueError unless `name` is a list of float arrays with these shapes."""
        arrays = getattr(self, name, None)
        if not isinstance(arrays, list) or len(arrays) != len(shapes):
            raise ValueError(f"{name} must be a list of {len(shapes)} arrays")
        holder = Storable()
        for array, shape in zip(arrays, shapes, strict=True):
            setattr(holder, name, array)
            holder._require_array(name, shape)


def _sample_beats_constant(scorer: Scorer, priors: Array, data: TrainingData) -> bool:
    """Whether random rows show so few errors that no other sample would say otherwise."""
    if len(data.y) < 2 * _SAMPLE:
        return False
    totals = np.bincount(data.y, data.weight, len(priors))
    ends = np.cumsum(data.weight / totals[data.y] * priors[data.y])
    picks = np.searchsorted(ends[:-1], ends[-1] * np.random.default_rng(0).random(_SAMPLE))
    errors = np.count_nonzero(scorer(data.X[picks]).argmax(axis=1) != data.y[picks])
    constant = 1 - priors[totals > 0].max() / ends[-1]
    return bool(bdtr(errors, _SAMPLE, (1 - LEAST_GAIN) * constant) < 1e-9)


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


def class_rows(data: TrainingData) -> list[Array]:
    """The positions of each class's rows, none of which may have a weight of zero."""
    # NumPy sorts narrow integers by radix.
    order = np.argsort(data.y.astype(np.min_scalar_type(len(data.classes))), kind="stable")
    return np.split(order, np.cumsum(np.bincount(data.y, minlength=len(data.classes)))[:-1])


def class_moments(data: TrainingData, workers: Workers, *, full: bool) -> Iterator[Moments]:
    """The moments of each class in turn. Only a few classes' are held at once."""
    groups = class_rows(data)
    # A few classes share the threads block by block; many take a thread each.
    size = 2 * workers.count if len(groups) > 2 * workers.count else 1
    for part in spans(len(groups), size):
        yield from workers.map(
            lambda rows: moments(data.X, data.weight, rows, workers, full=full), groups[part]
        )


def bayes_decision(probabilities: Data, costs: Data) -> Array | int:
    """For each row, the action a with the least risk Σₖ probabilities[k]·costs[k, a].

    Parameters
    ----------
    probabilities : array of shape (n_rows, n_classes) or (n_classes,)
        Posterior probabilities, as from `predict_proba`.
    costs : array of shape (n_classes, n_actions)
        `costs[k, a]` is the cost of action a when the true class is k, laid out like a confusion
        matrix. There may be more actions than classes. An infinite cost forbids an action
        wherever that class is possible.

    Returns
    -------
    array of shape (n_rows,), or int for a single row
        Columns of `costs`. A tie goes to the first.
    """
    single = np.ndim(probabilities) == 1
    rows = np.asarray(probabilities)[None] if single else probabilities
    P = check_array(rows, dtype=np.float64, input_name="probabilities")
    C = check_array(costs, dtype=np.float64, ensure_all_finite=False, input_name="costs")
    if len(C) != P.shape[1]:
        raise ValueError(
            f"costs needs a row for each of the {P.shape[1]} classes and a column for each "
            f"action; its shape is {C.shape}."
        )
    if not (-np.inf < C).all():
        raise ValueError("costs must not hold NaN or minus infinity.")
    faulty = (P.min(axis=1) < 0) | (np.abs(P.sum(axis=1) - 1) > _SUM_SLACK)
    if faulty.any():
        raise ValueError(
            f"probabilities must not be negative, and must add up to 1 in each row; row "
            f"{faulty.argmax()} is {P[faulty.argmax()]}."
        )
    forbidden = np.isinf(C)
    risk = np.where(P @ forbidden > 0, np.inf, P @ np.where(forbidden, 0.0, C))
    if (stuck := np.isinf(risk).all(axis=1)).any():
        raise ValueError(f"Infinite costs forbid every action for row {stuck.argmax()}.")
    actions: Array = risk.argmin(axis=1)
    return int(actions[0]) if single else actions
