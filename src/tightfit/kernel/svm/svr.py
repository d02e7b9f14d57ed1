"""Support vector regression."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import check_choice, check_number, check_tol
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import Sample
from tightfit.kernel.svm.base import MAX_ITER, SupportVectorModel
from tightfit.kernel.svm.margin_table import regressor_table
from tightfit.kernel.svm.problem.hinges import Hinges, share_out
from tightfit.kernel.svm.solver.training import train
from tightfit.kernel.svm.verdict import certificate, examine
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import kernel_dot
from tightfit.proof.certificate import Certificate


class SVR(RegressorMixin, SupportVectorModel):
    """Support vector regression, with a proven duality gap.

    Minimises ‖w‖²/2 + C·Σ weightᵢ·max(0, |yᵢ − f(xᵢ)| − ε), where f(x) = ⟨w, φ(x)⟩ + b.

    Parameters
    ----------
    epsilon : float or "scale", default=0.1
        The half-width ε of the tube in which errors cost nothing, in the units of y. "scale" is a
        tenth of y's standard deviation.
    C : float or "scale", default=1.0
        The cost of an error beyond the tube. It must be finite. "scale" is y's standard deviation.
    kernel, degree, gamma, coef0, tol, max_iter, verbose, n_jobs, shrinking, cache_size
        As in `SVC`.

    Attributes
    ----------
    certificate_ : Certificate
        The duality gap, with the four KKT residuals in its details.
    support_, support_vectors_, n_support_, dual_coef_, intercept_
        The model, laid out as in scikit-learn.
    coef_ : ndarray of shape (1, n_features)
        w, for the linear kernel only.
    C_, epsilon_ : float
        The values that were used.
    """

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-4,
        C: float | str = 1.0,
        epsilon: float | str = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int | None = MAX_ITER,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        X, y, weight = self._read_training_data(X, y, sample_weight, reset=True, y_numeric=True)
        sample = self._sample(X, weight)
        self._resolve_gamma(sample, weight)
        spread = _spread(y[sample.present], weight[sample.present])
        self.C_ = check_number("C", _resolve("C", self.C, spread or 1.0), above=0)
        epsilon = _resolve("epsilon", self.epsilon, spread / 10)
        self.epsilon_ = check_number("epsilon", epsilon, at_least=0)
        hinges, case_of = self._hinges(sample, y, weight)
        geometry = self._geometry(X, sample, fitted=False)
        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(geometry, workers, None)
            result = train(geometry.points, hinges, settings)
        raised, lowered = np.split(result.alpha, 2)
        shares = share_out(np.abs(raised - lowered), case_of, self.C_ * weight[sample.present])
        coef = shares * np.sign(raised - lowered)[case_of]
        self.support_ = sample.present[coef != 0].astype(np.int32)
        self.n_support_ = np.array([len(self.support_)], np.int32)
        self.dual_coef_ = coef[None, coef != 0]
        self.n_iter_, self.shape_fit_ = result.steps, X.shape
        self._keep(X, [result], settings)
        return self

    def predict(self, X: Data) -> Array:
        """f(x)."""
        return self._by_chunks(self._read_rows(X), np.ravel)

    def margin_table(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """Each training row's multiplier, margin, slack and role, as a Polars frame.

        The margin is ε − |y − f(x)|, the distance from the tube's edge inwards.
        """
        check_is_fitted(self)
        X, y, weight = self._read_training_data(X, y, sample_weight, reset=False, y_numeric=True)
        self._require_training_rows(X)
        rows, (C, epsilon) = np.flatnonzero(weight), self._cost_and_tube()
        margin = epsilon - np.abs(y - self._by_chunks(X, np.ravel))
        alpha = np.bincount(self.support_, np.abs(self.dual_coef_[0]), len(y))
        return regressor_table(rows, alpha[rows], C * weight[rows], margin[rows], y[rows].std())

    def _cost_and_tube(self) -> tuple[float, float]:
        """(C, ε). A "scale" stands for what it came to in the fit, whatever rows are given now."""
        C = self.C_ if isinstance(self.C, str) else self.C
        epsilon = self.epsilon_ if isinstance(self.epsilon, str) else self.epsilon
        return check_number("C", C, above=0), check_number("epsilon", epsilon, at_least=0)

    def _hinges(self, sample: Sample, y: Array, weight: Array) -> tuple[Hinges, Array]:
        """Two hinges for each distinct (point, y), and which of those cases each row is."""
        C, epsilon = self._cost_and_tube()
        targets, target_of = np.unique(y[sample.present].astype(np.float64), return_inverse=True)
        cases, case_of = np.unique(sample.point_of * len(targets) + target_of, return_inverse=True)
        row, target = cases // len(targets), targets[cases % len(targets)]
        hinges = Hinges(
            row=np.tile(row, 2),
            sign=np.repeat([1.0, -1.0], len(cases)),
            target=np.concatenate([target - epsilon, target + epsilon]),
            cost=np.tile(C * np.bincount(case_of, weight[sample.present]), 2),
        )
        return hinges, case_of

    def _kernel_sums(self, kernel: Kernel, rows: Matrix, basis: Matrix, workers: Workers) -> Array:
        return kernel_dot(rows, kernel._embed(basis), self.dual_coef_[0], workers)[:, None]

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X, y, weight = self._read_training_data(X, y, sample_weight, reset=False, y_numeric=True)
        sample = self._sample(X, weight)
        hinges, _ = self._hinges(sample, y, weight)
        geometry = self._geometry(X, sample, fitted=True)
        coef = np.asarray(self.dual_coef_[0], np.float64)
        machine = self._machine(0, geometry, np.arange(len(coef)), coef)
        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(geometry, workers, tol or check_tol(self.tol))
            found = certificate([examine(machine, geometry.points, hinges, settings)], settings)
        return self._unless_two_models(found, [machine])

    def _check_state(self) -> None:
        self._check_support(1, 1)
        check_number("C_", getattr(self, "C_", None), above=0)
        check_number("epsilon_", getattr(self, "epsilon_", None), at_least=0)


def _resolve(name: str, given: float | str, scale: float) -> float:
    if not isinstance(given, str):
        return given
    check_choice(name, given, ("scale",))
    return scale


def _spread(y: Array, weight: Array) -> float:
    """The weighted standard deviation; exactly zero for a constant."""
    share, apart = weight / weight.sum(), y.astype(np.float64) - float(y[0])
    with np.errstate(over="ignore"):
        return float(np.sqrt(share @ (apart - share @ apart) ** 2))
