"""The elastic net and lasso estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from tightfit.core.parameters import check_choice, check_flag, check_number
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.linear.lasso.base import SparseRegressor, check_factors, quiet_pool
from tightfit.linear.lasso.columns import Columns
from tightfit.linear.lasso.problem import LassoProblem
from tightfit.linear.lasso.solver import MAX_ITER, LassoSolver

_LIGHT = 0.01


class ElasticNet(MultiOutputMixin, SparseRegressor):
    """Minimises ‖y − Xw − b‖²/2n + αρ‖w‖₁ + α(1 − ρ)‖w‖²/2, and proves it.

    Parameters
    ----------
    alpha : float or "scale", default=1.0
        α. Zero gives least squares. "scale" takes a light penalty in the data's own units: the L1
        term is at most 1% of what would zero every coefficient, and the L2 term at most 1% of
        the median column's variance.
    l1_ratio : float, default=0.5
        ρ, from 0 (ridge) to 1 (lasso).
    fit_intercept : bool, default=True
        Whether to fit b, which is not penalised.
    max_iter : int, default=100_000
        The limit on passes over a working set, and steps of the exact method, for each target.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    warm_start : bool, default=False
        Whether to start from the last fit's coefficients.
    positive : bool, default=False
        Whether to keep every coefficient at or above zero.
    penalty_factor : array of shape (n_features,), optional
        Multiplies both penalties, column by column. Zero leaves a column unpenalised.
    precompute, copy_X, random_state, selection
        Accepted as in scikit-learn, with no effect. X is never changed.
    n_jobs : int, optional
        Threads; by default every usable core.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    alpha_ : float
        The α that was used.
    dual_gap_ : float or array of shape (n_targets,)
        The absolute duality gap.
    n_iter_ : int or list of int
    certificate_ : Certificate
    """

    # scikit-learn would otherwise offer to route `check_input` as metadata.
    __metadata_request__fit = {"check_input": UNUSED}  # noqa: RUF012

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int | None = MAX_ITER,
        copy_X: bool = True,
        tol: float = 1e-6,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.penalty_factor = penalty_factor
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None, check_input: bool = True) -> Self:
        """Fit each target on its own, and certify. Input is checked whatever `check_input` is."""
        self._limits()
        progress = Progress(type(self).__name__, self.verbose)
        with quiet_pool(self.n_jobs) as workers:
            X, y, weight = self._read(X, y, sample_weight, reset=True)
            problems = self._problems(X, y, weight, workers)
            columns, start = Columns(problems[0].design), self._start(len(problems))
            if isinstance(self.alpha, str):
                check_choice("alpha", self.alpha, ("scale",))
                self.alpha_ = self._light_alpha(problems, columns)
            else:
                self.alpha_ = check_number("alpha", self.alpha, at_least=0)
            self._solve(problems, columns, start, progress)
        if y.ndim == 2 and self.fit_intercept:
            self.intercept_ = np.atleast_1d(self.intercept_)
        return self

    def _ratio(self) -> float:
        return check_number("l1_ratio", self.l1_ratio, at_least=0, at_most=1)

    def _strengths(self) -> tuple[float, float]:
        given = self.alpha_ if isinstance(self.alpha, str) else self.alpha
        alpha = check_number("alpha", given, at_least=0)
        return alpha * self._ratio(), alpha * (1 - self._ratio())

    def _start(self, n_targets: int) -> Array | None:
        if not (check_flag("warm_start", self.warm_start) and hasattr(self, "coef_")):
            return None
        coef = np.atleast_2d(np.asarray(self.coef_, dtype=np.float64))
        if coef.shape != (n_targets, self.n_features_in_):
            raise ValueError(
                f"warm_start needs data like the last fit's: coef_ has shape {coef.shape}, but "
                f"there are {n_targets} targets and {self.n_features_in_} columns."
            )
        return coef

    def _light_alpha(self, problems: list[LassoProblem], columns: Columns) -> float:
        factors, ratio = check_factors(self.penalty_factor, self.n_features_in_), self._ratio()
        solvers = (LassoSolver(problem, columns, MAX_ITER, Progress()) for problem in problems)
        limits = []
        if ratio > 0:
            limits += [solver.largest_useful_l1(factors) / ratio for solver in solvers]
        penalised = columns.varies & (factors > 0)
        if ratio < 1 and penalised.any():
            variances = columns.squares * columns.design.scale**2 / factors
            limits.append(float(np.median(variances[penalised])) / (1 - ratio))
        return _LIGHT * min((limit for limit in limits if 0 < limit < np.inf), default=1.0)


class Lasso(ElasticNet):
    """Minimises ‖y − Xw − b‖²/2n + α‖w‖₁, and proves it.

    This is `ElasticNet` with `l1_ratio=1`, and has its other parameters and its attributes.
    """

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int | None = MAX_ITER,
        tol: float = 1e-6,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            copy_X=copy_X,
            tol=tol,
            warm_start=warm_start,
            positive=positive,
            random_state=random_state,
            selection=selection,
            penalty_factor=penalty_factor,
            n_jobs=n_jobs,
            verbose=verbose,
        )
