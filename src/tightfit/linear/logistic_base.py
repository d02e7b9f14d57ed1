"""A logistic model apart from its fitting: its probabilities, its objective and their check."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_training_data, encode_labels
from tightfit.core.parameters import (
    check_choice,
    check_flag,
    check_number,
    check_tol,
    refuse,
)
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.base import LinearModel, present_rows
from tightfit.linear.classifier import LinearClassifier
from tightfit.linear.logistic_iterate import Solution
from tightfit.linear.logistic_l1_problem import L1LogisticProblem
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.linear.logistic_solver import solve_logistic
from tightfit.numerics.history import History
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate

_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga", "gd", "sgd")
_PENALTIES = ("deprecated", "l2", "l1", "elasticnet", None)
MAX_ITER = 1000


class LogisticModel(LinearClassifier):
    """Scores are log-odds. scikit-learn's parameters say which objective they should minimise."""

    penalty: str | None
    C: float
    l1_ratio: float | None
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    solver: str

    def predict_proba(self, X: Data) -> Array:
        """Probabilities, with a column for each of `classes_`."""
        return np.asarray(special.softmax(self._class_scores(X), axis=1))

    def predict_log_proba(self, X: Data) -> Array:
        """Logarithms of the probabilities, finite even where those round to zero."""
        return np.asarray(special.log_softmax(self._class_scores(X), axis=1))

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix, which is smaller where most of it is zero."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Keep `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self

    def _scores(self, X: Data) -> Array:
        return LinearModel._scores(self._densified(), X)

    def _parameters(self, n_outputs: int) -> tuple[Array, Array]:
        return LinearModel._parameters(self._densified(), n_outputs)

    def _densified(self) -> Self:
        return copy.copy(self).densify() if sparse.issparse(getattr(self, "coef_", 0)) else self

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        tol = check_tol(self.tol) if tol is None else tol
        X, y, weight = self._read(X, y, sample_weight, reset=False)
        with thread_pool(self.n_jobs) as workers:
            problem = self._problem(X, y, weight, self.classes_, workers)
            return self._certify_problem(problem, tol, solve_logistic)

    def _certify_problem(
        self, problem: LogisticProblem, tol: float, solve: Callable[..., Solution]
    ) -> Certificate:
        model = self._parameters(problem.n_outputs)
        certificate = problem.check(model, tol)
        if certificate.status != "undecided":
            return certificate
        best = solve(problem, tol / 100, MAX_ITER, History(), model)
        return problem.check(model, tol, best.model, best.ray)

    def _objective(self) -> dict[str, Any]:
        """The checked parameters that define the problem."""
        C = check_number("C", self.C, above=0, allow_inf=True)
        penalty = check_choice("penalty", self.penalty, _PENALTIES)
        ratio = 0.0 if self.l1_ratio is None else self.l1_ratio
        ratio = check_number("l1_ratio", ratio, at_least=0, at_most=1)
        if penalty is None:
            C = math.inf
        elif penalty == "elasticnet" and self.l1_ratio is None:
            refuse("l1_ratio", "a number when penalty is 'elasticnet'", None)
        elif penalty in ("l1", "l2"):
            ratio = float(penalty == "l1")
        scaling = check_number("intercept_scaling", self.intercept_scaling, above=0)
        liblinear = check_choice("solver", self.solver, _SOLVERS) == "liblinear"
        return {
            "C": C,
            **({"l1_ratio": ratio} if ratio and math.isfinite(C) else {}),
            "fit_intercept": check_flag("fit_intercept", self.fit_intercept),
            "intercept_scaling": scaling if liblinear else None,
        }

    def _read(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool
    ) -> tuple[Matrix, Array, Array]:
        """The data, with class weights folded into the rows' weights."""
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=reset)
        return X, y, self._weigh_classes(y, weight, None if reset else self.classes_)

    def _problem(
        self, X: Matrix, y: Array, weight: Array, classes: Array, workers: Workers
    ) -> LogisticProblem:
        objective = self._objective()
        X, codes, weight = present_rows(X, encode_labels(y, classes, weight), weight)
        kind = L1LogisticProblem if "l1_ratio" in objective else LogisticProblem
        return kind(X, codes, weight, workers, n_classes=len(classes), **objective)
