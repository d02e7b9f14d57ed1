"""Linear support vector regression."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from tightfit.core.parameters import NON_NEGATIVE, choice
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data
from tightfit.kernel.model import KernelData
from tightfit.kernel.svm.linear_base import LinearSVM
from tightfit.kernel.svm.problem.check import machines_certificate
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.svr import tube_hinges
from tightfit.numerics.row_blocks import row_products
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import describe, values_are_no_better

_LOSSES = {"epsilon_insensitive": "absolute", "squared_epsilon_insensitive": "squared"}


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
    tol : float, default=1e-4
        The relative duality gap that the certificate has to reach.
    fit_intercept : bool, default=True
        Whether there is a b. Without it f(x̄) has no penalty.
    intercept_scaling : float, default=1
        A larger value weakens the penalty on the intercept, and `inf` removes it. At least 1e-8.
    max_iter : int, default=3000
        The limit on solver steps. -1 and None mean the default.
    verbose : bool, default=False
        Whether to show progress on standard error.
    n_jobs : int, optional
        The number of threads. By default every usable core is used.
    dual, random_state
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        w.
    intercept_ : ndarray of shape (1,)
        b.
    n_iter_ : int
        The solver's steps.
    certificate_ : Certificate
        The duality gap, with the four KKT residuals in its details.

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
        tube, _ = tube_hinges(data, self.C, self.epsilon)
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
