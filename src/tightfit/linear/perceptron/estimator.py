"""The perceptron estimator."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import sparse

from tightfit.core.data import TrainingData, draw_seed, read_training_data
from tightfit.core.parameters import (
    FLAG,
    MAX_ITER,
    POSITIVE,
    check_max_iter,
    check_number,
    choice,
    refuse,
)
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.base import LinearClassifier, SparsifiableModel, fit_work, initial_values
from tightfit.linear.perceptron.problem import RAW, Axes, SeparationProblem
from tightfit.linear.perceptron.solver import PerceptronRule, PerceptronRun
from tightfit.linear.sgd.base import SGDModel
from tightfit.linear.sgd.estimator import SGDClassifier
from tightfit.linear.summary import feature_names
from tightfit.numerics.design import Design
from tightfit.numerics.row_source import GivenRows, MemoryRows
from tightfit.proof.certificate import Certificate

if TYPE_CHECKING:
    import polars as pl

# The default limit is as many passes as visit this many entries, within the range below.
_DEFAULT_ENTRIES = 2 * 10**9
_FEWEST_PASSES, _MOST_PASSES = 100, 10_000
_DESCENT_ADVICE = (
    "A penalty or early stopping can leave rows wrong, even if a plane separates them."
)


@dataclass(eq=False, repr=False, kw_only=True)
class Perceptron(LinearClassifier, SparsifiableModel):
    """The mistake-driven linear classifier. It runs until it separates the rows, and proves that.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to learn an intercept.
    max_iter : int, optional
        The limit on passes over the rows. By default it is 10,000, falling to 100 for large data,
        and the fit stops early where the classes seem to overlap.
    tol : float, optional
        If given, the fit stops once its loss no longer falls by this much. That can happen on rows
        that more passes would separate.
    n_iter_no_change : int, default=5
        The passes to wait for such a fall, or for fewer errors where the classes overlap.
    shuffle : bool, default=True
        Whether each pass takes the rows in a new order.
    random_state : int, RandomState or Generator, default=0
        The seed of those orders.
    eta0 : float, default=1.0
        The size of a step. From zero weights it only scales the result.
    rescale : "auto" or bool, default="auto"
        Whether the rule works on centred and scaled columns. "auto" starts afresh on those if the
        columns as given are not separated in time.
    record_updates : bool, default=False
        Whether to keep `updates_`, the table of every step.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives all classes equal totals.
    warm_start : bool, default=False
        Whether `fit` starts from the last weights, if they have the same shape.
    penalty : "l2", "l1" or "elasticnet", optional
        With a penalty or `early_stopping`, the fit is that of `SGDClassifier(loss="perceptron",
        learning_rate="constant")`. It keeps the last weights, `max_iter` is 1,000 by default, a
        `tol` of None stands for 0.001, and `rescale=True` and `record_updates` are refused.
    alpha : float, default=0.0001
        The penalty's strength.
    l1_ratio : float, default=0.15
        The L1 term's share of "elasticnet".
    early_stopping : bool, default=False
        Whether to stop once the accuracy on held-out rows no longer rises.
    validation_fraction : float, default=0.1
        The share of the rows that is held out for that.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features)
        The coefficients of each class's score. Two classes share one row, which favours the second.
    intercept_ : ndarray of shape (n_classes,)
        The intercept of each row of `coef_`.
    mistakes_ : ndarray of shape (n_classes,)
        The mistakes made since each row of `coef_` was zero. They are not counted, and so are NaN,
        with a penalty or early stopping.
    updates_ : polars.DataFrame
        With `record_updates`, a row for each update of the last `fit` or `partial_fit`. It has the
        `epoch`, the `row` of X, its `label` of ±1, its `margin` (label times score) before the
        update, and the coefficients and `intercept` after it. With over two classes, `class` names
        the one that is set against the rest.
    rescaled_ : ndarray of bool
        Whether each row of `coef_` was learnt on rescaled columns. It is in the units of X anyway.
    shift_, scale_ : ndarray of shape (n_features,)
        The rescaled columns are (X − shift_) / scale_. If none were used, these are 0 and 1.
    n_iter_ : int
        The most passes that a class took.
    t_ : float
        One more than the number of rows visited.

    Examples
    --------
    >>> from tightfit import Perceptron
    >>> X, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
    >>> model = Perceptron(shuffle=False, record_updates=True).fit(X, y)
    >>> model.coef_.tolist(), model.intercept_.tolist()
    ([[1.0, 1.0]], [-3.0])
    >>> model.updates_["row"].to_list()
    [0, 2, 2, 2, 0, 2, 2]
    """

    penalty: str | None = None
    alpha: float = 0.0001
    l1_ratio: float = 0.15
    fit_intercept: bool = True
    max_iter: int | None = None
    tol: float | None = None
    shuffle: bool = True
    verbose: bool | int = 0
    eta0: float = 1.0
    n_jobs: int | None = None
    random_state: Any = 0
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    class_weight: Any = None
    warm_start: bool = False
    rescale: str | bool = "auto"
    record_updates: bool = False

    _certifies_to_tol = False
    _parameter_rules: ClassVar = {
        **SGDModel._parameter_rules,
        "max_iter": MAX_ITER,
        "record_updates": FLAG,
        "eta0": POSITIVE,
        "rescale": choice("auto") | FLAG,
    }
    _fitted_shapes: ClassVar = {
        "coef_": Shape("outputs", "features", or_sparse=True),
        "rescaled_": Shape("outputs", kinds="b"),
        **dict.fromkeys(["intercept_", "mistakes_"], Shape("outputs")),
        **dict.fromkeys(["shift_", "scale_"], Shape("features")),
    }

    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Fit and certify. If the rows are not separated, keep the best weights seen, and warn.

        Parameters
        ----------
        coef_init, intercept_init : array, optional
            The values that `coef_` and `intercept_` start from. By default they are zero.
        """
        data = read_training_data(self, X, y, sample_weight, reset=True)
        entries = data.X.nnz + len(data.y) if sparse.issparse(data.X) else data.X.size
        usual = min(max(_DEFAULT_ENTRIES // entries, _FEWEST_PASSES), _MOST_PASSES)
        limit = check_max_iter(self.max_iter, usual)
        first = min(limit, usual // 2) if self.rescale == "auto" else limit
        with thread_pool(self.n_jobs, fit_work(data) * (len(data.classes) - 1)) as workers:
            from_zero = coef_init is None and not self.warm_start
            rows = (GivenRows if from_zero else MemoryRows)(data, workers)
            problem = SeparationProblem(rows, self.fit_intercept)
            self._start(problem, coef_init, intercept_init, self.warm_start)
            if self.penalty or self.early_stopping:
                self._descend(problem, data, whole=True)
                self._record(self.certificate_, _DESCENT_ADVICE)
                return self
            rule = replace(self._rule(problem), watchful=self.max_iter in (None, -1))
            runs = rule.run(dict(enumerate(self._axes())), self.coef_, self.intercept_, first)
            retries = self._retry(rule, runs, first, limit)
            better = [k for k, run in retries.items() if run.errors < runs[k].errors]
            if rule.overlap and len(retries) == len(runs):
                # Scores are compared between classes, so all keep the same kind of columns.
                gain = sum(runs[k].errors - run.errors for k, run in retries.items())
                better = list(retries) if gain > 0 else []
            kept = runs | {k: retries[k] for k in better}
            self.mistakes_[better], self.rescaled_[better] = 0, True
            self._keep(problem, list(kept.values()), [run.best for run in kept.values()], data)
        passes = [run.passes + runs[k].passes for k, run in retries.items()]
        self.n_iter_ = max(passes + [run.passes for run in runs.values()])
        self.t_ = 1.0 + self.n_iter_ * rows.n_rows
        rule.progress.say(self.certificate_)
        stalled = any(run.stalled for run in runs.values())
        self._record(self.certificate_, _advice(self.n_iter_, limit, stalled, rule.overlap))
        return self

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """One pass over this batch. `certificate_` then speaks of it alone, and nothing warns.

        Parameters
        ----------
        classes : array, optional
            Every label that may ever come. The first call needs it.
        """
        if self.early_stopping:
            refuse("early_stopping", "False in partial_fit", self.early_stopping)
        is_first, classes = not hasattr(self, "classes_"), self._declared_classes(classes)
        data = read_training_data(self, X, y, sample_weight, reset=is_first, classes=classes)
        with thread_pool(self.n_jobs, fit_work(data)) as workers:
            problem = SeparationProblem(MemoryRows(data, workers), self.fit_intercept)
            if is_first:
                self._start(problem, None, None, False)
            self.coef_, self.intercept_ = start = self._parameters(len(problem.positives))
            if self.penalty:
                self._descend(problem, data, whole=False)
            else:
                rule = self._rule(problem, int(self.t_))
                runs = rule.run(dict(enumerate(self._axes())), *start, 1).values()
                self._keep(problem, list(runs), [run.last for run in runs], data)
                self.n_iter_, self.t_ = 1, self.t_ + data.n_rows
        self._seal()
        return self

    @property
    def updates_(self) -> "pl.DataFrame":
        """A row for each update, if the fit had `record_updates=True`."""
        import polars as pl

        if "_updates_" not in vars(self):
            raise AttributeError("updates_ is kept only by a fit with record_updates=True.")
        output, *counts, margin, intercept = self._updates_[:, :6].T
        labels = self.classes_[output.astype(np.intp)].tolist()
        columns: dict[str, Any] = {"class": labels} if len(self.classes_) > 2 else {}
        columns |= zip(("epoch", "row", "label"), np.array(counts, np.int64), strict=True)
        names = (f"coef_{name}" for name in feature_names(self))
        coef = dict(zip(names, self._updates_[:, 6:].T, strict=True))
        return pl.DataFrame({**columns, "margin": margin, **coef, "intercept": intercept})

    def __getattr__(self, name: str) -> Any:
        # Very wide data would pay more for keeping these than for its fit.
        if name in ("shift_", "scale_") and "coef_" in vars(self):
            return np.full(self.n_features_in_, float(name == "scale_"))
        return object.__getattribute__(self, name)

    def _descend(self, problem: SeparationProblem, data: TrainingData, *, whole: bool) -> None:
        """A `whole` fit or one pass by stochastic gradient descent, from the stored weights."""
        for name in ("rescale", "record_updates"):
            if getattr(self, name) not in ("auto", False):
                refuse(name, "False with a penalty or early stopping", getattr(self, name))
        shared = {k: v for k, v in vars(self).items() if k in SGDClassifier._parameter_names()}
        sgd = SGDClassifier("perceptron", learning_rate="constant", **shared)
        sgd.tol = SGDClassifier.tol if self.tol is None else self.tol
        sgd.max_iter, sgd.t_ = check_max_iter(self.max_iter, SGDClassifier.max_iter), self.t_
        theta, seed = np.column_stack([self.coef_, self.intercept_]), draw_seed(self.random_state)
        last = np.zeros_like(theta)
        self.n_iter_, self.t_ = sgd._descend(problem.rows, theta, last, seed, whole)
        self.rescaled_: Array = np.zeros(len(last), bool)
        self._keep(problem, [], [(row[:-1], row[-1]) for row in last], data)

    def _keep(
        self,
        problem: SeparationProblem,
        runs: list[PerceptronRun],
        models: list[Any],
        data: TrainingData,
    ) -> None:
        """Check a model for each output, and store it for all of X's columns."""
        (coef, self.intercept_) = map(np.array, zip(*models, strict=True))
        widen = problem.rows.columns.widen
        self.mistakes_: Array = self.mistakes_ + ([run.mistakes for run in runs] or math.nan)
        self.certificate_, self.coef_ = self._check(problem, (coef, self.intercept_)), widen(coef)
        if self.rescaled_.any():
            self.shift_: Array = widen(self.shift_)
            self.scale_: Array = widen(self.scale_, 1.0)
        else:
            for name in ("shift_", "scale_"):
                self.__dict__.pop(name, None)
        self.__dict__.pop("_updates_", None)
        if self.record_updates:
            tables = []
            for k, (steps, coefs) in enumerate(run.updates(self.n_features_in_) for run in runs):
                steps[:, 1] = np.flatnonzero(data.weight)[steps[:, 1].astype(np.intp)]
                tables.append(np.column_stack([np.full(len(steps), k), steps, widen(coefs)]))
            self._updates_: Array = np.concatenate(tables)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = read_training_data(self, X, y, sample_weight, reset=False)
        with thread_pool(self.n_jobs, fit_work(data)) as workers:
            return self._check(SeparationProblem(MemoryRows(data, workers), self.fit_intercept))

    def _check(
        self, problem: SeparationProblem, model: tuple[Array, Array] | None = None
    ) -> Certificate:
        coef, intercept = model or self._parameters(len(problem.positives))
        certificate = problem.check(coef, intercept, self._axes(), float(self.mistakes_.sum()))
        note = "Where rescaled_ is set, these figures are for centred and scaled columns."
        return certificate._with(note=note if certificate.ok and self.rescaled_.any() else "")

    def _rule(self, problem: SeparationProblem, rows_seen: int = 0) -> PerceptronRule:
        tol = -math.inf if self.tol is None else float(self.tol)
        settings = float(self.eta0), bool(self.shuffle), tol, int(self.n_iter_no_change)
        seed = draw_seed(self.random_state) + rows_seen
        progress = Progress("Perceptron", self.verbose)
        return PerceptronRule(problem, settings, seed, progress, self.record_updates)

    def _retry(
        self, rule: PerceptronRule, runs: dict[int, PerceptronRun], first: int, limit: int
    ) -> dict[int, PerceptronRun]:
        """Unfinished outputs start afresh on rescaled columns, if that could help."""
        left = [k for k, run in runs.items() if run.is_open and first < limit]
        if rule.overlap:
            left = list(runs) if left and not _has_plain_units(rule.problem.data.X) else []
        if left and not self.rescaled_.any():
            self._find_units(rule.problem)
        zero = np.zeros_like(self.coef_), np.zeros_like(self.intercept_)
        axes = dict.fromkeys(left, Axes(self.shift_, self.scale_)) if left else {}
        retries = rule.run(axes, *zero, limit - first)
        rule.settle(*((retries, limit - first) if retries else (runs, first)))
        return retries

    def _axes(self) -> list[Axes]:
        """Each output's coordinates."""
        rescaled = Axes(self.shift_, self.scale_) if self.rescaled_.any() else RAW
        return [rescaled if flag else RAW for flag in self.rescaled_]

    def _find_units(self, problem: SeparationProblem) -> None:
        data = problem.data
        design = Design(data.X, data.weight, problem.blocks.workers, intercept=problem.bias)
        self.shift_, self.scale_ = design.shift.copy(), design.scale.copy()

    def _start(self, problem: SeparationProblem, coef: Data, intercept: Data, warm: bool) -> None:
        """Set the state that the rule starts from, in fresh arrays."""
        data, shape = problem.data, (len(problem.positives), problem.data.X.shape[1])
        if not warm or coef is not None or np.shape(getattr(self, "coef_", 0)) != shape:
            self.mistakes_ = np.zeros(shape[0])
            self.rescaled_ = np.zeros(shape[0], dtype=bool)
        else:
            coef, intercept = self.coef_, self.intercept_ if intercept is None else intercept
            self.mistakes_, self.rescaled_ = self.mistakes_.copy(), self.rescaled_.copy()
        self.classes_, self.t_ = data.classes, 1.0
        self.coef_ = initial_values("coef_init", coef, shape)
        self.intercept_ = initial_values("intercept_init", intercept, shape[:1]) * problem.bias
        if self.rescaled_.any():
            self.shift_ = self.shift_ * problem.bias
        elif self.rescale != "auto" and self.rescale:
            self._find_units(problem)
        if self.rescale != "auto":
            self.rescaled_[:] = self.rescale

    def _check_state(self) -> None:
        self._require_array("coef_", self._stored_shape(), or_sparse=True)
        if "_updates_" in vars(self):
            outputs = self._require_array("_updates_", (None, 6 + self.n_features_in_))[:, 0]
            if not np.isin(outputs, np.arange(len(self.intercept_))).all():
                raise ValueError("_updates_ names a class that the model lacks")
        if not (self.scale_ > 0).all():
            raise ValueError("scale_ must be positive")
        check_number("t_", getattr(self, "t_", None), at_least=1, at_most=2.0**62)


def _has_plain_units(X: Matrix) -> bool:
    """Whether the columns are about the size of the bias's 1, as far as some of the rows tell."""
    if sparse.issparse(X):
        return bool(0.1 <= np.abs(X.data).max(initial=0.0) <= 10)
    sizes = np.abs(X[:: 1 + len(X) // 1000]).mean(axis=0)
    return bool(sizes.max() <= 2 and np.sort(sizes)[len(sizes) // 2] >= 0.1)


def _advice(passes: int, limit: int, stalled: bool, overlap: bool) -> str:
    if stalled:
        return f"tol stopped it after {passes:,} passes: set tol=None to go on."
    if overlap:
        return (
            f"The classes seem to overlap, so it kept the best weights of {passes:,} passes. "
            "Use LogisticRegression or SVC, or set max_iter to go on."
        )
    if passes < limit:
        return "Offsets are too large for float64 to hold the boundary: centre the columns."
    return (
        f"It kept the best weights of {passes:,} passes. Raise max_iter or, if the classes "
        "overlap, use LogisticRegression or SVC."
    )
