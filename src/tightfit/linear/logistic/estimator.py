"""The logistic regression estimator."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import draw_seed
from tightfit.core.docstrings import described_like
from tightfit.core.estimator import warn
from tightfit.core.parameters import (
    COUNT,
    FLAG,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    choice,
    number,
    refuse,
)
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearClassifier, SparsifiableModel
from tightfit.linear.glm.estimator import (
    SOLVERS,
    GeneralisedLinearModel,
    PoissonRegressor,
    penalty_words,
)
from tightfit.linear.glm.newton import History
from tightfit.linear.glm.problem.check import CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import GLMPenalty
from tightfit.linear.glm.solver import MAX_ITER, solve_glm
from tightfit.linear.logistic.descent import gradient_descent, solve_by_descent, stochastic_descent
from tightfit.linear.logistic.inference import is_record, likelihood_record, logistic_summary
from tightfit.linear.summary import Summary, feature_names
from tightfit.numerics.losses import LogLoss, class_scores, row_sums
from tightfit.numerics.row_source import RowSource

# scikit-learn's default for a parameter that it is phasing out, which stands for "not given".
_UNSET = "deprecated"


class LogisticModel(LinearClassifier, GeneralisedLinearModel, SparsifiableModel):
    """A classifier with the log loss, however its `_strength` is chosen."""

    fit_intercept: bool
    intercept_scaling: Any
    solver: str

    def predict_proba(self, X: Data) -> Array:
        """Probabilities, with a column for each of `classes_`."""
        scores = self._scores(X)
        if scores.shape[1] == 1:
            odds = np.exp(-np.abs(scores[:, 0]))
            likelier, is_second = 1 / (1 + odds), scores[:, 0] > 0
            odds *= likelier
            return np.stack(
                (np.where(is_second, odds, likelier), np.where(is_second, likelier, odds)), 1
            )
        scores -= scores.max(axis=1, keepdims=True)
        np.exp(scores, out=scores)
        scores /= row_sums(scores)[:, None]
        return scores

    def predict_log_proba(self, X: Data) -> Array:
        """Logarithms of the probabilities, finite even where those round to zero."""
        return np.asarray(special.log_softmax(class_scores(self._scores(X)), axis=1))

    def _strength(self) -> tuple[float, float]:
        raise NotImplementedError

    def _intercept_scaling(self) -> float | None:
        """None unless the intercept is penalised."""
        scaling = 1.0 if self.intercept_scaling == _UNSET else float(self.intercept_scaling)
        return scaling if self.solver == "liblinear" and self.fit_intercept else None

    def _problem(self, rows: RowSource) -> GLMProblem:
        (C, ratio), loss = self._strength(), LogLoss(len(rows.classes))
        intercept = bool(self.fit_intercept)
        if math.isinf(C):
            return GLMProblem(rows, loss, GLMPenalty(), intercept=intercept)
        penalty = GLMPenalty(ratio, 1 - ratio, self._intercept_scaling())
        return GLMProblem(rows, loss, penalty, intercept=intercept, weight_factor=C)

    def _objective_words(self) -> str:
        (C, ratio), scaling = self._strength(), self._intercept_scaling()
        if math.isinf(C):
            return "log loss, no penalty"
        also = f", also on the intercept over {scaling:g}" if scaling else ""
        return f"log loss, {penalty_words(f'C={C:g}', ratio)}{also}"

    def _solver(self, rows: RowSource) -> Callable[..., CheckedModel]:
        if self.solver == "liblinear" and len(rows.classes) > 2:
            raise ValueError(
                "Only binary classification is supported. solver='liblinear' selects an objective "
                f"for two classes, and y has {len(rows.classes)}; leave solver at its default."
            )
        return solve_glm

    def _keep(self, problem: GLMProblem, found: CheckedModel, history: History) -> None:
        self.classes_, self.intercept_ = problem.rows.classes, found.model[1]
        self.coef_ = problem.rows.columns.widen(found.model[0])

    def _check_state(self) -> None:
        n_outputs, width = self._stored_shape()
        self._require_array("coef_", (n_outputs, width), or_sparse=True)
        self._require_array("intercept_", (n_outputs,))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags


@described_like(PoissonRegressor)
@dataclass(eq=False, repr=False)
class LogisticRegression(LogisticModel):
    """Binary or multinomial logistic regression: minimises C·Σ log-loss + penalty, and proves it.

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None, optional
        The older way to choose the penalty. "l2" and "l1" override `l1_ratio`; None means `C=inf`.
    C : float, default=1.0
        The inverse of the penalty's strength. With `inf` the objective is Σ log-loss, which has no
        optimum if classes are separable; the fit then says so.
    alpha : float, default=1.0
        The strength itself, 1/C, as scikit-learn 1.10 has it. Set one of the two.
    l1_ratio : float, default=0.0
        ρ in the penalty ρ‖w‖₁ + (1 − ρ)‖w‖²/2. Above 0, coefficients can be exactly zero.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's rows. "balanced" gives all classes equal totals.
    solver : str, default="lbfgs"
        "gd" is gradient descent with a line search, and "sgd" takes mini-batch steps with reduced
        variance. All of scikit-learn's names run Newton's method, which is far quicker; "liblinear"
        also selects that library's objective, which is for two classes and penalises the intercept.
    batch_size : int, optional
        The rows in a step of "sgd"; by default the square root of their number.
    intercept_scaling : float, default=1
        With "liblinear", the intercept over this number is penalised like a coefficient.
    max_iter : int, default=1000
        The limit on steps; for "sgd", on epochs.
    random_state : int, RandomState or Generator, optional
        The seed of the batches of "sgd".
    dual : bool, default=False
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features)
        The coefficients of each class's score. Two classes share one row, which favours the second.
    intercept_ : ndarray of shape (n_classes,)
        The intercept of each row of `coef_`.
    n_iter_ : ndarray of shape (1,)
        The number of steps taken.
    history_ : dict of ndarray
        For the start and each step: "iteration", "passes" (the work so far, in gradients over all
        rows), "primal" (the objective) and "dual" (a bound on the optimum, or NaN).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LogisticRegression().fit(X, y)
    >>> model.predict_proba(X[:1]).round(2).tolist(), model.certificate_.status
    ([[0.98, 0.02, 0.0]], 'certified')
    """

    penalty: str | None = _UNSET
    _: KW_ONLY
    C: Any = 1.0
    alpha: float = 1.0
    l1_ratio: float | None = 0.0
    dual: bool = False
    tol: float = 1e-6
    fit_intercept: bool = True
    intercept_scaling: Any = 1
    class_weight: Any = None
    random_state: Any = None
    solver: str = "lbfgs"
    batch_size: int | None = None
    max_iter: int | None = MAX_ITER
    verbose: bool | int = 0
    warm_start: bool = False
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {
        "penalty": choice(_UNSET, "l2", "l1", "elasticnet", None),
        "C": number(above=0, allow_inf=True) | choice(_UNSET),
        "alpha": NON_NEGATIVE,
        "l1_ratio": number(at_least=0, at_most=1) | NONE,
        "dual": FLAG | choice(_UNSET),
        "intercept_scaling": POSITIVE | choice(_UNSET),
        "solver": choice(*SOLVERS, "liblinear", "sag", "saga", "gd", "sgd"),
        "batch_size": COUNT | NONE,
    }

    def summary(self, level: float = 0.95, weights: str = "robust") -> Summary:
        """Standard errors, tests, intervals and likelihood figures of a fit with no penalty.

        Each class is compared with the first.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the intervals.
        weights : "robust" or "counts", default="robust"
            With "robust" the scale of the fit's weights has no effect, and where sample or class
            weights vary the errors are sandwich estimates. "counts" takes a weight of k for k rows.
        """
        check_is_fitted(self)
        counts = choice("robust", "counts").check("weights", weights) == "counts"
        if (record := self._likelihood_) is None:
            if self.certificate_.ok or math.isfinite(self._strength()[0]):
                raise ValueError(
                    "summary() needs a fit without a penalty, which would bias its estimates and "
                    "tests: fit with C=float('inf')."
                )
            raise ValueError(f"summary() needs a certified maximum likelihood. {self.certificate_}")
        if record["weights_vary"] is None and not counts:
            problem = (
                "This model's file is of format 1, whose standard errors take weights as counts. "
                "Fit it again for robust errors, or ask for these with summary(weights='counts')."
            )
            if self.class_weight is not None or record["n_rows"] % 1:
                raise ValueError(problem)
            warn(f"{problem} They are right if the fit had no sample_weight.")
        return logistic_summary(record, feature_names(self), self.classes_, level, counts)

    def _strength(self) -> tuple[float, float]:
        """C and the L1 ratio, from whichever of scikit-learn's spellings was used."""
        if self.C not in (1, _UNSET) and self.alpha != 1:
            raise ValueError(f"Set C or alpha, not both; got C={self.C} and alpha={self.alpha}.")
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            refuse("l1_ratio", "a number when penalty is 'elasticnet'", None)
        if self.penalty is None or not self.alpha:
            return math.inf, 0.0
        ratio = self.penalty == "l1" if self.penalty in ("l1", "l2") else self.l1_ratio or 0.0
        return float(1.0 if self.C == _UNSET else self.C) / float(self.alpha), float(ratio)

    def _not_covered(self) -> list[str]:
        return ["the standard errors of summary()"] if getattr(self, "_likelihood_", None) else []

    def _solver(self, rows: RowSource) -> Callable[..., CheckedModel]:
        if self.penalty in ("l1", "l2") and self.l1_ratio not in (None, 0, self.penalty == "l1"):
            warn(f"penalty={self.penalty!r} overrides l1_ratio={self.l1_ratio!r}; give only one.")
        if self.penalty is None and self.C not in (1, math.inf, _UNSET):
            warn(f"penalty=None overrides C={self.C!r}; give only one.")
        if self.solver not in ("gd", "sgd"):
            return super()._solver(rows)
        if not rows.in_one_place:
            refuse("solver", "one of scikit-learn's names, as Dask takes Newton steps", self.solver)
        if self.solver == "gd":
            return partial(solve_by_descent, gradient_descent)
        method = partial(stochastic_descent, self.batch_size, draw_seed(self.random_state))
        return partial(solve_by_descent, method)

    def _keep(self, problem: GLMProblem, found: CheckedModel, history: History) -> None:
        at_maximum = found.certificate.ok and not problem.penalised
        self._likelihood_ = likelihood_record(problem, found.model) if at_maximum else None
        super()._keep(problem, found, history)
        self.n_iter_, self.history_ = np.array([history.iterations], np.int32), history.columns()

    def _advice(self, problem: GLMProblem, found: CheckedModel, exhausted: bool) -> str:
        if self.solver not in ("gd", "sgd") or found.is_final:
            return super()._advice(problem, found, exhausted)
        return (
            "Gradient steps are slow where columns are correlated or classes nearly separable: "
            f"{'raise max_iter, or ' if exhausted else ''}leave solver at its default."
        )

    def _check_state(self) -> None:
        super()._check_state()
        record, width = getattr(self, "_likelihood_", {}), self.n_features_in_
        if record is not None and not is_record(record, len(self.classes_) - 1, width):
            raise ValueError("the figures for summary() are missing or do not fit the model")
