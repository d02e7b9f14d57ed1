"""The perceptron estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets

from tightfit.core.data import check_training_data, encode_labels, find_classes
from tightfit.core.parameters import check_flag, check_integer, check_max_iter, check_number, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.base import present_rows
from tightfit.linear.perceptron.problem import SeparationProblem
from tightfit.linear.perceptron.solver import Rule
from tightfit.linear.perceptron.weights import PerceptronWeights
from tightfit.proof.certificate import Certificate

# The default limit is as many passes as visit this many entries, within the range below.
_DEFAULT_ENTRIES = 2 * 10**9
_FEWEST_PASSES, _MOST_PASSES = 100, 10_000


class Perceptron(PerceptronWeights):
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

    def _problem(
        self, X: Matrix, y: Array, weight: Array, classes: Array, workers: Workers
    ) -> SeparationProblem:
        X, codes, weight = present_rows(X, encode_labels(y, classes, weight), weight)
        bias = check_flag("fit_intercept", self.fit_intercept)
        return SeparationProblem(X, codes, weight, workers, len(classes), bias)


def _advice(passes: int, limit: int, stalled: bool) -> str:
    if stalled:
        return f"tol stopped it after {passes:,} passes: set tol=None to go on."
    if passes < limit:
        return "Offsets are too large for float64 to hold the boundary: centre the columns."
    return (
        f"It kept the best weights of {passes:,} passes. Raise max_iter or, if the classes "
        "overlap, use LogisticRegression or SVC."
    )
