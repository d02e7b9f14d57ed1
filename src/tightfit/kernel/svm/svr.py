"""Support vector regression."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from tightfit.core.data import TrainingData
from tightfit.core.parameters import NON_NEGATIVE, POSITIVE, choice
from tightfit.core.types import Array, Data
from tightfit.kernel.model import KernelData, solving
from tightfit.kernel.svm.base import PointCases, SupportVectorModel, regressor_table
from tightfit.kernel.svm.problem.check import machines_certificate, tabulate
from tightfit.kernel.svm.problem.hinges import Hinges, share_out
from tightfit.kernel.svm.solver.batch import train_all
from tightfit.kernel.svm.solver.training import examine
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import describe, values_are_no_better

# A target is wild if it lies this many interquartile ranges from the rest.
_WILD = 1000


@dataclass(eq=False, repr=False, kw_only=True)
class SVR(RegressorMixin, SupportVectorModel):
    """Support vector regression, with a proven duality gap.

    Minimises ‖w‖²/2 + C·Σ weightᵢ·max(0, |yᵢ − f(xᵢ)| − ε), where f(x) = ⟨w, φ(x)⟩ + b.

    Parameters
    ----------
    epsilon : float or "scale", default=0.1
        The half-width ε of the tube in which errors cost nothing, in the units of y. "scale" is a
        tenth of y's standard deviation, in which wild values do not count.
    C : float or "scale", default=1.0
        The cost of an error beyond the tube. "scale" is that standard deviation.
    kernel : str, kernel object or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "precomputed", or a function of two sets of
        rows that returns their kernel matrix.
    degree : int, default=3
        The power of the "poly" kernel.
    gamma : float, "scale" or "auto", default="scale"
        The named kernel's γ. The larger it is, the more closely f follows single rows. "scale" is 1
        / (n_features · weighted variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant that the "poly" and "sigmoid" kernels add.
    tol : float, default=1e-4
        The relative duality gap that the certificate has to reach.
    max_iter : int, default=100_000_000
        The limit on solver steps. -1 and None mean the default.
    verbose : bool, default=False
        Whether to show progress on standard error.
    n_jobs : int, optional
        The number of threads. By default every usable core is used.
    shrinking, cache_size
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    support_ : ndarray of shape (n_support,)
        The positions of the support vectors among the training rows.
    support_vectors_ : array or sparse matrix of shape (n_support, n_features)
        Those rows. It is empty for a precomputed kernel.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : ndarray of shape (1, n_support)
        Each support vector's signed multiplier.
    intercept_ : ndarray of shape (1,)
        b.
    coef_ : ndarray of shape (1, n_features)
        w, for the linear kernel only.
    C_, epsilon_ : float
        The values that `C` and `epsilon` stood for.
    n_iter_ : int
        The solver's steps.
    gamma_ : float
        The value that `gamma` stood for.
    shape_fit_ : tuple of int
        The shape of the training X.
    fit_status_ : int
        1 if the solver used up `max_iter` without a certificate, and otherwise 0.
    certificate_ : Certificate
        The duality gap, with the four KKT residuals in its details.

    Examples
    --------
    >>> from tightfit import SVR
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 4, 9, 16]
    >>> model = SVR(C=100, epsilon=0.5).fit(X, y)
    >>> model.predict([[0], [4]]).round(1).tolist()
    [0.5, 15.5]
    """

    C: float | str = 1.0
    epsilon: float | str = 0.1

    _parameter_rules: ClassVar = {
        "C": POSITIVE | choice("scale"),
        "epsilon": NON_NEGATIVE | choice("scale"),
    }

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        data = self._prepare(self._checked(X, y, sample_weight, reset=True), fitted=False)
        spread = _spread(data) if "scale" in (self.C, self.epsilon) else 0.0
        self.C_ = POSITIVE.check("C", spread or 1.0 if self.C == "scale" else float(self.C))
        self.epsilon_ = spread / 10 if self.epsilon == "scale" else float(self.epsilon)
        hinges, case_of = self._hinges(data)
        with solving(self, data) as settings:
            fit = train_all(data.points, hinges, settings)
        beta = fit.coef.reshape(2, -1).sum(axis=0)
        shares = share_out(np.abs(beta), case_of, self.C_ * data.weight[data.counted])
        coef = shares * np.sign(beta)[case_of]
        self.dual_coef_ = coef[None, coef != 0]
        self.n_support_ = np.array([self.dual_coef_.size], np.int32)
        self.intercept_, self.n_iter_ = fit.intercepts, int(fit.steps[0])
        found = self._certificate(fit.table, hinges, fit.scores[case_of], data, self.tol)
        self._keep(data.X, data.counted[coef != 0], fit.weights, found, settings)
        return self

    def predict(self, X: Data) -> Array:
        """f(x)."""
        return self._values(self._checked_rows(X), np.ravel)

    def margin_table(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """Each training row's multiplier, margin, slack and role, as a Polars frame.

        The margin is ε − |y − f(x)|, the distance from the tube's edge inwards.
        """
        data = self._training_rows(X, y, sample_weight)
        rows = np.flatnonzero(data.weight)
        margin = self.epsilon_ - np.abs(data.y - self._values(data.X, np.ravel))
        alpha = np.bincount(self.support_, np.abs(self.dual_coef_[0]), len(data.y))
        cap = self.C_ * data.weight[rows]
        return regressor_table(rows, alpha[rows], cap, margin[rows], _spread(data))

    def _cost_and_tube(self) -> tuple[float, float]:
        """(C, ε). A "scale" stands for what it came to in the fit, whatever rows are given now."""
        C = self.C_ if isinstance(self.C, str) else self.C
        return C, self.epsilon_ if isinstance(self.epsilon, str) else self.epsilon

    def _hinges(self, data: KernelData, values: Any = np.nan) -> tuple[Hinges, Array]:
        """The `tube_hinges`, with targets that neither the optimum nor `values` reach moved in."""
        hinges, case_of = tube_hinges(data, *self._cost_and_tube())
        if data.definite:
            hinges = hinges.within_reach(data.kernel._lengths(data.points), values)
        return hinges, case_of

    def _certificate(
        self, table: Array, hinges: Hinges, scores: Array, data: KernelData, tol: float
    ) -> Certificate:
        """`scores` has f − b for each row that counts."""
        C, epsilon = self._cost_and_tube()
        predicted = scores + self.intercept_[0]
        no_better = values_are_no_better(data.y[data.counted], predicted, data.weight[data.counted])
        objective = f"absolute error beyond epsilon={epsilon:g}, C={C:g}, {self._kernel_in_words()}"
        found = machines_certificate(table, data.definite, tol, constant=hinges.constant)
        return describe(found, objective, data, no_better_than_constant=no_better)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = self._prepare(self._checked(X, y, sample_weight, reset=False), fitted=True)
        coef = np.asarray(self.dual_coef_[0], np.float64)
        machine = self._machine(0, data, np.arange(len(coef)), coef)
        hinges, _ = self._hinges(data)
        if hinges.constant:  # this model may reach further than an optimal one can
            with np.errstate(all="ignore"):
                hinges, _ = self._hinges(data, self._scores(data.X[data.counted]) + self.intercept_)
        with solving(self, data, tol or self.tol) as settings:
            check = examine(machine, data.points, hinges, settings)
        scores = check.scores[data.point_of]
        found = self._certificate(tabulate([check]), hinges, scores, data, settings.tol)
        return self._require_row_sums(found, [machine], check.scale)

    def _check_state(self) -> None:
        self._check_support(1, 1)
        POSITIVE.check("C_", getattr(self, "C_", None))
        NON_NEGATIVE.check("epsilon_", getattr(self, "epsilon_", None))


def tube_hinges(data: KernelData, C: float, epsilon: float) -> tuple[Hinges, Array]:
    """Two hinges for each distinct (point, y), and which of those cases each row is."""
    targets, codes = np.unique(data.y[data.counted], return_inverse=True)
    cases = PointCases.of(data, codes)
    target, cost = targets[cases.code], C * cases.pooled(data.weight[data.counted])
    hinges = Hinges(
        row=np.concatenate([cases.point, cases.point]),
        sign=np.repeat([1.0, -1.0], len(cost)),
        target=np.concatenate([target - epsilon, target + epsilon]),
        cost=np.concatenate([cost, cost]),
    )
    return hinges, cases.of_row


def _spread(data: TrainingData) -> float:
    """The weighted standard deviation of the targets that are not wild; 0 for a constant."""
    low, high = np.quantile(data.y, [0.25, 0.75], weights=data.weight, method="inverted_cdf")
    # If the quartiles are equal, as with mostly zeros, the other values give the unit.
    others = np.unique(np.abs(data.y - low)[data.weight > 0])[1:]
    unit = high - low or others[(len(others) - 1) // 2 :].min(initial=np.inf)
    kept = (np.abs(data.y - low) <= _WILD * unit) & (data.weight > 0)
    share, apart = data.weight[kept] / data.weight[kept].sum(), data.y[kept] - low
    with np.errstate(over="ignore"):
        return float(np.sqrt(share @ (apart - share @ apart) ** 2))
