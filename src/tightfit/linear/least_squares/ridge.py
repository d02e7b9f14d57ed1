"""The ridge regression estimator."""

from typing import Any, Self

import numpy as np

from tightfit.core.parameters import (
    check_choice,
    check_flag,
    check_max_iter,
    check_number,
    check_tol,
)
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.least_squares.base import MAX_ITER, LeastSquaresModel, Pose
from tightfit.linear.least_squares.problem import RidgeProblem
from tightfit.numerics.design import Design

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class Ridge(LeastSquaresModel):
    """Least squares with an L2 penalty: minimises ‖y − Xw − b‖² + α‖w‖², and proves it.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The penalty. Zero gives least squares, of least norm where columns are dependent.
    fit_intercept : bool, default=True
        Whether to fit b, which is not penalised.
    max_iter : int, optional
        The limit on iterations for data that is too large to factorise; by default 20,000.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    positive : bool, default=False
        Whether to keep every coefficient at or above zero.
    copy_X, solver, random_state
        Accepted as in scikit-learn, with no effect. X is never changed.
    n_jobs : int, optional
        Threads; by default every usable core.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    n_iter_ : array of shape (n_targets,)
        Iterations; 1 for a factorisation.
    solver_ : str
        The method that was used: "primal", "dual", "cg" or "lbfgs".
    certificate_ : Certificate
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-6,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. y has one value for each row, or a column for each target."""
        with thread_pool(self.n_jobs) as workers:
            return self._fit_design(*self._read(X, y, sample_weight, workers, reset=True))

    def _fit_design(self, design: Design, y: Array, pose: Pose = RidgeProblem) -> Self:
        tol, max_iter = check_tol(self.tol), check_max_iter(self.max_iter, MAX_ITER)
        check_choice("solver", self.solver, _SOLVERS)
        check_flag("copy_X", self.copy_X)
        fit = self._solve(design, y, tol, max_iter, Progress("Ridge", self.verbose), pose)
        self.n_iter_, self.solver_ = fit.iterations, fit.method
        ran_out = fit.iterations.max() >= max_iter
        advice = "It ran out of iterations: raise max_iter." if ran_out else self._advice(design)
        self._record(fit.certificate, advice)
        return self

    def _alphas(self, n_targets: int) -> Array:
        given = np.asarray(self.alpha, dtype=object).ravel()
        if len(given) not in (1, n_targets):
            raise ValueError(f"alpha has {len(given)} values, but y has {n_targets} targets.")
        return np.resize([check_number("alpha", one, at_least=0) for one in given], n_targets)

    def _is_positive(self) -> bool:
        return check_flag("positive", self.positive)

    def _check_state(self) -> None:
        self._require_array("n_iter_", (self._check_coefficients(),), "i")
