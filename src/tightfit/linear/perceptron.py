"""The perceptron estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets

from tightfit.core.certificate import Certificate
from tightfit.core.inputs import check_training_data, class_multipliers, encode_labels, find_classes
from tightfit.core.parameters import check_flag, check_integer, check_max_iter, check_number, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.base import LinearModel, present_rows
from tightfit.linear.perceptron_problem import Axes, SeparationProblem
from tightfit.linear.perceptron_solver import Rule, Run, pack, run_perceptron
from tightfit.numerics.design import Design

# The default limit is as many passes as visit this many entries, within the range below.
_DEFAULT_ENTRIES = 2 * 10**9
_FEWEST_PASSES, _MOST_PASSES = 100, 10_000


class Perceptron(ClassifierMixin, LinearModel):
    """The mistake-driven linear classifier. It runs until it separates the rows, and proves that.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to learn a bias.
    max_iter : int, optional
        The limit on passes over the rows; by default 10,000, falling to 100 for large data.
    tol : float, optional
        If given, stop once the loss of `n_iter_no_change` passes in a row has not fallen by this
        much. That can happen on rows that more passes would separate.
    shuffle : bool, default=True
        Whether each pass takes the rows in a new order, drawn from `random_state`.
    eta0 : float, default=1.0
        The step. From zero weights it only scales the result.
    rescale : "auto" or bool, default="auto"
        Whether the rule works on centred and scaled columns. "auto" starts afresh on those if half
        the default number of passes does not separate the columns as given.
    class_weight : dict or "balanced", optional
        Factors for the weights of each class's rows.
    warm_start : bool, default=False
        Whether `fit` starts from the last weights, if they have the same shape.
    penalty, early_stopping
        Only None and False are supported, so `alpha`, `l1_ratio` and `validation_fraction` have no
        effect.
    verbose : bool, default=0
        Whether to show progress on standard error.
    n_jobs : int, optional
        Threads, one class to each; by default every usable core.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_, mistakes_, rescaled_ : arrays with an entry for each row of `coef_`
        The bias; the mistakes made since the weights were zero; whether on rescaled columns.
    shift_, scale_ : arrays of shape (n_features,)
        Rescaled columns are (X − shift_) / scale_. `coef_` is always in the units of X.
    n_iter_ : int
        The most passes that a class took.
    t_ : float
        One more than the number of rows visited.
    certificate_ : Certificate
    """

    classes_: Array
    mistakes_: Array
    rescaled_: Array
    shift_: Array
    scale_: Array
    t_: float

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float | None = None,
        shuffle: bool = True,
        verbose: bool | int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: Any = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        rescale: str | bool = "auto",
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.eta0 = eta0
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.rescale = rescale

    def fit(
        self,
        X: Data,
        y: Data,
        coef_init: Data = None,
        intercept_init: Data = None,
        sample_weight: Data = None,
    ) -> Self:
        """Fit and certify. If the rows are not separated, keep the best weights seen, and warn."""
        rule, progress = self._rule(), Progress("Perceptron", self.verbose)
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=True)
        weight = self._weigh_classes(y, weight)
        classes = find_classes(y, weight)
        entries = X.nnz + X.shape[0] if sparse.issparse(X) else X.size
        usual = min(max(_DEFAULT_ENTRIES // entries, _FEWEST_PASSES), _MOST_PASSES)
        limit = check_max_iter(self.max_iter, usual)
        with thread_pool(self.n_jobs) as workers:
            problem = self._problem(X, y, weight, classes, workers)
            self._begin(problem, classes, coef_init, intercept_init, self.warm_start)
            first = min(limit, usual // 2) if self.rescale == "auto" else limit
            runs = self._advance(problem, rule, first, progress)
            passes = [run.passes for run in runs]
            if first < limit:
                for k, run in self._retry(problem, runs, rule, limit - first, progress).items():
                    passes[k] += run.passes
            certificate = self._check(problem)
        self.n_iter_ = max(passes)
        self.t_ = 1.0 + self.n_iter_ * len(problem.codes)
        progress.say(certificate)
        self._record(certificate, _advice(self.n_iter_, limit, any(run.stalled for run in runs)))
        return self

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """One pass over this batch. The first call needs `classes`, every label that may come.

        `certificate_` then speaks of this batch alone, and nothing warns.
        """
        rule, is_first = self._rule(), not hasattr(self, "classes_")
        if isinstance(self.class_weight, str):
            refuse("class_weight", "None or a dict in partial_fit", self.class_weight)
        classes = self._declared_classes(classes)
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=is_first)
        check_classification_targets(y)
        with thread_pool(self.n_jobs) as workers:
            problem = self._problem(X, y, self._weigh_classes(y, weight, classes), classes, workers)
            if is_first:
                self._begin(problem, classes, None, None, False)
            rule = replace(rule, seed=rule.seed + int(self.t_))
            self._advance(problem, rule, 1, Progress("Perceptron", self.verbose), keep_last=True)
            self.certificate_ = self._check(problem)
        self.n_iter_, self.t_ = 1, self.t_ + len(problem.codes)
        return self

    def decision_function(self, X: Data) -> Array:
        """Each class's score; for two classes, that of the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Data) -> Array:
        """The class with the highest score."""
        scores = self.decision_function(X)
        best = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=False)
        weight = self._weigh_classes(y, weight, self.classes_)
        with thread_pool(self.n_jobs) as workers:
            return self._check(self._problem(X, y, weight, self.classes_, workers))

    def _rule(self) -> Rule:
        """The checked parameters."""
        if self.penalty is not None:
            refuse("penalty", "None; LogisticRegression and SVC have penalties", self.penalty)
        if check_flag("early_stopping", self.early_stopping):
            refuse("early_stopping", "False, as the fit keeps the best weights seen", True)
        if not isinstance(self.rescale, bool | np.bool_) and self.rescale != "auto":
            refuse("rescale", "'auto', True or False", self.rescale)
        check_flag("warm_start", self.warm_start)
        rule = Rule(
            rate=check_number("eta0", self.eta0, above=0),
            shuffle=check_flag("shuffle", self.shuffle),
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            patience=check_integer("n_iter_no_change", self.n_iter_no_change, at_least=1),
        )
        if self.tol is None:
            return rule
        return replace(rule, tol=check_number("tol", self.tol, at_least=0))

    def _declared_classes(self, classes: Data) -> Array:
        if classes is None and not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        declared: Array = self.classes_ if classes is None else np.unique(classes)
        if not np.array_equal(declared, getattr(self, "classes_", declared)):
            refuse("classes", f"{self.classes_.tolist()}, as before", declared.tolist())
        if len(declared) < 2:
            refuse("classes", "more than one class", declared.tolist())
        return declared

    def _weigh_classes(self, y: Array, weight: Array, known: Array | None = None) -> Array:
        """The rows' weights with their classes' folded in. A batch may lack `known` classes."""
        if self.class_weight is None:
            return weight
        if not isinstance(self.class_weight, dict) and self.class_weight != "balanced":
            refuse("class_weight", "None, 'balanced' or a dict", self.class_weight)
        labels = np.unique(y) if known is None else np.union1d(y, known)
        codes = np.searchsorted(labels, y)
        weight = weight * class_multipliers(self.class_weight, labels, codes, weight)[codes]
        if not weight.any():
            raise ValueError("class_weight gives every row a weight of zero.")
        return weight

    def _problem(
        self, X: Matrix, y: Array, weight: Array, classes: Array, workers: Workers
    ) -> SeparationProblem:
        X, codes, weight = present_rows(X, encode_labels(y, classes, weight), weight)
        bias = check_flag("fit_intercept", self.fit_intercept)
        return SeparationProblem(X, codes, weight, workers, len(classes), bias)

    def _begin(
        self, problem: SeparationProblem, classes: Array, coef: Data, intercept: Data, warm: bool
    ) -> None:
        """Set the state that the rule starts from."""
        shape = len(problem.positives), problem.X.shape[1]
        if warm and coef is None and np.shape(getattr(self, "coef_", 0)) == shape:
            coef, intercept = self.coef_, self.intercept_ if intercept is None else intercept
        else:
            warm = False
        coef = _initial("coef_init", coef, shape)
        intercept = _initial("intercept_init", intercept, shape[:1]) * problem.bias
        self.classes_, self.coef_, self.intercept_, self.t_ = classes, coef, intercept, 1.0
        if not warm:
            design = Design(
                problem.X, problem.weight, problem.blocks.workers, intercept=problem.bias
            )
            self.shift_, self.scale_ = design.shift, design.scale
            self.mistakes_, self.rescaled_ = np.zeros(shape[0]), np.zeros(shape[0], dtype=bool)
        if not problem.bias:
            self.shift_ = np.zeros(shape[1])
        if self.rescale != "auto":
            self.rescaled_ = np.full(shape[0], self.rescale)

    def _axes(self) -> list[Axes]:
        """Each output's coordinates."""
        raw, rescaled = Axes.raw(len(self.scale_)), Axes(self.shift_, self.scale_)
        return [rescaled if flag else raw for flag in self.rescaled_]

    def _advance(
        self,
        problem: SeparationProblem,
        rule: Rule,
        passes: int,
        progress: Progress,
        keep_last: bool = False,
    ) -> list[Run]:
        """Carry every output on from its present weights."""
        axes, (coef, intercept) = self._axes(), self._parameters(len(problem.positives))
        runs: dict[int, Run] = {}
        for flag in np.unique(self.rescaled_):
            outputs = np.flatnonzero(self.rescaled_ == flag).tolist()
            starts = {k: axes[k].from_model(coef[k], intercept[k]) for k in outputs}
            runs |= _run(
                problem, axes[outputs[0]] if flag else None, starts, rule, passes, progress
            )
        coef = coef.copy()
        for k, run in runs.items():
            coef[k], intercept[k] = axes[k].to_model(run.last if keep_last else run.best)
        ordered = [runs[k] for k in sorted(runs)]
        self.coef_, self.intercept_ = coef, intercept
        self.mistakes_ = self.mistakes_ + [run.mistakes for run in ordered]
        return ordered

    def _retry(
        self,
        problem: SeparationProblem,
        runs: list[Run],
        rule: Rule,
        passes: int,
        progress: Progress,
    ) -> dict[int, Run]:
        """Start the unfinished outputs afresh on rescaled columns, and keep what is better."""
        axes, zero = Axes(self.shift_, self.scale_), np.zeros(len(self.scale_) + 1)
        starts = {k: zero for k, run in enumerate(runs) if run.errors and not run.stalled}
        retries = _run(problem, axes, starts, rule, passes, progress) if starts else {}
        for k, run in retries.items():
            if run.errors < runs[k].errors:
                self.coef_[k], self.intercept_[k] = axes.to_model(run.best)
                self.mistakes_[k], self.rescaled_[k] = run.mistakes, True
        return retries

    def _check(self, problem: SeparationProblem) -> Certificate:
        model = self._parameters(len(problem.positives))
        certificate = problem.check(model, self._axes(), self.mistakes_)
        if not (certificate.ok and self.rescaled_.any()):
            return certificate
        note = "Where rescaled_ is set, these figures are for centred and scaled columns."
        return replace(certificate, details={**certificate.details, "note": note})

    def _check_state(self) -> None:
        n_classes = len(self._require_array("classes_", (None,), "biufUSOMm"))
        if n_classes < 2:
            raise ValueError("classes_ must hold at least two classes")
        n_outputs, width = 1 if n_classes == 2 else n_classes, getattr(self, "n_features_in_", -1)
        self._require_array("coef_", (n_outputs, width))
        self._require_array("rescaled_", (n_outputs,), "b")
        for name in ("intercept_", "mistakes_"):
            self._require_array(name, (n_outputs,))
        for name in ("shift_", "scale_"):
            self._require_array(name, (width,))
        if not (self.scale_ > 0).all():
            raise ValueError("scale_ must be positive")
        check_number("t_", getattr(self, "t_", None), at_least=1, at_most=2.0**62)


def _run(
    problem: SeparationProblem,
    axes: Axes | None,
    starts: dict[int, Array],
    rule: Rule,
    passes: int,
    progress: Progress,
) -> dict[int, Run]:
    """Run these outputs side by side, on the columns as given or on a rescaled copy."""
    X, workers = problem.X, problem.blocks.workers
    if axes is not None and sparse.issparse(X):
        X = axes.rows(X)
    elif axes is not None:
        X = np.empty(X.shape, X.dtype)
        problem.blocks.map(lambda part: np.copyto(X[part], axes.rows(problem.X[part])))
    rows = pack(X, problem.bias)

    def run_one(k: int) -> Run:
        signed = np.where(problem.codes == problem.positives[k], problem.weight, -problem.weight)
        return run_perceptron(rows, signed, starts[k], rule, passes, workers, progress)

    return dict(zip(starts, workers.map(run_one, starts), strict=True))


def _initial(name: str, values: Data, shape: tuple[int, ...]) -> Array:
    if values is None:
        return np.zeros(shape)
    array = np.array(values, dtype=np.float64, ndmin=len(shape))
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers in the shape {shape}.")
    return array


def _advice(passes: int, limit: int, stalled: bool) -> str:
    if stalled:
        return f"tol stopped it after {passes:,} passes: set tol=None to go on."
    if passes < limit:
        return "Offsets are too large for float64 to hold the boundary: centre the columns."
    return (
        f"It kept the best weights of {passes:,} passes. Raise max_iter or, if the classes "
        "overlap, use LogisticRegression or SVC."
    )
