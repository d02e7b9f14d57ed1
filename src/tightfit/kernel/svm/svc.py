"""The support vector classifier."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import class_multipliers, encode_labels, find_classes
from tightfit.core.parameters import check_choice, check_flag, check_number, check_tol
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.kernel.model import Geometry, Sample
from tightfit.kernel.svm import calibration, one_vs_one
from tightfit.kernel.svm.base import MAX_ITER, SupportVectorModel
from tightfit.kernel.svm.hard_margin import NotSeparableError
from tightfit.kernel.svm.margin_table import classifier_table
from tightfit.kernel.svm.one_vs_one import ClassRows, class_pairs, pair_problem
from tightfit.kernel.svm.problem.checker import Machine
from tightfit.kernel.svm.solver.training import Settings, Trained, train
from tightfit.kernel.svm.verdict import Finding, certificate, examine
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import grouped_kernel_dot, kernel_dot
from tightfit.numerics.row_blocks import take_rows
from tightfit.proof.certificate import Certificate

# Class pairs share kernel values in prediction, which rounds a little differently from the checker.
# A larger C would magnify that.
_LARGEST_SHARED_C = 1e4


def _wants_probabilities(model: "SVC") -> bool:
    # "deprecated" is scikit-learn's own default for this parameter.
    if model.probability == "deprecated" or not model.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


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
        Whether to fit `predict_proba`, by five-fold cross-validation.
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

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = False,
        tol: float = 1e-4,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int | None = MAX_ITER,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. A weight of zero makes a row absent, and an integer repeats it."""
        C = self._check_parameters()
        X, y, weight = self._read_training_data(X, y, sample_weight, reset=True)
        self.shape_fit_ = X.shape
        self.classes_ = find_classes(y, weight)
        sample = self._sample(X, weight)
        self._resolve_gamma(sample, weight)
        self.class_weight_, classes = self._class_rows(sample, y, weight)
        geometry = self._geometry(X, sample, fitted=False)
        if math.isinf(C) and not geometry.definite:
            raise ValueError(
                "A hard margin (C=inf) needs a positive semidefinite kernel, and this one is not "
                "known to be. Use a finite C."
            )
        pairs = class_pairs(len(classes))
        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(geometry, workers, None)
            results, slopes = zip(
                *workers.map(lambda pair: self._fit_pair(pair, classes, geometry, settings), pairs),
                strict=True,
            )
        self.support_, self.n_support_, self.dual_coef_ = one_vs_one.pack(
            classes, [result.alpha for result in results], C
        )
        self.n_iter_ = np.array([result.steps for result in results])
        self.probA_ = np.array([-slope for slope in slopes if slope is not None])
        self.probB_ = np.zeros_like(self.probA_)
        self.__dict__.pop("margin_", None)
        if len(pairs) == 1:
            norm = results[0].audit.norm
            self.margin_ = 2 / math.sqrt(norm) if norm > 0 else math.inf if norm == 0 else math.nan
        self._keep(X, list(results), settings)
        return self

    def decision_function(self, X: Data) -> Array:
        """f(x) for two classes; for more, a column for each class ("ovr") or pair ("ovo")."""
        return self._by_chunks(self._read_rows(X), self._shape_decisions)

    def predict(self, X: Data) -> Array:
        """The class that wins the most pairs."""
        winners = self._by_chunks(self._read_rows(X), self._winners)
        return np.asarray(self.classes_[winners])

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Class probabilities. The largest is always that of the class that `predict` gives."""
        if not len(getattr(self, "probA_", ())):
            raise NotFittedError("predict_proba needs a model fitted with probability=True.")
        return self._by_chunks(
            self._read_rows(X),
            lambda decisions: calibration.probabilities(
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
        check_is_fitted(self)
        X, y, weight = self._read_training_data(X, y, sample_weight, reset=False)
        self._require_training_rows(X)
        codes = encode_labels(y, self.classes_, weight)
        decisions, parts = self._by_chunks(X, np.asarray), []
        for decision, pair in zip(decisions.T, class_pairs(len(self.classes_)), strict=True):
            which, coef = one_vs_one.unpack(self.dual_coef_, self.n_support_, *pair)
            alpha = np.bincount(self.support_[which], np.abs(coef), len(y))
            for own, other, sign in ((*pair, 1), (*pair[::-1], -1)):
                rows = np.flatnonzero((codes == own) & (weight > 0))
                cap = self.C * self.class_weight_[own] * weight[rows]
                parts.append((rows, other, alpha[rows], cap, sign * decision[rows]))
        return classifier_table(parts, self.classes_, "versus")

    def _check_parameters(self) -> float:
        check_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        if self.probability != "deprecated":
            check_flag("probability", self.probability)
        if check_flag("break_ties", self.break_ties) and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        return check_number("C", self.C, above=0, allow_inf=True)

    def _class_rows(self, sample: Sample, y: Array, weight: Array) -> tuple[Array, list[ClassRows]]:
        """The class weights, and each class's rows."""
        codes = encode_labels(y, self.classes_, weight)
        factors = class_multipliers(self.class_weight, self.classes_, codes, weight)
        codes, weight = codes[sample.present], (weight * factors[codes])[sample.present]
        if not weight.any():
            raise ValueError("class_weight is zero for every class, which leaves no rows.")
        members = [(codes == code) & (weight > 0) for code in range(len(self.classes_))]
        return factors, [
            ClassRows.merge(sample.present[own], sample.point_of[own], weight[own])
            for own in members
        ]

    def _fit_pair(
        self,
        pair: tuple[int, int],
        classes: list[ClassRows],
        geometry: Geometry,
        settings: Settings,
    ) -> tuple[Trained, float | None]:
        """The pair's machine, and the slope of its sigmoid if probabilities are wanted."""
        sides = classes[pair[0]], classes[pair[1]]
        points, hinges = pair_problem(*sides, self.C)
        X = take_rows(geometry.points, points)
        try:
            result = train(X, hinges, settings)
        except NotSeparableError as overlap:
            raise self._explain_overlap(overlap, pair, sides) from None
        # The copies of the support vectors would add up over many pairs.
        result = replace(result, machine=replace(result.machine, support=None))
        if not hasattr(self, "predict_proba"):
            return result, None
        weight = np.concatenate([side.weight for side in sides])
        return result, calibration.sigmoid_slope(X, hinges, weight, settings)

    def _explain_overlap(
        self,
        overlap: NotSeparableError,
        pair: tuple[int, int],
        sides: tuple[ClassRows, ClassRows],
    ) -> NotSeparableError:
        """The solver's witness, moved from the pair's hinges to the caller's rows."""
        witness = np.zeros(self.shape_fit_[0])
        halves = np.split(np.abs(overlap.witness), [len(sides[0].points)])
        for side, half, sign in zip(sides, halves, (1, -1), strict=True):
            witness[side.rows] += sign * side.spread(half, math.inf)
        first, second = self.classes_[sorted(pair)].tolist()
        rows = np.flatnonzero(witness).tolist()
        listed = ", ".join(map(str, rows[:8])) + (", ..." if len(rows) > 8 else "")
        exact = self.kernel == "linear" or overlap.distance == 0
        doubt = "" if exact else ", or only by a margin that float64 cannot resolve"
        remedy = "" if exact else ", scale the columns or choose a more flexible kernel"
        message = (
            f"The classes {first!r} and {second!r} are not separable with this kernel{doubt}. "
            f"A weighted mean of one class's rows lies within {overlap.distance:.1g} of one of the "
            f"other's (rows {listed}; the weights are this error's `witness`). "
            f"Use a finite C{remedy}."
        )
        return NotSeparableError(message, witness, overlap.distance)

    def _kernel_sums(self, kernel: Kernel, rows: Matrix, basis: Matrix, workers: Workers) -> Array:
        if len(self.classes_) > 2 and self.C <= _LARGEST_SHARED_C:
            edges = one_vs_one.class_edges(self.n_support_)
            coef = np.ascontiguousarray(self.dual_coef_.T, np.float64)
            by_class = grouped_kernel_dot(rows, kernel._embed(basis), coef, edges, workers)
            return one_vs_one.pair_scores(by_class)
        sums = []
        for pair in class_pairs(len(self.classes_)):
            which, coef = one_vs_one.unpack(self.dual_coef_, self.n_support_, *pair)
            sums.append(kernel_dot(rows, kernel._embed(basis[which]), coef, workers))
        return np.column_stack(sums)

    def _shape_decisions(self, decisions: Array) -> Array:
        if len(self.classes_) == 2:
            return decisions[:, 0]
        if self.decision_function_shape == "ovo":
            return decisions
        votes, confidence = one_vs_one.tally(decisions, len(self.classes_))
        # Within ±1/3, confidence breaks ties and never outweighs a vote.
        return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1)))

    def _winners(self, decisions: Array) -> Array:
        if self.break_ties and len(self.classes_) > 2:
            self._check_parameters()
            return np.asarray(self._shape_decisions(decisions).argmax(axis=1))
        return np.asarray(one_vs_one.tally(decisions, len(self.classes_))[0].argmax(axis=1))

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        findings, machines, settings = self._examine(X, y, sample_weight, tol)
        return self._unless_two_models(certificate(findings, settings), machines)

    def _examine(
        self, X: Data, y: Data, sample_weight: Data, tol: float | None
    ) -> tuple[list[Finding], Iterator[Machine], Settings]:
        """The checker's findings on each stored machine, those machines, and its settings."""
        C = self._check_parameters()
        X, y, weight = self._read_training_data(X, y, sample_weight, reset=False)
        sample = self._sample(X, weight)
        _, classes = self._class_rows(sample, y, weight)
        geometry = self._geometry(X, sample, fitted=True)
        pairs = class_pairs(len(classes))

        def stored(index: int) -> Machine:
            which, coef = one_vs_one.unpack(self.dual_coef_, self.n_support_, *pairs[index])
            return self._machine(index, geometry, which, coef)

        def examine_pair(index: int) -> Finding:
            points, hinges = pair_problem(classes[pairs[index][0]], classes[pairs[index][1]], C)
            place = np.full(geometry.points.shape[0] + 1, -1)  # the spare entry maps −1 to −1
            place[points] = np.arange(len(points))
            machine = stored(index)
            machine = replace(machine, twins=place[machine.twins])
            return examine(machine, take_rows(geometry.points, points), hinges, settings)

        with thread_pool(self.n_jobs) as workers:
            settings = self._settings(geometry, workers, tol or check_tol(self.tol))
            findings = workers.map(examine_pair, range(len(pairs)))
        return findings, map(stored, range(len(pairs))), settings

    def _check_state(self) -> None:
        self._check_parameters()
        n_classes = len(self._require_array("classes_", (None,), "biufUSOM"))
        counts = self._require_array("n_support_", (n_classes,), "i")
        n_pairs = n_classes * (n_classes - 1) // 2
        if n_classes < 2:
            raise ValueError("classes_ has fewer than two classes")
        self._check_support(n_pairs, n_classes - 1)
        if counts.min() < 0 or sum(counts.tolist()) != len(self.support_):
            raise ValueError("n_support_ does not add up to the number of support vectors")
        self._require_array("class_weight_", (n_classes,))
        if len(self._require_array("probA_", (None,))) not in (0, n_pairs):
            raise ValueError("probA_ needs a value for each pair of classes")
