"""The logistic regression estimator."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse, special
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import draw_seed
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
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.classifier import LinearClassifier
from tightfit.linear.glm.estimator import SOLVERS, GeneralisedLinearModel, penalty_words
from tightfit.linear.glm.problem.check import CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import GLMPenalty
from tightfit.linear.glm.solver import MAX_ITER, solve_glm
from tightfit.linear.logistic.descent import gradient_descent, solve_by_descent, stochastic_descent
from tightfit.linear.logistic.inference import is_record, likelihood_record, logistic_summary
from tightfit.linear.summary import Summary, column_names
from tightfit.numerics.losses import LogLoss, class_scores
from tightfit.numerics.newton import History
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.row_source import RowSource

# scikit-learn's default for a parameter that it is phasing out, which stands for "not given".
_UNSET = "deprecated"


@dataclass(eq=False, repr=False)
class LogisticRegression(LinearClassifier, GeneralisedLinearModel):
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
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    class_weight : dict or "balanced", optional
        Factors for the weights of each class's rows.
    solver : str, default="lbfgs"
        "gd" is gradient descent with a line search, and "sgd" takes mini-batch steps with reduced
        variance. All of scikit-learn's names run Newton's method, which is far quicker; "liblinear"
        also selects that library's objective, which is for two classes and penalises the intercept.
    batch_size : int, optional
        Rows in a step of "sgd"; by default the square root of their number.
    intercept_scaling : float, default=1
        With "liblinear", b / intercept_scaling is penalised like a coefficient.
    max_iter : int, default=1000
        The limit on steps; for "sgd", on epochs.
    warm_start : bool, default=False
        Whether to start from the last fit, if it has the same shape and is a better start.
    random_state : int, RandomState or Generator, optional
        Draws the batches of "sgd".
    dual
        Accepted as in scikit-learn, with no effect.
    verbose : bool, default=0
        Whether to show progress on standard error.
    n_jobs : int, optional
        Threads; by default every usable core.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : array of shape (1,) or (n_classes,)
    n_iter_ : array of shape (1,)
    history_ : dict of arrays
        "iteration", "passes" (the work so far, in gradients over all rows), "primal", and "dual"
        (NaN where the checker was not asked), for the start and each iteration.
    certificate_ : Certificate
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

    def predict_proba(self, X: Data) -> Array:
        """Probabilities, with a column for each of `classes_`."""
        return np.asarray(special.softmax(class_scores(self._scores(X)), axis=1))

    def predict_log_proba(self, X: Data) -> Array:
        """Logarithms of the probabilities, finite even where those round to zero."""
        return np.asarray(special.log_softmax(class_scores(self._scores(X)), axis=1))

    def summary(self, level: float = 0.95, weights: str = "robust") -> Summary:
        """Standard errors, tests, intervals and likelihood figures of an unpenalised fit.

        Each class is compared with the first. With `weights="robust"` the scale of the weights does
        not matter, and where sample or class weights vary the errors are sandwich estimates (HC3).
        `"counts"` takes a weight as that many repeated rows.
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
        return logistic_summary(record, column_names(self), self.classes_, level, counts)

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix, which is smaller where most of it is zero."""
        return self._convert_coef(sparse.csr_array)

    def densify(self) -> Self:
        """Keep `coef_` as an array again."""
        return self._convert_coef(dense)

    def _convert_coef(self, convert: Callable[[Matrix], Matrix]) -> Self:
        check_is_fitted(self)
        was_edited = self._was_edited()
        self.coef_ = convert(self.coef_)
        if not was_edited:
            self._seal()
        return self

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

    def _not_covered(self) -> list[str]:
        return ["the standard errors of summary()"] if getattr(self, "_likelihood_", None) else []

    def _solver(self, rows: RowSource) -> Callable[..., CheckedModel]:
        if self.penalty in ("l1", "l2") and self.l1_ratio not in (None, 0, self.penalty == "l1"):
            warn(f"penalty={self.penalty!r} overrides l1_ratio={self.l1_ratio!r}; give only one.")
        if self.solver == "liblinear" and len(rows.classes) > 2:
            raise ValueError(
                "Only binary classification is supported. solver='liblinear' selects an objective "
                f"for two classes, and y has {len(rows.classes)}; leave solver at its default."
            )
        if self.solver not in ("gd", "sgd"):
            return solve_glm
        if not rows.in_one_place:
            refuse("solver", "one of scikit-learn's names, as Dask takes Newton steps", self.solver)
        if self.solver == "gd":
            return partial(solve_by_descent, gradient_descent)
        method = partial(stochastic_descent, self.batch_size, draw_seed(self.random_state))
        return partial(solve_by_descent, method)

    def _keep(self, problem: GLMProblem, found: CheckedModel, history: History) -> None:
        at_maximum = found.certificate.ok and not problem.penalised
        self._likelihood_ = likelihood_record(problem, found.model) if at_maximum else None
        self.classes_, (self.coef_, self.intercept_) = problem.rows.classes, found.model
        self.n_iter_, self.history_ = np.array([history.iterations], np.int32), history.columns()

    def _advice(self, problem: GLMProblem, found: CheckedModel, exhausted: bool) -> str:
        if self.solver not in ("gd", "sgd") or found.is_final:
            return super()._advice(problem, found, exhausted)
        return (
            "Gradient steps are slow where columns are correlated or classes nearly separable: "
            f"{'raise max_iter, or ' if exhausted else ''}leave solver at its default."
        )

    def _check_state(self) -> None:
        n_outputs, width = self._stored_shape()
        self._require_array("coef_", (n_outputs, width), or_sparse=True)
        self._require_array("intercept_", (n_outputs,))
        record = getattr(self, "_likelihood_", {})
        if record is not None and not is_record(record, len(self.classes_) - 1, width):
            raise ValueError("the figures for summary() are missing or do not fit the model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags
