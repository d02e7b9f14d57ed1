"""Which class to name, given the probabilities: the rule that a metric or two costs call for."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tightfit.auto.blend.members import class_scores
from tightfit.auto.dataset import Dataset, find_class
from tightfit.auto.metrics import Metric
from tightfit.auto.scoring import constant_output, measure
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data
from tightfit.diagnostics.verification import verify
from tightfit.proof.certificate import Certificate

# How far the classes are evened out for `f1_macro`: 0 is not at all, and 1 is wholly.
_POWERS = np.linspace(0, 1, 9)
_RULE = ("the rule that turns scores into a class",)


@dataclass(frozen=True)
class Costs:
    """The place of the positive class, of two, and what each kind of error costs, if known."""

    positive: int
    false_positive: float | None = None
    false_negative: float | None = None

    @property
    def of_missing(self) -> Array | None:
        """For each class, the cost of naming the other in its place."""
        if self.false_positive is None:
            return None
        return np.array([self.false_positive, self.false_negative])[:: 1 if self.positive else -1]


def read_costs(
    data: Dataset, false_positive: float | None, false_negative: float | None, positive: Any
) -> Costs | None:
    """None unless there are two classes. The rarer is the positive one, unless another is named."""
    if (false_positive is None) != (false_negative is None):
        raise ValueError("--cost-false-positive and --cost-false-negative go together. Give both.")
    if len(data.classes) != 2:
        if false_positive is None and positive is None:
            return None
        found = f"{len(data.classes)} classes" if len(data.classes) else "quantities"
        raise ValueError(f"Costs and --positive need two classes, but the target has {found}.")
    if positive is None:
        place = int(2 * data.places.sum() <= len(data.y))
    else:
        place = find_class(positive, data.classes.tolist(), data.target)
    return Costs(place, *(float(cost) for cost in (false_positive, false_negative) if cost))


def shifts(metric: Metric, costs: Costs | None, y: Array, outputs: Array) -> Array | None:
    """What to add to the classes' log-probabilities before the largest is named, if anything.

    For costs and balanced accuracy that is Bayes' rule, which needs no tuning.
    """
    if costs is not None and costs.of_missing is not None:
        return np.log(costs.of_missing)
    if not metric.balances:
        return None
    seen = np.bincount(y, minlength=outputs.shape[1]) > 0
    even = np.where(seen, -constant_output(y, outputs.shape[1]), 0.0)
    if metric.name == "balanced_accuracy":
        return even
    tried: list[Array] = [power * even for power in _POWERS]
    return max(tried, key=lambda own: measure(metric, y, (outputs + own).argmax(axis=1)))


@dataclass(eq=False, repr=False)
class ThresholdClassifier(ClassifierMixin, CertifiedEstimator):
    """A classifier that names the class with the largest probability times its factor.

    The probabilities, the certificate and the other fitted attributes are those of `estimator_`.
    `AutoClassifier` puts it around its model for costs, or for a metric that balances the classes.

    Parameters
    ----------
    estimator : classifier
        One of tightfit's. If it has no probabilities, its decision values stand for their logs.
    class_factors : list of float
        One for each class, in sorted order, such as the cost of missing it.

    Attributes
    ----------
    estimator_ : classifier
        The fitted copy of `estimator`.
    shifts_ : array of shape (n_classes,)
        The logarithms of the factors.

    Examples
    --------
    >>> from tightfit import LogisticRegression, ThresholdClassifier
    >>> X, y = [[0], [1], [2], [3]], ["stay", "stay", "leave", "leave"]
    >>> model = ThresholdClassifier(LogisticRegression(), [10, 1]).fit(X, y)
    >>> model.predict([[1]]).tolist()
    ['leave']
    """

    estimator: Any = None
    class_factors: Any = None

    _fitted_shapes: ClassVar = {"shifts_": Shape(None)}

    def fit(self, X: Data, y: Data) -> Self:
        """Fit a copy of `estimator`."""
        return self._around(clone(self.estimator).fit(X, y))

    def _around(self, fitted: Any) -> Self:
        factors = np.asarray(self.class_factors, float)
        if factors.shape != fitted.classes_.shape or not ((factors > 0) & (factors < np.inf)).all():
            raise ValueError(
                f"class_factors must be {len(fitted.classes_)} finite numbers above 0, one for "
                f"each class; got {self.class_factors!r}."
            )
        self.estimator_, self.shifts_ = fitted, np.log(factors)
        self.certificate_ = fitted.certificate_._with(not_covered=_RULE)
        self._seal()
        return self

    def predict(self, X: Data) -> Array:
        """The class whose probability times its factor is the largest."""
        check_is_fitted(self)
        best = (class_scores(self.estimator_, X, least=1e-300) + self.shifts_).argmax(axis=1)
        return np.asarray(self.estimator_.classes_[best])

    @available_if(lambda self: vars(self).get("estimator_", self.estimator).predict_proba)
    def predict_proba(self, X: Data) -> Array:
        """The model's own probabilities, which the factors do not change."""
        check_is_fitted(self)
        return np.asarray(self.estimator_.predict_proba(X))

    def __getattr__(self, name: str) -> Any:
        is_fitted_name = name.endswith("_") and not name.startswith("_")
        if "estimator_" in vars(self) and (is_fitted_name or name == "decision_function"):
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        found = verify(self.estimator_, X, y, sample_weight=sample_weight, tol=tol)
        return found._with(not_covered=_RULE)

    def _check_state(self) -> None:
        if np.shape(getattr(self, "classes_", ())) != self.shifts_.shape:
            raise ValueError("estimator_ is not a classifier with a class for each of shifts_")


def with_rule(model: Any, shifts: Array, factor: float) -> ThresholdClassifier:
    """A fitted model under this rule. `factor` turns its decision values into log-odds."""
    shifts = shifts if hasattr(model, "predict_proba") else shifts / factor
    factors = np.exp(np.maximum(shifts - shifts.max(), -700))
    return ThresholdClassifier(clone(model), factors.tolist())._around(model)
