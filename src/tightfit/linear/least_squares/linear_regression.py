"""Ordinary least squares, with its standard errors and tests."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.parameters import check_choice, check_integer, refuse
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.inverse_hessian import InverseHessian
from tightfit.linear.least_squares.base import LeastSquaresModel
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem, Model
from tightfit.linear.least_squares.sandwich import sandwiches
from tightfit.linear.summary import Summary, critical_value, feature_names
from tightfit.numerics.row_source import RowSource
from tightfit.numerics.whitening import WIDEST_DIRECT, can_whiten, sharpen

_NO_FREEDOM = "No degrees of freedom are left for the noise: rows must outnumber coefficients."
_UNCENTRED = (
    "Without an intercept, R squared and the F test compare the fit with zero, and not with y's "
    "mean as score() does."
)
# Where `coef_stderr_` came from, and what the summary says of it. Format 1 did not record that.
_SOURCES = {
    "classical": "",
    "sandwich": "The weights vary, so standard errors and the F test use the sandwich (HC3).",
    "unrecorded": "These figures assume equal weights, which the model's file does not record.",
    "missing": "",
}
# The attributes that hold the fields of an `InverseHessian`, in its order.
_INVERSE = ("_shift_", "_basis_", "_null_", "_lengths_", "_constant_", "dependent_columns_")


@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(MultiOutputMixin, LeastSquaresModel):
    """Least squares: minimises ‖y − Xw − b‖², and proves it.

    Where columns are dependent, w is the solution of least norm.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept, which has no penalty.
    copy_X : bool, default=True
        Accepted as in scikit-learn, with no effect. X is never changed.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach. Zero stands for 1e-12.
    positive : bool, default=False
        Whether to keep every coefficient at or above zero.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    coef_stderr_, intercept_stderr_ : ndarray or float
        Their standard errors, which are robust ones if the weights vary. They are NaN where the
        data does not determine them, and with `positive`.
    noise_variance_ : float or ndarray of shape (n_targets,)
        The sum of squared residuals, with weights of mean 1, over its degrees of freedom.
    rank_ : int or None
        The rank of X, centred if there is an intercept. None for sparse X too wide to factorise.
    dependent_columns_ : ndarray of int, or None where `rank_` is
        The positions of the columns that are constant or take part in a dependency.
    singular_ : ndarray of shape (min(n_rows, n_features),)
        The singular values of the centred, weighted X, worked out on request.

    Examples
    --------
    >>> from tightfit import LinearRegression
    >>> model = LinearRegression().fit([[0], [1], [2], [3]], [1.0, 3.5, 4.5, 7.0])
    >>> model.coef_.round(2).tolist(), model.coef_stderr_.round(2).tolist()
    ([1.9], [0.21])
    >>> model.certificate_.status
    'certified'
    """

    copy_X: bool = True
    positive: bool = False

    _not_covered = ("the standard errors and intervals",)

    def predict_interval(
        self, X: Data, level: float = 0.95, weights: str = "robust"
    ) -> tuple[Array, Array]:
        """The lower and the upper end of an interval for a new y at each row.

        The interval is infinite for a row that breaks a dependency among the training columns.

        Parameters
        ----------
        level : float, default=0.95
            The probability that a new y falls inside.
        weights : "robust" or "counts", default="robust"
            What the fit's weights stand for, as in `summary`.
        """
        inverse, (n, df) = self._checked_inverse(), self._counts(weights)
        if not df:
            raise ValueError(_NO_FREEDOM)
        quantile, centre = critical_value(level, df), self.predict(X)
        with thread_pool(self.n_jobs) as workers:
            spread = inverse.of_scores(check_rows(self, X), workers)
        spread, known = np.hypot(spread, math.sqrt(n / self._total_weight_)), np.isfinite(spread)
        reach = np.full((len(centre), len(self._squares_)), np.inf)
        reach[known] = quantile * np.outer(spread[known], np.sqrt(self._squares_ / df))
        return centre - reach.reshape(centre.shape), centre + reach.reshape(centre.shape)

    def summary(
        self, level: float = 0.95, weights: str = "robust", *, target: int | None = None
    ) -> Summary:
        """Coefficients with standard errors, t tests and intervals, and the likelihood's figures.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the intervals.
        weights : "robust" or "counts", default="robust"
            With "robust" the scale of the fit's weights has no effect, and the tests hold for
            survey weights and precisions alike. "counts" takes a weight of k for k rows.
        target : int, optional
            The position of a column of y, where there were several.
        """
        inverse, (n, df), k = self._checked_inverse(), self._counts(weights), self._target(target)
        source = self._stderr_source_ if weights == "robust" else "classical"
        if source == "missing":
            raise ValueError(
                "This weighted model comes from a file without robust standard errors. Fit it "
                "again, or pass weights='counts' if its weights count repeated rows."
            )
        coef, intercept = self._parameters(len(self._squares_))
        squares, rank = self._squares_[k], inverse.basis.shape[1] - inverse.has_intercept
        with np.errstate(all="ignore"):
            variance, mean_square = squares / (df or math.nan), squares / self._total_weight_
            stderr = inverse.standard_errors() * np.sqrt(variance)
            wald = max(self._variation_[k] - squares, 0.0) / variance
            if source == "sandwich":
                of_intercept = np.resize(self.intercept_stderr_, len(coef))[k]
                stderr = np.r_[of_intercept, np.atleast_2d(self.coef_stderr_)[k]]
                wald = self._wald_[k]
            unexplained = squares / self._variation_[k]
            log_likelihood = -n / 2 * (np.log(2 * math.pi * mean_square) + 1)
        figures = {"ml_noise_variance": float(mean_square), "r_squared": float(1 - unexplained)}
        if df > 0 and rank > 0:
            figures["adjusted_r_squared"] = float(1 - unexplained * (df + rank) / df)
            figures["f_statistic"] = float(wald / rank)
            figures["f_p_value"] = float(special.fdtrc(rank, df, wald / rank))
        notes = [] if self.certificate_.ok else ["The fit is not certified."]
        notes.append(self.certificate_.details.get("note", ""))
        if rank < self.n_features_in_:
            notes.append("Their coefficients are one solution of many, and have no standard error.")
        if not inverse.has_intercept:
            notes.append(_UNCENTRED)
        shown = slice(0 if inverse.has_intercept else 1, None)
        return Summary(
            "Least squares",
            ["(intercept)", *feature_names(self)][shown],
            np.r_[intercept[k], coef[k]][shown],
            stderr[shown],
            level=level,
            n_rows=n,
            n_parameters=inverse.basis.shape[1],
            log_likelihood=float(log_likelihood),
            residual_df=df,
            noise_variance=float(variance * n / self._total_weight_),
            figures=figures,
            notes=[note for note in (*notes, _SOURCES[source] if df else _NO_FREEDOM) if note],
        )

    @property
    def singular_(self) -> Array:
        """The singular values of the centred, weighted X, largest first."""
        check_is_fitted(self)
        if not hasattr(self, "_basis_"):
            raise AttributeError("singular_ is not known: X was too wide to factorise.")
        found = self._inverse().singular_values()
        return np.pad(found, (0, min(self._n_rows_, self.n_features_in_) - len(found)))

    def _fit_rows(self, rows: RowSource) -> None:
        whole = self._unpenalised(rows)
        fit, design = self._solve(whole, rows.y_shape), whole.design
        self.coef_ = self.coef_.reshape(*rows.y_shape, -1)
        self._squares_ = np.array([part.primal for part in fit.bounds])
        self._variation_, self._constrained_ = whole.variation, whole.positive
        self._n_rows_, self._total_weight_ = design.n_rows, design.total_weight
        self._keep_inference(whole, fit.model, bool(rows.y_shape))
        self._end_fit(rows, whole, fit)

    def _keep_inference(self, problem: LeastSquaresProblem, model: Model, y_is_2d: bool) -> None:
        design = problem.design
        for name in _INVERSE:
            self.__dict__.pop(name, None)
        self.rank_: int | None = None
        self.dependent_columns_: Array | None = None
        if can_whiten(design, penalised=False):
            white = sharpen(problem.whitening, design, problem.sqrt_penalty)
            self.rank_ = white.rank - design.intercept
            inverse = InverseHessian.of(design, white)
            self.__dict__.update(zip(_INVERSE, vars(inverse).values(), strict=True))
        n, df = self._counts("robust") if self.rank_ is not None else (0, 0)
        noise = self._squares_ / (df or math.nan) * (n / self._total_weight_)
        stderr = np.full((len(noise), 1 + design.n_features), np.nan)
        self._stderr_source_, self._wald_ = "classical", noise * np.nan
        if df and self._obstacle() is None:
            stderr = np.sqrt(self._squares_ / df)[:, None] * inverse.standard_errors()
            if white.rank and design.weights_vary:
                self._stderr_source_ = "sandwich"
                for k, (root, wald) in enumerate(sandwiches(design, white, model, np.sqrt(noise))):
                    stderr[k], self._wald_[k] = inverse.standard_errors(root), wald
        self.coef_stderr_ = problem.columns.widen(stderr[:, 1:], np.nan).reshape(self.coef_.shape)
        self.noise_variance_: Any = noise if y_is_2d else float(noise[0])
        of_intercept = stderr[:, 0] if y_is_2d else float(stderr[0, 0])
        self.intercept_stderr_: Any = of_intercept if design.intercept else 0.0

    def _counts(self, weights: str) -> tuple[float, float]:
        """The number of observations, and the residuals' degrees of freedom."""
        as_counts = check_choice("weights", weights, ("robust", "counts")) == "counts"
        n = self._total_weight_ if as_counts else float(self._n_rows_)
        df = n - vars(self)["_basis_"].shape[1]
        # Weights scaled to add up to a whole number seldom do so exactly.
        return n, df if df > 1e-9 * n else 0.0

    def _obstacle(self) -> str | None:
        """Why this fit has no standard errors, if it has none."""
        if self._constrained_:
            return "With positive=True the estimates are not Gaussian, so t tests do not apply."
        if not hasattr(self, "_basis_") or (
            len(self._basis_) > WIDEST_DIRECT and self._n_rows_ < len(self._basis_)
        ):
            return f"Above {WIDEST_DIRECT:,} columns they need dense X with more rows than columns."
        return None

    def _checked_inverse(self) -> InverseHessian:
        check_is_fitted(self)
        if obstacle := self._obstacle():
            raise ValueError(f"This fit has no standard errors. {obstacle}")
        return self._inverse()

    def _inverse(self) -> InverseHessian:
        return InverseHessian(*(getattr(self, name) for name in _INVERSE))

    def _target(self, target: int | None) -> int:
        n_targets = len(self._squares_)
        if target is None and n_targets == 1:
            return 0
        if target is None or check_integer("target", target, at_least=0) >= n_targets:
            refuse("target", f"the position of a column of y, from 0 to {n_targets - 1}", target)
        return target

    def _check_state(self) -> None:
        super()._check_state()
        d = self.n_features_in_
        self._require_array("coef_stderr_", self.coef_.shape)
        self._check_per_target("noise_variance_", "intercept_stderr_")
        for name in ("_squares_", "_variation_", "_wald_"):
            self._require_array(name, (len(np.atleast_2d(self.coef_)),))
        check_choice("_stderr_source_", getattr(self, "_stderr_source_", None), _SOURCES)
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
