"""Regression for counts, positive amounts, and amounts that are often zero."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from tightfit.core.data import read_training_data
from tightfit.core.estimator import NotCertifiedWarning, warn
from tightfit.core.parameters import NON_NEGATIVE, choice, number
from tightfit.core.state import Shape
from tightfit.core.types import Array, Data
from tightfit.linear.glm.estimator import SOLVERS, GeneralisedLinearModel, penalty_words
from tightfit.linear.glm.problem.check import CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import GLMPenalty
from tightfit.numerics.losses import Loss, SquaredError, TweedieDeviance
from tightfit.numerics.newton import History
from tightfit.numerics.row_source import RowSource


@dataclass(eq=False, repr=False, kw_only=True)
class DevianceRegressor(RegressorMixin, GeneralisedLinearModel):
    """A regressor whose loss is the Tweedie deviance. A subclass has a `power` and `link`."""

    alpha: float = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    solver: str = "lbfgs"
    max_iter: int | None = 100
    tol: float = 1e-6
    warm_start: bool = False
    verbose: bool | int = 0
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {
        "alpha": NON_NEGATIVE,
        "l1_ratio": number(at_least=0, at_most=1),
        "solver": choice(*SOLVERS),
    }
    _fitted_shapes: ClassVar = {"coef_": Shape("features")}

    def predict(self, X: Data) -> Array:
        """The expected value of y."""
        scores = self._scores(X)
        return np.exp(scores) if self._family()[1] else scores

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """D², the share of a constant's deviance that the model removes. For power 0 it is R²."""
        scores, loss = self._scores(X)[:, None], self._loss()
        data = read_training_data(self, scores, y, sample_weight, reset=False, X_is_read=True)
        data = data.present()
        self._check_least_target(data.y.min())
        with np.errstate(all="ignore"):
            mean = np.full_like(data.X, np.average(data.y, weights=data.weight))
            own, null = (loss.at(data.y, s).value for s in (data.X, loss.constant(mean)))
            return float(1 - (data.weight @ own) / (data.weight @ null))

    def _family(self) -> tuple[float, bool]:
        """The power, and whether the link is the logarithm."""
        power, link = self._as_fitted("power"), self._as_fitted("link")
        return float(power), bool(link == "log" or (link == "auto" and power > 0))

    def _loss(self) -> Loss:
        family = self._family()
        return SquaredError() if family == (0, False) else TweedieDeviance(*family)

    def _check_least_target(self, least: float) -> None:
        power = self._family()[0]
        if power > 0 and (least < 0 or (least == 0 and power >= 2)):
            allowed = "above 0 (a power from 1 to 2 allows zeros)" if power >= 2 else "at least 0"
            raise ValueError(f"{type(self).__name__} needs every y {allowed}; got {least:g}.")

    def _problem(self, rows: RowSource) -> GLMProblem:
        (power, log_link), mean = self._family(), rows.y_moments.mean.item()
        self._check_least_target(rows.sum(lambda part: part.y.min(), min))
        if (log_link or power) and not mean > 0:
            raise ValueError(f"This model predicts values above 0, but the mean of y is {mean:g}.")
        if power and not (log_link or self.fit_intercept):
            raise ValueError(
                f"With power={power:g} predictions must be above 0, and the fit has no such start "
                "without an intercept: use link='log' or fit_intercept=True."
            )
        penalty = GLMPenalty(self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio))
        intercept, share = bool(self.fit_intercept), 1 / rows.total_weight
        return GLMProblem(rows, self._loss(), penalty, intercept=intercept, weight_factor=share)

    def _objective_words(self) -> str:
        power, log_link = self._family()
        name = {1.0: "Poisson", 2.0: "gamma"}.get(power, f"Tweedie (power={power:g})")
        penalty = penalty_words(f"alpha={self.alpha:g}", self.l1_ratio)
        link = "log" if log_link else "identity"
        return (
            f"half the mean {name} deviance, {link} link, {penalty if self.alpha else 'no penalty'}"
        )

    def _keep(self, problem: GLMProblem, found: CheckedModel, history: History) -> None:
        self.coef_, self.intercept_ = found.model[0][0], float(found.model[1][0])
        self.n_iter_, self.history_ = history.iterations, history.columns()
        if found.certificate.status == "estimate" and not found.is_final:
            warn(
                f"{type(self).__name__} has not reached a local minimum. {found.certificate!r} "
                "Raise max_iter, or use the log link with a power from 1 to 2.",
                NotCertifiedWarning,
            )

    def _check_state(self) -> None:
        if not isinstance(getattr(self, "intercept_", None), float):
            raise ValueError("intercept_ is missing or is not a number")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.power != 0 or self.link == "log"
        return tags


class PoissonRegressor(DevianceRegressor):
    """Regression for counts and rates, with a log link and a proven duality gap.

    It minimises half the weighted mean of Poisson's deviance, plus `alpha` times the penalty
    ρ‖w‖₁ + (1 − ρ)‖w‖²/2. For counts over unequal exposures, fit the rates with the exposures as
    `sample_weight`.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty's strength. With 0, a category whose counts are all zero leaves no optimum; the
        fit then says so.
    l1_ratio : float, default=0.0
        ρ. Above 0, coefficients can be exactly zero.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which has no penalty.
    solver : str, default="lbfgs"
        Any of scikit-learn's names. All run Newton's method.
    max_iter : int, default=100
        The limit on steps.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    warm_start : bool, default=False
        Whether to start from the last fit, if it has the same shape and is a better start.
    verbose : bool, default=0
        Whether to show progress on standard error.
    n_jobs : int, optional
        Threads; by default every usable core.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_ : float
    n_iter_ : int
    history_ : dict of arrays
        As in `LogisticRegression`.
    certificate_ : Certificate
    """

    power, link = 1.0, "log"


class GammaRegressor(DevianceRegressor):
    """Regression for positive amounts whose spread grows with their size, such as costs.

    It minimises half the weighted mean of the gamma deviance, with a log link. The penalty, the
    parameters, the attributes and the certificate are those of `PoissonRegressor`.
    """

    power, link = 2.0, "log"


@dataclass(eq=False, repr=False, kw_only=True)
class TweedieRegressor(DevianceRegressor):
    """Regression for a y whose variance grows as a power of its mean.

    The objective is certified for power 0 with the identity link, and for powers from 1 to 2 with
    the log link. Other pairs get a local minimum, and an estimate in place of a proof.

    Parameters
    ----------
    power : float, default=0.0
        0 is the normal distribution, 1 Poisson's, 2 the gamma and 3 the inverse Gaussian. A power
        between 1 and 2 suits amounts that are often exactly zero. None lies between 0 and 1.
    link : "auto", "identity" or "log", default="auto"
        "auto" is the identity for powers up to 0, and the logarithm above.
    alpha, l1_ratio, fit_intercept, solver, max_iter, tol, warm_start, verbose, n_jobs
        As in `PoissonRegressor`, whose attributes it also has.
    """

    power: float = 0.0
    link: str = "auto"

    _parameter_rules: ClassVar = {
        "power": number(at_most=0) | number(at_least=1),
        "link": choice("auto", "identity", "log"),
    }
    _prediction_parameters: ClassVar = ("power", "link")
