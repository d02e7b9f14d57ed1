"""The linear support vector classifier."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import (
    check_rows,
    check_training_data,
    class_multipliers,
    encode_labels,
    find_classes,
)
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import (
    check_choice,
    check_flag,
    check_max_iter,
    check_number,
    check_tol,
    refuse,
)
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import Sample
from tightfit.kernel.svm.margin_table import Side, classifier_table
from tightfit.kernel.svm.one_vs_one import ClassRows
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.training import Settings, Trained, train
from tightfit.kernel.svm.verdict import Finding, certificate, conclude, examine
from tightfit.numerics.kernels.formulas import LinearKernel
from tightfit.numerics.row_blocks import row_products
from tightfit.proof.certificate import Certificate

MAX_ITER = 3000


class LinearSVC(ClassifierMixin, CertifiedEstimator):
    """Linear support vector classifier, one class against the rest, with a proven duality gap.

    Minimises ‖w‖²/2 + C·Σ weightᵢ·max(0, 1 − yᵢ(w·xᵢ + b))ᵖ. The intercept b is not penalised.

    Parameters
    ----------
    loss : "squared_hinge" or "hinge", default="squared_hinge"
        p = 2, or p = 1.
    C : float, default=1.0
        The cost of slack.
    tol : float, default=1e-4
        The relative duality gap to reach.
    fit_intercept : bool, default=True
        Whether there is a b.
    class_weight : dict or "balanced", optional
        Multiplies C for each class. With more than two classes it acts, as in scikit-learn, only
        in the class's own machine.
    max_iter : int, default=3000
        The limit on Newton steps for each machine. -1 and None mean the default.
    verbose, n_jobs
        As in `SVC`.
    penalty, multi_class
        Only "l2" and "ovr" are implemented.
    dual, intercept_scaling, random_state
        Accepted for scikit-learn's sake, and without effect.

    Attributes
    ----------
    certificate_ : Certificate
        The duality gap, with the four KKT residuals in its details.
    coef_, intercept_
        A row, and a value, for each class; only one for two classes.
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int | None = MAX_ITER,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=True)
        self.classes_ = find_classes(y, weight)
        problems = _Problems(self, X, y, weight)
        with thread_pool(self.n_jobs) as workers:
            max_iter = check_max_iter(self.max_iter, MAX_ITER)
            settings = self._settings(workers, check_tol(self.tol), max_iter)
            results = workers.map(lambda k: problems.solve(k, settings), problems.machines)
        self.coef_ = np.array([result.machine.weights for result in results])
        self.intercept_ = np.array([result.machine.intercept for result in results])
        self.n_iter_ = max(result.steps for result in results)
        self._record(*conclude(results, settings))
        return self

    def decision_function(self, X: Data) -> Array:
        """w·x + b: one value a row for two classes, and otherwise one for each class."""
        decisions = self._decisions(check_rows(self, X))
        return decisions[:, 0] if len(self.classes_) == 2 else decisions

    def predict(self, X: Data) -> Array:
        """The class with the largest decision value."""
        decisions = self.decision_function(X)
        winners = (decisions > 0).astype(int) if decisions.ndim == 1 else decisions.argmax(axis=1)
        return np.asarray(self.classes_[winners])

    def margin_table(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """Each training row's multiplier, margin, slack and role, as a Polars frame.

        With more than two classes a row has a line for each class's `machine`. The model does not
        store multipliers, so they are solved for on the rows given.
        """
        check_is_fitted(self)
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=False)
        problems, decisions = _Problems(self, X, y, weight), self._decisions(X)
        lines: list[Side] = []
        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(workers, check_tol(self.tol), MAX_ITER)
            for k in problems.machines:
                sides = problems.sides(k)
                halves = np.split(problems.solve(k, settings).alpha, [len(sides[0].points)])
                for side, half, sign in zip(sides, halves, (1, -1), strict=True):
                    # Copies of a row share its multiplier by weight; squared hinges need that.
                    alpha = (half / side.weight)[side.hinge_of] * side.row_weight
                    cap = self.C * side.row_weight if self.loss == "hinge" else 0 * alpha
                    lines.append((side.rows, k, alpha, cap, sign * decisions[side.rows, k]))
        return classifier_table(lines, self.classes_, "machine")

    def _decisions(self, X: Matrix) -> Array:
        return np.asarray(row_products(X, self.coef_.T) + self.intercept_)

    def _settings(self, workers: Workers, tol: float, max_iter: int) -> Settings:
        progress = Progress(type(self).__name__, self.verbose)
        return Settings(LinearKernel(), True, tol, max_iter, workers, progress)

    def _check_parameters(self) -> None:
        if self.penalty != "l2":
            refuse("penalty", "'l2' (for sparse weights, use LogisticRegression)", self.penalty)
        check_choice("multi_class", self.multi_class, ("ovr",))
        check_choice("loss", self.loss, ("squared_hinge", "hinge"))
        check_flag("fit_intercept", self.fit_intercept)
        check_number("C", self.C, above=0)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        self._check_state()
        X, y, weight = check_training_data(self, X, y, sample_weight, reset=False)
        problems = _Problems(self, X, y, weight)

        def examine_machine(k: int) -> Finding:
            hinges, points = problems.hinges(k), problems.sample.points
            rival = train(points, hinges, replace(settings, tol=settings.tol / 4))
            weights, b = np.asarray(self.coef_[k], np.float64), float(self.intercept_[k])
            own = replace(rival.machine, weights=weights, intercept=b)
            return examine(own, points, hinges, settings, rival.audit)

        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(workers, tol or check_tol(self.tol), MAX_ITER)
            return certificate(workers.map(examine_machine, problems.machines), settings)

    def _check_state(self) -> None:
        self._check_parameters()
        n_classes = len(self._require_array("classes_", (None,), "biufUSOM"))
        n_machines = 1 if n_classes == 2 else n_classes
        if n_classes < 2:
            raise ValueError("classes_ has fewer than two classes")
        self._require_array("coef_", (n_machines, self.n_features_in_))
        self._require_array("intercept_", (n_machines,))


class _Problems:
    """Each class's problem against the rest, on the distinct rows."""

    def __init__(self, model: LinearSVC, X: Matrix, y: Array, weight: Array) -> None:
        model._check_parameters()
        self.model, self.sample = model, Sample.of(X, weight)
        codes = encode_labels(y, model.classes_, weight)
        self.factors = class_multipliers(model.class_weight, model.classes_, codes, weight)
        if not self.factors.any():
            raise ValueError("class_weight is zero for every class, which leaves no rows.")
        self.codes, self.weight = codes[self.sample.present], weight[self.sample.present]
        self.binary = len(model.classes_) == 2
        self.machines = range(1 if self.binary else len(model.classes_))

    def sides(self, k: int) -> list[ClassRows]:
        """The positive and the negative rows of machine k."""
        positive = self.codes == (1 if self.binary else k)
        weight = self.weight * np.where(positive | self.binary, self.factors[self.codes], 1.0)
        return [
            ClassRows.merge(self.sample.present[own], self.sample.point_of[own], weight[own])
            for own in (positive & (weight > 0), ~positive & (weight > 0))
        ]

    def hinges(self, k: int) -> Hinges:
        """The hinges of machine k, in the order of its sides."""
        sides = self.sides(k)
        sign = np.repeat([1.0, -1.0], [len(side.points) for side in sides])
        return Hinges(
            row=np.concatenate([side.points for side in sides]),
            sign=sign,
            target=sign,
            cost=self.model.C * np.concatenate([side.weight for side in sides]),
            squared=self.model.loss == "squared_hinge",
            intercept=bool(self.model.fit_intercept),
        )

    def solve(self, k: int, settings: Settings) -> Trained:
        """Machine k, less its copy of the support vectors."""
        result = train(self.sample.points, self.hinges(k), settings)
        return replace(result, machine=replace(result.machine, support=None))
