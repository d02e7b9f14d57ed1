"""Kernel ridge regression at given penalties: the fit, prediction and the check."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import pairwise_kernels

from tightfit.core.parameters import NON_NEGATIVE, NONE, Rule, choice, number, refuse
from tightfit.core.sparse import canonical
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import (
    GAMMA,
    KERNEL,
    WHOLE_KERNELS,
    KernelData,
    KernelModel,
    KernelSettings,
    solving,
)
from tightfit.kernel.problem import is_row_sum, require_row_sum
from tightfit.kernel.ridge.problem import (
    Expansion,
    RidgeCheck,
    RidgeTargets,
    check_expansion,
    ridge_certificate,
)
from tightfit.kernel.ridge.solver import LARGEST_DIRECT, examine, solve
from tightfit.linear.least_squares.ridge import Ridge
from tightfit.numerics.design import Design
from tightfit.numerics.moments import row_pieces
from tightfit.numerics.row_blocks import (
    RowBlocks,
    row_span,
    take_rows,
)
from tightfit.numerics.whitening import can_whiten, whiten
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import describe, values_are_no_better

_ROUNDING_ADVICE = (
    "Rounding hides the optimum, because alpha is too small beside the kernel's values. "
    "Raise alpha, or centre and scale the columns."
)


def penalties(rule: Rule) -> Rule:
    """A number that `rule` allows, or a sequence of them."""

    def accepts(value: Any) -> bool:
        values = np.asarray(value, dtype=object)
        return values.ndim < 2 and values.size > 0 and all(map(rule.accepts, values.flat))

    return Rule(f"{rule.allowed}, or a flat, non-empty sequence of such", accepts)


@dataclass(eq=False, repr=False, kw_only=True)
class KernelRidgeModel(MultiOutputMixin, RegressorMixin, KernelModel):
    """f(x) = Σ dual_coef_ᵢ·k(X_fit_ᵢ, x) + intercept_; the linear kernel uses coef_.

    Parameters
    ----------
    kernel : str, kernel object or callable, default="linear"
        "linear", "rbf", "laplacian", "poly", "sigmoid", "cosine", "chi2", "additive_chi2" or
        "precomputed". A callable takes two rows and returns a number.
    gamma : float, "scale" or "auto", optional
        The named kernel's γ, which is 1 / n_features by default. "scale" also divides that by the
        variance of X.
    degree : float, default=3
        The power of the "poly" kernel.
    coef0 : float, default=1
        The constant that the "poly" and "sigmoid" kernels add.
    kernel_params : dict, optional
        Keyword arguments for a callable kernel.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    max_iter : int, default=2000
        The limit on steps of conjugate gradients.

    Attributes
    ----------
    X_fit_ : array or sparse matrix
        A copy of the training rows. It is empty for a precomputed kernel.
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The weights of the columns, for the linear kernel only, which predicts from them.
    gamma_ : float
        The value that `gamma` stood for.
    n_iter_ : int
        The solver's steps.
    certificate_ : Certificate
        The duality gap. It is an estimate if the kernel is not known to be positive semidefinite.
    """

    kernel: Any = "linear"
    gamma: float | str | None = None
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    fit_intercept: bool = False
    tol: float = 1e-6
    max_iter: int | None = 2000

    _parameter_rules: ClassVar = {
        "kernel": KERNEL | choice(*WHOLE_KERNELS),
        "gamma": GAMMA | NONE,
        "kernel_params": Rule("a dict or None", lambda value: isinstance(value, dict | None)),
    }
    _alpha_name: ClassVar[str] = "alpha"
    _not_covered: ClassVar[tuple[str, ...]] = ()
    _prediction_parameters = (*KernelModel._prediction_parameters, "kernel_params")

    def predict(self, X: Data) -> Array:
        """f(x), with a column for each target if y had columns."""
        return self._values(self._checked_rows(X)).reshape(-1, *self.dual_coef_.shape[1:])

    def _basis_coef(self) -> Array:
        return self._coefficients()[1]

    def _coefficients(self) -> tuple[Array, Array]:
        """The training rows that take part in f, and their coefficients as a matrix."""
        coef = np.asarray(self.dual_coef_, np.float64).reshape(len(self.dual_coef_), -1)
        used = np.flatnonzero(coef.any(axis=1))
        return used, coef[used]

    def _basis(self) -> tuple[Array, Matrix]:
        used = self._coefficients()[0]
        return used, self.X_fit_ if self._precomputed else take_rows(self.X_fit_, used)

    def _function(self) -> Callable[[Any, Any], Any] | None:
        """As in scikit-learn's KernelRidge, a callable takes two rows and returns a number."""
        kernel, degree, coef0, options = map(self._as_fitted, self._prediction_parameters)
        if super()._function():
            return partial(_pair_by_pair, kernel, options or {})
        fractional = kernel in ("poly", "polynomial") and not isinstance(degree, Integral)
        if kernel not in WHOLE_KERNELS and not fractional:
            return None
        degree = NON_NEGATIVE.check("degree", degree)
        options = {"gamma": self.gamma_, "degree": degree, "coef0": coef0}
        return partial(_pair_by_pair, kernel, options)

    def _read(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> KernelData:
        given = self._checked(X, y, sample_weight, reset=reset)
        if not self._linear:
            return self._prepare(given, fitted=not reset)
        # Solving for w gains nothing from merging rows, and needs no basis.
        data = KernelData.of(given, merge=False)
        if reset:
            self.gamma_ = self._resolve_gamma(data)
        return data

    def _targets(self, data: KernelData, penalty: Any = None) -> RidgeTargets:
        penalty = getattr(self, self._alpha_name) if penalty is None else penalty
        Y, weight = data.y.reshape(len(data.y), -1)[data.counted], data.weight[data.counted]
        with np.errstate(all="ignore"):
            squares = weight @ Y**2
        if (Y.any(axis=0) & ~((squares > 1e-280) & (squares < 1e280))).any():
            raise ValueError(
                "The weighted sum of y's squares must lie between 1e-280 and 1e280, for float64 to "
                "hold the objective. Use another unit for y, or rescale sample_weight."
            )
        if np.size(penalty) not in (1, Y.shape[1]):
            refuse("alpha", f"a number, or one for each of the {Y.shape[1]} targets", penalty)
        alphas = np.resize(np.asarray(penalty, np.float64), Y.shape[1])
        return RidgeTargets(Y, weight, data.point_of, alphas, bool(self.fit_intercept))

    def _fit(self, data: KernelData) -> None:
        """Fit at the model's α, store the model and certify it."""
        targets, shape = self._targets(data), data.y.shape[1:]
        self.X_fit_: Matrix = np.empty((0, 0)) if self._precomputed else data.X.copy()
        self.__dict__.pop("coef_", None)
        with solving(self, data) as settings:
            fit = self._fit_linear if self._linear else self._fit_dual
            coef, intercept, found, advice = fit(data, targets, settings)
        self.dual_coef_: Array = np.zeros(data.y.shape)
        self.dual_coef_[data.counted] = coef.reshape(len(coef), *shape)
        self.intercept_: Any = intercept if shape else float(intercept[0])
        settings.finish(self, found._with(not_covered=self._not_covered), self.n_iter_, advice)

    def _fit_dual(
        self, data: KernelData, targets: RidgeTargets, settings: KernelSettings
    ) -> tuple[Array, Array, Certificate, str]:
        merged, steps = solve(data.points, targets, settings)
        self.n_iter_ = max(steps, 1)
        coef = targets.share_out(merged.coef, data.kernel._lengths(data.points))
        model = Expansion(data.points[data.point_of], data.point_of, coef, merged.intercept)
        checks = check_expansion(data.kernel, model, data.points, targets, settings.workers)
        found = self._certificate(checks, data, targets, self.tol)
        return coef, model.intercept, found, _ROUNDING_ADVICE

    def _ridge(self, targets: RidgeTargets, settings: KernelSettings) -> "_InnerRidge":
        ridge = _InnerRidge(targets.alphas, fit_intercept=targets.intercept, n_jobs=self.n_jobs)
        ridge.tol, ridge.max_iter, ridge.verbose = settings.tol, settings.max_iter, self.verbose
        return ridge

    def _fit_linear(
        self, data: KernelData, targets: RidgeTargets, settings: KernelSettings
    ) -> tuple[Array, Array, Certificate, str]:
        ridge = self._ridge(targets, settings).fit(data.points, targets.Y, targets.weight)
        W, b = np.atleast_2d(ridge.coef_), np.resize(ridge.intercept_, len(targets.alphas))
        self.coef_: Array = W.reshape(*data.y.shape[1:], -1)
        self.n_iter_ = int(np.max(ridge.n_iter_))
        by_kernel = cache(lambda: solve(data.points, targets, settings)[0].coef.T)
        coef = [
            _row_coefficients(data.points, targets, k, (W[k], b[k]), by_kernel, settings.workers)
            for k in range(len(W))
        ]
        return np.transpose(coef), b, ridge.certificate_, ridge.advice

    def _certificate(
        self, checks: list[RidgeCheck], data: KernelData, targets: RidgeTargets, tol: float
    ) -> Certificate:
        alphas = ", ".join(f"{alpha:g}" for alpha in dict.fromkeys(targets.alphas))
        intercept = "" if targets.intercept else ", no intercept"
        objective = f"squared error, alpha={alphas}, {self._kernel_in_words()}{intercept}"
        predicted = targets.Y - np.transpose([check.residual for check in checks])
        no_better = values_are_no_better(targets.Y, predicted, targets.weight)
        found = ridge_certificate(checks, data.definite, tol)
        return describe(found, objective, data, no_better_than_constant=no_better)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data, n_targets = self._read(X, y, sample_weight, reset=False), self.dual_coef_[0].size
        if data.y[0].size != n_targets:
            raise ValueError(f"y has {data.y[0].size} targets, and the model has {n_targets}.")
        targets, coef = self._targets(data), self._coefficients()[1]
        intercept = np.resize(np.asarray(self.intercept_, np.float64), n_targets)
        model = Expansion(data.basis, data.matches, coef, intercept)
        with solving(self, data, tol or self.tol) as settings:
            if self._linear:
                found = self._certify_linear(data, targets, model, settings)
            else:
                checks = examine(model, data.points, targets, settings)
                found = self._certificate(checks, data, targets, settings.tol)
        return found._with(not_covered=self._not_covered)

    def _certify_linear(
        self, data: KernelData, targets: RidgeTargets, model: Expansion, settings: KernelSettings
    ) -> Certificate:
        ridge, W = self._ridge(targets, settings), np.atleast_2d(self.coef_)
        ridge.coef_, ridge.intercept_, ridge.n_features_in_ = W, model.intercept, W.shape[1]
        found = ridge._certify(data.points, targets.Y, targets.weight, settings.tol)
        # α‖w − Xᵀa‖² is one of the terms of a gap.
        gap, rows = max(found.value, self.tol) * (found.primal or 0.0), self._basis()[1]
        for w, a, alpha in zip(W, model.coef.T, targets.alphas, strict=True):
            if alpha:
                found = require_row_sum(found, w, rows, a, gap / alpha, centre=targets.intercept)
        return found

    def _check_state(self) -> None:
        NON_NEGATIVE.check("gamma_", self.gamma_)
        several = np.ndim(getattr(self, "dual_coef_", 0)) == 2
        n_rows, *targets = self._require_array("dual_coef_", (None,) * (1 + several)).shape
        if not self.dual_coef_.size:
            raise ValueError("dual_coef_ is empty")
        if several:
            self._require_array("intercept_", tuple(targets))
        else:
            number().check("intercept_", self.intercept_)
        if self._precomputed:
            self._require_array("dual_coef_", (self.n_features_in_, *targets))
        shape = (0, 0) if self._precomputed else (n_rows, self.n_features_in_)
        self.X_fit_ = canonical(self._require_array("X_fit_", shape, or_sparse=True))
        self._formula()
        if self._linear:
            self._require_array("coef_", (*targets, self.n_features_in_))


@dataclass(eq=False, repr=False)
class KernelRidge(KernelRidgeModel):
    """Kernel ridge regression, with a proven duality gap.

    Minimises Σ weightᵢ·(yᵢ − f(xᵢ) − b)² + α‖f‖², where f(x) = Σ aᵢ·k(xᵢ, x). Large problems are
    solved in full without holding the kernel matrix.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The penalty α, which is at least 0.
    fit_intercept : bool, default=False
        Whether to fit b, which is not penalised.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The coefficient a of each training row.
    intercept_ : float or ndarray of shape (n_targets,)
        b.

    Examples
    --------
    >>> import numpy as np
    >>> from tightfit import KernelRidge
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> model = KernelRidge(alpha=0.01, kernel="rbf").fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(1).tolist()
    [1.0]
    """

    alpha: Any = 1.0

    _parameter_rules: ClassVar = {"alpha": penalties(NON_NEGATIVE)}

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        self._fit(self._read(X, y, sample_weight, reset=True))
        return self


def _pair_by_pair(kernel: Any, options: dict[str, Any], A: Matrix, B: Matrix) -> Any:
    if A.ndim == 1:
        return [[kernel(a, b, **options) for b in B] for a in A]
    # Two copies, so that both triangles are computed and an asymmetric function is noticed.
    A, B = A.astype(np.float64), B.astype(np.float64)
    return pairwise_kernels(A, B, metric=kernel, filter_params=True, **options)


class _InnerRidge(Ridge):
    """Fits and checks w = Xᵀa for the linear kernel, and leaves the warning to its caller.

    K = XXᵀ would square the columns' units and offsets, and Σ aᵢ·xᵢ·x then cancels to nothing.
    """

    def _record(self, certificate: Certificate, advice: str = "") -> None:
        self.certificate_, self.advice = certificate, advice


def _row_coefficients(
    X: Matrix,
    targets: RidgeTargets,
    k: int,
    model: tuple[Array, float],
    by_kernel: Callable[[], Array],
    workers: Workers,
) -> Array:
    """Target k's a, with α·a = weight·residual and Xᵀa = w. `by_kernel` solves for all from XXᵀ."""
    (w, b), alpha, weight = model, targets.alphas[k], targets.weight
    a = np.empty(len(weight))

    def of_block(rows: slice) -> Array:
        block = row_span(X, rows)
        a[rows] = weight[rows] * (targets.Y[rows, k] - b - block @ w) / (alpha or np.inf)
        return np.asarray(block.T @ a[rows])

    # Both products are taken while a block is in the cache.
    reached = RowBlocks(X, workers).sum(of_block, pieces=row_pieces(X, len(a), full=False))
    plainly = np.linalg.norm(reached - w) <= 1e-4 * np.linalg.norm(w)
    if (plainly and not targets.intercept) or is_row_sum(w, X, a, 0.0, centre=targets.intercept):
        return np.asarray(a)
    # A small α magnifies the last bits of w. For few rows it is cheapest to solve for a itself.
    few = len(a) < min(X.shape[1], LARGEST_DIRECT)
    if few and is_row_sum(w, X, by_kernel()[k], 0.0, centre=targets.intercept):
        return np.asarray(by_kernel()[k])
    # Otherwise a Newton step gives the exact optimum's residuals.
    design = Design(X, weight, workers, intercept=targets.intercept)
    if not can_whiten(design, alpha > 0):
        return np.asarray(a if alpha else by_kernel()[k])
    basis = whiten(design, design.extend(math.sqrt(alpha) / design.scale, 0.0)).basis
    missing = design.extend(w / design.scale, 0.0) - design.transposed_times(a)
    return np.asarray(a + weight * design.times(basis @ (basis.T @ missing)))
