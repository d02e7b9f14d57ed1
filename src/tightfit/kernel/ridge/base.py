"""What KernelRidge and KernelRidgeCV share: a fit at given penalties, prediction and the check."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils import check_array, check_consistent_length

from tightfit.core.data import check_weights
from tightfit.core.memory import require_memory
from tightfit.core.parameters import (
    check_choice,
    check_flag,
    check_max_iter,
    check_number,
    check_tol,
    refuse,
)
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, spans, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import Geometry, KernelModel, Sample, are_objects
from tightfit.kernel.ridge.linear_problem import LinearProblem
from tightfit.kernel.ridge.linear_solver import solve_linear
from tightfit.kernel.ridge.problem import Expansion, Targets, audit, kernel_sums
from tightfit.kernel.ridge.solver import Settings, solve
from tightfit.kernel.ridge.verdict import certificate, examine, examine_linear
from tightfit.numerics.design import Design
from tightfit.numerics.kernels.formulas import Kernel, LinearKernel
from tightfit.numerics.row_blocks import column_sums, row_products, take_rows
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS

MAX_ITER = 2000
# These have no tiles of their own, so their matrix is formed whole and checked.
_WHOLE = ("cosine", "chi2", "additive_chi2")
_POLYNOMIAL = ("poly", "polynomial")
_NAMES = ("linear", *_POLYNOMIAL, "rbf", "laplacian", "sigmoid", *_WHOLE, "precomputed")


class KernelRidgeModel(MultiOutputMixin, RegressorMixin, KernelModel):
    """f(x) = Σ dual_coef_ᵢ·k(X_fit_ᵢ, x) + intercept_; the linear kernel uses coef_."""

    kernel_params: dict[str, Any] | None
    fit_intercept: bool
    tol: float
    max_iter: int | None
    n_jobs: int | None
    verbose: bool | int
    X_fit_: Matrix
    dual_coef_: Array
    intercept_: Any

    def predict(self, X: Data) -> Array:
        """f(x), with a column for each target if y had columns."""
        X = self._read_rows(X)
        with np.errstate(over="ignore", invalid="ignore"):
            if self._linear:
                values = row_products(X, np.atleast_2d(self.coef_).T)
            else:
                pieces = spans(X.shape[0], 1024 if self._callable else X.shape[0])
                values = np.concatenate([self._kernel_sums(X[rows]) for rows in pieces])
            values = values + self.intercept_
        if not np.isfinite(values).all():
            raise ValueError(
                "The predictions are not finite on these rows: their values are too large for the "
                "kernel, or the model's coefficients are damaged."
            )
        return np.asarray(values[:, 0] if self.dual_coef_.ndim == 1 else values)

    def _kernel_sums(self, X: Matrix) -> Array:
        kernel, rows, basis = self._facing(X)
        with thread_pool(self.n_jobs) as workers:
            return kernel_sums(rows, kernel._embed(basis), self._coefficients()[1], workers)

    def _penalty(self) -> Any:
        """The model's α: one for all targets, or one each."""
        raise NotImplementedError

    def _coefficients(self) -> tuple[Array, Array]:
        """The training rows that take part in f, and their coefficients as a matrix."""
        coef = np.asarray(self.dual_coef_, np.float64).reshape(len(self.dual_coef_), -1)
        used = np.flatnonzero(coef.any(axis=1))
        return used, coef[used]

    def _basis(self) -> tuple[Array, Matrix]:
        used = self._coefficients()[0]
        return used, self.X_fit_ if self._precomputed else take_rows(self.X_fit_, used)

    @property
    def _linear(self) -> bool:
        linear = isinstance(self._formula(), LinearKernel)
        if linear != hasattr(self, "coef_"):
            raise ValueError("kernel has changed since the fit; fit again.")
        return linear

    @property
    def _callable(self) -> bool:
        if not isinstance(self.kernel, str):
            return super()._callable
        fractional = self.kernel in _POLYNOMIAL and not isinstance(self.degree, Integral)
        return self.kernel in _WHOLE or fractional

    def _call_kernel(self, A: Matrix, B: Matrix) -> Array:
        """As in scikit-learn's KernelRidge, a callable takes two rows and returns a number."""
        require_memory(
            24.0 * A.shape[0] * B.shape[0],
            f"The matrix of kernel={self.kernel!r} on {A.shape[0]:,} rows",
            "The kernels 'rbf', 'laplacian', 'linear' and 'poly' (coef0 ≥ 0) never hold it.",
        )
        options = self.kernel_params or {}
        if isinstance(self.kernel, str):
            degree = check_number("degree", self.degree, at_least=0)
            options = {"gamma": self.gamma_, "degree": degree, "coef0": self.coef0}
        elif A.ndim == 1:
            K = [[self.kernel(a, b, **options) for b in B] for a in A]
            return np.asarray(check_array(K, dtype=np.float64, input_name="kernel(a, b)"))
        # Two copies, so that both triangles are computed and an asymmetric function is noticed.
        A, B = A.astype(np.float64), B.astype(np.float64)
        K = pairwise_kernels(A, B, metric=self.kernel, filter_params=True, **options)
        return np.asarray(check_array(K, dtype=np.float64, input_name="kernel(a, b)"))

    def _read(self, X: Data, y: Data, weight: Data, *, reset: bool) -> tuple[Matrix, Array, Array]:
        if not (callable(self.kernel) or isinstance(self.kernel, Kernel)):
            check_choice("kernel", self.kernel, _NAMES)
        if not isinstance(self.kernel_params, dict | None):
            refuse("kernel_params", "a dict or None", self.kernel_params)
        if self._callable and callable(self.kernel) and are_objects(X):
            check_consistent_length(X, y)
            X, weight = np.fromiter(X, dtype=object, count=len(X)), check_weights(weight, len(X))
        else:
            X, y, weight = self._read_training_data(
                X, y, weight, reset=reset, multi_output=True, y_numeric=True
            )
        return X, check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), weight

    def _resolve_gamma(self, sample: Sample, weight: Array) -> None:
        if self.gamma is None:
            self.gamma_ = 1 / sample.points.shape[1] if sample.points.ndim == 2 else 0.0
        else:
            super()._resolve_gamma(sample, weight)

    def _sample(self, X: Matrix, weight: Array) -> Sample:
        named = isinstance(self.kernel, str) and self.kernel == "linear"
        if not (named or isinstance(self.kernel, LinearKernel)):
            return super()._sample(X, weight)
        # Solving for w gains nothing from merging rows.
        present = np.flatnonzero(weight > 0)
        return Sample(take_rows(X, present), present, np.arange(len(present)))

    def _targets(self, sample: Sample, y: Array, weight: Array, penalty: Any) -> Targets:
        Y, weight = y.reshape(len(y), -1)[sample.present], weight[sample.present]
        with np.errstate(all="ignore"):
            squares = weight @ Y**2
        if (Y.any(axis=0) & ~((squares > 1e-280) & (squares < 1e280))).any():
            raise ValueError(
                "The weighted sum of y's squares must lie between 1e-280 and 1e280, for float64 to "
                "hold the objective. Use another unit for y, or rescale sample_weight."
            )
        alphas = check_penalties("alpha", penalty)
        if len(alphas) not in (1, Y.shape[1]):
            refuse("alpha", f"a number, or one for each of the {Y.shape[1]} targets", penalty)
        intercept = check_flag("fit_intercept", self.fit_intercept)
        return Targets(Y, weight, sample.point_of, np.resize(alphas, Y.shape[1]), intercept)

    def _settings(self, geometry: Geometry, workers: Workers, tol: float | None) -> Settings:
        """For `fit` where `tol` is None. `verify` is not held to the model's own limit on steps."""
        limit = check_max_iter(self.max_iter, MAX_ITER)
        return Settings(
            geometry.kernel,
            geometry.definite,
            tol or check_tol(self.tol),
            limit if tol is None else max(limit, MAX_ITER),
            workers,
            Progress(type(self).__name__, self.verbose),
        )

    def _prepare(self, X: Matrix, weight: Array) -> tuple[Sample, Geometry]:
        sample = self._sample(X, weight)
        self._resolve_gamma(sample, weight)
        return sample, self._geometry(X, sample, fitted=False)

    def _fit(self, X: Matrix, y: Array, weight: Array, sample: Sample, geometry: Geometry) -> None:
        """Fit checked data at `_penalty()`, store the model and certify it."""
        targets = self._targets(sample, y, weight, self._penalty())
        self.X_fit_ = np.empty((0, 0)) if self._precomputed else X.copy()
        self.__dict__.pop("coef_", None)
        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(geometry, workers, None)
            fit = self._fit_linear if isinstance(settings.kernel, LinearKernel) else self._fit_dual
            coef, intercept, found = fit(geometry.points, targets, settings)
        self.dual_coef_ = np.zeros(y.shape)
        self.dual_coef_[sample.present] = coef.reshape(len(coef), *y.shape[1:])
        self.intercept_ = float(intercept[0]) if y.ndim == 1 else intercept
        if y.ndim == 1 and hasattr(self, "coef_"):
            self.coef_: Array = self.coef_[0]
        settings.progress.say(found)
        self._record(found, self._advice(settings))

    def _fit_dual(
        self, points: Matrix, targets: Targets, settings: Settings
    ) -> tuple[Array, Array, Certificate]:
        solution = solve(points, targets, settings)
        self.n_iter_ = max(solution.steps, 1)
        coef = _share_out(solution.coef, targets, settings.kernel._lengths(points))
        model = Expansion(points[targets.point_of], targets.point_of, coef, solution.intercept)
        audits = audit(settings.kernel, model, points, targets, settings.workers)
        return coef, solution.intercept, certificate(audits, settings)

    def _fit_linear(
        self, X: Matrix, targets: Targets, settings: Settings
    ) -> tuple[Array, Array, Certificate]:
        problems = _linear_problems(X, targets, settings.workers)
        fits = [
            solve_linear(problem, target, settings.max_iter, settings.progress)
            for target, problem in enumerate(problems)
        ]
        self.coef_, intercept = np.array([fit.w for fit in fits]), np.array([fit.b for fit in fits])
        self.n_iter_ = max(fit.steps for fit in fits)
        audits = [
            problem.audit(target, fit.w, fit.b, settings.tol)
            for target, (problem, fit) in enumerate(zip(problems, fits, strict=True))
        ]
        coef = np.column_stack([fit.dual_coef for fit in fits])
        return coef, intercept, certificate(audits, settings)

    def _advice(self, settings: Settings) -> str:
        if self.n_iter_ >= settings.max_iter:
            return (
                f"The solver used all of max_iter={settings.max_iter:,} steps; raise it, or alpha."
            )
        return (
            "Rounding hides the optimum, because alpha is too small beside the kernel's values. "
            "Raise alpha, or centre and scale the columns."
        )

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X, y, weight = self._read(X, y, sample_weight, reset=False)
        n_targets = self.dual_coef_[0].size
        if y[0].size != n_targets:
            raise ValueError(f"y has {y[0].size} targets, and the model has {n_targets}.")
        sample = self._sample(X, weight)
        targets = self._targets(sample, y, weight, self._penalty())
        intercept = np.broadcast_to(np.asarray(self.intercept_, np.float64), n_targets)
        geometry = self._geometry(X, sample, fitted=not self._linear)
        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(geometry, workers, tol or check_tol(self.tol))
            if not self._linear:
                coef = self._coefficients()[1]
                model = Expansion(geometry.basis, geometry.twins, coef, intercept)
                return examine(model, geometry.points, targets, settings)
            coef = np.atleast_2d(np.asarray(self.coef_, np.float64))
            problems = _linear_problems(geometry.points, targets, workers)
            found = examine_linear(coef, intercept, problems, settings)
        return self._unless_two_models(found, coef, targets.alphas)

    def _unless_two_models(self, found: Certificate, coef: Array, alphas: Array) -> Certificate:
        """Refute a linear model whose `dual_coef_` does not describe the same w as its `coef_`."""
        used, dual = self._coefficients()
        # α‖w − Xᵀa‖² is one of the terms of a gap.
        gap = max(found.value, self.tol) * (found.primal or 0.0)
        for w, a, alpha in zip(coef, dual.T, alphas, strict=True) if found.ok else ():
            with np.errstate(all="ignore"):
                total, size = column_sums(self.X_fit_, used, a, centre=self.fit_intercept)
                apart = np.linalg.norm((np.abs(total - w) - 1e4 * EPS * size).clip(min=0))
            if alpha and not apart <= 1e-3 * np.linalg.norm(w) + math.sqrt(gap / alpha):
                claim = "coef_ is not the sum of the rows of X_fit_ weighted by dual_coef_."
                return replace(found, status="refuted", details={**found.details, "claim": claim})
        return found

    def _check_state(self) -> None:
        check_number("gamma_", self.gamma_, at_least=0)
        several = np.ndim(getattr(self, "dual_coef_", 0)) == 2
        n_rows, *targets = self._require_array("dual_coef_", (None,) * (1 + several)).shape
        if not self.dual_coef_.size:
            raise ValueError("dual_coef_ is empty")
        if several:
            self._require_array("intercept_", tuple(targets))
        else:
            check_number("intercept_", self.intercept_)
        if self._precomputed:
            self._require_array("dual_coef_", (self.n_features_in_, *targets))
        shape = (0, 0) if self._precomputed else (n_rows, self.n_features_in_)
        if sparse.issparse(self._require_array("X_fit_", shape, or_sparse=True)):
            self.X_fit_ = sparse.csr_array(self.X_fit_)
        if self._linear:
            self._require_array("coef_", (*targets, self.n_features_in_))


def check_penalties(name: str, value: Any, **limit: Any) -> Array:
    """A number, or a sequence of them, as a float array. None may be negative."""
    values = np.asarray(value, dtype=object)
    if values.ndim > 1 or not values.size:
        refuse(name, "a number or a flat, non-empty sequence of numbers", value)
    return np.array([check_number(name, one, **(limit or {"at_least": 0})) for one in values.flat])


def _linear_problems(X: Matrix, targets: Targets, workers: Workers) -> list[LinearProblem]:
    design = Design(X, targets.weight, workers, intercept=targets.intercept)
    shared = {alpha: LinearProblem(design, targets, alpha) for alpha in set(targets.alphas)}
    return [shared[alpha] for alpha in targets.alphas]


def _share_out(coef: Array, targets: Targets, lengths: Array) -> Array:
    """Each row's part of its point's coefficient, so that α·a = weight·residual row by row.

    Identical rows with different y then get terms that cancel. Where α is so small that this
    would cost the predictions their digits, the rows share by weight alone.
    """
    at, weight, alphas = targets.point_of, targets.weight[:, None], targets.alphas
    Y = targets.Y - targets.Y[np.unique(at, return_index=True)[1]][at]
    harmless = alphas > 1e-9 * (targets.totals @ lengths**2)
    apart = (Y - targets.means(Y)[at]) / np.where(harmless, alphas, np.inf)
    return np.asarray(weight / targets.totals[at, None] * coef[at] + weight * apart)
