"""The linear support vector classifier."""

from collections.abc import Iterator
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import TrainingData, read_training_data
from tightfit.core.parameters import MAX_ITER, POSITIVE, Rule, check_max_iter, choice, number
from tightfit.core.progress import Progress
from tightfit.core.state import LABELS, Shape
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data
from tightfit.kernel.model import KernelData, solving, stack_rows
from tightfit.kernel.svm.base import ROUNDING_ADVICE, Side, classifier_table
from tightfit.kernel.svm.one_vs_one import ClassRows
from tightfit.kernel.svm.problem import Hinges, MachineCheck, machines_certificate
from tightfit.kernel.svm.solver.training import examine, train
from tightfit.linear.base import LinearClassifier
from tightfit.linear.glm import solver as glm
from tightfit.linear.glm.newton import History
from tightfit.linear.glm.problem.check import CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import GLMPenalty
from tightfit.numerics.losses import SquaredHinge, class_scores
from tightfit.numerics.moments import Moments, moments
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import gap_certificate
from tightfit.proof.subject import Rows, describe, labels_are_no_better

_MAX_ITER = 3000


@dataclass(eq=False, repr=False)
class LinearSVC(LinearClassifier):
    """Linear support vector classifier, one class against the rest, with a proven duality gap.

    Minimises ‖w‖²/2 + (f(x̄) / intercept_scaling)²/2 + C·Σ weightᵢ·max(0, 1 − yᵢf(xᵢ))ᵖ, where
    f(x) = w·x + b and x̄ is the weighted mean row, in which wild values do not count. That is
    scikit-learn's model of centred columns, so shifting a column changes only b.

    Parameters
    ----------
    loss : "squared_hinge" or "hinge", default="squared_hinge"
        p = 2, or p = 1.
    C : float, default=1.0
        The cost of slack.
    tol : float, default=1e-4
        The relative duality gap to reach.
    fit_intercept : bool, default=True
        Whether there is a b. Without it f(x̄) has no penalty.
    intercept_scaling : float, default=1
        A larger value weakens the penalty on the intercept, and `inf` removes it. At least 1e-8.
    class_weight : dict or "balanced", optional
        Multiplies C for each class. With more than two classes it acts, as in scikit-learn, only
        in the class's own machine.
    max_iter : int, default=3000
        The limit on Newton steps for each machine. -1 and None mean the default.
    verbose, n_jobs
        As in `SVC`.
    penalty, multi_class
        Only "l2" and "ovr" are implemented.
    dual, random_state
        Accepted for scikit-learn's sake, and without effect.

    Attributes
    ----------
    certificate_ : Certificate
        The duality gap, with the four KKT residuals in its details.
    coef_, intercept_
        A row, and a value, for each class; only one for two classes.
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

    _centre_in_words = "the mean row"
    _parameter_rules: ClassVar = {
        "penalty": Rule("'l2' (for sparse weights, use LogisticRegression)", choice("l2").accepts),
        "loss": choice("squared_hinge", "hinge"),
        "tol": POSITIVE,
        "C": POSITIVE,
        "multi_class": choice("ovr"),
        "intercept_scaling": number(at_least=1e-8, allow_inf=True),
        "max_iter": MAX_ITER,
    }
    _prediction_parameters = ("loss", "C", "fit_intercept", "intercept_scaling", "class_weight")
    _fitted_shapes: ClassVar = {
        "classes_": Shape(None, kinds=LABELS),
        "coef_": Shape("machines", "features"),
        "intercept_": Shape("machines"),
    }

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        data = self._prepare(X, y, sample_weight, reset=True)
        self.classes_ = data.classes
        with solving(self, data) as settings:
            fits = settings.workers.map(
                lambda k: train(data.points, self._hinges(data, k), settings), self._machines()
            )
        self.coef_ = np.array([fit.machine.weights for fit in fits])
        self.intercept_ = np.array([fit.machine.intercept for fit in fits])
        self.n_iter_ = max(fit.steps for fit in fits)
        found = self._certificate([fit.check for fit in fits], data, self.tol)
        settings.finish(self, found, self.n_iter_, ROUNDING_ADVICE)
        return self

    def margin_table(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """Each training row's multiplier, margin, slack and role, as a Polars frame.

        With more than two classes a row has a line for each class's `machine`. The model does not
        store multipliers, so they are solved for on the rows given.
        """
        check_is_fitted(self)
        fitted = {name: self._as_fitted(name) for name in self._prediction_parameters}
        model = copy(self).set_params(**fitted)
        data, decisions = model._prepare(X, y, sample_weight, reset=False), self._scores(X)
        lines: list[Side] = []
        with solving(self, data, self.tol) as settings:
            for k in self._machines():
                multipliers, start = train(data.points, model._hinges(data, k), settings).alpha, 0
                for side, sign in zip(_sides(data, k), (1, -1), strict=True):
                    # Copies of a row share its multiplier by weight; squared hinges need that.
                    share = side.row_weight / side.weight[side.hinge_of]
                    alpha = multipliers[start + side.hinge_of] * share
                    cap = model.C * side.row_weight if model.loss == "hinge" else 0 * alpha
                    lines.append((side.rows, k, alpha, cap, sign * decisions[side.rows, k]))
                    start += len(side.points)
        return classifier_table(lines, self.classes_, "machine")

    def _machines(self) -> range:
        return range(1 if len(self.classes_) == 2 else len(self.classes_))

    @property
    def _intercept_penalty(self) -> float:
        return self.fit_intercept / self.intercept_scaling / self.intercept_scaling

    def _centre(self, rows: RowSource) -> Array:
        """Where f is penalised: at the weighted mean, unless wild values have drawn that away.

        A penalty out there would hold the column's weight at zero. So values beyond three standard
        deviations are replaced by the mean, for as long as that halves the deviation. The new mean
        is taken if it has moved by more than the new deviation, and by more than 1: a smaller move
        changes f by less than the column's weight, which has a penalty anyway.
        """
        whole = rows.sum(_moments)
        centre, spread = whole.mean, np.sqrt(whole.variance)
        # Values beyond three deviations move a mean by less than a third of one.
        active = spread > 3
        while active.any():
            radius = np.where(active, 3 * spread, np.inf)
            found = rows.sum(partial(_moments, centre=centre, radius=radius))
            narrower = np.where(active, np.sqrt(found.variance), spread)
            centre = np.where(active, found.mean, centre)
            spread, active = narrower, (narrower > 3) & (narrower < spread / 2)
        return np.where(np.abs(centre - whole.mean) > np.maximum(spread, 1), centre, whole.mean)

    def _prepare(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> KernelData:
        """The distinct rows, followed by the centre if the intercept has a penalty."""
        given = read_training_data(self, X, y, sample_weight, reset=reset)
        # LIBLINEAR and format 1 keep a class of weight zero, whose rows count against the others.
        present = given.weight if given.class_factors.all() else given.sample_weight
        data = replace(KernelData.of(replace(given, weight=present)), weight=given.weight)
        if not self._intercept_penalty:
            return data
        # From the points, so that neither the rows' order nor their copies change a digit.
        totals = np.bincount(data.point_of, present[data.counted])
        points = MemoryRows(TrainingData(data.points, totals, totals, totals), Workers())
        centre = self._centre(points).astype(data.X.dtype)
        return replace(data, points=stack_rows(data.points, centre[None]))

    def _hinges(self, data: KernelData, k: int) -> Hinges:
        """Machine k's. The penalty on the intercept is two squared hinges with a target of 0."""
        positive, negative = _sides(data, k)
        row = np.concatenate([positive.points, negative.points])
        sign = np.repeat([1.0, -1.0], [len(positive.points), len(negative.points)])
        cost = self.C * np.concatenate([positive.weight, negative.weight])
        squared = np.full(len(row), self.loss == "squared_hinge")
        columns: list[Any] = [row, sign, sign, cost, squared]
        if penalty := self._intercept_penalty:
            last = data.points.shape[0] - 1
            added = [last, last], [1, -1], [0, 0], [penalty / 2] * 2, [True, True]
            columns = list(map(np.append, columns, added))
        return replace(Hinges(*columns), intercept=bool(self.fit_intercept))

    def _describe(self, found: Certificate, rows: Rows, no_better: bool) -> Certificate:
        intercept = f"intercept_scaling={self.intercept_scaling:g} at {self._centre_in_words}"
        intercept = intercept if self.fit_intercept else "no intercept"
        objective = f"{self.loss.replace('_', ' ')} loss, C={self.C:g}, {intercept}"
        return describe(found, objective, rows, no_better_than_constant=no_better)

    def _certificate(self, checks: list[MachineCheck], data: KernelData, tol: float) -> Certificate:
        decisions = np.column_stack([check.scores + check.intercept for check in checks])
        predicted, rows = class_scores(decisions).argmax(axis=1)[data.point_of], data.counted
        no_better = labels_are_no_better(data.y[rows], predicted, data.weight[rows])
        return self._describe(machines_certificate(checks, True, tol), data, no_better)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        coef, intercept = self._parameters(len(self._machines()))
        data = self._prepare(X, y, sample_weight, reset=False)

        def examine_machine(k: int) -> MachineCheck:
            """The model stores no multipliers, so a fresh solve lends it some."""
            hinges = self._hinges(data, k)
            fresh = train(data.points, hinges, replace(settings, tol=settings.tol / 4))
            own = replace(fresh.machine, weights=coef[k], intercept=float(intercept[k]))
            return examine(own, data.points, hinges, settings, fresh.check)

        with solving(self, data, tol or self.tol) as settings:
            checks = settings.workers.map(examine_machine, self._machines())
        return self._certificate(checks, data, settings.tol)

    def _problems(self, rows: RowSource) -> Iterator[GLMProblem]:
        """Each machine as a generalised linear model, which needs only sums over the rows."""
        allowed = "'squared_hinge' on Dask, where SVC(kernel='linear') has the plain hinge"
        Rule(allowed, choice("squared_hinge").accepts).check("loss", self.loss)
        centre = self._centre(rows) if self._intercept_penalty else None
        penalty = GLMPenalty(l2=1.0, intercept_scaling=self.intercept_scaling, origin=centre)
        for k in self._machines():
            sides = rows.then(partial(_against_the_rest, k))
            options: dict[str, Any] = {"intercept": self.fit_intercept, "weight_factor": self.C}
            yield GLMProblem(sides, SquaredHinge(), penalty, **options)

    def _fit_rows(self, rows: RowSource) -> None:
        """For Dask. In memory the hinge's solver is quicker on wide rows and many classes."""
        self.classes_, limit = rows.classes, check_max_iter(self.max_iter, _MAX_ITER)
        histories = [History(Progress("LinearSVC", self.verbose)) for _ in self._machines()]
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
        (coef, intercept), tol = self._parameters(len(self._machines())), tol or self.tol
        fits = [
            glm.examine(problem, (coef[[k]], intercept[[k]]), tol)[0]
            for k, problem in enumerate(self._problems(rows))
        ]
        return self._from_glms(fits, rows, tol)

    def _from_glms(self, fits: list[CheckedModel], rows: RowSource, tol: float) -> Certificate:
        found = gap_certificate([fit.bounds for fit in fits], tol)
        return self._describe(found, rows, all(fit.no_better_than_constant for fit in fits))

    def _check_state(self) -> None:
        if len(self.classes_) < 2 or len(self.coef_) != len(self._machines()):
            raise ValueError("coef_ does not match classes_")


def _against_the_rest(k: int, data: Any) -> Any:
    """The rows of machine k. Of several classes, only the machine's own has its class weight."""
    if len(data.classes) == 2:
        return data
    weight = np.where(data.y == k, data.weight, data.sample_weight)
    return replace(data, y=(data.y == k).astype(np.intp), weight=weight)


def _sides(data: KernelData, k: int) -> list[ClassRows]:
    """The positive and the negative rows of machine k."""
    rows = _against_the_rest(k, data)
    return [
        ClassRows.of(data, (rows.y == side) & (rows.weight > 0), rows.weight) for side in (1, 0)
    ]


def _moments(part: TrainingData, centre: Any = None, radius: Any = None) -> Moments:
    """Those of the columns, with each value beyond `radius` of the centre moved there."""
    X, shift = part.X, 0.0
    if centre is not None:
        X = X.copy()
        if sparse.issparse(X):
            # Where a zero is wild it has to be stored. Such a column is all but full anyway.
            shift = centre * (np.abs(centre) > radius)
            X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(shift[None])
        values, at = (X.data, X.indices) if sparse.issparse(X) else (X, slice(None))
        moved = centre - shift
        wild = (values < (moved - radius)[at]) | (values > (moved + radius)[at])
        np.copyto(values, moved[at], where=wild)
    found = moments(X, part.weight, np.arange(len(part.weight)), Workers(), full=False)
    return replace(found, mean=found.mean + shift)
