"""The logistic regression estimator."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import find_classes
from tightfit.core.estimator import warn
from tightfit.core.parameters import (
    check_flag,
    check_integer,
    check_max_iter,
    check_tol,
)
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.least_squares.problem import Model
from tightfit.linear.logistic_base import MAX_ITER, LogisticModel
from tightfit.linear.logistic_descent_solver import full_batches, mini_batches, solve_by_descent
from tightfit.linear.logistic_inference import is_record, likelihood_record, logistic_summary
from tightfit.linear.logistic_iterate import Solution
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.linear.logistic_solver import solve_logistic
from tightfit.linear.summary import Summary, column_names
from tightfit.numerics.history import History
from tightfit.numerics.whitening import WIDEST_DIRECT


class LogisticRegression(LogisticModel):
    """Binary or multinomial logistic regression: minimises C·Σ log-loss + penalty, and proves it.

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None, optional
        The older way to choose the penalty. "l2" and "l1" override `l1_ratio`; None means `C=inf`.
    C : float, default=1.0
        The inverse of the penalty's strength. With `inf` the objective is Σ log-loss, which has no
        optimum if classes are separable; the fit then says so.
    l1_ratio : float, default=0.0
        ρ in the penalty ρ‖w‖₁ + (1 − ρ)‖w‖²/2. Above 0, coefficients can be exactly zero.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    class_weight : dict or "balanced", optional
        Factors for the weights of each class's rows.
    solver : str, default="lbfgs"
        "gd" is gradient descent with a line search, and "sgd" takes mini-batch steps with reduced
        variance. All of scikit-learn's names run Newton's method, which is far quicker; "liblinear"
        also selects that library's objective, which is for two classes and penalises the intercept.
    batch_size : int, optional
        Rows in a step of "sgd"; by default the square root of their number.
    intercept_scaling : float, default=1
        With "liblinear", b / intercept_scaling is penalised like a coefficient.
    max_iter : int, default=1000
        The limit on steps; for "sgd", on epochs.
    warm_start : bool, default=False
        Whether to start from the last fit, if it has the same shape and is a better start.
    random_state : int or RandomState, optional
        Draws the batches of "sgd".
    dual
        Accepted as in scikit-learn, with no effect.
    verbose : bool, default=0
        Whether to show progress on standard error.
    n_jobs : int, optional
        Threads; by default every usable core.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : array of shape (1,) or (n_classes,)
    n_iter_ : array of shape (1,)
    history_ : dict of arrays
        "iteration", "passes" (the work so far, in gradients over all rows), "primal", and "dual"
        (NaN where the checker was not asked), for the start and each iteration.
    certificate_ : Certificate
    """

    _likelihood_: dict[str, Any] | None

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-6,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        batch_size: int | None = None,
        max_iter: int | None = MAX_ITER,
        verbose: bool | int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify."""
        self._objective()
        solve = self._method()
        X, y, weight = self._read(X, y, sample_weight, reset=True)
        classes = find_classes(y, weight)
        with thread_pool(self.n_jobs) as workers:
            return self._fit_problem(self._problem(X, y, weight, classes, workers), classes, solve)

    def _fit_problem(
        self, problem: LogisticProblem, classes: Array, solve: Callable[..., Solution]
    ) -> Self:
        tol, max_iter = check_tol(self.tol), check_max_iter(self.max_iter, MAX_ITER)
        check_flag("dual", self.dual)
        if self.penalty in ("l1", "l2") and self.l1_ratio not in (None, 0, self.penalty == "l1"):
            warn(f"penalty={self.penalty!r} overrides l1_ratio={self.l1_ratio!r}; give only one.")
        if self.solver == "liblinear" and len(classes) > 2:
            raise ValueError(
                "Only binary classification is supported. solver='liblinear' selects an objective "
                f"for two classes, and y has {len(classes)}; leave solver at its default."
            )
        progress = Progress("LogisticRegression", self.verbose)
        history = History(progress)
        solution = solve(problem, tol, max_iter, history, self._start(problem))
        at_maximum = solution.certificate.ok and not problem.penalised
        self._likelihood_ = likelihood_record(problem, solution.model) if at_maximum else None
        self.classes_ = classes
        self.coef_, self.intercept_ = solution.model
        self.n_iter_ = np.array([history.iterations], dtype=np.int32)
        self.history_ = history.columns()
        progress.say(solution.certificate)
        # Newton's method needs the default limit only where more steps would not help either.
        exhausted = history.iterations >= max_iter and (
            max_iter < MAX_ITER or self.solver in ("gd", "sgd")
        )
        self._record(solution.certificate, _advice(problem, solution, self.solver, exhausted))
        return self

    def summary(self, level: float = 0.95) -> Summary:
        """Standard errors, tests, intervals and likelihood figures of an unpenalised fit.

        Each class is compared with the first. Weights count as repeated rows.
        """
        check_is_fitted(self)
        if self._likelihood_ is not None:
            return logistic_summary(self._likelihood_, column_names(self), self.classes_, level)
        if math.isfinite(self._objective()["C"]) or self.certificate_.ok:
            raise ValueError(
                "summary() needs a fit without a penalty, which would bias its estimates and "
                "tests: fit with C=float('inf')."
            )
        raise ValueError(f"summary() needs a certified maximum likelihood. {self.certificate_}")

    def _method(self) -> Callable[..., Solution]:
        size = self.batch_size
        size = None if size is None else check_integer("batch_size", size, at_least=1)
        if self.solver == "sgd":
            random = check_random_state(self.random_state)
            return partial(solve_by_descent, partial(mini_batches, size, random))
        return partial(solve_by_descent, full_batches) if self.solver == "gd" else solve_logistic

    def _start(self, problem: LogisticProblem) -> Model | None:
        shape = (problem.n_outputs, problem.design.n_features)
        if (
            check_flag("warm_start", self.warm_start)
            and np.shape(getattr(self, "coef_", 0)) == shape
        ):
            return self._parameters(problem.n_outputs)
        return None

    def _check_state(self) -> None:
        n_outputs, width = self._stored_shape()
        self._require_array("coef_", (n_outputs, width), or_sparse=True)
        self._require_array("intercept_", (n_outputs,))
        record = getattr(self, "_likelihood_", {})
        if record is not None and not is_record(record, len(self.classes_) - 1, width):
            raise ValueError("the figures for summary() are missing or do not fit the model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags


def _advice(problem: LogisticProblem, solution: Solution, solver: str, exhausted: bool) -> str:
    if "separation" in solution.certificate.details:
        return "The size of the coefficients means nothing; use a finite C."
    if solver in ("gd", "sgd"):
        return (
            "Gradient steps are slow where columns are correlated or classes nearly separable: "
            f"{'raise max_iter, or ' if exhausted else ''}leave solver at its default."
        )
    if exhausted:
        return "It ran out of iterations: raise max_iter."
    if not (problem.penalised or problem.can_factorise):
        return f"Without a penalty, at most {WIDEST_DIRECT:,} unknowns can be certified: set C."
    return (
        "Classes are nearly separable, columns are nearly dependent, or offsets are too large for "
        "float64 to hold the optimum: lower C, drop such columns, or centre and scale the data."
    )
