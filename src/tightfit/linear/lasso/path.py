"""Fits along a falling sequence of penalties, each starting from the last."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from tightfit.core.data import check_matrix
from tightfit.core.docstrings import described_like
from tightfit.core.estimator import NotCertifiedWarning, warn
from tightfit.core.parameters import COUNT, check_number, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array, Data
from tightfit.linear.lasso.estimator import ElasticNetModel, Lasso, absolute_gaps, non_negative_list
from tightfit.linear.lasso.solver import LassoSolver
from tightfit.linear.least_squares.base import advice
from tightfit.linear.least_squares.gram_solver import suits_gram
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem
from tightfit.linear.least_squares.solver import ITERATION_LIMIT, LeastSquaresFit, quick_fits

# Fits of a path are checked together, as many as have this many scores or coefficients.
ENTRIES_PER_CHECK = 2**20


@described_like(Lasso)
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
    X : array or sparse matrix of shape (n_rows, n_features)
        The rows.
    y : array of shape (n_rows,)
        The target.
    sample_weight : array of shape (n_rows,), optional
        Each row's weight.
    alphas : int or array, optional
        The penalties to try, or how many. They then fall geometrically from the least α that
        zeroes every coefficient.
    eps : float, default=1e-3
        The smallest of those penalties, as a share of the largest.
    n_alphas : int, default=100
        How many penalties to try if `alphas` is not given.
    coef_init : array of shape (n_features,), optional
        Where the first fit starts.
    return_n_iter : bool, default=False
        Whether to return the iteration counts too.
    Xy, do_screening, check_input : optional
        Accepted as in scikit-learn, with no effect.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
        The penalties, largest first.
    coefs : ndarray of shape (n_features, n_alphas)
        The coefficients at each.
    dual_gaps : ndarray of shape (n_alphas,)
        Proven bounds on each objective's distance from its optimum. Where α is 0 or all but, they
        take columns that are dependent to within rounding for exactly so.
    n_iters : list of int
        The iterations of each fit, if they were asked for.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import lasso_path
    >>> X, y = load_diabetes(return_X_y=True)
    >>> alphas, coefs, _ = lasso_path(X, y, alphas=[3, 1, 0.1])
    >>> (coefs != 0).sum(axis=0).tolist()
    [0, 3, 7]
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
            coef_init = rows.columns.narrow(coef_init)
        path = AlphaPath(model, problem, n_alphas if alphas is None else alphas, eps, np.ones(1))
        coefs, gaps, counts = np.zeros((d, path.alphas.size)), np.empty(path.alphas.size), []
        for k, fit in enumerate(path.follow(problem, Progress("lasso_path", verbose), coef_init)):
            coefs[:, k], gaps[k] = rows.columns.widen(fit.model[0][0]), absolute_gaps(fit)[0]
            counts.append(max(int(fit.iterations[0]), 1))
    path.warn("on the lasso path")
    results = path.alphas[0], coefs[None] if rows.y_shape else coefs, gaps
    return (*results, counts) if return_n_iter else results


class AlphaPath:
    """A row of alphas, largest first, for each ρ; and a count of the uncertified fits."""

    def __init__(
        self,
        model: ElasticNetModel,
        whole: LeastSquaresProblem,
        alphas: Any,
        eps: Any,
        ratios: Array,
    ) -> None:
        self._model, self._design, eps = model, whole.design, check_number("eps", eps, above=0)
        self._factors = whole.columns.narrow(model._factors())
        self._total, self._most_iterations = 0, 0
        self._gaps: list[float] = []
        self._ratios = ratios
        if not isinstance(alphas, Integral):
            self.alphas = np.tile(
                np.sort(non_negative_list("alphas", alphas))[::-1], (len(ratios), 1)
            )
            return
        if not ratios.all():
            refuse(
                "alphas",
                "a list where l1_ratio is 0, as no alpha then zeroes a coefficient",
                alphas,
            )
        count = int(COUNT.check("alphas", alphas))
        self.alphas = np.full((len(ratios), count), np.finfo(np.float64).resolution)
        if 0 < (largest := model._largest_useful_alpha(whole)) < np.inf:
            self.alphas = np.geomspace(largest, largest * eps, count) / ratios[:, None]

    def follow(
        self,
        problem: LeastSquaresProblem,
        progress: Progress,
        start: Array | None = None,
        row: int = 0,
    ) -> Iterator[LeastSquaresFit]:
        model, design, solver = self._model, problem.design, None
        tol, limit = model._gap_tol, model._iteration_limit()
        alphas, ratio = self.alphas[row], self._ratios[row]
        for run in spans(len(alphas), ENTRIES_PER_CHECK // max(design.X.shape)):
            progress.update(f"alpha {alphas[run.start]:.3g}")
            strengths = np.outer(alphas[run] * design.total_weight, self._factors)
            l1, l2, fits = ratio * strengths, (1 - ratio) * strengths, []
            if solver is None and strengths.all() and suits_gram(problem):
                fits = [fit for fit in quick_fits(problem, l1, l2, tol, limit, start) if fit]
            if len(fits) < len(l1):
                solver = solver or LassoSolver(problem, limit, progress, start)
                fits = list(solver.path(l1, l2, tol))
                failed = [fit for fit in fits if not fit.is_certified(tol)]
                self._gaps += [fit.bounds[0].relative_gap(tol) for fit in failed]
                counts = [fit.iterations[0] for fit in failed]
                self._most_iterations = max([self._most_iterations, *counts])
            self._total, start = self._total + len(fits), fits[-1].model[0][0]
            yield from fits

    def warn(self, where: str) -> None:
        if self._gaps:
            warn(
                f"{len(self._gaps)} of {self._total} fits {where} are not certified. The worst "
                f"relative gap is {np.max(self._gaps):.2g} (tolerance {self._model._gap_tol:.2g}). "
                + advice(self._design, self._most_iterations >= self._model._iteration_limit()),
                NotCertifiedWarning,
            )
