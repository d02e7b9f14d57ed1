"""The support vector classifier."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from tightfit.core.parameters import FLAG, choice, number
from tightfit.core.state import LABELS, Shape
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import Finish, KernelData, KernelSettings, solving
from tightfit.kernel.svm.base import SupportVectorModel, classifier_table
from tightfit.kernel.svm.calibration import probabilities, promote, sigmoids
from tightfit.kernel.svm.one_vs_one import PairDecisions, PairProblems, class_pairs, tally, unpack
from tightfit.kernel.svm.problem.check import (
    FINDINGS,
    HeldKernel,
    Machine,
    MachineCheck,
    check_machines,
    machines_certificate,
    plain_gaps,
    tabulate,
)
from tightfit.kernel.svm.solver.batch import train_all
from tightfit.kernel.svm.solver.training import NotSeparableError, examine
from tightfit.linear.base import LinearClassifier
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import kernel_dot
from tightfit.numerics.row_blocks import take_rows
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import Rows, describe


def _wants_probabilities(model: "SVC") -> bool:
    if model.probability in ("deprecated", False) and not len(getattr(model, "probA_", ())):
        raise AttributeError("predict_proba needs a model that is fitted with probability=True")
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class SVC(ClassifierMixin, SupportVectorModel):
    """Support vector classifier, with a proven duality gap.

    Minimises ‖w‖²/2 + C·Σ weightᵢ·max(0, 1 − yᵢf(xᵢ)), where f(x) = ⟨w, φ(x)⟩ + b, for each pair
    of classes.

    Parameters
    ----------
    C : float, default=1.0
        The cost of slack. `inf` asks for a hard margin: every row's margin is then at least 1, or
        `NotSeparableError` is raised with a witness.
    probability : bool, default=False
        Whether to fit `predict_proba`, by five-fold cross-validation. That fit is not certified.
    class_weight : dict or "balanced", optional
        Multiplies C for each class.
    max_iter : int, default=100_000_000
        The limit on solver steps for each pair of classes. -1 and None mean the default.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Whether `decision_function` has a column for each class, or for each pair of classes.
    break_ties : bool, default=False
        Whether a tied vote goes to the largest decision value, and not to the first class.
    shrinking, cache_size, random_state
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    n_support_ : ndarray of shape (n_classes,)
        How many support vectors each class has. They are listed class by class.
    dual_coef_ : ndarray of shape (n_classes − 1, n_support)
        Each support vector's signed multiplier against each other class, as in scikit-learn.
    intercept_ : ndarray of shape (n_pairs,)
        b, for each pair of classes.
    coef_ : ndarray of shape (n_pairs, n_features)
        w, for the linear kernel only.
    margin_ : float
        The width 2/‖w‖ of the margin, for two classes only.
    class_weight_ : ndarray of shape (n_classes,)
        The factor on C for each class.
    probA_, probB_ : ndarray of shape (n_pairs,)
        The A and B of each pair's probability 1 / (1 + exp(A·f + B)). Both are empty without
        `probability`.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps for each pair.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SVC(C=10).fit(X, y)
    >>> model.predict(X[[0, 50, 100]]).tolist(), model.certificate_.status
    ([0, 1, 2], 'certified')
    """

    C: float = 1.0
    probability: bool | str = False
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None

    _parameter_rules: ClassVar = {
        "C": number(above=0, allow_inf=True),
        "probability": FLAG | choice("deprecated"),  # scikit-learn's own default
        "decision_function_shape": choice("ovr", "ovo"),
        "break_ties": FLAG,
    }
    _prediction_parameters = (*SupportVectorModel._prediction_parameters, "C")
    _fitted_shapes: ClassVar = {
        "classes_": Shape("classes", kinds=LABELS),
        "n_support_": Shape("classes", kinds="i"),
        "class_weight_": Shape("classes"),
    }

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        data = self._prepare(self._checked(X, y, sample_weight, reset=True), fitted=False)
        if math.isinf(self.C) and not data.definite:
            raise ValueError(
                "A hard margin (C=inf) needs a positive semidefinite kernel, and this one is not "
                "known to be. Use a finite C."
            )
        self.classes_, self.class_weight_ = data.classes, data.class_factors
        problems = PairProblems(data, self.C)
        coef = np.zeros((problems.n_classes - 1, len(problems.weight)))
        table, count = np.empty(problems.n_pairs, FINDINGS), problems.n_pairs
        self.intercept_, self.n_iter_ = np.empty(count), np.empty(count, int)
        self.probA_ = np.zeros(0 if self.probability in ("deprecated", False) else count)
        self.probB_ = np.zeros_like(self.probA_)
        weights = np.zeros((count, data.X.shape[1])) if self._linear else None

        def fit_pairs(pairs: Array) -> None:
            batch = problems.batch(pairs)
            X, machines = take_rows(data.points, batch.points), batch.machines
            try:
                fits = train_all(X, batch.hinges, settings)
            except NotSeparableError as overlap:
                on_cases = np.bincount(batch.case, overlap.witness, coef.shape[1])
                witness, labels = np.zeros(len(data.y)), data.classes[np.sort(pairs[0])]
                witness[data.counted] = problems.spread(on_cases[None])[0]
                raise overlap._explained(witness, labels, self._linear) from None
            coef[batch.slot, batch.case], table[machines] = fits.coef, fits.table
            self.intercept_[machines], self.n_iter_[machines] = fits.intercepts, fits.steps
            if weights is not None:
                weights[machines] = fits.weights
            if len(self.probA_):
                # A class's factor is a cost of errors, and does not make its rows more common.
                weight = batch.weight / data.class_factors[problems.cases.code[batch.case]]
                slopes, offsets = sigmoids(X, batch.hinges, weight, settings)
                self.probA_[machines], self.probB_[machines] = -slopes, -offsets

        with solving(self, data) as settings:
            settings.workers.map(fit_pairs, problems.groups())
        support, self.n_support_, self.dual_coef_ = problems.pack(coef)
        self.__dict__.pop("margin_", None)
        if count == 1:
            norm = float(table["norm"][0])
            self.margin_ = 2 / math.sqrt(norm) if norm > 0 else math.inf if norm == 0 else math.nan
        found = machines_certificate(table, data.definite, self.tol, hard=math.isinf(self.C))
        found = self._describe(found, data, bool(table["no_better"].all()))
        self._keep(data.X, support, weights, found, settings)
        return self

    def decision_function(self, X: Data) -> Array:
        """f(x) for two classes; for more, a column for each class ("ovr") or pair ("ovo")."""
        return self._values(self._checked_rows(X), self._shape_decisions)

    def predict(self, X: Data) -> Array:
        """The class that wins the most pairs."""
        winners = self._values(self._checked_rows(X), self._winners)
        return np.asarray(self.classes_[winners])

    # scikit-learn's checks of the labels would cost as much as predicting them.
    score = LinearClassifier.score

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Class probabilities. Without `class_weight`, the largest is the predicted class's."""
        if not len(getattr(self, "probA_", ())):
            raise NotFittedError("predict_proba needs a fit that is made with probability=True.")
        return self._values(self._checked_rows(X), self._probabilities)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def margin_table(self, X: Data, y: Data, sample_weight: Data = None) -> Any:
        """Each training row's multiplier, margin, slack and role, as a Polars frame.

        With more than two classes a row has a line against each other class, named in `versus`.
        """
        data = self._training_rows(X, y, sample_weight)
        decisions, C, parts = self._values(data.X), self._as_fitted("C"), []
        for decision, pair in zip(decisions.T, class_pairs(len(self.classes_)), strict=True):
            which, coef = unpack(self.dual_coef_, self.n_support_, *pair)
            alpha = np.bincount(self.support_[which], np.abs(coef), len(data.y))
            for own, other, sign in ((*pair, 1), (*pair[::-1], -1)):
                rows = np.flatnonzero((data.y == own) & (data.weight > 0))
                cap = C * data.weight[rows]
                parts.append((rows, other, alpha[rows], cap, sign * decision[rows]))
        return classifier_table(parts, self.classes_, "versus")

    def _sums_of(self, K: Array) -> Array:
        if len(self.classes_) == 2:
            return super()._sums_of(K)
        return PairDecisions(self.dual_coef_, self.n_support_).of_matrix(K.T).T

    def _kernel_sums(
        self, kernel: Kernel, rows: Matrix, basis: Matrix, finish: Finish, workers: Workers
    ) -> Array:
        if len(self.classes_) == 2:
            return super()._kernel_sums(kernel, rows, basis, finish, workers)
        if self._as_fitted("C") < math.inf:
            shared = PairDecisions(self.dual_coef_, self.n_support_)
            return shared.of_rows(rows, kernel._embed(basis), finish, workers)
        # Kernel values that pairs share round otherwise than the checker's, which a hard margin
        # would notice.
        sums = []
        for pair in class_pairs(len(self.classes_)):
            which, coef = unpack(self.dual_coef_, self.n_support_, *pair)
            sums.append(kernel_dot(rows, kernel._embed(basis[which]), coef, workers))
        return finish(np.transpose(sums))

    def _shape_decisions(self, decisions: Array) -> Array:
        if len(self.classes_) == 2:
            return decisions[:, 0]
        return decisions if self.decision_function_shape == "ovo" else self._class_scores(decisions)

    def _probabilities(self, decisions: Array) -> Array:
        p = probabilities(-self.probA_ * decisions - self.probB_, len(self.classes_))
        # Class weights have `predict` name a less likely class on purpose. The offsets undo that.
        if not (np.ptp(self.class_weight_) and self.probB_.any()):
            winners = self._winners(decisions)
            beaten = np.flatnonzero(p.argmax(axis=1) != winners)
            p[beaten] = promote(p[beaten], winners[beaten])
        return p

    def _class_scores(self, decisions: Array) -> Array:
        votes, confidence = tally(decisions, len(self.classes_))
        # Within ±1/3, confidence breaks ties and never outweighs a vote.
        return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1)))

    def _winners(self, decisions: Array) -> Array:
        if len(self.classes_) == 2:
            return (decisions[:, 0] > 0).astype(np.intp)
        if self.break_ties:
            return np.asarray(self._class_scores(decisions).argmax(axis=1))
        return np.asarray(tally(decisions, len(self.classes_))[0].argmax(axis=1))

    def _describe(self, found: Certificate, rows: Rows, no_better: bool) -> Certificate:
        objective = f"hinge loss, C={self.C:g}, {self._kernel_in_words()}"
        omitted = ["the probability calibration"] * bool(len(self.probA_))
        return describe(
            found, objective, rows, no_better_than_constant=no_better, not_covered=omitted
        )

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = self._prepare(self._checked(X, y, sample_weight, reset=False), fitted=True)
        problems, tol = PairProblems(data, self.C), tol or self.tol
        with solving(self, data, tol) as settings:
            table = self._check_together(problems, settings)
        left = np.flatnonzero(np.isnan(plain_gaps(table, tol)))
        table[left] = tabulate(self._examine(data, tol, left))
        found = machines_certificate(table, data.definite, tol, hard=math.isinf(self.C))
        found = self._require_row_sums(found, self._machines(data), table["scale"].sum())
        return self._describe(found, data, bool(table["no_better"].all()))

    def _check_together(self, problems: PairProblems, settings: KernelSettings) -> Array:
        """The findings on the machines that can share a kernel matrix, and zeros for the rest."""
        table, data = np.zeros(problems.n_pairs, FINDINGS), problems.data
        self._require_array("intercept_", (problems.n_pairs,))
        if self._linear:
            self._require_array("coef_", (problems.n_pairs, data.X.shape[1]))
        coef = problems.on_cases(self.dual_coef_, self.n_support_)
        if coef is None:
            return table

        def check(pairs: Array) -> None:
            batch = problems.batch(pairs)
            X, machines = take_rows(data.points, batch.points), batch.machines
            given = self.coef_[machines] if self._linear else HeldKernel(data.kernel, X)
            own = coef[batch.slot, batch.case], self.intercept_[machines].astype(np.float64)
            table[machines], _ = check_machines(X, batch.hinges, *own, given)

        settings.workers.map(check, [pairs for pairs in problems.groups() if len(pairs) > 1])
        return table

    def _machines(self, data: KernelData) -> Iterator[Machine]:
        for index, pair in enumerate(class_pairs(len(data.classes))):
            which, coef = unpack(self.dual_coef_, self.n_support_, *pair)
            yield self._machine(index, data, which, coef)

    def _examine(
        self, data: KernelData, tol: float, machines: Iterable[int] | None = None
    ) -> list[MachineCheck]:
        """The checker's findings on these stored machines, or on all, one by one."""
        problems, pairs = PairProblems(data, self.C), class_pairs(len(data.classes))

        def examine_pair(index: int) -> MachineCheck:
            (first, second), batch = pairs[index], problems.batch(np.array([pairs[index]]))
            place = np.full(data.points.shape[0] + 1, -1)  # the spare entry maps −1 to −1
            place[batch.points] = np.arange(len(batch.points))
            which, coef = unpack(self.dual_coef_, self.n_support_, first, second)
            machine = self._machine(index, data, which, coef)
            machine = replace(machine, matches=place[machine.matches])
            return examine(machine, take_rows(data.points, batch.points), batch.hinges, settings)

        with solving(self, data, tol) as settings:
            return settings.workers.map(
                examine_pair, range(len(pairs)) if machines is None else machines
            )

    def _check_state(self) -> None:
        n_classes, counts = len(self.classes_), self.n_support_
        n_pairs = n_classes * (n_classes - 1) // 2
        if n_classes < 2:
            raise ValueError("classes_ has fewer than two classes")
        self._check_support(n_pairs, n_classes - 1)
        if counts.min() < 0 or sum(counts.tolist()) != len(self.support_):
            raise ValueError("n_support_ does not add up to the number of support vectors")
        if len(self._require_array("probA_", (None,))) not in (0, n_pairs):
            raise ValueError("probA_ needs a value for each pair of classes")
        self._require_array("probB_", self.probA_.shape)
