"""The logistic regression estimator, and the standard errors of a fit without a penalty."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import linalg, special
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
from tightfit.linear.glm.problem.objective import EvaluatedModel, GLMPenalty, Model, whitened_gram
from tightfit.linear.glm.solver import MAX_ITER, solve_glm
from tightfit.linear.logistic.descent import gradient_descent, solve_by_descent, stochastic_descent
from tightfit.linear.summary import Summary, feature_names
from tightfit.numerics.design import Design
from tightfit.numerics.losses import LogLoss, class_scores, row_sums
from tightfit.numerics.row_source import RowSource
from tightfit.numerics.whitening import inverse_cholesky, norm
from tightfit.proof.rounding import EPS

# scikit-learn's default for a parameter that it is phasing out, which stands for "not given".
_UNSET = "deprecated"
_FIGURES = ("n_rows", "n_parameters", "log_likelihood", "null_log_likelihood", "mean_weight")
_TABLES = ("estimate", "stderr", "robust_stderr")
# A coefficient is undetermined if a dependency among the columns moves it by this share.
_INVOLVED = 1e-8
# No standard errors are given if rounding may have changed the inverse Hessian by this share.
_LARGEST_ERROR = 1e-3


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
        return _logistic_summary(record, feature_names(self), self.classes_, level, counts)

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
        self._likelihood_ = _likelihood_record(problem, found.model) if at_maximum else None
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
        if record is not None and not _is_record(record, len(self.classes_) - 1, width):
            raise ValueError("the figures for summary() are missing or do not fit the model")


def _likelihood_record(problem: GLMProblem, model: Model) -> dict[str, Any]:
    """All that a summary needs. Each table has a row for each class but the first.

    `stderr` and the figures take weights as counts, and `robust_stderr` ignores their scale.
    """
    design = problem.design
    mean_weight = design.total_weight / design.n_rows
    with np.errstate(all="ignore"):
        point = problem.evaluate(model)
        errors = _standard_errors(problem, point)
        if np.isnan(errors).all() and (rest := problem.without_confident_rows(point, 0.0)):
            errors = _standard_errors(rest, rest.evaluate(model))
    parameters = np.column_stack([model[1], model[0]] if design.intercept else [model[0]])
    return {
        "estimate": parameters if len(parameters) == 1 else parameters[1:] - parameters[0],
        "stderr": errors[0],
        "robust_stderr": errors[1],
        "weights_vary": design.weights_vary,
        "mean_weight": mean_weight,
        "n_rows": design.total_weight,
        "n_parameters": problem.whitening.rank * problem.contrasts.shape[1],
        "log_likelihood": -point.objective,
        "null_log_likelihood": -float(point.sums.constant_loss),
    }


def _is_record(record: Any, n_contrasts: int, width: int) -> bool:
    """Whether something read from a file has the form that `_likelihood_record` gives."""
    if not isinstance(record, dict) or not isinstance(record.get("weights_vary", 0), bool | None):
        return False
    tables = [record.get(name) for name in _TABLES]
    shapes = {table.shape if isinstance(table, np.ndarray) else None for table in tables}
    sound = shapes in ({(n_contrasts, width)}, {(n_contrasts, width + 1)})
    return sound and all(isinstance(record.get(name), int | float) for name in _FIGURES)


def _standard_errors(problem: GLMProblem, point: EvaluatedModel) -> Array:
    """Both kinds, for each class's difference from the first; the intercept leads."""
    design, white, m = problem.design, problem.whitening, problem.contrasts.shape[1]
    H = problem.hessian(point.losses)
    factors = inverse_cholesky(H) if white.rank else None
    if factors is None or EPS * np.abs(H).max() * np.sum(factors[1] ** 2) > _LARGEST_ERROR:
        return np.full((2, m, design.width), np.nan)
    roots = [factors[1], factors[1] * math.sqrt(design.total_weight / design.n_rows)]
    if design.weights_vary:
        roots[1] = _sandwich_root(problem, point, factors[1] @ factors[1].T)
    # Rows for b and for scale·w: dividing by the scale comes last, lest squares overflow.
    basis = white.basis[: design.n_features]
    if design.intercept:
        basis = np.vstack([white.basis[-1] - (design.shift / design.scale) @ basis, basis])
    B = class_scores(problem.contrasts.T).T
    differences = np.tensordot(B[1:] - B[0], np.reshape(roots, (2, m, white.rank, -1)), (1, 1))
    errors = np.linalg.norm(basis @ differences, axis=-1).swapaxes(0, 1)
    errors[..., _undetermined(problem)] = np.nan
    return np.asarray(errors / np.append(np.ones(int(design.intercept)), design.scale))


def _sandwich_root(problem: GLMProblem, point: EvaluatedModel, inverse: Array) -> Array:
    """A root of H⁻¹(Σ gᵢgᵢᵀ)H⁻¹, where gᵢ is row i's gradient at the fit without it (HC3)."""
    basis, contrasts = problem.whitening.basis, problem.contrasts
    m, r = contrasts.shape[1], basis.shape[1]

    def of_part(part: Design) -> Array:
        at = point.losses(part)
        gradient = at.gradient @ contrasts

        def products(rows: slice) -> Array:
            Z, weight = part.block(rows) @ basis, part.weight[rows, None, None]
            variance = [
                (Z @ rest).reshape(-1, m, r) @ Z[..., None] for rest in np.split(inverse, m)
            ]
            leverage = weight * at.hessians(contrasts, rows) @ np.concatenate(variance, axis=2)
            left_out = np.linalg.solve((1 + 1e-12) * np.eye(m) - leverage, gradient[rows, :, None])
            return np.asarray(weight * left_out * left_out.swapaxes(1, 2))

        return whitened_gram(part, basis, contrasts, products)

    values, vectors = linalg.eigh(problem.design.over_parts(of_part))
    return np.asarray(inverse @ vectors * np.sqrt(np.maximum(values, 0.0)))


def _undetermined(problem: GLMProblem) -> Array:
    """The coefficients that other columns can stand in for; the intercept leads."""
    design, white = problem.design, problem.whitening
    involved = np.linalg.norm(white.null * white.lengths[:, None], axis=1) > _INVOLVED
    wide = white.dependent.any() and not white.null.size
    columns = ((white.dependent if wide else involved) | ~design.varies)[: design.n_features]
    if not design.intercept:
        return np.asarray(columns)
    origin = design.extend(-design.shift / design.scale, 1.0)
    if origin[~design.varies].any():
        return np.append(True, columns)
    if wide:
        # The offset of a column that is determined would hide the others' flat part.
        origin *= white.dependent
        return np.append(
            white.flat_slope(origin) > _INVOLVED * norm(origin / white.lengths), columns
        )
    terms = white.null * origin[:, None]
    moved = np.abs(terms.sum(axis=0)) > _INVOLVED * (
        np.abs(terms).sum(axis=0) + 1 / white.lengths[-1]
    )
    return np.append(moved.any(), columns)


def _logistic_summary(
    record: Mapping[str, Any], columns: Sequence[str], classes: Array, level: float, counts: bool
) -> Summary:
    """Wald tests for each class against the first, and the likelihood-ratio test of them all."""
    estimate, stderr = record["estimate"], record["stderr" if counts else "robust_stderr"]
    intercept = estimate.shape[1] > len(columns)
    names = ["(intercept)"] * intercept + list(columns)
    first, *others = map(str, classes.tolist())
    if len(others) > 1:
        names = [f"{label}: {name}" for label in others for name in names]
    subject = others[0] if len(others) == 1 else "each class"
    notes = [f"Coefficients are log-odds of {subject} against {first}."]
    unit = 1.0 if counts else record["mean_weight"]
    full, null = record["log_likelihood"] / unit, record["null_log_likelihood"] / unit
    figures = {"null_log_likelihood": null, "pseudo_r_squared": 1 - full / null}
    if record["weights_vary"] and not counts:
        notes.append(
            "The weights vary, so the standard errors are sandwich estimates (HC3), and there is "
            "no likelihood-ratio test. If they count repeated rows, pass weights='counts'."
        )
    elif intercept and (freedom := record["n_parameters"] - len(others)):
        ratio = max(2 * (full - null), 0.0)
        figures["likelihood_ratio"] = ratio
        figures["likelihood_ratio_p_value"] = float(special.chdtrc(freedom, ratio))
    if counts and record["weights_vary"] is not False:
        notes.append(
            "Any sample or class weight is taken as that many repeated rows. If it is not one, the "
            "standard errors may be far too small."
        )
    elif record["weights_vary"] is None:
        notes.append("These figures assume no weights, which the model's file does not record.")
    if np.isnan(stderr).any():
        notes.append(
            "A dash marks a coefficient that the data leaves open, as dependent columns do."
        )
    return Summary(
        "Logistic regression",
        names,
        estimate.ravel(),
        stderr.ravel(),
        level=level,
        n_rows=record["n_rows"] if counts else round(record["n_rows"] / unit),
        n_parameters=record["n_parameters"],
        log_likelihood=full,
        figures=figures,
        notes=notes,
    )
