"""The support vector classifier, and probabilities that never contradict its predicted class."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from tightfit.core.parameters import FLAG, choice, number
from tightfit.core.state import LABELS, Shape
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import KernelData, KernelSettings, solving
from tightfit.kernel.svm.base import SupportVectorModel, classifier_table
from tightfit.kernel.svm.one_vs_one import (
    ClassRows,
    class_pairs,
    pack,
    pair_problem,
    slot,
    tally,
    unpack,
)
from tightfit.kernel.svm.problem import Hinges, Machine, MachineCheck, machines_certificate
from tightfit.kernel.svm.solver.training import MachineFit, NotSeparableError, examine, train
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import grouped_kernel_dot, kernel_dot
from tightfit.numerics.row_blocks import row_products, take_rows
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import Rows, describe, labels_are_no_better

# Class pairs share kernel values in prediction, which rounds a little differently from the checker.
# A larger C would magnify that.
_LARGEST_SHARED_C = 1e4
_FOLDS = 5
_LEAST_PROBABILITY = 1e-7


def _wants_probabilities(model: "SVC") -> bool:
    wanted = len(model.probA_) if hasattr(model, "probA_") else model.probability
    if wanted in ("deprecated", False):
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
        The cost of slack. `inf` asks for a hard margin: every row's margin is then at least 1,
        or `NotSeparableError` is raised with a witness.
    kernel : str, kernel object or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "precomputed", or a function of two sets
        of rows that returns their kernel matrix.
    degree, gamma, coef0
        The named kernel's parameters. `gamma="scale"` is 1 / (n_features · weighted variance of
        X), and "auto" is 1 / n_features.
    probability : bool, default=False
        Whether to fit `predict_proba`, by five-fold cross-validation. That fit is not certified.
    tol : float, default=1e-4
        The relative duality gap to reach.
    class_weight : dict or "balanced", optional
        Multiplies C for each class.
    max_iter : int, default=100_000_000
        The limit on solver steps for each pair of classes. -1 and None mean the default.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        A column for each class, or for each pair of classes.
    break_ties : bool, default=False
        Whether a tied vote goes to the largest decision value, and not to the first class.
    verbose : bool, default=False
        Whether to show progress on standard error.
    n_jobs : int, optional
        Threads. None uses every core that the process may use.
    shrinking, cache_size, random_state
        Accepted for scikit-learn's sake, and without effect.

    Attributes
    ----------
    certificate_ : Certificate
        The duality gap, with the four KKT residuals in its details.
    support_, support_vectors_, n_support_, dual_coef_, intercept_
        The machines, laid out as in scikit-learn.
    coef_ : ndarray of shape (n_pairs, n_features)
        w, for the linear kernel only.
    margin_ : float
        The width 2/‖w‖ of the margin, for two classes only.
    gamma_ : float
        The value that `gamma` stood for.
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
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        data = self._prepare(self._checked(X, y, sample_weight, reset=True), fitted=False)
        if math.isinf(self.C) and not data.definite:
            raise ValueError(
                "A hard margin (C=inf) needs a positive semidefinite kernel, and this one is not "
                "known to be. Use a finite C."
            )
        self.classes_, self.class_weight_ = data.classes, data.class_factors
        classes = _class_rows(data)
        with solving(self, data) as settings:
            results = settings.workers.map(
                lambda pair: self._fit_pair(pair, classes, data, settings),
                class_pairs(len(classes)),
            )
        fits, checks = [fit for fit, _ in results], [fit.check for fit, _ in results]
        alphas = [fit.alpha for fit in fits]
        support, self.n_support_, self.dual_coef_ = pack(classes, alphas, self.C)
        self.n_iter_ = np.array([fit.steps for fit in fits])
        self.probA_ = np.array([-slope for _, slope in results if slope is not None])
        self.probB_ = np.zeros_like(self.probA_)
        self.__dict__.pop("margin_", None)
        if len(fits) == 1:
            norm = checks[0].norm
            self.margin_ = 2 / math.sqrt(norm) if norm > 0 else math.inf if norm == 0 else math.nan
        found = machines_certificate(checks, data.definite, self.tol)
        found = self._describe(found, data, _no_better(classes, checks))
        self._keep(data.X, support, fits, found, settings)
        return self

    def decision_function(self, X: Data) -> Array:
        """f(x) for two classes; for more, a column for each class ("ovr") or pair ("ovo")."""
        return self._values(self._checked_rows(X), self._shape_decisions)

    def predict(self, X: Data) -> Array:
        """The class that wins the most pairs."""
        winners = self._values(self._checked_rows(X), self._winners)
        return np.asarray(self.classes_[winners])

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Class probabilities. The largest is always that of the class that `predict` gives."""
        return self._values(
            self._checked_rows(X),
            lambda decisions: _probabilities(
                -self.probA_ * decisions, self._winners(decisions), len(self.classes_)
            ),
        )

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

    def _fit_pair(
        self,
        pair: tuple[int, int],
        classes: list[ClassRows],
        data: KernelData,
        settings: KernelSettings,
    ) -> tuple[MachineFit, float | None]:
        """The pair's machine, and the slope of its sigmoid if probabilities are wanted."""
        sides = classes[pair[0]], classes[pair[1]]
        points, hinges = pair_problem(*sides, self.C)
        X = take_rows(data.points, points)
        try:
            fit = train(X, hinges, settings)
        except NotSeparableError as overlap:
            witness = np.zeros(len(data.y))
            halves = np.split(np.abs(overlap.witness), [len(sides[0].points)])
            for side, half, sign in zip(sides, halves, (1, -1), strict=True):
                witness[side.rows] += sign * side.spread(half, math.inf)
            raise overlap._explained(witness, data.classes[sorted(pair)], self._linear) from None
        if self.probability in ("deprecated", False):
            return fit, None
        weight = np.concatenate([side.weight for side in sides])
        return fit, _sigmoid_slope(X, hinges, weight, settings)

    def _kernel_sums(self, kernel: Kernel, rows: Matrix, basis: Matrix, workers: Workers) -> Array:
        pairs, sums = class_pairs(len(self.classes_)), []
        if len(pairs) > 1 and self._as_fitted("C") <= _LARGEST_SHARED_C:
            edges = [0, *np.cumsum(self.n_support_).tolist()]
            coef = np.ascontiguousarray(self.dual_coef_.T, np.float64)
            by_class = grouped_kernel_dot(rows, kernel._embed(basis), coef, edges, workers)
            return np.column_stack(
                [by_class[i, :, slot(i, j)] + by_class[j, :, slot(j, i)] for i, j in pairs]
            )
        for pair in pairs:
            which, coef = unpack(self.dual_coef_, self.n_support_, *pair)
            sums.append(kernel_dot(rows, kernel._embed(basis[which]), coef, workers))
        return np.column_stack(sums)

    def _shape_decisions(self, decisions: Array) -> Array:
        if len(self.classes_) == 2:
            return decisions[:, 0]
        return decisions if self.decision_function_shape == "ovo" else self._class_scores(decisions)

    def _class_scores(self, decisions: Array) -> Array:
        votes, confidence = tally(decisions, len(self.classes_))
        # Within ±1/3, confidence breaks ties and never outweighs a vote.
        return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1)))

    def _winners(self, decisions: Array) -> Array:
        if self.break_ties:
            return np.asarray(self._class_scores(decisions).argmax(axis=1))
        return np.asarray(tally(decisions, len(self.classes_))[0].argmax(axis=1))

    def _describe(self, found: Certificate, rows: Rows, no_better: bool) -> Certificate:
        objective = f"hinge loss, C={self.C:g}, {self._kernel_in_words()}"
        omitted = ["the probability calibration"] * hasattr(self, "predict_proba")
        return describe(
            found, objective, rows, no_better_than_constant=no_better, not_covered=omitted
        )

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = self._prepare(self._checked(X, y, sample_weight, reset=False), fitted=True)
        checks = self._examine(data, tol or self.tol)
        found = machines_certificate(checks, data.definite, tol or self.tol)
        found = self._require_row_sums(found, self._machines(data), sum(c.scale for c in checks))
        return self._describe(found, data, _no_better(_class_rows(data), checks))

    def _machines(self, data: KernelData) -> Iterator[Machine]:
        for index, pair in enumerate(class_pairs(len(data.classes))):
            which, coef = unpack(self.dual_coef_, self.n_support_, *pair)
            yield self._machine(index, data, which, coef)

    def _examine(self, data: KernelData, tol: float) -> list[MachineCheck]:
        """The checker's findings on each stored machine."""
        classes, pairs = _class_rows(data), class_pairs(len(data.classes))

        def examine_pair(index: int) -> MachineCheck:
            first, second = pairs[index]
            points, hinges = pair_problem(classes[first], classes[second], self.C)
            place = np.full(data.points.shape[0] + 1, -1)  # the spare entry maps −1 to −1
            place[points] = np.arange(len(points))
            which, coef = unpack(self.dual_coef_, self.n_support_, first, second)
            machine = self._machine(index, data, which, coef)
            machine = replace(machine, matches=place[machine.matches])
            return examine(machine, take_rows(data.points, points), hinges, settings)

        with solving(self, data, tol) as settings:
            return settings.workers.map(examine_pair, range(len(pairs)))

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


def _class_rows(data: KernelData) -> list[ClassRows]:
    return [ClassRows.of(data, data.y == code, data.weight) for code in range(len(data.classes))]


def _no_better(classes: list[ClassRows], checks: Sequence[MachineCheck]) -> bool:
    """Whether no machine tells its two classes apart better than naming the larger does."""
    for (first, second), check in zip(class_pairs(len(classes)), checks, strict=True):
        _, hinges = pair_problem(classes[first], classes[second], 1.0)
        predicted = check.scores[hinges.row] + check.intercept > 0
        if not labels_are_no_better((hinges.sign > 0).astype(int), predicted, hinges.cost):
            return False
    return True


def _sigmoid_slope(X: Matrix, hinges: Hinges, weight: Array, settings: KernelSettings) -> float:
    """The a > 0 for which 1/(1 + exp(−a·f)) best predicts rows that f was not fitted on.

    This is Platt's scaling without its offset, which would move ½ away from the boundary.
    """
    rough = replace(settings, tol=max(settings.tol, 1e-3))
    # A hinge is a whole row, with its weight and its copies, so none is split between folds.
    # Hinges come by class and then in an order as good as random, so these folds are stratified.
    fold = np.arange(len(hinges)) % _FOLDS
    margins = np.zeros(len(hinges))
    for held_out in (fold == k for k in np.unique(fold)):
        machine = train(X, hinges.take(~held_out), rough).machine
        if machine.weights is None:
            basis = settings.kernel._embed(X[machine.matches])
            scores = kernel_dot(X[hinges.row[held_out]], basis, machine.coef, settings.workers)
        else:
            scores = row_products(X[hinges.row[held_out]], machine.weights)
        margins[held_out] = hinges.sign[held_out] * (scores + machine.intercept)
    # Platt's targets stop short of certainty, by less for a class with more distinct rows.
    positive = hinges.sign > 0
    doubt = 1 / (np.where(positive, positive.sum(), (~positive).sum()) + 2)

    def log_loss(log_slope: float) -> float:
        logit = np.exp(log_slope) * margins
        return float(weight @ (np.logaddexp(0, -logit) + doubt * logit))

    return float(np.exp(minimize_scalar(log_loss, bounds=(-7, 14), method="bounded").x))


def _probabilities(logits: Array, winners: Array, n_classes: int) -> Array:
    """Class probabilities from each pair's log-odds; `winners` get the largest."""
    if n_classes == 2:
        coupled = np.column_stack([expit(-logits[:, 0]), expit(logits[:, 0])])
    else:
        coupled = _couple(expit(logits).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), n_classes)
    beaten = np.flatnonzero(coupled.argmax(axis=1) != winners)
    coupled[beaten] = _promote(coupled[beaten], winners[beaten])
    return coupled


def _couple(pairwise: Array, n_classes: int) -> Array:
    """The p that minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² with Σp = 1: Wu, Lin and Weng's second method."""
    first, second = np.array(class_pairs(n_classes)).T
    r = np.zeros((len(pairwise), n_classes, n_classes))
    r[:, first, second], r[:, second, first] = pairwise, 1 - pairwise
    Q = -r * r.transpose(0, 2, 1)
    Q[:, range(n_classes), range(n_classes)] = (r * r).sum(axis=1)
    # Adding 11ᵀ changes nothing where Σp = 1, and makes Q invertible.
    p = np.linalg.solve(Q + 1, np.ones((len(Q), n_classes, 1)))[..., 0].clip(min=1e-300)
    return np.asarray(p / p.sum(axis=1, keepdims=True))


def _promote(p: Array, winners: Array) -> Array:
    """The nearest probabilities in which each row's winner leads: it pools with those above it."""
    rows = np.arange(len(p))
    others = p.copy()
    others[rows, winners] = -np.inf
    ranked = np.column_stack([p[rows, winners], -np.sort(-others, axis=1)[:, :-1]])
    level = (ranked.cumsum(axis=1) / np.arange(1, p.shape[1] + 1)).max(axis=1)
    pooled = np.minimum(p, level[:, None])
    pooled[rows, winners] = level * (1 + 1e-6)
    return np.asarray(pooled / pooled.sum(axis=1, keepdims=True))
