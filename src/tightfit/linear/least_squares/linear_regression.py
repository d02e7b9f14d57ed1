"""The ordinary least squares estimator."""

import math
from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.parameters import check_flag, check_integer, check_tol, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.least_squares.base import MAX_ITER, Fit, LeastSquaresModel, Pose
from tightfit.linear.least_squares.inference import (
    Covariance,
    gaussian_log_likelihood,
    goodness_of_fit,
)
from tightfit.linear.least_squares.problem import RidgeProblem
from tightfit.linear.summary import Summary, column_names, critical_value, summarise
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import WIDEST_DIRECT, sharpen

_NO_FREEDOM = (
    "No degrees of freedom are left to measure the noise: the rows must outnumber the "
    "coefficients. Weights count as repeated rows, so scale them to add up to the number of rows."
)


class LinearRegression(LeastSquaresModel):
    """Least squares: minimises ‖y − Xw − b‖², and proves it.

    Where columns are dependent, w is the solution of least norm.

    Parameters
    ----------
    fit_intercept : bool, default=True
    copy_X : bool, default=True
        Accepted as in scikit-learn, with no effect. X is never changed.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach. It has no say in the rank.
    n_jobs : int, optional
        Threads; by default every usable core.
    positive : bool, default=False
        Whether to keep every coefficient at or above zero. There are then no standard errors.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    coef_stderr_, intercept_stderr_ : shaped like `coef_` and `intercept_`
        Standard errors; NaN where the data does not determine one.
    noise_variance_ : float or array of shape (n_targets,)
        The unbiased estimate: the sum of squared residuals over its degrees of freedom.
    rank_ : int or None
        The rank of X, centred if there is an intercept. None for sparse X too wide to factorise.
    dependent_columns_ : array of int, or None where `rank_` is
        The positions of the columns that are constant or take part in a dependency.
    singular_ : array of shape (min(n_rows, n_features),)
        The singular values of the centred, weighted X, worked out on request.
    certificate_ : Certificate
    """

    _basis_: Array

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        verbose: bool | int = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.verbose = verbose

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. y has one value for each row, or a column for each target."""
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            return self._fit_design(*self._read(X, y, sample_weight, workers, reset=True))

    def _fit_design(self, design: Design, y: Array, pose: Pose = RidgeProblem) -> Self:
        tol, progress = check_tol(self.tol), Progress("LinearRegression", self.verbose)
        check_flag("copy_X", self.copy_X)
        fit = self._solve(design, y, tol, MAX_ITER, progress, pose)
        self.coef_ = self.coef_.reshape(*y.shape[1:], -1)
        self._keep_factorisation(fit)
        self._keep_standard_errors(design.intercept)
        self._record(fit.certificate, self._advice(design))
        return self

    def predict_interval(self, X: Data, level: float = 0.95) -> tuple[Array, Array]:
        """(lower, upper): a new y at each row falls between them with probability `level`.

        The interval is infinite for a row that breaks a dependency among the training columns.
        """
        covariance, df = self._covariance(), self._residual_df()
        if not df:
            raise ValueError(_NO_FREEDOM)
        quantile, centre = critical_value(level, df), self.predict(X)
        with thread_pool(self.n_jobs) as workers:
            spread = np.hypot(covariance.of_scores(check_rows(self, X), workers), 1.0)
        known = np.isfinite(spread)
        reach = np.full(centre.shape, np.inf)
        reach[known] = quantile * np.multiply.outer(spread[known], np.sqrt(self.noise_variance_))
        return centre - reach, centre + reach

    def summary(self, level: float = 0.95, *, target: int | None = None) -> Summary:
        """Coefficients with standard errors, t tests and intervals, and the likelihood's figures.

        `target` is the position of a column of y, where there were several.
        """
        covariance, k = self._covariance(), self._target(target)
        coef, intercept = self._parameters(len(self._squares_))
        names, estimate = column_names(self), coef[k]
        stderr = np.atleast_2d(self.coef_stderr_)[k]
        if covariance.has_intercept:
            names, estimate = ["(intercept)", *names], np.r_[intercept[k], estimate]
            stderr = np.r_[np.ravel(self.intercept_stderr_)[k], stderr]
        squares, n_parameters = float(self._squares_[k]), covariance.basis.shape[1]
        rank, df = n_parameters - covariance.has_intercept, self._residual_df()
        return summarise(
            "Least squares",
            names,
            estimate,
            stderr,
            level=level,
            n_rows=self._total_weight_,
            n_parameters=n_parameters,
            log_likelihood=gaussian_log_likelihood(squares, self._total_weight_),
            residual_df=df,
            noise_variance=float(np.ravel(self.noise_variance_)[k]),
            figures={
                "ml_noise_variance": squares / self._total_weight_,
                **goodness_of_fit(squares, self._variation_[k], rank, df),
            },
            notes=self._notes(),
        )

    @property
    def singular_(self) -> Array:
        """The singular values of the centred, weighted X, largest first."""
        check_is_fitted(self)
        if not hasattr(self, "_basis_"):
            raise AttributeError("singular_ is not known: X was too wide to factorise.")
        found = self._stored_covariance().singular_values()
        return np.pad(found, (0, min(self._n_rows_, self.n_features_in_) - len(found)))

    def _alphas(self, n_targets: int) -> Array:
        return np.zeros(n_targets)

    def _is_positive(self) -> bool:
        return check_flag("positive", self.positive)

    def _keep_factorisation(self, fit: Fit) -> None:
        problem, design = fit.problem, fit.problem.design
        self._squares_, self._variation_ = fit.objectives, problem.y_variation
        self._n_rows_, self._total_weight_ = design.n_rows, design.total_weight
        self._constrained_ = problem.positive
        self.rank_: int | None = None
        self.dependent_columns_: Array | None = None
        for item in fields(Covariance):
            self.__dict__.pop(f"_{item.name}_", None)
        if problem.can_whiten:
            white = sharpen(problem.whitening, design, problem.root)
            self.rank_ = white.rank - design.intercept
            self.dependent_columns_ = problem.dependent_columns()
            for name, value in vars(Covariance.of(design, white)).items():
                setattr(self, f"_{name}_", value)

    def _keep_standard_errors(self, intercept: bool) -> None:
        d, df = self.n_features_in_, self._residual_df()
        variance = self._squares_ / df if df > 0 else self._squares_ * np.nan
        of_coef, of_intercept = np.full(d, np.nan), math.nan
        if self._obstacle() is None:
            covariance = self._stored_covariance()
            of_coef = covariance.of_coefficients()
            of_coef[self.dependent_columns_] = np.nan
            at_origin = covariance.of_scores(np.zeros((1, d)), Workers())[0]
            of_intercept = at_origin if np.isfinite(at_origin) else math.nan
        single = self.coef_.ndim == 1
        self.noise_variance_: Any = float(variance[0]) if single else variance
        self.coef_stderr_ = np.outer(np.sqrt(variance), of_coef).reshape(self.coef_.shape)
        self.intercept_stderr_: Any = (
            np.sqrt(self.noise_variance_) * of_intercept if intercept else 0.0
        )
        if single:
            self.intercept_stderr_ = float(self.intercept_stderr_)

    def _residual_df(self) -> float:
        if not hasattr(self, "_basis_"):
            return math.nan
        df: float = self._total_weight_ - self._basis_.shape[1]
        # Weights scaled to add up to a whole number seldom do so exactly.
        return df if df > 1e-9 * self._total_weight_ else 0.0

    def _obstacle(self) -> str | None:
        """Why this fit has no standard errors, if it has none."""
        if self._constrained_:
            return "With positive=True the estimates are not Gaussian, so t tests do not apply."
        if not hasattr(self, "_basis_") or (
            len(self._basis_) > WIDEST_DIRECT and self._n_rows_ < len(self._basis_)
        ):
            return f"Above {WIDEST_DIRECT:,} columns they need dense X with more rows than columns."
        return None

    def _covariance(self) -> Covariance:
        check_is_fitted(self)
        if obstacle := self._obstacle():
            raise ValueError(f"This fit has no standard errors. {obstacle}")
        return self._stored_covariance()

    def _stored_covariance(self) -> Covariance:
        return Covariance(*(getattr(self, f"_{item.name}_") for item in fields(Covariance)))

    def _target(self, target: int | None) -> int:
        n_targets = len(self._squares_)
        if target is None and n_targets == 1:
            return 0
        if target is None or check_integer("target", target, at_least=0) >= n_targets:
            refuse("target", f"the position of a column of y, from 0 to {n_targets - 1}", target)
        return target

    def _notes(self) -> list[str]:
        notes = [] if self.certificate_.ok else ["The fit is not certified."]
        if "note" in self.certificate_.details:
            notes.append(self.certificate_.details["note"])
        if self.rank_ != self.n_features_in_:
            notes.append("Their coefficients are one solution of many, and have no standard error.")
        return notes if self._residual_df() else [*notes, _NO_FREEDOM]

    def _check_state(self) -> None:
        n_targets, d = self._check_coefficients(), self.n_features_in_
        self._require_array("coef_stderr_", self.coef_.shape)
        for name in ("_squares_", "_variation_"):
            self._require_array(name, (n_targets,))
        for name in ("noise_variance_", "intercept_stderr_"):
            if not isinstance(getattr(self, name, None), float):
                self._require_array(name, (n_targets,))
        for name, kind in (("_n_rows_", int), ("_total_weight_", float), ("_constrained_", bool)):
            if not isinstance(getattr(self, name, None), kind):
                raise ValueError(f"{name} is missing or is not of type {kind.__name__}")
        if getattr(self, "rank_", 0) is None:
            return
        width = len(self._require_array("_lengths_", (None,)))
        if width not in (d, d + 1):
            raise ValueError(f"_lengths_ has {width} values for {d} columns")
        self._require_array("_shift_", (d,))
        self._require_array("_constant_", (d,), "b")
        self._require_array("_basis_", (width, None))
        self._require_array("_null_", (width, None))
        self._require_array("dependent_columns_", (None,), "i")
