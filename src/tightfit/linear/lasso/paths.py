"""The lasso over a range of penalties: `lasso_path`, and `LassoCV`, which picks one of them."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_array, check_X_y

from tightfit.core.data import canonical, check_weights
from tightfit.core.estimator import NotCertifiedWarning, warn
from tightfit.core.parameters import check_choice, check_flag, check_max_iter, check_tol
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.lasso.base import (
    SparseRegressor,
    advice,
    alpha_grid,
    check_factors,
    prepare,
    quiet_pool,
)
from tightfit.linear.lasso.columns import Columns
from tightfit.linear.lasso.problem import Penalty
from tightfit.linear.lasso.solver import MAX_ITER, LassoSolver, Solution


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
    max_iter: int | None = MAX_ITER,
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
    tol, max_iter = check_tol(tol), check_max_iter(max_iter, MAX_ITER)
    check_choice("selection", selection, ("cyclic", "random"))
    check_flag("positive", positive)
    X, y = _read_path_data(X, y)
    factors, weight = (
        check_factors(penalty_factor, X.shape[1]),
        check_weights(sample_weight, len(y)),
    )
    progress, tally = Progress("lasso_path", verbose), _Tally(tol, max_iter)
    with quiet_pool(n_jobs) as workers:
        (problem,) = prepare(X, y, weight, workers, intercept=False, positive=positive)
        solver = LassoSolver(problem, Columns(problem.design), max_iter, progress)
        grid = alpha_grid(n_alphas if alphas is None else alphas, eps, solver, factors)
        if coef_init is not None:
            solver.start_from(_read_start(coef_init, X.shape[1]))
        coefs, gaps, counts = np.zeros((X.shape[1], len(grid))), np.empty(len(grid)), []
        for k, solution in enumerate(tally.watch(_path(solver, factors, grid, tol))):
            coefs[:, k] = solution.model.coef
            gaps[k] = max(solution.bounds.primal - solution.bounds.dual, 0.0)
            counts.append(solution.iterations)
    tally.warn("on the lasso path")
    return (grid, coefs if y.ndim == 1 else coefs[None], gaps, counts)[: 4 if return_n_iter else 3]


class LassoCV(SparseRegressor):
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

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int | None = MAX_ITER,
        tol: float = 1e-6,
        copy_X: bool = True,
        cv: Any = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        penalty_factor: Any = None,
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.penalty_factor = penalty_factor

    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Choose α, fit all rows with it, and certify. `groups` goes to the splitter."""
        tally, progress = _Tally(*self._limits()), Progress("LassoCV", self.verbose)
        with quiet_pool(self.n_jobs) as workers:
            data = X, y, weight = self._read(X, y, sample_weight, reset=True)
            # A fold with no weight on one side says nothing about α.
            folds = [
                fold
                for fold in check_cv(self.cv).split(X, y, groups)
                if all(weight[rows].any() for rows in fold)
            ]
            if not folds:
                raise ValueError("No fold has both training and test rows with a weight above 0.")
            problems = self._problems(*data, workers)
            columns = Columns(problems[0].design)
            solver = LassoSolver(problems[0], columns, tally.max_iter, progress)
            factors = check_factors(self.penalty_factor, X.shape[1])
            self.alphas_ = alpha_grid(self.alphas, self.eps, solver, factors)
            errors = []
            for number, fold in enumerate(folds, 1):
                progress.say(f"fold {number} of {len(folds)}")
                errors.append(self._fold_errors(data, fold, workers, tally, progress))
            self.mse_path_ = np.column_stack(errors)
            self.alpha_ = float(self.alphas_[self.mse_path_.mean(axis=1).argmin()])
            self._solve(problems, columns, None, progress)
        if self.certificate_.ok:
            tally.warn("in LassoCV's folds")
        return self

    def _fold_errors(
        self,
        data: tuple[Matrix, Array, Array],
        fold: tuple[Array, Array],
        workers: Workers,
        tally: "_Tally",
        progress: Progress,
    ) -> list[float]:
        """The test rows' mean squared error for each α."""
        (X, y, weight), (train, test) = data, (np.arange(len(data[1]))[rows] for rows in fold)
        (problem,) = self._problems(X[train], y[train], weight[train], workers)
        solver = LassoSolver(problem, Columns(problem.design), tally.max_iter, progress)
        factors = check_factors(self.penalty_factor, X.shape[1])
        test = test[weight[test] > 0]
        X, y, share = X[test], y[test], weight[test] / weight[test].sum()
        return [
            float(share @ (y - X @ one.model.coef - one.model.intercept) ** 2)
            for one in tally.watch(_path(solver, factors, self.alphas_, tally.tol))
        ]

    def _strengths(self) -> tuple[float, float]:
        return self.alpha_, 0.0


class _Tally:
    """Counts the fits along paths that were not certified, to warn of them once."""

    def __init__(self, tol: float, max_iter: int) -> None:
        self.tol, self.max_iter = tol, max_iter
        self._total, self._out_of_iterations = 0, False
        self._gaps: list[float] = []

    def watch(self, solutions: Iterable[Solution]) -> Iterator[Solution]:
        for solution in solutions:
            self._total += 1
            if solution.bounds.status(self.tol) != "certified":
                self._gaps.append(solution.bounds.relative_gap(self.tol))
                self._out_of_iterations |= solution.iterations >= self.max_iter
            yield solution

    def warn(self, where: str) -> None:
        if self._gaps:
            warn(
                f"{len(self._gaps)} of {self._total} fits {where} are not certified. The worst "
                f"relative gap is {np.max(self._gaps):.2g} (tolerance {self.tol:.2g}). "
                + advice(self._out_of_iterations),
                NotCertifiedWarning,
            )


def _path(solver: LassoSolver, factors: Array, alphas: Array, tol: float) -> Iterator[Solution]:
    return solver.path(Penalty(factors, np.zeros_like(factors)), alphas.tolist(), tol)


def _read_path_data(X: Data, y: Data) -> tuple[Matrix, Array]:
    X, y = check_X_y(X, y, accept_sparse="csr", dtype=(np.float64, np.float32), multi_output=True)
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if y.size != len(y):
        raise ValueError(
            f"y has {y.shape[1]} targets, for which scikit-learn's lasso_path solves the "
            "multi-task lasso. That is not implemented: call lasso_path once for each target."
        )
    return canonical(X), y


def _read_start(coef_init: Data, n_features: int) -> Array:
    coef: Array = check_array(coef_init, ensure_2d=False, dtype=np.float64, input_name="coef_init")
    if coef.size != n_features:
        raise ValueError(f"coef_init has {coef.size} values, but X has {n_features} columns.")
    return coef.ravel()
