"""The Bayesian ridge regression estimator."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, NONE, check_number, choice
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.bayesian.problem import GammaPriors, PosteriorProblem
from tightfit.linear.bayesian.solver import Evidence, maximise_evidence
from tightfit.linear.least_squares.base import LeastSquaresModel, judge
from tightfit.linear.least_squares.problem import LeastSquaresProblem
from tightfit.linear.least_squares.solver import LeastSquaresFit, solve_ridge
from tightfit.linear.least_squares.spectrum import decompose
from tightfit.numerics.row_blocks import RowBlocks, centred_product
from tightfit.numerics.row_source import RowSource
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import describe

_CERTIFIED_TO = 1e-6
_INTERPOLATES = "The fit passes through every row, so alpha_ is set by its prior, not by the noise."
_USE_RIDGE = "Ridge and RidgeCV(cv=5) keep no covariance, and need no such memory."


@dataclass(eq=False, repr=False, kw_only=True)
class BayesianRidge(LeastSquaresModel):
    """Ridge regression with a Gaussian posterior, and the two precisions of highest evidence.

    The certificate says that the posterior's and the evidence's equations hold to 1e-6.

    Parameters
    ----------
    max_iter : int, default=300
        The limit on steps towards the maximum. About ten are needed.
    tol : float, default=1e-3
        Accepted as in scikit-learn, with no effect: the maximum is found to full precision.
    alpha_1, lambda_1 : float, default=1e-6
        The shapes of the Gamma priors on the noise's precision, and on the coefficients'.
    alpha_2, lambda_2 : float or "scale", default="scale"
        Their rates, in the units of y² and of w². "scale" takes 1e-12 of y's variance, and 1e-6
        of y's variance over the sum of the columns', so that neither depends on the units.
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

    max_iter: int = 300
    tol: float = 1e-3
    alpha_1: float = 1e-6
    alpha_2: float | str = "scale"
    lambda_1: float = 1e-6
    lambda_2: float | str = "scale"
    alpha_init: float | None = None
    lambda_init: float | None = None
    compute_score: bool = False
    copy_X: bool = True

    _certifies_to_tol = False
    _parameter_rules: ClassVar = {
        "max_iter": COUNT,
        "compute_score": FLAG,
        **dict.fromkeys(["alpha_1", "lambda_1"], NON_NEGATIVE),
        **dict.fromkeys(["alpha_2", "lambda_2"], NON_NEGATIVE | choice("scale")),
        **dict.fromkeys(["alpha_init", "lambda_init"], NON_NEGATIVE | NONE),
    }
    _fitted_shapes: ClassVar = {
        **dict.fromkeys(["coef_", "X_offset_"], Shape("features")),
        "_spread_": Shape("features", None),
    }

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

    def _unpenalised(self, rows: RowSource) -> LeastSquaresProblem:
        d = self.n_features_in_
        require_memory(80.0 * d**2, f"The posterior covariance of {d:,} columns", _USE_RIDGE)
        return super()._unpenalised(rows)

    def _fit_rows(self, rows: RowSource) -> None:
        whole, progress = self._unpenalised(rows), Progress("BayesianRidge", self.verbose)
        priors = self._priors(whole)
        evidence = Evidence(decompose(whole.design, _USE_RIDGE), priors)
        self.alpha_, self.lambda_, scores = maximise_evidence(
            evidence, self._start(whole), self.max_iter
        )
        if not (0 < self.alpha_ < math.inf and 0 < self.lambda_ / self.alpha_ < math.inf):
            raise ValueError(
                "The evidence has no maximum that float64 can hold. Keep alpha_2 and lambda_2 "
                "above 0, and scale X and y."
            )
        progress.update(f"log evidence {scores[-1]:.10g}")
        self.n_iter_ = max(1, len(scores) - 1)
        self.scores_ = np.array(scores if self.compute_score else [])
        problem = PosteriorProblem(whole, self.alpha_, self.lambda_)
        fit = solve_ridge(problem.ridge, _CERTIFIED_TO, Progress())
        self.coef_, self.intercept_ = fit.model[0][0], float(fit.model[1][0])
        self._spread_, self.X_offset_ = problem.covariance_factor(), problem.centre
        self.X_scale_ = np.ones(self.n_features_in_)
        certificate = self._check(rows, problem, fit, _CERTIFIED_TO)
        progress.say(certificate)
        self._record(certificate, self._advice(priors))

    def _certify_rows(self, rows: RowSource, tol: float | None) -> Certificate:
        self._check_state()
        problem = PosteriorProblem(self._unpenalised(rows), self.alpha_, self.lambda_)
        tol = tol or _CERTIFIED_TO
        fit = judge(problem.ridge, self._parameters(1), tol)
        return self._check(rows, problem, fit, tol)

    def _check(
        self, rows: RowSource, problem: PosteriorProblem, fit: LeastSquaresFit, tol: float
    ) -> Certificate:
        priors, posterior = self._priors(problem.ridge), (self._spread_, self.X_offset_)
        certificate = problem.check(self._parameters(1), *posterior, fit.bounds[0], priors, tol)
        if rows.total_weight - self.fit_intercept - problem.gamma.value <= 0.5:
            certificate = certificate._with(note=_INTERPOLATES)
        values = ", ".join(f"{name}={value:.3g}" for name, value in priors._asdict().items())
        return describe(
            self._with_assumption(certificate, problem.ridge),
            f"a stationary point of Bayesian ridge regression's evidence, with {values}",
            rows,
            no_better_than_constant=fit.is_no_better_than_constant,
        )

    def _priors(self, problem: LeastSquaresProblem) -> GammaPriors:
        design, y, d = problem.design, problem.y_moments, self.n_features_in_
        squares = design.gram.diagonal()[:d] / design.total_weight
        if design.intercept:
            squares = squares - (design.gram[d, :d] / design.total_weight) ** 2
        of_y, of_X = y.variance[0] or y.mean[0] ** 2 or 1.0, squares @ design.scale**2 or 1.0
        alpha_2 = 1e-12 * of_y if isinstance(self.alpha_2, str) else self.alpha_2
        lambda_2 = 1e-6 * of_y / of_X if isinstance(self.lambda_2, str) else self.lambda_2
        return GammaPriors(self.alpha_1, alpha_2, self.lambda_1, lambda_2)

    def _start(self, problem: LeastSquaresProblem) -> float | None:
        """log(λ/α) to climb from. One that is not given takes scikit-learn's default."""
        if self.alpha_init is None and self.lambda_init is None:
            return None
        variance = problem.variation[0] / problem.design.total_weight
        log_alpha = -np.log(variance) if self.alpha_init is None else np.log(self.alpha_init)
        return float(np.log(1.0 if self.lambda_init is None else self.lambda_init) - log_alpha)

    def _advice(self, priors: GammaPriors) -> str:
        if not (priors.alpha_2 and priors.lambda_2 and priors.lambda_1):
            return "Without priors the evidence may rise for ever: keep their defaults."
        if self.n_iter_ >= self.max_iter:
            return "It ran out of iterations: raise max_iter."
        return (
            "The fit is too nearly perfect, or the columns too nearly dependent, for float64 to "
            "hold the posterior: centre and scale X and y, or raise alpha_2."
        )

    def _check_state(self) -> None:
        super()._check_state()
        for name in ("alpha_", "lambda_"):
            check_number(name, getattr(self, name, None), above=0)
