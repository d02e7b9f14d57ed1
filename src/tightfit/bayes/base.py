"""Bayes' rule: a fit from sums over each class, posteriors, and the action of least risk."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import bdtr
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array

from tightfit.bayes.scores import add_losses, best_classes, normalise
from tightfit.core.compile.arrays import read_only
from tightfit.core.data import TrainingData, check_matrix, check_rows, read_training_data
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import refuse
from tightfit.core.state import LABELS, Shape, Storable
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.moments import row_pieces
from tightfit.numerics.row_blocks import RowBlocks, row_span
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import LEAST_GAIN, describe

# Gives a block of rows a score for each class.
Scorer = Callable[[Matrix], Array]

# They pick the rows that are scored first, to show that a model is of some use.
_DRAWS = np.random.default_rng(0).random(1000)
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
    # Whether a NaN or an infinity always reaches the scores and fails a fit, which saves a pass.
    _shows_gaps: ClassVar[bool] = False

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify, forgetting any earlier rows."""
        # A row of weight zero reaches no sum.
        unchecked = self._shows_gaps and sample_weight is None
        options: dict[str, Any] = {
            "fewest_classes": self._fewest_classes,
            "ensure_all_finite": not unchecked,
        }
        data = read_training_data(self, X, y, sample_weight, reset=True, **options)
        try:
            return self._fit_rows(MemoryRows(data, Workers()))
        except ValueError:
            check_matrix(data.X, estimator=self)
            raise

    def predict(self, X: Data) -> Array:
        """The most probable class of each row."""
        codes = self._scores(X, self._best)
        return np.asarray(self.classes_.take(codes))

    def predict_log_proba(self, X: Data) -> Array:
        """log P(class | x), with a column for each class."""
        return self._scores(X, lambda scores: self._posterior(scores, logs=True)[0])

    def predict_proba(self, X: Data) -> Array:
        """P(class | x), with a column for each class."""
        return self._scores(X, lambda scores: self._posterior(scores, logs=False)[0])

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
        work = rows.n_rows * self.n_features_in_ * self._work_per_entry(fitting=True)
        with thread_pool(self.n_jobs, work) as workers, np.errstate(all="ignore"):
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
                sums, rows = np.zeros((3, len(priors))), row_span(part.X, block)
                codes, weight = read_only(part.y[block]), read_only(part.weight[block])
                add_losses(*self._posterior(scorer(rows), logs=False), codes, weight, sums)
                return sums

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

    def _scores(self, X: Data, finish: Scorer = np.asarray, scorer: Scorer | None = None) -> Array:
        rows = check_rows(self, X, ensure_all_finite=not self._shows_gaps)

        def of_block(block: Matrix) -> Array:
            scores = score(block)
            if self._shows_gaps and not np.isfinite(scores).all():
                check_matrix(block, estimator=self)
            return finish(scores)

        with np.errstate(all="ignore"):
            score = scorer or self._scorer()
            return self._by_blocks(rows, of_block)

    def _by_blocks(self, X: Matrix, function: Scorer) -> Array:
        pieces, work = row_pieces(X, X.shape[0], full=False), X.size * self._work_per_entry()
        with thread_pool(self.n_jobs, work * (X.shape[0] > 1)) as workers:
            if len(pieces) == 1:
                return function(X)
            blocks = RowBlocks(X, workers)
            return np.concatenate(blocks.map(lambda rows: function(X[rows]), pieces))

    def _work_per_entry(self, *, fitting: bool = False) -> int:
        return len(self.classes_)

    def _best(self, scores: Array) -> Array:
        best, log_priors = np.empty(len(scores), np.intp), np.array(self._log_priors(), np.float64)
        if log_priors.shape != scores.shape[1:]:
            raise ValueError("The model does not have a prior for each class.")
        best_classes(scores, log_priors, best)
        return best

    def _posterior(self, scores: Array, *, logs: bool) -> tuple[Array, Array]:
        """The probabilities, which overwrite the scores, and each row's most probable class."""
        best = self._best(scores)
        normalise(scores, best, logs)
        return scores, best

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
    # A row that is picked out costs several times as much as one in a pass over all.
    if (size := min(len(data.y) // 8, len(_DRAWS))) < 100:
        return False
    totals = np.bincount(data.y, data.weight, len(priors))
    ends = np.cumsum(data.weight * (priors / totals)[data.y])
    constant = (1 - LEAST_GAIN) * (1 - priors[totals > 0].max() / ends[-1])
    picks = np.searchsorted(ends[:-1], ends[-1] * _DRAWS[:size])
    # With wider indices, SciPy would convert those of all the rows.
    rows = data.X[picks.astype(np.min_scalar_type(-len(ends)))]
    errors = np.count_nonzero(scorer(rows).argmax(axis=1) != data.y[picks])
    return bool(bdtr(errors, size, constant) < 1e-9)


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

    Examples
    --------
    >>> from tightfit import bayes_decision
    >>> costs = [[0, 1], [10, 0]]  # missing class 1 costs ten times as much as a false alarm
    >>> bayes_decision([[0.95, 0.05], [0.8, 0.2]], costs).tolist()
    [0, 1]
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
