"""The lasso over a range of penalties: `lasso_path`, and `LassoCV`, which picks one of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from tightfit.core.data import TrainingData, check_matrix
from tightfit.core.estimator import NotCertifiedWarning, warn
from tightfit.core.parameters import check_integer, check_number
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.linear.lasso.estimator import ElasticNetModel, Lasso, non_negative_list
from tightfit.linear.lasso.solver import LassoSolver
from tightfit.linear.least_squares.base import advice, folds
from tightfit.linear.least_squares.problem import LeastSquaresProblem
from tightfit.linear.least_squares.solver import ITERATION_LIMIT, LeastSquaresFit


def lasso_path(
    X: Data,
    y: Data,
    *,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: Any = None,
    precompute: Any = "auto",
    Xy: Data = None,
    copy_X: bool = True,
    coef_init: Data = None,
    verbose: bool | int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    sample_weight: Data = None,
    penalty_factor: Any = None,
    tol: float = 1e-6,
    max_iter: int | None = ITERATION_LIMIT,
    random_state: Any = None,
    selection: str = "cyclic",
    do_screening: bool = True,
    check_input: bool = True,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Minimise ‖y − Xw‖²/2n + α‖w‖₁, with no intercept, for each α. Each fit is certified.

    Parameters
    ----------
    alphas : int or array, optional
        The penalties, or how many to take (by default `n_alphas`). They then fall geometrically
        from the least α that zeroes every coefficient to `eps` times that.
    coef_init : array of shape (n_features,), optional
        Where the first fit starts.
    return_n_iter : bool, default=False
        Whether to return the iteration counts too.
    positive, sample_weight, penalty_factor, tol, max_iter, n_jobs, verbose
        As for `Lasso`.
    precompute, Xy, copy_X, random_state, selection, do_screening, check_input
        Accepted as in scikit-learn, with no effect.

    Returns
    -------
    alphas : array of shape (n_alphas,), largest first
    coefs : array of shape (n_features, n_alphas)
    dual_gaps : array of shape (n_alphas,)
        Proven bounds on each objective's distance from its optimum.
    n_iters : list of int, if asked for
    """
    model = Lasso(fit_intercept=False, positive=positive, penalty_factor=penalty_factor, tol=tol)
    model.set_params(max_iter=max_iter, selection=selection, n_jobs=n_jobs)._check_rules()
    with model._rows(X, y, sample_weight, reset=True) as rows:
        problem, d = model._unpenalised(rows), model.n_features_in_
        if len(problem.targets) > 1:
            raise ValueError(
                f"y has {len(problem.targets)} targets, for which scikit-learn's lasso_path solves "
                "the multi-task lasso. That is not implemented: call it once for each target."
            )
        if coef_init is not None:
            coef_init = check_matrix(coef_init, "coef_init", ensure_2d=False).ravel()
            if len(coef_init) != d:
                raise ValueError(f"coef_init has {len(coef_init)} values, but X has {d} columns.")
        path = _Path(model, problem, n_alphas if alphas is None else alphas, eps)
        coefs, gaps, counts = np.zeros((d, len(path.alphas))), np.empty(len(path.alphas)), []
        for k, fit in enumerate(path.follow(problem, Progress("lasso_path", verbose), coef_init)):
            coefs[:, k], gaps[k] = (
                fit.model[0][0],
                max(fit.bounds[0].primal - fit.bounds[0].dual, 0.0),
            )
            counts.append(int(fit.iterations[0]))
    path.warn("on the lasso path")
    return (path.alphas, coefs[None] if rows.y_shape else coefs, gaps, counts)[
        : 3 + bool(return_n_iter)
    ]


@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(ElasticNetModel):
    """The lasso, with α chosen by cross-validation. The certificate is that of the final fit.

    Parameters
    ----------
    alphas : int or array, default=100
        The penalties to try, or how many. They then fall geometrically from the least α that
        zeroes every coefficient to `eps` times that.
    eps : float, default=1e-3
    cv : int, splitter or list of (train, test) indices, optional
        By default five folds of consecutive rows.
    fit_intercept, positive, penalty_factor, max_iter, tol, n_jobs, verbose
        As for `Lasso`.
    precompute, copy_X, random_state, selection
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    alpha_ : float
        The α with the least mean squared error over the folds.
    alphas_ : array of shape (n_alphas,)
    mse_path_ : array of shape (n_alphas, n_folds)
    coef_, intercept_, dual_gap_, n_iter_, certificate_
        Of the fit to all rows, as for `Lasso`.
    """

    eps: float = 1e-3
    alphas: Any = 100
    cv: Any = None
    precompute: Any = "auto"

    _not_covered = ("the choice of alpha",)

    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Choose α, fit all rows with it, and certify. `groups` goes to the splitter."""
        progress, errors = Progress("LassoCV", self.verbose), []
        with self._rows(X, y, sample_weight, reset=True) as rows:
            whole = self._unpenalised(rows)
            path = _Path(self, whole, self.alphas, self.eps)
            for number, (train, test) in enumerate(folds(rows, self.cv, groups), 1):
                progress.say(f"fold {number}")
                fits = path.follow(self._unpenalised(train), progress)
                errors.append([_mean_squared_error(fit, test) for fit in fits])
            self.alphas_, self.mse_path_ = path.alphas, np.column_stack(errors)
            self.alpha_ = float(self.alphas_[self.mse_path_.mean(axis=1).argmin()])
            self._fit_at_alpha(rows, whole, None)
        if self.certificate_.ok:
            path.warn("in LassoCV's folds")
        return self


class _Path:
    """The alphas, largest first, and a count of the fits at them that were not certified."""

    def __init__(
        self, model: ElasticNetModel, whole: LeastSquaresProblem, alphas: Any, eps: Any
    ) -> None:
        self._model, self._design, eps = model, whole.design, check_number("eps", eps, above=0)
        self._total, self._most_iterations = 0, 0
        self._gaps: list[float] = []
        if not isinstance(alphas, Integral):
            self.alphas = np.sort(non_negative_list("alphas", alphas))[::-1].copy()
            return
        count = check_integer("alphas", alphas, at_least=1)
        self.alphas = np.full(count, np.finfo(np.float64).resolution)
        if 0 < (largest := model._largest_useful_alpha(whole)) < np.inf:
            self.alphas = np.geomspace(largest, largest * eps, count)

    def follow(
        self, problem: LeastSquaresProblem, progress: Progress, start: Array | None = None
    ) -> Iterator[LeastSquaresFit]:
        model, design = self._model, problem.design
        solver = LassoSolver(problem, model._iteration_limit(), progress, start)
        for fit in solver.path(model._factors(), self.alphas * design.total_weight, model.tol):
            self._total += 1
            if not fit.is_certified(model.tol):
                self._gaps.append(fit.bounds[0].relative_gap(model.tol))
                self._most_iterations = max(self._most_iterations, fit.iterations[0])
            yield fit

    def warn(self, where: str) -> None:
        if self._gaps:
            warn(
                f"{len(self._gaps)} of {self._total} fits {where} are not certified. The worst "
                f"relative gap is {np.max(self._gaps):.2g} (tolerance {self._model.tol:.2g}). "
                + advice(self._design, self._most_iterations >= self._model._iteration_limit()),
                NotCertifiedWarning,
            )


def _mean_squared_error(fit: LeastSquaresFit, test: TrainingData) -> float:
    [coef], [intercept] = fit.model
    return float(test.weight @ (test.y - test.X @ coef - intercept) ** 2 / test.weight.sum())
