"""The classifier and the regressor that are fitted by stochastic gradient descent."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from tightfit.core.data import TrainingData
from tightfit.core.parameters import choice
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearClassifier
from tightfit.linear.sgd.base import SGDModel
from tightfit.linear.sgd.problem import loss_shapes


def _has_probabilities(model: "SGDClassifier") -> bool:
    if (loss := model._as_fitted("loss")) not in ("log_loss", "modified_huber"):
        raise AttributeError(f"probability estimates are not available for loss={loss!r}")
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class SGDClassifier(LinearClassifier, SGDModel):
    """A linear classifier fitted one row at a time, each class against the rest.

    It descends on the weighted mean loss plus `alpha` times a penalty, and stops short of the
    optimum. The certificate bounds how far, and nothing warns of that.

    Parameters
    ----------
    loss : str, default="hinge"
        "hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron", or a regressor's.
    penalty : "l2", "l1", "elasticnet" or None, default="l2"
        ‖w‖²/2, ‖w‖₁, or a mix of the two.
    alpha, l1_ratio : float, default=0.0001 and 0.15
        The penalty's strength, and the L1 term's share of the mix.
    epsilon : float, default=0.1
        The width of the Huber and epsilon-insensitive losses.
    fit_intercept, shuffle : bool, default=True
        Whether to fit an intercept, and to take the rows in a new order in each epoch.
    max_iter, tol, n_iter_no_change : default=1000, 0.001 and 5
        It stops after `max_iter` epochs, or so many in a row that gain less than `tol`.
    learning_rate : str, default="optimal"
        At step t, "optimal" is 1 / (alpha·(t + t₀)) and "invscaling" is eta0 / t^power_t.
        "adaptive" is "constant", but falls where it stalls. "pa1" and "pa2" are passive-aggressive.
    eta0, power_t : float, default=0.01 and 0.5
        The first rate, and how fast "invscaling" falls.
    early_stopping, validation_fraction : default=False and 0.1
        Whether the gain is that of the score on a held-out share of the rows.
    average : bool or int, default=False
        Whether to return the mean of the weights over all steps, or from this step on.
    class_weight : dict or "balanced", optional
        Factors for the weights of each class's rows.
    warm_start, random_state, verbose, n_jobs
        Whether `fit` starts from the last weights; the seed; progress; threads, one class to each.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_, intercept_ : arrays
        A row, and a value, for each class; only one for two classes.
    n_iter_, t_ : int and float
        The most epochs that a class took, and one more than its steps.
    certificate_ : Certificate

    Examples
    --------
    >>> from tightfit import SGDClassifier
    >>> X, y = [[-2], [-1], [1], [2]], list("aabb")
    >>> SGDClassifier(random_state=0).fit(X, y).predict([[3]]).item()
    'b'
    """

    class_weight: Any = None

    _parameter_rules: ClassVar = {"loss": choice(*loss_shapes(0.0))}
    _prediction_parameters = ("loss",)

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """One epoch on this batch. The first call needs `classes`, every label that may come."""
        return self._partial_fit(X, y, sample_weight, classes=self._declared_classes(classes))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """With "log_loss" or "modified_huber": each class's probability, scaled to add up to 1."""
        scores, is_log = self._scores(X), self._as_fitted("loss") == "log_loss"
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        if is_log:
            return np.asarray(special.softmax(special.log_expit(scores), axis=1))
        shares = np.clip(scores, -1, 1) + 1
        shares[~shares.any(axis=1)] = 1.0
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """The logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def _keep(self, data: TrainingData, coef: Array, intercept: Array) -> None:
        self.classes_, self.coef_, self.intercept_ = data.classes, coef, intercept

    def _check_state(self) -> None:
        self._check_weights(
            self._require_array("coef_", self._stored_shape(), or_sparse=True).shape[0]
        )


@dataclass(eq=False, repr=False)
class SGDRegressor(RegressorMixin, SGDModel):
    """A linear regressor fitted one row at a time.

    Its parameters, attributes and certificate are those of `SGDClassifier`, without the classes.

    Parameters
    ----------
    loss : str, default="squared_error"
        Or "huber", "epsilon_insensitive" or "squared_epsilon_insensitive".
    learning_rate, power_t : default="invscaling" and 0.25
        As in `SGDClassifier`, with other defaults.

    Examples
    --------
    >>> from tightfit import SGDRegressor
    >>> X, y = [[-1], [0], [1]] * 100, [-2, 0, 2] * 100
    >>> SGDRegressor(random_state=0).fit(X, y).coef_.round().item()
    2.0
    """

    loss: str = "squared_error"
    _: KW_ONLY
    learning_rate: str = "invscaling"
    power_t: float = 0.25

    _parameter_rules: ClassVar = {
        "loss": choice(*(name for name, shape in loss_shapes(0.0).items() if not shape.one_sided))
    }

    def partial_fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """One epoch on this batch."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Data) -> Array:
        """Xw + b."""
        return self._scores(X).ravel()

    def _keep(self, data: TrainingData, coef: Array, intercept: Array) -> None:
        self.coef_, self.intercept_ = coef[0], intercept

    def _check_state(self) -> None:
        shape = (1,) * (np.ndim(getattr(self, "coef_", 0)) == 2) + (self.n_features_in_,)
        self._require_array("coef_", shape, or_sparse=True)
        self._check_weights(1)
