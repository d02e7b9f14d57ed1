"""Support vector regression, with a kernel and without."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from tightfit.core.data import TrainingData
from tightfit.core.parameters import NON_NEGATIVE, POSITIVE, choice
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data
from tightfit.kernel.model import KernelData, solving
from tightfit.kernel.svm.base import PointCases, SupportVectorModel, regressor_table
from tightfit.kernel.svm.linear_base import LinearSVM
from tightfit.kernel.svm.problem.check import machines_certificate, tabulate
from tightfit.kernel.svm.problem.hinges import Hinges, share_out
from tightfit.kernel.svm.solver.batch import train_all
from tightfit.kernel.svm.solver.training import examine
from tightfit.numerics.row_blocks import row_products
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import describe, values_are_no_better

# A target is wild if it lies this many interquartile ranges from the rest.
_WILD = 1000
_LOSSES = {"epsilon_insensitive": "absolute", "squared_epsilon_insensitive": "squared"}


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
    max_iter : int, default=100_000_000
        The limit on solver steps. -1 and None mean the default.
    shrinking, cache_size
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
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
        """The `_tube_hinges`, with targets that neither the optimum nor `values` reach moved in."""
        hinges, case_of = _tube_hinges(data, *self._cost_and_tube())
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


@dataclass(eq=False, repr=False, kw_only=True)
class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regression, with a proven duality gap.

    Minimises ‖w‖²/2 + ((f(x̄) − m) / intercept_scaling)²/2 + C·Σ weightᵢ·max(0, |yᵢ − f(xᵢ)| − ε)ᵖ,
    where f(x) = w·x + b, x̄ is the mean row as in `LinearSVC`, and m is y's weighted median. That is
    scikit-learn's model of centred data, so shifting a column or y changes only b.

    Parameters
    ----------
    epsilon : float, default=0.0
        The half-width ε of the tube in which errors cost nothing, in the units of y.
    C : float, default=1.0
        The cost of an error beyond the tube.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive", default="epsilon_insensitive"
        Whether p is 1 or 2.
    max_iter : int, default=3000
        The limit on solver steps. -1 and None mean the default.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        w.
    intercept_ : ndarray of shape (1,)
        b.
    n_iter_ : int
        The solver's steps.

    Examples
    --------
    >>> from tightfit import LinearSVR
    >>> model = LinearSVR(C=10).fit([[0], [1], [2], [3], [4]], [1, 3, 5, 7, 90])
    >>> model.predict([[5]]).round(2)
    array([11.])
    """

    epsilon: float = 0.0
    tol: float = 1e-4
    C: float = 1.0
    loss: str = "epsilon_insensitive"
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    verbose: bool | int = 0
    random_state: Any = None
    max_iter: int | None = 3000
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {"epsilon": NON_NEGATIVE, "loss": choice(*_LOSSES)}
    _fitted_shapes: ClassVar = {"coef_": Shape("features"), "intercept_": Shape(1)}

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        self._fit(X, y, sample_weight)
        return self

    def predict(self, X: Data) -> Array:
        """f(x)."""
        return self._scores(X)

    def _level(self, data: KernelData) -> float:
        """m. Where the weights' half falls between two targets, it is the lower."""
        order = np.argsort(data.y[data.counted])
        ends = np.cumsum(data.weight[data.counted[order]])
        # The margin keeps the order of the sum from deciding a tie.
        return float(data.y[data.counted[order[ends.searchsorted(ends[-1] * (0.5 - 1e-9))]]])

    def _hinges(self, data: KernelData) -> Callable[[slice], Hinges]:
        tube, _ = _tube_hinges(data, self.C, self.epsilon)
        lines = tube.row[None], tube.sign, tube.target, tube.cost
        squared = _LOSSES[self.loss] == "squared"
        return lambda _: self._anchored(data, self._level(data), *lines, squared=squared)

    def _certificate(
        self, table: Array, data: KernelData, coef: Array, intercept: Array, tol: float
    ) -> Certificate:
        with np.errstate(all="ignore"):
            predicted = (row_products(data.points, coef[0]) + intercept)[data.point_of]
        no_better = values_are_no_better(data.y[data.counted], predicted, data.weight[data.counted])
        loss = f"{_LOSSES[self.loss]} error beyond epsilon={self.epsilon:g}"
        objective = f"{loss}, C={self.C:g}, {self._intercept_in_words()}"
        found = machines_certificate(table, True, tol)
        return describe(found, objective, data, no_better_than_constant=no_better)


def _tube_hinges(data: KernelData, C: float, epsilon: float) -> tuple[Hinges, Array]:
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
