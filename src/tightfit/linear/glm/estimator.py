"""What estimators on this engine share, and the regressors for counts and amounts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from tightfit.core import parameters
from tightfit.core.data import TrainingData, read_training_data
from tightfit.core.docstrings import described_like
from tightfit.core.estimator import NotCertifiedWarning, warn
from tightfit.core.parameters import NON_NEGATIVE, choice, number
from tightfit.core.progress import Progress
from tightfit.core.state import Shape
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearModel, fit_work, output_count
from tightfit.linear.glm.newton import History
from tightfit.linear.glm.problem.check import CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import GLMPenalty, Model
from tightfit.linear.glm.solver import MAX_ITER, examine, solve_glm
from tightfit.numerics.losses import Loss, SquaredError, TweedieDeviance
from tightfit.numerics.row_source import GivenRows, RowSource
from tightfit.numerics.whitening import WIDEST_DIRECT
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import describe

# scikit-learn's names for solvers of any generalised linear model. All run Newton's method here.
SOLVERS = ("auto", "lbfgs", "newton-cg", "newton-cholesky", "newton-cd", "newton-cd-gram")


class GeneralisedLinearModel(LinearModel):
    """A subclass defines `_problem`, `_objective_words`, and `_keep` to store what was found."""

    tol: float
    max_iter: int | None
    warm_start: bool
    verbose: bool | int
    _parameter_rules: ClassVar = {"tol": parameters.NON_NEGATIVE, "max_iter": parameters.MAX_ITER}

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify."""
        data = read_training_data(self, X, y, sample_weight, reset=True)
        with thread_pool(self.n_jobs, self._work(data)) as workers:
            self._fit_rows(GivenRows(data, workers))
        return self

    @staticmethod
    def _work(data: TrainingData) -> float:
        return fit_work(data) * output_count(data)

    def _problem(self, rows: RowSource) -> GLMProblem:
        raise NotImplementedError

    def _objective_words(self) -> str:
        raise NotImplementedError

    def _keep(self, problem: GLMProblem, found: CheckedModel, history: History) -> None:
        raise NotImplementedError

    def _solver(self, rows: RowSource) -> Callable[..., CheckedModel]:
        return solve_glm

    def _not_covered(self) -> list[str]:
        return []

    def _fit_rows(self, rows: RowSource) -> None:
        solve, problem = self._solver(rows), self._problem(rows)
        max_iter = parameters.check_max_iter(self.max_iter, MAX_ITER)
        progress = Progress(type(self).__name__, self.verbose)
        history = History(progress)
        found = solve(problem, self._gap_tol, max_iter, history, self._start(problem))
        self._keep(problem, found, history)
        certificate = self._described(found, rows)
        progress.say(certificate)
        # Newton's method needs the default limit only where more steps would not help either.
        exhausted = history.iterations >= max_iter and (max_iter < MAX_ITER or solve != solve_glm)
        self._record(certificate, self._advice(problem, found, exhausted))

    def _start(self, problem: GLMProblem) -> Model | None:
        shape = np.shape(getattr(self, "coef_", 0))
        fits = (1, *shape)[-2:] == (problem.n_outputs, self.n_features_in_)
        return self._model(problem) if self.warm_start and fits else None

    def _model(self, problem: GLMProblem) -> Model:
        coef, intercept = self._parameters(problem.n_outputs)
        return problem.rows.columns.narrow(coef), intercept

    def _advice(self, problem: GLMProblem, found: CheckedModel, exhausted: bool) -> str:
        if "separation" in found.certificate.details:
            return "The size of the coefficients means nothing; use a penalty."
        if exhausted:
            return "It ran out of iterations: raise max_iter."
        if not (problem.penalised or problem.can_factorise):
            return f"Without a penalty, at most {WIDEST_DIRECT:,} unknowns can be certified."
        return (
            "Some rows are fitted almost perfectly, columns are nearly dependent, or weights or "
            "offsets are too large for float64 to hold the optimum: raise the penalty, drop such "
            "columns, or centre and scale the data."
        )

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = read_training_data(self, X, y, sample_weight, reset=False)
        with thread_pool(self.n_jobs, self._work(data)) as workers:
            return self._certify_rows(GivenRows(data, workers, self.coef_), tol)

    def _certify_rows(self, rows: RowSource, tol: float | None) -> Certificate:
        return self._examine(rows, tol or self._gap_tol)[0]

    def _examine(self, rows: RowSource, tol: float) -> tuple[Certificate, Model]:
        """The certificate, and the best model that the checker was shown."""
        problem = self._problem(rows)
        found, best = examine(problem, self._model(problem), tol)
        return self._described(found, rows), (rows.columns.widen(best[0]), best[1])

    def _described(self, found: CheckedModel, rows: RowSource) -> Certificate:
        return describe(
            found.certificate,
            self._objective_words(),
            rows,
            no_better_than_constant=found.no_better_than_constant,
            not_covered=self._not_covered(),
        )


def penalty_words(strength: str, l1_ratio: float) -> str:
    """A penalty's name in a certificate, such as "L2 penalty with C=1"."""
    names = {0.0: "L2 penalty", 1.0: "L1 penalty"}
    return f"{names.get(l1_ratio, f'elastic net of l1_ratio={l1_ratio:g}')} with {strength}"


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
        self.coef_ = problem.rows.columns.widen(found.model[0][0])
        self.intercept_ = float(found.model[1][0])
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
        The penalty's strength. With 0 there may be no optimum, as where a category's counts are all
        zero. The fit then says so.
    l1_ratio : float, default=0.0
        The L1 term's share ρ of the penalty. Above 0, coefficients can be exactly zero.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    solver : str, default="lbfgs"
        Any of scikit-learn's names. All run Newton's method.
    max_iter : int, default=100
        The limit on steps.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach. Zero stands for 1e-12.
    warm_start : bool, default=False
        Whether to start from the last fit, if it has the same shape and is a better start.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The coefficients w.
    intercept_ : float
        The intercept, which has no penalty.
    n_iter_ : int
        The number of steps taken.
    history_ : dict of ndarray
        For the start and each step: "iteration", "passes" (the work so far, in gradients over all
        rows), "primal" (the objective) and "dual" (a bound on the optimum, or NaN).

    Examples
    --------
    >>> from tightfit import PoissonRegressor
    >>> model = PoissonRegressor(alpha=0).fit([[0], [0], [1], [1]], [1, 3, 5, 7])
    >>> model.predict([[0], [1], [2]]).round(1).tolist()
    [2.0, 6.0, 18.0]
    """

    power, link = 1.0, "log"


@described_like(PoissonRegressor)
class GammaRegressor(DevianceRegressor):
    """Regression for positive amounts whose spread grows with their size, such as costs.

    It minimises half the weighted mean of the gamma deviance, with a log link, plus `alpha` times
    the penalty ρ‖w‖₁ + (1 − ρ)‖w‖²/2.

    Examples
    --------
    >>> from tightfit import GammaRegressor
    >>> model = GammaRegressor(alpha=0).fit([[0], [0], [1], [1]], [0.5, 1.5, 2.0, 6.0])
    >>> model.predict([[0], [1]]).round(1).tolist()
    [1.0, 4.0]
    """

    power, link = 2.0, "log"


@described_like(PoissonRegressor)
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

    Examples
    --------
    >>> from tightfit import TweedieRegressor
    >>> model = TweedieRegressor(power=1.5, alpha=0).fit([[0], [0], [1], [1]], [0, 2, 0, 8])
    >>> model.predict([[0], [1]]).round(1).tolist()
    [1.0, 4.0]
    """

    power: float = 0.0
    link: str = "auto"

    _parameter_rules: ClassVar = {
        "power": number(at_most=0) | number(at_least=1),
        "link": choice("auto", "identity", "log"),
    }
    _prediction_parameters: ClassVar = ("power", "link")
