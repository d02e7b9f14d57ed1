"""The ridge regression estimator."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

from tightfit.core.certificate import Certificate
from tightfit.core.gap import Bounds, gap_certificate
from tightfit.core.inputs import check_training_data
from tightfit.core.parameters import (
    check_choice,
    check_flag,
    check_max_iter,
    check_number,
    check_tol,
)
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearModel, present_rows
from tightfit.linear.ridge_problem import RidgeProblem
from tightfit.linear.ridge_solver import solve_ridge
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import WIDEST_DIRECT

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
_MAX_ITER = 20_000


class Ridge(MultiOutputMixin, RegressorMixin, LinearModel):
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
        tol, max_iter = check_tol(self.tol), check_max_iter(self.max_iter, _MAX_ITER)
        check_choice("solver", self.solver, _SOLVERS)
        check_flag("copy_X", self.copy_X)
        progress = Progress("Ridge", self.verbose)
        with thread_pool(self.n_jobs) as workers:
            design, y = self._read(X, y, sample_weight, workers, reset=True)
            n_targets = y.size // len(y)
            coef, intercept = np.empty((n_targets, design.n_features)), np.empty(n_targets)
            iterations = np.empty(n_targets, dtype=np.int32)
            verdict = _Verdict()
            for targets, problem in self._problems(design, y):
                solution = solve_ridge(problem, tol, max_iter, progress)
                coef[targets], intercept[targets] = solution.model
                iterations[targets] = solution.iterations
                verdict.add(targets, solution.bounds, problem)
        self.coef_ = coef[0] if n_targets == 1 else coef
        self.intercept_ = float(intercept[0]) if y.ndim == 1 else intercept
        self.n_iter_, self.solver_ = iterations, solution.method
        if not design.intercept:
            self.intercept_ = 0.0
        certificate = verdict.certificate(tol)
        progress.say(certificate)
        self._record(certificate, self._advice(design, iterations.max() >= max_iter))
        return self

    def predict(self, X: Data) -> Array:
        """Xw + b, with a column for each target if there are several."""
        return self._scores(X)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        tol = check_tol(self.tol) if tol is None else tol
        verdict = _Verdict()
        with thread_pool(self.n_jobs) as workers:
            design, y = self._read(X, y, sample_weight, workers, reset=False)
            coef, intercept = self._parameters(y.size // len(y))
            for targets, problem in self._problems(design, y):
                model = coef[targets], intercept[targets]
                bounds = problem.check(model, tol)
                if any(part.status(tol) != "certified" for part in bounds):
                    hint = solve_ridge(problem, tol / 100, _MAX_ITER, Progress()).model
                    bounds = problem.check(model, tol, hint)
                verdict.add(targets, bounds, problem)
        return verdict.certificate(tol)

    def _read(
        self, X: Data, y: Data, sample_weight: Data, workers: Workers, *, reset: bool
    ) -> tuple[Design, Array]:
        X, y, weight = check_training_data(
            self, X, y, sample_weight, reset=reset, multi_output=True, y_numeric=True
        )
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        X, y, weight = present_rows(X, y, weight)
        intercept = check_flag("fit_intercept", self.fit_intercept)
        return Design(X, weight, workers, intercept=intercept), y

    def _problems(self, design: Design, y: Array) -> Iterator[tuple[Array, RidgeProblem]]:
        """One problem for each distinct alpha, with the positions of its targets."""
        Y = y.reshape(len(y), -1)
        given = np.asarray(self.alpha, dtype=object).ravel()
        if len(given) not in (1, Y.shape[1]):
            raise ValueError(f"alpha has {len(given)} values, but y has {Y.shape[1]} targets.")
        alphas = np.resize([check_number("alpha", one, at_least=0) for one in given], Y.shape[1])
        positive = check_flag("positive", self.positive)
        for alpha in np.unique(alphas):
            targets = np.flatnonzero(alphas == alpha)
            with np.errstate(all="ignore"):
                problem = RidgeProblem(design, Y[:, targets], float(alpha), positive)
            yield targets, problem

    def _advice(self, design: Design, out_of_iterations: bool) -> str:
        if out_of_iterations:
            return "It ran out of iterations: raise max_iter."
        if design.is_sparse and design.width > WIDEST_DIRECT and not np.all(self.alpha):
            return "Sparse data this wide can be certified only with a penalty: set alpha above 0."
        return (
            "Columns are nearly dependent, or values or offsets are too large for float64 to hold "
            "the optimum: raise alpha, drop such columns, or centre and scale the data."
        )

    def _check_state(self) -> None:
        n_targets = len(self._require_array("n_iter_", (None,), "i"))
        width = getattr(self, "n_features_in_", -1)
        self._require_array("coef_", (width,) if n_targets == 1 else (n_targets, width))
        if not isinstance(getattr(self, "intercept_", None), float):
            self._require_array("intercept_", (n_targets,))


class _Verdict:
    """Collects the targets' bounds, which arrive grouped by alpha."""

    def __init__(self) -> None:
        self._bounds: dict[int, Bounds] = {}
        self._details: dict[str, Any] = {}

    def add(self, targets: Array, bounds: list[Bounds], problem: RidgeProblem) -> None:
        self._bounds.update(zip(targets.tolist(), bounds, strict=True))
        self._details.update(problem.details())

    def certificate(self, tol: float) -> Certificate:
        parts = [self._bounds[target] for target in sorted(self._bounds)]
        return gap_certificate(parts, tol, self._details)
