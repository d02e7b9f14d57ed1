"""The ridge regression estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin

from tightfit.core.parameters import check_number, choice
from tightfit.linear.least_squares.base import LeastSquaresModel
from tightfit.linear.least_squares.problem import LeastSquaresProblem
from tightfit.numerics.row_source import RowSource


class RidgeModel(MultiOutputMixin, LeastSquaresModel):
    """A model with the penalty α‖w‖². The attribute `_alpha_name` has α, or one per target."""

    _alpha_name = "alpha"

    def _alphas(self) -> list[float]:
        given = np.asarray(getattr(self, self._alpha_name), dtype=object).ravel()
        return [check_number(self._alpha_name, alpha, at_least=0) for alpha in given]

    def _problems(self, problem: LeastSquaresProblem) -> list[LeastSquaresProblem]:
        alphas, n_targets = self._alphas(), len(problem.targets)
        if len(alphas) not in (1, n_targets):
            raise ValueError(
                f"{self._alpha_name} has {len(alphas)} values, but y has {n_targets} targets."
            )
        each = np.resize(alphas, n_targets)
        return [
            replace(problem, targets=np.flatnonzero(each == alpha), l2=problem.l2 + alpha)
            for alpha in np.unique(each)
        ]

    def _objective(self) -> str:
        low, high = min(self._alphas()), max(self._alphas())
        return f"squared error, L2 penalty with alpha={low:g}" + f" to {high:g}" * (low < high)


@dataclass(eq=False, repr=False)
class Ridge(RidgeModel):
    """Least squares with an L2 penalty: minimises ‖y − Xw − b‖² + α‖w‖², and proves it.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The penalty. Zero gives least squares, of least norm where columns are dependent.
    fit_intercept : bool, default=True
        Whether to fit b, which is not penalised.
    max_iter : int, optional
        The limit on iterations, with `positive` or too much data to factorise; by default 100,000.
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
        The method that was used: "primal", "dual", "cg", or "cd" with `positive`.
    certificate_ : Certificate
    """

    alpha: Any = 1.0
    _: KW_ONLY
    copy_X: bool = True
    max_iter: int | None = None
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None

    _parameter_rules: ClassVar = {
        "solver": choice("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
    }

    def _fit_rows(self, rows: RowSource) -> None:
        whole = self._unpenalised(rows)
        fit = self._solve(whole, rows.y_shape)
        self.n_iter_, self.solver_ = np.maximum(fit.iterations, 1).astype(np.int32), fit.method
        self._end_fit(rows, whole, fit)
