"""The classifier and the regressor that are fitted by stochastic gradient descent."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from tightfit.core.data import TrainingData
from tightfit.core.docstrings import described_like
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
        ‖w‖²/2, ‖w‖₁, a mix of the two, or none.
    alpha : float, default=0.0001
        The penalty's strength.
    l1_ratio : float, default=0.15
        The L1 term's share of "elasticnet".
    epsilon : float, default=0.1
        The width of the Huber and epsilon-insensitive losses.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    shuffle : bool, default=True
        Whether each epoch, which is one pass over the rows, takes them in a new order.
    max_iter : int, default=1000
        The limit on epochs.
    tol : float or None, default=0.001
        An epoch that lowers the objective by less has stalled. With None, all epochs are run.
    n_iter_no_change : int, default=5
        The fit stops after this many stalled epochs in a row.
    learning_rate : str, default="optimal"
        At step t, "optimal" is 1 / (alpha·(t + t₀)) and "invscaling" is eta0 / t^power_t.
        "adaptive" is "constant", but falls where it stalls. "pa1" and "pa2" are passive-aggressive.
    eta0 : float, default=0.01
        The first rate of every schedule but "optimal".
    power_t : float, default=0.5
        How fast "invscaling" falls.
    early_stopping : bool, default=False
        Whether an epoch is judged by the score on held-out rows, and not by the objective.
    validation_fraction : float, default=0.1
        The share of the rows that is held out for that.
    average : bool or int, default=False
        Whether to return the mean of the weights over all steps, or from this step on.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives all classes equal totals.
    warm_start : bool, default=False
        Whether `fit` starts from the last weights.
    random_state : int, RandomState or Generator, optional
        The seed of the shuffling, and of the held-out rows.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features)
        The coefficients of each class's score. Two classes share one row, which favours the second.
    intercept_ : ndarray of shape (n_classes,)
        The intercept of each row of `coef_`.
    n_iter_ : int
        The number of epochs of the class that took the most.
    t_ : float
        One more than the number of steps taken.

    Examples
    --------
    >>> from tightfit import SGDClassifier
    >>> X, y = [[-2], [-1], [1], [2]], ["a", "a", "b", "b"]
    >>> model = SGDClassifier(random_state=0).fit(X, y)
    >>> model.predict([[3]]).tolist()
    ['b']
    """

    class_weight: Any = None

    _parameter_rules: ClassVar = {"loss": choice(*loss_shapes(0.0))}
    _prediction_parameters = ("loss",)

    def partial_fit(
        self, X: Data, y: Data, classes: Data = None, sample_weight: Data = None
    ) -> Self:
        """One epoch on this batch.

        Parameters
        ----------
        classes : array, optional
            Every label that may ever come. The first call needs it.
        """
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


@described_like(SGDClassifier)
@dataclass(eq=False, repr=False)
class SGDRegressor(RegressorMixin, SGDModel):
    """A linear regressor fitted one row at a time.

    It descends on the weighted mean loss plus `alpha` times a penalty, and stops short of the
    optimum. The certificate bounds how far, and nothing warns of that.

    Parameters
    ----------
    loss : str, default="squared_error"
        "squared_error", "huber", "epsilon_insensitive" or "squared_epsilon_insensitive".
    learning_rate : str, default="invscaling"
        The schedule of the steps, as in `SGDClassifier`. At step t, this one is eta0 / t^power_t.
    power_t : float, default=0.25
        How fast "invscaling" falls.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients.
    intercept_ : ndarray of shape (1,)
        The intercept.
    n_iter_ : int
        The number of epochs.
    t_ : float
        One more than the number of steps taken.

    Examples
    --------
    >>> from tightfit import SGDRegressor
    >>> X, y = [[-1], [0], [1]] * 100, [-2, 0, 2] * 100
    >>> model = SGDRegressor(random_state=0).fit(X, y)
    >>> model.coef_.round().tolist()
    [2.0]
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
