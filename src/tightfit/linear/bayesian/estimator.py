"""The Bayesian ridge regression estimator."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.docstrings import described_like
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, NONE, check_number, choice
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.bayesian.problem import (
    GammaPriors,
    PosteriorProblem,
    WidePosteriorProblem,
    unseen_part,
)
from tightfit.linear.bayesian.solver import Evidence, maximise_evidence
from tightfit.linear.least_squares.base import LeastSquaresModel, judge, minimise
from tightfit.linear.least_squares.linear_regression import LinearRegression
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem
from tightfit.linear.least_squares.solver import ITERATION_LIMIT, LeastSquaresFit
from tightfit.linear.least_squares.spectrum import decompose
from tightfit.linear.least_squares.steps import centred_squares
from tightfit.numerics.row_blocks import RowBlocks, centred_product, dense
from tightfit.numerics.row_source import RowSource
from tightfit.numerics.whitening import WIDEST_DIRECT
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS
from tightfit.proof.subject import describe

_CERTIFIED_TO = 1e-6
_INTERPOLATES = "The fit passes through every row, so alpha_ is set by its prior, not by the noise."
_USE_STD = "predict(X, return_std=True) needs no such memory."
# Above this many columns, and twice the rows, only the rows' span is factorised.
_WIDEST_WHOLE = 200
_USE_RIDGE = "Ridge and RidgeCV(cv=5) keep no covariance, and need no such memory."


@described_like(LinearRegression)
@dataclass(eq=False, repr=False, kw_only=True)
class BayesianRidge(LeastSquaresModel):
    """Ridge regression with a Gaussian posterior, and two precisions that maximise the evidence.

    The certificate says that the posterior's and the evidence's equations hold to 1e-6.

    Parameters
    ----------
    max_iter : int, default=300
        The limit on steps towards the maximum. About ten are needed.
    tol : float, default=1e-3
        Accepted as in scikit-learn, with no effect: the maximum is found to full precision.
    alpha_1, lambda_1 : float, default=1e-6
        The shapes of the Gamma priors on the noise's precision α, and on the coefficients' λ.
    alpha_2, lambda_2 : float or "scale", default="scale"
        The rates of those priors. "scale" takes 1e-12 of y's variance for α, and for λ 1e-6 of y's
        variance over the sum of the columns', so that neither depends on the units.
    alpha_init, lambda_init : float, optional
        Where α and λ start. If either is given, the maximum uphill from there is taken. If not,
        of several maxima that with the least error in generalised cross-validation is.
    compute_score : bool, default=False
        Whether to keep `scores_`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The posterior mean of the coefficients.
    intercept_ : float
        The intercept.
    sigma_ : ndarray of shape (n_features, n_features)
        The posterior covariance of the coefficients, worked out on request.
    alpha_ : float
        The precision of the noise, which is one over its variance.
    lambda_ : float
        The precision of the coefficients' prior.
    scores_ : ndarray
        The log evidence at `alpha_init` and `lambda_init`, which default to 1/var(y) and 1, and
        then after each step. It is empty without `compute_score`.
    n_iter_ : int
        The number of steps taken.
    X_offset_ : ndarray of shape (n_features,)
        The weighted mean of the rows; zero without an intercept.
    X_scale_ : ndarray of shape (n_features,)
        Ones, as in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import BayesianRidge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = BayesianRidge().fit(X, y)
    >>> mean, std = model.predict(X[:1], return_std=True)
    >>> mean.round().tolist(), std.round().tolist()
    ([203.0], [55.0])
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

    _certifies_to_tol, _drops_empty_columns = False, False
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
        """The mean of a new y at each row.

        Parameters
        ----------
        return_std : bool, default=False
            Whether to return its standard deviation too.
        """
        mean = self._scores(X)
        if not return_std:
            return mean
        X = check_rows(self, X)

        def block_spread(rows: slice) -> Array:
            along = centred_product(X[rows], self.X_offset_, self._spread_)
            spread = np.linalg.norm(along, axis=1)
            if self._is_wide:
                rest = unseen_part(dense(X[rows]) - self.X_offset_, self._spread_)
                spread = np.hypot(spread, np.linalg.norm(rest, axis=1) / math.sqrt(self.lambda_))
            return np.asarray(spread)

        with thread_pool(self.n_jobs) as workers:
            blocks = RowBlocks(X, workers)
            spread = np.concatenate(blocks.map(block_spread, blocks.narrowed(X.shape[1])))
        return mean, np.hypot(spread, self.alpha_**-0.5)

    @property
    def sigma_(self) -> Array:
        """The posterior covariance of the coefficients."""
        check_is_fitted(self)
        C, d = self._spread_, self.n_features_in_
        if not self._is_wide:
            return np.asarray(C @ C.T)
        require_memory(32.0 * d**2, f"The posterior covariance of {d:,} columns", _USE_STD)
        return np.asarray(C @ C.T + unseen_part(np.eye(d), C) / self.lambda_)

    @property
    def _is_wide(self) -> bool:
        """Whether the factor leaves out the directions that keep their prior."""
        d, rank = self._spread_.shape
        return bool(d > max(2 * rank, _WIDEST_WHOLE))

    def _fit_rows(self, rows: RowSource) -> None:
        whole, progress = self._unpenalised(rows), Progress("BayesianRidge", self.verbose)
        n, d = whole.design.n_rows, whole.design.n_features
        require_memory(
            80.0 * d * min(d, 2 * n), f"The posterior covariance of {d:,} columns", _USE_RIDGE
        )
        log_alpha, log_t = self._initial(whole)
        start = None if self.alpha_init is None and self.lambda_init is None else log_t
        for least_ratio in (math.inf, 0.0):
            spectrum = decompose(whole.design, _USE_RIDGE, least_ratio)
            evidence = Evidence(spectrum, priors := self._priors(whole))
            self.alpha_, self.lambda_, scores = maximise_evidence(evidence, start, self.max_iter)
            if spectrum.serves(np.divide(self.lambda_, self.alpha_)):
                break
        if not (0 < self.alpha_ < math.inf and 0 < self.lambda_ / self.alpha_ < math.inf):
            raise ValueError(
                "The evidence has no maximum that float64 can hold. Keep alpha_2 and lambda_2 "
                "above 0, and scale X and y."
            )
        progress.update(f"log evidence {scores[-1]:.10g}")
        self.n_iter_ = max(1, len(scores) - 1)
        self.scores_ = np.empty(0)
        if self.compute_score:
            # The last score is that of the best step, once more.
            self.scores_ = np.array([evidence.score(log_alpha, log_t), *scores[:-2], scores[-1]])
        self.X_scale_, wide = np.ones(d), d > max(2 * n, _WIDEST_WHOLE)
        precisions = self.alpha_, self.lambda_
        if wide:
            certificate = self._keep(rows, WidePosteriorProblem(whole, *precisions), priors)
        # Columns of very different sizes need the factor of all directions.
        if not wide or (not certificate.ok and d <= WIDEST_DIRECT):
            certificate = self._keep(rows, PosteriorProblem(whole, *precisions), priors)
        progress.say(certificate)
        self._record(certificate, self._advice(priors))

    def _keep(self, rows: RowSource, problem: PosteriorProblem, priors: GammaPriors) -> Certificate:
        """Set the posterior, and check it."""
        fit = minimise(problem.ridge, _CERTIFIED_TO, ITERATION_LIMIT, Progress(), None)
        self.coef_, self.intercept_ = fit.model[0][0], float(fit.model[1][0])
        self._spread_, self.X_offset_ = problem.covariance_factor(), problem.centre
        return self._check(rows, problem, fit, priors, _CERTIFIED_TO)

    def _certify_rows(self, rows: RowSource, tol: float | None) -> Certificate:
        self._check_state()
        kind = WidePosteriorProblem if self._is_wide else PosteriorProblem
        problem = kind(self._unpenalised(rows), self.alpha_, self.lambda_)
        tol = tol or _CERTIFIED_TO
        fit = judge(problem.ridge, self._parameters(1), tol)
        return self._check(rows, problem, fit, self._priors(problem.ridge), tol)

    def _check(
        self,
        rows: RowSource,
        problem: PosteriorProblem,
        fit: LeastSquaresFit,
        priors: GammaPriors,
        tol: float,
    ) -> Certificate:
        posterior = self._spread_, self.X_offset_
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
        design, y = problem.design, problem.y_moments
        squares = centred_squares(design) / design.total_weight
        of_y, of_X = y.variance[0] or y.mean[0] ** 2 or 1.0, squares @ design.scale**2 or 1.0
        alpha_2 = 1e-12 * of_y if isinstance(self.alpha_2, str) else self.alpha_2
        lambda_2 = 1e-6 * of_y / of_X if isinstance(self.lambda_2, str) else self.lambda_2
        return GammaPriors(self.alpha_1, alpha_2, self.lambda_1, lambda_2)

    def _initial(self, problem: LeastSquaresProblem) -> tuple[float, float]:
        """log α and log(λ/α) at the start. One that is not given takes scikit-learn's default."""
        variance = problem.y_moments.variance[0] or EPS
        log_alpha = -np.log(variance) if self.alpha_init is None else np.log(self.alpha_init)
        log_lambda = np.log(1.0 if self.lambda_init is None else self.lambda_init)
        return float(log_alpha), float(log_lambda - log_alpha)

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
