"""The linear support vector classifier."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import read_training_data
from tightfit.core.parameters import Rule, check_max_iter, choice, refuse
from tightfit.core.progress import Progress
from tightfit.core.state import LABELS, Shape
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.kernel.model import KernelData, solving
from tightfit.kernel.svm.base import ROUNDING_ADVICE, PointCases, Side, classifier_table
from tightfit.kernel.svm.linear_base import LinearSVM
from tightfit.kernel.svm.problem.check import machines_certificate
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.batch import Fits
from tightfit.linear.base import LinearClassifier, SparsifiableModel
from tightfit.linear.glm import solver as glm
from tightfit.linear.glm.newton import History
from tightfit.linear.glm.problem.check import CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import GLMPenalty
from tightfit.numerics.losses import SquaredHinge
from tightfit.numerics.row_blocks import row_products
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import gap_certificate
from tightfit.proof.subject import Rows, describe, labels_are_no_better

_MAX_ITER = 3000


@dataclass(eq=False, repr=False)
class LinearSVC(LinearClassifier, SparsifiableModel, LinearSVM):
    """Linear support vector classifier, one class against the rest, with a proven duality gap.

    Minimises ‖w‖²/2 + (f(x̄) / intercept_scaling)²/2 + C·Σ weightᵢ·max(0, 1 − yᵢf(xᵢ))ᵖ, where
    f(x) = w·x + b and x̄ is the weighted mean row, in which wild values do not count. That is
    scikit-learn's model of centred columns, so shifting a column changes only b.

    Parameters
    ----------
    penalty : "l2" or "l1", default="l2"
        "l1" puts ‖w‖₁ + |b| / intercept_scaling in place of the first two terms, as scikit-learn
        does, and gives weights of exactly zero. It needs the squared hinge.
    loss : "squared_hinge" or "hinge", default="squared_hinge"
        Whether p is 2 or 1.
    C : float, default=1.0
        The cost of slack.
    class_weight : dict or "balanced", optional
        Multiplies C for each class. With more than two classes it acts, as in scikit-learn, only in
        the class's own machine.
    multi_class : "ovr" or "crammer_singer", default="ovr"
        The second is for two classes only, where Crammer and Singer's objective is the plain hinge
        with twice the C. As in scikit-learn, it overrides `loss`.
    max_iter : int, default=3000
        The limit on solver steps for each machine. -1 and None mean the default.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features)
        w, for each class. Two classes have a single row.
    intercept_ : ndarray of shape (n_classes,)
        b, for each row of `coef_`.
    n_iter_ : int
        The most steps that the solver took for a class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import LinearSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LinearSVC().fit(X, y)
    >>> model.predict(X[[0, 50, 100]]).tolist(), model.certificate_.status
    ([0, 1, 2], 'certified')
    """

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    dual: bool | str = "auto"
    tol: float = 1e-4
    C: float = 1.0
    multi_class: str = "ovr"
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: dict[Any, float] | str | None = None
    verbose: bool | int = 0
    random_state: Any = None
    max_iter: int | None = _MAX_ITER
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {
        "penalty": choice("l2", "l1"),
        "loss": choice("squared_hinge", "hinge"),
        "multi_class": choice("ovr", "crammer_singer"),
    }
    _prediction_parameters = (
        "penalty",
        "loss",
        "C",
        "multi_class",
        "fit_intercept",
        "intercept_scaling",
        "class_weight",
    )
    _fitted_shapes: ClassVar = {
        "classes_": Shape(None, kinds=LABELS),
        "coef_": Shape("machines", "features", or_sparse=True),
        "intercept_": Shape("machines"),
    }

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        if self.penalty == "l2":
            self._fit(X, y, sample_weight)
            return self
        data = read_training_data(self, X, y, sample_weight, reset=True)
        # Several models may be optimal, and the rows' order must not choose among them.
        data = data.select(np.argsort(data.keys))
        with thread_pool(self.n_jobs) as workers:
            self._fit_rows(MemoryRows(data, workers))
        return self

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        if self.penalty == "l2":
            return super()._certify(X, y, sample_weight, tol)
        data = read_training_data(self, X, y, sample_weight, reset=False)
        with thread_pool(self.n_jobs) as workers:
            return self._certify_rows(MemoryRows(data, workers), tol)

    def margin_table(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """Each training row's multiplier, margin, slack and role, as a Polars frame.

        With more than two classes a row has a line for each class's `machine`. The model does not
        store multipliers, so they are solved for on the rows given.
        """
        check_is_fitted(self)
        fitted = {name: self._as_fitted(name) for name in self._prediction_parameters}
        model = copy(self).set_params(**fitted)
        data, decisions = model._prepare(X, y, sample_weight, reset=False), self._scores(X)
        cases = PointCases.of(data, data.y[data.counted])
        lines: list[Side] = []
        loss, C = model._loss_and_cost()

        def describe_machines(machines: slice, hinges: Hinges, fits: Fits) -> None:
            for m, k in enumerate(range(machines.start, machines.stop)):
                own = _against_the_rest(k, data)
                weight, sign = own.weight[data.counted], 2 * own.y[data.counted] - 1
                pooled, kept = cases.pooled(weight), weight > 0
                # Copies of a row share its multiplier by weight; squared hinges need that.
                hinge = (np.cumsum(pooled > 0) - 1)[cases.of_row[kept]]
                alpha = np.abs(fits.coef[hinges.stretch(m)][hinge])
                alpha *= weight[kept] / pooled[cases.of_row[kept]]
                cap, rows = C * weight[kept] * (loss == "hinge"), data.counted[kept]
                lines.append((rows, k, alpha, cap, sign[kept] * decisions[rows, k]))

        if model.penalty == "l1":
            return classifier_table(_by_slack(data, decisions, C), self.classes_, "machine")
        with solving(self, data, self.tol) as settings:
            model._each(
                data, self._n_machines(), replace(settings, tol=self.tol / 100), describe_machines
            )
        return classifier_table(lines, self.classes_, "machine")

    def _n_machines(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _loss_and_cost(self) -> tuple[str, float]:
        """Crammer and Singer's two vectors are ±w/2, so together they have half of w's penalty."""
        if self.multi_class == "ovr":
            return self.loss, self.C
        if len(self.classes_) > 2:
            refuse("multi_class", "'ovr' for more than two classes", self.multi_class)
        return "hinge", 2 * self.C

    def _hinges(self, data: KernelData) -> Callable[[slice], Hinges]:
        loss, C = self._loss_and_cost()
        cases, binary = PointCases.of(data, data.y[data.counted]), len(data.classes) == 2
        own = C * cases.pooled(data.weight[data.counted])
        rest = own if binary else C * cases.pooled(data.sample_weight[data.counted])
        squared = loss == "squared_hinge"

        def of_machines(machines: slice) -> Hinges:
            positive = cases.code == np.arange(machines.start, machines.stop)[:, None] + binary
            sign, cost = 2.0 * positive - 1, own if binary else np.where(positive, own, rest)
            return self._anchored(data, 0.0, cases.point, sign, sign, cost, squared=squared)

        return of_machines

    def _describe(self, found: Certificate, rows: Rows, no_better: bool) -> Certificate:
        loss = self.loss.replace("_", " ") if self.multi_class == "ovr" else "Crammer-Singer"
        objective = f"{loss} loss, C={self.C:g}, {self._intercept_in_words()}"
        if self.penalty == "l1":
            objective = f"L1 penalty, {objective.replace(self._centre_in_words, 'the origin')}"
        return describe(found, objective, rows, no_better_than_constant=no_better)

    def _certificate(
        self, table: Array, data: KernelData, coef: Array, intercept: Array, tol: float
    ) -> Certificate:
        no_better, rows = bool(table["no_better"][0]), data.counted
        if len(table) > 1:
            with np.errstate(all="ignore"):
                predicted = (row_products(data.points, coef.T) + intercept).argmax(axis=1)
            no_better = labels_are_no_better(
                data.y[rows], predicted[data.point_of], data.weight[rows]
            )
        return self._describe(machines_certificate(table, True, tol), data, no_better)

    def _problems(self, rows: RowSource) -> Iterator[GLMProblem]:
        """Each machine as a generalised linear model, which needs only sums over the rows."""
        where = "on Dask, where SVC(kernel='linear') has the plain hinge"
        where = "with penalty='l1'" if self.penalty == "l1" else where
        for name, only in (("loss", "squared_hinge"), ("multi_class", "ovr")):
            Rule(f"{only!r} {where}", choice(only).accepts).check(name, getattr(self, name))
        penalty = GLMPenalty(l1=1.0, intercept_scaling=self.intercept_scaling)
        if self.penalty == "l2":
            centre = self._centre(rows) if self._intercept_penalty else None
            penalty = replace(penalty, l1=0.0, l2=1.0, origin=centre)
        for k in range(self._n_machines()):
            sides = rows.then(partial(_against_the_rest, k))
            options: dict[str, Any] = {"intercept": self.fit_intercept, "weight_factor": self.C}
            yield GLMProblem(sides, SquaredHinge(), penalty, **options)

    def _fit_rows(self, rows: RowSource) -> None:
        """For Dask and the L1 penalty. The hinge's own solvers are quicker where they apply."""
        self.classes_, limit = rows.classes, check_max_iter(self.max_iter, _MAX_ITER)
        histories = [
            History(Progress("LinearSVC", self.verbose)) for _ in range(self._n_machines())
        ]
        fits = [
            glm.solve_glm(problem, self.tol, limit, history)
            for problem, history in zip(self._problems(rows), histories, strict=True)
        ]
        self.coef_ = np.vstack([fit.model[0] for fit in fits])
        self.intercept_ = np.hstack([fit.model[1] for fit in fits])
        self.n_iter_ = max(history.iterations for history in histories)
        advice = ROUNDING_ADVICE if self.n_iter_ < limit else "Out of steps: raise max_iter."
        self._record(self._from_glms(fits, rows, self.tol), advice)

    def _certify_rows(self, rows: RowSource, tol: float | None) -> Certificate:
        (coef, intercept), tol = self._parameters(self._n_machines()), tol or self.tol
        fits = [
            glm.examine(problem, (coef[[k]], intercept[[k]]), tol)[0]
            for k, problem in enumerate(self._problems(rows))
        ]
        return self._from_glms(fits, rows, tol)

    def _from_glms(self, fits: list[CheckedModel], rows: RowSource, tol: float) -> Certificate:
        found = gap_certificate([fit.bounds for fit in fits], tol)
        return self._describe(found, rows, all(fit.no_better_than_constant for fit in fits))

    def _check_state(self) -> None:
        if len(self.classes_) < 2 or self.coef_.shape[0] != self._n_machines():
            raise ValueError("coef_ does not match classes_")


def _by_slack(data: KernelData, decisions: Array, C: float) -> list[Side]:
    """The margin table's lines for squared hinges, whose multiplier is 2C times their slack."""
    lines, rows = [], data.counted
    for k in range(decisions.shape[1]):
        own = _against_the_rest(k, data)
        margin = (2 * own.y[rows] - 1) * decisions[rows, k]
        alpha = 2 * C * own.weight[rows] * (1 - margin).clip(min=0)
        lines.append((rows, k, alpha, 0 * alpha, margin))
    return lines


def _against_the_rest(k: int, data: Any) -> Any:
    """The rows of machine k. Of several classes, only the machine's own has its class weight."""
    if len(data.classes) == 2:
        return data
    weight = np.where(data.y == k, data.weight, data.sample_weight)
    return replace(data, y=(data.y == k).astype(np.intp), weight=weight)
