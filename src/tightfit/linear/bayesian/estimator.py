"""The Bayesian ridge regression estimator."""

import math
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows, check_training_data
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_flag, check_integer, check_number, check_tol
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearModel
from tightfit.linear.bayesian.problem import Posterior, PosteriorProblem, Priors
from tightfit.linear.bayesian.solver import Evidence, maximise_evidence
from tightfit.linear.least_squares.base import MAX_ITER, decide, regression_design
from tightfit.linear.least_squares.solver import solve_ridge
from tightfit.linear.least_squares.spectrum import decompose
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import RowBlocks, centred_product
from tightfit.proof.certificate import Certificate

_CERTIFIED_TO = 1e-6
_USE_RIDGE = "Ridge and RidgeCV(cv=5) keep no covariance, and need no such memory."


class BayesianRidge(RegressorMixin, LinearModel):
    """Ridge regression with a Gaussian posterior, and the two precisions of highest evidence.

    The certificate says that the posterior's and the evidence's equations hold to 1e-6.

    Parameters
    ----------
    max_iter : int, default=300
        The limit on steps towards the maximum. About ten are needed.
    tol : float, default=1e-3
        Accepted as in scikit-learn, with no effect: the maximum is found to full precision.
    alpha_1, alpha_2 : float, default=1e-6
        Shape and rate of the Gamma prior on the noise's precision. The rate is in units of y².
    lambda_1, lambda_2 : float, default=1e-6
        The same for the coefficients' precision. The rate is in their squared units.
    alpha_init, lambda_init : float, optional
        If either is given, the maximum uphill from there is taken, and not the highest.
    compute_score : bool, default=False
        Whether to keep `scores_`.
    fit_intercept : bool, default=True
    copy_X : bool, default=True
        Accepted as in scikit-learn, with no effect. X is never changed.
    verbose : bool, default=False
        Whether to show progress on standard error.
    n_jobs : int, optional
        Threads; by default every usable core.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
        The posterior mean.
    intercept_ : float
    sigma_ : array of shape (n_features, n_features)
        The posterior covariance, worked out on request from a factor.
    alpha_, lambda_ : float
        The precision of the noise, and of the coefficients' prior.
    scores_ : array
        The log evidence after each step, and at the end; empty without `compute_score`.
    n_iter_ : int
    X_offset_, X_scale_ : array of shape (n_features,)
        The rows' weighted mean (zero without an intercept), and ones.
    certificate_ : Certificate
    """

    def __init__(
        self,
        *,
        max_iter: int = 300,
        tol: float = 1e-3,
        alpha_1: float = 1e-6,
        alpha_2: float = 1e-6,
        lambda_1: float = 1e-6,
        lambda_2: float = 1e-6,
        alpha_init: float | None = None,
        lambda_init: float | None = None,
        compute_score: bool = False,
        fit_intercept: bool = True,
        copy_X: bool = True,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.max_iter = max_iter
        self.tol = tol
        self.alpha_1 = alpha_1
        self.alpha_2 = alpha_2
        self.lambda_1 = lambda_1
        self.lambda_2 = lambda_2
        self.alpha_init = alpha_init
        self.lambda_init = lambda_init
        self.compute_score = compute_score
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Maximise the evidence, work out the posterior there, and certify both."""
        priors, max_iter = self._priors(), check_integer("max_iter", self.max_iter, at_least=1)
        check_tol(self.tol)
        check_flag("copy_X", self.copy_X)
        keep_scores = check_flag("compute_score", self.compute_score)
        progress = Progress("BayesianRidge", self.verbose)
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            design, y = self._read(X, y, sample_weight, workers, reset=True)
            evidence = Evidence(decompose(design, y[:, None], _USE_RIDGE), priors)
            best = maximise_evidence(evidence, self._start(evidence), max_iter)
            if not (0 < best.alpha < math.inf and 0 < best.lambda_ / best.alpha < math.inf):
                raise ValueError(
                    "The evidence has no maximum that float64 can hold. Keep alpha_2 and lambda_2 "
                    "above 0, and scale X and y."
                )
            progress.update(f"log evidence {best.scores[-1]:.10g}")
            self.alpha_, self.lambda_ = best.alpha, best.lambda_
            self.n_iter_ = max(1, len(best.scores) - 1)
            self.scores_ = np.array(best.scores if keep_scores else [])
            certificate = self._keep_posterior(design, y, priors)
        progress.say(certificate)
        self._record(certificate, self._advice(priors, self.n_iter_ >= max_iter))
        return self

    def predict(self, X: Data, return_std: bool = False) -> Any:
        """The predictive mean; with `return_std`, also the standard deviation of a new y."""
        mean = self._scores(X)
        if not return_std:
            return mean
        X = check_rows(self, X)

        def block_spread(rows: slice) -> Array:
            along = centred_product(X[rows], self.X_offset_, self._spread_)
            return np.asarray(np.linalg.norm(along, axis=1))

        with thread_pool(self.n_jobs) as workers:
            blocks = RowBlocks(X, workers)
            spread = np.concatenate(blocks.map(block_spread, blocks.narrowed(X.shape[1])))
        return mean, np.hypot(spread, self.alpha_**-0.5)

    @property
    def sigma_(self) -> Array:
        """The posterior covariance of the coefficients."""
        check_is_fitted(self)
        return np.asarray(self._spread_ @ self._spread_.T)

    def _keep_posterior(self, design: Design, y: Array, priors: Priors) -> Certificate:
        problem = PosteriorProblem(design, y, self.alpha_, self.lambda_)
        solution = solve_ridge(problem.ridge, _CERTIFIED_TO, MAX_ITER, Progress())
        model = Posterior(*solution.model, problem.spread(), problem.centre)
        self.coef_, self.intercept_ = model.coef[0], float(model.intercept[0])
        self._spread_, self.X_offset_ = model.spread, model.centre
        self.X_scale_ = np.ones(design.n_features)
        return _with_note(problem.check(model, solution.bounds[0], priors, _CERTIFIED_TO), design)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        tol = _CERTIFIED_TO if tol is None else tol
        alpha = check_number("alpha_", self.alpha_, above=0)
        lambda_ = check_number("lambda_", self.lambda_, above=0)
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            design, y = self._read(X, y, sample_weight, workers, reset=False)
            problem, mean = PosteriorProblem(design, y, alpha, lambda_), self._parameters(1)
            model = Posterior(*mean, self._spread_, self.X_offset_)
            [bounds] = decide(problem.ridge, mean, tol)
            return _with_note(problem.check(model, bounds, self._priors(), tol), design)

    def _read(
        self, X: Data, y: Data, sample_weight: Data, workers: Workers, *, reset: bool
    ) -> tuple[Design, Array]:
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=reset, y_numeric=True)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        d = X.shape[1]
        require_memory(80.0 * d**2, f"The posterior covariance of {d:,} columns", _USE_RIDGE)
        return regression_design(X, y, weight, workers, self.fit_intercept)

    def _priors(self) -> Priors:
        names = [item.name for item in fields(Priors)]
        return Priors(*(check_number(name, getattr(self, name), at_least=0) for name in names))

    def _start(self, evidence: Evidence) -> float | None:
        """log(λ/α) to climb from. One that is not given takes scikit-learn's default."""
        if self.alpha_init is None and self.lambda_init is None:
            return None
        variance, lambda_ = np.float64(evidence.variance), 1.0
        if self.alpha_init is not None:
            variance = 1 / np.float64(check_number("alpha_init", self.alpha_init, at_least=0))
        if self.lambda_init is not None:
            lambda_ = check_number("lambda_init", self.lambda_init, at_least=0)
        return float(np.log(lambda_ * variance))

    def _advice(self, priors: Priors, out_of_iterations: bool) -> str:
        if not (priors.alpha_2 and priors.lambda_2 and priors.lambda_1):
            return "Without priors the evidence may rise for ever: keep their defaults."
        if out_of_iterations:
            return "It ran out of iterations: raise max_iter."
        return (
            "The fit is too nearly perfect, or the columns too nearly dependent, for float64 to "
            "hold the posterior: centre and scale X and y, or raise alpha_2."
        )

    def _check_state(self) -> None:
        d = getattr(self, "n_features_in_", -1)
        for name in ("coef_", "X_offset_"):
            self._require_array(name, (d,))
        self._require_array("_spread_", (d, None))
        for name in ("alpha_", "lambda_"):
            check_number(name, getattr(self, name, None), above=0)
        if not isinstance(getattr(self, "intercept_", None), float):
            raise ValueError("intercept_ is missing or is not a number")


def _with_note(certificate: Certificate, design: Design) -> Certificate:
    if design.total_weight - design.intercept - certificate.details["effective_parameters"] > 0.5:
        return certificate
    note = "The fit passes through every row, so alpha_ is set by its prior and not by the noise."
    return replace(certificate, details={**certificate.details, "note": note})
